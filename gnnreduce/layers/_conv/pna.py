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
from gnnreduce._base.torch_private import is_watched
from gnnreduce.layers._aggregation import aggregate, in_pygs_words
from gnnreduce.layers._conv.convolution import Convolution
from gnnreduce.layers._dense import is_plain, spared
from gnnreduce.layers._edges import Adjacency, check_edge_values, for_pyg
from gnnreduce.layers._messages import Messages


class PNAConv(pyg.PNAConv, Convolution):
    """post(x_i, scaled aggregates of pre(x_i, x_j, e_ji)), of Corso et al. (2020).

    With `pre_layers=1` the message is a sum of one term for each end, and both are computed on the
    nodes. A deeper `pre` is computed on the edges, where `chunk_size` applies.
    """

    @wraps(pyg.PNAConv.__init__)  # type: ignore[misc]
    def __init__(
        self, in_channels: int, out_channels: int, aggregators: Any, *args: Any, **kwargs: Any
    ) -> None:
        names = in_pygs_words(aggregators)
        pyg.PNAConv.__init__(self, in_channels, out_channels, names, *args, **kwargs)

    def forward(self, x: Tensor, edge_index: Adjacency, edge_attr: Tensor | None = None) -> Tensor:
        if self._defers(edge_index, x):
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
            raise BadValueError("edge_attr is given; expected a layer that was built with edge_dim")

        towers = x.unflatten(1, (-1, self.F_in)).expand(-1, self.towers, -1)
        in_blocks = self._wants_blocks() or (edge_attr is not None and self.chunk_size is not None)
        if self._is_separable() and not in_blocks:
            rows = spared(towers, self.pre_nns[0][0].weight)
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
            and not is_watched(pre)
            and is_plain(pre[0])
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
