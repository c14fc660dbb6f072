"""Chooses which columns of a value are computed together, in one tile.

A Triton tensor's sizes are powers of two. So a tile's columns are an array of such a length, which
holds -1 where it is padded.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from gnnreduce._fusion.graph.operations import OPERATIONS
from gnnreduce._fusion.graph.planes import REARRANGING, paired, sources_of
from gnnreduce._fusion.graph.values import Value

Columns = np.ndarray
# Up to this length, a run of columns is always padded, and never split.
_LONGEST_UNSPLIT = 16


def power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def padded(columns: np.ndarray, least: int = 1) -> Columns:
    size = max(power_of_two(len(columns)), least)
    return np.concatenate([columns, np.full(size - len(columns), -1)])


def in_runs(columns: np.ndarray, longest: int) -> list[np.ndarray]:
    """Consecutive runs, each of which needs little padding."""
    runs = []
    while count := min(len(columns), longest):
        size = power_of_two(count)
        count = count if size <= _LONGEST_UNSPLIT or 4 * count > 3 * size else size // 2
        runs.append(columns[:count])
        columns = columns[count:]
    return runs


def by_label(labels: np.ndarray, longest: int) -> list[np.ndarray]:
    """The positions of equal labels, in runs."""
    firsts = np.sort(np.unique(labels, return_index=True)[1])
    return [run for at in firsts for run in in_runs(np.flatnonzero(labels == labels[at]), longest)]


def common_labels(rows: np.ndarray) -> np.ndarray:
    """Two columns of a matrix of labels get one label if they are equal in every row."""
    return np.unique(rows, axis=1, return_inverse=True)[1].ravel()


def labels_of(values: Sequence[Value], widest: int) -> dict[Value, np.ndarray]:
    """A label for each column of each value. Those with one label are computed alike."""
    labels: dict[Value, np.ndarray] = {}
    for value in values:
        args, columns = [labels[arg] for arg in value.args], np.arange(value.width)
        if value.op in REARRANGING:
            parts = [each * len(args) + at for at, each in enumerate(args)]
            args = [np.concatenate(parts)[sources_of(value)]]
            if value.op == "repeat" and value.numbers[1] >= widest and value.numbers[2] == 1:
                args.append(columns // value.numbers[1])
        elif value.op in ("fold", "peak"):
            _, times, inner = value.numbers
            args = [common_labels(args[0][sources_of(value)].T)]
            if inner == 1:  # Those whose terms fill one tile belong together.
                args.append(columns // max(widest // power_of_two(times), 1))
        elif value.op == "linear":
            args = [*args[1:], columns // (value.width // value.numbers[0])]
        elif value.op not in OPERATIONS and value.op != "ties":
            args = []
        labels[value] = reduce(paired, args, np.zeros(value.width, np.int64))
    return labels
