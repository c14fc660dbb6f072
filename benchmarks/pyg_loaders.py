"""PyG's NeighborLoader, on whichever pyg_lib it finds. This imports nothing of gnnreduce."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.remote import serve

NODES, EDGES, WIDTH = 1_000_000, 20_000_000, 32
CASES = {
    "homogeneous": "1,024 seeds × 15,10",
    "heterogeneous": "512 seeds × 128,64, heterogeneous",
    "temporal": "512 seeds × 128,64, heterogeneous and temporal",
}


def skewed_ids(nodes: int, count: int) -> torch.Tensor:
    """Each is drawn with probability about proportional to `rank ** -0.6`."""
    ranks = torch.rand(count, dtype=torch.float64).pow_(1 / 0.4).mul_(nodes).long()
    return torch.randperm(nodes)[ranks]


def prepare(case: str, scale: str = "1", width: str = str(WIDTH)) -> Callable[[], Any]:
    """A call that gives the next batch."""
    from torch_geometric.data import Data, HeteroData
    from torch_geometric.loader import NeighborLoader

    torch.manual_seed(0)
    nodes, edges = int(NODES * float(scale)), int(EDGES * float(scale))
    if case == "homogeneous":
        edge_index = torch.stack([skewed_ids(nodes, edges) for _ in range(2)])
        data = Data(x=torch.randn(nodes, int(width)), edge_index=edge_index)
        loader = NeighborLoader(data, [15, 10], batch_size=1024, shuffle=True)
    else:
        data, sizes = HeteroData(), {"user": nodes // 5, "item": nodes // 10, "shop": nodes // 100}
        for name, size in sizes.items():
            data[name].x = torch.randn(size, int(width))
        for name, count in ("item", edges // 4), ("shop", edges // 20):
            pairs = torch.stack([skewed_ids(sizes[end], count) for end in ("user", name)])
            times = torch.randint(1000, (count,))
            data["user", "to", name].update({"edge_index": pairs, "time": times})
            data[name, "to", "user"].update({"edge_index": pairs.flip(0), "time": times})
        options = {"input_nodes": "user", "batch_size": 512, "shuffle": True}
        if case == "temporal":
            options |= {"time_attr": "time", "input_time": torch.randint(1000, (sizes["user"],))}
        loader = NeighborLoader(data, [128, 64], **options)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    for _ in range(10):  # The first few wait for the heap to grow.
        next(batches)
    return batches.__next__


if __name__ == "__main__":
    serve(prepare)
