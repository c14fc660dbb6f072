"""Ordinary code keeps eager torch's meaning, at a size that is fused by default."""

import copy
import gc
import io
import pickle
import random
import threading
import weakref
from collections import Counter

import numpy as np
import pytest
import torch
from fusion.programs import assert_alike, derivatives, saved_bytes
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn as pyg

import gnnreduce as gr

NODES, EDGES, WIDTH = 1000, 40_000, 32
MESSAGE_BYTES = 4 * EDGES * WIDTH
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")


@pytest.fixture(autouse=True)
def _fusing():
    """In place of this folder's fixture: the limits stay as users have them."""
    yield
    torch.compiler.reset()


@pytest.fixture
def inputs():
    return torch.randn(NODES, WIDTH), torch.randint(NODES, (2, EDGES))


class Plain(nn.Module):
    def __init__(self, code):
        super().__init__()
        self.code, self.lin = code, nn.Linear(WIDTH, WIDTH)
        self.c = nn.Parameter(torch.randn(WIDTH))

    def forward(self, x, ends):
        m = self.code(self, x[ends[1]], x[ends[0]])
        return x.new_zeros(len(x), m.shape[1]).index_add_(0, ends[1], m)


class Passing(pyg.MessagePassing):
    def __init__(self, code):
        super().__init__()
        self.code, self.lin = code, nn.Linear(WIDTH, WIDTH)
        self.c = nn.Parameter(torch.randn(WIDTH))

    def forward(self, x, ends):
        return self.propagate(ends, x=x)

    def message(self, x_i, x_j):
        return self.code(self, x_i, x_j)


@pytest.fixture(params=[Plain, Passing])
def kind(request):
    return request.param


def twins(model):
    return gr.accelerate(copy.deepcopy(model)), model


def check(model, inputs, steps=1, orders=2, tolerance=2e-4):
    ours, theirs = twins(model)
    for _ in range(steps):
        found, expected = (derivatives(each, *inputs, orders=orders) for each in (ours, theirs))
        assert_alike(found, expected, tolerance)
    return ours, theirs


def is_lean(model, x, *others):
    return saved_bytes(model, x.detach().requires_grad_(), *others) < MESSAGE_BYTES / 4


def _running_scale(self, x_i, x_j):
    m = self.lin(x_j) * x_i
    self.scale = 0.9 * getattr(self, "scale", 1.0) + 0.1 * m.detach().abs().mean()
    return m / self.scale


def test_a_running_statistic_has_no_history(kind, inputs):
    ours, theirs = check(kind(_running_scale), inputs, steps=3, orders=1)
    assert type(ours.scale) is torch.Tensor and ours.scale.grad_fn is None
    torch.testing.assert_close(ours.scale, theirs.scale)


def test_a_cached_distance_beside_a_learned_value_needs_no_gradient(kind, inputs):
    def code(self, x_i, x_j):
        m = self.lin(x_j).tanh()
        if getattr(self, "d", None) is None:
            self.d = (x_j - x_i).norm(dim=-1)
        self.sizes = m.detach().norm(dim=-1).numpy()
        return m * self.d[:, None]

    ours, theirs = twins(kind(code))
    for _ in range(2):
        for each in ours, theirs:
            each(*inputs).square().mean().backward()
    assert not ours.d.requires_grad
    assert_alike([ours.d, ours.lin.weight.grad], [theirs.d, theirs.lin.weight.grad])
    np.testing.assert_allclose(ours.sizes, theirs.sizes, rtol=1e-5)


@pytest.mark.parametrize("backward", [False, True])
def test_a_step_leaves_no_tensor_behind_and_no_cycle(kind, inputs, backward):
    def code(self, x_i, x_j):
        hidden = (self.lin(x_j * x_i)).tanh()
        self.kept = hidden.sigmoid() * x_j
        self.total = getattr(self, "total", 0) + hidden.detach().mean()
        return self.kept.cumsum(1) * hidden

    model = gr.accelerate(kind(code))

    def count():
        x = inputs[0].clone().requires_grad_()
        out, alive = model(x * 1, inputs[1]), weakref.ref(x)
        if backward:
            out.sum().backward()
        del x, out, model.kept
        assert alive() is None
        return sum(issubclass(type(each), torch.Tensor) for each in gc.get_objects())

    count()
    gc.collect()
    gc.disable()
    try:
        assert count() == count()
    finally:
        gc.enable()


