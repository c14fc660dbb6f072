"""Encodes an edge program for csrc/cpu/program.cpp, and runs it there."""

import struct
from array import array
from collections.abc import Sequence
from functools import lru_cache
from math import inf
from typing import Any

import torch
from torch import Tensor

from gnnreduce._base.extension import NATIVE
from gnnreduce._fusion.program import EXTREMES, Domain, EdgeProgram, Instruction, has_hub
from gnnreduce._fusion.values import OPERATIONS

_NAMES = ["constant", "shared", "edge", "node", "winner", "noise", "copy", "repeat", "fold"]
_NAMES += ["linear", "keep", "send", "total", "outer", "sum", "wide sum", *EXTREMES, *OPERATIONS]
OPCODES = {name: code for code, name in enumerate(_NAMES)}
OPCODES["ties"] = OPCODES["eq"]

# The edges of a tile are a multiple of the dense kernel's 6 rows. These and the parts decide how
# sums over all edges round, so they depend on the program alone.
_TILE_EDGES, _TILES_A_PART, _PARTS = (48, 24, 12, 6), 5, 32
_MOST_TILE_FLOATS = 2**16  # in all of a thread's tiles: a part of the second-level cache
_VECTOR = 16


class _Tiles:
    """Hands out room for values, and takes it back after their last use."""

    def __init__(self, edges: int) -> None:
        self.edges, self.floats = edges, 0
        self.free: dict[int, list[int]] = {}

    def take(self, width: int, is_lasting: bool) -> int:
        if self.free.get(width) and not is_lasting:
            return self.free[width].pop()
        start = self.floats
        self.floats += -(-self.edges * width // _VECTOR) * _VECTOR + _VECTOR
        return start


class Code:
    """A program's steps as the extension takes them.

    Its addresses are those of the sides, of the tensors in `operands`, and of the results.
    """

    def __init__(self, program: EdgeProgram, is_long: tuple[bool, ...], tile_edges: int) -> None:
        self.program, self.is_long, self.tiles = program, is_long, _Tiles(tile_edges)
        self.operands = list(
            dict.fromkeys(_operand(step) for step in program.steps if step.tensor is not None)
        )
        self.phases: tuple[list[int], ...] = [], [], []  # for each thread, tile and round
        self.places: dict[int, int] = {}
        self.sent: dict[int, int] = {}
        self.sent_width = self.total_floats = 0
        self.total_starts: dict[int, int] = {}
        self._encode()
        self.words = array("q", [word for phase in self.phases for word in phase])
        first, second, _ = (len(phase) // 13 for phase in self.phases)
        self.sizes = (
            *(first, first + second, len(self.words) // 13),
            *(tile_edges, tile_edges * _TILES_A_PART, _PARTS),
            *(self.tiles.floats, self.sent_width, self.total_floats),
        )

    def _encode(self) -> None:
        steps, goals = self.program
        origin: list[int] = []
        for at, step in enumerate(steps):
            origin.append(origin[step.args[0]] if step.op == "detach" else at)
        # Each result is taken as soon as its values are there.
        ready = [max(origin[value] for value in goal.values) for goal in goals]
        last_use = {origin[arg]: at for at, step in enumerate(steps) for arg in step.args}
        for at, goal in zip(ready, goals, strict=True):
            for value in goal.values:
                last_use[origin[value]] = max(last_use.get(origin[value], 0), at)
        for at, step in enumerate(steps):
            if step.op != "detach":
                is_lasting = step.op in ("constant", "shared")
                self.places[at] = self.tiles.take(step.width, is_lasting)
                self._step(step, self.places[at], [origin[arg] for arg in step.args])
            for number in (number for number, when in enumerate(ready) if when == at):
                self._goal(number, [origin[value] for value in goals[number].values])
            for done in (value for value, when in last_use.items() if when == at):
                if steps[done].op not in ("constant", "shared"):
                    self.tiles.free.setdefault(steps[done].width, []).append(self.places[done])

    def _emit(
        self,
        phase: int,
        op: str,
        width: int,
        out: int,
        ins: Sequence[int],
        *numbers: int,
        **at: int,
    ) -> None:
        words = OPCODES[op], width, out, *ins, *[0] * (3 - len(ins))
        places = at.get("tensor", 0), at.get("side", 0)
        self.phases[phase].extend((*words, *places, *numbers, *[0] * (5 - len(numbers))))

    def _step(self, step: Instruction, out: int, args: list[int]) -> None:
        (op, width, _, numbers, tensor, side), steps = step, self.program.steps
        ins, widths = [self.places[arg] for arg in args], [steps[arg].width for arg in args]
        if op in ("slice", "cat"):
            groups, start = numbers[0], numbers[1] if op == "slice" else 0
            for place, own in zip(ins, widths, strict=True):
                shape = groups, own // groups, width // groups, min(own, width) // groups
                self._emit(1, "copy", width, out, [place + start], *shape)
                out += own // groups
            return
        if op in OPERATIONS or op == "ties":
            numbers = tuple(steps[arg].op != "constant" for arg in args)
        elif op == "constant":
            numbers = struct.unpack("q", struct.pack("d", float.fromhex(numbers[0])))
        elif op == "noise":
            numbers = (int(numbers[0] * 2**24),)
        elif op == "linear":
            numbers = numbers[0], widths[0] // numbers[0], width // numbers[0], len(args) - 1
        slot = 0 if tensor is None else len(self.is_long) + self.operands.index(_operand(step))
        phase = op not in ("constant", "shared")
        self._emit(phase, op, width, out, ins, *numbers, tensor=slot, side=side or 0)

    def _goal(self, number: int, values: list[int]) -> None:
        kind, _, side, groups = self.program.goals[number]
        ins = [self.places[value] for value in values]
        widths = [self.program.steps[value].width for value in values]
        width, slot = widths[0], len(self.is_long) + len(self.operands) + 2 * number
        if kind == "keep":
            self._emit(1, kind, width, 0, ins, tensor=slot)
        elif kind in ("total", "outer"):
            self.total_starts[number], shape = self.total_floats, [w // groups for w in widths]
            self._emit(1, kind, width, self.total_floats, ins, groups, *shape)
            self.total_floats += shape[0] * (shape[1] if kind == "outer" else 1)
        else:
            if values[0] not in self.sent:
                self.sent[values[0]] = self.sent_width
                self._emit(1, "send", width, self.sent_width, ins)
                self.sent_width += width
            op = "wide sum" if kind == "sum" and self.is_long[side] else kind
            self._emit(2, op, width, 0, [self.sent[values[0]]], slot + 1, tensor=slot, side=side)


def _operand(step: Instruction) -> tuple[Any, bool]:
    """A step's tensor, and whether the step takes its transpose."""
    return step.tensor, step.op == "linear" and step.numbers[1]


@lru_cache(maxsize=512)
def _code_for(program: EdgeProgram, is_long: tuple[bool, ...]) -> Code:
    for edges in _TILE_EDGES:
        code = Code(program, is_long, edges)
        if code.tiles.floats <= _MOST_TILE_FLOATS:
            break
    return code


def run(program: EdgeProgram, tensors: Sequence[Tensor], domain: Domain) -> list[Any]:
    sides, edges, _ = domain
    code = _code_for(program, tuple(map(has_hub, sides)))
    operands = [
        (tensors[at].t() if turned else tensors[at]).contiguous() for at, turned in code.operands
    ]
    results: list[Any] = []
    for kind, values, side, _ in program.goals:
        shape, first, second = (edges, program.steps[values[0]].width), None, None
        if side is not None:
            shape = sides[side].size, shape[1]
        if kind == "keep":
            first = _new(shape)
        elif kind == "sum":
            first = _new(shape, torch.float64 if code.is_long[side] else torch.float32).zero_()
        elif kind in EXTREMES:
            first = _new(shape).fill_(-inf if kind.endswith("max") else inf)
            second = _new(shape, torch.int32).fill_(-1 if kind.startswith("first") else 0)
        results += first, second
    totals = _new((_PARTS, code.total_floats)).zero_()
    held = *(side.tensor for side in sides), *operands, *results
    addresses = [0 if tensor is None else tensor.data_ptr() for tensor in held]
    NATIVE.run_program(code.words.buffer_info()[0], code.sizes, edges, addresses, totals.data_ptr())
    while len(totals) > 1 and code.total_floats:  # In an order that no thread count changes.
        totals = torch.add(*totals.chunk(2))
    for number, (kind, values, _, groups) in enumerate(program.goals):
        if number in code.total_starts:
            widths = [program.steps[value].width // groups for value in values]
            rows, columns = widths if kind == "outer" else (1, *widths)
            found = totals[0].narrow(0, code.total_starts[number], rows * columns)
            results[2 * number] = found.view(rows, columns).clone()
        elif kind == "sum":
            results[2 * number] = results[2 * number].float()
    return results


def _new(shape: tuple[int, int], dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu")
