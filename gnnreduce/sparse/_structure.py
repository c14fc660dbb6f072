"""Selections, diagonals and repeats in a pattern, for `SparseMatrix` and torch_sparse's stand-in.

A function that moves entries also gives, for each new entry, the position of its value.
"""

import torch
from torch import Tensor

from gnnreduce._base.checks import check_index
from gnnreduce._base.errors import BadIndexError, BadValueError
from gnnreduce._base.memory import check_fits
from gnnreduce._base.ranges import sizes_of, starts_of
from gnnreduce._core import in_range, pointers_to_ids, take


def checked_ids(name: str, ids: Tensor, size: int, like: Tensor) -> Tensor:
    """A vector of ids below `size`, on the device of `like`. Negative ones count from the end."""
    check_index(name, ids)
    if ids.dim() != 1:
        raise BadValueError(f"{name} has shape {tuple(ids.shape)}; expected a 1-D tensor")
    ids = ids.to(like.device)
    try:
        return in_range(ids, size, name)
    except BadIndexError:
        return in_range(torch.where((ids < 0) & (ids >= -size), ids + size, ids), size, name)


def select_rows(indptr: Tensor, ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The pointers of these rows laid end to end, and their entries' new rows and old positions."""
    starts = starts_of(sizes_of(indptr, ids))
    entries = int(starts[-1])
    check_fits("the selection has {} entries", entries, 24, indptr.device)
    row = pointers_to_ids("rowptr", starts, entries)
    shifts = indptr.index_select(0, ids) - starts[:-1]
    return starts, row, take(shifts, row).add_(torch.arange(entries, device=row.device))


def is_first_of_run(row: Tensor, col: Tensor) -> Tensor:
    """For entries in row-major order, whether each is the first with its coordinates."""
    differs = (col[1:] != col[:-1]).logical_or_(row[1:] != row[:-1])
    return torch.cat([differs.new_ones(min(len(row), 1)), differs])


def diagonal_rows(shape: tuple[int, int], k: int) -> range:
    """The rows that have a place on the k-th diagonal above the main one."""
    return range(max(-k, 0), min(shape[0], shape[1] - k))


def with_diagonal(
    row: Tensor, col: Tensor, shape: tuple[int, int], k: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Entries in row-major order, with a full k-th diagonal in place of what they had on it.

    The positions are into the old entries followed by the diagonal's.
    """
    rows, entries = diagonal_rows(shape, k), len(row)
    numbers, offsets = torch.arange(len(rows), device=row.device), col - row
    kept = (offsets != k).nonzero().view(-1)
    # For each old entry, how many of the diagonal's entries come before it.
    passed = take(row.add(offsets > k).sub_(rows.start).clamp_(0, len(rows)), kept)
    places = passed.bincount(minlength=len(rows))[: len(rows)].cumsum(0) + numbers
    is_old = torch.ones(len(kept) + len(rows), dtype=torch.bool, device=row.device)
    positions = row.new_empty(len(is_old)).masked_scatter_(
        is_old.index_fill_(0, places, False), kept
    )
    positions[places] = numbers + entries
    own = numbers + rows.start
    row, col = torch.cat([row, own]), torch.cat([col, own + k])
    return take(row, positions), take(col, positions), positions
