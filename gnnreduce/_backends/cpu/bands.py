"""Sums over a large graph on the CPU, one band of consecutive sources at a time.

Features that outgrow the cache cost a read from memory for each edge. A band's features fit, so
each is read from memory once, for the price of a pass over the result for each band. That pays
only where the targets have many edges, from all over the graph. The grouping takes about 9 bytes
an edge in each direction, and 4 more for fixed weights.
"""

from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnreduce._backends.folding import (
    DTYPE_CODES,
    NO_IDS,
    NO_MATRIX,
    REDUCTION_CODES,
    Frame,
    ids_of,
)
from gnnreduce._base.memo import remember
from gnnreduce._base.plan import Plan

# The bands depend on the graph alone, so that one grouping serves every width.
FEWEST_SOURCES, MOST_SOURCES = 2**14, 2**16  # in a band
FEWEST_BANDS = 3
FEWEST_EDGES_A_ROW = 5  # in a band, on average
# These are fixed, and not this machine's cache sizes, since they decide the order of a sum.
FEWEST_COLUMNS = 16  # a cache line
FEWEST_BYTES = 24 << 20  # of all the features
MOST_BAND_BYTES = 16 << 20

_SAMPLE = 1024


class _Bands(NamedTuple):
    """The edges grouped by band and then by target."""

    indptr: Tensor
    order: Tensor
    sources: Tensor


def suit(plan: Plan, frame: Frame) -> bool:
    """Whether bands pay for a sum of features that have `FEWEST_BYTES` or more."""
    if plan.source is None or frame.like.dtype is not torch.float32 or frame.width < FEWEST_COLUMNS:
        return False
    return 0 < _size(plan) * 4 * frame.width <= MOST_BAND_BYTES


def _size(plan: Plan) -> int:
    """The sources in a band, or 0 if bands would not pay on this graph."""
    return remember(plan.memo, "band size", lambda: _size_for(plan))


def in_bands(plan: Plan, frame: Frame, weight: Any, *rest: Any) -> None:
    memo, targets, width, backend = plan.memo, plan.num_targets, frame.width, plan.backend
    size = _size(plan)
    bands = remember(memo, "bands", lambda: _grouped(plan, size))
    count = _count(plan, size)
    heads, weights, weight_at = 1, NO_MATRIX, NO_IDS
    if weight is not None:
        if ("fixed", id(weight)) in memo:
            fixed = weight
            weight = remember(
                memo, ("banded", id(fixed)), lambda: backend.gather(fixed, bands.order, 0)
            )
        else:
            weight_at = ids_of(bands.order)
        heads = prod(weight.shape[frame.dim + 1 :])
        weights = frame.read(weight, plan.num_edges, heads, torch.float32)
    (reduction, matrix, _), out = frame.outputs[0], frame.pairs[0][0]
    backend.engine.aggregate(
        *(DTYPE_CODES[torch.float32], frame.batch, width, heads),
        (bands.indptr.data_ptr(), targets, ids_of(bands.sources), NO_IDS),
        *(frame.read(frame.like, plan.num_sources, width, torch.float32), weights, weight_at),
        *(NO_MATRIX, False, 0, NO_IDS, 0, False, False),  # There is no attr and no arg.
        *([(REDUCTION_CODES["sum"], matrix, 0)], count),
    )
    if reduction == REDUCTION_CODES["mean"]:
        divisors = remember(
            memo,
            "band divisors",
            lambda: bands.indptr.diff().view(count, targets).sum(0).clamp_(min=1).float()[:, None],
        )
        out.view(frame.batch, targets, width).div_(divisors)


def _count(plan: Plan, size: int) -> int:
    return -(-plan.num_sources // size)


def _size_for(plan: Plan) -> int:
    target, source, edges = plan.built_target, plan.source, plan.num_edges
    assert source is not None
    if not edges or target.is_pointer or torch.int64 in (source.tensor.dtype, target.tensor.dtype):
        return 0
    size = FEWEST_SOURCES
    while size <= MOST_SOURCES and _count(plan, size) >= FEWEST_BANDS:
        if _count(plan, size) * plan.num_targets * FEWEST_EDGES_A_ROW <= edges:
            # Where most edges lie near the diagonal, as in a batch, the cache does well unaided.
            step = max(edges // _SAMPLE, 1)
            diagonal = target.tensor[::step].long() * plan.num_sources // plan.num_targets
            near = (source.tensor[::step] - diagonal).abs() < size // 4
            return 0 if 2 * int(near.sum()) > len(near) else size
        size *= 2
    return 0


def _grouped(plan: Plan, size: int) -> _Bands:
    assert plan.source is not None
    sources, targets, backend = plan.source.tensor, plan.num_targets, plan.backend
    keys = (sources >> size.bit_length() - 1).mul_(targets).add_(plan.target.tensor)
    indptr, order = backend.group(keys, _count(plan, size) * targets, False)
    del keys
    assert order is not None
    return _Bands(indptr, order, backend.gather(sources, order, 0))
