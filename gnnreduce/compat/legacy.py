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
    """Adds the sum of each group to `output`, in place.

    Args:
        output: The tensor to update, with one entry for each group along `dim`.
        index: The group of each entry, broadcast as in `gnnreduce.scatter`.
        input: The values.
        dim: The axis to reduce.

    Returns:
        `output`, in which an empty group is unchanged.

    Example:
        >>> index, values = torch.tensor([2, 0, 2]), torch.tensor([1, 2, 5])
        >>> scatter_add_(torch.tensor([10, 10, 10]), index, values)
        tensor([12, 10, 16])
    """
    return output.add_(_reduced(output, index, input, dim, "sum"))


@_scriptable
def scatter_sub_(output: Tensor, index: Tensor, input: Tensor, dim: int = 0) -> Tensor:
    """Subtracts the sum of each group from `output`, in place.

    Args:
        output: The tensor to update, with one entry for each group along `dim`.
        index: The group of each entry, broadcast as in `gnnreduce.scatter`.
        input: The values.
        dim: The axis to reduce.

    Returns:
        `output`, in which an empty group is unchanged.

    Example:
        >>> index, values = torch.tensor([2, 0, 2]), torch.tensor([1, 2, 5])
        >>> scatter_sub_(torch.tensor([10, 10, 10]), index, values)
        tensor([ 8, 10,  4])
    """
    return output.sub_(_reduced(output, index, input, dim, "sum"))


@_scriptable
def scatter_mul_(output: Tensor, index: Tensor, input: Tensor, dim: int = 0) -> Tensor:
    """Multiplies `output` by the product of each group, in place.

    Args:
        output: The tensor to update, with one entry for each group along `dim`.
        index: The group of each entry, broadcast as in `gnnreduce.scatter`.
        input: The values.
        dim: The axis to reduce.

    Returns:
        `output`, in which an empty group is unchanged.

    Example:
        >>> index, values = torch.tensor([2, 0, 2]), torch.tensor([1, 2, 5])
        >>> scatter_mul_(torch.tensor([10, 10, 10]), index, values)
        tensor([20, 10, 50])
    """
    return output.mul_(_reduced(output, index, input, dim, "mul"))


@_scriptable
def scatter_div_(output: Tensor, index: Tensor, input: Tensor, dim: int = 0) -> Tensor:
    """Divides `output` by the product of each group, in place. Integers round towards zero.

    Args:
        output: The tensor to update, with one entry for each group along `dim`.
        index: The group of each entry, broadcast as in `gnnreduce.scatter`.
        input: The values.
        dim: The axis to reduce.

    Returns:
        `output`, in which an empty group is unchanged.

    Example:
        >>> index, values = torch.tensor([2, 0, 2]), torch.tensor([1, 2, 5])
        >>> scatter_div_(torch.tensor([10, 10, 10]), index, values)
        tensor([ 5, 10,  2])
    """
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
    """Adds the mean of each group to `output`, in place.

    Args:
        output: The tensor to update, with one entry for each group along `dim`.
        index: The group of each entry, broadcast as in `gnnreduce.scatter`.
        input: The values.
        dim: The axis to reduce.

    Returns:
        `output`, in which an empty group is unchanged.

    Example:
        >>> index, values = torch.tensor([2, 0, 2]), torch.tensor([1, 2, 5])
        >>> scatter_mean_(torch.tensor([10, 10, 10]), index, values)
        tensor([12, 10, 13])
    """
    return output.add_(_reduced(output, index, input, dim, "mean"))


@_scriptable
def scatter_max_(
    output: Tensor, index: Tensor, input: Tensor, dim: int = 0
) -> tuple[Tensor, Tensor]:
    """Raises `output` to the largest entry of each group, in place.

    Args:
        output: The tensor to update, with one entry for each group along `dim`.
        index: The group of each entry, broadcast as in `gnnreduce.scatter`.
        input: The values.
        dim: The axis to reduce.

    Returns:
        `output`, and the position of each group's largest entry. The position is -1 if the group is
        empty, or if all of its entries are below the old value of `output`.

    Example:
        >>> index, values = torch.tensor([2, 0, 2]), torch.tensor([1, 2, 5])
        >>> scatter_max_(torch.tensor([3, 3, 3]), index, values)
        (tensor([3, 3, 5]), tensor([-1, -1,  2]))
    """
    return _extreme(output, index, input, dim, "max")


