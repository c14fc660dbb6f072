"""The commonest calls on the CPU, straight from the caller's arguments to the engine.

On a small graph, checks, plans and packing in general form take as long as the kernel. So each
function here takes one case, on contiguous CPU tensors that torch is not watching, and gives the
bits that the general route would. For any other case, mistakes included, it returns None.
"""

from __future__ import annotations

from math import prod
from typing import Any

import torch
from torch import Tensor

from gnnreduce._backends import BACKENDS
from gnnreduce._backends.cpu.backend import CPU, DIRECT_SUM_WIDTH
from gnnreduce._backends.cpu.bands import band_size
from gnnreduce._backends.folding import NO_IDS, NO_MATRIX, ids_of
from gnnreduce._backends.packing import DTYPE_CODES, PAIR_OP_CODES, REDUCTION_CODES
from gnnreduce._base import plan as plans
from gnnreduce._base.plan import Plan
from gnnreduce._base.tensors import accumulator

# Up to this many entries, sorting an index takes about as long as finding it in the cache.
_MOST_SORTED_ANEW = 2**14
# One thread sums without a sort, which pays while its table stays in the cache.
_MOST_UNSORTED_NODES, _MOST_UNSORTED_WIDTH = 2**16, 4

_DEVICE = torch.device("cpu")
_FLOAT_CODES = {dtype: code for dtype, code in DTYPE_CODES.items() if dtype.is_floating_point}
_SUMMED_AS_FLOAT = {d for d in _FLOAT_CODES if accumulator(d) is torch.float32}
_IS_WIDE = {torch.int64: True, torch.int32: False}
_SINGLE_REDUCTIONS = {name: REDUCTION_CODES[name] for name in ("sum", "mean", "min", "max")}
_SUM, _LOGSUMEXP = REDUCTION_CODES["sum"], REDUCTION_CODES["logsumexp"]
_ADD, _DOT = PAIR_OP_CODES["add"], PAIR_OP_CODES["dot"]


def scatter_sum(src: Tensor, index: Tensor, dim: Any, size: Any) -> Tensor | None:
    job = _by_index(src, index, dim, size, DTYPE_CODES)
    if job is None:
        return None
    entries, width, size = job[2:5]
    is_direct = width <= DIRECT_SUM_WIDTH
    most = plans.NARROW_LIMIT if is_direct else _MOST_SORTED_ANEW
    if entries > most or size > most:
        return None
    shape = [*src.shape]
    shape[dim] = size
    out = src.new_empty(*shape)
    kernel = CPU.engine.scatter_elements if is_direct else CPU.engine.sort_and_aggregate
    return out if kernel(*job, (_SUM, (out.data_ptr(), size * width, width), 0), False) else None


def scatter_softmax(src: Tensor, index: Tensor, dim: Any, size: Any) -> Tensor | None:
    if index.numel() > _MOST_SORTED_ANEW:
        return None
    job = _by_index(src, index, dim, size, _FLOAT_CODES)
    if job is None or job[4] > _MOST_SORTED_ANEW:
        return None
    out = src.new_empty(*src.shape)
    output = _LOGSUMEXP, (out.data_ptr(), *job[5][1:]), 0
    return out if CPU.engine.sort_and_softmax(*job, output, False) else None


def _by_index(
    src: Tensor, index: Tensor, dim: Any, size: Any, codes: dict[torch.dtype, int]
) -> tuple[Any, ...] | None:
    """An `ElementsJob` as far as its output, for a 1-D index and at least one element."""
    code, wide, shape = codes.get(src.dtype), _IS_WIDE.get(index.dtype), src.shape
    if code is None or wide is None or type(dim) is not int or not -len(shape) <= dim < len(shape):
        return None
    entries, elements = shape[dim], src.numel()
    if index.shape != (entries,) or not elements or BACKENDS[_DEVICE] is not CPU:
        return None
    ids = index.data_ptr(), wide
    if size is None:
        size = CPU.engine.scan(ids, entries, 1, NO_IDS)[1] + 1
    if type(size) is not int or size < 1:
        return None
    batch = prod(shape[:dim]) if dim else 1
    width = elements // (batch * entries)
    values = src.data_ptr(), entries * width, width
    return code, batch, entries, width, size, values, ids, (0, 1, 0)


