"""`Layerwise` and `Partition` give the whole graph's result, or name the module that would not."""

import copy
import random
import re

import pytest
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from torch_geometric.utils import degree, dropout_edge, softmax
from training.scaling import jobs

from gnnreduce import accelerate, layers
from gnnreduce.training import Layerwise, Partition, TrainingError
from gnnreduce.training._blocks import layerwise


class Weighted(pyg.MessagePassing):
    """Sums the sources, each times `weigh(self, sources, edge_index)`."""

    def __init__(self, weigh, table=None):
        super().__init__()
        self.weigh, self.table = weigh, table

    def forward(self, x: Tensor | tuple[Tensor, Tensor], edge_index):
        x = (x, x) if isinstance(x, Tensor) else x
        weight = self.weigh(self, x[0], edge_index).to(x[0].dtype)
        return self.propagate(edge_index, x=x, weight=weight)

    def message(self, x_j, weight):
        return x_j * weight.unsqueeze(1)


class Around(nn.Module):
    """`between(self, x)` between two of our layers."""

    def __init__(self, between, inner=None):
        super().__init__()
        self.first, self.second = layers.GCNConv(6, 6), layers.GATConv(6, 6)
        self.between, self.inner = between, inner

    def forward(self, x, edge_index):
        return self.second(self.between(self, self.first(x, edge_index)), edge_index)


class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = layers.SAGEConv(6, 6)

    def forward(self, x, edge_index):
        return layers.global_mean_pool(self.conv(x, edge_index), None)


def net(inputs, norm):
    return nn.Sequential(nn.Linear(inputs, 6), norm, nn.Tanh())


def first_mean(layer, x, edges):
    layer.table = x.mean() if layer.table is None else layer.table
    return layer.table.expand(edges.shape[1])


def wrong_layers(data):
    """Each under the words that its refusal must hold."""
    nodes, marked = data.num_nodes, torch.arange(data.num_nodes) == data.num_nodes - 1
    weighted = {
        "out-degree": Weighted(lambda _, x, e: 1 / degree(e[0])[e[0]]),
        "softmax by source": Weighted(lambda _, x, e: softmax(x[e[0], 0], e[0])),
        "node count": Weighted(lambda _, x, e: torch.full((e.shape[1],), 1 / len(x))),
        "source's entry": Weighted(lambda m, x, e: m.table[e[0]], torch.rand(nodes)),
        "one marked target": Weighted(lambda m, x, e: m.table[e[1]], marked),
        "edge's entry": Weighted(lambda m, x, e: m.table, torch.rand(data.num_edges)),
        "cache": Weighted(first_mean),
    }
    return {
        **{(name, "Weighted"): layer for name, layer in weighted.items()},
        ("edge", r"GraphNorm \(nn.1\) in EdgeConv"): layers.EdgeConv(net(12, pyg.GraphNorm(6))),
        ("PyG's", r"LayerNorm \(nn.1\) in GINConv"): pyg.GINConv(net(6, pyg.LayerNorm(6))),
    }


def wrong_models(data):
    norms = pyg.GraphNorm(6), pyg.InstanceNorm(6), pyg.PairNorm(), pyg.GraphSizeNorm()
    gate = nn.Parameter(torch.zeros(()))
    return {
        **wrong_layers(data),
        **{(n, type(n).__name__): Around(lambda m, x: m.inner(x), n) for n in norms},
        ("gin", r"GraphNorm \(nn.1\) in GINConv"): layers.GINConv(net(6, pyg.GraphNorm(6))),
        ("centred", "Around"): Around(lambda m, x: x - x.mean(0)),
        ("gated", "Around"): Around(lambda m, x: x + m.inner * x.amax(0), gate),
        ("pooled", "Pooled"): Pooled(),
        ("by position", "Embedding"): Around(
            lambda m, x: x + m.inner(torch.arange(len(x))), nn.Embedding(data.num_nodes, 6)
        ),
        ("batch norm of the sources", "Weighted"): Weighted(
            lambda m, x, e: m.table(x)[e[0], 0], nn.BatchNorm1d(6)
        ),
    }


