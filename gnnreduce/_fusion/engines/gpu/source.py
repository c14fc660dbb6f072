"""Writes the Triton kernel for one pass over the edges.

A block of threads has `lanes` lanes, and each lane takes `run` edges, one in each turn of a loop.
Where the pass reduces to a side, a lane's edges are consecutive in that side's grouped order, so
every lane has the same work whatever the degrees are. It adds a node's messages up in order, and
writes the result to the *slot* `node + lane`. No other lane has that slot, and a node's slots are
adjacent, so a segment reduction finishes the job. Sums over all edges get one row for each block.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from gnnreduce._backends.cuda.triton_compiler import TritonKernel
from gnnreduce._fusion.engines.gpu.columns import Columns, padded
from gnnreduce._fusion.engines.gpu.tiles import Lowering, Tile, TileSettings, tile
from gnnreduce._fusion.graph.program import EdgeProgram, Goal, as_graph
from gnnreduce._fusion.graph.values import in_order

# The most that each thread keeps in registers from turn to turn. The rest is kept in memory.
_MOST_CARRIED_WORDS = 96

# `draw` follows csrc/attention.h.
_PREAMBLE = """\
import triton
import triton.language as tl
from triton.language.extra.cuda import libdevice

@triton.jit
def scramble(x):
    x = (x ^ (x >> 16)) * 0x21F0AAAD
    x = (x ^ (x >> 15)) * 0x735A2D97
    return x ^ (x >> 15)

@triton.jit
def draw(seed, edge, column):
    key = scramble((edge ^ seed).to(tl.uint32))
    key = scramble(key + (seed >> 32).to(tl.uint32) + (edge >> 32).to(tl.uint32))
    return scramble(column.to(tl.uint32) * 0x61C88647 + key) >> 8

@triton.jit
def peak(x, axis: tl.constexpr):
    nans = tl.sum(tl.where(x != x, x, 0), axis)
    return tl.where(nans != nans, nans, tl.max(x, axis))

