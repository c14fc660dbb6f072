"""Each ATen rule gives the installed torch's values and derivatives, also at kinks and extremes."""

from math import inf, nan

import pytest
import torch
from fusion.programs import assert_alike
from torch import nn
from torch.nn import functional as F

import gnnreduce as gr
from gnnreduce._fusion.recording.rules import registry

KINKS = [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 3.0, -3.0, 6.0, 2.0, 20.0, 0.02, -0.7, 1.3]
EXTREMES = [1e-20, -1e-20, 1e4, -1e4, 1e15, -1e15, 80.0, -80.0, 200.0, -200.0, inf, -inf, nan]

OF_TORCH = """abs sqrt exp expm1 log log1p tanh sigmoid erf sin cos sign sgn neg reciprocal rsqrt
asin acos atan tan log2 log10 relu square clone nan_to_num isnan zeros_like ones_like"""
ACTIVATIONS = """silu leaky_relu mish hardsigmoid hardswish hardtanh relu6 elu celu selu softplus
gelu logsigmoid softsign tanhshrink"""
UNARY = {name: getattr(torch, name) for name in OF_TORCH.split()}
UNARY |= {name: getattr(F, name) for name in ACTIVATIONS.split()}
UNARY |= {
    f"pow {n}": lambda a, n=n: a**n for n in (0, 1, 2, 3, 7, -1, -2, -12, 0.5, -0.5, 1.5, -2.3)
}
UNARY |= {
    "elu_ with a scale": lambda a: F.elu_(a * 1, 1.0, 2.0),
    "elu with a rate": lambda a: torch.ops.aten.elu(a, 0.5, 2.0, 3.0),
    "celu 2": lambda a: F.celu(a, 2.0),
    "softplus 2": lambda a: F.softplus(a, 2, 7),
    "gelu tanh": lambda a: F.gelu(a, approximate="tanh"),
    "threshold": lambda a: F.threshold(a, 0.5, -2.0),
    "clamp min": lambda a: a.clamp(min=0),
    "clamp max": lambda a: a.clamp(max=1),
    "clamp both": lambda a: a.clamp(-1, 3),
    "clamp_min": lambda a: a.clamp_min(0),
    "clamp_max": lambda a: a.clamp_max(0.5),
    "prelu": lambda a: F.prelu(a, torch.tensor([0.25], dtype=a.dtype)),
    "rsub": lambda a: 2 - a,
    "divided": lambda a: 2 / a + a / 3,
    "full_like": lambda a: torch.full_like(a, 2.5) * a,
    "keywords": lambda a: torch.where(condition=a > 0, input=a, other=a * 2),
    "where of a mask": lambda a: (a > 0).to(a.dtype).where(a > 5, a),
    "masked_fill": lambda a: a.masked_fill(a <= 0, -inf),
    "masks": lambda a: (~(a < 0) & (a != 1) | (a >= 3) * (a == 6)).to(a.dtype) * a,
    "logical": lambda a: (a > 0).logical_and(a < 3).logical_or(a.isnan()).logical_not(),
}
BINARY = {
    name: getattr(torch, name) for name in ("add", "sub", "mul", "div", "maximum", "minimum")
} | {
    "atan2": torch.atan2,
    "add with alpha": lambda a, b: torch.add(a, b, alpha=2),
    "rsub with alpha": lambda a, b: torch.rsub(a, b, alpha=2),
    "lerp": lambda a, b: torch.lerp(a, b, 0.25),
    "addcmul": lambda a, b: torch.addcmul(a, a, b, value=2),
    "addcdiv": lambda a, b: torch.addcdiv(b, a, b, value=2),
    "where": lambda a, b: torch.where(a < b, a, b),
}


def constant(*shape, like):
    count = torch.Size(shape).numel()
    return torch.arange(count, dtype=like.dtype).sin().view(shape)


