"""Each model against its formula on dense matrices, or against PyG's layers."""

import math

import pytest
import torch
import torch_geometric.nn as pyg
from torch.nn.functional import elu
from torch_geometric.data import Data

from gnnreduce import Graph
from gnnreduce.training import _networks
from gnnreduce.training._distributed.team import Team
from gnnreduce.training._feeds.examples import Examples
from gnnreduce.training._feeds.whole import CollectionFeed, ModelInputs
from gnnreduce.training._inputs import (
    InputLinear,
    Joined,
    dropout,
    is_bag_of_words,
    to_bag_of_words,
)
from gnnreduce.training._networks import Batch, build
from gnnreduce.training._settings import MODELS, WEIGHTED_MODELS, Settings

CPU = torch.device("cpu")
NODES, FEATURES, CLASSES = 30, 12, 3
DEGREES = torch.tensor([1, 5, 9, 2])


def random_graph(nodes=NODES):
    """Directed, with an isolated node, and without self-loops or repeated edges."""
    adjacency = (torch.rand(nodes, nodes) < 0.2).fill_diagonal_(False)
    adjacency[0] = adjacency[:, 0] = False
    x = torch.rand(nodes, FEATURES) * (torch.rand(nodes, FEATURES) < 0.4)
    return x, adjacency.nonzero().T.contiguous()


def scrambled(name, collection=False, **more):
    """A model in which no bias is zero, so that a misplaced one shows."""
    more = {"conv": "sage", "norm": "batch", **more} if name == "residual" else {}
    settings = Settings(name, hidden=16, **more)
    model = build(settings, FEATURES, CLASSES, collection, DEGREES, edge_width=2).eval()
    for parameter in model.parameters():
        parameter.data.normal_(std=0.4)
    return model


def gcn(p, x, a, s):
    hidden = (s @ x @ p["input.weight"] + p["convs.0.bias"]).relu()
    return s @ hidden @ p["convs.1.lin.weight"].T + p["convs.1.bias"]


def sage(p, x, a, s):
    mean = a / a.sum(1, keepdim=True).clamp(min=1)
    around, own = p["input.weight"].chunk(2, dim=1)
    hidden = (mean @ x @ around + x @ own + p["bias"]).relu()
    around, own = p["convs.1.lin_l.weight"].T, p["convs.1.lin_r.weight"].T
    return mean @ hidden @ around + hidden @ own + p["convs.1.lin_l.bias"]


def gat(p, x, a, s):
    def attend(h, conv):
        source, target = ((h * p[f"{conv}.att_{end}"]).sum(2).T for end in ("src", "dst"))
        scores = torch.nn.functional.leaky_relu(target[:, :, None] + source[:, None], 0.2)
        weights = scores.masked_fill(s == 0, -math.inf).softmax(2)
        return torch.einsum("hts,shc->thc", weights, h).flatten(1) + p[f"{conv}.bias"]

    hidden = elu(attend((x @ p["input.weight"]).view(NODES, 8, -1), "convs.0"))
    return attend((hidden @ p["convs.1.lin.weight"].T).unsqueeze(1), "convs.1")


def mlp(p, x, a, s):
    hidden = (x @ p["input.weight"] + p["bias"]).relu()
    return hidden @ p["linears.0.weight"].T + p["linears.0.bias"]


def appnp(p, x, a, s):
    start = mlp(p, x, a, s)
    return 0.9 * s @ (0.9 * s @ start + 0.1 * start) + 0.1 * start


def sgc(p, x, a, s):
    return s @ s @ x @ p["input.weight"] + p["bias"]


def gcn2(p, x, a, s):
    start = hidden = (x @ p["input.weight"] + p["bias"]).relu()
    for depth in range(2):
        beta = math.log(0.5 / (depth + 1) + 1)
        mix = (1 - beta) * torch.eye(16) + beta * p[f"convs.{depth}.weight1"]
        hidden = ((0.9 * s @ hidden + 0.1 * start) @ mix).relu()
    return hidden @ p["output.weight"].T + p["output.bias"]


FORMULAS = {formula.__name__: formula for formula in (gcn, sage, gat, mlp, appnp, sgc, gcn2)}


