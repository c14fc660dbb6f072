"""Encodes an edge program for csrc/cpu/program.cpp, and runs it there."""

import struct
from array import array
from collections.abc import Sequence
from math import inf
from typing import Any

import torch
from torch import Tensor

from gnnreduce._base.extension import NATIVE
from gnnreduce._base.torch_private import address_to_read
from gnnreduce._fusion.engines.domain import Domain, has_hub
from gnnreduce._fusion.graph.operations import OPERATIONS
from gnnreduce._fusion.graph.program import EXTREMES, EdgeProgram, Instruction, cached, expanded

_NAMES = ["constant", "number", "shared", "edge", "node", "winner", "noise"]
_NAMES += ["copy", "repeat", "fold", "peak", "transpose", "linear"]
_NAMES += ["keep", "send", "sum all", "outer", "sum", "wide sum", *EXTREMES]
_NAMES += [name for name, operation in OPERATIONS.items() if operation.expansion is None]
OPCODES = {name: code for code, name in enumerate(_NAMES)}
OPCODES["ties"] = OPCODES["eq"]
_SCALARS = "constant", "number"
_LASTING = *_SCALARS, "shared"  # A thread fills these tiles once.

# The edges of a tile are a multiple of the dense kernel's 6 rows. These and the parts decide how
# sums over all edges round, so they depend on the program and the number of edges alone.
_TILE_EDGES, _TILES_A_ROUND = (48, 24, 12, 6), 160
# Each part has its own sums over all edges, which take as long to clear and add as 50 edges take.
_FEWEST_PARTS, _MOST_PARTS, _EDGES_A_PART = 8, 32, 1024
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
        operands = dict.fromkeys(
            _operand(step) for step in program.steps if step.tensor is not None
        )
        self.operands = {operand: at for at, operand in enumerate(operands)}
        self.phases: tuple[list[int], ...] = [], [], []  # for each thread, tile and round
        self.places: dict[int, int] = {}
        self.sent: dict[int, int] = {}
        self.sent_width = self.total_floats = 0
        self.total_starts: dict[int, int] = {}
        self._encode()
        self.words = array("q", [word for phase in self.phases for word in phase])
        first, second, _ = (len(phase) // 13 for phase in self.phases)
        self.phase_ends = first, first + second, len(self.words) // 13

    def _encode(self) -> None:
        steps, goals = self.program
        last_use = {arg: at for at, step in enumerate(steps) for arg in step.args}
        # Each result is taken as soon as its values are there.
        ready: list[list[int]] = [[] for _ in steps]
        for number, goal in enumerate(goals):
            ready[max(goal.values)].append(number)
            for value in goal.values:
                last_use[value] = max(last_use.get(value, 0), *goal.values)
        done: list[list[int]] = [[] for _ in steps]
        for value, at in last_use.items():
            done[at] += [value] * (steps[value].op not in _LASTING)
        for at, step in enumerate(steps):
            self.places[at] = self.tiles.take(step.width, step.op in _LASTING)
            self._step(step, self.places[at], step.args)
            for number in ready[at]:
                self._goal(number)
            for value in done[at]:
                self.tiles.free.setdefault(steps[value].width, []).append(self.places[value])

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

    def _step(self, step: Instruction, out: int, args: Sequence[int]) -> None:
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
            numbers = tuple(steps[arg].op not in _SCALARS for arg in args)
        elif op == "constant":
            numbers = struct.unpack("q", struct.pack("d", float.fromhex(numbers[0])))
        elif op == "noise":
            numbers = (int(numbers[0] * 2**24),)
        elif op == "linear":
            numbers = numbers[0], widths[0] // numbers[0], width // numbers[0], len(args) - 1
        slot = 0 if tensor is None else len(self.is_long) + self.operands[_operand(step)]
        phase = op not in _LASTING
        self._emit(phase, op, width, out, ins, *numbers, tensor=slot, side=side or 0)

    def _goal(self, number: int) -> None:
        kind, values, side, groups = self.program.goals[number]
        ins = [self.places[value] for value in values]
        widths = [self.program.steps[value].width for value in values]
        width, slot = widths[0], len(self.is_long) + len(self.operands) + 2 * number
        if kind == "keep":
            self._emit(1, kind, width, 0, ins, tensor=slot)
        elif kind in ("sum all", "outer"):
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


@cached
def _code_for(program: EdgeProgram, is_long: tuple[bool, ...]) -> Code:
    for edges in _TILE_EDGES:
        code = Code(expanded(program), is_long, edges)
        if code.tiles.floats <= _MOST_TILE_FLOATS:
            break
    return code


def run(program: EdgeProgram, tensors: Sequence[Tensor], domain: Domain) -> list[Any]:
    sides, edges, *_ = domain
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
    parts, part_edges = _parts_of(edges, code.tiles.edges)
    totals = _new((parts, code.total_floats)).zero_()
    addresses = [side.tensor.data_ptr() for side in sides] + [*map(address_to_read, operands)]
    addresses += [0 if tensor is None else tensor.data_ptr() for tensor in results]
    sizes = (
        *(*code.phase_ends, code.tiles.edges, part_edges, parts),
        *(code.tiles.floats, code.sent_width, code.total_floats),
    )
    NATIVE.run_program(code.words.buffer_info()[0], sizes, edges, addresses, totals.data_ptr())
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


def _parts_of(edges: int, tile_edges: int) -> tuple[int, int]:
    """The parts of a round, and the edges of each. The rounds come out equally long."""
    parts = min(max(1 << (edges // _EDGES_A_PART).bit_length() >> 1, _FEWEST_PARTS), _MOST_PARTS)
    tiles = -(-edges // tile_edges)
    rounds = -(-tiles // _TILES_A_ROUND)
    return parts, -(-tiles // (rounds * parts)) * tile_edges


def _new(shape: tuple[int, int], dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu")
