"""Finds the side that was built for an index before, so that a graph is sorted once.

On the CPU the contents decide: a sample of the ids picks one candidate, which is then compared in
full with the side's own copy. That sees writes that torch's version counter misses, and unlike a
hash it cannot collide. Waiting for that answer from a GPU would synchronise in every layer, so
there the tensor's identity and version decide, and the GPU then compares the contents and stops if
they differ. While a CUDA graph is captured, a side is built inside it, and is found again only in
that capture.

No lock is taken, since a tensor may die, and so call `_evict`, at any point in any thread. Each
step on the dict is atomic, and a lost race only costs a sort.
"""

import weakref
from collections.abc import Hashable, Iterable
from functools import partial

import torch
from torch import Tensor

from gnnreduce._backends import BACKENDS, HOST, streams_of
from gnnreduce._backends.cpu import choice
from gnnreduce._backends.folding import ids_of
from gnnreduce._backends.interface import equals_copies
from gnnreduce._base.extension import NATIVE
from gnnreduce._base.plan import BuiltSide
from gnnreduce._base.torch_private import owner_of, version_of
from gnnreduce._core.planning.sides import build_sides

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
# A side this small is left to be dropped with others, as looking for it costs as much as making it.
SLIGHT_BYTES = 2**17
# What a side comes to with GCN's self-loops and weights, grouped in both directions.
_BYTES_PER_ID, _BYTES_PER_ROW = 24, 16

# A tensor's version counter and its storage. `tensor.data = other` changes only the second, and the
# allocator may give the new storage the address of an earlier one.
Version = tuple[int, weakref.ref[torch.UntypedStorage]]


class _Entry:
    """The side of an index; or on a GPU, those of an edge_index's targets and sources."""

    def __init__(self, sides: list[BuiltSide], owner: Tensor, version: Version | None) -> None:
        self.sides = sides
        self.version = version  # None when the contents decide
        self.ids, self.nbytes = ids_of(sides[0].tensor), 0
        for side in sides:
            self.nbytes += _BYTES_PER_ID * side.edges + _BYTES_PER_ROW * side.size
        self.belong_to(owner)

    def belong_to(self, owner: Tensor) -> None:
        is_slight = self.version is None and self.nbytes <= SLIGHT_BYTES
        self.owner = weakref.ref(owner, None if is_slight else _evict)


_ENTRIES: dict[Hashable, _Entry] = {}  # The least recently used first.
# Tensors that a CUDA graph has read, by `id`. Its replays may write to them too, uncounted.
_REPLAYED: dict[int, weakref.ref[Tensor]] = {}


def find_sides(
    tensor: Tensor, sizes: tuple[int | None, ...], edges: int, role: str, trust_version: bool = True
) -> list[BuiltSide]:
    """The side of an index or a pointer, or the targets' and the sources' of an edge_index.

    Compiled code refills its buffers unseen, so it cannot `trust_version`.
    """
    if not tensor.is_cpu or BACKENDS[HOST].has_streams:
        return _find_on_gpu(tensor, sizes, edges, role, trust_version)
    # The rows of an edge_index are kept apart, so that they are found again in its `flip(0)`.
    is_wide, count, strides = tensor.dtype is torch.int64, tensor.shape[-1], tensor.stride()
    sides, row = [], len(sizes)
    for size in sizes:
        row -= 1
        address = tensor.data_ptr() + row * strides[0] * (8 if is_wide else 4)
        ids = (address, is_wide), count, strides[-1]
        key = NATIVE.fingerprint(*ids), count, size, edges, role
        entry = _ENTRIES.pop(key, None)
        if entry is None or not NATIVE.equal(*ids, entry.ids):
            own = tensor[row] if len(sizes) == 2 else tensor
            sides += _add(key, build_sides((own,), (size,), edges, role), owner_of(tensor), None)
        else:
            if entry.owner() is None:
                entry.belong_to(owner_of(tensor))
            _ENTRIES[key] = entry
            sides += entry.sides
    return sides


