"""Reductions and products of a matrix that is given as its pattern and its values."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnreduce._base import checks
from gnnreduce._base.checks import check_row_count, check_rows
from gnnreduce._base.errors import BadIndexError, BadValueError
from gnnreduce._base.plan import Plan
from gnnreduce._base.tensors import along, common_dtype, pad_like
from gnnreduce._core import (
    counts,
    dot,
    gather,
    group_ids,
    message_operands,
    one_group,
    pointers_to_ids,
    reduce_one,
    segment_sum,
    sparse_product,
    take,
    uncached_plan,
)
from gnnreduce.sparse._pattern import coordinates, merged, pattern

Entries = tuple[Plan, Tensor]

_REDUCTIONS = {"sum": "sum", "smax": "max", "smin": "min", "smean": "mean", "sprod": "mul"}


def along_dim(plan: Plan, dim: Any) -> Plan:
    """Groups the entries that a reduction over `dim` joins."""
    if checks.integer("dim", dim) not in (0, 1, -1, -2):
        raise BadIndexError(f"dim is {dim}; expected 0 or 1")
    return plan.by_target() if dim % 2 else plan.by_source()


def reduce(plan: Plan, val: Tensor, dim: int | None, rtype: str) -> Tensor:
    checks.check_choice("rtype", rtype, _REDUCTIONS)
    groups = one_group(val) if dim is None else along_dim(plan, dim)
    if dim is None and rtype in ("sum", "sprod") and not val.is_floating_point():
        val = val.long()  # As in torch.sum, and so in DGL.
    if rtype == "smean" and not val.is_floating_point():
        val = val.to(torch.get_default_dtype())
    result = reduce_one(groups, val, 0, _REDUCTIONS[rtype])
    if rtype == "sprod":
        result = result.masked_fill(along(counts(groups) == 0, val.dim(), 0), 0)
    return result[0] if dim is None else result


def times_dense(plan: Plan, val: Tensor, x: Tensor) -> Tensor:
    check_rows("X", x, val)
    check_row_count("X", x, plan.num_sources, "column of A")
    if val.dim() == 1:
        x, weight, _ = message_operands(plan, x, val, None, "add")
        return segment_sum(plan, x, 0, weight)
    if val.dim() != 2 or x.dim() != 3 or x.shape[2] != val.shape[1]:
        raise BadValueError(
            f"X has shape {tuple(x.shape)} and A has values of shape {tuple(val.shape)}; expected "
            "(columns, width, D) for values of (nnz, D)"
        )
    x = x.transpose(1, 2).to(common_dtype(x, val))
    return segment_sum(plan, x, 0, val).transpose(1, 2).contiguous()


def times_sparse(left: Entries, right: Entries) -> Entries:
    (a, a_val), (b, b_val) = left, right
    (row, inner), (b_row, col) = coordinates(a), coordinates(b)
    rows, (row,), row_count = _renumbered(a.num_targets, row)
    _, (inner, b_row), inner_count = _renumbered(a.num_sources, inner, b_row)
    factors = _by_rows(row, inner, a_val, row_count), _by_rows(b_row, col, b_val, inner_count)
    indptr, col, val = sparse_product(*factors, b.num_sources)
    assert val is not None
    row = pointers_to_ids("indptr", indptr, len(col))
    return pattern(row if rows is None else rows[row], col, (a.num_targets, b.num_sources)), val


def _renumbered(size: int, *ids: Tensor) -> tuple[Tensor | None, Sequence[Tensor], int]:
    """If there are too many ids to have a pointer each: those in use, the places of the given ones
    among them, and their number."""
    lengths = [len(each) for each in ids]
    if size <= 4 * sum(lengths) + 2**16:
        return None, ids, size
    used, places = torch.cat(ids).unique(return_inverse=True)
    return used, places.split(lengths), len(used)


def _by_rows(row: Tensor, col: Tensor, val: Tensor, rows: int) -> tuple[Tensor, Tensor, Tensor]:
    indptr, order = group_ids("row", row, rows)
    return indptr, take(col, order), take(val, order)


def along_vector(plan: Plan, val: Tensor, v: Tensor) -> Tensor:
    """A row or a column vector's element at each entry, shaped to broadcast with the values."""
    checks.check_tensor("v", v, val)
    if v.shape in ((plan.num_sources,), (1, plan.num_sources)):
        plan = plan.by_source()
    elif v.shape != (plan.num_targets, 1):
        raise BadValueError(
            f"v has shape {tuple(v.shape)}; expected ({plan.num_sources},), (1, "
            f"{plan.num_sources}) or ({plan.num_targets}, 1)"
        )
    return pad_like(gather(plan, v.reshape(-1)), val)


def sampled_product(plan: Plan, val: Tensor, x1: Tensor, x2: Tensor) -> Tensor:
    check_rows("X1", x1, val)
    check_rows("X2", x2, val)
    given = f"X1 has shape {tuple(x1.shape)} and X2 {tuple(x2.shape)}"
    x1, x2 = x1[:, None] if x1.dim() == 1 else x1, x2[None] if x2.dim() == 1 else x2
    rows, inner, *batch = x1.shape
    if rows != plan.num_targets or x2.shape != (inner, plan.num_sources, *batch) or len(batch) > 1:
        raise BadValueError(
            f"{given}; expected ({plan.num_targets}, M) and (M, {plan.num_sources}), with at most "
            "one more axis, the same on both"
        )
    if batch and val.dim() > 1 and val.shape[1:] != tuple(batch):
        raise BadValueError(f"{given}; expected a last axis like A's values, {tuple(val.shape)}")
    dtype = common_dtype(x1, x2)
    dots = dot(plan, x2.movedim(0, -1).to(dtype), x1.movedim(1, -1).to(dtype), 0, len(batch))
    return pad_like(dots.to(dtype), val) * pad_like(val, dots)


def overlaid(left: Entries, right: Entries) -> tuple[Plan, Plan, Plan]:
    """The union of two patterns, and for each a plan that groups its entries by their places."""
    (a, _), (b, _) = left, right
    row, col = (torch.cat(pair) for pair in zip(coordinates(a), coordinates(b), strict=True))
    union, places = merged(row, col, (a.num_targets, a.num_sources))
    in_a, in_b = places.target.tensor.split([a.num_edges, b.num_edges])
    return union, uncached_plan(in_a, union.num_edges), uncached_plan(in_b, union.num_edges)
