"""Reads a table of nodes and lines its rows up with the ids in the edges."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnreduce.datasets._files import DatasetError, read_bytes, to_utf8
from gnnreduce.datasets._formats import parquet
from gnnreduce.datasets._raw import RawGraph
from gnnreduce.datasets._request import Request, counted, quoted
from gnnreduce.datasets._tables.delimited import Delimited, read_delimited
from gnnreduce.datasets._tables.first_row import holds, is_numbering, is_unlike_the_rest
from gnnreduce.datasets._tables.ids import canonical, positions_in, to_integers
from gnnreduce.datasets._tables.numbers import looks_numeric
from gnnreduce.datasets._tables.table import Table, as_text, plain_name

_ID_NAMES = ("id", "nodeid", "node", "vertexid", "vertex", "name")
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.I)
_ID_LIKE = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|idx|index|key|number|no|nr)$|^(id[\W_]|unnamed|$))|[a-z]I[dD]$"
)


def has_id_like_name(name: str) -> bool:
    return _ID_LIKE.search(name) is not None


class NodeFile:
    """A node table. Whether its first row is a header can depend on the ids in the edges."""

    def __init__(self, path: Path, request: Request) -> None:
        given = [name for name in (request.id, request.label) if name and not name.isdecimal()]
        self._header_names = {*_ID_NAMES, *map(plain_name, given)}
        self._notes = request.notes
        data = read_bytes(path)
        self._parsed: Table | Delimited
        if data.startswith(parquet.MAGIC):
            self._parsed = parquet.read_parquet(path, data, request.notes)
        else:
            text = to_utf8(path, data, request.notes)
            self._parsed = read_delimited(path, text, request, self._is_header)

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


def _find(ids: pa.Array, listed: pa.Array) -> np.ndarray:
    """The position of each id in `listed`, or -1. An id may be respelled there, as 1 is by 1.0."""
    position = positions_in(ids, listed)
    if (absent := position < 0).any():
        position[absent] = positions_in(canonical(ids.filter(absent)), canonical(listed))
    return position


def _choose_id(table: Table, ids: pa.Array, request: Request) -> int:
    def matches(index: int) -> int:
        return int((_find(ids, table.columns[index].combine_chunks()) >= 0).sum())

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


def join(graph: RawGraph, table: Table, request: Request) -> tuple[RawGraph, int]:
    """The graph with its nodes in the table's order, and the index of the id column."""
    if not len(table):
        raise DatasetError(f"{table.path}: lists no nodes")
    id_column = _choose_id(table, graph.ids, request)
    listed = table.columns[id_column].combine_chunks()
    if (row := pc.index(listed, "").as_py()) >= 0:
        raise table.error(row, f"the node has no id in column {table.names[id_column]!r}")

    last = listed[-1].as_py()
    if _TOTAL.fullmatch(last) and pc.index(graph.ids, last).as_py() < 0:
        request.notes.append(f"skipped the last row of {table.path.name}, {last!r}")
        table, listed = table.take(np.arange(len(table) - 1)), listed[:-1]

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

    position = _find(graph.ids, ids)
    absent = position < 0
    spelled = ids.take(pa.array(position, mask=absent))
    if len(respelled := pc.indices_nonzero(pc.not_equal(graph.ids, spelled))):
        first = respelled[0].as_py()
        request.notes.append(
            f"matched {counted(len(respelled), 'id')} that {table.path.name} spells differently, "
            f"such as {quoted([graph.ids[first]])} with {quoted([spelled[first]])}"
        )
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
    return RawGraph(ids, graph.source, graph.target, graph.weight, graph.directed, table), id_column
