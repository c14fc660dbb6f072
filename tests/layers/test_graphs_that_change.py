"""What layers remember about a graph is never stale, and never breaks training."""

import gc
import weakref

import pytest
import torch
from layers.cases import BASIC, NODES, WIDTH, Case, assert_same, awkward_edges, outcome
from torch_geometric import nn as pyg

from gnnreduce import Graph, layers
from gnnreduce._backends import streams_of

pytestmark = pytest.mark.usefixtures("float64", "default_device")
WEIGHTED = {"edge_weight": ()}
ARGS = {"GCNConv": (WIDTH, 4), "APPNP": (2, 0.1), "SGConv": (WIDTH, 4), "GCN2Conv": (WIDTH, 0.1)}
NORMALISING = [Case(name, args, takes=WEIGHTED) for name, args in ARGS.items()]
CACHING = [Case(name, args, {"cached": True}, WEIGHTED) for name, args in ARGS.items()]


def constants(kwargs):
    return {name: value.detach() for name, value in kwargs.items()}


@pytest.mark.parametrize("unseen", [False, True], ids=["in place", "through numpy"])
@pytest.mark.parametrize("case", BASIC, ids=str)
def test_writes_between_calls_are_seen(case, unseen):
    if unseen and streams_of(torch.empty(0)) is not None:
        pytest.skip("a GPU goes by torch's version counter")
    ours, theirs = case.twins()
    args, kwargs = case.inputs()
    kwargs = constants(kwargs)
    for tensor in args[-1], *kwargs.values():
        before = ours(*args, **kwargs)
        changed = tensor.roll(1, -1) if tensor.dim() == 1 else tensor.flip(0)
        (tensor.numpy() if unseen else tensor)[...] = changed.numpy() if unseen else changed
        assert_same(outcome(ours, args, kwargs), outcome(theirs, args, kwargs))
        assert not torch.allclose(ours(*args, **kwargs), before)


@pytest.mark.parametrize("case", CACHING, ids=str)
def test_cached_keeps_the_first_graph_until_a_reset(case):
    ours, _ = case.twins()
    (args, kwargs), (others, other_kwargs) = case.inputs(), case.inputs()
    others = *args[:-1], others[-1]
    first = ours(*args, **constants(kwargs))
    assert_same(ours(*others, **constants(other_kwargs)), first, 0)
    state = {name: value.clone() for name, value in ours.state_dict().items()}
    ours.reset_parameters()
    ours.load_state_dict(state)
    assert not torch.allclose(ours(*others, **constants(other_kwargs)), first)


@pytest.mark.parametrize("case", BASIC + CACHING, ids=str)
def test_a_layer_first_called_for_inference_trains(case):
    ours, theirs = case.twins()
    args, kwargs = case.inputs()
    kwargs = constants(kwargs)
    with torch.inference_mode():
        ours(*args, **kwargs)
    if "cached" in case.options:
        with torch.no_grad():
            theirs(*args, **kwargs)
    assert_same(outcome(ours, args, kwargs), outcome(theirs, args, kwargs))


@pytest.mark.parametrize("case", NORMALISING + CACHING, ids=str)
def test_learned_edge_weights_get_the_right_gradient_on_each_step(case):
    ours, theirs = case.twins()
    theirs.cached = False
    args, kwargs = case.inputs()
    with torch.no_grad():
        ours(*args, **constants(kwargs))
    for _ in range(2):
        assert_same(outcome(ours, args, kwargs), outcome(theirs, args, kwargs))
        with torch.no_grad():
            kwargs["edge_weight"].add_(torch.rand(40))


@pytest.mark.parametrize("case", NORMALISING, ids=str)
def test_a_negative_degree_names_its_node(case):
    args, _ = case.inputs(torch.tensor([[0, 1], [1, 7]]))
    with pytest.raises(ValueError, match="edge_weight gives node 7 a weighted degree of -2"):
        case.build(layers)(*args, edge_weight=torch.tensor([-0.5, -3.0]))


def test_a_degree_of_zero_has_finite_gradients():
    weight = torch.tensor([0.0, 1.0, 1.0], requires_grad=True)
    conv = layers.GCNConv(2, 2, add_self_loops=False)
    conv(torch.ones(3, 2), torch.tensor([[0, 1, 2], [1, 2, 2]]), weight).sum().backward()
    assert weight.grad.isfinite().all()


def test_a_constant_weight_is_normalised_once_and_changing_ones_do_not_pile_up():
    conv, x, graph = layers.GCNConv(2, 2), torch.ones(NODES, 2), Graph(awkward_edges(), NODES)
    weight = torch.rand(40)
    first = conv._plan_and_weights(x, graph, weight)[1]
    again = weight.clone() if streams_of(weight) is None else weight  # A GPU goes by identity.
    assert conv._plan_and_weights(x, graph, again)[1] is first
    conv(x.requires_grad_(), graph, weight).sum().backward()
    first = weakref.ref(first)
    conv(x, graph, torch.rand(40))
    gc.collect()
    assert first() is None


@pytest.mark.parametrize("case", BASIC, ids=str)
def test_a_layer_keeps_none_of_its_inputs_alive(case):
    ours = case.build(layers)
    args, kwargs = case.inputs()
    kwargs = constants(kwargs)
    ours(*args, **kwargs).sum().backward()
    alive = [weakref.ref(tensor) for tensor in (*args, *kwargs.values())]
    del args, kwargs
    assert not any(reference() is not None for reference in alive)


def test_a_cache_that_pyg_filled_is_read():
    theirs, ours = pyg.GCNConv(3, 2, cached=True), layers.GCNConv(3, 2, cached=True)
    x = torch.randn(NODES, 3)
    expected = theirs(x, awkward_edges())
    ours.load_state_dict(theirs.state_dict())
    ours._cached_edge_index = theirs._cached_edge_index
    assert_same(ours(x, awkward_edges()), expected)


def test_a_cache_follows_a_change_of_dtype():
    conv, x, edges = layers.GCNConv(3, 2, cached=True), torch.randn(NODES, 3), awkward_edges()
    expected = conv(x, edges)
    assert_same(conv.float()(x.float(), edges), expected.float(), 1e-5)
