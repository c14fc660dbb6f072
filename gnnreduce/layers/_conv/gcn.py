"""The graph convolution of Kipf and Welling (2017)."""

import torch
from torch import Tensor
from torch_geometric import nn as pyg

from gnnreduce._core import apply_linear
from gnnreduce.layers._conv.normalised import Normalised
from gnnreduce.layers._dense import linear_goes_first, plain_weight, promote_dtype
from gnnreduce.layers._edges import Adjacency, for_pyg


class GCNConv(pyg.GCNConv, Normalised):
    """The graph convolution of Kipf and Welling (GCN).

    With the adjacency matrix A, and the diagonal matrix D of the in-degrees of A + I::

        out = Â X W + b,    where Â = D^(-1/2) (A + I) D^(-1/2)

    A node with no edges has only its self-loop, so it gets its own `x W + b`.

    Unlike in PyG, the normalisation of a graph is reused even without `cached=True`, a negative
    weighted degree raises a `ValueError` instead of giving NaN, and an `edge_weight` that requires
    a gradient is never cached.

    Args:
        in_channels: The width of the input features, or -1 to take it from the first call.
        out_channels: The width of the output features.
        improved: Whether the self-loops weigh 2 instead of 1. As in PyG, it has no effect without
            an `edge_weight`.
        cached: Whether to keep using the graph of the first call, until `reset_parameters()`.
        add_self_loops: Whether to add the self-loops I. By default, it follows `normalize`.
        normalize: If False, Â is the adjacency matrix as it is given.
        bias: Whether to learn the bias b.
        **kwargs: Arguments of `MessagePassing`, such as `flow`.

    Example:
        >>> x, edge_index = torch.randn(3, 4), torch.tensor([[0, 1], [1, 2]])
        >>> GCNConv(4, 2)(x, edge_index).shape
        torch.Size([3, 2])

    References:
        - Paper: Kipf and Welling (2017), https://arxiv.org/abs/1609.02907
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.conv.GCNConv.html
    """

    def forward(
        self, x: Tensor, edge_index: Adjacency, edge_weight: Tensor | None = None
    ) -> Tensor:
        """Applies the layer.

        Args:
            x: The node features, of shape `(nodes, in_channels)`.
            edge_index: The edges, as a `(2, edges)` tensor, a `Graph` or a sparse matrix.
            edge_weight: The weights of the edges, of shape `(edges,)`. By default, they are ones.

        Returns:
            The new features, of shape `(nodes, out_channels)`.
        """
        if self._needs_pyg_forward(edge_index, x):
            return super().forward(x, for_pyg(edge_index), edge_weight)
        plan, weight = self._plan_and_weights(
            x, edge_index, edge_weight, 2.0 if self.improved else 1.0
        )
        linear, bias = self.lin, self.bias
        matrix = plain_weight(linear, x)
        if matrix is None:
            out = self._aggregated(plan, linear(x), weight, bias)
        elif (
            linear_goes_first(plan, matrix.shape[1], matrix.shape[0])
            or linear.bias is not None
            or x.layout != torch.strided
            or not self._commutes(x)
        ):
            out = self._aggregated(plan, apply_linear(x, matrix, linear.bias), weight, bias)
        else:
            out = apply_linear(self._aggregated(plan, x, weight), matrix, bias)
        return promote_dtype(out, bias, None if weight is None else x, edge_weight)
