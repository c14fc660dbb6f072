"""Contractions with a mostly zero constant run through its non-zero terms."""

import copy
import gc
import pickle
import random
import weakref
from math import inf, prod

import pytest
import torch
from fusion.programs import assert_alike, derivatives, in_float64, saved_bytes
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

import gnnreduce as gr
from gnnreduce._fusion.engines import contractions
from gnnreduce._fusion.recording import contractions as recording
from gnnreduce._fusion.recording import limits


@pytest.fixture
def runs(monkeypatch):
    """The shape of each result that the kernel computes."""
    shapes, run = [], contractions._Plan.run
    monkeypatch.setattr(contractions._Plan, "run", lambda p: shapes.append(p.root.shape) or run(p))
    return shapes


@pytest.fixture
def at_any_cost(monkeypatch):
    monkeypatch.setattr(contractions, "is_worthwhile", lambda *_: True)
    monkeypatch.setattr(recording, "_LEAST_GROWTH", 0)
    monkeypatch.setattr(recording, "_FEWEST_USES", 0)
    monkeypatch.setattr(recording, "_WORK_A_TERM", 0.001)


def mostly_zero(*shape, share=0.1):
    values = torch.zeros(prod(shape))
    at = torch.randperm(len(values))[: max(int(share * len(values)), 1)]
    return values.index_put((at,), torch.randn(len(at))).view(shape)


class Running(nn.Module):
    def __init__(self, function, constant):
        super().__init__()
        self.function = function
        self.register_buffer("constant", constant)

    def forward(self, *inputs):
        return self.function(self.constant, *inputs)


def random_chain(seed):
    """A function of a constant and some operands, and those. Each letter names a dim."""
    draw, steps, operands = random.Random(seed), [], []
    sizes = {letter: draw.choice([1, 2, 3, 4, 5]) for letter in "ijklpq"}
    sizes |= {"i": 4, "j": 3, "n": draw.choice([17, 70]), "c": draw.choice([1, 3])}
    start = labels = draw.sample("ijkl", 4)[: draw.randint(3, 4)]

    def operand(letters):
        shape = [sizes[letter] for letter in letters]
        alike = [at for at, each in enumerate(operands) if list(each.shape) == shape]
        if alike and draw.random() < 0.6:
            return draw.choice(alike)
        operands.append(torch.randn(shape[::-1]).permute(*reversed(range(len(shape)))))
        return len(operands) - 1

    for step in range(draw.randint(1, 6)):
        kind = draw.random() if step else 0
        if kind < 0.5:
            others = [
                draw.sample(sorted({*draw.sample("ijklpqc", 2), *"n"[: not step]}), 2 + (not step))
                for _ in range(draw.randint(1, 2))
            ]
            kept = [x for x in sorted(set(labels).union(*others)) if draw.random() < 0.6]
            out = draw.sample(sorted({"n", *kept[:3]}), len({"n", *kept[:3]}))
            equation = ",".join(map("".join, [labels, *others])) + "->" + "".join(out)
            places, labels = [*map(operand, others)], out
            steps.append(
                lambda t, xs, e=equation, p=places: torch.einsum(e, t, *(xs[i] for i in p))
            )
        elif kind < 0.6 and len(labels) > 1:
            dim = draw.choice([at for at, x in enumerate(labels) if x != "n"])
            new = next(x for x in "pqijkl" if x not in labels)
            at, labels = operand([new, labels[dim]]), [new, *labels[:dim], *labels[dim + 1 :]]
            steps.append(lambda t, xs, at=at, d=dim: torch.tensordot(xs[at], t, ([-1], [d])))
        elif kind < 0.7:
            order = draw.sample(range(len(labels)), len(labels))
            labels = [labels[at] for at in order]
            steps.append(lambda t, xs, order=order: t.permute(order))
        elif kind < 0.9:
            join = draw.choice([torch.add, torch.sub, torch.mul, lambda a, b: b - a * b / 3])
            steps.append(lambda t, xs, f=join, at=operand(labels): f(t, xs[at]))  # noqa: B008
        else:
            change = lambda t: t.reshape(-1).view(t.shape), lambda t: t * t, lambda t: -t + 2 * t
            steps.append(lambda t, xs, f=draw.choice(change): f(t))  # noqa: B008

    def function(tensor, *xs):
        for step in steps:
            tensor = step(tensor, xs)
        return tensor

    return Running(function, mostly_zero(*(sizes[x] for x in start), share=0.15)), operands


