"""Softmax, logsumexp and standard deviation by an index, under torch_scatter's names."""

import math

import torch
from torch import Tensor

from gnnreduce._base import checks
from gnnreduce._core.primitives.reductions import statistic
from gnnreduce._core.primitives.softmaxes import softmax
from gnnreduce.ops._grouped import group_sizes
from gnnreduce.ops._scatter import ARGUMENTS, scatter_groups
from gnnreduce.ops._script import scriptable


def safe_sqrt(values: Tensor) -> Tensor:
    """A square root whose derivative at 0 is 0, so that a constant group does not give NaN."""
    zero = values == 0
    return values.masked_fill(zero, 1).sqrt().masked_fill(zero, 0)


@scriptable("scatter_softmax(Tensor src, Tensor index, int dim, int? dim_size, bool log) -> Tensor")
def _softmax(src: Tensor, index: Tensor, dim: int, dim_size: int | None, log: bool) -> Tensor:
    groups = scatter_groups(src, index, dim, None, dim_size)
    checks.check_floating("src", src)
    return groups.unfold_entries(softmax(groups.plan, groups.fold_entries(src), groups.dim, log))


@scriptable(f"scatter_logsumexp({ARGUMENTS}) -> Tensor")
def _logsumexp(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> Tensor:
    groups = scatter_groups(src, index, dim, out, dim_size)
    checks.check_floating("src", src)
    folded = statistic(groups.plan, groups.fold_entries(src), groups.dim, "logsumexp")
    result = groups.unfold_groups(folded)
    if out is None:
        return result.to(src.dtype)
    start = out.to(result.dtype, copy=True)
    adds_nothing = (group_sizes(groups, src) == 0) | (result == -math.inf)
    # Masked on both sides, as the derivative of logaddexp(-inf, -inf) is NaN.
    joined = torch.logaddexp(start, result.masked_fill(adds_nothing, 0))
    return out.copy_(torch.where(adds_nothing, start, joined))


@scriptable(f"scatter_std({ARGUMENTS}, bool unbiased) -> Tensor")
def _std(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, unbiased: bool
) -> Tensor:
    groups = scatter_groups(src, index, dim, out, dim_size)
    dtype = src.dtype
    if out is None and not (src.is_floating_point() or src.is_complex()):
        # float32 would round away the differences between large integers. MPS has no float64.
        dtype = torch.get_default_dtype()
        src = src.to(torch.float32 if src.is_mps else torch.float64)
    checks.check_floating("src", src)
    folded = statistic(groups.plan, groups.fold_entries(src), groups.dim, "var")
    variance, sizes = groups.unfold_groups(folded), group_sizes(groups, src).to(folded.dtype)
    freedom = (sizes - 1 if unbiased else sizes).clamp(min=1)
    variance = variance * (sizes / freedom)
    if out is None:
        return safe_sqrt(variance).to(dtype)
    return out.copy_(safe_sqrt(variance + out / freedom))


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """Computes the softmax of `src` within each group. Large values do not overflow.

    Args:
        src: The floating-point values.
        index: The group of each entry, broadcast as in `scatter`.
        dim: The axis along which entries are grouped.
        dim_size: The number of groups. By default, it is the largest id plus one.

    Returns:
        A tensor with the shape of `src`, so an empty group has no part in it. A group whose entries
        are all -inf gives zeros.

    Example:
        >>> scatter_softmax(torch.tensor([0.0, 0.0, 900.0]), torch.tensor([0, 0, 1]))
        tensor([0.5000, 0.5000, 1.0000])
    """
    return _softmax(src, index, dim, dim_size, False)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """Computes the logarithm of `scatter_softmax`, also where the softmax would underflow.

    Args:
        src: The floating-point values.
        index: The group of each entry, broadcast as in `scatter`.
        dim: The axis along which entries are grouped.
        eps: Ignored. It is here because torch_scatter has it.
        dim_size: The number of groups. By default, it is the largest id plus one.

    Returns:
        A tensor with the shape of `src`, so an empty group has no part in it.

    Example:
        >>> scatter_log_softmax(torch.tensor([0.0, 900.0, 5.0]), torch.tensor([0, 0, 1]))
        tensor([-900.,    0.,    0.])
    """
    return _softmax(src, index, dim, dim_size, True)


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """Computes `log(sum(exp(src)))` over each group. Large values do not overflow.

    Args:
        src: The floating-point values.
        index: The group of each entry, broadcast as in `scatter`.
        dim: The axis along which entries are grouped.
        out: One more entry for each group, and the tensor that receives the result.
        dim_size: The number of groups. By default, it is the largest id plus one.
        eps: Ignored. It is here because torch_scatter has it.

    Returns:
        One value for each group, along `dim`. An empty group gives 0, or keeps its value in `out`.

    Example:
        >>> scatter_logsumexp(torch.tensor([1000.0, 1000.0]), torch.tensor([1, 1]))
        tensor([   0.0000, 1000.6932])
    """
    return _logsumexp(src, index, dim, out, dim_size)


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """Computes the standard deviation of each group. It stays accurate far from zero.

    Args:
        src: The values.
        index: The group of each entry, broadcast as in `scatter`.
        dim: The axis to reduce.
        out: Values that are added to each group's sum of squared deviations, and the tensor that
            receives the result.
        dim_size: The number of groups. By default, it is the largest id plus one.
        unbiased: Whether to divide by n - 1 for a group of n entries, instead of by n.

    Returns:
        One float for each group, along `dim`. A group that is empty or has one entry gives 0.

    Example:
        >>> scatter_std(torch.tensor([10000.0, 10001.0, 10002.0]), torch.tensor([0, 0, 0]))
        tensor([1.])
    """
    return _std(src, index, dim, out, dim_size, unbiased)
