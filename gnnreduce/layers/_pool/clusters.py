"""Pooling that merges each cluster of nodes into one."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.data import Batch, Data

from gnnreduce._base import checks
from gnnreduce._base.checks import check_row_count, check_rows
from gnnreduce._base.errors import BadTypeError, BadValueError
from gnnreduce._base.modes import is_eager, needs_standard_operators
from gnnreduce._base.plan import Plan
from gnnreduce._core import (
    assert_none,
    at_least,
    gather,
    index_plan,
    is_captured,
    segment_sum,
    size_of,
)
from gnnreduce.layers._aggregation import by_index
from gnnreduce.layers._edges import check_edge_values, find_plan
from gnnreduce.layers._messages import Messages
from gnnreduce.layers._scripting import scripted_as

Transform = Callable[[Data], Data] | None


def max_pool(cluster: Tensor, data: Data, transform: Transform = None) -> Data:
    """Coarsens a graph, by merging each cluster of nodes into one node.

    The new node has the maximum of their `x` and the mean of their `pos`. Edges within a cluster
    are removed. The edges from one cluster to another become one edge, with the sum of their
    `edge_attr`. Unlike in PyG, a cluster with nodes of two graphs raises a `ValueError`.

    Args:
        cluster: The cluster of each node, of shape `(nodes,)`, such as the result of
            `gnnreduce.graclus_cluster` or `gnnreduce.grid_cluster`.
        data: A PyG `Data` or `Batch`.
        transform: A function to apply to the coarser graph.

    Returns:
        A `Batch` with a node for each cluster, in the order of their ids. An id that no node has
        gets no node.

    Example:
        >>> from torch_geometric.data import Data
        >>> x = torch.tensor([[1.0], [2.0], [4.0]])
        >>> edge_index = torch.tensor([[0, 0, 1], [1, 2, 2]])
        >>> pooled = max_pool(torch.tensor([7, 7, 9]), Data(x, edge_index))
        >>> pooled.x.tolist(), pooled.edge_index.tolist()
        ([[2.0], [4.0]], [[0], [1]])

    References:
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.pool.max_pool.html
    """
    return _coarsen("max", cluster, data, transform)


def avg_pool(cluster: Tensor, data: Data, transform: Transform = None) -> Data:
    """Coarsens a graph as `max_pool` does, but gives each cluster the mean of its features.

    Args:
        cluster: The cluster of each node, of shape `(nodes,)`.
        data: A PyG `Data` or `Batch`.
        transform: A function to apply to the coarser graph.

    Returns:
        A `Batch` with a node for each cluster that is not empty.

    Example:
        >>> from torch_geometric.data import Data
        >>> x = torch.tensor([[1.0], [2.0], [4.0]])
        >>> edge_index = torch.tensor([[0, 0, 1], [1, 2, 2]])
        >>> avg_pool(torch.tensor([7, 7, 9]), Data(x, edge_index)).x.tolist()
        [[1.5], [4.0]]

    References:
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.pool.avg_pool.html
    """
    return _coarsen("mean", cluster, data, transform)


@scripted_as(pyg.max_pool_x)
def max_pool_x(
    cluster: Tensor,
    x: Tensor,
    batch: Tensor,
    batch_size: int | None = None,
    size: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Finds the largest features of each cluster, as `max_pool` does, but leaves out the edges.

    Args:
        cluster: The cluster of each node, of shape `(nodes,)`.
        x: The node features, of shape `(nodes, width)`.
        batch: The graph of each node, of shape `(nodes,)`.
        batch_size: The number of graphs, which is used only with `size`.
        size: If given, each graph has exactly this many clusters, and `cluster` must number them
            from 0 to `graphs * size - 1`.

    Returns:
        The features and the graph of each cluster that is not empty. With `size`, the features have
        the shape `(graphs * size, width)`, empty clusters give zeros, and the second result is
        None.

    Example:
        >>> x, batch = torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([0, 0, 1])
        >>> pooled, pooled_batch = max_pool_x(torch.tensor([7, 7, 9]), x, batch)
        >>> pooled.tolist(), pooled_batch.tolist()
        ([[2.0], [4.0]], [0, 1])

    References:
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.pool.max_pool_x.html
    """
    return _pool_rows("max", cluster, x, batch, batch_size, size)


