"""Finds columns that give the label away, and so would make a score meaningless."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnreduce.datasets._tables.labels import LABEL_NAMES
from gnnreduce.datasets._tables.numbers import looks_numeric
from gnnreduce.datasets._tables.table import Table, as_text, plain_name
from gnnreduce.datasets._tables.tasks import strata, task_of

# With fewer rows for each value, a column can agree with the label by chance.
_MIN_REPEATS = 5
# Of the mistakes made by always answering the commonest class, the share that a leak may leave.
_MAX_MISTAKES = 0.05
# Of the variance of a label that is a number, the share that a leak may leave.
_MAX_UNEXPLAINED = 0.002
# How unlikely it must be that the filled cells fall into one class by chance.
_CHANCE = 1e-6


class Label(NamedTuple):
    """A label for each row of a table: its column's name, its cells as written, and their `y`."""

    name: str
    cells: pa.ChunkedArray
    y: np.ndarray

    @classmethod
    def of(cls, name: str | None, y: np.ndarray, class_names: list[str]) -> "Label":
        values = pa.array(class_names).take(pa.array(y, mask=y < 0)) if class_names else y
        return cls(name or "label", as_text(pa.chunked_array([values])), y)

    def take(self, rows: np.ndarray) -> "Label":
        return Label(self.name, self.cells.take(rows), self.y[rows])


def what_it_reveals(cells: pa.Array, numbers: np.ndarray | None, y: np.ndarray) -> str | None:
    """Words for how much of the label can be read off the cells, or None if that is little."""
    if task_of(y) == "regress":
        return "the label almost exactly" if _explains(cells, numbers, y) else None
    return _reveals_classes(cells, y)


def what_gaps_reveal(cells: pa.Array, numbers: np.ndarray | None, y: np.ndarray) -> str | None:
    """The same for where the cells are filled in, or are not 0, whatever they hold there."""
    is_padded = numbers is not None and _is_padded(numbers)
    if task_of(y) == "regress" or not (cells.null_count or is_padded):
        return None
    known, filled = y >= 0, pc.is_valid(cells).to_numpy(zero_copy_only=False)
    if cells.null_count:
        sizes = np.bincount(y[known])
        for where, word in ((filled, "filled in"), (~filled, "empty")):
            classes = y[known & where]
            is_one = len(classes) >= _MIN_REPEATS and (classes == classes[0]).all()
            if is_one and (sizes[classes[0]] / known.sum()) ** len(classes) < _CHANCE:
                return f"the label, as it is {word} for one class only"
    marks = [filled] if cells.null_count else []
    marks += [filled & (numbers != 0)] if is_padded else []
    for mark in marks:
        if revealed := _reveals_classes(pa.array(mark), y):
            return f"{revealed} by where it is empty or 0"
    return None


def _is_padded(numbers: np.ndarray) -> bool:
    """Whether 0 may stand for no value among measurements, and is not one of two flags."""
    return not numbers.all() and bool(((numbers != 0) & (numbers != 1)).any())


def _explains(cells: pa.Array, numbers: np.ndarray | None, y: np.ndarray) -> bool:
    """Whether the label is a mean for each value, or rises or falls with the numbers."""
    known = ~np.isnan(y) & pc.is_valid(cells).to_numpy(zero_copy_only=False)
    known &= True if numbers is None else np.isfinite(numbers)
    label = y[known].astype(np.float64)
    if len(label) < 2 * _MIN_REPEATS or not np.ptp(label):
        return False
    codes = cells.filter(known).dictionary_encode().indices.to_numpy()
    sizes = np.bincount(codes)
    if len(label) >= _MIN_REPEATS * len(sizes):
        left = label - (np.bincount(codes, label) / sizes)[codes]
        if left.var() <= _MAX_UNEXPLAINED * label.var():
            return True
    if numbers is None or not np.ptp(numbers[known]):
        return False
    # By ranks, a logarithm or another unit is the label again, and one outlier is not.
    return bool(
        np.corrcoef(_ranks(numbers[known]), _ranks(label))[0, 1] ** 2 >= 1 - _MAX_UNEXPLAINED
    )


def _ranks(values: np.ndarray) -> np.ndarray:
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[codes]


def _reveals_classes(cells: pa.Array, y: np.ndarray) -> str | None:
    known = y >= 0
    if cells.null_count:
        known &= pc.is_valid(cells).to_numpy(zero_copy_only=False)
    encoded = (cells if known.all() else cells.filter(known)).dictionary_encode()
    values, rows = len(encoded.dictionary), int(known.sum())
    sizes = np.bincount(y[known])
    classes = np.count_nonzero(sizes)
    if classes < 2 or values < 2 or values == rows:
        return None
    if rows < _MIN_REPEATS * values and values != classes:
        return None
    codes = encoded.indices.to_numpy().astype(np.int64)
    pairs, counts = np.unique(codes * len(sizes) + y[known], return_counts=True)
    if len(pairs) == values == classes and rows == (y >= 0).sum():
        return "the label exactly"
    if rows < _MIN_REPEATS * values:
        return None
    value, of_class = np.divmod(pairs, len(sizes))
    right = np.maximum.reduceat(counts, np.flatnonzero(np.diff(value, prepend=-1))).sum()
    mistakes, baseline = rows - right, rows - sizes.max()
    if baseline >= _MIN_REPEATS and mistakes <= _MAX_MISTAKES * baseline:
        return f"the label of {right:,} of the {(y >= 0).sum():,} labelled nodes"
    is_whole_class = (counts == sizes[of_class]) & (counts == np.bincount(codes)[value])
    if values == 2 and (is_whole_class & (counts >= _MIN_REPEATS)).any():
        return "one class exactly"
    return None


def is_derived(table: Table, index: int, cells: pa.Array, label: Label) -> bool:
    """Whether a column that reveals the label is the label again, not just a strong feature."""
    y = strata(label.y)
    name, label_name = plain_name(table.names[index]), plain_name(label.name)
    shorter, longer = sorted((name, label_name), key=len)
    similar_name = len(shorter) > 2 and shorter in longer
    label_like = any(word in name for word in LABEL_NAMES if len(word) > 2)
    labels = label.cells.filter(y >= 0)
    names_a_class = name.removeprefix("is") in {
        plain_name(cell) for cell in pc.unique(labels).to_pylist() if not looks_numeric(cell)
    }
    same_cells = pc.equal(table.columns[index].filter(y >= 0), labels).to_numpy().mean() >= 0.9
    same_gaps = 0 < cells.null_count == (y < 0).sum() == cells.filter(y < 0).null_count
    return similar_name or label_like or names_a_class or bool(same_cells) or same_gaps
