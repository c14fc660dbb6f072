"""Selects, transposes and joins `SparseStorage`s. TorchScript compiles these functions."""

import torch
from torch import Tensor

from gnnreduce.compat._stand_ins.torch_sparse import entries
from gnnreduce.compat._stand_ins.torch_sparse.entries import require, take, take_values
from gnnreduce.compat._stand_ins.torch_sparse.storage import SparseStorage, get_layout


def derived(
    row: Tensor | None,
    rowptr: Tensor | None,
    col: Tensor,
    value: Tensor | None,
    sizes: tuple[int, int],
) -> SparseStorage:
    """A storage of entries that are known to be sorted and in range.

    It always has the row ids, as many programs read `storage._row` in place of `storage.row()`.
    """
    if row is None and rowptr is not None:
        row = entries.to_ids(rowptr, col.numel())
    return SparseStorage(row, rowptr, col, value, sizes, _is_derived=True)


def sizes_of(src: SparseStorage) -> list[int]:
    value = src.value()
    sizes = [src.sparse_size(0), src.sparse_size(1)]
    return sizes if value is None else sizes + list(value.shape[1:])


def axis(src: SparseStorage, dim: int) -> int:
    rank = len(sizes_of(src))
    require(
        -rank <= dim and dim < rank, f"dim is {dim}; expected a value from {-rank} to {rank - 1}"
    )
    return dim % rank


def transposed(src: SparseStorage) -> SparseStorage:
    order = src.csr2csc()
    out = derived(
        None,
        src.colptr(),
        take(src.row(), order),
        take_values(src.value(), order),
        (src.sparse_size(1), src.sparse_size(0)),
    )
    out._rowcount, out._colcount = src._colcount, src._rowcount
    return out


def entries_at(src: SparseStorage, positions: Tensor) -> SparseStorage:
    """`positions` rise."""
    row, col = take(src.row(), positions), take(src.col(), positions)
    return derived(row, None, col, take_values(src.value(), positions), src.sparse_sizes())


def narrow(src: SparseStorage, dim: int, start: int, length: int) -> SparseStorage:
    dim, value = axis(src, dim), src.value()
    size = sizes_of(src)[dim]
    message = f"start is {start} and length {length}; expected a range within {size}, at dim {dim}"
    start = start + size if start < 0 else start
    require(start >= 0 and length >= 0 and start + length <= size, message)
    if dim == 0:
        rowptr = src.rowptr()[start : start + length + 1]
        first, last = int(rowptr[0]), int(rowptr[-1])
        value = None if value is None else value[first:last]
        sizes = length, src.sparse_size(1)
        return derived(None, rowptr - first, src.col()[first:last], value, sizes)
    if dim == 1:
        out = entries_at(src, ((src.col() >= start) & (src.col() < start + length)).nonzero()[:, 0])
        return derived(
            out.row(), None, out.col() - start, out.value(), (src.sparse_size(0), length)
        )
    assert value is not None
    return src.set_value(value.narrow(dim - 1, start, length))


def index_select(src: SparseStorage, dim: int, idx: Tensor) -> SparseStorage:
    dim, value = axis(src, dim), src.value()
    idx = entries.ids_below("idx", idx, sizes_of(src)[dim], src.col())
    rows, columns = src.sparse_sizes()
    if dim == 0:
        rowptr, row, positions = entries.select_rows(src.rowptr(), idx)
        col = take(src.col(), positions)
        return derived(row, rowptr, col, take_values(value, positions), (idx.numel(), columns))
    if dim == 1:
        _, col, places = entries.select_rows(src.colptr(), idx)
        positions = take(src.csr2csc(), places)
        rowptr, order = entries.by_column(take(src.row(), positions), rows)
        value = None if value is None else take(value, take(positions, order))
        return derived(None, rowptr, take(col, order), value, (rows, idx.numel()))
    assert value is not None
    return src.set_value(value.index_select(dim - 1, idx))


def masked_select(src: SparseStorage, dim: int, mask: Tensor) -> SparseStorage:
    return index_select(src, dim, entries.mask_ids(mask, sizes_of(src)[axis(src, dim)]))


def index_select_nnz(src: SparseStorage, idx: Tensor, layout: str | None) -> SparseStorage:
    idx = entries.ids_below("idx", idx, src.col().numel(), src.col())
    if get_layout(layout) == "csc":
        idx = take(src.csr2csc(), idx)
    return entries_at(src, idx.sort()[0])


