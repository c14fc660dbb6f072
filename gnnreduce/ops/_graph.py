"""A graph whose edges are checked and grouped once."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from gnnreduce._base import checks
from gnnreduce._base.checks import checked_edge_index
from gnnreduce._base.errors import BadValueError
from gnnreduce._base.modes import is_eager
from gnnreduce._core.planning.plans import Planned, edge_plan, size_of
from gnnreduce._core.planning.sides import build_edges
from gnnreduce.ops import _convert

_FORMAT_VERSION = 1


class Graph(Planned):
    """Directed edges that are checked and sorted once, for use in many calls.

    The message-passing operators and the layers take a `Graph` in place of an `edge_index`. It
    copies its edges, so later writes to `edge_index` do not change it. Weights and features of the
    edges are passed to each operator, in the order of `edge_index`.

    Args:
        edge_index: The int64 or int32 node ids, of shape `(2, edges)`, with the sources in row 0
            and the targets in row 1. Repeated edges and self-loops are kept. It may have no edges.
        num_nodes: The number of nodes, or `(sources, targets)` for a bipartite graph. By default,
            it is the largest id plus one, so pass it if the last nodes may have no edges.

    Attributes:
        node_ids: The name of each node for a graph from networkx, and otherwise None.
        node_data: A dict of the node attributes that came with a conversion, or that you add for
            one. The operators never read it.
        edge_data: The same for the edge attributes.

    Example:
        >>> Graph(torch.tensor([[0, 1, 1], [1, 0, 2]]))
        Graph(num_nodes=3, num_edges=3)
        >>> Graph(torch.tensor([[0, 4], [1, 1]]), num_nodes=(5, 2)).num_targets
        2
    """

    def __init__(self, edge_index: Tensor, num_nodes: int | tuple[int, int] | None = None) -> None:
        edge_index = checked_edge_index(edge_index)
        if num_nodes is None:
            num_nodes = size_of(edge_index)
        self._is_bipartite = isinstance(num_nodes, (tuple, list))
        if not isinstance(num_nodes, (tuple, list)):
            num_nodes = num_nodes, num_nodes
        if len(num_nodes) != 2:
            raise BadValueError(f"num_nodes is {num_nodes}; expected an int or (sources, targets)")
        sources, targets = (checks.size("num_nodes", count) for count in num_nodes)
        if is_eager(edge_index):
            self._plan = build_edges(edge_index[0], edge_index[1], sources, targets)
        else:
            self._plan = edge_plan(edge_index.clone(), sources, targets)
        self.node_ids: list[Any] | None = None
        self.node_data: dict[str, Any] = {}
        self.edge_data: dict[str, Any] = {}
        self._networkx_kind = _convert.NetworkxKind(directed=True, multigraph=None)

    @property
    def num_sources(self) -> int:
        """The number of nodes that an edge can start from."""
        return self._plan.num_sources

    @property
    def num_targets(self) -> int:
        """The number of nodes that an edge can lead to."""
        return self._plan.num_targets

    @property
    def num_nodes(self) -> int | tuple[int, int]:
        """The number of nodes, or `(sources, targets)` if the graph was given both."""
        return (self.num_sources, self.num_targets) if self._is_bipartite else self.num_targets

    @property
    def num_edges(self) -> int:
        """The number of edges, counting each repeat."""
        return self._plan.num_edges

    @property
    def device(self) -> torch.device:
        """The device that holds the edges."""
        return self._plan.target.tensor.device

    @property
    def edge_index(self) -> Tensor:
        """A new int64 tensor of shape `(2, edges)`, with the edges in their original order."""
        assert self._plan.source is not None
        return torch.stack([self._plan.source.tensor.long(), self._plan.target.tensor.long()])

    def to(self, device: torch.device | str | int) -> Graph:
        """Moves the graph, and the tensors among its attributes, to a device.

        Args:
            device: The device to move to.

        Returns:
            A new graph, or this one if its edges are already there.

        Example:
            >>> graph = Graph(torch.tensor([[0], [1]]))
            >>> graph.to("cpu") is graph
            True
        """
        if self._plan.target.tensor[:0].to(device=device).device == self.device:
            return self
        moved = Graph(self.edge_index.to(device=device), self.num_nodes)
        moved.node_ids, moved._networkx_kind = self.node_ids, self._networkx_kind
        for theirs, ours in (moved.node_data, self.node_data), (moved.edge_data, self.edge_data):
            for name, value in ours.items():
                theirs[name] = value.to(device=device) if isinstance(value, Tensor) else value
        return moved

    @classmethod
    def from_networkx(cls, g: Any) -> Graph:
        """Converts a networkx graph. An undirected edge becomes one edge in each direction.

        Args:
            g: A networkx graph of any kind, with nodes of any names.

        Returns:
            A graph whose nodes are numbered in the order of `g.nodes`, with their names in
            `node_ids`. An attribute that is numeric on every node or edge becomes a tensor in
            `node_data` or `edge_data`. Any other becomes a list, with None where it is missing.

        Example:
            >>> import networkx as nx
            >>> graph = Graph.from_networkx(nx.DiGraph([("a", 70, {"w": 0.5})]))
            >>> graph.node_ids, graph.edge_index.tolist(), graph.edge_data["w"].tolist()
            (['a', 70], [[0], [1]], [0.5])
        """
        return cls._from_parts(_convert.from_networkx(g))

    @classmethod
    def from_scipy(cls, m: Any) -> Graph:
        """Converts a SciPy sparse matrix, with an edge from i to j for each stored `m[i, j]`.

        Args:
            m: A sparse array or matrix of shape `(sources, targets)`.

        Returns:
            A graph with the stored values in `edge_data["weight"]`. It is bipartite if `m` is not
            square.

        Example:
            >>> from scipy.sparse import coo_array
            >>> graph = Graph.from_scipy(coo_array([[0, 5], [0, 0]]))
            >>> graph.edge_index.tolist(), graph.edge_data["weight"].tolist()
            ([[0], [1]], [5])
        """
        return cls._from_parts(_convert.from_scipy(m))

    @classmethod
    def from_pyg(cls, data: Any) -> Graph:
        """Converts a PyG graph.

        Args:
            data: A `Data` or a `Batch` with an `edge_index` or an `adj_t`.

        Returns:
            A graph with the attributes of `data` in `node_data` and `edge_data`.

        Example:
            >>> from torch_geometric.data import Data
            >>> graph = Graph.from_pyg(Data(torch.ones(3, 8), torch.tensor([[0], [1]])))
            >>> graph, list(graph.node_data)
            (Graph(num_nodes=3, num_edges=1), ['x'])
        """
        return cls._from_parts(_convert.from_pyg(data))

    def to_networkx(self) -> Any:
        """Converts to a networkx graph, with the node names and the attributes.

        Returns:
            A graph of the kind that this one came from, if it came from networkx. Otherwise it is a
            `DiGraph`, or a `MultiDiGraph` if some edge is repeated. The nodes of a bipartite graph
            are named `("source", i)` and `("target", j)`.

        Example:
            >>> list(Graph(torch.tensor([[0, 1], [1, 2]])).to_networkx().edges)
            [(0, 1), (1, 2)]
        """
        return _convert.to_networkx(self._parts())

    def to_scipy(self) -> Any:
        """Converts to a SciPy adjacency matrix.

        Returns:
            A COO array of shape `(sources, targets)`. Its values are the `"weight"` or the
            `"edge_weight"` in `edge_data`, or ones if there is neither.

        Example:
            >>> Graph(torch.tensor([[0], [1]])).to_scipy().toarray().tolist()
            [[0.0, 1.0], [0.0, 0.0]]
        """
        return _convert.to_scipy(self._parts())

    def __repr__(self) -> str:
        return f"Graph(num_nodes={self.num_nodes}, num_edges={self.num_edges})"

    def __getstate__(self) -> dict[str, Any]:
        parts = self._parts()
        return {**parts._asdict(), "kind": tuple(parts.kind), "version": _FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        checks.check_format("Graph", state.pop("version", None), _FORMAT_VERSION)
        state["kind"] = _convert.NetworkxKind(*state["kind"])
        self.__dict__.update(self._from_parts(_convert.Parts(**state)).__dict__)

    def _parts(self) -> _convert.Parts:
        attributes = self.node_ids, self.node_data, self.edge_data, self._networkx_kind
        return _convert.Parts(self.edge_index, self.num_nodes, *attributes)

    @classmethod
    def _from_parts(cls, parts: _convert.Parts) -> Graph:
        graph = cls(parts.edge_index, parts.num_nodes)
        graph.node_ids, graph._networkx_kind = parts.node_ids, parts.kind
        graph.node_data, graph.edge_data = dict(parts.node_data), dict(parts.edge_data)
        return graph
