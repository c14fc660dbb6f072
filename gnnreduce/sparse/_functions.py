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
    """Reduces the stored entries of a matrix. The zeros that are not stored take no part.

    Args:
        input: The matrix.
        dim: 0 gives a result for each column, 1 for each row, and None one for the whole matrix.
        rtype: `"sum"`, `"smax"`, `"smin"`, `"smean"` or `"sprod"`.

    Returns:
        A dense tensor of shape `(columns,)`, `(rows,)` or `()`, with a last axis of size `D` added
        if the values are vectors. Where there are no entries, every reduction gives 0.

    Example:
        >>> from gnnreduce import sparse
        >>> A = sparse.from_torch_sparse(torch.tensor([[1.0, 0, 2], [0, 0, 4]]).to_sparse())
        >>> sparse.reduce(A, 0, "smin")
        tensor([1., 0., 2.])
    """
    return checked("input", input).reduce(dim, rtype)


def sum(input: SparseMatrix, dim: int | None = None) -> Tensor:
    """Sums the stored entries.

    Args:
        input: The matrix.
        dim: 0 gives a result for each column, 1 for each row, and None one for the whole matrix.

    Returns:
        A dense tensor, as in `reduce`. A row or a column with no entries gives 0.

    Example:
        >>> from gnnreduce import sparse
        >>> A = sparse.from_torch_sparse(torch.tensor([[1.0, 0, 2], [0, 0, 4]]).to_sparse())
        >>> sparse.sum(A, 1), sparse.sum(A)
        (tensor([3., 4.]), tensor(7.))
    """
    return reduce(input, dim, "sum")


def smax(input: SparseMatrix, dim: int | None = None) -> Tensor:
    """Finds the largest of the stored entries. In a tie, the first takes the whole gradient.

    Args:
        input: The matrix.
        dim: 0 gives a result for each column, 1 for each row, and None one for the whole matrix.

    Returns:
        A dense tensor, as in `reduce`. A row or a column with no entries gives 0.

    Example:
        >>> from gnnreduce import sparse
        >>> A = sparse.from_torch_sparse(torch.tensor([[1.0, 0, 2], [0, 0, 4]]).to_sparse())
        >>> sparse.smax(-A, 0)
        tensor([-1.,  0., -2.])
    """
    return reduce(input, dim, "smax")


def smin(input: SparseMatrix, dim: int | None = None) -> Tensor:
    """Finds the smallest of the stored entries. In a tie, the first takes the whole gradient.

    Args:
        input: The matrix.
        dim: 0 gives a result for each column, 1 for each row, and None one for the whole matrix.

    Returns:
        A dense tensor, as in `reduce`. A row or a column with no entries gives 0.

    Example:
        >>> from gnnreduce import sparse
        >>> A = sparse.from_torch_sparse(torch.tensor([[1.0, 0, 2], [0, 0, 4]]).to_sparse())
        >>> sparse.smin(A, 1)
        tensor([1., 4.])
    """
    return reduce(input, dim, "smin")


def smean(input: SparseMatrix, dim: int | None = None) -> Tensor:
    """Averages the stored entries. The mean of integers is a float.

    Args:
        input: The matrix.
        dim: 0 gives a result for each column, 1 for each row, and None one for the whole matrix.

    Returns:
        A dense tensor, as in `reduce`. A row or a column with no entries gives 0.

    Example:
        >>> from gnnreduce import sparse
        >>> A = sparse.from_torch_sparse(torch.tensor([[1.0, 0, 2], [0, 0, 4]]).to_sparse())
        >>> sparse.smean(A, 0)
        tensor([1., 0., 3.])
    """
    return reduce(input, dim, "smean")


def sprod(input: SparseMatrix, dim: int | None = None) -> Tensor:
    """Multiplies the stored entries.

    Args:
        input: The matrix.
        dim: 0 gives a result for each column, 1 for each row, and None one for the whole matrix.

    Returns:
        A dense tensor, as in `reduce`. A row or a column with no entries gives 0, and not 1.

    Example:
        >>> from gnnreduce import sparse
        >>> A = sparse.from_torch_sparse(torch.tensor([[1.0, 0, 2], [0, 0, 4]]).to_sparse())
        >>> sparse.sprod(A, 0)
        tensor([1., 0., 8.])
    """
    return reduce(input, dim, "sprod")


