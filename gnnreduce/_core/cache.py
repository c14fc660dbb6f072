"""Finds the side that was built for an index before, so that a graph is sorted once.

On the CPU the contents decide: a sample of the ids picks one candidate, which is then compared in
full with the side's own copy. That sees writes that torch's version counter misses, and unlike a
hash it cannot collide. Comparing on a GPU would synchronise in every layer, so there the tensor's
identity and version decide. While a CUDA graph is captured, a side is built inside it, and is found
again only in that capture.

No lock is taken, since a tensor may die, and so call `_evict`, at any point in any thread. Each
step on the dict is atomic, and a lost race only costs a sort.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from gnnreduce._backends import CPU, streams_of
from gnnreduce._base.plan import BuiltSide, Plan
from gnnreduce._base.streams import Streams
from gnnreduce._core.sides import build_side, build_sides

# On the CPU, two to an edge_index; a heterogeneous model has one of those for each edge type.
MOST_ENTRIES = 128
# An index that is recomputed for each call, as `edge_index.flip(0)` is, dies between its uses. A
# few such sides are kept, while they are small enough not to be missed from memory.
MOST_ORPHANS = 8
MOST_ORPHAN_IDS = 2**24
# Slices of one edge list, or the contents that one buffer has had, would each stay as long as that
# tensor does. So the sides of live tensors have a budget: this many times what one side for each of
# those tensors takes, or the least budget if that is more.
BUDGET_FACTOR, LEAST_BUDGET = 3, 2**26
# What a side comes to with GCN's self-loops and weights, grouped in both directions.
_BYTES_PER_ID, _BYTES_PER_ROW = 24, 16


@dataclass(slots=True)
class _Entry:
    sides: list[BuiltSide]  # of an index; or on a GPU, of an edge_index's targets and sources
    owner: weakref.ref[Tensor]
    version: int | None  # None when the contents decide
    nbytes: int = field(init=False)

    def __post_init__(self) -> None:
        self.nbytes = sum(_BYTES_PER_ID * s.edges + _BYTES_PER_ROW * s.size for s in self.sides)


_ENTRIES: dict[Hashable, _Entry] = {}  # The least recently used first.
_SEEN: list[int] = []
# Tensors that a CUDA graph has read, by `id`. Its replays may write to them too, uncounted.
_REPLAYED: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()


def find_side(
    tensor: Tensor, size: int | None, edges: int, role: str, *, trust_version: bool = True
) -> BuiltSide:
    """As `build_side`, but cached for as long as `tensor` lives.

    Compiled code refills its buffers unseen, so it cannot `trust_version`.
    """
    streams = streams_of(tensor)
    if streams is None and tensor.is_cpu:
        return _find_on_cpu(tensor, _owner(tensor), size, edges, role)
    return _find_on_gpu(tensor, streams, (size,), edges, role, trust_version)[0]


def find_edges(edge_index: Tensor, num_sources: int, num_targets: int) -> Plan:
    """As `find_side`, for both rows of an `edge_index`."""
    streams, edges, role = streams_of(edge_index), edge_index.shape[1], "edge_index"
    if streams is not None or not edge_index.is_cpu:
        sizes = num_targets, num_sources
        return Plan(*_find_on_gpu(edge_index, streams, sizes, edges, role, True))
    # The rows are kept apart, so that they are found again in `edge_index.flip(0)`.
    (source, target), owner = edge_index.unbind(), _owner(edge_index)
    return Plan(
        _find_on_cpu(target, owner, num_targets, edges, role),
        _find_on_cpu(source, owner, num_sources, edges, role),
    )


def trusted_version(tensor: Tensor) -> int | None:
    """The version of a tensor on a GPU, unless it may be written to without a new one."""
    if tensor.is_inference() or id(_owner(tensor)) in _REPLAYED:
        return None
    # Memory that torch does not own: another library's, or a result of a compiler's CUDA graph.
    return tensor._version if tensor.untyped_storage().resizable() else None


def note_captured(tensor: Tensor) -> None:
    owner = _owner(tensor)
    _REPLAYED[id(owner)] = owner


def _owner(tensor: Tensor) -> Tensor:
    base = tensor._base
    return tensor if base is None else base


def _find_on_cpu(
    tensor: Tensor, owner: Tensor, size: int | None, edges: int, role: str
) -> BuiltSide:
    key = CPU.fingerprint(tensor), size, edges, role
    entry = _ENTRIES.pop(key, None)
    if entry is None or not CPU.equal(tensor, entry.sides[0].tensor):
        return _add(key, [build_side(tensor, size, edges, role)], owner, None)[0]
    return _keep(key, entry, owner)[0]


def _find_on_gpu(
    tensor: Tensor,
    streams: Streams | None,
    sizes: tuple[int | None, ...],
    edges: int,
    role: str,
    trust_version: bool,
) -> list[BuiltSide]:
    owner, capture = _owner(tensor), None if streams is None else streams.capture()
    place = id(owner), tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
    # The rows of an edge_index differ in their offsets.
    by_contents = tensor.device, tensor.storage_offset(), sizes, edges, role
    by_version = place, sizes, edges, role
    version = trusted_version(tensor) if trust_version else None
    key: Hashable = by_contents if version is None else by_version
    if capture is not None:
        # A replay must read the index itself, so nothing from outside this capture is used but a
        # size: the shapes in a CUDA graph are fixed.
        warm = _ENTRIES.get(by_version) or _ENTRIES.get(by_contents)
        if sizes == (None,) and warm is not None and warm.owner() is owner:
            sizes = (warm.sides[0].size,)
        note_captured(tensor)
        if tensor.is_inference() or not trust_version:
            return _build(tensor, sizes, edges, role)
        key, version = (by_version, capture), tensor._version
    elif version is None and trust_version:
        _ENTRIES.pop(by_version, None)  # It is out of date, and a capture would take its size.

    entry = _ENTRIES.pop(key, None)
    if entry is None or not _matches(entry, tensor, owner, version):
        return _add(key, _build(tensor, sizes, edges, role), owner, version)
    return _keep(key, entry, owner)


def _build(tensor: Tensor, sizes: tuple[int | None, ...], edges: int, role: str) -> list[BuiltSide]:
    return build_sides(tensor.unbind()[::-1] if len(sizes) == 2 else [tensor], sizes, edges, role)


def _keep(key: Hashable, entry: _Entry, owner: Tensor) -> list[BuiltSide]:
    if entry.owner() is None:
        entry.owner = weakref.ref(owner, _evict)
    _ENTRIES[key] = entry
    return entry.sides


def _add(
    key: Hashable, sides: list[BuiltSide], owner: Tensor, version: int | None
) -> list[BuiltSide]:
    _ENTRIES[key] = entry = _Entry(sides, weakref.ref(owner, _evict), version)
    if len(_ENTRIES) > MOST_ENTRIES or entry.nbytes > LEAST_BUDGET // MOST_ENTRIES:
        _evict()
    return sides


def is_first_sight(edge_index: Tensor) -> bool:
    """Whether a contiguous CPU index seems new, and so may never repay a sort. It is a guess."""
    fingerprint = CPU.fingerprint(edge_index.view(-1))
    if fingerprint in _SEEN:
        return False
    _SEEN.append(fingerprint)
    del _SEEN[:-MOST_ENTRIES]
    return True


def clear_cache() -> None:
    """Frees the sorted edges that are kept for raw indices. A `Graph` keeps its own.

    >>> clear_cache()
    """
    _ENTRIES.clear()
    _SEEN.clear()


def _matches(entry: _Entry, tensor: Tensor, owner: Tensor, version: int | None) -> bool:
    if version is not None:
        return entry.owner() is owner and entry.version == version
    copies = torch.stack(Plan(*entry.sides).take().tensors()[::-1])
    return torch.equal(torch.atleast_2d(tensor).long(), copies.long())


def _budget(entries: Iterable[_Entry]) -> int:
    in_use: dict[int, int] = {}
    for entry in entries:
        if (owner := entry.owner()) is not None:
            # On the CPU, an edge_index has two entries.
            least = max(_BYTES_PER_ID * owner.numel(), 2 // len(entry.sides) * entry.nbytes)
            in_use[id(owner)] = max(in_use.get(id(owner), 0), least)
    return max(BUDGET_FACTOR * sum(in_use.values()), LEAST_BUDGET)


def _evict(_: object = None) -> None:
    entries = _ENTRIES.copy()
    kept = orphans = orphan_ids = 0
    room = _budget(entries.values())
    for key, entry in reversed(entries.items()):
        if entry.owner() is None:
            orphans += 1
            orphan_ids += sum(side.edges + side.size for side in entry.sides)
            findable = entry.version is None
            keep = findable and orphans <= MOST_ORPHANS and orphan_ids <= MOST_ORPHAN_IDS
        else:
            room -= entry.nbytes
            keep = room >= 0
        if keep and kept < MOST_ENTRIES:
            kept += 1
        else:
            _ENTRIES.pop(key, None)
