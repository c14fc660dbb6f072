"""torch_scatter's first API, where the index comes before the input and `dim` is 0 by default.

A function that ends in `_` folds each group into `output`, in place. Its twin does the same to a
new output of `size` groups, by default the largest id plus one, that starts as `fill_value`.
"""

from __future__ import annotations

from numbers import Number

import torch
from torch import Tensor

from gnnreduce import ops
from gnnreduce._base import checks
from gnnreduce._base.tensors import resized
from gnnreduce._core import size_of
from gnnreduce.ops._grouped import extreme_into
from gnnreduce.ops._scatter import scatter_groups
from gnnreduce.ops._script import F, scriptable

__all__ = [
    "scatter_add",
    "scatter_add_",
    "scatter_div",
    "scatter_div_",
    "scatter_max",
    "scatter_max_",
    "scatter_mean",
    "scatter_mean_",
    "scatter_min",
    "scatter_min_",
    "scatter_mul",
    "scatter_mul_",
    "scatter_sub",
    "scatter_sub_",
]


def _scriptable(function: F) -> F:
    name = function.__name__
    arguments = "Tensor index, Tensor input, int dim=0"
    if name.endswith("_"):
        arguments = f"Tensor output, {arguments}"
    else:
        arguments += f", int? size=None, Scalar fill_value={int(name[-3:] in ('mul', 'div'))}"
    returns = "(Tensor, Tensor)" if "_min" in name or "_max" in name else "Tensor"
    # torch takes an operator whose name ends in `_` for one that declares what it writes to.
    operator = f"legacy_{name}into" if name.endswith("_") else f"legacy_{name}"
    return scriptable(f"{operator}({arguments}) -> {returns}")(function)


@_scriptable
def scatter_add_(output: Tensor, index: Tensor, input: Tensor, dim: int = 0) -> Tensor:
    return output.add_(_reduced(output, index, input, dim, "sum"))


@_scriptable
def scatter_sub_(output: Tensor, index: Tensor, input: Tensor, dim: int = 0) -> Tensor:
    return output.sub_(_reduced(output, index, input, dim, "sum"))


@_scriptable
def scatter_mul_(output: Tensor, index: Tensor, input: Tensor, dim: int = 0) -> Tensor:
    return output.mul_(_reduced(output, index, input, dim, "mul"))


@_scriptable
def scatter_div_(output: Tensor, index: Tensor, input: Tensor, dim: int = 0) -> Tensor:
    """Divides by each entry. Integers round towards zero."""
    size = _size(output, index, input, dim)
    checks.check_real("input", input)
    # The divisors' product may overflow their dtype where the quotient does not.
    if not input.is_floating_point():
        product = ops.scatter_mul(input.long(), index, dim, None, size)
        if not input.all():
            raise ZeroDivisionError("input holds 0, which integers cannot be divided by")
        # A product that wrapped around is less than half of the true one, which exceeds any output.
        fits = product / ops.scatter_mul(input.float(), index, dim, None, size) > 0.5
        quotient = output.long().div(product.where(fits, 1), rounding_mode="trunc")
        return output.copy_(quotient * fits)
    wide = torch.float32 if input.is_mps else torch.float64
    return output.copy_(
        output.to(wide, copy=True) / ops.scatter_mul(input.to(wide), index, dim, None, size)
    )


@_scriptable
def scatter_mean_(output: Tensor, index: Tensor, input: Tensor, dim: int = 0) -> Tensor:
    """Adds each group's mean."""
    return output.add_(_reduced(output, index, input, dim, "mean"))


@_scriptable
def scatter_max_(
    output: Tensor, index: Tensor, input: Tensor, dim: int = 0
) -> tuple[Tensor, Tensor]:
    """Also gives the winning entry, which may tie with `output`, or -1 if there is none."""
    return _extreme(output, index, input, dim, "max")


@_scriptable
def scatter_min_(
    output: Tensor, index: Tensor, input: Tensor, dim: int = 0
) -> tuple[Tensor, Tensor]:
    """As `scatter_max_`."""
    return _extreme(output, index, input, dim, "min")


