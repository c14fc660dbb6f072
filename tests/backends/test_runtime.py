"""The same bits at any thread count, in any thread or process, and no message in memory."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import calls
import pytest
import torch
from oracle import assert_close
from torch.profiler import ProfilerActivity, profile

import gnnreduce as gr
from gnnreduce._backends import CPU
from gnnreduce._core.planning import cache


def skewed(nodes, edges):
    return (torch.rand(2, edges) ** 4 * nodes).long()


def star(leaves):
    return torch.stack([torch.arange(1, leaves + 1), torch.zeros(leaves, dtype=torch.int64)])


def everything(edge_index, nodes, width):
    """Results and gradients of each kernel, from seeded inputs and with nothing cached."""
    torch.manual_seed(5)
    cache.clear_cache()
    graph, index = gr.Graph(edge_index, nodes), edge_index[1]
    x = torch.randn(nodes, width, requires_grad=True)
    src = torch.randn(len(index), width, requires_grad=True)
    weight = torch.randn(len(index), requires_grad=True)
    att, heads = torch.randn(1, width, requires_grad=True), x[:, None]
    results = [
        *gr.propagate(x, graph, ["sum", "mean", "max"]),
        gr.propagate(x, graph, edge_weight=weight),
        gr.sddmm(x, x, graph),
        gr.gather_coo(x, index),
        gr.scatter_sum(src, index, 0),
        gr.scatter_sum(weight, index),
        gr.scatter_sum(src, index[:, None].repeat(1, width), 0),
        gr.scatter_min(src, index, 0)[0],
        gr.scatter_std(src, index, 0),
        gr.scatter_logsumexp(src, index, 0),
        gr.scatter_softmax(src, index, 0),
        gr.gat_attention(heads, x[:, :1], x[:, -1:], graph, dropout=0.2),
        gr.gatv2_attention(heads, heads, att, graph),
        gr.dot_attention(heads, heads, heads, graph),
    ]
    grads = [torch.randn_like(result) for result in results]
    return results, torch.autograd.grad(results, [x, src, weight, att], grads)


@pytest.mark.parametrize("shape", ["skewed", "star", "reversed star"])
def test_same_bits_at_any_thread_count(set_threads, shape):
    case = skewed(3000, 60_000), 3000, 19
    if shape != "skewed":
        case = star(1_000_000) if shape == "star" else star(1_000_000).flip(0), 1_000_001, 3
    set_threads(1)
    expected = everything(*case)
    for threads in 2, 7:
        set_threads(threads)
        torch.testing.assert_close(everything(*case), expected, rtol=0, atol=0)


def test_python_threads_share_a_graph_and_the_cache():
    edge_index, x = skewed(500, 20_000), torch.randn(500, 32)
    graph = gr.Graph(edge_index, 500)
    expected = gr.propagate(x, edge_index.flip(0).flip(0), "mean")

    def work(turn):
        cache.clear_cache()
        own = x.clone().requires_grad_()
        out = gr.propagate(own, [graph, edge_index, edge_index.clone()][turn % 3], "mean")
        return out.detach(), torch.autograd.grad(out.sum(), own)[0]

    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(work, range(60)))
    assert all(torch.equal(out, expected) for out, _ in results)
    assert all(torch.equal(grad, results[0][1]) for _, grad in results)


class Summed(torch.utils.data.Dataset):
    def __init__(self):
        self.x, self.edge_index = torch.randn(500, 32), skewed(500, 40_000)

    def __len__(self):
        return 2

    def __getitem__(self, item):
        return gr.propagate(self.x, self.edge_index.roll(item, 1))


def _send(data, pipe):
    pipe.send(gr.propagate(data.x, data.edge_index).tolist())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forked_children_after_the_pool_has_run(set_threads):
    set_threads(2)
    data = Summed()
    expected = [data[0], data[1]]
    context = multiprocessing.get_context("fork")
    loader = torch.utils.data.DataLoader(
        data, None, num_workers=1, multiprocessing_context=context, timeout=120
    )
    torch.testing.assert_close(list(loader), expected, rtol=0, atol=0)
    ours, theirs = context.Pipe()
    context.Process(target=_send, args=(data, theirs), daemon=True).start()
    assert ours.poll(120), "the child hangs"
    assert ours.recv() == expected[0].tolist()


@pytest.mark.parametrize("name", calls.CALLS)
def test_inference_mode_then_deterministic_training(device, name):
    function, floats, index = calls.make(name, device)
    with torch.inference_mode():
        expected = function(*floats, index)
        assert_close(function(*(t.clone() for t in floats), index.clone()), expected)
    torch.use_deterministic_algorithms(True)  # It also fills new tensors with NaN.
    try:
        out = function(*(t.requires_grad_() for t in floats), index)
        grads = torch.autograd.grad(out.sum(), floats)
    finally:
        torch.use_deterministic_algorithms(False)
    assert torch.equal(out, expected)
    assert all(grad.isfinite().all() for grad in grads)


@pytest.mark.parametrize("name", calls.CALLS)
def test_autocast_leaves_float32_alone(device, name):
    function, floats, index = calls.make(name, device)
    with torch.autocast(device.type, torch.bfloat16):
        found = function(*floats, index)
    assert_close(found, function(*floats, index))


FUSED = {
    "sum": lambda x, w, g: gr.propagate(x, g),
    "weighted mean": lambda x, w, g: gr.propagate(x, g, "mean", edge_weight=w),
    "several": lambda x, w, g: sum(gr.propagate(x, g, ["max", "min", "sum"], edge_weight=w)),
    "dot": lambda x, w, g: gr.sddmm(x, x, g),
    "gat": lambda x, w, g: gr.gat_attention(x, x[..., 0], x[..., 1], g, dropout=0.5),
    "gatv2": lambda x, w, g: gr.gatv2_attention(x, x, x[0], g, return_weights=True)[1],
    "transformer": lambda x, w, g: gr.dot_attention(x, x, x, g),
}


@pytest.mark.parametrize("name", FUSED)
def test_no_message_is_written_and_torch_does_not_scatter(name):
    edges, width = 20_000, 64
    x = torch.randn(100, 2, width // 2, requires_grad=True)
    weight = torch.rand(edges, requires_grad=True)
    edge_index = skewed(100, edges)
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiled:
        FUSED[name](x, weight, edge_index).sum().backward()
    events = profiled.events()
    assert 0 < max(event.self_cpu_memory_usage for event in events) <= edges * 8
    words = "scatter", "index_add", "index_put", "sparse", "sort"
    assert not [
        e.name for e in events if e.name.startswith("aten") and any(w in e.name for w in words)
    ]


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_the_environment_picks_the_instruction_set():
    code = "from gnnreduce._backends import CPU; print(CPU.engine.instruction_set())"
    lowest = CPU.engine.instruction_sets()[0]
    assert python(code, GNNREDUCE_ISA=lowest).stdout.strip() == lowest
    assert "GNNREDUCE_ISA is 'mmx'; expected one" in python(code, GNNREDUCE_ISA="mmx").stderr


@pytest.mark.parametrize("entries", [0, 9000, 70_000])
@pytest.mark.parametrize("width", [*range(1, 10), 40])
@pytest.mark.parametrize("sort", [False, True])
def test_same_bits_with_and_without_a_gradient(entries, width, sort):
    src, index = torch.randn(entries, width), skewed(40, 70_000)[0][:entries]
    index = index.sort().values if sort else index
    plain = gr.scatter_sum(src, index, 0, dim_size=40)
    assert_close(
        plain,
        torch.zeros(40, width).double().index_add(0, index, src.double()).float(),
        rtol=0,
        atol=1e-3,
    )
    assert torch.equal(plain, gr.scatter_sum(src.requires_grad_(), index, 0, dim_size=40))


def test_the_one_pass_gradient_of_attention_has_the_same_bits_at_any_thread_count(set_threads):
    graph = gr.Graph(skewed(500, 60_000), 500)
    inputs = [torch.randn(500, 3, *rest, requires_grad=True) for rest in ((5,), (), ())]
    results = []
    for threads in 1, 2, 7:
        set_threads(threads)
        loss = gr.gat_attention(*inputs, graph).square().sum(dtype=torch.float64)
        results.append(torch.autograd.grad(loss, inputs))
    assert all(
        torch.equal(a, b) for other in results for a, b in zip(other, results[0], strict=True)
    )
