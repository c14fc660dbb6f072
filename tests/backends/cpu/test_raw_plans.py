"""A call whose plan is left raw gives what it would with a built one, bit for bit."""

from unittest import mock

import oracle
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import gnnreduce as gr
from gnnreduce._core.planning import cache, plans

CALLS = {
    "scatter_sum": lambda c: gr.scatter_sum(c.src, c.index, c.dim, dim_size=c.size),
    "into out": lambda c: gr.scatter_sum(c.messages, c.index, 0, c.x.clone()),
    "gather_coo": lambda c: gr.gather_coo(c.x, c.index),
}


class Case:
    def __init__(self, edges=50, row=(12,), batch=(), dtype=torch.float32, nodes=7):
        edge_index = (torch.rand(2, edges) ** 3 * nodes).long()
        self.index = edge_index[1]
        self.x, self.messages, self.src = (
            (torch.randn(*shape, *row) * 9).to(dtype)
            for shape in ((nodes,), (edges,), (*batch, edges))
        )
        self.dim, self.size = len(batch), nodes


def outcome(call, case):
    try:
        return call(case)
    except (IndexError, ValueError, TypeError) as error:
        return type(error), str(error)


def with_built_plans(call, case):
    with mock.patch.object(plans, "RawPlan", lambda *arguments: arguments[-1]()):
        return outcome(call, case)


@pytest.mark.parametrize("name", CALLS)
def test_a_narrow_call_builds_no_plan(name):
    case = Case(row=(3,))
    gr.clear_cache()
    CALLS[name](case)
    assert not cache._ENTRIES
    with_built_plans(CALLS[name], case)
    assert cache._ENTRIES


@settings(max_examples=150)
@given(
    case=st.builds(
        Case,
        edges=st.integers(0, 40) | st.sampled_from([5000, 17_000]),
        row=st.lists(st.integers(0, 11), max_size=2) | st.tuples(st.integers(1, 70)),
        batch=st.lists(st.integers(0, 2), max_size=1),
        dtype=st.sampled_from([torch.float32, *oracle.FLOATS, torch.int16, torch.bool]),
    ),
    sort=st.booleans(),
    narrow=st.booleans(),
    from_the_end=st.booleans(),
    size=st.sampled_from([None, 7, 7, 30, 3, 0, -1, 7.0, torch.tensor(8)]),
    stray=st.sampled_from([None, None, None, -1, 7, 2**31 - 1]),
)
def test_same_results_and_errors(case, sort, narrow, from_the_end, size, stray):
    case.index = case.index.sort().values if sort else case.index.clone()
    if stray is not None and len(case.index) and not (size is None and stray > 7):
        case.index[len(case.index) // 2] = stray
    case.index = case.index.int() if narrow else case.index
    case.dim -= case.src.dim() * from_the_end
    case.size = size
    for call in CALLS.values():
        found, expected = outcome(call, case), with_built_plans(call, case)
        if isinstance(expected, tuple):
            assert found == expected
        else:
            torch.testing.assert_close(found, expected, rtol=0, atol=0, check_stride=True)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("row", [(), (12,)])
def test_an_id_that_would_wrap_into_range_is_refused(name, row):
    case = Case(row=row)
    case.index[3] = 2**32 + 1
    with pytest.raises(IndexError, match="index holds 4294967297 at position 3"):
        CALLS[name](case)


@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_a_quantized_tensor_is_refused():
    src = torch.quantize_per_tensor(torch.ones(4, 2).float(), 0.1, 0, torch.qint8)
    with pytest.raises(TypeError, match="src is a quantized tensor"):
        gr.gather_coo(src, torch.tensor([0, 1]))
