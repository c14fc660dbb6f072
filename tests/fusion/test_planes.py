"""Tensor products, in every order of contraction, against eager torch."""

import copy
import random

import pytest
import torch
from fusion.programs import assert_alike, derivatives
from torch import nn

import gnnreduce as gr
from gnnreduce._fusion.engines import native

NODES, EDGES = 20, 150
ORDERS = (
    lambda x, y, c: torch.einsum("zui,zik->zuk", x, torch.einsum("zj,ijk->zik", y, c)),
    lambda x, y, c: (x[:, :, :, None] * torch.einsum("zj,ijk->zik", y, c)[:, None]).sum(2),
    lambda x, y, c: torch.einsum("zuij,ijk->zuk", torch.einsum("zui,zj->zuij", x, y), c),
    lambda x, y, c: torch.einsum("zuk,zj->zuk", x.tanh() @ c[:, 0], y),
    lambda x, y, c: torch.einsum("zik,zui->zku", torch.einsum("zj,ijk->zik", y, c), x),
    lambda x, y, c: x[:, :, 1:].square().sum(2, keepdim=True) * y[:, None],
)


class Product(nn.Module):
    def __init__(self, seed, orders=ORDERS):
        super().__init__()
        draw = random.Random(seed)
        self.channels, self.sizes = draw.choice([16, 19, 32]), [1, 3, 5, 7][: draw.randint(2, 4)]
        self.paths = [
            (draw.randrange(1, len(self.sizes)), draw.choice(orders), draw.random() < 0.5)
            for _ in range(draw.randint(1, 4))
        ]
        self.couplings = nn.ParameterList(
            torch.randn(self.sizes[at], 3, draw.choice([1, 3, 5])) for at, *_ in self.paths
        )
        self.radial = nn.Linear(3, len(self.paths) * self.channels)
        self.scale = nn.Parameter(torch.randn(self.channels, 1))

    def forward(self, x, y, ends):
        blocks = x[ends[0]].split([self.channels * size for size in self.sizes], 1)
        weights, parts = self.radial(y).view(EDGES, -1, self.channels, 1).unbind(1), []
        for (at, order, is_learned), c, w in zip(self.paths, self.couplings, weights, strict=True):
            block = blocks[at].view(EDGES, self.channels, -1) * (self.scale if is_learned else w)
            parts.append(order(block, y, c).flatten(1))
        m = torch.cat([*parts, blocks[0]], 1)
        return m.new_zeros(NODES, m.shape[1]).index_add(0, ends[1], m)


def inputs_for(model):
    x = torch.randn(NODES, model.channels * sum(model.sizes))
    return x, torch.randn(EDGES, 3), torch.randint(NODES, (2, EDGES))


@pytest.mark.parametrize("seed", range(24))
def test_a_random_product(seed):
    model = Product(seed)
    ours, inputs = gr.accelerate(copy.deepcopy(model)), inputs_for(model)
    assert_alike(*(derivatives(each, *inputs, orders=2) for each in (ours, model)), 2e-4)


@pytest.mark.parametrize("seed", range(4))
def test_no_step_shuffles_the_channels(seed, monkeypatch):
    programs, run = [], native.run
    monkeypatch.setattr(native, "run", lambda *args: programs.append(args) or run(*args))
    model = gr.accelerate(Product(seed, ORDERS[:2]))
    model(*inputs_for(model)).sum().backward()
    steps = [step for own, _, domain in programs if domain.edges == EDGES for step in own.steps]
    groups = [step.numbers[0] for step in steps if step.op in ("repeat", "fold", "transpose")]
    assert groups and max(groups) < model.channels
