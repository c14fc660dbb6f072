"""Principal neighbourhood aggregation."""

from functools import wraps
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric import nn as pyg

from gnnreduce._base.checks import check_tensor
from gnnreduce._base.errors import BadValueError
from gnnreduce._base.plan import Plan
from gnnreduce._base.torch_private import has_hooks
from gnnreduce.layers._aggregation import aggregate, with_pyg_aggr_names
from gnnreduce.layers._conv.convolution import Convolution
from gnnreduce.layers._dense import clone_if_saved, is_plain_linear
from gnnreduce.layers._edges import Adjacency, check_edge_values, for_pyg
from gnnreduce.layers._messages import Messages


class PNAConv(pyg.PNAConv, Convolution):
    """The layer of principal neighbourhood aggregation (PNA), which joins several aggregations.

    With j running over the sources of node i's incoming edges, and ‖ for concatenation::

        message_ji = pre(x_i ‖ x_j ‖ W_e e_ji)
        out_i      = W post(x_i ‖ aggregate_j(message_ji))

    Here `aggregate` is a `DegreeScalerAggregation`, and `pre` and `post` are MLPs. For a node with
    no incoming edges, the usual aggregations give 0. Ties and standard deviations differ from PyG's
    as in `MaxAggregation` and `StdAggregation`.

    With `pre_layers=1`, the terms of `pre` are computed once for each node. A deeper `pre` runs on
    the edges, where `chunk_size` can limit its memory.

    Args:
        in_channels: The width of the input features.
        out_channels: The width of the output features.
        aggregators: The names of the aggregations, such as `["mean", "min", "max", "std"]`.
        scalers: The names of the scalers, as in `DegreeScalerAggregation`.
        deg: The histogram of the in-degrees in the training data, so that `deg[d]` is the number of
            nodes with d incoming edges.
        edge_dim: The width of the edge features, if there are any.
        towers: The number of separate pairs of `pre` and `post`, whose outputs are concatenated. It
            must divide `out_channels`.
        pre_layers: The number of linear layers in `pre`.
        post_layers: The number of linear layers in `post`.
        divide_input: Whether each tower gets its own slice of the features, instead of all of them.
        act: The activation between those linear layers, as a name or a module.
        act_kwargs: The arguments of an activation that is given by name.
        train_norm: Whether to learn the average degrees that the scalers use.
        **kwargs: Arguments of `MessagePassing`, such as `chunk_size`.

    Example:
        >>> x, edge_index = torch.randn(3, 4), torch.tensor([[0, 1], [1, 2]])
        >>> deg = torch.tensor([1, 2])  # One node has no incoming edge, and two have one.
        >>> conv = PNAConv(4, 2, ["mean", "max"], ["identity", "amplification"], deg)
        >>> conv(x, edge_index).shape
        torch.Size([3, 2])

    References:
        - Paper: Corso et al. (2020), https://arxiv.org/abs/2004.05718
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.conv.PNAConv.html
    """

    @wraps(pyg.PNAConv.__init__)  # type: ignore[misc]
    def __init__(
        self, in_channels: int, out_channels: int, aggregators: Any, *args: Any, **kwargs: Any
    ) -> None:
        names = with_pyg_aggr_names(aggregators)
        pyg.PNAConv.__init__(self, in_channels, out_channels, names, *args, **kwargs)

    def forward(self, x: Tensor, edge_index: Adjacency, edge_attr: Tensor | None = None) -> Tensor:
        """Applies the layer.

        Args:
            x: The node features, of shape `(nodes, in_channels)`.
            edge_index: The edges, as a `(2, edges)` tensor, a `Graph` or a sparse matrix.
            edge_attr: The edge features, of shape `(edges, edge_dim)`.

        Returns:
            The new features, of shape `(nodes, out_channels)`.
        """
        if self._needs_pyg_forward(edge_index, x):
            return super().forward(x, for_pyg(edge_index), edge_attr)
        check_tensor("x", x)
        width = self.F_in * (self.towers if self.divide_input else 1)
        if x.dim() != 2 or x.shape[1] != width:
            raise BadValueError(f"x has shape {tuple(x.shape)}; expected (nodes, {width})")
        plan, values = self._plan_between(edge_index, (x, x))
        if edge_attr is None and values is not None and values.dim() > 1:
            edge_attr = values
        if self.edge_dim:
            check_edge_values("edge_attr", edge_attr, plan)
        elif edge_attr is not None:
            raise BadValueError("edge_attr is given, but the layer was built without edge_dim")

        towers = x.unflatten(1, (-1, self.F_in)).expand(-1, self.towers, -1)
        in_blocks = self._wants_blocks() or (edge_attr is not None and self.chunk_size is not None)
        if self._is_separable() and not in_blocks:
            rows = clone_if_saved(towers, self.pre_nns[0][0].weight)
            out = aggregate(self.aggr_module, self._separated(plan, rows, edge_attr), 0)
        else:
            out = self.propagate(edge_index, x=towers, edge_attr=edge_attr)
        parts = [
            post(torch.cat([own, found], -1))
            for post, own, found in zip(self.post_nns, _each(towers), _each(out), strict=True)
        ]
        return self.lin(parts[0] if self.towers == 1 else torch.cat(parts, 1))

    def _is_separable(self) -> bool:
        return all(
            type(pre) is nn.Sequential
            and len(pre) == 1
            and not has_hooks(pre)
            and is_plain_linear(pre[0])
            for pre in self.pre_nns
        )

    def _separated(self, plan: Plan, towers: Tensor, edge_attr: Tensor | None) -> Messages:
        encoded = None if edge_attr is None else self.edge_encoder(edge_attr)
        shifts, sources, attrs = [], [], []
        for pre, own in zip(self.pre_nns, _each(towers), strict=True):
            weights = pre[0].weight.split(self.F_in, 1)
            shifts.append(functional.linear(own, weights[0], pre[0].bias))
            sources.append(functional.linear(own, weights[1]))
            if encoded is not None:
                attrs.append(functional.linear(encoded, weights[2]))
        attr = _stack(attrs) if attrs else None
        return Messages(plan, _stack(sources), 0, attr=attr, shift=_stack(shifts))


# One tower, the usual case, is a view in both directions.
def _each(towers: Tensor) -> tuple[Tensor, ...]:
    return (towers.squeeze(1),) if towers.shape[1] == 1 else towers.unbind(1)


def _stack(parts: list[Tensor]) -> Tensor:
    return parts[0].unsqueeze(1) if len(parts) == 1 else torch.stack(parts, 1)