@pytest.mark.parametrize("seed", range(60))
def test_random_chains_have_eagers_results_strides_and_derivatives(seed, at_any_cost):
    torch.manual_seed(seed)
    plain, inputs = random_chain(seed)
    plain, inputs = plain.double(), [each / 2 for each in in_float64(inputs)]
    ours = gr.accelerate(copy.deepcopy(plain))
    found, expected = (derivatives(each, *inputs, orders=3) for each in (ours, plain))
    assert_alike(found, expected, 1e-8)
    long = [at for at, size in enumerate(found[0].shape) if size > 1]
    assert [found[0].stride(at) for at in long] == [expected[0].stride(at) for at in long]


def test_most_random_chains_reach_the_kernel(at_any_cost, runs):
    reached = 0
    for seed in range(60):
        plain, inputs = random_chain(seed)
        runs.clear()
        gr.accelerate(plain)(*inputs)
        reached += bool(runs)
    assert reached > 40


def cubic(constant, x, weight, code):
    """Each node mixes its own weights. In eager torch, the first product has 1,728 numbers for each
    node and channel."""
    out = torch.einsum("ncp,ijkp->ncijk", torch.tensordot(code, weight, 1), constant)
    for _ in range(2):
        out = torch.einsum("nc...i,nci->nc...", out, x)
    return (out + x).flatten(1)


def cubic_case(nodes=50, channels=37):
    torch.manual_seed(0)
    inputs = torch.randn(nodes, channels, 12), torch.randn(4, channels, 5), torch.rand(nodes, 4)
    return Running(cubic, mostly_zero(12, 12, 12, 5, share=0.05)), inputs


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_it_is_as_accurate_as_eager_and_saves_no_intermediate(
    instruction_set, dtype, runs, monkeypatch
):
    monkeypatch.setitem(limits.FEWEST_NUMBERS, "cpu", 2**18)
    plain, inputs = cubic_case()
    exact = derivatives(copy.deepcopy(plain).double(), *(x / 2 for x in in_float64(inputs)))
    plain, inputs = plain.to(dtype), [each.to(dtype) / 2 for each in inputs]
    ours = gr.accelerate(copy.deepcopy(plain))
    found = derivatives(ours, *inputs)
    assert runs == [(50, 37, 12)]
    for a, b, wanted in zip(found, derivatives(plain, *inputs), exact, strict=True):
        assert (a - wanted).norm() <= 3 * (b - wanted).norm() + 1e-14 * wanted.norm()
    inputs = [each.requires_grad_() for each in inputs]
    assert saved_bytes(ours, *inputs) < saved_bytes(plain, *inputs) / 20


def test_the_bits_do_not_depend_on_the_threads(set_threads, at_any_cost, runs):
    def function(constant, x, weight, code):
        out = torch.einsum("ijkp,ecp,ne,nci,ncj->nck", constant, weight, code, x, x)
        return torch.einsum("nck,ck,n->nck", out, x[0], code[:, 0])

    plain, inputs = cubic_case(300)
    ours, found = gr.accelerate(Running(function, plain.constant)), []
    inputs, grad = [each.requires_grad_() for each in inputs], torch.randn(300, 37, 12)
    for threads in 1, 2, 5:
        set_threads(threads)
        out = ours(*inputs)
        first = torch.autograd.grad(out, inputs, grad, create_graph=True)
        found.append([out, *first, *torch.autograd.grad(first[0], inputs, grad)])
    assert len(runs) == 3
    assert all(torch.equal(a, b) for each in found[1:] for a, b in zip(each, found[0], strict=True))


def test_what_would_not_gain_runs_as_written(runs, monkeypatch):
    monkeypatch.setitem(limits.FEWEST_NUMBERS, "cpu", 2**18)
    plain, inputs = cubic_case()
    cases = (torch.randn(12, 12, 12, 5), inputs), (plain.constant, cubic_case(4, 10)[1])
    for constant, given in cases:
        found = derivatives(gr.accelerate(Running(cubic, constant)), *given)
        expected = derivatives(Running(cubic, constant), *given)
        assert torch.equal(found[0], expected[0])
        assert_alike(found, expected)
    assert not runs


def first(constant, x):
    return torch.einsum("ijk,ni->njk", constant, x)


def second(tensor, x):
    return torch.einsum("njk,nj->nk", tensor, x)


