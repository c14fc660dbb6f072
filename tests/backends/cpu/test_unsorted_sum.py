"""The sums that sort nothing: the first narrow one on a raw edge_index, and any of few edges."""

from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnnreduce as gr
from gnnreduce._backends.cpu import choice
from gnnreduce._core.planning import cache


@given(
    seed=st.integers(0, 2**16),
    nodes=st.integers(1, 40),
    edges=st.sampled_from([0, 1, 50, 2047, 2048, 2049, 4096, 30_000]),
    row=st.sampled_from([(), (1,), (2,), (3,), (4,), (2, 2)]),
    ids=st.sampled_from([torch.int32, torch.int64]),
    dtype=st.sampled_from([torch.float32, torch.float32, torch.bfloat16, torch.float16]),
)
def test_it_gives_the_bits_of_the_sorted_sum(seed, nodes, edges, row, ids, dtype):
    torch.manual_seed(seed)
    edge_index, x = (torch.rand(2, edges) ** 3 * nodes).to(ids), torch.randn(nodes, *row).to(dtype)
    cache.clear_cache()
    first = gr.propagate(x, edge_index)
    assert not cache._ENTRIES
    assert torch.equal(first, gr.propagate(x, edge_index))
    assert cache._ENTRIES
    source, target = edge_index
    wanted = torch.zeros_like(x).double().index_add(0, target, x.double()[source])
    tolerance = max(torch.finfo(dtype).eps, 1e-3)
    torch.testing.assert_close(first, wanted.to(dtype), atol=1e-3, rtol=tolerance)


@pytest.mark.parametrize("ids", [torch.int32, torch.int64])
@pytest.mark.parametrize("bad", [-1, 3, 2**31 - 1])
@pytest.mark.parametrize("side", [0, 1])
def test_a_bad_id_is_named(ids, bad, side):
    edge_index = torch.tensor([[0, 1, 2], [1, 2, 0]], dtype=ids)
    edge_index[side, 1] = bad
    cache.clear_cache()
    with pytest.raises(IndexError, match=f"edge_index.*{bad}"):
        gr.propagate(torch.ones(3, 2), edge_index)


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_a_nan_has_the_same_sign_on_every_call(instruction_set, width):
    edge_index = torch.tensor([[0, 1, 2], [0, 0, 0]])
    x = torch.tensor([[torch.inf], [-torch.inf], [torch.nan]]).repeat(1, width)
    cache.clear_cache()
    first, second = (gr.propagate(x, edge_index) for _ in range(2))
    assert first[0].isnan().all()
    assert torch.equal(first.view(torch.int32), second.view(torch.int32))


def test_only_so_many_indices_are_remembered():
    for edges in range(2 * choice.MOST_SEEN):
        gr.propagate(torch.ones(3), torch.zeros(2, edges, dtype=torch.long))
    assert len(choice.SEEN) == choice.MOST_SEEN


@given(
    seed=st.integers(0, 2**16),
    nodes=st.integers(1, 40),
    edges=st.sampled_from([0, 1, 50, 2048, 2049, 5000]),
    width=st.sampled_from([1, 3, 5, 8, 16, 37, 64]),
    reduce=st.sampled_from(["sum", "mean"]),
    is_weighted=st.booleans(),
)
def test_few_edges_give_the_bits_of_the_sum_by_rows(
    instruction_set, seed, nodes, edges, width, reduce, is_weighted
):
    torch.manual_seed(seed)
    graph = gr.Graph((torch.rand(2, edges) ** 3 * nodes).long(), nodes)
    x, weight = torch.randn(nodes, 2 * width)[:, :width], torch.randn(edges, 2)[:, 0]
    options = {"edge_weight": weight} if is_weighted else {}
    spy = mock.patch.object(choice, "_in_edge_order", wraps=choice._in_edge_order)
    with mock.patch.object(choice, "FEW_EDGES", 5000), spy as calls:
        found = gr.propagate(x, graph, reduce, **options)
    assert calls.call_count == 1
    assert torch.equal(found, gr.propagate(x, graph, reduce, **options))
