"""Rows that are no edge and no node: a row of sums, and rows whose id is a word for no value."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnreduce.datasets._files import DatasetError
from gnnreduce.datasets._request import MISSING, Request, counted, quoted
from gnnreduce.datasets._tables.ids import positions_in
from gnnreduce.datasets._tables.numbers import looks_numeric
from gnnreduce.datasets._tables.table import Table, as_text

TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.I)
# `NA`, `Nan` and `-` may be a country, a person and a token, but nothing is called so.
_NEVER_IDS = ("\\N", "N/A", "#N/A", "<NA>", "NaN", "NULL")
# With fewer ids, it may be chance that each has a digit.
_MANY_IDS = 10


def null_ids(ids: pa.Array, request: Request) -> list[str]:
    """Those of the distinct ids that mean no value, to judge by the word and by the other ids."""
    if request.is_older_than(3):
        return []
    # `missing` may name a number for the labels, such as 0, which is also a good id.
    named = {word.lower() for word in request.missing if not looks_numeric(word)}
    is_word = _is_among(ids, {*named, *map(str.lower, MISSING), "none"})
    if not (words := ids.filter(is_word).to_pylist()):
        return []
    others = ids.filter(pc.invert(is_word))
    numbered = r"\d" if len(others) >= _MANY_IDS else r"^-?(0|[1-9]\d*)(\.0)?$"
    if pc.all(pc.match_substring_regex(others, numbered)).as_py():
        return words
    were_named = tuple(request.missing) != MISSING
    return [word for word in words if word in _NEVER_IDS or (were_named and word.lower() in named)]


def _is_among(cells: pa.Array, words: set[str]) -> pa.Array:
    return pc.is_in(pc.utf8_lower(cells), pa.array(sorted(words), pa.string()))


def null_ends(ids: pa.Array, nodes: Sequence[Table], request: Request) -> list[str]:
    """As `null_ids`, but a word that has a row of its own in a node table names that node."""
    words = null_ids(ids, request)
    for table in nodes if words else ():
        columns = [as_text(column).combine_chunks() for column in table.columns]
        listed = max(columns, key=lambda column: (positions_in(ids, column) >= 0).sum())
        rows = {word: pc.equal(listed, word).true_count for word in words}
        words = [word for word in words if rows[word] != 1 or word in _NEVER_IDS]
    return words


def fill_null_ends(
    table: Table, ends: tuple[int, int], words: list[str], request: Request
) -> tuple[Table, np.ndarray]:
    """The table with a real id in place of each null end, and the rows that are edges.

    The other end of such a row is still a node, so the row stays until the ids are numbered.
    """
    columns, is_edge = list(table.columns), np.ones(len(table), bool)
    for index in ends:
        is_null = positions_in(columns[index], pa.array(words)) >= 0
        columns[index] = pc.if_else(is_null, columns[index][int(is_null.argmin())], columns[index])
        is_edge &= ~is_null
    if not is_edge.any():
        raise DatasetError(f"{table.path}: lists no edges, as every row has {quoted(words)}")
    request.notes.append(
        f"left out {counted(int((~is_edge).sum()), 'row')} of {table.path.name} with "
        f"{quoted(words)} for an end, which means no node (first on "
        f"{table.locate(int(is_edge.argmin()))})"
    )
    return replace(table, columns=columns), np.flatnonzero(is_edge)


def without_edge_sums(table: Table, ends: tuple[int, int], request: Request) -> Table:
    """A tidy edge list without the row of sums that a spreadsheet has below it."""
    if len(table) < 2:
        return table
    last = [column[-1].as_py() for column in table.columns]
    title = next(filter(TOTAL.fullmatch, last), None)
    if not all(last[i] for i in ends):
        is_sums = bool(title) or any(_is_sum(table, i) for i in range(len(last)) if i not in ends)
    else:  # `Total` may also be a company, but not among numbered nodes.
        is_sums = title in (last[ends[0]], last[ends[1]]) and all(
            pc.all(pc.ascii_is_decimal(table.columns[i][:-1])).as_py() for i in ends
        )
    return _without_last(table, ",".join(last), request) if is_sums else table


def _is_sum(table: Table, index: int) -> bool:
    values = table.numbers(index, table.cells(index, MISSING))
    return len(values) > 2 and bool(np.isclose(np.nansum(values[:-1]), values[-1]))


def _without_last(table: Table, text: str, request: Request) -> Table:
    request.notes.append(f"skipped the last row of {table.path.name}, {text!r}")
    return table.take(np.arange(len(table) - 1))


def only_nodes(table: Table, index: int, used: pa.Array, request: Request) -> Table:
    """The rows of a node table that are nodes. Whatever the edges have `used` as an id is one."""
    listed = table.columns[index].combine_chunks()
    if (row := pc.index(listed, "").as_py()) >= 0:
        raise table.error(row, f"the node has no id in column {table.names[index]!r}")
    last = listed[-1].as_py()
    if TOTAL.fullmatch(last) and pc.index(used, last).as_py() < 0:
        table, listed = _without_last(table, last, request), listed[:-1]
    suspects = listed.filter(_is_among(listed, {*map(str.lower, (*MISSING, *request.missing))}))
    if not len(suspects) or request.is_older_than(3):
        return table
    # A real node has one row.
    words = pc.value_counts(suspects).to_pylist()
    null = {*null_ids(listed.unique(), request), *(w["values"] for w in words if w["counts"] > 1)}
    unused = sorted(word for word in null if pc.index(used, word).as_py() < 0)
    is_node = positions_in(listed, pa.array(unused, pa.string())) < 0
    if unused:
        request.notes.append(
            f"left out {counted(int((~is_node).sum()), 'row')} of {table.path.name} with "
            f"{quoted(unused)} for an id, which no edge has (first on "
            f"{table.locate(int(is_node.argmin()))})"
        )
    return table.take(np.flatnonzero(is_node))
