"""Gives a sheared cell other axes, which are short and span the same lattice.

The images that a search needs fill a box along the axes, which for a sheared cell is mostly empty.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

# A cell keeps its axes if its volume is at least this share of the product of its sides.
_SQUARE_ENOUGH = 0.25
# An axis that comes out this much shorter than any given one is the rounding of a singular cell.
_VANISHED = 1e-5
_MOST_STEPS = 1000


def squared_up(cells: Tensor, is_periodic: Tensor) -> tuple[Tensor, Tensor | None]:
    """The new cells, and unless all stay, the whole matrices that give them from the old."""
    sides = cells / cells.norm(dim=2, keepdim=True).clamp(min=1e-300)
    squared_volumes = (sides @ sides.mT + torch.diag_embed(~is_periodic)).det()
    sheared = (squared_volumes < _SQUARE_ENOUGH**2).nonzero()[:, 0].tolist()
    if not sheared:
        return cells, None
    changes = np.tile(np.eye(cells.shape[1]), (len(cells), 1, 1))
    for graph in sheared:
        axes = is_periodic[graph].numpy()
        changes[graph][np.ix_(axes, axes)] = _reduction(cells[graph].numpy()[axes])
    return torch.from_numpy(changes) @ cells, torch.from_numpy(changes)


def _reduction(given: np.ndarray) -> np.ndarray:
    """The change of basis of Lenstra, Lenstra and Lovász (1982); none for a singular cell."""
    unchanged, least = np.eye(len(given)), _VANISHED * np.linalg.norm(given, axis=1).min()
    change, k = unchanged.copy(), 1
    for _ in range(_MOST_STEPS):
        # Column i of `upper` is axis i, in coordinates that the axes before it span first.
        upper: Any = np.linalg.qr((change @ given).T, mode="r")
        if not np.linalg.norm(upper, axis=0).min() > least > 0:
            return unchanged
        if k >= len(given):
            return change
        for j in reversed(range(k)):
            steps = np.round(upper[j, k] / upper[j, j])
            upper[:, k] -= steps * upper[:, j]
            change[k] -= steps * change[j]
        if upper[k, k] ** 2 + upper[k - 1, k] ** 2 >= 0.75 * upper[k - 1, k - 1] ** 2:
            k += 1
        else:
            change[[k - 1, k]], k = change[[k, k - 1]], max(k - 1, 1)
    return unchanged
