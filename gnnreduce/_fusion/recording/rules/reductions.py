"""The rules for what reduces each node's edges, however it is spelt.

A reduction is recorded like any other step, and runs when its result is first needed. By then the
code may have asked for other reductions of the same messages, and has usually let go of them.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf, nan, prod
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from gnnreduce._base.plan import BuiltSide, Plan
from gnnreduce._base.torch_private import eager_apply
from gnnreduce._core import softmax
from gnnreduce._fusion.engines.domain import degrees
from gnnreduce._fusion.graph.values import Value, apply, in_order, where
from gnnreduce._fusion.recording import limits
from gnnreduce._fusion.recording.inputs import Inputs, table_side
from gnnreduce._fusion.recording.rows import Recorded, require, to_matrix
from gnnreduce._fusion.recording.rules.gathers import ids_along, lookup, side_of
from gnnreduce._fusion.recording.rules.operands import elementwise, floats, rounded
from gnnreduce._fusion.recording.rules.registry import rule

# From a goal's result and its second result, the tensor that the value becomes.
Finish = Callable[[Tensor, Any], Tensor]
# Scores up to this wide are materialized for the softmax kernel. Wider ones take three passes.
_WIDEST_KEPT_SCORES = 16


def _result(x: Recorded, kind: str, side: BuiltSide | None, finish: Finish, rows: int = 0) -> Value:
    # A value that all edges share has no rows of its own.
    value = Value("alias", x.value.width, (x.value,), rows=x.edges) if not x.value.rows else x.value
    rows = rows if side is None else side.size
    return Value("result", value.width, (value,), (kind,), finish, side, rows or 1)


def fix_ties(inputs: Inputs, x: Recorded) -> None:
    """On a GPU, materializes the input of a min or max whose gradient looks for equal numbers.

    Another kernel, or torch's own backward pass, could round it otherwise and find none.
    """
    is_computed = any(each.args and each.op != "alias" for each in in_order([x.value]))
    if is_computed and not limits.has_cpu_engine(inputs.device):
        inputs.real(x, reason="on a GPU, a min or max keeps its input to find the ties in it")


def _per_node(x: Recorded, side: BuiltSide, name: str, ties: str, finish: Any = None) -> Value:
    """A sum, mean, min or max, which is 0 for a node with no edges. `finish` may go on from it."""
    require(name in ("sum", "mean", "min", "max"), f"the reduction {name!r} is not supported")
    if name in ("min", "max"):
        require(
            x.value.dtype in (None, torch.float32, torch.float64), f"{x.dtype} is not supported"
        )
        x = x.with_value(rounded(x.value, x.dtype))  # It decides which edges tie.

    def finished(rows: Tensor, second: Any) -> Tensor:
        if name == "mean":
            rows = rows / degrees(side).clamp(min=1)
        elif name != "sum":
            rows = rows.masked_fill(degrees(side) == 0, 0)
        return rows if finish is None else finish(rows, second)

    return _result(x, f"{ties} {name}" if name in ("min", "max") else "sum", side, finished)


def _on_nodes(x: Recorded, dim: int, value: Value) -> Recorded:
    shape = *x.shape[:dim], value.rows, *x.shape[dim + 1 :]
    return Recorded(value, shape, x.dtype, x.before, value.rows)


def _winners(x: Recorded, side: BuiltSide, name: str, like: Recorded, label: Any) -> Recorded:
    """`label` of the edge that wins each element of the min or max `like`, or of -1."""
    x = x.with_value(rounded(x.value, x.dtype))
    value = _result(x, f"first {name}", side, lambda _, edges: like.to_tensor(label(edges)))
    value.requires_grad = False
    return Recorded(value, like.shape, like.dtype)


class _ShareOfGradient(Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, shares: Tensor) -> Tensor:
        ctx.save_for_backward(shares)
        return rows.clone()

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        return grad * ctx.saved_tensors[0], None


_with_share_of_gradient = eager_apply(_ShareOfGradient)


def _scatter(
    inputs: Inputs, base: Any, dim: int, ids: Any, src: Any, name: str, include_self: bool = True
) -> Recorded:
    """As `scatter_reduce`, by a list of ids."""
    require(
        -len(src.shape) <= dim < len(src.shape) == len(base.shape), "these shapes are not supported"
    )
    dim %= len(src.shape)
    edges, size, before = src.shape[dim], base.shape[dim], prod(src.shape[:dim])
    shape = *src.shape[:dim], size, *src.shape[dim + 1 :]
    require(tuple(base.shape) == shape and ids.shape == (edges,), "these shapes are not supported")
    require(
        base.dtype is src.dtype and src.dtype.is_floating_point,
        "its input is not a floating-point tensor",
    )
    is_extreme = name in ("min", "max")
    inputs.note_edges(edges)
    is_real = type(src) is not Recorded
    if is_real:
        # torch's own sums are quicker on few rows, and on the CPU they repeat to the bit too.
        is_large = src.numel() >= limits.fewest_numbers(inputs.device) or not src.is_cpu
        require(is_large and edges > 1, "its input is too small for fusion to pay")
        require(not is_extreme or src.numel() <= edges * limits.widest_row(inputs.device), "wide")
        inputs.check(src)
        matrix = to_matrix(src, before, edges)
        matrix = matrix.to(inputs.computed_in(src.dtype)) if is_extreme else matrix
        value = Value("edge", matrix.shape[1], tensor=matrix, rows=edges)
        src = Recorded(value, tuple(src.shape), src.dtype, before, edges)
    require(src.has_edges_along(range(dim, dim + 1)), "it does not reduce along the edges")
    side = inputs.side(ids, size)
    base = inputs.real(base) if type(base) is Recorded else base
    inputs.check(base)
    has_grad = base.requires_grad and torch.is_grad_enabled()
    require(
        not (has_grad and is_extreme),
        "its min or max includes an initial tensor that requires grad",
    )
    start: Any = None
    if has_grad or not base.is_cpu or base.count_nonzero():
        start = inputs.copy(base, before, size, base.dtype)

    def with_base(rows: Tensor, ties: Any) -> Tensor:
        if start is None and (name == "sum" or (name == "mean" and not include_self)):
            return rows
        own, sizes = rows.new_zeros(()) if start is None else start, degrees(side)
        if is_extreme and rows.requires_grad:
            # torch shares a tie's gradient with the base, whether that is included or not.
            rows = _with_share_of_gradient(rows, torch.where(rows == own, ties / (ties + 1), 1))
        if include_self and name == "sum":
            return own + rows
        if include_self and name == "mean":
            rows = (rows * sizes + own) / (sizes + 1)
        elif include_self:
            rows = torch.where(
                (own > rows if name == "max" else own < rows) | own.isnan(), own, rows
            )
        return torch.where(sizes == 0, own, rows)

    if is_extreme:
        fix_ties(inputs, src)
    value = _per_node(src, side, name, "even", with_base)
    value.requires_grad |= has_grad
    out = _on_nodes(src, dim, value)
    return Recorded.whole(inputs.real(out)) if is_real else out  # A real input was not copied.


@rule("index_add", crosses=True, any_dtype=True)
def _index_add(
    inputs: Inputs, base: Any, dim: int, index: Any, src: Any, alpha: Any = 1
) -> Recorded:
    if alpha != 1:
        src = elementwise(inputs, lambda a, b: a * b, src, alpha)
    return _scatter(inputs, base, dim, index, src, "sum")


@rule("index_reduce", crosses=True)
def _index_reduce(
    inputs: Inputs, base: Any, dim: int, index: Any, src: Any, name: str, include_self: bool = True
) -> Recorded:
    require(name in ("mean", "amin", "amax"), f"the reduction {name!r} is not supported")
    return _scatter(inputs, base, dim, index, src, name.removeprefix("a"), include_self)


@rule("scatter_reduce", crosses=True, any_dtype=True)
def _scatter_reduce(
    inputs: Inputs, base: Any, dim: int, index: Any, src: Any, name: str, include_self: bool = True
) -> Recorded:
    require(name in ("sum", "mean", "amin", "amax"), f"the reduction {name!r} is not supported")
    ids = ids_along(index, dim, src.shape)
    return _scatter(inputs, base, dim, ids, src, name.removeprefix("a"), include_self)


rule("scatter_add", crosses=True, any_dtype=True)(partial(_scatter_reduce, name="sum"))


@rule("index_put _index_put_impl", crosses=True, any_dtype=True)
def _index_put(
    inputs: Inputs, base: Any, indices: Any, src: Any, adds: bool = False, *_: Any
) -> Recorded:
    *others, index = indices
    require(
        adds and all(each is None for each in others),
        "only accumulate=True with a single index is supported",
    )
    return _scatter(inputs, base, len(others), index, src, "sum")


def _table_side(inputs: Inputs, x: Recorded, dims: Sequence[int]) -> BuiltSide:
    edges = x.edge_dims()
    require(x.has_edges_along(edges), "it combines the rows of different edges")
    nodes = tuple(1 if dim in dims else x.shape[dim] for dim in edges)
    return table_side(nodes, x.shape[edges.start : edges.stop], inputs.device)


def across_edges(
    inputs: Inputs, x: Recorded, dims: list[int], name: str, shape: list[int]
) -> Recorded:
    """A reduction over all edges, or along the k of a nodes × k table of neighbours."""
    edges, count = x.edge_dims(), prod(x.shape[dim] for dim in dims)
    if name in ("sum", "mean") and count == prod(x.shape[edges.start : edges.stop]):
        row = prod(x.shape[: edges.start]), -1, prod(x.shape[edges.stop :])

        def finish(sums: Tensor, _: None) -> Tensor:
            sums = sums.view(row).sum(1).view(shape)
            return sums / count if name == "mean" else sums

        return Recorded(_result(x, "sum all", None, finish), tuple(shape), x.dtype)
    require(count < x.edges, "it works across all edges")
    side = _table_side(inputs, x, dims)
    if name in ("min", "max"):
        fix_ties(inputs, x)
    return Recorded(_per_node(x, side, name, "even"), tuple(shape), x.dtype, x.before, side.size)


def moments(inputs: Inputs, x: Recorded) -> Tensor:
    """The mean and the variance over all edges, of each number in a row: 2 × the row's width."""
    value = _result(x, "moments", None, lambda both, _: both.view(2, -1))
    return inputs.real(Recorded(value, (2, x.value.width), inputs.computed_in(x.dtype)))