@scripted_as(pyg.avg_pool_x)
def avg_pool_x(
    cluster: Tensor,
    x: Tensor,
    batch: Tensor,
    batch_size: int | None = None,
    size: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Averages the features of each cluster, as `avg_pool` does, but leaves out the edges.

    Args:
        cluster: The cluster of each node, of shape `(nodes,)`.
        x: The node features, of shape `(nodes, width)`.
        batch: The graph of each node, of shape `(nodes,)`.
        batch_size: The number of graphs, which is used only with `size`.
        size: If given, each graph has exactly this many clusters, and `cluster` must number them
            from 0 to `graphs * size - 1`.

    Returns:
        The features and the graph of each cluster, as from `max_pool_x`.

    Example:
        >>> x, batch = torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([0, 0, 1])
        >>> avg_pool_x(torch.tensor([0, 0, 3]), x, batch, size=2)[0].tolist()
        [[1.5], [0.0], [0.0], [4.0]]

    References:
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.pool.avg_pool_x.html
    """
    return _pool_rows("mean", cluster, x, batch, batch_size, size)


def _pool_rows(
    reduction: str, cluster: Tensor, x: Tensor, batch: Tensor, graphs: int | None, size: int | None
) -> tuple[Tensor, Tensor | None]:
    if size is None:
        plan = _clusters(cluster)
        return _reduce(plan, "x", x, reduction), _graphs(plan, batch)
    check_rows("x", x)
    if graphs is None:
        checks.check_index("batch", batch, x)
        graphs = size_of(batch)
    messages = by_index("cluster", x, cluster, graphs * size, 0)
    if batch is not None:
        _graphs(messages.plan, batch)
    return messages.reduce(reduction), None


def _graphs(clusters: Plan, batch: Tensor) -> Tensor:
    """The graph of each cluster."""
    graphs = _reduce(clusters, "batch", batch, "max")
    check_within_graphs(gather(clusters, graphs), batch)
    return graphs


def check_within_graphs(of_cluster: Tensor, batch: Tensor) -> None:
    """Requires each node to be in the graph that its cluster is taken to be in."""
    strays = of_cluster != batch
    if not is_eager(strays) or is_captured(strays):
        if torch.compiler.is_compiling() and not needs_standard_operators():
            assert_none(strays, "cluster joins nodes of two graphs")
    elif strays.any():
        node = int(strays.nonzero()[0])
        raise BadValueError(
            f"cluster joins node {node}, of graph {int(batch[node])}, to a node of graph "
            f"{int(of_cluster[node])}; expected each cluster to lie within one graph of batch"
        )


def _coarsen(reduction: str, cluster: Tensor, data: Data, transform: Transform) -> Data:
    if not isinstance(data, Data):
        raise BadTypeError(f"data is a {type(data).__name__}; expected a PyG Data or Batch")
    plan = _clusters(cluster)
    parts: dict[str, Any] = {}
    parts["batch"] = None if data.batch is None else _graphs(plan, data.batch)
    for name, how in ("x", reduction), ("pos", "mean"):
        values = getattr(data, name)
        parts[name] = None if values is None else _reduce(plan, name, values, how)
    if data.edge_index is not None:
        parts["edge_index"], parts["edge_attr"] = _merged_edges(plan, data)
    pooled = Batch(**parts)
    return pooled if transform is None else transform(pooled)


def _clusters(cluster: Tensor) -> Plan:
    """Groups the nodes by cluster, passing over the ids that none has."""
    checks.check_index("cluster", cluster)
    if cluster.dim() != 1:
        raise BadValueError(f"cluster has shape {tuple(cluster.shape)}; expected (nodes,)")
    ids, consecutive = torch.unique(cluster, return_inverse=True)
    return index_plan(consecutive, ids.shape[0])


def _reduce(plan: Plan, name: str, values: Tensor, reduction: str) -> Tensor:
    check_rows(name, values, plan.target.tensor)
    check_row_count(name, values, plan.num_edges, "entry of cluster")
    return Messages(plan, values, 0).reduce(reduction)


def _merged_edges(clusters: Plan, data: Data) -> tuple[Tensor, Tensor | None]:
    owner, nodes = clusters.target.tensor.long(), clusters.num_edges
    plan = find_plan(data.edge_index, owner, (nodes, nodes), False)[0]
    source, target = gather(plan.by_source(), owner), gather(plan, owner)
    crossing = (source != target).nonzero().squeeze(1)
    size = at_least(clusters.num_targets, 1)
    keys, merged = torch.unique((source * size + target)[crossing], return_inverse=True)
    edge_index, attr = torch.stack([keys // size, keys % size]), data.edge_attr
    if attr is not None:
        check_edge_values("edge_attr", attr, plan)
        attr = gather(index_plan(crossing, plan.num_edges), attr)
        attr = segment_sum(index_plan(merged, keys.shape[0]), attr)
    return edge_index, attr
