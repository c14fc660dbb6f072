"""The layers that add a map of each node to a map of its neighbours' aggregate."""

from torch import Tensor
from torch.nn import functional
from torch_geometric import nn as pyg

from gnnreduce.layers._conv.convolution import Convolution
from gnnreduce.layers._dense import call_module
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
    """The layer of GraphSAGE, which combines each node with the mean of its neighbours.

    With j running over the sources of node i's incoming edges::

        out_i = W_l mean_j(x_j) + b + W_r x_i

    For a node with no incoming edges, the mean is 0.

    Args:
        in_channels: The width of the input features, or -1 to take it from the first call. For a
            bipartite graph, it may be a pair of widths for the sources and the targets.
        out_channels: The width of the output features.
        aggr: The aggregation to use in place of the mean, as in `MessagePassing`.
        normalize: Whether to scale each output row to a Euclidean length of 1.
        root_weight: Whether to add the term `W_r x_i`.
        project: Whether each `x_j` first passes through a linear layer and a ReLU.
        bias: Whether to learn the bias b.
        **kwargs: Arguments of `MessagePassing`, such as `flow`.

    Example:
        A bipartite graph, with three sources and two targets:

        >>> sources, targets = torch.ones(3, 4), torch.ones(2, 5)
        >>> SAGEConv((4, 5), 6)((sources, targets), torch.tensor([[0, 2], [1, 1]])).shape
        torch.Size([2, 6])

    References:
        - Paper: Hamilton et al. (2017), https://arxiv.org/abs/1706.02216
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.conv.SAGEConv.html
    """

    _only_aggregates = True

    def forward(self, x: Features, edge_index: Adjacency, size: Size = None) -> Tensor:
        """Applies the layer.

        Args:
            x: The node features, of shape `(nodes, in_channels)`, or a pair of them for the sources
                and the targets of a bipartite graph.
            edge_index: The edges, as a `(2, edges)` tensor, a `Graph` or a sparse matrix.
            size: The numbers of sources and targets, if `x` does not give both.

        Returns:
            The new features, of shape `(targets, out_channels)`.
        """
        if self._needs_pyg_forward(edge_index, x):
            return super().forward(x, for_pyg(edge_index), size)
        neighbours, own = as_pair(x)
        if self.project:
            neighbours = call_module(self.lin, neighbours).relu()
        plan, values = self._plan_between(edge_index, (neighbours, own), size)
        weight = checked_weight(fused_weights(self, edge_index, values), plan)
        root = (self.lin_r, own) if self.root_weight and own is not None else None
        out = self._linear_of_aggregate(self.lin_l, plan, neighbours, weight, root=root)
        return functional.normalize(out, dim=-1) if self.normalize else out


class GraphConv(pyg.GraphConv, Convolution):
    """A layer that combines each node with the weighted sum of its neighbours.

    With j running over the sources of node i's incoming edges, whose weights are w_ji::

        out_i = W_rel Σ_j w_ji x_j + b + W_root x_i

    For a node with no incoming edges, the sum is 0.

    Args:
        in_channels: The width of the input features, or -1 to take it from the first call. For a
            bipartite graph, it may be a pair of widths for the sources and the targets.
        out_channels: The width of the output features.
        aggr: The aggregation to use in place of the sum, as in `MessagePassing`.
        bias: Whether to learn the bias b.
        **kwargs: Arguments of `MessagePassing`, such as `flow`.

    Example:
        >>> x, edge_index = torch.randn(3, 4), torch.tensor([[0, 1], [1, 2]])
        >>> GraphConv(4, 2)(x, edge_index, torch.tensor([0.5, 2.0])).shape
        torch.Size([3, 2])

    References:
        - Paper: Morris et al. (2019), https://arxiv.org/abs/1810.02244
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.conv.GraphConv.html
    """

    _only_aggregates = True

    def forward(
        self,
        x: Features,
        edge_index: Adjacency,
        edge_weight: Tensor | None = None,
        size: Size = None,
    ) -> Tensor:
        """Applies the layer.

        Args:
            x: The node features, of shape `(nodes, in_channels)`, or a pair of them for the sources
                and the targets of a bipartite graph.
            edge_index: The edges, as a `(2, edges)` tensor, a `Graph` or a sparse matrix.
            edge_weight: The weights of the edges, of shape `(edges,)`. By default, they are ones.
            size: The numbers of sources and targets, if `x` does not give both.

        Returns:
            The new features, of shape `(targets, out_channels)`.
        """
        if self._needs_pyg_forward(edge_index, x):
            return super().forward(x, for_pyg(edge_index), edge_weight, size)
        x = as_pair(x)
        plan, values = self._plan_between(edge_index, x, size)
        if is_sparse(edge_index) and (self.fuse or edge_weight is None):
            edge_weight = values
        weight = checked_weight(edge_weight, plan)
        root = None if x[1] is None else (self.lin_root, x[1])
        return self._linear_of_aggregate(self.lin_rel, plan, x[0], weight, root=root)
