"""A kernel that is wrong, or does not compile, gives one warning, and torch takes over."""

import copy
import warnings

import pytest
import torch
from fusion.programs import Layer, RandomCode, assert_alike, derivatives, inputs_for

from gnnreduce._backends import CPU


def refuse(source):
    raise RuntimeError("ptxas has failed")


@pytest.mark.parametrize(
    ("reduce", "change", "cause"),
    [
        ("sum", lambda text: text.replace("tl.where(ends, 0,", "tl.where(ends, 0.01,"), "differs"),
        ("max", lambda text: text.replace("e.to(tl.int32)", "(e // 2).to(tl.int32)"), "differs"),
        ("sum", refuse, "ptxas has failed"),
    ],
)
def test_torch_takes_over(backend, reduce, change, cause):
    load = backend.load_triton
    backend.load_triton = lambda kernel: load(kernel._replace(source=change(kernel.source)))
    code = RandomCode(2, is_dense=False)
    layer, inputs = Layer(code, [reduce], "source_to_target"), inputs_for(code, 2, "plain")
    with pytest.warns(RuntimeWarning, match=cause) as caught:
        found = derivatives(layer, *inputs, orders=1)
    assert len(caught) == 1
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert all(map(torch.equal, derivatives(layer, *inputs, orders=1), found))
    backend.load_triton = CPU.load_triton
    assert_alike(found, derivatives(copy.deepcopy(layer), *inputs, orders=1))


def test_a_right_kernel_passes(backend):
    code = RandomCode(4)
    layer = Layer(code, ["sum", "max"], "source_to_target")
    derivatives(layer, *inputs_for(code, 4, "plain"), orders=1)
    assert backend.kernels
