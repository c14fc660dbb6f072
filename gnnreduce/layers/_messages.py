"""The messages that an aggregation reduces, as a recipe that the kernels can follow."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gnnreduce._base.modes import is_differentiated, is_eager
from gnnreduce._base.plan import POINTER_ROLES, Plan
from gnnreduce._base.tensors import accumulator, along, pad_like
from gnnreduce._core import counts, gather, reduce_many, reduce_one, segment_sum, softmax


class Messages:
    """`weight * (x[source] + attr) + shift[target]` for each edge of a plan, along `dim`.

    If the plan has no sources, x has a row for each edge. `weight` has the edges first, and then
    any leading axes of a row. `attr` and `shift` have whole rows.
    """

    def __init__(
        self,
        plan: Plan,
        x: Tensor,
        dim: int,
        weight: Tensor | None = None,
        attr: Tensor | None = None,
        shift: Tensor | None = None,
    ) -> None:
        if weight is not None:
            if not x.is_floating_point():
                x = x.to(torch.promote_types(x.dtype, weight.dtype))
            if dim:
                weight = weight.expand(*x.shape[:dim], *weight.shape)
        self.plan, self.x, self.dim = plan, x, dim
        self.weight, self.attr, self.shift = weight, attr, shift

    def reduce(self, name: str) -> Tensor:
        """One of the kernels' reductions."""
        if self.shift is not None or name == "var" or not self.x.is_floating_point():
            return self.reduce_all([name])[0]
        if name == "mul" and not self._is_bare() and torch.compiler.is_compiling():
            return self.materialized().reduce(name)  # Only this form has a short gradient there.
        return reduce_one(self.plan, self.x, self.dim, name, self.weight, self.attr)

    def reduce_all(self, names: Sequence[str]) -> list[Tensor]:
        """Several reductions, from one pass over the edges where that can be."""
        if not self.x.is_floating_point() and ("mean" in names or "var" in names):
            # The kernels would floor a mean of integers, where PyG divides exactly.
            x = self.x.to(torch.get_default_dtype())
            exact = Messages(self.plan, x, self.dim, attr=self.attr, shift=self.shift)
            exact.weight = self.weight  # Already expanded.
            return exact.reduce_all(names)
        if self.shift is not None and "mul" in names:
            return self.materialized().reduce_all(names)
        apart = "var" in names and self._needs_separate_variance()
        together = [name for name in names if not (apart and name == "var")]
        values = []
        if together:
            values = reduce_many(self.plan, self.x, self.dim, together, self.weight, self.attr)
        found = {name: values[i] for i, name in enumerate(together)}
        if apart:
            found["var"] = self._variance()
        return [self._shifted(name, found[name]) for name in names]

    def sizes(self, like: Tensor) -> Tensor:
        """Each target's number of messages, shaped to broadcast with a reduction."""
        return along(counts(self.plan), like.dim(), self.dim)

    def materialized(self) -> "Messages":
        """The same messages, with x holding one for each edge."""
        plan, x = self.plan, self.x
        if plan.source is not None:
            x = gather(plan.by_source(), x, self.dim)
        if self.attr is not None:
            x = x + self.attr
        if self.weight is not None:
            x = (x * pad_like(self.weight, x)).to(x.dtype)
        if self.shift is not None:
            x = x + gather(plan, self.shift, self.dim)
        return Messages(plan.by_target(), x, self.dim)

    def bare(self) -> "Messages":
        """The same messages, each a row of x: a function of x is then one of the messages."""
        return self if self._is_bare() and self.shift is None else self.materialized()

    def index(self) -> Tensor:
        """A new int64 tensor of each message's target."""
        nodes = torch.arange(self.plan.num_targets, device=self.x.device)
        return gather(self.plan, nodes)

    def softmax(self, scores: Tensor) -> Tensor:
        """The softmax of per-edge scores over each target's messages."""
        plan, dim = self.plan.by_target(), self.dim
        if plan.target.role not in POINTER_ROLES:
            return softmax(plan, scores, dim)
        peak = reduce_one(plan, scores.detach(), dim, "max").nan_to_num(torch.nan, torch.inf, 0)
        terms = (scores - gather(plan, peak, dim)).exp()
        # A total is below 1 only where every score is masked, or for an entry in no segment.
        return terms / gather(plan, segment_sum(plan, terms, dim), dim).clamp(min=1)

    def _is_bare(self) -> bool:
        return self.weight is None and self.attr is None

    def _needs_separate_variance(self) -> bool:
        """Whether the kernel's derivative of a variance would write out messages needlessly."""
        if self.plan.source is None or not self._is_bare():
            return False
        return not is_eager(self.x) or is_differentiated(self.x)

    def _variance(self) -> Tensor:
        """The value from the kernel, and the derivatives from E[x²] - E[x]², which stay fused."""
        plan, dim, x = self.plan, self.dim, self.x.to(accumulator(self.x.dtype))
        moments = (
            segment_sum(plan, x * x, dim, mean=True) - segment_sum(plan, x, dim, mean=True).square()
        )
        value = reduce_one(plan, x.detach(), dim, "var")
        return with_gradient_of(value, moments).to(self.x.dtype)

    def _shifted(self, name: str, value: Tensor) -> Tensor:
        if self.shift is None or name == "var":
            return value
        sizes = self.sizes(value)
        times = sizes if name == "sum" else sizes > 0
        return torch.addcmul(value, self.shift, times.to(value.dtype))


def with_gradient_of(value: Tensor, other: Tensor) -> Tensor:
    return value.detach() + (other - other.detach())
