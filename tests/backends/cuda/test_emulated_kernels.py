"""The CUDA kernels on the host, against the oracle, where their way of sharing work could slip."""

import itertools
import math
import threading

import oracle
import pytest
import torch
from emulator import emulated_backend, serving_cpu_tensors
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import assert_close
from workloads import assert_same_bits, hub_graph, training_inputs, training_step

import gnnreduce as gr
from gnnreduce._backends.cuda import launch
from gnnreduce._backends.cuda import source as cuda_source
from gnnreduce._backends.cuda.source import CHUNK, FAN_IN
from gnnreduce._base import plan as plans


@pytest.fixture(autouse=True)
def _poisoned_memory():
    """In this mode torch.empty gives NaN or the largest integer, so nothing unwritten passes."""
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(before)


def misaligned(tensor):
    """The same contiguous values, one element past an aligned address."""
    moved = tensor.new_zeros(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor.detach())
    assert moved.data_ptr() % 16
    return moved.requires_grad_(tensor.requires_grad)


def check_segments(lengths, width, skipped=0, batch=()):
    indptr = torch.tensor([0, *itertools.accumulate(lengths)]) + skipped
    dim, rows, entries = len(batch), len(lengths), int(indptr[-1]) + skipped
    segment = torch.searchsorted(indptr, torch.arange(entries), right=True) - 1
    src = oracle.values((*batch, entries, width), torch.float32)
    pointers, by_entry = indptr.view(*[1] * dim, -1), src.movedim(dim, 0)
    total = gr.segment_csr(src, pointers).movedim(dim, 0)
    assert_close(total, oracle.reduce_rows(by_entry, segment, rows, "sum"), rtol=0, atol=0)
    value, arg = (t.movedim(dim, 0) for t in gr.segment_max_csr(src, pointers))
    assert_close(value, oracle.reduce_rows(by_entry, segment, rows, "max"))
    for row, (begin, end) in enumerate(itertools.pairwise(indptr.tolist())):
        first = by_entry[begin:end].argmax(0) + begin if begin < end else entries
        assert (arg[row] == first).all()


LENGTHS = st.sampled_from([0, 0, 1, 2, 3, 5, 31, 33, 200]) | st.builds(
    lambda chunks, more: chunks * CHUNK + more, st.integers(1, 3), st.integers(-1, 1)
)


@settings(max_examples=60)
@given(
    lengths=st.lists(LENGTHS, min_size=1, max_size=7),
    width=st.sampled_from([1, 3, 4, 7, 12, 33, 64, 132]),
    skipped=st.sampled_from([0, 1, CHUNK - 1, CHUNK]),
    batch=st.sampled_from([(), (), (3,)]),
)
def test_rows_around_the_chunk_length(gpu, lengths, width, skipped, batch):
    check_segments(lengths, width, skipped, batch)


def test_a_row_that_is_merged_twice(gpu):
    check_segments([3, CHUNK * FAN_IN + 1, 0, CHUNK * FAN_IN, CHUNK + 1], 1)


@pytest.mark.slow
def test_twenty_million_ones(gpu):
    count = 20_000_000
    assert gr.segment_csr(torch.ones(count), torch.tensor([0, count])).item() == count


@settings(max_examples=40)
@given(lengths=st.lists(st.integers(0, 70), min_size=1, max_size=6), width=st.sampled_from([1, 35]))
def test_many_levels_of_merging(lengths, width):
    with pytest.MonkeyPatch.context() as patch, serving_cpu_tensors(emulated_backend()):
        patch.setattr("gnnreduce._backends.cuda.backend.CHUNK", 3)
        for module in cuda_source, launch:
            patch.setattr(module, "CHUNK", 3)
            patch.setattr(module, "FAN_IN", 2)
        check_segments(lengths, width)


def test_the_first_of_equal_or_nan_entries_wins_across_slices_and_chunks(gpu):
    count = 3 * CHUNK
    index = torch.zeros(count, dtype=torch.int64)
    for top, rest in (1, 0), (math.nan, math.inf):
        for first, second in (1, 32), (31, 33), (CHUNK - 1, CHUNK), (CHUNK + 5, 2 * CHUNK):
            src = torch.full((count,), float(rest))
            src[first] = src[second] = top
            value, arg = gr.scatter_max(src, index)
            assert_close(value, src[first, None])
            assert arg.item() == first
    assert gr.scatter_max(torch.full((count,), -math.inf), index)[1].item() == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8], ids=str)
