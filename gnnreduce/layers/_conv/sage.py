"""The layers that add a map of each node to a map of its neighbours' aggregate."""

from torch import Tensor
from torch.nn import functional
from torch_geometric import nn as pyg

from gnnreduce.layers._conv.convolution import Convolution
from gnnreduce.layers._dense import through
from gnnreduce.layers._edges import (
    Adjacency,
    Features,
    Size,
    as_pair,
    checked_weight,
    for_pyg,
    fused_weights,
    is_sparse,
)


class SAGEConv(pyg.SAGEConv, Convolution):
    """W_l aggr(x_j) + W_r x_i, of Hamilton, Ying and Leskovec (2017).

    >>> sources, targets = torch.ones(3, 4), torch.ones(2, 5)
    >>> SAGEConv((4, 5), 6)((sources, targets), torch.tensor([[0, 2], [1, 1]])).shape
    torch.Size([2, 6])
    """

    _only_aggregates = True

    def forward(self, x: Features, edge_index: Adjacency, size: Size = None) -> Tensor:
        if self._defers(edge_index, x):
            return super().forward(x, for_pyg(edge_index), size)
        neighbours, own = as_pair(x)
        if self.project:
            neighbours = through(self.lin, neighbours).relu()
        plan, values = self._plan_between(edge_index, (neighbours, own), size)
        weight = checked_weight(fused_weights(self, edge_index, values), plan)
        root = (self.lin_r, own) if self.root_weight and own is not None else None
        out = self._mapped_aggregate(self.lin_l, plan, neighbours, weight, root=root)
        return functional.normalize(out, dim=-1) if self.normalize else out


class GraphConv(pyg.GraphConv, Convolution):
    """W_rel aggr(w_ji x_j) + W_root x_i, of Morris et al. (2019)."""

    _only_aggregates = True

    def forward(
        self,
        x: Features,
        edge_index: Adjacency,
        edge_weight: Tensor | None = None,
        size: Size = None,
    ) -> Tensor:
        if self._defers(edge_index, x):
            return super().forward(x, for_pyg(edge_index), edge_weight, size)
        x = as_pair(x)
        plan, values = self._plan_between(edge_index, x, size)
        if is_sparse(edge_index) and (self.fuse or edge_weight is None):
            edge_weight = values
        weight = checked_weight(edge_weight, plan)
        root = None if x[1] is None else (self.lin_root, x[1])
        return self._mapped_aggregate(self.lin_rel, plan, x[0], weight, root=root)
