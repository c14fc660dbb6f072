"""The rules for what reduces or normalizes along some dims, which are mostly within a row."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor

from gnnreduce._fusion.graph.values import Value, apply, folded, where
from gnnreduce._fusion.recording.inputs import Inputs
from gnnreduce._fusion.recording.rows import Recorded, require
from gnnreduce._fusion.recording.rules.operands import elementwise, floats, rounded
from gnnreduce._fusion.recording.rules.reductions import (
    across_edges,
    fix_ties,
    moments,
    winners_across_edges,
)
from gnnreduce._fusion.recording.rules.registry import rule
from gnnreduce._fusion.recording.rules.shapes import concatenated, narrowed


def _axes(x: Recorded, dims: Any) -> list[int]:
    dims = [dims] if isinstance(dims, int) else dims or range(len(x.shape))
    found = sorted({x.axis(dim) for dim in dims})
    require(len(found) == len(dims), "it names a dim twice")
    return found


def within_rows(x: Recorded, dims: Sequence[int], op: str = "fold") -> Recorded:
    """The sum, or the peak, along some dims, which stay with size 1."""
    for dim in dims:
        if x.shape[dim] > 1:
            x = x.resized(dim, 1, folded(x.value, x.groups(dim), x.shape[dim], op))
    return x


def _dropped(x: Recorded, dims: Sequence[int], keepdim: bool) -> Recorded:
    return x if keepdim else x.reshaped([n for dim, n in enumerate(x.shape) if dim not in dims])


def _widened(inputs: Inputs, x: Any, dtype: torch.dtype | None) -> Recorded:
    """In the dtype that an operator is asked for, as CUDA's autocast asks for float32."""
    if dtype in (None, floats(x).dtype):
        return x
    require(dtype is inputs.computed_in(x.dtype), f"a result in {dtype} is not supported")
    return x.with_value(rounded(x.value, x.dtype), dtype)


def _statistics_dtype(inputs: Inputs, dtype: torch.dtype) -> torch.dtype:
    """That in which torch's own normalization saves them, for its backward pass."""
    return dtype if inputs.device.type == "cpu" else inputs.computed_in(dtype)


def _reduce(
    name: str, inputs: Inputs, x: Any, dims: Any = None, keepdim: bool = False, dtype: Any = None
) -> Recorded:
    x = _widened(inputs, x, dtype)
    dims, edges = _axes(x, dims), x.edge_dims()
    inner = [dim for dim in dims if dim not in edges]
    outer = [dim for dim in dims if dim in edges and x.shape[dim] > 1]
    if name in ("sum", "mean"):
        out = within_rows(x, inner)
        if name == "mean":
            out = out.with_value(out.value / prod(x.shape[dim] for dim in inner))
    else:
        # Ties share a gradient evenly only if they are all found in one step.
        require(
            sum(x.shape[dim] > 1 for dim in inner) + bool(outer) < 2,
            "it reduces several dims at once",
        )
        if x.value.requires_grad and not outer:
            fix_ties(inputs, x)
        sign = (lambda a: a) if name == "max" else (lambda a: -a)
        out = within_rows(x.with_value(sign(rounded(x.value, x.dtype))), inner, "peak")
        out = x if outer else out.with_value(sign(out.value))
    shape = [1 if dim in dims else size for dim, size in enumerate(x.shape)]
    shape = shape if keepdim else [size for dim, size in enumerate(shape) if dim not in dims]
    return across_edges(inputs, out, outer, name, shape) if outer else out.reshaped(shape)


for _name in "sum", "mean":
    rule(_name)(partial(_reduce, _name))
rule("amax")(partial(_reduce, "max"))
rule("amin")(partial(_reduce, "min"))


