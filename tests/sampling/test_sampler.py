"""The sampler, against plain Python and against the laws of chance."""

import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from torch_geometric.data import Data
from torch_geometric.nn import SAGEConv
from torch_geometric.utils import k_hop_subgraph

import gnnreduce
from gnnreduce._core.planning import cache
from gnnreduce._sampling.incoming import Incoming
from gnnreduce.datasets import NeighborLoader, block_model, load, power_law

# The seeds are fixed, so a correct sampler passes always; it would fail one seed in 10,000.
LEVEL = 1e-4


@st.composite
def requests(draw):
    nodes = draw(st.integers(1, 12))
    node = st.integers(0, nodes - 1)
    edges = draw(st.lists(st.tuples(node, node), max_size=60))
    if draw(st.booleans()):
        edges.sort(key=lambda edge: edge[1])
    dtype = draw(st.sampled_from([torch.int32, torch.int64]))
    edge_index = torch.tensor(edges, dtype=dtype).view(-1, 2).T
    edge_index = edge_index.contiguous() if draw(st.booleans()) else edge_index
    seeds = draw(st.lists(node, min_size=1, max_size=6))
    return Data(edge_index=edge_index, num_nodes=nodes), seeds


@settings(max_examples=300)
@given(
    requests(), st.lists(st.integers(-1, 5), max_size=4), st.booleans(), st.integers(0, 2**63 - 1)
)
def test_each_hop_draws_real_edges_of_the_nodes_that_it_reached(request, fanouts, replace, seed):
    data, seeds = request
    options = {"input_nodes": seeds, "batch_size": len(seeds), "replace": replace, "seed": seed}
    (batch,) = NeighborLoader(data, fanouts, **options)
    assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id].long())

    sources, targets = data.edge_index.tolist()
    drawn = list(zip(batch.edge_index[1].tolist(), batch.e_id.tolist(), strict=True))
    assert batch.edge_index[1].tolist() == sorted(batch.edge_index[1].tolist())
    rows, expanded, nodes_per_hop, edges_per_hop = list(seeds), 0, [len(seeds)], []
    for fanout in fanouts:
        known, edges = len(rows), 0
        for row in range(expanded, known):
            own = [edge for target, edge in drawn if target == row]
            degree = targets.count(rows[row])
            if replace and fanout >= 0:
                assert len(own) == (fanout if degree else 0)
            else:
                assert len(own) == len(set(own)) == (degree if fanout < 0 else min(fanout, degree))
            edges += len(own)
            for edge in own:
                rows += [sources[edge]] * (sources[edge] not in rows)
        expanded = known
        nodes_per_hop.append(len(rows) - known)
        edges_per_hop.append(edges)
    assert batch.n_id.tolist() == rows
    assert (batch.num_sampled_nodes, batch.num_sampled_edges) == (nodes_per_hop, edges_per_hop)
    assert len(drawn) == sum(edges_per_hop)


def draws_from_a_star(degree, fanout, replace, count, calls=1):
    """A row for each independent draw of the hub's neighbours."""
    leaves = torch.arange(degree)
    star = Incoming(torch.stack([leaves, torch.full_like(leaves, degree)]), degree + 1)
    hubs = torch.full((count,), degree)
    edges = [star.sample(hubs, [fanout], replace, seed).edges for seed in range(calls)]
    return torch.cat(edges).view(-1, fanout).numpy()


@pytest.mark.parametrize(("count", "calls"), [(30_000, 1), (1, 3_000)])
@pytest.mark.parametrize(("degree", "fanout"), [(2, 1), (7, 3), (6, 5)])
def test_every_subset_is_as_likely_across_rows_and_across_seeds(degree, fanout, count, calls):
    seen = Counter(map(frozenset, draws_from_a_star(degree, fanout, False, count, calls).tolist()))
    subsets = [*map(frozenset, itertools.combinations(range(degree), fanout))]
    assert set(seen) == set(subsets)
    assert stats.chisquare([seen[subset] for subset in subsets]).pvalue > LEVEL


def test_every_sequence_is_as_likely_with_replacement():
    sequences = draws_from_a_star(5, 3, True, 50_000) @ [25, 5, 1]
    assert stats.chisquare(np.bincount(sequences, minlength=125)).pvalue > LEVEL


