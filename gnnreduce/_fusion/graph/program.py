"""An edge program as plain data, which keys whatever is derived from it."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from gnnreduce._fusion.graph.operations import OPERATIONS
from gnnreduce._fusion.graph.values import CONSTANT_OPS, Value, in_order, replaced

# A min or max also gives its first winner, or else how many edges tie, which share its gradient.
EXTREMES = ("first min", "first max", "even min", "even max")
# A model has a few programs for each kind of layer, and as many again for each derivative.
cached = lru_cache(maxsize=1024)


class Goal(NamedTuple):
    """One result of a program.

    | kind | gives |
    |---|---|
    | keep | the value, for each edge |
    | sum, or one of `EXTREMES` | that, for each node of `side` |
    | sum all | the sum over all edges |
    | moments | the mean over all edges, and beside it the variance |
    | outer | the sum over all edges and `groups` of the two values' outer product |
    """

    kind: str
    values: tuple[Any, ...]
    side: Any = None
    groups: int = 1
    narrow_dtype: Any = None  # a 16-bit one, to which an outer product's factors may be rounded


class Instruction(NamedTuple):
    op: str
    width: int
    args: tuple[int, ...]
    numbers: tuple[Any, ...]
    tensor: int | None
    side: int | None


class EdgeProgram(NamedTuple):
    """Values, tensors and sides are named by their positions."""

    steps: tuple[Instruction, ...]
    goals: tuple[Goal, ...]


class UserNumbers(list[str]):
    """Stands, among a program's tensors, for a row of the Python numbers that it takes."""

    __hash__ = object.__hash__  # type: ignore[assignment]


def linearize(
    goals: Sequence[Goal], taps: Mapping[Value, Any] | None = None
) -> tuple[EdgeProgram, list[Any], list[Any]]:
    """The program, with no step twice, and the tensors and the sides that it takes.

    The gradient of a value in `taps` goes to the tensor that it has there.
    """
    steps: dict[Instruction, int] = {}
    places: dict[Value, int] = {}
    tensors: dict[Any, int] = {}
    sides: dict[Any, int] = {}
    given = UserNumbers()

    def place(table: dict[Any, int], item: Any) -> int | None:
        return None if item is None else table.setdefault(item, len(table))

    for value in in_order(value for goal in goals for value in goal.values):
        op, args = value.op, tuple([places[arg] for arg in value.args])
        if op == "alias":
            at = args[0]
        else:
            numbers, tensor = value.numbers, value.tensor
            if op == "number" and tensor is None:
                given += numbers * (numbers[0] not in given)
                numbers, tensor = (given.index(numbers[0]),), given
            taken = place(tensors, tensor), place(sides, value.side)
            at = steps.setdefault(Instruction(op, value.width, args, numbers, *taken), len(steps))
        if taps and value in taps:
            step = Instruction("tap", value.width, (at,), (), place(tensors, taps[value]), None)
            at = steps.setdefault(step, len(steps))
        places[value] = at
    numbered = tuple(
        Goal(kind, tuple([places[v] for v in values]), place(sides, side), groups, narrow_dtype)
        for kind, values, side, groups, narrow_dtype in goals
    )
    return EdgeProgram(tuple(steps), numbered), list(tensors), list(sides)


def as_graph(program: EdgeProgram) -> tuple[list[Value], list[Goal]]:
    """The inverse of `linearize`. Tensor k has the name `("input", k)`."""
    values: list[Value] = []
    for op, width, args, numbers, tensor, side in program.steps:
        name = None if tensor is None else ("input", tensor)
        own = tuple(values[at] for at in args)
        values.append(own[0] if op == "alias" else Value(op, width, own, numbers, name, side))
    return values, [
        goal._replace(values=tuple(values[at] for at in goal.values)) for goal in program.goals
    ]


def rewritten(goals: Sequence[Goal], change: Callable[[Value, Value], Value]) -> list[Goal]:
    """The goals on a graph that `change` has rebuilt, as in `replaced`."""
    new = replaced((value for goal in goals for value in goal.values), change)
    return [goal._replace(values=tuple(new[value] for value in goal.values)) for goal in goals]


def renumbered(goals: Sequence[Goal]) -> EdgeProgram:
    """The program of goals from `as_graph`, in which tensors and sides keep their positions."""
    (steps, numbered), tensors, sides = linearize(goals)
    return EdgeProgram(
        tuple(
            step._replace(
                tensor=None if step.tensor is None else tensors[step.tensor][1],
                side=None if step.side is None else sides[step.side],
            )
            for step in steps
        ),
        tuple(new._replace(side=old.side) for new, old in zip(numbered, goals, strict=True)),
    )


def only_for(program: EdgeProgram, goals: Sequence[Goal]) -> EdgeProgram:
    """The steps that some goals need."""
    return renumbered(as_graph(program._replace(goals=tuple(goals)))[1])


@cached
def expanded(program: EdgeProgram) -> EdgeProgram:
    """The same results from opcodes alone. It is run, and never differentiated."""

    def expand(_: Value, value: Value) -> Value:
        if value.op == "tap":
            return value.args[0]
        if value.op == "recall":
            return Value("edge", value.width, tensor=value.tensor)
        formula = OPERATIONS[value.op].expansion if value.op in OPERATIONS else None
        return value if formula is None else formula(*value.args, *value.numbers)

    return renumbered(rewritten(as_graph(program)[1], expand))


@cached
def steps_with_gradient(program: EdgeProgram, needs: tuple[bool, ...]) -> list[bool]:
    """For each step, whether a gradient flows from it to one of the tensors in `needs`."""
    found: list[bool] = []
    for op, _, args, _, tensor, _ in program.steps:
        passes = op != "tap" and op not in CONSTANT_OPS and any(found[arg] for arg in args)
        found.append(passes or (tensor is not None and needs[tensor]))
    return found


@cached
def read_without_gradient(program: EdgeProgram) -> set[int]:
    """The tensors that no goal's gradient reaches, as they are only compared or detached."""
    reached = {at for goal in program.goals for at in goal.values}
    for at in reversed(range(len(program.steps))):
        if at in reached and program.steps[at].op not in CONSTANT_OPS:
            reached.update(program.steps[at].args)
    read = {step.tensor for step in program.steps if step.tensor is not None}
    return read - {program.steps[at].tensor for at in reached}
