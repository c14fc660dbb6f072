"""Takes some rows of a matrix that is given as its pattern and its values."""

import torch
from torch import Tensor

from gnnreduce._base import checks
from gnnreduce._base.errors import BadValueError
from gnnreduce._base.plan import Plan
from gnnreduce._core import counts, take
from gnnreduce._sampling import EVERY_EDGE, Kind, Relation, draw, new_seed
from gnnreduce.sparse._algebra import Entries
from gnnreduce.sparse._pattern import compressed, coordinates, pattern
from gnnreduce.sparse._structure import checked_ids, select_rows


def rows_of(plan: Plan, val: Tensor, index: Tensor) -> Entries:
    ids = checked_ids("index", index, plan.num_targets, val)
    indptr, order = _grouped(plan)
    _, row, positions = select_rows(indptr, ids)
    return _entries_at(plan, val, row, positions if order is None else take(order, positions), ids)


def sampled(
    plan: Plan, val: Tensor, fanout: int, ids: Tensor | None, replace: bool, bias: bool
) -> Entries:
    if (fanout := checks.integer("fanout", fanout)) < EVERY_EDGE:
        raise BadValueError(f"fanout is {fanout}; expected -1 or more")
    if ids is None:
        ids = torch.arange(plan.num_targets, device=val.device)
    ids = checked_ids("ids", ids, plan.num_targets, val)
    indptr, order = _grouped(plan)
    col = plan.grouped_sources() if plan.is_built else take(plan.ends()[0], order)  # type: ignore[arg-type]
    assert col is not None
    weight = None if not bias else val.detach() if order is None else take(val.detach(), order)
    relation = Relation(1, 0, indptr, col, [fanout], weight=weight)
    _, (edges,) = draw([Kind(ids), Kind()], [relation], new_seed(), replace=bool(replace))
    row, positions = edges.edge_index[1].to(val.device), edges.positions.to(val.device)
    return _entries_at(plan, val, row, positions if order is None else take(order, positions), ids)


def compacted(plan: Plan, leading: Tensor | None) -> tuple[Plan, Tensor]:
    """The pattern without its empty rows, but for the leading ones; and the old id of each row."""
    row, col = coordinates(plan)
    leading = row[:0] if leading is None else leading
    leading = checked_ids("leading_indices", leading, plan.num_targets, row)
    if len(leading.unique()) != len(leading):
        raise BadValueError("leading_indices repeats an id; expected each at most once")
    others = (counts(plan) > 0).index_fill_(0, leading, False).nonzero().view(-1)
    ids = torch.cat([leading, others])
    numbers = row.new_empty(plan.num_targets)
    numbers[ids] = torch.arange(len(ids), device=ids.device)
    return pattern(take(numbers, row), col, (len(ids), plan.num_sources)), ids


def _grouped(plan: Plan) -> tuple[Tensor, Tensor | None]:
    return plan.built_target.grouped() if plan.is_built else compressed(plan)


def _entries_at(plan: Plan, val: Tensor, row: Tensor, positions: Tensor, ids: Tensor) -> Entries:
    col = take(plan.ends()[0], positions)
    return pattern(row, col, (len(ids), plan.num_sources)), take(val, positions)
