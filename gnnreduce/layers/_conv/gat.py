"""The graph attention layers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric import nn as pyg

from gnnreduce._base.errors import BadValueError
from gnnreduce._core import apply_each_linear, attend
from gnnreduce.layers._conv.attending import Attending
from gnnreduce.layers._dense import call_module, plain_weight
from gnnreduce.layers._edges import Adjacency, Features, Size, as_pair, for_pyg


class GATConv(pyg.GATConv, Attending):
    """The layer of the graph attention network (GAT).

    For each head, with j running over the sources of node i's incoming edges::

        score_ji = leaky_relu(a_src · W x_j + a_dst · W x_i + a_edge · W_e e_ji)
        out_i    = Σ_j softmax_j(score_ji) W x_j + b

    The term in e_ji is there only with edge features. A node with no incoming edges attends to its
    self-loop, or gets only the bias without one. Dropout follows torch's seed, but drops other
    weights than PyG's does.

    Args:
        in_channels: The width of the input features, or -1 to take it from the first call. For a
            bipartite graph, it may be a pair of widths for the sources and the targets.
        out_channels: The width of each head's output.
        heads: The number of attention heads.
        concat: Whether the heads' outputs are concatenated. If False, they are averaged.
        negative_slope: The slope of the leaky ReLU below 0.
        dropout: The probability of dropping each attention weight, during training.
        add_self_loops: Whether to give each node a self-loop, in place of any that it has.
        edge_dim: The width of the edge features, if there are any.
        fill_value: The edge features of the self-loops. It is a number, a tensor, or the name of a
            reduction such as `"mean"`, which is applied to the node's incoming edges.
        bias: Whether to learn the bias b.
        residual: Whether to add a linear function of `x_i` to the output.
        **kwargs: Arguments of `MessagePassing`, such as `flow`.

    Example:
        >>> x, edge_index = torch.ones(3, 4), torch.tensor([[0, 1], [1, 2]])
        >>> conv = GATConv(4, 5, heads=2)
        >>> out, (edges, weights) = conv(x, edge_index, return_attention_weights=True)
        >>> out.shape, edges.tolist()
        (torch.Size([3, 10]), [[0, 1, 0, 1, 2], [1, 2, 0, 1, 2]])
        >>> weights[:, 0].detach()
        tensor([0.5000, 0.5000, 1.0000, 0.5000, 0.5000])

    References:
        - Paper: Veličković et al. (2018), https://arxiv.org/abs/1710.10903
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.conv.GATConv.html
    """

    def forward(
        self,
        x: Features,
        edge_index: Adjacency,
        edge_attr: Tensor | None = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        """Applies the layer.

        Args:
            x: The node features, of shape `(nodes, in_channels)`, or a pair of them for the sources
                and the targets of a bipartite graph.
            edge_index: The edges, as a `(2, edges)` tensor, a `Graph` or a sparse matrix.
            edge_attr: The edge features, of shape `(edges, edge_dim)`.
            size: The numbers of sources and targets, if `x` does not give both.
            return_attention_weights: Whether to also return the attention weights.

        Returns:
            The new features, of shape `(targets, heads * out_channels)`, or
            `(targets, out_channels)` if `concat` is False. If the weights were asked for, the
            result is `(out, (edges, weights))`. There `edges` includes the self-loops, and
            `weights` has the shape `(edges, heads)`.
        """
        if self._needs_pyg_forward(edge_index, x):
            graph = for_pyg(edge_index)
            return super().forward(x, graph, edge_attr, size, return_attention_weights)
        left, right = as_pair(x)
        residual = None if self.res is None or right is None else call_module(self.res, right)
        shared = self.lin
        own: Tensor | None = None
        if shared is not None and isinstance(x, Tensor):
            value, key, query = self._scored(shared, x, self.att_src, self.att_dst)
            own = value
        else:
            value, key = self._scored(
                self.lin_src if shared is None else shared, left, self.att_src
            )
            if right is not None:
                linear = self.lin_dst if shared is None else shared
                own, query = self._scored(linear, right, self.att_dst)

        plan, values = self._plan_between(edge_index, (value, own), size)
        if own is None:
            query = key.new_zeros(plan.num_targets, self.heads)
        attr = None if self.lin_edge is None else self._edge_features(plan, edge_attr, values)
        plan, attr = self._looped(plan, attr)
        result = attend(
            plan,
            "additive",
            value,
            query,
            key,
            None if attr is None else self._edge_scores(attr),
            factor=self.negative_slope,
            dropout=self._dropout_in_force,
            with_scores=bool(return_attention_weights) or not self._sums(),
        )
        return self._finish_gat(
            edge_index, plan, result, value, self.att_src, residual, return_attention_weights
        )

    def _scored(self, linear: Any, x: Any, *vectors: Tensor) -> Sequence[Tensor]:
        """`linear(x)` as rows × heads × width, and then its scores by each vector."""
        heads, width = self.heads, self.out_channels
        weight = plain_weight(linear, x) if isinstance(x, Tensor) and x.dim() == 2 else None
        if weight is None or linear.bias is not None or weight.shape[1] > heads * width:
            rows = self._split_heads(linear, x)
            return rows, *_scores(rows, *vectors)
        # x is no wider than its map, so the scores are best taken from x, in the same pass.
        by_head = weight.reshape(heads, width, -1)
        joined = [(by_head * vector.reshape(heads, width, 1)).sum(1) for vector in vectors]
        rows, *scores = apply_each_linear(x, [weight, *joined], [None] * (1 + len(vectors)))
        return rows.reshape(x.shape[0], heads, width), *scores

    def _edge_scores(self, attr: Tensor) -> Tensor:
        weight = plain_weight(self.lin_edge, attr, "edge_attr")
        if weight is None or self.lin_edge.bias is not None:
            return _scores(self._split_heads(self.lin_edge, attr, "edge_attr"), self.att_edge)[0]
        # Only one number of each head's projection is used, so the two maps are joined first.
        return functional.linear(
            attr, _scores(weight.t().unflatten(1, (self.heads, -1)), self.att_edge)[0].t()
        )


def _scores(rows: Tensor, *vectors: Tensor) -> Sequence[Tensor]:
    """For each vector, each head of each row times that head of the vector, as rows × heads.

    A product with a block-diagonal matrix writes nothing as large as `rows`, as `*` would.
    """
    heads, first = rows.shape[1], vectors[0]
    blocks = torch.eye(heads, dtype=first.dtype, device=first.device).unsqueeze(-1)
    matrices = [(vector * blocks).flatten(1) for vector in vectors]
    return apply_each_linear(rows.flatten(1), matrices, [None] * len(vectors))


class GATv2Conv(pyg.GATv2Conv, Attending):
    """The layer of GATv2, in which each node can rank its neighbours in its own way.

    For each head, with j running over the sources of node i's incoming edges::

        score_ji = a · leaky_relu(W_l x_j + W_r x_i + W_e e_ji)
        out_i    = Σ_j softmax_j(score_ji) W_l x_j + b

    The term in e_ji is there only with edge features. A node with no incoming edges attends to its
    self-loop, or gets only the bias without one. Dropout follows torch's seed, but drops other
    weights than PyG's does.

    Args:
        in_channels: The width of the input features, or -1 to take it from the first call. For a
            bipartite graph, it may be a pair of widths for the sources and the targets.
        out_channels: The width of each head's output.
        heads: The number of attention heads.
        concat: Whether the heads' outputs are concatenated. If False, they are averaged.
        negative_slope: The slope of the leaky ReLU below 0.
        dropout: The probability of dropping each attention weight, during training.
        add_self_loops: Whether to give each node a self-loop, in place of any that it has.
        edge_dim: The width of the edge features, if there are any.
        fill_value: The edge features of the self-loops. It is a number, a tensor, or the name of a
            reduction such as `"mean"`, which is applied to the node's incoming edges.
        bias: Whether to learn the bias b, and biases in W_l and W_r.
        share_weights: Whether W_l and W_r are the same.
        residual: Whether to add a linear function of `x_i` to the output.
        **kwargs: Arguments of `MessagePassing`, such as `flow`.

    Example:
        >>> x, edge_index = torch.randn(3, 4), torch.tensor([[0, 1], [1, 2]])
        >>> GATv2Conv(4, 5, heads=2, concat=False)(x, edge_index).shape
        torch.Size([3, 5])

    References:
        - Paper: Brody et al. (2022), https://arxiv.org/abs/2105.14491
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.conv.GATv2Conv.html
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
            return_attention_weights: Whether to also return the attention weights.

        Returns:
            The new features, and the weights if they were asked for, as from `GATConv`.
        """
        if self._needs_pyg_forward(edge_index, x):
            return super().forward(x, for_pyg(edge_index), edge_attr, return_attention_weights)
        left, right = as_pair(x)
        residual = None if self.res is None or right is None else call_module(self.res, right)
        if not isinstance(x, Tensor):
            value, own = self._split_heads(self.lin_l, left), self._split_heads(self.lin_r, right)
        elif self.share_weights:
            value = own = self._split_heads(self.lin_l, x)
        else:
            value, own = self._split_each((self.lin_l, self.lin_r), x)
        plan, values = self._plan_between(edge_index, (value, own))
        plan, attr = self._looped(plan, self._edge_features(plan, edge_attr, values))
        if attr is not None and self.lin_edge is None:
            raise BadValueError("edge_attr is given, but the layer was built without edge_dim")
        result = attend(
            plan,
            "mixed",
            value,
            own,
            value,
            None if attr is None else self._split_heads(self.lin_edge, attr, "edge_attr"),
            self.att.squeeze(0),
            factor=self.negative_slope,
            dropout=self._dropout_in_force,
            with_scores=bool(return_attention_weights) or not self._sums(),
        )
        return self._finish_gat(
            edge_index, plan, result, value, self.att, residual, return_attention_weights
        )
