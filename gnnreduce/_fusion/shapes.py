"""The rules for what reshapes, slices or joins rows."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from gnnreduce._fusion.capture import RULES, Capture, UnfusedError
from gnnreduce._fusion.elementwise import mapped
from gnnreduce._fusion.rules import axis_of, lazy, require, rule, spellings, spread
from gnnreduce._fusion.stand_ins import QUERIES, EdgeTensor
from gnnreduce._fusion.values import Value, apply, constant, joined, repeated, sliced

_QUERIES = "size dim ndimension numel __len__ is_floating_point is_complex element_size"
_PROPERTIES = "shape ndim dtype device layout requires_grad"
_PROPERTIES += " is_cpu is_cuda is_mps is_meta is_sparse is_nested is_quantized"
QUERIES.update(getattr(Tensor, name) for name in _QUERIES.split())
QUERIES.update(getattr(Tensor, name).__get__ for name in _PROPERTIES.split())
QUERIES.update((torch.is_floating_point, torch.numel))


def _any(x: Any) -> EdgeTensor:
    require(type(x) is EdgeTensor, "it is not on the edges")
    return x


def _view(
    capture: Capture,
    x: EdgeTensor,
    value: Value,
    row: Sequence[int],
    again: Callable[[Tensor], Tensor],
    *like: Any,
) -> EdgeTensor:
    require(all(row), "its rows are empty")
    out = capture.tensor(value, x.edges, row, *(like or (x,)), is_bool=x.is_bool)
    out.view_of, x.has_views = (x, again), True
    return out


def _result_shape(func: Any, x: EdgeTensor, args: Any, kwargs: Any) -> tuple[int, ...]:
    """The row of `func(x, ...)`, from a tensor that has x's shape and no memory."""
    require(not any(isinstance(each, (Tensor, torch.dtype)) for each in args), "of its arguments")
    try:
        edges, *row = func(torch.empty((x.edges, *x.row), device="meta"), *args, **kwargs).shape
    except (RuntimeError, IndexError, TypeError, ValueError):
        raise UnfusedError("of its arguments") from None
    require(edges == x.edges, "it works across the edges")
    return tuple(row)


def _reshaping(func: Any, expands: bool) -> Any:
    def reshape(capture: Capture, x: Any, *args: Any, **kwargs: Any) -> EdgeTensor:
        row, value = _result_shape(func, _any(x), args, kwargs), capture.value_of(x)
        if expands:
            require(len(row) == len(x.row), "it puts an axis before the edges")
            value = spread(value, x.row, row)
        return _view(capture, x, value, row, lambda real: func(real, *args, **kwargs))

    return reshape


for _name in (
    "view",
    "reshape",
    "flatten",
    "unflatten",
    "squeeze",
    "unsqueeze",
    "contiguous",
    "expand",
):
    RULES.update({func: _reshaping(func, _name == "expand") for func in spellings(_name)})


def _like(name: str) -> Any:
    def call(capture: Capture, x: Any, other: Any) -> Any:
        require(type(other) is EdgeTensor or type(x) is EdgeTensor, "it is not on the edges")
        return getattr(x, name)(other.shape)

    return call


for _name in "view", "reshape", "expand":
    rule(f"{_name}_as")(_like(_name))


def _new(func: Any) -> Any:
    def new(capture: Capture, x: Any, *args: Any, **kwargs: Any) -> Any:
        return func(torch.empty(0, dtype=_any(x).dtype, device=capture.device), *args, **kwargs)

    return new


for _name in "zeros", "ones", "full", "empty", "tensor":
    RULES[getattr(Tensor, f"new_{_name}")] = _new(getattr(Tensor, f"new_{_name}"))


@rule("full_like")
def _full_like(capture: Capture, x: Any, fill_value: Any) -> EdgeTensor:
    require(isinstance(fill_value, (int, float)), "its value is not a number")
    return capture.tensor(constant(fill_value, prod(lazy(x).row)), x.edges, x.row)


rule("zeros_like")(lambda capture, x: _full_like(capture, x, 0))
rule("ones_like")(lambda capture, x: _full_like(capture, x, 1))
rule("clone")(lambda capture, x: mapped(capture, lambda a: a, lazy(x)))


@rule("detach")
def _detach(capture: Capture, x: Any) -> EdgeTensor:
    return _view(capture, x, apply("detach", capture.value_of(lazy(x))), x.row, Tensor.detach, None)


@rule("to type_as")
def _to(capture: Capture, x: Any, *args: Any, **kwargs: Any) -> Any:
    wanted: list[Any] = [each.dtype if type(each) is EdgeTensor else each for each in args]
    if type(x) is not EdgeTensor:
        require(any(type(each) is EdgeTensor for each in args), "it is not on the edges")
        return x.to(capture.device, *wanted, **kwargs)
    sample = torch.empty(0, dtype=x.dtype, device=capture.device)
    found = sample.to(*wanted, **kwargs)
    require(
        found is sample or (found.dtype is torch.float32 and found.device == sample.device),
        f"it gives {found.dtype}",
    )
    return x if found is sample else capture.tensor(capture.value_of(x), x.edges, x.row, x)


@rule("type")
def _type(capture: Capture, x: Any, dtype: Any) -> Any:
    require(isinstance(dtype, torch.dtype), "of its type")
    return _to(capture, x, dtype)


rule("float")(lambda capture, x: _to(capture, x, torch.float32))


