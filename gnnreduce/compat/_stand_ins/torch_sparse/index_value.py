"""torch_sparse's first functions, which take a matrix as a 2 × nnz index and its values."""

from typing import Any

import torch
from torch import Tensor

from gnnreduce._base import checks
from gnnreduce._base.checks import checked_edge_index
from gnnreduce._base.errors import BadValueError
from gnnreduce._core import edge_plan, message_operands, total
from gnnreduce.compat._stand_ins.torch_sparse import entries
from gnnreduce.compat._stand_ins.torch_sparse.tensor import SparseTensor
from gnnreduce.ops._script import scriptable

Pair = tuple[Tensor, Tensor | None]


def _pair(matrix: SparseTensor) -> Pair:
    row, col, value = matrix.coo()
    return torch.stack([row, col]), value


def coalesce(index: Tensor, value: Tensor | None, m: int, n: int, op: str = "add") -> Pair:
    return _pair(SparseTensor.from_edge_index(index, value, (m, n)).coalesce(op))


def transpose(index: Tensor, value: Tensor | None, m: int, n: int, coalesced: bool = True) -> Pair:
    return coalesce(index.flip(0), value, n, m) if coalesced else (index.flip(0), value)


def eye(m: int, dtype: torch.dtype | None = None, device: torch.device | None = None) -> Pair:
    return _pair(SparseTensor.eye(m, dtype=dtype, device=device))


@scriptable("sparse_index_spmm(Tensor index, Tensor value, int m, int n, Tensor matrix) -> Tensor")
def spmm(index: Tensor, value: Tensor, m: int, n: int, matrix: Tensor) -> Tensor:
    """The product with a matrix of (..., n, width). A vector is taken as one column."""
    checks.check_rows("matrix", matrix)
    matrix = matrix[:, None] if matrix.dim() == 1 else matrix
    if matrix.shape[-2] != n:
        raise BadValueError(f"matrix has shape {tuple(matrix.shape)}; expected (..., {n}, width)")
    sizes = checks.size("m", m), checks.size("n", n)
    plan = edge_plan(checked_edge_index(index, matrix), *sizes).transposed()
    rows, weight, _ = message_operands(plan, matrix.movedim(-2, 0), value, None, "add")
    return total(plan, rows, 0, weight).movedim(0, -2).contiguous()


def spspmm(
    indexA: Tensor,
    valueA: Tensor | None,
    indexB: Tensor,
    valueB: Tensor | None,
    m: int,
    k: int,
    n: int,
    coalesced: bool = False,
) -> Pair:
    """The factors are always sorted first, which is what `coalesced` asks for."""
    a = SparseTensor.from_edge_index(indexA, valueA, (m, k))
    return _pair(a.spspmm(SparseTensor.from_edge_index(indexB, valueB, (k, n))))


def spadd(indexA: Tensor, valueA: Tensor, indexB: Tensor, valueB: Tensor, m: int, n: int) -> Pair:
    entries.checked_values(valueA, indexA[0])
    return coalesce(torch.cat([indexA, indexB], 1), torch.cat([valueA, valueB]), m, n)


def to_torch_sparse(index: Tensor, value: Tensor, m: int, n: int) -> Tensor:
    return torch.sparse_coo_tensor(index, value, (m, n, *value.shape[1:]), check_invariants=True)


def from_torch_sparse(A: Tensor) -> Pair:
    listed = A.coalesce()
    return listed.indices(), listed.values()


def to_scipy(index: Tensor, value: Tensor, m: int, n: int) -> Any:
    import scipy.sparse as sp

    return sp.coo_matrix((value.numpy(force=True), tuple(index.numpy(force=True))), (m, n))


def from_scipy(A: Any) -> Pair:
    listed = A.tocoo()
    row, col = (torch.tensor(ids, dtype=torch.int64) for ids in (listed.row, listed.col))
    return torch.stack([row, col]), torch.tensor(listed.data)
