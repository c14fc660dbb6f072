"""Reads a table of nodes and lines its rows up with the ids in the edges."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnreduce.datasets._files import DatasetError
from gnnreduce.datasets._raw import RawGraph, on_side
from gnnreduce.datasets._request import Request, counted, quoted
from gnnreduce.datasets._tables.delimited import Delimited
from gnnreduce.datasets._tables.first_row import (
    holds,
    is_numbering,
    is_unlike_the_rest,
    may_name_rows,
)
from gnnreduce.datasets._tables.ids import canonical, positions_in, to_integers, without_exponents
from gnnreduce.datasets._tables.numbers import looks_numeric
from gnnreduce.datasets._tables.opening import contents, read_rows
from gnnreduce.datasets._tables.stray_rows import only_nodes
from gnnreduce.datasets._tables.table import Table, as_text, plain_name

_ID_NAMES = ("id", "nodeid", "node", "vertexid", "vertex", "name")
GRAPH_NAME = re.compile(
    "(id)?((sub)?graph|mol|molecule)(id|idx|index|name|key|no|num|number)?|gid|(network|compound)id"
)
_ID_LIKE = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|idx|index|key|number|no|nr)$|^(id[\W_]|unnamed|$))|[a-z]I[dD]$"
)


def has_id_like_name(name: str) -> bool:
    return _ID_LIKE.search(name) is not None


class NodeFile:
    """A node table. Whether its first row is a header can depend on the ids in the edges."""

    def __init__(self, path: Path, request: Request) -> None:
        options = request.id, request.label, request.graph, request.remembered("graph")
        given = [name for name in options if name and not name.isdecimal()]
        self._header_names = {*_ID_NAMES, "graphid", *map(plain_name, given)}
        self._notes = request.notes
        data = contents(path, request)
        self._parsed: Table | Delimited = (
            data
            if isinstance(data, Table)
            else read_rows(path, data, "nodes", request, self._is_header)
        )

    def _is_header(self, row: list[str]) -> bool:
        return any(plain_name(cell) in self._header_names for cell in row)

    def rows(self) -> Table:
        """The rows that are surely not a header."""
        return self._parsed if isinstance(self._parsed, Table) else self._parsed.body

    def table(self, ids: pa.Array) -> Table:
        parsed = self._parsed
        if isinstance(parsed, Table):
            return parsed.tidy()
        first = parsed.first_row
        if parsed.underlined:
            return parsed.table(True).tidy()
        is_header = parsed.is_quoted or self._is_header(first)
        if is_header and may_name_rows(parsed) and not _starts_with_ids(parsed, ids):
            name = parsed.body.path.name
            self._notes.append(f"took the first cell of each row of {name} as the row's name")
            return parsed.with_row_names().table(True).tidy()
        parsed.note_short_row(self._notes)
        if is_numbering(first) and (
            is_unlike_the_rest(parsed) or holds(parsed.body.columns[:1], "0")
        ):
            self._notes.append(
                f"took {quoted(first)} at the top of {parsed.body.path.name} as column numbers"
            )
            return parsed.without_first_row().tidy()
        if pc.index(ids, first[0]).as_py() >= 0:
            return parsed.table(False).tidy()
        if self._is_header(first) or not first[0]:
            return parsed.table(True).tidy()
        # The first node may have no edges. Its values then turn up again in their columns.
        recurs = [
            pc.index(as_text(column), cell).as_py() >= 0
            for cell, column in zip(first[1:], parsed.body.columns[1:], strict=True)
            if cell and not looks_numeric(cell)
        ]
        is_data = looks_numeric(first[0]) or (bool(recurs) and all(recurs))
        return parsed.table(not is_data).tidy()


def _starts_with_ids(parsed: Delimited, ids: pa.Array) -> bool:
    """Whether a short first row lacks its last cell: it is a node, or names the ids below it."""
    name = parsed.first_row[0]
    if parsed.is_quoted or not (plain_name(name) in _ID_NAMES or has_id_like_name(name)):
        return pc.index(ids, name).as_py() >= 0
    first, second = (
        (positions_in(ids, column.combine_chunks()) >= 0).sum()
        for column in parsed.body.columns[:2]
    )
    return bool(first > second)


def find_ids(ids: pa.Array, listed: pa.Array) -> np.ndarray:
    """The position of each id in `listed`, or -1. An id may be respelled there, as 1 is by 1.0."""
    position = positions_in(ids, listed)
    if (absent := position < 0).any():
        spellings = (canonical(without_exponents(cells)) for cells in (ids.filter(absent), listed))
        position[absent] = positions_in(*spellings)
    return position


def choose_id(table: Table, ids: pa.Array, request: Request) -> int:
    def matches(index: int) -> int:
        return int((find_ids(ids, table.columns[index].combine_chunks()) >= 0).sum())

    def mismatch(index: int, advice: str) -> DatasetError:
        return DatasetError(
            f"{table.path}: column {table.names[index]!r} holds "
            f"{quoted(table.columns[index])} but the edges refer to {quoted(ids)}; {advice}"
        )

    if request.id:
        index = table.require(request.id, "--id")
        if not matches(index):
            raise mismatch(index, "check --id")
        return index
    remembered = request.remembered("id")
    id_like = [
        i for i, name in enumerate(table.names) if plain_name(name) and has_id_like_name(name)
    ]
    usual = table.named(([plain_name(remembered)] if remembered else []) + list(_ID_NAMES[:-1]))
    first = (usual or table.named(["name"]) * (not id_like) or id_like or [0])[0]
    found = {first: matches(first)}
    complete = found[first] == len(ids) or (remembered and found[first] == len(table))
    for index in id_like if complete else range(len(table.names)):
        column = table.columns[index]
        # A row number matches small ids by accident, so it never beats a real match.
        row_number = not plain_name(table.names[index]) and 2 * found[first] >= len(table)
        if not row_number and 2 * pc.count_distinct(column).as_py() > len(column):
            found[index] = matches(index)
    most = max(found.values())
    if not most or 2 * most < min(len(ids), len(table)):
        raise mismatch(first, "name the column that the edges refer to with --id")
    best = [index for index, count in found.items() if count == most]
    rivals = [i for i in best[1:] if not table.columns[i].equals(table.columns[best[0]])]
    names = quoted([table.names[i] for i in [best[0], *rivals]])
    if rivals and best[0] not in usual[:1]:
        raise DatasetError(f"{table.path}: the edges match the columns {names}; pick one with --id")
    if rivals:
        request.notes.append(f"the edges match the columns {names}; used the first (see --id)")
    elif best[0] != first:
        request.notes.append(
            f"the edges match column {names} of {table.path.name}, not "
            f"{table.names[first]!r}, so it is the id (see --id)"
        )
    return best[0]


def _is_shifted(ids: pa.Array, listed: pa.Array) -> bool:
    """Whether both are integers whose ranges are the same but for a shift by one."""
    numbers = to_integers([pa.chunked_array([ids]), pa.chunked_array([listed])])
    if numbers is None:
        return False
    shifts = {int(end(numbers[0])) - int(end(numbers[1])) for end in (np.min, np.max)}
    return shifts in ({1}, {-1})


def as_written(graph: RawGraph) -> pa.Array:
    """The ids without the side that was put before them."""
    if graph.sides is None:
        return graph.ids
    longest_first = sorted(graph.sides, key=len, reverse=True)
    return pc.replace_substring_regex(
        graph.ids, f"^({'|'.join(map(re.escape, longest_first))}) ", ""
    )


def ids_by_side(graph: RawGraph) -> list[pa.Array]:
    bare = as_written(graph)
    return [bare.filter(pc.starts_with(graph.ids, side + " ")) for side in graph.sides or ()]


def identify(
    graph: RawGraph, table: Table, request: Request, side: int | None = None
) -> tuple[Table, int]:
    """The rows that are nodes, with their ids spelled as the graph's are, and the id column.

    `side` is the kind of node that the table describes, if the graph has two and that is known.
    """
    if not len(table):
        raise DatasetError(f"{table.path}: lists no nodes")
    if graph.sides is None:
        index = choose_id(table, graph.ids, request)
        return only_nodes(table, index, graph.ids, request), index
    for index, column in enumerate(table.columns):
        if 2 * (positions_in(column, graph.ids) >= 0).sum() > len(column):
            return only_nodes(table, index, graph.ids, request), index
    own = ids_by_side(graph)
    ids = pc.unique(pa.concat_arrays(own)) if side is None else own[side]
    named = {
        i: end
        for end, name in enumerate(graph.sides)
        for i in table.named([plain_name(name)])
        if side in (None, end)
    }
    index = min(named) if len(named) == 1 and not request.id else choose_id(table, ids, request)
    table, side = only_nodes(table, index, ids, request), named.get(index, side)
    listed = table.columns[index].combine_chunks()
    positions = np.array([find_ids(listed, ids) for ids in own])
    found = positions >= 0
    if side is not None:
        is_target = np.full(len(listed), side == 1)
    elif found.all(axis=0).any():
        row = int(found.all(axis=0).argmax())
        raise table.error(
            row,
            f"{quoted([listed[row]])} may be a node of either kind; name the id column "
            f"{graph.sides[0]!r} or {graph.sides[1]!r}, or write ids as in {quoted(graph.ids[:1])}",
        )
    else:
        # A node without edges goes with most of the others.
        is_target = np.where(found.any(axis=0), found[1], found[1].sum() > found[0].sum())
    # With its side before it, 1.0 would no longer match 1.
    matches = [ids.take(pa.array(at, mask=at < 0)) for ids, at in zip(own, positions, strict=True)]
    in_edges = pc.coalesce(pc.if_else(is_target, *matches[::-1]), listed)
    _note_respelled(table, in_edges, listed, request)
    spelled = pc.if_else(is_target, *(on_side(name, in_edges) for name in graph.sides[::-1]))
    columns = list(table.columns)
    columns[index] = pa.chunked_array([spelled])
    return replace(table, columns=columns), index


def _note_respelled(table: Table, in_edges: pa.Array, listed: pa.Array, request: Request) -> None:
    if len(respelled := pc.indices_nonzero(pc.not_equal(in_edges, listed))):
        first = respelled[0].as_py()
        request.notes.append(
            f"matched {counted(len(respelled), 'id')} that {table.path.name} spells differently, "
            f"such as {quoted([in_edges[first]])} with {quoted([listed[first]])}"
        )


def join(
    graph: RawGraph, table: Table, request: Request, id_column: int | None = None
) -> tuple[RawGraph, int]:
    """The graph with its nodes in the table's order, and the index of the id column."""
    if id_column is None:
        table, id_column = identify(graph, table, request)
    listed = table.columns[id_column].combine_chunks()
    first_row = positions_in(listed, listed)
    is_first = first_row == np.arange(len(listed))
    if len(repeats := np.flatnonzero(~is_first)):
        differs = np.zeros(len(repeats), bool)
        for column in table.columns:
            differs |= pc.not_equal(
                column.take(repeats), column.take(first_row[repeats])
            ).to_numpy()
        request.notes.append(
            f"{table.path.name} has {counted(len(repeats), 'duplicate node row')} "
            f"({quoted(listed.take(repeats))}; first on {table.locate(int(repeats[0]))}), "
            f"{differs.sum():,} with other values; the first row of each node is used"
        )
    ids = listed.filter(is_first)

    position = find_ids(graph.ids, ids)
    absent = position < 0
    _note_respelled(table, graph.ids, ids.take(pa.array(position, mask=absent)), request)
    if count := int(absent.sum()):
        edges = int((absent[graph.source] | absent[graph.target]).sum())
        request.notes.append(
            f"{counted(count, 'node')} in {counted(edges, 'edge')} missing from {table.path.name} "
            f"({quoted(graph.ids.filter(absent))}): kept, without a label or features"
        )
        if count == 1 and _is_shifted(graph.ids, ids):
            request.notes.append(
                f"the edges and {table.path.name} seem to count the nodes from different starts, "
                "such as 1 and 0; if so, every node has another's row, so renumber one file"
            )
        position[absent] = len(ids) + np.arange(count)
        ids = pa.concat_arrays([ids, graph.ids.filter(absent)])
    if count or len(repeats):
        table = table.take(np.concatenate([np.flatnonzero(is_first), np.full(count, -1)]))
    if graph.table is not None or graph.x is not None or graph.y is not None:
        request.notes.append(f"{table.path.name} replaces the node data in the graph's own file")
    if not np.array_equal(position, np.arange(len(position))):
        position = position.astype(np.int32)
        graph = replace(graph, source=position[graph.source], target=position[graph.target])
    return replace(
        graph, ids=ids, table=table, x=None, y=None, class_names=[], label_column=None, split=None
    ), id_column
