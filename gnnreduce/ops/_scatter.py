"""Reductions by an index in any order, under torch_scatter's names."""

from torch import Tensor

from gnnreduce._base import checks
from gnnreduce._base.tensors import DTYPES
from gnnreduce.ops._grouped import (
    extreme_into,
    extreme_of_groups,
    reduce_groups,
    reduce_into,
)
from gnnreduce.ops._grouping import Grouping, by_index
from gnnreduce.ops._script import scriptable

ARGUMENTS = "Tensor src, Tensor index, int dim, Tensor? out, int? dim_size"


def scatter_groups(
    src: Tensor,
    index: Tensor,
    dim: int,
    out: Tensor | None,
    size: int | None,
    role: str = "index",
    is_sum: bool = False,
) -> Grouping:
    """Checks the arguments of a scatter. `out` overrules `size`."""
    checks.check_tensor("src", src)
    checks.check_index("index", index, src)
    dim = checks.axis(dim, src, "src")
    if out is not None:
        checks.check_out(out, src, dim)
        size = out.shape[dim]
    elif size is not None:
        size = checks.size("dim_size", size)
    return by_index(
        index, src.shape, dim, size, role, "sum" if is_sum and src.dtype in DTYPES else None
    )


@scriptable(f"scatter({ARGUMENTS}, str reduce) -> Tensor")
def _scatter(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, reduce: str
) -> Tensor:
    reduction = checks.reduction(reduce)
    groups = scatter_groups(src, index, dim, out, dim_size, "index", reduction == "sum")
    if out is None:
        return reduce_groups(groups, src, reduction)
    return reduce_into(groups, src, reduction, out)


@scriptable(f"scatter_extreme({ARGUMENTS}, str reduce) -> (Tensor, Tensor)")
def _scatter_extreme(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, reduce: str
) -> tuple[Tensor, Tensor]:
    groups = scatter_groups(src, index, dim, out, dim_size)
    if out is None:
        return extreme_of_groups(groups, src, reduce)
    return extreme_into(groups, src, reduce, out)


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduces the entries of `src` along `dim` into the groups that `index` names.

    Args:
        src: The values.
        index: Each entry's group. A 1-D index lies along `dim`; any other is aligned with the
            leading axes of `src` and broadcast to its shape.
        dim: The axis to reduce.
        out: Joins the reduction and receives the result. A mean adds it but does not count it.
        dim_size: The number of groups, if there is no `out`. By default, the largest id plus one.
        reduce: `sum` (`add`), `mean`, `min` (`amin`), `max` (`amax`) or `mul` (`prod`).

    An empty group gives 0, or 1 in a product.

    >>> scatter(torch.tensor([1.0, 2.0, 4.0]), torch.tensor([2, 0, 2]), reduce="mean")
    tensor([2.0000, 0.0000, 2.5000])
    """
    return _scatter(src, index, dim, out, dim_size, reduce)


def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """`scatter` with a sum."""
    return _scatter(src, index, dim, out, dim_size, "sum")


scatter_add = scatter_sum


def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """`scatter` with a product."""
    return _scatter(src, index, dim, out, dim_size, "mul")


def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """`scatter` with a mean, which rounds down for integers."""
    return _scatter(src, index, dim, out, dim_size, "mean")


def scatter_min(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """As `scatter_max`, for the smallest entry."""
    return _scatter_extreme(src, index, dim, out, dim_size, "min")


def scatter_max(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Each group's largest entry and its position, which is the first of any ties.

    The position is `src.size(dim)` where the group is empty or `out` wins.

    >>> scatter_max(torch.tensor([3, 7, 7]), torch.tensor([0, 2, 2]))
    (tensor([3, 0, 7]), tensor([0, 3, 1]))
    """
    return _scatter_extreme(src, index, dim, out, dim_size, "max")
