"""Reductions over runs of entries that pointers, offsets or lengths mark out."""

import torch
from torch import Tensor

from gnnreduce._backends import is_captured
from gnnreduce._base import checks
from gnnreduce._base.errors import BadValueError
from gnnreduce._base.modes import is_eager
from gnnreduce._base.reductions import EXTREMES
from gnnreduce._core.planning.plans import in_range, size_of
from gnnreduce._core.planning.sides import assert_none
from gnnreduce.ops._grouped import extreme_of_groups, gather_groups, reduce_groups, segment_dim
from gnnreduce.ops._grouping import Grouping, by_pointer
from gnnreduce.ops._script import scriptable

_ARGUMENTS = "Tensor src, Tensor indptr, Tensor? out, str reduce"


def _groups(src: Tensor, indptr: Tensor, out: Tensor | None) -> Grouping:
    dim = segment_dim(src, indptr, "indptr")
    shape = tuple(src.shape)
    groups = by_pointer(indptr, shape[:dim], shape[dim], "indptr")
    if out is not None:
        checks.check_out(out, src, dim, groups.size)
    return groups


@scriptable(f"segment_csr({_ARGUMENTS}) -> Tensor")
def _segment(src: Tensor, indptr: Tensor, out: Tensor | None, reduce: str) -> Tensor:
    reduction = checks.reduction(reduce)
    result = reduce_groups(_groups(src, indptr, out), src, reduction)
    return result if out is None else out.copy_(result)


@scriptable(f"segment_extreme_csr({_ARGUMENTS}) -> (Tensor, Tensor)")
def _segment_extreme(
    src: Tensor, indptr: Tensor, out: Tensor | None, reduce: str
) -> tuple[Tensor, Tensor]:
    value, arg = extreme_of_groups(_groups(src, indptr, out), src, reduce)
    return value if out is None else out.copy_(value), arg


@scriptable("gather_csr(Tensor src, Tensor indptr, Tensor? out) -> Tensor")
def _gather(src: Tensor, indptr: Tensor, out: Tensor | None) -> Tensor:
    dim = segment_dim(src, indptr, "indptr")
    if out is None:
        entries = size_of(indptr - 1)  # the largest pointer, or 0
    else:
        checks.check_out(out, src, dim)
        entries = out.shape[dim]
    groups = by_pointer(indptr, src.shape[:dim], entries, "indptr")
    if src.shape[dim] != groups.size:
        raise BadValueError(
            f"src has size {src.shape[dim]} at dim {dim}; expected {groups.size}, one row for "
            "each segment of indptr"
        )
    result = gather_groups(groups, src)
    if out is None:
        return result
    covered = gather_groups(groups, src.new_ones((), dtype=torch.bool).expand(src.shape))
    return out.copy_(torch.where(covered, result, out))


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduces consecutive segments of `src`, where segment i is `src[indptr[i] : indptr[i + 1]]`.

    The segments lie along dim `indptr.dim() - 1`. Entries that are in no segment are ignored.

    Args:
        src: The values, of shape `(*batch, entries, *features)`.
        indptr: The boundaries of the segments, of shape `(*batch, segments + 1)`, like the row
            pointers of a CSR matrix. They must not decrease. A batch axis of size 1 is broadcast.
        out: A tensor to overwrite with the result. Unlike in `scatter`, its values are not used.
        reduce: `"sum"`, `"mean"`, `"min"`, `"max"` or `"mul"`, as in `scatter`.

    Returns:
        A tensor of shape `(*batch, segments, *features)`. An empty segment gives 0, or 1 in a
        product.

    Example:
        >>> src, indptr = torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 2, 2, 3])
        >>> segment_csr(src, indptr, reduce="max")
        tensor([2., 0., 4.])
    """
    return _segment(src, indptr, out, reduce)


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Sums each segment of `src`. Also named `segment_add_csr`.

    Args:
        src: The values.
        indptr: The boundaries of the segments, as in `segment_csr`.
        out: A tensor to overwrite with the result.

    Returns:
        The sums. An empty segment gives 0.

    Example:
        >>> src, indptr = torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 2, 2, 3])
        >>> segment_sum_csr(src, indptr)
        tensor([3., 0., 4.])
    """
    return _segment(src, indptr, out, "sum")


segment_add_csr = segment_sum_csr


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Averages each segment of `src`.

    Args:
        src: The values.
        indptr: The boundaries of the segments, as in `segment_csr`.
        out: A tensor to overwrite with the result.

    Returns:
        The means. An empty segment gives 0.

    Example:
        >>> src, indptr = torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 2, 2, 3])
        >>> segment_mean_csr(src, indptr)
        tensor([1.5000, 0.0000, 4.0000])
    """
    return _segment(src, indptr, out, "mean")


def segment_min_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Finds the smallest entry of each segment of `src`, and its position.

    Args:
        src: The values.
        indptr: The boundaries of the segments, as in `segment_csr`.
        out: A tensor to overwrite with the result.

    Returns:
        The minima and their positions in `src`, as in `scatter_min`. An empty segment gives 0, and
        the number of entries as its position.

    Example:
        >>> src, indptr = torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 2, 2, 3])
        >>> segment_min_csr(src, indptr)
        (tensor([1., 0., 4.]), tensor([0, 3, 2]))
    """
    return _segment_extreme(src, indptr, out, "min")


