"""Sparse matrices under the names of `dgl.sparse`. Only stored entries take part."""

import torch

from gnnreduce.sparse._create import (
    diag,
    from_coo,
    from_csc,
    from_csr,
    from_scipy,
    from_torch_sparse,
    identity,
    spmatrix,
    val_like,
)
from gnnreduce.sparse._export import (
    to_scipy,
    to_torch_sparse_coo,
    to_torch_sparse_csc,
    to_torch_sparse_csr,
)
from gnnreduce.sparse._functions import (
    add,
    bsddmm,
    bspmm,
    div,
    matmul,
    mul,
    power,
    reduce,
    sddmm,
    smax,
    smean,
    smin,
    softmax,
    sp_add_v,
    sp_broadcast_v,
    sp_div_v,
    sp_mul_v,
    sp_sub_v,
    spmm,
    sprod,
    spspmm,
    sub,
    sum,
)
from gnnreduce.sparse._matrix import SparseMatrix

__all__ = [
    "SparseMatrix",
    "add",
    "bsddmm",
    "bspmm",
    "diag",
    "div",
    "from_coo",
    "from_csc",
    "from_csr",
    "from_scipy",
    "from_torch_sparse",
    "identity",
    "matmul",
    "mul",
    "power",
    "reduce",
    "sddmm",
    "smax",
    "smean",
    "smin",
    "softmax",
    "sp_add_v",
    "sp_broadcast_v",
    "sp_div_v",
    "sp_mul_v",
    "sp_sub_v",
    "spmatrix",
    "spmm",
    "sprod",
    "spspmm",
    "sub",
    "sum",
    "to_scipy",
    "to_torch_sparse_coo",
    "to_torch_sparse_csc",
    "to_torch_sparse_csr",
    "val_like",
]

# Files have either name.
torch.serialization.add_safe_globals(
    [SparseMatrix, (SparseMatrix, "gnnreduce.sparse.SparseMatrix")]
)
