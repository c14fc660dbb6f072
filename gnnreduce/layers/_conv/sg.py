"""The simplified graph convolution."""

import torch
from torch import Tensor
from torch_geometric import nn as pyg

from gnnreduce._base.modes import is_eager
from gnnreduce._core import is_captured
from gnnreduce.layers._conv.normalised import Normalised
from gnnreduce.layers._dense import through
from gnnreduce.layers._edges import Adjacency, InParts, for_pyg


class SGConv(pyg.SGConv, Normalised):
    """Â^K X W + b, of Wu et al. (2019). With `cached=True`, the first Â^K X is kept."""

    _cached_x: Tensor | None

    def forward(
        self, x: Tensor, edge_index: Adjacency, edge_weight: Tensor | None = None
    ) -> Tensor:
        if self._defers(edge_index, x):
            return super().forward(x, for_pyg(edge_index), edge_weight)
        is_learned = isinstance(edge_weight, Tensor) and edge_weight.requires_grad
        is_whole = not isinstance(edge_index, InParts)
        if self._cached_x is not None and is_whole and not is_learned:
            return through(self.lin, self._cached_x.detach())
        plan, weight = self._normalised(x, edge_index, edge_weight)
        if self.K == 0:
            return through(self.lin, x)
        if not (self.cached and is_whole) or is_learned:
            if self._cached_x is not None and is_whole:
                self._cached_x = None
            return self._mapped_aggregate(self.lin, plan, x, weight, self.K)
        for _ in range(self.K):
            x = self._aggregated(plan, x, weight)
        if torch.compiler.is_compiling():
            self._cached_x = x.detach()
        elif is_eager(x) and not is_captured(x):
            with torch.inference_mode(False):
                self._cached_x = x.clone() if x.is_inference() else x.detach()
        return through(self.lin, x)
