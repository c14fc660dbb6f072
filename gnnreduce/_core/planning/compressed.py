"""Steps between sorted ids and pointers, for the patterns of sparse matrices.

Each checks its ids and keeps nothing. While torch traces or transforms a call, each is written in
torch's own operators. Results are int64.
"""

import torch
from torch import Tensor

from gnnreduce._backends import CPU, backend_for
from gnnreduce._base.errors import BadIndexError, BadValueError
from gnnreduce._base.modes import is_differentiated, is_eager
from gnnreduce._core.planning.plans import in_range, uncached_plan
from gnnreduce._core.planning.sides import build_side, check_bounds
from gnnreduce._core.primitives.sums import gather


def take(values: Tensor, positions: Tensor) -> Tensor:
    """`values[positions]`, for positions in range, with a gradient that repeats to the bit."""
    if not is_eager(values, positions) or values.is_complex():
        return values.index_select(0, positions)
    if is_differentiated(values) and values.is_floating_point():
        return gather(uncached_plan(positions, len(values)), values)
    return backend_for(values.device).gather(values, positions.contiguous(), 0)


def group_ids(name: str, ids: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The pointers of ids below `size`, and their stable order."""
    if not is_eager(ids):
        ids, by_sorting = in_range(ids, size, name).sort(stable=True)
        return torch.searchsorted(ids, torch.arange(size + 1, device=ids.device)), by_sorting
    indptr, order = build_side(ids, size, len(ids), name).grouped()
    return indptr, torch.arange(len(ids), device=ids.device) if order is None else order.long()


def check_sorted_ids(name: str, ids: Tensor, size: int) -> None:
    if not is_eager(ids):
        in_range(ids, size, name)
        return
    bounds = backend_for(ids.device).scan(ids, None)
    check_bounds(ids, bounds, size, name)
    if not bounds.is_sorted:
        at = int((ids[1:] < ids[:-1]).nonzero()[0]) + 1
        raise BadValueError(
            f"{name} is declared sorted, but {int(ids[at])} at position {at} follows "
            f"{int(ids[at - 1])}"
        )


def ids_to_pointers(name: str, ids: Tensor, size: int) -> Tensor:
    """The pointers of sorted ids below `size`."""
    if not is_eager(ids):
        return group_ids(name, ids, size)[0]
    check_sorted_ids(name, ids, size)
    return backend_for(ids.device).group(ids.contiguous(), size, True)[0]


def check_pointers(name: str, indptr: Tensor, entries: int) -> None:
    """Requires pointers that rise from 0 to `entries`."""
    if indptr.dim() != 1 or not len(indptr):
        raise BadValueError(f"{name} has shape {tuple(indptr.shape)}; expected (rows + 1,)")
    if is_eager(indptr):
        bounds = backend_for(indptr.device).scan(indptr, None)
        if (bounds.low, bounds.high, bounds.is_sorted) != (0, entries, True):
            raise BadIndexError(
                f"{name} is {indptr.cpu().numpy()}; expected pointers that rise from 0 to "
                f"{entries}, the number of entries"
            )


def pointers_to_ids(name: str, indptr: Tensor, entries: int) -> Tensor:
    check_pointers(name, indptr, entries)
    if not is_eager(indptr):
        return torch.repeat_interleave(indptr.long().diff(), output_size=entries)
    ids = indptr.new_empty(entries, dtype=torch.int64)
    backend_for(ids.device).expand(indptr.long().contiguous(), ids)
    return ids


def sort_entries(
    row: Tensor, col: Tensor, shape: tuple[int, int]
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The rows and columns in a stable row-major order, and that order unless they were in it."""
    (rows, columns), entries = shape, len(row)
    # Two counting sorts are the quickest on the CPU, unless most rows or columns are empty.
    counts = is_eager(row, col) and backend_for(row.device) is CPU
    if counts and rows + columns <= 8 * entries + 1024:
        by_row = build_side(row, rows, entries, "row")
        by_col = build_side(col, columns, entries, "col")
        if by_row.is_sorted and _rises_along_rows(by_row.tensor, by_col.tensor):
            return row.long(), col.long(), None
        first = by_col.grouped()[1]
        indptr, order = CPU.group(by_col.in_grouped_order(by_row.tensor), rows, False)
        assert order is not None
        order = order if first is None else take(first, order)
        return pointers_to_ids("row", indptr, entries), take(by_col.tensor, order).long(), order
    row, col = in_range(row, rows, "row"), in_range(col, columns, "col")
    if is_eager(row, col) and (row[1:] >= row[:-1]).all() and _rises_along_rows(row, col):
        return row, col, None
    if rows * columns < 2**63:
        order = (row * columns + col).argsort(stable=True)
    else:
        first = col.argsort(stable=True)
        order = first[row[first].argsort(stable=True)]
    return take(row, order), take(col, order), order


def _rises_along_rows(row: Tensor, col: Tensor) -> bool:
    return not (col[1:] < col[:-1]).logical_and_(row[1:] == row[:-1]).any()
