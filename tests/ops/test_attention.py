"""The fused attention operators against a loop over the targets."""

import math
from unittest import mock

import oracle
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import assert_close
from torch.autograd import gradcheck, gradgradcheck
from torch.nn.functional import leaky_relu

import gnnreduce as gr
from gnnreduce._backends.attention import AttentionCall

KINDS = ["gat", "gatv2", "dot"]
SOURCES, TARGETS = 9, 6


def operands(kind, edges, heads, width, with_attr):
    row = heads, width
    if kind == "gat":
        shapes = (SOURCES, *row), (SOURCES, heads), (TARGETS, heads), (edges, heads)
    elif kind == "gatv2":
        shapes = (SOURCES, *row), (TARGETS, *row), row, (edges, *row)
    else:
        shapes = (TARGETS, *row), (SOURCES, *row), (SOURCES, *row), (edges, *row)
    # Exact in every dtype, and no sum of them lies on the leaky ReLU's kink.
    made = [oracle.values(shape, torch.float64) / 2 for shape in shapes[: 3 + with_attr]]
    made[1] = made[1] + 1 / 16
    return made


def ours(kind, graph, a, b, c, attr=None, **options):
    options["edge_score" if kind == "gat" else "edge_attr"] = attr
    return getattr(gr, f"{kind}_attention")(a, b, c, graph, **options)


def loop(kind, edge_index, a, b, c, attr=0, kept=1):
    source, target = edge_index
    if kind == "gat":
        scores, messages = leaky_relu(b[source] + c[target] + attr, 0.2), a[source]
    elif kind == "gatv2":
        scores, messages = (leaky_relu(a[source] + b[target] + attr, 0.2) * c).sum(-1), a[source]
    else:
        scores = (a[target] * (b[source] + attr)).sum(-1) / math.sqrt(a.shape[-1])
        messages = c[source] + attr
    weights = torch.zeros_like(scores)
    for row in range(TARGETS):
        weights[target == row] = scores[target == row].softmax(0)
    weights = weights * kept
    return oracle.reduce_rows(messages * weights[..., None], target, TARGETS, "sum"), weights


def compare(kind, device, dtype, edge_index, heads, width, with_attr, dropout, layout="contiguous"):
    exact = [
        t.requires_grad_() for t in operands(kind, edge_index.shape[1], heads, width, with_attr)
    ]
    inputs = [oracle.relaid(t.detach().to(device, dtype), layout).requires_grad_() for t in exact]
    graph = gr.Graph(edge_index.to(device), (SOURCES, TARGETS))
    results = ours(kind, graph, *inputs, dropout=dropout, return_weights=True)
    kept = 1
    if dropout:
        kept = (results[1].cpu() != 0).double() / (1 - dropout)
    expected = loop(kind, edge_index, *exact, kept=kept)
    grads = [oracle.values(t.shape, torch.float64) for t in expected]
    theirs = torch.autograd.grad(expected, exact, grads)
    found = torch.autograd.grad(results, inputs, [g.to(device, dtype) for g in grads])
    assert_all_close([*results, *found], [*expected, *theirs], dtype)


def assert_all_close(found, expected, dtype):
    error = {torch.float64: 1e-11, torch.float32: 1e-4, torch.float16: 6e-3}.get(dtype, 4e-2)
    for actual, wanted in zip(found, expected, strict=True):
        assert actual.dtype == dtype
        scale = max(wanted.abs().max().item(), 1) if wanted.numel() else 1
        assert_close(actual.double(), wanted, rtol=0, atol=error * scale)


def compare_gat(device, dtype, edge_index, heads, width, with_attr, dropout, layout="contiguous"):
    """With no weights returned and no gradient for the edges, the CPU takes a single pass."""
    exact = operands("gat", edge_index.shape[1], heads, width, with_attr)
    inputs = [oracle.relaid(t.to(device, dtype), layout).detach() for t in exact]
    for tensor in *exact[:3], *inputs[:3]:
        tensor.requires_grad_()
    graph = gr.Graph(edge_index.to(device), (SOURCES, TARGETS))
    with torch.random.fork_rng():
        same, weights = ours("gat", graph, *inputs, dropout=dropout, return_weights=True)
    out = ours("gat", graph, *inputs, dropout=dropout)
    assert torch.equal(out, same)
    kept = (weights.cpu() != 0).double() / (1 - dropout) if dropout else 1
    expected = loop("gat", edge_index, *exact, kept=kept)[0]
    grad = oracle.values(out.shape, torch.float64)
    found = torch.autograd.grad(out, inputs[:3], oracle.relaid(grad.to(device, dtype), layout))
    assert_all_close(
        [out, *found], [expected, *torch.autograd.grad(expected, exact[:3], grad)], dtype
    )


