"""Moves work from the edges to the nodes, where torch does it once for each node."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gnnreduce._base.plan import BuiltSide, Plan
from gnnreduce._core import counts
from gnnreduce._fusion.program import Goal
from gnnreduce._fusion.values import Value, joined, repeated

# A narrower difference is of coordinates, and is best taken before anything is rounded.
_NARROWEST_DIFFERENCE = 16


def as_matrix(tensor: Tensor, rows: int) -> Tensor:
    return tensor if tensor.dim() == 2 and tensor.shape[0] == rows else tensor.reshape(rows, -1)


def as_weighted(value: Value) -> tuple[Value, Tensor | None]:
    """Rows, and any given weight for each edge and head, whose product this value is."""
    for rows, factor in (value.args, value.args[::-1]) if value.op == "mul" else ():
        if factor.op == "repeat" and factor.numbers[2] == 1 and factor.args[0].op == "edge":
            return rows, factor.args[0].tensor
    return value, None


def shared(row: Tensor) -> Value:
    return Value("shared", row.numel(), tensor=as_matrix(row, 1))


def on_nodes(table: Tensor, side: BuiltSide) -> Value:
    table = as_matrix(table, side.size)
    return Value("node", table.shape[1], tensor=table, side=side)


def _has_few_nodes(side: BuiltSide) -> bool:
    return 3 * side.size <= 2 * side.edges


def _is_worth_moving(value: Value) -> bool:
    if value.op in ("add", "sub") and value.width >= _NARROWEST_DIFFERENCE:
        return all(arg.op == "node" and _is_worth_moving(arg) for arg in value.args)
    return value.op == "node" and _has_few_nodes(value.side)


def is_looked_through(value: Value) -> bool:
    """Whether what reads this value may have been made from its parts instead."""
    return not value.args or value.op == "cat" or _is_worth_moving(value)


def _read_rows(value: Value) -> Tensor:
    """A copy of the rows that some edge reads, and zeros: any other row may hold NaN."""
    is_unread = counts(Plan(value.side)) == 0
    return value.tensor.masked_fill(is_unread[:, None], 0)


def linear(value: Value, groups: int, weight: Tensor, bias: Tensor | None) -> Value:
    """Each group of `value` times `weight.T`, plus the bias. Gathered parts are mapped first."""
    is_split = value.op == "cat" and value.numbers == (groups,)
    parts = value.args if is_split and any(map(_is_worth_moving, value.args)) else (value,)
    blocks = weight.split([part.width // groups for part in parts], 1) if parts[1:] else [weight]
    moved: dict[Value, Tensor] = {}
    left, left_blocks = [], []
    for part, block in zip(parts, blocks, strict=True):
        if not _is_worth_moving(part):
            left.append(part)
            left_blocks.append(block)
            continue
        for at, leaf in enumerate(part.args or (part,)):
            signed = -block if at and part.op == "sub" else block
            moved[leaf] = moved[leaf] + signed if leaf in moved else signed
    tables: dict[BuiltSide, Tensor] = {}
    for leaf, block in moved.items():
        rows = functional.linear(
            _read_rows(leaf).view(-1, block.shape[1]), block, None if bias is None else bias[0]
        )
        tables[leaf.side] = tables[leaf.side] + rows if leaf.side in tables else rows
        bias = None
    terms = [on_nodes(table, side) for side, table in tables.items()]
    terms += [] if bias is None else [repeated(shared(bias), 1, groups)]
    start = [sum(terms[1:], terms[0])] if terms else []
    if not left:
        return start[0]
    matrix = torch.cat(left_blocks, 1) if left[1:] else left_blocks[0]
    return Value(
        "linear", groups * len(weight), (joined(left, groups), *start), (groups, True), matrix
    )


def summed_first(
    goals: Sequence[Goal], values: Sequence[Value]
) -> list[tuple[Goal, Callable[[Tensor], Tensor] | None]]:
    """Each goal, or for the sum of a linear map the sum of its input and the map to follow.

    `values` are all that the goals depend on.
    """
    uses: dict[Value, int] = {}
    roots = [value for goal in goals for value in goal.values]
    for value in *roots, *(arg for each in values for arg in each.args):
        uses[value] = uses.get(value, 0) + 1

    def rewritten(goal: Goal) -> tuple[Goal, Any]:
        (value,), side = goal.values, goal.side
        if goal.kind != "sum" or value.op != "linear" or uses[value] > 1 or value.numbers[0] > 1:
            return goal, None
        rows, *bias = value.args
        if not _has_few_nodes(side) or (bias and bias[0].op != "shared"):
            return goal, None

        def mapped(sums: Tensor) -> Tensor:
            out = functional.linear(sums, value.tensor)
            return out.addr_(counts(Plan(side)).float(), bias[0].tensor[0]) if bias else out

        return Goal("sum", (rows,), side), mapped

    return list(map(rewritten, goals))
