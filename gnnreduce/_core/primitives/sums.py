"""Sums over edges, gathers and pairwise operations, which are one another's derivatives."""

from typing import Any

import torch
from torch import Tensor

from gnnreduce._backends import CPU
from gnnreduce._base.memo import remember
from gnnreduce._base.modes import is_eager
from gnnreduce._base.plan import Plan
from gnnreduce._base.tensors import accumulator, along, pad_like, resized
from gnnreduce._core.primitives.calculus import MaterializedMessages, add, combine_tangent, sum_like
from gnnreduce._core.registration.primitive import Primitive, Tensors


class Gather(Primitive):
    """out[e] = x[target of e]"""

    name, tensors, options = "gather", "Tensor x", "int dim"

    def run(self, plan: Plan, x: Tensor, dim: int) -> Tensor:
        if x.shape[dim] != plan.num_targets:
            raise ValueError(f"expected {plan.num_targets} rows at dim {dim}, got {tuple(x.shape)}")
        if plan.is_raw:
            out = plan.backend.gather(x, plan.target.tensor.contiguous(), dim, strict=True)
            if out is not None:
                return out
        return plan.backend.gather(x, plan.built().built_target.ids(), dim)

    def fake(self, plan: Plan, x: Tensor, dim: int) -> Tensor:
        return x.new_empty(resized(x.shape, dim, plan.num_edges))

    def backward(self, plan: Plan, saved: Any, options: Any, needs: Any, *grads: Any) -> Tensors:
        return (segment_sum(plan.by_target(), grads[0], options[0]),)

    def jvp(self, plan: Plan, saved: Any, options: Any, *tangents: Any) -> Tensor:
        return gather(plan, tangents[0], options[0])


class Sum(Primitive):
    """out[t] = the sum or mean over t's edges of weight[e] * combine(x[source of e], attr[e])"""

    name = "sum"
    tensors = "Tensor x, Tensor? weight, Tensor? attr"
    options = "int dim, str combine, bool mean"

    def run(
        self, plan: Plan, x: Tensor, weight: Any, attr: Any, dim: int, combine: str, mean: bool
    ) -> Tensor:
        reductions = ("mean",) if mean else ("sum",)
        return plan.backend.aggregate(plan, x, weight, attr, dim, reductions, combine, None)[0][0]

    def fake(self, plan: Plan, x: Tensor, weight: Any, attr: Any, dim: int, *_: Any) -> Tensor:
        return x.new_empty(resized(x.shape, dim, plan.num_targets))

    def save(self, tensors: Any, options: Any, needs: Any, result: Any) -> Tensors:
        x, weight, attr = tensors
        uses_x = attr is not None or (weight is not None and needs[1])
        return x if uses_x else None, weight, attr

    def backward(self, plan: Plan, saved: Any, options: Any, needs: Any, *grads: Any) -> Tensors:
        (x, weight, attr), (dim, combine, mean), (grad,) = saved, options, grads
        is_constant = weight is None or (weight.dim() == 1 and not needs[1])
        if mean and is_constant and _weights_pay(plan, grad, dim):
            shares = _mean_weight(plan, accumulator(grad.dtype))
            weight = shares if weight is None else shares * weight
        elif mean:
            grad = per_edge_of_row(plan, grad, dim)

        if plan.source is None and attr is None:
            grad = gather(plan, grad, dim)
            if weight is None:
                return grad, None, None
            grad_weight = sum_like(grad * x, weight) if needs[1] else None
            return grad * pad_like(weight, grad) if needs[0] else None, grad_weight, None
        if attr is not None and (needs[1] or needs[2] or plan.source is None):
            return EdgeMessages(plan, x, weight, attr, dim, combine).backward(
                gather(plan, grad, dim), needs
            )
        grad_x = grad_weight = None
        if needs[0]:
            factor = attr if combine in ("mul", "div") else None
            grad_x = SUM(plan.transposed(), grad, weight, factor, dim, combine, False)
        if needs[1]:
            grad_weight = dot(plan, x, grad, dim, weight.dim() - dim - 1)
        return grad_x, grad_weight, None

    def jvp(self, plan: Plan, saved: Any, options: Any, *tangents: Any) -> Tensor:
        (x, weight, attr), (dim, combine, mean) = saved, options
        if attr is not None:
            change = EdgeMessages(plan, x, weight, attr, dim, combine).jvp(*tangents)
            return segment_sum(plan.by_target(), change, dim, mean=mean).to(x.dtype)
        dx, dweight, _ = tangents
        return add(
            None if dx is None else segment_sum(plan, dx, dim, weight, mean=mean),
            None if dweight is None else segment_sum(plan, x, dim, dweight, mean=mean),
        )


