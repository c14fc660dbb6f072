"""Sparse matrices against dense ones and plain loops."""

import copy
import io
import operator

import numpy as np
import oracle
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import assert_close
from torch.autograd import gradcheck, gradgradcheck

from gnnreduce import sparse

pytestmark = [
    pytest.mark.filterwarnings("ignore:Sparse CS. tensor support"),
    pytest.mark.usefixtures("default_device"),
]
sizes = st.integers(1, 5)


def example():
    return torch.tensor([[0, 1, 1], [0, 0, 2]])


def random(rows, columns, entries, *trailing):
    indices = torch.stack([torch.randint(rows, (entries,)), torch.randint(columns, (entries,))])
    val = oracle.values((entries, *trailing), torch.float64, indices.device)
    return sparse.spmatrix(indices, val, (rows, columns))


def dense(matrix):
    result = matrix.val.new_zeros(*matrix.shape, *matrix.val.shape[1:])
    for row, column, value in zip(*matrix.coo(), matrix.val, strict=True):
        result[row, column] += value
    return result


def stored(matrix):
    return set(map(tuple, matrix.indices().t().tolist()))


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32])
def test_worked_example(dtype):
    A = sparse.spmatrix(example(), torch.tensor([1, 1, 2], dtype=dtype), (4, 3))
    assert (A.sum().item(), A.sum().dim()) == (4, 0)
    assert A.sum(0).tolist() == [2, 0, 2]
    assert sparse.sum(A, 1).tolist() == [1, 3, 0, 0]
    assert sparse.smax(A, 0).tolist() == [1, 0, 2]
    assert sparse.smin(A, 1).tolist() == [1, 1, 0, 0]
    assert A.smean().item() == pytest.approx(4 / 3)
    assert sparse.smean(A, 1).tolist() == [1, 1.5, 0, 0]
    assert sparse.sprod(A, 1).tolist() == [1, 2, 0, 0]
    vectors = sparse.val_like(A, torch.tensor([[1, 2], [2, 1], [2, 2]], dtype=dtype))
    assert vectors.sprod(1).tolist() == [[1, 2], [4, 2], [0, 0], [0, 0]]


@settings(max_examples=60)
@given(rows=sizes, columns=sizes, entries=st.integers(0, 12), trailing=st.sampled_from([(), (3,)]))
def test_reductions(rows, columns, entries, trailing):
    A = random(rows, columns, entries, *trailing)
    groups = {None: (A.row * 0, 1), 0: (A.col, columns), 1: (A.row, rows)}
    for dim, (ids, size) in groups.items():
        for rtype, name in zip(
            ["sum", "smean", "smin", "smax", "sprod"], oracle.REDUCTIONS, strict=True
        ):
            expected = oracle.reduce_rows(A.val, ids, size, name)
            expected[ids.bincount(minlength=size) == 0] = 0
            assert_close(sparse.reduce(A, dim, rtype), expected[0] if dim is None else expected)
        if dim is not None:
            for group in range(size):
                assert_close(
                    sparse.softmax(A, dim).val[ids == group], A.val[ids == group].softmax(0)
                )


@settings(max_examples=60)
@given(rows=sizes, columns=sizes, entries=st.integers(0, 12), trailing=st.sampled_from([(), (2,)]))
def test_arithmetic(rows, columns, entries, trailing):
    A, B = random(rows, columns, entries, *trailing), random(rows, columns, 7, *trailing)
    assert_close(A.to_dense(), dense(A))
    assert_close(dense(A.T), dense(A).transpose(0, 1))
    assert A.has_duplicate() == (len(stored(A)) < entries)
    assert A.coalesce().indices().t().tolist() == sorted(map(list, stored(A)))
    for op, places in (
        (operator.add, set.union),
        (operator.sub, set.union),
        (operator.mul, set.intersection),
    ):
        for other in B, A, sparse.val_like(A, A.val + 1):
            assert_close(dense(op(A, other)), op(dense(A), dense(other)))
            assert stored(op(A, other)) == places(stored(A), stored(other))
    assert_close(dense(np.float64(2) * -A / torch.tensor(4)), dense(A) / -2)
    assert_close(dense(A.coalesce() ** 2), dense(A) ** 2)
    fours = sparse.val_like(A.coalesce(), torch.full_like(A.coalesce().val, 4))
    assert_close(dense(A / fours), dense(A) / 4)


