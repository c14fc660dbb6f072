"""Refuses a search whose result cannot fit in memory, from a sample of its points."""

import math

import torch
from torch import Tensor

from gnnreduce._backends import backend_for
from gnnreduce._backends.interface import Search
from gnnreduce._base.memory import check_fits, fits

# A pair's two ids, and its place in the lists that the kernels fill first.
PAIR_BYTES = 20
# The first sample costs about a millisecond. The second is only for a suspicious one.
_FIRST_QUERIES, _SECOND_QUERIES = 64, 512
_FEWEST_POINTS, _MOST_THINNING = 2**14, 256


def check_result_fits(job: Search, pair_bytes: int, advice: str) -> None:
    queries, device = len(job.y), job.x.device
    if fits(queries * (job.most + 1) * pair_bytes, device):
        return
    each = job.ptr_x.diff().clamp(max=job.most + job.own_first)
    pairs = float((each.double() * job.ptr_y.diff()).sum())
    if fits(pairs * pair_bytes, device):
        return
    if not math.isinf(job.limit):
        if fits(8 * _estimate(job, _FIRST_QUERIES) * pair_bytes, device):
            return
        pairs = min(pairs, _estimate(job, _SECOND_QUERIES))
    check_fits("the search would find about {} pairs", pairs, pair_bytes, device, advice)


def _estimate(job: Search, queries: int) -> float:
    """The number of pairs, from a search among some of the points by some of the queries."""
    x, ptr_x = _some(job.x, job.ptr_x, max(_FEWEST_POINTS, len(job.x) // _MOST_THINNING))
    y, ptr_y = _some(job.y, job.ptr_y, queries)
    thinning = len(job.x) / len(x)
    some = Search(x, y, ptr_x, ptr_y, math.ceil(job.most / thinning), job.limit, None, False, 0)
    return backend_for(x.device).search(some).shape[1] * thinning * len(job.y) / len(y)


def _some(points: Tensor, ptr: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """One row from each of `count` equal stretches, always the same one; and their pointers."""
    if len(points) <= count:
        return points, ptr
    offsets = torch.randint(
        len(points), (count,), generator=torch.Generator().manual_seed(count), device="cpu"
    )
    rows = (torch.arange(count, device="cpu") * len(points) + offsets) // count
    return points.index_select(0, rows.to(points.device)), torch.searchsorted(rows, ptr)
