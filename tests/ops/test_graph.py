"""Graph, its conversions and its saved form, and the cache behind a raw edge_index."""

import copy
import gc
import io
import pickle
import weakref

import networkx as nx
import pytest
import scipy.sparse
import torch
from oracle import assert_close

import gnnreduce as gr
from gnnreduce._core.planning import cache


def summed(x, edge_index):
    return torch.zeros_like(x).index_add(0, edge_index[1], x[edge_index[0]])


WRITES = {
    "in place": lambda t: t[1, 617].fill_(0),
    "through data": lambda t: t.data[1, 617].fill_(0),
    "through numpy": lambda t: t.numpy().__setitem__((0, 617), 0),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_changed_edge_index_is_seen_but_a_graph_keeps_its_own(write):
    x, edge_index = torch.randn(50, 8), torch.randint(1, 50, (2, 1000))
    graph, before = gr.Graph(edge_index, 50), gr.propagate(x, edge_index)
    WRITES[write](edge_index)
    assert_close(gr.propagate(x, edge_index), summed(x, edge_index))
    assert torch.equal(gr.propagate(x, graph), before)


def test_a_write_between_forward_and_backward_does_not_reach_the_gradient(device):
    x = torch.randn(5, 2, device=device, requires_grad=True)
    edge_index = torch.randint(5, (2, 20), device=device)
    expected = summed(torch.ones_like(x), edge_index.flip(0))
    out = gr.propagate(x, edge_index)
    edge_index.fill_(99)
    assert_close(torch.autograd.grad(out.sum(), x)[0], expected)


def test_the_cache_is_bounded_and_keeps_no_index_alive(monkeypatch):
    monkeypatch.setattr(cache, "SLIGHT_BYTES", 0)
    kept = [torch.randint(9, (2, 30)) for _ in range(200)]
    for edge_index in kept:
        gr.propagate(torch.ones(9, 8), edge_index)
    assert len(cache._ENTRIES) == cache.MOST_ENTRIES
    last = weakref.ref(edge_index)
    del kept, edge_index
    gc.collect()
    assert last() is None
    assert len(cache._ENTRIES) <= cache.MOST_ORPHANS


def test_small_graphs_that_have_died_are_dropped_together():
    gr.clear_cache()
    sizes = []
    for _ in range(200):
        gr.propagate(torch.ones(9, 8), torch.randint(9, (2, 30)))
        sizes.append(len(cache._ENTRIES))
    assert max(sizes) <= cache.MOST_ENTRIES and min(sizes[20:]) <= cache.MOST_ORPHANS + 2


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((torch.tensor([[0, -1], [1, 0]]),), IndexError, "edge_index holds -1 at position 1"),
        ((torch.tensor([[0], [3]]), 3), IndexError, "holds 3 .* below the size, 3"),
        ((torch.tensor([[2], [0]]), (2, 9)), IndexError, "holds 2"),
        ((torch.zeros(3, 2).long(),), ValueError, r"shape \(3, 2\); expected \(2, edges\)"),
        ((torch.zeros(2, 2),), TypeError, "dtype torch.float32"),
        (([[0], [1]],), TypeError, "edge_index is a list"),
        ((torch.zeros(2, 0).long(), -1), ValueError, "num_nodes is -1"),
        ((torch.zeros(2, 0).long(), 2.5), TypeError, "num_nodes is 2.5"),
    ],
)
def test_bad_graphs(arguments, error, message):
    with pytest.raises(error, match=message):
        gr.Graph(*arguments)


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
def test_networkx_both_ways(kind):
    g = kind()
    g.add_nodes_from([("z", {"w": 1.0}), (70, {"w": 2.0}), ("a", {"w": 4.0}), ((1, 2), {"w": 8.0})])
    nx.set_node_attributes(g, {"z": "red"}, "colour")
    g.add_weighted_edges_from([("a", "z", 0.5), (70, "z", 3), ("a", "z", 0.25), (70, 70, 9)], "w")
    graph = gr.Graph.from_networkx(g)
    assert graph.node_ids == ["z", 70, "a", (1, 2)]
    x = graph.node_data["w"]
    assert x.tolist() == [1, 2, 4, 8]
    adjacency = torch.tensor(nx.to_numpy_array(g, weight="w"), dtype=x.dtype)
    assert_close(gr.propagate(x, graph, edge_weight=graph.edge_data["w"]), adjacency.T @ x)
    back = graph.to_networkx()
    assert type(back) is kind
    assert nx.utils.graphs_equal(back, g)


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "lil"])
def test_scipy_both_ways(layout):
    matrix = scipy.sparse.random(4, 7, 0.4, layout, random_state=1)
    graph, x = gr.Graph.from_scipy(matrix), torch.randn(4, 2, dtype=torch.float64)
    found = gr.propagate(x, graph, edge_weight=graph.edge_data["weight"])
    assert_close(found, torch.tensor(matrix.T @ x.numpy()))
    assert (graph.to_scipy().toarray() == matrix.toarray()).all()


