"""Inputs that trip other libraries, each through every entry point that can take it."""

import math

import pytest
import torch
from oracle import assert_close

import gnnreduce as gr

INF, NAN = math.inf, math.nan


def through_scatter(src, index, size, reduce):
    return gr.scatter(src, index, 0, dim_size=size, reduce=reduce)


def through_unsorted_scatter(src, index, size, reduce):
    # An extra entry in an extra group, in front, unsorts the index and keeps each group's order.
    src, index = torch.cat([src[:1], src]), torch.cat([index.new_full((1,), size), index])
    return gr.scatter(src, index, 0, reduce=reduce)[:size]


def through_full_index(src, index, size, reduce):
    return (
        through_unsorted_scatter(src, index, size, reduce)
        if src.dim() == 1
        else gr.scatter(
            src, index[:, None].repeat(1, src.shape[1]), 0, dim_size=size, reduce=reduce
        )
    )


def through_coo(src, index, size, reduce):
    return gr.segment_coo(src, index, dim_size=size, reduce=reduce)


def through_csr(src, index, size, reduce):
    indptr = torch.searchsorted(index, torch.arange(size + 1, device=index.device))
    return gr.segment_csr(src, indptr, reduce=reduce)


def through_lengths(src, index, size, reduce):
    return gr.segment_reduce(src, None, reduce, lengths=index.bincount(minlength=size))


def through_graph(src, index, size, reduce):
    edge_index = torch.stack([torch.arange(len(index), device=index.device), index])
    return gr.propagate(src, gr.Graph(edge_index, (len(index), size)), reduce)


ENTRY_POINTS = [value for name, value in list(globals().items()) if name.startswith("through_")]


@pytest.fixture(params=ENTRY_POINTS, ids=lambda f: f.__name__)
def reduce_by(request, device):
    """Reduces 1-D values at widths 1 and 9, and gives the one result and gradient."""

    def run(values, reduce, index=None):
        index = (
            torch.zeros(len(values), dtype=torch.int64) if index is None else torch.tensor(index)
        )
        outcomes = []
        for width in 1, 9:
            src = values[:, None].repeat(1, width).to(device)
            src.requires_grad_(src.is_floating_point())
            out = request.param(src, index.to(device), int(index.max()) + 1, reduce)
            grad = torch.autograd.grad(out.sum(), src)[0] if src.requires_grad else src
            outcomes.append((out[:, -1].tolist(), grad[:, -1].tolist()))
        assert str(outcomes[0]) == str(outcomes[1])
        return outcomes[0]

    return run


def test_sixteen_bit_floats_accumulate_in_float32(reduce_by):
    assert reduce_by(torch.full((700,), 100, dtype=torch.float16), "mean")[0] == [100]
    assert reduce_by(torch.ones(1000, dtype=torch.bfloat16), "sum")[0] == [1000]


@pytest.mark.parametrize("entry", ENTRY_POINTS, ids=lambda f: f.__name__)
def test_twenty_million_ones(entry):
    count = 20_000_000
    assert entry(torch.ones(count), torch.zeros(count, dtype=torch.int64), 1, "sum").item() == count


def test_gradient_of_a_product_with_a_zero(reduce_by):
    assert reduce_by(torch.tensor([0.0, 3, 5]), "mul") == ([0], [15, 0, 0])


def test_gradient_of_an_extreme_of_zero(reduce_by):
    assert reduce_by(torch.tensor([0.0, -1]), "max") == ([0], [1, 0])
    assert reduce_by(torch.tensor([1.0, 0, 0]), "min") == ([0], [0, 1, 0])


def test_nan_spreads_and_infinity_is_a_value(reduce_by):
    assert str(reduce_by(torch.tensor([1, NAN, -INF]), "max", [0, 0, 1])[0]) == "[nan, -inf]"
    assert str(reduce_by(torch.tensor([NAN, 1, INF]), "min", [0, 0, 1])[0]) == "[nan, inf]"


def test_integer_mean_floors(reduce_by):
    assert reduce_by(torch.tensor([-1, -2]), "mean")[0] == [-2]


def test_std_of_large_integers(device):
    src = torch.arange(3, device=device) + 10**9
    found = gr.scatter_std(src, torch.zeros_like(src))
    assert (found.tolist(), found.dtype) == ([1], torch.float32)


def test_logsumexp(device):
    def tensor(values):
        return torch.tensor(values, device=device)

    found = gr.scatter_logsumexp(tensor([-INF, 2, NAN]), tensor([0, 1, 2]), dim_size=4)
    assert_close(found, tensor([-INF, 2, NAN, 0]))
    found = gr.scatter_logsumexp(tensor([0.0]), tensor([1]), out=tensor([-4.0, 0, 7]))
    assert_close(found, tensor([-4, math.log(2), 7]))


