"""Reduces the groups of a tensor, and folds the result into a caller's `out`."""

import torch
from torch import Tensor

from gnnreduce._base.checks import check_index, check_real, check_tensor
from gnnreduce._base.errors import BadTypeError, BadValueError
from gnnreduce._base.reductions import EXTREMES
from gnnreduce._base.tensors import DTYPES, accumulator, along
from gnnreduce._core.planning.plans import index_plan
from gnnreduce._core.primitives.elements import SCATTER_ELEMENTS
from gnnreduce._core.primitives.reductions import extreme, reduce_one
from gnnreduce._core.primitives.sums import counts, gather
from gnnreduce.ops._grouping import ByElement, Grouping


def segment_dim(src: Tensor, index: Tensor, name: str) -> int:
    """The axis that a segment operator works along: the last of its index or pointer."""
    check_tensor("src", src)
    check_index(name, index, src)
    if not 1 <= (rank := index.dim()) <= src.dim():
        raise BadValueError(
            f"{name} has {index.dim()} dims; expected from 1 to the {src.dim()} of src"
        )
    return rank - 1


def gather_groups(groups: Grouping, src: Tensor) -> Tensor:
    """Each entry's group's row of `src`."""
    return groups.unfold_entries(gather(groups.plan, groups.fold_groups(src), groups.dim))


def reduce_groups(groups: Grouping, src: Tensor, reduction: str) -> Tensor:
    """A reduction of real `src`; also a sum or mean of complex numbers, or a sum (or) of bools."""
    if type(groups) is ByElement:
        return SCATTER_ELEMENTS(None, src, groups.index, groups.dim, groups.size, False, True)
    x, plan, dim = groups.fold_entries(src), groups.plan, groups.dim
    if src.dtype in DTYPES:
        result = reduce_one(plan, x, dim, reduction)
    elif src.dtype == torch.bool and reduction == "sum":
        result = reduce_one(plan, x.to(torch.uint8), dim, "max").bool()
    elif src.is_complex() and reduction in ("sum", "mean"):
        parts = reduce_one(plan, torch.view_as_real(x.resolve_conj()), dim, reduction)
        result = torch.view_as_complex(parts)
    else:
        _check_dtype(src, reduction)
    return groups.unfold_groups(result)


def extreme_of_groups(groups: Grouping, src: Tensor, reduction: str) -> tuple[Tensor, Tensor]:
    _check_dtype(src, reduction)
    value, arg = extreme(groups.plan, groups.fold_entries(src), groups.dim, reduction)
    return groups.unfold_groups(value), groups.unfold_arg(arg)


def group_sizes(groups: Grouping, src: Tensor) -> Tensor:
    """The number of entries in each group, in a shape that broadcasts to a reduction of `src`."""
    rank = src.dim() - groups.axes
    return groups.unfold_groups(along(counts(groups.plan), rank, groups.dim))


def widened_to_float32(src: Tensor) -> Tensor:
    """`src` in a dtype whose result is not rounded to 16 bits before `out` has joined it."""
    return src.float() if src.dtype in (torch.float16, torch.bfloat16) else src


def reduce_into(groups: Grouping, src: Tensor, reduction: str, out: Tensor) -> Tensor:
    """Reduces with `out` as one more entry of each group, which a mean does not count."""
    if reduction in EXTREMES:
        return extreme_into(groups, src, reduction, out)[0]
    if reduction == "mul" and src.is_floating_point():
        return out.copy_(_product_with(groups, src, out))
    if reduction != "mean":
        result = reduce_groups(groups, widened_to_float32(src), reduction)
        return out.mul_(result) if reduction == "mul" else out.add_(result)
    sizes = group_sizes(groups, src).clamp(min=1)
    if src.is_complex():
        return out.copy_(out / sizes + reduce_groups(groups, src, "mean"))
    _check_dtype(src, reduction)
    wide = accumulator(src.dtype)
    joined = reduce_groups(groups, src.to(wide), "sum") + out
    return out.copy_(joined.div(sizes, rounding_mode=None if wide.is_floating_point else "floor"))


def _product_with(groups: Grouping, src: Tensor, out: Tensor) -> Tensor:
    """With `out` as each group's first factor, since the others alone may be out of range."""
    plan, dim = groups.plan, groups.dim
    rows = torch.arange(plan.num_targets, device=src.device)
    joined = index_plan(torch.cat([rows, plan.target.tensor.long()]), plan.num_targets)
    factors = torch.cat([groups.fold_groups(out), groups.fold_entries(src)], dim)
    return groups.unfold_groups(reduce_one(joined, factors, dim, "mul"))


def extreme_into(
    groups: Grouping, src: Tensor, reduction: str, out: Tensor, *, out_wins_ties: bool = True
) -> tuple[Tensor, Tensor]:
    """As `extreme_of_groups`, where `out` competes too. Where it wins, the arg is as if empty."""
    value, arg = extreme_of_groups(groups, src, reduction)
    larger, smaller = (out, value) if reduction == "max" else (value, out)
    stays = larger >= smaller if out_wins_ties else larger > smaller
    stays = stays | (arg == groups.entries) | out.isnan()
    return out.copy_(torch.where(stays, out, value)), arg.masked_fill(stays, groups.entries)


def _check_dtype(src: Tensor, reduction: str) -> None:
    if src.is_complex() or src.dtype == torch.bool:
        takes = "sum and mean" if src.is_complex() else "sum"
        raise BadTypeError(
            f"src has dtype {src.dtype}, which supports only {takes}, not {reduction}"
        )
    check_real("src", src)
