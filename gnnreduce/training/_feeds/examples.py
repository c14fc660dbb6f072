"""Checks a model's data. Of a stored graph, neither edges nor features are read."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import Data, HeteroData

from gnnreduce._base.pyg_data import with_edge_index
from gnnreduce._base.ranges import ranges, starts_of
from gnnreduce.datasets._stored.reader import stored_checksum, stored_facts
from gnnreduce.ops import Graph
from gnnreduce.training._inputs import is_bag_of_words
from gnnreduce.training._settings import TrainingError
from gnnreduce.training._tasks.labels import class_numbers, numbers, task_of, was_read_as_numbers
from gnnreduce.training._tasks.regression import as_written

# As `load` names the edge feature that is positive where the file has the edge this way round.
_DIRECTION = "row direction"
_MAX_DEGREE = 63
DEGREE_FEATURES = _MAX_DEGREE + 2


class Examples:
    """The nodes of a graph or the graphs of a collection, as tensors on the CPU."""

    def __init__(self, data: Any, task: str | None = None, is_trained: bool = False) -> None:
        """With `is_trained` the task is a model's, and labels of the other kind are left out."""
        self.collection = not isinstance(data, Data)
        iterable = isinstance(data, Iterable) or hasattr(data, "__getitem__")
        graphs = (
            list(data)
            if self.collection and iterable and not isinstance(data, HeteroData)
            else [data]
        )
        graphs = [with_edge_index(graph) for graph in graphs]
        if not graphs or not all(isinstance(g, Data) and g.edge_index is not None for g in graphs):
            raise TrainingError(
                "data must be a PyG Data with an edge_index, or a sequence of them, as "
                f"gnnreduce.datasets.load returns; got {type(data).__name__}"
            )
        sizes = [graph.num_nodes for graph in graphs]
        self.node_starts = starts_of(torch.tensor(sizes))
        self.nodes = sum(sizes)
        for graph, size in zip(graphs, sizes, strict=True):
            _check_graph(graph, size)
        self.edge_starts = starts_of(torch.tensor([g.edge_index.size(1) for g in graphs]))
        edges = [graph.edge_index.cpu().long() for graph in graphs]
        self.edge_index = edges[0]
        if len(edges) > 1:
            self.edge_index = torch.cat([e + self.node_starts[i] for i, e in enumerate(edges)], 1)
        self._graphs = graphs
        self.is_stored = stored_facts(data) is not None
        self.edge_weight = _joined(graphs, "edge_weight")
        is_mapped = not self.collection and stored_checksum(data.x) is not None
        self.x = _features(data.x if is_mapped else _joined(graphs, "x"))

        count = len(graphs) if self.collection else self.nodes
        if not count:
            raise TrainingError("data has no nodes")
        y, noun = _joined(graphs, "y"), "graph" if self.collection else "node"
        self.task = task if task and is_trained else task_of(data, y, task)
        self.class_names: list[str] = []
        if self.task == "regress":
            self.y = numbers(y, count, noun)
        else:
            self.y = class_numbers(None if was_read_as_numbers(data, y) else y, count, noun)
            names = getattr(data, "class_names", None) or range(int(self.y.max()) + 1)
            self.class_names = [str(name) for name in names]
            if (last := int(self.y.max())) >= len(self.class_names):
                raise TrainingError(f"data.y goes up to {last}, beyond data.class_names")
        ids = getattr(data, "graph_ids" if self.collection else "node_ids", None)
        self._ids: Any = range(count) if ids is None else ids
        if len(self._ids) != count:
            raise TrainingError(f"data has {len(self._ids):,} ids for {count:,} nodes or graphs")
        self.encoding: dict[str, Any] | None = getattr(data, "encoding", None)
        self.directed: bool = getattr(data, "directed", True)
        names = list(getattr(data, "edge_feature_names", None) or ())
        self.direction_column = names.index(_DIRECTION) if _DIRECTION in names else None
        self.features = 0 if self.x is None else self.x.size(1)

    @cached_property
    def ids(self) -> list[str]:
        ids = self._ids
        return [str(name) for name in (ids.tolist() if isinstance(ids, Tensor) else ids)]

    @cached_property
    def is_bag_of_words(self) -> bool:
        return self.x is not None and not self.collection and is_bag_of_words(self.x)

    @cached_property
    def stored_values(self) -> int:
        """Of a bag of words."""
        assert self.x is not None
        return len(self.x.values()) if self.x.is_sparse else int(self.x.count_nonzero())

    @cached_property
    def edge_attr(self) -> Tensor | None:
        """It is checked only here, so that a model which does not use it never minds it."""
        values = self._on_edges("edge_attr")
        if values is None or not values.numel():
            return None
        values = values.reshape(len(values), -1).float()
        if not values.isfinite().all():
            raise TrainingError(
                "edge_attr holds NaN or infinity, or a number too large for float32; fill those "
                "in, or delete data.edge_attr"
            )
        return values

    @cached_property
    def edge_type(self) -> Tensor | None:
        values = self._on_edges("edge_type")
        if values is not None and (values.numel() != len(values) or values.is_floating_point()):
            raise TrainingError(
                f"edge_type must hold one integer per edge, got {values.dtype} of shape "
                f"{tuple(values.shape)}"
            )
        return None if values is None else values.flatten().long()

    def _on_edges(self, name: str) -> Tensor | None:
        graphs = [graph for graph in self._graphs if graph.edge_index.size(1)]
        for graph in graphs:
            values, edges = getattr(graph, name, None), graph.edge_index.size(1)
            if values is not None and (
                not isinstance(values, Tensor) or values.shape[:1] != (edges,)
            ):
                found = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
                raise TrainingError(
                    f"{name} must be a tensor with a row for each of {edges:,} edges, got {found}"
                )
        values = _joined(graphs, name)
        return None if values is None else values.to_dense()

    def written_labels(self) -> np.ndarray:
        """As the predictions show them."""
        if self.task == "regress":
            return as_written(self.y)
        return np.array([*self.class_names, ""], object)[self.y.numpy()]

    def graph(self, device: torch.device) -> Graph:
        return Graph(self.edge_index.to(device), self.nodes)

    def side_by_side(
        self, graphs: Tensor, device: torch.device
    ) -> tuple[Graph, Tensor, Tensor, Tensor]:
        """Some graphs as one, the positions of its nodes and edges, and each node's graph."""
        nodes, owner, shift = ranges(self.node_starts, graphs)
        edges, edge_owner, _ = ranges(self.edge_starts, graphs)
        edge_index = self.edge_index[:, edges] - shift[edge_owner]
        return Graph(edge_index.to(device), len(nodes)), nodes, edges, owner

    def degrees(self) -> Tensor:
        return torch.bincount(self.edge_index[1], minlength=self.nodes)

    def degree_features(self) -> Tensor:
        """Features from the structure that mean the same in every graph of a collection."""
        degree = self.degrees()
        one_hot = nn.functional.one_hot(degree.clamp(max=_MAX_DEGREE), _MAX_DEGREE + 1)
        return torch.cat([one_hot, degree.log1p().unsqueeze(1)], dim=1).float()


