"""Turns an edge program into the steps of csrc/cpu/fusion/program.h.

Gathers, slices and broadcasts are no steps: they only say where a step finds its rows. Elementwise
operations of one width join in a chain, which stays open until another step needs a value of it.
"""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gnnreduce._fusion.graph.operations import OPERATIONS
from gnnreduce._fusion.graph.program import EXTREMES, EdgeProgram, Instruction

_NAMES = "chain copy prefetch winner noise repeat fold peak transpose linear".split()  # noqa: SIM905
_NAMES += ["sorted sum", "sum all", "moments", "outer", "sum", "wide sum", *EXTREMES]
_NAMES += "load store add sub mul div lt le eq gate where".split()  # noqa: SIM905
_NAMES += ["sub from", "div into", "gt", "ge", "gate by"]
_NAMES += "abs sqrt exp expm1 log log1p tanh sigmoid softplus erf sin cos round".split()  # noqa: SIM905
OPCODES = {name: code for code, name in enumerate(_NAMES)}
# The same operation with its operands the other way round.
_SWAPPED = {"sub": "sub from", "div": "div into", "lt": "gt", "le": "ge", "gate": "gate by"}
_TILE, _TEMPORARY, _TENSOR, _TABLE, _SENT = range(5)
_VECTOR, _CHAIN_ROWS = 16, 12  # the most that any instruction set has


class SideKind(NamedTuple):
    """What the encoding depends on in a side's ids."""

    is_sorted: bool
    has_hub: bool
    is_large: bool  # Its tables may not fit in the cache.


@dataclass(eq=False)
class _Buffer:
    """Room among a thread's tiles: `width` numbers for each edge, or a chain's temporary."""

    width: int
    writers: list[_Chain] = field(default_factory=list)
    start: int = 0


class _Operand(NamedTuple):
    space: int = _TILE
    address: Any = 0  # a `_Buffer` in the first two spaces
    side: int = 0
    offset: int = 0
    stride: int = 0
    is_scalar: bool = False


class _Step(NamedTuple):
    op: str
    width: int
    out: _Operand = _Operand()
    ins: Sequence[_Operand] = ()
    numbers: Sequence[Any] = ()  # A `_Buffer` stands for its start.


@dataclass(eq=False)
class _Chain:
    """Each link is an operation, its value or else where it is stored, and its args."""

    width: int
    links: list[tuple[str, Any, list[Any]]] = field(default_factory=list)
    is_open: bool = True


