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
    """Reduces the entries of `src` into the groups of a sorted index.

    This is `scatter` along dim `index.dim() - 1`, so a 1-D index groups the rows of `src`. An index
    that is not sorted raises a `ValueError`.

    Args:
        src: The values, of shape `(*batch, entries, *features)`.
        index: The group of each entry, of shape `(*batch, entries)` and sorted along its last axis.
            A batch axis of size 1 is broadcast.
        out: Values that join the reduction as in `scatter`, and the tensor that receives the
            result.
        dim_size: The number of groups. By default, it is the largest id plus one.
        reduce: `"sum"`, `"mean"`, `"min"`, `"max"` or `"mul"`, as in `scatter`.

    Returns:
        A tensor of shape `(*batch, groups, *features)`. An empty group gives 0, or 1 in a product.

    Example:
        >>> src, index = torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 0, 2])
        >>> segment_coo(src, index, reduce="max")
        tensor([2., 0., 4.])
    """
    return _segment(src, index, out, dim_size, reduce)


def segment_sum_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Sums each group of a sorted index, as `segment_coo` does. Also named `segment_add_coo`.

    Args:
        src: The values.
        index: The group of each entry, sorted along its last axis.
        out: Values that join the reduction, and the tensor that receives the result.
        dim_size: The number of groups. By default, it is the largest id plus one.

    Returns:
        The sums. An empty group gives 0.

    Example:
        >>> src, index = torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 0, 2])
        >>> segment_sum_coo(src, index)
        tensor([3., 0., 4.])
    """
    return _segment(src, index, out, dim_size, "sum")


segment_add_coo = segment_sum_coo


def segment_mean_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Averages each group of a sorted index, as `segment_coo` does with `reduce="mean"`.

    Args:
        src: The values.
        index: The group of each entry, sorted along its last axis.
        out: Values that join the reduction, and the tensor that receives the result.
        dim_size: The number of groups. By default, it is the largest id plus one.

    Returns:
        The means. An empty group gives 0.

    Example:
        >>> src, index = torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 0, 2])
        >>> segment_mean_coo(src, index)
        tensor([1.5000, 0.0000, 4.0000])
    """
    return _segment(src, index, out, dim_size, "mean")


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Finds the smallest entry of each group of a sorted index. See `segment_coo` for the shapes.

    Args:
        src: The values.
        index: The group of each entry, sorted along its last axis.
        out: Values that join the reduction, and the tensor that receives the result.
        dim_size: The number of groups. By default, it is the largest id plus one.

    Returns:
        The minima and their positions, as in `scatter_min`. An empty group gives 0, and the number
        of entries as its position.

    Example:
        >>> src, index = torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 0, 2])
        >>> segment_min_coo(src, index)
        (tensor([1., 0., 4.]), tensor([0, 3, 2]))
    """
    return _segment_extreme(src, index, out, dim_size, "min")


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Finds the largest entry of each group of a sorted index. See `segment_coo` for the shapes.

    Args:
        src: The values.
        index: The group of each entry, sorted along its last axis.
        out: Values that join the reduction, and the tensor that receives the result.
        dim_size: The number of groups. By default, it is the largest id plus one.

    Returns:
        The maxima and their positions, as in `scatter_max`. An empty group gives 0, and the number
        of entries as its position.

    Example:
        >>> src, index = torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 0, 2])
        >>> segment_max_coo(src, index)
        (tensor([2., 0., 4.]), tensor([1, 3, 2]))
    """
    return _segment_extreme(src, index, out, dim_size, "max")


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """Copies each group's value to its entries, which is the opposite direction to `segment_coo`.

    Args:
        src: The value of each group, of shape `(*batch, groups, *features)`.
        index: The group of each entry, of shape `(*batch, entries)`. It may be in any order.
        out: A tensor to overwrite with the result.

    Returns:
        A tensor of shape `(*batch, entries, *features)`. The value of an empty group is not used.

    Example:
        >>> gather_coo(torch.tensor([10, 20]), torch.tensor([0, 0, 1]))
        tensor([10, 10, 20])
    """
    return _gather(src, index, out)
