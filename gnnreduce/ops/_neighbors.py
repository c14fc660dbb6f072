"""Graphs from points. The functions that torch_cluster has keep its arguments."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnreduce._backends import backend_for
from gnnreduce._base.checks import check_choice, check_rows, checked_edge_index
from gnnreduce._base.errors import BadValueError
from gnnreduce._core.registration.opaque_operators import (
    fake_id_of_each,
    fake_ids,
    opaque,
    unknown_size,
)
from gnnreduce._neighbors import farthest, search
from gnnreduce._neighbors.clouds import pointers_of
from gnnreduce._neighbors.periodic import periodic_pairs, shift_dtype
from gnnreduce.ops._clusters import node_count

_FLOWS = "target_to_source", "source_to_target"  # by the row that the queries are in
_BATCHES = "Tensor? batch_x=None, Tensor? batch_y=None"
_GRAPH = "Tensor? batch=None, bool loop=False"
_FLOW = "str flow='source_to_target'"
_REST = "int num_workers=1, SymInt? batch_size=None) -> Tensor"
_PAIRS = fake_ids(2, None)


def _pointers(name: str, points: Tensor, batch: Tensor | None, count: Any, of: str) -> Any:
    check_rows(name, points)
    return pointers_of(of, batch, points, count)


def _both(x: Tensor, y: Tensor, batch_x: Any, batch_y: Any, count: Any = None) -> tuple[Any, Any]:
    return _pointers("x", x, batch_x, count, "batch_x"), _pointers(
        "y", y, batch_y, count, "batch_y"
    )


def _graph(x: Tensor, batch: Any, count: Any, loop: bool, flow: str, **options: Any) -> Tensor:
    check_choice("flow", flow, _FLOWS)
    ptr = _pointers("x", x, batch, count, "batch")
    row = _FLOWS.index(flow)
    return search.search(x, x, ptr, ptr, skips_own=not loop, query_row=row, **options)


@opaque(f"knn(Tensor x, Tensor y, SymInt k, {_BATCHES}, bool cosine=False, {_REST}", fake=_PAIRS)
def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Finds the `k` nearest points of `x` for each point of `y`. The search is exact.

    Args:
        x: The points to search among, of shape `(points, dims)`, or `(points,)` for one dim.
        y: The query points, of shape `(queries, dims)`.
        k: The number of neighbours of each query.
        batch_x: The graph of each point of `x`, sorted. Only points of one graph are paired.
        batch_y: The graph of each point of `y`, sorted.
        cosine: Whether to use the cosine distance instead of the Euclidean one.
        num_workers: Ignored. The search uses torch's threads.
        batch_size: The number of graphs. By default, it is the largest graph id plus one.

    Returns:
        An int64 tensor of shape `(2, pairs)`, with ids in `y` in row 0 and ids in `x` in row 1. The
        pairs are sorted by query, and then nearest first. Ties go to the lower id, except that a
        point ranks itself first where `x` is `y`. If a query's graph has fewer than `k` points in
        `x`, the query gets all of them, which may be none.

    Example:
        >>> knn(torch.tensor([-1.0, 1.0, 5.0]), torch.tensor([0.0, 4.0]), 2)
        tensor([[0, 0, 1, 1],
                [0, 1, 2, 1]])
    """
    return search.knn(x, y, *_both(x, y, batch_x, batch_y, batch_size), k, cosine)


