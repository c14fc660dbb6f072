"""The rules for what slices, joins, repeats or reorders the columns of a row.

A reshape needs none: see `Recorded`. The rule of a view with several results gives result `index`.
"""

from math import prod
from typing import Any

from gnnreduce._fusion.graph.values import joined, repeated, sliced, transposed
from gnnreduce._fusion.recording.inputs import Inputs
from gnnreduce._fusion.recording.rows import Recorded, require
from gnnreduce._fusion.recording.rules.operands import is_recorded_in, result_dtype
from gnnreduce._fusion.recording.rules.registry import rule


def narrowed(x: Recorded, dim: int, start: int, length: int) -> Recorded:
    if length == x.shape[dim]:
        return x
    require(length > 0, "its rows are empty")
    groups = x.groups(dim)
    inner = x.value.width // groups // x.shape[dim]
    return x.resized(dim, length, sliced(x.value, groups, start * inner, length * inner))


def concatenated(parts: list[Recorded], dim: int) -> Recorded:
    first = parts[0]
    value = joined([part.value for part in parts], first.groups(dim))
    return first.resized(dim, sum(part.shape[dim] for part in parts), value)


@rule("slice", any_dtype=True)
def _slice(
    inputs: Inputs, x: Recorded, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Recorded:
    dim = x.axis(dim)
    taken = range(x.shape[dim])[start:end:step]
    if step == 1 or len(taken) < 2:
        return narrowed(x, dim, taken.start, len(taken))
    # Every `step`-th entry is one column of the entries taken `step` at a time.
    first = min(taken.start, x.shape[dim] - len(taken) * step)
    require(first >= 0, "its step does not divide its range")
    block, rest = narrowed(x, dim, first, len(taken) * step), x.shape[dim + 1 :]
    block = block.reshaped((*x.shape[:dim], len(taken), step, *rest))
    return _select(inputs, block, dim + 1, taken.start - first)


@rule("select")
def _select(inputs: Inputs, x: Recorded, dim: int, index: int) -> Recorded:
    dim = x.axis(dim)
    return narrowed(x, dim, index % x.shape[dim], 1).reshaped(x.shape[:dim] + x.shape[dim + 1 :])


rule("unbind")(lambda inputs, x, dim=0, *, index: _select(inputs, x, dim, index))


@rule("split")
def _split(inputs: Inputs, x: Recorded, size: int, dim: int = 0, *, index: int) -> Recorded:
    return _slice(inputs, x, dim, index * size, (index + 1) * size)


@rule("split_with_sizes")
def _split_with_sizes(
    inputs: Inputs, x: Recorded, sizes: Any, dim: int = 0, *, index: int
) -> Recorded:
    return _slice(inputs, x, dim, sum(sizes[:index]), sum(sizes[: index + 1]))


@rule("expand", any_dtype=True)
def _expand(inputs: Inputs, x: Recorded, sizes: list[int], implicit: bool = False) -> Recorded:
    own = (1,) * (len(sizes) - len(x.shape)) + x.shape
    return x.expanded([old if new == -1 else new for old, new in zip(own, sizes, strict=True)])


@rule("repeat")
def _repeat(inputs: Inputs, x: Recorded, times: list[int]) -> Recorded:
    require(len(times) >= len(x.shape) and min(times) > 0, "its result is empty")
    out = x.reshaped((1,) * (len(times) - len(x.shape)) + x.shape)
    for dim, count in enumerate(times):
        if count > 1:
            value = repeated(out.value, out.groups(dim), count)
            out = out.resized(dim, out.shape[dim] * count, value)
    return out


@rule("permute")
def permuted(inputs: Inputs, x: Recorded, dims: list[int]) -> Recorded:
    dims, edges = [x.axis(dim) for dim in dims], x.edge_dims()
    shape = tuple(x.shape[dim] for dim in dims)
    moved = [dim for dim in dims if x.shape[dim] > 1]
    if moved == sorted(moved):
        return x.reshaped(shape)
    block = [dim for dim in edges if x.shape[dim] > 1]
    at = moved.index(block[0])
    require(moved[at : at + len(block)] == block, "it reorders the edges")
    # The edges' dims move as one, with the part of a row that they hold.
    early = x.before // prod(x.shape[: edges.start])
    sizes = {dim: x.shape[dim] for dim in moved if dim not in block}
    sizes[block[0]] = prod(x.shape[edges.start : edges.stop]) // x.edges
    wanted = [dim for dim in moved if dim in sizes]
    order, value = sorted(wanted), x.value
    for place, dim in enumerate(wanted):
        done, passed = order[:place], order[place : order.index(dim)]
        groups, between = (prod(sizes[each] for each in own) for own in (done, passed))
        value = transposed(value, groups, between, sizes[dim])
        order.insert(place, order.pop(order.index(dim)))
    return Recorded(value, shape, x.dtype, prod(sizes[dim] for dim in moved[:at]) * early, x.edges)


@rule("transpose t")
def swapped(inputs: Inputs, x: Recorded, first: int = 0, second: int = -1) -> Recorded:
    dims = list(range(len(x.shape)))
    dims[first], dims[second] = dims[second], dims[first]
    return permuted(inputs, x, dims)


@rule("cat")
def _cat(inputs: Inputs, tensors: list[Any], dim: int = 0) -> Recorded:
    like = max((each for each in tensors if type(each) is Recorded), key=lambda each: each.edges)
    dim, dtype = like.axis(dim), result_dtype(tensors)
    require(is_recorded_in(inputs, like, dtype), "its tensors have different dtypes")
    unit, parts = narrowed(like, dim, 0, 1), []
    for each in tensors:
        others = *each.shape[:dim], 1, *each.shape[dim + 1 :]
        require(
            len(each.shape) == len(like.shape) and others == unit.shape,
            "its tensors have different shapes",
        )
        part = unit.expanded(each.shape)
        is_recorded = type(each) is Recorded and each.value.dtype is like.value.dtype
        if not is_recorded or (each.before, each.edges) != (part.before, part.edges):
            real = inputs.real(each) if type(each) is Recorded else each
            each = part.with_value(inputs.spread_over(real, part, like.value.dtype or dtype))
        parts.append(each)
    return concatenated(parts, dim)._replace(dtype=dtype)


@rule("stack")
def _stack(inputs: Inputs, tensors: list[Any], dim: int = 0) -> Recorded:
    shape = tuple(tensors[0].shape)
    require(
        all(tuple(each.shape) == shape for each in tensors), "its tensors have different shapes"
    )
    require(-len(shape) - 1 <= dim <= len(shape), f"it has no dim {dim}")
    dim %= len(shape) + 1
    wider = *shape[:dim], 1, *shape[dim:]
    parts = [
        each.reshaped(wider) if type(each) is Recorded else each.unsqueeze(dim) for each in tensors
    ]
    return _cat(inputs, parts, dim)
