"""The gradient of an edge program, as another program. It computes again what it needs."""

from typing import NamedTuple

from gnnreduce._fusion.graph.operations import OPERATIONS
from gnnreduce._fusion.graph.program import (
    EXTREMES,
    EdgeProgram,
    Goal,
    as_graph,
    cached,
    linearize,
    steps_with_gradient,
)
from gnnreduce._fusion.graph.values import (
    Value,
    apply,
    constant,
    folded,
    joined,
    repeated,
    sliced,
    transposed,
    where,
)

# The goal that gives the gradient of the tensor that a value reads.
_ADJOINTS = {"edge": "keep", "tap": "keep", "shared": "sum all", "node": "sum"}
# The columns of a value's gradient that one of its slices gives: groups, start, and those columns.
Piece = tuple[int, int, Value]


class Gradient(NamedTuple):
    program: EdgeProgram
    # Each of its tensors: an "input", or a goal's "gradient", "result" or "second" result.
    tensors: list[tuple[str, int]]
    sides: list[int]
    inputs: list[int]  # the input to whose gradient each of its results adds


@cached
def gradient_of(program: EdgeProgram, needs: tuple[bool, ...], given: tuple[bool, ...]) -> Gradient:
    """For the inputs in `needs`, from the gradients of the goals in `given`."""
    values, forward = as_graph(program)
    flags = steps_with_gradient(program, needs)
    wanted = {value for value, is_wanted in zip(values, flags, strict=True) if is_wanted}
    grads: dict[Value, Value] = {}
    pieces: dict[Value, list[Piece]] = {}
    goals: list[Goal] = []
    inputs: list[int] = []

    def add(value: Value, grad: Value | None) -> None:
        if grad is not None and value in wanted:
            grads[value] = grads[value] + grad if value in grads else grad

    for at, goal in enumerate(forward):
        for value, seed in zip(goal.values, _seeds(goal, at), strict=True):
            add(value, seed if given[at] else None)
    for value in reversed(values):
        for whole in _assembled(value, pieces.pop(value, [])):
            add(value, whole)
        if (grad := grads.get(value)) is None:
            continue
        if value.op == "slice":
            pieces.setdefault(value.args[0], []).append((value.numbers[0], value.numbers[1], grad))
            continue
        for arg, part in zip(value.args, _pulled_back(value, grad), strict=False):
            add(arg, part)
        if value.tensor is not None and needs[value.tensor[1]]:
            goals.append(_goal_for(value, grad))
            inputs.append(value.tensor[1])
    return Gradient(*linearize(goals), inputs)


def _seeds(goal: Goal, at: int) -> tuple[Value, ...]:
    (kind, values, side, groups, narrow_dtype), grad = goal, ("gradient", at)
    if kind == "outer":
        return tuple(
            Value("linear", own.width, (other,), (groups, index == 0, narrow_dtype), grad)
            for index, (own, other) in enumerate([values, values[::-1]])
        )
    if kind == "moments":  # Its gradient has been divided by the number of edges.
        width = values[0].width
        seeds, moments = (
            Value("shared", 2 * width, tensor=name) for name in (grad, ("result", at))
        )
        deviations = values[0] - sliced(moments, 1, 0, width)
        return (deviations * sliced(seeds, 1, width, width) * 2 + sliced(seeds, 1, 0, width),)
    (value,), leaf = values, {"keep": "edge", "sum all": "shared"}.get(kind, "node")
    seed = Value(leaf, value.width, tensor=grad, side=side)
    if kind not in EXTREMES:
        return (seed,)
    if kind.startswith("first"):
        wins = Value("winner", value.width, tensor=("second", at), side=side)
    else:
        wins = apply("ties", value, Value("node", value.width, tensor=("result", at), side=side))
    return (where(wins, seed, 0),)


def _assembled(value: Value, pieces: list[Piece]) -> list[Value]:
    """Whole gradients from those of a value's slices. Slices that do not overlap share one."""
    layers: list[tuple[int, list[Value]]] = []
    for groups, start, grad in sorted(pieces, key=lambda piece: piece[:2]):
        before = groups * start
        fits = (row for own, row in layers if own == groups and _width(row) <= before)
        if (row := next(fits, None)) is None:
            layers.append((groups, row := []))
        row += constant(0, before - _width(row)), grad
    return [joined([*row, constant(0, value.width - _width(row))], own) for own, row in layers]


def _width(parts: list[Value]) -> int:
    return sum(part.width for part in parts)


def _pulled_back(value: Value, grad: Value) -> tuple[Value | None, ...]:
    op, args, numbers = value.op, value.args, value.numbers
    if op in OPERATIONS:
        return OPERATIONS[op].derivative(grad, value, *args)
    if op == "recall":
        return (grad,)
    if op == "linear":
        return Value(
            op, args[0].width, (grad,), (numbers[0], not numbers[1], numbers[2]), value.tensor
        ), grad
    if op in ("repeat", "fold"):
        return ((folded if op == "repeat" else repeated)(grad, *numbers[:2]),)
    if op == "peak":  # As in `amax`, ties share the gradient.
        wins = apply("eq", args[0], repeated(value, *numbers[:2]))
        return (repeated(grad / folded(wins, *numbers[:2]), *numbers[:2]) * wins,)
    if op == "transpose":
        return (transposed(grad, numbers[0], numbers[2], numbers[1]),)
    parts, start = [], 0
    for arg in args if op == "cat" else ():
        parts.append(sliced(grad, numbers[0], start, arg.width // numbers[0]))
        start += arg.width // numbers[0]
    return tuple(parts)


def _goal_for(value: Value, grad: Value) -> Goal:
    """What an input's gradient gets from one value that reads it."""
    if value.op == "linear":
        (groups, is_transposed, narrow_dtype), pair = value.numbers, (value.args[0], grad)
        return Goal("outer", pair[::-1] if is_transposed else pair, None, groups, narrow_dtype)
    return Goal(_ADJOINTS[value.op], (grad,), value.side)