@pytest.mark.parametrize("fanout", [15, 700])
def test_every_edge_of_a_hub_is_as_likely(fanout):
    degree, count = 1000, 3000
    draws = draws_from_a_star(degree, fanout, False, count)
    assert (np.diff(np.sort(draws), axis=1) > 0).all()
    share = fanout / degree
    scaled = (np.bincount(draws.ravel(), minlength=degree) - count * share) ** 2
    statistic = scaled.sum() / (count * share * (1 - share)) * (degree - 1) / degree
    assert LEVEL < stats.chi2.sf(statistic, degree - 1) < 1 - LEVEL


def test_neighbouring_rows_draw_independently():
    pairs = draws_from_a_star(8, 1, False, 60_000).reshape(-1, 2) @ [8, 1]
    assert stats.chisquare(np.bincount(pairs, minlength=64)).pvalue > LEVEL


@pytest.mark.parametrize("replace", [False, True])
def test_a_sample_is_the_same_at_any_thread_count(replace):
    incoming = Incoming(power_law(20_000, 300_000).edge_index, 20_000)
    before, samples = torch.get_num_threads(), []
    try:
        for threads in (1, 2, 5):
            torch.set_num_threads(threads)
            samples.append(incoming.sample(torch.arange(3000), [15, 10], replace, seed=3))
    finally:
        torch.set_num_threads(before)
    assert min(samples[0].edges_per_hop) > 30_000  # Enough for five threads.
    for other in samples[1:]:
        assert all(map(torch.equal, samples[0][:3], other[:3]))


def epoch_of(loader):
    return [(batch.n_id.tolist(), batch.e_id.tolist()) for batch in loader]


def test_a_seed_fixes_all_epochs_and_they_differ():
    data = block_model(200)
    first, again, other = (
        NeighborLoader(data, [3, 2], batch_size=64, shuffle=True, seed=seed) for seed in (1, 1, 2)
    )
    epochs = [epoch_of(first), epoch_of(first)]
    torch.manual_seed(99)
    assert [epoch_of(again), epoch_of(again)] == epochs
    assert epochs[0] != epochs[1] and epochs[0] != epoch_of(other)


def test_without_a_seed_the_batches_follow_torch():
    loader, epochs = NeighborLoader(block_model(200), [3], batch_size=64), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        epochs.append(epoch_of(loader))
    assert epochs[0] == epochs[1] != epochs[2]


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("as_mask", [False, True])
def test_an_epoch_visits_each_input_node_once(as_mask, drop_last):
    data = block_model(100)
    ids = data.train_mask.nonzero()[:, 0].flip(0)
    inputs = data.train_mask if as_mask else ids
    options = {"batch_size": 16, "shuffle": True, "drop_last": drop_last}
    loader = NeighborLoader(data, [2], input_nodes=inputs, **options)
    batches = list(loader)
    assert [batch.batch_size for batch in batches] == [16, 16, 16, 12][: 4 - drop_last]
    assert len(loader) == len(batches)
    visited = torch.cat([batch.n_id[: batch.batch_size] for batch in batches])
    assert len(visited.unique()) == len(visited) and data.train_mask[visited].all()
    positions = torch.cat([batch.input_id for batch in batches])
    assert torch.equal(positions if as_mask else ids[positions], visited)


def test_no_input_nodes_give_no_batches():
    assert list(NeighborLoader(load("karate"), [2], input_nodes=[])) == []


@pytest.mark.parametrize("layout", [torch.strided, torch.sparse_coo, torch.sparse_csr])
@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_a_batch_holds_the_sampled_rows_of_every_attribute(layout):
    data = block_model(50, num_features=50)
    x, data.feature_names = data.x, [f"f{i}" for i in range(50)]
    data.x = x if layout == torch.strided else x.to_sparse(layout=layout)
    data.edge_attr, data.age = torch.randn(data.num_edges, 2), np.arange(50) * 2
    batch = next(iter(NeighborLoader(data, [3, 2], batch_size=2, shuffle=True)))
    assert batch.num_nodes == len(batch.n_id) < 50 and batch.validate()
    assert torch.equal(batch.x.to_dense(), x[batch.n_id])
    assert torch.equal(batch.y, data.y[batch.n_id])
    assert torch.equal(batch.edge_attr, data.edge_attr[batch.e_id])
    assert batch.age.tolist() == (2 * batch.n_id).tolist()
    assert batch.node_ids == [data.node_ids[node] for node in batch.n_id]
    assert batch.feature_names == data.feature_names
    assert data.num_nodes == 50 and "n_id" not in data


