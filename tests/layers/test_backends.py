"""The layers give the CPU engine's results on the other backends."""

import copy

import pytest
from emulator import serving_cpu_tensors
from layers.cases import BASIC, WIDTH, Case, assert_same, mlp, outcome

from gnnreduce import layers
from gnnreduce._backends.composed.backend import COMPOSED

CHUNKED = Case("EdgeConv", lambda: (mlp(2 * WIDTH),), {"chunk_size": 9})


def on_cuda(tensor):
    return tensor.detach().cuda().requires_grad_(tensor.requires_grad)


@pytest.mark.parametrize("backend", ["composed", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("case", [*BASIC, CHUNKED], ids=str)
def test_convolutions(case, backend):
    layer = case.build(layers).double()
    args, kwargs = case.inputs()
    expected = outcome(layer, args, kwargs)
    if backend == "composed":
        with serving_cpu_tensors(COMPOSED):
            actual = outcome(layer, args, kwargs)
    else:
        moved = [*map(on_cuda, args)], {name: on_cuda(value) for name, value in kwargs.items()}
        found = outcome(copy.deepcopy(layer).cuda(), *moved)
        actual = {name: value.cpu() for name, value in found.items()}
    assert_same(actual, expected)
