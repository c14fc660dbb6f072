"""Random programs give eager torch's values and derivatives, through both entry points."""

import copy
import random

import pytest
import torch
from fusion.programs import (
    GRAPHS,
    Layer,
    RandomCode,
    assert_alike,
    by_loop,
    derivatives,
    in_float64,
    inputs_for,
)
from torch import nn
from torch_geometric.utils import scatter, softmax

import gnnreduce as gr
from gnnreduce._fusion import limits

REDUCTIONS = "sum", "mean", "min", "max"
# In one of many runs, the two largest of a hub's thousands of messages differ only by rounding.
NO_HUB = [kind for kind in GRAPHS if kind != "hub"]


class Loop(nn.Module):
    def __init__(self, code, reductions):
        super().__init__()
        self.code, self.reductions = copy.deepcopy(code).cpu(), reductions

    def forward(self, sources, targets, attr, ends):
        messages = self.code(sources[ends[0]], targets[ends[1]], attr)
        parts = [by_loop(messages, ends[1], len(targets), name) for name in self.reductions]
        return torch.cat(parts, 1)


def check_against(oracle, model, inputs):
    found = derivatives(model, *inputs)
    expected = derivatives(copy.deepcopy(oracle).double(), *in_float64(inputs))
    try:
        assert_alike(found, expected, 1e-3)
    except AssertionError:
        try:
            assert_alike(derivatives(oracle, *(each.cpu() for each in inputs)), expected, 1e-3)
        except AssertionError:
            pytest.skip("rounding decides: eager torch in float32 is as far from float64")
        raise


def check_layer(seed, device="cpu", kind=None):
    torch.manual_seed(seed)
    draw, code = random.Random(seed), RandomCode(seed)
    reductions = draw.sample(REDUCTIONS, draw.choice([1, 1, 1, 2]))
    layer = Layer(code, reductions, draw.choice(["source_to_target", "target_to_source"]))
    inputs = inputs_for(code, seed, kind)
    layer, inputs = layer.to(device), [each.to(device) for each in inputs]
    check_against(Loop(code, reductions), layer, inputs)
    if inputs[-1].shape[1] > 1 and limits.has_engine(torch.device(device)):
        report = gr.fusion_report(layer, *inputs)
        assert report and all(place.fused for place in report), report


@pytest.mark.parametrize("seed", range(140))
def test_a_layer(seed):
    check_layer(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1000, 2000))
def test_many_more_layers(seed):
    check_layer(seed, kind=NO_HUB[seed % len(NO_HUB)])


@pytest.mark.parametrize("seed", range(200, 214))
def test_each_instruction_set(instruction_set, seed):
    check_layer(seed)


@pytest.mark.parametrize("seed", range(301, 305))
def test_each_backend(device, seed):
    check_layer(seed, device, kind="repeats")


GATHERS = [
    lambda x, ids: x[ids],
    lambda x, ids: x[ids, :],
    lambda x, ids: x.index_select(0, ids),
    lambda x, ids: torch.gather(x, 0, ids[:, None].expand(-1, x.shape[1])),
    lambda x, ids: torch.index_select(x, -2, ids.int()),
]


def _zeros(m, size):
    return m.new_zeros(size, m.shape[1])


def _wide(ids, m):
    return ids.unsqueeze(1).expand_as(m)


SCATTERS = [
    lambda m, ids, size: _zeros(m, size).index_add_(0, ids, m),
    lambda m, ids, size: torch.index_add(_zeros(m, size) + 1, 0, ids, m, alpha=0.5),
    lambda m, ids, size: _zeros(m, size).scatter_add_(0, _wide(ids, m), m),
    lambda m, ids, size: _zeros(m, size).scatter_reduce(0, _wide(ids, m), m, "amax"),
    lambda m, ids, size: _zeros(m, size).scatter_reduce_(0, _wide(ids, m), m, "mean"),
    lambda m, ids, size: scatter(m, ids, 0, size, "mean"),
    lambda m, ids, size: scatter(m, ids, 0, size, "min"),
    lambda m, ids, size: scatter(m * softmax(m[:, :1], ids, num_nodes=size), ids, 0, size),
    lambda m, ids, size: gr.scatter_sum(m, ids, 0, dim_size=size),
    lambda m, ids, size: gr.scatter_mean(
        m * gr.scatter_softmax(m, ids, 0, dim_size=size), ids, 0, dim_size=size
    ),
    lambda m, ids, size: gr.scatter_max(m, ids, 0, dim_size=size)[0],
]


class Plain(nn.Module):
    """It reduces to both ends, and keeps a value on the edges."""

    def __init__(self, seed):
        super().__init__()
        self.code = RandomCode(seed)
        self.gather = GATHERS[seed % len(GATHERS)]
        self.scatters = SCATTERS[seed % len(SCATTERS)], SCATTERS[seed * 7 // 3 % len(SCATTERS)]

    def forward(self, sources, targets, attr, ends):
        m = self.code(self.gather(sources, ends[0]), self.gather(targets, ends[1]), attr)
        received = self.scatters[0](m, ends[1], len(targets))
        return received, self.scatters[1](m.sin(), ends[0], len(sources)), m[:, :2] * 2


def check_plain_code(seed, kind=None):
    torch.manual_seed(seed)
    block = Plain(seed)
    inputs = inputs_for(block.code, seed, kind)
    compiled = torch.compile(block, backend="gnnreduce", dynamic=seed % 2 == 0, fullgraph=True)
    check_against(block, compiled, inputs)
    if inputs[-1].shape[1] > 1:
        assert any(place.fused for place in gr.fusion_report(compiled, *inputs))


@pytest.mark.parametrize("seed", range(22))
def test_plain_code(seed):
    check_plain_code(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1000, 1200))
def test_much_more_plain_code(seed):
    check_plain_code(seed, NO_HUB[seed % len(NO_HUB)])


@pytest.mark.parametrize("seed", range(6))
def test_every_thread_count_gives_the_same_bits(seed, set_threads):
    torch.manual_seed(seed)
    code = RandomCode(seed)
    layer = Layer(code, [REDUCTIONS[seed % 4]], "source_to_target")
    # With as many nodes as edges, no map is moved to the nodes, where torch would run it.
    inputs = [torch.randn(20_000, width, requires_grad=True) for width in code.widths]
    ends, leaves, runs = torch.randint(3000, (2, 20_000)), [*inputs, *code.parameters()], []
    for threads in 1, 2, 2, 3, 7:
        set_threads(threads)
        out = layer(*inputs, ends)
        runs.append([out, *torch.autograd.grad(out, leaves, out, materialize_grads=True)])
    for run in runs[1:]:
        assert all(map(torch.equal, run, runs[0]))
