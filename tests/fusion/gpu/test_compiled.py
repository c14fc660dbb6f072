"""The blocks' kernels compile for real GPUs, and use their tensor cores."""

from functools import partial

import pytest
import torch

from benchmarks.blocks import BLOCKS
from benchmarks.gpu_kernels import kernels_of, resources_of

# The most that a block may have on any GPU that we generate kernels for.
MOST_SHARED_BYTES = 99 * 1024
QUICK = [("edge_max", 64, 80), ("edge_max", 64, 90), ("gated", 128, 90)]
ALL = [(name, width, sm) for name in BLOCKS for width in (64, 128) for sm in (80, 90)]


@pytest.mark.parametrize(
    ("name", "width", "architecture"),
    [each if each in QUICK else pytest.param(*each, marks=pytest.mark.slow) for each in ALL],
)
def test_a_block_compiles(name, width, architecture):
    kernels = kernels_of(name, width)
    assert kernels
    for kernel in kernels:
        found = resources_of(kernel, architecture)
        assert found.uses_tensor_cores == ("tl.dot" in kernel.source)
        assert found.shared_bytes <= MOST_SHARED_BYTES
        assert found.uses_tensor_cores or not found.spilled_bytes


@pytest.mark.parametrize(
    ("setting", "dtype", "factor"),
    [
        ("ieee", None, '"bf16x6"'),
        ("tf32", None, '"tf32"'),
        ("ieee", torch.bfloat16, ".to(tl.bfloat16)"),
        ("ieee", torch.float16, ".to(tl.float16)"),
    ],
)
def test_products_have_the_precision_that_torch_is_set_to(setting, dtype, factor, request):
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = setting
    with torch.autocast("cpu", dtype, enabled=dtype is not None):
        sources = [kernel.source for kernel in kernels_of("edge_max", 32)]
    products = [source for source in sources if "tl.dot" in source]
    assert products and all(factor in source for source in products)
    assert all(("input_precision" in source) == (dtype is None) for source in products)
