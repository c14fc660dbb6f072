"""Neighbours in periodic cells: atoms are moved into the cell, and search among their images."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnreduce._backends import backend_for
from gnnreduce._base.errors import BadTypeError, BadValueError
from gnnreduce._neighbors.clouds import as_points, finite_peak, pointers_of
from gnnreduce._neighbors.search import checked_radius, search

# A cell is flat if its volume is less than this share of the product of its sides.
_FLATTEST = 1e-6
# A lattice often has whole shells at exactly the radius. Rounding must not decide for each edge,
# or some would lack their reverse, so the radius gives way by more than rounding does.
_SHRINK = 1 - 2**-40
_MOST_IMAGES = 2**31 - 2


class _Images(NamedTuple):
    atoms: Tensor  # of each image, in ascending order
    shifts: Tensor  # of each image
    starts: Tensor  # pointers to each atom's images
    own: Tensor  # each atom's image within the cell


def shift_dtype(pos: Tensor, cell: Any) -> torch.dtype:
    """The one that `shifts @ cell` needs."""
    for values in cell, pos:
        if isinstance(values, Tensor) and values.is_floating_point():
            return values.dtype
    return torch.get_default_dtype()


def periodic_pairs(pos: Tensor, r: Any, cell: Any, pbc: Any, batch: Any) -> tuple[Tensor, Tensor]:
    points, dtype, r = as_points("pos", pos), shift_dtype(pos, cell), checked_radius(r)
    finite_peak("pos", points)
    if math.isinf(r):
        raise BadValueError("r is inf; expected a finite radius")
    points = points if points.is_mps else points.double()
    cells, is_periodic = _cells(cell, pbc, points)
    if batch is None and len(cells) != 1:
        raise BadValueError(f"cell or pbc is for {len(cells)} graphs, but batch is None")
    ptr = pointers_of("batch", batch, points, None if len(cells) == 1 else len(cells))
    graphs = None if len(cells) == 1 else batch.to(points.device)

    duals = _duals(cells, is_periodic)
    fractions = _mapped(points, duals.mT, graphs)
    reach = r * duals.norm(dim=2) + 1e-6
    if graphs is not None:
        reach, is_periodic = reach[graphs], is_periodic[graphs]
    images = _images(fractions, reach, is_periodic, dtype)
    owners = None if graphs is None else graphs[images.atoms]
    places = _mapped(images.shifts, cells, owners).add_(points.index_select(0, images.atoms))
    ptr_images = None if ptr is None else images.starts[ptr.to(points.device)]
    edge_index = search(
        *(places, places.index_select(0, images.own), ptr_images, ptr, len(places), r * _SHRINK),
        skips_own=True,
        own=images.own,
        query_row=1,
    )

    gather, steps = backend_for(points.device).gather, images.shifts.to(dtype)
    shifts, home = gather(steps, edge_index[0], 0), steps[images.own]
    if home.any():
        shifts -= gather(home, edge_index[1], 0)
    edge_index[0] = gather(images.atoms.int(), edge_index[0], 0)
    return edge_index, shifts


def _mapped(rows: Tensor, matrices: Tensor, graphs: Tensor | None) -> Tensor:
    """Each row times its graph's matrix, with the same rounding whatever else is in the batch."""
    out = torch.zeros_like(rows)
    for column, vectors in zip(rows.T, matrices.unbind(1), strict=True):
        out += column[:, None] * (vectors if graphs is None else vectors.index_select(0, graphs))
    return out


def _cells(cell: Any, pbc: Any, points: Tensor) -> tuple[Tensor, Tensor]:
    """Graphs × axes × dims, with zeros on the axes that do not repeat; and which do."""
    dims = points.shape[1]
    cells, flags = _numbers("cell", cell, points), _numbers("pbc", pbc, points) != 0
    # PyG's batches join the graphs' rows.
    rows = cells.shape[-2] if cells.dim() in (2, 3) and cells.shape[-1] == dims else -1
    if not (rows == dims or (cells.dim() == 2 and rows > 0 and rows % dims == 0)):
        raise BadValueError(
            f"cell has shape {tuple(cells.shape)}; expected ({dims}, {dims}), or one such matrix "
            "for each graph"
        )
    cells = cells.reshape(-1, dims, dims)
    flags = flags.expand(dims) if flags.dim() == 0 else flags
    count = flags.numel() // dims
    if flags.shape not in ((count * dims,), (count, dims)) or len({1, count, len(cells)}) > 2:
        raise BadValueError(
            f"pbc has shape {tuple(flags.shape)}; expected one flag, {dims}, or {dims} for each cell"
        )
    finite_peak("cell", cells.flatten(0, 1))
    cells, flags = torch.broadcast_tensors(cells, flags.reshape(-1, dims, 1))
    return cells * flags, flags[..., 0]


def _numbers(name: str, value: Any, like: Tensor) -> Tensor:
    try:
        return torch.as_tensor(value, dtype=like.dtype, device=like.device).detach()
    except (TypeError, ValueError):
        raise BadTypeError(f"{name} is {value!r:.60}; expected numbers") from None


def _duals(cells: Tensor, is_periodic: Tensor) -> Tensor:
    """For each periodic axis, the vector whose product with a position counts cells along it."""
    sides = cells.cpu().double()
    lengths = sides.norm(dim=2, keepdim=True).clamp(min=1e-300)
    sides = sides / lengths
    gram = sides @ sides.mT + torch.diag_embed(~is_periodic.cpu())
    if len(flat := (~(gram.det() > _FLATTEST**2)).nonzero()):
        graph = int(flat[0])
        raise BadValueError(
            f"cell is singular for graph {graph}: {cells[graph].tolist()}; expected independent "
            "vectors on the periodic axes"
        )
    return (torch.linalg.solve(gram, sides) / lengths).to(cells) * is_periodic[..., None]


def _images(fractions: Tensor, reach: Tensor, is_periodic: Tensor, dtype: torch.dtype) -> _Images:
    """Every image within `reach` cells of the cell, on each axis."""
    low = (-reach - fractions).ceil_() * is_periodic
    counts = (1 + reach - fractions).floor_() * is_periodic - low + 1
    if not (total := float(counts.prod(1).sum())) <= _MOST_IMAGES:
        raise BadValueError(
            f"r reaches {total:.3g} images of the atoms; expected a cell that is not so much "
            "smaller than r, in the same unit"
        )
    if (farthest := finite_peak("pos", low)) > 1 / (4 * torch.finfo(dtype).eps):
        raise BadValueError(f"pos or r spans {farthest:.3g} cells, more than {dtype} can count")
    sizes = counts.prod(1).long()
    starts = torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])
    # An atom's images count through its shifts, the last axis fastest.
    strides = counts.flip(1).cumprod(1).flip(1) / counts
    own = starts[:-1] + ((-fractions.floor() - low) * strides).sum(1).long()
    atoms = torch.repeat_interleave(sizes, output_size=int(total))
    number = torch.arange(len(atoms), device=atoms.device) - starts.index_select(0, atoms)
    low, counts, strides = (values.index_select(0, atoms) for values in (low, counts, strides))
    digits = (number[:, None] / strides).floor_()
    return _Images(atoms, low + digits - (digits / counts).floor_() * counts, starts, own)
