"""Plans across streams and CUDA graphs, on the emulated GPU. test_hardware.py has the real ones."""

import weakref
from contextlib import contextmanager

import pytest
import torch
from layers.cases import mlp
from oracle import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric import nn as pyg

import gnnreduce as gr
from gnnreduce import layers, sparse

NODES = 9


def summed(x, edges):
    return torch.zeros_like(x).index_add(0, edges[1], x[edges[0]])


@pytest.fixture
def x():
    return torch.randint(9, (NODES, 4)).float()


@pytest.fixture
def edges():
    return torch.randint(NODES, (2, 40))


@pytest.fixture
def capturing(gpu):
    """A capture whose work is done at once, as its first replay would do it."""

    @contextmanager
    def capture():
        gpu.streams.capture_id = object()
        try:
            yield
        finally:
            gpu.streams.capture_id = None

    return capture


def write_unseen(tensor, values):
    """What a replay finds: the contents have changed, and no Python has seen that."""
    tensor.data.copy_(values)


def test_a_capture_reads_the_index_and_not_what_was_cached(capturing, x, edges):
    src, index = x[edges[0]], edges[1].clone()
    gr.propagate(x, edges), gr.scatter_sum(src, index, 0)
    for _ in range(2):
        write_unseen(edges, torch.randint(NODES, (2, 40)))
        write_unseen(index, edges[1])
        with capturing():
            found = gr.propagate(x, edges), gr.scatter_sum(x[edges[0]], index, 0)
        assert_close(found[0], summed(x, edges))
        assert_close(found[1], summed(x, edges))


def test_layers_share_the_grouping_of_one_capture(gpu, capturing, x, edges, monkeypatch):
    sorts, sort = [], torch.Tensor.sort
    monkeypatch.setattr(torch.Tensor, "sort", lambda *a, **k: sorts.append(1) or sort(*a, **k))
    with capturing():
        gr.propagate(gr.propagate(x, edges), edges)
        assert len(sorts) == 1
        assert_close(gr.propagate(x, edges.copy_(edges.flip(0))), summed(x, edges))


def test_an_eager_call_sees_what_a_replay_wrote(capturing, x, edges):
    with capturing():
        gr.propagate(x, edges)
    for _ in range(2):
        write_unseen(edges, torch.randint(NODES, (2, 40)))
        assert_close(gr.propagate(x, edges), summed(x, edges))


def test_memory_that_torch_does_not_own_is_compared_at_each_call(gpu, x, edges):
    memory = bytearray(edges.nbytes)
    foreign, alias = (torch.frombuffer(memory, dtype=torch.int64).view(2, -1) for _ in range(2))
    for _ in range(2):
        alias.random_(NODES)
        assert_close(gr.propagate(x, foreign), summed(x, alias))


def test_each_capture_takes_the_size_of_the_step_before_it(capturing, x):
    batch = torch.zeros(NODES, dtype=torch.int64)
    for graphs in 4, 2, 6:
        expected = layers.global_add_pool(x, batch.copy_(torch.arange(NODES) % graphs))
        with capturing():
            for _ in range(2):
                assert_close(layers.global_add_pool(x, batch), expected)


def test_other_weights_do_not_free_those_that_a_capture_read(capturing, x, edges):
    graph, weight = gr.Graph(edges, NODES), torch.rand(40)
    conv = layers.GCNConv(4, 4, cached=True)
    conv(x, graph, weight)
    with capturing():
        conv(x, graph, weight)
    _, plan, normalised = conv._cached_plan
    read = weakref.ref(plan.grouped_weight(normalised))
    layers.GCNConv(4, 4)(x, graph, torch.rand(40))
    assert read() is not None


def test_a_capture_normalises_the_weights_that_are_there(capturing, x, edges):
    ours, theirs = layers.GCNConv(4, 3), pyg.GCNConv(4, 3)
    ours.load_state_dict(theirs.state_dict())
    graph, weight = gr.Graph(edges[:, edges[0] != edges[1]], NODES), torch.rand(40)
    weight = weight[: graph.num_edges]
    ours(x, graph, weight)
    write_unseen(weight, torch.rand(graph.num_edges))
    with capturing():
        found = ours(x, graph, weight)
    expected = theirs(x, graph.edge_index, weight)
    torch.testing.assert_close((found, ours(x, graph, weight)), (expected, expected))


