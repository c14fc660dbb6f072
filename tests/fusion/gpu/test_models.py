"""Recorded code gives eager torch's results and derivatives on a GPU's engine."""

import copy

import pytest
import torch
from fusion import test_dtypes, test_idioms, test_planes
from fusion.programs import GRAPHS, assert_alike, derivatives, inputs_for
from fusion.test_random_programs import NO_HUB, Plain, check_against, check_layer
from torch import nn
from torch.nn import functional as F

import gnnreduce as gr


def on(device, inputs):
    return [each.to(device) for each in inputs]


def assert_fused(model, *inputs):
    """But for the input of a min or max, which a GPU keeps."""
    report = gr.fusion_report(model, *inputs)
    assert report and all(place.fused or "ties" in place.reason for place in report), report


@pytest.mark.parametrize("seed", range(500, 506))
def test_a_random_layer(gpu, seed):
    check_layer(seed, gpu, kind=NO_HUB[seed % 4])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(600, 740))
def test_many_more_random_layers(gpu, seed):
    check_layer(seed, gpu, kind=GRAPHS[seed % len(GRAPHS)])


@pytest.mark.parametrize(
    "seed", [3, 7, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 41))]
)
def test_random_plain_code(gpu, seed):
    torch.manual_seed(seed)
    block = Plain(seed)
    inputs = on(gpu, inputs_for(block.code, seed, NO_HUB[seed % 3]))
    check_against(block, gr.accelerate(copy.deepcopy(block).to(gpu)), inputs)


@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 14))]
)
def test_a_tensor_product(gpu, seed):
    model = test_planes.Product(seed).to(gpu)
    ours, inputs = gr.accelerate(copy.deepcopy(model)), on(gpu, test_planes.inputs_for(model))
    assert_alike(*(derivatives(each, *inputs, orders=1) for each in (ours, model)), 2e-4)


@pytest.mark.gpu  # The interpreter would take hours.
@pytest.mark.parametrize("name", test_idioms.IDIOMS)
def test_an_idiom(name):
    with torch.device("cuda"):
        model, inputs = test_idioms.Model(test_idioms.IDIOMS[name]), test_idioms.graph()
        ours = gr.accelerate(copy.deepcopy(model))
        assert_alike(*(derivatives(each, *inputs, orders=1) for each in (ours, model)))
        assert_fused(ours, *inputs)


@pytest.mark.parametrize(
    ("dtype", "norm", "reduce"),
    [
        (torch.float32, nn.BatchNorm1d, "amax"),
        (torch.float64, nn.LayerNorm, "amax"),
        (torch.bfloat16, nn.LayerNorm, "sum"),
        (torch.float16, nn.BatchNorm1d, "sum"),
    ],
)
def test_a_block_is_as_exact_as_eager(gpu, dtype, norm, reduce):
    model, width = test_dtypes.Block(norm, reduce).to(gpu), test_dtypes.WIDTH
    inputs = on(gpu, (torch.randn(12, width), torch.randn(200, 5), torch.randint(12, (2, 200))))
    exact, _ = test_dtypes.results(copy.deepcopy(model), torch.float64, inputs)
    theirs, _ = test_dtypes.results(copy.deepcopy(model), dtype, inputs)
    ours, report = test_dtypes.results(gr.accelerate(model), dtype, inputs)
    assert report and all(place.fused or "ties" in place.reason for place in report), report
    for a, b, c in zip(ours, theirs, exact, strict=True):
        assert a.dtype is b.dtype
        assert (a - c).norm() <= 4 * (b - c).norm() + 1e-13 * c.double().norm()


class Summing(nn.Module):
    def __init__(self, message):
        super().__init__()
        self.message = message

    def forward(self, x, ends, *more):
        messages = self.message(x[ends[1]], x[ends[0]], *more)
        return messages.new_zeros(len(x), messages.shape[1]).index_add(0, ends[1], messages)


def test_a_hub_is_fused_and_repeats_to_the_bit(gpu):
    x, ends = torch.randn(50, 4, device=gpu), torch.randint(50, (2, 5000), device=gpu)
    ends[1, 100:] = 7
    model = Summing(lambda a, b: (a * b).tanh())
    ours = gr.accelerate(copy.deepcopy(model))
    first, second = (derivatives(ours, x, ends.clone(), orders=1) for _ in range(2))
    assert_alike(first, derivatives(model, x.double(), ends, orders=1), 1e-5)
    assert all(map(torch.equal, first, second))
    assert_fused(ours, x, ends)


def test_equal_products_cancel_on_a_self_loop(gpu):
    x, ends = torch.randn(40, 8, device=gpu), torch.arange(40, device=gpu).repeat(2, 1)
    model = gr.accelerate(Summing(lambda a, b, w: F.normalize(a * w - b * w)))
    inputs = x, ends, torch.randn(40, 8, device=gpu)
    assert not model(*inputs).any()
    assert_fused(model, *inputs)