def trusted_version(tensor: Tensor) -> Version | None:
    """The version of a tensor on a GPU, unless it is usual to write to it without a new one."""
    if tensor.is_inference() or (_REPLAYED and id(owner_of(tensor)) in _REPLAYED):
        return None
    # Memory that torch does not own: another library's, or a result of a compiler's CUDA graph.
    storage = tensor.untyped_storage()
    return (version_of(tensor), weakref.ref(storage)) if storage.resizable() else None


def note_captured(tensor: Tensor) -> None:
    owner = owner_of(tensor)
    _REPLAYED[id(owner)] = weakref.ref(owner, partial(_REPLAYED.pop, id(owner)))


def _find_on_gpu(
    tensor: Tensor,
    sizes: tuple[int | None, ...],
    edges: int,
    role: str,
    trust_version: bool,
) -> list[BuiltSide]:
    owner, streams = owner_of(tensor), streams_of(tensor)
    capture = None if streams is None else streams.capture()
    by_version = id(owner), tensor.data_ptr(), tensor.stride(), tensor.dtype, sizes, edges, role
    version = trusted_version(tensor) if trust_version else None
    key: Hashable = by_version
    if version is None or capture is not None:
        # The rows of an edge_index differ in their offsets.
        key = by_contents = tensor.device, tensor.storage_offset(), sizes, edges, role
    if capture is not None:
        # A replay must read the index itself, so nothing from outside this capture is used but a
        # size: the shapes in a CUDA graph are fixed.
        warm = _ENTRIES.get(by_version) or _ENTRIES.get(by_contents)
        if sizes == (None,) and warm is not None and warm.owner() is owner:
            sizes = (warm.sides[0].size,)
        note_captured(tensor)
        if tensor.is_inference() or not trust_version:
            return _build(tensor, sizes, edges, role)
        key = by_version, capture
        version = version_of(tensor), weakref.ref(tensor.untyped_storage())
    elif version is None and trust_version:
        _ENTRIES.pop(by_version, None)  # It is out of date, and a capture would take its size.

    entry = _ENTRIES.pop(key, None)
    if entry is None or not _matches(entry, tensor, owner, version):
        return _add(key, _build(tensor, sizes, edges, role), owner, version)
    if entry.owner() is None:
        entry.belong_to(owner)
    _ENTRIES[key] = entry
    return entry.sides


def _build(tensor: Tensor, sizes: tuple[int | None, ...], edges: int, role: str) -> list[BuiltSide]:
    return build_sides(tensor.unbind()[::-1] if len(sizes) == 2 else [tensor], sizes, edges, role)


def _add(
    key: Hashable, sides: list[BuiltSide], owner: Tensor, version: Version | None
) -> list[BuiltSide]:
    _ENTRIES[key] = entry = _Entry(sides, owner, version)
    if len(_ENTRIES) > MOST_ENTRIES or entry.nbytes > LEAST_BUDGET // MOST_ENTRIES:
        _evict()
    return sides


def clear_cache() -> None:
    """Frees the memory that is cached for index tensors.

    An operator that is given an index as a plain tensor keeps a sorted copy, so that the next call
    need not sort it again. The cache has a size limit, so call this only to get that memory back at
    once. Results do not change, and a `Graph` keeps its own sorted edges.

    Example:
        >>> from gnnreduce import scatter_max
        >>> largest, position = scatter_max(torch.ones(3), torch.tensor([2, 0, 2]))
        >>> clear_cache()
    """
    _ENTRIES.clear()
    choice.SEEN.clear()


def _matches(entry: _Entry, tensor: Tensor, owner: Tensor, version: Version | None) -> bool:
    if version is not None and (entry.owner() is not owner or entry.version != version):
        return False
    first, copies = entry.sides[0], [side.take() for side in reversed(entry.sides)]
    if version is None:
        return equals_copies(tensor, copies)
    return first.backend.confirm_unchanged(tensor, copies, first.role)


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
