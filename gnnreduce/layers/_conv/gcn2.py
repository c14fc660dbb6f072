"""The graph convolution with an initial residual and an identity mapping."""

import torch
from torch import Tensor
from torch_geometric import nn as pyg

from gnnreduce._base.checks import check_tensor
from gnnreduce._base.errors import BadValueError
from gnnreduce._core import mapped, sum_of_mapped
from gnnreduce.layers._conv.normalised import Normalised
from gnnreduce.layers._dense import spared
from gnnreduce.layers._edges import Adjacency, for_pyg


class GCN2Conv(pyg.GCN2Conv, Normalised):
    """((1 - α) Â X + α X₀) ((1 - β) I + β W), of Chen et al. (2020)."""

    def forward(
        self, x: Tensor, x_0: Tensor, edge_index: Adjacency, edge_weight: Tensor | None = None
    ) -> Tensor:
        if self._defers(edge_index, x):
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
            return mapped(torch.lerp(spread, initial.to(spread.dtype), self.alpha), first)
        weights = (1 - self.alpha) * first, self.alpha * self._identity_mapping(self.weight2)
        return sum_of_mapped((spread, spared(initial, self.weight2)), weights, None)

    def _identity_mapping(self, weight: Tensor) -> Tensor:
        identity = torch.eye(self.channels, dtype=weight.dtype, device=weight.device)
        return (1 - self.beta) * identity + self.beta * weight.t()