def relative_errors(model, inputs):
    exact = derivatives(copy.deepcopy(model).double(), inputs[0].double(), inputs[1], orders=1)
    return [
        [float((a - b).norm() / b.norm().clamp(min=1e-30)) for a, b in zip(run, exact, strict=True)]
        for run in (derivatives(each, *inputs, orders=1) for each in twins(model))
    ]


def _edge_conv(_):
    conv = pyg.EdgeConv(nn.Linear(2 * WIDTH, WIDTH), "mean")
    conv.nn.weight.data[:, :WIDTH] = 0
    return conv


@pytest.mark.parametrize("build", [Plain, Passing, _edge_conv])
@pytest.mark.parametrize("offsets", ["all", "one column", "by place", "none"])
def test_a_difference_keeps_its_digits(build, offsets, inputs):
    x, ends = inputs
    if offsets == "by place":  # Neighbours are close, and the map is large.
        x += (torch.arange(NODES) // 10 * 1e4)[:, None]
        ends[0] = ends[1] // 10 * 10 + ends[0] % 10
    elif offsets != "none":
        x[:, : WIDTH if offsets == "all" else 1] += 1e6
    ours, eager = relative_errors(build(lambda self, x_i, x_j: self.lin(x_j - x_i) / 8), inputs)
    assert all(a < 5 * b + 1e-6 for a, b in zip(ours, eager, strict=True))


def _write_after(self, x_i, x_j):
    m = x_j - self.c
    self.c.data.mul_(0.9).add_(1)
    return m * x_i


def _write_before(self, x_i, x_j):
    first = x_j - self.c
    self.c.data.mul_(0.9).add_(1)
    return first * (x_i - self.c)


def _clamping(self, x_i, x_j):
    m = self.lin(x_j * x_i)
    self.lin.weight.data.clamp_(-0.01, 0.01)
    return m + self.lin(x_i * x_j)


def _foreach(self, x_i, x_j):
    m = self.lin(x_j * x_i)
    with torch.no_grad():
        torch._foreach_mul_([self.lin.weight], 0.5)
    return m


@pytest.mark.parametrize("code", [_write_after, _write_before, _clamping, _foreach])
def test_a_parameter_is_read_in_program_order(kind, inputs, code):
    ours, theirs = twins(kind(code))
    for _ in range(2):
        assert_alike([ours(*inputs).detach()], [theirs(*inputs).detach()])


class Writing(nn.Module):
    def forward(self, x, attr, ends, write):
        m = x[ends[0]] + attr
        write()
        return torch.zeros_like(x).index_add(0, ends[1], m + x[ends[0]] + attr)


@pytest.mark.parametrize("alias", ["data", "detach", "numpy", "late numpy", "ids"])
@pytest.mark.parametrize("which", [0, 1], ids=["nodes", "edges"])
def test_a_table_is_read_as_it_was(inputs, alias, which):
    results = []
    for model in twins(Writing()):
        given = [torch.ones(rows, WIDTH, requires_grad=True) for rows in (NODES, EDGES)]
        target, ends = given[which], inputs[1].clone()
        array = target.detach().numpy() if alias == "numpy" else None
        write = {
            "data": lambda target=target: target.data.zero_(),
            "detach": lambda target=target: target.detach().zero_(),
            "numpy": lambda array=array: array.fill(0),
            "late numpy": lambda target=target: target.detach().numpy().fill(0),
            "ids": lambda ends=ends: ends.numpy()[which].fill(3),
        }[alias]
        results.append(model(*given, ends, write).detach())
    assert_alike(results[:1], results[1:])


def _drawing(self, x_i, x_j):
    self.calls["message"] += 1
    self.log[0].append(1)
    with torch.no_grad():
        gate = (x_i * x_j).sigmoid()
    noise = torch.rand(WIDTH, generator=self.generator) + random.random() + np.random.rand()
    return self.lin(x_j) * gate * noise


def test_python_runs_once(kind, inputs):
    model, results = kind(_drawing), []
    model.calls, model.log = Counter(), [[]]
    for each in twins(model):
        each.generator = torch.Generator().manual_seed(1)
        random.seed(1), np.random.seed(1)
        results.append(derivatives(each, *inputs))
        assert (each.calls, each.log) == ({"message": 1}, [[1]])
    assert_alike(*results)


def test_a_write_in_torchscript_is_made_once(kind, inputs):
    bump = torch.jit.CompilationUnit("def bump(t, m):\n    t.add_(1)\n    return m * t\n").bump
    model = kind(lambda self, x_i, x_j: bump(self.c.data, x_j - self.c).cumsum(1))
    ours, theirs = check(model, inputs, steps=3, orders=0)
    assert torch.equal(ours.c, theirs.c)


@pytest.mark.parametrize("keeps_both", [False, True])
def test_the_gradient_by_a_view_is_its_own(kind, inputs, keeps_both):
    def code(self, x_i, x_j):
        d = (x_i * x_j).sum(1)
        self.kept = [col := d.unsqueeze(-1), *[d] * keeps_both]
        return x_j * col + 2 * d[:, None]

    x = inputs[0].requires_grad_()
    found, expected = (
        torch.autograd.grad(each(*inputs).sum(), [x, *each.kept]) for each in twins(kind(code))
    )
    assert_alike(found, expected)


class _Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        assert x.data_ptr()  # as an extension would ask
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return 2 * ctx.saved_tensors[0] * grad


class _PassingThrough(torch.autograd.Function):
    """It gives a gradient to a tensor that it never reads."""

    @staticmethod
    def forward(ctx, x, other):
        return other.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad, None


def test_a_kept_value_counts_its_use_by_a_function(kind, inputs):
    def code(self, x_i, x_j):
        self.kept = self.lin(x_i * x_j)
        first = self.kept.sin()
        return first + _PassingThrough.apply(self.kept, torch.ones(EDGES, WIDTH)) * x_j

    found, expected = (
        torch.autograd.grad(each(*inputs).square().mean(), [each.kept, each.lin.weight])
        for each in twins(kind(code))
    )
    assert_alike(found, expected)


def test_the_backend_keeps_the_second_derivative_of_a_function():
    w, x = torch.tensor(3.0, requires_grad=True), torch.ones(2, requires_grad=True)
    energy = torch.compile(lambda x: (_Square.apply(x) * w).sum(), backend="gnnreduce")(x)
    (force,) = torch.autograd.grad(energy, x, create_graph=True)
    (energy + force.sum()).backward()
    assert w.grad == 6


def test_a_parameter_that_is_used_only_through_sign_gets_zeros(kind, inputs):
    model = gr.accelerate(kind(lambda self, x_i, x_j: (x_j * self.c).sign() * x_i))
    model(*inputs).sum().backward()
    assert torch.equal(model.c.grad, torch.zeros(WIDTH)) and model.lin.weight.grad is None


def test_an_optimizer_may_step_between_two_backward_passes(kind, inputs):
    results = []
    for each in twins(kind(lambda self, x_i, x_j: (self.lin(x_j * x_i) + self.c).tanh())):
        loss = each(*inputs).square().mean()
        loss.backward(retain_graph=True)
        torch.optim.SGD([each.lin.bias, each.c], 1.0).step()
        loss.backward()
        results.append([each.lin.weight.grad, each.c.grad])
    assert_alike(*results)


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2))

    def forward(self, x, ends):
        pairs = x[ends[0]] * x[ends[1]]
        return [torch.zeros_like(x).index_add(0, ends[1], f(pairs).tanh()) for f in self.heads]


