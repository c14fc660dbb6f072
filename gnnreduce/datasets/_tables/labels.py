"""Finds the label column of a node table and turns it into class numbers."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnreduce.datasets._files import DatasetError
from gnnreduce.datasets._request import Request, counted, quoted
from gnnreduce.datasets._tables.ids import canonical, positions_in, spelled_alike
from gnnreduce.datasets._tables.node_table import has_id_like_name
from gnnreduce.datasets._tables.table import Table, plain_name

MAX_CLASSES = 10_000
# Surest first. `gt` (ground truth) and `value` are the custom in GML files.
LABEL_NAMES = ("label", "labels", "class", "target", "y", "gt", "groundtruth")
_GML_NAMES = ("value",)
_NO_CLASS = re.compile(r"unknown|unlabell?ed|none|missing|tbd|#[A-Z/0]+[!?]", re.I)


def _is_class_like(cells: pa.Array, most: int, share: float) -> bool:
    distinct = pc.count_distinct(cells).as_py()
    return 2 <= distinct <= min(most, max(2, share * (len(cells) - cells.null_count)))


def _is_begun(cells: pa.Array) -> bool:
    distinct = pc.count_distinct(cells).as_py()
    return (distinct == 1 and cells.null_count > 0) or 0 < distinct <= min(20, cells.null_count)


def choose_label(table: Table, free: list[int], request: Request) -> int | None:
    """The label column among the `free` ones, or None, with a note, if that is not clear."""
    if request.label:
        index = table.require(request.label, "--label")
        if index not in free:
            raise DatasetError(
                f"{table.path}: --label {request.label!r} is the id, the split or an ignored column"
            )
        return index
    if request.encoding is not None:
        name = request.remembered("label")
        return table.find(name) if name else None

    def class_like(indices: list[int], most: int, share: float) -> list[int]:
        return [
            i
            for i in indices
            if i in free and _is_class_like(table.cells(i, request.missing), most, share)
        ]

    names = LABEL_NAMES + (_GML_NAMES if ".gml" in table.path.name.lower() else ())
    # Gephi's `Label` is a caption and `y` may be a coordinate: neither repeats as a class does.
    candidates = class_like(table.named(names), MAX_CLASSES, 0.75)
    # A label column that is barely filled in must not lose its place to a feature.
    candidates = candidates or [
        i for i in table.named(names) if i in free and _is_begun(table.cells(i, request.missing))
    ]
    if table.named(["x"]):
        candidates = [i for i in candidates if plain_name(table.names[i]) != "y"]
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        candidates = class_like(free, 100, 0.5)
        candidates = [i for i in candidates if not has_id_like_name(table.names[i])] or candidates
    if len(candidates) == 1 or (not table.has_header and free[-1:] == candidates[-1:] != []):
        request.notes.append(
            f"took column {table.names[candidates[-1]]!r} as the label (see --label)"
        )
        return candidates[-1]
    if candidates:
        request.notes.append(
            f"the label could be any of {quoted((table.names[i] for i in candidates), 8)}; "
            "name it with --label"
        )
    return None


def to_classes(cells: pa.Array) -> tuple[np.ndarray, list[str]]:
    """The class of each cell, -1 for a null, and the names of the classes in order."""
    names = sorted(pc.unique(cells).drop_null().to_pylist())
    if all(re.fullmatch(r"-?[0-9]{1,30}", name) for name in names):
        names.sort(key=int)
    return positions_in(cells, pa.array(names, pa.string())), names


def read_labels(table: Table, index: int, request: Request) -> tuple[np.ndarray, list[str]]:
    name, cells = table.names[index], table.cells(index, request.missing)
    if len(words := table.missing_words(index, cells)):
        request.notes.append(
            f"{quoted(pc.unique(words))} in column {name!r} means no label, for "
            f"{counted(len(words), 'node')} (see --missing)"
        )
    y, names = to_classes(canonical(cells))
    labelled = int((y >= 0).sum())
    if request.encoding is None and len(names) > min(MAX_CLASSES, max(20, 0.75 * labelled)):
        raise DatasetError(
            f"{table.path}: column {name!r} has {len(names):,} different values in "
            f"{counted(labelled, 'row')} ({quoted(names)}), so they are not classes; check --label"
        )
    if alike := spelled_alike(pa.array(names, pa.string())):
        request.notes.append(f"classes in column {name!r} {alike}")
    # Beside 1 alone, -1 is the usual name of the other class.
    if doubtful := [n for n in names if _NO_CLASS.fullmatch(n) or (n == "-1" and "0" in names)]:
        request.notes.append(
            f"{quoted(doubtful)} in column {name!r} is taken as a class; if it means no label, "
            "name it with --missing"
        )
    return y, names
