"""What a layer step allocates and calls, and that its bits do not depend on the threads."""

from contextlib import ExitStack

import pytest
import torch
from layers.cases import BASIC, CASES, Case, assert_same, awkward_edges, mlp, outcome
from torch.profiler import ProfilerActivity, profile
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn as pyg

from gnnreduce import accelerate, layers
from gnnreduce._backends import CPU
from gnnreduce._core.dense import products
from gnnreduce.layers import GINConv

NODES, EDGES, WIDTH = 60, 6000, 32
FUSED = {
    "GCNConv": lambda lib: lib.GCNConv(WIDTH, WIDTH),
    "SAGEConv": lambda lib: lib.SAGEConv(WIDTH, WIDTH),
    "SAGEConv of several": lambda lib: lib.SAGEConv(WIDTH, WIDTH, ["max", "std", "powermean"]),
    "GraphConv": lambda lib: lib.GraphConv(WIDTH, WIDTH),
    "GraphConv max": lambda lib: lib.GraphConv(WIDTH, WIDTH, "max"),
    "GINConv": lambda lib: lib.GINConv(mlp(WIDTH)),
    "GATConv": lambda lib: lib.GATConv(WIDTH, WIDTH // 2, 2, dropout=0.5),
    "GATConv with edges": lambda lib: lib.GATConv(WIDTH, WIDTH, edge_dim=1),
    "GATv2Conv": lambda lib: lib.GATv2Conv(WIDTH, WIDTH // 2, 2, dropout=0.5),
    "TransformerConv": lambda lib: lib.TransformerConv(WIDTH, WIDTH // 2, 2, dropout=0.5),
    "APPNP": lambda lib: lib.APPNP(2, 0.1, dropout=0.5),
    "SGConv": lambda lib: lib.SGConv(WIDTH, WIDTH, 2),
    "GCN2Conv": lambda lib: lib.GCN2Conv(WIDTH, 0.1),
    "PNAConv": lambda lib: lib.PNAConv(
        WIDTH, WIDTH, ["mean", "max", "std"], ["identity"], torch.ones(3)
    ),
}
TAKE_WEIGHTS = "GCNConv", "GraphConv", "GATConv with edges", "APPNP", "SGConv", "GCN2Conv"


def events_of(step):
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True, record_shapes=True) as run:
        step()
    return run.events()


def largest_allocation(name, layer, weighted=False):
    x = torch.randn(NODES, WIDTH, requires_grad=True)
    args = [x] * (1 + (name == "GCN2Conv")) + [awkward_edges(NODES, NODES, EDGES)]
    args += [torch.rand(EDGES, requires_grad=True)] * weighted
    events = events_of(lambda: layer(*args).sum().backward())
    return max(event.self_cpu_memory_usage for event in events)


@pytest.mark.parametrize("name", FUSED)
def test_nothing_of_size_edges_by_width_is_allocated(name):
    limit = EDGES * WIDTH * 4 // 2
    assert largest_allocation(name, FUSED[name](pyg)) > limit
    for layer in FUSED[name](layers), accelerate(FUSED[name](pyg)):
        assert largest_allocation(name, layer) < limit
        if name.startswith(TAKE_WEIGHTS):
            assert largest_allocation(name, layer, weighted=True) < limit


@pytest.mark.parametrize("case", BASIC, ids=str)
def test_torch_does_none_of_the_scattering(case):
    def scatters(layer):
        names = {event.name for event in events_of(lambda: outcome(layer, *case.inputs()))}
        return [name for name in names if name.startswith(("aten::scatter", "aten::index_add"))]

    ours, theirs = (case.build(library).double() for library in (layers, pyg))
    assert scatters(theirs)
    assert not scatters(ours)


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GraphConv", "SGConv"])
@pytest.mark.parametrize(("inputs", "outputs"), [(3, 50), (50, 3)])
def test_the_narrower_side_of_the_map_is_aggregated(name, inputs, outputs, monkeypatch):
    widths, original = [], layers.GCNConv._aggregated

    def spy(self, plan, x, *rest):
        widths.append(x.shape[-1])
        return original(self, plan, x, *rest)

    monkeypatch.setattr(getattr(layers, name), "_aggregated", spy)
    getattr(layers, name)(-1, outputs)(torch.ones(12, inputs), awkward_edges())
    assert widths == [3]


def test_many_sources_for_few_edges_are_not_all_mapped():
    conv = layers.SAGEConv((8, 8), 7)
    x = torch.ones(5000, 8), torch.ones(5, 8)
    events = events_of(lambda: conv(x, torch.tensor([[0, 4999], [1, 2]])))
    products = [event for event in events if event.name in ("aten::mm", "aten::addmm")]
    assert products
    assert not any([5000, 8] in event.input_shapes for event in products)


@pytest.mark.parametrize("case", [*BASIC[:8], Case("SAGEConv", options={"aggr": "std"})], ids=str)
def test_the_same_bits_on_any_number_of_threads(case):
    layer = case.build(layers).double()
    args, kwargs = case.inputs(awkward_edges(40, 40, 30_000), 40)
    before, results = torch.get_num_threads(), []
    try:
        for threads in 1, 2:
            torch.set_num_threads(threads)
            found = outcome(layer, args, kwargs)
            results.append([found["output 0"], found["input 0"]])
    finally:
        torch.set_num_threads(before)
    assert_same(*results, 0)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_with_our_linear_maps_layers_still_agree_with_pyg(case, monkeypatch):
    monkeypatch.setattr(products, "FEWEST_ROWS", 1)
    torch.set_default_dtype(torch.float32)
    inputs = case.inputs(dtype=torch.float32)
    ours, theirs = (outcome(layer, *inputs) for layer in case.twins(torch.float32))
    assert_same(ours, theirs, 2e-3)


def test_a_relu_between_maps_is_called_only_if_it_is_watched(monkeypatch):
    monkeypatch.setattr(products, "TUNED_FOR", CPU.engine.instruction_sets())
    steps = torch.nn.Linear(3, 4), torch.nn.ReLU(), torch.nn.Linear(4, 2)
    layer, seen = GINConv(torch.nn.Sequential(*steps)).float(), []
    inputs = torch.randn(600, 3).float(), torch.randint(600, (2, 900))
    with torch.profiler.profile() as run:
        fused = layer(*inputs)
    assert "aten::relu" not in [event.name for event in run.events()]
    steps[1].register_forward_hook(lambda *arguments: seen.append(arguments[2].shape))
    assert torch.equal(layer(*inputs), fused)
    assert seen == [(600, 4)]


SQUARE = {
    "GCNConv": lambda: layers.GCNConv(8, 8),
    "SAGEConv": lambda: layers.SAGEConv(8, 8),
    "GINConv": lambda: GINConv(torch.nn.Linear(8, 8)),
    "GINConv of two": lambda: GINConv(
        torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU(), torch.nn.Linear(8, 8))
    ),
}


@pytest.mark.parametrize("is_learned", [False, True])
@pytest.mark.parametrize(
    ("name", "watcher"),
    [*((name, "mode") for name in SQUARE), ("GINConv", "hooks"), ("GINConv of two", "hooks")],
)
def test_a_recomputation_that_is_not_watched_as_the_first_run_was(name, watcher, is_learned):
    layer = SQUARE[name]().float().requires_grad_(is_learned)
    x, edge_index = torch.randn(600, 8).float().requires_grad_(), torch.randint(600, (2, 900))
    expected = torch.autograd.grad(layer(x, edge_index).sin().sum(), x)
    with ExitStack() as stack:
        if watcher == "mode":
            stack.enter_context(torch.overrides.BaseTorchFunctionMode())
        else:
            for module in layer.modules():
                if isinstance(module, torch.nn.Linear):
                    stack.enter_context(module.register_forward_hook(lambda *_: None))
        out = checkpoint(layer, x, edge_index, use_reentrant=False)
    found = torch.autograd.grad(out.sin().sum(), x)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
