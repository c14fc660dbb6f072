"""Where a matrix has entries: a plan whose targets are the rows and whose sources the columns."""

from typing import Any

import torch
from torch import Tensor

from gnnreduce._base import checks
from gnnreduce._base.errors import BadIndexError, BadValueError
from gnnreduce._base.memo import remember
from gnnreduce._base.modes import is_eager
from gnnreduce._base.plan import Plan
from gnnreduce._core import (
    build_edges,
    check_range,
    group_ids,
    size_of,
    sort_entries,
    take,
    unbuilt_plan,
    uncached_plan,
)
from gnnreduce.sparse._structure import is_first_of_run

ROLE = "indices"


def checked_shape(shape: Any) -> tuple[int, int]:
    if not isinstance(shape, (tuple, list)) or len(shape) != 2:
        raise BadValueError(f"shape is {shape!r}; expected (rows, columns)")
    return checks.size("shape", shape[0]), checks.size("shape", shape[1])


def pattern(row: Tensor, col: Tensor, shape: Any, names: tuple[str, str] = ("row", "col")) -> Plan:
    """The plan of a checked copy of the coordinates. With no `shape`, the largest ones decide."""
    for name, ids in zip(names, (row, col), strict=True):
        checks.check_index(name, ids, row)
        if ids.dim() != 1 or ids.shape != row.shape:
            raise BadValueError(
                f"{name} has shape {tuple(ids.shape)}; expected one id for each of {row.numel()} "
                "entries"
            )
    # PyG's Index would send every later call through the dispatcher.
    row, col = (ids.as_tensor() if hasattr(ids, "as_tensor") else ids for ids in (row, col))
    rows, columns = (size_of(row), size_of(col)) if shape is None else checked_shape(shape)
    if not is_eager(row, col):
        return unbuilt_plan(row.clone(), col.clone(), rows, columns, ROLE)
    try:
        return build_edges(col, row, columns, rows, ROLE)
    except BadIndexError:
        check_range(row, rows, names[0])
        check_range(col, columns, names[1])
        raise


def coordinates(plan: Plan) -> tuple[Tensor, Tensor]:
    """New int64 tensors of the entries' rows and columns."""
    assert plan.source is not None
    row, col = (side.tensor.to(torch.int64, copy=True) for side in (plan.target, plan.source))
    return row, col


def compressed(plan: Plan) -> tuple[Tensor, Tensor | None]:
    """New int64 row pointers, and the entry at each position (None if that is the position)."""
    if plan.is_built:
        indptr, order = plan.built_target.grouped()
        return indptr.clone(), None if order is None else order.to(torch.int64, copy=True)
    return group_ids("row", plan.target.tensor, plan.num_targets)


def merged(row: Tensor, col: Tensor, shape: tuple[int, int]) -> tuple[Plan, Plan]:
    """The distinct coordinates in row-major order, and a plan from the given ones to them."""
    row, col, order = sort_entries(row, col, shape)
    is_first = is_first_of_run(row, col)
    firsts, place = is_first.nonzero().view(-1), is_first.cumsum(0) - 1
    if order is not None:
        place = torch.empty_like(place).scatter_(0, order.long(), place)
    return pattern(take(row, firsts), take(col, firsts), shape), uncached_plan(
        place, firsts.shape[0]
    )


def coalesced(plan: Plan) -> tuple[Plan, Plan]:
    """`merged` of a plan's own coordinates."""

    def build() -> tuple[Plan, Plan]:
        return merged(*coordinates(plan), (plan.num_targets, plan.num_sources))

    return remember(plan.memo, "coalesced", build) if plan.is_built and is_eager() else build()
