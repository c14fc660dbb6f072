"""torch_sparse's functions of a `SparseTensor`. TorchScript compiles those that a script calls."""

from torch import Tensor

from gnnreduce._base.torch_private import script_overload
from gnnreduce.compat._stand_ins.torch_sparse import entries, patterns, samplers
from gnnreduce.compat._stand_ins.torch_sparse.tensor import SparseTensor

# mypy: disable-error-code="no-redef, empty-body, no-untyped-def"
# ruff: noqa: F811


def t(src: SparseTensor) -> SparseTensor:
    return src.t()


def narrow(src: SparseTensor, dim: int, start: int, length: int) -> SparseTensor:
    return src.narrow(dim, start, length)


def select(src: SparseTensor, dim: int, idx: int) -> SparseTensor:
    return src.select(dim, idx)


def index_select(src: SparseTensor, dim: int, idx: Tensor) -> SparseTensor:
    return src.index_select(dim, idx)


def index_select_nnz(src: SparseTensor, idx: Tensor, layout: str | None = None) -> SparseTensor:
    return src.index_select_nnz(idx, layout)


def masked_select(src: SparseTensor, dim: int, mask: Tensor) -> SparseTensor:
    return src.masked_select(dim, mask)


def masked_select_nnz(src: SparseTensor, mask: Tensor, layout: str | None = None) -> SparseTensor:
    return src.masked_select_nnz(mask, layout)


def permute(src: SparseTensor, perm: Tensor) -> SparseTensor:
    return src.permute(perm)


def remove_diag(src: SparseTensor, k: int = 0) -> SparseTensor:
    return src.remove_diag(k)


def set_diag(src: SparseTensor, values: Tensor | None = None, k: int = 0) -> SparseTensor:
    return src.set_diag(values, k)


def fill_diag(src: SparseTensor, fill_value: float, k: int = 0) -> SparseTensor:
    return src.fill_diag(fill_value, k)


def get_diag(src: SparseTensor) -> Tensor:
    return src.get_diag()


def add_(src: SparseTensor, other: Tensor) -> SparseTensor:
    return src.add_(other)


def mul_(src: SparseTensor, other: Tensor) -> SparseTensor:
    return src.mul_(other)


def add_nnz(src: SparseTensor, other: Tensor, layout: str | None = None) -> SparseTensor:
    return src.add_nnz(other, layout)


def add_nnz_(src: SparseTensor, other: Tensor, layout: str | None = None) -> SparseTensor:
    return src.add_nnz_(other, layout)


def mul_nnz(src: SparseTensor, other: Tensor, layout: str | None = None) -> SparseTensor:
    return src.mul_nnz(other, layout)


def mul_nnz_(src: SparseTensor, other: Tensor, layout: str | None = None) -> SparseTensor:
    return src.mul_nnz_(other, layout)


def sum(src: SparseTensor, dim: int | None = None) -> Tensor:
    return src.sum(dim)


def mean(src: SparseTensor, dim: int | None = None) -> Tensor:
    return src.mean(dim)


def min(src: SparseTensor, dim: int | None = None) -> Tensor:
    return src.min(dim)


def max(src: SparseTensor, dim: int | None = None) -> Tensor:
    return src.max(dim)


def spmm(src: SparseTensor, other: Tensor, reduce: str = "sum") -> Tensor:
    return src.spmm(other, reduce)


def spspmm(src: SparseTensor, other: SparseTensor, reduce: str = "sum") -> SparseTensor:
    return src.spspmm(other, reduce)


def partition(
    src: SparseTensor,
    num_parts: int,
    recursive: bool = False,
    weighted: bool = False,
    node_weight: Tensor | None = None,
    balance_edge: bool = False,
) -> tuple[SparseTensor, Tensor, Tensor]:
    return src.partition(num_parts, recursive, weighted, node_weight, balance_edge)


def reverse_cuthill_mckee(
    src: SparseTensor, is_symmetric: bool | None = None
) -> tuple[SparseTensor, Tensor]:
    return src.reverse_cuthill_mckee(is_symmetric)


