"""Sums in bands of sources, with the thresholds lowered so that small graphs take that route."""

from unittest import mock

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import gnnreduce as gr
from gnnreduce._backends.cpu import bands
from gnnreduce._core.planning import cache
from gnnreduce.layers import GCNConv


@pytest.fixture
def banded(monkeypatch):
    """Counts the sums that are taken in bands."""
    monkeypatch.setattr(bands, "FEWEST_SOURCES", 4)
    monkeypatch.setattr(bands, "FEWEST_EDGES_A_ROW", 1)
    monkeypatch.setattr(bands, "FEWEST_BYTES", 1)
    monkeypatch.setattr(bands, "FEWEST_COLUMNS", 2)
    cache.clear_cache()
    with mock.patch.object(bands, "in_bands", wraps=bands.in_bands) as calls:
        yield calls
    cache.clear_cache()


def skewed(sources, targets, edges):
    """The first target is a hub, and the last has no edges."""
    target = (torch.rand(edges) ** 4 * (targets - 1)).long()
    return torch.stack([torch.randint(sources, (edges,)), target])


def expected(x, edge_index, targets, reduce="sum", weight=None):
    source, target = edge_index
    messages = x.double()[source]
    if weight is not None:
        messages = messages * weight.reshape(*weight.shape, *[1] * (x.dim() - weight.dim()))
    out = messages.new_zeros(targets, *x.shape[1:]).index_add(0, target, messages)
    if reduce == "mean":
        out = (out.movedim(0, -1) / target.bincount(minlength=targets).clamp(min=1)).movedim(-1, 0)
    return out.float()


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    seed=st.integers(0, 2**16),
    sources=st.integers(30, 90),
    targets=st.integers(2, 40),
    edges=st.sampled_from([400, 3000]),
    heads=st.integers(1, 3),
    width=st.integers(2, 150),
    reduce=st.sampled_from(["sum", "mean"]),
    weighted=st.sampled_from([None, "edge", "head"]),
)
def test_small_integers_sum_exactly(
    banded, instruction_set, seed, sources, targets, edges, heads, width, reduce, weighted
):
    torch.manual_seed(seed)
    edge_index, x = skewed(sources, targets, edges), torch.randint(-9, 9, (sources, heads, width))
    shape = (edges, heads) if weighted == "head" else (edges,)
    weight = torch.randint(-3, 4, shape).float() if weighted else None
    banded.reset_mock()
    out = gr.propagate(
        x.float(), gr.Graph(edge_index, (sources, targets)), reduce, edge_weight=weight
    )
    assert banded.call_count == 1
    assert torch.equal(out, expected(x, edge_index, targets, reduce, weight))


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_a_hub_gives_the_same_bits_on_every_route(banded, instruction_set, set_threads, reduce):
    edge_index, x = skewed(14, 14, 40_000), torch.randn(14, 70)
    graph, results = gr.Graph(edge_index, 14), []
    for threads in 1, 2, 5:
        set_threads(threads)
        cache.clear_cache()
        results += [gr.propagate(x, graph, reduce), gr.propagate(x, edge_index, reduce)]
        results.append(gr.propagate(x.clone().requires_grad_(), graph, reduce))
    assert banded.call_count == len(results)
    assert all(torch.equal(out, results[0]) for out in results)
    # The hub's long rows round in float32, so it is on integers that the value can be exact.
    whole = (4 * x).round()
    assert torch.equal(gr.propagate(whole, graph, reduce), expected(whole, edge_index, 14, reduce))


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_gradients_and_batches_of_strided_features(banded, reduce):
    edge_index, x = skewed(40, 40, 2000), torch.randn(3, 40, 50)[..., 3:40].requires_grad_()
    weight, grad = torch.rand(2000, requires_grad=True), torch.randn(3, 40, 37)
    out = torch.vmap(lambda x: gr.propagate(x, edge_index, reduce, edge_weight=weight))(x)
    wanted = torch.stack([expected(each, edge_index, 40, reduce, weight) for each in x])
    torch.testing.assert_close(
        (out, torch.autograd.grad(out, (x, weight), grad)),
        (wanted, torch.autograd.grad(wanted, (x, weight), grad)),
        atol=1e-3,
        rtol=1e-4,
    )
    assert banded.call_count == 2


def test_a_layer_sees_new_weights_and_forgets_the_old(banded):
    from torch_geometric.nn import GCNConv as Theirs

    edge_index, x = skewed(40, 40, 2000), torch.randn(40, 8)
    graph, ours, theirs = gr.Graph(edge_index, 40), GCNConv(8, 8), Theirs(8, 8)
    ours.load_state_dict(theirs.state_dict())
    for _ in range(3):
        weight = torch.rand(2000)
        torch.testing.assert_close(ours(x, graph, weight), theirs(x, edge_index, weight))
    memo = banded.call_args.args[0].memo
    assert sum(key[0] == "banded" for key in memo) == 1


def test_other_messages_take_the_usual_route(banded):
    edge_index, x = skewed(40, 40, 2000), torch.randn(40, 8)
    gr.propagate(x, edge_index, "max")
    gr.propagate(x.bfloat16(), edge_index)
    gr.propagate(x, edge_index, edge_attr=torch.randn(2000, 8))
    gr.propagate(x, edge_index, edge_weight=torch.randn(2000, 8))
    gr.propagate(x, edge_index[:, :100])
    gr.propagate(x, edge_index[0].expand(2, -1))
    assert not banded.called


def test_the_real_thresholds():
    sources, targets = 100_000, 500
    edge_index, x = skewed(sources, targets, 30_000), torch.randint(-9, 9, (sources, 64)).float()
    with mock.patch.object(bands, "in_bands", wraps=bands.in_bands) as calls:
        out = gr.propagate(x, gr.Graph(edge_index, (sources, targets)))
    assert calls.called
    assert torch.equal(out, expected(x, edge_index, targets))
