"""The short route for plain CPU calls gives what the general one does, bit for bit."""

from contextlib import ExitStack
from unittest import mock

import oracle
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import gnnreduce as gr
from gnnreduce._core import primitive
from gnnreduce.ops import _propagate, _scatter, _segment_coo, _segment_csr, _statistics

CALLS = {
    "scatter_sum": lambda c: gr.scatter_sum(c.src, c.index, c.dim, dim_size=c.size),
    "into out": lambda c: gr.scatter_sum(c.messages, c.index, 0, c.x.clone()),
    "scatter_softmax": lambda c: gr.scatter_softmax(c.src, c.index, c.dim, c.size),
    "gather_coo": lambda c: gr.gather_coo(c.x, c.index),
    "segment_csr": lambda c: gr.segment_csr(c.messages, c.indptr, reduce=c.reduce),
    "any pointers": lambda c: gr.segment_csr(c.messages, c.index[:3].sort().values, None, c.reduce),
    "propagate": lambda c: gr.propagate(c.x, c.graph, c.reduce),
    "sddmm": lambda c: gr.sddmm(c.x, c.x.flip(0), c.graph),
}


class Case:
    def __init__(self, edges=50, row=(12,), batch=(), dtype=torch.float32, nodes=7):
        edge_index = (torch.rand(2, edges) ** 3 * nodes).long()
        self.graph, self.index = gr.Graph(edge_index, nodes), edge_index[1]
        self.x, self.messages, self.src = (
            (torch.randn(*shape, *row) * 9).to(dtype)
            for shape in ((nodes,), (edges,), (*batch, edges))
        )
        self.indptr = torch.searchsorted(self.index.sort().values, torch.arange(nodes + 1))
        self.dim, self.size, self.reduce = len(batch), nodes, "sum"


def outcome(call, case):
    try:
        return call(case)
    except (IndexError, ValueError, TypeError) as error:
        return type(error), str(error)


def in_general(call, case):
    with ExitStack() as stack:
        for module in _propagate, _scatter, _segment_coo, _segment_csr, _statistics:
            stack.enter_context(mock.patch.object(module, "is_bare", return_value=False))
        return outcome(call, case)


@pytest.mark.parametrize("name", CALLS)
def test_a_plain_call_takes_the_short_route(name):
    case = Case()
    with mock.patch.object(primitive.Primitive, "__call__", side_effect=LookupError):
        CALLS[name](case)
        with pytest.raises(LookupError):
            in_general(CALLS[name], case)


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
    reduce=st.sampled_from(["sum", "mean", "min", "max", "prod", "median"]),
    stray=st.sampled_from([None, None, None, -1, 7, 2**31 - 1]),
)
def test_same_results_and_errors(case, sort, narrow, from_the_end, size, reduce, stray):
    case.index = case.index.sort().values if sort else case.index.clone()
    if stray is not None and len(case.index) and not (size is None and stray > 7):
        case.index[len(case.index) // 2] = stray
    case.index = case.index.int() if narrow else case.index
    case.indptr = case.indptr.int() if narrow else case.indptr
    if stray is not None:
        case.indptr[3] = stray
    case.dim -= case.src.dim() * from_the_end
    case.size, case.reduce = size, reduce
    for call in CALLS.values():
        found, expected = outcome(call, case), in_general(call, case)
        if isinstance(expected, tuple):
            assert found == expected
        else:
            torch.testing.assert_close(found, expected, rtol=0, atol=0, check_stride=True)


@pytest.mark.parametrize("name", ["scatter_sum", "into out", "scatter_softmax", "gather_coo"])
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
