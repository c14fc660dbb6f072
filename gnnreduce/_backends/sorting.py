"""Groups indices with torch's stable sort, for the composed and the CUDA backend."""

from math import prod

import torch
from torch import Tensor

from gnnreduce._backends.interface import Backend
from gnnreduce._base import plan as plans
from gnnreduce._base.plan import BuiltSide, Plan
from gnnreduce._base.tensors import resized


def group_by_sorting(ids: Tensor, size: int, is_sorted: bool) -> tuple[Tensor, Tensor | None]:
    """As `Backend.group`. An id of `size` sorts last and is in no row."""
    order = None
    if not is_sorted:
        ids, order = ids.sort(stable=True)
        order = order.to(ids.dtype)
    rows = torch.arange(size + 1, dtype=ids.dtype, device=ids.device)
    return torch.searchsorted(ids, rows), order


def scatter_by_sorting(backend: Backend, x: Tensor, index: Tensor, dim: int, size: int) -> Tensor:
    """As `Backend.scatter_elements`, with no atomics: each element of the result is a row."""
    if index.shape != x.shape:
        raise ValueError(f"expected an index of shape {tuple(x.shape)}, got {tuple(index.shape)}")
    shape = resized(x.shape, dim, size)
    batch, width, cells, edges = prod(shape[:dim]), prod(shape[dim + 1 :]), prod(shape), x.numel()
    dtype = torch.int64 if max(cells, edges) > plans.NARROW_LIMIT else torch.int32
    ids = index.reshape(batch, x.shape[dim], width)
    starts = torch.arange(batch, dtype=dtype, device=x.device).view(batch, 1, 1) * size
    keys = (starts + ids.to(dtype)) * width + torch.arange(width, dtype=dtype, device=x.device)
    keys = keys.masked_fill_(out_of_range(ids, size), cells).reshape(edges)
    plan = Plan(BuiltSide(keys, cells, edges, "index", False, backend))
    total = backend.aggregate(plan, x.reshape(edges), None, None, 0, ("sum",), "add", None)[0][0]
    # Autograd would not let the caller write to a view.
    return total.view(shape).detach()


def out_of_range(ids: Tensor, size: int) -> Tensor:
    return (ids < 0) | (ids > min(size - 1, torch.iinfo(ids.dtype).max))
