"""What the rows of an edge list say about their direction, where the file does not."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from gnnreduce.datasets._raw import RawGraph
from gnnreduce.datasets._request import Request, counted

_SAMPLED_ROWS = 1 << 18


def is_lopsided(graph: RawGraph) -> bool:
    """Whether some nodes mostly send and others mostly receive, as no tossed coin would have it.

    A list without a cycle says nothing: that is how a library writes an undirected graph, with the
    ends of each edge in some order of the nodes.
    """
    step = 1 + len(graph.source) // _SAMPLED_ROWS
    source, target = graph.source[::step], graph.target[::step]
    if (source <= target).all() or (source >= target).all():
        return False
    # Repeated rows are not separate tosses.
    keys = np.sort(source.astype(np.int64) << 32 | target)
    source, target = np.divmod(keys[np.diff(keys, prepend=-1) > 0], 1 << 32)
    sent, received = (np.bincount(end, minlength=len(graph.ids)) for end in (source, target))
    degree, surplus = sent + received, sent - received
    # With fair coins, the square of a node's surplus has the mean d and the variance 2d(d - 1).
    excess, variance = surplus @ surplus - degree.sum(), 2 * (degree @ degree - degree.sum())
    if excess <= 5 * np.sqrt(variance):
        return False
    arcs = _matrix(graph, np.ones(len(graph.source), bool))
    return connected_components(arcs, connection="strong", return_labels=False) < len(graph.ids)


def _matrix(graph: RawGraph, values: np.ndarray) -> sp.csr_matrix:
    return sp.csr_matrix((values, (graph.source, graph.target)), (len(graph.ids),) * 2)


def is_directed(graph: RawGraph, request: Request) -> bool:
    """As the user or the file says, or else if two nodes rate each other differently.

    The weights of an undirected edge are added up, and 10 one way and -10 back are not 0.
    """
    if request.directed is not None:
        return request.directed
    if graph.directed or graph.weight is None or graph.order == "arbitrary":
        return graph.directed
    if request.is_older_than(3) or not (graph.has_ratings or (graph.weight < 0).any()):
        return False
    matrix = _matrix(graph, graph.weight)
    differing = (matrix != matrix.T).multiply((matrix != 0).multiply(matrix.T != 0))
    if pairs := differing.count_nonzero() // 2:
        request.notes.append(
            f"the weights are {'ratings' if graph.has_ratings else 'signed'}, and differ between "
            f"the two directions of {counted(pairs, 'pair')} of nodes, so the graph is read as "
            "with --directed (see --undirected)"
        )
    return bool(pairs)
