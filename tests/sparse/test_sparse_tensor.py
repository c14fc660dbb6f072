"""torch_sparse's stand-in against dense arithmetic."""

import copy

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from gnnreduce import sparse
from gnnreduce._backends import products
from gnnreduce._base import memory
from gnnreduce._sampling import ego_graphs
from gnnreduce.compat._stand_ins.torch_sparse import functions, index_value
from gnnreduce.compat._stand_ins.torch_sparse.tensor import SparseTensor

SHAPES = [(6, 9), (9, 4), (7, 7), (1, 5), (0, 3), (4, 0), (70, 90)]


def random_pair(rows, columns, *width):
    """A matrix from shuffled entries, and its dense form."""
    is_stored = torch.rand(rows, columns) < torch.rand(())
    row, col = is_stored.nonzero()[torch.randperm(int(is_stored.sum()))].T
    value = torch.rand(len(row), *width, dtype=torch.float64) + 1
    dense = value.new_zeros(rows, columns, *width).index_put_((row, col), value)
    return SparseTensor(row, None, col, value, (rows, columns)), dense


def check(matrix, dense):
    row, col, value = matrix.storage._row, matrix.storage._col, matrix.storage._value
    assert matrix.sizes() == list(dense.shape) and matrix.is_coalesced()
    stored = dense.abs().sum(2) if dense.dim() > 2 else dense
    assert torch.equal(torch.stack([row, col], 1), stored.nonzero())
    assert torch.equal(matrix.storage.rowcount(), stored.count_nonzero(1))
    assert torch.equal(matrix.storage.colcount(), stored.count_nonzero(0))
    assert_close(value, dense[row, col])
    assert_close(matrix.to_dense(), dense)


@pytest.mark.parametrize("width", [(), (2,)])
def test_seeded_calls_agree_with_dense_ones(default_device, width):
    torch.manual_seed(0)
    for rows, columns in SHAPES:
        (a, dense), (b, other) = (random_pair(rows, columns, *width) for _ in range(2))
        check(a, dense)
        check(a.t(), dense.transpose(0, 1))
        check(SparseTensor.from_dense(dense), dense)
        check(SparseTensor(None, *a.csr(), a.sparse_sizes()), dense)
        check(copy.deepcopy(a.fill_cache_()), dense)
        check(a + b, dense + other)
        check(a * b, dense * other)
        check(a[1:-1, 2:], dense[1:-1, 2:])
        check(a[::2], dense[::2])
        for dim, size in enumerate([rows, columns]):
            ids, mask = torch.randint(-size, size + (not size), (2 * size,)), torch.rand(size) < 0.5
            check(a.index_select(dim, ids), dense.index_select(dim, ids % max(size, 1)))
            check(a.masked_select(dim, mask), dense.index_select(dim, mask.nonzero()[:, 0]))
            check(functions.cat([a, b], dim), torch.cat([dense, other], dim))
            assert_close(a.sum(dim), dense.sum(dim))
            if size:
                assert_close(a.max(dim), dense.amax(dim))
            vector = torch.rand(size, dtype=torch.float64).unsqueeze(1 - dim) + 1
            check(vector * a, dense * vector.view(*vector.shape, *[1] * len(width)))
        for k in 0, 2, -3, 100:
            changed = dense.clone()
            check(a.remove_diag(k), changed.diagonal(k).zero_() is None or changed)
            changed.diagonal(k).fill_(5)
            check(a.fill_diag(5, k), changed)
        assert_close(a.get_diag(), dense.diagonal().movedim(-1, 0))
        size = max(rows, columns)
        square = dense.new_zeros(size, size, *width)
        square[:rows, :columns] = dense
        check(a.to_symmetric(), square + square.transpose(0, 1))
        assert a.to_symmetric().is_symmetric()


def test_products_agree_with_dense_ones(default_device, monkeypatch):
    monkeypatch.setattr(products, "_BLOCK_TERMS", 5000)
    torch.manual_seed(1)
    for rows, columns in SHAPES:
        (a, dense), (b, other) = random_pair(rows, columns), random_pair(columns, 80)
        check(a @ b, dense @ other)
        check(a.set_value(None) @ b, (dense > 0).double() @ other)
        assert not (a.set_value(None) @ b.set_value(None)).has_value()
        x = torch.rand(2, columns, 3, dtype=torch.float64)
        assert_close(a @ x, dense @ x)
        assert_close(a @ x[0, :, 0], dense @ x[0, :, 0])
        assert_close(a.matmul(x, "mean"), dense @ x / dense.count_nonzero(1).clamp(min=1)[:, None])
        index, value = torch.stack(a.coo()[:2]), a.coo()[2]
        assert_close(index_value.spmm(index, value, rows, columns, x), dense @ x)
        if columns:
            best, winner = functions.spmm_max(a, x[0])
            terms = (dense[:, :, None] * x[0]).max(1)
            assert_close(best, terms.values)
            assert_close(a.matmul(x[0], "max"), best)
            col = torch.cat([a.coo()[1], winner.new_zeros(1)])
            assert torch.equal(col[winner][best > 0], terms.indices[best > 0])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32])
