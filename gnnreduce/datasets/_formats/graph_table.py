"""Many graphs in one edge list, with a table that has a row for each graph or for each node."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnreduce.datasets._assemble import ignored_columns, refuse_table_options
from gnnreduce.datasets._collection import Collection, collect
from gnnreduce.datasets._edges import distinct_edges, note_merged
from gnnreduce.datasets._files import DatasetError
from gnnreduce.datasets._formats.direction import is_directed
from gnnreduce.datasets._raw import RawGraph
from gnnreduce.datasets._request import Request, counted, quoted
from gnnreduce.datasets._tables.features import Column, encode, fit_columns
from gnnreduce.datasets._tables.ids import canonical, positions_in
from gnnreduce.datasets._tables.labels import LABEL_NAMES, choose_label, read_labels
from gnnreduce.datasets._tables.leaks import Label
from gnnreduce.datasets._tables.node_table import GRAPH_NAME, NodeFile, choose_id, find_ids, join
from gnnreduce.datasets._tables.table import Table, plain_name

# Joins the id of a node to that of its graph, as notes then show them.
_IN = " in graph "
_SPLIT_NAMES = ("split", "fold")


def read_graph_table(
    name: str, listed: RawGraph, node_files: Sequence[NodeFile], request: Request
) -> Collection:
    if request.split:
        raise DatasetError(f"{name}: --split does not apply to a collection of graphs")
    rows = listed.edge_table
    assert rows is not None
    graph_ids = pc.unique(rows.columns[0])
    edge_owner = positions_in(rows.columns[0], graph_ids)
    # The same id in two graphs is two nodes.
    keys = np.tile(edge_owner, 2) * len(listed.ids) + np.append(listed.source, listed.target)
    keys, ends = np.unique(keys, return_inverse=True)
    owner, local = np.divmod(keys, len(listed.ids))
    source, target = ends.reshape(2, -1)
    graph = replace(listed, ids=listed.ids.take(local), source=source, target=target)

    # Where a label may be: a table, the graph of each of its rows, and the columns that are free.
    places = [(rows, edge_owner, list(range(1, len(rows.names))))]
    id_column = None
    tables = [file.table(graph_ids) for file in node_files]
    # A table of nodes is the longer one. It goes first, as it may bring graphs without edges.
    for table in sorted(tables, key=len, reverse=True):
        column = _graph_column(table, rows.names[0], graph_ids, request)
        taken = {column, *ignored_columns(listed, table, request, tables)}
        # A later file may have too few nodes in each graph to show what its rows are.
        earlier_id = request.remembered("id")
        has_id = request.id or (earlier_id and table.find(earlier_id) not in (None, column))
        if _is_of_nodes(table, column, taken) or (has_id and id_column is None):
            if id_column is not None:
                raise DatasetError(f"{table.path}: a collection has one table of nodes; join them")
            graph, graph_ids, owner, id_column = _join_nodes(
                graph, graph_ids, owner, table, column, request
            )
            assert graph.table is not None
            table, row_owner = graph.table, owner
            taken.add(id_column)
        else:
            row_owner = _match_graphs(table, column, graph_ids, request)
        places.insert(0, (table, row_owner, [i for i in range(len(table.names)) if i not in taken]))
    if id_column is None:
        refuse_table_options(name, graph, request, ("id",) if tables else ("id", "ignore"))

    y, class_names, label = _labels(places, graph_ids, graph.table, request)
    known = None if y is None else Label.of(label, y, class_names)
    columns: list[Column] = []
    for table, _, free in places[:-1]:
        if table is graph.table and request.encoding is None:
            columns = fit_columns(table, free, id_column, known and known.take(owner), request)
        elif table is not graph.table and (unused := [table.names[i] for i in free]):
            request.notes.append(
                f"{table.path.name} has {counted(len(unused), 'unused column')}: "
                + quoted(unused, 6)
            )
    if graph.table is not None:
        columns = request.remembered("columns") or columns
        graph.x = encode(graph.table, columns, request)

    order = np.argsort(owner, kind="stable")
    position = np.argsort(order)
    graph.source, graph.target = position[graph.source], position[graph.target]
    graph.x = None if graph.x is None else graph.x[order]
    graph.y, graph.class_names, graph.label_column = y, class_names, label
    free = [i for i in places[-1][2] if i not in rows.named(_SPLIT_NAMES)]
    graph.edge_table = rows.select(free) if free else None
    directed = graph.directed = is_directed(graph, request)
    edges = distinct_edges(graph, directed, request, [known.take(edge_owner)] if known else [])
    note_merged(graph, edges, request)
    graphs = collect(name, graph, owner[order], graph_ids, edges, columns, request)
    node_ids = iter(graph.ids.take(order).to_pylist())
    for one in graphs:
        one.node_ids = list(islice(node_ids, one.num_nodes))
    graphs.encoding["graph"] = rows.names[0]
    if graph.table is not None and id_column is not None:
        graphs.encoding["id"] = graph.table.names[id_column]
    return graphs


def _graph_column(table: Table, name: str, graph_ids: pa.Array, request: Request) -> int:
    """The column of the table that names the graphs."""
    alike = [i for i, other in enumerate(table.names) if GRAPH_NAME.fullmatch(plain_name(other))]
    same = table.named([plain_name(name)]) if not name.isdecimal() else []
    for index in same or alike or table.named(["id", "name"]) or [0]:
        if (find_ids(graph_ids, table.columns[index].combine_chunks()) >= 0).any():
            if (row := pc.index(table.columns[index], "").as_py()) >= 0:
                raise table.error(row, f"the row names no graph in column {table.names[index]!r}")
            return index
    raise DatasetError(
        f"{table.path}: no column names the graphs {quoted(graph_ids)}; call it {name!r}, as the "
        "edge list does, or pass --graph '' if they are one graph"
    )


def _is_of_nodes(table: Table, column: int, taken: set[int]) -> bool:
    """Whether graphs have several rows as a rule, and not by a slip."""
    graphs = pc.count_distinct(table.columns[column]).as_py()
    has_ids = any(i not in taken for i in table.named(["node", "nodeid", "vertex", "vertexid"]))
    return has_ids or (len(table) > 1.5 * graphs and len(table.names) > 1)


def _match_graphs(table: Table, column: int, graph_ids: pa.Array, request: Request) -> np.ndarray:
    listed = table.columns[column].combine_chunks()
    owner = find_ids(listed, graph_ids)
    if len(others := listed.filter(owner < 0)):
        request.notes.append(
            f"left out {counted(len(others), 'graph')} of {table.path.name} without edges: "
            + quoted(others)
        )
    if len(absent := graph_ids.filter(~np.isin(np.arange(len(graph_ids)), owner))):
        request.notes.append(
            f"{counted(len(absent), 'graph')} missing from {table.path.name} ({quoted(absent)}): "
            "kept, without a label"
        )
    return owner


def _join_nodes(
    graph: RawGraph,
    graph_ids: pa.Array,
    owner: np.ndarray,
    table: Table,
    column: int,
    request: Request,
) -> tuple[RawGraph, pa.Array, np.ndarray, int]:
    """The graph with the table's nodes, the graphs, each node's graph, and the id column."""
    if graph.sides:
        raise DatasetError(f"{table.path}: with --bipartite, it must have one row for each graph")
    listed = table.columns[column].combine_chunks()
    new = pc.unique(listed.filter(find_ids(listed, graph_ids) < 0))
    graph_ids = pa.concat_arrays([graph_ids, new])
    row_owner = find_ids(listed, graph_ids)
    others = [i for i in range(len(table.names)) if i != column]
    if request.id:
        index = table.require(request.id, "--id")
    else:
        index = others[choose_id(table.select(others), pc.unique(graph.ids), request)]

    def in_graph(ids: pa.Array, graphs: np.ndarray) -> pa.Array:
        return pc.binary_join_element_wise(ids, graph_ids.take(graphs), _IN)

    written = table.columns[index].combine_chunks()
    if (row := pc.index(written, "").as_py()) >= 0:
        raise table.error(row, f"the node has no id in column {table.names[index]!r}")
    spelling = find_ids(written, graph.ids)
    written = pc.coalesce(graph.ids.take(pa.array(spelling, mask=spelling < 0)), written)
    all_ids = pa.concat_arrays([written, graph.ids])
    all_owners = np.append(row_owner, owner)
    keys = in_graph(all_ids, all_owners)
    columns = list(table.columns)
    columns[index] = pa.chunked_array([keys[: len(table)]])
    graph = replace(graph, ids=keys[len(table) :])
    graph, _ = join(graph, replace(table, columns=columns), request, index)
    first = positions_in(graph.ids, keys)
    return replace(graph, ids=all_ids.take(first)), graph_ids, all_owners[first], index


def _labels(
    places: list[tuple[Table, np.ndarray, list[int]]],
    graph_ids: pa.Array,
    nodes: Table | None,
    request: Request,
) -> tuple[np.ndarray | None, list[str], str | None]:
    """Each graph's label, the class names and the column's name. The column is no longer free."""
    name = request.label or request.remembered("label")
    holders = [place for place in places if name and place[0].find_given(name) is not None]
    for place in holders or places:
        table, owner, free = place
        rows = {i: _one_row_each(table, i, owner, len(graph_ids), request) for i in free}
        candidates = [i for i in free if not rows[i][1].any()]
        if name or (place is not places[-1] and table is not nodes):
            candidates = free
        elif place is places[-1]:  # Another column of the edges is as likely to describe those.
            candidates = [i for i in table.named(LABEL_NAMES) if i in candidates]
        candidates = [i for i in candidates if name or i not in table.named(_SPLIT_NAMES)]
        index = choose_label(table, candidates, request, of_graphs=True)
        if index is None or index not in free:
            continue
        first, differs = rows[index]
        if differs.any():
            row = int(differs.argmax())
            raise table.error(
                row,
                f"graph {quoted([graph_ids[owner[row]]])} has several labels in column "
                f"{table.names[index]!r}, but there must be one label for each graph",
            )
        free.remove(index)
        return *read_labels(table.take(first), index, request, "graph"), table.names[index]
    return None, [], None


def _one_row_each(
    table: Table, index: int, owner: np.ndarray, count: int, request: Request
) -> tuple[np.ndarray, np.ndarray]:
    """Each graph's first row that has a value in the column, or -1, and the rows that disagree."""
    cells = canonical(table.cells(index, request.missing)).dictionary_encode()
    codes = cells.indices.fill_null(-1).to_numpy()
    filled = np.flatnonzero((codes >= 0) & (owner >= 0))
    graphs, firsts = np.unique(owner[filled], return_index=True)
    first = np.full(count, -1)
    first[graphs] = filled[firsts]
    return first, (codes >= 0) & (owner >= 0) & (codes != codes[first[owner]])