def test_two_results_that_share_no_gradient_have_a_backward_pass_each(inputs):
    model = gr.accelerate(TwoHeads())
    first, second = model(*inputs)
    first.sum().backward()
    assert model.heads[1].weight.grad is None
    second.sum().backward()
    assert model.heads[1].weight.grad.any()


def _dropping(self, x_i, x_j):
    return F.dropout(self.lin(x_i * x_j).tanh(), 0.5) * self.c


class Checkpointing(nn.Module):
    def __init__(self, part, is_reentrant, how):
        super().__init__()
        self.part, self.is_reentrant, self.how = part, is_reentrant, how

    def forward(self, x, ends):
        def run(function, *args):
            return checkpoint(function, *args, use_reentrant=self.is_reentrant)

        if self.how == "module":
            return run(self.part, x, ends)
        if self.how == "function":
            return run(lambda x: Plain.forward(self.part, x, ends), x)
        m = run(lambda *rows: _dropping(self.part, *rows), x[ends[1]], x[ends[0]])
        return torch.zeros_like(x).index_add(0, ends[1], m)


@pytest.mark.parametrize("how", ["module", "function", "messages", "outside"])
@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_has_one_dropout_mask(inputs, how, is_reentrant):
    model = Checkpointing(Plain(_dropping), is_reentrant, "module" if how == "outside" else how)
    gr.accelerate(model.part if how == "outside" else model)
    out = model(inputs[0].requires_grad_(), inputs[1])
    out.sum().backward()
    # The result is linear in c, so this holds only if both runs dropped the same entries.
    torch.testing.assert_close(model.part.c.grad * model.part.c, out.sum(0), rtol=1e-3, atol=1e-2)