def softmax(input: SparseMatrix, dim: int = 1) -> SparseMatrix:
    """Computes the softmax over the stored entries of each row or column.

    Args:
        input: A matrix with floating-point values. Each component of vector values has its own
            softmax.
        dim: 1 normalises each row, and 0 each column.

    Returns:
        A matrix with the same coordinates, so an empty row or column stays empty.

    Example:
        >>> from gnnreduce import sparse
        >>> A = sparse.from_torch_sparse(torch.tensor([[1.0, 0, 2], [0, 0, 4]]).to_sparse())
        >>> sparse.softmax(A).to_dense()
        tensor([[0.2689, 0.0000, 0.7311],
                [0.0000, 0.0000, 1.0000]])
    """
    return checked("input", input).softmax(dim)


def matmul(A: Any, B: Any) -> Any:
    """Computes `A @ B`, where each side is sparse or dense.

    Under `torch.compile(fullgraph=True)`, call this instead of writing `@`.

    Args:
        A: A `SparseMatrix` or a tensor, of shape `(rows, inner)`.
        B: A `SparseMatrix` or a tensor, of shape `(inner, columns)`.

    Returns:
        The product, of shape `(rows, columns)`. It is a `SparseMatrix` if both sides are, and
        otherwise a dense tensor. See `spmm` and `spspmm`.

    Example:
        >>> from gnnreduce import sparse
        >>> A = sparse.from_torch_sparse(torch.tensor([[1.0, 0, 2], [0, 0, 4]]).to_sparse())
        >>> sparse.matmul(A, torch.ones(3, 1)).tolist()
        [[3.0], [4.0]]
        >>> sparse.matmul(torch.ones(1, 2), A).tolist()
        [[1.0, 0.0, 6.0]]
    """
    return A.__matmul__(B) if isinstance(A, SparseMatrix) else A @ B


def spmm(A: SparseMatrix, X: Tensor) -> Tensor:
    """Multiplies a sparse matrix by a dense one. Also named `bspmm`, for its batched form.

    Args:
        A: A sparse matrix of shape `(rows, columns)`. Values of shape `(nnz, D)` make it a batch of
            `D` matrices.
        X: A tensor of shape `(columns,)` or `(columns, width)`, or `(columns, width, D)` for a
            batch.

    Returns:
        A tensor like `X`, with `rows` rows. An empty row of `A` gives zeros.

    Example:
        >>> from gnnreduce import sparse
        >>> A = sparse.from_torch_sparse(torch.tensor([[1.0, 0, 2], [0, 0, 4]]).to_sparse())
        >>> sparse.spmm(A, torch.tensor([1.0, 10.0, 100.0]))
        tensor([201., 400.])
    """
    check_tensor("X", X)
    return checked("A", A).__matmul__(X)


bspmm = spmm


def spspmm(A: SparseMatrix, B: SparseMatrix) -> SparseMatrix:
    """Multiplies two sparse matrices, using memory in proportion to the result.

    Args:
        A: A matrix of shape `(rows, inner)`, with scalar values.
        B: A matrix of shape `(inner, columns)`, with scalar values.

    Returns:
        A `SparseMatrix` of shape `(rows, columns)`. It has an entry at (i, j) only if, for some k,
        `A` has one at (i, k) and `B` at (k, j). Gradients reach the values of both.

    Example:
        >>> from gnnreduce import sparse
        >>> A = sparse.from_torch_sparse(torch.tensor([[1.0, 0, 2], [0, 0, 4]]).to_sparse())
        >>> sparse.spspmm(A, A.T).to_dense().tolist()
        [[5.0, 8.0], [8.0, 16.0]]
    """
    return checked("A", A).__matmul__(checked("B", B))


