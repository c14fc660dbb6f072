"""Measures how many edges a second the neighbour sampler and its loader give.

python benchmarks/sampling.py [--threads 2] [--nodes N] [--edges N]
"""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
from torch_geometric.data import Data

from gnnreduce._sampling.incoming import Incoming
from gnnreduce.datasets import NeighborLoader

BATCH_SIZE = 1024
FANOUT = [15, 10]
BATCHES = 100
WIDTH = 100


def skewed_graph(nodes: int, edges: int) -> Data:
    """Both ends of each edge are drawn with probability about proportional to `rank ** -0.6`."""
    ranks = torch.rand(2, edges, dtype=torch.float64).pow_(1 / 0.4).mul_(nodes).long()
    edge_index = torch.randperm(nodes)[ranks]
    return Data(x=torch.randn(nodes, WIDTH), edge_index=edge_index, y=torch.randint(9, (nodes,)))


def report(name: str, draw: Callable[[int], torch.Tensor]) -> None:
    rates, edges = [], 0
    for batch in range(BATCHES):
        start = time.perf_counter()
        count = draw(batch).shape[1]
        rates.append(count / (time.perf_counter() - start) / 1e6)
        edges += count
    low, median, high = statistics.quantiles(rates, n=4)
    print(f"| {name} | {edges // BATCHES:,} | {median:.1f} | {low:.1f} to {high:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--nodes", type=int, default=2_000_000)
    parser.add_argument("--edges", type=int, default=50_000_000)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    data = skewed_graph(args.nodes, args.edges)
    seeds = torch.randint(args.nodes, (BATCHES, BATCH_SIZE))

    print("| what | edges a batch | million edges a second | quartiles |\n|---|---|---|---|")
    incoming = Incoming(data.edge_index, args.nodes)
    report("sampler", lambda i: incoming.sample(seeds[i], FANOUT, False, i).edge_index)
    report("with replacement", lambda i: incoming.sample(seeds[i], FANOUT, True, i).edge_index)
    batches = iter(NeighborLoader(data, FANOUT, input_nodes=seeds.view(-1), batch_size=BATCH_SIZE))
    report(f"loader, with {WIDTH} features and the plan", lambda _: next(batches).edge_index)


if __name__ == "__main__":
    main()
