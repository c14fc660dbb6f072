"""Turns a program's values into Triton expressions, each for a tile of edges × columns.

It works from the results back. A result asks for some columns of a value, which asks for some of
its args'. A slice, a concatenation or a transpose only passes the request on, and a tensor or a
weight is read at just those columns, so that few numbers ever move between threads.

In the expressions, `e` is each lane's edge and `id0`, `id1`, ... are its nodes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch

from gnnreduce._fusion.engines.gpu.columns import (
    Columns,
    by_label,
    common_labels,
    labels_of,
    padded,
)
from gnnreduce._fusion.graph.operations import OPERATIONS
from gnnreduce._fusion.graph.planes import REARRANGING, sources_of
from gnnreduce._fusion.graph.values import Value

TYPES = {
    torch.float32: "tl.float32",
    torch.float64: "tl.float64",
    torch.float16: "tl.float16",
    torch.bfloat16: "tl.bfloat16",
}
# `tl.dot` sums over at least 16 terms. For up to 4, separate products are quicker than padding.
_LEAST_DEPTH, _MOST_SEPARATE_TERMS = 16, 4
# From this many adjacent columns, the terms of a fold are tiles of their own.
_LONG_RUN = 16


class TileSettings(NamedTuple):
    lanes: int  # the edges in a tile
    widest: int  # the most columns in one
    warps: int
    dtype: torch.dtype
    precision: str  # `tl.dot`'s, for float32
    hoists: bool = False
    stages: int = 1
    flips: bool = False


@dataclass(eq=False)
class Tile:
    """`text` has a field for each arg. Its result broadcasts to lanes × `size`."""

    text: str = ""
    args: tuple[Tile, ...] = ()
    size: int = 1

    def define(self, other: Tile) -> None:
        self.text, self.args = "{}", (other,)


def tile(text: str, *args: Tile, size: int | None = None) -> Tile:
    return Tile(text, args, max((arg.size for arg in args), default=1) if size is None else size)


def _sum(terms: Sequence[Tile]) -> Tile:
    return reduce(lambda a, b: tile("{} + {}", a, b), terms)


def _only(columns: Columns, chosen: np.ndarray) -> Columns:
    return np.where(chosen, columns, -1)


class Lowering:
    """Call `take` for what the results need, and then `finish`.

    Attributes:
        table: The columns that no formula gives. The kernel takes them as `table`.
    """

    def __init__(
        self, values: Sequence[Value], strides: dict[int, tuple[int, ...]], settings: TileSettings
    ) -> None:
        self.values, self.strides, self.settings = values, strides, settings
        self.float = TYPES[settings.dtype]
        self.labels = labels_of(values, settings.widest)
        self.table: list[int] = []
        self._offsets: dict[bytes, int] = {}
        self._requests: dict[Value, dict[bytes, tuple[Columns, Tile]]] = {v: {} for v in values}

    def take(self, value: Value, columns: Columns) -> Tile:
        return self._requests[value].setdefault(
            columns.tobytes(), (columns, Tile(size=len(columns)))
        )[1]

    def runs_of(self, value: Value, groups: int = 1) -> list[np.ndarray]:
        """The columns within a group that are best computed together."""
        labels = common_labels(self.labels[value].reshape(groups, -1))
        return by_label(labels, self.settings.widest)

    def finish(self) -> None:
        for value in reversed(self.values):
            requests = [*self._requests[value].values()]
            if value.op in REARRANGING:
                sources = sources_of(value)
                for columns, result in requests:
                    result.define(self._rearranged(value, _only(sources[columns], columns >= 0)))
            elif not value.args:
                for columns, result in requests:
                    result.define(self._read(value, columns))
            else:
                self._compute(value, requests)

    # Indices and masks, as a row or as a column.

    def _numbers(self, numbers: np.ndarray) -> str:
        if (key := numbers.tobytes()) not in self._offsets:
            self._offsets[key] = len(self.table)
            self.table += numbers.tolist()
        return f"tl.load(table + {self._offsets[key]} + tl.arange(0, {len(numbers)}))"

    def index(self, columns: Columns, axis: str = "None, :", stride: int = 1) -> Tile:
        places = np.flatnonzero(columns >= 0)
        first, last = columns[places[[0, -1]]]
        step = (last - first) // max(places[-1] - places[0], 1) if len(columns) > 1 else 0
        start = first - step * places[0]
        if np.array_equal(columns[places], start + step * places):
            text = f"tl.arange(0, {len(columns)}) * {step * stride} + {start * stride}"
        else:
            text = self._numbers(columns * stride)
        return tile(f"({text})[{axis}]", size=0)

    def mask(self, chosen: np.ndarray, axis: str = "None, :") -> Tile:
        places, every = np.flatnonzero(chosen), f"tl.arange(0, {len(chosen)})"
        if places[-1] - places[0] == len(places) - 1:
            text = f"({every} >= {places[0]}) & ({every} < {places[-1] + 1})"
        else:
            text = f"{self._numbers(chosen.astype(np.int64))} != 0"
        return tile(f"({text})[{axis}]", size=0)

    def _load(self, pointers: Tile, masks: Sequence[Tile], size: int) -> Tile:
        condition = " & ".join(["{}"] * len(masks))
        text = f"tl.load({{}}, {condition}, 0)" if masks else "tl.load({})"
        return tile(text, pointers, *masks, size=size)

    def _padding(self, columns: Columns, axis: str = "None, :") -> list[Tile]:
        return [self.mask(columns >= 0, axis)] if columns.min() < 0 else []

    def whole(self, value: Value, columns: Columns, padding: str | None = "0") -> Tile:
        """With its full shape, and with `padding` where it has no column."""
        own, size = self.take(value, columns), len(columns)
        if padding is not None and columns.min() < 0:
            own = tile(f"tl.where({{}}, {{}}, {padding})", self.mask(columns >= 0), own)
        return self._broadcast(own, size)

    def _broadcast(self, own: Tile, size: int) -> Tile:
        return tile(f"tl.broadcast_to({{}}, {self.settings.lanes}, {size})", own, size=size)

    def _merged(self, parts: Sequence[tuple[np.ndarray, Tile]]) -> Tile:
        """Each part gives the positions that its mask chooses."""
        result = parts[0][1]
        for chosen, part in parts[1:]:
            result = tile("tl.where({}, {}, {})", self.mask(chosen), part, result, size=len(chosen))
        return result

    # Values that are not computed.

    def _read(self, value: Value, columns: Columns) -> Tile:
        op, size = value.op, len(columns)
        if op == "constant":
            number = torch.tensor(
                float.fromhex(value.numbers[0]), dtype=torch.float64, device="cpu"
            )
            dtype = self.settings.dtype
            bits = number.to(dtype).view(torch.int32 if dtype.itemsize == 4 else torch.int64).item()
            integer = f"tl.full((1, 1), {bits}, tl.int{8 * dtype.itemsize})"
            return tile(f"{integer}.to({self.float}, bitcast=True)", size=0)
        tensor = f"t{value.tensor[1]}"
        if op == "number":
            return tile(
                f"tl.load({tensor} + {value.numbers[0]} + tl.arange(0, 1))[None, :]", size=0
            )
        distinct = np.unique(columns[columns >= 0])
        if len(distinct) == 1 and size > 1:
            return self._read(value, distinct)
        if op == "noise":
            draw = f"draw(tl.load({tensor}), e, {{}}) >= {int(value.numbers[0] * 2**24)}"
            return tile(f"({draw}).to({self.float})", self.index(columns), size=size)
        row = {"shared": "0", "edge": "e"}.get(op, f"id{value.side}")
        pointers = tile(f"{tensor} + {row} * {value.width} + {{}}", self.index(columns), size=0)
        found = self._load(pointers, self._padding(columns), size)
        return tile(f"({{}} == e).to({self.float})", found) if op == "winner" else found

    def _rearranged(self, value: Value, sources: Columns) -> Tile:
        parts = []
        for arg in value.args:
            if (chosen := (sources >= 0) & (sources < arg.width)).any():
                parts.append((chosen, self.take(arg, _only(sources, chosen))))
            sources = sources - arg.width
        return self._merged(parts)

    # Values that are computed.

    def _compute(self, value: Value, requests: list[tuple[Columns, Tile]]) -> None:
        """A sum is computed once, as it could round otherwise in another tile. An elementwise step
        may be computed twice, which is quicker than moving its result between threads."""
        is_elementwise = value.op not in ("linear", "fold", "peak")
        spare = value.width if is_elementwise else 0
        homes, places = np.full(value.width, -1), np.zeros(value.width, np.int64)
        tiles: list[tuple[Columns, Tile]] = []
        for columns, result in sorted(requests, key=lambda each: -len(np.unique(each[0]))):
            wanted = columns[columns >= 0]
            distinct = wanted[np.sort(np.unique(wanted, return_index=True)[1])]
            missing = distinct[homes[distinct] < 0]
            is_repeated = len(distinct) < len(wanted)
            again = len(distinct) - len(missing)
            if not is_repeated and again <= spare:
                spare -= again
                new: Columns | None = columns
            else:
                new = padded(missing) if len(missing) else None
            if new is not None:
                own = np.flatnonzero((new >= 0) & (homes[new] < 0))
                homes[new[own]], places[new[own]] = len(tiles), own
                tiles.append((new, self._formula(value, new)))
            if new is columns:
                result.define(tiles[-1][1])
                continue
            parts = []
            for home in np.unique(homes[distinct]):
                chosen = (columns >= 0) & (homes[columns] == home)
                source, size = tiles[home][1], len(tiles[home][0])
                parts.append((chosen, self._moved(source, size, _only(places[columns], chosen))))
            result.define(self._merged(parts))

    def _moved(self, source: Tile, size: int, places: Columns) -> Tile:
        """The numbers at some places of a tile with `size` columns."""
        count, lanes = len(places), self.settings.lanes
        at = np.flatnonzero(places >= 0)
        if size == 1 or (size == count and np.array_equal(places[at], at)):
            return source
        source = self._broadcast(source, size)
        if (places[at] == places[at[0]]).all():
            chosen = self.mask(np.arange(size) == places[at[0]])
            zero = self._read(Value("constant", 1, numbers=((-0.0).hex(),)), places)
            text = "tl.sum(tl.where({}, {}, {}), 1, keep_dims=True)"
            return tile(text, chosen, source, zero, size=1)
        if times := count // size:
            for pattern, axes, shape in (
                (at // times, ":, :, None", (size, times)),
                (at % size, ":, None, :", (times, size)),
            ):
                if np.array_equal(places[at], pattern):
                    spread = f"tl.broadcast_to({{}}[{axes}], {lanes}, {shape[0]}, {shape[1]})"
                    return tile(f"tl.reshape({spread}, {lanes}, {count})", source, size=count)
        index = tile(f"{self._numbers(places.clip(0))}[None, :]", size=0)
        return tile("tl.gather({}, {}, 1)", source, self._broadcast(index, count), size=count)

    def _formula(self, value: Value, columns: Columns) -> Tile:
        if value.op == "linear":
            return self._linear(value, columns)
        if value.op in ("fold", "peak"):
            return self._fold(value, columns)
        text = OPERATIONS["eq" if value.op == "ties" else value.op].in_triton
        return tile(text, *(self.take(arg, columns) for arg in value.args))

    def _fold(self, value: Value, columns: Columns) -> Tile:
        (arg,), is_sum, size = value.args, value.op == "fold", len(columns)
        sources = np.where(columns[:, None] >= 0, sources_of(value)[columns], -1)
        inner, lanes = value.numbers[2], self.settings.lanes
        longest = 1 if min(inner, size) >= _LONG_RUN else max(self.settings.widest // size, 1)
        parts = []
        for run in by_label(common_labels(self.labels[arg][sources[columns >= 0]]), longest):
            times = padded(run)
            block = np.where(times >= 0, sources[:, times], -1)
            if len(times) == 1:
                parts.append(self.take(arg, block.ravel()))
                continue
            block, axis = (block, 2) if inner == 1 else (block.T, 1)
            terms = self.whole(arg, block.ravel(), "0" if is_sum else 'float("-inf")')
            function = "tl.sum" if is_sum else "peak"
            if size == 1:
                parts.append(tile(f"{function}({{}}, 1)[:, None]", terms, size=1))
            else:
                shaped = f"tl.reshape({{}}, {lanes}, {block.shape[0]}, {block.shape[1]})"
                parts.append(tile(f"{function}({shaped}, {axis})", terms, size=size))
        larger = "tl.maximum({}, {}, tl.PropagateNan.ALL)"
        return _sum(parts) if is_sum else reduce(lambda a, b: tile(larger, a, b), parts)

    def narrowed(self, factor: Tile, dtype: Any) -> Tile:
        """Rounds a factor of a product that is in 16 bits."""
        return tile(f"{{}}.to({TYPES[dtype]}).to({self.float})", factor) if dtype else factor

    def product(self, a: Tile, b: Tile, dtype: Any, size: int) -> Tile:
        """Of two matrices, whose elements are rounded to `dtype` unless that is None."""
        if dtype:
            a, b = (tile(f"{{}}.to({TYPES[dtype]})", each) for each in (a, b))
        is_float32 = not dtype and self.settings.dtype is torch.float32
        option = f', input_precision="{self.settings.precision}"' * is_float32
        return tile(f"tl.dot({{}}, {{}}{option})", a, b, size=size)

    def _linear(self, value: Value, columns: Columns) -> Tile:
        (rows, *bias), (groups, _, dtype) = value.args, value.numbers
        depth, width, size = rows.width // groups, value.width // groups, len(columns)
        parts = []
        for group in np.unique(columns[columns >= 0] // width):
            chosen = (columns >= 0) & (columns // width == group)
            outs, start, terms = _only(columns % width, chosen), group * depth, []
            for run in self.runs_of(rows, groups):
                if size == 1:
                    x = self.narrowed(self.whole(rows, padded(run + start)), dtype)
                    w = self.narrowed(self._weights(value, padded(run), outs, True), dtype)
                    terms.append(tile("tl.sum({} * {}, 1)[:, None]", x, w, size=1))
                elif len(run) > _MOST_SEPARATE_TERMS:
                    x = self.whole(rows, padded(run + start, _LEAST_DEPTH))
                    if self.settings.flips:
                        w = self._weights(value, padded(run, _LEAST_DEPTH), outs, True)
                        y = self.product(w, tile("tl.trans({})", x), dtype, size)
                        terms.append(tile("tl.trans({})", y))
                        continue
                    w = self._weights(value, padded(run, _LEAST_DEPTH), outs)
                    terms.append(self.product(x, w, dtype, size))
                else:
                    for one in run[:, None]:
                        x = self.narrowed(self.take(rows, one + start), dtype)
                        w = self.narrowed(self._weights(value, one, outs), dtype)
                        terms.append(tile("{} * {}", x, w, size=size))
            parts.append((chosen, _sum(terms)))
        return _sum([self._merged(parts), *(self.take(each, columns) for each in bias)])

    def _weights(
        self, value: Value, ins: Columns, outs: Columns, is_transposed: bool = False
    ) -> Tile:
        """A block of a linear layer's matrix, as `ins` × `outs` unless `is_transposed`."""
        strides = self.strides[value.tensor[1]][:: -1 if value.numbers[1] else 1]
        axes = (":, None", "None, :")[:: -1 if is_transposed else 1]
        offsets = map(self.index, (ins, outs), axes, strides)
        pointers = tile(f"t{value.tensor[1]} + {{}} + {{}}", *offsets, size=0)
        masks = self._padding(ins, axes[0]) + self._padding(outs, axes[1])
        return self._load(pointers, masks, 0)