def both(constant, x):
    return second(first(constant, x), x)


def writes_to_its_operands(constant, x):
    constant, x = constant.clone(), x * 1
    partial = first(constant, x.detach().clone())
    constant.numpy()[0] = 1
    partial = partial + x[:, None].expand_as(partial) + first(constant, x.clone())
    x.mul_(2)
    return second(partial, x)


def reads_an_operand_before_and_after_a_write(constant, x):
    y = x.detach().clone()
    out = both(constant, x) + y
    y.numpy()[:] *= 2
    return out + y


def writes_to_a_held_tensor(constant, x):
    held = both(constant, x)
    out = held + both(constant, x * 2)
    held.mul_(3)
    return out, held


def writes_through_a_view(constant, x):
    base = both(constant, x)
    views = base.transpose(0, 1), base.reshape(-1), torch.einsum("nk->kn", base)
    views[0][1] = 5
    return base, *views


def differentiates_by_a_held_tensor(constant, x):
    held = first(constant, x)
    out = second(held, x)
    return torch.autograd.grad(out.sin().sum(), (held, x), create_graph=True)


def hooks_a_tensor(constant, x):
    held = first(constant, x)
    out = second(held, x)
    held.register_hook(lambda grad: grad * 3)
    return out


def switches_autograd(constant, x):
    held = first(constant, x)
    with torch.no_grad():
        fixed, other = second(held, x), both(constant, x)
        assert not other.requires_grad
    return second(held, x) * fixed + other


def checkpoints(constant, x):
    out = checkpoint(second, first(constant, x), x, use_reentrant=False)
    return checkpoint(both, constant, out.tanh(), use_reentrant=False)


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        assert type(x) is Tensor
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * 5


def scale_in_a_dict(given: dict[str, Tensor]) -> Tensor:
    given["a"].mul_(2)
    return given["a"].sin()


def passes_it_to_torchscript(constant, x):
    held = both(constant, x)
    return torch.jit.script(scale_in_a_dict)({"a": held}), held


def meets_edges(constant, x):
    row, col = torch.arange(200) % len(x), torch.arange(200) % 7
    messages = both(constant, x)[row] * x[col] * both(constant, x.repeat(10, 1))
    return torch.zeros_like(x).index_add_(0, col, torch.lerp(messages, messages * 2, 0.5))


def becomes_data(constant, x):
    other = torch.zeros(1)
    other.data = both(constant, x)
    return other * x


def under_autocast(constant, x):
    held = first(constant, x)
    with torch.autocast("cpu", torch.bfloat16):
        assert second(held, x).dtype is torch.bfloat16
    return held


def loops(constant, x):
    out = both(constant, x)
    for _ in range(60):
        out = (out + out) / 2.1
    return out


@pytest.mark.parametrize(
    "function",
    [
        *(writes_to_its_operands, reads_an_operand_before_and_after_a_write),
        *(writes_to_a_held_tensor, writes_through_a_view, differentiates_by_a_held_tensor),
        *(hooks_a_tensor, switches_autograd, checkpoints, passes_it_to_torchscript, meets_edges),
        *(becomes_data, under_autocast, loops),
        lambda constant, x: x * torch.numel(input=both(constant, x)),
        lambda constant, x: Doubling.apply(both(constant, x)),
        lambda constant, x: pickle.loads(pickle.dumps(both(constant, x.detach()))) * x,
        lambda constant, x: torch.einsum("njj", first(constant, x)),
        lambda constant, x: torch.einsum("kji,...j,...k", constant, x, x),
        lambda constant, x: torch.einsum("njk,nj->nk", first(constant, x), x[:, :1]),
        lambda constant, x: both(constant, x).add(x, alpha=2) + both(constant, x) / x[0, 0],
        lambda constant, x: both(constant, x) + both(constant * 0, x),
        lambda constant, x: first(constant, x).movedim(0, 2).contiguous().view(4, -1),
    ],
)
def test_code_keeps_its_meaning(function, at_any_cost, runs):
    torch.manual_seed(0)
    plain, x = Running(function, mostly_zero(4, 4, 4, share=0.2)), torch.randn(20, 4)
    found = derivatives(gr.accelerate(copy.deepcopy(plain)), x)
    assert runs
    assert_alike(found, derivatives(plain, x))


