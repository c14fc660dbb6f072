"""Pooling that keeps each graph's highest-scoring nodes, and the edges between them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.nn.pool.connect import FilterEdges
from torch_geometric.nn.pool.select import SelectTopK

from gnnreduce._base.checks import check_row_count, check_rows, check_tensor
from gnnreduce._base.errors import BadValueError
from gnnreduce._base.plan import Plan
from gnnreduce._base.tensors import accumulator, along
from gnnreduce._base.torch_private import has_hooks
from gnnreduce._core import counts, gather, index_plan, reduce_one, softmax
from gnnreduce.layers._aggregation import by_index
from gnnreduce.layers._conv.sage import GraphConv
from gnnreduce.layers._edges import (
    Adjacency,
    find_plan,
    for_pyg,
    note_size,
    stated_sizes,
)
from gnnreduce.layers._passing.message_passing import MessagePassing
from gnnreduce.layers._scripting import as_pyg_module_for_script

# x, edge_index, edge_attr and batch of the smaller graphs, and the kept nodes' old ids and scores.
Pooled = tuple[Tensor, Tensor, Tensor | None, Tensor, Tensor, Tensor]

# PyG's margin below a graph's best score, within which a node is kept whatever `min_score` is.
_MARGIN = 1e-7
_ALL_NODES = 1 - 2.0**-53


class TopKPooling(pyg.TopKPooling):
    """Shrinks each graph to its highest-scoring nodes and the edges between them.

    With a learned vector p::

        score_i = tanh(x_i · p / ‖p‖)
        out_i   = score_i x_i,    for each node that is kept

    An empty graph stays empty. Unlike in PyG, the earlier of two nodes with equal scores is always
    the one kept, and a `ratio` of 1.0 keeps every node.

    Args:
        in_channels: The width of the features.
        ratio: As a float up to 1.0, the fraction of each graph's nodes to keep, rounded up. As an
            int, the number of nodes to keep.
        min_score: If given, it replaces `ratio`. The scores are then a softmax over each graph, and
            the nodes that score above this value are kept, as is each graph's best.
        multiplier: A factor for the features of the kept nodes.
        nonlinearity: The function to use in place of tanh, or its name.

    Example:
        >>> x, edge_index = torch.ones(4, 2), torch.tensor([[0, 1, 2], [1, 0, 3]])
        >>> x, edge_index, _, batch, kept, scores = TopKPooling(2, ratio=0.5)(x, edge_index)
        >>> kept.tolist(), edge_index.tolist()
        ([0, 1], [[0, 1], [1, 0]])

    References:
        - Paper: Gao and Ji (2019), https://arxiv.org/abs/1905.05178
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.pool.TopKPooling.html
    """

    def forward(
        self,
        x: Tensor,
        edge_index: Adjacency,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        attn: Tensor | None = None,
    ) -> Pooled:
        """Applies the layer.

        Args:
            x: The node features, of shape `(nodes, in_channels)`.
            edge_index: The edges, as a `(2, edges)` tensor, a `Graph` or a sparse matrix.
            edge_attr: The edge features, with a row for each edge.
            batch: The graph of each node, of shape `(nodes,)`. By default, there is one graph.
            attn: The features to compute the scores from, in place of `x`.

        Returns:
            A tuple `(x, edge_index, edge_attr, batch, kept, scores)`. The first four describe the
            smaller graphs, whose nodes are numbered from 0. `kept` holds the old id of each of
            their nodes, and `scores` its score.
        """
        if _is_customised(_with_whole_ratio(self)):
            return super().forward(x, for_pyg(edge_index), edge_attr, batch, attn)
        return _pool(self, x, edge_index, edge_attr, batch, x if attn is None else attn)

    def __prepare_scriptable__(self) -> Any:
        return as_pyg_module_for_script(_with_whole_ratio(self))


class SAGPooling(pyg.SAGPooling):
    """Shrinks each graph as `TopKPooling` does, with scores that come from a graph convolution.

    With a convolution that has one output channel::

        score_i = tanh(GNN(x, edge_index)_i)
        out_i   = score_i x_i,    for each node that is kept

    An empty graph stays empty. Ties and `ratio` differ from PyG's as in `TopKPooling`. Also, a new
    layer always keeps the nodes for which the convolution is highest, whereas PyG's keeps the
    lowest for half of all seeds.

    Args:
        in_channels: The width of the features.
        ratio: The fraction or the number of nodes to keep, as in `TopKPooling`.
        GNN: The class of the convolution, which is built as `GNN(in_channels, 1, **kwargs)`.
        min_score: If given, it replaces `ratio`. The scores are then a softmax over each graph, and
            the nodes that score above this value are kept, as is each graph's best.
        multiplier: A factor for the features of the kept nodes.
        nonlinearity: The function to use in place of tanh, or its name.
        **kwargs: Further arguments of `GNN`.

    Example:
        >>> x, edge_index = torch.randn(4, 2), torch.tensor([[0, 1, 2], [1, 0, 3]])
        >>> x, edge_index, _, batch, kept, scores = SAGPooling(2, ratio=3)(x, edge_index)
        >>> x.shape, batch.tolist()
        (torch.Size([3, 2]), [0, 0, 0])

    References:
        - Paper: Lee et al. (2019), https://arxiv.org/abs/1904.08082
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.pool.SAGPooling.html
    """

    def __init__(
        self,
        in_channels: int,
        ratio: float | int = 0.5,
        GNN: Any = GraphConv,
        min_score: float | None = None,
        multiplier: float = 1.0,
        nonlinearity: str | Callable[[Tensor], Tensor] = "tanh",
        **kwargs: Any,
    ) -> None:
        super().__init__(in_channels, ratio, GNN, min_score, multiplier, nonlinearity, **kwargs)

    def forward(
        self,
        x: Tensor,
        edge_index: Adjacency,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        attn: Tensor | None = None,
    ) -> Pooled:
        """Applies the layer.

        Args:
            x: The node features, of shape `(nodes, in_channels)`.
            edge_index: The edges, as a `(2, edges)` tensor, a `Graph` or a sparse matrix.
            edge_attr: The edge features, with a row for each edge.
            batch: The graph of each node, of shape `(nodes,)`. By default, there is one graph.
            attn: The features to compute the scores from, in place of `x`.

        Returns:
            A tuple `(x, edge_index, edge_attr, batch, kept, scores)`, as from `TopKPooling`.
        """
        if _is_customised(_with_whole_ratio(self)):
            return super().forward(x, for_pyg(edge_index), edge_attr, batch, attn)
        attn = x if attn is None else attn
        check_rows("x" if attn is x else "attn", attn)
        graph = edge_index if isinstance(self.gnn, MessagePassing) else for_pyg(edge_index)
        attn = self.gnn(attn.unsqueeze(1) if attn.dim() == 1 else attn, graph)
        return _pool(self, x, edge_index, edge_attr, batch, attn)

    def reset_parameters(self) -> None:
        """Initialises the parameters again, so that the highest scores are the ones kept."""
        super().reset_parameters()
        # Only this weight's sign counts, and so it cannot be learned. A negative one would keep the
        # nodes with the lowest scores.
        if type(self.select) is SelectTopK:
            self.select.weight.data.abs_()

    def __prepare_scriptable__(self) -> Any:
        return as_pyg_module_for_script(_with_whole_ratio(self))


def _with_whole_ratio(layer: Any) -> Any:
    """`layer`, with a ratio of 1.0 in a form that PyG's code too takes for a share of the nodes."""
    ratio = getattr(layer.select, "ratio", None)
    if isinstance(ratio, float) and ratio == 1:
        layer.select.ratio = _ALL_NODES
    return layer


