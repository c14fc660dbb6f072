"""Cells that each hold a whole vector, such as `0,1,0` or `[0.5 1.5]`."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_NUMBER = r"(?:[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan))"
_VECTOR = rf"^[\[({{]?\s*{_NUMBER}(?:(?:\s*[,;|]\s*|\s+){_NUMBER})+[\s,;]*[\])}}]?$"
# A phone number or a code is also a few whole numbers in a row.
_CODE = r"^(\+\d|\d\d)\d*( \d+){1,4}$"
# Of the filled cells, the share that must be vectors of one length for the rest to be slips.
_SHARE = 0.8


def fit_vector(cells: pa.Array) -> dict[str, Any] | None:
    """The column's description, or None unless its cells are lists of numbers of one length."""
    sample = cells.drop_null()[:200]
    lengths = pc.list_value_length(_lists(sample)).fill_null(0).to_numpy()
    length = int(np.bincount(lengths).argmax())
    if not length or (lengths == length).mean() < _SHARE:
        return None
    if pc.all(pc.match_substring_regex(sample, _CODE)).as_py():
        return None
    values = read_vectors(cells, length)
    known = np.isfinite(values)
    counts, values = known.sum(0).clip(1), np.where(known, values, 0)
    mean = values.sum(0) / counts
    scale = np.sqrt((known * (values - mean) ** 2).sum(0) / counts)
    # Zeros stay zeros among flags and counts, which keeps a bag of words sparse.
    if np.isin(values, (0, 1)).all() or (values[known] == 0).mean() > 0.5:
        mean, scale = np.zeros(length), np.full(length, np.abs(values).max())
    return {
        "kind": "vector",
        "mean": mean.tolist(),
        "scale": np.where(scale > 0, scale, 1).tolist(),
        "flag_missing": not known.any(1).all(),
    }


def read_vectors(cells: pa.Array, length: int) -> np.ndarray:
    """A row for each cell, of NaN where it holds no vector of this length."""
    lists = _lists(cells)
    fits = pc.equal(pc.list_value_length(lists), length).fill_null(False)
    values = np.full((len(cells), length), np.nan)
    numbers = lists.filter(fits).flatten().cast(pa.float64()).to_numpy()
    values[fits.to_numpy(zero_copy_only=False)] = numbers.reshape(-1, length)
    return values


def _lists(cells: pa.Array) -> pa.Array:
    cells = pc.if_else(pc.match_substring_regex(cells, _VECTOR), cells, None)
    cells = pc.ascii_trim(cells, "[](){},; \t\r\n")
    for mark in ",;|":
        cells = pc.replace_substring(cells, mark, " ")
    return pc.ascii_split_whitespace(cells)