def right_models(data):
    torch.manual_seed(0)
    feast = pyg.FeaStConv(6, 6, heads=2)
    models = {
        "in-degree": Weighted(lambda _, x, e: 1 / degree(e[1])[e[1]]),
        "accelerated mf": accelerate(pyg.MFConv(6, 6)),
        "gat": pyg.GATConv(6, 3, heads=2),
        "stack": pyg.GraphSAGE(6, 6, 2, norm="batch_norm", jk="cat"),
        "edge": layers.EdgeConv(net(12, nn.BatchNorm1d(6))),
        "row norm": Around(lambda m, x: m.inner(x), nn.LayerNorm(6)),
    }
    if data.num_nodes > 2:  # PyG's cannot reshape an empty tensor.
        models |= {"feast": feast, "accelerated feast": accelerate(copy.deepcopy(feast))}
    return models


def all_models(data):
    wrong = {f"{case!s:.20}: {words}": m for (case, words), m in wrong_models(data).items()}
    return {**wrong, **right_models(data)}


@pytest.fixture
def data(multigraph):
    return Data(multigraph.x.float(), multigraph.edge_index)


def ring(nodes):
    """Regular, with equal features: nothing in it tells a wrong layer from a right one."""
    ids = torch.arange(nodes)
    return Data(torch.ones(nodes, 6), torch.stack([ids, ids.roll(1)]))


@pytest.fixture
def alone():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pytest.mark.parametrize("nodes", [None, 3, 500])
def test_layerwise_names_a_wrong_layer_at_every_size(nodes, data):
    data = ring(nodes) if nodes else data
    whole = Layerwise(data)
    for (_, words), layer in wrong_layers(data).items():
        with pytest.raises(TrainingError, match=f"{words}.* cannot run on a part of a graph"):
            whole.run(layer.eval(), data.x, whole.graph)


def test_layerwise_runs_the_right_ones(data, monkeypatch):
    monkeypatch.setattr(layerwise, "EDGES_PER_BLOCK", 100)
    whole, models = Layerwise(data), right_models(data)
    # Between the layers, and in this one after its sum, all nodes are at hand.
    models["gin"] = layers.GINConv(net(6, pyg.GraphNorm(6)))
    models["centred"] = Around(lambda m, x: x - x.mean(0))
    for model in models.values():
        expected = model.eval()(data.x, data.edge_index)
        torch.testing.assert_close(whole.run(model, data.x, whole.graph), expected)
    with pytest.raises(TrainingError, match=r"BatchNorm1d \(nn.1\) in EdgeConv"):
        whole.run(models["edge"].train(), data.x, whole.graph)


def test_an_accelerated_feast_layer_adds_its_loops(alone):
    layer = pyg.FeaStConv(1, 1, bias=False)
    nn.init.ones_(layer.lin.weight)
    data = Data(torch.tensor([[1.0], [2.0]]), torch.tensor([[0], [1]]))
    for runner in Layerwise(data), Partition(data):
        assert runner.run(accelerate(layer), data.x, runner.graph).flatten().tolist() == [1, 1.5]


@pytest.mark.parametrize("nodes", [None, 2], ids=["60 nodes", "a process without nodes"])
def test_all_processes_refuse_the_wrong_models_and_run_the_right_ones(nodes, data, launch):
    data = data.update({"x": data.x[:2], "edge_index": ring(2).edge_index}) if nodes else data
    found, right = launch(3, jobs.results_or_refusals, data, all_models), right_models(data)
    for name in all_models(data):
        outcomes = [of_rank[name] for _, of_rank in found]
        if name in right:
            expected = right[name](data.x, data.edge_index)
            torch.testing.assert_close(outcomes, [expected[own] for own, _ in found], **CLOSE)
        else:
            assert isinstance(outcomes[0], str) and len(set(outcomes)) == 1, name
            assert re.match(f"{name.rpartition(': ')[2]}.* cannot run on a part", outcomes[0])


