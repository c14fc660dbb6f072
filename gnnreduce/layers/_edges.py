"""Turns each form of graph that a layer accepts into a plan."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import SparseTensor

from gnnreduce._base import checks
from gnnreduce._base.checks import check_row_count, check_rows, checked_edge_index
from gnnreduce._base.errors import BadTypeError, BadValueError
from gnnreduce._base.memo import remember
from gnnreduce._base.modes import is_eager
from gnnreduce._base.plan import Plan
from gnnreduce._base.torch_private import coo_entries, version_of
from gnnreduce._core import compressed_plan, edge_plan, plan_of, size_of
from gnnreduce._fusion import limits
from gnnreduce.ops import Graph

# A 2 × E index (or PyG's EdgeIndex), a Graph, or a sparse matrix with a row for each target:
# torch's or a SparseTensor.
Adjacency = Tensor | Graph
Pair = tuple[Tensor, Tensor | None]
Features = Tensor | Pair
Size = tuple[int | None, int | None] | None


class InParts(Plan):
    """Stands in for an `edge_index` that is not in memory at once, and aggregates for the layer.

    As a plan it holds only sizes. It is not built, so a layer orders its steps by their widths
    alone, and so in the same way in every process.
    """

    def normalise(self, x: Tensor, weight: Tensor | None, loop_weight: float | None) -> None:
        """From now on the edges have the weights of D^-1/2 (A + I) D^-1/2."""
        raise NotImplementedError

    def aggregated(self, x: Tensor, weight: Tensor | None) -> Tensor:
        raise NotImplementedError


def is_sparse(edge_index: Any) -> bool:
    if isinstance(edge_index, Tensor):
        return edge_index.layout != torch.strided
    return isinstance(edge_index, SparseTensor)


def fused_weights(layer: Any, edge_index: Any, values: Tensor | None) -> Tensor | None:
    """A sparse matrix's values, where PyG's layers that take no weights use them all the same."""
    return values if layer.fuse and isinstance(edge_index, Tensor) else None


def has_few_edges(ids: Any) -> bool:
    """Whether there are so few that torch's own CPU gathers and sums are faster than ours."""
    return (
        type(ids) is Tensor
        and is_eager(ids)
        and ids.is_cpu
        and ids.dtype is torch.int64
        and ids.dim() > 0
        and ids.shape[-1] < limits.FEWEST_EDGES
    )


def as_pair(x: Features) -> Pair:
    """The features of the two ends of the edges."""
    if isinstance(x, Tensor):
        checks.check_memory("x", x)
        return x, x
    if not isinstance(x, (tuple, list)) or len(x) != 2:
        raise BadTypeError(f"x is a {type(x).__name__}; expected a tensor or a pair of tensors")
    for features in x:
        if isinstance(features, Tensor):
            checks.check_memory("x", features)
        elif features is not None:
            raise BadTypeError(f"x holds a {type(features).__name__}; expected tensors or None")
    return x[0], x[1]


def node_axis(name: str, x: Tensor, node_dim: int) -> int:
    rank = x.dim()
    if not -rank <= node_dim < rank:
        raise BadValueError(
            f"{name} has shape {tuple(x.shape)}; expected its nodes along dim {node_dim}"
        )
    return node_dim % rank


def stated_sizes(edge_index: Any, size: Size) -> list[int | None]:
    """The numbers of nodes at the two ends, where the graph or the caller states them."""
    sizes: list[int | None] = [None, None]
    if isinstance(edge_index, Graph):
        sizes = [edge_index.num_sources, edge_index.num_targets]
    elif isinstance(edge_index, EdgeIndex):
        sizes = list(edge_index.sparse_size())
    elif isinstance(edge_index, Tensor) and edge_index.layout != torch.strided:
        if edge_index.dim() - edge_index.dense_dim() != 2:
            raise BadValueError(
                f"edge_index is sparse with shape {tuple(edge_index.shape)}; expected a matrix"
            )
        sizes = [edge_index.shape[1], edge_index.shape[0]]
    elif isinstance(edge_index, SparseTensor):
        sizes = [edge_index.sparse_size(1), edge_index.sparse_size(0)]
    if size is not None:
        if not isinstance(size, (tuple, list)) or len(size) != 2:
            raise BadValueError(f"size is {size!r}; expected (sources, targets)")
        for end, count in enumerate(size):
            if count is not None:
                note_size(sizes, end, checks.size("size", count), "size")
    return sizes


