"""Random walks, against node2vec's probabilities."""

import pytest
import torch
from scipy import stats

import gnnreduce as gr
from gnnreduce._sampling import graclus_cluster, walks


@pytest.mark.parametrize(
    ("p", "q"), [(1, 1), (0.25, 1), (4, 0.5), (0.5, 3), (2e3, 1e3), (1e9, 1e9)]
)
@pytest.mark.parametrize(("nodes", "is_sorted"), [(7, True), (70, True), (70, False)])
def test_the_second_step_has_node2vecs_law(p, q, nodes, is_sorted):
    torch.manual_seed(0)
    adjacent = torch.rand(nodes, nodes) < 0.6
    adjacent[0, 1] = adjacent[1, 0] = True
    if q > 100:  # Then nearly every proposal is refused.
        adjacent[1, 2:] &= ~adjacent[0, 2:]
        adjacent[1, 1], adjacent[1, -1], adjacent[0, -1] = False, True, False
        adjacent[0, 0] = False
    edges = adjacent.nonzero()
    edges = edges[torch.randperm(len(edges))].T
    start = torch.zeros(nodes * 1500, dtype=torch.long)
    steps = gr.random_walk(*edges, start, 2, p, q, coalesced=is_sorted)
    assert adjacent[steps[:, :-1], steps[:, 1:]].all()
    assert stats.chisquare(steps[:, 1].bincount(minlength=nodes)[adjacent[0]]).pvalue > 1e-4
    weights = torch.where(adjacent[0], 1, 1 / q).double()
    weights[0] = 1 / p
    counts = steps[steps[:, 1] == 1, 2].bincount(minlength=nodes)[adjacent[1]]
    expected = weights[adjacent[1]] / weights[adjacent[1]].sum() * counts.sum()
    assert stats.chisquare(counts, expected).pvalue > 1e-4


@pytest.mark.parametrize(("p", "q"), [(1e-3, 1e3), (1, 1e3), (1e-3, 1), (1e3, 300), (1e-2, 1e-1)])
@pytest.mark.parametrize("is_sorted", [True, False])
def test_a_step_from_a_hub_has_that_law_too(p, q, is_sorted):
    """Node 0 leads to the hub 1, and to two of the hub's 300 leaves. Some edges repeat."""
    torch.manual_seed(0)
    leaves = torch.cat([torch.arange(2, 302), torch.tensor([0, 0, 7])])
    row = torch.cat([torch.zeros(4, dtype=torch.long), torch.ones_like(leaves)])
    edges = torch.stack([row, torch.cat([torch.tensor([1, 7, 7, 90]), leaves])])
    edges = edges[:, torch.randperm(len(row))]
    steps = gr.random_walk(*edges, torch.zeros(80_000, dtype=torch.long), 2, p, q, is_sorted)
    weights = torch.tensor([2 / p, 2, 1, 149 / q, 149 / q], dtype=torch.float64)
    kinds = 3 + (torch.arange(302) > 152)
    kinds[[0, 7, 90]] = torch.arange(3)
    counts = kinds[steps[steps[:, 1] == 1, 2]].bincount(minlength=5)
    assert stats.chisquare(counts, weights / weights.sum() * counts.sum()).pvalue > 1e-4


@pytest.mark.parametrize("coalesced", [True, False])
def test_edge_ids_dead_ends_and_threads(device, set_threads, coalesced):
    torch.manual_seed(0)
    edges, start, found = torch.randint(500, (2, 900)), torch.arange(500).repeat(4), []
    for threads in 1, 3:
        set_threads(threads)
        torch.manual_seed(1)
        given = (values.to(device) for values in (*edges, start))
        found.append([t.cpu() for t in gr.random_walk(*given, 9, 2, 0.5, coalesced, None, True)])
    torch.testing.assert_close(*found)
    nodes, ids = found[0]
    edges = edges[:, (edges[0] * 500 + edges[1]).argsort()] if coalesced else edges
    ends, moved = torch.stack([nodes[:, :-1], nodes[:, 1:]]), ids >= 0
    assert torch.equal(ends[:, moved], edges[:, ids[moved]])
    assert torch.equal(moved, torch.isin(ends[0], edges[0])) and not moved.all()
    assert torch.equal(*ends[:, ~moved])


@pytest.mark.parametrize(
    ("rowptr", "col", "message"),
    [
        ([0, 1, 9], [1, 0], "rowptr is out of order at node 1"),
        ([-3, 1, 2], [1, 0], "rowptr is out of order at node 0"),
        ([0, 1, 2], [2, 2], "col holds 2; expected ids from 0 to 1"),
        ([0, 1, 2], [-1, -1], "col holds -1"),
        ([], [], "rowptr is empty"),
    ],
)
def test_bad_graphs_are_named(rowptr, col, message):
    graph = [torch.tensor(values, dtype=torch.long) for values in (rowptr, col)]
    with pytest.raises(RuntimeError, match=message):
        walks(*graph, torch.tensor([0]), 3, 2, 2)
    with pytest.raises(RuntimeError, match=message):
        for _ in range(30):  # A matching reads only the rows of nodes that are still free.
            graclus_cluster(*graph)


def test_bad_walks_are_named():
    ids = torch.tensor([0, 1])
    with pytest.raises(IndexError, match="start holds 1"):
        walks(ids, ids[:1], ids, 1)
    with pytest.raises(ValueError, match=r"q is 0\.0"):
        gr.random_walk(ids, ids, ids, 1, q=0)