# Each takes edges × 3 × 4.
ROW_WISE = {
    "a norm in its own dtype": lambda a: torch.linalg.vector_norm(a, dim=1, dtype=a.dtype),
    "sum": lambda a: a.sum((1, 2), keepdim=True) + a.sum(1)[:, None],
    "sum of all": lambda a: a.sum() + a.mean(0) + a.mean((0, 2))[:, None],
    "mean": lambda a: a.mean(1),
    "amax": lambda a: a.amax(1),
    "amin": lambda a: a.amin(-1, keepdim=True),
    "norm": lambda a: a.norm(dim=-1) + torch.linalg.vector_norm(a, 1, dim=2),
    "normalize": lambda a: F.normalize(a, dim=1, eps=0.1),
    "var": lambda a: a.var(-1) + a.var(2, correction=0),
    "std": lambda a: (a + constant(4, like=a)).std(-1),
    "softmax": lambda a: a.softmax(1) + a.log_softmax(-1),
    "layer_norm": lambda a: F.layer_norm(a, (4,), constant(4, like=a), constant(4, like=a), 0.1),
    "layer_norm of two dims": lambda a: F.layer_norm(a, (3, 4), eps=0.1),
    "rms_norm": lambda a: F.rms_norm(a, (4,), eps=0.1),
    "batch_norm": lambda a: F.batch_norm(a, *(constant(3, like=a) + k for k in range(1, 5))),
    "glu": lambda a: F.glu(a),
    "cross": lambda a: torch.linalg.cross(a, a.sin() + constant(3, 4, like=a), dim=1),
    "slices": lambda a: a[:, 1:, ::2] * a[:, :2, 1::2] + a[:, -1, None, 1:3],
    "split": lambda a: torch.cat([*a.split([1, 3], 2)[::-1], *a.chunk(3, 2)], -1),
    "stack": lambda a: torch.stack([*a.unbind(1)[::-1], a.sum(1)], 2),
    "repeat": lambda a: a.repeat(2, 1, 2, 3),
    "expand": lambda a: a[:, :, None].expand(-1, -1, 2, -1) * constant(2, 1, like=a),
    "transpose": lambda a: (a.transpose(1, 2) * 2).transpose(1, 2).view(-1, 12),
    "permute": lambda a: a.view(-1, 3, 2, 2).permute(3, 0, 2, 1).sin().flatten(2),
    "linear": lambda a: F.linear(a, constant(5, 4, like=a), constant(5, like=a)),
    "weight first": lambda a: constant(5, 12, like=a) @ a.flatten(1).t(),
    "vector": lambda a: a @ constant(4, like=a),
    "small matrices": lambda a: a @ a.transpose(1, 2),
    "heads": lambda a: torch.einsum("ehi,hio->eho", a, constant(3, 4, 2, like=a)),
    "einsum": lambda a: torch.einsum("eij,ej,ik->ek", a, a[:, 0], constant(3, 5, like=a)),
    "in place": lambda a: (a * 2).view(-1, 1, 4).squeeze_(1).mul_(3).relu_().view(-1, 12),
}


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tables):
        ids = torch.arange(len(tables[0]))
        return self.function(*(table[ids] for table in tables))


def orders_of(function, tables, is_accelerated, dtype=torch.float32):
    """The value and two derivatives. An elementwise function's are element by element."""
    model = gr.accelerate(Applying(function)) if is_accelerated else Applying(function)
    tables = [each.to(dtype).clone().requires_grad_() for each in tables]
    found = [model(*tables)]
    for order in range(2):
        last = found[-len(tables) if order else 0 :]
        weighted = [(t * (2 + constant(*t.shape, like=t))).sum() for t in last if t.requires_grad]
        zeros = [*map(torch.zeros_like, tables)]
        options = {"create_graph": True, "materialize_grads": True}
        if order and function is F.hardsigmoid:  # torch has no second derivative for it.
            weighted = []
        found += torch.autograd.grad(weighted, tables, **options) if weighted else zeros
    if is_accelerated:
        report = gr.fusion_report(model, *tables)
        assert report and all(place.fused for place in report), report
    return found


def check_elements(function, *tables):
    ours, theirs = orders_of(function, tables, True), orders_of(function, tables, False)
    exact = orders_of(function, tables, False, torch.float64)
    assert (ours[0].requires_grad, ours[0].dtype) == (theirs[0].requires_grad, theirs[0].dtype)
    are_ordinary = torch.stack([(t.abs() < 100) & (t.abs() > 1e-3) | (t == 0) for t in tables]).all(
        0
    )
    for at, (a, b, c) in enumerate(zip(ours, theirs, exact, strict=True)):
        a, b, c = (each.detach().float() for each in (a, b, c))
        near = {"rtol": 2e-5, "atol": 1e-37 if at == 0 else 1e-5, "equal_nan": True}
        is_right = (
            a.isclose(b, **near) | a.isclose(c, **near) | ((a - c).abs() <= 2 * (b - c).abs())
        )
        # torch's formula may lose every digit, as in 1 + tanh(-20), and so may ours.
        is_right |= (b - c).abs() > 1e-3 * c.abs()
        if at:  # At an infinity or a NaN, only a finite first derivative must be matched.
            is_right |= ~b.isfinite() & ~are_ordinary
            is_right |= ~theirs[0].isfinite() | torch.stack(tables).isnan().any(0)
        if at > len(tables):
            is_right |= ~are_ordinary | ~b.isfinite()
        wrong = [(t[~is_right].tolist()) for t in (*tables, a, b)]
        assert is_right.all(), f"result {at}: inputs, ours, torch's: {wrong}"


@pytest.mark.parametrize("name", UNARY)
def test_a_function_of_one_element(name):
    check_elements(UNARY[name], torch.tensor(KINKS + EXTREMES)[:, None])


@pytest.mark.parametrize("name", BINARY)
def test_a_function_of_two_elements(name):
    values = torch.tensor(KINKS + EXTREMES)
    check_elements(BINARY[name], *torch.cartesian_prod(values, values).t()[:, :, None])


@pytest.mark.parametrize("name", ROW_WISE)
@pytest.mark.parametrize("values", ["random", "ties and zeros"])
def test_a_function_of_a_row(name, values):
    table = torch.randn(17, 3, 4)
    if values != "random":
        table = table.round()
        table[:3] = 0
    function = ROW_WISE[name]
    ours, theirs = (orders_of(function, [table], each) for each in (True, False))
    assert ours[0].shape == theirs[0].shape
    ours[2] = ours[2].where(theirs[2].isfinite(), theirs[2])  # A norm has none at 0.
    assert_alike([each.detach() for each in ours], [each.detach() for each in theirs], 2e-5)


def test_every_rule_is_for_an_operator_that_exists():
    for name in registry._RULES:
        space, _, own = name.partition("::")
        assert hasattr(getattr(torch.ops, space), own), name
