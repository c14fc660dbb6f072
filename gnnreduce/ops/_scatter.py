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
    """Reduces the entries of `src` into the groups that `index` assigns them to.

    For vectors and a sum, `result[i]` is the sum of every `src[j]` with `index[j] == i`. The index
    may be in any order. The arguments are those of `torch_scatter.scatter`.

    Args:
        src: The values, of any shape.
        index: The group of each entry, as int64 or int32. A 1-D index lies along `dim`. An index
            with more dims is aligned with the leading axes of `src` and broadcast to its shape.
        dim: The axis to reduce.
        out: A tensor of the result's shape, which receives the result. Its values join the
            reduction as one more entry of each group. A mean adds them to the sum, but does not
            count them.
        dim_size: The number of groups. By default, it is the largest id plus one. It is ignored if
            `out` is given.
        reduce: `"sum"` (or `"add"`), `"mean"`, `"min"` (or `"amin"`), `"max"` (or `"amax"`), or
            `"mul"` (or `"prod"`).

    Returns:
        A tensor with the shape of `src`, except that it has one entry for each group along `dim`.
        An empty group gives 0, or 1 in a product. With `out`, it keeps its value there.

    Example:
        >>> src, index = torch.tensor([1.0, 2.0, 4.0]), torch.tensor([2, 0, 2])
        >>> scatter(src, index, reduce="mean")
        tensor([2.0000, 0.0000, 2.5000])

        To reduce the rows of a matrix, pass `dim=0`.

        >>> scatter(torch.ones(3, 2), index, dim=0, dim_size=4)
        tensor([[1., 1.],
                [0., 0.],
                [2., 2.],
                [0., 0.]])
    """
    return _scatter(src, index, dim, out, dim_size, reduce)


def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Sums each group, as `scatter` does with `reduce="sum"`. Also named `scatter_add`.

    Args:
        src: The values.
        index: The group of each entry, broadcast as in `scatter`.
        dim: The axis to reduce.
        out: Values that join the reduction, and the tensor that receives the result.
        dim_size: The number of groups. By default, it is the largest id plus one.

    Returns:
        The sums, along `dim`. An empty group gives 0.

    Example:
        >>> src, index = torch.tensor([1.0, 2.0, 4.0]), torch.tensor([2, 0, 2])
        >>> scatter_sum(src, index)
        tensor([2., 0., 5.])
    """
    return _scatter(src, index, dim, out, dim_size, "sum")


scatter_add = scatter_sum


def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Multiplies the entries of each group, as `scatter` does with `reduce="mul"`.

    Args:
        src: The values.
        index: The group of each entry, broadcast as in `scatter`.
        dim: The axis to reduce.
        out: Values that join the reduction, and the tensor that receives the result.
        dim_size: The number of groups. By default, it is the largest id plus one.

    Returns:
        The products, along `dim`. An empty group gives 1.

    Example:
        >>> src, index = torch.tensor([1.0, 2.0, 4.0]), torch.tensor([2, 0, 2])
        >>> scatter_mul(src, index)
        tensor([2., 1., 4.])
    """
    return _scatter(src, index, dim, out, dim_size, "mul")


def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Averages each group, as `scatter` does with `reduce="mean"`.

    Args:
        src: The values.
        index: The group of each entry, broadcast as in `scatter`.
        dim: The axis to reduce.
        out: Values that are added to each sum but not counted. It receives the result.
        dim_size: The number of groups. By default, it is the largest id plus one.

    Returns:
        The means, along `dim`. An empty group gives 0. A mean of integers is rounded down.

    Example:
        >>> src, index = torch.tensor([1.0, 2.0, 4.0]), torch.tensor([2, 0, 2])
        >>> scatter_mean(src, index)
        tensor([2.0000, 0.0000, 2.5000])
    """
    return _scatter(src, index, dim, out, dim_size, "mean")


def scatter_min(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Finds the smallest entry of each group, and its position.

    Args:
        src: The values.
        index: The group of each entry, broadcast as in `scatter`.
        dim: The axis to reduce.
        out: Values that join the reduction, and the tensor that receives the result.
        dim_size: The number of groups. By default, it is the largest id plus one.

    Returns:
        The minima and their positions, with ties handled as in `scatter_max`. An empty group gives
        0 and the position `src.size(dim)`.

    Example:
        >>> src, index = torch.tensor([1.0, 2.0, 4.0]), torch.tensor([2, 0, 2])
        >>> scatter_min(src, index)
        (tensor([2., 0., 1.]), tensor([1, 3, 0]))
    """
    return _scatter_extreme(src, index, dim, out, dim_size, "min")


def scatter_max(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Finds the largest entry of each group, and its position.

    Args:
        src: The values.
        index: The group of each entry, broadcast as in `scatter`.
        dim: The axis to reduce.
        out: Values that join the reduction, and the tensor that receives the result.
        dim_size: The number of groups. By default, it is the largest id plus one.

    Returns:
        The maxima, and their int64 positions along `dim` of `src`. In a tie the first entry wins,
        and takes the whole gradient. An empty group gives 0. The position is `src.size(dim)` where
        the group is empty, or where `out` is at least as large as all of its entries.

    Example:
        >>> scatter_max(torch.tensor([3, 7, 7]), torch.tensor([0, 2, 2]))
        (tensor([3, 0, 7]), tensor([0, 3, 1]))
    """
    return _scatter_extreme(src, index, dim, out, dim_size, "max")
