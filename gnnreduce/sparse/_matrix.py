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
from gnnreduce._core import counts, gather, segment_sum, softmax, unbuilt_plan, uncached_plan
from gnnreduce.sparse import _algebra, _selection
from gnnreduce.sparse._pattern import ROLE, coalesced, compressed, coordinates, pattern

_FORMAT_VERSION = 1

Int = int  # Inside the class, `int` is a method.


class SparseMatrix:
    """A matrix that stores values at some of its coordinates.

    Make one with `spmatrix`, `from_coo`, `from_csr`, `from_csc` or `diag`, and not by calling the
    class. The number of stored entries is called `nnz`, and may be 0. Coordinates may repeat. Each
    value is a scalar or a vector, and gradients reach the values.

    The operators `@`, `+`, `-`, `*`, `/` and `**` work as `matmul`, `add`, `sub`, `mul`, `div` and
    `power` describe. No method changes a matrix in place.

    Example:
        >>> from gnnreduce import sparse
        >>> A = sparse.spmatrix(torch.tensor([[0, 1, 1], [0, 0, 2]]), torch.tensor([1, 1, 2]))
        >>> A.shape, A.nnz, A.row, A.col
        ((2, 3), 3, tensor([0, 1, 1]), tensor([0, 0, 2]))
        >>> A.sum(0), A.smean(1)
        (tensor([2, 0, 2]), tensor([1.0000, 1.5000]))
        >>> A.float() @ torch.ones(3)
        tensor([1., 3.])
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
        """The stored values, of shape `(nnz,)` or `(nnz, D)`. This is not a copy."""
        return self._val

    @property
    def shape(self) -> tuple[Int, Int]:
        """The numbers of rows and columns."""
        return self._pattern.num_targets, self._pattern.num_sources

    @property
    def nnz(self) -> Int:
        """The number of stored entries, counting repeats and stored zeros."""
        return self._pattern.num_edges

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the values."""
        return self._val.dtype

    @property
    def device(self) -> torch.device:
        """The device that holds the matrix."""
        return self._val.device

    @property
    def row(self) -> Tensor:
        """A new int64 tensor with the row of each entry, of shape `(nnz,)`."""
        return self.coo()[0]

    @property
    def col(self) -> Tensor:
        """A new int64 tensor with the column of each entry, of shape `(nnz,)`."""
        return self.coo()[1]

    def coo(self) -> tuple[Tensor, Tensor]:
        """Returns the pair `(row, col)`, in the order of `val`."""
        return coordinates(self._pattern)

    def indices(self) -> Tensor:
        """Returns `row` and `col` stacked into a new tensor of shape `(2, nnz)`."""
        return torch.stack(self.coo())

    def csr(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """Gives the coordinates as compressed sparse rows (CSR).

        Returns:
            The row pointers of shape `(rows + 1,)`, the columns of shape `(nnz,)`, and the position
            in `val` of each of those entries. The positions may be None if the entries are already
            sorted by row. An empty row has two equal pointers.

        Example:
            >>> from gnnreduce import sparse
            >>> A = sparse.from_coo(torch.tensor([2, 0, 0]), torch.tensor([0, 0, 1]))
            >>> A.csr()
            (tensor([0, 2, 2, 3]), tensor([0, 1, 0]), tensor([1, 2, 0]))
        """
        indptr, order = compressed(self._plan)
        return indptr, self.col if order is None else self.col[order], order

    def csc(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """Returns the column pointers, the rows and the positions in `val`, like `csr`."""
        return self.T.csr()

    def is_diag(self) -> bool:
        """Returns whether the matrix came from `diag` or `identity`, or shares such coordinates.

        It does not look at the coordinates of a matrix that was made in another way.
        """
        return self._diagonal

    def has_duplicate(self) -> bool:
        """Returns whether two entries have the same coordinates."""
        return coalesced(self._plan)[0].num_edges != self.nnz

    def coalesce(self) -> SparseMatrix:
        """Sums the entries that have the same coordinates.

        Returns:
            A matrix with distinct coordinates, sorted by row and then by column.

        Example:
            >>> from gnnreduce import sparse
            >>> A = sparse.spmatrix(torch.tensor([[1, 0, 1], [1, 0, 1]]))
            >>> A.has_duplicate(), A.coalesce().val
            (True, tensor([1., 2.]))
        """
        if self._diagonal:
            return self
        distinct, places = coalesced(self._plan)
        return SparseMatrix(distinct, segment_sum(places, self._val))

    def to_dense(self) -> Tensor:
        """Returns a tensor of shape `(rows, columns)`, or `(rows, columns, D)` for vector values.

        Repeated coordinates are summed, and it has zeros where nothing is stored.
        """
        (row, col), (rows, columns) = self.coo(), self.shape
        if not torch.compiler.is_compiling() and rows * columns >= 2**62:
            raise BadValueError(f"the matrix has shape {self.shape}, too large to make dense")
        cells = segment_sum(uncached_plan(row * columns + col, rows * columns), self._val)
        return cells.view(rows, columns, *self._val.shape[1:])

    def transpose(self) -> SparseMatrix:
        """Returns the transposed matrix, which shares `val`. Also named `t`."""
        return SparseMatrix(self._plan.transposed(), self._val, self._diagonal)

    t = transpose

    @property
    def T(self) -> SparseMatrix:
        """The transposed matrix, which shares `val`."""
        return self.transpose()

    def to(self, device: Any = None, dtype: torch.dtype | None = None) -> SparseMatrix:
        """Moves the matrix to a device, or converts its values.

        Args:
            device: The device to move to. A dtype may be given here instead.
            dtype: The new dtype of the values.

        Returns:
            A matrix with the same coordinates.

        Example:
            >>> from gnnreduce import sparse
            >>> sparse.identity((2, 2)).to(torch.float64).dtype
            torch.float64
        """
        if isinstance(device, torch.dtype):
            device, dtype = None, device
        val = self._val.to(device=device, dtype=dtype)
        if val.device == self.device:
            return self._with(val)
        row, col = self.indices().to(val.device)
        return SparseMatrix(pattern(row, col, self.shape), val, self._diagonal)

    def cpu(self) -> SparseMatrix:
        """Returns the matrix on the CPU."""
        return self.to("cpu")

    def cuda(self) -> SparseMatrix:
        """Returns the matrix on the current CUDA device."""
        return self.to("cuda")

    def float(self) -> SparseMatrix:
        """Returns the matrix with float32 values."""
        return self.to(torch.float32)

    def double(self) -> SparseMatrix:
        """Returns the matrix with float64 values."""
        return self.to(torch.float64)

    def int(self) -> SparseMatrix:
        """Returns the matrix with int32 values."""
        return self.to(torch.int32)

    def long(self) -> SparseMatrix:
        """Returns the matrix with int64 values."""
        return self.to(torch.int64)

    def reduce(self, dim: Int | None = None, rtype: str = "sum") -> Tensor:
        """Reduces the stored entries, as the function `gnnreduce.sparse.reduce` describes.

        Args:
            dim: 0 gives a result for each column, 1 for each row, and None one for the whole
                matrix.
            rtype: `"sum"`, `"smax"`, `"smin"`, `"smean"` or `"sprod"`.

        Returns:
            A dense tensor, which is 0 where there are no entries.

        Example:
            >>> from gnnreduce import sparse
            >>> A = sparse.from_coo(torch.tensor([2, 0, 0]), torch.tensor([0, 0, 1]))
            >>> A.reduce(1, "sum")
            tensor([2., 0., 1.])
        """
        return _algebra.reduce(self._plan, self._val, dim, rtype)

    def sum(self, dim: Int | None = None) -> Tensor:
        """Returns the sum of the stored entries along `dim`. See `reduce`."""
        return self.reduce(dim, "sum")

    def smax(self, dim: Int | None = None) -> Tensor:
        """Returns the largest of the stored entries along `dim`. See `reduce`."""
        return self.reduce(dim, "smax")

    def smin(self, dim: Int | None = None) -> Tensor:
        """Returns the smallest of the stored entries along `dim`. See `reduce`."""
        return self.reduce(dim, "smin")

    def smean(self, dim: Int | None = None) -> Tensor:
        """Returns the mean of the stored entries along `dim`. See `reduce`."""
        return self.reduce(dim, "smean")

    def sprod(self, dim: Int | None = None) -> Tensor:
        """Returns the product of the stored entries along `dim`. See `reduce`."""
        return self.reduce(dim, "sprod")

    def softmax(self, dim: Int = 1) -> SparseMatrix:
        """Returns the softmax of the stored entries of each row, or each column if `dim` is 0."""
        checks.check_floating("val", self._val)
        return self._with(softmax(_algebra.along_dim(self._plan, dim), self._val))

    def index_select(self, dim: Int, index: Tensor) -> SparseMatrix:
        """Selects rows or columns.

        Args:
            dim: 0 selects rows, and 1 selects columns.
            index: The ids to select, of shape `(n,)`. They may repeat, and negative ones count from
                the end.

        Returns:
            A matrix with `n` rows or columns, in the order of `index`. Empty ones stay empty.

        Example:
            >>> from gnnreduce import sparse
            >>> A = sparse.from_coo(torch.tensor([2, 0, 0]), torch.tensor([0, 0, 1]))
            >>> A.index_select(0, torch.tensor([2, 0])).to_dense().tolist()
            [[1.0, 0.0], [1.0, 1.0]]
        """
        return self._along(dim, _selection.rows_of(self._plan_along(dim), self._val, index))

    def range_select(self, dim: Int, index: slice) -> SparseMatrix:
        """Selects a slice of the rows or the columns.

        Args:
            dim: 0 selects rows, and 1 selects columns.
            index: A Python `slice`, which may have a step.

        Returns:
            A matrix with those rows or columns, as from `index_select`.

        Example:
            >>> from gnnreduce import sparse
            >>> A = sparse.from_coo(torch.tensor([2, 0, 0]), torch.tensor([0, 0, 1]))
            >>> A.range_select(0, slice(1, 3)).to_dense().tolist()
            [[0.0, 0.0], [1.0, 0.0]]
        """
        if not isinstance(index, slice):
            raise BadTypeError(f"index is a {type(index).__name__}; expected a slice")
        ids = range(self._plan_along(dim).num_targets)[index]
        return self.index_select(dim, torch.arange(len(ids)) * ids.step + ids.start)

    def sample(
        self,
        dim: Int,
        fanout: Int,
        ids: Tensor | None = None,
        replace: bool = False,
        bias: bool = False,
    ) -> SparseMatrix:
        """Selects rows or columns, and keeps a random sample of the entries of each.

        Args:
            dim: 0 samples from rows, and 1 from columns.
            fanout: The number of entries to draw from each, or -1 to keep them all.
            ids: The rows or columns to select, of shape `(n,)`. By default, it is all of them.
            replace: Whether an entry may be drawn more than once. If not, a row or a column with
                fewer than `fanout` entries keeps them all.
            bias: Whether entries are drawn in proportion to their values, instead of uniformly.

        Returns:
            A matrix with `n` rows or columns, in the order of `ids`. Empty ones stay empty.

        Example:
            >>> from gnnreduce import sparse
            >>> A = sparse.from_coo(torch.tensor([2, 0, 0]), torch.tensor([0, 0, 1]))
            >>> A.sample(0, 1).sum(1)
            tensor([1., 0., 1.])
        """
        plan = self._plan_along(dim)
        return self._along(dim, _selection.sampled(plan, self._val, fanout, ids, replace, bias))

    def compact(
        self, dim: Int, leading_indices: Tensor | None = None
    ) -> tuple[SparseMatrix, Tensor]:
        """Removes the empty rows or columns.

        Args:
            dim: 0 removes rows, and 1 removes columns.
            leading_indices: Distinct ids that come first in the result, and are kept even if they
                are empty. The others follow in their old order.

        Returns:
            The smaller matrix, and the old id of each of its rows or columns.

        Example:
            >>> from gnnreduce import sparse
            >>> A = sparse.from_coo(torch.tensor([2, 0, 0]), torch.tensor([0, 0, 1]))
            >>> smaller, ids = A.compact(0)
            >>> smaller.shape, ids
            ((2, 2), tensor([0, 2]))
        """
        plan, ids = _selection.compacted(self._plan_along(dim), leading_indices)
        return self._along(dim, (plan, self._val)), ids

    def neg(self) -> SparseMatrix:
        """Returns `-A`, the matrix with each stored entry negated."""
        return self._with(-self._val)

    __neg__ = neg

    def inv(self) -> SparseMatrix:
        """Inverts a square matrix from `diag` or `identity` that has scalar values.

        Returns:
            The diagonal matrix of the reciprocals. A zero on the diagonal gives an infinity.

        Example:
            >>> from gnnreduce import sparse
            >>> sparse.diag(torch.tensor([2.0, 4.0])).inv().val
            tensor([0.5000, 0.2500])
        """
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
        val = segment_sum(ours, self._val)[shared] * segment_sum(theirs, other._val)[shared]
        return SparseMatrix(pattern(row, col, self.shape), val)

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> SparseMatrix:
        if not isinstance(other, SparseMatrix):
            return self._scale(other, operator.truediv)
        self._check_alike(other)
        _, ours, theirs = _algebra.overlaid(self._entries, other._entries)
        if not (counts(ours).all() and counts(theirs).all()):
            raise BadValueError(
                "B has entries at other coordinates than A; A / B needs both to have entries at "
                "the same coordinates"
            )
        return self._with(self._val / gather(ours, segment_sum(theirs, other._val)))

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

    def _plan_along(self, dim: Int) -> Plan:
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
            raise BadValueError(
                f"B has shape {theirs}, counting the axes of its values; expected that of A, {ours}"
            )

    def _join(self, other: Any, op: Callable[[Tensor, Tensor], Tensor]) -> SparseMatrix:
        if not isinstance(other, SparseMatrix):
            return NotImplemented
        self._check_alike(other)
        if self._pattern is other._pattern or (self._diagonal and other._diagonal):
            return self._with(op(self._val, other._val)).coalesce()
        union, ours, theirs = _algebra.overlaid(self._entries, other._entries)
        return SparseMatrix(
            union, op(segment_sum(ours, self._val), segment_sum(theirs, other._val))
        )

    def _scale(self, scalar: Any, op: Callable[[Tensor, Any], Tensor]) -> SparseMatrix:
        if isinstance(scalar, Tensor) and scalar.numel() == 1:
            scalar = scalar.reshape(())
        elif not isinstance(scalar, (builtins.int, builtins.float, Number)):
            return NotImplemented
        return self._with(op(self._val, scalar))