def gather(src: Tensor, index: Tensor) -> Tensor | None:
    wide, shape = _IS_WIDE.get(index.dtype), src.shape
    if wide is None or index.dim() != 1 or src.dtype not in DTYPE_CODES:
        return None
    if not src.numel() or not shape or BACKENDS[_DEVICE] is not CPU:
        return None
    rows, *row = shape
    entries, width = index.numel(), src.nbytes // rows
    out = src.new_empty(entries, *row)
    x, result = (src.data_ptr(), 0, width), (out.data_ptr(), 0, width)
    in_range = CPU.engine.gather(1, entries, width, x, result, (index.data_ptr(), wide), rows)
    return out if in_range else None


def propagate(plan: Plan, x: Tensor, reduce: Any) -> Tensor | None:
    code, shape = DTYPE_CODES.get(x.dtype), x.shape
    reduction = _SINGLE_REDUCTIONS.get(reduce) if type(reduce) is str else None
    if code is None or reduction is None or not shape or not _suits(plan):
        return None
    sources, *row = shape
    width = prod(row)
    if sources != plan.num_sources or band_size(plan, x, width):
        return None
    targets, rows = plan.num_targets, CPU.rows(plan)
    out = x.new_empty(targets, *row)
    CPU.engine.aggregate(
        *(code, 1, width, 1, rows, (x.data_ptr(), 0, width)),
        *(NO_MATRIX, NO_IDS, NO_MATRIX, False, _ADD),
        *(rows[2], sources, False, rows[2][1] or rows[3][1]),
        ((reduction, (out.data_ptr(), targets * width, width), 0),),
    )
    return out


def can_segment(src: Tensor, indptr: Tensor, reduction: str) -> bool:
    """Whether `propagate` can reduce `src` by the plan of `indptr`."""
    return (
        reduction in _SINGLE_REDUCTIONS
        and indptr.dtype in _IS_WIDE
        and indptr.dim() == 1
        and indptr.numel() > 1
        and src.dtype in DTYPE_CODES
        and src.dim() > 0
        and 0 < src.shape[0] <= plans.NARROW_LIMIT
    )


def can_sum_unsorted(x: Tensor, edge_index: Tensor, reduce: Any) -> bool:
    if x.dtype not in _SUMMED_AS_FLOAT or type(reduce) is not str or reduce != "sum" or not x.dim():
        return False
    nodes = x.shape[0]
    return (
        0 < nodes <= _MOST_UNSORTED_NODES
        and 0 < x.numel() <= _MOST_UNSORTED_WIDTH * nodes
        and edge_index.dtype in _IS_WIDE
        and edge_index.shape[:-1] == (2,)
        and BACKENDS[_DEVICE] is CPU
    )


def sum_unsorted(x: Tensor, edge_index: Tensor) -> Tensor | None:
    if x.dtype is not torch.float32:
        total = sum_unsorted(x.float(), edge_index)
        return None if total is None else total.to(x.dtype)
    nodes, edges, out = x.shape[0], edge_index.shape[1], x.new_empty(x.shape)
    done = CPU.engine.unsorted_sum(
        nodes, edges, x.numel() // nodes, ids_of(edge_index), x.data_ptr(), out.data_ptr()
    )
    return out if done else None


def dots(plan: Plan, src: Tensor, dst: Tensor) -> Tensor | None:
    dtype, shape = src.dtype, src.shape
    if dtype is not torch.float32 or dst.dtype is not dtype or len(shape) != 2 or not _suits(plan):
        return None
    sources, width = shape
    if sources != plan.num_sources or dst.shape != (plan.num_targets, width):
        return None
    edges, (_, _, source_at, edge_at) = plan.num_edges, CPU.rows(plan)
    out = src.new_empty(edges)
    CPU.engine.pairwise(
        *(DTYPE_CODES[dtype], _DOT, 1, edges, width, 1),
        *((src.data_ptr(), 0, width), (dst.data_ptr(), 0, width), (out.data_ptr(), edges, 1)),
        *(source_at, ids_of(plan.built_target.grouped_ids()), edge_at),
    )
    return out


def _suits(plan: Plan) -> bool:
    return plan.is_built and plan.built_target.backend is CPU
