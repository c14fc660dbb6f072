"""Arrays of features whose format says which are numbers and which are categories."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from gnnreduce.datasets._tables.features import MAX_CATEGORIES, Column
from gnnreduce.datasets._tables.table import Table, as_text


def text_of(values: np.ndarray) -> pa.ChunkedArray:
    return as_text(pa.chunked_array([values]))


def describe_arrays(
    path: Path, numbers: np.ndarray | None, kinds: np.ndarray | None, names: tuple[str, str]
) -> tuple[Table | None, list[Column]]:
    """The arrays as one table, and its encoding.

    `names` are patterns for the columns of the two, with a `number` from 1 or a `position` from 0.
    """
    cells, columns = [], []
    for values, name, fit in zip((numbers, kinds), names, (_number, _category), strict=True):
        for i, column in enumerate(() if values is None else np.atleast_2d(values.T)):
            cells.append(text_of(column.astype(np.float64) if fit is _number else column))
            columns.append({"name": name.format(number=i + 1, position=i), **fit(column)})
    table = Table(path, [column["name"] for column in columns], cells, decimal=".")
    return table if columns else None, columns


def _number(values: np.ndarray) -> Column:
    mean, scale = float(values.mean(dtype=np.float64)), float(values.std(dtype=np.float64)) or 1.0
    return {"kind": "number", "log": False, "flag_missing": False, "mean": mean, "scale": scale}


def _category(values: np.ndarray) -> Column:
    distinct, repeats = np.unique(values, return_counts=True)
    common = np.sort(distinct[np.argsort(-repeats, kind="stable")[:MAX_CATEGORIES]])
    return {"kind": "category", "categories": text_of(common).to_pylist()}
