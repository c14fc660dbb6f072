"""`SparseMatrix`'s selections, samples and broadcasts."""

import pytest
import torch
from torch.testing import assert_close

from gnnreduce import sparse


def matrix():
    torch.manual_seed(0)
    indices = torch.stack([torch.randint(1, 6, (25,)), torch.randint(7, (25,))])
    return sparse.spmatrix(indices, torch.rand(25, requires_grad=True), (7, 9))


@pytest.mark.parametrize("dim", [0, 1])
def test_selections(default_device, dim):
    A, ids = matrix(), torch.tensor([5, 0, 5, 2])
    dense = A.to_dense()
    for found, rows in (A.index_select(dim, ids), ids), (A.range_select(dim, slice(2, 4)), [2, 3]):
        expected = dense.index_select(dim, torch.as_tensor(rows))
        assert_close(found.to_dense(), expected)
        outs = found.sum(), expected.sum()
        assert_close(*(torch.autograd.grad(out, A.val, retain_graph=True) for out in outs))
    assert_close(A.sample(dim, -1, ids).to_dense(), dense.index_select(dim, ids))
    used = dense.sum(1 - dim).nonzero()[:, 0].tolist()
    for leading in [], [6, 3]:
        small, old = A.compact(dim, torch.tensor(leading) if leading else None)
        assert old.tolist() == leading + [each for each in used if each not in leading]
        assert_close(small.to_dense(), dense.index_select(dim, old))


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("bias", [False, True])
def test_the_distribution_of_a_sample(dim, bias):
    torch.manual_seed(1)
    weights, ids = torch.tensor([4.0, 1, 3, 2]), torch.ones(4000, dtype=torch.int64)
    A = sparse.from_coo(ids[:4], torch.tensor([3, 0, 2, 1]), weights)
    drawn = (A.T if dim else A).sample(dim, 2, ids, True, bias)
    drawn = drawn.T if dim else drawn
    assert drawn.shape == (4000, 4) and torch.equal(drawn.val, drawn.col + 1.0)
    expected = torch.arange(1, 5) / 10 if bias else torch.full((4,), 0.25)
    assert_close(drawn.col.bincount() / 8000, expected, atol=0.02, rtol=0)
    assert A.sample(0, 3).nnz == 3 and not A.sample(0, 3, ids).has_duplicate()


def test_broadcasts(default_device):
    A = matrix()
    vectors = sparse.val_like(A, torch.rand(25, 2))
    for v, ids in (torch.rand(9), A.col), (torch.rand(1, 9), A.col), (torch.rand(7, 1), A.row):
        for name in "add", "sub", "mul", "div":
            ours, theirs = getattr(sparse, f"sp_{name}_v"), getattr(torch, name)
            assert_close(ours(A, v).val, theirs(A.val, v.flatten()[ids]))
            assert_close(ours(vectors, v).val, theirs(vectors.val, v.flatten()[ids, None]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda A: A.index_select(0, torch.tensor([7])), "index holds 7"),
        (lambda A: A.index_select(2, torch.tensor([0])), "dim is 2"),
        (lambda A: A.range_select(0, 3), "index is a int; expected a slice"),
        (lambda A: A.sample(0, -2), "fanout is -2"),
        (lambda A: A.compact(0, torch.tensor([1, 1])), "leading_indices repeats"),
        (lambda A: sparse.sp_add_v(A, torch.ones(7)), r"v has shape \(7,\); expected \(9,\)"),
        (lambda A: sparse.sp_broadcast_v(A, torch.ones(9), "pow"), "op is 'pow'"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(RuntimeError, match=message):
        call(matrix())
