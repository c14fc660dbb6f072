"""Every layer under `torch.compile(fullgraph=True)` and `torch.export`."""

import copy

import pytest
import torch
from layers.cases import BASIC, CASES, NODES, WIDTH, Case, assert_same, awkward_edges, mlp, outcome
from torch_geometric import nn as pyg

from gnnreduce import Graph, accelerate, layers

pytestmark = pytest.mark.usefixtures("float64")
slow = pytest.mark.slow
BACKENDS = ["aot_eager", pytest.param("inductor", marks=slow)]


def compiled(function, backend="aot_eager", **options):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def check(case, backend="aot_eager", graph=False, **options):
    layer, _ = case.twins()
    eager, fast = copy.deepcopy(layer), compiled(layer, backend, **options)
    for _ in range(2):  # The second graph has other loops, and a cache is read by then.
        args, kwargs = case.inputs()
        if graph:
            args = *args[:-1], Graph(args[-1], NODES)
        assert_same(outcome(layer, args, kwargs, fast), outcome(eager, args, kwargs))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "case", BASIC[:15] + [pytest.param(case, marks=slow) for case in BASIC[15:]], ids=str
)
def test_each_convolution(case, backend):
    check(case, backend)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GATConv"])
def test_on_a_gpu(name, backend):
    layer = getattr(layers, name)(WIDTH, 4).cuda()
    fast = compiled(layer, backend)
    for _ in range(2):
        args = torch.randn(NODES, WIDTH).cuda().requires_grad_(), awkward_edges().cuda()
        assert_same(outcome(layer, args, None, fast), outcome(layer, args))


@slow
@pytest.mark.parametrize("case", CASES, ids=str)
def test_each_option(case):
    if case.name == "RGCNConv" and not isinstance(case.options.get("aggr", ""), str):
        pytest.skip("this runs PyG's loop over the relations, which does not compile")
    check(case)


@pytest.mark.parametrize(
    "case", [BASIC[0], *(pytest.param(c, marks=slow) for c in BASIC[1:])], ids=str
)
def test_a_graph_in_place_of_the_index(case):
    check(case, graph=True)


@slow
@pytest.mark.parametrize("case", BASIC, ids=str)
def test_dynamic_sizes(case):
    layer, _ = case.twins()
    fast = compiled(layer, dynamic=True)
    for nodes, edges in (13, 41), (17, 29):
        args, kwargs = case.inputs(awkward_edges(nodes, nodes, edges), nodes)
        assert_same(outcome(layer, args, kwargs, fast), outcome(layer, args, kwargs))


def test_a_cached_normalisation():
    check(Case("GCNConv", options={"cached": True}))


def test_a_negative_degree_is_still_an_error():
    conv = compiled(layers.GCNConv(2, 2))
    with pytest.raises(ValueError, match="node 1"):
        conv(torch.ones(2, 2), torch.tensor([[0], [1]]), torch.tensor([-3.0]))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "build",
    [
        lambda: layers.TopKPooling(WIDTH),
        lambda: layers.SAGPooling(WIDTH, min_score=0.2),
    ],
)
def test_selection(build, backend):
    pool, x = build(), torch.randn(NODES, WIDTH, requires_grad=True)
    args = x, awkward_edges(), torch.randn(40, 2), torch.arange(NODES) // 5
    assert_same(outcome(pool, args, None, compiled(pool, backend)), outcome(pool, args))


@pytest.mark.parametrize("backend", BACKENDS)
def test_aggregations_and_readouts(backend):
    parts = ["sum", "mul", "std", "softmax", layers.PowerMeanAggregation(2.0), "min"]
    modules = torch.nn.ModuleList(
        [
            layers.MultiAggregation(parts),
            layers.AttentionalAggregation(mlp(WIDTH, 1)),
            layers.Set2Set(WIDTH, 2, num_layers=2),
            accelerate(pyg.Set2Set(WIDTH, 1, bias=False)),
        ]
    )

    def run(x, batch):
        pools = layers.global_mean_pool(x, batch), layers.global_max_pool(x, None)
        return *pools, modules[0](x, batch), *(each(x, batch, dim_size=4) for each in modules[1:])

    args = torch.randn(NODES, WIDTH, requires_grad=True), torch.arange(NODES) // 5
    assert_same(
        outcome(modules, args, None, compiled(run, backend)), outcome(modules, args, None, run)
    )


def test_a_layer_of_ones_own_with_chunks():
    class Gated(layers.MessagePassing):
        def forward(self, x, edge_index):
            return self.propagate(edge_index, x=x)

        def message(self, x_i, x_j, index, size_i):
            return pyg.aggr.basic.softmax(x_i * x_j, index, num_nodes=size_i) * x_j

    layer = Gated(chunk_size=7)
    args = torch.randn(NODES, WIDTH, requires_grad=True), awkward_edges()
    assert_same(outcome(layer, args, None, compiled(layer)), outcome(layer, args))


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GATConv"])
def test_export(name):
    layer, x = getattr(layers, name)(WIDTH, 4), torch.randn(NODES, WIDTH)
    program, other = torch.export.export(layer, (x, awkward_edges())).module(), awkward_edges()
    assert_same(program(x, other), layer(x, other))
