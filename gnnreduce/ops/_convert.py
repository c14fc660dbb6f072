"""Conversions between a graph's parts and networkx, SciPy and PyG, each imported on first use."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnreduce._base.errors import BadTypeError, BadValueError
from gnnreduce._base.pyg_data import with_edge_index


class NetworkxKind(NamedTuple):
    directed: bool
    multigraph: bool | None  # None: only if some edge is repeated
    edge_keys: list[Any] | None = None
    graph_data: dict[Any, Any] | None = None


class Parts(NamedTuple):
    edge_index: Tensor
    num_nodes: int | tuple[int, int]
    node_ids: list[Any] | None
    node_data: Mapping[str, Any]
    edge_data: Mapping[str, Any]
    kind: NetworkxKind = NetworkxKind(directed=True, multigraph=None)


def from_networkx(g: Any) -> Parts:
    import networkx as nx

    if not isinstance(g, nx.Graph):
        raise BadTypeError(f"g is a {type(g).__name__}; expected a networkx graph")
    row = {node: i for i, node in enumerate(g)}
    multigraph = g.is_multigraph()
    # The adjacency lists an undirected edge from both its ends, and a self-loop once.
    edges = [
        (row[source], row[target], key, data)
        for source, neighbours in g.adjacency()
        for target, between in neighbours.items()
        for key, data in (between.items() if multigraph else [(None, between)])
    ]
    edge_index = torch.tensor([[edge[end] for edge in edges] for end in (0, 1)], dtype=torch.int64)
    keys = [edge[2] for edge in edges] if multigraph else None
    return Parts(
        edge_index,
        len(row),
        list(row),
        _columns([data for _, data in g.nodes(data=True)]),
        _columns([edge[3] for edge in edges]),
        NetworkxKind(g.is_directed(), multigraph, keys, dict(g.graph)),
    )


def to_networkx(parts: Parts) -> Any:
    import networkx as nx

    kind, (sources, targets) = parts.kind, parts.edge_index.tolist()
    source_names: Sequence[Any]
    target_names: Sequence[Any]
    if isinstance(parts.num_nodes, tuple):
        source_names = [("source", i) for i in range(parts.num_nodes[0])]
        target_names = [("target", i) for i in range(parts.num_nodes[1])]
        names = [*source_names, *target_names]
    else:
        names = list(range(parts.num_nodes)) if parts.node_ids is None else parts.node_ids
        if len(set(names)) != parts.num_nodes or len(names) != parts.num_nodes:
            raise BadValueError(f"node_ids must hold {parts.num_nodes} different names")
        source_names = target_names = names
    pairs = [(source_names[s], target_names[t]) for s, t in zip(sources, targets, strict=True)]
    multigraph = len(set(pairs)) < len(pairs) if kind.multigraph is None else kind.multigraph
    directed, undirected = (
        (nx.MultiDiGraph, nx.MultiGraph) if multigraph else (nx.DiGraph, nx.Graph)
    )
    g = directed() if kind.directed else undirected()
    g.graph.update(kind.graph_data or {})
    g.add_nodes_from(zip(names, _records(parts.node_data, len(names), "node_data"), strict=True))
    records = _records(parts.edge_data, len(pairs), "edge_data")
    keys = [()] * len(pairs) if kind.edge_keys is None else [(key,) for key in kind.edge_keys]
    g.add_edges_from(
        (*pair, *key, data) for pair, key, data in zip(pairs, keys, records, strict=True)
    )
    return g


def from_scipy(m: Any) -> Parts:
    import numpy as np
    import scipy.sparse

    if not scipy.sparse.issparse(m) or m.ndim != 2:
        raise BadTypeError(f"m is a {type(m).__name__}; expected a 2-D SciPy sparse matrix")
    coo, (rows, columns) = m.tocoo(), m.shape
    edge_index = torch.from_numpy(np.stack([coo.row, coo.col]).astype(np.int64))
    size = int(rows) if rows == columns else (int(rows), int(columns))
    return Parts(edge_index, size, None, {}, {"weight": torch.from_numpy(coo.data.copy())})


def to_scipy(parts: Parts) -> Any:
    import scipy.sparse

    edges, size = parts.edge_index.shape[1], parts.num_nodes
    name = "weight" if "weight" in parts.edge_data else "edge_weight"
    weight = parts.edge_data.get(name, torch.ones(edges))
    if not isinstance(weight, Tensor) or weight.shape != (edges,):
        raise BadValueError(f'edge_data["{name}"] must be a tensor of {edges} numbers')
    weight = weight.detach().cpu()
    if weight.dtype in (torch.float16, torch.bfloat16):  # SciPy has neither.
        weight = weight.float()
    shape = size if isinstance(size, tuple) else (size, size)
    ends = tuple(parts.edge_index.cpu().numpy())
    return scipy.sparse.coo_array((weight.numpy(), ends), shape=shape, copy=True)


def from_pyg(data: Any) -> Parts:
    from torch_geometric.data import Data

    if not isinstance(data, Data):
        raise BadTypeError(
            f"data is a {type(data).__name__}; expected a PyG Data or Batch. For HeteroData, "
            "build a Graph from each edge type's edge_index"
        )
    if (data := with_edge_index(data)).edge_index is None:
        raise BadValueError("data has no edge_index")
    # PyG tells node attributes from edge attributes by their length and name.
    nodes = {name: data[name] for name in data.node_attrs()}
    edges = {name: data[name] for name in data.edge_attrs() if name != "edge_index"}
    return Parts(data.edge_index, data.num_nodes, None, nodes, edges)


def _columns(records: list[dict[Any, Any]]) -> dict[str, Any]:
    names = dict.fromkeys(name for record in records for name in record)
    return {name: _column([record.get(name) for record in records]) for name in names}


def _column(values: list[Any]) -> Any:
    """A tensor if that loses nothing, else the list. Floats stay float64 for that reason."""
    import numpy as np

    try:
        if all(isinstance(value, Tensor) for value in values):
            return torch.stack(values)
        array = np.array(values)
    except (ValueError, RuntimeError, TypeError):  # Ragged.
        return values
    # NumPy turns integers beyond 64 bits, or those among floats, into floats.
    rounds = array.dtype.kind == "f" and any(
        isinstance(value, int) and abs(value) > 2**53 for value in values
    )
    return torch.from_numpy(array) if array.dtype.kind in "bif" and not rounds else values


def _records(columns: Mapping[str, Any], count: int, what: str) -> list[dict[Any, Any]]:
    """One dict a row. A None in a list stands for an attribute that the row lacks."""
    records: list[dict[Any, Any]] = [{} for _ in range(count)]
    for name, column in columns.items():
        values = column.tolist() if isinstance(column, Tensor) else column
        if len(values) != count:
            raise BadValueError(f"{what}[{name!r}] has {len(values)} rows; expected {count}")
        for record, value in zip(records, values, strict=True):
            if value is not None:
                record[name] = value
    return records