def masked_select_nnz(src: SparseStorage, mask: Tensor, layout: str | None) -> SparseStorage:
    idx = entries.mask_ids(mask, src.col().numel()).to(src.col().device)
    if get_layout(layout) == "csc":
        return index_select_nnz(src, idx, layout)
    return entries_at(src, idx)


def cat(parts: list[SparseStorage], dims: list[int]) -> SparseStorage:
    """Along one dim, or along both sparse ones, which gives a block-diagonal matrix."""
    require(len(parts) > 0, "tensors is empty; expected at least one SparseTensor")
    dims = sorted([axis(parts[0], dim) for dim in dims])
    require(len(dims) == 1 or dims == [0, 1], f"dim is {dims}; expected one dim, or (0, 1)")
    row: list[Tensor] = []
    col: list[Tensor] = []
    values: list[Tensor] = []
    rows, columns = 0, 0
    for part in parts:
        row.append(part.row() + rows if 0 in dims else part.row())
        col.append(part.col() + columns if 1 in dims else part.col())
        rows = rows + part.sparse_size(0) if 0 in dims else max(rows, part.sparse_size(0))
        columns = columns + part.sparse_size(1) if 1 in dims else max(columns, part.sparse_size(1))
        own = part.value()
        if own is not None:
            values.append(own)
    if dims[0] > 1:
        for at in range(len(parts)):
            is_alike = torch.equal(row[at], row[0]) and torch.equal(col[at], col[0])
            message = f"to join values along dim {dims[0]}, all tensors need the same entries"
            require(is_alike and len(values) == len(parts), message)
        return parts[0].set_value(torch.cat(values, dims[0] - 1))
    value = torch.cat(values) if len(values) == len(parts) else None
    if 0 in dims:
        return derived(torch.cat(row), None, torch.cat(col), value, (rows, columns))
    return SparseStorage(torch.cat(row), None, torch.cat(col), value, (rows, columns))


def overlaid(a: SparseStorage, b: SparseStorage) -> tuple[Tensor, Tensor, Tensor | None, int, int]:
    """The entries of both end to end, with values if both have them, and a shape that holds all."""
    first, second = a.value(), b.value()
    value: Tensor | None = None
    if first is not None and second is not None:
        message = f"the values have shapes {list(first.shape)} and {list(second.shape)}"
        require(first.shape[1:] == second.shape[1:], message + "; expected rows of one shape")
        value = torch.cat([first, second])
    rows, columns = max(a.sparse_size(0), b.sparse_size(0)), max(a.sparse_size(1), b.sparse_size(1))
    return torch.cat([a.row(), b.row()]), torch.cat([a.col(), b.col()]), value, rows, columns


def union(a: SparseStorage, b: SparseStorage, reduce: str) -> SparseStorage:
    row, col, value, rows, columns = overlaid(a, b)
    row, col, value = entries.coalesced(row, col, value, rows, columns, reduce)
    return derived(row, None, col, value, (rows, columns))


def intersection(a: SparseStorage, b: SparseStorage) -> SparseStorage:
    row, col, value, rows, columns = overlaid(a.coalesce(), b.coalesce())
    require(value is not None, "an elementwise product of two SparseTensors needs values in both")
    assert value is not None
    row, col, products = entries.products_of_shared(row, col, value, rows, columns)
    return derived(row, None, col, products, (rows, columns))


def reduction(src: SparseStorage, dim: int | None, reduce: str) -> Tensor:
    """Of the stored entries. As in torch_sparse, with no values all but a sum give ones."""
    known = ["sum", "add", "mean", "min", "max"]
    require(reduce in known, f"reduce is {reduce}; expected sum, add, mean, min or max")
    value, is_sum = src.value(), reduce in ["sum", "add"]
    if dim is None:
        if value is None:
            return torch.full(
                (), float(src.col().numel() if is_sum else 1), device=src.col().device
            )
        if reduce in ["min", "max"]:
            return value.min() if reduce == "min" else value.max()
        return value.sum() if is_sum else value.mean()
    dim = axis(src, dim)
    if value is None:
        counts = src.rowcount() if dim == 1 else src.colcount()
        return counts * 1.0 if is_sum else torch.ones(counts.numel(), device=counts.device)
    if dim < 2:
        ids = src.row() if dim == 1 else src.col()
        return entries.reduce_by(value, ids, src.sparse_size(1 - dim), reduce)
    if reduce in ["min", "max"]:
        return value.min(dim - 1)[0] if reduce == "min" else value.max(dim - 1)[0]
    return value.sum(dim - 1) if is_sum else value.mean(dim - 1)