@_scriptable
def scatter_min_(
    output: Tensor, index: Tensor, input: Tensor, dim: int = 0
) -> tuple[Tensor, Tensor]:
    """Lowers `output` to the smallest entry of each group, in place.

    Args:
        output: The tensor to update, with one entry for each group along `dim`.
        index: The group of each entry, broadcast as in `gnnreduce.scatter`.
        input: The values.
        dim: The axis to reduce.

    Returns:
        `output`, and the position of each group's smallest entry. The position is -1 if the group
        is empty, or if all of its entries are above the old value of `output`.

    Example:
        >>> index, values = torch.tensor([2, 0, 2]), torch.tensor([1, 2, 5])
        >>> scatter_min_(torch.tensor([2, 2, 2]), index, values)
        (tensor([2, 2, 1]), tensor([ 1, -1,  0]))
    """
    return _extreme(output, index, input, dim, "min")


@_scriptable
def scatter_add(
    index: Tensor, input: Tensor, dim: int = 0, size: int | None = None, fill_value: float = 0
) -> Tensor:
    """Adds the sum of each group to `fill_value`.

    Args:
        index: The group of each entry, broadcast as in `gnnreduce.scatter`.
        input: The values.
        dim: The axis to reduce.
        size: The number of groups. By default, it is the largest id plus one.
        fill_value: The value that each group starts from.

    Returns:
        A new tensor, in which an empty group is `fill_value`.

    Example:
        >>> index, values = torch.tensor([2, 0, 2]), torch.tensor([1, 2, 5])
        >>> scatter_add(index, values)
        tensor([2, 0, 6])
    """
    return scatter_add_(_filled(index, input, dim, size, fill_value), index, input, dim)


@_scriptable
def scatter_sub(
    index: Tensor, input: Tensor, dim: int = 0, size: int | None = None, fill_value: float = 0
) -> Tensor:
    """Subtracts the sum of each group from `fill_value`.

    Args:
        index: The group of each entry, broadcast as in `gnnreduce.scatter`.
        input: The values.
        dim: The axis to reduce.
        size: The number of groups. By default, it is the largest id plus one.
        fill_value: The value that each group starts from.

    Returns:
        A new tensor, in which an empty group is `fill_value`.

    Example:
        >>> index, values = torch.tensor([2, 0, 2]), torch.tensor([1, 2, 5])
        >>> scatter_sub(index, values)
        tensor([-2,  0, -6])
    """
    return scatter_sub_(_filled(index, input, dim, size, fill_value), index, input, dim)


@_scriptable
def scatter_mul(
    index: Tensor, input: Tensor, dim: int = 0, size: int | None = None, fill_value: float = 1
) -> Tensor:
    """Multiplies `fill_value` by the product of each group.

    Args:
        index: The group of each entry, broadcast as in `gnnreduce.scatter`.
        input: The values.
        dim: The axis to reduce.
        size: The number of groups. By default, it is the largest id plus one.
        fill_value: The value that each group starts from.

    Returns:
        A new tensor, in which an empty group is `fill_value`.

    Example:
        >>> index, values = torch.tensor([2, 0, 2]), torch.tensor([1, 2, 5])
        >>> scatter_mul(index, values)
        tensor([2, 1, 5])
    """
    return scatter_mul_(_filled(index, input, dim, size, fill_value), index, input, dim)


