"""The gradient of an edge program, as another program. It computes again what it needs."""

from functools import lru_cache
from typing import NamedTuple

from gnnreduce._fusion.program import EXTREMES, EdgeProgram, Goal, written_out
from gnnreduce._fusion.values import (
    OPERATIONS,
    Value,
    apply,
    constant,
    folded,
    joined,
    repeated,
    sliced,
)


class Gradient(NamedTuple):
    program: EdgeProgram
    # Each of its tensors: an "input", or a goal's "gradient", "result" or "second" result.
    tensors: list[tuple[str, int]]
    sides: list[int]
    inputs: list[int]  # the input to whose gradient each of its results adds


@lru_cache(maxsize=512)
def gradient_of(program: EdgeProgram, needs: tuple[bool, ...], given: tuple[bool, ...]) -> Gradient:
    """For the inputs in `needs`, from the gradients of the goals in `given`."""
    values: list[Value] = []
    for op, width, args, numbers, tensor, side in program.steps:
        name = None if tensor is None else ("input", tensor)
        values.append(Value(op, width, tuple(values[at] for at in args), numbers, name, side))
    grads: dict[Value, Value] = {}
    goals: list[Goal] = []
    inputs: list[int] = []

    def add(value: Value, grad: Value | None) -> None:
        if grad is not None:
            grads[value] = grads[value] + grad if value in grads else grad

    for at, goal in enumerate(program.goals):
        own = [values[place] for place in goal.values]
        for value, seed in zip(own, _seeds(goal, own, at), strict=True):
            add(value, seed if given[at] else None)
    for value in reversed(values):
        if (grad := grads.get(value)) is None:
            continue
        for arg, part in zip(value.args, _pulled_back(value, grad), strict=False):
            add(arg, part)
        if value.tensor is not None and needs[value.tensor[1]]:
            goals.append(_goal_for(value, grad))
            inputs.append(value.tensor[1])
    return Gradient(*written_out(goals), inputs)


def _seeds(goal: Goal, values: list[Value], at: int) -> tuple[Value, ...]:
    (kind, _, side, groups), value, grad = goal, values[0], ("gradient", at)
    if kind == "outer":
        return tuple(
            Value("linear", own.width, (other,), (groups, index == 0), grad)
            for index, (own, other) in enumerate([values, values[::-1]])
        )
    leaf = {"keep": "edge", "total": "shared"}.get(kind, "node")
    seed = Value(leaf, value.width, tensor=grad, side=side)
    if kind not in EXTREMES:
        return (seed,)
    if kind.startswith("first"):
        wins = Value("winner", value.width, tensor=("second", at), side=side)
    else:
        wins = apply("ties", value, Value("node", value.width, tensor=("result", at), side=side))
    return (apply("where", wins, seed, 0),)


def _pulled_back(value: Value, grad: Value) -> tuple[Value | None, ...]:
    op, args, numbers = value.op, value.args, value.numbers
    if op in OPERATIONS:
        return OPERATIONS[op].derivative(grad, value, *args)
    if op == "ties":
        return ()
    if op == "linear":
        return Value(op, args[0].width, (grad,), (numbers[0], not numbers[1]), value.tensor), grad
    if op in ("repeat", "fold"):
        return ((folded if op == "repeat" else repeated)(grad, *numbers[:2]),)
    if op == "slice":
        groups, before = numbers[0], numbers[0] * numbers[1]
        after = args[0].width - before - grad.width
        return (joined([constant(0, before), grad, constant(0, after)], groups),)
    parts, start = [], 0
    for arg in args:  # Those of a cat; a leaf has none.
        parts.append(sliced(grad, numbers[0], start, arg.width // numbers[0]))
        start += arg.width // numbers[0]
    return tuple(parts)


def _goal_for(value: Value, grad: Value) -> Goal:
    """What an input's gradient gets from one value that reads it."""
    if value.op == "linear":
        (groups, is_transposed), pair = value.numbers, (value.args[0], grad)
        return Goal("outer", pair[::-1] if is_transposed else pair, None, groups)
    return Goal({"edge": "keep", "shared": "total", "node": "sum"}[value.op], (grad,), value.side)
