"""Both runs of a checkpoint take the same way, although the first was given a deferred tensor."""

import copy

import pytest
import torch
from fusion.programs import assert_alike, derivatives
from torch import nn
from torch.utils.checkpoint import checkpoint

import gnnreduce as gr
from gnnreduce._fusion.engines import contractions

ROW, COL = torch.arange(400) % 100, torch.arange(400) % 7


class Gathering(nn.Module):
    def forward(self, x):
        messages = (x[ROW] * x[COL]).tanh()
        return torch.zeros_like(x).index_add_(0, COL, messages)


class Contracting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("constant", torch.eye(8)[:, :, None] * torch.eye(8))

    def forward(self, x):
        return torch.einsum("njk,nj->nk", torch.einsum("ijk,ni->njk", self.constant, x), x)


PARTS = {
    "edges": lambda model, x: x[ROW] * x[COL],
    "gathers": lambda model, x: model.gathering(x),
    "contraction": lambda model, x: model.contracting(x),
    "operator": lambda model, x: gr.ops.scatter(x, COL[: len(x)], dim=0, reduce="max"),
}
WAYS = {
    "argument": lambda part, x: checkpoint(part, x, use_reentrant=False),
    "keyword": lambda part, x: checkpoint(part, x=x, use_reentrant=False),
    "closure": lambda part, x: checkpoint(lambda: part(x), use_reentrant=False),
}


class Checkpointing(nn.Module):
    def __init__(self, *names):
        super().__init__()
        self.names, self.gathering, self.contracting = names, Gathering(), Contracting()

    def forward(self, x):
        source, way, part = self.names
        return WAYS[way](lambda x: PARTS[part](self, x), PARTS[source](self, x))


@pytest.mark.parametrize("part", ["gathers", "contraction", "operator"])
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("source", ["edges", "contraction"])
def test_it_has_eagers_derivatives(source, way, part, monkeypatch):
    monkeypatch.setattr(contractions, "is_worthwhile", lambda *_: True)
    torch.manual_seed(0)
    plain, x = Checkpointing(source, way, part).double(), torch.randn(100, 8).double() / 2
    assert_alike(derivatives(gr.accelerate(copy.deepcopy(plain)), x), derivatives(plain, x))