def test_a_new_python_number_or_size_compiles_nothing(backend):
    model, counts = gr.accelerate(Summing(lambda a, b, t: (a * b / t).tanh())), []
    for step in range(3):
        x, ends = torch.randn(20 + step, 8), torch.randint(20, (2, 100 + 17 * step))
        model(x.requires_grad_(), ends, 0.7 + step).sum().backward()
        counts.append(len(backend.kernels))
    assert counts[0] == counts[2] > 0


def test_a_large_weight_stays_with_torch_and_the_steps_around_it_are_fused(gpu):
    large = nn.Linear(300, 260, device=gpu)
    model = Summing(lambda a, b: large(a * b).tanh()[:, :8] * a[:, :8])
    inputs = torch.randn(9, 300, device=gpu), torch.randint(9, (2, 40), device=gpu)
    ours = gr.accelerate(copy.deepcopy(model))
    assert_alike(*(derivatives(each, *inputs, orders=1) for each in (ours, model)))
    report = gr.fusion_report(ours, *inputs)
    assert "cuBLAS" in str(report) and report[-1].fused, report


def test_without_triton_the_code_runs_as_it_was_written(backend):
    backend.load_triton = None
    model, inputs = Summing(torch.mul), (torch.randn(9, 8), torch.randint(9, (2, 40)))
    ours = gr.accelerate(copy.deepcopy(model))
    torch.testing.assert_close(ours(*inputs), model(*inputs))
    assert not any(place.fused for place in gr.fusion_report(ours, *inputs))


@pytest.mark.parametrize(("steps", "is_fused"), [(1, False), (3, True)])
def test_only_what_halves_the_bytes_gets_a_kernel(backend, steps, is_fused):
    class Chain(nn.Module):
        def forward(self, attr, ends):
            attr = attr * 2
            return attr.sin().cos() if steps > 1 else attr

    inputs = torch.randn(40, 8), torch.randint(9, (2, 40))
    assert_alike(*(derivatives(each, *inputs) for each in (gr.accelerate(Chain()), Chain())))
    assert bool(backend.kernels) == is_fused


@pytest.mark.parametrize(
    "reduce",
    [
        lambda m, ids: m.new_zeros(10, 6).scatter_reduce(0, ids, m, "amax", include_self=False),
        lambda m, ids: m.view(10, 12, 6).amin(1),
        lambda m, ids: m.amax(1),
    ],
)
def test_torchs_own_backward_pass_finds_the_edges_that_tie(gpu, reduce):
    """It runs where the derivative of a returned tensor reads that tensor."""

    class Largest(nn.Sequential):
        def forward(self, x, ends):
            messages = super().forward(x[ends[0]] * x[ends[1]])
            return reduce(messages, ends[1, :, None].expand_as(messages)).tanh()

    model = Largest(nn.Linear(7, 19), nn.SiLU(), nn.Linear(19, 6), nn.SiLU()).to(gpu)
    inputs = torch.randn(10, 7, device=gpu), torch.randint(10, (2, 120), device=gpu)
    ours = gr.accelerate(copy.deepcopy(model))
    assert_alike(*(derivatives(each, *inputs, orders=1) for each in (ours, model)))


def test_a_sum_or_norm_of_16_bits_may_be_asked_for_in_float32(gpu):
    def message(a, b):
        product, options = a * b, {"dim": 1, "keepdim": True, "dtype": torch.float32}
        return product.sum(**options) + torch.linalg.vector_norm(product, **options)

    inputs = torch.randn(9, 8, device=gpu).half(), torch.randint(9, (2, 40), device=gpu)
    ours = gr.accelerate(Summing(message))
    torch.testing.assert_close(ours(*inputs), Summing(message)(*inputs), rtol=1e-4, atol=1e-4)
    assert_fused(ours, *inputs)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("is_autocast", [True, False])
@pytest.mark.parametrize(
    "step",
    [nn.Softmax(1), nn.LogSoftmax(1), nn.RMSNorm(24), nn.LayerNorm(24), nn.BatchNorm1d(24)],
    ids=lambda step: type(step).__name__,
)
def test_the_operators_that_differ_on_cuda(step, is_autocast, dtype):
    class Scores(nn.Sequential):
        def forward(self, x, ends):
            return super().forward(x[ends[0]] * x[ends[1]])

    own = torch.float32 if is_autocast else dtype
    inputs = torch.randn(30, 8).to("cuda", own), torch.randint(30, (2, 500), device="cuda")
    for last in nn.Identity(), nn.Sigmoid():  # The second takes torch's own backward pass.
        model = Scores(nn.Linear(8, 24), copy.deepcopy(step), last).to("cuda", own)
        ours = gr.accelerate(copy.deepcopy(model))
        with torch.autocast("cuda", dtype, enabled=is_autocast):
            found, expected = (derivatives(each, *inputs, orders=1) for each in (ours, model))
        assert found[0].dtype is expected[0].dtype
        assert_alike(found[:3], expected[:3], 0.1)