@_scriptable
def scatter_add(
    index: Tensor, input: Tensor, dim: int = 0, size: int | None = None, fill_value: float = 0
) -> Tensor:
    return scatter_add_(_filled(index, input, dim, size, fill_value), index, input, dim)


@_scriptable
def scatter_sub(
    index: Tensor, input: Tensor, dim: int = 0, size: int | None = None, fill_value: float = 0
) -> Tensor:
    return scatter_sub_(_filled(index, input, dim, size, fill_value), index, input, dim)


@_scriptable
def scatter_mul(
    index: Tensor, input: Tensor, dim: int = 0, size: int | None = None, fill_value: float = 1
) -> Tensor:
    return scatter_mul_(_filled(index, input, dim, size, fill_value), index, input, dim)


@_scriptable
def scatter_div(
    index: Tensor, input: Tensor, dim: int = 0, size: int | None = None, fill_value: float = 1
) -> Tensor:
    return scatter_div_(_filled(index, input, dim, size, fill_value), index, input, dim)


@_scriptable
def scatter_mean(
    index: Tensor, input: Tensor, dim: int = 0, size: int | None = None, fill_value: float = 0
) -> Tensor:
    return scatter_mean_(_filled(index, input, dim, size, fill_value), index, input, dim)


@_scriptable
def scatter_max(
    index: Tensor, input: Tensor, dim: int = 0, size: int | None = None, fill_value: float = 0
) -> tuple[Tensor, Tensor]:
    """
    >>> scatter_max(torch.tensor([2, 0, 2]), torch.tensor([5, 0, 7]))
    (tensor([0, 0, 7]), tensor([ 1, -1,  2]))
    """
    return scatter_max_(_filled(index, input, dim, size, fill_value), index, input, dim)


@_scriptable
def scatter_min(
    index: Tensor, input: Tensor, dim: int = 0, size: int | None = None, fill_value: float = 0
) -> tuple[Tensor, Tensor]:
    return scatter_min_(_filled(index, input, dim, size, fill_value), index, input, dim)


def _filled(index: Tensor, input: Tensor, dim: int, size: int | None, fill_value: float) -> Tensor:
    dim = _axis(index, input, dim)
    shape = resized(input.shape, dim, size_of(index) if size is None else checks.size("size", size))
    if not isinstance(fill_value, (int, float, Number, Tensor)):
        raise checks.BadTypeError(f"fill_value is {fill_value!r}; expected a number")
    if not (input.is_floating_point() or input.is_complex() or input.dtype == torch.bool):
        limits = torch.iinfo(input.dtype)
        if fill_value % 1 != 0 or not limits.min <= fill_value <= limits.max:
            raise checks.BadValueError(f"fill_value is {fill_value}; expected one of {input.dtype}")
    return input.new_full(shape, fill_value)


def _axis(index: Tensor, input: Tensor, dim: int) -> int:
    checks.check_tensor("input", input)
    checks.check_index("index", index, input)
    return checks.axis(dim, input, "input")


def _size(output: Tensor, index: Tensor, input: Tensor, dim: int) -> int:
    dim = _axis(index, input, dim)
    checks.check_tensor("output", output, input)
    if output.dtype != input.dtype:
        raise checks.BadTypeError(f"output has dtype {output.dtype}; expected {input.dtype}")
    rank = input.dim()
    if output.dim() != rank or any(
        output.size(d) != input.size(d) for d in range(rank) if d != dim
    ):
        raise checks.BadValueError(
            f"output has shape {tuple(output.shape)}; expected the shape of input, "
            f"{tuple(input.shape)}, in all but dim {dim}"
        )
    return output.shape[dim]


def _reduced(output: Tensor, index: Tensor, input: Tensor, dim: int, reduce: str) -> Tensor:
    return ops.scatter(input, index, dim, None, _size(output, index, input, dim), reduce)


def _extreme(
    output: Tensor, index: Tensor, input: Tensor, dim: int, reduce: str
) -> tuple[Tensor, Tensor]:
    groups = scatter_groups(input, index, dim, None, _size(output, index, input, dim))
    output, arg = extreme_into(groups, input, reduce, output, out_wins_ties=False)
    return output, arg.masked_fill(arg == groups.entries, -1)