def segment_max_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Finds the largest entry of each segment of `src`, and its position.

    Args:
        src: The values.
        indptr: The boundaries of the segments, as in `segment_csr`.
        out: A tensor to overwrite with the result.

    Returns:
        The maxima and their positions in `src`, as in `scatter_max`. An empty segment gives 0, and
        the number of entries as its position.

    Example:
        >>> src, indptr = torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 2, 2, 3])
        >>> segment_max_csr(src, indptr)
        (tensor([2., 0., 4.]), tensor([1, 3, 2]))
    """
    return _segment_extreme(src, indptr, out, "max")


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Copies each segment's value to its entries, which is the opposite direction to `segment_csr`.

    Args:
        src: The value of each segment, of shape `(*batch, segments, *features)`.
        indptr: The boundaries of the segments, of shape `(*batch, segments + 1)`.
        out: A tensor that receives the result, and so sets the number of entries. Without it, that
            number is the largest boundary.

    Returns:
        A tensor of shape `(*batch, entries, *features)`. The value of an empty segment is not used.
        Entries that are in no segment are 0, or keep their values in `out`.

    Example:
        >>> gather_csr(torch.tensor([10, 20]), torch.tensor([0, 2, 3]))
        tensor([10, 10, 20])
    """
    return _gather(src, indptr, out)


_SEGMENT_REDUCE = 'Tensor src, Tensor? offsets=None, str reduce="sum", *, Tensor? lengths=None'


# A script knows the result's type from whether `return_arg` is passed.
@scriptable(
    f"segment_reduce({_SEGMENT_REDUCE}) -> Tensor",
    f"segment_reduce.arg({_SEGMENT_REDUCE}, bool return_arg) -> (Tensor, Tensor)",
)
def segment_reduce(
    src: Tensor,
    offsets: Tensor | None = None,
    reduce: str = "sum",
    *,
    lengths: Tensor | None = None,
    return_arg: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Reduces consecutive segments of the rows of `src`, given by their offsets or their lengths.

    Args:
        src: The values, of shape `(rows, *features)`.
        offsets: The boundaries of the segments, of shape `(segments + 1,)`.
        reduce: `"sum"`, `"mean"`, `"min"`, `"max"` or `"mul"`, as in `scatter`.
        lengths: The lengths of the segments, of shape `(segments,)`, in place of `offsets`. They
            must add up to `len(src)`.
        return_arg: Whether to also return the row of each minimum or maximum.

    Returns:
        A tensor of shape `(segments, *features)`, and with `return_arg` the int64 rows in the same
        shape. An empty segment gives 0, or 1 in a product, and the row -1.

    Example:
        >>> src, lengths = torch.tensor([1, 5, 2]), torch.tensor([2, 0, 1])
        >>> segment_reduce(src, None, "max", lengths=lengths, return_arg=True)
        (tensor([5, 0, 2]), tensor([ 1, -1,  2]))
    """
    reduction = checks.reduction(reduce)
    if return_arg and reduction not in EXTREMES:
        raise BadValueError(f"return_arg needs reduce to be min or max, not {reduce!r}")
    name, marks = ("offsets", offsets) if lengths is None else ("lengths", lengths)
    if marks is None or (offsets is not None and lengths is not None):
        raise BadValueError("segment_reduce takes exactly one of offsets and lengths")
    if segment_dim(src, marks, name) != 0:
        raise BadValueError(f"{name} has shape {tuple(marks.shape)}; expected a 1-D tensor")
    rows = src.shape[0]
    groups = by_pointer(marks if lengths is None else _offsets(lengths, rows), (), rows, "offsets")
    if not return_arg:
        return reduce_groups(groups, src, reduction)
    value, arg = extreme_of_groups(groups, src, reduction)
    return value, arg.masked_fill(arg == rows, -1)


def _offsets(lengths: Tensor, rows: int) -> Tensor:
    offsets = torch.nn.functional.pad(in_range(lengths, rows + 1, "lengths").cumsum(0), (1, 0))
    if not is_eager(lengths):
        # Only a total of exactly `rows` leaves a remainder in range.
        return offsets + in_range(rows - offsets[-1:], 1, "len(src) - sum(lengths)")
    if is_captured(lengths):
        assert_none(offsets[-1:] != rows, f"lengths do not add up to len(src), {rows}")
    elif offsets[-1] != rows:
        raise BadValueError(f"lengths add up to {int(offsets[-1])}; expected len(src), {rows}")
    return offsets
