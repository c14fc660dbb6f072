"""Runs an edge program on a GPU, as one pass over the edges for each side that it reduces to."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnreduce._backends import backend_for
from gnnreduce._backends.interface import Backend
from gnnreduce._base.plan import Plan
from gnnreduce._fusion.engines import eager
from gnnreduce._fusion.engines.domain import Domain
from gnnreduce._fusion.engines.gpu.first_use import WrongResultError, check
from gnnreduce._fusion.engines.gpu.launch import Pass, candidates
from gnnreduce._fusion.engines.gpu.source import tensors_read
from gnnreduce._fusion.graph.program import (
    EdgeProgram,
    Goal,
    as_graph,
    cached,
    expanded,
    only_for,
    renumbered,
)
from gnnreduce._fusion.graph.values import Value, apply

# A kernel's code grows with its weights, and each tile of edges reads all of them.
LARGEST_WEIGHT_IN_KERNEL = 2**16
# A launch takes 512 words.
_MOST_PARAMETERS = 480
_WARNED: set[Backend] = set()
Runner = Callable[[Sequence[Tensor], Domain], list[Any]]


class _PassPlan(NamedTuple):
    program: EdgeProgram
    side: int | None
    weights: tuple[int, ...]
    # For each goal of the whole program that it serves: its number, and that of the pass's goal.
    served: list[tuple[int, int]]


@cached
def covers(program: EdgeProgram) -> bool:
    """Otherwise torch runs it."""
    steps, goals = program
    sizes = [
        step.width * steps[step.args[0]].width // step.numbers[0] ** 2
        for step in steps
        if step.op == "linear"
    ]
    parameters = len({step.tensor for step in steps}) + len({step.side for step in steps})
    return (
        max(sizes, default=0) <= LARGEST_WEIGHT_IN_KERNEL
        and parameters + 3 * len(goals) <= _MOST_PARAMETERS
    )


def run(program: EdgeProgram, tensors: Sequence[Tensor], domain: Domain) -> list[Any]:
    """For each goal, its result and then its second result or None."""
    for side in domain.sides:
        Plan(side).take()
    results = _run_passes(_first_round(program), tensors, domain)
    for at, goal in enumerate(program.goals):
        if goal.kind == "moments" or goal.kind.startswith("even"):
            first = results[2 * at] / domain.edges if goal.kind == "moments" else results[2 * at]
            later = _second_round(program, at, len(tensors))
            second = _run_passes(later, [*tensors, first], domain)[0]
            if goal.kind == "moments":
                results[2 * at] = torch.cat([first, second / domain.edges], 1)
            else:
                results[2 * at + 1] = second.int()
    return results


@cached
def _first_round(program: EdgeProgram) -> EdgeProgram:
    kinds = {"moments": "sum all", "even min": "first min", "even max": "first max"}
    goals = tuple(goal._replace(kind=kinds.get(goal.kind, goal.kind)) for goal in program.goals)
    return expanded(program._replace(goals=goals))


@cached
def _second_round(program: EdgeProgram, at: int, tensor: int) -> EdgeProgram:
    """Sums the squares about the mean in `tensor`, or counts the edges that tie with its rows."""
    goal = as_graph(program)[1][at]
    (value,), name = goal.values, ("input", tensor)
    if goal.kind == "moments":
        deviation = value - Value("shared", value.width, tensor=name)
        return expanded(renumbered([Goal("sum all", (deviation * deviation,))]))
    ties = apply("ties", value, Value("node", value.width, tensor=name, side=goal.side))
    return expanded(renumbered([Goal("sum", (ties,), goal.side)]))


def _run_passes(program: EdgeProgram, tensors: Sequence[Tensor], domain: Domain) -> list[Any]:
    backend, results = backend_for(domain.device), [None] * (2 * len(program.goals))
    precision = "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "bf16x6"
    for plan, runners in _passes(program, tuple([side.is_sorted for side in domain.sides])):
        key = backend, domain.dtype, precision, *[tensors[at].stride() for at in plan.weights]
        if key not in runners:
            runners[key] = _checked(plan, tensors, domain, precision)
        found = runners[key](tensors, domain)
        for at, own in plan.served:
            goal, pair = program.goals[at], found[2 * own : 2 * own + 2]
            if goal.side is not None and goal.side != plan.side:
                side = Plan(domain.sides[goal.side])
                pair = [*backend.aggregate(side, pair[0], None, None, 0, ("sum",), "add", None)[0]]
            results[2 * at : 2 * at + 2] = pair
    return results


@cached
def _passes(
    program: EdgeProgram, is_sorted: tuple[bool, ...]
) -> list[tuple[_PassPlan, dict[Any, Runner]]]:
    """Each with a place for its loaded kernels. The first also takes the goals with no side."""
    steps, goals = program
    widths: dict[int | None, int] = {}
    for goal in goals:
        if goal.side is not None:
            widths[goal.side] = widths.get(goal.side, 0) + steps[goal.values[0]].width
    first, *others = sorted(widths, key=lambda at: (not is_sorted[at or 0], -widths[at])) or [None]
    wanted: dict[int | None, list[Goal]] = {}
    served: dict[int | None, list[tuple[int, int]]] = {}
    for side in first, *others:
        own = {at: goal for at, goal in enumerate(goals) if _side_of(goal, first) == side}
        is_written = side != first and _is_quicker_to_write(only_for(program, [*own.values()]))
        home = first if is_written else side
        taken = wanted.setdefault(home, [])
        for at, goal in own.items():
            goal = Goal("keep", goal.values) if is_written else goal
            place = taken.index(goal) if is_written and goal in taken else len(taken)
            taken[place : place + 1] = [goal]
            served.setdefault(home, []).append((at, place))
    plans = []
    for side, taken in wanted.items():
        part = only_for(program, taken)
        weights = tuple(at for at, op in tensors_read(part).items() if op == "linear")
        plans.append(_PassPlan(part, side, weights, served[side]))
    return [(plan, {}) for plan in plans]


def _side_of(goal: Goal, default: int | None) -> int | None:
    return default if goal.side is None else goal.side


def _is_quicker_to_write(part: EdgeProgram) -> bool:
    """Whether to write some sums' messages in the first pass, and not to compute them again."""
    read = sum(step.width for step in part.steps if step.op == "edge")
    width = sum(part.steps[goal.values[0]].width for goal in part.goals)
    is_costly = read > 2 * width or any(step.op == "linear" for step in part.steps)
    return is_costly and all(goal.kind == "sum" for goal in part.goals)


def _checked(plan: _PassPlan, tensors: Sequence[Tensor], domain: Domain, precision: str) -> Runner:
    """The pass's kernel if it compiles and agrees with torch, and otherwise torch's operations."""
    is_sorted = plan.side is None or domain.sides[plan.side].is_sorted
    strides = {at: tensors[at].stride() for at in plan.weights}
    for choice in candidates(plan.program, plan.side, is_sorted, strides, domain.dtype, precision):
        try:
            kernel = Pass(plan.program, plan.side, *choice, domain.device)
            check(kernel, tensors, domain, precision == "tf32")
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # Triton's passes raise errors of many types.
            verb = "differs from torch" if type(error) is WrongResultError else "did not compile"
            cause = f"{verb} ({str(error).strip()[-300:]})"
        else:
            return kernel
    if backend_for(domain.device) not in _WARNED:
        warnings.warn(
            f"A kernel that gnnreduce generated for {domain.device} {cause}. torch's own "
            "operations take its place, and that of any other such kernel. They are slower and "
            "need more memory.",
            RuntimeWarning,
            stacklevel=2,
        )
        _WARNED.add(backend_for(domain.device))
    return partial(eager.run, plan.program)