def test_all_neighbours_give_the_k_hop_subgraph_and_the_whole_graph_s_output():
    data = block_model(300, degree=4)
    first, second = SAGEConv(16, 8), SAGEConv(8, 4)

    def model(graph):
        return second(first(graph.x, graph.edge_index).relu(), graph.edge_index)

    for batch in NeighborLoader(data, [-1, -1], batch_size=70, shuffle=True):
        seeds = batch.n_id[: batch.batch_size]
        nodes, _, _, kept = k_hop_subgraph(seeds, 2, data.edge_index, directed=True)
        assert torch.equal(batch.n_id.sort().values, nodes)
        assert torch.equal(batch.e_id.sort().values, kept.nonzero()[:, 0])
        torch.testing.assert_close(model(batch)[: batch.batch_size], model(data)[seeds])


def test_a_batch_comes_with_its_plan(monkeypatch):
    batch = next(iter(NeighborLoader(block_model(200), [5, 5], batch_size=8)))
    monkeypatch.setattr(cache, "build_sides", None)
    monkeypatch.setattr(type(gnnreduce._backends.CPU), "group", None)
    source, target = batch.edge_index
    expected = torch.zeros_like(batch.x).index_add_(0, target, batch.x[source])
    torch.testing.assert_close(gnnreduce.propagate(batch.x, batch.edge_index), expected)


PATH = torch.tensor([[0, 1], [1, 2]])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"data": PATH}, TypeError, "data is a Tensor"),
        ({"data": Data(edge_index=PATH, num_nodes=2)}, IndexError, "edge_index holds 2"),
        ({"data": Data(edge_index=PATH.flip(0), num_nodes=2)}, IndexError, "edge_index holds 2"),
        ({"data": Data(edge_index=-PATH, num_nodes=3)}, IndexError, "edge_index holds -2"),
        ({"data": Data(edge_index=PATH * 1.0, num_nodes=3)}, TypeError, "edge_index has dtype"),
        ({"data": Data(torch.ones(2, 1), PATH, num_nodes=3)}, ValueError, "data.x has 2 rows"),
        ({"num_neighbors": 5}, TypeError, "num_neighbors is 5"),
        ({"num_neighbors": [1.5]}, TypeError, "num_neighbors holds 1.5"),
        ({"num_neighbors": [-2]}, ValueError, "num_neighbors holds -2"),
        ({"num_neighbors": [2**40], "replace": True}, ValueError, "lower its size or its fan-out"),
        ({"batch_size": 0}, ValueError, "batch_size holds 0"),
        ({"seed": -1}, ValueError, "seed holds -1"),
        ({"input_nodes": [3]}, IndexError, "input_nodes holds 3"),
        ({"input_nodes": [-1]}, IndexError, "input_nodes holds -1"),
        ({"input_nodes": [0.5]}, TypeError, "input_nodes has dtype"),
        ({"input_nodes": "paper"}, TypeError, "input_nodes is 'paper'"),
        ({"input_nodes": [True, False]}, ValueError, r"input_nodes has shape \(2,\)"),
    ],
)
def test_a_bad_argument_is_named(options, error, message):
    arguments = {"data": Data(edge_index=PATH, num_nodes=3), "num_neighbors": [1], **options}
    with pytest.raises(error, match=message):
        list(NeighborLoader(**arguments))


@pytest.mark.parametrize("value", [-1, 3, 2**40])
def test_edges_that_change_under_the_loader_are_caught(value):
    data = Data(edge_index=PATH.clone(), num_nodes=3)
    loader = NeighborLoader(data, [1, 1])
    data.edge_index[0, 1] = value
    with pytest.raises(IndexError, match=f"edge_index holds {value}"):
        list(loader)


@pytest.mark.parametrize("indptr", [[0, 0, 1, 9], [0, 2, 1, 2], [0, -5, 1, 2]])
def test_the_kernel_checks_its_pointers(indptr):
    incoming = Incoming(PATH, 3)
    incoming.indptr = torch.tensor(indptr)
    with pytest.raises(IndexError, match="indptr is out of order"):
        incoming.sample(torch.arange(3), [1])
