"""Edge lists: which row is the header, what the ids and weights are, and which way edges point."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnreduce.datasets._edges import ignores_weights
from gnnreduce.datasets._files import DatasetError
from gnnreduce.datasets._formats.adjacency import names_a_list, read_adjacency
from gnnreduce.datasets._formats.direction import is_lopsided
from gnnreduce.datasets._formats.ends import (
    OTHERS,
    WEIGHTS,
    choose_ends,
    ends_by_name,
    is_blank,
    name_two_kinds,
    numbered_pair,
)
from gnnreduce.datasets._raw import RawGraph, on_side
from gnnreduce.datasets._request import Request, counted, quoted
from gnnreduce.datasets._tables.delimited import Delimited
from gnnreduce.datasets._tables.first_row import is_numbering, names_its_edges, what_precedes_edges
from gnnreduce.datasets._tables.ids import (
    doubts_about,
    floats_to_integers,
    index_integers,
    index_texts,
    to_integers,
    without_exponents,
)
from gnnreduce.datasets._tables.neo4j import id_spaces
from gnnreduce.datasets._tables.node_table import GRAPH_NAME
from gnnreduce.datasets._tables.numbers import looks_numeric
from gnnreduce.datasets._tables.opening import read_rows
from gnnreduce.datasets._tables.stray_rows import fill_null_ends, null_ends, without_edge_sums
from gnnreduce.datasets._tables.table import Table, as_text, plain_name

_MAX_WEIGHT = float(np.finfo(np.float32).max)


def read_edge_list(path: Path, data: bytes, request: Request, nodes: Sequence[Table]) -> RawGraph:
    def is_header(row: list[str]) -> bool:
        names = [plain_name(cell) for cell in row]
        if request.source and request.target and not request.source.isdecimal():
            return {plain_name(request.source), plain_name(request.target)} <= set(names)
        earlier = [request.remembered(end) or "0" for end in ("source", "target")]
        recalled = all(not name.isdecimal() and plain_name(name) in names for name in earlier)
        return request.header is not False and (recalled or ends_by_name(row) is not None)

    if any(suffix.lower().endswith("adjlist") for suffix in path.suffixes):
        raise DatasetError(f"{path}: adjacency lists are not read; save one edge on each line")
    parsed = read_rows(path, data, "edges", request, is_header)
    if len(parsed.first_row) < 2:
        raise DatasetError(
            f"{path}: an edge list needs two columns, but its first row is "
            f"{quoted(parsed.first_row)}; name the separator with --sep"
        )
    has_known_names = is_header(parsed.first_row)
    comments = "\n".join(parsed.comments)
    konect = re.match(r"%\s*(sym|asym|bip)\b", comments)
    kind = konect[1] if konect else None
    is_list = has_known_names or konect or names_a_list(request)
    if not is_list and (matrix := read_adjacency(parsed, request)):
        return matrix
    table = _edge_table(parsed, has_known_names, request, nodes)
    graph = edges_from_table(table, request, nodes, bipartite=kind == "bip")
    graph.directed |= kind == "asym" or bool(re.search(r"^#\s*directed\b", comments, re.I | re.M))
    if kind in ("sym", "bip") or re.search(r"^#\s*undirected\b", comments, re.I | re.M):
        graph.order = "arbitrary"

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
    parsed: Delimited, has_known_names: bool, request: Request, nodes: Sequence[Table]
) -> Table:
    """The rows that are edges, under the names in the header if there is one."""
    first, name = parsed.first_row, parsed.body.path.name
    by_position = (request.source or request.remembered("source") or "").isdecimal()
    if (
        request.header is not False
        and not (by_position and not parsed.is_quoted)
        and names_its_edges(parsed)
    ):
        request.notes.append(f"took the first cell of each row of {name} as the row's name")
        return parsed.with_row_names().table(True)
    what = None
    if request.header is None and not (has_known_names or parsed.underlined):
        what = what_precedes_edges(parsed, nodes)
    if not what:
        parsed.note_short_row(request.notes)
    if request.header is not None:
        numbers = first[0].isdecimal() and "".join(first).isdecimal()
        names_nothing = request.header and numbers and not (request.source or request.weight)
        return parsed.without_first_row() if names_nothing else parsed.table(request.header)
    if has_known_names or parsed.underlined:
        return parsed.table(True)
    if what:
        request.notes.append(
            f"took {quoted(filter(None, first))} at the top of {name} as {what} (see --no-header)"
        )
        return parsed.without_first_row()
    if is_numbering(first) and not parsed.comments:
        request.notes.append(
            f"took {quoted(first)} at the top of {name} as an edge; if they are pandas' column "
            "numbers, pass --header"
        )
    header = _starts_with_header(parsed, nodes)
    if header and not numbered_pair(first):
        request.notes.append(f"took {quoted(first)} as the header of {name} (see --no-header)")
    return parsed.table(header)


def _starts_with_header(parsed: Delimited, nodes: Sequence[Table]) -> bool:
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
    places = columns[:2] + [column for table in nodes for column in table.columns]
    if any(pc.any(pc.is_in(as_text(column), ends)).as_py() for column in places):
        return False
    shapes = {re.sub(r"\d+", "0", cell) for cells in samples[:2] for cell in cells}
    if all(re.sub(r"\d+", "0", cell) in shapes for cell in first[:2]):
        return False
    if numbered_pair(first) or any(plain_name(cell) in WEIGHTS + OTHERS for cell in first if cell):
        return True
    if nodes:
        return True
    raise DatasetError(
        f"{parsed.body.path}, {parsed.body.locate(0)}: {quoted(first)} may be a header or an "
        "edge; pass --header or --no-header"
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


def edges_from_table(
    table: Table, request: Request, nodes: Sequence[Table] = (), bipartite: bool = False
) -> RawGraph:
    """`bipartite` is what the file says of itself."""
    if not len(table):
        raise DatasetError(f"{table.path}: lists no edges")
    _recall_columns(table, request)
    graph_column = _find_graph_column(table, request)
    ends = choose_ends(table, graph_column, request)
    if graph_column in ends:
        if request.graph:
            raise DatasetError(f"{table.path}: --graph {request.graph!r} is an end of the edges")
        graph_column = None
    names = table.names[ends[0]], table.names[ends[1]]
    if spaces := id_spaces(names):
        names, bipartite = spaces, True
    if request.two_kinds() is not None:
        bipartite = bool(request.two_kinds())
    is_plain = not bipartite and graph_column is None
    integers = to_integers([table.columns[i] for i in ends]) if is_plain else None
    real_rows = None
    if integers:
        ids, (source, target) = index_integers(integers)
    else:
        table = _complete_rows(table, ends, graph_column, request)
        ids, (source, target), notes = _index_ends(table, ends)
        if words := null_ends(ids, nodes, request):
            table, real_rows = fill_null_ends(table, ends, words, request)
            ids, (source, target), notes = _index_ends(table, ends)
        request.notes += notes
    graph = RawGraph(ids, source, target)
    may_be_two = table.has_header and request.two_kinds() is None and not request.is_older_than(2)
    if not bipartite and may_be_two and ends_by_name(table.names) != ends:
        bipartite = _has_two_kinds(table, graph, names, len(nodes))
    if bipartite:
        is_named = table.has_header and all(names) and names[0] != names[1]
        _set_apart(graph, names if is_named else ("left", "right"), request)

    rest = [i for i in range(len(table.names)) if i not in (*ends, graph_column)]
    # A model's column must be there even if this file never fills it in.
    needed = [column["name"] for column in (request.remembered("edges") or {}).get("columns", ())]
    blank = [i for i in rest if is_blank(table, i)]
    rest = [i for i in rest if i not in blank]
    weight_column, graph.weight = _read_weights(table, rest, request)
    graph.has_ratings = weight_column in table.named(["rating"])
    type_column, graph.directed = _read_direction(table, rest, request)
    if type_column is None or graph.directed:
        graph.order = "telling" if is_lopsided(graph) else "unknown"
    # pandas writes its index without a name: first in a CSV, and last in Parquet.
    others = [i for i in rest if i not in (weight_column, type_column) and table.names[i]]
    others += [i for i in table.matching(needed) if i in blank]
    graph.is_collection = graph_column is not None
    if kept := others if graph_column is None else [graph_column, *others]:
        graph.edge_table = _with_distinct_names(table.select(kept))
    return graph if real_rows is None else graph.with_rows(real_rows)


def _with_distinct_names(table: Table) -> Table:
    """The table as text. An encoding finds its columns by name, so the second `a` is `a 2`."""
    names, seen = [], Counter[str]()
    for name in table.names:
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} {seen[name]}")
    return replace(table, names=names, columns=[*map(as_text, table.columns)])


def _find_graph_column(table: Table, request: Request) -> int | None:
    if request.graph is not None:
        return table.require(request.graph, "--graph") if request.graph else None
    earlier = request.remembered("graph")
    if earlier == "" or request.is_older_than(2):
        return None
    if earlier and (index := table.find_given(earlier)) is not None:
        return index
    for index, name in enumerate(table.names):
        if GRAPH_NAME.fullmatch(plain_name(name)):
            graphs = set(pc.unique(as_text(table.columns[index])).to_pylist()) - {"", name}
            if earlier or len(graphs) > 1:
                request.notes.append(
                    f"column {name!r} of {table.path.name} tells many graphs apart; "
                    "pass --graph '' to read them as one"
                )
                return index
    if earlier:
        raise DatasetError(
            f"{table.path}: no column {earlier!r}, which named the graphs in training; see --graph"
        )
    return None


def _complete_rows(
    table: Table, ends: tuple[int, int], graph_column: int | None, request: Request
) -> Table:
    table = without_edge_sums(table.tidy(), ends, request)
    if not len(table):
        raise DatasetError(f"{table.path}: lists no edges")
    for index, role in zip((*ends, graph_column), ("source", "target", "graph"), strict=True):
        if index is not None and (row := pc.index(table.columns[index], "").as_py()) >= 0:
            raise table.error(
                row, f"the edge has no {role}; the row is incomplete or the file truncated"
            )
    return table


def _index_ends(table: Table, ends: tuple[int, int]) -> tuple[pa.Array, np.ndarray, list[str]]:
    """The ids of a tidy table, the positions of its ends among them, and notes on the ids."""
    columns = [table.columns[i] for i in ends]
    if integers := to_integers(columns):
        return *index_integers(integers), []
    integers = floats_to_integers(columns)
    if integers is None and all(map(looks_numeric, columns[0][:100].to_pylist())):
        integers = to_integers(
            [pa.chunked_array(map(without_exponents, column.chunks)) for column in columns]
        )
    if integers:
        note = f"{table.path.name} writes ids as floats; read them as integers"
        return *index_integers(integers), [note]
    ids, positions = index_texts(columns)
    return ids, positions, doubts_about(ids)


def _in_each_column(graph: RawGraph) -> np.ndarray:
    """Whether each id is a source, and whether it is a target."""
    found = np.zeros((2, len(graph.ids)), bool)
    found[0, graph.source] = found[1, graph.target] = True
    return found


def _set_apart(graph: RawGraph, sides: tuple[str, str], request: Request) -> None:
    found = _in_each_column(graph)
    position = found.cumsum().reshape(2, -1) - 1
    graph.ids = pa.concat_arrays(
        [on_side(side, graph.ids.filter(own)) for side, own in zip(sides, found, strict=True)]
    )
    graph.source, graph.target = position[0, graph.source], position[1, graph.target]
    graph.sides = sides
    request.notes.append(f"the graph is bipartite: ids start with '{sides[0]} ' or '{sides[1]} '")


def _has_two_kinds(table: Table, graph: RawGraph, names: tuple[str, str], tables: int) -> bool:
    """Whether ids that are in both columns are different nodes, as two node `tables` show.

    A name in both columns is one node, but each kind of thing is numbered from its own start.
    """
    if not name_two_kinds(*names):
        return False
    both = graph.ids.filter(_in_each_column(graph).all(axis=0))
    numbers = both.filter(pc.match_substring_regex(both, r"^\d+(\.0+)?$"))
    if len(numbers) and tables < 2:
        raise DatasetError(
            f"{table.path}: {quoted(numbers[:1])} in column {names[0]!r} and in column "
            f"{names[1]!r} may be different nodes or the same; pass --bipartite or --no-bipartite"
        )
    return bool(len(numbers))


def _read_weights(
    table: Table, rest: list[int], request: Request
) -> tuple[int | None, np.ndarray | None]:
    if request.weight:
        index = table.require(request.weight, "--weight")
    elif named := [i for i in table.named(WEIGHTS) if i in rest] if table.has_header else rest:
        index = named[0]
        if ignores_weights(table.names[index], request):
            return None, None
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
