"""Refuses a search whose result cannot fit in memory, from a sample of its queries."""

import math

import torch

from gnnreduce._backends import backend_for
from gnnreduce._backends.interface import Search
from gnnreduce._base.memory import check_fits, fits

# A pair's two ids, and its place in the lists that the kernels fill first.
PAIR_BYTES = 20
# The first sample costs a few percent of a large search. The second is only for a suspicious one.
_FIRST_QUERIES, _MOST_QUERIES, _MOST_SAMPLED_PAIRS = 16, 1024, 2**22


def check_result_fits(job: Search, pair_bytes: int, advice: str) -> None:
    queries, device = len(job.y), job.x.device
    if fits(queries * (job.most + 1) * pair_bytes, device):
        return
    each = job.ptr_x.diff().clamp(max=job.most + job.own_first)
    pairs = float((each.double() * job.ptr_y.diff()).sum())
    if fits(pairs * pair_bytes, device):
        return
    if not math.isinf(job.limit):
        pairs = _estimate(job, _FIRST_QUERIES)
        if fits(8 * pairs * pair_bytes, device):
            return
        affordable = int(_MOST_SAMPLED_PAIRS * queries / pairs)
        pairs = _estimate(job, max(min(affordable, _MOST_QUERIES), 2 * _FIRST_QUERIES))
    check_fits("the search would find about {} pairs", pairs, pair_bytes, device, advice)


def _estimate(job: Search, count: int) -> float:
    """The queries are evenly spaced, so the verdict is always the same."""
    queries = len(job.y)
    rows = ((torch.arange(count, device="cpu") * 2 + 1) * queries // (2 * count)).unique()
    some = job._replace(
        y=job.y[rows.to(job.y.device)],
        ptr_y=torch.searchsorted(rows, job.ptr_y),
        own=None,
        own_first=False,
    )
    return backend_for(job.x.device).search(some).shape[1] / len(rows) * queries
