"""What the convolutions share. Each lists its PyG namesake first, and this base second."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from gnnreduce._base import checks
from gnnreduce._base.errors import BadTypeError
from gnnreduce._base.plan import Plan
from gnnreduce._base.tensors import DTYPES
from gnnreduce._base.torch_private import inlined_or_eager
from gnnreduce._core import SUM, apply_linear, sum_of_linears
from gnnreduce._fusion import unrecorded
from gnnreduce.layers._aggregation import aggregate, reduction_of
from gnnreduce.layers._dense import (
    add_bias,
    call_module,
    clone_if_saved,
    linear_goes_first,
    plain_weight,
)
from gnnreduce.layers._edges import (
    Adjacency,
    InParts,
    Pair,
    Size,
    find_plan,
    note_rows,
    stated_sizes,
)
from gnnreduce.layers._passing.inductor import leave_inductor
from gnnreduce.layers._passing.message_passing import MessagePassing

_STEPS = ("message", "aggregate", "update", "edge_update", "message_and_aggregate")


class Convolution(MessagePassing):
    """A layer whose `forward` goes straight to the kernels, unless `_needs_pyg_forward`."""

    # As the layer of ours has them, which `forward` knows.
    _known_steps: ClassVar[tuple[Any, ...]] = ()
    _is_customised: ClassVar[bool] = False
    # Whether `forward` meets the edges only through the methods below, and so takes `InParts`.
    _only_aggregates: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        steps = tuple(getattr(cls, name) for name in (*_STEPS, "propagate", "edge_updater"))
        if cls.__module__.startswith("gnnreduce.layers."):
            cls._known_steps = steps
            if "forward" in vars(cls):
                cls.forward = inlined_or_eager(unrecorded(cls.forward))
        cls._is_customised = steps != cls._known_steps

    def _needs_pyg_forward(self, edge_index: Any, x: Any) -> bool:
        """Whether the namesake's `forward` must run, so that each step of it is called."""
        if is_dynamo_compiling():
            leave_inductor(edge_index, [x])
        own = self.__dict__
        return (
            self._is_customised
            or self._is_observed()
            or "message" in own
            or "aggregate" in own
            or "update" in own
            or "edge_update" in own
        )

    def _takes_parts(self) -> bool:
        is_ours = type(self).forward.__module__.startswith("gnnreduce.layers.")
        return self._only_aggregates and is_ours and not self._needs_pyg_forward(None, None)

    @property
    def _is_reversed(self) -> bool:
        return bool(self.flow != "source_to_target")

    def _plan_between(
        self, edge_index: Adjacency, x: Pair, size: Size = None
    ) -> tuple[Plan, Tensor | None]:
        """The plan from the rows of `x[0]` to those of `x[1]`, and a sparse matrix's values."""
        reverse, sizes = self.flow != "source_to_target", stated_sizes(edge_index, size)
        if x[0] is None:
            raise BadTypeError("x holds None for the sources; expected their features")
        for end, rows in enumerate(x):
            if rows is not None:
                note_rows(sizes, end ^ reverse, "x", rows, self.node_dim)
        source, target = (1, 0) if reverse else (0, 1)
        if sizes[target] is None:
            sizes[target] = sizes[source]
        return find_plan(edge_index, x[0], sizes, reverse)

    def _aggregated(
        self, plan: Plan, x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None
    ) -> Tensor:
        """The aggregation of each target's weighted sources, plus any bias."""
        if x.dtype not in DTYPES or x.layout != torch.strided:
            checks.check_rows("x", x)
        reduction, dim = reduction_of(self.aggr_module), self.node_dim % x.dim()
        is_constant = weight is None or not (weight.requires_grad or dim)
        if isinstance(plan, InParts):
            out = plan.aggregated(x, weight)
        elif reduction in ("sum", "mean") and is_constant and x.is_floating_point():
            out = SUM(plan, x, weight, None, dim, "add", reduction == "mean")
        else:
            out = aggregate(
                self.aggr_module, self._messages_of(plan, x, dim, weight), self.node_dim
            )
        if bias is None:
            return out
        # Any other aggregation may keep its result.
        return add_bias(out, bias) if reduction else out + bias

    def _commutes(self, x: Tensor) -> bool:
        """Whether a linear map of x's last axis may change places with the aggregation."""
        is_linear = reduction_of(self.aggr_module) in ("sum", "mean")
        return is_linear and self.node_dim % x.dim() != x.dim() - 1

    def _linear_of_aggregate(
        self,
        linear: Any,
        plan: Plan,
        x: Tensor,
        weight: Tensor | None,
        hops: int = 1,
        root: tuple[Any, Tensor] | None = None,
    ) -> Tensor:
        """`linear` of `hops` aggregations, in the cheaper order, plus `root[0](root[1])`."""
        matrix = plain_weight(linear, x) if self._commutes(x) else None
        first = matrix is not None and (
            x.layout != torch.strided or linear_goes_first(plan, matrix.shape[1], matrix.shape[0])
        )
        if first:
            assert matrix is not None
            x = apply_linear(
                x if root is not None and root[1] is x else clone_if_saved(x, matrix), matrix
            )
        for _ in range(hops):
            x = self._aggregated(plan, x, weight)
        # Under autocast, the bias has the map's dtype.
        bias = linear.bias.to(x.dtype) if first and linear.bias is not None else None
        if root is None:
            return add_bias(x, bias) if first else call_module(linear, x)
        root_linear, own = root
        # A lazy layer draws its weights in `plain_weight`. As in PyG, `linear` does so first.
        is_plain = matrix is not None or plain_weight(linear, x) is not None
        of_own = plain_weight(root_linear, own) if is_plain else None
        if of_own is not None and root_linear.bias is None and own.shape[:-1] == x.shape[:-1]:
            if first:
                return add_bias(x, apply_linear(own, of_own, bias))
            return sum_of_linears((x, own), (linear.weight, of_own), linear.bias)
        return (add_bias(x, bias) if first else linear(x)) + root_linear(own)
