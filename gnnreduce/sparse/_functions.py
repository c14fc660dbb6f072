"""A sparse matrix's reductions, products and arithmetic as functions.

The products call `__matmul__` by name, as Dynamo traces `@` only between tensors.
"""

import operator
from typing import Any

from torch import Tensor

from gnnreduce._base.checks import check_choice, check_tensor
from gnnreduce._base.errors import BadTypeError
from gnnreduce.sparse._algebra import along_vector, sampled_product
from gnnreduce.sparse._matrix import SparseMatrix


def checked(name: str, matrix: Any) -> SparseMatrix:
    if not isinstance(matrix, SparseMatrix):
        raise BadTypeError(f"{name} is a {type(matrix).__name__}; expected a SparseMatrix")
    return matrix


def reduce(input: SparseMatrix, dim: int | None = None, rtype: str = "sum") -> Tensor:
    """As `SparseMatrix.reduce`."""
    return checked("input", input).reduce(dim, rtype)


def sum(input: SparseMatrix, dim: int | None = None) -> Tensor:
    return reduce(input, dim, "sum")


def smax(input: SparseMatrix, dim: int | None = None) -> Tensor:
    return reduce(input, dim, "smax")


def smin(input: SparseMatrix, dim: int | None = None) -> Tensor:
    return reduce(input, dim, "smin")


def smean(input: SparseMatrix, dim: int | None = None) -> Tensor:
    """The mean of the stored entries, which is a float for integers too."""
    return reduce(input, dim, "smean")


def sprod(input: SparseMatrix, dim: int | None = None) -> Tensor:
    """The product of the stored entries, or 0 where there are none."""
    return reduce(input, dim, "sprod")


def softmax(input: SparseMatrix, dim: int = 1) -> SparseMatrix:
    """As `SparseMatrix.softmax`."""
    return checked("input", input).softmax(dim)


def matmul(A: Any, B: Any) -> Any:
    """`A @ B`, which is sparse if both are."""
    return A.__matmul__(B) if isinstance(A, SparseMatrix) else A @ B


def spmm(A: SparseMatrix, X: Tensor) -> Tensor:
    """`A @ X` for a dense X. Values of (nnz, D) take an X of (columns, width, D)."""
    check_tensor("X", X)
    return checked("A", A).__matmul__(X)


bspmm = spmm


def spspmm(A: SparseMatrix, B: SparseMatrix) -> SparseMatrix:
    """`A @ B`. It takes memory in proportion to its result."""
    return checked("A", A).__matmul__(checked("B", B))


def sddmm(A: SparseMatrix, X1: Tensor, X2: Tensor) -> SparseMatrix:
    """`(X1 @ X2) * A` at A's entries. Vectors give an outer product; a third axis is a batch.

    >>> from gnnreduce.sparse import identity
    >>> sddmm(identity((2, 2)), torch.tensor([2.0, 3.0]), torch.tensor([5.0, 7.0])).val
    tensor([10., 21.])
    """
    return checked("A", A)._with(sampled_product(A._plan, A.val, X1, X2))


bsddmm = sddmm


def add(A: SparseMatrix, B: SparseMatrix) -> SparseMatrix:
    """`A + B`, with an entry wherever either has one."""
    return checked("A", A) + checked("B", B)


def sub(A: SparseMatrix, B: SparseMatrix) -> SparseMatrix:
    return checked("A", A) - checked("B", B)


def mul(A: Any, B: Any) -> SparseMatrix:
    """`A * B`, with an entry wherever both have one. Either may be a scalar."""
    return A * B


def div(A: SparseMatrix, B: Any) -> SparseMatrix:
    """`A / B`, for a scalar or a matrix with entries at the same coordinates."""
    return checked("A", A) / B


def power(A: SparseMatrix, scalar: Any) -> SparseMatrix:
    """`A ** scalar`, of each stored entry."""
    return checked("A", A) ** scalar


def sp_broadcast_v(A: SparseMatrix, v: Tensor, op: str) -> SparseMatrix:
    """`add`, `sub`, `mul` or `truediv` of each stored entry and its element of a vector.

    `v` has an element for each column, or is (rows, 1) with one for each row.

    >>> from gnnreduce.sparse import identity
    >>> sp_broadcast_v(identity((2, 2)), torch.tensor([2.0, 3.0]), "sub").val
    tensor([-1., -2.])
    """
    check_choice("op", op, ("add", "sub", "mul", "truediv"))
    elements = along_vector(checked("A", A)._plan, A.val, v)
    return A._with(getattr(operator, op)(A.val, elements))


def sp_add_v(A: SparseMatrix, v: Tensor) -> SparseMatrix:
    return sp_broadcast_v(A, v, "add")


def sp_sub_v(A: SparseMatrix, v: Tensor) -> SparseMatrix:
    return sp_broadcast_v(A, v, "sub")


def sp_mul_v(A: SparseMatrix, v: Tensor) -> SparseMatrix:
    return sp_broadcast_v(A, v, "mul")


def sp_div_v(A: SparseMatrix, v: Tensor) -> SparseMatrix:
    return sp_broadcast_v(A, v, "truediv")
