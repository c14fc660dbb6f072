"""Seeded random programs that write, alias, keep, hook and checkpoint agree with eager torch."""

import copy
import random

import pytest
import torch
from fusion.programs import assert_alike
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import gnnreduce as gr

NODES, EDGES, WIDTH = 300, 9000, 32
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
SCRIPTS = torch.jit.CompilationUnit(
    """
def gated(a, b):
    return a * b.sigmoid()

def summed(m, ids, size: int):
    return torch.zeros(size, m.size(1), dtype=m.dtype).index_add_(0, ids, m)
"""
)


@pytest.fixture(autouse=True)
def _fusing():
    """In place of this folder's fixture: the limits stay as users have them."""


class _Steep(torch.autograd.Function):
    """Its gradient is not that of its steps."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0].cos() * 3


class Run:
    """One call. Each step takes edge values, and gives another."""

    def __init__(self, model, x, attr, ends):
        self.model, self.draw = model, random.Random(model.seed)
        self.x, (self.j, self.i) = x * 1, ends
        self.values = [self.x[self.j], self.x.index_select(0, self.i), attr]

    def pick(self):
        return self.values[-1] if self.draw.random() < 0.5 else self.draw.choice(self.values)

    def smooth(self, a, b):
        return self.draw.choice([torch.tanh, torch.sin, F.silu, torch.sigmoid])(a)

    def arithmetic(self, a, b):
        return self.draw.choice([torch.add, torch.sub, torch.mul])(a, b) / 2

    def linear(self, a, b):
        return self.model.single(a)

    def linear_of_both(self, a, b):
        return self.model.pair(torch.cat([a, b], 1))

    def offset(self, a, b):
        far = self.x.detach().mul(64).round() / 64 + 4096  # Its differences are exact.
        return self.model.single(far[self.j] - far[self.i]) + a

    def unfused(self, a, b):
        return a.cumsum(1) / 8

    def view(self, a, b):
        return self.draw.choice([a.view(-1, 4, 8).flatten(1), a[:], a.t().t(), a.detach()])

    def narrow(self, a, b):
        weight = a.mean(1).unsqueeze(1)
        self.model.kept.append(weight)
        return weight * b

    def write(self, a, b):
        own = a + b
        alias = own.view(-1, 2, 16)
        own.mul_(0.5).add_(a)
        return alias.flatten(1)

    def write_through_a_view(self, a, b):
        own = a + 1
        before = own * 2
        own[:, 3:9].mul_(-1)
        if self.draw.random() < 0.5:
            own[:, 0] = b[:, 1]
        return own + before

    def write_unseen(self, a, b):
        own = a + 1
        with torch.no_grad():
            own.mul_(0.5)
        own.detach().add_(1)
        return own

    def write_to_nodes(self, a, b):
        rows = self.x[self.j]
        self.x += 0.5
        return a + rows - self.x[self.j] * 0.5

    def write_to_a_parameter(self, a, b):
        out = a + self.model.shift
        self.model.shift.data.mul_(0.5)
        return out

    def function(self, a, b):
        return _Steep.apply(a)

    def without_grad(self, a, b):
        with torch.no_grad():
            gate = a.sigmoid()
        return gate * b

    def hook(self, a, b):
        if a.requires_grad and not a.is_leaf:
            a.register_hook(lambda grad: None if grad is None else grad * 2)
        return a + b

    def keep(self, a, b):
        self.model.kept.append(a)
        return a * 0.5 + b

    def statistic(self, a, b):
        return b / (1 + a.detach().abs().mean()) + a.mean(0)

    def script(self, a, b):
        return SCRIPTS.gated(a, b) if self.model.is_ours else a * b.sigmoid()

    def checkpoint(self, a, b):
        return checkpoint(lambda m: self.model.single(m).tanh(), a, use_reentrant=False)

    def round_trip(self, a, b):
        nodes = self.summed(a)
        nodes = self.draw.choice([nodes, nodes.cumsum(1) / 8, self.model.single(nodes)])
        self.model.kept += [nodes] * (self.draw.random() < 0.3)
        return nodes.tanh()[self.j] * b

    def forces(self, a, b):
        if not a.requires_grad:
            return b
        energy = self.summed(self.model.single(a).sin() * b).square().sum()
        return torch.autograd.grad(energy, a, create_graph=True)[0].tanh()

    def summed(self, m):
        if self.draw.random() < 0.15 and self.model.is_ours:
            return SCRIPTS.summed(m, self.i, NODES) / 30
        return m.new_zeros(NODES, WIDTH).index_add_(0, self.i, m) / 30

    STEPS = (
        *(smooth, arithmetic, linear, linear_of_both, keep) * 3,
        *(offset, unfused, view, narrow, write, write_through_a_view, write_unseen, write_to_nodes),
        *(write_to_a_parameter, function, without_grad, hook, statistic, script, checkpoint),
        *(round_trip, round_trip, forces),
    )

    def result(self):
        for _ in range(self.draw.randint(3, 12)):
            step = self.draw.choice(self.STEPS)
            self.values.append(step(self, self.pick(), self.pick()))
            if self.draw.random() < 0.6:  # What is no longer held needs no gradient of its own.
                self.values.pop(self.draw.randrange(len(self.values) - 1))
        return self.summed(self.values[-1] + self.pick())


class Effects(nn.Module):
    def __init__(self, seed):
        super().__init__()
        self.seed, self.is_ours = seed, False
        self.single, self.pair = nn.Linear(WIDTH, WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        self.shift = nn.Parameter(torch.randn(WIDTH))

    def forward(self, x, attr, ends):
        self.kept = []
        return Run(self, x, attr, ends).result()


def outcome(model, x, attr, ends, needs):
    """The results, and two orders of gradients by the inputs, the weights and what was kept."""
    inputs = [each.clone().requires_grad_(own) for each, own in zip((x, attr), needs, strict=True)]
    last = [model(*inputs, ends), *model.kept]
    assert all(type(each) is torch.Tensor for each in last)
    found, flags = last[:], [each.requires_grad for each in last]
    wanted = [each for each in (*inputs, *model.parameters(), *model.kept) if each.requires_grad]
    for _ in range(2):
        loss = sum(each.tanh().sum() / len(each) ** 0.5 for each in last)
        if loss.requires_grad:
            last = torch.autograd.grad(loss, wanted, create_graph=True, materialize_grads=True)
        else:
            last = [*map(torch.zeros_like, wanted)]
        found += last
    return [each.detach() for each in found], flags


def check(seed):
    torch.manual_seed(seed)
    theirs, needs = Effects(seed), (seed % 4 > 0, seed % 3 > 0)
    ours = gr.accelerate(copy.deepcopy(theirs))
    ours.is_ours = True
    inputs = torch.randn(NODES, WIDTH), torch.randn(EDGES, WIDTH), torch.randint(NODES, (2, EDGES))
    (found, flags), (expected, expected_flags) = (
        outcome(m, *inputs, needs) for m in (ours, theirs)
    )
    assert flags == expected_flags
    assert_alike(found, expected, 2e-3)


@pytest.mark.parametrize("seed", [*range(120), 1487, 1588, 1779, 1931])
def test_a_program(seed):
    check(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1000, 2500))
def test_many_more_programs(seed):
    check(seed)
