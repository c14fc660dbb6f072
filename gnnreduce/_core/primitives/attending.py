"""Attention on a plan: checks the operands, and brings them to the kernel's dtypes."""

import math
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnreduce._backends.dropout import dropout_factors
from gnnreduce._base import checks
from gnnreduce._base.checks import check_row_count, check_rows
from gnnreduce._base.errors import BadTypeError, BadValueError
from gnnreduce._base.plan import Plan
from gnnreduce._base.tensors import accumulator, as_dtype, common_dtype
from gnnreduce._core.primitives.attention import ATTENTION
from gnnreduce._core.primitives.softmaxes import softmax

# The public names of value, query, key and attr, by score.
OPERAND_NAMES = {
    "additive": ("value", "dst_score", "src_score", "edge_score"),
    "mixed": ("src", "dst", "src", "edge_attr"),
    "dot": ("value", "query", "key", "edge_attr"),
}


class Attended(NamedTuple):
    """The result of `attend`. Ask for the weights only if it was called `with_scores`."""

    out: Tensor
    scores: Tensor
    seed: Tensor | None

    def weights(self, plan: Plan, dropout: float = 0.0) -> Tensor:
        """The (edges, heads) weights: before dropout, or after it given the same `dropout`."""
        weights = softmax(plan, self.scores)
        if dropout and self.seed is not None:
            edges, heads = weights.shape
            weights = weights * dropout_factors(self.seed, edges, heads, dropout, weights.dtype)
        return weights.to(self.out.dtype)


def attend(
    plan: Plan,
    score: str,
    value: Tensor,
    query: Tensor,
    key: Tensor,
    attr: Tensor | None = None,
    vector: Tensor | None = None,
    *,
    factor: float | None,
    dropout: float = 0.0,
    with_scores: bool = False,
) -> Attended:
    """Attention on a plan, of what `AttentionOperands` describes, in any float dtypes."""
    additive = score == "additive"
    _check_operands(plan, score, (value, query, key, attr), vector)
    if factor is None and score == "dot":
        factor = 1 / math.sqrt(value.shape[2])
    factor = _number("scale" if score == "dot" else "negative_slope", factor)
    if not 0 <= _number("dropout", dropout) <= 1:
        raise BadValueError(f"dropout is {dropout}; expected a value from 0 to 1")
    dtype = common_dtype(value, *(t for t in (query, key, attr, vector) if t is not None))
    end_dtype = accumulator(dtype) if additive else dtype
    seed = torch.randint(2**62, (), device=value.device) if dropout else None
    with_sums = additive and not with_scores and _sums_pay(value, query, key, attr)
    out, _, scores = ATTENTION(
        plan,
        as_dtype(value, dtype),
        as_dtype(query, end_dtype),
        as_dtype(key, end_dtype),
        None if attr is None else attr.to(end_dtype),
        None if vector is None else vector.to(accumulator(dtype)),
        seed,
        *(0, score, factor, float(dropout), with_sums, bool(with_scores)),
    )
    return Attended(out, scores, seed)


def _sums_pay(value: Tensor, query: Tensor, key: Tensor, attr: Tensor | None) -> bool:
    """Whether the gradient is likely to be wanted, and to take a single pass over the edges."""
    # A trace is checked against a second one, made with no gradients.
    if not torch.is_grad_enabled() or torch.jit.is_tracing():
        return False
    if not (value.is_cpu or value.is_cuda):
        return False
    requires_grad = value.requires_grad or query.requires_grad or key.requires_grad
    return requires_grad and (attr is None or not attr.requires_grad)


def _check_operands(plan: Plan, score: str, operands: Any, vector: Tensor | None) -> None:
    value, names = operands[0], OPERAND_NAMES[score]
    if value.dim() != 3 or value.shape[1] == 0 or value.shape[2] == 0:
        raise BadValueError(
            f"{names[0]} has shape {tuple(value.shape)}; expected (sources, heads, width), with at "
            "least one head and one column"
        )
    source = plan.num_sources, "source"
    counts = source, (plan.num_targets, "target"), source, (plan.num_edges, "edge")
    for at, (name, tensor, count) in enumerate(zip(names, operands, counts, strict=True)):
        if tensor is None and at == 3:
            continue
        check_rows(name, tensor, value)
        checks.check_floating(name, tensor)
        check_row_count(name, tensor, *count)
        row = value.shape[1:2] if at and score == "additive" else value.shape[1:]
        if tensor.shape[1:] != row:
            raise BadValueError(
                f"{name} has rows of shape {tuple(tensor.shape[1:])}; expected {tuple(row)}"
            )
    if vector is not None:
        checks.check_tensor("att", vector, value)
        checks.check_floating("att", vector)
        if vector.shape != value.shape[1:]:
            raise BadValueError(
                f"att has shape {tuple(vector.shape)}; expected {tuple(value.shape[1:])}"
            )


def _number(name: str, value: Any) -> float:
    if not isinstance(value, (float, int, Real, torch.SymFloat)):
        raise BadTypeError(f"{name} is {value!r}; expected a number")
    return float(value)
