"""One row for each graph of a batch."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Proxy
from torch_geometric import nn as pyg
from torch_geometric.data import Data

from gnnreduce._base.checks import check_rows
from gnnreduce.layers._aggregation import by_index
from gnnreduce.layers._scripting import scripted_as


@scripted_as(pyg.global_add_pool)
def global_add_pool(x: Tensor, batch: Tensor | Data | None, size: int | None = None) -> Tensor:
    """Sums the node features of each graph in a batch.

    Args:
        x: The node features, of shape `(nodes, width)`. Any further axes come before the nodes.
        batch: The graph of each node, of shape `(nodes,)` and in any order, or None for a single
            graph. Unlike in PyG, it may also be the PyG `Batch` itself, which knows about empty
            graphs at its end.
        size: The number of graphs. By default, it is the `Batch`'s, or the largest id plus one.

    Returns:
        A tensor of shape `(graphs, width)`. A graph with no nodes gives zeros.

    Example:
        >>> x, batch = torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([0, 0, 1])
        >>> global_add_pool(x, batch, size=3).tolist()
        [[3.0], [4.0], [0.0]]

    References:
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.pool.global_add_pool.html
    """
    return _pool(global_add_pool, "sum", x, batch, size)


@scripted_as(pyg.global_mean_pool)
def global_mean_pool(x: Tensor, batch: Tensor | Data | None, size: int | None = None) -> Tensor:
    """Averages the node features of each graph in a batch.

    Args:
        x: The node features, of shape `(nodes, width)`.
        batch: The graph of each node, a PyG `Batch`, or None, as in `global_add_pool`.
        size: The number of graphs.

    Returns:
        A tensor of shape `(graphs, width)`. A graph with no nodes gives zeros.

    Example:
        >>> x, batch = torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([0, 0, 1])
        >>> global_mean_pool(x, batch).tolist()
        [[1.5], [4.0]]

    References:
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.pool.global_mean_pool.html
    """
    return _pool(global_mean_pool, "mean", x, batch, size)


@scripted_as(pyg.global_max_pool)
def global_max_pool(x: Tensor, batch: Tensor | Data | None, size: int | None = None) -> Tensor:
    """Finds the largest value of each feature over the nodes of each graph in a batch.

    Unlike in PyG, the first node of a tie takes the whole gradient.

    Args:
        x: The node features, of shape `(nodes, width)`.
        batch: The graph of each node, a PyG `Batch`, or None, as in `global_add_pool`.
        size: The number of graphs.

    Returns:
        A tensor of shape `(graphs, width)`. A graph with no nodes gives zeros.

    Example:
        >>> x, batch = torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([0, 0, 1])
        >>> global_max_pool(x, batch).tolist()
        [[2.0], [4.0]]

    References:
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.pool.global_max_pool.html
    """
    return _pool(global_max_pool, "max", x, batch, size)


def _least(x: Tensor, batch: Tensor | None, size: int | None = None) -> Tensor:
    return -pyg.global_max_pool(-x, batch, size)


@scripted_as(_least)
def global_min_pool(x: Tensor, batch: Tensor | Data | None, size: int | None = None) -> Tensor:
    """Finds the smallest value of each feature over the nodes of each graph in a batch.

    PyG has no such function. The first node of a tie takes the whole gradient.

    Args:
        x: The node features, of shape `(nodes, width)`.
        batch: The graph of each node, a PyG `Batch`, or None, as in `global_add_pool`.
        size: The number of graphs.

    Returns:
        A tensor of shape `(graphs, width)`. A graph with no nodes gives zeros.

    Example:
        >>> x, batch = torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([0, 0, 1])
        >>> global_min_pool(x, batch).tolist()
        [[1.0], [4.0]]
    """
    return _pool(global_min_pool, "min", x, batch, size)


def _pool(function: Any, reduction: str, x: Tensor, batch: Any, size: int | None) -> Tensor:
    if isinstance(x, Proxy):  # torch.fx, which `to_hetero` uses, records the call as one step.
        return x.tracer.create_proxy("call_function", function, (x, batch, size), {})
    check_rows("x", x)
    dim = max(x.dim() - 2, 0)
    if isinstance(batch, Data):
        size = getattr(batch, "num_graphs", None) if size is None else size
        batch = batch.batch
    if batch is not None:
        return by_index("batch", x, batch, size, dim).reduce(reduction)
    everything = torch.zeros(x.shape[dim], dtype=torch.int32, device=x.device)
    out = by_index("batch", x, everything, 1, dim).reduce(reduction)
    return out.squeeze(dim) if x.dim() > 2 else out