def __narrow_diag__(
    src: SparseTensor, start: tuple[int, int], length: tuple[int, int]
) -> SparseTensor:
    return src.narrow(0, start[0], length[0]).narrow(1, start[1], length[1])


def reduction(src: SparseTensor, dim: int | None = None, reduce: str = "sum") -> Tensor:
    return patterns.reduction(src.storage, dim, reduce)


def spmm_sum(src: SparseTensor, other: Tensor) -> Tensor:
    return src.spmm(other, "sum")


def spmm_mean(src: SparseTensor, other: Tensor) -> Tensor:
    return src.spmm(other, "mean")


def spmm_min(src: SparseTensor, other: Tensor) -> tuple[Tensor, Tensor]:
    rowptr, col, value = src._factors(other)
    return entries.spmm_extreme(rowptr, col, value, other, "min")


def spmm_max(src: SparseTensor, other: Tensor) -> tuple[Tensor, Tensor]:
    rowptr, col, value = src._factors(other)
    return entries.spmm_extreme(rowptr, col, value, other, "max")


def spspmm_sum(src: SparseTensor, other: SparseTensor) -> SparseTensor:
    return src.spspmm(other)


spmm_add, spspmm_add = spmm_sum, spspmm_sum


def random_walk(src: SparseTensor, start: Tensor, walk_length: int) -> Tensor:
    return samplers.random_walk(src.storage.rowptr(), src.storage.col(), start, walk_length)


def sample(src: SparseTensor, num_neighbors: int, subset: Tensor | None = None) -> Tensor:
    return samplers.sample(src.storage, num_neighbors, subset)


def sample_adj(
    src: SparseTensor, subset: Tensor, num_neighbors: int, replace: bool = False
) -> tuple[SparseTensor, Tensor]:
    storage, nodes = samplers.sample_adj(src.storage, subset, num_neighbors, replace)
    return src._holding(storage), nodes


def saint_subgraph(src: SparseTensor, node_idx: Tensor) -> tuple[SparseTensor, Tensor]:
    storage, positions = samplers.saint_subgraph(src.storage, node_idx)
    return src._holding(storage), positions


# TorchScript compiles the last definition of each name once for each signature before it.


@script_overload
def matmul(src: SparseTensor, other: Tensor, reduce: str = "sum") -> Tensor:
    pass


@script_overload
def matmul(src: SparseTensor, other: SparseTensor, reduce: str = "sum") -> SparseTensor:
    pass


def matmul(src, other, reduce="sum"):
    entries.require(isinstance(src, SparseTensor), "src is not a SparseTensor")
    if isinstance(other, SparseTensor):
        return src.spspmm(other, reduce)
    else:
        return src.spmm(other, reduce)


@script_overload
def add(src: SparseTensor, other: Tensor) -> SparseTensor:
    pass


@script_overload
def add(src: SparseTensor, other: SparseTensor) -> SparseTensor:
    pass


def add(src, other):
    if isinstance(other, SparseTensor):
        return src._holding(patterns.union(src.storage, other.storage, "sum"))
    else:
        return src.add_nnz(src._along(other))


@script_overload
def mul(src: SparseTensor, other: Tensor) -> SparseTensor:
    pass


@script_overload
def mul(src: SparseTensor, other: SparseTensor) -> SparseTensor:
    pass


def mul(src, other):
    if isinstance(other, SparseTensor):
        return src._holding(patterns.intersection(src.storage, other.storage))
    else:
        return src.mul_nnz(src._along(other))


@script_overload
def cat(tensors: list[SparseTensor], dim: int) -> SparseTensor:
    pass


@script_overload
def cat(tensors: list[SparseTensor], dim: tuple[int, int]) -> SparseTensor:
    pass


@script_overload
def cat(tensors: list[SparseTensor], dim: list[int]) -> SparseTensor:
    pass


def cat(tensors, dim):
    for part in tensors:
        entries.require(isinstance(part, SparseTensor), "tensors must hold only SparseTensors")
    dims = [dim] if isinstance(dim, int) else [each for each in dim]  # noqa: C416
    return SparseTensor(_storage=patterns.cat([each.storage for each in tensors], dims))
