"""The graph isomorphism layers."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn as pyg

from gnnreduce._base.modes import is_differentiated
from gnnreduce.layers._aggregation import reduction_of
from gnnreduce.layers._conv.convolution import Convolution
from gnnreduce.layers._dense import can_overwrite, through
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
    """nn((1 + ε) x_i + Σ x_j), of Xu et al. (2019)."""

    _only_aggregates = True

    def forward(self, x: Features, edge_index: Adjacency, size: Size = None) -> Tensor:
        if self._defers(edge_index, x):
            return super().forward(x, for_pyg(edge_index), size)
        x = as_pair(x)
        plan, values = self._plan_between(edge_index, x, size)
        weight = checked_weight(fused_weights(self, edge_index, values), plan)
        return through(self.nn, _add_own(self, self._aggregated(plan, x[0], weight), x[1]))


class GINEConv(pyg.GINEConv, Convolution):
    """nn((1 + ε) x_i + Σ relu(x_j + e_ji)), of Hu et al. (2020). It takes `chunk_size`."""

    def forward(
        self,
        x: Features,
        edge_index: Adjacency,
        edge_attr: Tensor | None = None,
        size: Size = None,
    ) -> Tensor:
        if self._defers(edge_index, x):
            return super().forward(x, for_pyg(edge_index), edge_attr, size)
        x = as_pair(x)
        plan, values = self._plan_between(edge_index, x, size)
        given = values if edge_attr is None else edge_attr
        if not isinstance(given, Tensor) or given.dim() <= 2:
            check_edge_values("edge_attr", given, plan)
        out = self.propagate(edge_index, x=x, edge_attr=edge_attr, size=size)
        return through(self.nn, _add_own(self, out, x[1]))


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
