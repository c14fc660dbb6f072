"""Periodic graphs and triplets, against plain loops."""

import itertools
import math

import numpy as np
import pytest
import torch

import gnnreduce as gr
from gnnreduce._backends.composed.backend import COMPOSED


def by_loop(pos, r, cell, pbc):
    """Each (source, target, shift), from a range of shifts that is surely wide enough."""
    dual = np.linalg.inv(cell)
    spans = np.ptp(pos @ dual, axis=0) + r * np.linalg.norm(dual, axis=0)
    ranges = [range(-n, n + 1) for n in np.ceil(spans).astype(int) * pbc]
    found = set()
    for shift in itertools.product(*ranges):
        near = np.linalg.norm(pos[:, None] + np.array(shift) @ cell - pos, axis=2) < r
        found |= {
            (i, j, *shift) for i, j in zip(*near.nonzero(), strict=True) if i != j or any(shift)
        }
    return found


def listed(edge_index, shifts):
    return [tuple(row) for row in torch.cat([edge_index.T, shifts.long()], 1).tolist()]


@pytest.mark.parametrize("seed", range(12))
def test_a_batch_of_cells_equals_a_loop(device, seed):
    rng, r = np.random.default_rng(seed), 1.3
    sizes, pbc = rng.choice([0, 1, 3, 12, 90], 3), rng.random((3, 3)) < 0.75
    sides = rng.uniform(0.7, 1.3, (3, 3, 1)) * np.cbrt(sizes / 2 + 0.5)[:, None, None]
    cells = (np.eye(3) + rng.uniform(-0.3, 0.3, (3, 3, 3))) * sides
    clouds = [rng.uniform(-1, 2, (size, 3)) @ cell for size, cell in zip(sizes, cells, strict=True)]
    expected, first = set(), 0
    for cloud, cell, axes in zip(clouds, cells, pbc, strict=True):
        own = by_loop(cloud, r, cell, axes) if len(cloud) else ()
        expected |= {(i + first, j + first, *shift) for i, j, *shift in own}
        first += len(cloud)

    # An axis that does not repeat needs no vector.
    given = np.concatenate(clouds), cells * pbc[..., None], pbc, np.repeat(range(3), sizes)
    pos, cells, pbc, batch = (torch.from_numpy(values).to(device) for values in given)
    edge_index, shifts = gr.periodic_radius_graph(pos, r, cells, pbc, batch)
    assert sorted(listed(edge_index, shifts)) == sorted(expected)
    source, target = edge_index
    vectors = pos[source] + (shifts[:, None] @ cells[batch[target]])[:, 0] - pos[target]
    assert ((vectors.norm(dim=1) + 2 * r * target).diff() > -1e-12).all()
    joined = gr.periodic_radius_graph(pos, r, cells.flatten(0, 1), pbc.flatten(), batch)
    assert listed(*joined) == listed(edge_index, shifts)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("shells", [1, 2**0.5, 3**0.5, 2])
def test_a_shell_at_the_radius_leaves_each_edge_its_reverse(dtype, shells):
    side = 3.567
    pos = torch.cartesian_prod(*[torch.arange(4, dtype=dtype)] * 3) * side + 0.1
    edges = listed(
        *gr.periodic_radius_graph(pos, side * shells, torch.eye(3, dtype=dtype) * 4 * side)
    )
    assert set(edges) == {(j, i, -a, -b, -c) for i, j, a, b, c in edges}
    if dtype == torch.float64:
        assert len(edges) == 64 * {1: 0, 2: 6, 3: 18, 4: 26}[round(shells**2)]


def test_one_cell_serves_a_batch_and_shifts_suit_it():
    pos, cell = torch.rand(2, 3, requires_grad=True), torch.eye(3, requires_grad=True)
    edge_index, shifts = gr.periodic_radius_graph(pos, 1.1, cell, (1, 0, 0), torch.arange(2))
    assert edge_index.tolist() == [[0, 0, 1, 1]] * 2
    assert (shifts @ cell).tolist() == [[-1, 0, 0], [1, 0, 0]] * 2 and not shifts.requires_grad


@pytest.mark.parametrize("is_periodic", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_triplets_equal_a_loop(device, seed, is_periodic):
    torch.manual_seed(seed)
    edge_index, shifts = torch.randint(6, (2, 15 * seed)), torch.randint(-1, 2, (15 * seed, 2))
    shifts, edges = shifts * is_periodic, list(enumerate(edge_index.T.tolist()))
    expected = [
        [first, second]
        for second, (j, i) in edges
        for first, (k, end) in edges
        if end == j and (k != i or (shifts[first] + shifts[second]).any())
    ]
    found = gr.triplets(edge_index.to(device), None, shifts.to(device) if is_periodic else None)
    assert torch.stack(found, 1).tolist() == expected


def test_triplets_are_the_same_on_any_threads(set_threads):
    torch.manual_seed(0)
    edge_index, shifts = gr.periodic_radius_graph(torch.rand(400, 3), 0.25, torch.eye(3))
    expected = COMPOSED.triplets(edge_index, 400, shifts)
    for threads in 1, 3:
        set_threads(threads)
        torch.testing.assert_close(gr.triplets(edge_index.int(), 400, shifts), expected)


POS, CELL = torch.rand(2, 3), torch.eye(3)
FLAT = torch.tensor([[0.1, 0.2, 0.3], [0.4, 0.5, 0.6], [0.7, 0.8, 0.9]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((POS, 1, FLAT), "cell is singular for graph 0"),
        ((POS, 1, torch.stack([CELL, 0 * CELL]), True, torch.arange(2)), "singular for graph 1"),
        ((POS, 1, CELL / 0), "cell holds inf"),
        ((POS * math.nan, 1, CELL), "pos holds nan"),
        ((POS, math.inf, CELL), "r is inf"),
        ((POS, 1, CELL * 1e-10), "images of the atoms"),
        ((POS + 1e20, 1, CELL), "more cells than the dtype of cell can count"),
        ((POS, 1, CELL[0]), r"cell has shape \(3,\)"),
        ((POS, 1, CELL, [True, False]), r"pbc has shape \(2,\)"),
        ((POS, 1, CELL.expand(2, 3, 3)), "for 2 graphs, but batch is None"),
        ((POS, 1, CELL.expand(2, 3, 3), True, torch.tensor([0, 2])), "batch holds 2"),
        ((POS, 1, CELL, True, torch.tensor([1, 0])), "batch is not sorted"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(RuntimeError, match=message):
        gr.periodic_radius_graph(*arguments)


def test_bad_triplets_are_named():
    with pytest.raises(IndexError, match="edge_index holds 3"):
        gr.triplets(torch.tensor([[0], [3]]), 3)
    with pytest.raises(ValueError, match="expected a row for each of 1 edges"):
        gr.triplets(torch.tensor([[0], [3]]), shifts=torch.zeros(2, 3))
