"""Reductions by a sorted index, and their inverse, under torch_scatter's names."""

from torch import Tensor

from gnnreduce._base import checks
from gnnreduce._core.planning.sides import SORTED_ROLE
from gnnreduce.ops._grouped import (
    extreme_into,
    extreme_of_groups,
    gather_groups,
    reduce_groups,
    reduce_into,
    segment_dim,
)
from gnnreduce.ops._grouping import Grouping, by_index
from gnnreduce.ops._scatter import scatter_groups
from gnnreduce.ops._script import scriptable

_ARGUMENTS = "Tensor src, Tensor index, Tensor? out, int? dim_size, str reduce"


def _groups(src: Tensor, index: Tensor, out: Tensor | None, dim_size: int | None) -> Grouping:
    return scatter_groups(src, index, segment_dim(src, index, "index"), out, dim_size, SORTED_ROLE)


@scriptable(f"segment_coo({_ARGUMENTS}) -> Tensor")
def _segment(
    src: Tensor, index: Tensor, out: Tensor | None, dim_size: int | None, reduce: str
) -> Tensor:
    reduction, groups = checks.reduction(reduce), _groups(src, index, out, dim_size)
    if out is None:
        return reduce_groups(groups, src, reduction)
    return reduce_into(groups, src, reduction, out)


@scriptable(f"segment_extreme_coo({_ARGUMENTS}) -> (Tensor, Tensor)")
def _segment_extreme(
    src: Tensor, index: Tensor, out: Tensor | None, dim_size: int | None, reduce: str
) -> tuple[Tensor, Tensor]:
    groups = _groups(src, index, out, dim_size)
    if out is None:
        return extreme_of_groups(groups, src, reduce)
    return extreme_into(groups, src, reduce, out)


@scriptable("gather_coo(Tensor src, Tensor index, Tensor? out) -> Tensor")
def _gather(src: Tensor, index: Tensor, out: Tensor | None) -> Tensor:
    dim = segment_dim(src, index, "index")
    if out is not None:
        checks.check_out(out, src, dim, index.shape[dim])
    shape = [*src.shape]
    rows, shape[dim] = shape[dim], index.shape[dim]
    result = gather_groups(by_index(index, shape, dim, rows, "index", "gather"), src)
    return result if out is None else out.copy_(result)


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """As `scatter` along dim `index.dim() - 1`, for an index that is sorted along its last axis.

    >>> segment_coo(torch.tensor([1, 2, 3]), torch.tensor([0, 0, 2]))
    tensor([3, 0, 3])
    """
    return _segment(src, index, out, dim_size, reduce)


def segment_sum_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """`segment_coo` with a sum."""
    return _segment(src, index, out, dim_size, "sum")


segment_add_coo = segment_sum_coo


def segment_mean_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """`segment_coo` with a mean."""
    return _segment(src, index, out, dim_size, "mean")


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """`segment_coo` with a min, and its position as in `scatter_min`."""
    return _segment_extreme(src, index, out, dim_size, "min")


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """`segment_coo` with a max, and its position as in `scatter_max`."""
    return _segment_extreme(src, index, out, dim_size, "max")


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """The row of `src` that each entry of `index` names, along dim `index.dim() - 1`.

    The index may be in any order.

    >>> gather_coo(torch.tensor([10, 20]), torch.tensor([0, 0, 1]))
    tensor([10, 10, 20])
    """
    return _gather(src, index, out)