def test_a_wide_product_with_repeats_in_each_dtype(dtype, set_threads):
    import scipy.sparse as sp

    torch.manual_seed(2)
    ends = torch.randint(300, (3, 20_000))
    columns, value = torch.randint(600_000, (200_000,)), torch.randint(1, 3, (200_000,))
    inner = torch.randint(30_000, (200_000,))
    a = SparseTensor(ends[0], None, ends[1], value[:20_000].to(dtype), (300, 30_000))
    b = SparseTensor(inner, None, columns, value.to(dtype), (30_000, 600_000))
    expected = sp.csr_array(a.long().to_scipy()) @ sp.csr_array(b.long().to_scipy())
    expected.sort_indices()
    for threads in 1, 3:
        set_threads(threads)
        rowptr, col, found = (a @ b).csr()
        assert (rowptr.numpy() == expected.indptr).all() and (col.numpy() == expected.indices).all()
        assert torch.equal(found, torch.from_numpy(expected.data).to(dtype))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_derivatives(default_device, monkeypatch):
    monkeypatch.setattr(products, "_BLOCK_TERMS", 20)
    torch.manual_seed(3)
    a, ids = SparseTensor.from_dense(torch.rand(5, 5).round()), torch.tensor([3, 0, 3])

    def function(value, vector, x):
        m = a.set_value(value)
        m = (m.t() * vector[:, None]).set_diag(vector) @ (m + m * m).to_symmetric()
        out = m[ids].matmul(x, "max") + m[:, ids].t().matmul(x, "mean")
        return out, m.sum(0), m.to_dense(), m.get_diag()

    shapes = (a.nnz(),), (5,), (5, 2)
    inputs = [torch.rand(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert gradcheck(function, inputs, fast_mode=True, check_forward_ad=True)
    assert gradgradcheck(function, inputs, fast_mode=True)
    loss = lambda *given: sum(each.sum() for each in function(*given))  # noqa: E731
    assert_close(torch.func.grad(loss)(*inputs), torch.autograd.grad(loss(*inputs), inputs)[0])


@pytest.mark.parametrize("reduce", ["min", "max", "mean"])
@pytest.mark.parametrize("has_values", [False, True])
def test_gradients_at_a_hub_with_repeated_entries(reduce, has_values, set_threads):
    torch.manual_seed(5)
    row, col = torch.randint(3000, (12_000,)), torch.randint(40, (12_000,)) % 20
    a = SparseTensor(row, None, col * (col > 9), None, (3000, 25))
    (row, col, _), value = a.coo(), torch.rand(12_000, dtype=torch.float64).requires_grad_()
    x, grad = torch.randn(25, 19).double().requires_grad_(), torch.randn(3000, 19).double()
    terms, inputs = x[col] * value[:, None] if has_values else x[col], (x, value)[: 1 + has_values]
    name, index = "mean" if reduce == "mean" else f"a{reduce}", row[:, None].expand_as(terms)
    dense = torch.zeros_like(grad).scatter_reduce(0, index, terms, name, include_self=False)
    expected, found = torch.autograd.grad(dense, inputs, grad), []
    for threads in 1, 3:
        set_threads(threads)
        out = a.set_value(value if has_values else None).matmul(x, reduce)
        found.append(torch.autograd.grad(out, inputs, grad))
    assert_close(found[0], expected)
    assert_close(*found, rtol=0, atol=0)
    constant = a.set_value(value.detach() if has_values else None).matmul(x, reduce)
    assert_close(torch.autograd.grad(constant, x, grad), expected[:1])


def test_rows_that_are_declared_sorted_keep_their_order():
    row, col, value = torch.tensor([[0, 0, 0, 1], [2, 0, 2, 1], [1, 2, 4, 8]])
    a = SparseTensor(row, None, col, value, is_sorted=True)
    assert a.coo()[1].tolist() == [2, 0, 2, 1] and not a.is_coalesced()
    assert a.coalesce().coo()[2].tolist() == [2, 5, 8]
    assert a.fill_diag(7).coalesce().to_dense().tolist() == [[7, 0, 5], [0, 7, 0]]
    assert a.to_dense().tolist() == [[2, 0, 4], [0, 8, 0]]
    late = SparseTensor(torch.tensor([1, 1]), None, torch.tensor([2, 0]), None, (3, 3), True)
    assert late.set_diag().to_dense().tolist() == [[1, 0, 0], [1, 1, 1], [0, 0, 1]]


def test_the_idioms_of_research_code():
    torch.manual_seed(0)
    a, dense = random_pair(7, 7)
    (row, col, value), ids = a.coo(), torch.tensor([1, 4, 5])
    check(a.saint_subgraph(ids)[0], dense[ids][:, ids])
    check(a.set_diag(3), dense.clone().fill_diagonal_(3))
    check(SparseTensor.from_edge_index([row, col], value, (7, 7)), dense)
    assert_close(index_value.transpose((row, col), value, 7, 7)[1], a.t().storage.value())
    SparseTensor.from_storage(a.storage).set_value_(None)
    check(a, dense)
    counts = a.fill_value(3).long()
    counts *= torch.full((7, 1), 0.5)
    check(counts, (dense > 0) * 1.5)
    wide = a.set_value(value[:, None]).mul_(torch.ones(7, 1, 2))
    assert_close(wide.to_torch_sparse_csc_tensor().to_dense(), torch.stack([dense] * 2, 2))


@pytest.mark.parametrize("of_value", [(), (1,), (4,), (4, 4), (2, 1, 4), (1, 4)])
@pytest.mark.parametrize("batch", [(), (4,), (1, 4)])
def test_spmm_of_an_index_broadcasts_its_values(of_value, batch):
    torch.manual_seed(0)
    index, x = torch.tensor([[2, 0, 2, 1], [1, 1, 0, 4]]), torch.rand(*batch, 5, 2)
    for value in torch.rand(of_value), torch.rand(of_value) < 0.5:
        dense = torch.zeros(*of_value[:-1], 3, 5)
        dense[..., index[0], index[1]] = value.float()
        assert_close(index_value.spmm(index, value, 3, 5, x), dense @ x)


def test_a_huge_shape_costs_nothing():
    index = torch.tensor([[2**40, 1, 2**40], [2**41, 3, 2**41]])
    found, value = index_value.coalesce(index, torch.ones(3), 2**42, 2**42)
    assert found.tolist() == [[1, 2**40], [3, 2**41]] and value.tolist() == [1, 2]


def test_a_write_to_the_ids_is_seen_and_checked():
    a, x = SparseTensor.eye(3), torch.arange(3.0)[:, None]
    assert (a @ x).flatten().tolist() == [0, 1, 2]
    a = SparseTensor(None, a.csr()[0], torch.arange(3), None, (3, 3))
    a.storage.col().data[0] = 2
    assert (a @ x).flatten().tolist() == [2, 1, 2]
    a.storage.col().data[0] = 10**9
    for call in lambda: a @ x, lambda: a @ a, a.t, lambda: a.saint_subgraph(torch.arange(3)):
        with pytest.raises(IndexError, match="1000000000"):
            call()


IDS, A = torch.tensor([1, 0]), SparseTensor.eye(2, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SparseTensor(IDS, None, IDS, None, (1, 2)), "row holds 1 at position 0"),
        (lambda: SparseTensor(IDS, None, -IDS, None, (2, 2), True, True), "col holds -1"),
        (lambda: SparseTensor(IDS, None, IDS, is_sorted=True), "row is declared sorted, but 0 at"),
        (lambda: SparseTensor(None, IDS, IDS), "rowptr is .1 0.; expected pointers that rise"),
        (lambda: SparseTensor(IDS, None, IDS[:1]), "row has 2 rows; expected 1"),
        (lambda: SparseTensor(IDS, None, IDS * 1.0), "col has dtype torch.float32"),
        (lambda: SparseTensor(col=IDS), "either row or rowptr"),
        (lambda: A.set_value(torch.ones(3)), "value has 3 rows; expected 2"),
        (lambda: A.set_value(IDS, "dense"), "layout is dense"),
        (lambda: A @ torch.ones(2, 4), r"other has shape \[2, 4\]; expected \[..., 3, width\]"),
        (lambda: A @ A, r"other has shape \[2, 3\]; expected 3 rows"),
        (lambda: A @ 2, "other is neither a tensor nor a SparseTensor"),
        (lambda: functions.matmul(A, [[1.0]] * 3), "other is neither"),
        (lambda: functions.matmul(torch.ones(2, 2), A), "src is not a SparseTensor"),
        (lambda: functions.cat([A, A.to_dense()], 0), "tensors must hold only SparseTensors"),
        (lambda: SparseTensor.from_edge_index((IDS, IDS[:1])), r"edge_index\[0\] has 2 rows"),
        (lambda: SparseTensor.from_edge_index(IDS), r"edge_index has shape \(2,\)"),
        (lambda: index_value.spmm((IDS, IDS), IDS[:, None], 2, 2, torch.eye(2)), "value has shape"),
        (lambda: A.set_value(torch.ones(2, 1)).set_diag(IDS), r"values has shape \(2,\)"),
        (lambda: A * torch.ones(3), r"expected \(2, 1\) or \(1, 3\)"),
        (lambda: A.mul_nnz(torch.ones(2, 1, 3)), "other has shape"),
        (lambda: A.matmul(torch.ones(3, 1), "most"), "reduce is 'most'"),
        (lambda: A[torch.tensor([0, 2])], "idx holds 2 at position 1"),
        (lambda: A[:, 3], "dim 1 has size 3"),
        (lambda: A[torch.ones(3, dtype=torch.bool)], r"mask has shape \(3,\); expected \(2,\)"),
        (lambda: A.narrow(0, 1, 2), "expected a range within 2"),
        (lambda: A.sum(2), "dim is 2"),
        (lambda: A.set_diag(torch.ones(3)), r"values has shape \(3,\); expected \(2,\)"),
        (lambda: A.sparse_resize((1, 3)), "row holds 1"),
        (lambda: A.sample_adj(torch.tensor([2]), 1), "subset holds 2"),
        (lambda: A.saint_subgraph(torch.tensor([5])), "holds 5"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()


def test_what_cannot_fit_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr(memory, "memory_of", lambda _: 3 * 10**9)
    leaves = torch.arange(200_000)
    star = SparseTensor(leaves, None, leaves * 0)
    matrix = sparse.from_coo(leaves, leaves * 0)
    for call, size in [
        (lambda: star @ star.t(), "about 40,000,000,000 entries, which take 800.0 GB"),
        (lambda: matrix @ matrix.T, "about 40,000,000,000 entries"),
        (lambda: star.t()[leaves * 0], "40,000,000,000 entries"),
        (lambda: star.to_symmetric().to_dense(), "40,000,000,000 elements"),
        (lambda: star.sample_adj(leaves, 10**4, True), "2,000,000,000 edges"),
        (
            lambda: ego_graphs(*star.to_symmetric().csr()[:2], leaves, 2, -1, False),
            "nodes and edges",
        ),
        (lambda: star.sample(10**4), "2,000,000,000 columns"),
        (lambda: star.random_walk(leaves, 10**4), "2,000,000,000 steps"),
    ]:
        with pytest.raises(MemoryError, match=size + ".*there are 3.0 GB"):
            call()


def test_many_terms_with_a_small_result_are_not_refused(monkeypatch):
    monkeypatch.setattr(memory, "ALWAYS_FITS", 0)
    monkeypatch.setattr(memory, "memory_of", lambda _: 10**6)
    blocks = functions.cat([SparseTensor.from_dense(torch.ones(50, 50))] * 10, (0, 1))
    assert torch.equal((blocks @ blocks).storage.value(), torch.full((25_000,), 50.0))


def test_one_large_ego_graph_does_not_refuse_its_batch(monkeypatch):
    monkeypatch.setattr(memory, "ALWAYS_FITS", 0)
    monkeypatch.setattr(memory, "memory_of", lambda _: 10**6)
    leaves = torch.arange(1000)
    star = SparseTensor(leaves * 0, None, leaves, None, (1000, 1000))
    assert len(ego_graphs(*star.csr()[:2], leaves, 1, -1, False)[1]) == 1000 + 999


def test_parts_and_bands():
    torch.manual_seed(4)
    order = torch.randperm(40)
    cliques = functions.cat([SparseTensor.from_dense(torch.rand(10, 10) + 1)] * 4, (0, 1))
    a = cliques.permute(order).to_symmetric()
    for options in {}, {"weighted": True}, {"balance_edge": True, "recursive": True}:
        parted, pointers, perm = a.partition(4, **options)
        assert pointers.tolist() == [0, 10, 20, 30, 40] and parted.bandwidth() == 9
        assert_close(parted.to_dense(), a.to_dense()[perm][:, perm])
    assert a.bandwidth() > 9 == a.reverse_cuthill_mckee()[0].bandwidth()
