"""The Python face of the neighbour sampler in csrc/sampling."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gnnreduce._backends import CPU
from gnnreduce._backends.folding import ids_of
from gnnreduce._base.checks import checked_edge_index
from gnnreduce._base.errors import BadIndexError, BadValueError
from gnnreduce._base.modes import is_differentiated, is_eager
from gnnreduce._core.plans import edge_plan
from gnnreduce._core.sides import build_side, check_bounds

EVERY_EDGE = -1


class Sample(NamedTuple):
    """A subgraph. Its rows start with the seeds, and its edges are sorted by target."""

    nodes: Tensor
    edge_index: Tensor
    edges: Tensor
    nodes_per_hop: list[int]
    edges_per_hop: list[int]


class Incoming:
    """Each node's incoming edges, on the CPU.

    Edges that are sorted by target are read where they lie, which may be in a mapped file.
    """

    def __init__(self, edge_index: Tensor, num_nodes: int) -> None:
        edge_index = checked_edge_index(edge_index).cpu()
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
        self, seeds: Tensor, fanouts: Sequence[int], replace: bool = False, seed: int = 0
    ) -> Sample:
        """Draws `fanouts[h]` incoming edges of each node that is first reached after h hops."""
        seeds = seeds.to("cpu", torch.int64).contiguous()
        graph = self.indptr.data_ptr(), self.num_nodes, ids_of(self.sources), len(self.sources)
        try:
            *arrays, nodes_per_hop, edges_per_hop = CPU.engine.sample(
                *graph, seeds.data_ptr(), len(seeds), list(fanouts), replace, seed
            )
        except IndexError as error:
            raise BadIndexError(str(error)) from None
        except ValueError as error:
            raise BadValueError(str(error)) from None
        nodes, edge_index, edges = map(torch.from_numpy, arrays)
        if self.order is not None:
            edges = CPU.gather(self.order, edges, 0).long()
        return Sample(nodes, edge_index.view(2, len(edges)), edges, nodes_per_hop, edges_per_hop)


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
