"""The edge convolution of point clouds."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric import nn as pyg

from gnnreduce._base.errors import BadTypeError
from gnnreduce._base.modes import is_eager
from gnnreduce._base.torch_private import has_hooks
from gnnreduce._core import differences_are_large
from gnnreduce._fusion import call_recorded
from gnnreduce.layers._aggregation import aggregate
from gnnreduce.layers._conv.convolution import Convolution
from gnnreduce.layers._dense import clone_if_saved, is_plain_linear
from gnnreduce.layers._edges import Adjacency, Features, as_pair, for_pyg
from gnnreduce.layers._messages import Messages
from gnnreduce.layers._passing.arguments import Arguments


class EdgeConv(pyg.EdgeConv, Convolution):
    """The edge convolution of DGCNN, a network for point clouds.

    With j running over the sources of node i's incoming edges, and ‖ for concatenation::

        out_i = max_j nn(x_i ‖ x_j - x_i)

    A node with no incoming edges gets zeros. Unlike in PyG, the first of several equal maxima takes
    the whole gradient.

    If `nn` is a linear layer, or a `Sequential` that starts with one, that layer is applied once
    for each node instead of once for each edge. This is not done where neighbours are so close
    together that it would lose precision.

    Args:
        nn: The network to apply to each edge. Its input is twice as wide as `x`.
        aggr: The aggregation to use in place of the maximum, as in `MessagePassing`.
        **kwargs: Arguments of `MessagePassing`, such as `chunk_size`.

    Example:
        >>> x, edge_index = torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([[0, 1], [2, 2]])
        >>> EdgeConv(torch.nn.Identity())(x, edge_index).tolist()
        [[0.0, 0.0], [0.0, 0.0], [4.0, -2.0]]

    References:
        - Paper: Wang et al. (2019), https://arxiv.org/abs/1801.07829
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.conv.EdgeConv.html
    """

    def forward(self, x: Features, edge_index: Adjacency) -> Tensor:
        """Applies the layer.

        Args:
            x: The node features, of shape `(nodes, width)`, or a pair of them for the sources and
                the targets of a bipartite graph.
            edge_index: The edges, as a `(2, edges)` tensor, a `Graph` or a sparse matrix.

        Returns:
            A row for each target, as wide as the output of `nn`.
        """
        if self._needs_pyg_forward(edge_index, x) or self.decomposed_layers > 1:
            return super().forward(x, for_pyg(edge_index))
        left, right = as_pair(x)
        if left is None or right is None:
            raise BadTypeError("x holds None; expected features for both sources and targets")
        steps = self._network_steps()
        width = left.shape[-1]
        if (
            not steps
            or not is_plain_linear(steps[0])
            or not steps[0].weight.shape[1] == 2 * width == 2 * right.shape[-1]
            or self.node_dim in (-1, left.dim() - 1)
            or not self._may_separate(edge_index, left, right)
        ):
            return self.propagate(edge_index, x=(left, right))

        of_own, of_difference = steps[0].weight.split(width, 1)
        copy = clone_if_saved(left, of_own)
        left, right = copy, copy if right is left else clone_if_saved(right, of_own)
        sources = functional.linear(left, of_difference)
        targets = functional.linear(right, of_own - of_difference, steps[0].bias)
        pair = sources, targets
        if len(steps) == 1 and not self._wants_blocks():
            plan = self._plan_between(edge_index, pair)[0]
            messages = Messages(plan, sources, self.node_dim % sources.dim(), shift=targets)
            return aggregate(self.aggr_module, messages, self.node_dim)

        def message(x_i: Tensor, x_j: Tensor) -> Tensor:
            out = torch.add(x_i, x_j)
            for step in steps[1:]:
                out = step(out)
            return out

        arguments = Arguments(self, ("message", "aggregate"), edge_index, None, {"x": pair})
        return call_recorded(
            self._exchange_messages, (arguments, message), {}, (edge_index, sources)
        )

    def _may_separate(self, edge_index: Adjacency, left: Tensor, right: Tensor) -> bool:
        """Whether V x_j - V x_i keeps the digits of x_j - x_i. A compiled graph cannot ask."""
        plan, dim = self._plan_between(edge_index, (left, right))[0], self.node_dim % left.dim()
        if not (plan.is_built and is_eager(left, right)):
            return False
        sources = left.movedim(dim, 0)
        return differences_are_large(
            plan, sources, sources if right is left else right.movedim(dim, 0)
        )

    def _network_steps(self) -> list[Any]:
        network = self.nn
        if type(network) is nn.Sequential:
            return [] if has_hooks(network) else list(network)
        return [network]