@pytest.mark.parametrize("dtype", oracle.FLOATS, ids=str)
def test_gat_in_a_single_pass(engine, dtype):
    edge_index = oracle.edges(SOURCES, TARGETS, 30, hub=4200)
    edge_index[0, :2500] = 3
    shapes = (1, 1), (1, 2), (3, 1), (1, 7), (2, 6), (8, 8), (4, 8), (19, 1), (14, 4), (2, 37)
    shapes += (5, 3), (7, 2)
    for turn, (heads, width) in enumerate(shapes):
        compare_gat(engine, dtype, edge_index, heads, width, turn % 2, 0.25 * (turn % 3 == 0))


@settings(max_examples=60)
@given(
    edges=st.integers(0, 90),
    heads=st.integers(1, 20),
    width=st.integers(1, 35),
    with_attr=st.booleans(),
    dropout=st.sampled_from([0, 0.5]),
    layout=st.sampled_from(oracle.LAYOUTS),
)
def test_gat_in_a_single_pass_at_any_shape(edges, heads, width, with_attr, dropout, layout):
    edge_index = oracle.edges(SOURCES, TARGETS, edges)
    compare_gat("cpu", torch.float32, edge_index, heads, width, with_attr, dropout, layout)


@pytest.mark.parametrize("slope", [0, 0.2, 1, -0.5, 3])
def test_a_single_pass_over_many_rows_some_empty_and_some_masked(slope):
    nodes = 3000
    edge_index = (torch.rand(2, 5000) ** 3 * nodes / 2).long()
    inputs = [torch.randn(nodes, 3, *rest).double().requires_grad_() for rest in ((5,), (), ())]
    mask, grad = torch.zeros(5000, 3).double(), torch.randn(nodes, 3, 5).double()
    mask[torch.rand(5000) < 0.3] = -math.inf if slope > 0 else 0
    inputs[0].detach()[-1], grad[-2] = math.nan, math.inf  # Of nodes with no edges.
    results = []
    for is_learned in False, True:  # A gradient for the edges takes the two passes.
        score = mask.clone().requires_grad_(is_learned)
        out = gr.gat_attention(*inputs, edge_index, edge_score=score, negative_slope=slope)
        single = AttentionCall.backward_from_sums
        with mock.patch.object(AttentionCall, single.__name__, autospec=True) as spy:
            spy.side_effect = single
            results.append(torch.autograd.grad(out, inputs, grad))
        assert spy.called != is_learned
    assert all(each.isfinite().all() for each in results[0])
    torch.testing.assert_close(*results)


def test_the_gradient_of_a_hub_s_score_does_not_drown_in_rounding(engine):
    leaves = torch.arange(2000)
    edge_index = torch.stack([leaves * 0, leaves])  # A leaf's only weight is 1, whatever the score.
    value, scores = torch.randn(2000, 2, 16) + 1, torch.randn(2, 2000, 2, requires_grad=True)
    out = gr.gat_attention(value.to(engine), *scores.to(engine), edge_index.to(engine))
    assert torch.autograd.grad(out.sum(), scores)[0].abs().max() < 0.03  # of sums near 32,000


def test_a_tiny_negative_slope_keeps_its_digits(engine):
    edge_index, value = oracle.edges(SOURCES, SOURCES, 40), torch.randn(SOURCES, 2, 5)
    results = []
    for dtype in torch.float32, torch.float64:
        scores = torch.full((SOURCES, 2), -1.0, dtype=dtype, device=engine, requires_grad=True)
        operands = value.to(scores), scores, scores.detach(), edge_index.to(engine)
        out = gr.gat_attention(*operands, negative_slope=1e-8)
        results.append(torch.autograd.grad(out.sum(), scores)[0].double() * 1e8)
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", oracle.FLOATS, ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_long_rows_at_both_ends(engine, kind, dtype):
    edge_index = oracle.edges(SOURCES, TARGETS, 30, hub=4200)
    edge_index[0, :2500] = 3
    for heads, width, with_attr in (
        (1, 1, 1),
        (3, 7, 0),
        (8, 8, 0),
        (4, 16, 0),
        (13, 4, 1),
        (2, 37, 1),
    ):
        dropout = 0.25 if heads == 13 else 0
        compare(kind, engine, dtype, edge_index, heads, width, with_attr, dropout)


