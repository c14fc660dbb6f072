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
    """Assigns each point to a voxel, which is a cell of a regular grid.

    Args:
        pos: The points, of shape `(points, dims)`.
        size: The size of a voxel along each axis, of shape `(dims,)`.
        start: The lower corner of the grid, of shape `(dims,)`. By default, it is the points'
            smallest coordinate on each axis.
        end: The upper corner. By default, it is their largest coordinate on each axis.

    Returns:
        The int64 number of each point's voxel, of shape `(points,)`. Voxels are numbered with the
        first axis changing fastest, and empty ones keep their numbers. A point outside the grid
        joins the nearest voxel.

    Example:
        >>> pos = torch.tensor([[0.0, 0.0], [11.0, 9.0], [2.0, 8.0]])
        >>> grid_cluster(pos, torch.tensor([5.0, 5.0]))
        tensor([0, 5, 3])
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
    """Pairs up neighbouring nodes, as a step in coarsening a graph.

    The nodes are visited in a random order, which follows torch's seed. Each one that has no
    partner yet is paired with a neighbour that has none either.

    Args:
        row: The node that each edge starts from, of shape `(edges,)`.
        col: The node that each edge leads to, of shape `(edges,)`.
        weight: The weights of the edges, of shape `(edges,)`. A node takes its heaviest edge to a
            free neighbour, unless that weighs less than 0.
        num_nodes: The number of nodes. By default, it is the largest id plus one.

    Returns:
        The int64 cluster of each node, of shape `(num_nodes,)`. A pair is named by the lower of its
        two ids. A node with no partner, such as one with no edges, keeps its own id.

    Example:
        >>> graclus_cluster(torch.tensor([0, 1]), torch.tensor([1, 0]), num_nodes=3)
        tensor([0, 0, 2])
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
    """Takes a random walk from each node in `start`, with node2vec's biases `p` and `q`.

    A step back to the previous node has the weight `1 / p`, a step to a neighbour of the previous
    node has the weight 1, and any other step has `1 / q`. The walks follow torch's seed.

    Args:
        row: The node that each edge starts from, of shape `(edges,)`.
        col: The node that each edge leads to, of shape `(edges,)`.
        start: The first node of each walk, of shape `(walks,)`.
        walk_length: The number of steps in each walk.
        p: The return parameter. A larger one makes a step back less likely.
        q: The in-out parameter. A larger one keeps a walk closer to where it has been.
        coalesced: Whether the returned edge ids refer to the edges sorted by row and then by
            column. If False, they refer to the edges as they were given.
        num_nodes: The number of nodes. By default, it is the largest id plus one.
        return_edge_indices: Whether to also return the edge that each step took.

    Returns:
        The visited nodes, of shape `(walks, walk_length + 1)`, and with `return_edge_indices` the
        edges, of shape `(walks, walk_length)`. A walk that reaches a node with no outgoing edge
        stays there, and the edge of such a step is -1.

    Example:
        >>> row, col = torch.tensor([0, 1]), torch.tensor([1, 2])
        >>> random_walk(row, col, torch.tensor([0]), 3, return_edge_indices=True)
        (tensor([[0, 1, 2, 2]]), tensor([[ 0,  1, -1]]))
    """
    nodes, edges = _walk_edges(row, col, start, walk_length, p, q, coalesced, num_nodes)
    if return_edge_indices:
        return nodes, edges
    return nodes
