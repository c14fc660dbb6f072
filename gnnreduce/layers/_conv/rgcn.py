"""The relational graph convolution."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn as pyg

from gnnreduce._base import checks
from gnnreduce._base.errors import BadValueError
from gnnreduce._base.plan import Plan
from gnnreduce._base.tensors import accumulator
from gnnreduce._core import Relations, gather, index_plan, segment_sum
from gnnreduce.layers._aggregation import AttentionalAggregation, reduction_of, rule_of
from gnnreduce.layers._conv.convolution import Convolution
from gnnreduce.layers._dense import add_bias, clone_if_saved, linear_goes_first, promote_dtype
from gnnreduce.layers._edges import Adjacency, as_pair, check_edge_values, for_pyg


class RGCNConv(pyg.RGCNConv, Convolution):
    """The relational graph convolution (R-GCN), which has a weight matrix for each edge type.

    With j running over the sources of node i's incoming edges of type r::

        out_i = W_root x_i + Σ_r W_r mean_j(x_j) + b

    A type for which a node has no incoming edges adds 0. Unlike in PyG, all the types share one
    pass over the edges, whether or not they are sorted.

    Args:
        in_channels: The width of the input features, or a pair of widths for the sources and the
            targets. If the nodes have no features, it is the number of nodes.
        out_channels: The width of the output features.
        num_relations: The number of edge types.
        num_bases: If given, each W_r is a learned combination of this many shared matrices.
        num_blocks: If given, each W_r is block-diagonal with this many blocks. It must divide both
            widths, and cannot be combined with `num_bases`.
        aggr: The aggregation to use in place of the mean, as in `MessagePassing`.
        root_weight: Whether to add the term `W_root x_i`.
        is_sorted: Whether the edges are sorted by type. gnnreduce's kernels do not need to know.
        bias: Whether to learn the bias b.
        **kwargs: Arguments of `MessagePassing`, such as `flow`.

    Example:
        >>> x, edge_index = torch.randn(3, 4), torch.tensor([[0, 1], [1, 2]])
        >>> RGCNConv(4, 2, num_relations=5)(x, edge_index, torch.tensor([4, 0])).shape
        torch.Size([3, 2])

    References:
        - Paper: Schlichtkrull et al. (2018), https://arxiv.org/abs/1703.06103
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.conv.RGCNConv.html
    """

    def forward(self, x: Any, edge_index: Adjacency, edge_type: Tensor | None = None) -> Tensor:
        """Applies the layer.

        Args:
            x: The node features, of shape `(nodes, in_channels)`, or a pair of them for the sources
                and the targets of a bipartite graph. For nodes with no features, pass their ids, or
                None for all the nodes. Each id then acts as a one-hot row.
            edge_index: The edges, as a `(2, edges)` tensor, a `Graph` or a sparse matrix.
            edge_type: The type of each edge, of shape `(edges,)`, from 0 to `num_relations - 1`.

        Returns:
            The new features, of shape `(targets, out_channels)`.
        """
        # These aggregations run code that may depend on which edges it is given together.
        if self._needs_pyg_forward(edge_index, x) or rule_of(self.aggr_module) in (
            None,
            AttentionalAggregation,
        ):
            return super().forward(x, for_pyg(edge_index), edge_type)
        left: Any
        left, own = (None, None) if x is None else as_pair(x)
        if left is None:
            left = torch.arange(self.in_channels_l, device=self.weight.device)
        own = left if own is None else own
        plan, values = self._plan_between(edge_index, (left, own))
        if values is not None and (edge_type is None or not isinstance(edge_index, Tensor)):
            edge_type = values.long()
        checks.check_index("edge_type", edge_type, left)
        assert edge_type is not None
        check_edge_values("edge_type", edge_type, plan)
        if edge_type.dim() != 1:
            raise BadValueError(f"edge_type has shape {tuple(edge_type.shape)}; expected (edges,)")
        relations = Relations(plan, edge_type, self.num_relations)

        weight = self.weight
        if self.num_bases is not None:
            weight = (self.comp @ weight.flatten(1)).unflatten(1, weight.shape[1:])
        if own.is_floating_point():
            out = self._of_features(relations, left, weight)
        elif self.num_blocks is not None:
            raise BadValueError("x holds node ids; expected features, as num_blocks is set")
        else:
            out = self._of_mapped(relations, _rows(weight.transpose(0, 1), left))
        if self.root is not None and own.is_floating_point():
            out = torch.addmm(out, own, self.root)
        elif self.root is not None:
            out = out + _rows(self.root, own)
        return promote_dtype(add_bias(out, self.bias), self.weight)

    def _of_features(self, relations: Relations, x: Tensor, weight: Tensor) -> Tensor:
        if x.dim() != 2 or x.shape[1] != self.in_channels_l:
            raise BadValueError(
                f"x has shape {tuple(x.shape)}; expected (nodes, {self.in_channels_l})"
            )
        plan, count, reduction = relations.plan, relations.count, reduction_of(self.aggr_module)
        if (
            relations.is_built
            and reduction in ("sum", "mean", "min", "max")
            and count * plan.num_targets > 2 * plan.num_edges
        ):
            # Most targets lack most relations, so only the pairs that occur get a row.
            pairs = relations.pairs()
            found = self._aggregated(pairs.plan, x).split(pairs.sizes)
            mapped = [_map(rows, each) for rows, each in zip(found, weight.unbind(), strict=True)]
            return segment_sum(pairs.targets, torch.cat(mapped))
        if self.num_blocks is not None:
            found_all = self._by_relation(relations, x).unflatten(2, weight.shape[1:3])
            return torch.einsum("nrbi,rbio->nbo", found_all, weight).flatten(1).clone()
        if reduction in ("sum", "mean") and linear_goes_first(plan, x.shape[1], self.out_channels):
            mapped_all = (
                x if self.root is not None else clone_if_saved(x, weight)
            ) @ weight.transpose(0, 1).flatten(1)
            return self._of_mapped(relations, mapped_all.unflatten(1, (count, -1)))
        return self._by_relation(relations, x).flatten(1) @ weight.flatten(0, 1)

    def _by_relation(self, relations: Relations, x: Tensor) -> Tensor:
        """targets × relations × width: the aggregate of each relation's sources."""
        found = self._aggregated(relations.to_typed_targets(), x)
        return found.unflatten(0, (relations.plan.num_targets, relations.count))

    def _of_mapped(self, relations: Relations, mapped: Tensor) -> Tensor:
        """The result from sources × relations × width: each source under each relation's map."""
        reduction, rows = reduction_of(self.aggr_module), mapped.flatten(0, 1)
        plan, weight = relations.from_typed_sources(reduction == "mean", accumulator(rows.dtype))
        if reduction in ("sum", "mean"):
            return segment_sum(plan, rows, 0, weight)
        typed = Plan(relations.to_typed_targets().target, plan.source)
        return (
            self._aggregated(typed, rows).unflatten(0, (plan.num_targets, relations.count)).sum(1)
        )


def _rows(table: Tensor, ids: Tensor) -> Tensor:
    checks.check_index("x", ids, table)
    if ids.dim() != 1:
        raise BadValueError(f"x holds ids of shape {tuple(ids.shape)}; expected (nodes,)")
    return gather(index_plan(ids, table.shape[0], "x"), table)


def _map(rows: Tensor, weight: Tensor) -> Tensor:
    """Rows times one relation's matrix, which may be given as its diagonal blocks."""
    if weight.dim() == 2:
        return rows @ weight
    return torch.einsum("nbi,bio->nbo", rows.unflatten(1, weight.shape[:2]), weight).flatten(1)