def sddmm(A: SparseMatrix, X1: Tensor, X2: Tensor) -> SparseMatrix:
    """Computes `(X1 @ X2) * A` only at the entries of `A`. Also named `bsddmm`, for batches.

    The name stands for "sampled dense-dense matrix multiplication".

    Args:
        A: A sparse matrix of shape `(rows, columns)`.
        X1: A tensor of shape `(rows, inner)`, or `(rows, inner, D)` for a batch of `D` products, or
            `(rows,)` for an outer product.
        X2: A tensor of shape `(inner, columns)`, `(inner, columns, D)` or `(columns,)`, to match.

    Returns:
        A matrix with the coordinates of `A`. For a batch, its values have the shape `(nnz, D)`.

    Example:
        >>> from gnnreduce import sparse
        >>> A = sparse.from_torch_sparse(torch.tensor([[1.0, 0, 2], [0, 0, 4]]).to_sparse())
        >>> sparse.sddmm(A, torch.tensor([1.0, 10.0]), torch.ones(3)).to_dense().tolist()
        [[1.0, 0.0, 2.0], [0.0, 0.0, 40.0]]
    """
    return checked("A", A)._with(sampled_product(A._plan, A.val, X1, X2))


bsddmm = sddmm


def add(A: SparseMatrix, B: SparseMatrix) -> SparseMatrix:
    """Computes `A + B`.

    Args:
        A: A sparse matrix.
        B: A sparse matrix of the same shape.

    Returns:
        A matrix with an entry wherever either has one, in row-major order.

    Example:
        >>> from gnnreduce import sparse
        >>> A = sparse.from_torch_sparse(torch.tensor([[1.0, 0, 2], [0, 0, 4]]).to_sparse())
        >>> sparse.add(A, sparse.identity((2, 3))).to_dense().tolist()
        [[2.0, 0.0, 2.0], [0.0, 1.0, 4.0]]
    """
    return checked("A", A) + checked("B", B)


def sub(A: SparseMatrix, B: SparseMatrix) -> SparseMatrix:
    """Computes `A - B`.

    Args:
        A: A sparse matrix.
        B: A sparse matrix of the same shape.

    Returns:
        A matrix with an entry wherever either has one, even if the difference there is 0.

    Example:
        >>> from gnnreduce import sparse
        >>> A = sparse.from_torch_sparse(torch.tensor([[1.0, 0, 2], [0, 0, 4]]).to_sparse())
        >>> sparse.sub(A, sparse.identity((2, 3))).val
        tensor([ 0.,  2., -1.,  4.])
    """
    return checked("A", A) - checked("B", B)


def mul(A: Any, B: Any) -> SparseMatrix:
    """Computes the elementwise product `A * B`.

    Args:
        A: A sparse matrix, or a scalar if `B` is a matrix.
        B: A sparse matrix of the same shape, or a scalar.

    Returns:
        A matrix with an entry wherever both have one. A scalar multiplies every stored entry.

    Example:
        >>> from gnnreduce import sparse
        >>> A = sparse.from_torch_sparse(torch.tensor([[1.0, 0, 2], [0, 0, 4]]).to_sparse())
        >>> sparse.mul(A, 2).val, sparse.mul(A, sparse.identity((2, 3))).val
        (tensor([2., 4., 8.]), tensor([1.]))
    """
    return A * B


def div(A: SparseMatrix, B: Any) -> SparseMatrix:
    """Computes the elementwise quotient `A / B`.

    Args:
        A: A sparse matrix.
        B: A scalar, or a sparse matrix with entries at exactly the same coordinates.

    Returns:
        A matrix with the coordinates of `A`.

    Example:
        >>> from gnnreduce import sparse
        >>> A = sparse.from_torch_sparse(torch.tensor([[1.0, 0, 2], [0, 0, 4]]).to_sparse())
        >>> sparse.div(A, 2).val, sparse.div(A, A).val
        (tensor([0.5000, 1.0000, 2.0000]), tensor([1., 1., 1.]))
    """
    return checked("A", A) / B


def power(A: SparseMatrix, scalar: Any) -> SparseMatrix:
    """Computes `A ** scalar`, which raises each stored entry to a power.

    Args:
        A: A sparse matrix.
        scalar: The exponent, as a number or a tensor with one element.

    Returns:
        A matrix with the coordinates of `A`. The zeros that are not stored stay zeros, even for a
        negative exponent.

    Example:
        >>> from gnnreduce import sparse
        >>> A = sparse.from_torch_sparse(torch.tensor([[1.0, 0, 2], [0, 0, 4]]).to_sparse())
        >>> sparse.power(A, -1).to_dense().tolist()
        [[1.0, 0.0, 0.5], [0.0, 0.0, 0.25]]
    """
    return checked("A", A) ** scalar


