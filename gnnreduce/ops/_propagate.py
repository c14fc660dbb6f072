"""Message passing on a graph, without writing the messages out."""

from collections.abc import Sequence
from typing import overload

from torch import Tensor

from gnnreduce._base import checks
from gnnreduce._base.checks import check_row_count, check_rows, checked_edge_index
from gnnreduce._base.errors import BadValueError
from gnnreduce._base.tensors import as_dtype, common_dtype
from gnnreduce._core.planning.plans import index_plan, plan_of
from gnnreduce._core.primitives.calculus import COMBINES
from gnnreduce._core.primitives.operands import common_row, expand_rows, message_operands
from gnnreduce._core.primitives.reductions import reduce_many, reduce_one
from gnnreduce._core.primitives.softmaxes import softmax
from gnnreduce._core.primitives.sums import PAIRWISE
from gnnreduce.ops._graph import Graph
from gnnreduce.ops._script import scriptable

_PAIR_OPS = "dot", *COMBINES
_KEYWORDS = '*, Tensor? edge_weight=None, Tensor? edge_attr=None, str combine="add"'


@overload
def propagate(
    x: Tensor,
    graph: Graph | Tensor,
    reduce: str = ...,
    *,
    edge_weight: Tensor | None = ...,
    edge_attr: Tensor | None = ...,
    combine: str = ...,
) -> Tensor: ...


@overload
def propagate(
    x: Tensor,
    graph: Graph | Tensor,
    reduce: list[str] | tuple[str, ...],
    *,
    edge_weight: Tensor | None = ...,
    edge_attr: Tensor | None = ...,
    combine: str = ...,
) -> tuple[Tensor, ...]: ...


@scriptable(
    f'propagate(Tensor x, Tensor graph, str reduce="sum", {_KEYWORDS}) -> Tensor',
    f"propagate.several(Tensor x, Tensor graph, str[] reduce, {_KEYWORDS}) -> Tensor[]",
)
def propagate(
    x: Tensor,
    graph: Graph | Tensor,
    reduce: str | Sequence[str] = "sum",
    *,
    edge_weight: Tensor | None = None,
    edge_attr: Tensor | None = None,
    combine: str = "add",
) -> Tensor | tuple[Tensor, ...]:
    """Reduces `edge_weight * combine(x[source], edge_attr)` over each target's incoming edges.

    Args:
        x: A row for each source, of any trailing shape.
        graph: A `Graph`, or a 2 × E `edge_index` over the rows of `x`. A bipartite graph needs
            a `Graph`, which knows its number of targets.
        reduce: As in `scatter`. A list of reductions gives a tuple, from one pass over the edges.
        edge_weight, edge_attr: A row for each edge, in the graph's edge order, that broadcasts
            with the leading axes of a row of `x`: for x of (nodes, heads, width), (edges,),
            (edges, heads) or (edges, heads, width).
        combine: `add`, `sub`, `mul` or `div`.

    Mixed dtypes are promoted, except that under autocast 16-bit features keep theirs.

    >>> x = torch.tensor([[1.0], [2.0], [4.0]])
    >>> propagate(x, torch.tensor([[0, 1, 2], [2, 2, 0]]), ["sum", "max"])[1].tolist()
    [[4.0], [0.0], [2.0]]
    """
    checks.check_choice("combine", combine, COMBINES)
    several = isinstance(reduce, (list, tuple))
    reductions = list(map(checks.reduction, reduce)) if several else [checks.reduction(reduce)]
    check_rows("x", x)
    nodes, is_sum = x.shape[0], reductions == ["sum"] and not several
    plan = plan_of(graph, x, nodes, nodes, is_sum and edge_weight is None and edge_attr is None)
    check_row_count("x", x, plan.num_sources, "source")
    if edge_weight is not None or edge_attr is not None:
        x, edge_weight, edge_attr = message_operands(plan, x, edge_weight, edge_attr, combine)
    if not several:
        return reduce_one(plan, x, 0, reductions[0], edge_weight, edge_attr, combine)
    if not reductions:
        raise BadValueError("reduce is empty; expected at least one reduction")
    return tuple(reduce_many(plan, x, 0, reductions, edge_weight, edge_attr, combine))


@scriptable('sddmm(Tensor src, Tensor dst, Tensor graph, str op="dot") -> Tensor')
def sddmm(src: Tensor, dst: Tensor, graph: Graph | Tensor, op: str = "dot") -> Tensor:
    """`op(src[source], dst[target])` for each edge, in the graph's edge order.

    `op` is `add`, `sub`, `mul`, `div` or `dot`, which sums over the last axis and drops it. The
    rows of `src` and `dst` broadcast together, from their leading axes.

    >>> x = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    >>> sddmm(x, x, torch.tensor([[0, 1], [1, 1]]))
    tensor([11., 25.])
    """
    checks.check_choice("op", op, _PAIR_OPS)
    check_rows("src", src)
    check_rows("dst", dst, src)
    (sources, *row), (targets, *other_row) = src.shape, dst.shape
    plan = plan_of(graph, src, sources, targets)
    check_row_count("src", src, plan.num_sources, "source")
    check_row_count("dst", dst, plan.num_targets, "target")
    if row != other_row:
        row = [*common_row(src=src, dst=dst)]
        src, dst = expand_rows(src, tuple(row)), expand_rows(dst, tuple(row))
    dtype = common_dtype(src, dst, divides=op == "div")
    out = PAIRWISE(plan, as_dtype(src, dtype), as_dtype(dst, dtype), 0, op, max(len(row) - 1, 0))
    return as_dtype(out, dtype)


@scriptable("edge_softmax(Tensor scores, Tensor graph) -> Tensor")
def edge_softmax(scores: Tensor, graph: Graph | Tensor) -> Tensor:
    """The softmax of per-edge `scores`, of any trailing shape, over each target's incoming edges.

    A target whose scores are all -inf gives zeros.

    >>> edge_softmax(torch.tensor([0.0, 5.0, 0.0]), torch.tensor([[0, 1, 2], [1, 0, 1]]))
    tensor([0.5000, 1.0000, 0.5000])
    """
    check_rows("scores", scores)
    checks.check_floating("scores", scores)
    if isinstance(graph, Graph):
        plan = plan_of(graph, scores, 0, 0)
    else:
        plan = index_plan(checked_edge_index(graph, scores)[1], None, "edge_index")
    check_row_count("scores", scores, plan.num_edges, "edge")
    return softmax(plan, scores)