def _features(x: Tensor | None) -> Tensor | None:
    """The features in float32, dense or coalesced COO, or as they are mapped from a folder."""
    if x is None or not x.size(1):
        return None
    if stored_checksum(x) is not None and x.dtype != torch.float64:
        return x  # `store` found them finite, and they cannot overflow float32.
    x = x.float() if x.layout == torch.strided else x.to_sparse_coo().float().coalesce()
    if not (x.values() if x.is_sparse else x).isfinite().all():
        raise TrainingError("data.x holds NaN or infinity, or a number too large for float32")
    return x


def _check_graph(graph: Data, nodes: int) -> None:
    for name in ("edge_index", "x", "y", "edge_weight"):
        if name in graph and not isinstance(graph[name], Tensor):
            raise TrainingError(f"{name} must be a tensor, got {type(graph[name]).__name__}")
    edges = graph.edge_index
    if edges.dim() != 2 or len(edges) != 2 or edges.is_floating_point():
        raise TrainingError(f"edge_index must be integers of shape (2, edges), got {edges.shape}")
    is_checked = not edges.numel() or stored_facts(graph) is not None
    if not is_checked and not 0 <= int(edges.min()) <= int(edges.max()) < nodes:
        raise TrainingError(
            f"edge_index runs from {int(edges.min())} to {int(edges.max())}, for {nodes} nodes"
        )
    if graph.x is not None and (graph.x.dim() != 2 or graph.x.size(0) != nodes):
        raise TrainingError(f"x must have shape ({nodes}, features), got {tuple(graph.x.shape)}")


def _joined(graphs: list[Data], name: str) -> Tensor | None:
    parts = [torch.atleast_1d(graph[name].detach().cpu()) for graph in graphs if name in graph]
    if not parts:
        return None
    if len(parts) < len(graphs) or len({part.shape[1:] for part in parts}) > 1:
        raise TrainingError(f"the graphs do not all have a {name} of the same width")
    return parts[0] if len(parts) == 1 else torch.cat(parts)