CLOSE = {"rtol": 1e-3, "atol": 1e-3}


def thinned(layer, x, edges):
    layer.table["calls"].append(random.random())
    return dropout_edge(edges, training=layer.training)[1]


class Restless(nn.Module):
    """Draws numbers, keeps statistics and caches, and takes its shape from its first input."""

    def __init__(self):
        super().__init__()
        self.lazy, self.norm = nn.LazyLinear(6), nn.BatchNorm1d(6)
        self.cached = layers.GCNConv(6, 6, cached=True)
        self.thin, self.gat = Weighted(thinned, {"calls": []}), pyg.GATConv(-1, 6, dropout=0.5)

    def forward(self, x, edge_index):
        x = nn.functional.dropout(self.norm(self.lazy(x)), 0.2)
        return self.gat(self.thin(self.cached(x, edge_index), edge_index), edge_index)


@pytest.mark.parametrize("kind", [Layerwise, Partition])
def test_the_trial_leaves_no_trace(kind, data, alone):
    data.edge_index = data.edge_index[:, data.edge_index[1].argsort(stable=True)]
    runner, found = kind(data), []
    for is_plain in True, False:
        torch.manual_seed(0), random.seed(0)
        model = Restless()
        out = (
            model(data.x, data.edge_index) if is_plain else runner.run(model, data.x, runner.graph)
        )
        found.append([out, model.state_dict(), model.thin.table, torch.rand(1), random.random()])
    torch.testing.assert_close(*found, **CLOSE)
    assert model.cached._cached_edge_index is None and not model.norm._forward_hooks


class Holding(nn.Module):
    """Keeps the graph and the features of its own part, and takes the rest in a `Data`."""

    def __init__(self, x, edges):
        super().__init__()
        self.x, self.edges, self.conv = x, edges, layers.GraphConv(6, 2)
        self.embedding = nn.Embedding(60, 6)

    def forward(self, data):
        return self.conv(self.x + self.embedding(data.ids), self.edges, data.edge_weight)[data.mask]


def test_a_model_may_hold_its_own_rows_and_look_up_the_ids_that_it_is_given(data, alone):
    part = Partition(data)
    given = Data(ids=part.nodes, edge_weight=torch.rand(300), mask=part.nodes % 2 == 0)
    model = Holding(data.x, data.edge_index)
    expected, model.edges = model(given), part.graph
    torch.testing.assert_close(part.run(model, given), expected)


def test_a_model_that_has_changed_is_tried_again(data, alone):
    part = Partition(data)
    model = Around(lambda m, x: x - x.mean(0) if m.training else m.inner(x), nn.Tanh()).eval()
    part.run(model, data.x, part.graph)
    with pytest.raises(TrainingError, match="Around cannot run"):
        part.run(model.train(), data.x, part.graph)
    model.inner = nn.Softmax(dim=0)
    with pytest.raises(TrainingError, match=r"Softmax \(inner\) cannot run"):
        part.run(model.eval(), data.x, part.graph)


def test_a_compiled_model_is_tried_as_it_was_written(data):
    whole, layer = Layerwise(data), wrong_layers(data)["out-degree", "Weighted"]
    with pytest.raises(TrainingError, match=r"Weighted cannot run.*its result in parts"):
        whole.run(torch.compile(layer, backend="eager"), data.x, whole.graph)


class PerGraph(nn.Module):
    def __init__(self, spreads):
        super().__init__()
        self.conv, self.spreads = layers.SAGEConv(6, 6), spreads

    def forward(self, x, edge_index, batch):
        pooled = pyg.global_max_pool(self.conv(x, edge_index), batch)
        return pooled[batch] if self.spreads else pooled


