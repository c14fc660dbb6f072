"""The step that all formats share: from the graph as listed to a PyG `Data`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch_geometric.data import Data

from gnnreduce.datasets._edges import Edges, distinct_edges, edge_feature_names, note_merged
from gnnreduce.datasets._files import DatasetError
from gnnreduce.datasets._formats.direction import is_directed
from gnnreduce.datasets._raw import RawGraph
from gnnreduce.datasets._request import Request, quoted
from gnnreduce.datasets._splits import MASKS, choose_split, complete_split, read_split
from gnnreduce.datasets._tables.features import Column, encode, feature_names, fit_columns
from gnnreduce.datasets._tables.labels import choose_label, read_labels
from gnnreduce.datasets._tables.leaks import Label
from gnnreduce.datasets._tables.table import Table
from gnnreduce.datasets._tables.tasks import strata, task_of

ENCODING_VERSION = 3
MAX_DENSE_FEATURES = 1 << 28


def new_encoding(
    request: Request, columns: list[Column], graph: RawGraph, edges: Edges
) -> dict[str, Any]:
    """All that decides what the cells of the files mean, in plain values."""
    return {
        "version": ENCODING_VERSION,
        "id": None,
        "label": graph.label_column,
        "columns": columns,
        "edges": edges.encoding,
        "missing": list(request.missing),
        "source": request.source,
        "target": request.target,
        "weight": request.weight,
        "task": task_of(graph.y),
        "bipartite": request.two_kinds(),
        "graph": request.graph,
    }


def assemble(name: str, graph: RawGraph, request: Request, id_column: int | None = None) -> Data:
    read = {} if graph.table is None else _read_table(graph, graph.table, id_column, request)
    if graph.table is None:
        graph.split = choose_split(name, graph.split, request)
        refuse_table_options(
            name, graph, request, ["id", "ignore"] + ["label"] * (not graph.label_column)
        )
    if request.task == "regress" and task_of(graph.y) == "classify":
        raise DatasetError(f"{name}: its labels are classes, so --task regress does not apply")
    directed = graph.directed = is_directed(graph, request)
    labels = []
    if graph.y is not None and graph.edge_table is not None and request.encoding is None:
        label = Label.of(read.get("label"), graph.y, graph.class_names)
        labels = [label.take(graph.source), label.take(graph.target)]
    edges = distinct_edges(graph, directed, request, labels)
    note_merged(graph, edges, request)
    encoding = new_encoding(request, [], graph, edges) | read
    if graph.sides:
        encoding["bipartite"] = True

    data = Data(x=_to_tensor(graph.x), edge_index=torch.from_numpy(edges.index))
    data.num_nodes = len(graph.ids)
    for key, values in edges.values().items():
        data[key] = torch.from_numpy(values)
    if graph.y is not None:
        data.y = label_tensor(graph.y)
        split = complete_split(graph.split, strata(graph.y), request)
        for part, mask in enumerate(MASKS):
            data[mask] = torch.from_numpy(split == part)
    data.node_ids = graph.ids.to_numpy(zero_copy_only=False).tolist()
    data.class_names = graph.class_names
    data.feature_names = feature_names(encoding["columns"])
    data.edge_feature_names = edge_feature_names(edges.encoding)
    data.directed = directed
    data.encoding = encoding
    data.notes = request.notes
    data.origin = {"name": name, "rows": len(graph.source), "given_split": graph.split is not None}
    return data


def label_tensor(y: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(y.astype(y.dtype if task_of(y) == "regress" else np.int64))


def refuse_table_options(
    name: str, graph: RawGraph, request: Request, options: Sequence[str]
) -> None:
    for option in options:
        if option == "ignore" and graph.edge_table is not None:
            ignored_columns(graph, Table(Path(name), [], []), request)
        elif getattr(request, option):
            raise DatasetError(f"{name}: has no node columns for --{option}; add them with --nodes")
    if request.encoding and request.encoding["columns"]:
        raise DatasetError(f"{name}: the model was trained on a node table; give one with --nodes")


def ignored_columns(
    graph: RawGraph, table: Table, request: Request, others: Sequence[Table] = ()
) -> set[int]:
    """Those of a node table. A name that it lacks must be one of the edges or of the `others`."""
    edges = [] if graph.edge_table is None else [graph.edge_table]
    found = {name: table.find_given(name) for name in request.ignore}
    for name, index in found.items():
        if index is None and not any(other.matching([name]) for other in (*edges, *others)):
            own = f"it has {quoted(table.names, 12)}" if table.names else "the nodes have none"
            raise DatasetError(
                f"{table.path}: no column {name!r} for --ignore; {own}"
                + "".join(f", and the edges have {quoted(each.names, 12)}" for each in edges)
            )
    return {index for index in found.values() if index is not None}


def _read_table(
    graph: RawGraph, table: Table, id_column: int | None, request: Request
) -> dict[str, Any]:
    """Fills in the graph's features, labels and split, and returns how they were read."""
    taken = {id_column, *ignored_columns(graph, table, request)}
    free = [i for i in range(len(table.names)) if i not in taken]
    given_label = table.require(request.label, "--label") if request.label else None
    graph.split, split_columns = read_split(table, [i for i in free if i != given_label], request)
    free = [i for i in free if i not in split_columns]
    label = choose_label(table, free, request)
    written = None
    if label is not None:
        graph.y, graph.class_names = read_labels(table, label, request)
        written = Label(table.names[label], table.columns[label], graph.y)
        free = [i for i in free if i != label]
    if request.encoding is None:
        columns = fit_columns(table, free, id_column, written, request)
    else:
        columns = request.encoding["columns"]
    graph.x = encode(table, columns, request)
    return {
        "id": None if id_column is None else table.names[id_column],
        "label": None if label is None else table.names[label],
        "columns": columns,
    }


def _to_tensor(x: Any) -> torch.Tensor | None:
    if x is None:
        return None
    if not sp.issparse(x):
        return torch.from_numpy(np.require(x, np.float32, ["C", "W"]))
    if x.shape[0] * x.shape[1] <= MAX_DENSE_FEATURES:
        return torch.from_numpy(x.astype(np.float32).toarray())
    x = x.tocoo()
    indices = torch.from_numpy(np.stack([x.row, x.col]).astype(np.int64))
    values = torch.from_numpy(x.data.astype(np.float32))
    return torch.sparse_coo_tensor(indices, values, x.shape, check_invariants=True).coalesce()
