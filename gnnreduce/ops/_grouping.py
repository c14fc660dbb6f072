"""Brings an index or pointer of any shape down to one plan along one axis."""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor

from gnnreduce._base.errors import BadValueError
from gnnreduce._base.plan import Plan
from gnnreduce._core.planning.plans import (
    at_least,
    in_range,
    index_plan,
    pointer_plan,
    raw_index_plan,
    size_of,
)


class Grouping:
    """Groups the entries along `dim` in the same way for every position on the other axes."""

    def __init__(self, plan: Plan, dim: int) -> None:
        self.plan = plan
        self.dim = dim  # of the folded tensors
        self.size = plan.num_targets
        self.entries = plan.num_edges
        self.axes = 0  # that folding takes away

    def fold_entries(self, tensor: Tensor) -> Tensor:
        return tensor

    def fold_groups(self, tensor: Tensor) -> Tensor:
        return tensor

    def unfold_entries(self, tensor: Tensor) -> Tensor:
        return tensor

    def unfold_groups(self, tensor: Tensor) -> Tensor:
        return tensor

    def unfold_arg(self, arg: Tensor) -> Tensor:
        return arg


class ByElement(Grouping):
    """An id for each element, and no plan."""

    def __init__(self, index: Tensor, dim: int, size: int) -> None:
        self.index, self.dim, self.size = index, dim, size


class _Stacked(Grouping):
    """A grouping that differs along the first `axes` axes, once `dim` is moved to follow them.

    Those batches are laid end to end, each with its own run of groups. Pointers need not reach a
    batch's end, so there a spare group takes the entries from one batch's last to the next's first.
    """

    def __init__(
        self, plan: Plan, batch: Sequence[int], dim: int, entries: int, size: int, spare: int
    ) -> None:
        super().__init__(plan, 0)
        self.batch, self.axes, self.user_dim = tuple(batch), len(batch), dim
        self.entries, self.size, self.spare = entries, size, spare

    def fold_entries(self, tensor: Tensor) -> Tensor:
        return tensor.movedim(self.user_dim, self.axes).flatten(0, self.axes)

    def fold_groups(self, tensor: Tensor) -> Tensor:
        if self.spare:
            shape = *self.batch, 1, *tensor.shape[self.axes + 1 :]
            tensor = torch.cat([tensor, tensor.new_zeros(shape)], self.axes)
        return self.fold_entries(tensor)

    def unfold_entries(self, tensor: Tensor) -> Tensor:
        return self._unfold(tensor, self.entries, 0)

    def unfold_groups(self, tensor: Tensor) -> Tensor:
        return self._unfold(tensor, self.size, self.spare)

    def unfold_arg(self, arg: Tensor) -> Tensor:
        within = arg % at_least(self.entries, 1)
        return self.unfold_groups(within.masked_fill(arg == self.plan.num_edges, self.entries))

    def _unfold(self, tensor: Tensor, rows: int, spare: int) -> Tensor:
        tensor = tensor.view(*self.batch, rows + spare, *tensor.shape[1:])
        if spare:
            tensor = tensor.narrow(self.axes, 0, rows)
        return tensor.movedim(self.axes, self.user_dim).contiguous()


def align(index: Tensor, shape: Sequence[int], dim: int, name: str = "index") -> Tensor:
    """An index broadcast to `shape`: a 1-D one lies along `dim`, any other starts at axis 0."""
    lead = dim if index.dim() == 1 else 0
    aligned = (1,) * lead + tuple(index.shape) + (1,) * (len(shape) - lead - index.dim())
    if len(aligned) != len(shape) or any(
        have != want and have != 1 for have, want in zip(aligned, shape, strict=True)
    ):
        raise BadValueError(
            f"{name} has shape {tuple(index.shape)}; expected one that broadcasts to "
            f"{tuple(shape)}, from src, with its entries at dim {dim}"
        )
    if torch.compiler.is_exporting() or torch.jit.is_tracing():
        index = index.contiguous()  # Nothing guards the strides of a saved program's inputs.
    return index.view(aligned).expand(tuple(shape))


def varying_axes(index: Tensor, dim: int) -> list[int]:
    """The axes but `dim` along which an aligned index may differ."""
    return [
        axis
        for axis in range(index.dim())
        if axis != dim and (index.shape[axis] == 0 or not _repeats(index, axis))
    ]


def _repeats(index: Tensor, axis: int) -> bool:
    return index.shape[axis] == 1 or index.stride(axis) == 0


def by_index(
    index: Tensor,
    shape: Sequence[int],
    dim: int,
    size: int | None,
    role: str,
    only_for: str | None = None,
) -> Grouping:
    """Groups a tensor of `shape` along `dim` by an index that `align` accepts.

    A grouping that is `only_for` one "sum" or one "gather" may be left unsorted.
    """
    plan_for = index_plan if only_for is None else raw_index_plan
    if index.dim() == 1 and index.shape[0] == shape[dim]:
        return Grouping(plan_for(index, size, role), dim)
    aligned = align(index, shape, dim)
    varying = varying_axes(aligned, dim)
    if not varying:
        return Grouping(plan_for(_line(aligned, dim), size, role), dim)
    size = size_of(index) if size is None else size
    # With no width left to vectorise over, there is nothing to gain from a plan.
    if only_for == "sum" and (varying[-1] > dim or dim == len(shape) - 1):
        return ByElement(aligned, dim, size)
    # Trailing axes along which the index repeats stay behind as the width.
    last = max(varying[-1], dim)
    own = aligned[(slice(None),) * (last + 1) + (0,) * (len(shape) - last - 1)]
    own = in_range(own, size, role).movedim(dim, last)
    batch = own.shape[:-1]
    plan = index_plan(_end_to_end(own, size), prod(batch) * size, role)
    return _Stacked(plan, batch, dim, shape[dim], size, 0)


def by_pointer(indptr: Tensor, batch: Sequence[int], entries: int, role: str) -> Grouping:
    """Groups `entries` entries along the axis after `batch` by pointers along their last axis."""
    dim = len(batch)
    if indptr.shape[-1] == 0:
        indptr = indptr.new_zeros(*indptr.shape[:-1], 1)
    if dim == 0:
        return Grouping(pointer_plan(indptr, entries, role), 0)
    indptr = align(indptr, (*batch, indptr.shape[-1]), dim, role)
    if not varying_axes(indptr, dim):
        return Grouping(pointer_plan(_line(indptr, dim), entries, role), dim)
    flat = _end_to_end(in_range(indptr, entries + 1, role), entries)
    everything = prod(batch) * entries
    plan = pointer_plan(torch.cat([flat, flat.new_full((1,), everything)]), everything, role)
    return _Stacked(plan, batch, dim, entries, indptr.shape[-1] - 1, 1)


def _line(index: Tensor, dim: int) -> Tensor:
    return index[(0,) * dim + (slice(None),) + (0,) * (index.dim() - dim - 1)]


def _end_to_end(ids: Tensor, step: int) -> Tensor:
    batch = ids.shape[:-1]
    starts = torch.arange(prod(batch), device=ids.device) * step
    return (ids + starts.view(*batch, 1)).reshape(-1)
