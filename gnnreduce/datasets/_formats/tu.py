"""Collections of graphs in the TU format (Morris et al., 2020)."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch_geometric.data import Data

from gnnreduce.datasets._assemble import new_encoding
from gnnreduce.datasets._coalesce import coalesce
from gnnreduce.datasets._files import DatasetError, read_text
from gnnreduce.datasets._formats.numeric_text import read_numbers, to_positions
from gnnreduce.datasets._raw import RawGraph, numbered_ids
from gnnreduce.datasets._request import Request, counted, quoted
from gnnreduce.datasets._tables.features import MAX_CATEGORIES, Column, encode, feature_names
from gnnreduce.datasets._tables.labels import MAX_CLASSES, to_classes
from gnnreduce.datasets._tables.table import Table, as_text

REQUIRED = ("A", "graph_indicator")
OPTIONAL = ("graph_labels", "node_labels", "node_attributes", "edge_labels", "edge_attributes")


class Collection(list[Data]):
    """A list of graphs. `graph_ids` names them; the other attributes are those of a `Data`."""

    graph_ids: list[str]
    class_names: list[str]
    feature_names: list[str]
    directed: bool
    encoding: dict[str, Any]
    notes: list[str]
    origin: dict[str, Any]


class _Folder:
    def __init__(self, folder: Path, name: str, request: Request) -> None:
        self.folder, self.name, self.request = folder, name, request

    def path(self, part: str) -> Path:
        return self.folder / f"{self.name}_{part}.txt"

    def read(self, part: str, width: int | None = None) -> np.ndarray:
        values = read_numbers(self.path(part), read_text(self.path(part), self.request.notes))
        if width is not None and values.shape[1] != width:
            raise DatasetError(f"{self.path(part)}: has {values.shape[1]} columns, not {width}")
        return values

    def optional(self, part: str, rows: int, noun: str) -> np.ndarray | None:
        if not self.path(part).exists():
            return None
        values = self.read(part)
        if len(values) != rows:
            raise DatasetError(
                f"{self.path(part)}: has {counted(len(values), 'row')} for {counted(rows, noun)}; "
                "a file may be truncated"
            )
        return values


def read_tu(folder: Path, name: str, request: Request) -> Collection:
    for option in ("label", "id", "split", "ignore"):
        if getattr(request, option):
            raise DatasetError(f"{folder}: --{option} does not apply to a collection of graphs")
    files = _Folder(folder, name, request)
    indicator = files.read("graph_indicator", 1)[:, 0]
    nodes = len(indicator)
    owner = to_positions(files.path("graph_indicator"), indicator, nodes, 1, "graph")
    if (np.diff(owner) < 0).any():
        raise DatasetError(f"{files.path('graph_indicator')}: the graphs are not in order")
    count = int(owner[-1]) + 1
    source, target = to_positions(files.path("A"), files.read("A", 2), nodes, 1, "node").T
    if (crossing := owner[source] != owner[target]).any():
        raise DatasetError(
            f"{files.path('A')}: entry {crossing.argmax() + 1:,} joins two different graphs"
        )
    listed = RawGraph(numbered_ids(nodes, 1), source, target)
    edge_index, _, merged = coalesce(listed, bool(request.directed))
    edge_index = edge_index[:, np.lexsort(edge_index[::-1])]
    if merged:
        request.notes.append(
            f"merged {counted(merged, 'edge')} listed twice while others are listed once; "
            f"{files.path('A').name} may be truncated"
        )

    graphs = Collection()
    x, columns = _node_features(files, nodes)
    edge_attr = _edge_features(files, listed, edge_index)
    y, graphs.class_names = _graph_labels(files, count)
    node_starts = np.searchsorted(owner, np.arange(count + 1))
    edge_starts = np.searchsorted(edge_index[0], node_starts)
    for i in range(count):
        own_nodes, own_edges = slice(*node_starts[i : i + 2]), slice(*edge_starts[i : i + 2])
        graph = Data(
            x=None if x is None else torch.tensor(x[own_nodes]),
            edge_index=torch.from_numpy(edge_index[:, own_edges] - node_starts[i]),
            edge_attr=None if edge_attr is None else torch.tensor(edge_attr[own_edges]),
            y=None if y is None else torch.tensor(y[i : i + 1]),
        )
        graph.num_nodes = int(node_starts[i + 1] - node_starts[i])
        graphs.append(graph)
    graphs.graph_ids = numbered_ids(count, 1).to_pylist()
    graphs.feature_names = feature_names(columns)
    graphs.directed = bool(request.directed)
    graphs.encoding = new_encoding(request, columns)
    graphs.notes = request.notes
    graphs.origin = {"name": name, "rows": len(source), "given_split": False}
    return graphs


def _text(values: np.ndarray) -> pa.ChunkedArray:
    return as_text(pa.chunked_array([values]))


def _graph_labels(files: _Folder, count: int) -> tuple[np.ndarray | None, list[str]]:
    labels = files.optional("graph_labels", count, "graph")
    if labels is None:
        return None, []
    y, names = to_classes(_text(labels[:, 0]).combine_chunks())
    if labels.shape[1] > 1 or len(names) > MAX_CLASSES:
        raise DatasetError(f"{files.path('graph_labels')}: does not hold one class per graph")
    return y, names


def _describe(files: _Folder, noun: str, rows: int) -> tuple[Table, list[Column]]:
    """The attributes and labels of the nodes or of the edges, and their encoding."""
    cells, columns = [], []
    for part in ("attributes", "labels"):
        values = files.optional(f"{noun}_{part}", rows, noun)
        for position, column in enumerate(() if values is None else values.T, 1):
            cells.append(_text(column))
            if part == "labels":
                distinct, repeats = np.unique(column, return_counts=True)
                common = np.sort(distinct[np.argsort(-repeats, kind="stable")[:MAX_CATEGORIES]])
                fitted = {"kind": "category", "categories": _text(common).to_pylist()}
            else:
                fitted = {"kind": "number", "log": False, "flag_missing": False}
                fitted.update(mean=float(column.mean()), scale=float(column.std()) or 1.0)
            columns.append({"name": f"{noun} {part[:-1]} {position}", **fitted})
    return Table(files.folder, [column["name"] for column in columns], cells, decimal="."), columns


def _node_features(files: _Folder, nodes: int) -> tuple[np.ndarray | None, list[Column]]:
    table, columns = _describe(files, "node", nodes)
    if files.request.encoding is not None:
        columns = files.request.encoding["columns"]
        trained_on = {column["name"] for column in columns}
        if unknown := [name for name in table.names if name not in trained_on]:
            files.request.notes.append(
                f"the model was trained without {quoted(unknown)}; check that it is meant for "
                f"graphs like those of {files.name}"
            )
    return encode(table, columns, files.request), columns


def _edge_features(files: _Folder, listed: RawGraph, edge_index: np.ndarray) -> np.ndarray | None:
    """Each edge takes the features of the first row that lists it, or else its reverse."""
    features = encode(*_describe(files, "edge", len(listed.source)), files.request)
    if features is None:
        return None
    keys = np.append(listed.source << 32 | listed.target, listed.target << 32 | listed.source)
    keys, first = np.unique(keys, return_index=True)
    rows = first[np.searchsorted(keys, edge_index[0] << 32 | edge_index[1])]
    return features[rows % len(features)]
