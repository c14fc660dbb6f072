"""The graph attention layers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric import nn as pyg

from gnnreduce._base.errors import BadValueError
from gnnreduce._core import attend, each_mapped
from gnnreduce.layers._conv.attending import Attending
from gnnreduce.layers._dense import plain_weight, through
from gnnreduce.layers._edges import Adjacency, Features, Size, as_pair, for_pyg


class GATConv(pyg.GATConv, Attending):
    """Σ α_ji W x_j, with α = softmax(leaky_relu(a·W x_j + b·W x_i)), of Veličković et al. (2018).

    >>> x, edge_index = torch.ones(3, 4), torch.tensor([[0, 1], [1, 2]])
    >>> out, (edges, weights) = GATConv(4, 5, heads=2)(x, edge_index, return_attention_weights=True)
    >>> out.shape, edges.tolist()
    (torch.Size([3, 10]), [[0, 1, 0, 1, 2], [1, 2, 0, 1, 2]])
    >>> weights[:, 0].detach()
    tensor([0.5000, 0.5000, 1.0000, 0.5000, 0.5000])
    """

    def forward(
        self,
        x: Features,
        edge_index: Adjacency,
        edge_attr: Tensor | None = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        if self._defers(edge_index, x):
            graph = for_pyg(edge_index)
            return super().forward(x, graph, edge_attr, size, return_attention_weights)
        left, right = as_pair(x)
        residual = None if self.res is None or right is None else through(self.res, right)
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
        rows, *scores = each_mapped(x, [weight, *joined], [None] * (1 + len(vectors)))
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
    return each_mapped(rows.flatten(1), matrices, [None] * len(vectors))


class GATv2Conv(pyg.GATv2Conv, Attending):
    """Σ α_ji W x_j, with α = softmax(a·leaky_relu(W x_j + V x_i)), of Brody et al. (2022)."""

    def forward(
        self,
        x: Features,
        edge_index: Adjacency,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        if self._defers(edge_index, x):
            return super().forward(x, for_pyg(edge_index), edge_attr, return_attention_weights)
        left, right = as_pair(x)
        residual = None if self.res is None or right is None else through(self.res, right)
        if not isinstance(x, Tensor):
            value, own = self._split_heads(self.lin_l, left), self._split_heads(self.lin_r, right)
        elif self.share_weights:
            value = own = self._split_heads(self.lin_l, x)
        else:
            value, own = self._split_each((self.lin_l, self.lin_r), x)
        plan, values = self._plan_between(edge_index, (value, own))
        plan, attr = self._looped(plan, self._edge_features(plan, edge_attr, values))
        if attr is not None and self.lin_edge is None:
            raise BadValueError("edge_attr is given; expected a layer that was built with edge_dim")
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