@_scriptable
def scatter_div(
    index: Tensor, input: Tensor, dim: int = 0, size: int | None = None, fill_value: float = 1
) -> Tensor:
    """Divides `fill_value` by the product of each group. Integers round towards zero.

    Args:
        index: The group of each entry, broadcast as in `gnnreduce.scatter`.
        input: The values.
        dim: The axis to reduce.
        size: The number of groups. By default, it is the largest id plus one.
        fill_value: The value that each group starts from.

    Returns:
        A new tensor, in which an empty group is `fill_value`.

    Example:
        >>> index, values = torch.tensor([2, 0, 2]), torch.tensor([1, 2, 5])
        >>> scatter_div(index, values.float())
        tensor([0.5000, 1.0000, 0.2000])
    """
    return scatter_div_(_filled(index, input, dim, size, fill_value), index, input, dim)


@_scriptable
def scatter_mean(
    index: Tensor, input: Tensor, dim: int = 0, size: int | None = None, fill_value: float = 0
) -> Tensor:
    """Adds the mean of each group to `fill_value`.

    Args:
        index: The group of each entry, broadcast as in `gnnreduce.scatter`.
        input: The values.
        dim: The axis to reduce.
        size: The number of groups. By default, it is the largest id plus one.
        fill_value: The value that each group starts from.

    Returns:
        A new tensor, in which an empty group is `fill_value`.

    Example:
        >>> index, values = torch.tensor([2, 0, 2]), torch.tensor([1, 2, 5])
        >>> scatter_mean(index, values)
        tensor([2, 0, 3])
    """
    return scatter_mean_(_filled(index, input, dim, size, fill_value), index, input, dim)


@_scriptable
def scatter_max(
    index: Tensor, input: Tensor, dim: int = 0, size: int | None = None, fill_value: float = 0
) -> tuple[Tensor, Tensor]:
    """Finds the largest of each group's entries and `fill_value`.

    Args:
        index: The group of each entry, broadcast as in `gnnreduce.scatter`.
        input: The values.
        dim: The axis to reduce.
        size: The number of groups. By default, it is the largest id plus one.
        fill_value: The value that each group starts from.

    Returns:
        The maxima, and their positions as in `scatter_max_`. An empty group gives `fill_value` and
        -1.

    Example:
        >>> index, values = torch.tensor([2, 0, 2]), torch.tensor([1, 2, 5])
        >>> scatter_max(index, values)
        (tensor([2, 0, 5]), tensor([ 1, -1,  2]))
    """
    return scatter_max_(_filled(index, input, dim, size, fill_value), index, input, dim)


@_scriptable
def scatter_min(
    index: Tensor, input: Tensor, dim: int = 0, size: int | None = None, fill_value: float = 0
) -> tuple[Tensor, Tensor]:
    """Finds the smallest of each group's entries and `fill_value`.

    With the default `fill_value` of 0, no result is positive.

    Args:
        index: The group of each entry, broadcast as in `gnnreduce.scatter`.
        input: The values.
        dim: The axis to reduce.
        size: The number of groups. By default, it is the largest id plus one.
        fill_value: The value that each group starts from.

    Returns:
        The minima, and their positions as in `scatter_min_`. An empty group gives `fill_value` and
        -1.

    Example:
        >>> index, values = torch.tensor([2, 0, 2]), torch.tensor([1, 2, 5])
        >>> scatter_min(index, values, fill_value=9)
        (tensor([2, 9, 1]), tensor([ 1, -1,  0]))
    """
    return scatter_min_(_filled(index, input, dim, size, fill_value), index, input, dim)


def _filled(index: Tensor, input: Tensor, dim: int, size: int | None, fill_value: float) -> Tensor:
    dim = _axis(index, input, dim)
    shape = resized(input.shape, dim, size_of(index) if size is None else checks.size("size", size))
    if not isinstance(fill_value, (int, float, Number, Tensor)):
        raise checks.BadTypeError(f"fill_value is {fill_value!r}; expected a number")
    if not (input.is_floating_point() or input.is_complex() or input.dtype == torch.bool):
        limits = torch.iinfo(input.dtype)
        if fill_value % 1 != 0 or not limits.min <= fill_value <= limits.max:
            raise checks.BadValueError(
                f"fill_value is {fill_value}; expected a whole number that fits in {input.dtype}"
            )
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
