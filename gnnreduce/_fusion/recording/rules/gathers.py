"""The rules for what takes the rows of nodes to the edges, however it is spelt."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from gnnreduce._base.memo import remember
from gnnreduce._base.plan import BuiltSide, Plan
from gnnreduce._core import build_plan, build_side, gather, unbuilt_plan
from gnnreduce._fusion.graph.values import Value
from gnnreduce._fusion.recording import limits, notes
from gnnreduce._fusion.recording.inputs import Inputs
from gnnreduce._fusion.recording.rows import Recorded, UnfusedError, require, to_matrix
from gnnreduce._fusion.recording.rules.operands import broadcast_shape
from gnnreduce._fusion.recording.rules.registry import rule

_FLOATS = torch.float32, torch.float64, torch.float16, torch.bfloat16


def lookup(table: Value, side: BuiltSide) -> Value:
    """The rows of a value that has one for each node."""
    if table.is_materialized:
        return Value("node", table.width, tensor=table.tensor, side=side, rows=side.edges)
    return Value("lookup", table.width, (table,), side=side, rows=side.edges)


def _gathered(inputs: Inputs, x: Any, dim: int, ids: Any, shape: Sequence[int]) -> Recorded:
    """The rows of x along `dim`, at ids or a side that have `shape`."""
    require(x.dtype in _FLOATS and -len(x.shape) <= dim < len(x.shape), "it is not on floats")
    dim, edges = dim % len(x.shape), prod(shape)
    size, before = x.shape[dim], prod(x.shape[:dim])
    width = before * prod(x.shape[dim + 1 :])
    require(type(x) is not Recorded or x.has_edges_along(range(dim, dim + 1)), "it picks columns")
    # Picking columns, or a few large slices, is no gather to edges.
    require(0 < width <= limits.widest_row(inputs.device) and edges > 1, "its rows are too wide")
    inputs.note_edges(edges)
    if edges < limits.FEWEST_IDS or not limits.is_large(inputs.device, edges, width):
        notes.note_too_small(edges, edges * width * x.dtype.itemsize)
        raise UnfusedError("its result is small")
    side = ids if type(ids) is BuiltSide else inputs.side(ids, size)
    require(side.size == size, "its shapes do not fit")
    inputs.recorded_counts.add(edges)
    if type(x) is Recorded:
        value = lookup(x.value, side)
    elif size > edges:  # The gathered rows are then the smaller copy.
        inputs.check(x)
        rows = gather(Plan(side), to_matrix(x, before, size)).to(inputs.computed_in(x.dtype))
        value = Value("edge", width, tensor=rows, rows=edges)
    else:
        table = inputs.copy(x, before, size, x.dtype)
        value = Value("node", width, tensor=table, side=side, rows=edges)
    return Recorded(value, (*x.shape[:dim], *shape, *x.shape[dim + 1 :]), x.dtype, before, edges)


@rule("index_select", crosses=True, any_dtype=True)
def _index_select(inputs: Inputs, x: Any, dim: int, index: Any) -> Recorded:
    require(len(index.shape) == 1, "its index is not a list of ids")
    return _gathered(inputs, x, dim, index, index.shape)


@rule("index", crosses=True, any_dtype=True)
def _index(inputs: Inputs, x: Any, indices: list[Any]) -> Recorded:
    given = [(dim, each) for dim, each in enumerate(indices) if each is not None]
    first, end = given[0][0], given[-1][0] + 1
    require(end - first == len(given), "its indices are not next to each other")
    ids: Any = None
    for dim, index in given:  # Several dims are read as one, as in `x[batch, neighbours]`.
        require(index.dtype in (torch.int64, torch.int32), "it picks by a mask")
        inputs.check(index)
        size = x.shape[dim]
        if given[1:] or (index.is_cpu and index.numel() >= limits.FEWEST_IDS):
            least, most = map(int, index.aminmax())
            require(-size <= least and most < size, "an id is too large")
            index = index if least >= 0 else index % size
        if ids is not None:
            broadcast_shape([ids.shape, index.shape])
        ids = index if ids is None else ids.long() * size + index
    if given[1:]:
        shape = *x.shape[:first], prod(x.shape[first:end]), *x.shape[end:]
        x = x.reshaped(shape) if type(x) is Recorded else x.reshape(shape)
    return _gathered(inputs, x, first, ids, ids.shape)


@rule("embedding", crosses=True, any_dtype=True)
def _embedding(
    inputs: Inputs,
    weight: Any,
    ids: Any,
    padding: int = -1,
    scales: bool = False,
    sparse: bool = False,
) -> Recorded:
    require(padding == -1 and not (scales or sparse), "its gradient is not a plain sum")
    require(len(weight.shape) == 2, "its shapes do not fit")
    return _gathered(inputs, weight, 0, ids, ids.shape)


def ids_along(index: Any, dim: int, shape: Sequence[int]) -> Tensor:
    """The ids of an index that is the same along every other dim, as `expand` or `repeat` give."""
    require(isinstance(index, Tensor) and -index.dim() <= dim < index.dim(), "of its index")
    require(index.shape == tuple(shape) and index.numel(), "its index has another shape")
    line = index
    for other in range(index.dim()):
        line = line if other == dim % index.dim() else line.narrow(other, 0, 1)
    steps = zip(index.shape, line.shape, index.stride(), strict=True)
    if not all(size == own or not step for size, own, step in steps):
        require(
            torch.equal(index, line.expand_as(index)), "its index differs from column to column"
        )
    return line.reshape(-1)


@rule("gather", crosses=True, any_dtype=True)
def _gather(inputs: Inputs, x: Any, dim: int, index: Any, sparse_grad: bool = False) -> Recorded:
    fits = len(x.shape) == len(index.shape) and -len(x.shape) <= dim < len(x.shape)
    require(fits and not sparse_grad, "its shapes do not fit")
    shape = [*x.shape]
    shape[dim] = index.shape[dim]
    return _index_select(inputs, x, dim, ids_along(index, dim, shape))


def side_of(inputs: Inputs, plan: Sequence[Any]) -> BuiltSide:
    """The targets of one of our own operators, from the arguments that hold its plan."""
    require(plan[1] is None, "it has a kernel of its own, which takes real tensors")
    inputs.check(plan[0])
    side = build_plan(unbuilt_plan(*plan), plan[0]).built_target
    if side.is_pointer:
        ids, size, edges = side.ids(), side.size, side.edges
        if "covers all rows" not in side.memo:  # A GPU is waited for.
            side.memo["covers all rows"] = edges and bool(ids[0] >= 0) and bool(ids[-1] >= 0)
        require(side.memo["covers all rows"], "it leaves out some rows")
        side = remember(side.memo, "as ids", lambda: build_side(ids, size, edges, "edge_index"))
    require(side.tensor.dtype is torch.int32, "it has more than 2**31 nodes or edges")
    return side


@rule("gnnreduce::gather", crosses=True, any_dtype=True)
def _our_gather(inputs: Inputs, *args: Any) -> Recorded:
    side = side_of(inputs, args[:5])
    return _gathered(inputs, args[5], args[6], side, (side.edges,))
