"""In an accelerated model, linear layers, GRU cells and dropout on the nodes take our kernels."""

import copy

import pytest
import torch
from fusion.programs import assert_alike, derivatives, saved_bytes
from torch import nn
from torch.utils.checkpoint import checkpoint

import gnnreduce as gr
from gnnreduce._fusion.engines import native


class Calling(nn.Module):
    def __init__(self, part, call=lambda part, x: part(x)):
        super().__init__()
        self.part, self.call = part, call

    def forward(self, x):
        return self.call(self.part, x)


def hooked_and_written(part, x):
    out = part(x)
    out.register_hook(lambda grad: grad * 3)
    return out.relu_()


def with_a_bias_for_each_row(part, x):
    return nn.functional.linear(x, part.weight, x[0, :, :1] * part.bias)


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (Calling(nn.Linear(70, 130, bias=False), hooked_and_written), (30, 31, 70)),
        (Calling(nn.Linear(70, 130), with_a_bias_for_each_row), (30, 31, 70)),
        (Calling(nn.Linear(70, 130)), (900, 70)),
        (Calling(nn.Linear(300, 70, bias=False)), (600, 300)),
        (
            Calling(nn.Linear(70, 130), lambda part, x: part(x.transpose(0, 1)).relu_()),
            (30, 31, 70),
        ),
        (Calling(nn.GRUCell(70, 70), lambda part, x: part(x, x.sin())), (900, 70)),
        (Calling(nn.GRUCell(70, 50, bias=False)), (900, 70)),
    ],
)
def test_a_dense_step_has_torchs_values_and_derivatives(model, shape):
    x, ours = torch.randn(shape), gr.accelerate(copy.deepcopy(model))
    assert_alike(*(derivatives(each, x, orders=2) for each in (ours, model)), 1e-4)


@pytest.mark.parametrize("shape", [(333, 601), (50, 40, 90), (200_000, 1)])
@pytest.mark.parametrize("p", [0.01, 0.6])
def test_dropout_follows_the_seed_and_keeps_no_mask(shape, p):
    model, x = gr.accelerate(Calling(nn.Dropout(p))), torch.ones(shape, requires_grad=True)
    torch.manual_seed(1)
    out = model(x)
    assert float((out == 0).float().mean()) == pytest.approx(p, abs=0.004)
    assert out.unique().tolist() == pytest.approx([0, 1 / (1 - p)])
    assert torch.equal(torch.autograd.grad(out.sum(), x)[0], out)
    assert not torch.equal(out, model(x))
    torch.manual_seed(1)
    assert torch.equal(out, model(x))
    assert saved_bytes(model, x) < 100
    assert model.eval()(x) is x


@pytest.mark.parametrize("use_reentrant", [False, True])
@pytest.mark.parametrize("part", [nn.Dropout(0.5), Calling(nn.Dropout(0.5))])
def test_a_checkpoint_draws_the_same_mask_again(part, use_reentrant):
    def call(part, x):
        return checkpoint(lambda a: part(a) * a, x, use_reentrant=use_reentrant)

    x = torch.ones(300, 200, requires_grad=True)
    out = gr.accelerate(Calling(copy.deepcopy(part), call))(x)
    out.sum().backward()
    assert torch.equal(x.grad, 2 * out)


def test_forces_compute_no_gradient_of_a_weight(monkeypatch):
    goals, run = [], native.run
    monkeypatch.setattr(native, "run", lambda *args: goals.extend(args[0].goals) or run(*args))
    ends = torch.randint(50, (2, 400))
    theirs = Calling(nn.Linear(3, 40), lambda part, x: part(x[ends[0]] * x[ends[1]]).sin().sum())
    ours, x = gr.accelerate(copy.deepcopy(theirs)), torch.randn(50, 3, requires_grad=True)
    energies = [each(x) for each in (ours, theirs)]
    assert_alike(*(torch.autograd.grad(each, x, retain_graph=True) for each in energies))
    assert goals and "outer" not in {goal.kind for goal in goals}
    for each in energies:
        each.backward()
    assert_alike(*([each.part.weight.grad, each.part.bias.grad] for each in (ours, theirs)))
