"""Turns the columns of a table of nodes or of edges into features.

`fit_columns` describes each column in plain values, so that a checkpoint can store the
description and `encode` can treat a later table in exactly the same way.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnreduce.datasets._attributes import words_of
from gnnreduce.datasets._files import DatasetError, memory_budget
from gnnreduce.datasets._request import Request, counted, quoted
from gnnreduce.datasets._tables.dates import date_names, encode_dates, fit_date
from gnnreduce.datasets._tables.ids import canonical, positions_in, spelled_alike
from gnnreduce.datasets._tables.leaks import Label, is_derived, what_gaps_reveal, what_it_reveals
from gnnreduce.datasets._tables.node_table import has_id_like_name
from gnnreduce.datasets._tables.table import Table, are_dates
from gnnreduce.datasets._tables.vectors import fit_vector, read_vectors

MAX_CATEGORIES = 256
_NUMERIC_SHARE = 0.8
# Above this skewness a few large values would squeeze all others together.
_HEAVY_TAIL = 3.0
_ENDS_IN_ID = re.compile("(?<!pa)(?<!b)id$", re.I)  # `userid`, but not `paid` or `bid`
# The last word in the name of a column that holds the kinds of edge, even if it numbers them.
_RELATION_WORDS = {"relation", "rel", "relationship", "predicate", "interaction", "type", "role"}
_FRACTION = r"^-?\d*[.,]\d*[1-9]"
# A long list keeps fewer categories in each column, so that its rows take this many cells.
_EDGE_CELLS = 1 << 26
_FEWEST_CATEGORIES = 16
_PROBLEMS = {
    "category": "rare or new value",
    "number": "non-numeric cell",
    "date": "unreadable date",
    "vector": "malformed vector",
}

Column = dict[str, Any]
# A column's description, or the reason for leaving it out, and its numbers if it is such.
_Fitted = tuple[Column | str, np.ndarray | None]


def fit_columns(
    table: Table, free: list[int], id_column: int | None, label: Label | None, request: Request
) -> list[Column]:
    def fit(index: int, cells: pa.Array) -> _Fitted:
        column, numbers = _fit_column(table, index, cells)
        is_id = id_column is not None and table.columns[index].equals(table.columns[id_column])
        return "id-like" if is_id and isinstance(column, dict) else column, numbers

    return _fit_each(table, free, fit, [] if label is None else [label], "node", request)


def fit_edge_columns(
    table: Table, free: list[int], labels: Sequence[Label], request: Request
) -> list[Column]:
    most = _EDGE_CELLS // max(1, len(table) * len(free))
    fit = partial(_fit_edge_column, table, min(max(most, _FEWEST_CATEGORIES), MAX_CATEGORIES))
    return _fit_each(table, free, fit, labels, "edge", request)


def _fit_each(
    table: Table,
    free: list[int],
    fit: Callable[[int, pa.Array], _Fitted],
    labels: Sequence[Label],
    noun: str,
    request: Request,
) -> list[Column]:
    columns, left_out, prefix = [], defaultdict(list), "edge " * (noun == "edge")
    for index in free:
        name, cells = table.names[index], table.cells(index, request.missing)
        column, numbers = (reason, None) if (reason := _why_useless(cells)) else fit(index, cells)
        for label in labels if isinstance(column, dict) else ():
            revealed = what_it_reveals(cells, numbers, label.y)
            if revealed and is_derived(table, index, cells, label):
                column = "a copy of the label"
                break
            if revealed := revealed or what_gaps_reveal(cells, numbers, label.y):
                request.notes.append(
                    f"{prefix}column {name!r} gives away {revealed}; if it was derived from the "
                    "label, leave it out with --ignore"
                )
        if isinstance(column, dict):
            columns.append({"name": name, **column})
            if column["kind"] == "category" and len(words := table.missing_words(index, cells)):
                request.notes.append(
                    f"{quoted(pc.unique(words))} in column {name!r} means no value, for "
                    f"{counted(len(words), noun)} (see --missing)"
                )
            if column["kind"] == "category" and (
                alike := spelled_alike(pa.array(column["categories"]))
            ):
                request.notes.append(f"values in {prefix}column {name!r} {alike}")
        elif name or column != "empty":
            left_out[column].append(name)
    for reason, names in left_out.items():
        request.notes.append(f"left out of the {prefix}features as {reason}: {quoted(names, 8)}")
    return columns


def _why_useless(cells: pa.Array) -> str | None:
    if cells.null_count == len(cells):
        return "empty"
    is_constant = not cells.null_count and cells[0] == cells[-1] and len(cells.unique()) == 1
    return "constant" if is_constant else None


def _fit_edge_column(table: Table, most: int, index: int, cells: pa.Array) -> _Fitted:
    """An edge is often an event, so its time counts, where a node's date is left out."""
    name = table.names[index]
    words = [word for word in words_of(name) if word != "id"]
    # An `interaction` may also be a score.
    if (
        _RELATION_WORDS.intersection(words[-1:])
        and not pc.match_substring_regex(cells, _FRACTION).true_count
    ):
        must_repeat = len(cells.unique()) > _FEWEST_CATEGORIES
        return _fit_categories(cells, most, must_repeat) or "free text or id-like", None
    if date := fit_date(name, cells):
        return date, None
    return _fit_column(table, index, cells, most)


