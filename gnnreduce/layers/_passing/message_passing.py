"""PyG's `MessagePassing`, with our gather and aggregation."""

from collections.abc import Callable
from functools import partial
from typing import Any, Optional

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric import nn as pyg

from gnnreduce._base import checks
from gnnreduce._base.errors import BadValueError
from gnnreduce._base.modes import is_eager
from gnnreduce._base.plan import Plan
from gnnreduce._base.tensors import DTYPES, pad_like
from gnnreduce._base.torch_private import inlined_or_eager, tree_map
from gnnreduce._core import Chunk
from gnnreduce._fusion import recorded
from gnnreduce.layers._aggregation import (
    aggregate,
    grouped,
    keeps_input,
    needs_materialized_messages,
    reduction_of,
    rule_of,
    with_pyg_aggr_names,
)
from gnnreduce.layers._edges import Adjacency, Size, for_pyg, has_few_edges, is_sparse, node_axis
from gnnreduce.layers._messages import Messages
from gnnreduce.layers._passing.arguments import Arguments
from gnnreduce.layers._passing.chunks import over_blocks
from gnnreduce.layers._passing.inductor import leave_inductor
from gnnreduce.layers._passing.recognition import is_from_pyg
from gnnreduce.layers._scripting import as_pyg_module_for_script

_STEPS = ("message", "aggregate", "update")


