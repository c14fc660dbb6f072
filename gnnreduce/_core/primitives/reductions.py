"""The primitives for min, max, product, variance and logsumexp, and their derivatives."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from gnnreduce._backends import CPU
from gnnreduce._backends.cpu.winners import suits_winners, winners_gradient
from gnnreduce._base.modes import is_compiled_below, is_differentiated, is_eager
from gnnreduce._base.plan import Plan, labels_sources
from gnnreduce._base.reductions import EXTREMES, REDUCTIONS, STATISTICS
from gnnreduce._base.tensors import accumulator, along, as_dtype, resized
from gnnreduce._core.primitives.calculus import MaterializedMessages, add
from gnnreduce._core.primitives.elements import (
    GATHER_ELEMENTS,
    SCATTER_ELEMENTS,
    SCATTER_TO_SOURCES,
)
from gnnreduce._core.primitives.softmaxes import softmax
from gnnreduce._core.primitives.sums import SUM, EdgeMessages, gather, per_edge_of_row, segment_sum
from gnnreduce._core.registration.primitive import Primitive, Tensors

_ARG_DTYPES = {0: None, 32: torch.int32, 64: torch.int64}


class Reduce(Primitive):
    """Any reductions of the messages of `Sum`, in one pass.

    `reductions` is comma-separated. The results are in its order; with `arg_bits`, each min or max
    is followed by its winner. A variance or a logsumexp has the accumulator's dtype.
    """

    name, returns = "reduce", "Tensor[]"
    tensors = "Tensor x, Tensor? weight, Tensor? attr"
    options = "int dim, str combine, str reductions, int arg_bits"

    def run(self, plan: Plan, x: Tensor, weight: Any, attr: Any, *options: Any) -> list[Tensor]:
        dim, combine, reductions, arg_bits = options
        names = reductions.split(",")
        pairs = plan.backend.aggregate(
            plan, x, weight, attr, dim, names, combine, _ARG_DTYPES[arg_bits]
        )
        results = []
        for name, (first, second) in zip(names, pairs, strict=True):
            if (finish := REDUCTIONS[name].finish) is not None:
                results.append(finish(first, second))
            else:
                results += [first] if second is None else [first, second]
        return results

    def fake(self, plan: Plan, x: Tensor, weight: Any, attr: Any, *options: Any) -> list[Tensor]:
        dim, _, reductions, arg_bits = options
        shape, results = resized(x.shape, dim, plan.num_targets), []
        for name in reductions.split(","):
            dtype = accumulator(x.dtype) if name in STATISTICS else x.dtype
            results.append(x.new_empty(shape, dtype=dtype))
            if arg_bits and name in EXTREMES:
                results.append(x.new_empty(shape, dtype=_ARG_DTYPES[arg_bits]))
        return results

    def save(self, tensors: Any, options: Any, needs: Any, result: Any) -> Tensors:
        x, weight, attr = tensors
        names = options[2].split(",")
        args = [arg for name, _, arg in _unpack(names, options[3], result) if name in EXTREMES]
        if any(arg is None for arg in args):
            raise RuntimeError("a min or max that is differentiated needs arg_bits")
        is_linear = all(name in ("sum", "mean", *EXTREMES) for name in names)
        return None if is_linear and weight is None and attr is None else x, weight, attr, *args

    def backward(self, plan: Plan, saved: Any, options: Any, needs: Any, *grads: Any) -> Tensors:
        (dim, combine, reductions, arg_bits), operands, args = options, saved[:3], iter(saved[3:])
        parts = []
        for name, grad, _ in _unpack(reductions.split(","), arg_bits, grads):
            arg = next(args) if name in EXTREMES else None
            if grad is None:
                continue
            if name in ("sum", "mean"):
                part = SUM.backward(plan, operands, (dim, combine, name == "mean"), needs, grad)
            elif name == "mul" and _is_last_plain_gradient(operands, grad):
                part = PRODUCT_GRADIENT(plan, operands[0], grad, dim), None, None
            elif arg is None:
                messages = EdgeMessages(plan, *operands, dim, combine)  # type: ignore[call-arg]
                slope = _slope(name, plan.by_target(), messages.values(), dim)
                part = messages.backward(slope * gather(plan, grad, dim), needs)
            elif dim == 0 and _takes_one_pass(plan, operands, grad, arg):
                x = operands[0] if needs[1] else None
                grad_x, grad_weight = winners_gradient(plan, grad, arg, operands[1], x)
                part = grad_x if needs[0] else None, grad_weight, None
            elif operands[1] is None and operands[2] is None:
                part = _to_sources(plan, grad, arg, dim), None, None
            else:
                part = _Winners(plan, arg, operands, dim, combine).backward(grad, needs)
            parts.append(part)
        return [add(*terms) for terms in zip(*parts, strict=True)]

    def jvp(self, plan: Plan, saved: Any, options: Any, *tangents: Any) -> Tensors:
        (dim, combine, reductions, _), operands, args = options, saved[:3], iter(saved[3:])
        dtype = (tangents[0] if operands[0] is None else operands[0]).dtype
        results: list[Tensor | None] = []
        for name in reductions.split(","):
            if name in ("sum", "mean"):
                results.append(SUM.jvp(plan, operands, (dim, combine, name == "mean"), *tangents))
            elif name not in EXTREMES:
                messages = EdgeMessages(plan, *operands, dim, combine)  # type: ignore[call-arg]
                slope = _slope(name, plan.by_target(), messages.values(), dim)
                change = segment_sum(plan.by_target(), slope * messages.jvp(*tangents), dim)
                results.append(change if name in STATISTICS else change.to(dtype))
            elif operands[1] is None and operands[2] is None:
                rows = dim, plan.num_sources, plan.source is None
                results += [GATHER_ELEMENTS(None, tangents[0], next(args), *rows), None]
            else:
                arg = next(args)
                change = _Winners(plan, arg, operands, dim, combine).jvp(*tangents)
                results += [change.masked_fill(arg == plan.num_edges, 0).to(dtype), None]
        return tuple(results)


class ProductGradient(Primitive):
    """The gradient of a product of plain rows, which has no derivative.

    Its route depends on the values, so a compiler gets it as one step.
    """

    name, tensors, options = "product_gradient", "Tensor x, Tensor grad", "int dim"

    def run(self, plan: Plan, x: Tensor, grad: Tensor, dim: int) -> Tensor:
        if x.is_cpu and x.dtype != torch.float64 and x.numel():
            least, most = x.abs().aminmax()
            if least > 0 and most < torch.inf:
                # In float64, the whole product is in range if that of the other factors is.
                wide = x.double()
                rows = reduce_one(plan, wide, dim, "mul").mul_(grad)
                if plan.source is None:
                    return gather(plan, rows, dim).div_(wide).to(x.dtype)
                return segment_sum(plan.transposed(), rows, dim).div_(wide).to(x.dtype)
        messages = EdgeMessages(plan, x, None, None, dim, "add")
        slope = _slope("mul", plan.by_target(), messages.values(), dim)
        return messages.put_rows(slope * gather(plan, grad, dim)).to(x.dtype).contiguous()

    def fake(self, plan: Plan, x: Tensor, grad: Tensor, dim: int) -> Tensor:
        return x.new_empty(x.shape)


def _is_last_plain_gradient(operands: Any, grad: Tensor) -> bool:
    x, weight, attr = operands
    is_plain = weight is None and attr is None and not is_differentiated(x, grad)
    return is_plain and (is_eager(x, grad) or torch.compiler.is_compiling())


def _takes_one_pass(plan: Plan, operands: Any, grad: Tensor, arg: Tensor) -> bool:
    """Whether the CPU's kernel can give the gradient of a min or max. It has no derivative."""
    x, weight, attr = operands
    if not plan.is_built or plan.backend is not CPU or plan.source is None or attr is not None:
        return False
    is_last = is_eager(x, weight, grad, arg) and not is_differentiated(x, weight, grad)
    return is_last and suits_winners(plan, grad, arg, weight)


