"""Edge lists: which row is the header, which columns are the ends, and which way edges point."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnreduce.datasets._files import DatasetError
from gnnreduce.datasets._raw import RawGraph
from gnnreduce.datasets._request import Request, counted, quoted
from gnnreduce.datasets._tables.delimited import Delimited, read_delimited
from gnnreduce.datasets._tables.first_row import what_precedes_edges
from gnnreduce.datasets._tables.ids import (
    doubts_about,
    floats_to_integers,
    index_integers,
    index_texts,
    to_integers,
)
from gnnreduce.datasets._tables.numbers import looks_numeric
from gnnreduce.datasets._tables.table import Table, are_dates, as_text, plain_name

_ROLE = "(node|vertex|user)?(id|name)?"
_SOURCE = re.compile(f"(id|node)?(source|src|from|origin|sender|start|follower|citing){_ROLE}")
_TARGET = re.compile(
    f"(id|node)?(target|tgt|dst|dest|destination|to|receiver|recipient|end|followee|cited){_ROLE}"
)
_WEIGHTS = ("weight", "weights", "edgeweight", "w", "value", "count", "strength", "rating")
_MAX_WEIGHT = float(np.finfo(np.float32).max)
_OTHERS = ("", "unnamed0", "index", "id", "edgeid", "type", "label", "time", "timestamp", "date")


def _ends_by_name(names: list[str]) -> tuple[int, int] | None:
    plain = [plain_name(name) for name in names]
    for source, target in (("source", "target"), ("from", "to"), (_SOURCE, _TARGET)):
        sources = [i for i, name in enumerate(plain) if re.fullmatch(source, name)]
        targets = [i for i, name in enumerate(plain) if re.fullmatch(target, name)]
        if len(sources) == len(targets) == 1:
            return sources[0], targets[0]
    return None


def _numbered_pair(names: list[str]) -> tuple[int, int] | None:
    """Two columns named like `id_1` and `id_2`, or `userA` and `userB`."""
    plain = {plain_name(name): i for i, name in enumerate(names)}
    pairs = [
        (i, plain[name[:-1] + second])
        for name, i in plain.items()
        for first, second in ("12", "ab", "uv", "ij")
        if name.endswith(first) and name[:-1] + second in plain and not name.isdigit()
    ]
    return pairs[0] if len(pairs) == 1 else None


def read_edge_list(path: Path, text: bytes, request: Request, nodes: Table | None) -> RawGraph:
    def is_header(row: list[str]) -> bool:
        names = [plain_name(cell) for cell in row]
        if request.source and request.target and not request.source.isdecimal():
            return {plain_name(request.source), plain_name(request.target)} <= set(names)
        earlier = [request.remembered(end) or "0" for end in ("source", "target")]
        recalled = all(not name.isdecimal() and plain_name(name) in names for name in earlier)
        return request.header is not False and (recalled or _ends_by_name(row) is not None)

    if any(suffix.lower().endswith("adjlist") for suffix in path.suffixes):
        raise DatasetError(f"{path}: adjacency lists are not read; save one edge on each line")
    parsed = read_delimited(path, text, request, is_header, integers=True)
    if len(parsed.first_row) < 2:
        raise DatasetError(
            f"{path}: an edge list needs two columns, but its first row is "
            f"{quoted(parsed.first_row)}; name the separator with --sep"
        )
    comments = "\n".join(parsed.comments)
    konect = re.match(r"%\s*(sym|asym|bip)\b", comments)
    kind = konect[1] if konect else None
    table = _edge_table(parsed, is_header(parsed.first_row), request, nodes)
    graph = edges_from_table(table, request, bipartite=kind == "bip")
    graph.directed |= kind == "asym" or bool(re.search(r"^#\s*directed\b", comments, re.I | re.M))

    count = re.search(
        r"^%\s*(\d{1,30})\s+\d+" if konect else r"Edges:\s*(\d{1,30})", comments, re.M
    )
    if count and int(count[1]) > len(graph.source):
        request.notes.append(
            f"the header of {path.name} declares {int(count[1]):,} edges but the file lists "
            f"{len(graph.source):,}; it may be truncated"
        )
    return graph


def _edge_table(
    parsed: Delimited, has_known_names: bool, request: Request, nodes: Table | None
) -> Table:
    """The rows that are edges, under the names in the header if there is one."""
    first, name = parsed.first_row, parsed.body.path.name
    if request.header is not None:
        numbers = first[0].isdecimal() and "".join(first).isdecimal()
        names_nothing = request.header and numbers and not (request.source or request.weight)
        return parsed.without_first_row() if names_nothing else parsed.table(request.header)
    if has_known_names or parsed.underlined:
        return parsed.table(True)
    if what := what_precedes_edges(parsed, nodes):
        request.notes.append(
            f"took {quoted(filter(None, first))} at the top of {name} as {what} (see --no-header)"
        )
        return parsed.without_first_row()
    header = _starts_with_header(parsed, nodes)
    if header and not _numbered_pair(first):
        request.notes.append(f"took {quoted(first)} as the header of {name} (see --no-header)")
    return parsed.table(header)


def _starts_with_header(parsed: Delimited, nodes: Table | None) -> bool:
    """Judges a first row whose names are not the usual ones."""
    first, columns = parsed.first_row, parsed.body.columns
    if not first[0] and len(first) > 2 and all(first[1:]):
        return True  # pandas leaves its index unnamed.
    if any(map(looks_numeric, first[:2])):
        return False
    samples = [[cell for cell in as_text(column[:200]).to_pylist() if cell] for column in columns]
    numeric = [i for i, cells in enumerate(samples) if cells and all(map(looks_numeric, cells))]
    if any(first[i] and not looks_numeric(first[i]) for i in numeric):
        return True
    if any(first[i] for i in numeric):
        return False
    ends = pa.array([cell for cell in first[:2] if cell], pa.string())
    places = columns[:2] + (nodes.columns if nodes else [])
    if any(pc.any(pc.is_in(as_text(column), ends)).as_py() for column in places):
        return False
    shapes = {re.sub(r"\d+", "0", cell) for cells in samples[:2] for cell in cells}
    if all(re.sub(r"\d+", "0", cell) in shapes for cell in first[:2]):
        return False
    if _numbered_pair(first) or any(
        plain_name(cell) in _WEIGHTS + _OTHERS for cell in first if cell
    ):
        return True
    if nodes:
        return True
    raise DatasetError(
        f"{parsed.body.path}, {parsed.body.locate(0)}: {quoted(first)} may be a header or an "
        "edge; pass --header or --no-header"
    )


def _choose_ends(table: Table, request: Request) -> tuple[int, int]:
    if request.source and request.target:
        ends = table.require(request.source, "--source"), table.require(request.target, "--target")
        if ends[0] == ends[1]:
            raise DatasetError(f"{table.path}: --source and --target name the same column")
        return ends
    if table.has_header and (named := _ends_by_name(table.names) or _numbered_pair(table.names)):
        if _is_period(table, named):
            raise DatasetError(
                f"{table.path}: the columns {quoted(table.names[i] for i in named)} seem to hold "
                "dates; name the columns that hold the ends of an edge with --source and --target"
            )
        return named
    filled = [i for i in range(len(table.names)) if not _is_blank(table, i)]
    if table.has_header and len(filled) > 2:
        described = table.named(_WEIGHTS + _OTHERS)
        filled = [i for i in filled if i not in described]
    # KONECT's four columns (ends, weight, time) are the most that a bare edge list has.
    if len(filled) == 2 or (not table.has_header and 2 < len(filled) <= 4):
        cells = (as_text(column[:4]).to_pylist() for column in table.columns)
        is_matrix = len(table) == len(filled) and set().union(*cells) <= {"0", "1"}
        if len(filled) == 2 or not (is_matrix or _third_is_an_end(table, filled)):
            return filled[0], filled[1]
    raise DatasetError(
        f"{table.path}: cannot tell which of the columns {quoted(table.names, 8)} hold the ends "
        "of an edge; name them with --source and --target (an adjacency matrix is not read as CSV)"
    )


def _is_period(table: Table, ends: tuple[int, int]) -> bool:
    """Whether `from` and `to` say when an edge existed, and other columns whom it joins."""
    if len(table.names) < 4 or plain_name(table.names[ends[0]]) not in ("from", "start"):
        return False
    starts = as_text(table.columns[ends[0]][:200])
    years = pc.all(pc.match_substring_regex(starts, r"^(1[89]|20)\d\d$")).as_py()
    return bool(years) or are_dates(starts)


def _third_is_an_end(table: Table, filled: list[int]) -> bool:
    """Whether a bare list reads as `subject, relation, object` or `row number, source, target`."""
    columns = [as_text(table.columns[i][:5000]).to_pylist() for i in filled[:3]]
    first, second, third = (set(cells) - {""} for cells in columns)

    def shared(one: set[str], other: set[str]) -> float:
        return len(one & other) / max(1, len(one | other))

    if not any(map(looks_numeric, third)):
        return shared(first, third) > shared(first, second)
    counts = ([str(start + i) for i in range(len(columns[0]))] for start in (0, 1))
    return columns[0] in counts and shared(second, third) > max(0.5, shared(first, second))


def _is_blank(table: Table, index: int) -> bool:
    column = table.columns[index]
    return all(
        not pc.any(pc.not_equal(as_text(part), "")).as_py() for part in (column[:100], column)
    )


def _recall_columns(table: Table, request: Request) -> None:
    """Reads the columns that were named in training again, where this table has them."""
    for options in (("source", "target"), ("weight",)):
        names = [request.remembered(option) for option in options]
        if getattr(request, options[0]) is None and all(
            name and table.find_given(name) is not None for name in names
        ):
            for option, name in zip(options, names, strict=True):
                setattr(request, option, name)


def edges_from_table(table: Table, request: Request, bipartite: bool = False) -> RawGraph:
    if not len(table):
        raise DatasetError(f"{table.path}: lists no edges")
    _recall_columns(table, request)
    ends = _choose_ends(table, request)
    integers = None if bipartite else to_integers([table.columns[i] for i in ends])
    if integers is None:
        table = table.tidy()
        if not len(table):
            raise DatasetError(f"{table.path}: lists no edges")
        for index, role in zip(ends, ("source", "target"), strict=True):
            if (row := pc.index(table.columns[index], "").as_py()) >= 0:
                raise table.error(
                    row, f"the edge has no {role}; the row is incomplete or the file truncated"
                )
        columns = [table.columns[i] for i in ends]
        integers = None if bipartite else to_integers(columns)
        if integers is None and not bipartite and (integers := floats_to_integers(columns)):
            request.notes.append(f"{table.path.name} writes ids as floats; read them as integers")
    if integers is not None:
        ids, (source, target) = index_integers(integers)
    else:
        texts = [table.columns[i] for i in ends]
        if bipartite:
            request.notes.append("the graph is bipartite: ids start with 'left ' or 'right '")
            texts = [
                pc.binary_join_element_wise(side, column, " ")
                for side, column in zip(("left", "right"), texts, strict=True)
            ]
        ids, (source, target) = index_texts(texts)
        request.notes += doubts_about(ids)

    rest = [i for i in range(len(table.names)) if i not in ends and not _is_blank(table, i)]
    weight_column, weight = _read_weights(table, rest, request)
    type_column, directed = _read_direction(table, rest, request)
    if unused := [table.names[i] for i in rest if i not in (weight_column, type_column)]:
        request.notes.append(
            f"{table.path.name} has {counted(len(unused), 'unused column')}: {quoted(unused, 6)}"
        )
    return RawGraph(ids, source, target, weight, directed)


def _read_weights(
    table: Table, rest: list[int], request: Request
) -> tuple[int | None, np.ndarray | None]:
    if request.weight:
        index = table.require(request.weight, "--weight")
    elif named := [i for i in table.named(_WEIGHTS) if i in rest] if table.has_header else rest:
        index = named[0]
    else:
        return None, None
    # `missing` may name a number, such as -1.
    weight = None if re.search(r"\d", "".join(request.missing)) else table.plain_numbers(index)
    if weight is not None and weight.min() >= -_MAX_WEIGHT and weight.max() <= _MAX_WEIGHT:
        return index, weight
    column = as_text(table.columns[index]).combine_chunks()
    absent = pc.is_in(pc.utf8_lower(column), pa.array(["", *map(str.lower, request.missing)]))
    weight = table.numbers(index, pc.if_else(absent, None, column))
    absent = absent.to_numpy(zero_copy_only=False)
    bad = ~(np.abs(weight) <= _MAX_WEIGHT) & ~absent
    if bad.any():
        if not request.weight and (bad | absent).all():
            return None, None
        row = int(bad.argmax())
        raise table.error(row, f"the weight {quoted([column[row]])} is not a finite number")
    if absent.any():
        request.notes.append(f"{counted(int(absent.sum()), 'edge')} without a weight got weight 1")
    return index, np.where(absent, 1.0, weight)


def _read_direction(table: Table, rest: list[int], request: Request) -> tuple[int | None, bool]:
    """Gephi's `Type` column says Directed or Undirected for each edge."""
    for index in set(table.named(["type"])) & set(rest):
        kinds = set(pc.unique(pc.utf8_lower(as_text(table.columns[index]))).to_pylist()) - {""}
        if kinds <= {"directed", "undirected"}:
            if len(kinds) == 2 and request.directed is None:
                raise DatasetError(
                    f"{table.path}: column {table.names[index]!r} mixes directed and undirected "
                    "edges; pass --directed or --undirected"
                )
            return index, kinds == {"directed"}
    return None, False
