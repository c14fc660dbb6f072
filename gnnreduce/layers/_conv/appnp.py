"""Personalised PageRank as a layer."""

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric import nn as pyg

from gnnreduce.layers._conv.normalised import Normalised
from gnnreduce.layers._dense import promote_dtype
from gnnreduce.layers._edges import Adjacency, for_pyg


class APPNP(pyg.APPNP, Normalised):
    """Smooths features by personalised PageRank. The layer has no parameters.

    With the normalised adjacency matrix Â of `GCNConv`, it starts from H = X and repeats::

        H ← (1 - α) Â H + α X

    A node with no edges has only its self-loop, so it keeps its features. The normalisation differs
    from PyG's as in `GCNConv`.

    Args:
        K: The number of steps.
        alpha: α, the probability of returning to the starting node in each step.
        dropout: The probability of dropping each edge in each step, during training. As in PyG, a
            dropped edge stays out for the later steps.
        cached: Whether to keep using the graph of the first call, until `reset_parameters()`.
        add_self_loops: Whether to give each node a self-loop before normalising.
        normalize: If False, Â is the adjacency matrix as it is given, with no self-loops added.
        **kwargs: Arguments of `MessagePassing`, such as `flow`.

    Example:
        >>> x, edge_index = torch.tensor([[4.0], [0.0], [7.0]]), torch.tensor([[0, 1], [1, 0]])
        >>> APPNP(K=1, alpha=0.25)(x, edge_index).flatten()
        tensor([2.5000, 1.5000, 7.0000])

    References:
        - Paper: Gasteiger et al. (2019), https://arxiv.org/abs/1810.05997
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.conv.APPNP.html
    """

    def forward(
        self, x: Tensor, edge_index: Adjacency, edge_weight: Tensor | None = None
    ) -> Tensor:
        """Applies the layer.

        Args:
            x: The node features, of shape `(nodes, width)`.
            edge_index: The edges, as a `(2, edges)` tensor, a `Graph` or a sparse matrix.
            edge_weight: The weights of the edges, of shape `(edges,)`. By default, they are ones.

        Returns:
            The smoothed features, with the shape of `x`.
        """
        if self._needs_pyg_forward(edge_index, x):
            return super().forward(x, for_pyg(edge_index), edge_weight)
        plan, weight = self._plan_and_weights(x, edge_index, edge_weight)
        teleport = self.alpha * x
        for _ in range(self.K):
            if self.training and self.dropout > 0:
                if weight is None:
                    weight = x.new_ones(plan.num_edges)
                weight = functional.dropout(weight, self.dropout)
            spread = self._aggregated(plan, x, weight)
            if isinstance(self.alpha, Tensor):
                x = torch.addcmul(teleport, spread, 1 - self.alpha)
            else:
                x = torch.add(teleport, spread, alpha=1 - self.alpha)
        return promote_dtype(x, edge_weight)
