"""Attention over each target's incoming edges, with no message written out."""

from typing import Any

from torch import Tensor

from gnnreduce._base import checks
from gnnreduce._base.checks import check_rows
from gnnreduce._core.planning.plans import plan_of
from gnnreduce._core.primitives.attending import OPERAND_NAMES, attend
from gnnreduce.ops._graph import Graph
from gnnreduce.ops._script import scriptable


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
    """Computes the attention of a graph attention network (GAT), with no tensor of messages.

    For each head, with j → i running over the incoming edges of target i::

        score_ji = leaky_relu(src_score_j + dst_score_i + edge_score_ji)
        out_i    = Σ_j softmax_j(score_ji) · value_j

    The backward pass reads the result, so do not change it in place.

    Args:
        value: The values, of shape `(sources, heads, width)`.
        src_score: The sources' part of the scores, of shape `(sources, heads)`.
        dst_score: The targets' part, of shape `(targets, heads)`.
        graph: A `Graph`, or an `edge_index` of shape `(2, edges)`.
        edge_score: The edges' part, of shape `(edges, heads)`.
        negative_slope: The slope of the leaky ReLU below 0.
        dropout: The probability of dropping each weight, which follows torch's seed. Pass 0 outside
            training.
        return_weights: Whether to also return the attention weights.

    Returns:
        A tensor of shape `(targets, heads, width)`. With `return_weights`, a pair of that and the
        weights after dropout, of shape `(edges, heads)`. A target gets zeros if it has no incoming
        edges, or if all their scores are -inf.

    Example:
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
    """Computes the attention of GATv2. It works like `gat_attention`, with other scores.

    For each head::

        score_ji = att · leaky_relu(src_j + dst_i + edge_attr_ji)
        out_i    = Σ_j softmax_j(score_ji) · src_j

    Args:
        src: The features of the sources, which are also the values, of shape
            `(sources, heads, width)`.
        dst: The features of the targets, of shape `(targets, heads, width)`.
        att: The attention vector of each head, of shape `(heads, width)`.
        graph: A `Graph`, or an `edge_index` of shape `(2, edges)`.
        edge_attr: The features of the edges, of shape `(edges, heads, width)`.
        negative_slope: The slope of the leaky ReLU below 0.
        dropout: The probability of dropping each weight. Pass 0 outside training.
        return_weights: Whether to also return the attention weights.

    Returns:
        A tensor of shape `(targets, heads, width)`, and the weights if they were asked for, as in
        `gat_attention`. A target with no incoming edges gets zeros.

    Example:
        >>> x, edge_index = torch.tensor([[[2.0]], [[4.0]]]), torch.tensor([[0, 1], [1, 1]])
        >>> out, weights = gatv2_attention(x, x, torch.ones(1, 1), edge_index, return_weights=True)
        >>> out.flatten(), weights.flatten()
        (tensor([0.0000, 3.7616]), tensor([0.1192, 0.8808]))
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
    """Computes scaled dot-product attention along the edges. It works like `gat_attention`.

    For each head::

        score_ji = scale · query_i · (key_j + edge_attr_ji)
        out_i    = Σ_j softmax_j(score_ji) · (value_j + edge_attr_ji)

    Args:
        query: The queries, of shape `(targets, heads, width)`.
        key: The keys, of shape `(sources, heads, width)`.
        value: The values, of shape `(sources, heads, width)`.
        graph: A `Graph`, or an `edge_index` of shape `(2, edges)`.
        edge_attr: The features of the edges, of shape `(edges, heads, width)`.
        scale: The factor of the scores. By default, it is `1 / sqrt(width)`.
        dropout: The probability of dropping each weight. Pass 0 outside training.
        return_weights: Whether to also return the attention weights.

    Returns:
        A tensor of shape `(targets, heads, width)`, and the weights if they were asked for, as in
        `gat_attention`. A target with no incoming edges gets zeros.

    Example:
        >>> ones, value = torch.ones(2, 1, 1), torch.tensor([[[2.0]], [[4.0]]])
        >>> dot_attention(ones, ones, value, torch.tensor([[0, 1], [1, 1]])).flatten()
        tensor([0., 3.])
    """
    return _attend(
        graph, "dot", (value, query, key, edge_attr, None), scale, dropout, return_weights
    )


def _attend(
    graph: Graph | Tensor,
    score: str,
    operands: Any,
    factor: Any,
    dropout: float,
    return_weights: bool,
) -> Any:
    value, query = operands[:2]
    check_rows(OPERAND_NAMES[score][0], value)
    check_rows(OPERAND_NAMES[score][1], query, value)
    plan = plan_of(graph, value, value.shape[0], query.shape[0])
    result = attend(
        plan, score, *operands, factor=factor, dropout=dropout, with_scores=return_weights
    )
    return (result.out, result.weights(plan, dropout)) if return_weights else result.out
