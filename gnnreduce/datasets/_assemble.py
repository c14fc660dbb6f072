"""The step that all formats share: from the graph as listed to a PyG `Data`."""

from collections.abc import Sequence
from dataclasses import replace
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
from gnnreduce.datasets._tables.tasks import strata, task_of

ENCODING_VERSION = 2
MAX_DENSE_FEATURES = 1 << 28


def new_encoding(request: Request, columns: list[Column], y: np.ndarray | None) -> dict[str, Any]:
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
        "task": task_of(y),
        "bipartite": request.two_kinds(),
        "graph": request.graph,
    }


def assemble(name: str, graph: RawGraph, request: Request, id_column: int | None = None) -> Data:
    read = {} if graph.table is None else _read_table(graph, graph.table, id_column, request)
    if graph.table is None:
        refuse_table_options(name, request)
    if request.task == "regress" and task_of(graph.y) == "classify":
        raise DatasetError(f"{name}: its labels are classes, so --task regress does not apply")
    encoding = new_encoding(request, [], graph.y) | read
    if graph.sides:
        encoding["bipartite"] = True
    directed = graph.directed if request.directed is None else request.directed
    edge_index, weight = distinct_edges(graph, directed, request)

    data = Data(x=_to_tensor(graph.x), edge_index=torch.from_numpy(edge_index))
    data.num_nodes = len(graph.ids)
    if weight is not None:
        data.edge_weight = torch.from_numpy(weight)
    if graph.y is not None:
        data.y = label_tensor(graph.y)
        split = complete_split(graph.split, strata(graph.y), request)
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


def label_tensor(y: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(y.astype(np.float32 if task_of(y) == "regress" else np.int64))


def distinct_edges(
    graph: RawGraph, directed: bool, request: Request
) -> tuple[np.ndarray, np.ndarray | None]:
    """The edges and their weights. As in a matrix, a weight of 0 says that there is no edge."""
    if graph.weight is not None and not graph.weight.all() and not request.is_for_first_version():
        kept = graph.weight != 0
        request.notes.append(
            f"left out {counted(int((~kept).sum()), 'row')} of weight 0, which means no edge"
        )
        graph = replace(
            graph, source=graph.source[kept], target=graph.target[kept], weight=graph.weight[kept]
        )
    edge_index, weight, merged = coalesce(graph, directed)
    if merged:
        request.notes.append(
            f"merged {counted(merged, 'repeated edge')}"
            + (", adding up their weights" if weight is not None else "")
        )
    return edge_index, weight


def cut_apart(
    owner: np.ndarray,
    count: int,
    edge_index: np.ndarray,
    x: np.ndarray | None,
    y: np.ndarray | None,
    **of_edges: np.ndarray | None,
) -> list[Data]:
    """The graphs that lie side by side in one. The nodes are sorted by their graph, `owner`."""
    order = np.lexsort(edge_index[::-1])
    node_starts = np.searchsorted(owner, np.arange(count + 1))
    edge_starts = np.searchsorted(edge_index[0, order], node_starts)
    graphs = []
    for i in range(count):
        nodes, edges = slice(*node_starts[i : i + 2]), order[slice(*edge_starts[i : i + 2])]
        graph = Data(
            x=None if x is None else torch.tensor(x[nodes]),
            edge_index=torch.from_numpy(edge_index.take(edges, axis=1) - node_starts[i]),
            y=None if y is None else label_tensor(y[i : i + 1]),
            **{name: torch.from_numpy(v[edges]) for name, v in of_edges.items() if v is not None},
        )
        graph.num_nodes = int(node_starts[i + 1] - node_starts[i])
        graphs.append(graph)
    return graphs


def refuse_table_options(
    name: str, request: Request, options: Sequence[str] = ("label", "id", "split", "ignore")
) -> None:
    for option in options:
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
