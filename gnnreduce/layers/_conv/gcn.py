"""The graph convolution of Kipf and Welling (2017)."""

import torch
from torch import Tensor
from torch_geometric import nn as pyg

from gnnreduce._core import mapped
from gnnreduce.layers._conv.normalised import Normalised
from gnnreduce.layers._dense import as_if_met, maps_first, plain_weight
from gnnreduce.layers._edges import Adjacency, for_pyg


class GCNConv(pyg.GCNConv, Normalised):
    """D^-1/2 (A + I) D^-1/2 X W + b, where D holds the degrees of A + I.

    The normalisation is worked out once for each graph, with or without `cached=True`. A negative
    weighted degree is a `ValueError`.

    >>> GCNConv(4, 2)(torch.ones(3, 4), torch.tensor([[0, 1], [1, 2]])).shape
    torch.Size([3, 2])
    """

    def forward(
        self, x: Tensor, edge_index: Adjacency, edge_weight: Tensor | None = None
    ) -> Tensor:
        if self._defers(edge_index, x):
            return super().forward(x, for_pyg(edge_index), edge_weight)
        plan, weight = self._plan_and_weights(
            x, edge_index, edge_weight, 2.0 if self.improved else 1.0
        )
        linear, bias = self.lin, self.bias
        matrix = plain_weight(linear, x)
        if matrix is None:
            out = self._aggregated(plan, linear(x), weight, bias)
        elif (
            maps_first(plan, matrix.shape[1], matrix.shape[0])
            or linear.bias is not None
            or x.layout != torch.strided
            or not self._commutes(x)
        ):
            out = self._aggregated(plan, mapped(x, matrix, linear.bias), weight, bias)
        else:
            out = mapped(self._aggregated(plan, x, weight), matrix, bias)
        return as_if_met(out, bias, None if weight is None else x, edge_weight)
