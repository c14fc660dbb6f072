"""Turns the columns of a node table into features.

`fit_columns` describes each column in plain values, so that a checkpoint can store the
description and `encode` can treat a later table in exactly the same way.
"""

import re
from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnreduce.datasets._files import DatasetError, memory_budget
from gnnreduce.datasets._request import Request, counted, quoted
from gnnreduce.datasets._tables.ids import canonical, positions_in
from gnnreduce.datasets._tables.leaks import is_derived, what_gaps_reveal, what_it_reveals
from gnnreduce.datasets._tables.node_table import has_id_like_name
from gnnreduce.datasets._tables.table import Table, are_dates

MAX_CATEGORIES = 256
_NUMERIC_SHARE = 0.8
# Above this skewness a few large values would squeeze all others together.
_HEAVY_TAIL = 3.0
_ENDS_IN_ID = re.compile("(?<!pa)(?<!b)id$", re.I)  # `userid`, but not `paid` or `bid`

Column = dict[str, Any]


def fit_columns(
    table: Table,
    free: list[int],
    id_column: int | None,
    label: int | None,
    y: np.ndarray | None,
    request: Request,
) -> list[Column]:
    columns, left_out = [], defaultdict(list)
    for index in free:
        name, cells = table.names[index], table.cells(index, request.missing)
        column, numbers = _fit_column(table, index, cells)
        if isinstance(column, dict) and id_column is not None:
            column = "id-like" if table.columns[index].equals(table.columns[id_column]) else column
        if isinstance(column, dict) and label is not None and y is not None:
            revealed = what_it_reveals(cells, numbers, y)
            if revealed and is_derived(table, index, cells, label, y):
                column = "a copy of the label"
            elif revealed := revealed or what_gaps_reveal(cells, numbers, y):
                request.notes.append(
                    f"column {name!r} gives away {revealed}; if it was derived from the "
                    "label, leave it out with --ignore"
                )
        if isinstance(column, dict):
            columns.append({"name": name, **column})
            if column["kind"] == "category" and len(words := table.missing_words(index, cells)):
                request.notes.append(
                    f"{quoted(pc.unique(words))} in column {name!r} means no value, for "
                    f"{counted(len(words), 'node')} (see --missing)"
                )
        elif name or column != "empty":
            left_out[column].append(name)
    for reason, names in left_out.items():
        request.notes.append(f"left out of the features as {reason}: {quoted(names, 8)}")
    return columns


def _fit_column(
    table: Table, index: int, cells: pa.Array
) -> tuple[Column | str, np.ndarray | None]:
    """The column's description, or the reason for leaving it out, and its numbers if it is such."""
    present = len(cells) - cells.null_count
    if not present:
        return "empty", None
    if not cells.null_count and cells[0] == cells[-1] and len(cells.unique()) == 1:
        return "constant", None
    if are_dates(cells):
        return "dates", None
    name = table.names[index]
    # A `department_id` that repeats is a category, whatever its numbers are.
    if has_id_like_name(name):
        return _fit_categories(cells) or "id-like", None
    numbers = table.numbers(index, cells)
    values = numbers[np.isfinite(numbers)]
    if len(values) < _NUMERIC_SHARE * present:
        return _fit_categories(cells) or "free text or id-like", None
    whole = len(values) >= 10 and (values == np.floor(values)).all()
    if (
        whole
        and len(cells.drop_null().unique()) == len(values)
        and _is_numbering(name, cells, values)
    ):
        return "id-like", None
    column = {"kind": "number", "log": False, "mean": 0.0, "scale": 1.0}
    # Zeros stay zeros in a column of flags, which keeps a bag of words sparse.
    if not ((values == 0) | (values == 1)).all():
        with np.errstate(all="ignore"):
            centred = values - values.mean()
            skew = abs(np.mean(centred * centred * centred) / values.std() ** 3)
        log = bool(skew > _HEAVY_TAIL or np.abs(values).max() > 1e100)
        values = _signed_log(values) if log else values
        column.update(log=log, mean=float(values.mean()), scale=float(values.std()) or 1.0)
    return {**column, "flag_missing": len(values) < len(cells)}, numbers


