"""Picks some graphs, or some rows, out of an array that holds them all end to end."""

import torch
from torch import Tensor


def ranges(starts: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The chosen ranges end to end, the range that each entry is from, and how far each moved."""
    sizes = sizes_of(starts, chosen)
    owner = torch.repeat_interleave(sizes)
    shift = starts.index_select(0, chosen) - (sizes.cumsum(0) - sizes)
    return (
        torch.arange(len(owner), device=owner.device) + shift.index_select(0, owner),
        owner,
        shift,
    )


def sizes_of(starts: Tensor, chosen: Tensor) -> Tensor:
    return starts[1:].index_select(0, chosen) - starts.index_select(0, chosen)


def starts_of(sizes: Tensor) -> Tensor:
    """Where ranges of these sizes start when they lie end to end, and where the last one ends."""
    return torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])