def test_a_loaded_constant_is_read_anew_and_what_is_kept_is_plain(at_any_cost, runs):
    kept, x = [], torch.randn(20, 4)
    ours = gr.accelerate(Running(lambda *args: kept.append(both(*args)), mostly_zero(4, 4, 4)))
    for mode in torch.enable_grad, torch.no_grad, torch.inference_mode:
        ours.load_state_dict({"constant": mostly_zero(4, 4, 4)})
        with mode():
            ours(x)
        assert type(kept[-1]) is Tensor
        assert not vars(kept[-1])
        torch.testing.assert_close(kept[-1], both(ours.constant, x))
    assert len(runs) == 3


def test_a_constant_that_no_module_stores(runs, monkeypatch):
    monkeypatch.setitem(limits.FEWEST_NUMBERS, "cpu", 2**18)
    constant, x = mostly_zero(32, 32, 32, share=0.01), torch.randn(3000, 32)
    plain = Running(lambda _, x: both(constant, x), torch.ones(1))
    assert_alike([gr.accelerate(copy.deepcopy(plain))(x)], [plain(x)])
    assert runs == [(3000, 32)]


def test_a_model_that_keeps_its_result_is_freed(at_any_cost, runs):
    ours = gr.accelerate(Running(meets_edges, mostly_zero(4, 4, 4)))
    ours.last = ours(torch.randn(20, 4, requires_grad=True))
    references = weakref.ref(ours), weakref.ref(ours.last)
    del ours
    gc.collect()
    assert runs
    assert [each() for each in references] == [None, None]


def test_no_copy_waits_for_the_garbage_collector(at_any_cost, runs):
    ours = gr.accelerate(Running(both, mostly_zero(4, 4, 4)))
    gc.collect()
    gc.disable()
    try:
        ours(torch.randn(20, 4, requires_grad=True))
        left = [each for each in gc.get_objects() if type(each) is recording._Copy]
    finally:
        gc.enable()
    assert runs
    assert not left


@pytest.mark.parametrize("is_worthwhile", [False, True])
def test_deterministic_mode_and_a_view_after_an_expanded_operand(
    is_worthwhile, at_any_cost, monkeypatch
):
    def function(constant, x):
        out = x[0, 0].expand(4, 20) * both(constant, x).permute(1, 0)
        return out.permute(1, 0).view(-1), first(constant, x)

    monkeypatch.setattr(contractions, "is_worthwhile", lambda *_: is_worthwhile)
    plain, x = Running(function, mostly_zero(4, 4, 4)), torch.randn(20, 4)
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        assert_alike(derivatives(gr.accelerate(copy.deepcopy(plain)), x), derivatives(plain, x))
    finally:
        torch.use_deterministic_algorithms(before)


def test_a_shared_weights_gradient_is_accurate_at_many_points(at_any_cost, runs):
    constant, x = torch.zeros(2, 2, 2), torch.full((300_000, 2), 0.1)
    constant[0, 0, 0], weight = 1, torch.ones(2, requires_grad=True)
    ours = gr.accelerate(Running(lambda c, x, w: both(c, x) * w, constant))
    (found,) = torch.autograd.grad(ours(x, weight).sum(), weight)
    assert runs
    assert found[0].item() == pytest.approx(3000, rel=5e-6)


def test_batched_gradients(at_any_cost, runs):
    plain, (x, weight, code) = cubic_case(8, 3)
    grads, found = torch.randn(3, 8, 36), []
    for model in gr.accelerate(copy.deepcopy(plain)), plain:
        out = model(x.requires_grad_(), weight.requires_grad_(), code)
        found.append(torch.autograd.grad(out, (x, weight), grads, is_grads_batched=True))
    assert runs
    assert_alike(*found)


def test_a_zero_coefficient_hides_an_infinity(at_any_cost):
    constant, x = torch.zeros(4, 4, 4), torch.ones(20, 4)
    constant[0, 1, 0], constant[1, 2, 1], x[:, 0] = 2, 3, inf
    assert gr.accelerate(Running(both, constant))(x)[0].tolist() == [inf, 3, 0, 0]


@pytest.mark.parametrize("equation", ["njk,nj->nz", "njk,jn->nk", "njk,nj->nkk", "nj,nj->n"])
def test_torch_raises_its_own_errors(equation, at_any_cost):
    plain = Running(lambda c, x: torch.einsum(equation, first(c, x), x), mostly_zero(4, 4, 4))
    with pytest.raises(RuntimeError, match="einsum"):
        gr.accelerate(plain)(torch.randn(20, 4))
