"""An edge program as plain data, which keys what is compiled from it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from gnnreduce._base.plan import BuiltSide, Plan
from gnnreduce._core import counts
from gnnreduce._fusion.values import Value, in_order

# A min or max also gives its first winner, or else how many edges tie, which share its gradient.
EXTREMES = ("first min", "first max", "even min", "even max")
_MOST_IN_FLOAT32 = 2048


class Goal(NamedTuple):
    """One result of a program.

    | kind | gives |
    |---|---|
    | keep | the value, for each edge |
    | sum, or one of `EXTREMES` | that, for each node of `side` |
    | total | the sum over all edges |
    | outer | the sum over all edges and `groups` of the two values' outer product |
    """

    kind: str
    values: tuple[Any, ...]
    side: Any = None
    groups: int = 1


class Instruction(NamedTuple):
    op: str
    width: int
    args: tuple[int, ...]
    numbers: tuple[Any, ...]
    tensor: int | None
    side: int | None


class EdgeProgram(NamedTuple):
    """Values, tensors and sides are named by their places."""

    steps: tuple[Instruction, ...]
    goals: tuple[Goal, ...]


class Domain(NamedTuple):
    """What a program runs over."""

    sides: Sequence[BuiltSide]
    edges: int
    device: torch.device


def has_hub(side: BuiltSide) -> bool:
    """Whether a node has too many edges to be summed one by one in float32."""
    if side.longest <= _MOST_IN_FLOAT32:
        return False
    if "has hub" not in side.memo:
        side.memo["has hub"] = int(counts(Plan(side)).max()) > _MOST_IN_FLOAT32
    return bool(side.memo["has hub"])


def only_for(program: EdgeProgram, goals: Sequence[Goal]) -> EdgeProgram:
    """The steps that some goals need. Tensors and sides keep their places."""
    needed = {value for goal in goals for value in goal.values}
    for at in reversed(range(len(program.steps))):
        needed.update(program.steps[at].args if at in needed else ())
    places = {old: new for new, old in enumerate(sorted(needed))}
    steps = (program.steps[at] for at in places)
    return EdgeProgram(
        tuple(step._replace(args=tuple(places[at] for at in step.args)) for step in steps),
        tuple(goal._replace(values=tuple(places[at] for at in goal.values)) for goal in goals),
    )


def written_out(goals: Sequence[Goal]) -> tuple[EdgeProgram, list[Any], list[Any]]:
    """The program, with no step twice, and the tensors and the sides that it takes."""
    steps: dict[Instruction, int] = {}
    places: dict[Value, int] = {}
    tensors: dict[Any, int] = {}
    sides: dict[Any, int] = {}

    def place(table: dict[Any, int], item: Any) -> int | None:
        return None if item is None else table.setdefault(item, len(table))

    for value in in_order(value for goal in goals for value in goal.values):
        args = tuple([places[arg] for arg in value.args])
        taken = place(tensors, value.tensor), place(sides, value.side)
        step = Instruction(value.op, value.width, args, value.numbers, *taken)
        places[value] = steps.setdefault(step, len(steps))
    numbered = tuple(
        Goal(kind, tuple([places[value] for value in values]), place(sides, side), groups)
        for kind, values, side, groups in goals
    )
    return EdgeProgram(tuple(steps), numbered), list(tensors), list(sides)
