"""Voxels, matchings, parts and splines."""

import math
from collections import Counter

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.interpolate import BSpline
from torch_geometric.utils import grid, to_undirected

import gnnreduce as gr
from gnnreduce._core.primitives import splines
from gnnreduce._sampling.partition import metis
from gnnreduce.ops._splines import spline_basis, spline_weighting


def test_voxels_equal_a_loop(device):
    torch.manual_seed(0)
    pos, size = torch.randint(-20, 40, (200, 3)) / 4, torch.tensor([2, 0.75, 5])
    for start, end in (None, None), (torch.tensor([-5.0, 0, -9]), torch.tensor([20.0, 7, 3])):
        low, high = (pos.amin(0), pos.amax(0)) if start is None else (start, end)
        counts = ((high - low) // size + 1).long().tolist()
        cells = ((pos - low) // size).long().T.numpy()
        expected = np.ravel_multi_index(cells, counts, "clip", "F")
        assert gr.grid_cluster(pos.to(device), size, start, end).tolist() == expected.tolist()
    assert gr.grid_cluster(pos[:0], size).shape == (0,)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_graclus_gives_a_maximal_matching(device, seed, is_weighted):
    torch.manual_seed(seed)
    edge_index = to_undirected(torch.randint(30, (2, 40))).flip(1).to(device)
    weight = torch.rand(edge_index.shape[1], device=device) if is_weighted else None
    clusters = gr.graclus_cluster(*edge_index, weight, 32).tolist()
    edges, sizes = edge_index.T.tolist(), Counter(clusters)
    assert len(clusters) == 32 and max(sizes.values()) == 2
    for node, cluster in enumerate(clusters):
        assert cluster == node or (cluster == clusters[cluster] < node and [node, cluster] in edges)
    assert not any(a != b and sizes[clusters[a]] == sizes[clusters[b]] == 1 for a, b in edges)


def test_graclus_takes_the_heaviest_edge_or_any():
    ring = torch.tensor([[0, 1, 2, 3, 1, 2, 3, 0], [1, 2, 3, 0, 0, 1, 2, 3]])
    weight = torch.tensor([1, 5, 1, 5] * 2)
    torch.manual_seed(0)
    assert all(gr.graclus_cluster(*ring, weight).tolist() == [0, 1, 1, 0] for _ in range(20))
    counts = Counter(tuple(gr.graclus_cluster(*ring).tolist()) for _ in range(400))
    assert set(counts) == {(0, 0, 2, 2), (0, 1, 1, 0)}
    assert stats.chisquare(list(counts.values())).pvalue > 1e-4


def compressed(edge_index, nodes):
    row, col = edge_index[:, edge_index[0].argsort(stable=True)]
    return torch.searchsorted(row.contiguous(), torch.arange(nodes + 1)), col


@pytest.mark.parametrize("recursive", [False, True])
def test_metis_cuts_a_grid_evenly_even_with_loops_and_one_direction(recursive):
    edge_index = torch.randperm(400)[grid(20, 20)[0]]
    edge_index = edge_index[:, edge_index[0] <= edge_index[1]]
    parts = metis(*compressed(edge_index, 400), 4, recursive=recursive)
    assert all(95 <= size <= 105 for size in parts.bincount().tolist())
    assert (parts[edge_index[0]] != parts[edge_index[1]]).float().mean() < 0.1


def test_metis_follows_weights_and_takes_odd_graphs():
    ring = torch.stack([torch.arange(8), torch.arange(1, 9) % 8])
    parts = metis(*compressed(ring, 8), 2, None, torch.tensor([9, 1, 9, 9] * 2), True)
    assert (parts[ring[0]] != parts[ring[1]]).nonzero()[:, 0].tolist() == [1, 5]
    weight = torch.tensor([3, 3, 1, 1, 1, 1, 1, 1])
    parts = metis(*compressed(ring, 8), 2, weight, recursive=True)
    assert parts.bincount(weight).tolist() == [6, 6]
    path = torch.randperm(200).unfold(0, 2, 1).T
    parts = metis(*compressed(path, 200), 120, recursive=True)
    assert (parts[path[0]] == parts[path[1]]).sum() >= 70
    assert metis(*compressed(ring, 8), 20).unique().numel() == 8
    assert metis(*compressed(ring[:, :0], 8), 2).bincount().tolist() == [4, 4]


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_the_basis_is_scipys(device, degree):
    torch.manual_seed(0)
    pseudo = torch.cat([torch.rand(30, 3), torch.zeros(1, 3), torch.ones(1, 3)]).double()
    sizes, is_open = torch.tensor([5, 4, 6]), torch.tensor([1, 0, 1], dtype=torch.uint8)
    basis, index = spline_basis(*(t.to(device) for t in (pseudo, sizes, is_open)), degree)
    bump, axes = BSpline.basis_element(range(degree + 2), False), []
    for column, size, has_ends in zip(pseudo.T.numpy(), sizes.tolist(), is_open, strict=True):
        places = column[:, None] * (size - degree * int(has_ends)) + degree - np.arange(size)
        axes.append(np.nan_to_num(bump(places if has_ends else places % size)))
    dense = basis.new_zeros(32, 120).scatter_add_(1, index, basis)
    assert np.allclose(dense.cpu(), np.einsum("ea,eb,ec->ecba", *axes).reshape(32, 120))


def spline_inputs(is_spline, device="cpu", edges=9):
    torch.manual_seed(0)
    shapes = (edges, 3), (12, 3, 2), (edges, 2)
    inputs = [torch.rand(shape).to(device, torch.float64).requires_grad_() for shape in shapes]
    grid, any_index = torch.tensor([[3, 4], [1, 0]]).to(device), torch.randint(12, (edges, 9))

    def through(weighting):
        def call(x, weight, pseudo):
            basis, index = spline_basis(pseudo, *grid, 2)
            return weighting(x, weight, basis, index if is_spline else any_index.to(device))

        return call

    def plain(x, weight, basis, index):
        return torch.einsum("ei,esio,es->eo", x, weight[index], basis)

    return inputs, through(spline_weighting), through(plain)


@pytest.mark.parametrize("is_spline", [True, False])
def test_spline_weighting_and_its_derivatives(device, is_spline):
    inputs, ours, plain = spline_inputs(is_spline, device)
    torch.testing.assert_close(ours(*inputs), plain(*inputs))
    assert torch.autograd.gradcheck(ours, inputs, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(ours, inputs, fast_mode=True)


def test_spline_weighting_in_many_steps(monkeypatch):
    monkeypatch.setitem(splines._STEP_NUMBERS, "cpu", 0)
    inputs, ours, plain = spline_inputs(True, edges=700)
    found = (torch.autograd.grad(f(*inputs).square().sum(), inputs) for f in (ours, plain))
    torch.testing.assert_close(*found)


def test_spline_weighting_under_transforms_and_with_no_edges():
    inputs, ours, plain = spline_inputs(True)
    found, expected = (torch.func.jacrev(f, (0, 1, 2))(*inputs) for f in (ours, plain))
    torch.testing.assert_close(found, expected)
    inputs, ours, _ = spline_inputs(True, edges=0)
    assert not torch.autograd.grad(ours(*inputs).sum(), inputs[1])[0].any()


ONE, PAIR = torch.ones(1), torch.tensor([0, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gr.grid_cluster(ONE * math.nan, ONE), "pos holds nan"),
        (lambda: gr.grid_cluster(ONE, ONE * 0), "expected positive sizes"),
        (lambda: gr.grid_cluster(ONE, PAIR), "size has 2 values; expected 1"),
        (lambda: gr.grid_cluster(ONE, ONE, ONE, -ONE), "expected it at or past start"),
        (lambda: gr.grid_cluster(torch.eye(3), ONE.expand(3) * 1e-8), r"over 2\*\*63 voxels"),
        (lambda: gr.graclus_cluster(PAIR, PAIR + 1, num_nodes=2), "col holds 2"),
        (lambda: gr.graclus_cluster(PAIR, PAIR, ONE), r"weight has shape \(1,\)"),
        (lambda: gr.graclus_cluster(PAIR, PAIR[:1]), "row and col have shapes"),
        (lambda: metis(PAIR * 3, PAIR, 2), r"rowptr is \[0 3\]"),
        (lambda: metis(PAIR * 2, PAIR, 2), "col holds 1"),
        (lambda: metis(PAIR, PAIR[:1], 0), "num_partitions is 0"),
        (lambda: metis(PAIR, PAIR[:1], 2, ONE / 2), "only whole weights"),
        (lambda: spline_basis(ONE[None], PAIR[1:], PAIR[1:], 4), "degree is 4"),
        (lambda: spline_basis(ONE[None], PAIR, PAIR), "have shapes"),
        (
            lambda: spline_weighting(ONE[None], ONE[None, None], ONE[None], PAIR[None, 1:]),
            "weight_index holds 1",
        ),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()