def note_rows(sizes: list[int | None], end: int, name: str, x: Tensor, node_dim: int) -> None:
    count = x.shape[node_dim if -x.dim() <= node_dim < x.dim() else node_axis(name, x, node_dim)]
    if sizes[end] is None:
        sizes[end] = count
    else:
        note_size(sizes, end, count, name)


def note_size(sizes: list[int | None], end: int, count: int, name: str) -> None:
    known = sizes[end]
    if known is None:
        sizes[end] = count
    elif known != count:
        raise BadValueError(
            f"{name} has {count} nodes for edge_index[{end}]; expected {known}, the number that "
            "the graph or another argument gives"
        )


def find_plan(
    edge_index: Adjacency, like: Tensor | None, sizes: Sequence[int | None], reverse: bool
) -> tuple[Plan, Tensor | None]:
    """The plan, and a sparse matrix's values. The largest id decides a size that is None."""
    if isinstance(edge_index, InParts):
        return edge_index, None
    if isinstance(edge_index, Graph):
        plan = plan_of(edge_index, like, 0, 0)
    elif is_sparse(edge_index):
        if reverse:
            raise BadValueError(
                "flow is 'target_to_source', which is not supported with a sparse edge_index; "
                "use the default flow with the transposed matrix"
            )
        device = edge_index.device if isinstance(edge_index, Tensor) else edge_index.device()
        if like is not None and device != like.device:
            raise BadValueError(f"edge_index is on {device}; expected it on {like.device}")
        return _sparse_plan(edge_index)
    else:
        edge_index = checked_edge_index(edge_index, like)
        first = size_of(edge_index[0]) if sizes[0] is None else sizes[0]
        second = size_of(edge_index[1]) if sizes[1] is None else sizes[1]
        plan = edge_plan(edge_index, first, second)
    return plan.transposed() if reverse else plan, None


def _sparse_plan(adjacency: Any) -> tuple[Plan, Tensor | None]:
    if isinstance(adjacency, SparseTensor):
        indptr, sources, values = adjacency.csr()
        return compressed_plan(indptr, sources, adjacency.sparse_size(1)), values
    rows, columns = adjacency.shape[:2]
    if adjacency.layout == torch.sparse_coo:
        if adjacency.requires_grad:  # torch differentiates only the values of a coalesced matrix.
            adjacency = adjacency.coalesce()
        indices, values = coo_entries(adjacency)
        return edge_plan(indices, rows, columns).transposed(), values
    if adjacency.layout == torch.sparse_csr:
        plan = compressed_plan(adjacency.crow_indices(), adjacency.col_indices(), columns)
    elif adjacency.layout == torch.sparse_csc:
        plan = compressed_plan(adjacency.ccol_indices(), adjacency.row_indices(), rows)
        plan = plan.transposed()
    else:
        raise BadTypeError(f"edge_index has layout {adjacency.layout}; expected COO, CSR or CSC")
    return plan, adjacency.values()


def edge_index_of(plan: Plan, reverse: bool = False) -> Tensor:
    """A new 2 × E int64 tensor of a plan's edges, in the direction that the caller gave them."""
    source, target = plan.ends()
    return torch.stack([target, source] if reverse else [source, target]).long()


def for_pyg(edge_index: Any) -> Any:
    """`edge_index` in a form that PyG's own code reads."""
    if not isinstance(edge_index, Graph):
        return edge_index
    plan, sizes = plan_of(edge_index, None, 0, 0), edge_index.num_nodes
    if plan.is_built and is_eager():
        # One tensor is given out, and so grouped once, until someone writes to it.
        memo, key = plan.memo, "as a tensor"
        edges = remember(memo, key, lambda: edge_index.edge_index)
        if version_of(edges):
            memo.pop(key, None)
            edges = edge_index.edge_index
    else:
        edges = edge_index.edge_index
    return EdgeIndex(edges, sparse_size=sizes) if isinstance(sizes, tuple) else edges


def check_edge_values(name: str, values: Any, plan: Plan) -> None:
    check_rows(name, values, plan.target.tensor)
    check_row_count(name, values, plan.num_edges, "edge")


def checked_weight(weight: Tensor | None, plan: Plan) -> Tensor | None:
    """One weight for each edge, from a vector or a column."""
    if weight is None:
        return None
    if isinstance(weight, Tensor) and weight.dtype == torch.bool:
        weight = weight.to(torch.uint8)
    check_edge_values("edge_weight", weight, plan)
    if weight.dim() == 1:
        return weight
    if weight.shape[1:].numel() != 1:
        raise BadValueError(
            f"edge_weight has shape {tuple(weight.shape)}; expected one number for each edge"
        )
    return weight.flatten()