@settings(max_examples=60)
@given(rows=sizes, inner=sizes, columns=sizes, entries=st.integers(0, 12))
def test_products(rows, inner, columns, entries):
    A, B = random(rows, inner, entries), random(inner, columns, 6)
    X, Y = torch.randn(columns, inner).double().t(), torch.randn(rows, columns).double()
    assert_close(sparse.spmm(A, X), dense(A) @ X)
    assert_close(A @ X[:, 0], dense(A) @ X[:, 0])
    assert_close(Y.t() @ A, Y.t() @ dense(A))
    assert_close(dense(A @ B), dense(A) @ dense(B))
    assert_close(dense(sparse.sddmm(A, Y, X.t())), Y @ X.t() * dense(A))
    assert_close(dense(sparse.sddmm(A, Y[:, 0], X[:, 0])), Y[:, :1] * X[:, 0] * dense(A))
    D = sparse.diag(torch.randn(min(inner, columns)).double(), (inner, columns))
    assert_close(dense(A @ D), dense(A) @ dense(D))
    assert_close(dense(D.T @ A.T), dense(D).t() @ dense(A).t())
    V, Z, W = (
        random(rows, inner, entries, 2),
        torch.randn(inner, 3, 2).double(),
        torch.randn(rows, 3, 2).double(),
    )
    assert_close(V @ Z, torch.einsum("ijd,jkd->ikd", dense(V), Z))
    expected = torch.einsum("ikd,jkd->ijd", W, Z) * dense(V)
    assert_close(dense(sparse.bsddmm(V, W, Z.transpose(0, 1))), expected)


def normalised(A, X):
    A = A + sparse.identity(A.shape, dtype=A.dtype)
    D = sparse.diag(A.sum(1)) ** -0.5
    return D @ A @ D @ X


def test_normalised_adjacency():
    A, X = random(5, 5, 9) ** 2, torch.randn(5, 3).double()
    loops = dense(A) + torch.eye(5)
    assert_close(normalised(A, X), loops / (loops.sum(1)[:, None] * loops.sum(1)).sqrt() @ X)


def test_gradients_reach_the_values():
    A, B = random(4, 4, 7), random(4, 4, 6)

    def function(a, b, X):
        left, right = sparse.val_like(A, a), sparse.val_like(B, b)
        matrices = (
            left @ right,
            left * right,
            left - right,
            left.softmax(0),
            sparse.sddmm(left, X, X.t()),
        )
        reduced = (
            left.reduce(dim, rtype) for dim in (None, 0, 1) for rtype in ("smax", "smean", "sprod")
        )
        return normalised(left, X), *reduced, *(matrix.to_dense() for matrix in matrices)

    inputs = [(torch.rand(shape).double() + 0.5).requires_grad_() for shape in (7, 6, (4, 2))]
    assert gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, inputs, fast_mode=True)


def test_a_huge_matrix_stays_sparse():
    size, val = 10**6, torch.tensor([1.0, 2, 3], requires_grad=True)
    A = sparse.spmatrix(torch.tensor([[0, 5, size - 1], [5, 9, 0]]), val, (size, size))
    ((A @ torch.arange(size).float()).sum() + (A @ A + A).sum()).backward()
    assert val.grad.tolist() == [5 + 1 + 2 + 3, 9 + 1 + 1, 0 + 1 + 1]
    far = sparse.spmatrix(torch.tensor([[2**40, 1, 2**40], [2**41, 3, 2**41]]))
    assert (far @ far.T).val.tolist() == [1, 4]


def test_compile():
    def step(A, val, X):
        A = sparse.val_like(A, val).softmax()
        return (
            sparse.spmm(sparse.matmul(sparse.diag(A.sum(0)), A.T), X)
            * sparse.sddmm(A, X, X.t()).smax()
        )

    arguments = random(4, 4, 9), torch.rand(9), torch.randn(4, 2)
    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    assert_close(compiled(*arguments), step(*arguments))


