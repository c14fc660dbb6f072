"""Dot-product attention over a graph's edges."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.typing import SparseTensor

from gnnreduce._base.errors import BadValueError
from gnnreduce._core import attend
from gnnreduce.layers._conv.attending import Attending
from gnnreduce.layers._dense import as_if_met, through
from gnnreduce.layers._edges import Adjacency, Features, as_pair, for_pyg


class TransformerConv(pyg.TransformerConv, Attending):
    """W x_i + Σ softmax(q_i · k_j / √d) v_j, of Shi et al. (2021).

    As in PyG, any bool for `return_attention_weights` returns them, as they are before dropout.
    """

    def forward(
        self,
        x: Features,
        edge_index: Adjacency,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        if self._defers(edge_index, x):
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
                raise BadValueError("edge_attr is None; expected it, as the layer has an edge_dim")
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
        out = as_if_met(out, attr)
        if out.is_cuda and torch.is_autocast_enabled("cuda"):  # There PyG's softmax is in float32.
            out = out.to(torch.promote_types(out.dtype, torch.float32))
        if self.root_weight:
            assert own is not None
            out = self._with_skip(out, through(self.lin_skip, own))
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