def test_a_checkpoint_around_scripted_code(inputs):
    swish = torch.jit.CompilationUnit("def f(t):\n    return t * t.sigmoid()\n").f
    grads, (ours, theirs) = [], twins(Plain(lambda self, x_i, x_j: self.act(self.lin(x_i * x_j))))
    ours.act, theirs.act = swish, F.silu
    for each in ours, theirs:
        checkpoint(each, *inputs, use_reentrant=False).square().mean().backward()
        grads.append([each.lin.weight.grad])
    assert_alike(*grads)


def _network():
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.Tanh())


@pytest.mark.parametrize("is_optimized", [False, True])
def test_a_scripted_network_in_a_message_and_its_report(kind, inputs, is_optimized):
    model = kind(lambda self, x_i, x_j: self.network(x_i * x_j))
    model.network = _network()
    ours = copy.deepcopy(model)
    ours.network = torch.jit.script(ours.network)
    for _ in range(3 * is_optimized):  # TorchScript then has derivatives of its own.
        ours(inputs[0].clone().requires_grad_(), inputs[1])
    gr.accelerate(ours)
    for _ in range(3):
        assert_alike(derivatives(ours, *inputs), derivatives(model, *inputs))
    report = gr.fusion_report(ours, inputs[0].requires_grad_(), inputs[1])
    assert all(place.fused for place in report) and is_lean(ours, *inputs)


def test_a_scripted_function_with_derivatives_of_its_own_is_right_and_reported(kind, inputs):
    swish = torch.jit.CompilationUnit("def f(t):\n    return t * t.sigmoid()\n").f
    for _ in range(3):
        swish(torch.ones(EDGES, WIDTH, requires_grad=True))

    def code(self, x_i, x_j):
        self.kept = self.lin(x_i * x_j)
        return swish(self.kept) * self.kept

    ours, theirs = check(kind(code), inputs)
    assert_alike(*(torch.autograd.grad(each(*inputs).sum(), each.kept) for each in (ours, theirs)))
    assert "TorchScript's own derivatives" in str(gr.fusion_report(ours, *inputs))


class Scriptable(nn.Module):
    def __init__(self):
        super().__init__()
        self.network, self.scale = _network(), 1.0

    def forward(self, x: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
        m = self.network(x[ends[0]] * x[ends[1]]) * self.scale / ends.size(1) ** 0.5
        return torch.zeros(x.size(0), m.size(1)).index_add_(0, ends[1], m)


def test_a_model_that_is_scripted_whole(inputs):
    model = Scriptable()
    ours = gr.accelerate(torch.jit.script(copy.deepcopy(model)))
    for edges, scale in (EDGES, 1.0), (30_000, -2.0), (EDGES, 0.5):
        ours.scale = model.scale = scale
        own = inputs[0], inputs[1][:, :edges]
        assert_alike(derivatives(ours, *own), derivatives(model, *own))
    assert is_lean(ours, *inputs)
    torch.jit.save(ours, io.BytesIO())


def test_padded_attention_keeps_its_fast_path():
    class Encoding(nn.Module):
        def __init__(self):
            super().__init__()
            layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
            self.encoder = nn.TransformerEncoder(layer, 1)

        def forward(self, x, mask):
            return self.encoder(x, src_key_padding_mask=mask)

    x, mask = torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]])
    with torch.no_grad():
        assert torch.equal(*(each(x, mask) for each in twins(Encoding().eval())))


ESCAPES = {
    "pickle": lambda m: pickle.loads(pickle.dumps(m.detach())),
    "deepcopy": lambda m: copy.deepcopy(m.detach()),
    "numpy": lambda m: torch.from_numpy(np.array(m.detach().numpy())),
    "dlpack": lambda m: torch.from_dlpack(m.detach()),
    "tolist": lambda m: torch.tensor(m[:, :1].tolist()),
    "parameter": lambda m: nn.Parameter(m.detach()).detach(),
    "text": lambda m: m * bool(f"{m}"),
    "sparse": lambda m: m.relu().to_sparse().to_dense(),
    "vmap": lambda m: torch.vmap(torch.sin)(m),
    "thread": lambda m: in_a_thread(lambda: m.sin()),
    "compiled": lambda m: torch.compile(lambda a: a.sin() * 2, backend="eager")(m),
    "out": lambda m: torch.add(m.detach(), 1, out=torch.empty(m.shape)),
    "inference": lambda m: torch.inference_mode()(torch.sin)(m).clone() * m,
    "autocast": lambda m: torch.autocast("cpu")(lambda a: a @ torch.eye(WIDTH))(m).float(),
}


