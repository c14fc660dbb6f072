"""A result that is in range does not depend on a partial result that is not."""

import math
from fractions import Fraction

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import assert_close

import gnnreduce as gr


def exact(factors, dtype):
    product = math.prod(map(Fraction, factors))
    if abs(product) > torch.finfo(dtype).max:
        return math.inf if product > 0 else -math.inf
    return float(product)


def product_and_gradient(factors, dtype, device, width=1):
    src = torch.tensor(factors, dtype=dtype, device=device)[:, None].repeat(1, width)
    index = torch.zeros(len(factors), dtype=torch.int64, device=device)
    out = gr.scatter_mul(src.requires_grad_(), index, 0)
    return out[0, -1], torch.autograd.grad(out.sum(), src)[0][:, -1]


@pytest.mark.parametrize("width", [1, 20])
def test_worked_products_in_float32(engine, width):
    assert product_and_gradient([1e30, 1e30, 0], torch.float32, engine, width)[0] == 0
    gradient = product_and_gradient([1e-30, 1e-30], torch.float32, engine, width)[1]
    assert_close(gradient, torch.tensor([1e-30, 1e-30]), rtol=1e-6, atol=0)
    src, out = torch.full((2, width), 1e30, device=engine), torch.zeros(2, width, device=engine)
    out[1] = 2.0**-100
    gr.scatter_mul(src.repeat(2, 1), torch.tensor([0, 0, 1, 1], device=engine), 0, out)
    assert_close(out[:, 0], torch.tensor([0, 1e60 * 2.0**-100]))
    factors = [2.0] * 3000 + [0.5] * 3000 + [3.0]
    assert product_and_gradient(factors, torch.float32, engine, width)[0] == 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@settings(max_examples=60)
@given(data=st.data())
def test_products_against_exact_fractions(device, dtype, data):
    most = 125 if dtype == torch.float32 else 1021
    mantissas, exponents = st.sampled_from([1, -1.5, 1.25, 1, 0]), st.integers(-most, most)
    factors = data.draw(
        st.lists(st.builds(math.ldexp, mantissas, exponents), min_size=1, max_size=6)
    )
    others = [exact(factors[:at] + factors[at + 1 :], dtype) for at in range(len(factors))]
    found = product_and_gradient(factors, dtype, device)
    for actual, wanted in zip(found, (exact(factors, dtype), others), strict=True):
        assert_close(
            actual, torch.tensor(wanted, dtype=dtype), rtol=1e-6, atol=torch.finfo(dtype).tiny
        )


@pytest.mark.parametrize("degree", [5, 3000])
def test_attention_to_values_near_the_largest_float32(engine, degree):
    value = torch.full((degree, 2, 4), 1e38, device=engine)
    edges = torch.stack([torch.arange(degree), torch.zeros(degree, dtype=torch.int64)]).to(engine)
    zeros = torch.zeros_like(value)
    for out in (
        gr.gat_attention(value, zeros[..., 0], zeros[..., 0], edges),
        gr.dot_attention(zeros, zeros, value, edges),
    ):
        assert_close(out[0], value[0], rtol=1e-4, atol=0)
