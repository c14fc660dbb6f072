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
    """Sends each source's row of `x` along its edges, and reduces what arrives at each target.

    The message of an edge is `edge_weight * combine(x[source], edge_attr)`. The messages are
    reduced as they are computed, so the forward pass allocates no tensor with a row for each edge.
    Mixed dtypes are promoted, except that 16-bit features stay 16-bit under autocast.

    Args:
        x: The features, of shape `(sources, *features)`.
        graph: A `Graph`, or an `edge_index` of shape `(2, edges)` whose ids are rows of `x`. A
            bipartite graph must be a `Graph`, which knows its number of targets.
        reduce: `"sum"`, `"mean"`, `"min"`, `"max"` or `"mul"`, as in `scatter`. A list of them is
            computed in one pass over the edges.
        edge_weight: A factor for each edge, in the graph's edge order. It broadcasts from the
            leading axes, so for an `x` of shape `(nodes, heads, width)` it may be `(edges,)`,
            `(edges, heads)` or `(edges, heads, width)`.
        edge_attr: Features for each edge, in any shape that `edge_weight` may have.
        combine: How `edge_attr` joins the source's row: `"add"`, `"sub"`, `"mul"` or `"div"`.

    Returns:
        A tensor of shape `(targets, *features)`, or a tuple of them if `reduce` is a list. A target
        with no incoming edges gets 0, or 1 in a product.

    Example:
        >>> x = torch.tensor([[1.0], [2.0], [4.0]])
        >>> edge_index = torch.tensor([[0, 1, 2], [2, 2, 0]])  # 0 → 2, 1 → 2 and 2 → 0
        >>> propagate(x, edge_index, edge_weight=torch.tensor([1.0, 10.0, 0.5])).tolist()
        [[2.0], [0.0], [21.0]]
        >>> mean, largest = propagate(x, edge_index, ["mean", "max"])
        >>> mean.tolist(), largest.tolist()
        ([[4.0], [0.0], [1.5]], [[4.0], [0.0], [2.0]])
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
    """Computes `op(src[source], dst[target])` for each edge.

    The name stands for "sampled dense-dense matrix multiplication": with `op="dot"`, the result
    holds the entries of `src @ dst.T` at the graph's edges.

    Args:
        src: The features of the sources, of shape `(sources, *features)`.
        dst: The features of the targets, of shape `(targets, *features)`. The rows of `src` and
            `dst` broadcast together, from their leading axes.
        graph: A `Graph`, or an `edge_index` of shape `(2, edges)`.
        op: `"add"`, `"sub"`, `"mul"`, `"div"`, or `"dot"`, which multiplies and then sums over the
            last axis.

    Returns:
        A tensor of shape `(edges, *features)` in the graph's edge order, without the last axis for
        `"dot"`. A graph with no edges gives a tensor with no rows.

    Example:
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
    """Computes the softmax of the edges' scores over the incoming edges of each target.

    Args:
        scores: Floating-point scores of shape `(edges, *features)`, in the graph's edge order.
        graph: A `Graph`, or an `edge_index` of shape `(2, edges)`.

    Returns:
        Weights with the shape of `scores`, so a target with no edges has no part in them. If all of
        a target's scores are -inf, their weights are 0.

    Example:
        >>> edge_index = torch.tensor([[0, 1, 2], [1, 0, 1]])
        >>> edge_softmax(torch.tensor([0.0, 5.0, 0.0]), edge_index)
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
