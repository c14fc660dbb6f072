"""Induced subgraphs, and the distributions of torch_sparse's samplers."""

from collections import Counter
from itertools import combinations, permutations

import pytest
import torch
from scipy.stats import chisquare

from gnnreduce._sampling import Kind, Relation, draw_by_budget, ego_graphs, induce
from gnnreduce.compat._stand_ins.torch_sparse import samplers
from gnnreduce.compat._stand_ins.torch_sparse.tensor import SparseTensor


def csr(lists):
    sizes = torch.tensor([0, *map(len, lists)])
    return sizes.cumsum(0), torch.tensor([each for row in lists for each in row], dtype=torch.int64)


def random_graph(nodes, edges):
    torch.manual_seed(0)
    return SparseTensor.from_edge_index(torch.randint(nodes, (2, edges)), None, (nodes, nodes))


def assert_distributed(outcomes, chances):
    counts = Counter(outcomes)
    assert counts.keys() == chances.keys()
    expected = [chance * counts.total() for chance in chances.values()]
    assert chisquare([counts[key] for key in chances], expected).pvalue > 1e-3


def edges_between(graph, rows, columns):
    rowptr, col = (each.tolist() for each in graph)
    number = {node: at for at, node in enumerate(columns)}
    return [
        (at, number[col[e]], e)
        for at, node in enumerate(rows)
        for e in range(rowptr[node], rowptr[node + 1])
        if col[e] in number
    ]


def listed(subgraph):
    parts = subgraph.rows(), subgraph.columns, subgraph.positions
    return list(zip(*(each.tolist() for each in parts), strict=True))


@pytest.mark.parametrize("count", [0, 30, 2000])
@pytest.mark.parametrize("dtype", [torch.int64, torch.int32])
def test_an_induced_subgraph_has_every_edge_between_its_nodes(count, dtype, set_threads):
    set_threads(3)
    graph = [each.to(dtype) for each in random_graph(3000, 60_000).csr()[:2]]
    rows, columns = torch.randperm(3000)[:count], torch.randperm(3000)[:500]
    assert listed(induce(*graph, rows)) == edges_between(graph, rows.tolist(), rows.tolist())
    expected = edges_between(graph, rows.tolist(), columns.tolist())
    assert listed(induce(*graph, rows, columns)) == expected


def test_induced_neighbourhoods():
    graph = random_graph(200, 3000).csr()[:2]
    nodes, source, target, at = samplers._neighbor_sample(*graph, torch.arange(3), [3, 2], 0, False)
    found = list(zip(target.tolist(), source.tolist(), at.tolist(), strict=True))
    assert len(nodes) <= 30 and found == edges_between(graph, nodes.tolist(), nodes.tolist())


@pytest.mark.parametrize("replace", [False, True])
def test_sample_adj_is_uniform(replace):
    torch.manual_seed(0)
    rowptr, col = csr([[1, 2, 3, 4], [], [], [], []])
    a = SparseTensor(None, rowptr, col, col * 10)
    drawn, nodes = a.sample_adj(torch.zeros(3000, dtype=torch.int64), 2, replace)
    _, local, value = drawn.coo()
    assert torch.equal(value, nodes[local] * 10) and (local.view(-1, 2).diff() >= 0).all()
    pairs = dict.fromkeys(combinations(range(1, 5), 2), 1 / 8 if replace else 1 / 6)
    pairs |= {(node, node): 1 / 16 for node in range(1, 5) if replace}
    assert_distributed(map(tuple, nodes[local].view(-1, 2).sort().values.tolist()), pairs)
    assert_distributed(a.sample(2000)[0].tolist(), dict.fromkeys(range(1, 5), 1 / 4))


def test_graphsaint_walks_are_uniform():
    torch.manual_seed(0)
    a = SparseTensor(None, *csr([[1, 2], [0, 2, 3], [], [3]]))
    walks = a.random_walk(torch.zeros(3000, dtype=torch.int64), 2).tolist()
    chances = {(0, 1, 0): 1 / 6, (0, 1, 2): 1 / 6, (0, 1, 3): 1 / 6, (0, 2, 2): 1 / 2}
    assert_distributed(map(tuple, walks), chances)