@opaque(f"knn_graph(Tensor x, SymInt k, {_GRAPH}, {_FLOW}, bool cosine=False, {_REST}", fake=_PAIRS)
def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Builds the graph in which each point has an edge from each of its `k` nearest neighbours.

    Args:
        x: The points, of shape `(points, dims)`.
        k: The number of neighbours of each point.
        batch: The graph of each point, sorted. No edge joins two graphs.
        loop: Whether a point counts as its own neighbour.
        flow: With `"source_to_target"`, the neighbours are in row 0 of the result. With
            `"target_to_source"`, they are in row 1.
        cosine: Whether to use the cosine distance instead of the Euclidean one.
        num_workers: Ignored. The search uses torch's threads.
        batch_size: The number of graphs. By default, it is the largest graph id plus one.

    Returns:
        An int64 `edge_index` of shape `(2, edges)`, in the order that `knn` describes. A point has
        fewer than `k` edges, or none, if its graph is too small.

    Example:
        >>> knn_graph(torch.tensor([0.0, 1.0, 3.0]), 1)
        tensor([[1, 0, 1],
                [0, 1, 2]])
    """
    return _graph(x, batch, batch_size, loop, flow, most=search.checked_cap("k", k), cosine=cosine)


@opaque(
    f"radius(Tensor x, Tensor y, float r, {_BATCHES}, SymInt? max_num_neighbors=None, "
    "int num_workers=1, SymInt? batch_size=None, bool ignore_same_index=False) -> Tensor",
    fake=_PAIRS,
)
def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int | None = None,
    num_workers: int = 1,
    batch_size: int | None = None,
    ignore_same_index: bool = False,
) -> Tensor:
    """Finds the points of `x` that are nearer than `r` to each point of `y`.

    Args:
        x: The points to search among, of shape `(points, dims)`.
        y: The query points, of shape `(queries, dims)`.
        r: The radius. A point at exactly this distance is left out.
        batch_x: The graph of each point of `x`, sorted. Only points of one graph are paired.
        batch_y: The graph of each point of `y`, sorted.
        max_num_neighbors: If given, each query keeps only this many of its nearest neighbours.
            Unlike in torch_cluster, there is no limit by default.
        num_workers: Ignored. The search uses torch's threads.
        batch_size: The number of graphs. By default, it is the largest graph id plus one.
        ignore_same_index: Whether to leave out the pairs whose two ids are equal.

    Returns:
        An int64 tensor of shape `(2, pairs)`, with ids in `y` in row 0 and ids in `x` in row 1, in
        the order that `knn` describes. A query with no neighbours is in no pair.

    Example:
        >>> radius(torch.tensor([0.0, 1.0, 3.0]), torch.tensor([0.75, 9.0]), 1.0)
        tensor([[0, 0],
                [1, 0]])
    """
    pointers = _both(x, y, batch_x, batch_y, batch_size)
    return search.radius(x, y, *pointers, r, max_num_neighbors, 1, ignore_same_index)


@opaque(
    f"radius_graph(Tensor x, float r, {_GRAPH}, SymInt? max_num_neighbors=None, {_FLOW}, {_REST}",
    fake=_PAIRS,
)
def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int | None = None,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Builds the graph in which each point has an edge from every point that is nearer than `r`.

    Args:
        x: The points, of shape `(points, dims)`.
        r: The radius. A point at exactly this distance is left out.
        batch: The graph of each point, sorted. No edge joins two graphs.
        loop: Whether a point counts as its own neighbour.
        max_num_neighbors: If given, each point keeps only this many of its nearest neighbours.
            Unlike in torch_cluster, there is no limit by default.
        flow: With `"source_to_target"`, the neighbours are in row 0 of the result. With
            `"target_to_source"`, they are in row 1.
        num_workers: Ignored. The search uses torch's threads.
        batch_size: The number of graphs. By default, it is the largest graph id plus one.

    Returns:
        An int64 `edge_index` of shape `(2, edges)`, in the order that `knn` describes. A point with
        no neighbours has no edges.

    Example:
        >>> radius_graph(torch.tensor([0.0, 1.0, 3.0]), 1.5)
        tensor([[1, 0],
                [0, 1]])
    """
    most = search.checked_most(max_num_neighbors)
    return _graph(x, batch, batch_size, loop, flow, most=most, r=search.checked_radius(r))


@opaque(f"nearest(Tensor x, Tensor y, {_BATCHES}) -> Tensor", fake=fake_id_of_each)
def nearest(
    x: Tensor, y: Tensor, batch_x: Tensor | None = None, batch_y: Tensor | None = None
) -> Tensor:
    """Finds the nearest point of `y` for each point of `x`.

    Here `x` holds the queries, which is the other way round from `knn`.

    Args:
        x: The query points, of shape `(queries, dims)`.
        y: The points to search among, of shape `(points, dims)`.
        batch_x: The graph of each point of `x`, sorted. Only points of one graph are paired.
        batch_y: The graph of each point of `y`, sorted.

    Returns:
        The int64 ids in `y`, of shape `(queries,)`. Ties go to the lower id. A query whose graph
        has no points in `y` raises a `ValueError`.

    Example:
        >>> nearest(torch.tensor([0.0, 4.0, 6.0]), torch.tensor([5.0, 1.0]))
        tensor([1, 0, 0])
    """
    return search.nearest(x, y, *_both(x, y, batch_x, batch_y))


@opaque(
    *(
        f"fps.{ratio}_{ptr.strip('[]')}(Tensor src, Tensor? batch=None, {ratio}? ratio=None, "
        f"bool random_start=True, SymInt? batch_size=None, {ptr}? ptr=None) -> Tensor"
        for ratio in ("Tensor", "float")
        for ptr in ("Tensor", "int[]")
    ),
    fake=fake_ids(None),
    is_random=True,
)
def fps(
    src: Tensor,
    batch: Tensor | None = None,
    ratio: Tensor | float | None = None,
    random_start: bool = True,
    batch_size: int | None = None,
    ptr: Tensor | Sequence[int] | None = None,
) -> Tensor:
    """Picks well-spread points from each graph, by farthest point sampling.

    After the first, each pick is the point that is farthest from all the earlier picks. Ties go to
    the lower id, and no point is picked twice.

    Args:
        src: The points, of shape `(points, dims)`.
        batch: The graph of each point, sorted.
        ratio: The fraction of each graph's points to pick, above 0 and at most 1. The count is
            rounded up. It is 0.5 by default, and may be a tensor with a value for each graph.
        random_start: Whether each graph starts from a random point, instead of its first one.
        batch_size: The number of graphs. By default, it is the largest graph id plus one.
        ptr: The boundaries of the graphs, of shape `(graphs + 1,)`, in place of `batch`.

    Returns:
        The int64 ids of the points, graph by graph and in the order in which they were picked. An
        empty graph adds none.

    Example:
        >>> fps(torch.tensor([0.0, 1.0, 5.0, 9.0]), ratio=0.75, random_start=False)
        tensor([0, 3, 2])
    """
    if ptr is None:
        ptr = _pointers("src", src, batch, batch_size, "batch")
    given = torch.tensor(ptr, device="cpu") if isinstance(ptr, Sequence) else ptr
    return farthest.fps(src, given, 0.5 if ratio is None else ratio, random_start)