@pytest.mark.parametrize(
    ("name", "weighted"), [(n, False) for n in FORMULAS] + [(n, True) for n in WEIGHTED_MODELS]
)
def test_scores_and_gradients_follow_the_formula(name, weighted):
    model, (x, edges) = scrambled(name), random_graph()
    weight = torch.rand(edges.size(1)) + 0.1 if weighted else None
    a = torch.zeros(NODES, NODES)
    a[edges[1], edges[0]] = weight if weighted else 1
    looped = a + torch.eye(NODES)
    scale = looped.sum(1).rsqrt()
    parameters = dict(model.named_parameters())
    normalised = x / x.sum(1, keepdim=True).clamp(min=1e-12)
    expected = FORMULAS[name](parameters, normalised, a, scale[:, None] * looped * scale)
    wanted = torch.autograd.grad(expected.square().sum(), list(parameters.values()))
    for features in (normalised, to_bag_of_words(x, CPU)):
        scores = model(Batch(features, Graph(edges, NODES), weight))[0]
        torch.testing.assert_close(scores, expected, atol=1e-4, rtol=1e-4)
        gradients = torch.autograd.grad(scores.square().sum(), list(parameters.values()))
        torch.testing.assert_close(gradients, wanted, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("conv", ["sage", "gcn", "gine"])
@pytest.mark.parametrize("norm", ["batch", "layer", "none"])
def test_the_residual_model_follows_its_formula(conv, norm):
    model = scrambled("residual", conv=conv, norm=norm, dropout=0.0).train()
    (x, edges), p = random_graph(), dict(model.named_parameters())
    attr, a, e = (
        torch.randn(edges.size(1), 2),
        torch.zeros(NODES, NODES),
        torch.zeros(NODES, NODES, 2),
    )
    a[edges[1], edges[0]], e[edges[1], edges[0]] = 1, attr
    mean, looped = a / a.sum(1, keepdim=True).clamp(min=1), a + torch.eye(NODES)

    def linear(h, name):
        return h @ p[f"{name}.weight"].T + p.get(f"{name}.bias", 0)

    def activated(h, name):
        if norm != "none":
            variance, centre = torch.var_mean(h, int(norm == "layer"), correction=0, keepdim=True)
            h = (h - centre) / (variance + 1e-5).sqrt() * p[f"{name}.weight"] + p[f"{name}.bias"]
        return h.relu()

    h = activated(x @ p["input.weight"], "norm")
    for at in "stack.0", "stack.1":
        if conv == "sage":
            out = linear(mean @ h, f"{at}.conv.lin_l") + linear(h, f"{at}.conv.lin_r")
        elif conv == "gcn":
            scale = looped.sum(1).rsqrt()
            around = (scale[:, None] * looped * scale) @ h
            out = linear(around, f"{at}.conv.lin") + linear(h, f"{at}.own")
        else:
            around = (mean[:, :, None] * (h + linear(e, f"{at}.conv.lin")).relu()).sum(1)
            out = linear(around, f"{at}.conv.nn.0") + linear(h, f"{at}.own")
        h = activated(out, f"{at}.norm")
    found = model(Batch(x, Graph(edges, NODES), edge_attr=attr))
    torch.testing.assert_close(found, (linear(h, "output"), h), atol=1e-3, rtol=1e-3)


def test_joined_inputs_are_mapped_as_one_matrix():
    x, extra, linear = random_graph()[0], torch.randn(NODES, 3), InputLinear(FEATURES + 3, 5, 0.0)
    x = x / x.sum(1, keepdim=True).clamp(min=1e-12)
    for own in x, x.double(), to_bag_of_words(x, CPU):
        expected = torch.cat([x, extra], dim=1) @ linear.weight
        torch.testing.assert_close(linear(Joined(own, extra)), expected)


@pytest.mark.parametrize("name", sorted(set(MODELS) - set(FORMULAS)))
def test_the_other_models_agree_with_pygs_layers(name, monkeypatch):
    ours, (x, edges) = scrambled(name, conv="gat"), random_graph()
    scores = ours(Batch(x, Graph(edges, NODES)))[0]
    monkeypatch.setattr(_networks, "layers", pyg)
    theirs = scrambled(name, conv="gat")
    theirs.load_state_dict(ours.state_dict())
    torch.testing.assert_close(scores, theirs(Batch(x, edges))[0], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_a_graph_scores_the_same_alone_and_in_a_batch(name):
    graphs = [Data(*random_graph(nodes)) for nodes in (7, 1, 12, 5)]
    model, examples = scrambled(name, collection=True), Examples(graphs)
    chosen = torch.tensor([2, 0, 3, 1])
    feed = CollectionFeed(examples, ModelInputs(examples.x), model.encoder.settings, Team(CPU))
    together = feed.evaluate(model, chosen)[0]
    for scores, index in zip(together, chosen, strict=True):
        x, edges = graphs[index].x, graphs[index].edge_index
        alone = model(Batch(x, Graph(edges, len(x)), owner=torch.zeros(len(x), dtype=torch.long)))
        torch.testing.assert_close(scores, alone[0][0], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("p", [0.01, 0.5, 0.6, 0.95])
def test_dropout_drops_its_share_and_keeps_the_mean(p):
    x = torch.ones(333, 601, requires_grad=True)
    out = dropout(x, p, training=True)
    assert float((out == 0).float().mean()) == pytest.approx(p, abs=0.004)
    assert out.max().item() == pytest.approx(1 / (1 - p), rel=1e-3)
    assert torch.equal(torch.autograd.grad(out.sum(), x)[0], out)
    assert not torch.equal(out, dropout(x, p, training=True))
    assert dropout(x, p, training=False) is x


def test_only_wide_sparse_counts_are_a_bag_of_words(words):
    assert is_bag_of_words(words.x) and is_bag_of_words(words.x[:, :5].to_sparse())
    assert not any(map(is_bag_of_words, (words.x[:, :50], -words.x, 1 - words.x)))