@pytest.mark.parametrize("width", [1, 9])
@pytest.mark.parametrize("by_graph", [False, True])
def test_softmax_of_large_and_masked_scores(device, width, by_graph):
    scores = torch.tensor([0, 0, 900, -INF, -INF], device=device)[:, None].repeat(1, width)
    index = torch.tensor([0, 0, 1, 2, 2], device=device)
    scores.requires_grad_()
    if by_graph:
        found = gr.edge_softmax(scores, index.repeat(2, 1))
    else:
        found = gr.scatter_softmax(scores, index, 0)
    assert found[:, -1].tolist() == [0.5, 0.5, 1, 0, 0]
    found.backward(torch.randn_like(found))
    assert not scores.grad[2:].any()


def test_unsorted_segment_index(device):
    with pytest.raises(ValueError, match=r"not sorted.*use scatter"):
        gr.segment_coo(torch.ones(3, device=device), torch.tensor([1, 0, 1], device=device))


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "mul"])
def test_errors_come_before_any_write(device, reduce):
    out = torch.full((3,), 7.0, device=device)
    for index in [0, 5], [-1, 0], [0, 2**40]:
        for function in gr.scatter, gr.segment_coo:
            with pytest.raises(IndexError, match="index holds") as caught:
                function(
                    out.new_ones(2), torch.tensor(index, device=device), out=out, reduce=reduce
                )
            assert isinstance(caught.value, RuntimeError)
    with pytest.raises(IndexError, match="indptr holds 9"):
        gr.segment_csr(out.new_ones(4), torch.tensor([0, 9], device=device), out[:1], reduce)
    assert out.tolist() == [7, 7, 7]


def test_autocast_keeps_bfloat16_features(device):
    x = torch.randn(4, 5, device=device).bfloat16().requires_grad_()
    weight = torch.rand(6, device=device, requires_grad=True)
    edge_index = torch.randint(4, (2, 6), device=device)
    with torch.autocast(device.type, torch.bfloat16):
        out = gr.propagate(x, edge_index, edge_weight=weight)
        heads = gr.gat_attention(x[:, None], weight[:4, None], weight[2:, None], edge_index)
    messages = x.float()[edge_index[0]] * weight[:, None]
    assert_close(out, torch.zeros_like(x).float().index_add(0, edge_index[1], messages).bfloat16())
    assert heads.dtype == torch.bfloat16
    out.sum().backward()
    assert_close(weight.grad, x.float()[edge_index[0]].sum(1))


def test_an_unknown_reduction_lists_the_known_ones():
    for entry in ENTRY_POINTS:
        with pytest.raises(ValueError, match=r"'median'; expected one of sum, add, mean, .*min"):
            entry(torch.ones(2), torch.tensor([0, 1]), 2, "median")


@pytest.mark.slow
def test_more_than_two_billion_elements():
    rows, width = 2**21 + 3, 1024
    src = torch.ones(rows, width, dtype=torch.int8)
    src[-1, -1] = 9
    value, arg = gr.scatter_max(src, torch.arange(rows) % 2, 0)
    assert (value[0, -1].item(), arg[0, -1].item(), value.sum().item()) == (9, rows - 1, 2056)
    assert gr.gather_coo(value, torch.arange(rows) % 2)[-1, -1] == 9


@pytest.mark.parametrize("shape", [(2,), (2, 1), (2, 12)])
@pytest.mark.parametrize("full_index", [False, True])
def test_out_joins_a_16_bit_result_before_it_is_rounded(device, shape, full_index):
    def half(value, rows):
        return torch.full((rows, *shape[1:]), value, dtype=torch.float16, device=device)

    index = torch.zeros(shape if full_index else 2, dtype=torch.int64, device=device)
    assert (gr.scatter_add(half(40_000, 2), index, 0, half(-40_000, 1)) == 40_000).all()
    assert (gr.scatter_mul(half(512, 2), index, 0, half(2**-8, 1)) == 1024).all()


@pytest.mark.parametrize("bad", [-1, 3, 2**32 + 1])
def test_a_bad_id_in_a_short_wide_sum_is_an_error(device, bad):
    with pytest.raises(IndexError, match=f"index holds {bad} at position 1"):
        index = torch.tensor([2, bad], device=device)
        gr.scatter_sum(torch.ones(2, 20, device=device), index, 0, dim_size=3)
