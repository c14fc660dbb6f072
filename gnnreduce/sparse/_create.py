"""Ways to make a sparse matrix."""

from typing import Any

import torch
from torch import Tensor

from gnnreduce._base import checks
from gnnreduce._base.checks import check_row_count, check_rows
from gnnreduce._base.errors import BadTypeError, BadValueError
from gnnreduce._base.modes import is_eager
from gnnreduce._core import gather, pointer_plan, size_of
from gnnreduce.ops import Graph
from gnnreduce.sparse._functions import checked
from gnnreduce.sparse._matrix import SparseMatrix
from gnnreduce.sparse._pattern import checked_shape, pattern

Shape = tuple[int, int]


def spmatrix(
    indices: Tensor, val: Tensor | None = None, shape: Shape | None = None
) -> SparseMatrix:
    """A matrix from 2 × nnz coordinates, rows first.

    `val` is (nnz,) or (nnz, D), and ones by default. With no `shape`, the largest ids decide it.
    """
    checks.check_index("indices", indices)
    if indices.dim() != 2 or indices.shape[0] != 2:
        raise BadValueError(f"indices has shape {tuple(indices.shape)}; expected (2, nnz)")
    return SparseMatrix(pattern(indices[0], indices[1], shape, ("indices[0]", "indices[1]")), val)


def from_coo(
    row: Tensor, col: Tensor, val: Tensor | None = None, shape: Shape | None = None
) -> SparseMatrix:
    """As `spmatrix`, from the entries' rows and columns."""
    return SparseMatrix(pattern(row, col, shape), val)


def from_csr(
    indptr: Tensor, indices: Tensor, val: Tensor | None = None, shape: Shape | None = None
) -> SparseMatrix:
    """The matrix whose row i has entries at the columns `indices[indptr[i] : indptr[i + 1]]`."""
    checks.check_index("indptr", indptr)
    checks.check_index("indices", indices, indptr)
    if indptr.dim() != 1 or indptr.shape[0] == 0 or indices.dim() != 1:
        raise BadValueError(
            f"indptr has shape {tuple(indptr.shape)} and indices {tuple(indices.shape)}; expected "
            "one dim each, and at least one pointer"
        )
    lines, entries = indptr.shape[0] - 1, indices.shape[0]
    shape = (lines, size_of(indices)) if shape is None else checked_shape(shape)
    if shape[0] != lines:
        raise BadValueError(f"indptr has {lines + 1} pointers; expected {shape[0] + 1} for shape")
    if is_eager(indptr) and (indptr[0] != 0 or indptr[-1] != entries):
        raise BadValueError(
            f"indptr runs from {int(indptr[0])} to {int(indptr[-1])}; expected 0 to {entries}"
        )
    row = gather(pointer_plan(indptr, entries), torch.arange(lines, device=indptr.device))
    return SparseMatrix(pattern(row, indices, shape, ("indptr", "indices")), val)


def from_csc(
    indptr: Tensor, indices: Tensor, val: Tensor | None = None, shape: Shape | None = None
) -> SparseMatrix:
    """As `from_csr`, by columns."""
    return from_csr(indptr, indices, val, None if shape is None else checked_shape(shape)[::-1]).T


def val_like(mat: SparseMatrix, val: Tensor) -> SparseMatrix:
    """The pattern of `mat` with other values. What was worked out about the pattern is shared."""
    checks.check_tensor("val", val)
    return checked("mat", mat)._with(val)


def diag(val: Tensor, shape: Shape | None = None) -> SparseMatrix:
    """A matrix with `val` on its diagonal, square by default."""
    check_rows("val", val)
    shape = (val.shape[0], val.shape[0]) if shape is None else checked_shape(shape)
    check_row_count("val", val, min(shape), "place on the diagonal")
    ids = torch.arange(val.shape[0], device=val.device)
    return SparseMatrix(pattern(ids, ids, shape), val, True)


def identity(
    shape: Shape, d: int | None = None, dtype: torch.dtype | None = None, device: Any = None
) -> SparseMatrix:
    """Ones on the diagonal, or vectors of `d` ones."""
    size = min(checked_shape(shape)), *(() if d is None else (checks.size("d", d),))
    return diag(torch.ones(size, dtype=dtype, device=device), shape)


def from_torch_sparse(torch_sparse_tensor: Tensor) -> SparseMatrix:
    """The matrix of a COO, CSR or CSC tensor. Repeated coordinates are summed."""
    tensor = torch_sparse_tensor
    layouts = torch.sparse_coo, torch.sparse_csr, torch.sparse_csc
    if not isinstance(tensor, Tensor) or tensor.layout not in layouts:
        kind = f"{tensor.layout} tensor" if isinstance(tensor, Tensor) else type(tensor).__name__
        raise BadTypeError(f"torch_sparse_tensor is a {kind}; expected a COO, CSR or CSC tensor")
    if tensor.dim() - tensor.dense_dim() != 2:
        raise BadValueError(
            f"torch_sparse_tensor has shape {tuple(tensor.shape)}; expected two sparse dims"
        )
    shape = tensor.shape[0], tensor.shape[1]
    if tensor.layout == torch.sparse_csr:
        return from_csr(tensor.crow_indices(), tensor.col_indices(), tensor.values(), shape)
    if tensor.layout == torch.sparse_csc:
        return from_csc(tensor.ccol_indices(), tensor.row_indices(), tensor.values(), shape)
    tensor = tensor.coalesce()
    return spmatrix(tensor.indices(), tensor.values(), shape)


def from_scipy(m: Any) -> SparseMatrix:
    """The stored entries of a SciPy sparse array or matrix. bool, uint16 and uint32 give int64."""
    graph = Graph.from_scipy(m)
    val = graph.edge_data["weight"]
    if val.dtype in (torch.bool, torch.uint16, torch.uint32):
        val = val.long()
    return spmatrix(graph.edge_index, val, m.shape)
