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
    """Makes a sparse matrix from the coordinates of its entries.

    Args:
        indices: The int64 or int32 coordinates, of shape `(2, nnz)`, with the rows first and the
            columns second. They may be in any order, may repeat, and may be empty.
        val: The values, of shape `(nnz,)`, or `(nnz, D)` for a vector at each entry. By default,
            they are ones.
        shape: The numbers of rows and columns. By default, each is the largest id plus one.

    Returns:
        A `SparseMatrix` that copies the coordinates and shares `val`.

    Example:
        >>> spmatrix(torch.tensor([[0, 1], [2, 0]]), torch.tensor([5.0, 7.0])).to_dense()
        tensor([[0., 0., 5.],
                [7., 0., 0.]])
    """
    checks.check_index("indices", indices)
    if indices.dim() != 2 or indices.shape[0] != 2:
        raise BadValueError(f"indices has shape {tuple(indices.shape)}; expected (2, nnz)")
    return SparseMatrix(pattern(indices[0], indices[1], shape, ("indices[0]", "indices[1]")), val)


def from_coo(
    row: Tensor, col: Tensor, val: Tensor | None = None, shape: Shape | None = None
) -> SparseMatrix:
    """Makes a sparse matrix from the rows and the columns of its entries, as `spmatrix` does.

    Args:
        row: The row of each entry, of shape `(nnz,)`.
        col: The column of each entry, of shape `(nnz,)`.
        val: The values, of shape `(nnz,)` or `(nnz, D)`. By default, they are ones.
        shape: The numbers of rows and columns. By default, each is the largest id plus one.

    Returns:
        A `SparseMatrix` with the entries in the given order.

    Example:
        >>> from_coo(torch.tensor([0, 1]), torch.tensor([2, 0])).to_dense()
        tensor([[0., 0., 1.],
                [1., 0., 0.]])
    """
    return SparseMatrix(pattern(row, col, shape), val)


def from_csr(
    indptr: Tensor, indices: Tensor, val: Tensor | None = None, shape: Shape | None = None
) -> SparseMatrix:
    """Makes a sparse matrix from compressed sparse rows (CSR).

    Row i has entries in the columns `indices[indptr[i] : indptr[i + 1]]`, so two equal pointers
    mark an empty row.

    Args:
        indptr: The row pointers, of shape `(rows + 1,)`, which rise from 0 to `nnz`.
        indices: The column of each entry, of shape `(nnz,)`.
        val: The values, of shape `(nnz,)` or `(nnz, D)`. By default, they are ones.
        shape: The numbers of rows and columns. By default, the largest column is the last.

    Returns:
        A `SparseMatrix` with the entries in the given order.

    Example:
        >>> from_csr(torch.tensor([0, 2, 2]), torch.tensor([0, 2])).to_dense()
        tensor([[1., 0., 1.],
                [0., 0., 0.]])
    """
    checks.check_index("indptr", indptr)
    checks.check_index("indices", indices, indptr)
    if indptr.dim() != 1 or indptr.shape[0] == 0 or indices.dim() != 1:
        raise BadValueError(
            f"indptr has shape {tuple(indptr.shape)} and indices {tuple(indices.shape)}; expected "
            "two 1-D tensors, with at least one pointer in indptr"
        )
    lines, entries = indptr.shape[0] - 1, indices.shape[0]
    shape = (lines, size_of(indices)) if shape is None else checked_shape(shape)
    if shape[0] != lines:
        raise BadValueError(
            f"indptr has {lines + 1} pointers; expected {shape[0] + 1}, to match the given shape"
        )
    if is_eager(indptr) and (indptr[0] != 0 or indptr[-1] != entries):
        raise BadValueError(
            f"indptr runs from {int(indptr[0])} to {int(indptr[-1])}; expected 0 to {entries}"
        )
    row = gather(pointer_plan(indptr, entries), torch.arange(lines, device=indptr.device))
    return SparseMatrix(pattern(row, indices, shape, ("indptr", "indices")), val)


