"""A sparse matrix in other libraries' forms. torch's have repeated coordinates summed."""

from typing import Any

import torch
from torch import Tensor

from gnnreduce._base.errors import BadValueError
from gnnreduce.ops import Graph
from gnnreduce.sparse._functions import checked
from gnnreduce.sparse._matrix import SparseMatrix


def to_torch_sparse_coo(spmat: SparseMatrix) -> Tensor:
    """Converts a matrix to torch's sparse COO layout. Repeated coordinates are summed.

    Args:
        spmat: The matrix. Vector values become a dense last dim.

    Returns:
        A coalesced sparse tensor.

    Example:
        >>> from gnnreduce import sparse
        >>> A = sparse.from_torch_sparse(torch.tensor([[1.0, 0, 2], [0, 0, 4]]).to_sparse())
        >>> sparse.to_torch_sparse_coo(A).indices().tolist()
        [[0, 0, 1], [0, 2, 2]]
    """
    matrix = checked("spmat", spmat).coalesce()
    return torch.sparse_coo_tensor(
        matrix.indices(), matrix.val, _size(spmat), is_coalesced=True, check_invariants=False
    )


def to_torch_sparse_csr(spmat: SparseMatrix) -> Tensor:
    """Converts a matrix to torch's sparse CSR layout. Repeated coordinates are summed.

    Args:
        spmat: The matrix. Vector values become a dense last dim.

    Returns:
        A sparse CSR tensor.

    Example:
        >>> from gnnreduce import sparse
        >>> A = sparse.from_torch_sparse(torch.tensor([[1.0, 0, 2], [0, 0, 4]]).to_sparse())
        >>> sparse.to_torch_sparse_csr(A).crow_indices()
        tensor([0, 2, 3])
    """
    return _compressed(checked("spmat", spmat), _size(spmat), torch.sparse_csr)


def to_torch_sparse_csc(spmat: SparseMatrix) -> Tensor:
    """Converts a matrix to torch's sparse CSC layout. Repeated coordinates are summed.

    Args:
        spmat: The matrix. Vector values become a dense last dim.

    Returns:
        A sparse CSC tensor.

    Example:
        >>> from gnnreduce import sparse
        >>> A = sparse.from_torch_sparse(torch.tensor([[1.0, 0, 2], [0, 0, 4]]).to_sparse())
        >>> sparse.to_torch_sparse_csc(A).ccol_indices()
        tensor([0, 1, 1, 3])
    """
    return _compressed(checked("spmat", spmat).T, _size(spmat), torch.sparse_csc)


def to_scipy(spmat: SparseMatrix) -> Any:
    """Converts a matrix to a SciPy sparse array.

    Args:
        spmat: A matrix with scalar values.

    Returns:
        A COO array with a copy of the entries. 16-bit floats become float32.

    Example:
        >>> from gnnreduce import sparse
        >>> A = sparse.from_torch_sparse(torch.tensor([[1.0, 0, 2], [0, 0, 4]]).to_sparse())
        >>> sparse.to_scipy(A).toarray().tolist()
        [[1.0, 0.0, 2.0], [0.0, 0.0, 4.0]]
    """
    if checked("spmat", spmat).val.dim() != 1:
        raise BadValueError(f"spmat has values of shape {tuple(spmat.val.shape)}; expected (nnz,)")
    graph = Graph(spmat.indices(), spmat.shape)
    graph.edge_data["weight"] = spmat.val
    return graph.to_scipy()


def _size(matrix: SparseMatrix) -> tuple[int, ...]:
    return *matrix.shape, *matrix.val.shape[1:]


def _compressed(by_rows: SparseMatrix, size: tuple[int, ...], layout: torch.layout) -> Tensor:
    matrix = by_rows.coalesce()
    indptr, indices, _ = matrix.csr()
    return torch.sparse_compressed_tensor(
        indptr,
        indices,
        matrix.val,
        size,
        layout=layout,
        device=matrix.device,
        check_invariants=False,
    )
