"""Writes that torch's version counter misses, on the emulated GPU. There a device-side assertion
raises at once; test_hardware.py has the real one."""

import pytest
import torch
from emulator import serving_cpu_tensors
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import assert_close
from torch_geometric import nn as pyg
from workloads import LAYOUTS

import gnnreduce as gr
from gnnreduce import layers
from gnnreduce._backends import backend_for
from gnnreduce._backends.composed.backend import ComposedBackend
from gnnreduce._base import plan as plans

NODES = 9


def summed(x, edges):
    return torch.zeros_like(x).index_add(0, edges[1], x[edges[0]])


def refused(name):
    return pytest.raises(RuntimeError, match=f"^{name}.* was changed since gnnreduce last read it")


def twins(name, *arguments):
    ours, theirs = (getattr(library, name)(4, 3, *arguments) for library in (layers, pyg))
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


@pytest.fixture
def x():
    return torch.randint(9, (NODES, 4)).float()


@pytest.fixture
def edges():
    return torch.randint(NODES, (2, 40))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_one_changed_id_is_found_wherever_it_is(gpu, x, dtype, layout):
    @settings(max_examples=15)
    @given(st.sampled_from([1, 31, 64, 65, 700]), st.integers(0, 1), st.integers(-2, 700))
    def check(count, row, at):
        edges = LAYOUTS[layout](torch.randint(NODES, (2, count), dtype=dtype))
        for _ in range(2):
            assert_close(gr.propagate(x, edges), summed(x, edges))
        edges.data[row, at % count].add_(1).remainder_(NODES)
        with refused("edge_index"):
            gr.propagate(x, edges)

    check()


@pytest.mark.parametrize("limit", [plans.NARROW_LIMIT, 0], ids=["int32 copy", "int64 copy"])
def test_the_high_bits_of_an_id_count(gpu, x, edges, limit, monkeypatch):
    monkeypatch.setattr(plans, "NARROW_LIMIT", limit)
    gr.propagate(x, edges), gr.propagate(x, edges)
    edges.data[0, 7] += 2**32
    with refused("edge_index"):
        gr.propagate(x, edges)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("an index", lambda x, ids: gr.scatter_sum(x[:3], ids, 0)),
        ("an index", lambda x, ids: gr.segment_coo(x[:3], ids)),
        ("an index", lambda x, ids: layers.global_mean_pool(x[:3], ids)),
        ("a pointer", lambda x, ids: gr.segment_csr(x, ids)),
    ],
)
def test_an_index_or_a_pointer(gpu, x, name, call):
    ids = torch.tensor([0, 1, 3])
    assert_close(call(x, ids), call(x, ids))
    ids.data[1] = 2
    with refused(name):
        call(x, ids)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("edge_type", lambda: torch.randint(5, (40,))),
        ("edge_weight", lambda: torch.rand(40)),
        ("edge_weight", lambda: torch.rand(40, 2).half()[:, 1]),
        ("edge_weight", lambda: torch.randint(9, (40,), dtype=torch.uint8)),
    ],
)
def test_edge_types_and_weights_and_the_advice_in_the_message(gpu, x, edges, name, make):
    ours, theirs = twins("RGCNConv", 5) if name == "edge_type" else twins("GCNConv")
    graph, values = gr.Graph(edges, NODES), make()

    def check():
        plain = values if name == "edge_type" else values.float()
        torch.testing.assert_close(ours(x, graph, values), theirs(x, edges, plain))

    check(), check()
    values.data[-1] = 1 if values[-1] != 1 else 2
    with refused(name):
        ours(x, graph, values)
    torch.autograd.graph.increment_version(values)
    check()


def test_clearing_the_cache_after_such_a_write_gives_the_new_result(gpu, x, edges):
    gr.propagate(x, edges)
    edges.data.random_(NODES)
    gr.clear_cache()
    assert_close(gr.propagate(x, edges), summed(x, edges))


def test_a_weight_that_is_not_a_number_has_not_changed(gpu, x, edges):
    (ours, theirs), weight = twins("GCNConv"), torch.rand(40).double()
    weight[3] = torch.nan
    for _ in range(2):
        found, expected = ours(x, edges, weight), theirs(x, edges, weight)
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5, equal_nan=True)


def test_new_memory_at_an_old_address_gives_the_new_result(gpu, x, edges, monkeypatch):
    (ours, theirs), weight = twins("GCNConv"), torch.rand(40)
    graph, fixed = gr.Graph(edges, NODES), edges.clone()
    ids, numbers = edges.numpy().copy(), weight.numpy().copy()
    # As a caching allocator would, these give new storages that start where the last ones did.
    monkeypatch.setattr(torch.UntypedStorage, "resizable", lambda storage: True)
    for _ in range(3):
        edges.data = torch.from_numpy(ids).random_(NODES)
        weight.data = torch.from_numpy(numbers).uniform_()
        assert_close(gr.propagate(x, edges), summed(x, edges))
        torch.testing.assert_close(ours(x, graph, weight), theirs(x, fixed, weight))


def test_weights_that_move_within_their_storage_give_the_new_result(gpu, x, edges):
    (ours, theirs), weight, table = twins("GCNConv"), torch.rand(40), torch.rand(2, 40)
    for values in table[0], table[1], table.view(40, 2)[:, 0]:
        weight.data = values
        torch.testing.assert_close(ours(x, edges, weight), theirs(x, edges, values))


def test_a_write_between_two_calls_of_one_capture(gpu, x, edges):
    gpu.streams.capture_id = 1
    gr.propagate(x, edges), gr.propagate(x, edges)
    edges.data.random_(NODES)
    with refused("edge_index"):
        gr.propagate(x, edges)


def test_an_eager_call_sees_the_edge_types_that_a_replay_wrote(gpu, x, edges):
    (ours, theirs), types = twins("RGCNConv", 5), torch.randint(5, (40,))
    graph, gpu.streams.capture_id = gr.Graph(edges, NODES), 1
    ours(x, graph, types)
    gpu.streams.capture_id = None
    for _ in range(2):
        types.data.random_(5)
        torch.testing.assert_close(ours(x, graph, types), theirs(x, edges, types))


def test_another_stream_waits_for_each_copy_before_it_compares(gpu, x, edges, monkeypatch):
    conv, weight, compared = layers.GCNConv(4, 3), torch.rand(40), []
    conv(x, edges, weight)
    engine = backend_for(x.device).engine
    compare = engine.assert_unchanged

    def note(tensor, copies, role):
        handed = {address for *_, addresses in gpu.streams.handed_over for address in addresses}
        compared.append((role, {copy.data_ptr() for copy in copies} <= handed))
        compare(tensor, copies, role)

    monkeypatch.setattr(engine, "assert_unchanged", note)
    gpu.streams.stream = 7
    conv(x, edges, weight)
    assert compared == [("edge_index", True), ("edge_weight", True)]


def test_the_composed_backend_waits_and_gives_the_new_result(x, edges):
    backend = ComposedBackend()
    backend.has_streams = True  # The cache then treats CPU tensors as it does a GPU's.
    with serving_cpu_tensors(backend):
        for _ in range(2):
            edges.data.random_(NODES)
            assert_close(gr.propagate(x, edges), summed(x, edges))
