"""How often the host waits for a GPU, launches and sorts, counted on the emulated one."""

from collections import Counter
from contextlib import contextmanager

import pytest
import torch
from oracle import assert_close
from torch_geometric import nn as pyg
from workloads import hub_graph, training_inputs, training_step

import gnnreduce as gr
from gnnreduce import layers
from gnnreduce._backends.cuda.source import CHUNK, FAN_IN

# What reads a tensor on the host, or has a shape that depends on its values.
WAITS = "cpu item tolist numpy nonzero equal unique bincount masked_select __bool__ __int__"
WAITS += " __float__ __index__"
SORTS = "sort argsort unique"
COMPARISON = 1  # the launch that checks a raw index against its copy


@pytest.fixture
def counting(gpu):
    """Counts the "waits", "sorts" and "launches" inside a `with`, in backward passes too."""

    @contextmanager
    def count():
        counts = Counter()

        def note(owner, name, kind):
            real = getattr(owner, name)
            patch.setattr(owner, name, lambda *a, **k: counts.update([kind]) or real(*a, **k))

        with pytest.MonkeyPatch.context() as patch:
            note(gpu, "launch", "launches")
            for kind, names in ("waits", WAITS), ("sorts", SORTS):
                for owner in torch, torch.Tensor:
                    for name in filter(dir(owner).__contains__, names.split()):
                        note(owner, name, kind)
            yield counts

    return count


STACKS = {
    "GCNConv": {},
    "SAGEConv": {},
    "GraphConv": {"aggr": "max"},
    "GATConv": {"edge_dim": 4},
    "TransformerConv": {},
}


@pytest.mark.parametrize("loops", [False, True], ids=["no loops", "loops"])
@pytest.mark.parametrize("name", STACKS)
def test_a_new_edge_index_is_waited_for_once_however_many_layers_follow(counting, name, loops):
    ours, theirs = (
        torch.nn.ModuleList(getattr(library, name)(4, 4, **STACKS[name]) for _ in range(3))
        for library in (layers, pyg)
    )
    ours.load_state_dict(theirs.state_dict())

    def step(stack):
        out = x
        for layer in stack:
            out = layer(out, edges, *attr).tanh()
        return out, *torch.autograd.grad(out.square().sum(), x)

    for _ in range(2):
        x, edges = torch.randn(30, 4, requires_grad=True), torch.randint(30, (2, 200))
        edges[1, :3] = edges[0, :3]
        edges = edges if loops else edges[:, edges[0] != edges[1]]
        attr = [torch.randn(edges.shape[1], 4)] * ("edge_dim" in STACKS[name])
        for waits in 1, 0:
            with counting() as counts:
                found = step(ours)
            assert counts["waits"] == waits
        assert counts["sorts"] == 0
        torch.testing.assert_close(found, step(theirs), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "waits"), [("GCNConv", 1), pytest.param("SAGEConv", 1, marks=pytest.mark.slow)]
)
def test_the_same_holds_at_200_000_edges(counting, name, waits):
    layer, x = getattr(layers, name)(1, 1), torch.randn(20_000, 1, requires_grad=True)
    edges = torch.randint(20_000, (2, 200_000))
    with counting() as counts:
        layer(x, edges).sum().backward()
    assert counts["waits"] == waits


@pytest.mark.parametrize("name", ["GINConv", "GCNConv", "SAGEConv", "GATConv"])
def test_a_known_edge_index_costs_a_layer_one_launch_more_than_a_graph(counting, name):
    # GIN reads a constant ε on the host if it is a CPU tensor, as the emulated GPU's are.
    arguments = (torch.nn.Tanh(), 0.0, True) if name == "GINConv" else (4, 4)
    layer = getattr(layers, name)(*arguments)
    x, edges = torch.randn(30, 4, requires_grad=True), torch.randint(30, (2, 200))
    found = []
    for graph in gr.Graph(edges, 30), edges:
        for _ in range(2):
            with counting() as counts:
                layer(x, graph).sum().backward()
        found.append(counts)
    assert found[1] == {"launches": found[0]["launches"] + COMPARISON}


def test_a_graph_is_waited_for_only_when_it_is_made(counting):
    edges = hub_graph().edge_index
    with counting() as counts:
        graph = gr.Graph(edges, 12)
    assert counts["waits"] == 1
    inputs = training_inputs(graph)
    with counting() as counts:
        training_step(graph, *inputs)
        layers.GCNConv(8, 3)(inputs[0][:, 0], graph).sum().backward()
    assert counts["waits"] == 0


def test_an_edge_index_of_inference_mode_is_compared_once_a_call(counting):
    with torch.inference_mode():
        x, edges = torch.ones(9, 4), torch.randint(9, (2, 30))
        gr.propagate(x, edges)
        with counting() as counts:
            gr.propagate(x, edges)
        assert counts == {"waits": 1, "launches": 1}
        assert gr.propagate(x, edges.fill_(2))[:, 0].tolist() == [0, 0, 30, *[0] * 6]


@pytest.mark.parametrize("size", [None, 20_001])
@pytest.mark.parametrize(
    ("longest", "launches"), [(CHUNK, 1), (CHUNK + 1, 2), (CHUNK * FAN_IN + 1, 3)]
)
def test_a_warm_sum_launches_only_the_merges_of_its_longest_row(counting, size, longest, launches):
    index = torch.cat([torch.randint(20_000, (200_000,)), torch.full((longest,), 20_000)])
    index, src = index[torch.randperm(len(index))], torch.ones(len(index))
    gr.scatter_sum(src, index, dim_size=size)
    with counting() as counts:
        total = gr.scatter_sum(src, index, dim_size=size)
    assert counts == {"launches": COMPARISON + launches}
    assert_close(total, index.bincount().float())


@pytest.mark.parametrize(("longest", "launches"), [(CHUNK, 1), (CHUNK + 1, 2)])
def test_pointers_know_their_longest_row_at_once(counting, longest, launches):
    src, indptr = torch.ones(300 + longest), torch.tensor([200, 300, 300, 300 + longest])
    gr.segment_csr(src, indptr)
    with counting() as counts:
        total = gr.segment_csr(src, indptr)
    assert counts == {"launches": COMPARISON + launches}
    assert total.tolist() == [100, 0, longest]


def test_a_self_loop_can_make_a_row_long(gpu):
    edges = torch.stack([torch.arange(1, CHUNK + 1), torch.zeros(CHUNK, dtype=torch.int64)])
    ours, theirs, x = layers.GCNConv(4, 4), pyg.GCNConv(4, 4), torch.randn(CHUNK + 1, 4)
    ours.load_state_dict(theirs.state_dict())
    torch.testing.assert_close(ours(x, edges), theirs(x, edges))


@pytest.mark.parametrize("given", [(), ("edge_weight",), ("edge_weight", "edge_attr")], ids=str)
def test_the_gradient_of_a_warm_max_sorts_nothing(counting, given):
    graph = hub_graph()
    x = torch.randn(graph.num_nodes, 8, requires_grad=True)
    shapes = {"edge_weight": (graph.num_edges,), "edge_attr": (graph.num_edges, 8)}
    values = {name: torch.randn(shapes[name], requires_grad=True) for name in given}
    for sorts in 2, 0:
        with counting() as counts:
            gr.propagate(x, graph, "max", **values).sum().backward()
        assert (counts["sorts"], counts["waits"]) == (sorts, 0)
