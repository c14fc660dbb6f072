"""Spline weighting, and its derivatives."""

from itertools import product
from typing import Any

import torch
from torch import Tensor

from gnnreduce._core.primitive import Primitive, Tensors
from gnnreduce._core.sides import check_range

# The numbers in a step's largest temporary, which then stays in a CPU's cache.
_STEP_NUMBERS = {"cpu": 2**18}


class SplineForm(Primitive):
    """The gradient of the sum of x[e, i] weight[index[e, s], i, o] basis[e, s] out[e, o] by the
    factor that is None. The weighting is one such, and so is each derivative of one."""

    name, has_plan = "spline_form", False
    tensors = "Tensor? x, Tensor? weight, Tensor? basis, Tensor? out, Tensor index"
    options = "int dim, SymInt kernels"

    def run(self, plan: None, *args: Any) -> Tensor:
        *tensors, dim, kernels = args
        result, index = self.fake(plan, *args).zero_(), tensors[-1]
        check_range(index, kernels, "weight_index")
        for at in product(*map(range, index.shape[:dim])) if index.numel() else ():
            _fill(result[at], *(None if t is None else t[at] for t in tensors))
        return result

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


def _fill(result: Tensor, x: Any, weight: Any, basis: Any, out: Any, index: Any) -> None:
    """Adds the missing factor's gradient to `result`.

    The edges in one cell of the kernel's grid share all their matrices, and take one product.
    """
    first, order = index[:, 0].int().sort(stable=True)
    counts = first.unique_consecutive(return_counts=True)[1]
    cells = index[order[counts.cumsum(0) - 1]]
    if not torch.equal(cells.repeat_interleave(counts, 0), index.index_select(0, order)):
        # These are not a spline's cells, so each term goes alone.
        for at in range(index.shape[1]):
            part, term = (
                (result[:, at, None], None) if basis is None else (result, basis[:, at, None])
            )
            _fill(part, x, weight, term, out, index[:, at, None])
        return

    terms, width = index.shape[1], (weight if x is None else x).shape[1]
    step = _STEP_NUMBERS.get(index.device.type, 2**24) // max(terms * width, 1) + 1
    with torch.autocast(index.device.type, enabled=False):
        for cell, edges in zip(cells, order.split(counts.tolist()), strict=True):
            for rows in edges.split(step):
                a, b, c = (None if t is None else t.index_select(0, rows) for t in (x, basis, out))
                _add_step(result, cell, rows, a, weight, b, c)


def _add_step(
    result: Tensor, cell: Tensor, rows: Tensor, x: Any, weight: Any, basis: Any, out: Any
) -> None:
    if weight is not None:
        matrix = weight.index_select(0, cell).flatten(0, 1)
    if x is None or basis is None:
        each = (out @ matrix.T).view(len(rows), len(cell), weight.shape[1])
        found = each.mul_(basis[..., None]).sum(1) if x is None else each.mul_(x[:, None]).sum(2)
        result.index_add_(0, rows, found)
        return
    scaled = (basis[..., None] * x[:, None]).flatten(1)
    if out is None:
        result.index_add_(0, rows, scaled @ matrix)
    else:
        sums = (scaled.T @ out).view(len(cell), *result.shape[1:])
        result.index_put_((cell,), sums, accumulate=True)