@rule("narrow")
def _narrow(capture: Capture, x: Any, dim: Any, start: Any, length: Any) -> EdgeTensor:
    axis, row = axis_of(_any(x), dim), [*x.row]
    require(
        type(start) is type(length) is int and 0 <= start <= row[axis] - length and length > 0,
        "of its range",
    )
    inner, row[axis] = prod(row[axis + 1 :]), length
    value = sliced(capture.value_of(x), prod(row[:axis]), start * inner, length * inner)
    return _view(capture, x, value, row, lambda real: real.narrow(dim, start, length))


@rule("select")
def _select(capture: Capture, x: Any, dim: Any, index: Any) -> Any:
    size = x.row[axis_of(_any(x), dim)]
    require(type(index) is int and -size <= index < size, "of its index")
    return _narrow(capture, x, dim, index % size, 1).squeeze(dim)


@rule("split")
def _split(capture: Capture, x: Any, split_size: Any, dim: Any = 0) -> Any:
    size = x.row[axis_of(_any(x), dim)]
    if type(split_size) is int and split_size > 0:
        split_size = [min(split_size, size - at) for at in range(0, size, split_size)]
    require(isinstance(split_size, (list, tuple)) and sum(split_size) == size, "of its sizes")
    return tuple(
        _narrow(capture, x, dim, sum(split_size[:at]), own) for at, own in enumerate(split_size)
    )


@rule("chunk")
def _chunk(capture: Capture, x: Any, chunks: Any, dim: Any = 0) -> Any:
    require(type(chunks) is int and chunks > 0, "of its count")
    return _split(capture, x, -(-x.row[axis_of(_any(x), dim)] // chunks), dim)


@rule("unbind")
def _unbind(capture: Capture, x: Any, dim: Any = 0) -> Any:
    return tuple(_select(capture, x, dim, at) for at in range(x.row[axis_of(_any(x), dim)]))


def indexed(capture: Capture, x: EdgeTensor, key: Any) -> Any:
    """`x[key]`, where the key takes every edge."""
    key = [*key] if isinstance(key, tuple) else [key]
    require(not (key and isinstance(key[0], Tensor)), "it picks some edges")
    require(
        all(each is None or each is ... or type(each) in (int, slice) for each in key),
        "of its index",
    )
    if ... in key:
        at, named = key.index(...), sum(each is not None for each in key) - 1
        key[at : at + 1] = [slice(None)] * (len(x.row) + 1 - named)
    require(key[:1] == [slice(None)], "it picks some edges")
    out: Any = x.view(x.shape)
    dim = 1
    for each in key[1:]:
        if type(each) is int:
            out = _select(capture, out, dim, each)
            continue
        if each is None:
            out = out.unsqueeze(dim)
        elif each != slice(None):
            require(type(each) is slice, "of its index")
            start, stop, step = each.indices(out.row[axis_of(out, dim)])
            require(step == 1, "it has a step")
            out = _narrow(capture, out, dim, start, stop - start)
        dim += 1
    return out


@rule("cat concat concatenate")
def _cat(capture: Capture, tensors: Any, dim: Any = 0, *, axis: Any = None) -> EdgeTensor:
    first = next((each for each in tensors if type(each) is EdgeTensor), None)
    at, rows = axis_of(lazy(first), dim if axis is None else axis), [each.shape for each in tensors]
    others = {(*shape[: at + 1], *shape[at + 2 :]) for shape in rows}
    require(len(others) == 1 and len(set(map(len, rows))) == 1, "its shapes differ")
    assert first is not None
    parts = [
        capture.value_of(each if type(each) is EdgeTensor else capture.on_edges(each))
        for each in tensors
    ]
    row = [*first.row]
    row[at] = sum(shape[at + 1] for shape in rows)
    return capture.tensor(joined(parts, prod(row[:at])), first.edges, row, *tensors)


rule("hstack")(lambda capture, tensors: _cat(capture, tensors, 1))


@rule("stack")
def _stack(capture: Capture, tensors: Any, dim: Any = 0, *, axis: Any = None) -> EdgeTensor:
    dim = dim if axis is None else axis
    axis_of(lazy(next((each for each in tensors if type(each) is EdgeTensor), None)), dim, 1)
    return _cat(capture, [each.unsqueeze(dim) for each in tensors], dim)


@rule("repeat")
def _repeat(capture: Capture, x: Any, *sizes: Any) -> EdgeTensor:
    sizes = tuple(sizes[0]) if len(sizes) == 1 and not isinstance(sizes[0], int) else sizes
    require(
        len(sizes) == len(lazy(x).row) + 1 and sizes[0] == 1 and min(sizes) > 0, "it repeats edges"
    )
    value, row = capture.value_of(x), [*x.row]
    for axis, times in enumerate(sizes[1:]):
        value = repeated(value, prod(row[:axis]), times)
        row[axis] *= times
    return capture.tensor(value, x.edges, row, x)


def _swapped(capture: Capture, x: Any, dim0: Any, dim1: Any) -> EdgeTensor:
    low, high = sorted(axis_of(_any(x), dim) for dim in (dim0, dim1))
    row = [*x.row]
    require(sum(size > 1 for size in row[low : high + 1]) <= 1, "it reorders a row")
    row[low], row[high] = row[high], row[low]
    return _view(capture, x, capture.value_of(x), row, lambda real: real.transpose(dim0, dim1))


rule("transpose")(_swapped)