REDUCE, PRODUCT_GRADIENT = Reduce(), ProductGradient()


def reduce_many(
    plan: Plan,
    x: Tensor,
    dim: int,
    reductions: Sequence[str],
    weight: Tensor | None = None,
    attr: Tensor | None = None,
    combine: str = "add",
) -> list[Tensor]:
    """Each of `reductions` over each target's messages, in x's dtype."""
    arg_bits = 0
    if "min" in reductions or "max" in reductions:
        if not (plan.is_built and is_eager()):
            # What is traced now may be differentiated later.
            labels = plan.num_sources if labels_sources(plan, weight, attr) else plan.num_edges
            arg_bits = 32 if is_compiled_below(labels, 2**31) else 64
        elif is_differentiated(x, weight, attr):
            arg_bits = 64 if max(plan.num_edges, plan.num_sources) >= 2**31 else 32
    results = REDUCE(plan, x, weight, attr, dim, combine, ",".join(reductions), arg_bits)
    if arg_bits:
        results = [value for _, value, _ in _unpack(reductions, arg_bits, results)]
    return [as_dtype(value, x.dtype) for value in results]


def reduce_one(
    plan: Plan,
    x: Tensor,
    dim: int,
    reduction: str,
    weight: Tensor | None = None,
    attr: Tensor | None = None,
    combine: str = "add",
) -> Tensor:
    if reduction in ("sum", "mean"):
        return SUM(plan, x, weight, attr, dim, combine, reduction == "mean")
    return reduce_many(plan, x, dim, (reduction,), weight, attr, combine)[0]


