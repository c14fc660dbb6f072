"""Features and labels that come as arrays, whose format says which are categories."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnreduce.datasets._files import DatasetError
from gnnreduce.datasets._request import Request
from gnnreduce.datasets._tables.features import MAX_CATEGORIES, Column
from gnnreduce.datasets._tables.labels import to_classes
from gnnreduce.datasets._tables.table import Table, as_text
from gnnreduce.datasets._tables.tasks import MAX_CLASSES, as_targets, wants_regression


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


def labels_in(
    path: Path, labels: np.ndarray, request: Request, are_measures: bool = False
) -> tuple[np.ndarray | None, list[str], str | None]:
    """The labels, the class names, and which column they are in if there are several.

    `are_measures` is what the format says, which settles the task unless the user has.
    """
    width = labels.shape[1]
    column = request.label or (request.remembered("label") if width > 1 else None)
    if request.label and width < 2:
        raise DatasetError(f"{path}: --label does not apply, as it has only one column")
    if width > 1 and column not in [str(i + 1) for i in range(width)]:
        advice = (
            f"has {width} columns, but a model has one label; pick one with --label 1 to {width}"
        )
        if not are_measures or request.label:
            raise DatasetError(f"{path}: {advice}")
        request.notes.append(f"{path.name} {advice}")
        return None, [], None
    values = labels[:, int(column or 1) - 1]
    if are_measures and request.known_task() is None:
        request.notes.append(
            f"took {path.name} as the labels, so the task is regression (see --task)"
        )
    elif not wants_regression(values, path.name, request):
        cells = text_of(values).combine_chunks()
        y, names = to_classes(pc.if_else(np.isnan(values), None, cells))
        if len(names) > MAX_CLASSES:
            raise DatasetError(f"{path}: has {len(names):,} classes; see --task")
        return y, names, column
    if np.isinf(y := as_targets(values)).any():
        raise DatasetError(f"{path}: a label is too large for float32")
    return y, [], column


def _number(values: np.ndarray) -> Column:
    mean, scale = float(values.mean(dtype=np.float64)), float(values.std(dtype=np.float64)) or 1.0
    return {"kind": "number", "log": False, "flag_missing": False, "mean": mean, "scale": scale}


def _category(values: np.ndarray) -> Column:
    distinct, repeats = np.unique(values, return_counts=True)
    common = np.sort(distinct[np.argsort(-repeats, kind="stable")[:MAX_CATEGORIES]])
    return {"kind": "category", "categories": text_of(common).to_pylist()}
