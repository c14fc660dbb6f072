"""Dot-product attention over a graph's edges."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.typing import SparseTensor

from gnnreduce._base.errors import BadValueError
from gnnreduce._core import attend
from gnnreduce.layers._conv.attending import Attending
from gnnreduce.layers._dense import call_module, promote_dtype
from gnnreduce.layers._edges import Adjacency, Features, as_pair, for_pyg


class TransformerConv(pyg.TransformerConv, Attending):
    """A transformer's dot-product attention, restricted to the edges of a graph.

    For each head, with j running over the sources of node i's incoming edges::

        score_ji = W_q x_i · (W_k x_j + W_e e_ji) / sqrt(out_channels)
        out_i    = W_skip x_i + Σ_j softmax_j(score_ji) (W_v x_j + W_e e_ji)

    The terms in e_ji are there only with edge features. For a node with no incoming edges, the sum
    is 0. Dropout follows torch's seed, but drops other weights than PyG's does.

    Args:
        in_channels: The width of the input features, or -1 to take it from the first call. For a
            bipartite graph, it may be a pair of widths for the sources and the targets.
        out_channels: The width of each head's output.
        heads: The number of attention heads.
        concat: Whether the heads' outputs are concatenated. If False, they are averaged.
        beta: Whether a learned gate mixes the skip term with the sum, instead of adding the two.
        dropout: The probability of dropping each attention weight, during training.
        edge_dim: The width of the edge features, if there are any.
        bias: Whether W_q, W_k, W_v and W_skip have biases.
        root_weight: Whether to add the skip term `W_skip x_i`.
        **kwargs: Arguments of `MessagePassing`, such as `flow`.

    Example:
        >>> x, edge_index = torch.randn(3, 4), torch.tensor([[0, 1], [1, 2]])
        >>> TransformerConv(4, 5, heads=2, edge_dim=7)(x, edge_index, torch.randn(2, 7)).shape
        torch.Size([3, 10])

    References:
        - Paper: Shi et al. (2021), https://arxiv.org/abs/2009.03509
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.conv.TransformerConv.html
    """

    def forward(
        self,
        x: Features,
        edge_index: Adjacency,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        """Applies the layer.

        Args:
            x: The node features, of shape `(nodes, in_channels)`, or a pair of them for the sources
                and the targets of a bipartite graph.
            edge_index: The edges, as a `(2, edges)` tensor, a `Graph` or a sparse matrix.
            edge_attr: The edge features, of shape `(edges, edge_dim)`.
            return_attention_weights: As in PyG, any bool, even False, also returns the attention
                weights. Leave it as None to get only the features.

        Returns:
            The new features, of shape `(targets, heads * out_channels)`, or
            `(targets, out_channels)` if `concat` is False. With the weights, the result is
            `(out, (edge_index, weights))`, where `weights` has the shape `(edges, heads)` and is
            taken before dropout.
        """
        if self._needs_pyg_forward(edge_index, x):
            return super().forward(x, for_pyg(edge_index), edge_attr, return_attention_weights)
        neighbours, own = as_pair(x)
        if isinstance(x, Tensor):
            query, key, value = self._split_each((self.lin_query, self.lin_key, self.lin_value), x)
        else:
            query = self._split_heads(self.lin_query, own)
            key, value = self._split_each((self.lin_key, self.lin_value), neighbours)
        plan, values = self._plan_between(edge_index, (key, query))
        attr, projected = self._edge_features(plan, edge_attr, values), None
        if self.lin_edge is not None:
            if attr is None:
                raise BadValueError("edge_attr is None, but the layer was built with edge_dim")
            attr = attr.unsqueeze(1) if attr.dim() == 1 else attr
            attr = projected = self._split_heads(self.lin_edge, attr, "edge_attr")

        # Edge features that are not projected join the values but not the keys.
        is_fused = self._sums() and (attr is None or projected is not None)
        with_weights = isinstance(return_attention_weights, bool)
        result = attend(
            plan,
            "dot",
            value,
            query,
            key,
            projected,
            factor=None,
            dropout=self._dropout_in_force,
            with_scores=with_weights or not is_fused,
        )
        out = self._merged(result.out if is_fused else self._reweighted(plan, result, value, attr))
        out = promote_dtype(out, attr)
        if out.is_cuda and torch.is_autocast_enabled("cuda"):  # There PyG's softmax is in float32.
            out = out.to(torch.promote_types(out.dtype, torch.float32))
        if self.root_weight:
            assert own is not None
            out = self._with_skip(out, call_module(self.lin_skip, own))
        elif out.requires_grad:
            out = out.clone()  # The kernel's gradient needs its result, and callers write to ours.
        if with_weights and isinstance(edge_index, SparseTensor):
            return out, edge_index.set_value(result.weights(plan), layout="coo")
        return (out, (for_pyg(edge_index), result.weights(plan))) if with_weights else out

    def _with_skip(self, out: Tensor, skip: Tensor) -> Tensor:
        if self.lin_beta is None:
            return out + skip
        gate = self.lin_beta(torch.cat([out, skip, out - skip], -1)).sigmoid()
        return out + gate * (skip - out)
