"""Paths of two edges, for angles."""

import torch
from torch import Tensor

from gnnreduce._backends.sorting import group_by_sorting


def paths_of_two(edge_index: Tensor, nodes: int, shifts: Tensor | None) -> tuple[Tensor, Tensor]:
    source, target = edge_index.long().contiguous()
    indptr, order = group_by_sorting(target, nodes, False)
    assert order is not None
    first = indptr[source]
    counts = indptr[source + 1] - first
    outgoing = torch.repeat_interleave(counts)
    places = (first + counts - counts.cumsum(0)).index_select(0, outgoing)
    places += torch.arange(len(places), device=places.device)
    is_back = source[order].index_select(0, places) == target.index_select(0, outgoing)
    if shifts is not None:
        back = is_back.nonzero()[:, 0]
        is_back[back] = (shifts[order[places[back]]] == -shifts[outgoing[back]]).all(1)
    kept = is_back.logical_not_().nonzero()[:, 0]
    return order.index_select(0, places.index_select(0, kept)), outgoing.index_select(0, kept)