@triton.jit
"""


class Source(NamedTuple):
    kernel: TritonKernel
    table: list[int]
    live_columns: int  # the most that a lane holds at once, apart from what it carries


def source_for(
    program: EdgeProgram,
    side: int | None,
    is_sorted: bool,
    strides: dict[int, tuple[int, ...]],
    settings: TileSettings,
) -> Source:
    """For a program of opcodes, whose goals reduce to `side` or to no side.

    The parameters are the edges, the run, the table, the grouped order, the ids of each side in
    `sides_read` in that order, each tensor in `tensors_read`, and each goal's results.
    """
    return _KernelWriter(program, side, is_sorted, strides, settings).source()


def sides_read(program: EdgeProgram) -> list[int]:
    sides = {step.side for step in program.steps} | {goal.side for goal in program.goals}
    return sorted(side for side in sides if side is not None)


def tensors_read(program: EdgeProgram) -> dict[int, str]:
    """Each with the kind of step that reads it."""
    return {step.tensor: step.op for step in program.steps if step.tensor is not None}


class _KernelWriter:
    def __init__(
        self,
        program: EdgeProgram,
        side: int | None,
        is_sorted: bool,
        strides: dict[int, tuple[int, ...]],
        settings: TileSettings,
    ) -> None:
        self.program, self.side, self.is_sorted, self.settings = program, side, is_sorted, settings
        values, goals = as_graph(program)
        self.lowering = Lowering(values, strides, settings)
        self.float = self.lowering.float
        self.before: list[str] = []
        self.each_turn: list[Tile] = []
        self.after: list[Tile] = []
        self.carried_words, self.carries_in_memory = 0.0, False
        # Each goal is taken as soon as it can be, which lets go of its values early.
        for at in sorted(range(len(goals)), key=lambda at: max(program.goals[at].values)):
            self._add(goals[at], at)
        self.lowering.finish()

    def _add(self, goal: Goal, at: int) -> None:
        if goal.kind == "outer":
            return self._outer(goal, at)
        (value,), lowering = goal.values, self.lowering
        for columns in map(padded, lowering.runs_of(value)):
            own, size = lowering.whole(value, columns, None), len(columns)
            if goal.kind == "keep":
                pointers = self._pointers(f"out{at} + e", columns, value.width)
                self.each_turn.append(_store(pointers, own, self._mask("live", columns)))
            elif goal.kind == "sum all":
                term = tile("tl.sum(tl.where(live, {}, 0), 0)[None, :]", own, size=0)
                pointers = self._pointers(f"out{at} + block", columns, value.width)
                self._total(term, (1, size), pointers, self._mask("", columns))
            elif goal.kind == "sum":
                self._sum(own, columns, value.width, at)
            else:
                self._extreme(own, columns, value.width, at, goal.kind.endswith("max"))

    def _pointers(self, row: str, columns: Columns, width: int) -> Tile:
        return tile(f"{row} * {width} + {{}}", self.lowering.index(columns), size=0)

    def _mask(self, rows: str, columns: Columns) -> Tile:
        if columns.min() >= 0:
            return tile(rows or "None", size=0)
        return tile(f"{rows} & {{}}" if rows else "{}", self.lowering.mask(columns >= 0), size=0)

    def _carried(self, shape: tuple[int, int], start: str, dtype: str) -> str:
        self.before.append(f"a{len(self.before)} = tl.full({shape}, {start}, {dtype})")
        return f"a{len(self.before) - 1}"

    def _has_registers(self, numbers: int) -> bool:
        words = numbers * self.settings.dtype.itemsize // 4 / (32 * self.settings.warps)
        if self.carried_words + words > _MOST_CARRIED_WORDS:
            self.carries_in_memory = True
            return False
        self.carried_words += words
        return True

    def _total(self, term: Tile, shape: tuple[int, int], pointers: Tile, mask: Tile) -> None:
        if self._has_registers(shape[0] * shape[1]):
            name = self._carried(shape, "0", self.float)
            self.each_turn.append(tile(f"{name} += {{}}", term))
            self.after.append(_store(pointers, tile(name), mask))
        else:
            earlier = tile("tl.where(turn == 0, 0, tl.load({}, {}))", pointers, mask, size=0)
            self.each_turn.append(_store(pointers, tile("{} + {}", earlier, term), mask))

    def _sum(self, own: Tile, columns: Columns, width: int, at: int) -> None:
        pointers = self._pointers(f"out{at} + slot", columns, width)
        if self._has_registers(self.settings.lanes * len(columns)):
            name = self._carried((self.settings.lanes, len(columns)), "0", self.float)
            total = tile(f"{name} + {{}}", own)
            self.each_turn.append(_store(pointers, total, self._mask("ends", columns)))
            self.each_turn.append(tile(f"{name} = tl.where(ends, 0, {{}})", total))
        else:
            mask = self._mask("live", columns)
            total = tile("tl.load({}, {}) + {}", pointers, mask, own)
            self.each_turn.append(_store(pointers, total, mask))

    def _extreme(self, own: Tile, columns: Columns, width: int, at: int, is_max: bool) -> None:
        """The first of equal values wins, and so does the first NaN."""
        pointers = [self._pointers(f"{n}{at} + slot", columns, width) for n in ("out", "winners")]
        shape = self.settings.lanes, len(columns)
        is_carried = self._has_registers(2 * shape[0] * shape[1])
        mask = self._mask("ends" if is_carried else "live", columns)
        if is_carried:
            names = self._carried(shape, "0", self.float), self._carried(shape, "-1", "tl.int32")
            best, winner = map(tile, names)
        else:
            best, winner = (tile("tl.load({}, {})", each, mask) for each in pointers)
        text = f"({{2}} >= 0) & (({{0}} {'<=' if is_max else '>='} {{1}}) | ({{1}} != {{1}}))"
        stays = tile(text, own, best, winner)
        best = tile("tl.where({}, {}, {})", stays, best, own)
        winner = tile("tl.where({}, {}, e.to(tl.int32))", stays, winner)
        self.each_turn += _store(pointers[0], best, mask), _store(pointers[1], winner, mask)
        if is_carried:
            self.each_turn.append(tile(f"{names[0]} = {{}}", best))
            self.each_turn.append(tile(f"{names[1]} = tl.where(ends, -1, {{}})", winner))

    def _outer(self, goal: Goal, at: int) -> None:
        lowering, groups, dtype = self.lowering, goal.groups, goal.narrow_dtype
        widths = [value.width // groups for value in goal.values]

        def factors(which: int, run: np.ndarray) -> Iterator[Tile]:
            for group in range(groups):
                columns = padded(run + group * widths[which])
                yield tile(
                    "tl.where(live, {}, 0)", lowering.whole(goal.values[which], columns, None)
                )

        def term(a: Tile, b: Tile) -> Tile:
            if min(a.size, b.size) > 1:
                return lowering.product(tile("tl.trans({})", a), b, dtype, 0)
            text = "tl.sum({} * {}, 0)" + ("[None, :]" if a.size == 1 else "[:, None]")
            return tile(text, lowering.narrowed(a, dtype), lowering.narrowed(b, dtype), size=0)

        for first in lowering.runs_of(goal.values[0], groups):
            for second in lowering.runs_of(goal.values[1], groups):
                total, *others = map(term, factors(0, first), factors(1, second))
                for other in others:
                    total = tile("{} + {}", total, other)
                rows, columns = padded(first), padded(second)
                pointers = tile(
                    "{} + {}",
                    self._pointers(f"out{at} + block", columns, widths[0] * widths[1]),
                    lowering.index(rows, ":, None", widths[1]),
                )
                masks = lowering.mask(rows >= 0, ":, None"), lowering.mask(columns >= 0)
                self._total(total, (len(rows), len(columns)), pointers, tile("{} & {}", *masks))

    def _parameters(self) -> Iterator[tuple[str, str]]:
        floats = "*fp32" if self.settings.dtype is torch.float32 else "*fp64"
        yield from (("edges", "i64"), ("run", "i32"), ("table", "*i32"), ("order", "*i32"))
        yield from ((f"side{side}", "*i32") for side in sides_read(self.program))
        for at, op in tensors_read(self.program).items():
            yield f"t{at}", {"winner": "*i32", "noise": "*i64"}.get(op, floats)
        for at, goal in enumerate(self.program.goals):
            yield f"out{at}", floats
            if goal.kind.startswith("first"):
                yield f"winners{at}", "*i32"

    def _start_of_turn(self) -> Iterator[str]:
        """A lane that is past the last edge reads that edge again, and writes nothing."""
        lanes, side = self.settings.lanes, self.side
        if side is None:
            yield f"place = (block * run + turn) * {lanes} + tl.arange(0, {lanes})[:, None]"
        else:
            yield "place = lane * run + turn"
        yield "live = place < edges"
        yield "at = tl.minimum(place, edges - 1)"
        yield "e = at" if self.is_sorted else "e = tl.load(order + at).to(tl.int64)"
        yield from (f"id{k} = tl.load(side{k} + at).to(tl.int64)" for k in sides_read(self.program))
        if side is not None:
            yield f"slot = id{side} + lane"
            yield "goes_on = (turn + 1 < run) & (place + 1 < edges)"
            yield f"ends = live & (tl.load(side{side} + at + 1, goes_on, -1) != id{side})"

    def source(self) -> Source:
        lanes, parameters = self.settings.lanes, tuple(self._parameters())
        turn, live_columns = _statements(self.each_turn, "v")
        if self.settings.hoists:
            self.before += _hoisted(turn)
        stages = 1 if self.carries_in_memory else self.settings.stages
        lines = [
            f"FLOAT: tl.constexpr = {self.float}",
            "block = tl.program_id(0).to(tl.int64)",
            f"lane = block * {lanes} + tl.arange(0, {lanes})[:, None]",
            *self.before,
            f"for turn in tl.range(0, run, num_stages={stages}):",
            *(f"    {line}" for line in (*self._start_of_turn(), *turn)),
            # Another thread may read in the next turn what this one has written.
            *["    tl.debug_barrier()"] * self.carries_in_memory,
            *_statements(self.after, "w")[0],
        ]
        head = f"def fused({', '.join(name for name, _ in parameters)}):\n"
        text = _PREAMBLE + head + "".join(f"    {line}\n" for line in lines)
        kernel = TritonKernel(text, parameters, self.settings.warps)
        return Source(kernel, self.lowering.table, live_columns)


def _hoisted(turn: list[str]) -> list[str]:
    import re

    varying, found = {"e", "live", "slot", "ends", "turn"}, []
    for line in turn[:]:
        name, _, text = line.partition(" = ")
        words = set(re.findall(r"\w+", text))
        if name[0] == "v" and not (
            words & varying or any(re.fullmatch(r"(id|a)\d+", w) for w in words)
        ):
            found.append(line)
            turn.remove(line)
        else:
            varying.add(name)
    return found


def _store(pointers: Tile, value: Tile, mask: Tile) -> Tile:
    return tile("tl.store({}, {}, {})", pointers, value, mask)


def _statements(roots: list[Tile], prefix: str) -> tuple[list[str], int]:
    """Their lines, with no expression twice, and the most columns that are held at once."""
    lines: list[str] = []
    names: dict[Any, str] = {}  # by tile, and by expression
    spans: dict[str, list[int]] = {}  # a name's size, its line, and the last line that reads it
    statements = set(roots)
    for each in in_order(roots):
        args = [names[arg] for arg in each.args]
        text = each.text.format(*args)
        if each in statements:
            lines.append(text)
        elif text.isidentifier() or text in names:
            names[each] = names.get(text, text)
            continue
        else:
            names[each] = names[text] = name = f"{prefix}{len(lines)}"
            spans[name] = [each.size, len(lines), len(lines)]
            lines.append(f"{name} = {text}")
        for arg in spans.keys() & args:
            spans[arg][2] = len(lines) - 1
    changes = np.zeros(len(lines) + 1, np.int64)
    for size, first, last in spans.values():
        changes[first] += size
        changes[last] -= size
    return lines, int(changes.cumsum().max())