def test_from_pyg_keeps_isolated_nodes():
    from torch_geometric.data import Batch, Data

    one = Data(x=torch.randn(4, 2), edge_index=torch.tensor([[0, 1], [1, 2]]))
    batch = Batch.from_data_list([one, one])
    graph = gr.Graph.from_pyg(batch)
    assert graph.num_nodes == 8
    assert_close(gr.propagate(graph.node_data["x"], graph), summed(batch.x, batch.edge_index))


def test_pyg_weights_reach_scipy():
    from torch_geometric.data import Data

    edge_index, weight = torch.tensor([[0, 1, 1], [1, 0, 1]]), torch.tensor([2.0, 3, 4])
    graph = gr.Graph.from_pyg(Data(edge_index=edge_index, edge_weight=weight, num_nodes=2))
    assert graph.to_scipy().toarray().tolist() == [[0, 2], [3, 4]]


def through_torch_save(graph):
    buffer = io.BytesIO()
    torch.save(graph, buffer)
    buffer.seek(0)
    return torch.load(buffer, weights_only=True)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda g: pickle.loads(pickle.dumps(g)), through_torch_save]
)
def test_copies(duplicate):
    graph = gr.Graph.from_networkx(nx.Graph([("a", "b", {"w": 2.0}), ("b", 3, {"w": 5.0})]))
    gr.propagate(torch.ones(3), graph)
    assert nx.utils.graphs_equal(duplicate(graph).to_networkx(), graph.to_networkx())


def test_format_1_opens_and_a_later_one_is_refused():
    state = {
        "version": 1,
        "edge_index": torch.tensor([[0, 1], [2, 2]]),
        "num_nodes": (2, 3),
        "node_ids": None,
        "node_data": {},
        "edge_data": {"w": [1, 2]},
        "kind": (True, None),
    }
    graph = gr.Graph.__new__(gr.Graph)
    graph.__setstate__(state)
    assert gr.propagate(torch.ones(2), graph).tolist() == [0, 0, 2]
    assert graph.edge_data == {"w": [1, 2]}
    with pytest.raises(ValueError, match="saved in format 2"):
        graph.__setstate__(state | {"version": 2})


def test_a_graph_of_another_library_is_told_its_converter():
    with pytest.raises(TypeError, match=r"networkx Graph; .*Graph\.from_networkx"):
        gr.propagate(torch.ones(3), nx.path_graph(3))


def test_both_rows_are_found_again_where_only_their_contents_can_tell():
    class OffCpu(torch.Tensor):
        is_cpu = False

    edge_index = torch.randint(9, (2, 30)).as_subclass(OffCpu)
    first, again = (
        [
            cache.find_sides(row, (9,), 30, "edge_index", trust_version=False)[0]
            for row in edge_index
        ]
        for _ in range(2)
    )
    assert first[0] is again[0] and first[1] is again[1]


@pytest.fixture
def builds(monkeypatch):
    """The sides that the cache builds, by weak reference, under a budget for small graphs."""
    built, build = [], cache.build_sides

    def note(*arguments):
        built.extend(map(weakref.ref, sides := build(*arguments)))
        return sides

    gr.clear_cache()
    monkeypatch.setattr(cache, "LEAST_BUDGET", 1000)
    monkeypatch.setattr(cache, "build_sides", note)
    return built


@pytest.mark.parametrize("way", ["slices", "refills"])
def test_one_tensor_does_not_keep_every_graph_that_it_has_held(builds, way):
    x, edges = torch.ones(100, 8), torch.randint(100, (2, 5000))
    for step in range(35):
        gr.propagate(x, edges[:, : 5000 - step] if way == "slices" else edges.random_(100))
    assert len(builds) == 70
    assert sum(side() is not None for side in builds) <= 2 * cache.BUDGET_FACTOR
    gr.clear_cache()
    assert not any(side() is not None for side in builds)


def test_graphs_that_are_in_use_are_sorted_once_whatever_their_size(builds):
    x, edges = torch.ones(50_000, 5), torch.randint(100, (2, 5000))
    graphs = torch.randint(50_000, (2, 20)), torch.randint(50_000, (2, 90_000))
    for _ in range(3):
        for each in graphs:
            gr.propagate(x, each)
        for part in edges.split(500, 1):
            gr.propagate(x[:100], part)
    assert len(builds) == 2 * 12
