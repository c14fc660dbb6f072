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
    """For each point of `y`, its `k` nearest in `x`: a row of ids in `y` above one of ids in `x`.

    The nearest comes first, and ties go to the lower id. Where `x` is `y`, a point ranks itself
    first. Sorted batch vectors keep graphs apart. `num_workers` is ignored: torch's threads work.

    >>> knn(torch.tensor([-1.0, 1.0, 5.0]), torch.tensor([0.0, 4.0]), 2).tolist()
    [[0, 0, 1, 1], [0, 1, 2, 1]]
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
    """An edge to each point from its `k` nearest, ranked as by `knn`.

    >>> knn_graph(torch.tensor([0.0, 1.0, 3.0]), 1).tolist()
    [[1, 0, 1], [0, 1, 2]]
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
    """As `knn`, for all points that are nearer than `r`, or the `max_num_neighbors` nearest.

    With `ignore_same_index`, each point of `y` passes over the point of `x` that has its id.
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
    """As `knn_graph`, for all points that are nearer than `r`, or the `max_num_neighbors` nearest.

    >>> radius_graph(torch.tensor([0.0, 1.0, 3.0]), 1.5).tolist()
    [[1, 0], [0, 1]]
    """
    most = search.checked_most(max_num_neighbors)
    return _graph(x, batch, batch_size, loop, flow, most=most, r=search.checked_radius(r))


@opaque(f"nearest(Tensor x, Tensor y, {_BATCHES}) -> Tensor", fake=fake_id_of_each)
def nearest(
    x: Tensor, y: Tensor, batch_x: Tensor | None = None, batch_y: Tensor | None = None
) -> Tensor:
    """For each point of `x`, the id of the nearest in `y`."""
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
    """Farthest-point sampling: a share `ratio` of each graph's ids, rounded up; by default, half.

    After the first, each is the point farthest from those before it, or the lowest such id.
    `ratio` may have a value for each graph, and `ptr` may take the place of `batch`.

    >>> fps(torch.tensor([0.0, 1.0, 5.0, 9.0]), ratio=0.75, random_start=False).tolist()
    [0, 3, 2]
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
    """An edge to each atom from every image of an atom that is nearer than `r`, and its shift.

    An edge's vector is `pos[source] + shifts @ cell - pos[target]`, so the shifts, which are whole
    numbers, have the dtype of `cell`. Edges are sorted by target, and then nearest first.

    Args:
        pos: The atoms, which may lie outside their cell.
        cell: The lattice vectors as rows: one matrix, or one for each graph.
        pbc: Whether the axes repeat: one flag, one for each axis, or those for each graph.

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
    """The ids of the incoming and the outgoing edge of each path k → j → i that does not go back.

    A path goes back if k is i and, in a periodic graph, the two edges' `shifts` cancel. Paths are
    sorted by outgoing edge, and then by incoming edge.

    >>> triplets(torch.tensor([[0, 1, 1], [1, 0, 2]]))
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