class MessagePassing(pyg.MessagePassing):
    """The base class for a layer of your own, with PyG's conventions and arguments.

    Your `forward` calls `propagate`, which runs three methods that you may override. With j running
    over the sources of node i's incoming edges::

        out_i = update(aggregate_j(message(x_i, x_j, ...)))

    By default, the message is `x_j` and `update` changes nothing. For a node with no incoming
    edges, the aggregate is 0, or 1 for a product.

    Unlike in PyG, `message` and the aggregation are fused where possible, so that no tensor with a
    row for each edge is allocated. `gnnreduce.fusion_report` says where that succeeded. Gradients
    are summed in a fixed order.

    Args:
        aggr: How each node's messages are combined. It is a name (`"sum"`, `"mean"`, `"min"`,
            `"max"`, `"mul"`, `"var"`, `"std"`, `"softmax"` or `"powermean"`), an aggregation
            module, or a list of those, whose results are concatenated.
        aggr_kwargs: The arguments of an aggregation that is given by name.
        flow: With `"source_to_target"`, messages go from `edge_index[0]` to `edge_index[1]`. With
            `"target_to_source"`, they go the other way.
        node_dim: The axis of the features along which the nodes lie.
        decomposed_layers: PyG's option to process the features in this many slices. Above 1, PyG's
            own `propagate` runs.
        chunk_size: Limits the memory of messages that cannot be fused, by computing those of at
            most this many edges at a time. All the edges of one target stay together, even if they
            are more. The backward pass computes the messages again.

    Example:
        >>> class Differences(MessagePassing):
        ...     def forward(self, x, edge_index):
        ...         return self.propagate(edge_index, x=x)
        ...
        ...     def message(self, x_i, x_j):
        ...         return (x_j - x_i).abs()
        >>> x = torch.tensor([[1.0], [2.0], [4.0]])
        >>> Differences("max")(x, torch.tensor([[0, 1, 2], [2, 2, 0]])).tolist()
        [[3.0], [0.0], [3.0]]

    References:
        - Paper: Gilmer et al. (2017), https://arxiv.org/abs/1704.01212
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.conv.MessagePassing.html
    """

    _chunk_size: int | None = None

    def __init__(
        self,
        aggr: Any = "sum",
        *,
        aggr_kwargs: dict[str, Any] | None = None,
        flow: str = "source_to_target",
        node_dim: int = -2,
        decomposed_layers: int = 1,
        chunk_size: int | None = None,
    ) -> None:
        super().__init__(
            with_pyg_aggr_names(aggr),
            aggr_kwargs=aggr_kwargs,
            flow=flow,
            node_dim=node_dim,
            decomposed_layers=decomposed_layers,
        )
        self.chunk_size = chunk_size

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # PyG writes generated methods onto each class that it instantiates, which may be a base of
        # this one, and goes back to the `_orig` and `_jinja` ones when `explain` is set.
        for name in "propagate", "edge_updater":
            method = getattr(cls, name)
            method = getattr(MessagePassing, name) if is_from_pyg(method) else method
            for alias in name, f"_orig_{name}", f"_jinja_{name}":
                setattr(cls, alias, method)

    @property
    def chunk_size(self) -> int | None:
        """The most edges whose messages exist at once, or None for no limit. It can be set."""
        return self._chunk_size

    @chunk_size.setter
    def chunk_size(self, value: int | None) -> None:
        if value is not None:
            value = checks.integer("chunk_size", value)
            if value < 1:
                raise BadValueError(f"chunk_size is {value}; expected at least 1 edge, or None")
        self._chunk_size = value

    @inlined_or_eager
    @recorded
    def propagate(self, edge_index: Adjacency, size: Size = None, **kwargs: Any) -> Any:
        """Computes a `message` for each edge, then `aggregate` and `update` for each target.

        Args:
            edge_index: The edges, as a `(2, edges)` tensor, a `Graph`, or a sparse matrix with a
                row for each target.
            size: The numbers of sources and targets, if the graph and the features do not give
                them.
            **kwargs: The values for the parameters of those three methods. Given `v=...`, a
                parameter `v` receives it as it is, `v_j` its row at each edge's source, and `v_i`
                its row at each edge's target. For a bipartite graph, `v` may be a pair
                `(sources, targets)`.

        Returns:
            The result of `update`, which by default has a row for each target.
        """
        if self._is_observed() or self.decomposed_layers > 1 or self._fuses(edge_index):
            return pyg.MessagePassing.propagate(
                self, for_pyg(edge_index), size, **self._by_row(kwargs)
            )
        if self._has_own_message():
            leave_inductor(edge_index, kwargs.values())
        arguments = Arguments(self, _STEPS, edge_index, size, kwargs)
        messages = self._default_messages(arguments)
        if messages is None or self._wants_blocks():
            out = self._exchange_messages(arguments, self.message)
        else:
            out = aggregate(self.aggr_module, messages, self.node_dim)
        return self.update(out, **arguments.for_method("update"))

    @inlined_or_eager
    @recorded
    def edge_updater(self, edge_index: Adjacency, size: Size = None, **kwargs: Any) -> Any:
        """Computes a value for each edge by calling your `edge_update`, with no aggregation.

        Args:
            edge_index: The edges, as in `propagate`.
            size: The numbers of sources and targets, as in `propagate`.
            **kwargs: The values for the parameters of `edge_update`, which are filled in as
                `propagate` fills in those of `message`.

        Returns:
            The result of `edge_update`.
        """
        if self._is_observed():
            return pyg.MessagePassing.edge_updater(
                self, for_pyg(edge_index), size, **self._by_row(kwargs)
            )
        leave_inductor(edge_index, kwargs.values())
        arguments = Arguments(self, ("edge_update",), edge_index, size, kwargs)
        return self.edge_update(**arguments.for_method("edge_update"))

    def aggregate(
        self,
        inputs: Tensor,
        index: Tensor,
        ptr: Optional[Tensor] = None,  # noqa: UP045 (PyG cannot read `|` in these signatures)
        dim_size: Optional[int] = None,  # noqa: UP045
    ) -> Tensor:
        """Combines each target's messages by `aggr`. Override it to combine them in another way.

        Args:
            inputs: The messages, with one for each edge along `node_dim`.
            index: The target of each edge, of shape `(edges,)`.
            ptr: The boundaries of each target's edges, if they are sorted by target.
            dim_size: The number of targets.

        Returns:
            A tensor with one row for each target along `node_dim`.
        """
        if rule_of(self.aggr_module) is None or inputs.dtype not in DTYPES:
            return super().aggregate(inputs, index, ptr, dim_size)
        if has_few_edges(index) and is_eager(inputs) and inputs.dtype is torch.float32 and dim_size:
            name = reduction_of(self.aggr_module)
            if name in ("sum", "mean") and self.node_dim % inputs.dim() == 0:
                sums = inputs.new_zeros(dim_size, *inputs.shape[1:]).index_add_(0, index, inputs)
                if name == "sum":
                    return sums
                return sums / pad_like(index.bincount(minlength=dim_size).clamp_(min=1), sums)
        return aggregate(self.aggr_module, grouped(inputs, index, ptr, dim_size, self.node_dim))

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """PyG would replace `propagate` here, with one that it generates."""

    def __prepare_scriptable__(self) -> Any:
        return as_pyg_module_for_script(self)

    def _is_observed(self) -> bool:
        """Whether PyG's own path must run, for an explainer or a hook."""
        return bool(
            self._explain
            or self._propagate_forward_pre_hooks
            or self._propagate_forward_hooks
            or self._message_forward_pre_hooks
            or self._message_forward_hooks
            or self._aggregate_forward_pre_hooks
            or self._aggregate_forward_hooks
            or self._message_and_aggregate_forward_pre_hooks
            or self._message_and_aggregate_forward_hooks
            or self._edge_update_forward_pre_hooks
            or self._edge_update_forward_hooks
        )

    def _by_row(self, values: dict[str, Any]) -> dict[str, Any]:
        """Pairs in the order of the rows of `edge_index`, as PyG's general path reads them.

        Its generated path reads them as (sources, targets) whatever the flow, and so do we.
        """
        if self.flow == "source_to_target":
            return values
        lifted = {
            name[:-2]
            for name in (*self._user_args, *self._edge_user_args)
            if name[-2:] in ("_i", "_j")
        }
        return {
            name: value[::-1] if name in lifted and isinstance(value, (tuple, list)) else value
            for name, value in values.items()
        }

    def _fuses(self, edge_index: Any) -> bool:
        """Whether PyG would call the layer's own `message_and_aggregate`."""
        if isinstance(edge_index, EdgeIndex):
            return self.fuse and self.SUPPORTS_FUSED_EDGE_INDEX and edge_index.is_sorted_by_col
        return self.fuse and is_sparse(edge_index)

    def _wants_blocks(self) -> bool:
        """Whether a recipe for the messages would be written out whole, despite `chunk_size`."""
        return self._chunk_size is not None and needs_materialized_messages(self.aggr_module)

    def _has_own_message(self) -> bool:
        return type(self).message is not pyg.MessagePassing.message or "message" in self.__dict__

    def _aggregates_itself(self) -> bool:
        return type(self).aggregate is not MessagePassing.aggregate or "aggregate" in self.__dict__

    def _default_messages(self, arguments: Arguments) -> Messages | None:
        """The sources' rows, if the layer has no `message` of its own."""
        if self._has_own_message():
            return None
        x = arguments.nodes.get("x_j")
        if self._aggregates_itself() or not isinstance(x, Tensor) or x.dtype not in DTYPES:
            return None
        if x.layout != torch.strided:
            return None
        return self._messages_of(arguments.plan, x, self.node_dim % x.dim())

    def _messages_of(
        self, plan: Plan, x: Tensor, dim: int, weight: Tensor | None = None
    ) -> Messages:
        """The weighted rows of an x that the caller may go on to change in place."""
        # A trace has the messages written out.
        if (
            torch.is_grad_enabled()
            and not torch.jit.is_tracing()
            and (
                (weight is not None and weight.requires_grad)
                or (x.requires_grad and keeps_input(self.aggr_module, weight is not None))
            )
        ):
            x = x.clone()  # PyG's gradient uses the copy on the edges.
        return Messages(plan, x, dim, weight)

    def _exchange_messages(self, arguments: Arguments, message: Callable[..., Any]) -> Any:
        """Aggregates the messages: all at once, or block by block."""
        plan, own, limit = arguments.plan, self._aggregates_itself(), self._chunk_size
        if limit is None or not (plan.is_built and is_eager()) or plan.num_edges <= limit:
            values = arguments.for_method("message")
            inputs = message(**values)
            if own:
                values = arguments.for_method("aggregate", values)
                return self.aggregate(inputs, **values)
            del values  # The recorder takes what is still held to be needed again.
            return self._reduce_materialized(plan, inputs)

        def rows_of(block: Chunk, out: Any) -> Tensor:
            name = "the result of aggregate"
            checks.check_tensor(name, out)
            if out.shape[node_axis(name, out, self.node_dim)] != plan.num_targets:
                raise BadValueError(
                    f"{name} has shape {tuple(out.shape)}; with chunk_size, expected its dim_size "
                    f"of {plan.num_targets} rows along dim {self.node_dim}"
                )
            return out.narrow(self.node_dim, block.first, block.plan.num_targets).clone()

        def step(block: Chunk, values: dict[str, Any]) -> Any:
            inputs = message(**{name: values[name] for name in arguments.names("message")})
            if not own:
                return self._reduce_materialized(block.plan, inputs)
            extra = {name: values[name] for name in arguments.names("aggregate")}
            return tree_map(partial(rows_of, block), self.aggregate(inputs, **extra))

        methods = _STEPS[: 1 + own]
        wanted = {name: method for method in methods for name in arguments.names(method)}
        return over_blocks(self, arguments, wanted, step)

    def _reduce_materialized(self, plan: Plan, inputs: Any) -> Tensor:
        checks.check_tensor("the result of message", inputs, plan.target.tensor)
        dim = node_axis("the result of message", inputs, self.node_dim)
        if inputs.shape[dim] != plan.num_edges:
            raise BadValueError(
                f"the result of message has shape {tuple(inputs.shape)}; expected "
                f"{plan.num_edges} rows along dim {self.node_dim}, one for each edge"
            )
        messages = Messages(plan.by_target(), inputs, dim)
        if inputs.dtype not in DTYPES:  # Complex or boolean, which the module may know about.
            return super().aggregate(inputs, messages.index(), None, plan.num_targets)
        return aggregate(self.aggr_module, messages, self.node_dim)
