"""The rules for what goes between nodes and edges: gathers, and reductions over a node's edges."""

from collections.abc import Callable
from math import inf, nan
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gnnreduce._backends import CPU
from gnnreduce._base.errors import BadIndexError
from gnnreduce._base.modes import is_eager
from gnnreduce._base.plan import POINTER_ROLES, BuiltSide, Plan
from gnnreduce._base.tensors import along, pad_like
from gnnreduce._core import COMBINES, build_plan, counts, index_plan, softmax, unbuilt_plan
from gnnreduce._fusion.capture import GATHERS, NARROW, RULES, Capture, UnfusedError
from gnnreduce._fusion.program import Goal
from gnnreduce._fusion.rewrites import on_nodes
from gnnreduce._fusion.rules import lazy, require, rule, spellings
from gnnreduce._fusion.shapes import indexed
from gnnreduce._fusion.stand_ins import EdgeTensor, Pending, made_real


def gathered(capture: Capture, x: Tensor, side: BuiltSide) -> EdgeTensor:
    require(
        x.dtype is capture.dtype and side.tensor.dtype is torch.int32, f"its rows are {x.dtype}"
    )
    require(side.edges > 1 and len(x) == side.size, "it has no edges")
    value = on_nodes(capture.lend(x, side.size), side)
    return capture.tensor(value, side.edges, x.shape[1:], x)


def _side(capture: Capture, index: Any, size: int) -> BuiltSide:
    is_plain = (
        type(index) is Tensor
        and is_eager(index)
        and index.device == capture.device
        and index.dim() == 1
    )
    require(
        is_plain and index.dtype in (torch.int64, torch.int32), "its index is not a list of ids"
    )
    try:
        return index_plan(index, size).built_target
    except BadIndexError:
        raise UnfusedError("an id is negative or too large") from None


def _line(index: Any, shape: Any) -> Tensor:
    """The ids that an index of `shape` repeats along each row."""
    require(type(index) is Tensor and index.shape == shape, "its index has another shape")
    steps = zip(index.shape[1:], index.stride()[1:], strict=True)
    require(all(size == 1 or not step for size, step in steps), "its index may differ within a row")
    return index[(slice(None), *[0] * (index.dim() - 1))]


def _is_first(dim: Any, x: Tensor) -> bool:
    return type(dim) is int and dim in (0, -x.dim())


@rule("index_select")
def _index_select(capture: Capture, x: Any, dim: Any, index: Any) -> EdgeTensor:
    require(
        type(x) is not EdgeTensor and x.dim() and _is_first(dim, x),
        "it is not of the rows of nodes",
    )
    require(x.dtype is torch.float32, f"its rows are {x.dtype}")
    return gathered(capture, x, _side(capture, index, len(x)))


@rule("gather")
def _gather(capture: Capture, x: Any, dim: Any, index: Any) -> EdgeTensor:
    return _index_select(capture, x, dim, _line(index, (*index.shape[:1], *x.shape[1:])))


