"""torch_sparse's first functions, which take a matrix as a 2 × nnz index and its values."""

from typing import Any

import torch
from torch import Tensor

from gnnreduce._base import checks
from gnnreduce._base.checks import checked_edge_index
from gnnreduce._base.errors import BadValueError
from gnnreduce._core import edge_plan, message_operands, segment_sum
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
    turned = entries.index_pair("index", index).flip(0)
    return coalesce(turned, value, n, m) if coalesced else (turned, value)


def eye(m: int, dtype: torch.dtype | None = None, device: torch.device | None = None) -> Pair:
    return _pair(SparseTensor.eye(m, dtype=dtype, device=device))


@scriptable("sparse_index_spmm(Tensor index, Tensor value, int m, int n, Tensor matrix) -> Tensor")
def spmm(index: Tensor, value: Tensor, m: int, n: int, matrix: Tensor) -> Tensor:
    """The product with a matrix of (..., n, width). A vector is taken as one column.

    `value` is (..., nnz) or one number, and its leading dims broadcast with those of `matrix`.
    """
    index = entries.index_pair("index", index)
    checks.check_rows("matrix", matrix, index)
    checks.check_tensor("value", value, index)
    matrix = matrix[:, None] if matrix.dim() == 1 else matrix
    if matrix.shape[-2] != n:
        raise BadValueError(f"matrix has shape {tuple(matrix.shape)}; expected (..., {n}, width)")
    nnz = index.shape[1]
    value = value.expand(nnz) if value.shape in ((), (1,)) else value
    batches = zip(value.shape[:-1][::-1], matrix.shape[:-2][::-1], strict=False)
    if value.shape[-1] != nnz or any(
        own != other and 1 not in (own, other) for own, other in batches
    ):
        expected = *matrix.shape[:-2], nnz
        raise BadValueError(f"value has shape {tuple(value.shape)}; expected {expected}")
    if value.dim() > 1:
        batch = torch.broadcast_shapes(value.shape[:-1], matrix.shape[:-2])
        value, matrix = value.expand(*batch, -1).movedim(-1, 0), matrix.expand(*batch, -1, -1)
    value = value.to(matrix.dtype) if value.dtype == torch.bool else value
    sizes = checks.size("m", m), checks.size("n", n)
    plan = edge_plan(checked_edge_index(index, matrix), *sizes).transposed()
    rows, weight, _ = message_operands(plan, matrix.movedim(-2, 0), value, None, "add")
    return segment_sum(plan, rows, 0, weight).movedim(0, -2).contiguous()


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
    return entries.of_scipy(A)
