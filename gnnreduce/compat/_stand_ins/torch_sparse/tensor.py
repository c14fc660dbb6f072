"""`SparseTensor`. TorchScript compiles this class, so it keeps to that part of Python. There a
class's own methods cannot use one another's default arguments."""

import torch
from torch import Tensor

from gnnreduce.compat._stand_ins.torch_sparse import entries, patterns
from gnnreduce.compat._stand_ins.torch_sparse.entries import Entries, require
from gnnreduce.compat._stand_ins.torch_sparse.patterns import derived
from gnnreduce.compat._stand_ins.torch_sparse.storage import SparseStorage
from gnnreduce.compat._stand_ins.torch_sparse.unscripted import Unscripted


class SparseTensor(Unscripted):
    """A sparse matrix with optional values, which may be vectors. No values count as ones."""

    __module__ = "torch_sparse.tensor"

    def __init__(
        self,
        row: Tensor | None = None,
        rowptr: Tensor | None = None,
        col: Tensor | None = None,
        value: Tensor | None = None,
        sparse_sizes: tuple[int | None, int | None] | None = None,
        is_sorted: bool = False,
        trust_data: bool = False,
        _storage: SparseStorage | None = None,
    ) -> None:
        if _storage is None:
            _storage = SparseStorage(row, rowptr, col, value, sparse_sizes, is_sorted=is_sorted)
        self.storage: SparseStorage = _storage

    # Construction. A script calls a class method on an instance, and a static one on the class.

    @classmethod
    def from_storage(cls, storage: SparseStorage) -> "SparseTensor":
        """It shares the storage's tensors, but new values for one do not reach the other."""
        return SparseTensor(None, None, None, None, None, True, True, storage.copy())

    def _holding(self, storage: SparseStorage) -> "SparseTensor":
        return SparseTensor(None, None, None, None, None, True, True, storage)

    @staticmethod
    def from_edge_index(
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        sparse_sizes: tuple[int | None, int | None] | None = None,
        is_sorted: bool = False,
        trust_data: bool = False,
    ) -> "SparseTensor":
        ids = entries.index_pair("edge_index", edge_index)
        return SparseTensor(ids[0], None, ids[1], edge_attr, sparse_sizes, is_sorted)

    @staticmethod
    def from_dense(mat: Tensor, has_value: bool = True) -> "SparseTensor":
        require(mat.dim() >= 2, f"mat has shape {list(mat.shape)}; expected at least two dims")
        ids = (mat if mat.dim() == 2 else (mat != 0).flatten(2).any(2)).nonzero().t().contiguous()
        value = mat[ids[0], ids[1]] if has_value else None
        return SparseTensor(
            _storage=derived(ids[0], None, ids[1], value, (mat.size(0), mat.size(1)))
        )

    @staticmethod
    def from_torch_sparse_coo_tensor(mat: Tensor, has_value: bool = True) -> "SparseTensor":
        mat = mat.coalesce()
        ids, value = mat.indices(), mat.values() if has_value else None
        sizes = mat.size(0), mat.size(1)
        return SparseTensor(ids[0], None, ids[1], value, sizes, True)

    @staticmethod
    def from_torch_sparse_csr_tensor(mat: Tensor, has_value: bool = True) -> "SparseTensor":
        value, sizes = mat.values() if has_value else None, (mat.size(0), mat.size(1))
        return SparseTensor(None, mat.crow_indices(), mat.col_indices(), value, sizes, True)

    @staticmethod
    def eye(
        M: int,
        N: int | None = None,
        has_value: bool = True,
        dtype: torch.dtype | None = None,
        device: torch.device | None = None,
        fill_cache: bool = False,
    ) -> "SparseTensor":
        columns = M if N is None else N
        ids = torch.arange(min(M, columns), device=device)
        value = torch.ones(ids.numel(), dtype=dtype, device=device) if has_value else None
        out = SparseTensor(ids, None, ids.clone(), value, (M, columns), True)
        return out.fill_cache_() if fill_cache else out

    def copy(self) -> "SparseTensor":
        return self._holding(self.storage.copy())

    def clone(self) -> "SparseTensor":
        return self._holding(self.storage.clone())

    # Entries.

    def coo(self) -> Entries:
        return self.storage.row(), self.storage.col(), self.storage.value()

    def csr(self) -> Entries:
        return self.storage.rowptr(), self.storage.col(), self.storage.value()

    def csc(self) -> Entries:
        return self.t().csr()

    def has_value(self) -> bool:
        return self.storage.has_value()

    def _values_or_ones(self, dtype: torch.dtype | None) -> Tensor:
        """The values, or ones of `dtype`."""
        value = self.storage.value()
        return torch.ones(self.nnz(), dtype=dtype, device=self.device()) if value is None else value

    def set_value_(self, value: Tensor | None, layout: str | None = None) -> "SparseTensor":
        self.storage.set_value_(value, layout)
        return self

    def set_value(self, value: Tensor | None, layout: str | None = None) -> "SparseTensor":
        return self.copy().set_value_(value, layout)

    def fill_value_(self, fill_value: float, dtype: torch.dtype | None = None) -> "SparseTensor":
        return self.set_value_(
            torch.full([self.nnz()], fill_value, dtype=dtype, device=self.device()), None
        )

    def fill_value(self, fill_value: float, dtype: torch.dtype | None = None) -> "SparseTensor":
        return self.copy().fill_value_(fill_value, dtype)

    def is_coalesced(self) -> bool:
        return self.storage.is_coalesced()

    def coalesce(self, reduce: str = "sum") -> "SparseTensor":
        return self._holding(self.storage.coalesce(reduce))

    def fill_cache_(self) -> "SparseTensor":
        self.storage.fill_cache_()
        return self

    def clear_cache_(self) -> "SparseTensor":
        self.storage.clear_cache_()
        return self

    # Shape and statistics.

    def sparse_sizes(self) -> tuple[int, int]:
        return self.storage.sparse_sizes()

    def sparse_size(self, dim: int) -> int:
        return self.storage.sparse_size(dim)

    def sparse_resize(self, sparse_sizes: tuple[int, int]) -> "SparseTensor":
        return self._holding(self.storage.sparse_resize(sparse_sizes))

    def sparse_reshape(self, num_rows: int, num_cols: int) -> "SparseTensor":
        return self._holding(self.storage.sparse_reshape(num_rows, num_cols))

    def sizes(self) -> list[int]:
        return patterns.sizes_of(self.storage)

    def size(self, dim: int) -> int:
        return self.sizes()[dim]

    def dim(self) -> int:
        return len(self.sizes())

    def nnz(self) -> int:
        return self.storage.col().numel()

    def numel(self) -> int:
        value = self.storage.value()
        return self.nnz() if value is None else value.numel()

    def density(self) -> float:
        cells = self.sparse_size(0) * self.sparse_size(1)
        return self.nnz() / cells if cells > 0 else 0.0

    def sparsity(self) -> float:
        return 1 - self.density()

    def avg_row_length(self) -> float:
        return self.nnz() / self.sparse_size(0)

    def avg_col_length(self) -> float:
        return self.nnz() / self.sparse_size(1)

    def _distances_from_diagonal(self) -> Tensor:
        return (self.storage.row() - self.storage.col()).abs()

    def bandwidth(self) -> int:
        return int(self._distances_from_diagonal().max()) if self.nnz() > 0 else 0

    def avg_bandwidth(self) -> float:
        return float(self._distances_from_diagonal().float().mean())

    def bandwidth_proportion(self, bandwidth: int) -> float:
        return int((self._distances_from_diagonal() <= bandwidth).sum()) / self.nnz()

    def is_quadratic(self) -> bool:
        return self.sparse_size(0) == self.sparse_size(1)

    def is_symmetric(self) -> bool:
        turned = self.t()
        return self.is_quadratic() and turned == turned.t()

    def __eq__(self, other: "SparseTensor") -> bool:  # type: ignore[override]
        if not isinstance(other, SparseTensor):
            return False
        if self.sizes() != other.sizes() or self.has_value() != other.has_value():
            return False
        ours, theirs = self.csr(), other.csr()
        if not (torch.equal(ours[0], theirs[0]) and torch.equal(ours[1], theirs[1])):
            return False
        return not self.has_value() or torch.equal(
            self._values_or_ones(None), other._values_or_ones(None)
        )

    # New patterns.

    def t(self) -> "SparseTensor":
        return self._holding(patterns.transposed(self.storage))

    def to_symmetric(self, reduce: str = "sum") -> "SparseTensor":
        """The entries of the matrix and of its transpose, reduced where they meet."""
        row, col, value = self.coo()
        turned = derived(col, None, row, value, (self.sparse_size(1), self.sparse_size(0)))
        return self._holding(patterns.union(self.storage, turned, reduce))

    def narrow(self, dim: int, start: int, length: int) -> "SparseTensor":
        return self._holding(patterns.narrow(self.storage, dim, start, length))

    def select(self, dim: int, idx: int) -> "SparseTensor":
        return self.narrow(dim, idx, 1)

    def index_select(self, dim: int, idx: Tensor) -> "SparseTensor":
        return self._holding(patterns.index_select(self.storage, dim, idx))

    def index_select_nnz(self, idx: Tensor, layout: str | None = None) -> "SparseTensor":
        return self._holding(patterns.index_select_nnz(self.storage, idx, layout))

    def masked_select(self, dim: int, mask: Tensor) -> "SparseTensor":
        return self._holding(patterns.masked_select(self.storage, dim, mask))

    def masked_select_nnz(self, mask: Tensor, layout: str | None = None) -> "SparseTensor":
        return self._holding(patterns.masked_select_nnz(self.storage, mask, layout))

    def permute(self, perm: Tensor) -> "SparseTensor":
        require(self.is_quadratic(), f"the matrix has shape {self.sizes()}; expected a square one")
        return self.index_select(0, perm).index_select(1, perm)

    def remove_diag(self, k: int = 0) -> "SparseTensor":
        return self.masked_select_nnz(self.storage.col() - self.storage.row() != k, None)

    def set_diag(self, values: Tensor | None = None, k: int = 0) -> "SparseTensor":
        """With `values`, or ones, on the k-th diagonal. A matrix with no values still has none."""
        (row, col, value), (rows, columns) = self.coo(), self.sparse_sizes()
        row, col, value = entries.set_diag(row, col, value, rows, columns, values, k)
        return self._holding(derived(row, None, col, value, (rows, columns)))

    def fill_diag(self, fill_value: float, k: int = 0) -> "SparseTensor":
        value = self.storage.value()
        return self.set_diag(None if value is None else value.new_full([1], fill_value), k)

    def get_diag(self) -> Tensor:
        own = self.masked_select_nnz(self.storage.row() == self.storage.col(), None)
        (row, col, _), size = own.coo(), min(self.sparse_size(0), self.sparse_size(1))
        row, _, value = entries.last_of_repeats(row, col, own._values_or_ones(None), size, size)
        return value.new_zeros([size] + self.sizes()[2:]).index_copy_(0, row, value)  # noqa: RUF005

    # Arithmetic.

    def _along(self, other: Tensor) -> Tensor:
        (row, col, value), (rows, columns) = self.coo(), self.sparse_sizes()
        return entries.along_vector(row, col, value, rows, columns, other)

    def _combined(self, other: Tensor, layout: str | None, adds: bool, in_place: bool) -> Tensor:
        if layout is not None and layout == "csc":
            other = self.set_value(other, layout)._values_or_ones(None)
        return entries.combine(self.storage.value(), other, adds, in_place)

    def add_nnz(self, other: Tensor, layout: str | None = None) -> "SparseTensor":
        return self.set_value(self._combined(other, layout, True, False), None)

    def add_nnz_(self, other: Tensor, layout: str | None = None) -> "SparseTensor":
        return self.set_value_(self._combined(other, layout, True, True), None)

    def mul_nnz(self, other: Tensor, layout: str | None = None) -> "SparseTensor":
        return self.set_value(self._combined(other, layout, False, False), None)

    def mul_nnz_(self, other: Tensor, layout: str | None = None) -> "SparseTensor":
        return self.set_value_(self._combined(other, layout, False, True), None)

    def add_(self, other: Tensor) -> "SparseTensor":
        return self.add_nnz_(self._along(other), None)

    def mul_(self, other: Tensor) -> "SparseTensor":
        return self.mul_nnz_(self._along(other), None)

    def _factors(self, other: Tensor) -> Entries:
        require(isinstance(other, Tensor), "other is neither a tensor nor a SparseTensor")
        columns = self.sparse_size(1)
        if other.dim() == 0 or other.size(max(other.dim() - 2, 0)) != columns:
            require(False, f"other has shape {list(other.shape)}; expected [..., {columns}, width]")
        return self.csr()

    def spmm(self, other: Tensor, reduce: str = "sum") -> Tensor:
        rowptr, col, value = self._factors(other)
        return entries.spmm(rowptr, col, value, other, reduce)

    def spspmm(self, other: "SparseTensor", reduce: str = "sum") -> "SparseTensor":
        require(reduce in ["sum", "add"], f"reduce is {reduce}; two SparseTensors take only a sum")
        message = f"other has shape {other.sizes()}; expected {self.sparse_size(1)} rows"
        require(self.sparse_size(1) == other.sparse_size(0), message)
        a, b, sizes = self.csr(), other.csr(), (self.sparse_size(0), other.sparse_size(1))
        rowptr, col, value = entries.spspmm(a[0], a[1], a[2], b[0], b[1], b[2], sizes[1])
        return self._holding(derived(None, rowptr, col, value, sizes))

    def sum(self, dim: int | None = None) -> Tensor:
        return patterns.reduction(self.storage, dim, "sum")

    def mean(self, dim: int | None = None) -> Tensor:
        return patterns.reduction(self.storage, dim, "mean")

    def min(self, dim: int | None = None) -> Tensor:
        return patterns.reduction(self.storage, dim, "min")

    def max(self, dim: int | None = None) -> Tensor:
        return patterns.reduction(self.storage, dim, "max")

    # Gradients, devices and dtypes.

    def detach_(self) -> "SparseTensor":
        value = self.storage.value()
        return self.set_value_(None if value is None else value.detach(), None)

    def detach(self) -> "SparseTensor":
        return self.copy().detach_()

    def requires_grad(self) -> bool:
        value = self.storage.value()
        return value is not None and value.requires_grad

    def requires_grad_(
        self, requires_grad: bool = True, dtype: torch.dtype | None = None
    ) -> "SparseTensor":
        if requires_grad or self.has_value():
            self.set_value_(self._values_or_ones(dtype).requires_grad_(requires_grad), None)
        return self

    def pin_memory(self) -> "SparseTensor":
        return self._holding(self.storage.pin_memory())

    def is_pinned(self) -> bool:
        return self.storage.is_pinned()

    def device(self) -> torch.device:
        return self.storage.col().device

    def is_cuda(self) -> bool:
        return self.storage.col().is_cuda

    def to_device(self, device: torch.device, non_blocking: bool = False) -> "SparseTensor":
        return self._holding(self.storage.to_device(device, non_blocking))

    def device_as(self, tensor: Tensor, non_blocking: bool = False) -> "SparseTensor":
        return self.to_device(tensor.device, non_blocking)

    def cpu(self) -> "SparseTensor":
        return self.to_device(torch.device("cpu"), False)

    def dtype(self) -> torch.dtype:
        value = self.storage.value()
        return torch.float32 if value is None else value.dtype

    def is_floating_point(self) -> bool:
        value = self.storage.value()
        return value is None or value.is_floating_point()

    def type_as(self, tensor: Tensor, non_blocking: bool = False) -> "SparseTensor":
        return self.type(tensor.dtype, non_blocking)

    # Conversions. `dtype` is that of the ones which stand for missing values.

    def to_dense(self, dtype: torch.dtype | None = None) -> Tensor:
        (row, col, value), (rows, columns) = self.coo(), self.sparse_sizes()
        return entries.to_dense(row, col, value, rows, columns, dtype)

    def to_torch_sparse_coo_tensor(self, dtype: torch.dtype | None = None) -> Tensor:
        ids = torch.stack([self.storage.row(), self.storage.col()])
        return torch.sparse_coo_tensor(ids, self._values_or_ones(dtype), self.sizes())

    def to_torch_sparse_csr_tensor(self, dtype: torch.dtype | None = None) -> Tensor:
        rowptr, col, _ = self.csr()
        value = self._values_or_ones(dtype)
        return torch.sparse_csr_tensor(
            rowptr, col, value, self.sizes(), dtype=value.dtype, device=value.device
        )

    def to_torch_sparse_csc_tensor(self, dtype: torch.dtype | None = None) -> Tensor:
        turned = self.t()
        (colptr, row, _), value = turned.csr(), turned._values_or_ones(dtype)
        return torch.sparse_csc_tensor(
            colptr, row, value, self.sizes(), dtype=value.dtype, device=value.device
        )

    # These come last, as some of their names hide the types that the annotations above use.

    def type(self, dtype: torch.dtype, non_blocking: bool = False) -> "SparseTensor":
        return self._holding(self.storage.type(dtype, non_blocking))

    def bfloat16(self) -> "SparseTensor":
        return self.type(torch.bfloat16, False)

    def bool(self) -> "SparseTensor":
        return self.type(torch.bool, False)

    def byte(self) -> "SparseTensor":
        return self.type(torch.uint8, False)

    def char(self) -> "SparseTensor":
        return self.type(torch.int8, False)

    def half(self) -> "SparseTensor":
        return self.type(torch.float16, False)

    def float(self) -> "SparseTensor":
        return self.type(torch.float32, False)

    def double(self) -> "SparseTensor":
        return self.type(torch.float64, False)

    def short(self) -> "SparseTensor":
        return self.type(torch.int16, False)

    def int(self) -> "SparseTensor":
        return self.type(torch.int32, False)

    def long(self) -> "SparseTensor":
        return self.type(torch.int64, False)
