"""Broadcasts and promotes the operands of an elementwise step."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from gnnreduce._fusion.graph.operations import ROUNDINGS
from gnnreduce._fusion.graph.values import Value, apply
from gnnreduce._fusion.recording.inputs import Inputs
from gnnreduce._fusion.recording.rows import Recorded, require


def floats(x: Any) -> Recorded:
    require(type(x) is Recorded, "only its first argument may be an edge value")
    require(x.dtype.is_floating_point, "its input is not a floating-point tensor")
    return x


def broadcast_shape(shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
    out = [1] * max(map(len, shapes))
    for shape in shapes:
        for dim, size in enumerate(shape, len(out) - len(shape)):
            require(size in (1, out[dim]) or out[dim] == 1, "these shapes are not supported")
            out[dim] = out[dim] if size == 1 else size
    return tuple(out)


def result_dtype(operands: Sequence[Any]) -> torch.dtype:
    """As `torch.result_type`, for those cases in which it is a float or a bool."""
    shaped = {each.dtype for each in operands if getattr(each, "shape", ())}
    scalars = {each.dtype for each in operands if isinstance(each, Tensor) and not each.dim()}
    require(
        not any(dtype.is_complex for dtype in shaped | scalars), "complex numbers are not supported"
    )
    for dtypes in shaped, scalars:
        if found := [dtype for dtype in dtypes if dtype.is_floating_point]:
            return reduce(torch.promote_types, found)
    if any(type(each) is float for each in operands):
        return torch.get_default_dtype()
    is_mask = shaped | scalars == {torch.bool} and not any(type(each) is int for each in operands)
    require(is_mask, "integers are not supported")
    return torch.bool


def is_recorded_in(inputs: Inputs, x: Any, dtype: torch.dtype) -> bool:
    """Whether it can join a program that computes a tensor of `dtype`."""
    return type(x) is Recorded and x.value.dtype in (None, inputs.computed_in(dtype))


def rounded(value: Value, dtype: torch.dtype) -> Value:
    """16-bit floats are computed in float32, and rounded only where a program could tell."""
    return (
        apply(ROUNDINGS[dtype], value) if dtype in ROUNDINGS and value.dtype is not dtype else value
    )


def aligned(
    inputs: Inputs, operands: Sequence[Any], dtype: torch.dtype
) -> tuple[list[Value], Recorded]:
    """Each operand's value at the result's shape, and one of them with that shape."""
    shape = broadcast_shape([each.shape for each in operands if hasattr(each, "shape")])
    deferred = [each for each in operands if is_recorded_in(inputs, each, dtype)]
    require(deferred, f"none of its inputs is an edge value in {dtype}")
    like = max(deferred, key=lambda each: each.edges).expanded(shape)
    values = []
    for each in operands:
        is_alike = is_recorded_in(inputs, each, dtype) and each.edges == like.edges
        own = each.expanded(shape) if is_alike else None
        if own is not None and own.before == like.before:
            values.append(own.value)
        else:
            real = inputs.real(each) if type(each) is Recorded else each
            values.append(inputs.spread_over(real, like, dtype))
    return values, like


def elementwise(inputs: Inputs, formula: Callable[..., Value], *operands: Any) -> Recorded:
    """`formula` of operands that promote to a float."""
    dtype = result_dtype(operands)
    is_alike = all(getattr(each, "dtype", None) is dtype for each in operands)
    require(
        dtype in inputs.floats() or (dtype.is_floating_point and is_alike),
        f"a result in {dtype} is not supported",
    )
    values, like = aligned(inputs, operands, dtype)
    return like.with_value(formula(*values), dtype)
