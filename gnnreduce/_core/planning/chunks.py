"""Cuts a plan into blocks of consecutive targets, each with a bounded number of edges."""

from bisect import bisect_right
from typing import NamedTuple

import torch
from torch import Tensor

from gnnreduce._base.memo import remember
from gnnreduce._base.plan import Plan
from gnnreduce._base.streams import WARM_UP, refuse_capture
from gnnreduce._base.tensors import DTYPES, along, resized
from gnnreduce._core.planning.sides import build_side
from gnnreduce._core.primitives.elements import GATHER_ELEMENTS
from gnnreduce._core.primitives.sums import gather


class Chunk(NamedTuple):
    """Some targets and all their edges. Nothing in it grows with the rest of the graph."""

    first: int  # target
    plan: Plan  # from positions in `sources`, to targets counted from `first`
    sources: Tensor  # the distinct sources, in order

    def source_rows(self, x: Tensor, dim: int) -> Tensor:
        """The rows of x, which covers all sources, for the block's distinct sources."""
        if x.dtype in DTYPES:
            shape = resized(x.shape, dim, self.sources.shape[0])
            index = along(self.sources, x.dim(), dim).expand(shape)
            return GATHER_ELEMENTS(None, x, index, dim, x.shape[dim], True)
        return x.index_select(dim, self.sources)


class Chunks(NamedTuple):
    blocks: list[Chunk]
    order: Plan | None  # picks the edges block after block; None if they come that way

    def split_targets(self, x: Tensor, dim: int) -> tuple[Tensor, ...]:
        return x.split([block.plan.num_targets for block in self.blocks], dim)

    def split_edges(self, values: Tensor, dim: int) -> tuple[Tensor, ...]:
        ordered = values if self.order is None else gather(self.order, values, dim)
        return ordered.split([block.plan.num_edges for block in self.blocks], dim)


def chunks_of(plan: Plan, limit: int) -> Chunks:
    """A built plan in blocks of at most `limit` edges. A target that has more is its own block."""
    return remember(plan.memo, ("blocks", limit), lambda: _build(plan, limit))


def _build(plan: Plan, limit: int) -> Chunks:
    target = plan.built_target
    refuse_capture(target.streams, "cutting edges into chunks", WARM_UP)
    indptr, order = target.grouped()
    sources, targets = plan.grouped_sources(), target.grouped_ids()
    assert sources is not None
    bounds, blocks, first = indptr.tolist(), [], 0
    while first < target.size:
        stop = max(bisect_right(bounds, bounds[first] + limit) - 1, first + 1)
        span, edges = slice(bounds[first], bounds[stop]), bounds[stop] - bounds[first]
        used, local = torch.unique(sources[span], return_inverse=True)
        sides = (
            build_side(targets[span] - first, stop - first, edges, "edge_index"),
            build_side(local, used.shape[0], edges, "edge_index"),
        )
        blocks.append(Chunk(first, Plan(*sides), used.clone()))
        first = stop
    if order is None:
        return Chunks(blocks, None)
    return Chunks(blocks, Plan(build_side(order, target.edges, target.edges, "index")))
