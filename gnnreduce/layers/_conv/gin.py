"""The graph isomorphism layers."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn as pyg

from gnnreduce._base.modes import is_differentiated
from gnnreduce.layers._aggregation import reduction_of
from gnnreduce.layers._conv.convolution import Convolution
from gnnreduce.layers._dense import call_module, can_overwrite
from gnnreduce.layers._edges import (
    Adjacency,
    Features,
    Size,
    as_pair,
    check_edge_values,
    checked_weight,
    for_pyg,
    fused_weights,
)


class GINConv(pyg.GINConv, Convolution):
    """The layer of the graph isomorphism network (GIN).

    With j running over the sources of node i's incoming edges::

        out_i = nn((1 + ε) x_i + Σ_j x_j)

    For a node with no incoming edges, the sum is 0.

    Args:
        nn: The network to apply to each node, such as a small MLP. It sets the output width.
        eps: The value of ε, or its first value if it is learned.
        train_eps: Whether to learn ε.
        **kwargs: Arguments of `MessagePassing`, such as `flow`.

    Example:
        >>> x, edge_index = torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([[0, 1], [2, 2]])
        >>> GINConv(torch.nn.Identity())(x, edge_index).tolist()
        [[1.0], [2.0], [7.0]]

    References:
        - Paper: Xu et al. (2019), https://arxiv.org/abs/1810.00826
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.conv.GINConv.html
    """

    _only_aggregates = True

    def forward(self, x: Features, edge_index: Adjacency, size: Size = None) -> Tensor:
        """Applies the layer.

        Args:
            x: The node features, of shape `(nodes, width)`, or a pair of them for the sources and
                the targets of a bipartite graph.
            edge_index: The edges, as a `(2, edges)` tensor, a `Graph` or a sparse matrix.
            size: The numbers of sources and targets, if `x` does not give both.

        Returns:
            The output of `nn`, with a row for each target.
        """
        if self._needs_pyg_forward(edge_index, x):
            return super().forward(x, for_pyg(edge_index), size)
        x = as_pair(x)
        plan, values = self._plan_between(edge_index, x, size)
        weight = checked_weight(fused_weights(self, edge_index, values), plan)
        return call_module(self.nn, _add_own(self, self._aggregated(plan, x[0], weight), x[1]))


class GINEConv(pyg.GINEConv, Convolution):
    """The layer of `GINConv`, with edge features.

    With j running over the sources of node i's incoming edges, whose features are e_ji::

        out_i = nn((1 + ε) x_i + Σ_j relu(x_j + e_ji))

    For a node with no incoming edges, the sum is 0.

    Args:
        nn: The network to apply to each node, such as a small MLP. It sets the output width.
        eps: The value of ε, or its first value if it is learned.
        train_eps: Whether to learn ε.
        edge_dim: If given, the width of the edge features, which a linear layer then brings to the
            width of `x`. Otherwise they must be as wide as `x`.
        **kwargs: Arguments of `MessagePassing`, such as `chunk_size`.

    Example:
        >>> x, edge_index = torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([[0, 1], [2, 2]])
        >>> GINEConv(torch.nn.Identity())(x, edge_index, torch.tensor([[10.0], [-10.0]])).tolist()
        [[1.0], [2.0], [15.0]]

    References:
        - Paper: Hu et al. (2020), https://arxiv.org/abs/1905.12265
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.conv.GINEConv.html
    """

    def forward(
        self,
        x: Features,
        edge_index: Adjacency,
        edge_attr: Tensor | None = None,
        size: Size = None,
    ) -> Tensor:
        """Applies the layer.

        Args:
            x: The node features, of shape `(nodes, width)`, or a pair of them for the sources and
                the targets of a bipartite graph.
            edge_index: The edges, as a `(2, edges)` tensor, a `Graph` or a sparse matrix.
            edge_attr: The edge features, of shape `(edges, edge_dim)` or `(edges, width)`.
            size: The numbers of sources and targets, if `x` does not give both.

        Returns:
            The output of `nn`, with a row for each target.
        """
        if self._needs_pyg_forward(edge_index, x):
            return super().forward(x, for_pyg(edge_index), edge_attr, size)
        x = as_pair(x)
        plan, values = self._plan_between(edge_index, x, size)
        given = values if edge_attr is None else edge_attr
        if not isinstance(given, Tensor) or given.dim() <= 2:
            check_edge_values("edge_attr", given, plan)
        out = self.propagate(edge_index, x=x, edge_attr=edge_attr, size=size)
        return call_module(self.nn, _add_own(self, out, x[1]))


def _add_own(layer: Any, out: Tensor, own: Tensor | None) -> Tensor:
    if own is None:
        return out
    eps = layer.eps
    if not (reduction_of(layer.aggr_module) and can_overwrite(out, own, eps)) or (
        out.shape != own.shape
    ):
        return torch.addcmul(out, own, 1 + eps)
    if eps.is_cpu and eps.numel() == 1 and not is_differentiated(eps):
        return out.add_(own, alpha=1 + eps.item())  # At the usual 1, its gradient costs nothing.
    return out.addcmul_(own, 1 + eps)
