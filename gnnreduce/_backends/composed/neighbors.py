"""Neighbour search as torch operations on bounded blocks of distances."""

from collections.abc import Iterator

import torch
from torch import Tensor

from gnnreduce._backends.interface import Search

# A block has at most this many distances, or else those of one query.
BLOCK_DISTANCES = 2**22

# A run of queries and the points of their cloud: the first and the number of each.
_Tile = tuple[int, int, int, int]


def search_in_blocks(job: Search) -> Tensor:
    found = torch.cat([_search_block(job, tiles) for tiles in _blocks(job)], 1)
    return found.flip(0) if job.query_row else found


def _blocks(job: Search) -> Iterator[list[_Tile]]:
    """Small clouds share a block, and a large one has several."""
    ptr_x, ptr_y = job.ptr_x.tolist(), job.ptr_y.tolist()
    tiles: list[_Tile] = []
    tallest = widest = 0
    for first, end, first_query, end_query in zip(ptr_x, ptr_x[1:], ptr_y, ptr_y[1:], strict=False):
        size = end - first
        step = max(BLOCK_DISTANCES // max(size, 1), 1)
        for query in range(first_query, end_query, step):
            count = min(step, end_query - query)
            tallest, widest = max(tallest, count), max(widest, size, 1)
            if tiles and (len(tiles) + 1) * tallest * widest > BLOCK_DISTANCES:
                yield tiles
                tiles, tallest, widest = [], count, size
            tiles.append((query, count, first, size))
    yield tiles


def _search_block(job: Search, tiles: list[_Tile]) -> Tensor:
    device = job.x.device
    height, width = (max(1, *(tile[at] for tile in tiles)) for at in (1, 3))
    first_query, count, first, size = torch.tensor(tiles, device=device).T[..., None]
    rows, columns = torch.arange(height, device=device), torch.arange(width, device=device)
    queries = (first_query + rows).clamp_(max=len(job.y) - 1)
    points = (first + columns).clamp_(max=len(job.x) - 1)
    keys = job.x.new_zeros(len(tiles), height, width)
    for ours, theirs in zip(job.y.T, job.x.T, strict=True):
        step = theirs[points][:, None] - ours[queries][..., None]
        keys.addcmul_(step, step)
    if job.own is not None:
        is_own = job.own[queries][..., None] == points[:, None]
        keys.masked_fill_(is_own, -1 if job.own_first else torch.inf)
    keys.masked_fill_((rows >= count)[..., None] | (columns >= size)[:, None], torch.inf)

    is_kept = keys < job.limit
    if (most := job.most + job.own_first) < width:
        last = keys.topk(max(most, 1), largest=False).values[..., -1:]
        is_nearer, is_tied = keys < last, keys == last
        is_kept &= is_nearer | (is_tied & (is_tied.cumsum(2) + is_nearer.sum(2, True) <= most))
    tile, row, column = is_kept.nonzero().T
    found = torch.stack([queries[tile, row], points[tile, column]])
    found = found[:, keys[tile, row, column].argsort(stable=True)]
    return found[:, found[0].argsort(stable=True)]
