"""Seeded random message code, the graphs to run it on, and its derivatives of two orders."""

import random

import torch
from torch import nn
from torch.nn import functional as F

from gnnreduce.layers import MessagePassing

UNARY = [
    *(torch.tanh, torch.sigmoid, torch.sin, torch.cos, torch.erf, torch.neg, torch.abs),
    *(F.relu, F.silu, F.gelu, F.elu, F.selu, F.celu, F.mish, F.softplus, F.softsign),
    *(F.leaky_relu, F.logsigmoid, F.relu6, F.hardtanh, F.hardswish),
    lambda a: a.tanh().tan(),
    lambda a: (a * a + 1).log2() + (a * a + 1).log10(),
    lambda a: F.rms_norm(a, a.shape[1:], eps=0.1),
    lambda a: F.gelu(a, approximate="tanh"),
    lambda a: F.softplus(a, beta=2),
    lambda a: (-(a**2)).exp(),
    lambda a: a.tanh().expm1(),
    lambda a: (a.square() + 1).log(),
    lambda a: a.pow(2).log1p(),
    lambda a: (a * a + 0.5).sqrt(),
    lambda a: (2 + a * a).rsqrt(),
    lambda a: 3 / (1 + a * a),
    lambda a: 0.5 - a,
    lambda a: a.clamp(-0.7, 0.9),
    lambda a: torch.where(a > 0.1, a, a * a),
    lambda a: a.masked_fill(a < -0.3, 0.25),
    lambda a: a * a.detach().tanh(),
    lambda a: (a + 1).mul_(0.5).relu_(),
    lambda a: a - a.mean(-1, keepdim=True),
    lambda a: a.sum(1)[:, None].tanh(),
    lambda a: (a + 3).norm(dim=-1, keepdim=True),
    lambda a: F.normalize(a.sigmoid() + 0.1, dim=-1),
    lambda a: a[:, : (a.shape[1] + 1) // 2],
    lambda a: a[..., -1:],
    lambda a: a.chunk(2, dim=1)[-1],
    lambda a: a[:, :7].softmax(-1),
    lambda a: a[:, :20].repeat(1, 2),
]
BINARY = [
    lambda a, b: torch.cat([a, b], -1)[:, :80],
    lambda a, b: torch.cat([a, b], dim=1),
    lambda a, b: a * b[:, :1],
    lambda a, b: torch.einsum("ei,ej->ej", a[:, :6], b),
    lambda a, b: (a[:, :4, None] * b[:, None, :5]).flatten(1),
    lambda a, b: (a[:, :3].unsqueeze(2) + b.unsqueeze(1)).tanh().mean(1),
]
OF_ONE_WIDTH = [
    *(torch.add, torch.sub, torch.mul, torch.maximum, torch.minimum),
    lambda a, b: a / (b * b + 1),
    lambda a, b: (a * b).sum(-1, keepdim=True),
    lambda a, b: torch.stack([a, b], -1).flatten(1),
    lambda a, b: torch.linalg.cross(a[:, :3], b[:, :3]) if a.shape[1] >= 3 else a - b,
]
WIDTHS = 1, 3, 5, 16, 24, 37


class RandomCode(nn.Module):
    """Takes the rows of each edge's source and target, and its own. Most steps feed the result."""

    def __init__(self, seed, is_dense=True):
        super().__init__()
        draw = random.Random(seed)
        width = draw.choice(WIDTHS)
        self.widths = width, draw.choice([width, width, 4]), draw.choice(WIDTHS)
        self.steps, self.parts = [], nn.ModuleList()
        values = [torch.ones(2, each) for each in self.widths]
        for _ in range(draw.randint(3, 9)):
            first = draw.choice([len(values) - 1, draw.randrange(len(values))])
            self.steps.append(self._step(draw, values, first, is_dense))
            function, places = self.steps[-1]
            values.append(self._apply_step(function, [values[at] for at in places]))
        read = {at for _, places in self.steps for at in places}
        self.unread = [at for at in range(3, len(values)) if at not in read]

    def _step(self, draw, values, first, is_dense):
        kind, width = draw.random(), values[first].shape[1]
        if kind < 0.3:
            return draw.choice(UNARY), [first]
        if kind < 0.5:
            return draw.choice(BINARY), [first, draw.randrange(len(values))]
        if kind < 0.7:
            alike = [at for at, each in enumerate(values) if each.shape[1] == width]
            return draw.choice(OF_ONE_WIDTH), [first, draw.choice(alike)]
        if kind < 0.92 and is_dense:
            self.parts.append(nn.Linear(width, draw.choice(WIDTHS), bias=draw.random() < 0.7))
        else:
            is_norm = kind < 0.96 and width > 1  # That of one number is 0, where kinks are.
            self.parts.append(nn.LayerNorm(width, eps=0.1) if is_norm else nn.PReLU(width))
        return len(self.parts) - 1, [first]

    def _apply_step(self, function, operands):
        return (self.parts[function] if isinstance(function, int) else function)(*operands)

    def forward(self, *given):
        values = list(given)
        for function, places in self.steps:
            values.append(self._apply_step(function, [values[at] for at in places]))
        return torch.cat([values[at] for at in self.unread], 1)


def edges_of(kind, sources, targets):
    """Each kind leaves some nodes with no edges."""
    count = {"none": 0, "one": 1, "few": 5, "hub": 2500}.get(kind, 131)
    ends = torch.stack([torch.randint(size - 2, (count,)) for size in (sources, targets)])
    if kind == "hub":
        ends[:, 200:] = torch.tensor([[1], [2]])
        ends[0, 2300:] = ends[0, :200]
    elif kind == "loops":
        ends[:, ::3] = ends[:, ::3].min(0).values
    elif kind == "repeats":
        ends[:, 60:120] = ends[:, :60]
    return ends


GRAPHS = "plain", "loops", "repeats", "hub", "few", "none", "one"


def inputs_for(code, seed, kind=None):
    sizes = (13, 13) if seed % 3 else (17, 9)
    ends = edges_of(kind or GRAPHS[seed % len(GRAPHS)], *sizes)
    rows = *sizes, ends.shape[1]
    return [*(torch.randn(shape) for shape in zip(rows, code.widths, strict=True)), ends]


class Layer(MessagePassing):
    def __init__(self, code, reductions, flow):
        super().__init__(reductions[0] if len(reductions) == 1 else reductions, flow=flow)
        self.code = code

    def forward(self, sources, targets, attr, ends):
        ends = ends if self.flow == "source_to_target" else ends.flip(0)
        return self.propagate(ends, x=(sources, targets), attr=attr)

    def message(self, x_j, x_i, attr):
        return self.code(x_j, x_i, attr)


def by_loop(messages, targets, size, reduce):
    """A min or max gives its gradient to the first of a tie."""
    rows = []
    for node in range(size):
        own = messages[targets == node]
        if reduce in ("min", "max") and len(own):
            rows.append(getattr(own, reduce)(0).values)
        else:
            rows.append(own.sum(0) / (max(len(own), 1) if reduce == "mean" else 1))
    return torch.stack(rows)


def derivatives(module, *inputs, orders=2):
    """The results, and for each order the gradients of a loss on those before."""
    inputs = [
        each.detach().requires_grad_() if each.is_floating_point() else each for each in inputs
    ]
    leaves = [each for each in (*inputs, *module.parameters()) if each.requires_grad]
    last = module(*inputs)
    last = [last] if isinstance(last, torch.Tensor) else list(last)
    found = last[:]
    for order in range(orders):
        loss = sum(
            (each * torch.arange(each.numel(), device=each.device).cos().view(each.shape)).sum()
            + each.tanh().sum()
            for each in last
        )
        if not loss.requires_grad:
            last = list(map(torch.zeros_like, leaves))
        else:
            more = order + 1 < orders
            last = torch.autograd.grad(loss, leaves, create_graph=more, materialize_grads=True)
        found += last
    return [each.detach() for each in found]


def in_float64(inputs):
    return [each.cpu().double() if each.is_floating_point() else each.cpu() for each in inputs]


def assert_alike(found, expected, tolerance=2e-4):
    """Each is held to its own largest element, as sums cancel."""
    assert len(found) == len(expected)
    for at, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        scale = max(float(theirs.nan_to_num().abs().max()), 1) if theirs.numel() else 1
        torch.testing.assert_close(
            ours.cpu().to(theirs.dtype),
            theirs.cpu(),
            rtol=0,
            atol=tolerance * scale,
            equal_nan=True,
            msg=lambda text, at=at: f"result {at}: {text}",
        )


def saved_bytes(function, *inputs):
    """What a call saves for its backward pass, apart from its inputs."""
    storages = {}

    def note(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        function(*inputs)
    for tensor in inputs:
        storages.pop(tensor.untyped_storage().data_ptr(), None)
    return sum(storage.nbytes() for storage in storages.values())