def sp_broadcast_v(A: SparseMatrix, v: Tensor, op: str) -> SparseMatrix:
    """Combines each stored entry with a vector's element for its row or its column.

    Args:
        A: A sparse matrix of shape `(rows, columns)`.
        v: An element for each column, of shape `(columns,)` or `(1, columns)`, or an element for
            each row, of shape `(rows, 1)`.
        op: `"add"`, `"sub"`, `"mul"` or `"truediv"`. The entry is the left operand.

    Returns:
        A matrix with the coordinates of `A`. The zeros that are not stored stay zeros.

    Example:
        >>> from gnnreduce import sparse
        >>> A = sparse.from_torch_sparse(torch.tensor([[1.0, 0, 2], [0, 0, 4]]).to_sparse())
        >>> sparse.sp_broadcast_v(A, torch.tensor([10.0, 20.0, 30.0]), "add").to_dense().tolist()
        [[11.0, 0.0, 32.0], [0.0, 0.0, 34.0]]
    """
    check_choice("op", op, ("add", "sub", "mul", "truediv"))
    elements = along_vector(checked("A", A)._plan, A.val, v)
    return A._with(getattr(operator, op)(A.val, elements))


def sp_add_v(A: SparseMatrix, v: Tensor) -> SparseMatrix:
    """Adds a vector to the stored entries of each row or column.

    Args:
        A: A sparse matrix.
        v: An element for each column, or of shape `(rows, 1)` for each row, as in `sp_broadcast_v`.

    Returns:
        A matrix with the coordinates of `A`.

    Example:
        >>> from gnnreduce import sparse
        >>> A = sparse.from_torch_sparse(torch.tensor([[1.0, 0, 2], [0, 0, 4]]).to_sparse())
        >>> sparse.sp_add_v(A, torch.tensor([[10.0], [20.0]])).val
        tensor([11., 12., 24.])
    """
    return sp_broadcast_v(A, v, "add")


def sp_sub_v(A: SparseMatrix, v: Tensor) -> SparseMatrix:
    """Subtracts a vector from the stored entries of each row or column.

    Args:
        A: A sparse matrix.
        v: An element for each column, or of shape `(rows, 1)` for each row, as in `sp_broadcast_v`.

    Returns:
        A matrix with the coordinates of `A`.

    Example:
        >>> from gnnreduce import sparse
        >>> A = sparse.from_torch_sparse(torch.tensor([[1.0, 0, 2], [0, 0, 4]]).to_sparse())
        >>> sparse.sp_sub_v(A, A.smin(0)).val
        tensor([0., 0., 2.])
    """
    return sp_broadcast_v(A, v, "sub")


def sp_mul_v(A: SparseMatrix, v: Tensor) -> SparseMatrix:
    """Multiplies the stored entries of each row or column by a vector.

    Args:
        A: A sparse matrix.
        v: An element for each column, or of shape `(rows, 1)` for each row, as in `sp_broadcast_v`.

    Returns:
        A matrix with the coordinates of `A`.

    Example:
        >>> from gnnreduce import sparse
        >>> A = sparse.from_torch_sparse(torch.tensor([[1.0, 0, 2], [0, 0, 4]]).to_sparse())
        >>> sparse.sp_mul_v(A, torch.tensor([10.0, 20.0, 30.0])).val
        tensor([ 10.,  60., 120.])
    """
    return sp_broadcast_v(A, v, "mul")


def sp_div_v(A: SparseMatrix, v: Tensor) -> SparseMatrix:
    """Divides the stored entries of each row or column by a vector.

    Args:
        A: A sparse matrix.
        v: An element for each column, or of shape `(rows, 1)` for each row, as in `sp_broadcast_v`.

    Returns:
        A matrix with the coordinates of `A`.

    Example:
        >>> from gnnreduce import sparse
        >>> A = sparse.from_torch_sparse(torch.tensor([[1.0, 0, 2], [0, 0, 4]]).to_sparse())
        >>> sparse.sp_div_v(A, A.sum(1)[:, None]).val  # Each row now sums to 1.
        tensor([0.3333, 0.6667, 1.0000])
    """
    return sp_broadcast_v(A, v, "truediv")