def _is_customised(layer: Any) -> bool:
    """Whether the layer's two stages must be called, as they are not PyG's or have hooks."""
    select, connect = layer.select, layer.connect
    is_standard = type(select) is SelectTopK and type(connect) is FilterEdges
    return not is_standard or has_hooks(select) or has_hooks(connect)


def _pool(
    layer: Any,
    x: Tensor,
    edge_index: Adjacency,
    edge_attr: Tensor | None,
    batch: Tensor | None,
    attn: Tensor,
) -> Pooled:
    check_rows("x", x)
    check_rows("attn", attn, x)
    nodes, select = x.shape[0], layer.select
    check_row_count("attn", attn, nodes, "node")
    sizes = stated_sizes(edge_index, None)
    for end in 0, 1:
        note_size(sizes, end, nodes, "x")
    plan = find_plan(edge_index, x, sizes, False)[0]
    if batch is None:
        batch = torch.zeros(nodes, dtype=torch.int64, device=x.device)
        graphs = index_plan(batch, 1)
    else:
        graphs = by_index("batch", x, batch, None, 0).plan

    attn = attn.unsqueeze(1) if attn.dim() == 1 else attn
    if attn.dim() != 2 or (
        select.in_channels != 1 and attn.shape[1] not in (1, select.in_channels)
    ):
        raise BadValueError(
            f"{'x' if attn is x else 'attn'} has shape {tuple(attn.shape)}; expected "
            f"(nodes, {select.in_channels})"
        )
    # Not a matrix product, which may round equal rows differently and so reorder their tie.
    scores = (attn * select.weight).sum(-1)
    if select.min_score is None:
        scores = select.act(scores / select.weight.norm(p=2, dim=-1))
        kept = _best(scores.detach(), graphs, select.ratio)
    else:
        scores = softmax(graphs, scores)
        kept = _above(scores.detach(), graphs, select.min_score)

    pick = index_plan(kept, nodes)
    scores = gather(pick, scores)
    factor = scores if layer.multiplier == 1 else scores * layer.multiplier
    x = gather(pick, x) * along(factor, x.dim(), 0)
    return x, *_subgraph(plan, edge_attr, kept), gather(pick, batch).long(), kept, scores