@pytest.mark.parametrize("trailing", [(), (2,)])
def test_formats(trailing):
    A = random(4, 6, 15, *trailing)
    for make, (indptr, indices, order) in (sparse.from_csr, A.csr()), (sparse.from_csc, A.csc()):
        assert_close(dense(make(indptr, indices, A.val[order], A.shape)), dense(A))
    for layout in "coo", "csr", "csc":
        tensor = getattr(sparse, f"to_torch_sparse_{layout}")(A)
        assert tensor.layout == getattr(torch, f"sparse_{layout}")
        assert_close(tensor.to_dense(), dense(A))
        assert_close(dense(sparse.from_torch_sparse(tensor)), dense(A))
    buffer = io.BytesIO()
    torch.save(A, buffer)
    buffer.seek(0)
    for loaded in torch.load(buffer, weights_only=True), copy.deepcopy(A):
        assert_close(dense(loaded), dense(A))


def test_scipy(device):
    matrix = scipy.sparse.random(4, 7, 0.4, "csr", random_state=1)
    assert (dense(sparse.from_scipy(matrix).to(device)).cpu().numpy() == matrix.toarray()).all()
    assert (sparse.to_scipy(sparse.from_scipy(matrix)).toarray() == matrix.toarray()).all()


@pytest.mark.parametrize("dtype", [bool, np.uint16, np.uint32])
def test_scipy_dtypes_that_the_kernels_lack(dtype):
    matrix = scipy.sparse.csr_array(np.ones((1, 300), dtype=dtype))
    assert sparse.from_scipy(matrix).sum(1).tolist() == [300]


def test_the_total_of_small_integers_does_not_wrap():
    A = sparse.spmatrix(example(), torch.full((3,), 100, dtype=torch.int8))
    assert (A.sum().item(), A.sprod().item()) == (300, 10**6)


def test_compressed_forms_under_a_transform():
    def function(val):
        indptr, columns, order = sparse.spmatrix(example().flip(1), val, (3, 3)).csr()
        assert (indptr.tolist(), columns.tolist()) == ([0, 1, 3, 3], [0, 2, 0])
        return val[order] @ torch.tensor([1.0, 2, 3])

    assert torch.func.grad(function)(torch.ones(3)).tolist() == [2, 3, 1]


def test_a_pyg_edge_index():
    from torch_geometric import EdgeIndex

    A = sparse.spmatrix(EdgeIndex(example()))
    assert (A.csr()[0].tolist(), type(A.row)) == ([0, 1, 3], torch.Tensor)


def test_writing_to_coordinates_does_not_reach_the_matrix():
    indices = example()
    A = sparse.spmatrix(indices)
    for tensor in indices, A.row, A.col, *A.csr()[:2]:
        tensor.fill_(10**6)
    assert (A @ torch.ones(3)).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda A: sparse.spmatrix(example(), shape=(2, 2)), IndexError, r"indices\[1\] holds 2"),
        (lambda A: sparse.from_coo(-example()[0], example()[1]), IndexError, "row holds -1"),
        (lambda A: sparse.from_coo(example()[0], example()[1, :2]), ValueError, "col has shape"),
        (lambda A: sparse.spmatrix(example(), torch.ones(2)), ValueError, "val has 2 rows"),
        (lambda A: sparse.spmatrix(example(), shape=3), ValueError, "shape is 3"),
        (lambda A: sparse.from_csr(torch.tensor([0, 2]), example()[1]), ValueError, "0 to 3"),
        (
            lambda A: sparse.from_csr(torch.tensor([0, 2, 1, 3]), example()[1]),
            ValueError,
            "not sorted",
        ),
        (lambda A: A.sum(2), IndexError, "dim is 2"),
        (lambda A: A.reduce(0, "max"), ValueError, "expected one of sum, smax"),
        (lambda A: A @ torch.ones(2, 2), ValueError, "X has 2 rows; expected 3"),
        (lambda A: A @ A, ValueError, "expected 3 rows"),
        (lambda A: A + A.T, ValueError, "B has shape"),
        (lambda A: A + 1, TypeError, "unsupported operand"),
        (lambda A: A / sparse.identity((2, 3)), ValueError, "other coordinates"),
        (lambda A: sparse.sddmm(A, torch.ones(2, 4), torch.ones(3, 4)), ValueError, "X2"),
        (lambda A: sparse.to_scipy(sparse.identity((2, 2), 3)), ValueError, "spmat has values"),
        (lambda A: sparse.spmatrix(example() << 40).to_dense(), ValueError, "too large"),
        (lambda A: sparse.sum(torch.ones(2)), TypeError, "expected a SparseMatrix"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(sparse.spmatrix(example()))
