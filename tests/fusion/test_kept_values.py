"""The gradient by an edge value that the code keeps counts each use of that value."""

import copy

import pytest
import torch
from fusion.programs import assert_alike, edges_of
from torch import nn
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import softmax

import gnnreduce as gr

STEPS = "gather", "joined", "difference", "hidden", "scores", "shares", "messages"


class Keeping(MessagePassing):
    def __init__(self, step):
        super().__init__()
        self.step, self.first, self.second = step, nn.Linear(32, 16), nn.Linear(16, 16)

    def forward(self, x, ends):
        return self.propagate(ends, x=x), self.kept

    def message(self, x_i, x_j, index, size_i):
        joined, difference = torch.cat([x_i, x_j], 1), x_j - x_i
        hidden = (self.first(joined) + self.second(difference)).tanh()
        scores = hidden.sum(1, keepdim=True)
        shares = softmax(scores, index, num_nodes=size_i)
        messages = shares * (hidden + x_j)
        self.kept = (x_j, joined, difference, hidden, scores, shares, messages)[self.step]
        return messages


class Gated(MessagePassing):
    """It keeps the state of its edges, as GatedGCN does."""

    def forward(self, x, ends):
        return self.propagate(ends, x=x), self.kept

    def message(self, x_i, x_j):
        self.kept = x_i * x_j
        return self.kept.sigmoid() * x_j


ENTRIES = [gr.accelerate, lambda model: torch.compile(model, backend="gnnreduce")]


def check(entry, theirs):
    x, ends, found = torch.randn(13, 16, requires_grad=True), edges_of("plain", 13, 13), []
    ours = entry(copy.deepcopy(theirs))
    for model in ours, theirs:
        out, kept = model(x, ends)
        found.append(torch.autograd.grad(out.square().sum() + kept.sum(), (x, kept)))
    assert_alike(*found)
    return gr.fusion_report(ours, x, ends)


@pytest.mark.parametrize("entry", ENTRIES, ids=["accelerate", "backend"])
@pytest.mark.parametrize("step", STEPS)
def test_each_value_on_the_way(entry, step):
    check(entry, Keeping(STEPS.index(step)))


@pytest.mark.parametrize("entry", ENTRIES, ids=["accelerate", "backend"])
def test_a_wide_state_is_still_fused(entry):
    report = check(entry, Gated())
    assert report and all(place.fused for place in report)
