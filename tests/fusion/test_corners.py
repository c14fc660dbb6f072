"""Rarer uses of a value that has not been computed. Each gives what eager torch gives."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from fusion.programs import assert_alike, derivatives
from fusion.test_rules import ROW_WISE
from torch import nn
from torch.nn import functional as F

import gnnreduce as gr

NODES, EDGES, WIDTH = 30, 200, 12


class Using(nn.Module):
    def __init__(self, use):
        super().__init__()
        self.use, self.lin, self.small = use, nn.Linear(WIDTH, WIDTH), nn.Linear(4, 4)
        self.table = nn.Parameter(torch.randn(NODES, WIDTH))
        self.register_buffer("state", torch.zeros(NODES, WIDTH))

    def forward(self, x, ends):
        return self.use(self, self.lin(x[ends[0]]) * x[ends[1]], x, ends)


def summed(m, ids):
    return torch.zeros(NODES, *m.shape[1:]).index_add_(0, ids, m)


def written_after_matmul(self, m, x, ends):
    y = m.view(-1, 3, 4) @ self.small.weight
    y[..., :2] *= 5
    return y.erfc_()


def written_after_reshape(self, m, x, ends):
    y = m.view(-1, 3, 4).transpose(1, 2).reshape(-1, WIDTH)
    y[:, :6].relu_()
    return y


def written_often(self, m, x, ends):
    for start in range(0, EDGES, 20):
        m[start : start + 30].mul_(1.1)
    return summed(m, ends[1])


def view_gains_a_gradient(self, m, x, ends):
    out = torch.zeros_like(m)
    part = out[:, :4]
    out += m
    return part.sin()


def written_view_gains_a_gradient(self, m, x, ends):
    out = x.detach()[ends[0]].view(-1, 3, 4)
    out *= m.view(-1, 3, 4)
    return out


def filled_by_columns(self, m, x, ends):
    out = m.new_zeros(m.shape)
    out.narrow(1, 0, 4).copy_(m[:, 4:8])
    out[:, 4:8] += m[:, :4]
    out[:, 0] *= m[:, 1]
    return summed(out, ends[1])


def displaced(self, m, x, ends):
    shift = m.new_zeros(WIDTH, requires_grad=True)
    return torch.autograd.grad(summed((m + shift).sin(), ends[1]).sum(), shift, create_graph=True)[
        0
    ]


def given_as_data(self, m, x, ends):
    self.state.data = summed(m, ends[1]).detach()
    return self.state * x


def in_threads(self, m, x, ends):
    with ThreadPoolExecutor(4) as pool:
        return sum(pool.map(lambda k: summed(m * k, ends[1]), range(8)))


def few_rows_at_a_time(self, m, x, ends):
    out = torch.zeros(NODES, WIDTH)
    for ids in ends.split(5, 1):
        out.index_add_(0, ids[1], self.lin(x[ids[0]]))
    return out


class Tagged(torch.Tensor):
    pass


USES = {
    "linear of a strided view": lambda s, m, x, e: s.small(summed(m, e[1]).view(-1, 3, 4)[:, 1:]),
    "bits": lambda s, m, x, e: m * (m.detach().view(torch.int32) < 0),
    "mask as bytes": lambda s, m, x, e: m * ((m > 0).view(torch.uint8) + (m > 1).view(torch.uint8)),
    "conjugate": lambda s, m, x, e: torch.view_as_complex(m.view(-1, 6, 2)).conj().imag,
    "subclass": lambda s, m, x, e: m.as_subclass(Tagged).sin().as_subclass(torch.Tensor),
    "grad": lambda s, m, x, e: torch.func.grad(lambda a: a.sin().sum())(m),
    "jvp": lambda s, m, x, e: torch.func.jvp(torch.sin, (m,), (m.cos(),))[1],
    "vmap over a closure": lambda s, m, x, e: torch.vmap(lambda a: (m * a).sum(0))(x[:2]),
    "compiled whole": lambda s, m, x, e: torch.compile(F.silu, backend="eager", fullgraph=True)(m),
    "many pieces": lambda s, m, x, e: torch.stack([p.softmax(0)[0] for p in m.split(4)]),
    "two indices": lambda s, m, x, e: m * x.view(5, 6, WIDTH)[e[0] % 5, e[1] % 6 - 3],
    "negative ids": lambda s, m, x, e: m * x[e[0] - NODES],
    "permuted table": lambda s, m, x, e: x.view(-1, 3, 4).mT[e[0]].mT.view(-1, WIDTH) * m,
    "permuted ids": lambda s, m, x, e: x[e.t()].transpose(0, 1).view(-1, WIDTH) * m.sum(),
    "permuted base": lambda s, m, x, e: (
        torch.zeros(WIDTH, NODES).t().index_add(0, e[1], m).view(-1)
    ),
}
for each in written_after_matmul, written_after_reshape, written_often, displaced:
    USES[each.__name__] = each
for each in view_gains_a_gradient, written_view_gains_a_gradient, filled_by_columns:
    USES[each.__name__] = each
for each in given_as_data, in_threads, few_rows_at_a_time:
    USES[each.__name__] = each


@pytest.fixture
def inputs():
    return torch.randn(NODES, WIDTH), torch.randint(NODES, (2, EDGES))


@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
@pytest.mark.parametrize("name", USES)
def test_a_use(name, inputs):
    model = Using(USES[name])
    ours = gr.accelerate(copy.deepcopy(model))
    assert_alike(*(derivatives(each, *inputs, orders=2) for each in (ours, model)), 2e-4)


@pytest.mark.parametrize("name", [*ROW_WISE, "masked_fill", "logsigmoid"])
def test_a_result_has_torchs_strides(name, inputs):
    others = {"masked_fill": lambda a: a.masked_fill(a > 0, 0), "logsigmoid": F.logsigmoid}

    def use(self, m, x, ends):
        try:
            out = (ROW_WISE | others)[name](m.view(-1, 4, 3).transpose(1, 2))
        except RuntimeError as error:
            return str(error)
        return [step for step, size in zip(out.stride(), out.shape, strict=True) if size > 1]

    assert gr.accelerate(Using(use))(*inputs) == Using(use)(*inputs)


def test_columns_that_are_cut_off_have_a_gradient_of_zeros(inputs):
    model = Using(lambda s, m, x, e: summed(torch.cat([m, s.table[e[0]]], 1)[:, :WIDTH], e[1]))
    gr.accelerate(model)(*inputs).sum().backward()
    assert torch.equal(model.table.grad, torch.zeros(NODES, WIDTH))


def test_results_on_either_side_of_a_detach_have_a_backward_pass_each(inputs):
    def use(self, m, x, ends):
        m = self.lin(x[ends[0]]).sin() * x[ends[1]]
        return summed(m, ends[1]), summed((m.detach() * self.table[0]).sin(), ends[0])

    theirs = Using(use)
    ours = gr.accelerate(copy.deepcopy(theirs))
    for model in ours, theirs:
        for out in model(*inputs):
            out.sum().backward()
    assert_alike(*([m.table.grad, m.lin.weight.grad] for m in (ours, theirs)))


def test_a_traced_model_can_be_copied(inputs):
    traced = torch.fx.symbolic_trace(Using(lambda s, m, x, e: (x * 0).index_add(0, e[1], m)))
    expected = traced(*inputs)
    copied = copy.deepcopy(gr.accelerate(traced))
    assert_alike([copied(*inputs), traced(*inputs)], [expected, expected])
    assert [place.fused for place in gr.fusion_report(copied, *inputs)] == [True]


def test_a_report_restores_a_buffer_that_is_rebound(inputs):
    model = gr.accelerate(Using(lambda s, m, x, e: setattr(s, "state", s.state + 1)))
    gr.fusion_report(model, *inputs)
    assert not model.state.any()


@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
def test_a_trace_may_hold_a_module_that_was_never_called(inputs):
    model = Using(lambda s, m, x, e: summed(m, e[1]))
    assert_alike([gr.accelerate(torch.jit.trace(model, inputs))(*inputs)], [model(*inputs)])
