"""Puts the stand-in's modules and `torch.ops` operators in place."""

from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from gnnreduce._sampling import metis
from gnnreduce.compat._stand_ins.modules import Package, is_installed
from gnnreduce.compat._stand_ins.torch_sparse import (
    entries,
    functions,
    index_value,
    samplers,
    storage,
    tensor,
)
from gnnreduce.compat._stand_ins.torch_sparse.unscripted import weight2metis
from gnnreduce.ops._script import define_composite

# The public functions in each module, and the others that programs import from it.
_OF_MATRICES = {
    "add": ("add add_ add_nnz add_nnz_", ""),
    "bandwidth": ("reverse_cuthill_mckee", ""),
    "cat": ("cat", ""),
    "diag": ("remove_diag set_diag fill_diag get_diag", ""),
    "index_select": ("index_select index_select_nnz", ""),
    "masked_select": ("masked_select masked_select_nnz", ""),
    "matmul": (
        "matmul",
        "spmm spmm_sum spmm_add spmm_mean spmm_min spmm_max spspmm spspmm_sum spspmm_add",
    ),
    "metis": ("partition", ""),
    "mul": ("mul mul_ mul_nnz mul_nnz_", ""),
    "narrow": ("narrow __narrow_diag__", ""),
    "permute": ("permute", ""),
    "reduce": ("sum mean min max", "reduction"),
    "rw": ("random_walk", ""),
    "saint": ("saint_subgraph", ""),
    "sample": ("sample sample_adj", ""),
    "select": ("select", ""),
    "transpose": ("t", ""),
}
_OF_INDICES = {
    "convert": "to_torch_sparse from_torch_sparse to_scipy from_scipy",
    **{name: name for name in ("coalesce", "eye", "spadd", "spmm", "spspmm", "transpose")},
}
# Methods that programs also import from `torch_sparse.tensor`.
_ALSO_FUNCTIONS = "from_scipy", "to_scipy", "to", "cpu", "cuda", "share_memory_", "is_shared"


def install() -> None:
    if is_installed("torch_sparse"):
        return
    _operators()
    classes: dict[str, Any] = {
        "SparseStorage": storage.SparseStorage,
        "SparseTensor": tensor.SparseTensor,
    }
    public = dict(classes)
    members: dict[str, dict[str, Any]] = {name: {} for name in _OF_MATRICES | _OF_INDICES}
    for module, (names, others) in _OF_MATRICES.items():
        members[module] |= {name: getattr(functions, name) for name in f"{names} {others}".split()}
        public |= {name: getattr(functions, name) for name in names.split()}
    for module, names in _OF_INDICES.items():
        members[module] |= (some := {name: getattr(index_value, name) for name in names.split()})
        public |= some
    members["metis"]["weight2metis"] = weight2metis
    # The classes name these modules, where pickle finds them and TorchScript their source.
    for name, own in ("storage", storage), ("tensor", tensor):
        kept = {key: each for key, each in vars(own).items() if not key.startswith("__")}
        members[name] = kept | {"__file__": own.__file__}
    members["tensor"] |= {name: getattr(tensor.SparseTensor, name) for name in _ALSO_FUNCTIONS}
    package = Package("torch_sparse")
    modules = {name: package.add(name, classes | some) for name, some in members.items()}
    # As in the original, a function hides the module of its name.
    rest = {"__all__": [*public, "__version__"], "cuda_version": -1}
    package.install("0.6.18", modules | public | rest)
    torch.serialization.add_safe_globals(list(classes.values()))


def _spmm(reduce: str, row: Any, rowptr: Tensor, col: Tensor, value: Any, *rest: Any) -> Tensor:
    """The arguments in between are what the original needs for its gradient."""
    return entries.spmm(*_checked(rowptr, col, value), rest[-1], reduce)


def _spmm_extreme(reduce: str, rowptr: Tensor, col: Tensor, value: Any, mat: Tensor) -> Any:
    return entries.spmm_extreme(*_checked(rowptr, col, value), mat, reduce)


def _checked(rowptr: Tensor, col: Tensor, value: Any) -> entries.Entries:
    col = entries.id_vector("col", col)
    return entries.id_vector("rowptr", rowptr, col), col, entries.checked_values(value, col)


def _non_diag_mask(row: Tensor, col: Tensor, rows: int, columns: int, k: int) -> Tensor:
    row, col, _ = entries.set_diag(row, col, None, rows, columns, None, k)
    return col - row != k


def _partition(rowptr: Tensor, col: Tensor, value: Any, parts: int, recursive: bool) -> Tensor:
    return metis(rowptr, col, parts, None, value, recursive)


def _partition2(rowptr: Tensor, col: Tensor, value: Any, weight: Any, *rest: Any) -> Tensor:
    return metis(rowptr, col, rest[0], weight, value, rest[1])


_CSR = "Tensor rowptr, Tensor col, Tensor? value"
_REST = "Tensor? colptr, Tensor? csr2csc, Tensor mat) -> Tensor"
_PARTS = "int num_parts, bool recursive"
_OPERATORS: dict[str, Any] = {
    "cuda_version() -> int": partial(int, -1),
    "ind2ptr(Tensor ind, int M) -> Tensor": entries.to_pointers,
    "ptr2ind(Tensor ptr, int E) -> Tensor": entries.to_ids,
    "non_diag_mask(Tensor row, Tensor col, int M, int N, int k) -> Tensor": _non_diag_mask,
    f"spmm_sum(Tensor? row, {_CSR}, {_REST}": partial(_spmm, "sum"),
    f"spmm_mean(Tensor? row, {_CSR}, Tensor? rowcount, {_REST}": partial(_spmm, "mean"),
    f"spmm_min({_CSR}, Tensor mat) -> (Tensor, Tensor)": partial(_spmm_extreme, "min"),
    f"spmm_max({_CSR}, Tensor mat) -> (Tensor, Tensor)": partial(_spmm_extreme, "max"),
    f"partition({_CSR}, {_PARTS}) -> Tensor": _partition,
    f"partition2({_CSR}, Tensor? node_weight, {_PARTS}) -> Tensor": _partition2,
    f"mt_partition({_CSR}, Tensor? node_weight, {_PARTS}, int num_workers) -> Tensor": _partition2,
}


@cache  # The operators last as long as their library.
def _operators() -> torch.library.Library:
    library = torch.library.Library("torch_sparse", "FRAGMENT")
    for schema, function in (_OPERATORS | samplers.OPERATORS).items():
        define_composite(library, schema, function)
    return library
