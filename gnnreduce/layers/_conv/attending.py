"""What the attention layers share."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch_geometric.utils import to_torch_coo_tensor, to_torch_csr_tensor

from gnnreduce._base import checks
from gnnreduce._base.errors import BadTypeError, BadValueError
from gnnreduce._base.plan import Plan
from gnnreduce._core import Attended, at_most, by_target_without_loops, reduce_one, with_self_loops
from gnnreduce.layers._aggregation import aggregate, reduction_of
from gnnreduce.layers._conv.convolution import Convolution
from gnnreduce.layers._dense import call_linears, plain_weight, promote_dtype
from gnnreduce.layers._edges import Adjacency, check_edge_values, edge_index_of, is_sparse
from gnnreduce.layers._messages import Messages


class Attending(Convolution):
    def _split_heads(self, linear: Any, x: Any, name: str = "x") -> Tensor:
        """`linear(x)` as rows × heads × width."""
        return self._split_each((linear,), x, name)[0]

    def _split_each(self, linears: Sequence[Any], x: Any, name: str = "x") -> list[Tensor]:
        if not isinstance(x, Tensor):
            raise BadTypeError(f"{name} holds {x!r}; expected a tensor of features")
        if x.dim() != 2:
            raise BadValueError(f"{name} has shape {tuple(x.shape)}; expected (rows, width)")
        for linear in linears:
            plain_weight(linear, x, name)
        shape = x.shape[0], self.heads, self.out_channels
        return [out.reshape(shape) for out in call_linears(linears, x)]

    def _edge_features(self, plan: Plan, given: Any, values: Tensor | None) -> Tensor | None:
        """The caller's edge features or a sparse matrix's vector values, checked."""
        if given is None and values is not None and values.dim() > 1:
            given = values
        if given is not None:
            check_edge_values("edge_attr", given, plan)
        return given

    def _looped(self, plan: Plan, attr: Tensor | None) -> tuple[Plan, Tensor | None]:
        """The plan with the layer's self-loops, and a row of `attr` for each of its edges."""
        if attr is not None and attr.dim() == 1:
            attr = attr.unsqueeze(1)
        if not self.add_self_loops:
            return plan, attr
        count = at_most(plan.num_sources, plan.num_targets)
        looped = with_self_loops(plan, count)
        if attr is None:
            return looped.plan, None
        attr, fill = looped.without_old_loops(attr), self.fill_value
        if isinstance(fill, str):
            # PyG reduces by edge_index[1], whichever way the messages flow.
            as_given = looped.plan.transposed() if self._is_reversed else looped.plan
            groups = by_target_without_loops(as_given, attr.shape[0])
            own = reduce_one(groups, attr, 0, checks.reduction(fill))[:count]
        elif isinstance(fill, Tensor):
            own = fill.to(attr).expand(count, *attr.shape[1:])
        else:
            own = attr.new_full((count, *attr.shape[1:]), 1 if fill is None else fill)
        return looped.plan, torch.cat([attr, own])

    @property
    def _dropout_in_force(self) -> float:
        return self.dropout if self.training else 0.0

    def _sums(self) -> bool:
        """Whether the aggregation is the one that the attention kernels have."""
        return reduction_of(self.aggr_module) == "sum"

    def _reweighted(
        self, plan: Plan, result: Attended, value: Tensor, attr: Tensor | None = None
    ) -> Tensor:
        """Any aggregation of the weighted values."""
        if attr is not None:
            attr = attr.to(value.dtype).expand(plan.num_edges, *value.shape[1:])
        messages = Messages(plan, value, 0, result.weights(plan, self._dropout_in_force), attr)
        return aggregate(self.aggr_module, messages, 0)

    def _merged(self, out: Tensor) -> Tensor:
        if self.concat:
            return out.flatten(1)
        return out.squeeze(1) if self.heads == 1 else out.mean(1)

    def _finish_gat(
        self,
        edge_index: Adjacency,
        plan: Plan,
        result: Attended,
        value: Tensor,
        vector: Tensor,
        residual: Tensor | None,
        with_weights: bool | None,
    ) -> Any:
        """The end of `forward` in both versions of GAT."""
        out = self._merged(result.out if self._sums() else self._reweighted(plan, result, value))
        out = promote_dtype(out, vector)
        if residual is not None:
            out = out + residual
        if self.bias is not None:
            out = out + self.bias
        elif residual is None and out.requires_grad:
            out = out.clone()  # The kernel's gradient needs its result, and callers write to ours.
        if not with_weights:
            return out
        weights = result.weights(plan, self._dropout_in_force)
        if not is_sparse(edge_index):
            return out, (edge_index_of(plan, self._is_reversed), weights)
        if not isinstance(edge_index, Tensor):
            sizes = plan.num_targets, plan.num_sources
            entries, kind = edge_index_of(plan, reverse=True), cast(Any, type(edge_index))
            return out, kind.from_edge_index(entries, weights, sizes, not self.add_self_loops)
        entries, shape = edge_index_of(plan, reverse=True), edge_index.shape[:2]
        order = (entries[0] * shape[1] + entries[1]).argsort(stable=True)
        if edge_index.layout == torch.sparse_coo:
            matrix = to_torch_coo_tensor(entries, weights, shape)
        else:
            matrix = to_torch_csr_tensor(entries, weights, shape)
        return out, (matrix, weights[order] if self.add_self_loops else weights)
