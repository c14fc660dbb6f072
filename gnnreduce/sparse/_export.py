"""A sparse matrix in other libraries' forms. torch's have repeated coordinates summed."""

from typing import Any

import torch
from torch import Tensor

from gnnreduce._base.errors import BadValueError
from gnnreduce.ops import Graph
from gnnreduce.sparse._functions import checked
from gnnreduce.sparse._matrix import SparseMatrix


def to_torch_sparse_coo(spmat: SparseMatrix) -> Tensor:
    matrix = checked("spmat", spmat).coalesce()
    return torch.sparse_coo_tensor(
        matrix.indices(), matrix.val, _size(spmat), is_coalesced=True, check_invariants=False
    )


def to_torch_sparse_csr(spmat: SparseMatrix) -> Tensor:
    return _compressed(checked("spmat", spmat), _size(spmat), torch.sparse_csr)


def to_torch_sparse_csc(spmat: SparseMatrix) -> Tensor:
    return _compressed(checked("spmat", spmat).T, _size(spmat), torch.sparse_csc)


def to_scipy(spmat: SparseMatrix) -> Any:
    """A SciPy COO array of a matrix with scalar values."""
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
