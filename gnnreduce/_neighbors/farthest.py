"""Farthest-point sampling, in pyg-lib's form.

Each point depends on the one before, and takes the CPU's tree less time than one launch takes a
GPU. So it runs on the CPU for every device.
"""

import torch
from torch import Tensor

from gnnreduce._backends import CPU
from gnnreduce._base.checks import check_rows, number
from gnnreduce._base.errors import BadValueError
from gnnreduce._neighbors.clouds import as_points, finite_peak, host_pointers, in_range


def fps(
    src: Tensor, ptr: Tensor | None, ratio: Tensor | float = 0.5, random_start: bool = True
) -> Tensor:
    check_rows("src", src)
    points = as_points("src", src.flatten(1) if src.dim() > 2 else src).cpu()
    _, (points,) = in_range(finite_peak("src", points), points)
    ptr = host_pointers("ptr", ptr, len(points))
    sizes = ptr.diff()
    out_ptr = torch.cat([ptr[:1], _counts(sizes, ratio).cumsum(0)])
    first = torch.zeros_like(sizes)
    if random_start:
        first = first.random_() % sizes.clamp(min=1)
    return CPU.farthest(points, ptr, first, out_ptr).to(src.device)


def _counts(sizes: Tensor, ratio: Tensor | float) -> Tensor:
    if isinstance(ratio, Tensor):
        ratios = ratio.detach().cpu().double().flatten()
    else:
        ratios = sizes.new_tensor([number("ratio", ratio)], dtype=torch.float64)
    if len(ratios) not in (1, len(sizes)):
        raise BadValueError(f"ratio has {len(ratios)} values; expected 1, or {len(sizes)}")
    if len(wrong := ratios[~((ratios > 0) & (ratios <= 1))]):
        raise BadValueError(f"ratio is {float(wrong[0])}; expected a share above 0, and up to 1")
    exact = sizes * ratios
    # Rounded up, unless it is whole but for the rounding of the ratio, which may have been float32.
    is_whole = (exact - exact.round()).abs() <= exact * 2**-23
    return torch.where(is_whole, exact.round(), exact.ceil()).long()
