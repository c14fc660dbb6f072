"""Personalised PageRank as a layer."""

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric import nn as pyg

from gnnreduce.layers._conv.normalised import Normalised
from gnnreduce.layers._dense import as_if_met
from gnnreduce.layers._edges import Adjacency, for_pyg


class APPNP(pyg.APPNP, Normalised):
    """K steps of H ← (1 - α) Â H + α X, of Gasteiger, Bojchevski and Günnemann (2019).

    As in PyG, an edge that `dropout` removes stays out for the later steps.
    """

    def forward(
        self, x: Tensor, edge_index: Adjacency, edge_weight: Tensor | None = None
    ) -> Tensor:
        if self._defers(edge_index, x):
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
        return as_if_met(x, edge_weight)
