"""Aggregations and readouts."""

import copy
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from layers.cases import DEGREES, SCALERS, WIDTH, assert_same, here, mlp, outcome
from torch_geometric import nn as pyg
from torch_geometric.data import Batch, Data

from gnnreduce import layers

pytestmark = pytest.mark.usefixtures("float64", "default_device")
CHANNELS = {"in_channels": WIDTH, "out_channels": 4}
ANY_AXIS = [
    *((f"{name}Aggregation", {}) for name in ("Sum", "Mean", "Min", "Max", "Mul", "Var", "Std")),
    ("VarAggregation", {"semi_grad": True}),
    ("StdAggregation", {"semi_grad": True}),
    ("SoftmaxAggregation", {}),
    ("SoftmaxAggregation", {"t": 0.3, "semi_grad": True}),
    ("SoftmaxAggregation", {"t": 2.0, "learn": True}),
    ("PowerMeanAggregation", {}),
    ("PowerMeanAggregation", {"p": 3.0, "clamp_max": 0.9}),
    ("PowerMeanAggregation", {"learn": True}),
    ("AttentionalAggregation", {"gate_nn": mlp(WIDTH, 1)}),
    ("AttentionalAggregation", {"gate_nn": mlp(WIDTH, 3), "nn": mlp(WIDTH, 3)}),
    ("MultiAggregation", {"aggrs": ["sum", "std", "softmax", "var", "max"]}),
    ("MultiAggregation", {"aggrs": ["mean", "max"], "mode": "logsumexp"}),
    ("MultiAggregation", {"aggrs": ["mean", "max"], "mode": "proj", "mode_kwargs": CHANNELS}),
    ("DegreeScalerAggregation", {"aggr": ["min", "sum"], "scaler": SCALERS, "deg": DEGREES}),
    (
        "DegreeScalerAggregation",
        {"aggr": "mean", "scaler": "attenuation", "deg": DEGREES, "train_norm": True},
    ),
]
ROWS_ONLY = [
    ("SoftmaxAggregation", {"learn": True, "channels": WIDTH}),
    ("PowerMeanAggregation", {"p": 2.0, "learn": True, "channels": WIDTH}),
    ("AttentionalAggregation", {"gate_nn": pyg.MLP([WIDTH, 4, 1], norm="graph_norm")}),
    ("MultiAggregation", {"aggrs": ["mean", "max"], "mode": "attn", "mode_kwargs": CHANNELS}),
    ("Set2Set", {"in_channels": WIDTH, "processing_steps": 3}),
    ("Set2Set", {"in_channels": WIDTH, "processing_steps": 2, "num_layers": 2}),
]
INDEX, PTR = torch.tensor([3, 0, 3, 1, 0, 3, 3]), torch.tensor([0, 2, 3, 3, 7, 7])
POOLS = {"add": sum, "mean": lambda rows: sum(rows) / len(rows), "max": max, "min": min}


def twins(name, options):
    ours, theirs = (getattr(lib, name)(**copy.deepcopy(options)).double() for lib in (layers, pyg))
    ours.load_state_dict(theirs.state_dict())
    return here(ours), here(theirs)


@pytest.mark.parametrize(("name", "options"), ANY_AXIS + ROWS_ONLY)
def test_by_index_or_pointer(name, options):
    ours, theirs = twins(name, options)
    x = torch.randn(7, WIDTH, requires_grad=True)
    for kwargs in {"index": here(INDEX), "dim_size": 5}, {"index": here(INDEX)}, {}:
        assert_same(outcome(ours, (x,), kwargs), outcome(theirs, (x,), kwargs))
    expected = outcome(theirs, (x,), {"index": here(INDEX).sort().values, "dim_size": 5})
    for each in ours, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)):
        assert_same(outcome(each, (x,), {"ptr": here(PTR)}), expected)


@pytest.mark.parametrize(("name", "options"), ANY_AXIS)
@pytest.mark.parametrize(("shape", "dim"), [((2, 7, WIDTH), -2), ((7, 2, WIDTH), 0)])
def test_along_another_axis(name, options, shape, dim):
    ours, theirs = twins(name, options)
    args, kwargs = (torch.randn(shape, requires_grad=True), here(INDEX)), {"dim": dim}
    assert_same(outcome(ours, args, kwargs), outcome(theirs, args, kwargs))


def test_a_deviation_far_from_zero():
    x = torch.tensor([[10000.0], [10001.0], [10002.0]], dtype=torch.float32, requires_grad=True)
    edges = torch.tensor([[0, 1, 2], [0, 0, 0]])
    for out in (
        layers.StdAggregation()(x),
        layers.MultiAggregation(["std", "mean"])(x),
        layers.MessagePassing("std").propagate(edges, x=x),
    ):
        assert out[0, 0].item() == pytest.approx(0.8165, abs=1e-4)
        (grad,) = torch.autograd.grad(out[0, 0], x)
        assert grad.flatten().tolist() == pytest.approx([-0.408, 0, 0.408], abs=2e-3)