def _extreme(name: str, inputs: Inputs, x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    require(type(dim) is int, "it takes the min or max of all elements")
    return winners_across_edges(inputs, floats(x), x.axis(dim), name, keepdim)


for _name in "max", "min":
    rule(_name)(partial(_extreme, _name))


def _root(a: Value) -> Value:
    """As in torch's norms, its derivative at 0 is 0."""
    is_zero = apply("eq", a, 0)
    return where(is_zero, 0, apply("sqrt", where(is_zero, 1, a)))


@rule("linalg_vector_norm norm")
def _norm(
    inputs: Inputs, x: Any, p: Any = 2, dims: Any = None, keepdim: bool = False, dtype: Any = None
) -> Recorded:
    require(p in (None, 1, 2), f"the norm of order {p} is not supported")
    x = _widened(inputs, x, dtype)
    dims, a = _axes(x, dims), x.value
    out = within_rows(x.with_value(apply("abs", a) if p == 1 else a * a), dims)
    return _dropped(out if p == 1 else out.with_value(_root(out.value)), dims, keepdim)


def _mean(x: Recorded, dims: Sequence[int]) -> Recorded:
    out = within_rows(x, dims)
    return out.with_value(out.value / (x.value.width // out.value.width))


def _centred(x: Recorded, dims: Sequence[int]) -> tuple[Recorded, Value]:
    mean = _mean(x, dims)
    return mean, x.value - mean.expanded(x.shape).value


@rule("var")
def _variance(
    inputs: Inputs, x: Any, dims: Any = None, correction: Any = None, keepdim: bool = False
) -> Recorded:
    dims = _axes(floats(x), dims)
    freedom = prod(x.shape[dim] for dim in dims) - (1 if correction is None else correction)
    require(freedom > 0, "its correction leaves no degrees of freedom")
    centred = _centred(x, dims)[1]
    out = within_rows(x.with_value(centred * centred), dims)
    return _dropped(out.with_value(out.value / freedom), dims, keepdim)


@rule("std")
def _deviation(inputs: Inputs, *args: Any, **kwargs: Any) -> Recorded:
    out = _variance(inputs, *args, **kwargs)
    return out.with_value(_root(out.value))


@rule("_softmax")
def _softmax(inputs: Inputs, x: Any, dim: int, half_to_float: bool, log: bool = False) -> Recorded:
    x = _widened(inputs, x, torch.float32 if half_to_float else None)
    dims = [x.axis(dim)]
    gaps = x.value - _spread(inputs, x, x.detached(), dims, "max")
    terms = apply("exp", gaps)
    sums = _spread(inputs, x, x.with_value(terms), dims, "sum")
    return x.with_value(gaps - apply("log", sums) if log else terms / sums)


def _spread(inputs: Inputs, x: Recorded, terms: Recorded, dims: list[int], name: str) -> Value:
    """A reduction along one dim, for each of that dim's entries."""
    is_within = dims[0] not in x.edge_dims()
    require(is_within or x.shape[dims[0]] < x.edges, "it works across all edges")
    found = _reduce(name, inputs, terms, dims, True)
    return elementwise(inputs, lambda _, each: each, x, found).value


rule("_log_softmax")(partial(_softmax, log=True))


@rule("native_layer_norm")
def _layer_norm(
    inputs: Inputs, x: Any, shape: list[int], weight: Any, bias: Any, eps: float
) -> tuple[Recorded, ...]:
    sizes = [floats(x).shape[-len(shape) :], *(t.shape for t in (weight, bias) if t is not None)]
    require(all(tuple(each) == tuple(shape) for each in sizes), "these shapes are not supported")
    dims = _axes(x, range(-len(shape), 0))
    mean, centred = _centred(x, dims)
    scale = _mean(x.with_value(centred * centred), dims)
    scale = scale.with_value((scale.value + eps) ** -0.5)
    out = x.with_value(centred * scale.expanded(x.shape).value)
    dtype = _statistics_dtype(inputs, x.dtype if weight is None else weight.dtype)
    saved = (each.detached()._replace(dtype=dtype) for each in (mean, scale))
    return _affine(inputs, out, weight, bias), *saved


@rule("_fused_rms_norm")
def _rms_norm(
    inputs: Inputs, x: Any, shape: list[int], weight: Any, eps: float | None
) -> tuple[Recorded, Recorded]:
    """Only CUDA has this operator."""
    sizes = [floats(x).shape[-len(shape) :], *([] if weight is None else [weight.shape])]
    require(all(tuple(each) == tuple(shape) for each in sizes), "these shapes are not supported")
    wide = inputs.computed_in(x.dtype)
    scale = _mean(x.with_value(x.value * x.value), _axes(x, range(-len(shape), 0)))
    scale = scale.with_value(
        (scale.value + (torch.finfo(wide).eps if eps is None else eps)) ** -0.5
    )
    out = x.with_value(x.value * scale.expanded(x.shape).value)
    return _affine(inputs, out, weight, None), scale.detached()._replace(dtype=wide)


def _affine(inputs: Inputs, x: Recorded, weight: Any, bias: Any) -> Recorded:
    out, dtypes = x, (x.dtype, inputs.computed_in(x.dtype))
    for op, operand in ("mul", weight), ("add", bias):
        require(operand is None or operand.dtype in dtypes, "its weights have another dtype")
        out = out if operand is None else elementwise(inputs, partial(apply, op), out, operand)
    return out._replace(dtype=x.dtype)


@rule("native_batch_norm")
def _batch_norm(inputs: Inputs, *args: Any) -> tuple[Any, ...]:
    x, weight, bias, *running, is_training, momentum, eps = args
    given = [each for each in (weight, bias, *running) if each is not None]
    fits = all(type(each) is not Recorded and each.shape == floats(x).shape[1:2] for each in given)
    require(fits and (is_training or running[0] is not None), "these shapes are not supported")
    dtype, wide = given[0].dtype if given else x.dtype, inputs.computed_in(x.dtype)
    require(
        {each.dtype for each in given} <= {dtype} <= {x.dtype, wide},
        "the dtypes of its weights are not supported",
    )
    for each in given:
        inputs.check(each)
    mean, variance = _channel_moments(inputs, x) if is_training else (t.to(wide) for t in running)
    scale, along = (variance + eps).rsqrt(), (-1, *[1] * (len(x.shape) - 2))
    centred = elementwise(inputs, lambda a, b: a - b, x, mean.view(along))._replace(dtype=x.dtype)
    factor = scale if weight is None else scale * weight
    out = _affine(inputs, centred, factor.view(along), bias if bias is None else bias.view(along))
    kept_in = _statistics_dtype(inputs, dtype)
    saved = [each.detach().to(kept_in)[: None if is_training else 0] for each in (mean, scale)]
    count = prod(x.shape) // x.shape[1]
    for total, own in zip(running, (mean, variance * (count / max(count - 1, 1))), strict=True):
        if is_training and total is not None:  # As in torch, autograd does not see the write.
            total.data.lerp_(own.detach().to(dtype), momentum)
    return out, *saved


rule("_native_batch_norm_legit_no_training")(
    lambda inputs, *args: _batch_norm(inputs, *args[:5], False, *args[5:])
)


def _channel_moments(inputs: Inputs, x: Recorded) -> tuple[Tensor, Tensor]:
    """The mean and the variance over every dim but the second."""
    groups = floats(x).groups(x.axis(1))
    means, variances = moments(inputs, x).view(2, groups, x.shape[1], -1)
    mean = means.mean((0, 2))
    return mean, (variances + (means - mean[:, None]).square()).mean((0, 2))


@rule("glu")
def _glu(inputs: Inputs, x: Any, dim: int = -1) -> Recorded:
    half, odd = divmod(floats(x).shape[dim := x.axis(dim)], 2)
    require(not odd, "its dim has an odd size")
    a, b = narrowed(x, dim, 0, half), narrowed(x, dim, half, half)
    return a.with_value(a.value * apply("sigmoid", b.value))


@rule("linalg_cross")
def _cross(inputs: Inputs, x: Any, other: Any, dim: int = -1) -> Recorded:
    fits = len(x.shape) == len(other.shape) and -len(x.shape) <= dim < len(x.shape)
    require(fits and x.shape[dim] == other.shape[dim] == 3, "these shapes are not supported")
    require(x.dtype is other.dtype, "its tensors have different dtypes")
    both = [elementwise(inputs, lambda *pair, at=at: pair[at], x, other) for at in (0, 1)]
    dim = both[0].axis(dim)
    a, b = ([narrowed(each, dim, at, 1) for at in range(3)] for each in both)
    parts = (a[i - 2].value * b[i - 1].value - a[i - 1].value * b[i - 2].value for i in range(3))
    return concatenated([a[0].with_value(part) for part in parts], dim)
