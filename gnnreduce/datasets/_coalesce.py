"""From the edges as listed to distinct edges in a fixed order."""

import numpy as np

from gnnreduce._base.extension import NATIVE
from gnnreduce.datasets._raw import RawGraph


def coalesce(graph: RawGraph, directed: bool) -> tuple[np.ndarray, np.ndarray | None, int]:
    """The distinct edges, their weights, and how many rows were merged into others.

    Edges are sorted by source and target. Undirected ones come with the lower end first, and
    then once more, turned round, except for self-loops. A file that lists every edge both ways,
    with equal weights, means the same undirected graph as one that lists each edge once.
    """
    edge_index, weight, merged = NATIVE.merge_edges(
        np.ascontiguousarray(graph.source, np.int32),
        np.ascontiguousarray(graph.target, np.int32),
        None if graph.weight is None else np.ascontiguousarray(graph.weight, np.float64),
        len(graph.ids),
        bool(directed),
    )
    return edge_index.reshape(2, -1), None if graph.weight is None else weight, merged