def extreme(
    plan: Plan, x: Tensor, dim: int, reduction: str, weight: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The min or max of per-edge x, or of weighted sources, and the winning edge: the number of
    edges if there is none."""
    value, arg = REDUCE(plan, x, weight, None, dim, "add", reduction, 64)
    return value, arg


def statistic(plan: Plan, x: Tensor, dim: int, reduction: str) -> Tensor:
    """The biased variance or the logsumexp, in the accumulator's dtype."""
    return REDUCE(plan, x, None, None, dim, "add", reduction, 0)[0]


def _unpack(names: Sequence[str], arg_bits: int, results: Any) -> Iterator[tuple[str, Any, Any]]:
    at = 0
    for name in names:
        has_arg = arg_bits != 0 and name in EXTREMES
        yield name, results[at], results[at + 1] if has_arg else None
        at += 2 if has_arg else 1


def _slope(name: str, plan: Plan, messages: Tensor, dim: int) -> Tensor:
    """The derivative of a row's result by each of its messages."""
    messages = messages.to(accumulator(messages.dtype))
    if name == "logsumexp":
        return softmax(plan, messages, dim)
    if name == "mul":
        return _product_of_others(plan, messages, dim)
    deviation = messages - gather(plan, segment_sum(plan, messages, dim, mean=True), dim)
    twice = per_edge_of_row(plan, messages.new_full((plan.num_targets,), 2), 0)
    return deviation * along(gather(plan, twice), messages.dim(), dim)


def _product_of_others(plan: Plan, factors: Tensor, dim: int) -> Tensor:
    """For each factor, the product of the others in its row.

    Dividing the whole product fails for a zero or an infinity, so the first two of those in a row
    get a product of their own. With three zeros, the whole product has the right value and first
    derivative, which keeps second derivatives of the product exact.
    """

    def product(values: Tensor) -> Tensor:
        return gather(plan, reduce_one(plan, values, dim, "mul"), dim)

    def is_winner(values: Tensor) -> Tensor:
        return gather(plan, extreme(plan, values, dim, "max")[1], dim) == edges

    whole, limits = product(factors), torch.finfo(factors.dtype)
    special = (factors == 0) | ~factors.isfinite()
    is_tiny, is_huge = whole.abs() < limits.tiny, whole.isinf()
    if factors.is_cpu and is_eager(factors) and not (special | is_tiny | is_huge).any():
        return whole / factors
    edges = along(torch.arange(plan.num_edges, device=factors.device), factors.dim(), dim)
    # A whole product that is out of range is brought back by scaling its most extreme factor.
    one, size = factors.new_ones(()), factors.detach().abs()
    scale = torch.where(is_tiny, one / limits.tiny, torch.where(is_huge, one * limits.tiny, one))
    own_scale = torch.where(is_winner(torch.where(is_tiny, -size, size)), scale, one)
    scaled = factors * own_scale
    others = product(scaled) / scaled.masked_fill(special, 1) * (own_scale / scale)
    for _ in range(2):
        first = special & is_winner(special.to(torch.uint8))
        others = torch.where(first, product(factors.masked_fill(first, 1)), others)
        special = special & ~first
    return others


def _to_sources(plan: Plan, grad: Tensor, winners: Tensor, dim: int) -> Tensor:
    """Each element of the targets' `grad`, added to the source that `winners` names."""
    if plan.source is None:  # An edge has one target, so no two elements meet.
        return SCATTER_ELEMENTS(None, grad, winners, dim, plan.num_edges, True, False)
    return SCATTER_TO_SOURCES(plan, grad, winners, dim)


class _Winners(MaterializedMessages):
    """The message that won each element of a min or max; `arg` holds its edge."""

    def __init__(self, plan: Plan, arg: Tensor, operands: Any, dim: int, op: str) -> None:
        self.plan, self.arg, self.dim = plan, arg, dim
        self.sources = arg
        if plan.source is not None:
            # An empty row takes 0, which the shift turns into an id that is passed over.
            ids = (plan.source.tensor + 1).expand(*arg.shape[:dim], plan.num_edges)
            self.sources = self.take_edges(ids) - 1
        super().__init__(operands[0], operands[1], operands[2], op)
        if self.attr is not None and op == "div":
            self.attr = self.attr.masked_fill(arg == plan.num_edges, 1)

    def take_rows(self, x: Tensor) -> Tensor:
        return GATHER_ELEMENTS(None, x, self.sources, self.dim, self.plan.num_sources, False)

    def put_rows(self, grad: Tensor) -> Tensor:
        return _to_sources(self.plan, grad, self.sources, self.dim)

    def take_edges(self, values: Tensor) -> Tensor:
        rank, dim = values.dim(), self.dim
        taken = GATHER_ELEMENTS(
            None, values, self._stack(self.arg, rank), dim, self.plan.num_edges, False
        )
        moved = self._move(self.arg, rank)
        shared = self.arg.dim() - rank
        return taken.reshape(moved.shape).movedim(
            tuple(range(dim, dim + shared)), tuple(range(rank, rank + shared))
        )

    def put_edges(self, grad: Tensor, like: Tensor) -> Tensor:
        rank = like.dim()
        edges = self.plan.by_target()
        if rank == self.arg.dim():
            return _to_sources(edges, grad, self.arg, self.dim)
        stacked = self._stack(grad, rank), self._stack(self.arg, rank)
        return SCATTER_TO_SOURCES(edges, *stacked, self.dim)

    def _move(self, tensor: Tensor, rank: int) -> Tensor:
        """The axes that a per-edge tensor of `rank` lacks, moved to just before the rows."""
        shared = tensor.dim() - rank
        return tensor.movedim(
            tuple(range(rank, rank + shared)), tuple(range(self.dim, self.dim + shared))
        )

    def _stack(self, tensor: Tensor, rank: int) -> Tensor:
        """Those axes folded into the rows, so that the per-edge tensor need not be expanded."""
        moved, last = self._move(tensor, rank), self.dim + tensor.dim() - rank + 1
        rows = prod(moved.shape[self.dim : last])
        # `is_grads_batched` has no rule for `flatten`.
        return moved.reshape(*moved.shape[: self.dim], rows, *moved.shape[last:])
