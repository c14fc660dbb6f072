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


def _attend(
    graph: Graph | Tensor, score: str, operands: Any, factor: Any, dropout: float, weighed: bool
) -> Any:
    value, query = operands[:2]
    check_rows(OPERAND_NAMES[score][0], value)
    check_rows(OPERAND_NAMES[score][1], query, value)
    plan = plan_of(graph, value, value.shape[0], query.shape[0])
    result = attend(plan, score, *operands, factor=factor, dropout=dropout, with_scores=weighed)
    return (result.out, result.weights(plan, dropout)) if weighed else result.out
