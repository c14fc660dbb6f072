"""Samples a graph that is given as an `edge_index`."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gnnreduce._backends import CPU
from gnnreduce._base.checks import checked_edge_index
from gnnreduce._base.modes import is_differentiated, is_eager
from gnnreduce._core.planning.plans import edge_plan
from gnnreduce._core.planning.sides import build_side, check_bounds, check_range
from gnnreduce._sampling.sampler import Kind, Relation, draw


class Sample(NamedTuple):
    """A subgraph. Its rows start with the seeds, and its edges are sorted by target."""

    nodes: Tensor
    edge_index: Tensor
    edges: Tensor
    nodes_per_hop: list[int]
    edges_per_hop: list[int]
    groups: Tensor | None = None  # if it is disjoint, the number of each row's seed


class Incoming:
    """Each node's incoming edges, on the CPU.

    Edges that are sorted by target are read where they lie, which may be in a mapped file, unless
    they have times. Those are the edges' own or their sources', and like weights are on the CPU.
    """

    order: Tensor | None
    node_time: Tensor | None = None
    edge_time: Tensor | None = None
    weight: Tensor | None = None

    def __init__(
        self,
        edge_index: Tensor,
        num_nodes: int,
        node_time: Tensor | None = None,
        edge_time: Tensor | None = None,
        weight: Tensor | None = None,
    ) -> None:
        edge_index = checked_edge_index(edge_index).cpu()
        if node_time is None and edge_time is None:
            self._group(edge_index, num_nodes)
        else:
            for ids in edge_index[1], edge_index[0]:  # before the reordering moves a bad id
                check_range(ids, num_nodes, "edge_index")
            time = edge_time if node_time is None else node_time[edge_index[0]]
            assert time is not None
            by_time = time.argsort(stable=True)
            self._group(edge_index[:, by_time], num_nodes)
            self.order = by_time if self.order is None else by_time[self.order]
        self.node_time = node_time
        self.edge_time, self.weight = (
            values if values is None or self.order is None else values[self.order]
            for values in (edge_time, weight)
        )

    def _group(self, edge_index: Tensor, num_nodes: int) -> None:
        sources, targets = edge_index.unbind()
        bounds = CPU.scan(targets, None)
        check_bounds(targets, bounds, num_nodes, "edge_index")
        self.num_nodes = num_nodes
        if bounds.is_sorted:
            check_bounds(sources, CPU.scan(sources, None), num_nodes, "edge_index")
            self.indptr, self.order = CPU.group(targets.contiguous(), num_nodes, True)
            self.sources = sources.contiguous()
        else:
            side = build_side(targets, num_nodes, len(targets), "edge_index")
            self.indptr, self.order = side.grouped()
            narrow = build_side(sources, num_nodes, len(sources), "edge_index").tensor
            self.sources = side.in_grouped_order(narrow)

    def sample(
        self,
        seeds: Tensor,
        fanouts: Sequence[int],
        replace: bool = False,
        seed: int = 0,
        disjoint: bool = False,
        seed_time: Tensor | None = None,
        strategy: str = "uniform",
    ) -> Sample:
        """See `draw`."""
        (found,), ((edge_index, edges, edges_per_hop),) = draw(
            [Kind(seeds.long(), self.node_time, seed_time)],
            [Relation(0, 0, self.indptr, self.sources, fanouts, self.edge_time, self.weight)],
            seed,
            replace=replace,
            disjoint=disjoint,
            strategy=strategy,
            names=("indptr", "edge_index", "input_nodes"),
        )
        if self.order is not None:
            edges = CPU.gather(self.order, edges, 0).long()
        groups, nodes = found.nodes if disjoint else (None, found.nodes)
        return Sample(nodes, edge_index, edges, found.per_hop, edges_per_hop, groups)


def take_rows(values: Tensor, rows: Tensor) -> Tensor:
    """`values[rows]`, dense or sparse, for rows that are known to be in range."""
    if values.layout not in (torch.strided, torch.sparse_coo):
        values = values.to_sparse_coo()
    is_plain = not values.is_sparse and is_eager(values) and not is_differentiated(values)
    if is_plain and values.is_cpu and values.dim() == 2 and values.stride(1) == 1:
        # Ours prefetches the rows, and asks for huge pages for the result.
        return CPU.gather(values.resolve_conj(), rows, 0)
    return values.index_select(0, rows.to(values.device))


def build_plan_ahead(edge_index: Tensor, num_nodes: int) -> None:
    """Leaves the plan of `edge_index` in the cache, where the operators will look for it."""
    edge_plan(edge_index, num_nodes, num_nodes).grouped_sources()
