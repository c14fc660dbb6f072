"""Models that build their graphs compile whole, export, script, trace and differentiate."""

import io
import re

import pytest
import torch
from torch import Tensor

import gnnreduce as gr


class Model(torch.nn.Module):
    def forward(self, pos: Tensor, batch: Tensor, cell: Tensor) -> Tensor:
        kept = gr.fps(pos, batch, 0.5, False)
        edge_index, shifts = gr.periodic_radius_graph(pos, 0.4, cell, True, batch)
        total = (pos[edge_index[0]] + shifts @ cell - pos[edge_index[1]]).square().sum()
        for ids in (
            gr.knn_graph(pos, 3, batch),
            gr.radius_graph(pos, 0.5, batch),
            gr.knn(pos, pos[kept], 2, batch, batch[kept]),
            gr.radius(pos, pos[kept], 0.5, batch, batch[kept]),
        ):
            total = total + (pos[ids[0]] * pos[ids[1]]).sum()
        total = total + gr.triplets(edge_index, shifts=shifts)[0].sum() / 1e4
        total = total + gr.grid_cluster(pos, cell.diag() / 2).sum()
        return total + gr.nearest(pos, pos[kept]).sum()


def inputs(count):
    torch.manual_seed(count)
    return torch.rand(count, 3).requires_grad_(), torch.arange(count) // 16, torch.eye(3)


def reloaded(module):
    torch.jit.save(module, file := io.BytesIO())
    return torch.jit.load(io.BytesIO(file.getvalue()))


def exported(model):
    rows = {0: torch.export.Dim.DYNAMIC}
    return torch.export.export(model, inputs(30), dynamic_shapes=(rows, rows, None)).module()


TOOLS = {
    "compile": lambda model: torch.compile(model, backend="aot_eager", fullgraph=True),
    "export": exported,
    "script": lambda model: reloaded(torch.jit.script(model)),
    "trace": lambda model: reloaded(torch.jit.trace(model, inputs(30))),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")
@pytest.mark.parametrize("tool", TOOLS)
def test_a_tool_gives_the_eager_result_at_another_size(tool):
    given = inputs(45)
    results = [model(*given) for model in (Model(), TOOLS[tool](Model()))]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(total, given[0]) for total in results))


def test_dynamo_does_not_trace_the_inside_of_a_call_that_ends_its_graph():
    files = set()

    def backend(graph, _):
        files.update(re.findall(r"gnnreduce/(\w+)/", graph.print_readable(False)))
        return graph

    torch.compiler.reset()
    given, compiled = inputs(45), torch.compile(Model(), backend=backend, dynamic=True)
    torch.testing.assert_close(compiled(*given), Model()(*given))
    assert files == {"_core"}  # the calls whose sizes are known


def test_func_grad():
    given = inputs(20)
    (expected,) = torch.autograd.grad(Model()(*given), given[0])
    torch.testing.assert_close(torch.func.grad(Model())(*given), expected)


def test_two_random_calls_are_not_merged():
    def twice(row, col):
        return gr.random_walk(row, col, row, 5) - gr.random_walk(row, col, row, 5)

    edges = torch.cartesian_prod(torch.arange(5), torch.arange(5)).T
    assert torch.compile(twice, backend="aot_eager", fullgraph=True)(*edges).any()
