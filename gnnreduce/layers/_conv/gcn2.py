"""The graph convolution with an initial residual and an identity mapping."""

import torch
from torch import Tensor
from torch_geometric import nn as pyg

from gnnreduce._base.checks import check_tensor
from gnnreduce._base.errors import BadValueError
from gnnreduce._core import apply_linear, sum_of_linears
from gnnreduce.layers._conv.normalised import Normalised
from gnnreduce.layers._dense import clone_if_saved
from gnnreduce.layers._edges import Adjacency, for_pyg


class GCN2Conv(pyg.GCN2Conv, Normalised):
    """The graph convolution of GCNII, whose residual connections allow very deep models.

    With the normalised adjacency matrix Â of `GCNConv`, and the model's first features X₀::

        out = ((1 - α) Â X + α X₀) ((1 - β) I + β W),    where β = log(θ / layer + 1)

    A node with no edges has only its self-loop, so Â leaves its features as they are. The
    normalisation differs from PyG's as in `GCNConv`.

    Args:
        channels: The width of both the input and the output features.
        alpha: α, the weight of the first features.
        theta: θ, which sets the weight of W. If it and `layer` are both None, β is 1.
        layer: The position of this layer in the model, counted from 1.
        shared_weights: If False, the terms in Â X and in X₀ each have their own W.
        cached: Whether to keep using the graph of the first call, until `reset_parameters()`.
        add_self_loops: Whether to give each node a self-loop before normalising.
        normalize: If False, Â is the adjacency matrix as it is given, with no self-loops added.
        **kwargs: Arguments of `MessagePassing`, such as `flow`.

    Example:
        >>> x, edge_index = torch.randn(3, 4), torch.tensor([[0, 1], [1, 2]])
        >>> GCN2Conv(4, alpha=0.1, theta=0.5, layer=1)(x, x, edge_index).shape
        torch.Size([3, 4])

    References:
        - Paper: Chen et al. (2020), https://arxiv.org/abs/2007.02133
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.conv.GCN2Conv.html
    """

    def forward(
        self, x: Tensor, x_0: Tensor, edge_index: Adjacency, edge_weight: Tensor | None = None
    ) -> Tensor:
        """Applies the layer.

        Args:
            x: The node features, of shape `(nodes, channels)`.
            x_0: The features X₀ that entered the first such layer, of the same shape.
            edge_index: The edges, as a `(2, edges)` tensor, a `Graph` or a sparse matrix.
            edge_weight: The weights of the edges, of shape `(edges,)`. By default, they are ones.

        Returns:
            The new features, of shape `(nodes, channels)`.
        """
        if self._needs_pyg_forward(edge_index, x):
            return super().forward(x, x_0, for_pyg(edge_index), edge_weight)
        plan, weight = self._plan_and_weights(x, edge_index, edge_weight)
        check_tensor("x_0", x_0, x)
        for name, rows in ("x", x), ("x_0", x_0):
            if rows.dim() != 2 or rows.shape[1] != self.channels:
                raise BadValueError(
                    f"{name} has shape {tuple(rows.shape)}; expected (nodes, {self.channels})"
                )
        if x_0.shape[0] < plan.num_targets:
            raise BadValueError(
                f"x_0 has {x_0.shape[0]} rows; expected at least {plan.num_targets}, one for each "
                "target"
            )
        spread = self._aggregated(plan, x, weight)
        initial = x_0 if x_0.shape[0] == plan.num_targets else x_0[: plan.num_targets]
        # The scalars and the identity go into the small matrices, which spares passes over rows.
        first = self._identity_mapping(self.weight1)
        if self.weight2 is None:
            return apply_linear(torch.lerp(spread, initial.to(spread.dtype), self.alpha), first)
        weights = (1 - self.alpha) * first, self.alpha * self._identity_mapping(self.weight2)
        return sum_of_linears((spread, clone_if_saved(initial, self.weight2)), weights, None)

    def _identity_mapping(self, weight: Tensor) -> Tensor:
        identity = torch.eye(self.channels, dtype=weight.dtype, device=weight.device)
        return (1 - self.beta) * identity + self.beta * weight.t()