def _best(scores: Tensor, graphs: Plan, ratio: float) -> Tensor:
    """The kept nodes, graph by graph and best first."""
    sizes = counts(graphs)
    if ratio >= 1:
        quota = torch.full_like(sizes, int(ratio))
    else:
        quota = (float(ratio) * sizes.to(accumulator(scores.dtype))).ceil().long()
    order = scores.argsort(descending=True, stable=True)
    owner, regrouped = graphs.target.tensor[order].sort(stable=True)
    stops = sizes.cumsum(0) - sizes + quota
    is_kept = torch.arange(scores.shape[0], device=scores.device) < stops[owner]
    return order[regrouped[is_kept]]


def _above(scores: Tensor, graphs: Plan, least: float) -> Tensor:
    floor = (reduce_one(graphs, scores, 0, "max") - _MARGIN).clamp(max=least)
    return (scores > gather(graphs, floor)).nonzero().squeeze(1)


def _subgraph(plan: Plan, edge_attr: Tensor | None, kept: Tensor) -> tuple[Tensor, Tensor | None]:
    new_id = kept.new_full((plan.num_targets,), -1)
    new_id[kept] = torch.arange(kept.shape[0], device=kept.device)
    source, target = gather(plan.by_source(), new_id), gather(plan, new_id)
    edges = ((source >= 0) & (target >= 0)).nonzero().squeeze(1)
    if edge_attr is not None:
        check_tensor("edge_attr", edge_attr, kept)  # Of any dtype, as it is only picked from.
        check_row_count("edge_attr", edge_attr, plan.num_edges, "edge")
        edge_attr = gather(index_plan(edges, plan.num_edges), edge_attr)
    return torch.stack([source[edges], target[edges]]), edge_attr
