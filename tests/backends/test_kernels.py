"""Every tile shape of every engine: widths, dtypes, hubs, empty rows and special values."""

import math

import oracle
import pytest
import torch
from oracle import assert_close

import gnnreduce as gr
from gnnreduce._base import plan as plans
from gnnreduce._core.planning import cache

WIDTHS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 33, 40, 47, 56, 64, 65, 80, 96, 111, 128, 131]
HUB = 4200  # More than two blocks.
DTYPES = [*oracle.FLOATS, *oracle.INTEGERS]


def wide(tensor):
    return tensor.cpu().to(torch.float64 if tensor.is_floating_point() else torch.int64)


def signs(shape, dtype, device):
    """Factors whose products never overflow."""
    return (torch.randint(2, shape) * 2 - 1).to(device, dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_propagate(engine, dtype):
    edge_index = oracle.edges(9, 6, 20, hub=HUB)
    graph, (source, target) = gr.Graph(edge_index.to(engine), (9, 6)), edge_index
    for width in WIDTHS if dtype.is_floating_point else [1, 3, 8, 17, 33]:
        for reduce in oracle.REDUCTIONS:
            make = signs if reduce == "mul" else oracle.values
            x, weight = make((9, width), dtype, engine), make((len(source),), dtype, engine)
            for given in None, weight:
                messages = wide(x)[source] * (1 if given is None else wide(weight)[:, None])
                expected = oracle.reduce_rows(messages, target, 6, reduce).to(dtype)
                assert_close(gr.propagate(x, graph, reduce, edge_weight=given), expected)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("sort", [False, True])
def test_winners(engine, dtype, sort):
    index = oracle.edges(9, 6, 20, hub=HUB)[1]
    index = index.sort().values if sort else index
    for width in 1, 2, 3, 6, 8, 19, 32, 70:
        src = oracle.values((len(index), width), dtype)
        if dtype.is_floating_point:
            src[-2000:-1990, 0] = math.nan
            src[:, 1:2] = -math.inf
        for reduce in "min", "max":
            value, arg = getattr(gr, f"scatter_{reduce}")(
                src.to(engine), index.to(engine), 0, dim_size=6
            )
            assert_close(value, oracle.reduce_rows(src, index, 6, reduce))
            assert_close(gr.scatter(src.to(engine), index.to(engine), 0, None, 6, reduce), value)
            for row in range(6):
                members = (index == row).nonzero()[:, 0]
                expected = torch.full((width,), len(index))
                if len(members):
                    expected = members[getattr(src[members], reduce)(0).indices]
                assert_close(arg[row], expected)


@pytest.mark.parametrize("dtype", [*oracle.FLOATS, torch.int32], ids=str)
@pytest.mark.parametrize("combine", ["add", "sub", "mul", "div"])
def test_edge_features_and_several_reductions(engine, dtype, combine):
    edge_index = oracle.edges(9, 6, 20, hub=2100)
    graph, (source, target) = gr.Graph(edge_index.to(engine), (9, 6)), edge_index
    reductions, count = ["sum", "max", "mean", "min"], len(source)
    for row, weight_row, attr_row in [
        ((1,), (), ()),
        ((3, 5), (3,), (3, 5)),
        ((2, 40), (2, 1), ()),
        ((70,), (70,), (70,)),
        ((2, 9), (1, 9), (2,)),
    ]:
        x = oracle.values((9, *row), dtype, engine)
        weight = oracle.values((count, *weight_row), dtype, engine)
        attr = signs((count, *attr_row), dtype, engine) * 2
        padded = [wide(t)[(..., *[None] * (x.dim() - t.dim()))] for t in (weight, attr)]
        messages = padded[0] * getattr(torch, combine)(wide(x)[source], padded[1])
        results = gr.propagate(
            x, graph, reductions, edge_weight=weight, edge_attr=attr, combine=combine
        )
        for reduce, result in zip(reductions, results, strict=True):
            kind = torch.float32 if dtype == torch.int32 and combine == "div" else dtype
            assert_close(result, oracle.reduce_rows(messages, target, 6, reduce).to(kind))


@pytest.mark.parametrize("dtype", [*oracle.FLOATS, torch.int64, torch.int8], ids=str)
def test_pairwise_and_gather(engine, dtype):
    edge_index = oracle.edges(9, 6, 50)
    graph, (source, target) = gr.Graph(edge_index.to(engine), (9, 6)), edge_index
    for row in [(), (3, 7), (2, 16), *((width,) for width in WIDTHS)]:
        src, dst = oracle.values((9, *row), dtype, engine), signs((6, *row), dtype, engine) * 2
        a, b = wide(src)[source], wide(dst)[target]
        assert_close(gr.gather_coo(src, source.to(engine)), a.to(dtype))
        assert_close(gr.sddmm(src, dst, graph), ((a * b).sum(-1) if row else a * b).to(dtype))
        for op in "add", "sub", "mul", "div":
            result = gr.sddmm(src, dst, graph, op)
            assert result.dtype == dtype or (op == "div" and result.dtype == torch.float32)
            assert_close(result, getattr(torch, op)(a, b).to(result.dtype))


@pytest.mark.parametrize("dtype", oracle.FLOATS, ids=str)
def test_softmax_and_statistics(engine, dtype):
    index = oracle.edges(9, 4, 30, hub=HUB)[1]
    tolerance = {"rtol": 1e-12, "atol": 1e-14} if dtype == torch.float64 else {}
    if dtype == torch.float32:
        tolerance = {"rtol": 2e-5, "atol": 1e-30}
    for width in 1, 2, 5, 8, 13, 16, 35:
        src = (torch.randn(len(index), width) * 15).to(dtype)
        results = {
            name: getattr(gr, f"scatter_{name}")(src.to(engine), index.to(engine), 0).cpu()
            for name in ("softmax", "log_softmax", "logsumexp", "std")
        }
        for row in range(3):
            own = src[index == row].double()
            assert_close(results["softmax"][index == row], own.softmax(0).to(dtype), **tolerance)
            assert_close(results["log_softmax"][index == row], own.log_softmax(0).to(dtype))
            assert_close(results["logsumexp"][row], own.logsumexp(0).to(dtype))
            assert_close(results["std"][row], own.std(0).to(dtype), **tolerance)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("width", [1, 2, 4, 8, 16])
def test_every_16_bit_value_is_read_and_rounded_as_torch_does(engine, dtype, width):
    every = torch.arange(-(2**15), 2**15).short().view(dtype).view(-1, width)
    loops = torch.arange(len(every)).expand(2, -1).to(engine)
    for other in torch.zeros_like(every), every.roll(1, 0), every[torch.randperm(len(every))]:
        for op in "add", "mul":
            expected = getattr(torch, op)(every.float(), other.float()).to(dtype)
            result = gr.sddmm(every.to(engine), other.to(engine), loops, op)
            assert_close(result, expected, rtol=0, atol=0)


@pytest.mark.parametrize("width", [1, 2, 20])
def test_many_entries_in_few_groups(engine, width):
    """Enough for the direct loop to split its entries into parts."""
    index = torch.randint(1, 5, (140_000 // width + 70_000 * (width == 2),))
    index[-1] = 5  # A group that only the last part has.
    src = oracle.values((len(index), width), torch.float32)
    for reduce in "sum", "mean", "min", "max":
        result = gr.scatter(src.to(engine), index.to(engine), 0, None, 7, reduce)
        assert_close(result, oracle.reduce_rows(src.double(), index, 7, reduce).float())
    arg = gr.scatter_max(src.to(engine), index.to(engine), 0)[1].cpu()
    assert arg[5].tolist() == [len(index) - 1] * width
    assert arg[2, 0] == ((index == 2) & (src[:, 0] == 1.5)).nonzero()[0]


@pytest.mark.parametrize("width", [48, 50, 64])
def test_a_result_too_large_for_the_cache(engine, width):
    """It is streamed to memory, if its rows are whole cache lines."""
    rows = 2**23 // width + 1
    index = torch.cat([torch.tensor([0, rows - 1]), torch.randint(1, 60, (300,)) * 2000])
    src, used = oracle.values((len(index), width), torch.float32), index.unique(return_inverse=True)
    arguments = src.to(engine), index.to(engine), 0
    results = (gr.scatter_mean(*arguments), *gr.scatter_max(*arguments))
    compact = src.to(engine), used[1].to(engine), 0
    expected = (gr.scatter_mean(*compact), *gr.scatter_max(*compact))
    for result, own, empty in zip(results, expected, (0, 0, len(index)), strict=True):
        assert_close(result[used[0]], own)
        assert (result.index_fill(0, used[0].to(engine), empty) == empty).all()


def test_64_bit_ids(engine, monkeypatch):
    """The kernels for graphs beyond 2**31 edges, on a small graph."""
    monkeypatch.setattr(plans, "NARROW_LIMIT", 0)
    cache.clear_cache()
    edge_index = oracle.edges(9, 6, 20, hub=HUB)
    graph, (source, target) = gr.Graph(edge_index.to(engine), (9, 6)), edge_index
    assert graph._plan.target.tensor.dtype == torch.int64
    for width in 1, 37:
        x = oracle.values((9, width), torch.float32, engine).requires_grad_()
        for reduce in "sum", "mean", "min", "max":
            result = gr.propagate(x, graph, reduce)
            expected = oracle.reduce_rows(x.cpu()[source], target, 6, reduce)
            assert_close(result, expected)
            grads = [torch.autograd.grad(y.sum(), x)[0] for y in (result, expected)]
            assert_close(*grads, rtol=1e-4, atol=1e-4)
        assert_close(gr.sddmm(x, x[:6], graph), (x[source] * x[target]).sum(1))
    cache.clear_cache()


@pytest.mark.slow
def test_more_than_2_to_the_31_elements(device):
    src = torch.zeros(2**21 + 2, 1024, dtype=torch.uint8, device=device)
    src[-1] = 7
    index = torch.arange(len(src), device=device) % 2
    value, arg = gr.scatter_max(src, index, 0)
    assert value[:, -1].tolist() == [0, 7]
    assert arg[:, -1].tolist() == [0, len(src) - 1]
    del src
    assert gr.gather_coo(value, index)[-2:, -1].tolist() == [0, 7]

    count = 2**31 + 2048
    ones = torch.ones(1, device=device).expand(count)
    assert gr.segment_csr(ones, torch.tensor([0, count], device=device)).tolist() == [count]