def test_unaligned_addresses_and_strides(gpu, dtype):
    graph = hub_graph()
    source, target = graph.edge_index
    x, attr = (oracle.values((rows, 24), dtype) for rows in (graph.num_nodes, graph.num_edges))
    expected = oracle.reduce_rows(x[source].double() + attr, target, len(x), "max").to(dtype)
    padded = torch.cat([x, x[:, :1]], 1)[:, :-1]
    for rows, own in (x, attr), (misaligned(x), attr), (padded, attr), (x, misaligned(attr)):
        assert_close(gr.propagate(rows, graph, "max", edge_attr=own), expected)
        assert_close(gr.gather_coo(rows, source), x[source])
        assert_close(gr.sddmm(x, rows, graph, "add"), x[source] + x[target])
        dots = (x[source].double() * x[target]).sum(1)
        assert_close(
            gr.sddmm(rows, x, graph), (dots if x.is_floating_point() else dots.long()).to(dtype)
        )


def test_bits_depend_on_neither_addresses_nor_the_order_of_threads_nor_the_grid(gpu, monkeypatch):
    graph = hub_graph()
    inputs = training_inputs(graph)
    first = training_step(graph, *inputs)
    gpu.reversed = True
    assert_same_bits(training_step(graph, *inputs), first)
    monkeypatch.setattr(launch, "MOST_BLOCKS", 1)
    graph = gr.Graph(graph.edge_index, graph.num_nodes)  # A plan keeps its launches.
    assert_same_bits(training_step(graph, *inputs), first)
    assert_same_bits(training_step(graph, *map(misaligned, inputs)), first)


@pytest.mark.parametrize(
    ("row", "wide_ids"),
    [((2, 8), False), ((2, 35), False), pytest.param((3, 140), True, marks=pytest.mark.slow)],
    ids=str,
)
def test_a_training_step_agrees_with_the_cpu_in_float64(row, wide_ids, monkeypatch):
    graph = hub_graph()
    inputs = training_inputs(graph, row=row)
    expected = training_step(graph, *(t.double() for t in inputs))
    if wide_ids:
        monkeypatch.setattr(plans, "NARROW_LIMIT", 0)
    with serving_cpu_tensors(emulated_backend()):
        found = training_step(gr.Graph(graph.edge_index, graph.num_nodes), *inputs)
    for actual, wanted in zip(found, expected, strict=True):
        assert_close(actual.double(), wanted, rtol=0, atol=2e-5 * wanted.abs().max().item())


def test_more_reductions_than_one_launch_takes(gpu):
    graph = hub_graph()
    (source, target), names = graph.edge_index, [*oracle.REDUCTIONS, "max"]
    x = (torch.randint(2, (graph.num_nodes, 5)) * 2 - 1).float()
    for name, result in zip(names, gr.propagate(x, graph, names), strict=True):
        assert_close(result, oracle.reduce_rows(x[source], target, len(x), name))


def test_a_scan_sees_every_id(gpu):
    ids = torch.arange(1000)
    for at in 1, 31, 32, 127, 128, 999:
        with pytest.raises(IndexError, match=f"holds -1 at position {at}"):
            gr.scatter_sum(ids, ids.masked_fill(ids == at, -1))
        with pytest.raises(ValueError, match=f"at position {at} follows"):
            gr.segment_coo(ids, torch.where(ids == at, ids - 1, ids + 1))
    assert torch.equal(gr.segment_coo(ids, ids), ids)


def test_threads_share_a_new_graph(gpu):
    graph, results = hub_graph(), []
    (source, target), x = graph.edge_index, oracle.values((graph.num_nodes, 4), torch.float32)
    threads = [
        threading.Thread(target=lambda: results.append(gr.propagate(x, graph))) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_same_bits(results, [oracle.reduce_rows(x[source], target, len(x), "sum")] * 4)
