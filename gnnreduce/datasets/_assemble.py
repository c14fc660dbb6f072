"""The step that all formats share: from the graph as listed to a PyG `Data`."""

from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch_geometric.data import Data

from gnnreduce.datasets._coalesce import coalesce
from gnnreduce.datasets._files import DatasetError
from gnnreduce.datasets._raw import RawGraph
from gnnreduce.datasets._request import Request, counted
from gnnreduce.datasets._splits import MASKS, complete_split, read_split
from gnnreduce.datasets._tables.features import Column, encode, feature_names, fit_columns
from gnnreduce.datasets._tables.labels import choose_label, read_labels
from gnnreduce.datasets._tables.table import Table

ENCODING_VERSION = 1
MAX_DENSE_FEATURES = 1 << 28


def new_encoding(request: Request, columns: list[Column]) -> dict[str, Any]:
    """All that decides what the cells of the files mean, in plain values."""
    return {
        "version": ENCODING_VERSION,
        "id": None,
        "label": None,
        "columns": columns,
        "missing": list(request.missing),
        "source": request.source,
        "target": request.target,
        "weight": request.weight,
    }


def assemble(name: str, graph: RawGraph, request: Request, id_column: int | None = None) -> Data:
    encoding = new_encoding(request, [])
    if graph.table is not None:
        encoding.update(_read_table(graph, graph.table, id_column, request))
    else:
        _refuse_table_options(name, request)
    directed = graph.directed if request.directed is None else request.directed
    edge_index, weight, merged = coalesce(graph, directed)
    if merged:
        request.notes.append(
            f"merged {counted(merged, 'repeated edge')}"
            + (", adding up their weights" if weight is not None else "")
        )

    data = Data(x=_to_tensor(graph.x), edge_index=torch.from_numpy(edge_index))
    data.num_nodes = len(graph.ids)
    if weight is not None:
        data.edge_weight = torch.from_numpy(weight)
    if graph.y is not None:
        data.y = torch.from_numpy(graph.y.astype(np.int64))
        split = complete_split(graph.split, graph.y, request)
        for part, mask in enumerate(MASKS):
            data[mask] = torch.from_numpy(split == part)
    data.node_ids = graph.ids.to_numpy(zero_copy_only=False).tolist()
    data.class_names = graph.class_names
    data.feature_names = feature_names(encoding["columns"])
    data.directed = directed
    data.encoding = encoding
    data.notes = request.notes
    data.origin = {"name": name, "rows": len(graph.source), "given_split": graph.split is not None}
    return data


def _refuse_table_options(name: str, request: Request) -> None:
    for option in ("label", "id", "split", "ignore"):
        if getattr(request, option):
            raise DatasetError(f"{name}: has no node columns for --{option}; add them with --nodes")
    if request.encoding and request.encoding["columns"]:
        raise DatasetError(f"{name}: the model was trained on a node table; give one with --nodes")


def _read_table(
    graph: RawGraph, table: Table, id_column: int | None, request: Request
) -> dict[str, Any]:
    """Fills in the graph's features, labels and split, and returns how they were read."""
    taken = {id_column, *(table.require(name, "--ignore") for name in request.ignore)}
    free = [i for i in range(len(table.names)) if i not in taken]
    given_label = table.require(request.label, "--label") if request.label else None
    graph.split, split_columns = read_split(table, [i for i in free if i != given_label], request)
    free = [i for i in free if i not in split_columns]
    label = choose_label(table, free, request)
    if label is not None:
        graph.y, graph.class_names = read_labels(table, label, request)
        free = [i for i in free if i != label]
    if request.encoding is None:
        columns = fit_columns(table, free, id_column, label, graph.y, request)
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
