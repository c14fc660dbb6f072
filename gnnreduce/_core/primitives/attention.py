"""The fused attention kernel and its derivatives."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnreduce._backends.dropout import dropout_factors
from gnnreduce._backends.interface import AttentionOperands, Backward, statistics_rows
from gnnreduce._backends.packing import NativeBackend
from gnnreduce._base.modes import is_differentiated
from gnnreduce._base.plan import Plan
from gnnreduce._base.tensors import accumulator, resized
from gnnreduce._base.torch_private import is_legacy_batched
from gnnreduce._core.primitives.calculus import add
from gnnreduce._core.primitives.softmaxes import centred, softmax
from gnnreduce._core.primitives.sums import PAIRWISE, dot, gather, segment_sum
from gnnreduce._core.registration.primitive import Primitive, Tensors

_OPERANDS = "Tensor value, Tensor query, Tensor key, Tensor? attr, Tensor? vector, Tensor? seed"
_OPTIONS = "int dim, str score, float factor, float dropout"


class Attention(Primitive):
    """`NativeBackend.attention`. Its second result, for the backward pass, has no derivative."""

    name, returns = "attention", "(Tensor, Tensor, Tensor)"
    tensors, options = _OPERANDS, f"{_OPTIONS}, bool with_sums, bool with_scores"

    def run(self, plan: Plan, *args: Any) -> tuple[Tensor, ...]:
        dim, *settings, with_sums, with_scores = args[6:]
        if dim:
            return tuple(_each_example(self, plan, args))
        if not isinstance(plan.backend, NativeBackend):
            out, statistics, scores = self.fake(plan, *args)
            unfused = _Unfused(plan, args[:6], args[6:])
            scores = unfused.scores if with_scores else scores
            return out.copy_(unfused.result()), statistics.zero_(), scores.contiguous()
        operands = AttentionOperands(*args[:6], *settings)
        return plan.backend.attention(plan, operands, with_scores, with_sums)

    def fake(self, plan: Plan, value: Tensor, *args: Any) -> tuple[Tensor, ...]:
        dim, with_scores = args[5], args[-1]
        kept = statistics_rows(value.shape[dim + 2], args[-2])
        batch, heads, wide = value.shape[:dim], value.shape[dim + 1], accumulator(value.dtype)
        return (
            value.new_empty(resized(value.shape, dim, plan.num_targets)),
            value.new_empty(*batch, plan.num_targets, kept, heads, dtype=wide),
            value.new_empty(*batch, plan.num_edges if with_scores else 0, heads, dtype=wide),
        )

    def save(self, tensors: Any, options: Any, needs: Any, result: Any) -> Tensors:
        return *tensors, *result[:2]

    def backward(self, plan: Plan, saved: Any, options: Any, needs: Any, *grads: Any) -> Tensors:
        operands, (out, statistics), (grad, _, grad_scores) = saved[:6], saved[6:], grads
        grad = torch.zeros_like(out) if grad is None else grad
        grad_scores = grad_scores if options[-1] else None
        # `is_grads_batched` has its own vmap, which takes no operator that returns a list.
        is_batched = any(g is not None and is_legacy_batched(g) for g in (grad, grad_scores))
        if is_batched or is_differentiated(*operands, grad, grad_scores):
            return *_Unfused(plan, operands, options).backward(grad, grad_scores, needs), None
        results = ATTENTION_BACKWARD(
            plan, *operands, out, statistics, grad, grad_scores, *options[:4], needs[3]
        )
        of_attr = results[3] if needs[3] else None
        return *results[:3], of_attr, None if operands[4] is None else results[-1], None

    def jvp(self, plan: Plan, saved: Any, options: Any, *tangents: Any) -> Any:
        of_out, of_scores = _Unfused(plan, saved[:6], options).jvp(*tangents[:5])
        if not options[-1]:
            of_scores = of_scores.narrow(options[0], 0, 0)
        return of_out, torch.zeros_like(saved[7]), of_scores


class AttentionBackward(Primitive):
    """The results of `NativeBackend.attention_backward` that are not None, with no derivative."""

    name, returns = "attention_backward", "Tensor[]"
    tensors = f"{_OPERANDS}, Tensor out, Tensor statistics, Tensor grad, Tensor? grad_scores"
    options = f"{_OPTIONS}, bool with_attr"

    def run(self, plan: Plan, *args: Any) -> list[Tensor]:
        dim, *settings, with_attr = args[10:]
        if dim:
            return _each_example(self, plan, args)
        if not isinstance(plan.backend, NativeBackend):
            needs = True, True, True, with_attr and args[3] is not None
            found = _Unfused(plan, args[:6], args[10:]).backward(args[8], args[9], needs)
            wanted = zip(self.fake(plan, *args), (g for g in found if g is not None), strict=True)
            return [blank.copy_(grad) for blank, grad in wanted]
        operands, backend = AttentionOperands(*args[:6], *settings), plan.backend
        grads = backend.attention_backward(plan, operands, Backward._make((*args[6:10], with_attr)))
        return [grad for grad in grads if grad is not None]

    def fake(self, plan: Plan, *args: Any) -> list[Tensor]:
        wanted = *args[:3], args[3] if args[-1] else None, args[4]
        return [tensor.new_empty(tensor.shape) for tensor in wanted if tensor is not None]


ATTENTION, ATTENTION_BACKWARD = Attention(), AttentionBackward()


def _each_example(kernel: Primitive, plan: Plan, args: Sequence[Any]) -> list[Tensor]:
    """The results for a batch from vmap, whose examples may each have their own seed."""
    tensors, (dim, *rest) = args[: kernel.count], args[kernel.count :]
    if tensors[0].shape[0] == 0:
        return kernel.fake(plan, *args)
    results = [
        kernel.run(plan, *(None if t is None else t[i] for t in tensors), dim - 1, *rest)
        for i in range(tensors[0].shape[0])
    ]
    return [torch.stack(parts) for parts in zip(*results, strict=True)]


class _Unfused:
    """Attention from the other kernels, for a derivative or a backend that has no fused form."""

    def __init__(self, plan: Plan, operands: Any, options: Any) -> None:
        self.plan, self.edges, self.dtype = plan, plan.by_target(), operands[0].dtype
        self.dim, self.score, self.factor, dropout = options[:4]
        self.value, self.query, self.key, self.attr, vector = self._widened(*operands[:5])
        if self.score == "dot":
            scores = self._dots(self.query, self.key, self.attr) * self.factor
        else:
            raw = add(PAIRWISE(plan, self.key, self.query, self.dim, "add", 0), self.attr)
            self.gain = torch.full_like(raw, self.factor).masked_fill(raw > 0, 1)
            scores = self.activated = raw * self.gain
            if vector is not None:
                self.vector = vector.unsqueeze(self.dim)
                scores = (self.activated * self.vector).sum(-1)
        self.scores, self.shares = scores, softmax(plan, scores, self.dim)
        self.kept: Tensor | float = 1.0
        if operands[5] is not None:
            edges, heads = scores.shape[-2:]
            self.kept = dropout_factors(operands[5], edges, heads, dropout, scores.dtype)
        self.value_attr = self.attr if self.score == "dot" else None

    def result(self) -> Tensor:
        return self._sums(self.shares * self.kept, self.value, self.value_attr)

    def backward(self, grad: Tensor, grad_scores: Tensor | None, needs: Any) -> Tensors:
        plan, dim, weights = self.plan, self.dim, self.shares * self.kept
        (grad,) = self._widened(grad)
        of_shares = self._dots(grad, self.value, self.value_attr) * self.kept
        slopes = add(self.shares * centred(self.edges, of_shares, self.shares, dim), grad_scores)
        of_value, of_attr, of_vector = (
            segment_sum(plan.transposed(), grad, dim, weights),
            None,
            None,
        )
        if self.score == "dot":
            slopes = slopes * self.factor
            if needs[3]:
                of_attr = gather(plan, self.query, dim) * slopes[..., None]
                of_attr = of_attr + gather(plan, grad, dim) * weights[..., None]
            of_key = segment_sum(plan.transposed(), self.query, dim, slopes)
            return of_value, self._sums(slopes, self.key, self.attr), of_key, of_attr, None
        if self.score == "mixed":
            of_vector = (slopes[..., None] * self.activated).sum(dim)
            slopes = slopes[..., None] * self.vector
        of_raw = slopes * self.gain
        of_query, of_key = (
            segment_sum(self.edges, of_raw, dim),
            segment_sum(plan.by_source(), of_raw, dim),
        )
        return of_value, of_query, of_key, of_raw if needs[3] else None, of_vector

    def jvp(self, *tangents: Tensor | None) -> tuple[Tensor, Tensor]:
        dvalue, dquery, dkey, dattr, dvector = self._widened(*tangents)
        dvalue, dquery, dkey = (
            torch.zeros_like(primal) if change is None else change
            for primal, change in ((self.value, dvalue), (self.query, dquery), (self.key, dkey))
        )
        if self.score == "dot":
            change = self._dots(dquery, self.key, self.attr) + self._dots(self.query, dkey, dattr)
            change = change * self.factor
        else:
            change = add(PAIRWISE(self.plan, dkey, dquery, self.dim, "add", 0), dattr) * self.gain
        if self.score == "mixed":
            turned = None if dvector is None else self.activated * dvector.unsqueeze(self.dim)
            change = add(change * self.vector, turned).sum(-1)
        weights = self.shares * self.kept
        dweights = weights * centred(self.edges, change, self.shares, self.dim)
        dout = self._sums(weights, dvalue, dattr if self.score == "dot" else None)
        return (dout + self._sums(dweights, self.value, self.value_attr)).to(self.dtype), change

    def _widened(self, *tensors: Tensor | None) -> list[Any]:
        return [None if t is None else t.to(accumulator(self.dtype)) for t in tensors]

    def _dots(self, at_targets: Tensor, at_sources: Tensor, attr: Tensor | None) -> Tensor:
        dots = dot(self.plan, at_sources, at_targets, self.dim, 1)
        if attr is None:
            return dots
        return dots + (gather(self.plan, at_targets, self.dim) * attr).sum(-1)

    def _sums(self, weights: Tensor, at_sources: Tensor, attr: Tensor | None) -> Tensor:
        sums = segment_sum(self.plan, at_sources, self.dim, weights)
        return sums if attr is None else sums + segment_sum(self.edges, attr, self.dim, weights)
