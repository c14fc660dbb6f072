"""`SparseStorage`. TorchScript compiles this class, so it keeps to that part of Python. There a
class's own methods cannot use one another's default arguments."""

import torch
from torch import Tensor

from gnnreduce.compat._stand_ins.torch_sparse import entries


def get_layout(layout: str | None = None) -> str:
    if layout is None:
        return "coo"
    entries.require(
        layout in ["coo", "csr", "csc"], f"layout is {layout}; expected coo, csr or csc"
    )
    return layout


def _moved(tensor: Tensor | None, device: torch.device, non_blocking: bool) -> Tensor | None:
    return None if tensor is None else tensor.to(device, non_blocking=non_blocking)


def _cloned(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.clone()


def _pinned(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.pin_memory()


def _check_length(name: str, tensor: Tensor | None, length: int) -> None:
    if tensor is not None:
        message = f"{name} has shape {list(tensor.shape)}; expected [{length}]"
        entries.require(tensor.dim() == 1 and tensor.numel() == length, message)


class SharedMemory:
    """The methods that TorchScript cannot compile. It does not look at a base class."""

    def share_memory_(self) -> "SharedMemory":
        for tensor in filter(torch.is_tensor, vars(self).values()):
            tensor.share_memory_()
        return self

    def is_shared(self) -> bool:
        return all(each.is_shared() for each in filter(torch.is_tensor, vars(self).values()))


class SparseStorage(SharedMemory):
    """A matrix's entries in row-major order, and the other forms of its pattern once asked for.

    Its attributes and its module's name are torch_sparse's, so each opens the other's pickles.
    Ids are checked even with `trust_data`; only what was derived from a checked matrix is not.
    """

    __module__ = "torch_sparse.storage"

    def __init__(
        self,
        row: Tensor | None = None,
        rowptr: Tensor | None = None,
        col: Tensor | None = None,
        value: Tensor | None = None,
        sparse_sizes: tuple[int | None, int | None] | None = None,
        rowcount: Tensor | None = None,
        colptr: Tensor | None = None,
        colcount: Tensor | None = None,
        csr2csc: Tensor | None = None,
        csc2csr: Tensor | None = None,
        is_sorted: bool = False,
        trust_data: bool = False,
        _is_derived: bool = False,
    ) -> None:
        rows: int | None = None
        columns: int | None = None
        if sparse_sizes is not None:
            rows, columns = sparse_sizes[0], sparse_sizes[1]
        if not _is_derived:
            row, rowptr, col, value, rows, columns, is_in_order = entries.checked_entries(
                row, rowptr, col, value, rows, columns, is_sorted
            )
            if not is_in_order:
                csr2csc, csc2csr = None, None
        assert col is not None and rows is not None and columns is not None
        if not _is_derived:
            _check_length("rowcount", rowcount, rows)
            _check_length("colptr", colptr, columns + 1)
            _check_length("colcount", colcount, columns)
            _check_length("csr2csc", csr2csc, col.numel())
            _check_length("csc2csr", csc2csr, col.numel())
        self._row: Tensor | None = row
        self._rowptr: Tensor | None = rowptr
        self._col: Tensor = col
        self._value: Tensor | None = value
        self._sparse_sizes: tuple[int, int] = (rows, columns)
        self._rowcount: Tensor | None = rowcount
        self._colptr: Tensor | None = colptr
        self._colcount: Tensor | None = colcount
        self._csr2csc: Tensor | None = csr2csc
        self._csc2csr: Tensor | None = csc2csr

    @staticmethod
    def empty() -> "SparseStorage":
        ids = torch.empty(0, dtype=torch.int64)
        return SparseStorage(ids, None, ids)

    def _of(
        self, row: Tensor, col: Tensor, value: Tensor | None, sizes: tuple[int, int]
    ) -> "SparseStorage":
        """Of entries that are sorted by row. They are checked."""
        return SparseStorage(
            row, None, col, value, sizes, None, None, None, None, None, True, True, False
        )

    def has_row(self) -> bool:
        return self._row is not None

    def row(self) -> Tensor:
        row = self._row
        if row is None:
            rowptr = self._rowptr
            assert rowptr is not None
            row = entries.to_ids(rowptr, self._col.numel())
            self._row = row
        return row

    def has_rowptr(self) -> bool:
        return self._rowptr is not None

    def rowptr(self) -> Tensor:
        rowptr = self._rowptr
        if rowptr is None:
            rowptr = entries.to_pointers(self.row(), self._sparse_sizes[0])
            self._rowptr = rowptr
        return rowptr

    def col(self) -> Tensor:
        return self._col

    def has_value(self) -> bool:
        return self._value is not None

    def value(self) -> Tensor | None:
        return self._value

    def set_value_(self, value: Tensor | None, layout: str | None = None) -> "SparseStorage":
        value = entries.checked_values(value, self._col)
        if get_layout(layout) == "csc":
            value = entries.take_values(value, self.csc2csr())
        self._value = value
        return self

    def set_value(self, value: Tensor | None, layout: str | None = None) -> "SparseStorage":
        return self.copy().set_value_(value, layout)

    def sparse_sizes(self) -> tuple[int, int]:
        return self._sparse_sizes

    def sparse_size(self, dim: int) -> int:
        return self._sparse_sizes[dim]

    def sparse_resize(self, sparse_sizes: tuple[int, int]) -> "SparseStorage":
        return self._of(self.row(), self._col, self._value, sparse_sizes)

    def sparse_reshape(self, num_rows: int, num_cols: int) -> "SparseStorage":
        rows, columns = self._sparse_sizes
        message = f"the shape ({num_rows}, {num_cols}) does not fit a matrix of ({rows}, {columns})"
        if num_rows == -1 and num_cols > 0:
            num_rows = rows * columns // num_cols
        elif num_cols == -1 and num_rows > 0:
            num_cols = rows * columns // num_rows
        entries.require(num_rows > 0 and num_rows * num_cols == rows * columns, message)
        cells, order = (self.row() * columns + self._col).sort(stable=True)
        row = cells.div(num_cols, rounding_mode="floor")
        value = entries.take_values(self._value, order)
        return self._of(row, cells % num_cols, value, (num_rows, num_cols))

    def has_rowcount(self) -> bool:
        return self._rowcount is not None

    def rowcount(self) -> Tensor:
        rowcount = self._rowcount
        if rowcount is None:
            rowcount = self.rowptr().diff()
            self._rowcount = rowcount
        return rowcount

    def has_colptr(self) -> bool:
        return self._colptr is not None

    def colptr(self) -> Tensor:
        colptr = self._colptr
        if colptr is None:
            colptr, self._csr2csc = entries.by_column(self._col, self._sparse_sizes[1])
            self._colptr = colptr
        return colptr

    def has_colcount(self) -> bool:
        return self._colcount is not None

    def colcount(self) -> Tensor:
        colcount = self._colcount
        if colcount is None:
            colcount = self.colptr().diff()
            self._colcount = colcount
        return colcount

    def has_csr2csc(self) -> bool:
        return self._csr2csc is not None

    def csr2csc(self) -> Tensor:
        """The entry at each place in column-major order."""
        order = self._csr2csc
        if order is None:
            self._colptr, order = entries.by_column(self._col, self._sparse_sizes[1])
            self._csr2csc = order
        return order

    def has_csc2csr(self) -> bool:
        return self._csc2csr is not None

    def csc2csr(self) -> Tensor:
        """Each entry's place in column-major order."""
        places = self._csc2csr
        if places is None:
            order = self.csr2csc()
            places = torch.arange(order.numel(), device=order.device)
            places = torch.empty_like(places).scatter_(0, order, places)
            self._csc2csr = places
        return places

    def is_coalesced(self) -> bool:
        row, col = self.row(), self._col
        return bool(((row[1:] > row[:-1]) | (col[1:] > col[:-1])).all())

    def coalesce(self, reduce: str = "add") -> "SparseStorage":
        rows, columns = self._sparse_sizes
        row, col, value = entries.coalesced(
            self.row(), self._col, self._value, rows, columns, reduce
        )
        return self._of(row, col, value, self._sparse_sizes)

    def fill_cache_(self) -> "SparseStorage":
        self.row()
        self.rowcount()
        self.colcount()
        self.csc2csr()
        return self

    def clear_cache_(self) -> "SparseStorage":
        self._rowcount = None
        self._colptr = None
        self._colcount = None
        self._csr2csc = None
        self._csc2csr = None
        return self

    def cached_keys(self) -> list[str]:
        names = ["rowcount", "colptr", "colcount", "csr2csc", "csc2csr"]
        held = [self._rowcount, self._colptr, self._colcount, self._csr2csc, self._csc2csr]
        keys: list[str] = []
        for at in range(len(names)):
            if held[at] is not None:
                keys.append(names[at])
        return keys

    def num_cached_keys(self) -> int:
        return len(self.cached_keys())

    def _tensors(self) -> list[Tensor | None]:
        return [
            self._row,
            self._rowptr,
            self._col,
            self._value,
            self._rowcount,
            self._colptr,
            self._colcount,
            self._csr2csc,
            self._csc2csr,
        ]

    def _with(self, t: list[Tensor | None]) -> "SparseStorage":
        """The same matrix in other tensors, in the order of `_tensors`."""
        sizes = self._sparse_sizes
        return SparseStorage(
            t[0], t[1], t[2], t[3], sizes, t[4], t[5], t[6], t[7], t[8], True, True, True
        )

    def copy(self) -> "SparseStorage":
        if self._sparse_sizes[0] <= self._col.numel():
            self.rowptr()  # Layers copy a matrix at each call, and would each make these again.
        return self._with(self._tensors())

    def clone(self) -> "SparseStorage":
        tensors: list[Tensor | None] = [_cloned(each) for each in self._tensors()]
        return self._with(tensors)

    def type_as(self, tensor: Tensor, non_blocking: bool = False) -> "SparseStorage":
        return self.type(tensor.dtype, non_blocking)

    def to_device(self, device: torch.device, non_blocking: bool = False) -> "SparseStorage":
        if device == self._col.device:
            return self
        tensors: list[Tensor | None] = [
            _moved(each, device, non_blocking) for each in self._tensors()
        ]
        return self._with(tensors)

    def device_as(self, tensor: Tensor, non_blocking: bool = False) -> "SparseStorage":
        return self.to_device(tensor.device, non_blocking)

    def cuda(self) -> "SparseStorage":
        return self.device_as(self._col[:0].cuda(), False)

    def pin_memory(self) -> "SparseStorage":
        tensors: list[Tensor | None] = [_pinned(each) for each in self._tensors()]
        return self._with(tensors)

    def is_pinned(self) -> bool:
        return all([each is None or each.is_pinned() for each in self._tensors()])  # noqa: C419

    def type(self, dtype: torch.dtype, non_blocking: bool = False) -> "SparseStorage":
        value = self._value
        if value is None or value.dtype == dtype:
            return self
        return self.set_value(value.to(dtype, non_blocking=non_blocking), None)
