"""Finds the label column of a node table and turns it into class numbers."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnreduce.datasets._files import DatasetError
from gnnreduce.datasets._request import Request, counted, quoted
from gnnreduce.datasets._tables.ids import canonical, positions_in, spelled_alike
from gnnreduce.datasets._tables.node_table import has_id_like_name
from gnnreduce.datasets._tables.numbers import looks_numeric
from gnnreduce.datasets._tables.table import Table, plain_name
from gnnreduce.datasets._tables.tasks import MAX_CLASSES, as_targets, is_measure, wants_regression

# Surest first. `gt` (ground truth) and `value` are the custom in GML files.
LABEL_NAMES = ("label", "labels", "class", "target", "y", "gt", "groundtruth")
_GML_NAMES = ("value",)
_NO_CLASS = re.compile(r"unknown|unlabell?ed|none|missing|tbd|#[A-Z/0]+[!?]", re.I)
# Of the cells of a label, the share that must be numbers for the rest to be slips.
_NUMERIC_SHARE = 0.8


def _is_class_like(cells: pa.Array, most: int, share: float) -> bool:
    distinct = pc.count_distinct(cells).as_py()
    return 2 <= distinct <= min(most, max(2, share * (len(cells) - cells.null_count)))


def _is_begun(cells: pa.Array) -> bool:
    distinct = pc.count_distinct(cells).as_py()
    return (distinct == 1 and cells.null_count > 0) or 0 < distinct <= min(20, cells.null_count)


def _combinations(cells: pa.Array) -> set[str]:
    """The cells that are lists of other cells."""
    names = cells.drop_null().unique()
    lists = names.filter(pc.match_substring_regex(names, "[;|,]")).to_pylist()
    known = set(names.to_pylist()) if lists else set()
    return {name for name in lists if len(parts := _parts(name, ";|,")) > 1 and parts <= known}


def _lists_classes(cells: pa.Array) -> bool:
    """Whether cells combine a few classes. Among many captions, one may join two by chance."""
    if not _combinations(cells):
        return False
    parts = {
        part for cell in cells.drop_null().unique().to_pylist() for part in _parts(cell, ";|,")
    }
    return len(parts) <= max(20, len(cells) / 2)


def _as_numbers(table: Table, index: int, cells: pa.Array) -> np.ndarray | None:
    """The column as floats, if it mostly holds numbers, and not codes such as `007`."""
    present = len(cells) - cells.null_count
    shaped = pc.match_substring_regex(cells, r"^\PL*\d([eE][-+]?\d+)?\PL*$").fill_null(False)
    if not present or shaped.true_count < _NUMERIC_SHARE * present:
        return None
    if pc.any(pc.match_substring_regex(cells, r"^0\d+$")).as_py():
        return None
    # Beside 1 and 2, "1,2" may be both of them, unless it is among ratings in halves.
    commas = cells.filter(pc.match_substring(cells, ",")).unique().to_pylist()
    is_unclear = table.decimal is None and not all(name.endswith(",5") for name in commas)
    if is_unclear and set(commas) <= _combinations(cells):
        return None
    values = table.numbers(index, cells)
    return values if np.isfinite(values).sum() >= _NUMERIC_SHARE * present else None


def _holds_measures(table: Table, index: int, request: Request) -> bool:
    values = _as_numbers(table, index, table.cells(index, request.missing))
    if values is None or request.task == "regress":
        return values is not None
    values = values[np.isfinite(values)]
    # Gephi's captions are often the numbers of the nodes.
    is_caption = len(np.unique(values)) == len(values) and not (values % 1).any()
    return is_measure(values) and not (is_caption and plain_name(table.names[index]) == "label")


def choose_label(
    table: Table, free: list[int], request: Request, of_graphs: bool = False
) -> int | None:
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
        return [i for i in indices if _is_class_like(table.cells(i, request.missing), most, share)]

    def measures(indices: list[int]) -> list[int]:
        return [
            i for i in indices if request.task != "classify" and _holds_measures(table, i, request)
        ]

    names = LABEL_NAMES + (_GML_NAMES if ".gml" in table.path.name.lower() else ())
    # Beside `x`, `y` is a coordinate.
    named = [
        i for i in table.named(n for n in names if n != "y" or not table.named(["x"])) if i in free
    ]
    # Gephi's `Label` is a caption, which does not repeat as a class does.
    candidates = class_like(named, MAX_CLASSES, 0.75) or measures(named)
    candidates = candidates or [i for i in named if _lists_classes(table.cells(i, request.missing))]
    # A label column that is barely filled in must not lose its place to a feature.
    candidates = candidates or [i for i in named if _is_begun(table.cells(i, request.missing))]
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        candidates = [] if request.task == "regress" else class_like(free, 100, 0.5)
        # Ages repeat as classes do, but have no better claim than any other measure.
        if request.task == "regress" or (
            table.has_header and measures(candidates) == candidates != []
        ):
            candidates = [i for i in measures(free) if not has_id_like_name(table.names[i])]
        candidates = [i for i in candidates if not has_id_like_name(table.names[i])] or candidates
        # A table of graphs is there for its labels, even if too few graphs repeat them.
        if of_graphs and not candidates:
            candidates = measures(free) or [
                i for i in free if len(table.cells(i, request.missing).unique()) > 1
            ]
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


def _targets(table: Table, index: int, cells: pa.Array, request: Request) -> np.ndarray | None:
    """The labels of a regression, or None if they are classes."""
    name, task = table.names[index], request.known_task()
    if task == "classify":
        return None
    values = table.numbers(index, cells) if task else _as_numbers(table, index, cells)
    if values is None or not wants_regression(values, f"column {name!r}", request):
        return None
    y = as_targets(values)
    bad = ~np.isfinite(y) & pc.is_valid(cells).to_numpy(zero_copy_only=False)
    # A prediction does not need the labels.
    if bad.any() and request.encoding is None:
        row = int(bad.argmax())
        raise table.error(
            row,
            f"{quoted([cells[row]])} in column {name!r} is not a finite number, as regression "
            "needs; if it means no label, name it with --missing, or see --task",
        )
    return np.where(bad, np.float32("nan"), y)


def _refuse_several(table: Table, index: int, y: np.ndarray, names: list[str]) -> None:
    """A comma or a slash may be part of a name, so there the parts must be labels elsewhere too."""
    known = set(names)
    orders = Counter(frozenset(_parts(name, ",/+")) for name in names)
    for code, name in enumerate(names):
        parts = _parts(name, ",/+")
        is_list = (
            name[:1] + name[-1:] in ("[]", "{}") or parts <= known or orders[frozenset(parts)] > 1
        )
        if len(_parts(name, ";|")) > 1 or (len(parts) > 1 and is_list):
            raise table.error(
                int((y == code).argmax()),
                f"{quoted([name])} in column {table.names[index]!r} holds several labels, but "
                "there must be one label for each node or graph; pass --task classify to make a "
                "class of each different cell"
                + ", or --decimal , for numbers"
                * looks_numeric(name),
            )


def _parts(name: str, marks: str) -> set[str]:
    return {part.strip() for part in re.split(f"[{marks}]", name)} - {""}


def read_labels(
    table: Table, index: int, request: Request, noun: str = "node"
) -> tuple[np.ndarray, list[str]]:
    """Class numbers and their names, or floats and no names."""
    name, cells = table.names[index], table.cells(index, request.missing)
    if len(words := table.missing_words(index, cells)):
        request.notes.append(
            f"{quoted(pc.unique(words))} in column {name!r} means no label, for "
            f"{counted(len(words), noun)} (see --missing)"
        )
    if (values := _targets(table, index, cells, request)) is not None:
        return values, []
    y, names = to_classes(canonical(cells))
    if request.encoding is None and request.task is None:
        _refuse_several(table, index, y, names)
    labelled = int((y >= 0).sum())
    most = MAX_CLASSES if request.task else min(MAX_CLASSES, max(20, 0.75 * labelled))
    if request.encoding is None and len(names) > most:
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
