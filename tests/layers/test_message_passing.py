"""Layers of one's own: each is written once, and derived from our base and from PyG's."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from layers.cases import CASES, NODES, WIDTH, assert_same, awkward_edges, mlp, outcome
from layers.own import OWN, inputs_for
from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.utils import coalesce, to_torch_csr_tensor

from gnnreduce import Graph, fusion_report, layers

pytestmark = pytest.mark.usefixtures("float64", "default_device")
AGGREGATIONS = ["sum", "mean", "max", "mul", "std", "softmax", ["min", "var"]]


def twins(body, chunk_size=None, **options):
    theirs = type(body.__name__, (body, pyg.MessagePassing), {})(**options)
    ours = type(body.__name__, (body, layers.MessagePassing), {})(chunk_size=chunk_size, **options)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


@pytest.mark.parametrize("chunk_size", [None, 1, 9])
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize("body", OWN, ids=lambda body: body.__name__)
def test_pygs_conventions(body, flow, chunk_size):
    ours, theirs = twins(body, chunk_size, flow=flow)
    x, edges, weight = inputs_for()
    expected = outcome(theirs, (x, edges, weight))
    assert_same(outcome(ours, (x, edges, weight)), expected)
    assert_same(outcome(ours, (x, Graph(edges, NODES), weight)), expected)


@pytest.mark.parametrize("chunk_size", [None, 9])
@pytest.mark.parametrize("aggr", AGGREGATIONS, ids=str)
@pytest.mark.parametrize("body", OWN[:3], ids=lambda body: body.__name__)
def test_each_aggregation_of_bipartite_messages(body, aggr, chunk_size):
    ours, theirs = twins(body, chunk_size, aggr=aggr)
    x, _, weight = inputs_for()
    args = (x, torch.randn(7, WIDTH, requires_grad=True)), awkward_edges(NODES, 7), weight
    assert_same(outcome(ours, args), outcome(theirs, args), 1e-7)


def test_an_aggregation_that_needs_sorted_edges():
    ours, theirs = twins(OWN[2], aggr="lstm", aggr_kwargs={"in_channels": WIDTH, "out_channels": 3})
    x, edges, weight = inputs_for()
    args = x, edges[:, edges[1].argsort()], weight
    assert_same(outcome(ours, args), outcome(theirs, args))


@pytest.mark.parametrize("body", OWN[:4], ids=lambda body: body.__name__)
def test_batches_of_features_on_one_graph(body):
    ours, theirs = twins(body, chunk_size=9)
    args = torch.randn(2, NODES, WIDTH, requires_grad=True), *inputs_for()[1:]
    assert_same(outcome(ours, args), outcome(theirs, args))


@pytest.mark.parametrize("chunk_size", [None, 9])
@pytest.mark.parametrize("body", OWN[:4], ids=lambda body: body.__name__)
def test_sparse_adjacency(body, chunk_size):
    ours, theirs = twins(body, chunk_size)
    entries = coalesce(awkward_edges())
    args = inputs_for()[0], to_torch_csr_tensor(entries, torch.rand(entries.shape[1]), NODES), None
    assert_same(outcome(ours, args), outcome(theirs, args))


@given(st.data(), st.integers(1, 8), st.integers(1, 12))
@settings(max_examples=40)
def test_chunks_cover_any_graph_within_their_bound(data, nodes, limit):
    node = st.integers(0, nodes - 1)
    pairs = data.draw(st.lists(st.tuples(node, node), max_size=40))
    seen = []

    class Recording(layers.MessagePassing):
        def message(self, x_i, x_j, index):
            seen.append(index.tolist())
            return x_i * x_j

    x, expected = torch.randn(nodes, 2), torch.zeros(nodes, 2)
    for source, target in pairs:
        expected[target] += x[source] * x[target]
    edges = torch.tensor(pairs, dtype=torch.long).view(-1, 2).t()
    assert_same(Recording(chunk_size=limit).propagate(edges, x=x), expected)
    assert all(len(targets) <= limit or len(set(targets)) == 1 for targets in seen)
    assert sum(len(set(targets)) for targets in seen) == len({target for _, target in pairs})


def test_chunks_keep_no_messages_for_the_backward_pass():
    def saved_bytes(chunk_size):
        sizes = []
        conv = layers.EdgeConv(mlp(2 * WIDTH), chunk_size=chunk_size)
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: sizes.append(t.numel() * t.is_floating_point()) or t, lambda t: t
        ):
            conv(torch.randn(NODES, WIDTH, requires_grad=True), awkward_edges(edges=5000))
        return sum(sizes)

    assert saved_bytes(500) < 1000 < 5000 * 7 < saved_bytes(None)


def test_dropout_in_a_chunk_is_the_same_when_computed_again():
    class Dropping(layers.MessagePassing):
        def message(self, x_j):
            return nn.functional.dropout(x_j, 0.5)

    x = torch.rand(NODES, WIDTH, requires_grad=True)
    out = Dropping(chunk_size=5).propagate(awkward_edges(), x=x)
    out.sum().backward()
    assert_same((x.grad * x).sum(), out.sum())  # The function is linear for one mask.


@pytest.mark.parametrize(
    "case", [c for c in CASES if c.name in ("EdgeConv", "GINEConv", "PNAConv")], ids=str
)
def test_convolutions_in_chunks(case):
    ours, theirs = case.twins()
    ours.chunk_size = 8
    args, kwargs = case.inputs()
    assert_same(outcome(ours, args, kwargs), outcome(theirs, args, kwargs))


def test_batch_norm_in_chunks_is_refused_while_it_trains():
    conv = layers.EdgeConv(pyg.MLP([2 * WIDTH, 4, 4]), chunk_size=8)
    x, edges, _ = inputs_for()
    with pytest.raises(ValueError, match=r"chunk_size is 8.*BatchNorm1d"):
        conv(x, edges)
    chunked = conv.eval()(x, edges)
    conv.chunk_size = None
    assert_same(chunked, conv(x, edges))
    assert conv.train()(x, edges).isfinite().all()


def test_a_message_with_an_effect_is_called_and_a_plain_one_is_not_written_out(fusing_at_any_size):
    calls = []

    class Counting(layers.MessagePassing):
        def message(self, x_j):
            calls.append(len(x_j))
            return x_j

    x, edges, weight = inputs_for()
    expected = Counting().propagate(edges, x=x)
    assert calls == [40]
    assert_same(layers.MessagePassing().propagate(edges, x=x), expected)
    for body in OWN[:2]:
        report = fusion_report(twins(body)[0], x, edges, weight)
        assert all(place.fused and not place.bytes for place in report)


def test_a_subclass_of_a_convolution_has_its_message_called():
    def squared(base):
        class Squared(base):
            def message(self, x_j, edge_weight):
                return edge_weight.view(-1, 1) * x_j.square()

        return Squared(WIDTH, 4)

    ours, theirs, args = squared(layers.GCNConv), squared(pyg.GCNConv), inputs_for()
    ours.load_state_dict(theirs.state_dict())
    assert_same(outcome(ours, args), outcome(theirs, args))


def test_a_propagate_of_ones_own_is_kept():
    class Twice(layers.SAGEConv):
        def propagate(self, edge_index, **kwargs):
            return 2 * super().propagate(edge_index, **kwargs)

    twice, once = (cls(WIDTH, 4, root_weight=False, bias=False) for cls in (Twice, layers.SAGEConv))
    twice.load_state_dict(once.state_dict())
    args = inputs_for()[:2]
    assert_same(twice(*args), 2 * once(*args))


def test_a_parameter_that_is_not_passed_has_its_default():
    class Scaled(layers.MessagePassing):
        def message(self, x_j, scale=0.5):
            return x_j * scale

    x, edges, _ = inputs_for()
    assert_same(Scaled().propagate(edges, x=x), Scaled().propagate(edges, x=x, scale=1) / 2)


def test_complex_messages():
    x, edges = torch.randn(NODES, 2, dtype=torch.complex128), awkward_edges()
    expected = torch.zeros_like(x).index_add(0, edges[1], x[edges[0]])
    assert_same(layers.MessagePassing().propagate(edges, x=x), expected)
