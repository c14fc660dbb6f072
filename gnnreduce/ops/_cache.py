"""Finds the side that was built for an index before, so that a graph is sorted once.

On the CPU the contents decide: a sample of the ids picks one candidate, which is then compared in
full with the side's own copy. That sees writes that torch's version counter misses, and unlike a
hash it cannot collide. Comparing on a GPU would synchronise in every layer, so there the tensor's
identity and version decide.

No lock is taken, since a tensor may die, and so call `_evict`, at any point in any thread. Each
step on the dict is atomic, and a lost race only costs a sort.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from dataclasses import dataclass

import torch
from torch import Tensor

from gnnreduce.ops._sides import build_side
from gnnreduce.ops.backends import CPU
from gnnreduce.ops.backends.plan import BuiltSide

# Two to an edge_index; a heterogeneous model has one of those for each edge type.
MOST_ENTRIES = 128
# An index that is recomputed for each call, as `edge_index.flip(0)` is, dies between its uses. A
# few such sides are kept, while they are small enough not to be missed from memory.
MOST_ORPHANS = 8
MOST_ORPHAN_IDS = 2**24


@dataclass(slots=True)
class _Entry:
    side: BuiltSide
    owner: weakref.ref[Tensor]
    version: int | None  # None when the contents decide


_ENTRIES: dict[Hashable, _Entry] = {}  # The least recently used first.
_SEEN: list[int] = []


def find_side(
    tensor: Tensor,
    size: int | None,
    edges: int,
    role: str,
    *,
    whole: Tensor | None = None,
    trust_version: bool = True,
) -> BuiltSide:
    """As `build_side`, but cached for as long as `tensor`, or the `whole` it is part of, lives.

    Compiled code refills its buffers unseen, so it cannot `trust_version`.
    """
    owner = tensor if whole is None else whole
    owner = owner if owner._base is None else owner._base
    version = None
    identity: Hashable
    if tensor.is_cpu:
        identity = CPU.fingerprint(tensor)
    elif trust_version and not tensor.is_inference():
        identity = id(owner), tensor.data_ptr(), tensor.stride(0), tensor.dtype
        version = tensor._version
    else:
        identity = tensor.device, tensor.storage_offset()  # The rows of an edge_index differ.
    key = identity, size, edges, role

    entry = _ENTRIES.pop(key, None)
    if entry is not None and _matches(entry, tensor, owner, version):
        if entry.owner() is None:
            entry.owner = weakref.ref(owner, _evict)
        _ENTRIES[key] = entry
        return entry.side
    side = build_side(tensor, size, edges, role)
    _ENTRIES[key] = _Entry(side, weakref.ref(owner, _evict), version)
    if len(_ENTRIES) > MOST_ENTRIES:
        _evict()
    return side


def is_first_sight(edge_index: Tensor) -> bool:
    """Whether a contiguous CPU index seems new, and so may never repay a sort. It is a guess."""
    fingerprint = CPU.fingerprint(edge_index.view(-1))
    if fingerprint in _SEEN:
        return False
    _SEEN.append(fingerprint)
    del _SEEN[:-MOST_ENTRIES]
    return True


def clear() -> None:
    _ENTRIES.clear()
    _SEEN.clear()


def _matches(entry: _Entry, tensor: Tensor, owner: Tensor, version: int | None) -> bool:
    copy = entry.side.tensor
    if tensor.is_cpu:
        return CPU.equal(tensor, copy)
    if version is None:
        return torch.equal(tensor.long(), copy.long())
    return entry.owner() is owner and entry.version == version and copy.shape == tensor.shape


def _evict(_: object = None) -> None:
    kept = orphans = orphan_ids = 0
    for key, entry in reversed(_ENTRIES.copy().items()):
        keep = kept < MOST_ENTRIES
        if entry.owner() is None:
            orphans += 1
            orphan_ids += entry.side.edges + entry.side.size
            findable = entry.version is None
            keep = keep and findable and orphans <= MOST_ORPHANS and orphan_ids <= MOST_ORPHAN_IDS
        if keep:
            kept += 1
        else:
            _ENTRIES.pop(key, None)