def test_the_first_of_a_tie_takes_the_gradient():
    x = torch.ones(3, 1, requires_grad=True)
    layers.MaxAggregation()(x).sum().backward()
    assert x.grad.flatten().tolist() == [1, 0, 0]


def test_an_aggregation_of_ones_own():
    class Range(layers.Aggregation):
        def forward(self, x, index=None, ptr=None, dim_size=None, dim=-2):
            high, low = (self.reduce(x, index, ptr, dim_size, dim, how) for how in ("max", "min"))
            return high - low

    x, edges = torch.tensor([[1.0], [5.0], [2.0]]), torch.tensor([[0, 1, 2], [1, 1, 2]])
    assert layers.MessagePassing(Range()).propagate(edges, x=x).flatten().tolist() == [0, 4, 0]


def test_a_hook_on_an_aggregation_runs():
    conv, seen = layers.SAGEConv(2, 2), []
    conv.aggr_module.register_forward_hook(lambda _, args, out: seen.append(args[0].shape))
    conv(torch.ones(4, 2), torch.tensor([[0, 1, 2], [1, 1, 2]]))
    assert seen == [(3, 2)]


@pytest.mark.parametrize("name", POOLS)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(-9, 9)), max_size=12))
def test_readouts_against_a_loop(name, nodes):
    x = torch.tensor([[float(value)] for _, value in nodes], dtype=torch.float64).view(-1, 1)
    batch = torch.tensor([graph for graph, _ in nodes], dtype=torch.long)
    groups = [[value for graph, value in nodes if graph == at] for at in range(6)]
    expected = [POOLS[name](rows) if rows else 0 for rows in groups]
    pool = getattr(layers, f"global_{name}_pool")
    assert pool(x, batch, 6).flatten().tolist() == pytest.approx(expected)
    whole = POOLS[name]([value for _, value in nodes]) if nodes else 0
    assert pool(x, None).tolist() == [[pytest.approx(whole)]]


@pytest.mark.parametrize("name", ["add", "mean", "max"])
@pytest.mark.parametrize("shape", [(7,), (7, 3), (2, 7, 3)])
@pytest.mark.parametrize("batch", [INDEX, None])
def test_readouts_are_pygs(name, shape, batch):
    args = torch.randn(shape, requires_grad=True), None if batch is None else here(batch)
    ours, theirs = (getattr(library, f"global_{name}_pool") for library in (layers, pyg))
    assert_same(outcome(None, args, None, ours), outcome(None, args, None, theirs))


@pytest.mark.parametrize("name", POOLS)
def test_a_last_graph_without_nodes_has_its_row(name):
    batch = Batch.from_data_list([Data(x=torch.ones(count, 2)) for count in (1, 0)])
    pool = getattr(layers, f"global_{name}_pool")
    assert (
        pool(batch.x, batch).tolist() == pool(batch.x, batch.batch, 2).tolist() == [[1, 1], [0, 0]]
    )


def test_a_mean_of_integers_is_not_floored():
    x, index = torch.tensor([[-1], [-2], [4], [7]]), torch.tensor([0, 0, 1, 1])
    edges = torch.stack([torch.arange(4), index])
    for mean in (
        layers.global_mean_pool(x, index),
        layers.MeanAggregation()(x, index),
        layers.MultiAggregation(["max", "mean"])(x, index)[:, 1:],
        layers.avg_pool_x(index, x, index)[0],
        layers.MessagePassing("mean").propagate(edges, (4, 2), x=x),
    ):
        assert mean.tolist() == [[-1.5], [5.5]]
    assert layers.VarAggregation()(x, index).tolist() == [[0.25], [2.25]]
    assert layers.global_add_pool(x, index).dtype == torch.int64


def test_the_operators_names_are_taken():
    def results(names):
        torch.manual_seed(0)
        x, index = torch.randn(6, 2), torch.tensor([0, 0, 1, 1, 1, 4])
        edges, degrees = torch.stack([torch.arange(6), index]), torch.tensor([1, 2])
        return (
            layers.SAGEConv(2, 2, names[0])(x, edges),
            layers.SAGEConv(2, 2, names)(x, edges),
            layers.PNAConv(2, 2, names, ["linear"], degrees)(x, edges),
            layers.MultiAggregation(names)(x, index),
            layers.DegreeScalerAggregation(names, "linear", degrees)(x, index),
        )

    assert_same(results(["prod", "amin", "amax"]), results(["mul", "min", "max"]), 0)


@pytest.mark.parametrize("aggr", ["max", ["max"]])
def test_one_aggregation_takes_a_list_of_scalers(aggr):
    x, index = torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([0, 2, 2])
    scaled = layers.DegreeScalerAggregation(aggr, ["identity", "linear"], torch.tensor([0, 0, 5]))
    assert scaled(x, index).tolist() == [[1, 0.5], [0, 0], [4, 4]]
