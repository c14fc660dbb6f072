"""The sparse matrix."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable
from numbers import Number
from typing import Any

import torch
from torch import Tensor

from gnnreduce._base import checks
from gnnreduce._base.checks import check_row_count, check_rows
from gnnreduce._base.errors import BadIndexError, BadTypeError, BadValueError
from gnnreduce._base.plan import Plan
from gnnreduce._core import counts, gather, softmax, total, unbuilt_plan, uncached_plan
from gnnreduce.sparse import _algebra, _selection
from gnnreduce.sparse._pattern import ROLE, coalesced, compressed, coordinates, pattern

_FORMAT_VERSION = 1

Int = int  # Inside the class, `int` is a method.


class SparseMatrix:
    """Values at some coordinates, which may repeat. Make one with `spmatrix`.

    It copies its coordinates and shares its values, which take gradients and may be vectors.

    >>> from gnnreduce.sparse import spmatrix
    >>> A = spmatrix(torch.tensor([[0, 1, 1], [0, 0, 2]]), torch.tensor([1, 1, 2]), (4, 3))
    >>> A.sum(0), A.smean(1)
    (tensor([2, 0, 2]), tensor([1.0000, 1.5000, 0.0000, 0.0000]))
    """

    __array_ufunc__ = None  # So that a NumPy scalar on the left leaves the product to us.

    def __init__(self, _plan: Plan, _val: Tensor | None, _diagonal: bool = False) -> None:
        if not isinstance(_plan, Plan):
            raise BadTypeError("make a SparseMatrix with spmatrix, from_coo, from_csr or from_csc")
        if _val is None:
            _val = torch.ones(_plan.num_edges, device=_plan.target.tensor.device)
        check_rows("val", _val, _plan.target.tensor)
        check_row_count("val", _val, _plan.num_edges, "entry")
        self._pattern, self._val, self._diagonal = _plan, _val, _diagonal

    @property
    def val(self) -> Tensor:
        return self._val

    @property
    def shape(self) -> tuple[Int, Int]:
        return self._pattern.num_targets, self._pattern.num_sources

    @property
    def nnz(self) -> Int:
        return self._pattern.num_edges

    @property
    def dtype(self) -> torch.dtype:
        return self._val.dtype

    @property
    def device(self) -> torch.device:
        return self._val.device

    @property
    def row(self) -> Tensor:
        return self.coo()[0]

    @property
    def col(self) -> Tensor:
        return self.coo()[1]

    def coo(self) -> tuple[Tensor, Tensor]:
        """The entries' rows and columns."""
        return coordinates(self._pattern)

    def indices(self) -> Tensor:
        """The 2 × nnz coordinates."""
        return torch.stack(self.coo())

    def csr(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """Row pointers, columns, and each one's place in `val` (None if that is its own)."""
        indptr, order = compressed(self._plan)
        return indptr, self.col if order is None else self.col[order], order

    def csc(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """As `csr`, by columns."""
        return self.T.csr()

    def is_diag(self) -> bool:
        """Whether it was made by `diag` or `identity`, or from such a matrix's pattern."""
        return self._diagonal

    def has_duplicate(self) -> bool:
        return coalesced(self._plan)[0].num_edges != self.nnz

    def coalesce(self) -> SparseMatrix:
        """The matrix with repeated coordinates summed, in row-major order."""
        if self._diagonal:
            return self
        distinct, places = coalesced(self._plan)
        return SparseMatrix(distinct, total(places, self._val))

    def to_dense(self) -> Tensor:
        (row, col), (rows, columns) = self.coo(), self.shape
        if not torch.compiler.is_compiling() and rows * columns >= 2**62:
            raise BadValueError(f"the matrix has shape {self.shape}, too large to make dense")
        cells = total(uncached_plan(row * columns + col, rows * columns), self._val)
        return cells.view(rows, columns, *self._val.shape[1:])

    def transpose(self) -> SparseMatrix:
        return SparseMatrix(self._plan.transposed(), self._val, self._diagonal)

    t = transpose

    @property
    def T(self) -> SparseMatrix:
        return self.transpose()

    def to(self, device: Any = None, dtype: torch.dtype | None = None) -> SparseMatrix:
        if isinstance(device, torch.dtype):
            device, dtype = None, device
        val = self._val.to(device=device, dtype=dtype)
        if val.device == self.device:
            return self._with(val)
        row, col = self.indices().to(val.device)
        return SparseMatrix(pattern(row, col, self.shape), val, self._diagonal)

    def cpu(self) -> SparseMatrix:
        return self.to("cpu")

    def cuda(self) -> SparseMatrix:
        return self.to("cuda")

    def float(self) -> SparseMatrix:
        return self.to(torch.float32)

    def double(self) -> SparseMatrix:
        return self.to(torch.float64)

    def int(self) -> SparseMatrix:
        return self.to(torch.int32)

    def long(self) -> SparseMatrix:
        return self.to(torch.int64)

    def reduce(self, dim: Int | None = None, rtype: str = "sum") -> Tensor:
        """Reduces the stored entries: of each column for `dim=0`, each row for 1, or all for None.

        `rtype` is `sum`, `smax`, `smin`, `smean` or `sprod`. With no entries the result is 0.
        """
        return _algebra.reduce(self._plan, self._val, dim, rtype)

    def sum(self, dim: Int | None = None) -> Tensor:
        return self.reduce(dim, "sum")

    def smax(self, dim: Int | None = None) -> Tensor:
        return self.reduce(dim, "smax")

    def smin(self, dim: Int | None = None) -> Tensor:
        return self.reduce(dim, "smin")

    def smean(self, dim: Int | None = None) -> Tensor:
        return self.reduce(dim, "smean")

    def sprod(self, dim: Int | None = None) -> Tensor:
        return self.reduce(dim, "sprod")

    def softmax(self, dim: Int = 1) -> SparseMatrix:
        """The softmax of the stored entries of each row, or for `dim=0` of each column."""
        checks.check_floating("val", self._val)
        return self._with(softmax(_algebra.along_dim(self._plan, dim), self._val))

    def index_select(self, dim: Int, index: Tensor) -> SparseMatrix:
        """The rows, or for `dim=1` the columns, that `index` lists, in its order."""
        return self._along(dim, _selection.rows_of(self._facing(dim), self._val, index))

    def range_select(self, dim: Int, index: slice) -> SparseMatrix:
        """As `index_select`, for a slice."""
        if not isinstance(index, slice):
            raise BadTypeError(f"index is a {type(index).__name__}; expected a slice")
        ids = range(self._facing(dim).num_targets)[index]
        return self.index_select(dim, torch.arange(len(ids)) * ids.step + ids.start)

    def sample(
        self,
        dim: Int,
        fanout: Int,
        ids: Tensor | None = None,
        replace: bool = False,
        bias: bool = False,
    ) -> SparseMatrix:
        """As `index_select` of `ids`, or of all, but with `fanout` random entries of each.

        Without `replace`, one that has fewer keeps them all. With `bias`, entries are drawn in
        proportion to their values.
        """
        plan = self._facing(dim)
        return self._along(dim, _selection.sampled(plan, self._val, fanout, ids, replace, bias))

    def compact(
        self, dim: Int, leading_indices: Tensor | None = None
    ) -> tuple[SparseMatrix, Tensor]:
        """The matrix without its empty rows, or for `dim=1` columns, and the old id of each.

        `leading_indices` come first, even if they are empty, and the rest keep their order.
        """
        plan, ids = _selection.compacted(self._facing(dim), leading_indices)
        return self._along(dim, (plan, self._val)), ids

    def neg(self) -> SparseMatrix:
        return self._with(-self._val)

    __neg__ = neg

    def inv(self) -> SparseMatrix:
        """The inverse of a square diagonal matrix."""
        if not self._is_square_diagonal() or self._val.dim() != 1:
            raise BadValueError("inv needs a square matrix from diag, with scalar values")
        return self._with(1 / self._val)

    def __add__(self, other: SparseMatrix) -> SparseMatrix:
        return self._join(other, operator.add)

    def __sub__(self, other: SparseMatrix) -> SparseMatrix:
        return self._join(other, operator.sub)

    def __mul__(self, other: Any) -> SparseMatrix:
        if not isinstance(other, SparseMatrix):
            return self._scale(other, operator.mul)
        self._check_alike(other)
        if self._diagonal and other._diagonal:
            return self._with(self._val * other._val)
        union, ours, theirs = _algebra.overlaid(self._entries, other._entries)
        shared = ((counts(ours) > 0) & (counts(theirs) > 0)).nonzero()[:, 0]
        row, col = (ids[shared] for ids in coordinates(union))
        val = total(ours, self._val)[shared] * total(theirs, other._val)[shared]
        return SparseMatrix(pattern(row, col, self.shape), val)

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> SparseMatrix:
        if not isinstance(other, SparseMatrix):
            return self._scale(other, operator.truediv)
        self._check_alike(other)
        _, ours, theirs = _algebra.overlaid(self._entries, other._entries)
        if not (counts(ours).all() and counts(theirs).all()):
            raise BadValueError("B has entries at other coordinates than A; A / B needs the same")
        return self._with(self._val / gather(ours, total(theirs, other._val)))

    def __pow__(self, exponent: Any) -> SparseMatrix:
        return self._scale(exponent, operator.pow)

    def __matmul__(self, other: Any) -> Any:
        if not isinstance(other, SparseMatrix):
            return _algebra.times_dense(self._plan, self._val, other)
        checks.check_tensor("B", other._val, self._val)
        if self.shape[1] != other.shape[0]:
            raise BadValueError(f"B has shape {other.shape}; expected {self.shape[1]} rows")
        if self._val.dim() != 1 or other._val.dim() != 1:
            raise BadValueError("a product of two sparse matrices needs scalar values in both")
        if self._is_square_diagonal():
            return other._with(gather(other._plan, self._val) * other._val)
        if other._is_square_diagonal():
            return self._with(self._val * gather(self._plan.by_source(), other._val))
        return SparseMatrix(*_algebra.times_sparse(self._entries, other._entries))

    def __rmatmul__(self, other: Tensor) -> Tensor:
        check_rows("X", other, self._val)
        if other.shape[-1] != self.shape[0] or self._val.dim() != 1:
            raise BadValueError(
                f"X has shape {tuple(other.shape)}; X @ A needs {self.shape[0]} columns in X, and "
                "scalar values in A"
            )
        return (self.T @ other.movedim(-1, 0)).movedim(0, -1)

    def __repr__(self) -> str:
        return (
            f"SparseMatrix(indices={self.indices()},\n             values={self._val},\n"
            f"             shape={self.shape}, nnz={self.nnz})"
        )

    def __getstate__(self) -> dict[str, Any]:
        state = {"indices": self.indices(), "val": self._val, "shape": self.shape}
        return {**state, "diagonal": self._diagonal, "version": _FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        checks.check_format("SparseMatrix", state.get("version"), _FORMAT_VERSION)
        row, col = state["indices"]
        loaded = SparseMatrix(pattern(row, col, state["shape"]), state["val"], state["diagonal"])
        self.__dict__.update(loaded.__dict__)

    @property
    def _plan(self) -> Plan:
        plan = self._pattern
        if not torch.compiler.is_compiling():
            return plan
        assert plan.source is not None
        return unbuilt_plan(plan.target.tensor, plan.source.tensor, *self.shape, ROLE)

    @property
    def _entries(self) -> _algebra.Entries:
        return self._plan, self._val

    def _with(self, val: Tensor) -> SparseMatrix:
        return SparseMatrix(self._pattern, val, self._diagonal)

    def _facing(self, dim: Int) -> Plan:
        """The pattern, turned so that `dim` runs along its rows."""
        if checks.integer("dim", dim) not in (0, 1):
            raise BadIndexError(f"dim is {dim}; expected 0 or 1")
        return self._plan.transposed() if dim else self._plan

    @staticmethod
    def _along(dim: Int, entries: _algebra.Entries) -> SparseMatrix:
        return SparseMatrix(entries[0].transposed() if dim else entries[0], entries[1])

    def _is_square_diagonal(self) -> bool:
        return self._diagonal and self.shape[0] == self.shape[1]

    def _check_alike(self, other: SparseMatrix) -> None:
        checks.check_tensor("B", other._val, self._val)
        ours, theirs = ((*m.shape, *m._val.shape[1:]) for m in (self, other))
        if ours != theirs:
            raise BadValueError(f"B has shape {theirs}, with its values'; expected A's, {ours}")

    def _join(self, other: Any, op: Callable[[Tensor, Tensor], Tensor]) -> SparseMatrix:
        if not isinstance(other, SparseMatrix):
            return NotImplemented
        self._check_alike(other)
        if self._pattern is other._pattern or (self._diagonal and other._diagonal):
            return self._with(op(self._val, other._val)).coalesce()
        union, ours, theirs = _algebra.overlaid(self._entries, other._entries)
        return SparseMatrix(union, op(total(ours, self._val), total(theirs, other._val)))

    def _scale(self, scalar: Any, op: Callable[[Tensor, Any], Tensor]) -> SparseMatrix:
        if isinstance(scalar, Tensor) and scalar.numel() == 1:
            scalar = scalar.reshape(())
        elif not isinstance(scalar, (builtins.int, builtins.float, Number)):
            return NotImplemented
        return self._with(op(self._val, scalar))
