"""Neighbours in periodic cells: atoms are moved into the cell, and search among their images.

Values of atoms and images have the axis first, so that torch's operations run along the atoms.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnreduce._backends import backend_for
from gnnreduce._backends.interface import Search
from gnnreduce._base.errors import BadTypeError, BadValueError
from gnnreduce._base.tensors import accumulator
from gnnreduce._neighbors.clouds import as_points, finite_peak, host_pointers, in_range, pointers_of
from gnnreduce._neighbors.search import checked_radius, squared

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
    graphs = None if len(cells) == 1 else batch.to(points.device, torch.int64)

    duals, points = _duals(cells, is_periodic), points.T.contiguous()
    fractions = _mapped(points, duals.mT, graphs)
    reach = r * duals.norm(dim=2) + 1e-6
    images = _images(fractions, _of_each(reach, graphs), _of_each(is_periodic, graphs), dtype)
    owners = None if graphs is None else graphs[images.atoms]
    places = _mapped(images.shifts, cells, owners).add_(_columns(points, images.atoms))
    places = torch.stack(places.unbind(), 1)
    if not (len(places) and r):
        return images.atoms.new_empty(2, 0), places.new_empty(0, len(points), dtype=dtype)

    scale, (places,) = in_range(finite_peak("pos", places), places)
    ptr = host_pointers("batch", ptr, len(images.own))
    sides = places, places.index_select(0, images.own), images.starts[ptr].cpu(), ptr
    limit = squared(r * _SHRINK * scale, places.dtype)
    job = Search(*sides, len(places), limit, images.own, False, 1)
    steps = torch.stack(images.shifts.to(accumulator(dtype)).unbind(), 1)
    edge_index, shifts = backend_for(places.device).search_images(job, images.atoms, steps)
    return edge_index, shifts.to(dtype)


def _columns(values: Tensor, ids: Tensor) -> Tensor:
    return values.gather(1, ids.expand(len(values), -1))


def _of_each(values: Tensor, graphs: Tensor | None) -> Tensor:
    """From graphs × axes, the values of each atom's graph."""
    return values.T if graphs is None else _columns(values.T, graphs)


def _mapped(vectors: Tensor, matrices: Tensor, graphs: Tensor | None) -> Tensor:
    """Each vector times its graph's matrix, rounded alike whatever else is in the batch."""
    out = torch.zeros_like(vectors)
    for coordinates, rows in zip(vectors, matrices.unbind(1), strict=True):
        out += coordinates * _of_each(rows, graphs)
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
            f"pbc has shape {tuple(flags.shape)}; expected 1 flag, {dims}, or {dims} a cell"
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
    # An atom's images count through its shifts, the last axis fastest.
    strides, sizes = torch.empty_like(counts), counts.new_ones(counts.shape[1])
    for axis in reversed(range(len(counts))):
        strides[axis], sizes = sizes, sizes * counts[axis]
    if not (total := float(sizes.sum())) <= _MOST_IMAGES:
        raise BadValueError(
            f"r reaches {total:.3g} images of the atoms; expected a cell that is not so much "
            "smaller than r, in the same unit"
        )
    if (farthest := finite_peak("pos", low)) > 1 / (4 * torch.finfo(dtype).eps):
        raise BadValueError(f"pos or r spans {farthest:.3g} cells, more than {dtype} can count")
    starts = torch.cat([sizes.new_zeros(1), sizes]).long().cumsum(0)
    own = starts[:-1] + ((-fractions.floor() - low) * strides).sum(0).long()
    atoms = torch.repeat_interleave(sizes.long(), output_size=int(total))
    rest = (torch.arange(len(atoms), device=atoms.device) - starts.gather(0, atoms)).to(low.dtype)
    shifts = _columns(low, atoms)
    for shift, stride in zip(shifts, _columns(strides, atoms), strict=True):
        shift += (digit := (rest / stride).floor_())
        rest -= digit * stride
    return _Images(atoms, shifts, starts, own)
