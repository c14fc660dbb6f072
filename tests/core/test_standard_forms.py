"""The operators where only standard ATen operators will do: traces, ONNX and lowered programs."""

import math
import subprocess
import sys

import calls
import pytest
import torch
from compat import tools, zoo
from oracle import assert_close
from torch_geometric import nn as pyg

import gnnreduce as gr

every_call = pytest.mark.parametrize("name", calls.CALLS)
pytestmark = pytest.mark.filterwarnings("ignore")


class Call(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def sized(name):
    """A module, and its inputs at two sizes."""
    (function, *small), (_, *large) = calls.make(name), calls.make(name, nodes=7, edges=30)
    return Call(function).eval(), *((*floats, index) for floats, index in (small, large))


def any_size(inputs):
    return (tuple([torch.export.Dim.AUTO] * t.dim() for t in inputs),)


def value_and_grads(function, inputs):
    *floats, index = tools.learnable(inputs)
    out = function(*floats, index)
    return out, torch.autograd.grad(out.sin().sum(), floats)


@every_call
def test_a_trace_runs_at_other_sizes(name):
    module, example, inputs = sized(name)
    traced = tools.reloaded(torch.jit.trace(module, example))
    assert "gnnreduce::" not in str(traced.inlined_graph)
    torch.testing.assert_close(value_and_grads(traced, inputs), value_and_grads(module, inputs))


@every_call
def test_functionalize(name):
    module, _, inputs = sized(name)
    assert_close(torch.func.functionalize(module)(*inputs), module(*inputs))


@pytest.mark.parametrize(
    "name",
    [
        name
        if name in ("propagate_several", "segment_csr", "gat")
        else pytest.param(name, marks=pytest.mark.slow)
        for name in calls.CALLS
    ],
)
def test_a_lowered_program_runs_at_other_sizes(name):
    module, example, inputs = sized(name)
    program = gr.lower(torch.export.export(module, example, dynamic_shapes=any_size(example)))
    assert "ops.gnnreduce" not in program.graph_module.code
    assert_close(program.module()(*inputs), module(*inputs))


@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.slow)])
@every_call
def test_onnx_runs_at_other_sizes(name, dynamo, tmp_path):
    pytest.importorskip("onnxruntime")
    module, example, inputs = sized(name)
    names, path = [f"input{at}" for at in range(len(inputs))], tmp_path / "model.onnx"
    axes = {
        name: [axis for axis in range(a.dim()) if a.shape[axis] != b.shape[axis]]
        for name, a, b in zip(names, example, inputs, strict=True)
    }
    sizes = {"dynamic_shapes": any_size(example)} if dynamo else {"dynamic_axes": axes}
    options = {"input_names": names, "opset_version": 18, "external_data": False, **sizes}
    torch.onnx.export(module, example, path, dynamo=dynamo, verbose=False, **options)
    assert_close(tools.in_onnxruntime(path.read_bytes(), names, inputs), module(*inputs))


@pytest.mark.parametrize("tool", [tools.onnx_by_tracing, tools.onnx_by_export])
def test_the_worked_example_in_onnxruntime(tool):
    class Sum(torch.nn.Module):
        def forward(self, src, index):
            return gr.scatter_sum(src, index, 0, dim_size=2)

    example = torch.ones(5), torch.tensor([0, 1, 1, 0, 1])
    inputs = torch.tensor([1.0, 2, 4]), torch.tensor([0, 0, 1])
    assert tool(Sum().eval(), example, inputs).tolist() == [3, 4]


def test_ties_infinities_empty_groups_and_entries_in_no_segment():
    def results(src, index, indptr):
        values = *gr.scatter_max(src, index, dim_size=5), *gr.segment_min_csr(src, indptr)
        return *values, gr.scatter_softmax(src, index), gr.scatter_logsumexp(src, index, dim_size=5)

    src = torch.tensor([3, 3, -math.inf, -math.inf, math.inf, 1, math.nan, 2])
    inputs = src, torch.tensor([0, 0, 1, 1, 2, 2, 4, 4]), torch.tensor([1, 2, 2, 6])
    torch.testing.assert_close(
        torch.func.functionalize(results)(*inputs), results(*inputs), equal_nan=True
    )


def test_lowering_names_an_operator_that_has_no_standard_form():
    class Search(torch.nn.Module):
        def forward(self, x):
            return gr.radius_graph(x, 1.0)

    with pytest.warns(UserWarning, match=r"still needs gnnreduce, as gnnreduce\.radius"):
        gr.lower(torch.export.export(Search(), (torch.rand(5, 3),)))


def test_only_a_program_is_lowered():
    with pytest.raises(TypeError, match="program is a ReLU"):
        gr.lower(torch.nn.ReLU())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["GCN", "GraphSAGE", "GAT"])
def test_aot_inductor_makes_a_package_that_runs_without_gnnreduce(name, tmp_path):
    subject, theirs = zoo.stacked(name), getattr(pyg.models, name)(zoo.W, zoo.W, 2).eval()
    example, inputs = subject.inputs(), subject.inputs(17, 60)
    torch.save((inputs, theirs(*inputs).detach()), tmp_path / "case.pt")
    program = gr.lower(tools.program_of(gr.accelerate(theirs), example))
    torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "model.pt2"))
    script = """
import sys
sys.modules["gnnreduce"] = sys.modules["torch_geometric"] = None
import torch, torch._inductor.codecache
inputs, expected = torch.load("case.pt")
torch.testing.assert_close(torch._inductor.aoti_load_package("model.pt2")(*inputs), expected)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
