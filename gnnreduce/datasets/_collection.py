"""The step that collections share: from many graphs, listed side by side, to a `Data` for each."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch_geometric.data import Data

from gnnreduce.datasets._assemble import ignored_columns, label_tensor, new_encoding
from gnnreduce.datasets._edges import Edges, edge_feature_names
from gnnreduce.datasets._files import DatasetError
from gnnreduce.datasets._raw import RawGraph
from gnnreduce.datasets._request import Request, quoted
from gnnreduce.datasets._tables.features import Column, encode, feature_names
from gnnreduce.datasets._tables.table import Table


class Collection(list[Data]):
    """A list of graphs. `graph_ids` names them; the other attributes are those of a `Data`."""

    graph_ids: list[str]
    class_names: list[str]
    feature_names: list[str]
    edge_feature_names: list[str]
    directed: bool
    encoding: dict[str, Any]
    notes: list[str]
    origin: dict[str, Any]


def refuse_node_options(where: object, request: Request) -> None:
    for option in ("id", "split"):
        if getattr(request, option):
            raise DatasetError(f"{where}: --{option} does not apply to a collection of graphs")


def encode_nodes(
    name: str, listed: RawGraph, table: Table | None, columns: list[Column], request: Request
) -> tuple[np.ndarray | None, list[Column]]:
    """The features of the nodes and their encoding: the model's if there is one, else their own."""
    table = table or Table(Path(name), [], [])
    ignored = ignored_columns(listed, table, request)
    columns = [column for i, column in enumerate(columns) if i not in ignored]
    if request.encoding is not None:
        trained_on = {column["name"] for column in request.encoding["columns"]}
        if unknown := [own["name"] for own in columns if own["name"] not in trained_on]:
            request.notes.append(
                f"the model was trained without {quoted(unknown)}; check that it is meant for "
                f"graphs like those of {name}"
            )
        columns = request.encoding["columns"]
    return encode(table, columns, request), columns


def collect(
    name: str,
    listed: RawGraph,
    owner: np.ndarray,
    graph_ids: pa.Array,
    edges: Edges,
    columns: list[Column],
    request: Request,
) -> Collection:
    """The nodes are sorted by their graph, `owner`, and `listed.y` has a label for each graph."""
    x, y, of_edges = listed.x, listed.y, edges.values()
    order = np.lexsort(edges.index[::-1])
    node_starts = np.searchsorted(owner, np.arange(len(graph_ids) + 1))
    edge_starts = np.searchsorted(edges.index[0, order], node_starts)
    graphs = Collection()
    for i in range(len(graph_ids)):
        nodes, own = slice(*node_starts[i : i + 2]), order[slice(*edge_starts[i : i + 2])]
        graph = Data(
            x=None if x is None else torch.tensor(x[nodes]),
            edge_index=torch.from_numpy(edges.index.take(own, axis=1) - node_starts[i]),
            y=None if y is None else label_tensor(y[i : i + 1]),
            **{key: torch.from_numpy(values[own]) for key, values in of_edges.items()},
        )
        graph.num_nodes = int(node_starts[i + 1] - node_starts[i])
        graphs.append(graph)
    graphs.graph_ids = graph_ids.to_pylist()
    graphs.class_names = listed.class_names
    graphs.feature_names = feature_names(columns)
    graphs.edge_feature_names = edge_feature_names(edges.encoding)
    graphs.directed = listed.directed if request.directed is None else request.directed
    graphs.encoding = new_encoding(request, columns, listed, edges)
    graphs.notes = request.notes
    graphs.origin = {"name": name, "rows": len(listed.source), "given_split": False}
    return graphs
