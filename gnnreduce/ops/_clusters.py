"""Clusters for pooling, and random walks, with torch_cluster's signatures."""

from typing import Any

import torch
from torch import Tensor

from gnnreduce._backends import CPU
from gnnreduce._base.checks import check_index, check_rows, size
from gnnreduce._base.errors import BadValueError
from gnnreduce._core.planning.plans import size_of
from gnnreduce._core.planning.sides import check_range
from gnnreduce._core.registration.opaque_operators import fake_id_of_each, opaque, unknown_size
from gnnreduce._neighbors import voxels
from gnnreduce._sampling import walking


def node_count(num_nodes: Any, **ids: Tensor) -> int:
    """`num_nodes`, which the ids are checked against; by default, one more than the largest."""
    if num_nodes is None:
        num_nodes = max(map(size_of, ids.values()))
    count = size("num_nodes", num_nodes)
    for name, some in ids.items():
        check_range(some, count, name)
    return count


def _check_edges(row: Tensor, col: Tensor) -> None:
    check_index("row", row)
    check_index("col", col, row)
    if row.dim() != 1 or row.shape != col.shape:
        raise BadValueError(
            f"row and col have shapes {tuple(row.shape)} and {tuple(col.shape)}; expected (edges,)"
        )


def _by_row(row: Tensor, nodes: int) -> tuple[Tensor, Tensor]:
    """The row pointers, and the edges in a stable order by row, on the CPU."""
    rowptr, order = CPU.group(row.cpu().contiguous(), nodes, False)
    assert order is not None
    return rowptr, order


@opaque(
    "grid_cluster(Tensor pos, Tensor size, Tensor? start=None, Tensor? end=None) -> Tensor",
    fake=fake_id_of_each,
)
def grid_cluster(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    """The number of each point's voxel, in a grid from `start` to `end`, the first axis fastest.

    By default the grid spans the points. A point outside it joins the nearest voxel.

    >>> grid_cluster(torch.tensor([[0.0, 0], [11, 9], [2, 8]]), torch.tensor([5.0, 5])).tolist()
    [0, 5, 3]
    """
    return voxels.grid_cluster(pos, size, start, end)


def _fake_graclus(row: Tensor, col: Tensor, weight: Any = None, num_nodes: Any = None) -> Tensor:
    return row.new_empty(unknown_size() if num_nodes is None else num_nodes, dtype=torch.int64)


@opaque(
    "graclus_cluster(Tensor row, Tensor col, Tensor? weight=None, SymInt? num_nodes=None)"
    " -> Tensor",
    fake=_fake_graclus,
    is_random=True,
)
def graclus_cluster(
    row: Tensor, col: Tensor, weight: Tensor | None = None, num_nodes: int | None = None
) -> Tensor:
    """Pairs nodes along edges, greedily in a random order; both get the lower of their ids.

    A node takes its heaviest edge to a free node, unless that weighs less than 0.

    >>> graclus_cluster(torch.tensor([0, 1]), torch.tensor([1, 0]), num_nodes=3).tolist()
    [0, 0, 2]
    """
    _check_edges(row, col)
    rowptr, order = _by_row(row, node_count(num_nodes, row=row, col=col))
    if weight is not None:
        check_rows("weight", weight)
        weight = weight.detach().cpu()[order] if weight.shape == row.shape else weight
    return walking.graclus_cluster(rowptr, col.cpu()[order], weight).to(row.device)


@opaque(
    "walk_edges(Tensor row, Tensor col, Tensor start, SymInt walk_length, float p, float q, "
    "bool coalesced, SymInt? num_nodes) -> (Tensor, Tensor)",
    fake=walking.fake_walks,
    is_random=True,
)
def _walk_edges(
    row: Tensor,
    col: Tensor,
    start: Tensor,
    walk_length: int,
    p: float,
    q: float,
    coalesced: bool,
    num_nodes: int | None,
) -> tuple[Tensor, Tensor]:
    _check_edges(row, col)
    check_index("start", start)
    nodes = node_count(num_nodes, row=row, col=col, start=start)
    row, col = row.cpu(), col.cpu()
    if coalesced:
        _, order = _by_row(col, nodes)
        row, col = row[order], col[order]
    rowptr, order = _by_row(row, nodes)
    visited, edges = walking.walks(rowptr, col[order], start, walk_length, p, q)
    if not coalesced:
        edges = torch.cat([order, order.new_full((1,), -1)]).to(edges)[edges]
    return visited, edges


def random_walk(
    row: Tensor,
    col: Tensor,
    start: Tensor,
    walk_length: int,
    p: float = 1.0,
    q: float = 1.0,
    coalesced: bool = True,
    num_nodes: int | None = None,
    return_edge_indices: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """A walk of `walk_length` steps from each node in `start`, along edges from `row` to `col`.

    As in node2vec, a step back weighs 1 / `p`, one to a neighbour of the node before weighs 1, and
    any other 1 / `q`. A walk stays at a node with no edge. `return_edge_indices` adds each step's
    edge, or -1 for none: its place among the edges sorted by row and column if `coalesced`, and
    else among the given ones.

    >>> random_walk(torch.tensor([0, 1]), torch.tensor([1, 2]), torch.tensor([0]), 3).tolist()
    [[0, 1, 2, 2]]
    """
    nodes, edges = _walk_edges(row, col, start, walk_length, p, q, coalesced, num_nodes)
    if return_edge_indices:
        return nodes, edges
    return nodes