def from_csc(
    indptr: Tensor, indices: Tensor, val: Tensor | None = None, shape: Shape | None = None
) -> SparseMatrix:
    """Makes a sparse matrix from compressed sparse columns (CSC).

    Column j has entries in the rows `indices[indptr[j] : indptr[j + 1]]`, so two equal pointers
    mark an empty column.

    Args:
        indptr: The column pointers, of shape `(columns + 1,)`, which rise from 0 to `nnz`.
        indices: The row of each entry, of shape `(nnz,)`.
        val: The values, of shape `(nnz,)` or `(nnz, D)`. By default, they are ones.
        shape: The numbers of rows and columns. By default, the largest row is the last.

    Returns:
        A `SparseMatrix` with the entries in the given order.

    Example:
        >>> from_csc(torch.tensor([0, 2, 2]), torch.tensor([0, 1])).to_dense()
        tensor([[1., 0.],
                [1., 0.]])
    """
    return from_csr(indptr, indices, val, None if shape is None else checked_shape(shape)[::-1]).T


def val_like(mat: SparseMatrix, val: Tensor) -> SparseMatrix:
    """Makes a matrix with the coordinates of `mat` and other values.

    The two share their sorted coordinates, so this is cheaper than making a new matrix.

    Args:
        mat: The matrix whose coordinates and shape are used.
        val: The new values, of shape `(nnz,)` or `(nnz, D)`, in the order of `mat.val`.

    Returns:
        A new `SparseMatrix`.

    Example:
        >>> val_like(identity((2, 2)), torch.tensor([3.0, 4.0])).to_dense()
        tensor([[3., 0.],
                [0., 4.]])
    """
    checks.check_tensor("val", val)
    return checked("mat", mat)._with(val)


def diag(val: Tensor, shape: Shape | None = None) -> SparseMatrix:
    """Makes a diagonal matrix.

    Args:
        val: The diagonal, of shape `(n,)` or `(n, D)`.
        shape: The numbers of rows and columns, of which the smaller must be `n`. By default, the
            matrix is square.

    Returns:
        A `SparseMatrix` with `n` entries, for which `is_diag()` is True.

    Example:
        >>> diag(torch.tensor([3.0, 4.0]), (2, 3)).to_dense()
        tensor([[3., 0., 0.],
                [0., 4., 0.]])
    """
    check_rows("val", val)
    shape = (val.shape[0], val.shape[0]) if shape is None else checked_shape(shape)
    check_row_count("val", val, min(shape), "place on the diagonal")
    ids = torch.arange(val.shape[0], device=val.device)
    return SparseMatrix(pattern(ids, ids, shape), val, True)


def identity(
    shape: Shape, d: int | None = None, dtype: torch.dtype | None = None, device: Any = None
) -> SparseMatrix:
    """Makes a matrix with ones on its diagonal.

    Args:
        shape: The numbers of rows and columns.
        d: If given, each entry is a vector of `d` ones.
        dtype: The dtype of the values. By default, it is torch's default dtype.
        device: The device of the matrix.

    Returns:
        A diagonal `SparseMatrix`.

    Example:
        >>> identity((2, 2)).to_dense()
        tensor([[1., 0.],
                [0., 1.]])
    """
    size = min(checked_shape(shape)), *(() if d is None else (checks.size("d", d),))
    return diag(torch.ones(size, dtype=dtype, device=device), shape)


def from_torch_sparse(torch_sparse_tensor: Tensor) -> SparseMatrix:
    """Converts one of torch's sparse tensors.

    Args:
        torch_sparse_tensor: A COO, CSR or CSC tensor with two sparse dims. Repeated coordinates of
            a COO tensor are summed.

    Returns:
        A `SparseMatrix` of the same shape.

    Example:
        >>> A = from_torch_sparse(torch.tensor([[0.0, 5.0], [0.0, 0.0]]).to_sparse())
        >>> A.shape, A.indices().tolist(), A.val
        ((2, 2), [[0], [1]], tensor([5.]))
    """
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
    """Converts a SciPy sparse array or matrix.

    Args:
        m: The matrix, in any of SciPy's formats.

    Returns:
        A `SparseMatrix` with a copy of the stored entries. Values of dtype bool, uint16 or uint32
        become int64.

    Example:
        >>> from scipy.sparse import csr_array
        >>> from_scipy(csr_array([[0, 5], [0, 0]])).to_dense().tolist()
        [[0, 5], [0, 0]]
    """
    graph = Graph.from_scipy(m)
    val = graph.edge_data["weight"]
    if val.dtype in (torch.bool, torch.uint16, torch.uint32):
        val = val.long()
    return spmatrix(graph.edge_index, val, m.shape)