@settings(max_examples=60)
@given(
    kind=st.sampled_from(KINDS),
    edges=st.integers(0, 90),
    heads=st.integers(1, 10),
    width=st.integers(1, 35),
    with_attr=st.booleans(),
    dropout=st.sampled_from([0, 0.5]),
    layout=st.sampled_from(oracle.LAYOUTS),
)
def test_any_shape(device, kind, edges, heads, width, with_attr, dropout, layout):
    edge_index = oracle.edges(SOURCES, TARGETS, edges)
    compare(kind, device, torch.float32, edge_index, heads, width, with_attr, dropout, layout)


@pytest.mark.parametrize("with_attr", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_derivatives(device, kind, with_attr):
    graph = gr.Graph(oracle.edges(SOURCES, TARGETS, 14, device), (SOURCES, TARGETS))
    inputs = [t.to(device).requires_grad_() for t in operands(kind, 14, 2, 3, with_attr)]

    def function(*tensors):
        with torch.random.fork_rng():
            torch.manual_seed(1)
            return ours(kind, graph, *tensors, dropout=0.3 * with_attr, return_weights=with_attr)

    assert gradcheck(
        function, inputs, check_forward_ad=True, check_batched_grad=not with_attr, fast_mode=True
    )
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)
    # A backward pass that is itself differentiable takes another route.
    out = function(*inputs)[0].square().sum()
    fused = torch.autograd.grad(out, inputs, retain_graph=True)
    for a, b in zip(fused, torch.autograd.grad(out, inputs, create_graph=True), strict=True):
        assert_close(a, b)


def test_dropout_follows_the_seed_and_drops_its_share(device):
    graph = gr.Graph(oracle.edges(SOURCES, TARGETS, 20000, device), (SOURCES, TARGETS))
    inputs = [t.to(device) for t in operands("gat", 20000, 4, 2, False)]

    def dropped(seed, dropout=0.3):
        torch.manual_seed(seed)
        return ours("gat", graph, *inputs, dropout=dropout, return_weights=True)[1] == 0

    first, second = dropped(1), dropped(2)
    assert torch.equal(first, dropped(1))
    # Five standard deviations, for one draw and for pairs across seeds, heads and edges.
    assert abs(first.double().mean() - 0.3) < 0.008
    for both in first & second, first[:, 1:] & first[:, :-1], first[1:] & first[:-1]:
        assert abs(both.double().mean() - 0.09) < 0.007
    assert dropped(1, 1.0).all()
    assert not ours("gat", graph, *inputs, dropout=1.0).any()


@pytest.mark.parametrize("hub", [0, 4200])
def test_masked_large_and_nan_scores_stay_in_their_rows(device, hub):
    target = torch.tensor([0, 0, 1, 1, 2, 2, 3, 3] + [0, 1] * hub, device=device)
    source = torch.arange(len(target), device=device) % 2
    inf = math.inf
    score = torch.tensor([-inf, -inf, -inf, 0, 900, 0, math.nan, 0] + [-inf, -inf] * hub)
    score = score.to(device)[:, None].requires_grad_()
    value = torch.tensor([[[2.0]], [[4.0]]], device=device)
    graph = gr.Graph(torch.stack([source, target]), (2, 4))
    zeros = torch.zeros(4, 1, device=device)
    out = gr.gat_attention(value, zeros[:2], zeros, graph, edge_score=score).flatten()
    assert_close(out, torch.tensor([0, 4, 2, math.nan]))
    out[:3].sum().backward()
    assert not score.grad[:6].any()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"value": torch.ones(3, 4)}, ValueError, r"value has shape \(3, 4\)"),
        ({"value": torch.ones(3, 2, 4).long()}, TypeError, "value has dtype"),
        ({"src_score": torch.ones(2, 2)}, ValueError, "src_score has 2 rows; expected 3"),
        ({"dst_score": torch.ones(3, 1)}, ValueError, "dst_score has rows of shape"),
        ({"dst_score": torch.ones(1, 2)}, IndexError, "edge_index holds 2"),
        ({"edge_score": torch.ones(5, 2)}, ValueError, "edge_score has 5 rows"),
        ({"src_score": None}, TypeError, "src_score is a NoneType"),
        ({"dropout": 1.5}, ValueError, "dropout is 1.5"),
        ({"negative_slope": "steep"}, TypeError, "negative_slope is 'steep'"),
    ],
)
def test_bad_arguments(change, error, message):
    good = {"value": torch.ones(3, 2, 4), "src_score": torch.ones(3, 2)}
    good |= {"dst_score": torch.ones(3, 2), "graph": torch.tensor([[0, 1], [2, 2]])}
    with pytest.raises(error, match=message):
        gr.gat_attention(**good | change)
