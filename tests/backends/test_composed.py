"""What the composed backend owes to other devices. Its results are tested in tests/ops."""

import pytest
import torch
from emulator import serving_cpu_tensors
from torch.overrides import TorchFunctionMode
from workloads import NODES, aggregations, assert_same_bits, hub_graph, training_inputs

import gnnreduce as gr
from gnnreduce._backends.composed.backend import COMPOSED


@pytest.fixture(autouse=True)
def _composed():
    with serving_cpu_tensors(COMPOSED):
        yield


class Calls(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.names, self.dtypes = set(), set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.names.add(function.__name__)
        self.dtypes.add(getattr(result, "dtype", None))
        return result


def test_no_float64_and_nothing_that_adds_with_atomics():
    graph = hub_graph()
    x = training_inputs(graph)[0].detach()
    with Calls() as calls:
        aggregations(graph, x[:, 0])
        gr.dot_attention(x, x, x, graph, dropout=0.5)
        gr.scatter_sum(x, torch.randint(3, x.shape), 0)
    assert "index_select" in calls.names
    assert torch.float64 not in calls.dtypes
    assert not [name for name in calls.names if name.startswith(("scatter", "index_add"))]


def test_twenty_million_ones():
    count = 20_000_000
    assert gr.segment_csr(torch.ones(count), torch.tensor([0, count])).item() == count


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_autocast_does_not_reach_inside(dtype):
    graph, x = hub_graph(), torch.randn(NODES, 3).to(dtype)
    expected = gr.propagate(x, graph, ["sum", "max", "mul"])
    with torch.autocast("cpu"):
        assert_same_bits(gr.propagate(x, graph, ["sum", "max", "mul"]), expected)


def test_a_sum_by_a_full_index_can_be_changed_in_place():
    src = torch.ones(2, 2, requires_grad=True)
    gr.scatter_sum(src, torch.tensor([[0, 1], [1, 1]]), 0).mul_(3).sum().backward()
    assert src.grad.tolist() == [[3, 3], [3, 3]]
