"""The kernel for a layer's linear maps, against torch's products in float64."""

from itertools import pairwise

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import forward_ad, grad
from torch.nn.functional import linear
from torch.profiler import profile

from gnnreduce._backends import CPU
from gnnreduce._core.dense import maps, products
from gnnreduce._core.dense.perceptron import perceptron

ROWS = products.FEWEST_ROWS


@pytest.fixture(autouse=True)
def _on_any_processor(monkeypatch):
    monkeypatch.setattr(products, "TUNED_FOR", CPU.engine.instruction_sets())


@pytest.fixture(params=CPU.engine.instruction_sets())
def instruction_set(request):
    before = CPU.engine.instruction_set()
    CPU.engine.use_instruction_set(request.param)
    yield
    CPU.engine.use_instruction_set(before)


def close(actual, expected):
    scale = expected.abs().max().item()
    torch.testing.assert_close(actual.double(), expected.double(), rtol=0, atol=1e-5 * scale + 1e-4)


def operands(rows=ROWS, depth=5, columns=3):
    shapes = (rows, depth), (columns, depth), (columns,)
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


@st.composite
def tensors(draw, *shape):
    """In one of several layouts, and perhaps needing a gradient."""
    layout = draw(st.sampled_from(["plain", "transposed", "sliced", "expanded"]))
    if layout == "transposed":
        tensor = torch.randn(shape[::-1]).t()
    elif layout == "sliced":
        tensor = torch.randn(*shape[:-1], 2 * shape[-1] + 1)[..., 1::2]
    else:
        tensor = torch.randn(shape[layout == "expanded" :]).expand(shape)
    return tensor.detach().requires_grad_(draw(st.booleans()))


@settings(max_examples=60)
@given(data=st.data(), fans_out=st.booleans(), rows=st.integers(ROWS, 3 * ROWS))
def test_values_and_gradients(instruction_set, data, fans_out, rows):
    draw, width = data.draw, st.integers(1, 20) | st.integers(1, 140)
    shared, others = draw(width), draw(st.lists(width, min_size=1, max_size=3))
    shapes = [(other, shared) if fans_out else (shared, other) for other in others]
    weights = [draw(tensors(*shape)) for shape in shapes]
    inputs = [draw(tensors(rows, depth)) for depth in ([shared] if fans_out else others)]
    biases = [draw(st.none() | tensors(size)) for size in (others if fans_out else [shared])]
    terms = [inputs[t % len(inputs)].double() @ w.double().t() for t, w in enumerate(weights)]
    terms = terms if fans_out else [sum(terms)]
    expected = [t if b is None else t + b.double() for t, b in zip(terms, biases, strict=True)]
    if fans_out:
        actual = maps.apply_each_linear(inputs[0], weights, biases)
    else:
        actual = [maps.sum_of_linears(inputs, weights, biases[0])]
    for pair in zip(actual, expected, strict=True):
        close(*pair)

    leaves = [t for t in (*inputs, *weights, *biases) if t is not None and t.requires_grad]
    used = [i for i, out in enumerate(expected) if out.requires_grad and draw(st.booleans())]
    if used:
        seeds = [draw(tensors(*expected[i].shape)).detach() for i in used]
        ours, theirs = (
            grad([outs[i] for i in used], leaves, seeds, materialize_grads=True)
            for outs in (actual, expected)
        )
        for pair in zip(ours, theirs, strict=True):
            close(*pair)


def test_torch_multiplies_only_what_the_kernel_does_not_suit():
    def products(*arguments):
        with profile() as run:
            maps.apply_linear(*arguments).sum().backward()
        return sum(event.name in ("aten::mm", "aten::addmm") for event in run.events())

    assert products(*operands()) == 0
    assert products(*operands(rows=ROWS - 1)) == products(*operands(ROWS, 513, 512)) == 3
    assert products(*(tensor.double() for tensor in operands())) == 3
    with torch.autocast("cpu"):
        assert maps.apply_linear(*operands()).dtype == torch.bfloat16


def test_the_same_bits_at_any_thread_count(set_threads):
    leaves, seed, results = operands(30_000, 40, 24), torch.randn(30_000, 24), []
    for threads in 1, 2, 7:
        set_threads(threads)
        out = maps.apply_linear(*leaves)
        results.append([out, *grad(out, leaves, seed)])
    for other in results[1:]:
        assert all(map(torch.equal, results[0], other))


