"""The simplified graph convolution."""

import torch
from torch import Tensor
from torch_geometric import nn as pyg

from gnnreduce._base.modes import is_eager
from gnnreduce._core import is_captured
from gnnreduce.layers._conv.normalised import Normalised
from gnnreduce.layers._dense import call_module
from gnnreduce.layers._edges import Adjacency, InParts, for_pyg


class SGConv(pyg.SGConv, Normalised):
    """The simplified graph convolution (SGC): `K` steps of smoothing, then one linear layer.

    With the normalised adjacency matrix Â of `GCNConv`::

        out = Â^K X W + b

    A node with no edges has only its self-loop, so it gets its own `x W + b`. The normalisation
    differs from PyG's as in `GCNConv`.

    Args:
        in_channels: The width of the input features, or -1 to take it from the first call.
        out_channels: The width of the output features.
        K: The number of steps.
        cached: Whether to keep the `Â^K X` of the first call, until `reset_parameters()`. Later
            calls then ignore their features and their edges.
        add_self_loops: Whether to give each node a self-loop before normalising.
        bias: Whether to learn the bias b.
        **kwargs: Arguments of `MessagePassing`, such as `flow`.

    Example:
        >>> x, edge_index = torch.randn(3, 4), torch.tensor([[0, 1], [1, 2]])
        >>> SGConv(4, 2, K=3)(x, edge_index).shape
        torch.Size([3, 2])

    References:
        - Paper: Wu et al. (2019), https://arxiv.org/abs/1902.07153
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.conv.SGConv.html
    """

    _cached_x: Tensor | None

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
        requires_grad = isinstance(edge_weight, Tensor) and edge_weight.requires_grad
        is_whole = not isinstance(edge_index, InParts)
        if self._cached_x is not None and is_whole and not requires_grad:
            return call_module(self.lin, self._cached_x.detach())
        plan, weight = self._normalised(x, edge_index, edge_weight)
        if self.K == 0:
            return call_module(self.lin, x)
        if not (self.cached and is_whole) or requires_grad:
            if self._cached_x is not None and is_whole:
                self._cached_x = None
            return self._linear_of_aggregate(self.lin, plan, x, weight, self.K)
        for _ in range(self.K):
            x = self._aggregated(plan, x, weight)
        if torch.compiler.is_compiling():
            self._cached_x = x.detach()
        elif is_eager(x) and not is_captured(x):
            with torch.inference_mode(False):
                self._cached_x = x.clone() if x.is_inference() else x.detach()
        return call_module(self.lin, x)