def in_a_thread(function):
    found = []
    thread = threading.Thread(target=lambda: found.append(function()))
    thread.start()
    thread.join()
    return found[0]


@pytest.mark.parametrize("name", ESCAPES)
def test_foreign_code_takes_a_deferred_value(inputs, name):
    model = Plain(lambda self, x_i, x_j: ESCAPES[name](x_i * x_j * self.c) * self.lin(x_j))
    check(model, inputs, orders=1)


def test_nothing_deferred_outlives_an_error(inputs):
    def code(self, x_i, x_j):
        self.kept = x_i * x_j
        raise KeyError("mine")

    model = gr.accelerate(Plain(code))
    with pytest.raises(KeyError, match="mine"):
        model(*inputs)
    assert type(model.kept) is torch.Tensor and not torch._C._len_torch_function_stack()
    assert torch.equal(model.kept, inputs[0][inputs[1][0]] * inputs[0][inputs[1][1]])


def test_threads_share_a_model(inputs):
    ours, theirs = twins(Plain(lambda self, x_i, x_j: self.lin(x_i * x_j).tanh()))
    found = {}

    def run(at):
        found[at] = derivatives(ours, inputs[0] + at, inputs[1], orders=1)

    threads = [threading.Thread(target=run, args=(at,)) for at in range(4)]
    for step in threading.Thread.start, threading.Thread.join:
        [*map(step, threads)]
    for at in range(4):
        assert_alike(found[at], derivatives(theirs, inputs[0] + at, inputs[1], orders=1))


def test_a_model_that_compares_classes_sees_its_own(inputs):
    class Choosing(nn.Module):
        def __init__(self):
            super().__init__()
            self.part = Plain(lambda self, x_i, x_j: self.lin(x_i * x_j).tanh())

        def forward(self, x, ends):
            return self.part(x, ends) if type(self.part) is Plain else x

    assert is_lean(check(Choosing(), inputs)[0], *inputs)


def test_a_public_method_and_a_part_are_fused_too(inputs):
    class Autoencoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = Plain(lambda self, x_i, x_j: self.lin(x_i * x_j).tanh())

        def decode(self, z, ends):
            return (z[ends[0]] * z[ends[1]]).sum(1)

    ours, theirs = twins(Autoencoder())
    assert is_lean(ours.decode, *inputs) and is_lean(ours.encoder, *inputs)
    assert not is_lean(theirs.decode, *inputs)
    assert_alike([ours.decode(*inputs)], [theirs.decode(*inputs)])


def test_chunk_size_does_not_switch_fusion_off(inputs):
    ours, theirs = twins(Passing(lambda self, x_i, x_j: self.lin(x_i * x_j).tanh()))
    ours.chunk_size = 15_000
    assert_alike(derivatives(ours, *inputs), derivatives(theirs, *inputs))
    report = gr.fusion_report(ours, *inputs)
    assert report and all(place.fused and not place.bytes for place in report)


def test_the_report_gives_the_line_the_bytes_and_the_reason(kind, inputs):
    def code(self, x_i, x_j):
        return (x_i * x_j).cumsum(1).sin()

    unfused, fused = gr.fusion_report(gr.accelerate(kind(code)), *inputs)
    line = code.__code__.co_firstlineno + 1
    assert unfused == (__file__, line, False, "cumsum has no fused form", MESSAGE_BYTES)
    assert (fused.file, fused.fused, fused.bytes) == (__file__, True, 0)
    assert str(unfused).endswith("not fused, 5.1 MB materialized: cumsum has no fused form")


def test_the_report_says_when_a_graph_is_too_small(kind, inputs):
    model = gr.accelerate(kind(lambda self, x_i, x_j: x_i * x_j))
    (place,) = gr.fusion_report(model, inputs[0], inputs[1][:, :500])
    assert not place.fused and "500 edges" in place.reason


def test_under_a_profiler_that_holds_weak_references(kind, inputs):
    def code(self, x_i, x_j):
        self.kept = self.lin(x_i * x_j)
        return _Square.apply(self.kept.tanh()) * self.kept

    ours, theirs = twins(kind(code))
    with torch.profiler.profile(record_shapes=True):
        found = derivatives(ours, *inputs)
    assert_alike(
        [*found, ours.kept.detach()], [*derivatives(theirs, *inputs), theirs.kept.detach()]
    )
