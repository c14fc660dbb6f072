"""Blocks change neither values nor gradients, whatever else a layer or its caller does."""

import gc
import weakref

import pytest
import torch
from layers.cases import DEGREES, NODES, WIDTH, assert_same, awkward_edges, mlp, outcome
from layers.own import Learned, Plain, Weighted, inputs_for
from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.utils import scatter, softmax

from gnnreduce import layers

pytestmark = pytest.mark.usefixtures("float64", "default_device")


def check(body, use, args=None, **options):
    """`use(layer, *args)` of our layer in blocks, against PyG's."""
    theirs = type(body.__name__, (body, pyg.MessagePassing), {})(**options)
    ours = in_blocks(body, **options)
    ours.load_state_dict(theirs.state_dict())
    args = args or inputs_for()
    assert_same(*(outcome(m, args, None, lambda *a, m=m: use(m, *a)) for m in (ours, theirs)))


def in_blocks(body, **options):
    return type(body.__name__, (body, layers.MessagePassing), {})(chunk_size=9, **options)


def called(layer, *args):
    return layer(*args)


def by_target(x, edges, weight):
    return x, edges[:, edges[1].argsort()], weight


def test_a_residual_added_in_place():
    def use(layer, x, *rest):
        x = x.clone()
        x += layer(x, *rest)
        return x

    check(Learned, use)


def test_parameters_that_are_lent_for_one_call():
    def use(layer, *args):
        lent = {name: 2 * value for name, value in layer.named_parameters()}
        return torch.func.functional_call(layer, lent, args)

    check(Learned, use)


def test_settings_that_change_before_the_backward_pass():
    class Tempered(Weighted):
        def message(self, x_j):
            return (x_j * self.heat + self.training).sin()

    def use(layer, x, *rest):
        for layer.heat in 1.0, 3.0:
            x = layer.train()(x, *rest)
        layer.eval()
        return x

    check(Tempered, use)
    layer = in_blocks(Tempered)
    use(layer, *inputs_for()).sum().backward()
    assert (layer.heat, layer.training) == (3.0, False)


@pytest.mark.parametrize("name", ["lin.weight", "edge_weight"])
def test_a_write_before_the_backward_pass_is_an_error(name):
    layer, (x, edges, weight) = in_blocks(Learned), by_target(*inputs_for())
    out = layer(x, edges, weight.detach())
    (weight if name == "edge_weight" else layer.lin.weight).detach().mul_(2)
    with pytest.raises(RuntimeError, match=f"{name} was changed in place"):
        out.sum().backward()


def test_a_backward_pass_may_be_repeated():
    args = inputs_for()
    loss = in_blocks(Learned)(*args).square().sum()
    assert_same(*(torch.autograd.grad(loss, args[0], retain_graph=True) for _ in range(2)), 0)


class Keeping(Weighted):
    def message(self, x_i, x_j, index, size_i):
        self.alpha = softmax((x_i * x_j).sum(-1), index, None, size_i)
        return self.alpha[:, None] * x_j


@pytest.mark.parametrize("order", [lambda *args: args, by_target])
def test_weights_that_a_message_stores_cover_all_edges(order):
    check(Keeping, lambda layer, *args: (layer(*args), layer.alpha), order(*inputs_for()))


def test_stored_weights_do_not_keep_earlier_calls_alive():
    layer, args = in_blocks(Keeping), inputs_for()
    x = weakref.ref(args[0])
    layer(*args)
    del args
    layer(*inputs_for())
    gc.collect()
    assert x() is None


def test_a_stored_summary_of_the_messages_is_refused():
    class Penalised(Weighted):
        def message(self, x_j):
            self.penalty = x_j.square().mean()
            return x_j

    with pytest.raises(ValueError, match=r"chunk_size is 9.*self\.penalty"):
        in_blocks(Penalised)(*inputs_for())


def test_several_values_in_and_out():
    class Equivariant:
        def forward(self, x, edge_index, weight):
            return self.propagate(edge_index, x=x, both=(weight, {"w": weight.cos(), "k": 2}))

        def message(self, x_i, x_j, both):
            return x_j * both[0][:, None], x_i * both[1]["w"][:, None] * both[1]["k"]

        def aggregate(self, inputs, index, dim_size):
            return tuple(scatter(part, index, 0, dim_size, "mean") for part in inputs)

    check(Equivariant, called)


def test_an_aggregate_must_give_a_row_for_each_target():
    class Unsized(Weighted):
        def aggregate(self, inputs, index):
            return scatter(inputs, index)

    with pytest.raises(ValueError, match=f"result of aggregate.*dim_size of {NODES}"):
        in_blocks(Unsized)(*inputs_for())


@pytest.mark.parametrize(
    "norm",
    [
        pyg.LayerNorm(5),
        pyg.InstanceNorm(5),
        pyg.GraphNorm(5),
        pyg.GraphSizeNorm(),
        pyg.PairNorm(),
        pyg.MeanSubtractionNorm(),
    ],
    ids=lambda norm: type(norm).__name__,
)
def test_a_norm_over_all_edges_is_refused(norm):
    conv = layers.EdgeConv(nn.Sequential(mlp(2 * WIDTH), norm), chunk_size=9)
    with pytest.raises(ValueError, match=f"chunk_size is 9.*{type(norm).__name__}"):
        conv(*inputs_for()[:2])


def test_norms_of_one_edge_or_one_target_are_taken():
    class Normed(Weighted):
        def __init__(self, **options):
            gate = pyg.MLP([WIDTH, 4, 1], norm="layer_norm", act="tanh")
            super().__init__(pyg.AttentionalAggregation(gate), **options)
            self.norm = pyg.LayerNorm(WIDTH, mode="node")

        def message(self, x_j):
            return self.norm(x_j)

    check(Normed, called)


@pytest.mark.parametrize("aggr", ["lstm", "gru"])
def test_an_aggregation_that_pads_is_refused(aggr):
    layer = in_blocks(Learned, aggr=aggr, aggr_kwargs={"in_channels": WIDTH, "out_channels": 2})
    with pytest.raises(ValueError, match=r"chunk_size is 9.*longest group"):
        layer(*by_target(*inputs_for()))


@pytest.mark.parametrize(
    ("build", "takes"),
    [
        (lambda: in_blocks(Plain, aggr="softmax"), 3),
        (lambda: in_blocks(Weighted, aggr="powermean", aggr_kwargs={"p": 2.0}), 3),
        (lambda: layers.EdgeConv(nn.Linear(2 * WIDTH, 4), ["max", "softmax"]), 2),
        (lambda: layers.PNAConv(WIDTH, 4, ["softmax"], ["linear"], DEGREES), 2),
    ],
)
def test_a_plain_message_is_cut_up_if_its_aggregation_writes_it_out(build, takes):
    def run(chunk_size):
        layer.chunk_size, sizes = chunk_size, [0]
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: sizes.append(t.numel() * t.is_floating_point()) or t, lambda t: t
        ):
            layer(*args)
        return max(sizes), outcome(layer, args)

    layer, args = build(), (inputs_for()[0], awkward_edges(edges=1000), torch.rand(1000))[:takes]
    (least, chunked), (most, whole) = run(200), run(None)
    assert least < 1000 < most
    assert_same(chunked, whole)
