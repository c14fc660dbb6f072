"""Finds node columns that give the label away, and so would make a score meaningless."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnreduce.datasets._tables.labels import LABEL_NAMES
from gnnreduce.datasets._tables.table import Table, plain_name

# With fewer rows for each value, a column can agree with the label by chance.
_MIN_REPEATS = 5
# Of the mistakes made by always answering the commonest class, the share that a leak may leave.
_MAX_MISTAKES = 0.05


def what_it_reveals(cells: pa.Array, y: np.ndarray) -> str | None:
    """Words for how much of the label can be read off the cells, or None if that is little."""
    known = (y >= 0) & pc.is_valid(cells).to_numpy(zero_copy_only=False)
    encoded = cells.filter(known).dictionary_encode()
    values, rows = len(encoded.dictionary), int(known.sum())
    sizes = np.bincount(y[known])
    classes = np.count_nonzero(sizes)
    if classes < 2 or values < 2 or values == rows:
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


def is_derived(table: Table, index: int, cells: pa.Array, label: int, y: np.ndarray) -> bool:
    """Whether a column that reveals the label is the label again, not just a strong feature."""
    name, label_name = plain_name(table.names[index]), plain_name(table.names[label])
    shorter, longer = sorted((name, label_name), key=len)
    similar_name = len(shorter) > 2 and shorter in longer
    label_like = any(word in name for word in LABEL_NAMES if len(word) > 2)
    labels = table.columns[label].filter(y >= 0)
    names_a_class = name.removeprefix("is") in {
        plain_name(cell) for cell in pc.unique(labels).to_pylist() if not cell.isdecimal()
    }
    same_cells = pc.equal(table.columns[index].filter(y >= 0), labels).to_numpy().mean() >= 0.9
    same_gaps = 0 < cells.null_count == (y < 0).sum() == cells.filter(y < 0).null_count
    return similar_name or label_like or names_a_class or bool(same_cells) or same_gaps
