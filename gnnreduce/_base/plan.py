"""Edges in the form that the kernels read: checked, copied, and grouped when first needed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from weakref import ref

import torch
from torch import Tensor

from gnnreduce._base.errors import BadValueError
from gnnreduce._base.memo import Held, Memo, remember
from gnnreduce._base.streams import is_capturing

POINTER_ROLES = ("indptr", "offsets")


class Side:
    """One end of `edges` edges: for each, an id in `[0, size)`.

    `role` names the argument that `tensor` came as. For a pointer role, `tensor` holds the
    `size + 1` boundaries of consecutive runs of edges, and otherwise it holds the ids.

    This base class is an unchecked reference to a tensor, which is all there is while torch
    traces or transforms a call, or in a `RawPlan`.
    """

    def __init__(self, tensor: Tensor, size: int, edges: int, role: str) -> None:
        self.tensor = tensor
        self.size = size
        self.edges = edges
        self.role = role


class BuiltSide(Side):
    """A side whose tensor is our own checked, contiguous copy. Nothing may write to it.

    No row has more edges than `longest`. That bound only spares work, and never changes a result.
    """

    def __init__(
        self,
        tensor: Tensor,
        size: int,
        edges: int,
        role: str,
        is_sorted: bool,
        backend: Any,
        longest: int | None = None,
    ) -> None:
        self.tensor, self.size, self.edges, self.role = tensor, size, edges, role
        self.is_sorted = is_sorted
        self.backend = backend
        self.longest = edges if longest is None else min(longest, edges)
        self.streams = streams = backend.streams(tensor)
        self.held = None if streams is None else Held(tensor, streams)
        self.is_pointer = role in POINTER_ROLES
        # What was derived from this side alone, and from it together with each source side.
        self.memo = Memo(streams)
        self.pair_memos: dict[ref[Side], Memo] = {}

    def pair_with(self, source: Side) -> Memo:
        """A memo that lasts as long as both sides do."""
        own = ref(self)

        def forget(key: ref[Side]) -> None:
            if (side := own()) is not None:
                side.pair_memos.pop(key, None)

        return self.pair_memos.setdefault(ref(source, forget), Memo(self.streams))

    def take(self) -> Tensor:
        """The tensor, for work on the current stream."""
        return self.tensor if self.held is None else self.held.take()

    def grouped(self) -> tuple[Tensor, Tensor | None]:
        """Row pointers, and the edge at each grouped position (None when that is the position)."""
        if self.is_pointer:
            return self.tensor, None
        return remember(
            self.memo, "grouped", lambda: self.backend.group(self.tensor, self.size, self.is_sorted)
        )

    def ids(self) -> Tensor:
        """Each edge's id, or -1 for an edge that the pointers leave out."""
        return self.grouped_ids() if self.is_pointer else self.tensor

    def grouped_ids(self) -> Tensor:
        """The ids in grouped order."""
        if self.is_sorted and not self.is_pointer:
            return self.tensor
        return remember(self.memo, "grouped ids", self._expand)

    def in_grouped_order(self, values: Tensor) -> Tensor:
        """Per-edge `values` in grouped order."""
        order = self.grouped()[1]
        return values if order is None else self.backend.gather(values, order, 0)

    def _expand(self) -> Tensor:
        ids = self.tensor.new_empty(self.edges, dtype=id_dtype(max(self.size, self.edges)))
        self.backend.expand(self.grouped()[0], ids)
        return ids


class Plan:
    """Edges from a source side to a target side. With no source side, edge e reads row e.

    A plan is a cheap view: what takes time to build is kept with its sides.
    """

    is_built = is_raw = False
    # These are a built plan's.
    built_target: BuiltSide
    backend: Any  # a `Backend`
    memo: Memo  # what is derived from it, kept while its sides are; none of it may refer to them

    def __init__(self, target: Side, source: Side | None = None) -> None:
        self.target = target
        self.source = source
        self.num_targets, self.num_edges = target.size, target.edges
        self.num_sources = target.edges if source is None else source.size
        if type(target) is BuiltSide:
            self.is_built, self.built_target, self.backend = True, target, target.backend
            if source is None:
                self.memo = target.memo
            else:
                memo = target.pair_memos.get(ref(source))
                self.memo = target.pair_with(source) if memo is None else memo

    def built(self) -> Plan:
        """The built form of a raw or a built plan."""
        return self

    def ends(self) -> tuple[Tensor, Tensor]:
        """The source and the target of each edge. Do not write to them."""
        assert self.source is not None
        return self.source.tensor, self.target.tensor

    def transposed(self) -> Plan:
        assert self.source is not None
        return Plan(self.source, self.target)

    def by_target(self) -> Plan:
        """Groups per-edge values by the edges' targets."""
        return self if self.source is None else Plan(self.target)

    def by_source(self) -> Plan:
        """Groups per-edge values by the edges' sources."""
        assert self.source is not None
        return Plan(self.source)

    def tensors(self) -> list[Tensor]:
        return [side.tensor for side in (self.target, self.source) if side is not None]

    def take(self) -> Plan:
        """This built plan, for work on the current stream."""
        if self.memo.streams is not None:
            stream = self.memo.streams.current()
            for side in self.target, self.source:
                if type(side) is BuiltSide and side.held and stream not in side.held.readers:
                    side.held.take()
        return self

    def grouped_sources(self) -> Tensor | None:
        """The row that each grouped position reads (None when that is the position)."""
        target, source = self.built_target, self.source
        if source is None:
            return target.grouped()[1]
        return remember(self.memo, "sources", lambda: target.in_grouped_order(source.tensor))

    def fix_weight(self, weight: Tensor) -> Tensor:
        """Marks an edge weight as one that never changes, so it is put in grouped order once."""
        for plan in (self, self.transposed()):
            plan.memo["fixed", id(weight)] = weight  # Holding it keeps its id from being reused.
        return weight

    def grouped_weight(self, weight: Tensor) -> Tensor | None:
        """A fixed `weight` in grouped order, which the kernels can stream; else None."""
        memo, target = self.memo, self.built_target
        if ("fixed", id(weight)) not in memo:
            return None
        if memo.streams is None and (known := memo.get(("grouped", id(weight)))) is not None:
            return known
        grouped = remember(memo, ("grouped", id(weight)), lambda: target.in_grouped_order(weight))
        if is_capturing(target.streams):  # Replays read it, even once other weights take its place.
            memo["captured", id(grouped)] = grouped
        return grouped


# Ids and counts up to this are stored as int32.
NARROW_LIMIT = 2**31 - 2


class RawPlan(Plan):
    """The caller's own index, for one eager sum or gather on the CPU.

    Some kernels check each id as they meet it, and for those the plan is never built.
    """

    is_raw = True

    def __init__(
        self, target: Side, source: Side | None, backend: Any, find: Callable[[], Plan]
    ) -> None:
        self.target, self.source, self.backend, self._find = target, source, backend, find
        self.num_targets, self.num_edges = target.size, target.edges
        self.num_sources = target.edges if source is None else source.size

    def built(self) -> Plan:
        plan = self._find()
        if plan.num_targets != self.num_targets:  # A result of that size may have been made.
            raise BadValueError(f"{self.target.role} was changed in place during the call")
        return plan


def id_dtype(largest: int) -> torch.dtype:
    return torch.int64 if largest > NARROW_LIMIT else torch.int32


def labels_sources(plan: Plan, weight: Tensor | None, attr: Tensor | None) -> bool:
    """Whether the arg of a min or max names the winning source rather than the winning edge."""
    return plan.source is not None and weight is None and attr is None
