"""The voxel of each point, in pyg-lib's form."""

import math
from typing import Any

import torch
from torch import Tensor

from gnnreduce._base.checks import check_rows, check_tensor
from gnnreduce._base.errors import BadValueError
from gnnreduce._neighbors.clouds import as_points, finite_peak


def grid_cluster(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    check_rows("pos", pos)
    points = as_points("pos", pos.flatten(1) if pos.dim() > 2 else pos)
    finite_peak("pos", points)
    size = _for_each_axis("size", size, points)
    if not (size > 0).all():
        raise BadValueError(f"size is {size.tolist()}; expected positive sizes")
    if not len(points):
        return points.new_empty(0, dtype=torch.int64)
    low = points.amin(0) if start is None else _for_each_axis("start", start, points)
    high = points.amax(0) if end is None else _for_each_axis("end", end, points)
    if start is not None and end is not None and (high < low).any():
        raise BadValueError(f"end is {high.tolist()}; expected it at or past start, {low.tolist()}")
    last = ((high - low) / size).floor_().clamp_(min=0)
    counts = [int(min(value, 2**63)) + 1 for value in last.tolist()]
    if math.prod(counts) >= 2**63:
        raise BadValueError(f"size is {size.tolist()}, which makes over 2**63 voxels")
    strides = [math.prod(counts[:axis]) for axis in range(len(counts))]
    voxels = ((points - low) / size).clamp_(torch.zeros_like(last), last).long()
    return (voxels * voxels.new_tensor(strides)).sum(1)


def _for_each_axis(name: str, value: Any, points: Tensor) -> Tensor:
    check_tensor(name, value)
    if value.numel() != points.shape[1]:
        raise BadValueError(
            f"{name} has {value.numel()} values; expected {points.shape[1]}, one for each dim"
        )
    value = value.detach().flatten().to(points.device)
    finite_peak(name, value)
    return value
