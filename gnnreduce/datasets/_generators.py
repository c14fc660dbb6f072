"""Seeded random graphs, drawn in time proportional to their edges."""

import math
from numbers import Integral, Real

import numpy as np
from torch_geometric.data import Data

from gnnreduce.datasets._assemble import assemble
from gnnreduce.datasets._files import memory_budget
from gnnreduce.datasets._raw import RawGraph, numbered_ids
from gnnreduce.datasets._request import Request


def _check_range(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise ValueError(f"{name} must be between {low} and {high}, got {value}")


def _number(name: str, value: float, low: float, high: float = 2**31 - 1) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    _check_range(name, value, low, high)
    return float(value)


def _integer(name: str, value: int, low: int, high: float = 2**31 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    _check_range(name, value, low, high)
    return int(value)


def _check_size(arguments: str, nodes: int, edges: int, features: int = 0) -> None:
    # A node's id is a Python string, and an edge two int64 in each direction.
    if (64 + 4 * features) * nodes + 32 * edges > memory_budget():
        raise ValueError(f"{arguments} ask for more than half of this machine's memory")


def block_model(
    num_nodes: int = 1000,
    num_classes: int = 4,
    *,
    degree: float = 10.0,
    homophily: float = 0.8,
    num_features: int = 16,
    signal: float = 1.0,
    seed: int = 0,
) -> Data:
    """Draws a labelled, undirected stochastic block model. Its equal blocks are the classes.

    Args:
        num_nodes: The number of nodes, `N`.
        num_classes: The number of blocks, from 2 to `N`.
        degree: The mean degree that is drawn. Repeated edges are merged and self-loops dropped,
            so the graph's is slightly lower. With 0 there are no edges.
        homophily: The share of the edges that stay inside a block.
        num_features: The number of features, `F`. With 0, `x` is `None`.
        signal: The distance of each class's centre from the origin. A node's features are that
            centre plus unit Gaussian noise.
        seed: Seeds the graph, the features and the split.

    Returns:
        A `Data` as from `load`, with `edge_index` `[2, E]`, `x` `[N, F]`, `y` `[N]` and the masks
        of a 60/20/20 split.

    Example:
        >>> data = block_model(100, 4, seed=1)
        >>> data.x.shape, data.y.bincount().tolist()
        (torch.Size([100, 16]), [25, 25, 25, 25])
    """
    num_nodes = _integer("num_nodes", num_nodes, 2)
    num_classes = _integer("num_classes", num_classes, 2, num_nodes)
    degree = _number("degree", degree, 0, num_nodes)
    homophily = _number("homophily", homophily, 0, 1)
    num_features = _integer("num_features", num_features, 0)
    signal = _number("signal", signal, 0)
    seed = _integer("seed", seed, 0, math.inf)
    count = round(degree * num_nodes / 2)
    _check_size("num_nodes, degree and num_features", num_nodes, count, num_features)
    rng = np.random.default_rng(seed)
    y = rng.permutation(num_nodes) % num_classes
    members, sizes = np.argsort(y, kind="stable"), np.bincount(y)
    source = rng.integers(num_nodes, size=count)
    hop = np.where(rng.random(count) < homophily, 0, rng.integers(1, num_classes, count))
    block = (y[source] + hop) % num_classes
    target = members[(np.cumsum(sizes) - sizes)[block] + rng.integers(sizes[block])]

    keep = source != target
    graph = RawGraph(numbered_ids(num_nodes), source[keep], target[keep], y=y)
    graph.class_names = [str(label) for label in range(num_classes)]
    if num_features:
        centres = rng.standard_normal((num_classes, num_features), np.float32)
        centres *= signal / np.linalg.norm(centres, axis=1, keepdims=True)
        graph.x = centres[y] + rng.standard_normal((num_nodes, num_features), np.float32)
    return assemble("block model", graph, Request(seed=seed))


def power_law(
    num_nodes: int, num_edges: int, *, exponent: float = 0.6, directed: bool = False, seed: int = 0
) -> Data:
    """Draws a graph with hubs, which has neither features nor labels.

    Args:
        num_nodes: The number of nodes.
        num_edges: How many edges to draw, which may be 0. Repeated ones are merged.
        exponent: Each end of an edge is drawn with a probability proportional to
            `rank ** -exponent`, where the nodes' ranks are shuffled. 0 gives no hubs.
        directed: Whether edges point one way. Otherwise each is listed in both directions.
        seed: Seeds the graph.

    Returns:
        A `Data` as from `load`, with `edge_index` `[2, E]`.

    Example:
        >>> data = power_law(1000, 5000, directed=True)
        >>> data.num_nodes, data.num_edges <= 5000
        (1000, True)
    """
    num_nodes = _integer("num_nodes", num_nodes, 1)
    num_edges = _integer("num_edges", num_edges, 0)
    exponent = _number("exponent", exponent, 0, 10)
    seed = _integer("seed", seed, 0, math.inf)
    if directed not in (True, False):
        raise TypeError(f"directed must be True or False, got {directed!r}")
    _check_size("num_nodes and num_edges", num_nodes, num_edges)
    rng = np.random.default_rng(seed)
    share = rng.permutation(np.arange(1.0, num_nodes + 1) ** -exponent)
    source, target = rng.choice(num_nodes, (2, num_edges), p=share / share.sum())
    graph = RawGraph(numbered_ids(num_nodes), source, target, directed=bool(directed))
    return assemble("power law", graph, Request(seed=seed))