class Code:
    """Its addresses are those of the sides, the tensors, the constants and the results.

    Attributes:
        weights: For each, its tensor, whether it is transposed, and whether it is in bfloat16.
    """

    def __init__(self, program: EdgeProgram, sides: Sequence[SideKind], tensors: int) -> None:
        self.steps, self.sides = program.steps, sides
        self.constants: list[str] = []
        self.weights: list[tuple[int, bool, bool]] = []
        self.sent_width = self.spilled_width = self.total_numbers = 0
        self._constants_at = len(sides) + tensors
        self._order: list[_Step | _Chain] = []
        self._of_round: list[_Step] = []
        self._open: dict[int, _Chain] = {}
        self._chains: dict[int, _Chain] = {}  # by the values that they compute
        self._operands: dict[int, _Operand] = {}
        self._dense: dict[int, _Operand] = {}
        self._sent: dict[int, int] = {}
        ready: dict[int, list[int]] = {}
        for number, goal in enumerate(program.goals):  # Each is taken as soon as it can be.
            ready.setdefault(max(goal.values), []).append(number)
        for at, step in enumerate(self.steps):
            self._add(at, step)
            for number in ready.get(at, ()):
                self._goal(program.goals[number], self._constants_at + 1 + 2 * number)
        for chain in list(self._open.values()):
            self._close(chain)
        self._flat = [self._steps_of(each) for each in self._order]

    # Where values are.

    def _close(self, chain: _Chain) -> None:
        if chain.is_open:
            chain.is_open = False
            self._order.append(self._open.pop(chain.width))

    def _ready(self, operand: _Operand) -> _Operand:
        for chain in operand.address.writers if operand.space == _TILE else ():
            self._close(chain)
        return operand

    def _new(self, width: int) -> _Operand:
        return _Operand(_TILE, _Buffer(width), stride=width)

    def _operand(self, at: int) -> _Operand:
        """Where a step that is added now finds a value, without moving it if it is anywhere."""
        if at not in self._operands:
            step = self.steps[at]
            if step.op == "slice":
                whole = self._operand(step.args[0])
                shift = 0 if whole.is_scalar else step.numbers[1]
                self._operands[at] = whole._replace(offset=whole.offset + shift)
            elif step.op == "repeat":
                own = self._operand(step.args[0])
                own = self._in_tile(step.args[0]) if own.space == _TABLE else own
                self._operands[at] = own._replace(is_scalar=True)
            elif step.op == "cat":
                self._put(at, out := self._new(step.width))
                self._operands[at] = out
            else:
                self._operands[at] = out = self._new(step.width)
                out.address.writers.append(self._chains[at])
        return self._ready(self._operands[at])

    def _in_rows(self, at: int) -> _Operand:
        """For a step that takes rows at any stride."""
        operand = self._operand(at)
        return self._in_tile(at) if operand.space == _TABLE or operand.is_scalar else operand

    def _in_tile(self, at: int) -> _Operand:
        """For a step that takes one row right after another, and may read past their end."""
        operand, width = self._operand(at), self.steps[at].width
        if operand.space == _TILE and operand.stride == width and not operand.is_scalar:
            return operand
        if at not in self._dense:
            self._put(at, self._dense.setdefault(at, self._new(width)))
        return self._ready(self._dense[at])

    def _pieces(self, at: int) -> list[tuple[int, int]]:
        """The values that lie side by side in this one, each with its first column."""
        step, found, start = self.steps[at], [], 0
        if step.op != "cat" or at in self._operands:
            return [(at, 0)]
        for arg in step.args:
            found += [(piece, start + offset) for piece, offset in self._pieces(arg)]
            start += self.steps[arg].width
        return found

    def _put(self, at: int, out: _Operand) -> None:
        for piece, start in self._pieces(at):
            width, own = self.steps[piece].width, out._replace(offset=out.offset + start)
            if width < _VECTOR:
                self._order.append(
                    _Step("copy", width, own, [self._operand(piece)], (1, 0, 0, width))
                )
                continue
            chain = self._link("store", own, width, [piece])
            if own.space == _TILE:
                own.address.writers.append(chain)

    # Steps.

    def _link(self, op: str, result: Any, width: int, args: Sequence[int]) -> _Chain:
        def source(arg: int) -> Any:
            chain = self._chains.get(arg)
            if chain is not None and chain.is_open and chain.width == width:
                return arg
            operand = self._operand(arg)
            is_constant = operand.is_scalar and not operand.stride
            return operand if width >= _VECTOR or is_constant else self._in_tile(arg)

        for arg in args:  # One arg may close the chain that another is in.
            source(arg)
        sources = [*map(source, args)]
        chain = self._open.setdefault(width, _Chain(width))
        chain.links.append((op, result, sources))
        return chain

    def _add(self, at: int, step: Instruction) -> None:
        op, width, args, numbers, tensor, side = step
        address = 0 if tensor is None else len(self.sides) + tensor
        if op == "constant":
            self.constants += numbers * (numbers[0] not in self.constants)
            offset = self.constants.index(numbers[0])
            self._operands[at] = _Operand(_TENSOR, self._constants_at, 0, offset, 0, True)
        elif op == "number":
            self._operands[at] = _Operand(_TENSOR, address, 0, numbers[0], 0, True)
        elif op in ("shared", "edge"):
            self._operands[at] = _Operand(_TENSOR, address, stride=width * (op == "edge"))
        elif op == "node":
            self._operands[at] = _Operand(_TABLE, address, side or 0, stride=width)
            if self.sides[side or 0].is_large:
                self._order.append(_Step("prefetch", width, ins=[self._operands[at]]))
        elif op in OPERATIONS or op == "ties":
            self._chains[at] = self._link("eq" if op == "ties" else op, at, width, args)
        elif not (op in ("slice", "cat", "repeat") and _is_view(step)):
            out = self._new(width)
            self._order += self._steps_for(step, out, _Operand(_TABLE, address, side or 0))
            self._operands[at] = out

    def _steps_for(self, step: Instruction, out: _Operand, tensor: _Operand) -> list[_Step]:
        op, width, args, numbers, *_ = step
        if op in ("winner", "noise"):
            return [_Step(op, width, out, [tensor], [int(each * 2**24) for each in numbers])]
        if op == "linear":
            groups, is_transposed, is_bfloat16 = numbers[0], numbers[1], bool(numbers[2])
            weight = step.tensor or 0, is_transposed, is_bfloat16
            self.weights += [weight] * (weight not in self.weights)
            ins = [self._in_rows(arg) if groups == 1 else self._in_tile(arg) for arg in args]
            pairs = _Buffer(self.steps[args[0]].width // 2 + groups) if is_bfloat16 else 0
            own = groups, self.weights.index(weight), len(args) - 1, pairs
            return [_Step(op, width, out, ins, own)]
        if op not in ("slice", "cat"):
            return [_Step(op, width, out, [self._in_tile(args[0])], numbers)]
        groups, found = numbers[0], []
        for arg in args:
            source, own = self._in_rows(arg), self.steps[arg].width // groups
            source = source._replace(offset=source.offset + (numbers[1] if op == "slice" else 0))
            sizes = groups, own, width // groups, min(own, width // groups)
            found.append(_Step("copy", width, out, [source], sizes))
            out = out._replace(offset=out.offset + own)
        return found

    def _goal(self, goal: Any, address: int) -> None:
        kind, (at, *others), side, groups, narrow_dtype = goal
        width, is_bfloat16 = self.steps[at].width, bool(narrow_dtype)
        out = _Operand(_TENSOR if side is None else _TABLE, address, side or 0, stride=width)
        if kind == "keep":
            self._put(at, out)
        elif kind == "outer":
            ins = [self._in_rows(v) if groups == 1 else self._in_tile(v) for v in goal.values]
            sizes = width // groups, self.steps[others[0]].width // groups
            pairs = _Buffer((width + self.steps[others[0]].width) // 2 + 1) if is_bfloat16 else 0
            numbers: Any = groups, *sizes, pairs, is_bfloat16, self._total(sizes[0] * sizes[1])
            self._order.append(_Step(kind, width, out._replace(stride=0), ins, numbers))
        elif kind == "moments":
            ins, numbers = [self._in_rows(at)], (0,) * 5 + (self._total(2 * width + 1),)
            self._order.append(_Step(kind, width, out._replace(stride=0), ins, numbers))
        elif kind == "sum all" or (kind == "sum" and self._is_summed_in_place(side)):
            for piece, start in self._pieces(at):
                own, ins = self.steps[piece].width, [self._in_rows(piece)]
                if kind == "sum":
                    step = _Step("sorted sum", own, out, ins, [self.spilled_width])
                    self.spilled_width += own
                else:
                    step = _Step(
                        kind, own, out._replace(stride=0), ins, [0] * 5 + [self._total(own)]
                    )
                self._order.append(step._replace(out=step.out._replace(offset=start)))
        else:
            if at not in self._sent:
                self._sent[at] = self.sent_width
                self._put(at, _Operand(_SENT, self.sent_width, stride=width))
                self.sent_width += width
            op = "wide sum" if kind == "sum" and self.sides[side].has_hub else kind
            self._of_round.append(
                _Step(op, width, out, [_Operand(_SENT, self._sent[at])], [address + 1])
            )

    def _is_summed_in_place(self, side: int) -> bool:
        return self.sides[side].is_sorted and not self.sides[side].has_hub

    def _total(self, count: int) -> int:
        start = self.total_numbers
        self.total_numbers += -(-count // _VECTOR) * _VECTOR
        return start

    def _steps_of(self, item: _Step | _Chain) -> list[_Step]:
        """A step, or a chain and its links. The latest value is in registers; any other that the
        chain needs again is in a temporary, unless it has been stored for later steps."""
        if isinstance(item, _Step):
            return [item]
        last_read = {
            s: at for at, (*_, own) in enumerate(item.links) for s in own if type(s) is int
        }
        places: dict[int, _Operand] = {}
        free: list[_Operand] = []
        links: list[_Step] = []
        held: Any = None

        def emit(op: str, *sources: Any) -> None:
            links.append(_Step(op, 0, ins=[places[s] if type(s) is int else s for s in sources]))

        for at, (op, result, sources) in enumerate(item.links):
            if len(sources) == 2 and sources[1] == held != sources[0]:
                op, sources = _SWAPPED.get(op, op), sources[::-1]
            is_kept = op == "store" and sources[0] == held
            is_read_again = last_read.get(held, -1) > at or held in sources[sources[0] == held :]
            if type(held) is int and held not in places and is_read_again and not is_kept:
                places[held] = free.pop() if free else _Operand(_TEMPORARY, _Buffer(0))
                emit("store", places[held])
            if sources[0] != held:
                emit("load", held := sources[0])
            if op == "store":
                emit(op, result)
            else:
                emit(op, *sources[1:])
                if (held := result) in self._operands:
                    emit("store", places.setdefault(result, self._operands[result]))
            done = {s for s in sources if type(s) is int and last_read[s] == at and s in places}
            free += [places[s] for s in done if places[s].space == _TEMPORARY and s != held]
        return [_Step("chain", item.width, numbers=(len(links), item.width < _VECTOR)), *links]

    # Memory.

    def laid_out(self, tile_edges: int) -> tuple[array[int], int, int]:
        """The steps' words, the number of a tile's steps, and the size of a thread's tiles."""
        buffers = [
            list(dict.fromkeys(b for s in steps for b in _buffers(s))) for steps in self._flat
        ]
        last = {buffer: at for at, own in enumerate(buffers) for buffer in own}
        free: dict[int, list[int]] = {}
        placed: set[_Buffer] = set()
        size = 0
        for at, own in enumerate(buffers):
            for buffer in own:
                if buffer in placed:
                    continue
                placed.add(buffer)
                if free.get(buffer.width):
                    buffer.start = free[buffer.width].pop()
                    continue
                numbers = tile_edges * buffer.width or _CHAIN_ROWS * _VECTOR
                buffer.start, size = size, size + -(-numbers // _VECTOR) * _VECTOR + _VECTOR
            for buffer in own:
                if last[buffer] == at:
                    free.setdefault(buffer.width, []).append(buffer.start)
        steps = [step for own in self._flat for step in own]
        receivers = sorted(self._of_round, key=lambda step: step.out.side)
        words = array("q", [word for step in (*steps, *receivers) for word in _words(step)])
        return words, len(steps), size


WORDS_A_STEP = 2 + 3 * len(_Operand._fields) + 6


def _is_view(step: Instruction) -> bool:
    return step.numbers[0] == 1 and (step.op != "repeat" or step.numbers[2] == 1)


def _buffers(step: _Step) -> list[_Buffer]:
    given = step.out.address, *(each.address for each in step.ins), *step.numbers
    return [each for each in given if type(each) is _Buffer]


def _words(step: _Step) -> list[int]:
    words = [OPCODES[step.op], step.width]
    for each in step.out, *step.ins, *[_Operand()] * (2 - len(step.ins)):
        if type(each.address) is _Buffer:
            each = each._replace(address=0, offset=each.offset + each.address.start)
        words += each
    words += [each.start if type(each) is _Buffer else each for each in step.numbers]
    return words + [0] * (WORDS_A_STEP - len(words))
