"""Pooling that gives a smaller graph."""

import copy
import math
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from layers.cases import NODES, WIDTH, assert_same, awkward_edges, here, outcome
from torch_geometric import nn as pyg
from torch_geometric.data import Batch, Data

from gnnreduce import Graph, layers

pytestmark = pytest.mark.usefixtures("float64", "default_device")
BATCH = torch.tensor([0] * 5 + [2] * 6 + [3])  # Graph 1 has no nodes.
NO_EDGES = torch.zeros(2, 0, dtype=torch.long)
OPTIONS = [{}, {"ratio": 3}, {"ratio": 0.3, "multiplier": 2.0}, {"min_score": 0.15}]
OPTIONS += [{"nonlinearity": "sigmoid"}]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("name", ["TopKPooling", "SAGPooling"])
def test_selection_is_pygs(name, options):
    ours, theirs = (getattr(library, name)(WIDTH, **options) for library in (layers, pyg))
    ours.load_state_dict(theirs.state_dict())
    x, attn, attr = (torch.randn(rows, WIDTH, requires_grad=True) for rows in (NODES, NODES, 40))
    edges, shuffled = awkward_edges(), here(BATCH)[torch.randperm(NODES)]
    for args in (
        (x, edges, attr > 0),
        (x, edges, attr, here(BATCH)),
        (x, here(NO_EDGES), None, shuffled, attn),
    ):
        expected = outcome(theirs, args)
        for each in ours, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)):
            assert_same(outcome(each, args), expected)
        assert_same(outcome(ours, (x, Graph(args[1], NODES), *args[2:])), expected)


def test_scores_from_another_convolution():
    ours, theirs = (lib.SAGPooling(WIDTH, GNN=pyg.GCNConv, improved=True) for lib in (layers, pyg))
    ours.load_state_dict(theirs.state_dict())
    x, edges = torch.randn(NODES, WIDTH), awkward_edges()
    assert_same(ours(x, Graph(edges, NODES)), theirs(x, edges))


@pytest.mark.parametrize("name", ["TopKPooling", "SAGPooling"])
def test_equal_scores_keep_the_first_nodes(name):
    pool = getattr(layers, name)(2, ratio=3).float()
    assert pool(torch.ones(40, 2).float(), here(NO_EDGES))[4].tolist() == [0, 1, 2]


@pytest.mark.parametrize("options", OPTIONS[::3], ids=str)
@pytest.mark.parametrize("name", ["TopKPooling", "SAGPooling"])
def test_selection_from_no_nodes(name, options):
    pool = getattr(layers, name)(2, **options)
    out = pool(torch.ones(0, 2), here(NO_EDGES), torch.ones(0, 3), here(NO_EDGES)[0])
    assert [tuple(part.shape) for part in out] == [(0, 2), (2, 0), (0, 3), (0,), (0,), (0,)]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(-2, 2)), min_size=1, max_size=30))
def test_selection_against_a_loop(nodes):
    pool = layers.TopKPooling(1, ratio=0.5)
    pool.select.weight.data.fill_(1)
    batch, values = torch.tensor(nodes).t()
    expected = []
    for graph in range(4):
        own = [at for at, (owner, _) in enumerate(nodes) if owner == graph]
        expected += sorted(own, key=lambda at: -nodes[at][1])[: math.ceil(len(own) / 2)]
    assert pool(values.double()[:, None], here(NO_EDGES), batch=batch)[4].tolist() == expected


def test_a_hook_on_the_selection_runs():
    pool, seen = layers.TopKPooling(2), []
    pool.select.register_forward_hook(lambda *_: seen.append(True))
    pool(torch.randn(4, 2), here(NO_EDGES))
    assert seen


@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
@pytest.mark.parametrize("edges", [40, 0])
def test_clusters_are_pygs(name, edges):
    x, pos, attr = (torch.randn(rows, 3, requires_grad=True) for rows in (NODES, NODES, edges))
    batch = here(BATCH)
    cluster = torch.randint(3, (NODES,)) * 2 + batch * 6
    edge_index = awkward_edges()[:, :edges].contiguous()

    def run(library):
        def pooled(x, pos, attr):
            data = Batch(x=x, pos=pos, edge_index=edge_index, edge_attr=attr, batch=batch)
            rows = getattr(library, f"{name}_x")
            coarse = getattr(library, name)(cluster, data, lambda d: d.update({"x": d.x * 2}))
            parts = [coarse[key] for key in sorted(coarse.keys())]
            return parts, rows(cluster, x, batch), rows(cluster, x, batch, size=6)

        return outcome(None, (x, pos, attr), None, pooled)

    assert_same(run(layers), run(pyg))


def test_clusters_of_a_graph_with_only_edges_or_with_nothing():
    pooled = layers.max_pool(
        torch.tensor([5, 5, 1]), Data(edge_index=torch.tensor([[0, 1], [2, 2]]))
    )
    assert pooled.edge_index.tolist() == [[1], [0]]
    pooled = layers.avg_pool(here(NO_EDGES)[0], Data(torch.ones(0, 2), here(NO_EDGES)))
    assert (pooled.x.shape, pooled.edge_index.shape) == ((0, 2), (2, 0))
