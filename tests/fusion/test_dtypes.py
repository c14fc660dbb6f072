"""float64 and bfloat16 are fused, and are as near to the exact result as eager torch is."""

import copy
from contextlib import nullcontext

import pytest
import torch
from fusion.test_rules import BINARY, ROW_WISE, UNARY, orders_of
from torch import nn

import gnnreduce as gr

NODES, EDGES, WIDTH = 40, 700, 48


@pytest.mark.parametrize("name", [*UNARY, *BINARY, *ROW_WISE])
def test_a_rule_in_float64(name):
    function = (UNARY | BINARY | ROW_WISE)[name]
    count = 2 if name in BINARY and name not in ROW_WISE else 1
    tables = [torch.randn(50, 3, 4, dtype=torch.float64) * 3 for _ in range(count)]
    tables[0][0] *= 1 if name in ROW_WISE else 8
    ours, theirs = (orders_of(function, tables, each, torch.float64) for each in (True, False))
    rtol = 1e-7 if name == "hardsigmoid" else 1e-10  # torch's derivative is a float32 sixth.
    for a, b in zip(ours, theirs, strict=True):
        torch.testing.assert_close(a, b, rtol=rtol, atol=1e-11, equal_nan=True)


class Block(nn.Module):
    def __init__(self, norm, reduce):
        super().__init__()
        self.reduce = reduce
        self.net = nn.Sequential(
            nn.Linear(2 * WIDTH + 5, 33), norm(33), nn.SiLU(), nn.Linear(33, WIDTH)
        )

    def forward(self, x, attr, ends):
        m = self.net(torch.cat([x[ends[0]], x[ends[1]], attr], 1)) * x[ends[0]].tanh()
        m = torch.where(attr[:, :1].float() > 0, m, 0.5 * m)
        ids = ends[1, :, None].expand_as(m)
        return m.new_zeros(x.shape).scatter_reduce(0, ids, m, self.reduce, include_self=False)


def results(model, dtype, inputs):
    own = torch.float32 if dtype.itemsize == 2 else dtype
    model.to(own)
    x, attr = (each.to(own).clone().requires_grad_() for each in inputs[:2])
    with torch.autocast(x.device.type, dtype) if dtype.itemsize == 2 else nullcontext():
        out = model(x, attr, inputs[2])
        report = gr.fusion_report(model, x, attr, inputs[2])
    weights = [model.net[0].weight, model.net[3].weight, *model.net[1].parameters()]
    first = torch.autograd.grad(out.sin().sum(), [x, attr, *weights], create_graph=True)
    second = torch.autograd.grad(first[1].square().sum(), weights)
    return [out, *first, *second, *list(model.buffers())[:2]], report


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("norm", [nn.LayerNorm, nn.BatchNorm1d])
@pytest.mark.parametrize("reduce", ["sum", "amax"])
def test_a_block_is_as_exact_as_eager(dtype, norm, reduce):
    model = Block(norm, reduce)
    inputs = torch.randn(NODES, WIDTH), torch.randn(EDGES, 5), torch.randint(NODES, (2, EDGES))
    exact, _ = results(copy.deepcopy(model), torch.float64, inputs)
    theirs, _ = results(copy.deepcopy(model), dtype, inputs)
    ours, report = results(gr.accelerate(model), dtype, inputs)
    assert report and all(place.fused for place in report), report
    for a, b, c in zip(ours, theirs, exact, strict=True):
        assert a.dtype is b.dtype
        assert (a - c).norm() <= 3 * (b - c).norm() + 1e-13 * c.double().norm()


class Winning(nn.Module):
    def forward(self, x, ends):
        m = x[ends[0]].sin() * x[ends[1]]
        ids = ends[1, :, None].expand_as(m)
        best = torch.zeros_like(x).scatter_reduce(0, ids, m, "amax", include_self=False)
        return torch.zeros_like(x).index_add(0, ends[1], (m == best[ends[1]]).to(x.dtype))


def test_in_bfloat16_a_message_equals_its_own_maximum():
    x, ends = torch.randn(NODES, WIDTH).bfloat16(), torch.randint(NODES, (2, EDGES))
    assert gr.accelerate(Winning())(x, ends).min() >= 1


class Normalizing(nn.Module):
    def __init__(self, norm, shape):
        super().__init__()
        self.norm, self.shape = norm, shape

    def forward(self, x, ids):
        return self.norm((x[ids] + 100).view(self.shape)).tanh()


@pytest.mark.parametrize(
    ("norm", "shape"),
    [
        (nn.BatchNorm1d(WIDTH, momentum=None), (EDGES, WIDTH)),
        (nn.BatchNorm1d(6, affine=False), (EDGES, 6, 8)),
        (nn.BatchNorm2d(4, track_running_stats=False), (EDGES, 4, 3, 4)),
        (nn.BatchNorm1d(8), (EDGES * 6, 8)),
    ],
)
def test_batch_norm_in_training(norm, shape):
    theirs = Normalizing(norm, shape).double()
    ours, found = gr.accelerate(copy.deepcopy(theirs)), []
    x, ids = torch.randn(NODES, WIDTH).double().requires_grad_(), torch.randint(NODES, (EDGES,))
    for model in ours, theirs:
        out = model(x, ids) * model(x * 2, ids)
        found.append([out, *torch.autograd.grad(out.sin().sum(), x), *model.buffers()])
    torch.testing.assert_close(*found)
    assert all(place.fused for place in gr.fusion_report(ours, x, ids))
