"""Joins node tables that each describe one kind of node."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from gnnreduce.datasets._attributes import words_of
from gnnreduce.datasets._files import DatasetError
from gnnreduce.datasets._raw import RawGraph
from gnnreduce.datasets._request import Request, quoted
from gnnreduce.datasets._tables.ids import positions_in
from gnnreduce.datasets._tables.node_table import (
    choose_id,
    find_ids,
    identify,
    ids_by_side,
    join,
)
from gnnreduce.datasets._tables.table import Table, plain_name


def join_tables(graph: RawGraph, tables: Sequence[Table], request: Request) -> tuple[RawGraph, int]:
    """As `join`. Columns of the same name are one, and are empty for a table that lacks them."""
    if len(tables) == 1:
        return join(graph, tables[0], request)
    for table in tables:
        if not table.has_header:
            raise DatasetError(f"{table.path}: each of several node tables needs a header")
    # One --id serves the tables that have such a column.
    has_id = [request.id and table.find_given(request.id) is not None for table in tables]
    requests = [request if has or not any(has_id) else replace(request, id=None) for has in has_id]
    sides = _sides_of(graph, tables, requests) if graph.sides and len(tables) == 2 else None
    parts = [
        identify(graph, table, own, None if sides is None else sides[i])
        for i, (table, own) in enumerate(zip(tables, requests, strict=True))
    ]
    _refuse_shared_nodes(graph, parts)
    return join(graph, _stack(parts), request, 0)


def _sides_of(graph: RawGraph, tables: Sequence[Table], requests: list[Request]) -> tuple[int, int]:
    """Which end each of two tables describes: by names, else by the ids, else in their order."""
    assert graph.sides is not None
    names, own = graph.sides, ids_by_side(graph)

    def claim(table: Table, request: Request, side: int) -> np.ndarray:
        words = {word.removesuffix("id") for word in words_of(names[side])} - {""}
        in_path = any(table.path.name.lower().startswith(word) for word in words)
        columns = table.named([plain_name(names[side])])
        # The items may name their seller, but only the users' table has each user once.
        in_header = any(len(table.columns[i].unique()) == len(table) for i in columns)
        found = 0
        with suppress(DatasetError):
            index = choose_id(table, own[side], replace(request, notes=[]))
            found = (find_ids(own[side], table.columns[index].combine_chunks()) >= 0).sum()
        return np.array([in_path + in_header, found])

    in_order, swapped = (
        sum(map(claim, tables, requests, sides), np.zeros(2)).tolist() for sides in ((0, 1), (1, 0))
    )
    if in_order == swapped and in_order[1]:
        raise DatasetError(
            f"{tables[0].path}: its ids fit {names[0]!r} and {names[1]!r} alike; give the id "
            "column of each node table the name of the end that it describes"
        )
    return (0, 1) if in_order >= swapped else (1, 0)


def _refuse_shared_nodes(graph: RawGraph, parts: list[tuple[Table, int]]) -> None:
    for number, (table, index) in enumerate(parts):
        for earlier, its_index in parts[:number]:
            ids = table.columns[index]
            shared = positions_in(ids, earlier.columns[its_index].combine_chunks()) >= 0
            if shared.any():
                raise table.error(
                    int(shared.argmax()),
                    f"{quoted(ids.filter(shared)[:1])} is also in {earlier.path.name}; join "
                    "tables of the same nodes into one"
                    + ", or pass --bipartite if sources and targets are different nodes"
                    * (graph.sides is None),
                )


def _stack(parts: list[tuple[Table, int]]) -> Table:
    """The rows of one table below those of another, with the ids in the first column."""
    tables = [table for table, _ in parts]
    names: dict[tuple[str, int], str] = {}
    columns = []
    for table, id_column in parts:
        seen, own = Counter[str](), {}
        for index, name in enumerate(table.names):
            if index != id_column and name:
                seen[plain := plain_name(name)] += 1
                names.setdefault((plain, seen[plain]), name)
                own[plain, seen[plain]] = table.columns[index].combine_chunks()
        columns.append(own)
    stacked = [
        pa.chunked_array(
            own[key] if key in own else pa.repeat("", len(table))
            for own, table in zip(columns, tables, strict=True)
        )
        for key in names
    ]
    ids = pa.chunked_array(table.columns[index].combine_chunks() for table, index in parts)
    id_name = " or ".join(dict.fromkeys(table.names[index] for table, index in parts))
    starts = np.cumsum([0, *map(len, tables)])

    def locate(row: int) -> str:
        number = int(np.searchsorted(starts, row, "right")) - 1
        return f"{tables[number].locate(row - int(starts[number]))} of {tables[number].path.name}"

    path = tables[0].path.with_name(" and ".join(table.path.name for table in tables))
    return Table(path, [id_name, *names.values()], [ids, *stacked], locate, tables[0].decimal)
