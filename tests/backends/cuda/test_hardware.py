"""What only a real GPU can show. `make gpu-report` runs these."""

import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from oracle import assert_close
from torch_geometric import nn as pyg
from workloads import LAYOUTS, NODES, assert_same_bits, hub_graph, training_inputs, training_step

import gnnreduce as gr
from gnnreduce import layers
from gnnreduce._backends import backend_for
from gnnreduce._core.planning import cache
from gnnreduce.cli._doctor import run_doctor

pytestmark = pytest.mark.gpu


@pytest.fixture
def step():
    """A graph that has not been used yet, and inputs for it."""
    graph = hub_graph("cuda", hub=40_000)
    assert backend_for(graph.device).name == "cuda"
    return graph, *training_inputs(graph)


def fresh(graph, *inputs):
    return gr.Graph(graph.edge_index, NODES), *(t.detach().clone().requires_grad_() for t in inputs)


def test_doctor():
    assert run_doctor() == 0


def test_every_run_has_the_same_bits(step):
    first = training_step(*step)
    for _ in range(10):
        assert_same_bits(training_step(*fresh(*step)), first)


def test_a_built_graph_never_synchronises(step):
    torch.cuda.set_sync_debug_mode("error")
    try:
        training_step(*step)
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_work_goes_to_the_current_stream(step):
    graph, x = step[0], step[1].detach()
    expected, late = gr.propagate(x, graph), torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # A kernel on any other stream would read zeros.
        result = gr.propagate(late.copy_(x), graph)
    torch.cuda.synchronize()
    assert torch.equal(result, expected)


@pytest.mark.parametrize("warm_graph", [True, False])
def test_a_training_step_can_be_captured(step, warm_graph):
    graph, *inputs = step
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        training_step(*(step if warm_graph else fresh(*step)))
    torch.cuda.synchronize()
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured, stream=side):
        results = training_step(*step)
    for _ in range(2):
        for tensor in inputs:
            tensor.detach().normal_()
        expected = training_step(graph, *fresh(*step)[1:])
        captured.replay()
        assert_same_bits(results, expected)


def captured(function):
    """A CUDA graph of `function`, after a first run as torch advises, and its result."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        function()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = function()
    return graph, result


def random_edges(hub=0):
    edges = torch.randint(500, (2, 4000), device="cuda")
    edges[:, :hub] = torch.tensor([[1], [2]])
    return edges


@pytest.mark.parametrize("aggr", ["mean", "max"])
def test_a_replay_follows_a_raw_index(aggr):
    x, edges = torch.randn(500, 8, device="cuda", requires_grad=True), random_edges()
    convs = [layers.SAGEConv(8, 8, aggr).cuda(), layers.TransformerConv(8, 4, 2).cuda()]
    batch = torch.randint(9, (500,), device="cuda")

    def step():
        out = layers.global_add_pool(convs[1](convs[0](x, edges), edges), batch)
        return out.detach(), *torch.autograd.grad(out.square().sum(), x)

    graph, results = captured(step)
    for hub in 0, 700:
        edges.copy_(random_edges(hub)), batch.random_(9)
        expected = step()
        cache.clear_cache()
        litter = [torch.full((4000,), 2**30, dtype=torch.int32, device="cuda") for _ in range(50)]
        graph.replay()
        assert_same_bits(results, expected)
        del litter


def test_a_replay_follows_edge_weights_and_types():
    x, edges = torch.randn(500, 8, device="cuda"), random_edges()
    weight, types = torch.rand(4000, device="cuda"), torch.randint(3, (4000,), device="cuda")
    built = gr.Graph(edges, 500)
    gcn, rgcn = layers.GCNConv(8, 8).cuda(), layers.RGCNConv(8, 8, 3).cuda()
    with torch.no_grad():
        graph, results = captured(lambda: (gcn(x, built, weight), rgcn(x, built, types)))
        weight.uniform_(), types.random_(3)
        expected = gcn(x, edges, weight), pyg.RGCNConv.forward(rgcn, x, edges, types)
    graph.replay()
    torch.testing.assert_close(results, expected, rtol=1e-4, atol=1e-4)


def test_an_eager_call_sees_an_index_that_a_replay_wrote():
    x, edges, staged = torch.randn(500, 8, device="cuda"), random_edges(), random_edges()
    graph, result = captured(lambda: gr.propagate(x, edges.copy_(staged)))
    for _ in range(2):
        staged.random_(500)
        graph.replay()
        assert_same_bits([result, gr.propagate(x, edges)], [gr.propagate(x, staged)] * 2)


def test_self_loops_on_a_raw_index_are_refused_in_a_capture():
    x, edges, conv = torch.ones(500, 8, device="cuda"), random_edges(), layers.GCNConv(8, 8).cuda()
    with pytest.raises(RuntimeError, match=r"gnnreduce\.Graph"):
        captured(lambda: conv(x, edges))
    assert conv(x, edges).isfinite().all()


def test_a_bad_id_stops_a_replay():
    script = """