class Pairwise(Primitive):
    """out[e] = op(a[source of e], b[target of e]); a dot product keeps `keep` width axes."""

    name, tensors, options = "pairwise", "Tensor a, Tensor b", "int dim, str op, int keep"

    def run(self, plan: Plan, a: Tensor, b: Tensor, dim: int, op: str, keep: int) -> Tensor:
        return plan.backend.pairwise(plan, a, b, dim, op, keep)

    def fake(self, plan: Plan, a: Tensor, b: Tensor, dim: int, op: str, keep: int) -> Tensor:
        shape = resized(a.shape, dim, plan.num_edges)
        if op == "dot":
            return a.new_empty(shape[: dim + 1 + keep], dtype=accumulator(a.dtype))
        return a.new_empty(shape)

    def save(self, tensors: Any, options: Any, needs: Any, result: Any) -> Tensors:
        return (None, None) if options[1] in ("add", "sub") else tuple(tensors)

    def backward(self, plan: Plan, saved: Any, options: Any, needs: Any, *grads: Any) -> Tensors:
        (a, b), (dim, op, _), (grad,) = saved, options, grads
        if op in ("dot", "mul"):
            return (
                segment_sum(plan.transposed(), b, dim, grad) if needs[0] else None,
                segment_sum(plan, a, dim, grad) if needs[1] else None,
            )
        of_a, of_b = grad, grad
        if op == "div":
            of_a = grad / gather(plan, b, dim)
            of_b = of_a * PAIRWISE(plan, a, b, *options) if needs[1] else None
        grad_a = segment_sum(plan.by_source(), of_a, dim) if needs[0] else None
        grad_b = segment_sum(plan.by_target(), of_b, dim) if needs[1] else None
        return grad_a, grad_b if grad_b is None or op == "add" else -grad_b

    def jvp(self, plan: Plan, saved: Any, options: Any, *tangents: Any) -> Tensor:
        (a, b), (dim, op, _), (da, db) = saved, options, tangents
        if op in ("dot", "mul"):
            return add(
                None if da is None else PAIRWISE(plan, da, b, *options),
                None if db is None else PAIRWISE(plan, a, db, *options),
            )
        sources = plan.by_source()
        ends = (sources, a), (plan, b), (sources, da), (plan, db)
        return combine_tangent(op, *(None if t is None else gather(p, t, dim) for p, t in ends))


GATHER, SUM, PAIRWISE = Gather(), Sum(), Pairwise()


def gather(plan: Plan, x: Tensor, dim: int = 0) -> Tensor:
    """The row of x, of any dtype, at each edge's target."""
    if x.is_complex():
        return torch.view_as_complex(gather(plan, torch.view_as_real(x.resolve_conj()), dim))
    return GATHER(plan.by_target(), x, dim)


def segment_sum(
    plan: Plan, x: Tensor, dim: int = 0, weight: Tensor | None = None, *, mean: bool = False
) -> Tensor:
    """The weighted sum, or mean, of each target's sources."""
    return SUM(plan, x, weight, None, dim, "add", mean)


def dot(plan: Plan, a: Tensor, b: Tensor, dim: int, keep: int) -> Tensor:
    return PAIRWISE(plan, a, b, dim, "dot", keep)


def counts(plan: Plan) -> Tensor:
    """The int64 number of edges of each target. Do not write to it."""

    def count() -> Tensor:
        if (
            plan.is_built
            and plan.backend is CPU
            and not plan.built_target.is_pointer
            and is_eager()
        ):
            return torch.bincount(plan.target.tensor, minlength=plan.num_targets)
        one = torch.ones(1, dtype=torch.int64, device=plan.target.tensor.device)
        return segment_sum(plan.by_target(), one.expand(plan.num_edges))

    if plan.is_built and is_eager():
        return remember(plan.built_target.memo, "counts", count)
    return count()


def per_edge_of_row(plan: Plan, values: Tensor, dim: int) -> Tensor:
    """Each target's float `values` divided by its number of edges, if it has any."""
    divisor = counts(plan).clamp(min=1).to(accumulator(values.dtype))
    return (values / along(divisor, values.dim(), dim)).to(values.dtype)


def _weights_pay(plan: Plan, grad: Tensor, dim: int) -> bool:
    if plan.source is None or dim or not (plan.is_built and is_eager(grad)):
        return False
    # The weights take two numbers an edge, and dividing takes a copy of the gradient.
    return 2 * plan.num_edges < grad.numel()


def _mean_weight(plan: Plan, dtype: torch.dtype) -> Tensor:
    """1 / degree on each edge: it spares a mean's gradient a pass over the nodes' rows."""
    return remember(
        plan.memo,
        ("mean weight", dtype),
        lambda: plan.fix_weight(gather(plan, counts(plan).to(dtype).reciprocal())),
    )


class EdgeMessages(MaterializedMessages):
    """Every edge's message, written out, for the derivatives that have no fused form."""

    def __init__(self, plan: Plan, x: Tensor, weight: Any, attr: Any, dim: int, op: str) -> None:
        self.plan, self.dim = plan, dim
        super().__init__(x, weight, attr, op)

    def take_rows(self, x: Tensor) -> Tensor:
        return x if self.plan.source is None else gather(self.plan.by_source(), x, self.dim)

    def put_rows(self, grad: Tensor) -> Tensor:
        return (
            grad if self.plan.source is None else segment_sum(self.plan.by_source(), grad, self.dim)
        )

    def take_edges(self, values: Tensor) -> Tensor:
        return pad_like(values, self.x)

    def put_edges(self, grad: Tensor, like: Tensor) -> Tensor:
        return sum_like(grad, like)
