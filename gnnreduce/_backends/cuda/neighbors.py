"""Builds a k-d tree for each cloud with torch's sorts, and runs csrc/cuda/neighbors.cuh on them."""

import struct
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnreduce._backends.cuda.launch import Launcher
from gnnreduce._backends.interface import Search

_LEAF = 16
_NO_ID = 2**31 - 1
# In more dims a box excludes little, and a warp that reads every leaf in step is faster.
_MOST_TREE_DIMS = 8


class _Trees(NamedTuple):
    """The kernel's fields of these names."""

    points: Tensor
    ids: Tensor
    boxes: Tensor | None
    least: Tensor | None


def search_with_trees(engine: Launcher, job: Search) -> Tensor:
    x, y = job.x, job.y
    sizes = job.ptr_x.diff()
    heights = torch.where(sizes > 0, (sizes.double() / _LEAF).log2().ceil().clamp(min=0), -1).long()
    first, parts, leaves = torch.zeros_like(sizes), [], 0
    for height in heights[sizes > 0].unique().tolist():
        alike = (heights == height).nonzero()[:, 0]
        first[alike] = leaves + (torch.arange(len(alike), device="cpu") << height)
        leaves += len(alike) << height
        parts.append(_trees(x, job.ptr_x[alike], sizes[alike], height))
    fields: list[Any] = [
        None if each[0] is None else torch.cat(each) for each in zip(*parts, strict=True)
    ]
    trees = _Trees(*fields)
    first, heights, ptr = (values.to(x.device) for values in (first, heights, job.ptr_y))
    # Neighbouring threads then walk much the same way.
    order = trees.ids if job.is_one_set and trees.boxes is not None else None
    ends = engine.new(len(y), torch.int64)

    def launch(*results: Tensor | None) -> None:
        variant = "NearestPoints", "float" if x.dtype == torch.float32 else "double", _LEAF
        engine.launch(
            variant,
            len(y) if order is None else order.numel(),
            *(x.shape[1], len(sizes), *_addresses(first, heights, *trees, y, ptr, order, job.own)),
            *(job.own_first, job.most, *struct.unpack("q", struct.pack("d", job.limit))),
            *_addresses(ends, *results),
        )

    launch(None, None, None)
    out = ends.new_empty(2, int(ends.cumsum_(0)[-1]))
    if out.numel():
        launch(x.new_empty(out.shape[1]), out[job.query_row], out[1 - job.query_row])
    return out


def _addresses(*tensors: Tensor | None) -> list[int]:
    return [0 if tensor is None else tensor.data_ptr() for tensor in tensors]


def _trees(x: Tensor, starts: Tensor, sizes: Tensor, height: int) -> _Trees:
    """Of clouds with 2**height leaves. Copies with no id fill them up, evenly."""
    clouds, dims = len(sizes), x.shape[1]
    starts, sizes = (values.to(x.device)[:, None] for values in (starts, sizes))
    places = torch.arange(_LEAF << height, device=x.device)
    rows = starts + places % sizes
    points, ids = x[rows], torch.where(places < sizes, rows, _NO_ID).int()
    boxes = least = None
    if dims <= _MOST_TREE_DIMS:
        for level in range(height):
            points, ids = points.view(clouds << level, -1, dims), ids.view(clouds << level, -1)
            low, high = points.aminmax(dim=1, keepdim=True)
            widest = (high - low).argmax(2, keepdim=True)
            order = points.take_along_dim(widest, 2).argsort(dim=1, stable=True)
            points, ids = points.take_along_dim(order, 1), ids.gather(1, order[..., 0])
        corners = torch.cat([points, -points], 2).view(clouds, -1, _LEAF, 2 * dims)
        boxes, least = _minima(corners), _minima(ids.view(clouds, -1, _LEAF))
    leaves = points.view(-1, _LEAF, dims).mT.contiguous()
    return _Trees(leaves, ids.view(-1), boxes, least)


def _minima(leaves: Tensor) -> Tensor:
    """From clouds × leaves × points, the least values under each node, in the kernel's order."""
    levels = [leaves.amin(2)]
    while levels[0].shape[1] > 1:
        levels.insert(0, torch.minimum(levels[0][:, ::2], levels[0][:, 1::2]))
    return torch.cat([levels[0], *levels], 1).flatten(0, 1)