@pytest.mark.parametrize("spreads", [False, True])
def test_pooling_each_of_many_graphs_is_refused(spreads, data, alone):
    part = Partition(data)
    with pytest.raises(TrainingError, match="PerGraph cannot run"):
        part.run(PerGraph(spreads), data.x, part.graph, torch.arange(60) // 2)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_scripted_norm_is_refused_and_keeps_its_statistics(data, alone):
    part, model = Partition(data), Around(lambda m, x: m.inner(x), nn.BatchNorm1d(6))
    model.inner = torch.jit.script(model.inner)
    with pytest.raises(TrainingError, match="Around cannot run"):
        part.run(model, data.x, part.graph)
    assert not model.inner.running_mean.any()


class Ruled(layers.MessagePassing):
    def __init__(self, before, after=lambda out: out):
        super().__init__("mean")
        self.before, self.after = before, after

    def forward(self, x: tuple[torch.Tensor, torch.Tensor], edge_index):
        x = (x, x) if isinstance(x, torch.Tensor) else x
        sent = torch.bincount(edge_index[0], minlength=len(x[0]))[:, None]
        return self.after(self.propagate(edge_index, x=(self.before(x[0], sent), x[1])))


@pytest.mark.parametrize(
    ("layer", "shows_in_parts"),
    [
        (Ruled(lambda x, sent: x / sent.clamp(min=20)), True),
        (Ruled(lambda x, sent: x * (sent <= 40)), True),
        (Ruled(lambda x, sent: x * (sent <= 2000)), False),
        (Ruled(lambda x, _: x, lambda out: out * (50 / out.norm()).clamp(max=1)), False),
    ],
)
def test_a_rule_that_starts_at_a_size_is_refused(layer, shows_in_parts, alone):
    edges = torch.stack([torch.randint(9, (30_000,)), torch.randint(5000, (30_000,))])
    graph = Data(torch.randn(5000, 4) + 1, edges)
    for runner in [Layerwise(graph), Partition(graph)][: 1 + shows_in_parts]:
        with pytest.raises(TrainingError, match="Ruled cannot run on a part"):
            runner.run(layer.eval(), graph.x, runner.graph)


class Stepping(nn.Module):
    def __init__(self, step, norm=None):
        super().__init__()
        self.step, self.conv, self.norm = step, layers.SAGEConv(6, 6), norm or nn.Identity()
        self.table = nn.Parameter(torch.randn(60, 6))

    def forward(self, x, edge_index):
        return self.step(self, self.norm(self.conv(x, edge_index)))


@pytest.mark.parametrize(
    "step",
    [
        lambda _, h: h * (torch.rand(len(h), 1) > 0.3),
        lambda _, h: h * torch.bernoulli(torch.full_like(h, 0.5)),
        lambda _, h: torch.distributions.Normal(h, 1.0).rsample(),
        lambda _, h: nn.functional.gumbel_softmax(nn.functional.rrelu(h, training=True)),
        lambda model, h: h + model.table,
        lambda model, h: h + model.table[torch.arange(60)],
        lambda _, h: h[torch.tensor([5, 59])],
    ],
)
def test_row_wise_noise_and_lookups_between_the_layers_run(step, data, alone):
    model, part, results = Stepping(step), Partition(data), []
    for run in lambda: part.run(model, data.x, part.graph), lambda: model(data.x, data.edge_index):
        torch.manual_seed(1)
        results.append(run())
    torch.testing.assert_close(*results)


def test_a_model_that_needs_the_real_graph_has_its_modules_tried(data, alone):
    model, part = Stepping(lambda _, h: h[torch.tensor([59])], pyg.GraphNorm(6)), Partition(data)
    with pytest.raises(TrainingError, match="GraphNorm cannot run on a part"):
        part.run(model, data.x, part.graph)
