"""The graphs that the benchmarks run on."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

# Nodes and edges, like Cora, ogbn-arxiv and a social graph.
GENERATED = {"tiny": (2708, 10_556), "sparse": (169_343, 1_200_000), "dense": (20_000, 1_500_000)}
REAL = {
    "facebook": "csv/facebook_edges.csv",
    "github": "csv/git_edges.csv",
    "proteins": "tu/PROTEINS",
}
NAMES = (*GENERATED, *REAL, "star")


class Edges(NamedTuple):
    index: Tensor
    nodes: int


class Missing(Exception):
    """A peer or a data file that is not here."""


@cache
def make(name: str, data: Path, scale: float = 1) -> Edges:
    """A graph by name. `scale` multiplies the nodes and edges of one that is generated."""
    if name in GENERATED:
        return power_law(*(round(count * scale) for count in GENERATED[name]))
    if name == "star":
        leaves = round(1_000_000 * scale)
        index = torch.stack([torch.arange(1, leaves + 1), torch.zeros(leaves, dtype=torch.int64)])
        return Edges(index, leaves + 1)
    from torch_geometric.data import Batch

    loaded = load(data / REAL[name])
    graph = Batch.from_data_list(list(loaded)[:128]) if name == "proteins" else loaded
    return Edges(graph.edge_index, graph.num_nodes)


def load(path: Path, name: str | None = None):
    from gnnreduce import datasets

    if not path.exists():
        raise Missing(f"{path} is absent")
    return datasets.load(name, root=path) if name else datasets.load(path)


def power_law(nodes: int, edges: int) -> Edges:
    """Both ends drawn with probability proportional to rank^-0.6, ids shuffled, edges unsorted."""
    generator = torch.Generator().manual_seed(0)
    shares = torch.arange(1, nodes + 1, dtype=torch.float64).pow(-0.6).cumsum(0)
    draws = torch.rand(2, edges, dtype=torch.float64, generator=generator) * shares[-1]
    ranks = torch.searchsorted(shares, draws).clamp(max=nodes - 1)
    return Edges(torch.randperm(nodes, generator=generator)[ranks], nodes)


def small_graphs(count: int) -> list:
    """Labelled graphs of 10 to 70 nodes, each a chain with as many chords, in both directions."""
    from torch_geometric.data import Data
    from torch_geometric.utils import to_undirected

    generator, graphs = torch.Generator().manual_seed(0), []
    for at, nodes in enumerate(torch.randint(10, 71, (count,), generator=generator).tolist()):
        chain = torch.arange(nodes).unfold(0, 2, 1).t()
        edges = torch.cat([chain, torch.randint(nodes, chain.shape, generator=generator)], 1)
        x = torch.randn(nodes, 3, generator=generator)
        graphs.append(Data(x, to_undirected(edges), y=torch.tensor([at % 2])))
    return graphs
