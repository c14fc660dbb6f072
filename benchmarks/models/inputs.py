"""Generated inputs. A seed gives the same values in every dtype, so errors can be compared."""

from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor


def floats(values: np.ndarray) -> Tensor:
    """The values in the default dtype, rounded so that float32 holds them exactly."""
    return torch.from_numpy(values).float().to(torch.get_default_dtype())


def features(rng: Generator, *shape: int) -> Tensor:
    return floats(rng.standard_normal(shape, dtype=np.float32))


def owners(sizes: np.ndarray) -> Tensor:
    return torch.from_numpy(np.repeat(np.arange(len(sizes)), sizes))


def lattice(side: int, dimensions: int) -> np.ndarray:
    return np.indices((side,) * dimensions, dtype=float).reshape(dimensions, -1).T


def molecules(rng: Generator, count: int, atoms: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor]:
    """Atomic numbers, positions and batch. Atoms fill a shaken slab, a bond's length apart."""
    sizes = rng.integers(*atoms, count, endpoint=True)
    slab = np.indices((5, 4, 2)).reshape(3, -1).T * 1.5
    positions = np.concatenate([rng.permutation(slab)[:size] for size in sizes])
    positions += rng.uniform(-0.2, 0.2, positions.shape)
    numbers = rng.choice([1, 6, 7, 8], len(positions), p=[0.5, 0.3, 0.1, 0.1])
    return torch.from_numpy(numbers), floats(positions), owners(sizes)


def skeleton(rng: Generator, atoms: int) -> Tensor:
    """The bonds of a branched chain that starts with a ring. Each is followed by its reverse."""
    pairs = [(0, 5), *((k, k - 1 - (k > 6 and rng.random() < 0.3)) for k in range(1, atoms))]
    return torch.tensor([edge for a, b in pairs for edge in ((a, b), (b, a))]).T.contiguous()


def oxide(rng: Generator) -> Any:
    """A periodic cell of lithium, iron and oxygen as ASE's `Atoms`, with 24 to 32 atoms."""
    from ase import Atoms

    shape, count = np.array([4, 3, 3]), rng.integers(24, 33)
    sites = rng.permutation(np.indices(shape).reshape(3, -1).T)[:count]
    positions = 2.2 * sites + rng.uniform(0, 0.3, sites.shape)
    numbers = rng.choice([3, 8, 26], count, p=[0.25, 0.5, 0.25])
    return Atoms(numbers, floats(positions).numpy(), cell=2.2 * shape, pbc=True)


def grid_edges(side: int, steps: list[tuple[int, int]]) -> Tensor:
    """Joins each point of a square grid, both ways, to those that are one of `steps` away."""
    points = lattice(side, 2).astype(np.int64)
    sources = np.tile(points, (len(steps), 1))
    targets = sources + np.repeat(steps, len(points), 0)
    inside = ((targets >= 0) & (targets < side)).all(1)
    edges = torch.from_numpy(np.stack([sources[inside], targets[inside]]) @ [side, 1])
    return torch.cat([edges, edges.flip(0)], 1).unique(dim=1)
