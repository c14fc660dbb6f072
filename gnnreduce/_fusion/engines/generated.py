"""Writes a CUDA kernel for an edge program that has no dense step. See csrc/cuda/fused.cuh.

There is one launch for each side that is reduced to, and the first also takes the other goals.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from gnnreduce._backends.folding import ids_of
from gnnreduce._base.torch_private import address_to_read
from gnnreduce._fusion.engines.domain import Domain, has_hub
from gnnreduce._fusion.graph.operations import OPERATIONS
from gnnreduce._fusion.graph.program import (
    EdgeProgram,
    Goal,
    Instruction,
    cached,
    expanded,
    only_for,
)

_WARP = 32
WIDEST = 1024  # A block's shared memory holds a row of this width for each warp.
_MOST_FIELDS = 400  # of the 512 words that a launch takes
_RUN = 8  # edges for each team, where no side groups them


def covers(program: EdgeProgram, domain: Domain) -> bool:
    return (
        domain.dtype is torch.float32
        and all(step.op != "linear" and step.width <= WIDEST for step in program.steps)
        and all(goal.kind != "outer" for goal in program.goals)
        and sum(step.tensor is not None for step in program.steps) + 3 * len(program.goals)
        < _MOST_FIELDS
        and not any(
            has_hub(domain.sides[goal.side]) for goal in program.goals if goal.side is not None
        )
    )


def run(program: EdgeProgram, tensors: Sequence[Tensor], domain: Domain, backend: Any) -> list[Any]:
    sides, edges, device, _ = domain
    unread = {step.tensor for step in program.steps if step.op == "tap"}
    operands = [side.tensor for side in sides]
    operands += [each if at in unread else each.contiguous() for at, each in enumerate(tensors)]
    results: list[Any] = [None] * (2 * len(program.goals))
    for side, numbers, source, team in _launches(program, len(sides), len(tensors)):
        if side is None:
            indptr, order = (
                torch.arange(0, edges + _RUN, _RUN, device=device).clamp_(max=edges),
                None,
            )
        else:
            indptr, order = sides[side].grouped()
        rows, outputs = len(indptr) - 1, []
        for at in numbers:
            kind, (value,), *_ = program.goals[at]
            shape = edges if kind == "keep" else rows, program.steps[value].width
            for place, dtype in enumerate((torch.float32, torch.int32)[: 1 + ("first" in kind)]):
                outputs.append(torch.empty(shape, dtype=dtype, device=device))
                results[2 * at + place] = outputs[-1]
        addresses = map(address_to_read, (*operands, *outputs))
        backend.engine.launch(
            ("Fused", source), rows * team, indptr.data_ptr(), *ids_of(order), *addresses
        )
    for at, goal in enumerate(program.goals):
        if goal.kind == "sum all":
            results[2 * at] = results[2 * at].sum(0, keepdim=True)
    return results


@cached
def _launches(
    program: EdgeProgram, sides: int, tensors: int
) -> list[tuple[Any, list[int], str, int]]:
    """For each: its side, the numbers of its goals, its text, and the threads of a team."""
    reduced = [*dict.fromkeys(goal.side for goal in program.goals if goal.side is not None)] or [
        None
    ]
    found = []
    for side in reduced:
        own = (side, None) if side == reduced[0] else (side,)
        numbers = [at for at, goal in enumerate(program.goals) if goal.side in own]
        part = expanded(only_for(program, [program.goals[at] for at in numbers]))
        widest = max(step.width for step in part.steps)
        team = min(1 << (widest - 1).bit_length(), _WARP)
        found.append((side, numbers, "\n".join(_text(part, sides, tensors, team, widest)), team))
    return found


def _text(program: EdgeProgram, sides: int, tensors: int, team: int, widest: int) -> Iterator[str]:
    steps, goals = program
    kinds = {step.tensor: {"winner": "int", "noise": "int64"}.get(step.op) for step in steps}
    stages = [_goal_text(at, goal, steps[goal.values[0]].width) for at, goal in enumerate(goals)]
    fields, starts, updates, ends = zip(*stages, strict=True)
    yield "struct Fused {\nconst int64* indptr;\nIds order;"
    yield from (f"const int* side{at};" for at in range(sides))
    yield from (f"const {kinds.get(at) or 'float'}* t{at};" for at in range(tensors))
    yield from fields
    yield f"GNNREDUCE_INLINE void run(int64 thread) const {{\nBEGIN_TEAM({team}, {widest})"
    yield from starts
    yield "FOR_EDGES {"
    for at, step in enumerate(steps):
        yield f"float v{at}[SHARE({step.width})];"
        yield from _step_text(f"v{at}", step, [steps[arg].width for arg in step.args])
    yield "if (is_edge) {"
    yield from updates
    yield "}\n}"
    yield from ends
    yield "}\n};"


def _step_text(out: str, step: Instruction, widths: list[int]) -> Iterator[str]:
    op, width, args, numbers, tensor, side = step
    if op in OPERATIONS:
        formula = OPERATIONS[op].in_cuda.format(*(f"v{arg}[k]" for arg in args))
    elif op == "constant":
        bits = torch.tensor(float.fromhex(numbers[0]), dtype=torch.float64, device="cpu").float()
        formula = f"reinterpret<float>(int({bits.view(torch.int32).item()}))"
    elif op == "number":
        formula = f"t{tensor}[{numbers[0]}]"
    elif op == "noise":
        formula = (
            f"dropout_draw(dropout_key(*t{tensor}, e), unsigned(c)) >= {int(numbers[0] * 2**24)}u"
        )
    elif not args:
        row = {"shared": "0", "edge": "e"}.get(op, f"int64(side{side}[e])")
        formula = f"t{tensor}[{row} * {width} + c]" + (" == e" if op == "winner" else "")
    else:
        # The rest move numbers between columns, and so between threads.
        group, start = width // numbers[0], 0
        yield "__syncwarp();"
        for arg, own in zip(args, widths, strict=True):
            run = own // numbers[0]
            place = f"c / {run} * {group} + {start} + c % {run}" if op == "cat" else "c"
            yield f"COLUMNS({own}) room[{place}] = v{arg}[k];"
            start += run
        yield "__syncwarp();"
        if op == "slice":
            formula = f"room[c / {group} * {start} + {numbers[1]} + c % {group}]"
        elif op == "repeat":
            formula = f"room[c / {group} * {start} + c % {start}]"
        elif op in ("fold", "peak"):
            formula = f"{op}<{numbers[1]}, {group}>(room + c / {group} * {start} + c % {group})"
        elif op == "transpose":
            _, a, b, inner = numbers
            part = f"c / {inner} % {a} * {b} + c / {inner * a} % {b}"
            formula = f"room[c / {group} * {group} + ({part}) * {inner} + c % {inner}]"
        else:
            formula = "room[c]"
    yield f"COLUMNS({width}) {out}[k] = {formula};"


def _goal_text(at: int, goal: Goal, width: int) -> tuple[str, str, str, str]:
    """Its fields, and what it does before, for each and after a row's edges."""
    value, each, field = f"v{goal.values[0]}[k]", f"COLUMNS({width})", f"float* out{at};"
    if goal.kind == "keep":
        return field, "", f"{each} out{at}[e * {width} + c] = {value};", ""
    start = f"float a{at}[SHARE({width})] = {{}};"
    end = f"{each} out{at}[row * {width} + c] = a{at}[k];"
    if goal.kind in ("sum", "sum all"):
        return field, start, f"{each} a{at}[k] += {value};", end
    is_max = str(goal.kind.endswith("max")).lower()
    return (
        f"{field} int* winners{at};",
        f"{start} int w{at}[SHARE({width})]; {each} w{at}[k] = -1;",
        f"{each} contest<{is_max}>(a{at}[k], w{at}[k], {value}, e);",
        f"{end} {each} winners{at}[row * {width} + c] = w{at}[k];",
    )
