"""Neighbours in periodic cells: atoms are moved into the cell, and search among their images.

The images take one pass on the CPU, where a GPU would need some hundred launches.
"""

import math
from typing import Any

import torch
from torch import Tensor

from gnnreduce._backends import CPU, backend_for
from gnnreduce._backends.interface import Search
from gnnreduce._base.errors import BadTypeError, BadValueError
from gnnreduce._base.memory import check_fits
from gnnreduce._base.tensors import accumulator
from gnnreduce._neighbors.clouds import as_points, finite_peak, host_pointers, in_range, pointers_of
from gnnreduce._neighbors.estimate import PAIR_BYTES, check_result_fits
from gnnreduce._neighbors.lattices import squared_up
from gnnreduce._neighbors.search import checked_radius, squared

# A cell is flat if its volume is less than this share of the product of its sides.
_FLATTEST = 1e-6
# A lattice often has whole shells at exactly the radius. Rounding must not decide for each edge,
# or some would lack their reverse, so the radius gives way by more than rounding does.
_SHRINK = 1 - 2**-40
# Images reach this many cells farther than they must, which is more than their rounding.
_SLACK = 1e-6
# For an image's atom, position and shift in three dims, and its place in the search's tree.
_IMAGE_BYTES = 100
_UNITS = "check that cell, pos and r have the same unit"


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
    host = points.cpu().double()
    cells, is_periodic = _cells(cell, pbc, host)
    if batch is None and len(cells) != 1:
        raise BadValueError(f"cell or pbc is for {len(cells)} graphs, but batch is None")
    ptr = pointers_of("batch", batch, points, None if len(cells) == 1 else len(cells))
    ptr = host_pointers("batch", ptr, len(points))
    cells, changes = squared_up(cells, is_periodic)
    duals = _duals(cells, is_periodic)
    if not (len(points) and r):
        return points.new_empty(2, 0, dtype=torch.int64), points.new_empty(
            0, host.shape[1], dtype=dtype
        )

    reach = (r * duals.norm(dim=2) + _SLACK) * is_periodic
    lattice = [t.expand(len(ptr) - 1, *t.shape[1:]).contiguous() for t in (cells, duals, reach)]
    images = float(((1 + 2 * lattice[2]).prod(1) * ptr.diff()).sum())
    check_fits("r reaches about {} images of the atoms", images, _IMAGE_BYTES, host.device, _UNITS)
    most_shift = min(1 / (2 * torch.finfo(dtype).eps), 2**30)
    try:
        starts, own, atoms, places, shifts = CPU.images(host, ptr, lattice, most_shift)
    except ValueError as error:
        raise BadValueError(str(error)) from None
    if changes is not None:
        shifts = _along_given_axes(shifts, changes, starts[ptr], most_shift)
    scale, (places,) = in_range(finite_peak("pos", places), places)
    places, shifts = places.float() if pos.is_mps else places, shifts.to(accumulator(dtype))
    own, atoms, places, shifts = (each.to(pos.device) for each in (own, atoms, places, shifts))

    backend, limit = backend_for(pos.device), squared(r * _SHRINK * scale, places.dtype)
    sides = places, backend.gather(places, own, 0), starts[ptr], ptr
    job = Search(*sides, len(places), limit, own, False, 1)
    check_result_fits(job, PAIR_BYTES + shifts[0].nbytes, _UNITS)
    edge_index, shifts = backend.search_images(job, atoms, shifts)
    return edge_index, shifts.to(dtype)


def _along_given_axes(shifts: Tensor, changes: Tensor, ptr: Tensor, most: float) -> Tensor:
    """The images' shifts in the caller's cells, from those in the cells that were searched."""
    changes = changes.expand(len(ptr) - 1, -1, -1).repeat_interleave(ptr.diff(), 0)
    shifts = (shifts[:, :, None] * changes).sum(1)
    if not shifts.abs().max() < most:
        raise BadValueError("pos or r spans more cells than the dtype of cell can count")
    return shifts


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
    lengths = cells.norm(dim=2, keepdim=True).clamp(min=1e-300)
    sides = cells / lengths
    gram = sides @ sides.mT + torch.diag_embed(~is_periodic)
    if len(flat := (~(gram.det() > _FLATTEST**2)).nonzero()):
        graph = int(flat[0])
        raise BadValueError(
            f"cell is singular for graph {graph}: {cells[graph].tolist()}; expected independent "
            "vectors on the periodic axes"
        )
    return torch.linalg.solve(gram, sides) / lengths * is_periodic[..., None]