def _fit_categories(cells: pa.Array) -> Column | None:
    counts = pc.value_counts(canonical(cells).drop_null())
    repeats = counts.field("counts").to_numpy()
    order = np.lexsort((pc.rank(counts.field("values")).to_numpy(), -repeats))[:MAX_CATEGORIES]
    kept = repeats[order]
    if len(repeats) > 2 and 2 * kept[kept > 1].sum() < repeats.sum():
        return None
    return {
        "kind": "category",
        "categories": sorted(counts.field("values").take(order).to_pylist()),
    }


def _is_numbering(name: str, cells: pa.Array, values: np.ndarray) -> bool:
    """Whether whole numbers that never repeat name the rows rather than measure something."""
    # Measurements that lie this densely would repeat, but for a chance of about exp(-10).
    dense = np.ptp(values) == len(values) - 1 or len(values) ** 2 > 20 * np.ptp(values)
    padded = pc.any(pc.starts_with(cells, "00")).as_py()
    return bool(dense or padded or values.min() >= 1e11 or _ENDS_IN_ID.search(name))


def _signed_log(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.log1p(np.abs(values))


def _has_drifted(scores: np.ndarray) -> bool:
    """In training, half of the standard scores lay within √2, and their mean square was 1."""
    if not len(scores):
        return False
    is_shifted = np.median(np.abs(scores)) > 1.5 + 3 / np.sqrt(len(scores))
    is_shrunk = scores.std() < 0.15 and len(np.unique(scores)) >= 20
    return bool(is_shifted or is_shrunk or np.mean(scores**2) > 25)


def _drift_note(column: Column, values: np.ndarray) -> str:
    def span(mean: float, spread: float) -> str:
        ends = np.array([mean - spread, mean + spread])
        low, high = np.sign(ends) * np.expm1(np.abs(ends).clip(max=700)) if column["log"] else ends
        return f"{low:.4g} to {high:.4g}"

    with np.errstate(all="ignore"):
        now = span(values.mean(), values.std())
    return (
        f"column {column['name']!r} is far from what the model was trained on (mostly {now}, "
        f"against {span(column['mean'], column['scale'])}); check its unit"
    )


def feature_names(columns: list[Column]) -> list[str]:
    names = []
    for column in columns:
        if column["kind"] == "category":
            names += [f"{column['name']}={category}" for category in column["categories"]]
        else:
            names += [column["name"]] + [f"{column['name']} is missing"] * column["flag_missing"]
    return names


def encode(table: Table, columns: list[Column], request: Request) -> np.ndarray | None:
    width = len(feature_names(columns))
    if not width:
        return None
    if 4 * width * len(table) > memory_budget():
        raise DatasetError(
            f"{table.path}: {len(table):,} nodes with {width:,} features need more than half of "
            "this machine's memory; leave columns out with --ignore"
        )
    x, start = np.zeros((len(table), width), np.float32), 0
    for column in columns:
        name = column["name"]
        index = table.find(name)
        if index is None:
            raise DatasetError(
                f"{table.path}: no column {name!r}, which the model was trained on; "
                f"it has {quoted(table.names, 12)}"
            )
        cells = table.cells(index, request.missing)
        if column["kind"] == "category":
            code = positions_in(canonical(cells), pa.array(column["categories"], pa.string()))
            usable, problem = code >= 0, "rare or new value"
            x[usable, start + code[usable]] = 1
        else:
            values = table.numbers(index, cells)
            usable, problem = np.isfinite(values), "non-numeric cell"
            values = _signed_log(values[usable]) if column["log"] else values[usable]
            scores = np.clip((values - column["mean"]) / column["scale"], -1e6, 1e6)
            x[usable, start] = scores
            if request.encoding is not None and _has_drifted(scores):
                request.notes.append(_drift_note(column, values))
            if column["flag_missing"]:
                x[~usable, start + 1] = 1
        if usable.sum() + cells.null_count < len(cells):
            rows = np.flatnonzero(pc.is_valid(cells).to_numpy(zero_copy_only=False) & ~usable)
            request.notes.append(
                f"column {name!r} has {counted(len(rows), problem)} ({quoted(cells.take(rows))}; "
                f"first on {table.locate(int(rows[0]))}), read as missing"
            )
        start += len(feature_names([column]))
    return x
