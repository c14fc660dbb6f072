"""Computes a row of channels × a few components one component at a time.

Tensor products lay a row out with its 3, 5 or 7 components last, so that each step would shuffle
single numbers. A *plane* is one component of every channel. On planes, a contraction is a sum of
whole vectors times numbers of the edge, and only the nodes' tables and sums are reordered.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np

from gnnreduce._fusion.graph.operations import OPERATIONS
from gnnreduce._fusion.graph.program import Goal
from gnnreduce._fusion.graph.values import Value, in_order, joined, repeated, sliced

_FEWEST_CHANNELS, _MOST_PLANES, _DEEPEST = 16, 512, 100
REARRANGING = frozenset(("slice", "cat", "repeat", "transpose"))


class _IrregularError(Exception):
    """Some columns that belong together do not lie at one stride."""


def in_planes(goals: Sequence[Goal]) -> tuple[list[Goal], list[bytes | None]]:
    """The goals, and for each None or the columns of its new result that give the old one."""
    planes, found, orders = _Planes(), [], []
    for goal in goals:
        value, order = goal.values[0], None
        if goal.kind == "sum" and (parts := _planes_of(value)):
            try:
                goal = goal._replace(values=(joined([planes.take(value, p) for p in parts], 1),))
                order = np.concatenate(parts).argsort().tobytes()
            except _IrregularError:
                return list(goals), [None] * len(goals)
        found.append(goal)
        orders.append(order)
    return found, orders


def sources_of(value: Value) -> np.ndarray:
    """For each column of a rearranged or folded value, its columns among those of all its args."""
    groups, *numbers = value.numbers
    columns = np.arange(sum(arg.width for arg in value.args))
    if value.op == "cat":
        parts = np.split(columns, np.cumsum([arg.width for arg in value.args[:-1]]))
        return np.concatenate([each.reshape(groups, -1) for each in parts], 1).ravel()
    if value.op == "slice":
        return columns.reshape(groups, -1)[:, numbers[0] :][:, : value.width // groups].ravel()
    if value.op == "repeat":
        return np.tile(columns.reshape(groups, -1), numbers[0]).ravel()
    swapped = columns.reshape(groups, *numbers).swapaxes(1, 2)
    return swapped.ravel() if value.op == "transpose" else swapped.reshape(value.width, -1)


def _is_contraction(value: Value) -> bool:
    return value.op == "fold" and value.numbers[1] < _FEWEST_CHANNELS


def _planes_of(root: Value) -> list[np.ndarray]:
    """The columns of each plane, or none if the value is as quick to compute as it lies."""
    values = list(in_order([root]))
    repeats = (value.numbers for value in values if value.op == "repeat")
    if not any(
        inner < _FEWEST_CHANNELS
        and (inner > 1 if times >= _FEWEST_CHANNELS else groups >= _FEWEST_CHANNELS)
        for groups, times, inner in repeats
    ):
        return []
    # Columns have one label where they are computed alike, from channel to channel.
    labels: dict[Value, np.ndarray] = {}
    for value in values:
        args = [labels[arg] for arg in value.args]
        if value.op in REARRANGING or _is_contraction(value):
            sources = sources_of(value)
            parts = [each * len(args) + at for at, each in enumerate(args)]
            args = [*np.concatenate(parts)[sources].reshape(value.width, -1).T]
            if value.op == "repeat":
                _, times, inner = value.numbers
                is_over_channels = times >= _FEWEST_CHANNELS
                args.append(
                    sources if is_over_channels else np.arange(value.width) // inner % times
                )
        elif value.op not in OPERATIONS:
            args = []
        labels[value] = reduce(paired, args, np.zeros(value.width, np.int64))
    sizes = np.bincount(labels[root])
    if sizes.min() < _FEWEST_CHANNELS or not 1 < len(sizes) <= _MOST_PLANES:
        return []
    planes = np.split(labels[root].argsort(kind="stable"), sizes.cumsum()[:-1])
    return sorted(planes, key=lambda columns: columns[0])


def paired(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A label for each distinct pair of labels."""
    return np.unique(a * (b.max() + 1) + b, return_inverse=True)[1]


class _Planes:
    def __init__(self) -> None:
        self._taken: dict[tuple[Value, bytes], Value] = {}
        self._tables: dict[Value, Value] = {}  # Each grows by the planes that are read from it.

    def take(self, value: Value, columns: np.ndarray, depth: int = 0) -> Value:
        key = value, columns.tobytes()
        if key not in self._taken:
            self._taken[key] = self._compute(value, columns, depth + 1)
        return self._taken[key]

    def _compute(self, value: Value, columns: np.ndarray, depth: int) -> Value:
        op, count, steps = value.op, len(columns), set(np.diff(columns).tolist())
        if op in ("constant", "number"):
            return Value(op, count, (), value.numbers, value.tensor)
        if steps == {0}:
            return repeated(self.take(value, columns[:1], depth), 1, count)
        if depth > _DEEPEST:
            raise _IrregularError
        if op in REARRANGING:
            sources = sources_of(value)[columns]
            for arg in value.args:
                if sources.min() >= 0 and sources.max() < arg.width:
                    return self.take(arg, sources, depth)
                sources = sources - arg.width
        elif count > 1 and _is_contraction(value):
            terms = np.ascontiguousarray(sources_of(value)[columns].T)
            return reduce(add, (self.take(value.args[0], each, depth) for each in terms))
        elif count > 1 and op in OPERATIONS:
            args = tuple(self.take(arg, columns, depth) for arg in value.args)
            return Value(op, count, args, value.numbers)
        elif count > 1 and op in ("node", "shared"):
            blank = Value(op, 0, tensor=("columns", value.tensor, b""), side=value.side)
            table = self._tables.setdefault(value, blank)
            table.tensor = *table.tensor[:2], table.tensor[2] + columns.tobytes()
            table.width += count
            return Value("slice", count, (table,), (1, table.width - count))
        step = steps.pop() if steps else 1
        first = min(int(columns[0]), value.width - count * step)
        if steps or step < 0 or first < 0:
            raise _IrregularError
        block = sliced(value, 1, first, count * step)
        return sliced(block, count, int(columns[0]) - first, 1)