def test_a_capture_reads_the_edge_types_that_are_there(capturing, x, edges):
    ours, theirs = layers.RGCNConv(4, 3, 20), pyg.RGCNConv(4, 3, 20)
    ours.load_state_dict(theirs.state_dict())
    graph, types = gr.Graph(edges, NODES), torch.randint(20, (40,))
    ours(x, graph, types)
    write_unseen(types, torch.randint(20, (40,)))
    with capturing():
        found = ours(x, graph, types)
    torch.testing.assert_close(found, theirs(x, edges, types))


@pytest.mark.parametrize(
    "call",
    [
        lambda x, edges: gr.scatter_sum(x[edges[0]], edges[1], 0),
        lambda x, edges: gr.Graph(edges),
        lambda x, edges: layers.GCNConv(4, 4)(x, edges),
        lambda x, edges: layers.GATConv(4, 4)(x, edges),
        lambda x, edges: layers.EdgeConv(mlp(8), chunk_size=5)(x, edges),
    ],
)
def test_a_shape_that_depends_on_the_ids_is_refused_by_naming_graph(capturing, x, edges, call):
    with capturing(), pytest.raises(RuntimeError, match=r"CUDA graph.*gnnreduce\.Graph"):
        call(x, edges)
    call(x, edges)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, ids: gr.scatter_sum(x[:3], ids, 0, dim_size=2), r"index .* outside \[0, 2\)"),
        (lambda x, ids: gr.segment_coo(x[:3], ids, dim_size=3), "index is not sorted"),
        (lambda x, ids: gr.segment_csr(x, ids), "indptr is not sorted"),
        (lambda x, ids: gr.segment_reduce(x, lengths=ids), "lengths do not add up"),
        (lambda x, ids: gr.scatter_sum(x[:3, :2], torch.stack([ids, -ids], 1), 0, None, 3), "outs"),
    ],
)
def test_a_replay_checks_the_ids(capturing, x, call, message):
    with capturing(), pytest.raises(RuntimeError, match=message):
        call(x, torch.tensor([0, 2, 1]))


def test_nothing_that_is_built_during_a_capture_is_used_after_it(gpu, capturing, x, edges):
    graph, conv = gr.Graph(edges, NODES), layers.GCNConv(4, 4, cached=True)
    # Captured kernels do not run until the graph is replayed.
    with capturing(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(gpu, "launch", lambda *arguments: None)
        gr.propagate(x, graph), gr.propagate(x, edges)
        inside = gr.Graph(edges, NODES)
    for each in graph, edges:
        assert_close(gr.propagate(x, each), summed(x, edges))
    with pytest.raises(RuntimeError, match="exist only in its replays"):
        gr.propagate(x, inside)
    with capturing():
        conv(x, graph)
    assert conv(x, graph).isfinite().all()


class Watching(TorchDispatchMode):
    """Sends each call through its operator, as compiled code does."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("form", ["edge_index", "Graph", "matrix", "operator"])
def test_another_stream_waits_once_for_all_that_it_reads(gpu, x, edges, form, monkeypatch):
    graph = edges if form == "edge_index" else gr.Graph(edges, NODES)
    matrix = sparse.spmatrix(edges.flip(0), shape=(NODES, NODES))

    def call():
        if form == "operator":
            with Watching():
                return gr.propagate(x, graph)
        return matrix @ x if form == "matrix" else gr.propagate(x, graph)

    call()
    streams, launch, handed = gpu.streams, gpu.launch, []
    assert streams.handed_over == []

    def note(function, blocks, argument):
        handed.append((list(argument), list(streams.handed_over)))
        launch(function, blocks, argument)

    monkeypatch.setattr(gpu, "launch", note)
    streams.stream = 7
    assert_close(call(), summed(x, edges))
    assert len(handed) == (2 if form == "edge_index" else 1)  # A raw index is compared first.
    fields, before = handed[-1]
    assert {entry[:2] for entry in before} == {(0, 7)}
    # The row pointers, the sources and the order.
    assert len({address for entry in before for address in entry[2]} & set(fields)) == 3
    call()
    assert streams.handed_over == before
