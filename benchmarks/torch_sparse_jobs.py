"""Jobs for whichever torch_sparse it finds. This imports nothing of gnnreduce."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from benchmarks.graphs import GENERATED, power_law
from benchmarks.remote import serve

WIDTH = 64
PRODUCTS = "sum", "mean", "max", "sum of ones", "mean of ones", "max of ones"
STEPS = "from_edge_index", "to_symmetric", "set_diag", "t", "rows", "columns", "square"
BATCHES = "GraphSAINT", "ShaDow", "HGT", "sample_adj"
JOBS = *PRODUCTS, *STEPS, *BATCHES


def prepare(job: str, graph: str, scale: str = "1", in_torch: bool = False) -> Callable[[], Any]:
    """With `in_torch`, a product takes torch's CSR tensor."""
    from torch_sparse import SparseTensor

    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    nodes, edges = (round(count * float(scale)) for count in GENERATED[graph])
    index = power_law(nodes, edges).index
    if job == "square":  # Hubs would give it far more entries than the graph has nodes or edges.
        index = torch.randint(nodes, (2, min(edges, 10 * nodes)))
    build = partial(SparseTensor.from_edge_index, index, torch.rand(index.shape[1]), (nodes, nodes))
    if job in BATCHES:
        return _batches(job, index, nodes)
    adj, ids = build().coalesce(), torch.randperm(nodes)[: nodes // 4]
    if job.endswith("of ones"):
        adj = adj.set_value(None)
    if in_torch:
        adj = adj.to_torch_sparse_csr_tensor()
    if job in PRODUCTS:
        x, grad = torch.randn(nodes, WIDTH, requires_grad=True), torch.randn(nodes, WIDTH)
        product = partial(adj.matmul, x, reduce := job.split()[0])
        if in_torch:
            options = {"sum": (), "mean": ("mean",), "max": ("amax",)}[reduce]
            product = partial(torch.sparse.mm, adj, x, *options)
        return lambda: torch.autograd.grad(product(), x, grad)
    # Both libraries are asked for the same arrays, and a transpose finds nothing cached.
    return {
        "from_edge_index": lambda: build().csr(),
        "to_symmetric": lambda: adj.to_symmetric().csr(),
        "set_diag": lambda: adj.set_diag().csr(),
        "t": lambda: adj.clear_cache_().t().csr(),
        "rows": lambda: adj[ids].csr(),
        "columns": lambda: adj[:, ids].csr(),
        "square": lambda: adj @ adj if in_torch else (adj @ adj).csr(),
    }[job]


def _batches(job: str, index: torch.Tensor, nodes: int) -> Callable[[], Any]:
    """A call that gives the next batch of PyG's loader, with 16 features for each node."""
    from torch_geometric import loader
    from torch_geometric.data import Data, HeteroData
    from torch_geometric.utils import to_undirected

    data = Data(x=torch.randn(nodes, 16), edge_index=to_undirected(index, num_nodes=nodes))
    if job == "GraphSAINT":
        source = loader.GraphSAINTRandomWalkSampler(data, 2000, 2, num_steps=100)
    elif job == "ShaDow":
        source = loader.ShaDowKHopSampler(data, 2, 5, batch_size=256, shuffle=True)
    elif job == "sample_adj":
        source = loader.NeighborSampler(data.edge_index, [15, 10], batch_size=1024, shuffle=True)
    else:
        kinds = HeteroData()
        kinds["paper"].x, kinds["author"].x = data.x, data.x
        kinds["paper", "cites", "paper"].edge_index = data.edge_index
        kinds["author", "writes", "paper"].edge_index = index
        kinds["paper", "by", "author"].edge_index = index.flip(0)
        source = loader.HGTLoader(kinds, [512] * 4, "paper", batch_size=128, shuffle=True)
    return itertools.chain.from_iterable(itertools.repeat(source)).__next__


if __name__ == "__main__":
    serve(prepare)