import torch, gnnreduce
x, ids = torch.ones(2, device="cuda"), torch.tensor([0, 1], device="cuda")
gnnreduce.scatter_sum(x, ids, dim_size=2)
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    gnnreduce.scatter_sum(x, ids, dim_size=2)
ids.fill_(2)
graph.replay()
torch.cuda.synchronize()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode != 0
    assert "index holds a value outside [0, 2)" in done.stderr + done.stdout


@pytest.mark.parametrize("name", ["edge_index", "edge_weight"])
def test_a_write_that_torch_does_not_count_stops_the_gpu(name):
    script = f"""
import torch
from gnnreduce.layers import GCNConv
x, conv = torch.ones(500, 8, device="cuda"), GCNConv(8, 8).cuda()
edge_index = torch.randint(1, 500, (2, 600_000), device="cuda")
edge_weight = torch.ones(600_000, device="cuda")
for _ in range(2):
    conv(x, edge_index, edge_weight).sum().item()
print("unchanged", flush=True)
{name}.data[..., -3000:] = 0
print("wrong", conv(x, edge_index, edge_weight).sum().item())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode != 0
    assert "unchanged" in done.stdout, done.stderr
    assert "wrong" not in done.stdout
    assert (done.stderr + done.stdout).count(f"{name} was changed since") == 1, done.stderr


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_unchanged_tensors_pass_with_no_wait_on_any_stream(dtype, layout):
    x, edges = torch.randn(500, 8, device="cuda"), LAYOUTS[layout](random_edges().to(dtype))
    weight = torch.rand(4000, 2, device="cuda").half()[:, 1]
    types = torch.randint(3, (4000,), device="cuda")
    gcn, rgcn = layers.GCNConv(8, 8).cuda(), layers.RGCNConv(8, 8, 3).cuda()

    @torch.no_grad()
    def step():
        pooled = gr.scatter_sum(weight, edges[1], dim_size=500)
        return gcn(x, edges, weight), rgcn(x, edges, types), pooled

    expected = step()
    for stream in torch.cuda.current_stream(), torch.cuda.Stream():
        torch.cuda.synchronize()
        torch.cuda.set_sync_debug_mode("error")
        try:
            with torch.cuda.stream(stream):
                found = step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        torch.cuda.synchronize()
        torch.testing.assert_close(found, expected)


def test_memory_that_is_refilled_or_reused_raises_no_alarm():
    x, edges, results = torch.randn(500, 8, device="cuda"), random_edges(), []
    for turn in range(9):
        if turn % 3 == 0:
            edges.copy_(random_edges())
        else:
            edges.data = edges.new_empty(0)  # The allocator can now give the same address again.
            edges.data = random_edges()
        first = gr.propagate(x, edges)
        torch.cuda._sleep(20_000_000)  # The comparison is still to run when the tensor is freed.
        results.append((first, gr.propagate(x, edges), edges.clone()))
    for first, second, ids in results:
        assert_same_bits([first, second], [gr.propagate(x, gr.Graph(ids, 500))] * 2)


def test_another_stream_waits_for_the_sort():
    x, edges = torch.randn(500, 8, device="cuda"), random_edges(700)
    expected, graph = gr.propagate(x, edges), gr.Graph(edges, 500)
    first, second = torch.cuda.Stream(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(first):
        torch.cuda._sleep(400_000_000)
        gr.propagate(x, graph)
    with torch.cuda.stream(second):
        result = gr.propagate(x, graph)
    second.synchronize()
    assert first.query()
    assert torch.equal(result, expected)


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GATConv"])
def test_torch_counts_one_wait_for_a_new_edge_index(name):
    convs = [getattr(layers, name)(8, 8).cuda() for _ in range(3)]
    for _ in range(2):  # The first pass compiles.
        x = torch.randn(20_000, 8, device="cuda", requires_grad=True)
        edges = torch.randint(20_000, (2, 200_000), device="cuda")
        edges[:, 0] = 5
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                for conv in convs:
                    x = conv(x, edges)
                x.sum().backward()
            finally:
                torch.cuda.set_sync_debug_mode("default")
    assert sum("called a synchronizing" in str(warning.message) for warning in caught) == 1


def test_a_new_thread_has_no_context_yet(step):
    expected = training_step(*step)
    with ThreadPoolExecutor(1) as pool:
        assert_same_bits(pool.submit(training_step, *step).result(), expected)


def test_a_bad_index_leaves_the_gpu_usable():
    src = torch.ones(2, device="cuda")
    with pytest.raises(IndexError, match="holds 5"):
        gr.scatter_sum(src, torch.tensor([0, 5], device="cuda"), dim_size=3)
    assert gr.scatter_sum(src, torch.tensor([1, 1], device="cuda")).tolist() == [0, 2]


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_gpu_that_is_not_the_current_one(step):
    moved = step[0].to("cuda:1"), *(t.detach().to("cuda:1").requires_grad_() for t in step[1:])
    for actual, expected in zip(training_step(*moved), training_step(*step), strict=True):
        assert actual.device.index == 1
        assert_close(actual, expected)
    assert torch.cuda.current_device() == 0