def test_second_batched_and_forward_derivatives():
    leaves, seeds = operands(), torch.randn(2, ROWS, 3)

    def derivatives(function):
        first = grad(function(*leaves).sin().sum(), leaves, create_graph=True)
        second = grad(sum(each.square().mean() for each in first), leaves)
        batched = grad(function(*leaves), leaves, seeds, is_grads_batched=True)
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(leaves[0], leaves[0].cos())
            tangent = forward_ad.unpack_dual(function(dual, *leaves[1:])).tangent
        return *second, *batched, tangent

    for pair in zip(derivatives(maps.apply_linear), derivatives(linear), strict=True):
        close(*pair)


def test_shapes_that_do_not_fit_are_errors():
    x, weight, bias = operands()
    for arguments in (x[:, 1:], weight, bias), (x, weight, bias[1:]):
        with pytest.raises(RuntimeError):
            maps.apply_linear(*arguments)
    with pytest.raises(RuntimeError):
        maps.sum_of_linears((x, x[1:]), (weight, weight), None)
    out = maps.apply_linear(x, weight, bias)
    x.data = torch.ones(2, 5)
    with pytest.raises(RuntimeError):
        out.sum().backward()


def test_a_weight_that_no_gradient_needs_may_change_before_the_backward_pass():
    x, weight, bias = operands()
    out = maps.apply_linear(x.detach(), weight, bias)
    weight.detach().add_(1)
    close(grad(out.sum(), weight)[0], x.sum(0).expand(3, 5))


def test_a_function_mode_still_sees_the_map():
    class Doubling(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            return 2 * result if function is linear else result

    arguments = operands()
    with Doubling():
        doubled = maps.apply_linear(*arguments)
    close(doubled, 2 * linear(*arguments))


def torch_perceptron(x, weights, biases):
    for step, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        x = linear(x.relu() if step else x, weight, bias)
    return x


@settings(max_examples=40)
@given(data=st.data(), rows=st.integers(ROWS - 2, 2 * ROWS))
def test_a_perceptron(instruction_set, data, rows):
    draw = data.draw
    widths = draw(st.lists(st.integers(1, 20) | st.integers(1, 80), min_size=3, max_size=4))
    x = draw(tensors(rows, widths[0]))
    weights = [draw(tensors(after, before)) for before, after in pairwise(widths)]
    biases = [draw(st.none() | tensors(width)) for width in widths[1:]]
    given = [t for t in (x, *weights, *biases) if t is not None]
    seed = draw(tensors(rows, widths[-1])).detach()
    for tensor in *given, seed:
        make_whole(tensor)
    actual = perceptron(x, weights, biases)
    expected = torch_perceptron(x.double(), doubled(weights), doubled(biases))
    close(actual, expected)
    if leaves := [t for t in given if t.requires_grad]:
        for pair in zip(grad(actual, leaves, seed), grad(expected, leaves, seed), strict=True):
            close(*pair)


def test_a_perceptron_keeps_no_weight_that_no_gradient_passes():
    x, first, last = torch.randn(ROWS, 5), torch.randn(6, 5), torch.randn(4, 6, requires_grad=True)
    out, hidden = perceptron(x, [first, last], [None, None]), (x @ first.t()).relu()
    last.detach().mul_(2)
    close(grad(out.sum(), last)[0], hidden.sum(0).expand(4, 6))


def make_whole(tensor):
    """Whole numbers have exact sums, so both sides agree on which side of 0 each falls."""
    torch.empty(0).set_(tensor.untyped_storage()).round_()


def doubled(tensors):
    return [None if tensor is None else tensor.double() for tensor in tensors]


def test_a_perceptron_has_second_and_batched_derivatives_and_passes_nan_on():
    x, first, bias = operands(columns=7)
    leaves = x, first, bias, torch.randn(4, 7, requires_grad=True), torch.randn(3, 4)
    seeds = torch.randn(2, ROWS, 3)

    def derivatives(function):
        def out():
            return function(x, [first, *leaves[3:]], [bias, None, None])

        once = grad(out().sin().sum(), leaves[:4], create_graph=True)
        twice = grad(sum(each.square().mean() for each in once), leaves[:4])
        # Here the gradient reaches the hidden rows alone.
        (of_last,) = grad(out().sum(), leaves[3], create_graph=True)
        hidden = grad(of_last.square().mean(), leaves[:3])
        return *twice, *hidden, *grad(out(), leaves[:4], seeds, is_grads_batched=True)

    for pair in zip(derivatives(perceptron), derivatives(torch_perceptron), strict=True):
        close(*pair)
    x.detach()[3, 0] = torch.nan
    found = perceptron(x, [first, leaves[3]], [bias, None]).isnan()
    assert found[3].all() and found.sum() == 4