def _embedding(
    capture: Capture,
    ids: Any,
    weight: Any,
    padding_idx: Any = None,
    max_norm: Any = None,
    norm_type: Any = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> EdgeTensor:
    is_plain = padding_idx is None and max_norm is None and not (scale_grad_by_freq or sparse)
    require(is_plain and weight.dim() == 2, "of its settings")
    return _index_select(capture, weight, 0, ids)


RULES[functional.embedding] = _embedding  # `torch.embedding` has another order of arguments.


@rule("getitem __getitem__")
def _getitem(capture: Capture, x: Any, key: Any) -> Any:
    if type(x) is EdgeTensor:
        return indexed(capture, x, key)
    index, *rest = key if isinstance(key, tuple) and key else (key,)
    require(isinstance(x, Tensor) and isinstance(index, Tensor), "it is not a gather")
    require(
        all(each is None or each is ... or type(each) in (int, slice) for each in rest),
        "of its index",
    )
    return _index_select(capture, x[(slice(None), *rest)] if rest else x, 0, index)


def reduced(
    capture: Capture,
    x: Any,
    side: BuiltSide,
    names: list[str],
    ties: str,
    finish: Callable[..., Any],
) -> Pending:
    """`finish` gets each reduction, which is 0 for a node with no edges, with its second result."""
    require(side.edges == lazy(x).edges and side.tensor.dtype is torch.int32, "of its index")
    require({"sum", "mean", "min", "max"}.issuperset(names), f"it takes a {', '.join(names)}")
    value, shape = capture.value_of(x), (side.size, *x.row)
    kinds = [f"{ties} {name}" if name in ("min", "max") else "sum" for name in names]

    def finished(*results: tuple[Tensor, Tensor | None]) -> Any:
        found = []
        for name, (rows, second) in zip(names, results, strict=True):
            if name == "mean":
                rows = rows / counts(Plan(side)).clamp(min=1)[:, None]
            elif name != "sum":
                rows = rows.masked_fill(counts(Plan(side))[:, None] == 0, 0)
            found.append((rows.view(shape), None if second is None else second.view(shape)))
        return finish(*found)

    return Pending(capture, x.edges, [Goal(kind, (value,), side) for kind in kinds], finished)


def _into(base: Any, dim: Any, src: Any) -> None:
    is_plain = (
        type(base) is not EdgeTensor
        and base.dtype is torch.float32
        and base.device == lazy(src).device
    )
    require(is_plain and base.dim() and _is_first(dim, base), "it does not reduce over the edges")
    require(base.shape[1:] == lazy(src).row, "its rows differ")


def _index_add(
    capture: Capture,
    base: Any,
    dim: Any,
    index: Any,
    source: Any,
    *,
    alpha: Any = 1,
    add: Any = torch.add,
) -> Pending:
    _into(base, dim, source)
    return reduced(
        capture,
        source,
        _side(capture, index, len(base)),
        ["sum"],
        "",
        lambda sums: add(base, sums[0], alpha=alpha),
    )


def _scatter_add(
    capture: Capture, base: Any, dim: Any, index: Any, src: Any, add: Any = torch.add
) -> Pending:
    return _index_add(capture, base, dim, _line(index, lazy(src).shape), src, add=add)


def _scatter_reduce(
    capture: Capture,
    base: Any,
    dim: Any,
    index: Any,
    src: Any,
    reduce: str,
    *,
    include_self: bool = True,
) -> Pending:
    if reduce == "sum" and include_self:
        return _scatter_add(capture, base, dim, index, src)
    _into(base, dim, src)
    name, side = reduce.removeprefix("a"), _side(capture, _line(index, src.shape), len(base))
    require(name == "mean" or side.backend is CPU, "it shares the gradient of a tie")
    require(
        not (base.requires_grad and capture.has_grad),
        "it competes with a tensor that has a gradient",
    )

    def joined(found: tuple[Tensor, Any]) -> Tensor:
        (rows, ties), sizes = found, along(counts(Plan(side)), base.dim(), 0)
        if ties is not None and rows.requires_grad:
            # torch shares a tie's gradient with the base, whether that is included or not.
            shares = torch.where(rows == base, ties / (ties + 1), 1)
            rows = _Scaled.apply(rows, shares)
        if include_self and name == "mean":
            rows = (rows * sizes + base) / (sizes + 1)
        elif include_self:
            rows = torch.where(
                (base > rows if name == "max" else base < rows) | base.isnan(), base, rows
            )
        return torch.where(sizes == 0, base, rows)

    return reduced(capture, src, side, [name], "even", joined)


class _Scaled(torch.autograd.Function):
    """The same values, with a share of their gradient."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, shares: Tensor) -> Tensor:
        ctx.save_for_backward(shares)
        return rows.clone()

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        return grad * ctx.saved_tensors[0], None


rule("index_add")(_index_add)
rule("scatter_add")(_scatter_add)
rule("scatter_reduce")(_scatter_reduce)
# In place, the result is wanted at once.
rule("index_add_")(
    lambda capture, *args, **kwargs: RULES[torch.index_add](
        capture, *args, **kwargs, add=Tensor.add_
    ).wait()
)
rule("scatter_add_")(
    lambda capture, *args, **kwargs: RULES[torch.scatter_add](
        capture, *args, **kwargs, add=Tensor.add_
    ).wait()
)


@rule("scatter_reduce_")
def _scatter_reduce_in_place(capture: Capture, base: Any, *args: Any, **kwargs: Any) -> Tensor:
    require(type(base) is not EdgeTensor, "it does not reduce over the edges")
    return base.copy_(RULES[torch.scatter_reduce](capture, base.clone(), *args, **kwargs).wait())


def _ours(name: str) -> Callable[[Any], Any]:
    """The rule for one of our operators on a plan with no sources, and along the edges."""

    def register(function: Any) -> Any:
        def on_plan(capture: Capture, *args: Any) -> Any:
            require(
                args[4] not in POINTER_ROLES and args[0].device == capture.device,
                "it takes pointers",
            )
            require(args[1] is None, "it is fused already")
            return function(
                capture, build_plan(unbuilt_plan(*args[:5]), args[0]).built_target, *args[5:]
            )

        RULES[getattr(torch.ops.gnnreduce, name).default] = on_plan
        return function

    return register


@_ours("gather")
def _our_gather(capture: Capture, side: BuiltSide, x: Any, dim: int) -> EdgeTensor:
    require(type(x) is not EdgeTensor and dim == 0, "it is not of the rows of nodes")
    return gathered(capture, x, side)


def _messages(x: Any, weight: Any, attr: Any, dim: int, combine: str) -> EdgeTensor:
    require(
        dim == 0 and any(type(each) is EdgeTensor for each in (x, weight, attr)),
        "it is not on the edges",
    )
    x = x if attr is None else COMBINES[combine](x, pad_like(attr, x))
    return x if weight is None else x * pad_like(weight, x)


@_ours("sum")
def _our_sum(capture: Capture, side: BuiltSide, *args: Any) -> Pending:
    return reduced(
        capture,
        _messages(*args[:5]),
        side,
        ["mean" if args[5] else "sum"],
        "",
        lambda found: found[0],
    )


@_ours("reduce")
def _our_reduce(capture: Capture, side: BuiltSide, *args: Any) -> Any:
    x, names, arg_bits = _messages(*args[:5]), args[5].split(","), args[6]

    def results(*found: tuple[Tensor, Any]) -> list[Tensor]:
        out = []
        for name, (rows, winners) in zip(names, found, strict=True):
            if name == "var":
                deviations = x - gathered(capture, rows, side)
                rows = reduced(
                    capture, deviations * deviations, side, ["mean"], "", lambda own: own[0]
                ).wait()
            out.append(rows)
            if winners is not None and arg_bits:
                winners = winners.masked_fill(winners < 0, side.edges)
                out.append(winners.long() if arg_bits == 64 else winners)
        return out

    first = ["mean" if name == "var" else name for name in names]
    return reduced(capture, x, side, first, "first", results)


@_ours("softmax")
def _our_softmax(capture: Capture, side: BuiltSide, x: Any, dim: int, log: bool) -> Any:
    require(dim == 0, "it is not along the edges")
    if capture.value_of(lazy(x)).width <= 2 * NARROW:
        out = capture.on_edges(weights := softmax(Plan(side), made_real(x), 0, log))
        out.become(weights)
        return out

    def of_nodes(values: Any, name: str) -> Any:
        return reduced(capture, values, side, [name], "first", lambda own: own[0]).wait()

    # A masked score stays masked, and equal infinities are no gap apart.
    peaks = of_nodes(x.detach(), "max").nan_to_num(nan, inf, 0)
    gaps = x - gathered(capture, peaks, side)
    if not peaks.is_cpu or peaks.isinf().any():
        gaps = gaps.masked_fill(x == inf, 0)
    sums = of_nodes(gaps.exp(), "sum")
    sums = sums.masked_fill(sums == 0, 1)
    if log:
        return gaps - gathered(capture, sums.log(), side)
    return gaps.exp() * gathered(capture, sums.reciprocal(), side)


GATHERS.update(
    func
    for name in ("index_select", "gather", "getitem", "__getitem__")
    for func in spellings(name)
)
GATHERS.update((functional.embedding, torch.ops.gnnreduce.gather.default))