def winners_across_edges(
    inputs: Inputs, x: Recorded, dim: int, name: str, keepdim: bool
) -> tuple[Recorded, Recorded]:
    """`max(dim)` or `min(dim)` along the k of a table of neighbours."""
    edges, size = x.edge_dims(), x.shape[dim]
    require(
        dim in edges and 1 < size < x.edges,
        "its indices are supported only along a node's neighbours",
    )
    side, step = _table_side(inputs, x, [dim]), prod(x.shape[dim + 1 : edges.stop])
    shape = *x.shape[:dim], *[1] * keepdim, *x.shape[dim + 1 :]
    out = Recorded(_per_node(x, side, name, "first"), shape, x.dtype, x.before, side.size)
    like = out._replace(dtype=torch.int64)
    return out, _winners(x, side, name, like, lambda winners: winners // step % size)


def _our_messages(inputs: Inputs, args: Sequence[Any]) -> tuple[Recorded, BuiltSide]:
    """The messages of one of our own operators, and their targets."""
    x, weight, attr, dim, combine = args[5:10]
    side = side_of(inputs, args[:5])
    for op, other in (combine, attr), ("mul", weight):
        if other is not None:
            shape = *other.shape, *[1] * (len(x.shape) - len(other.shape))
            other = other.reshaped(shape) if type(other) is Recorded else other.reshape(shape)
            x = elementwise(inputs, partial(apply, op), x, other)
    is_on_edges = floats(x).has_edges_along(range(dim, dim + 1)) and x.edges == side.edges
    require(is_on_edges and x.dtype is args[5].dtype, "it does not reduce along the edges")
    return x, side


@rule("gnnreduce::sum", crosses=True, any_dtype=True)
def _our_sum(inputs: Inputs, *args: Any) -> Recorded:
    x, side = _our_messages(inputs, args)
    return _on_nodes(x, args[8], _per_node(x, side, "mean" if args[10] else "sum", ""))


@rule("gnnreduce::reduce", crosses=True)
def _our_reduce(inputs: Inputs, *args: Any) -> list[Recorded]:
    (x, side), dim, arg_bits, results = _our_messages(inputs, args), args[8], args[11], []
    for name in args[10].split(","):
        value = _per_node(x, side, "mean" if name == "var" else name, "first")
        if name == "var":
            deviations = x.value - lookup(value, side)
            value = _per_node(x.with_value(deviations * deviations), side, "mean", "")
        results.append(out := _on_nodes(x, dim, value))
        if name in ("min", "max") and arg_bits:
            like = out._replace(dtype=torch.int64 if arg_bits == 64 else torch.int32)
            label = partial(lambda none, edges: edges.masked_fill(edges < 0, none), side.edges)
            results.append(_winners(x, side, name, like, label))
    return results


@rule("gnnreduce::softmax", crosses=True)
def _our_softmax(inputs: Inputs, *args: Any) -> Recorded:
    x, side = _our_messages(inputs, (*args[:6], None, None, args[6], ""))
    is_log = args[7]
    if x.value.width <= _WIDEST_KEPT_SCORES:
        kernel = lambda scores, _: softmax(Plan(side), scores, 0, is_log)  # noqa: E731
        return x.with_value(_result(x, "keep", None, kernel, x.edges))
    # A masked score stays masked, and equal infinities are no gap apart.
    peaks = _per_node(x.detached(), side, "max", "first", lambda a, _: a.nan_to_num(nan, inf, 0))
    gaps = where(apply("eq", x.value, inf), 0, x.value - lookup(peaks, side))
    terms = apply("exp", gaps)

    def finish(sums: Tensor, _: None) -> Tensor:
        sums = sums.masked_fill(sums == 0, 1)
        return sums.log() if is_log else sums.reciprocal()

    scale = lookup(_per_node(x.with_value(terms), side, "sum", "", finish), side)
    return x.with_value(gaps - scale if is_log else terms * scale)
