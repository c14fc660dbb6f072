"""Spline weighting, and its derivatives."""

from functools import reduce
from typing import Any

import torch
from torch import Tensor

from gnnreduce._backends import backend_for
from gnnreduce._core.planning.plans import uncached_plan
from gnnreduce._core.planning.sides import check_range
from gnnreduce._core.primitives.sums import segment_sum
from gnnreduce._core.registration.primitive import Primitive, Tensors

# The numbers in a step's largest temporary, which then stays in a CPU's cache.
_STEP_NUMBERS = {"cpu": 2**18}
_MOST_TILE_EDGES = 256


class SplineForm(Primitive):
    """The gradient of the sum of x[e, i] weight[index[e, s], i, o] basis[e, s] out[e, o] by the
    factor that is None. The weighting is one such, and so is each derivative of one."""

    name, has_plan = "spline_form", False
    tensors = "Tensor? x, Tensor? weight, Tensor? basis, Tensor? out, Tensor index"
    options = "int dim, SymInt kernels"

    def run(self, plan: None, *args: Any) -> Tensor:
        *tensors, dim, kernels = args
        index = tensors[-1]
        check_range(index, kernels, "weight_index")
        if not all(each is None or each.numel() for each in tensors):
            return self.fake(plan, *args).zero_()
        if dim == 0:
            with torch.autocast(index.device.type, enabled=False):
                return _missing(kernels, *tensors)
        examples = ([None if t is None else t[i] for t in tensors] for i in range(len(index)))
        return torch.stack([self.run(plan, *each, dim - 1, kernels) for each in examples])

    def fake(self, plan: None, *args: Any) -> Tensor:
        x, weight, basis, out, index, dim, kernels = args
        if weight is None:
            return x.new_empty(*index.shape[:dim], kernels, x.shape[-1], out.shape[-1])
        last = index if basis is None else weight.mT if x is None else weight
        return weight.new_empty(*index.shape[:-1], last.shape[-1])

    def save(self, tensors: Any, options: Any, needs: Any, result: Any) -> Tensors:
        return tensors

    def backward(self, plan: None, saved: Any, options: Any, needs: Any, *grads: Any) -> Tensors:
        full = [grads[0] if each is None else each for each in saved]
        return [
            self(None, *full[:at], None, *full[at + 1 :], *options) if is_needed else None
            for at, is_needed in enumerate(needs)
        ]

    def jvp(self, plan: None, saved: Any, options: Any, *tangents: Any) -> Any:
        return sum(
            self(None, *saved[:at], tangent, *saved[at + 1 :], *options)
            for at, tangent in enumerate(tangents[:4])
            if tangent is not None
        )


SPLINE_FORM = SplineForm()


def weighted(x: Tensor, weight: Tensor, basis: Tensor, index: Tensor) -> Tensor:
    return SPLINE_FORM(None, x, weight, basis, None, index, 0, weight.shape[0])


def _missing(kernels: int, x: Any, weight: Any, basis: Any, out: Any, index: Any) -> Tensor:
    """The edges in one cell of the kernel's grid share all their matrices. So each cell is cut into
    tiles, the last filled up with zeros, and a tile takes one product."""
    (edges, terms), gather = index.shape, backend_for(index.device).gather
    first, order = index[:, 0].int().sort(stable=True)
    counts = first.unique_consecutive(return_counts=True)[1]
    cells = index[order[counts.cumsum(0) - 1]]
    if not torch.equal(cells.repeat_interleave(counts, 0), gather(index, order, 0)):
        # These are not a spline's cells, so each term goes alone.
        pairs = zip(
            [None] * terms if basis is None else basis.split(1, 1), index.split(1, 1), strict=True
        )
        alone = (_missing(kernels, x, weight, term, out, ids) for term, ids in pairs)
        return torch.cat([*alone], 1) if basis is None else reduce(torch.add, alone)

    height = min(edges // (2 * len(cells)) + 1, _MOST_TILE_EDGES)
    spare = -counts % height
    places = (spare.cumsum(0) - spare).repeat_interleave(counts)
    places += torch.arange(edges, device=index.device)
    cells = cells.repeat_interleave((counts + spare) // height, 0)
    tiles = (
        order.new_full((len(cells) * height,), -1).index_copy_(0, places, order).view(-1, height)
    )

    ins, outs = (x.shape[1], out.shape[1]) if weight is None else weight.shape[1:]
    # A step of the weights' gradient also passes over all of them.
    numbers = max(
        _STEP_NUMBERS.get(index.device.type, 2**24), kernels * ins * outs * (weight is None)
    )
    step = numbers // (terms * ins * max(height, outs) + 1) + 1

    def product(rows: Tensor, ids: Tensor) -> Tensor:
        a, b, c = (None if t is None else gather(t, rows.flatten(), 0) for t in (x, basis, out))
        return _product(kernels, len(rows), a, weight, b, c, ids.flatten())

    parts = map(product, tiles.split(step), cells.split(step))
    if weight is None:
        return reduce(Tensor.add_, parts)
    return gather(torch.cat([*parts]), torch.empty_like(places).index_copy_(0, order, places), 0)


def _product(
    kernels: int, tiles: int, x: Any, weight: Any, basis: Any, out: Any, ids: Tensor
) -> Tensor:
    """The missing factor of some whole tiles, whose matrices are `ids`."""
    if weight is not None:
        matrices = weight.index_select(0, ids).view(tiles, -1, weight.shape[2])
    if x is None or basis is None:
        each = (out.unflatten(0, (tiles, -1)) @ matrices.mT).view(len(out), -1, weight.shape[1])
        return each.mul_(basis[..., None]).sum(1) if x is None else each.mul_(x[:, None]).sum(2)
    scaled = (basis[..., None] * x[:, None]).view(tiles, len(x) // tiles, -1)
    if out is None:
        return (scaled @ matrices).flatten(0, 1)
    sums = (scaled.mT @ out.unflatten(0, (tiles, -1))).view(len(ids), x.shape[1], -1)
    return segment_sum(uncached_plan(ids, kernels), sums)