def test_each_ego_graph_is_induced_and_the_same_on_any_threads(set_threads):
    graph, seeds, results = random_graph(500, 6000).csr()[:2], torch.randint(500, (100,)), []
    for threads in 1, 3:
        set_threads(threads)
        torch.manual_seed(1)
        edges, nodes, starts, roots = ego_graphs(*graph, seeds, 2, 4, False)
        results.append((listed(edges), nodes.tolist()))
    assert results[0] == results[1] and torch.equal(nodes[roots], seeds)
    expected = []
    for first, own in zip(starts.tolist(), nodes.split(starts.diff().tolist()), strict=False):
        assert own.tolist() == sorted(set(own.tolist())) and len(own) <= 21
        found = edges_between(graph, own.tolist(), own.tolist())
        expected += [(row + first, col + first, at) for row, col, at in found]
    assert listed(edges) == expected


def test_the_distribution_of_ego_graphs():
    torch.manual_seed(0)
    graph, seeds = csr([[1, 2], [3, 4, 5], [], [], [], []]), torch.zeros(3000, dtype=torch.int64)
    _, nodes, starts, _ = ego_graphs(*graph, seeds, 2, 1, False)
    chances = {(0, 2): 1 / 2} | {(0, 1, last): 1 / 6 for last in (3, 4, 5)}
    assert_distributed(
        (tuple(own.tolist()) for own in nodes.split(starts.diff().tolist())), chances
    )
    assert ego_graphs(*graph, seeds[:1], 9, -1, False)[1].tolist() == [0, 1, 2, 3, 4, 5]


def test_hgt_draws_by_squared_budgets():
    """Two papers have the authors 0 and 1, and 1, 2 and 3; the first also cites the second."""
    torch.manual_seed(0)
    relations = [Relation(1, 0, *csr([[0, 1], [1, 2, 3]]), []), Relation(0, 0, *csr([[1], []]), [])]
    weights = [budget**2 for budget in (1 / 2, 1 / 2 + 1 / 3, 1 / 3, 1 / 3)]
    total, outcomes = sum(weights), []
    for _ in range(3000):
        (papers, authors), graphs = draw_by_budget(
            [Kind(torch.arange(2)), Kind()], relations, [[5], [2]], 1
        )
        outcomes.append(tuple(authors.tolist()))
    assert papers.tolist() == [0, 1] and listed(graphs[1]) == [(0, 1, 0)]
    assert listed(graphs[0]) == edges_between(relations[0][2:4], [0, 1], authors.tolist())
    chances = {
        (a, b): weights[a] / total * weights[b] / (total - weights[a])
        for a, b in permutations(range(4), 2)
    }
    assert_distributed(outcomes, chances)


def test_hgt_takes_its_counts_at_each_hop():
    graph = random_graph(5000, 400_000).csr()[:2]
    (nodes,), (edges,) = draw_by_budget(
        [Kind(torch.arange(10))], [Relation(0, 0, *graph, [])], [[100, 0, 300]], 3
    )
    assert len(nodes.unique()) == len(nodes) == 410 and nodes[:10].tolist() == list(range(10))
    assert set(nodes[10:110].tolist()) <= set(graph[1][: graph[0][10]].tolist())
    assert set() < set(listed(edges)) < set(edges_between(graph, nodes.tolist(), nodes.tolist()))


def test_bad_graphs_are_refused():
    rowptr, col, seeds = *csr([[1], [7]]), torch.arange(2)
    for call in (
        lambda: induce(rowptr, col, seeds),
        lambda: induce(rowptr, col * 0, seeds * 7),
        lambda: ego_graphs(rowptr, col, seeds, 2, 2, False),
        lambda: ego_graphs(rowptr, col * 0, seeds * 7, 2, 2, False),
        lambda: draw_by_budget([Kind(seeds)], [Relation(0, 0, rowptr, col, [])], [[1]], 1),
    ):
        with pytest.raises(IndexError, match="holds 7; expected ids from 0 to 1"):
            call()
    with pytest.raises(IndexError, match="rowptr is out of order"):
        induce(rowptr * 9, col * 0, seeds)