def _fake_periodic(pos: Tensor, r: float, cell: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    edges = unknown_size()
    shifts = pos.new_empty(edges, cell.shape[-1], dtype=shift_dtype(pos, cell))
    return pos.new_empty(2, edges, dtype=torch.int64), shifts


@opaque(
    *(
        f"periodic_radius_graph.{name}(Tensor pos, float r, Tensor cell, {pbc}, "
        "Tensor? batch=None) -> (Tensor, Tensor)"
        for name, pbc in (("each", "Tensor pbc"), ("all", "bool pbc=True"), ("axes", "bool[] pbc"))
    ),
    fake=_fake_periodic,
)
def periodic_radius_graph(
    pos: Tensor,
    r: float,
    cell: Tensor,
    pbc: bool | Sequence[bool] | Tensor = True,
    batch: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Builds the radius graph of atoms in a cell that repeats, such as that of a crystal.

    Each atom gets an edge from every periodic image of an atom, itself included, that is nearer
    than `r`. The vector from an edge's target to that image is
    `pos[source] + shifts @ cell - pos[target]`.

    Args:
        pos: The atoms, of shape `(atoms, 3)`. They may lie outside their cell.
        r: The cutoff radius, which may be larger than the cell.
        cell: The lattice vectors as rows, of shape `(3, 3)`. For a cell for each graph, it is
            `(graphs, 3, 3)` or `(graphs * 3, 3)`.
        pbc: Whether the axes repeat. It is one flag, one for each axis, or a tensor of shape
            `(graphs, 3)`.
        batch: The graph of each atom, sorted.

    Returns:
        The int64 `edge_index` of shape `(2, edges)`, and `shifts` of shape `(edges, 3)`, which are
        whole numbers in the dtype of `cell`. The edges are sorted by target, and then nearest
        first. An atom with no neighbours has no edges.

    Example:
        One atom in a cubic cell has six of its own images as neighbours.

        >>> edge_index, shifts = periodic_radius_graph(torch.zeros(1, 3), 1.1, torch.eye(3))
        >>> edge_index.shape, shifts[0].tolist()
        (torch.Size([2, 6]), [-1.0, 0.0, 0.0])
    """
    return periodic_pairs(pos, r, cell, pbc, batch)


def _fake_triplets(edge_index: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    incoming = edge_index.new_empty(unknown_size(), dtype=torch.int64)
    return incoming, torch.empty_like(incoming)


@opaque(
    "triplets(Tensor edge_index, SymInt? num_nodes=None, Tensor? shifts=None) -> (Tensor, Tensor)",
    fake=_fake_triplets,
)
def triplets(
    edge_index: Tensor, num_nodes: int | None = None, shifts: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Lists the paths k → j → i of two edges, from which a model computes the angle at j.

    A path that goes straight back is left out. That is one where k is i and, in a periodic graph,
    the shifts of the two edges cancel.

    Args:
        edge_index: The edges, of shape `(2, edges)`.
        num_nodes: The number of nodes. By default, it is the largest id plus one.
        shifts: The shifts from `periodic_radius_graph`, of shape `(edges, 3)`.

    Returns:
        Two int64 tensors of shape `(paths,)`, with the ids of the incoming edges k → j and of the
        outgoing edges j → i. They are sorted by outgoing edge, and then by incoming edge. Both are
        empty if there is no such path.

    Example:
        >>> triplets(torch.tensor([[0, 1, 1], [1, 0, 2]]))  # only 0 → 1 → 2
        (tensor([0]), tensor([2]))
    """
    edge_index = checked_edge_index(edge_index)
    if shifts is not None:
        check_rows("shifts", shifts, edge_index)
        if shifts.dim() != 2 or len(shifts) != edge_index.shape[1]:
            raise BadValueError(
                f"shifts has shape {tuple(shifts.shape)}; expected a row for each of "
                f"{edge_index.shape[1]} edges"
            )
    nodes = node_count(num_nodes, edge_index=edge_index)
    return backend_for(edge_index.device).triplets(edge_index.long().contiguous(), nodes, shifts)