def _fit_column(table: Table, index: int, cells: pa.Array, most: int = MAX_CATEGORIES) -> _Fitted:
    if are_dates(cells):
        return "dates", None
    name = table.names[index]
    # A `department_id` that repeats is a category, whatever its numbers are.
    if has_id_like_name(name):
        return _fit_categories(cells, most) or "id-like", None
    numbers = table.numbers(index, cells)
    values = numbers[np.isfinite(numbers)]
    if len(values) < _NUMERIC_SHARE * (len(cells) - cells.null_count):
        return fit_vector(cells) or _fit_categories(cells, most) or "free text or id-like", None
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


def _fit_categories(cells: pa.Array, most: int, must_repeat: bool = True) -> Column | None:
    counts = pc.value_counts(canonical(cells).drop_null())
    repeats = counts.field("counts").to_numpy()
    order = np.lexsort((pc.rank(counts.field("values")).to_numpy(), -repeats))[:most]
    kept = repeats[order]
    if must_repeat and len(repeats) > 2 and 2 * kept[kept > 1].sum() < repeats.sum():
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
        name, kind = column["name"], column["kind"]
        if kind == "category":
            names += [f"{name}={category}" for category in column["categories"]]
        elif kind == "vector":
            names += [f"{name}[{i}]" for i in range(len(column["mean"]))]
        else:
            names += date_names(column) if kind == "date" else [name]
        names += [f"{name} is missing"] * column.get("flag_missing", False)
    return names


def check_size(what: object, rows: int, width: int) -> None:
    if 4 * width * rows > memory_budget():
        raise DatasetError(
            f"{what}: {rows:,} rows with {width:,} features need more than half of this machine's "
            "memory; leave columns out with --ignore"
        )


def encode(table: Table, columns: list[Column], request: Request) -> np.ndarray | None:
    width = len(feature_names(columns))
    if not width:
        return None
    check_size(table.path, len(table), width)
    x, start = np.zeros((len(table), width), np.float32), 0
    for column in columns:
        name = column["name"]
        index = table.find(name)
        if index is None:
            raise DatasetError(
                f"{table.path}: no column {name!r}, which the model was trained on; "
                f"it has {quoted(table.names, 12)}"
            )
        cells, end = table.cells(index, request.missing), start + len(feature_names([column]))
        if column["kind"] == "category":
            code = positions_in(canonical(cells), pa.array(column["categories"], pa.string()))
            usable = code >= 0
            x[usable, start + code[usable]] = 1
        else:
            scores = _scores(table, index, cells, column, request)
            known = np.isfinite(scores)
            usable = known.any(axis=1)
            x[:, start : start + scores.shape[1]] = np.where(known, scores.clip(-1e6, 1e6), 0)
            if column["flag_missing"]:
                x[~usable, end - 1] = 1
        if usable.sum() + cells.null_count < len(cells):
            rows = np.flatnonzero(pc.is_valid(cells).to_numpy(zero_copy_only=False) & ~usable)
            request.notes.append(
                f"column {name!r} has {counted(len(rows), _PROBLEMS[column['kind']])} "
                f"({quoted(cells.take(rows).unique())}; first on {table.locate(int(rows[0]))}), "
                "read as missing"
            )
        start = end
    return x


def _scores(
    table: Table, index: int, cells: pa.Array, column: Column, request: Request
) -> np.ndarray:
    """A row of features for each cell, which are not finite where it has no value."""
    if column["kind"] == "date":
        return encode_dates(table.path, cells, column)
    if column["kind"] == "vector":
        return (read_vectors(cells, len(column["mean"])) - column["mean"]) / column["scale"]
    values = table.numbers(index, cells)
    values, usable = _signed_log(values) if column["log"] else values, np.isfinite(values)
    scores = np.clip((values - column["mean"]) / column["scale"], -1e6, 1e6)
    if request.encoding is not None and _has_drifted(scores[usable]):
        request.notes.append(_drift_note(column, values[usable]))
    return np.where(usable, scores, np.nan)[:, None]
