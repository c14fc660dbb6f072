"""Plans for the indices and pointers that callers pass."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from gnnreduce._base.modes import is_eager
from gnnreduce._base.plan import Plan
from gnnreduce._core.cache import find_edges, find_side
from gnnreduce._core.primitive import LIBRARY, TAGS, unbuilt_plan
from gnnreduce._core.sides import check_range, refuse_captured_size
from gnnreduce._core.standard import call_operator


def index_plan(index: Tensor, size: int | None, role: str = "index") -> Plan:
    """Groups entries by a 1-D index; with no `size`, its largest id decides."""
    if is_eager(index):
        return Plan(find_side(index, size, index.shape[0], role))
    size = size_of(index) if size is None else size
    return unbuilt_plan(index, None, size, index.shape[0], role)


def pointer_plan(indptr: Tensor, entries: int, role: str = "indptr") -> Plan:
    """Groups entries by a 1-D pointer of at least one value."""
    if is_eager(indptr):
        return Plan(find_side(indptr, indptr.shape[0] - 1, entries, role))
    return unbuilt_plan(indptr, None, indptr.shape[0] - 1, entries, role)


def edge_plan(edge_index: Tensor, num_sources: int, num_targets: int) -> Plan:
    """The plan of a 2 × E index whose dtype and shape have been checked."""
    if not is_eager(edge_index):
        return unbuilt_plan(edge_index[1], edge_index[0], num_targets, num_sources, "edge_index")
    return find_edges(edge_index, num_sources, num_targets)


def size_of(index: Tensor) -> int:
    """One more than the largest id."""
    if not is_eager(index):
        # Unlike a test for no entries, this holds for every length that a traced graph may see.
        index = torch.cat([index.reshape(-1), index.new_full((1,), -1)])
        if torch.jit.is_tracing():
            return index.max() + 1  # type: ignore[return-value]
        size = index.max().item() + 1
        torch._check(size >= 0)
        return size  # type: ignore[return-value]
    refuse_captured_size(index)
    return max(int(index.max()) + 1, 0) if index.numel() else 0


def at_least(size: Any, least: Any) -> Any:
    """The larger of two sizes, which may be symbols or, in a trace, tensors."""
    if isinstance(size, Tensor) or isinstance(least, Tensor):
        return size + (least - size).clamp(min=0)
    return torch.sym_max(size, least)


def in_range(index: Tensor, limit: int, role: str) -> Tensor:
    """`index` as int64, once every value is known to lie in `[0, limit)`.

    It is an operator with a result, so that a compiler keeps the check.
    """
    if not is_eager(index):
        return call_operator("in_range", index, limit, role)
    check_range(index, limit, role)
    return index.long()


def _in_range(index: Tensor, limit: int, role: str) -> Tensor:
    check_range(index, limit, role)
    return index.to(torch.int64, memory_format=torch.contiguous_format, copy=True)


def _in_range_fake(index: Tensor, limit: int, role: str) -> Tensor:
    return index.new_empty(index.shape, dtype=torch.int64)


def _in_range_vmap(info: Any, dims: Any, index: Tensor, limit: int, role: str) -> Any:
    return torch.ops.gnnreduce.in_range(index, limit, role), dims[0]


LIBRARY.define("in_range(Tensor index, SymInt limit, str role) -> Tensor", tags=TAGS)
LIBRARY.impl("in_range", _in_range, "CompositeExplicitAutograd")
torch.library.register_fake("gnnreduce::in_range", _in_range_fake, lib=LIBRARY)
torch.library.register_vmap("gnnreduce::in_range", _in_range_vmap, lib=LIBRARY)
