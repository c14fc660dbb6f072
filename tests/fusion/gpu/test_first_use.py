"""A kernel that is wrong, or does not compile, gives one warning, and torch takes over."""

import copy
import warnings

import pytest
import torch
from fusion.programs import Layer, RandomCode, assert_alike, derivatives, inputs_for

import gnnreduce as gr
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


class Scaled(torch.nn.Linear):
    def forward(self, x, ends):
        return x.new_zeros(x.shape).index_add(0, ends[1], self.message(x, *ends).float())

    def message(self, x, j, i):
        return super().forward(x[j] * x[i]).tanh()


@pytest.mark.parametrize("scale", [2.0**14, 2.0**-20])
def test_gradients_that_leave_the_range_of_float16_raise_no_alarm(backend, scale):
    x, ends = torch.randn(20, 16), torch.randint(20, (2, 300))
    with torch.autocast("cpu", torch.float16):
        out = gr.accelerate(Scaled(16, 16))(x.requires_grad_(), ends)
    count = len(backend.kernels)
    out.backward(torch.full_like(out, scale))
    assert len(backend.kernels) > count > 0


def test_a_tensor_may_be_read_by_the_nodes_and_by_the_edges(backend):
    class Both(Scaled):
        def message(self, x, j, i):
            return (x[j] * x).tanh().sin() * x[i]

    model, inputs = Both(1, 1), (torch.randn(260, 64), torch.randint(200, (2, 260)))
    torch.testing.assert_close(gr.accelerate(copy.deepcopy(model))(*inputs), model(*inputs))
    assert backend.kernels
