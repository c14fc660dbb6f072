"""Checks points and their division into clouds, and brings both to the form that kernels take."""

import math
from typing import Any

import torch
from torch import Tensor

from gnnreduce._base.checks import check_index, check_rows, size
from gnnreduce._base.errors import BadIndexError, BadValueError

_MOST_POINTS = 2**31 - 2


def as_points(name: str, value: Any, like: Tensor | None = None) -> Tensor:
    """A contiguous matrix of float32 or float64, with a row for each point."""
    check_rows(name, value, like)
    if value.dim() > 2 or (value.dim() == 2 and len(value) and not value.shape[1]):
        raise BadValueError(f"{name} has shape {tuple(value.shape)}; expected (points, dims)")
    if len(value) > _MOST_POINTS:
        raise BadValueError(f"{name} has {len(value)} points; expected fewer than 2**31")
    points = value.detach() if value.dim() == 2 else value.detach()[:, None]
    is_single = value.is_mps or (value.is_floating_point() and value.dtype != torch.float64)
    return points.to(torch.float32 if is_single else torch.float64).contiguous()


def finite_peak(name: str, values: Tensor) -> float:
    """The largest magnitude."""
    low, high = torch.stack(values.aminmax()).tolist() if values.numel() else (0, 0)
    if not (math.isfinite(low) and math.isfinite(high)):
        place = (~values.isfinite()).nonzero()[0].tolist()
        raise BadValueError(
            f"{name} holds {values[tuple(place)].item()} in row {place[0]}; expected finite numbers"
        )
    return max(-low, high)


def in_range(peak: float, *matrices: Tensor) -> tuple[float, list[Tensor]]:
    """A power of two, and the matrices times it, in one dtype in which no squared distance
    overflows and few underflow."""
    is_single = all(matrix.dtype == torch.float32 for matrix in matrices)
    if peak == 0 or (is_single and 2**-30 < peak < 2**61 / math.sqrt(matrices[0].shape[1])):
        return 1, [matrix if is_single else matrix.double() for matrix in matrices]
    if 2**-300 < peak < 2**480:
        return 1, [matrix.double() for matrix in matrices]
    scale = 2.0 ** min(480 - math.frexp(peak)[1], 1000)
    return scale, [matrix.double() * scale for matrix in matrices]


def on_sphere(points: Tensor, spare: int | None) -> Tensor:
    """Unit vectors, whose distances are in the order of their cosine distances. With `spare`, two
    more axes: a zero vector lies along that one, at a right angle to all the other side's. On the
    second it lies so far out that all its distances round to the same."""
    peaks = points.abs().amax(1, keepdim=True)
    points = points / peaks.masked_fill(peaks == 0, 1)
    points /= points.norm(dim=1, keepdim=True).clamp(min=1)
    if spare is None:
        return points
    zero = points.new_tensor([[1, 0], [0, 2**40]][spare])
    return torch.cat([points, zero * (peaks == 0)], 1)


def pointers_of(name: str, batch: Any, points: Tensor, count: Any = None) -> Tensor | None:
    """The pointers of a sorted batch vector with `count` clouds."""
    if batch is None:
        return None
    check_rows(name, batch)
    if batch.is_floating_point() and not torch.equal(batch, batch.long().to(batch.dtype)):
        raise BadValueError(f"{name} holds fractions or NaN; expected graph numbers")
    if batch.shape != points.shape[:1]:
        raise BadValueError(
            f"{name} has shape {tuple(batch.shape)}; expected ({len(points)},), one for each point"
        )
    batch = batch.long().contiguous()
    if (descents := batch[1:] < batch[:-1]).any():
        at = int(descents.nonzero()[0])
        raise BadValueError(
            f"{name} is not sorted: {int(batch[at])} comes before {int(batch[at + 1])} at position "
            f"{at}; expected the points in the order of their graphs"
        )
    low, high = (int(batch[0]), int(batch[-1])) if len(batch) else (0, 0)
    count = high + 1 if count is None else max(size("batch_size", count), not len(batch))
    if low < 0 or high >= min(count, _MOST_POINTS):
        raise BadIndexError(
            f"{name} holds {low if low < 0 else high}; expected graph numbers from 0"
            + (f" to {count - 1}" if 0 < count <= high else ", below 2**31")
        )
    return torch.searchsorted(batch, torch.arange(count + 1, device=batch.device))


def host_pointers(name: str, ptr: Any, points: int) -> Tensor:
    """A checked int64 copy on the CPU. None stands for one cloud."""
    if ptr is None:
        return torch.tensor([0, points], device="cpu")
    check_index(name, ptr)
    ptr = ptr.to("cpu", torch.int64, copy=True).contiguous()
    values = ptr.numpy()
    if ptr.dim() != 1 or not len(ptr):
        raise BadValueError(f"{name} has shape {tuple(ptr.shape)}; expected (graphs + 1,)")
    if values[0] != 0 or values[-1] != points or (values[1:] < values[:-1]).any():
        raise BadIndexError(
            f"{name} is {values}; expected pointers that rise from 0 to {points}, as those of a "
            "sorted batch vector do"
        )
    return ptr
