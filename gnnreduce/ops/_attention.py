"""Attention over each target's incoming edges, with no message written out."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnreduce._backends.dropout import dropout_factors
from gnnreduce._backends.interface import accumulator
from gnnreduce._base import checks
from gnnreduce._base.checks import BadTypeError, BadValueError
from gnnreduce._base.plan import Plan
from gnnreduce._core.attention import ATTENTION
from gnnreduce._core.reductions import softmax
from gnnreduce.ops._graph import Graph, plan_of
from gnnreduce.ops._propagate import check_row_count, check_rows, common_dtype
from gnnreduce.ops._script import scriptable

# The public names of value, query, key and attr, by score.
_NAMES = {
    "additive": ("value", "dst_score", "src_score", "edge_score"),
    "mixed": ("src", "dst", "src", "edge_attr"),
    "dot": ("value", "query", "key", "edge_attr"),
}


def _schemas(name: str, arguments: str, keywords: str) -> tuple[str, str]:
    # A script knows the result's type from whether `return_weights` is passed.
    head = f"({arguments}, Tensor graph, *, {keywords}, float dropout=0.0"
    return (
        f"{name}{head}) -> Tensor",
        f"{name}.weights{head}, bool return_weights) -> (Tensor, Tensor)",
    )


@scriptable(
    *_schemas(
        "gat_attention",
        "Tensor value, Tensor src_score, Tensor dst_score",
        "Tensor? edge_score=None, float negative_slope=0.2",
    )
)
def gat_attention(
    value: Tensor,
    src_score: Tensor,
    dst_score: Tensor,
    graph: Graph | Tensor,
    *,
    edge_score: Tensor | None = None,
    negative_slope: float = 0.2,
    dropout: float = 0.0,
    return_weights: bool = False,
) -> Any:
    """Sums each target's incoming values, weighted by the softmax of their edges' scores (GAT).

    A score is `leaky_relu(src_score[source] + dst_score[target] + edge_score)`.

    Args:
        value: (sources, heads, width).
        src_score, dst_score, edge_score: (sources, heads), (targets, heads) and (edges, heads).
        graph: A `Graph` or a 2 × E `edge_index`.
        dropout: The share of the weights to drop, by torch's seed. Pass 0 outside training.
        return_weights: Also return the (edges, heads) weights, after dropout.

    A target with no edges, or whose scores are all -inf, gets zeros. The gradient needs the
    result, so do not change that in place.

    >>> value, scores = torch.tensor([[[2.0]], [[4.0]]]), torch.zeros(2, 1)
    >>> gat_attention(value, scores, scores, torch.tensor([[0, 1], [1, 1]])).flatten()
    tensor([0., 3.])
    """
    operands = value, dst_score, src_score, edge_score, None
    return _attend(graph, "additive", operands, negative_slope, dropout, return_weights)


@scriptable(
    *_schemas(
        "gatv2_attention",
        "Tensor src, Tensor dst, Tensor att",
        "Tensor? edge_attr=None, float negative_slope=0.2",
    )
)
def gatv2_attention(
    src: Tensor,
    dst: Tensor,
    att: Tensor,
    graph: Graph | Tensor,
    *,
    edge_attr: Tensor | None = None,
    negative_slope: float = 0.2,
    dropout: float = 0.0,
    return_weights: bool = False,
) -> Any:
    """As `gat_attention` of the values `src`, with GATv2's scores.

    A score is `att · leaky_relu(src[source] + dst[target] + edge_attr)`. `att` is (heads, width),
    and the others have that shape for each source, target and edge.
    """
    checks.check_tensor("att", att)
    operands = src, dst, src, edge_attr, att
    return _attend(graph, "mixed", operands, negative_slope, dropout, return_weights)


@scriptable(
    *_schemas(
        "dot_attention",
        "Tensor query, Tensor key, Tensor value",
        "Tensor? edge_attr=None, float? scale=None",
    )
)
def dot_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    graph: Graph | Tensor,
    *,
    edge_attr: Tensor | None = None,
    scale: float | None = None,
    dropout: float = 0.0,
    return_weights: bool = False,
) -> Any:
    """As `gat_attention`, with the scores `scale * query[target] · key[source]`.

    Every row is (heads, width), and `scale` is 1 / sqrt(width) by default. `edge_attr` is added to
    its edge's key and value.
    """
    return _attend(
        graph, "dot", (value, query, key, edge_attr, None), scale, dropout, return_weights
    )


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
    """Attention on a plan, of the operands that `Attending` describes, in any float dtypes."""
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
        value.to(dtype),
        query.to(end_dtype),
        key.to(end_dtype),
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
    is_learned = value.requires_grad or query.requires_grad or key.requires_grad
    return is_learned and (attr is None or not attr.requires_grad)


def _attend(
    graph: Graph | Tensor, score: str, operands: Any, factor: Any, dropout: float, weighed: bool
) -> Any:
    value, query = operands[:2]
    check_rows(_NAMES[score][0], value)
    check_rows(_NAMES[score][1], query, value)
    plan = plan_of(graph, value, value.shape[0], query.shape[0])
    result = attend(plan, score, *operands, factor=factor, dropout=dropout, with_scores=weighed)
    return (result.out, result.weights(plan, dropout)) if weighed else result.out


def _check_operands(plan: Plan, score: str, operands: Any, vector: Tensor | None) -> None:
    value, names = operands[0], _NAMES[score]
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
