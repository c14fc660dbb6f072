"""The nearest points of each query, in clouds that pointers divide. These are pyg-lib's forms."""

import math
from typing import Any

import torch
from torch import Tensor

from gnnreduce._backends import backend_for
from gnnreduce._backends.interface import Search
from gnnreduce._base.checks import integer, number, size
from gnnreduce._base.errors import BadValueError
from gnnreduce._neighbors.clouds import as_points, finite_peak, host_pointers, in_range, on_sphere
from gnnreduce._neighbors.estimate import PAIR_BYTES, check_result_fits


def knn(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    k: int = 1,
    cosine: bool = False,
    num_workers: int = 1,
) -> Tensor:
    return search(x, y, ptr_x, ptr_y, checked_cap("k", k), cosine=cosine)


def radius(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    r: float = 1.0,
    max_num_neighbors: int | None = 32,
    num_workers: int = 1,
    ignore_same_index: bool = False,
) -> Tensor:
    most = checked_most(max_num_neighbors)
    return search(x, y, ptr_x, ptr_y, most, checked_radius(r), skips_own=ignore_same_index)


def nearest(
    x: Tensor, y: Tensor, ptr_x: Tensor | None = None, ptr_y: Tensor | None = None
) -> Tensor:
    rows, found = search(y, x, ptr_y, ptr_x, 1, names=("y", "x"))
    if len(rows) < len(x):
        row = int((rows == torch.arange(len(rows), device=rows.device)).sum())
        raise BadValueError(
            f"point {row} of x is in a graph with no point of y; expected one in each graph of x"
        )
    return found.clone()


def checked_cap(name: str, value: Any) -> int:
    return size(name, min(integer(name, value), 2**31))


def checked_most(value: Any) -> int:
    return 2**31 if value is None else checked_cap("max_num_neighbors", value)


def checked_radius(r: Any) -> float:
    value = number("r", r)
    if not value >= 0:
        raise BadValueError(f"r is {value}; expected a radius of 0 or more")
    return value


def squared(r: float, dtype: torch.dtype) -> float:
    """A positive radius as a limit on squared distances, which 0 is always below."""
    return max(r * r, torch.finfo(dtype).tiny) if r * r < torch.finfo(dtype).max else math.inf


def search(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None,
    ptr_y: Tensor | None,
    most: int,
    r: float = math.inf,
    *,
    cosine: bool = False,
    skips_own: bool = False,
    query_row: int = 0,
    names: tuple[str, str] = ("x", "y"),
) -> Tensor:
    """Pairs of a row of y, in `query_row`, and a row of x.

    With `skips_own`, each row of y passes over the row of x with its number.
    """
    points = as_points(names[0], x)
    queries = points if _is_same(x, y) else as_points(names[1], y, x)
    peak = finite_peak(names[0], points)
    if queries is not points:
        peak = max(peak, finite_peak(names[1], queries))
    ptr_x, ptr_y = _paired_pointers(ptr_x, ptr_y, len(points), len(queries), names)
    if not (len(points) and len(queries) and most and r):
        return points.new_empty(2, 0, dtype=torch.int64)
    if points.shape[1] != queries.shape[1]:
        raise BadValueError(
            f"{names[1]} has {queries.shape[1]} dims; expected {points.shape[1]}, as {names[0]} has"
        )

    is_one_set = queries is points and torch.equal(ptr_x, ptr_y)
    scale, sides = in_range(peak, points) if queries is points else in_range(peak, points, queries)
    if cosine and all(side.any(1).all() for side in sides):
        sides = [on_sphere(side, None) for side in sides]
    elif cosine:
        sides = [on_sphere(sides[0], 0), on_sphere(sides[-1], 1)]
    own_first = is_one_set and not skips_own
    own = torch.arange(len(queries), device=queries.device) if own_first or skips_own else None
    limit = squared(r * scale, sides[0].dtype)
    most = min(most, len(points)) - own_first
    job = Search(sides[0], sides[-1], ptr_x, ptr_y, most, limit, own, own_first, query_row)
    cause = "k" if math.isinf(r) else "r, and that it has the unit of the positions"
    check_result_fits(job, PAIR_BYTES, f"check {cause}")
    return backend_for(points.device).search(job)


def _is_same(x: Tensor, y: Any) -> bool:
    """Also true of `x.detach()`, and of two calls of `x[:, :3]`."""
    if x is y or not isinstance(y, Tensor) or y.layout != torch.strided or y.is_nested:
        return x is y
    a, b = ((t.device, t.dtype, t.data_ptr(), t.shape, t.stride()) for t in (x, y))
    return a == b


def _paired_pointers(
    ptr_x: Tensor | None, ptr_y: Tensor | None, points: int, queries: int, names: tuple[str, str]
) -> tuple[Tensor, Tensor]:
    """As many of each: a batch vector does not show the empty graphs at its end."""
    first = host_pointers(f"ptr_{names[0]}", ptr_x, points)
    if ptr_y is ptr_x and points == queries:
        return first, first
    second = host_pointers(f"ptr_{names[1]}", ptr_y, queries)
    if (ptr_x is None and len(second) > 2) or (ptr_y is None and len(first) > 2):
        divided, whole = names[::-1] if ptr_x is None else names
        raise BadValueError(
            f"{divided} is divided into graphs, and {whole} is not; expected a batch for both"
        )
    length = max(len(first), len(second))
    first, second = (torch.cat([ptr, ptr[-1].expand(length - len(ptr))]) for ptr in (first, second))
    return first, second
