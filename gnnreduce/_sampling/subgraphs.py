"""The Python face of csrc/sampling/subgraphs.h: induced subgraphs, ShaDow and HGT."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnreduce._base.checks import integer, size
from gnnreduce._base.extension import NATIVE
from gnnreduce._base.memory import check_fits, fits
from gnnreduce._base.torch_private import never_traced
from gnnreduce._core.planning.compressed import pointers_to_ids
from gnnreduce._sampling.arrays import UNKNOWN_COUNT, Arrays, new_seed
from gnnreduce._sampling.sampler import Kind, Relation, node_counts

# As in torch_sparse, HGT reads at most this many of a node's edges of one type.
_MOST_EDGES = 50
# A node or an edge of an ego graph is two ids, which are held twice while the graphs are joined.
_EGO_BYTES = 32
_PROBED_SEEDS = 5


class Subgraph(NamedTuple):
    """Compressed rows over some nodes, with each edge's position in the whole graph."""

    indptr: Tensor
    columns: Tensor
    positions: Tensor

    def rows(self) -> Tensor:
        return pointers_to_ids("indptr", self.indptr, len(self.columns))


def _subgraph(arrays: Any, device: Any = "cpu") -> Subgraph:
    return Subgraph(*(torch.from_numpy(each).to(device) for each in arrays))


@never_traced
def induce(indptr: Tensor, col: Tensor, rows: Tensor, columns: Tensor | None = None) -> Subgraph:
    """The edges among the nodes `rows`, or in a bipartite graph from those to `columns`."""
    arrays = Arrays()
    graph, nodes = arrays.square(indptr, col), arrays.ids("nodes", rows)
    if columns is None:
        return _subgraph(arrays.call(NATIVE.induce, graph, nodes, nodes), col.device)
    job = (*graph[:2], UNKNOWN_COUNT), nodes, arrays.ids("nodes", columns)
    return _subgraph(arrays.call(NATIVE.induce, *job), col.device)


@never_traced
def ego_graphs(
    indptr: Tensor, col: Tensor, seeds: Tensor, depth: int, fanout: int, replace: bool
) -> tuple[Subgraph, Tensor, Tensor, Tensor]:
    """ShaDow's subgraphs as one; the node in each row; each seed's first row, and its own."""
    arrays = Arrays()
    graph, ids = arrays.square(indptr, col), arrays.ids("idx", seeds)
    options = size("depth", depth), integer("num_neighbors", fanout), bool(replace), new_seed()
    most, cpu = len(seeds) * (len(indptr) + len(col)), torch.device("cpu")
    if len(seeds) > 16 * _PROBED_SEEDS and not fits(most * _EGO_BYTES, cpu):
        # The median of a few seeds' sizes, so that one hub does not refuse a batch that fits.
        probed = seeds[:: len(seeds) // _PROBED_SEEDS][:_PROBED_SEEDS]
        job = graph, arrays.ids("idx", probed), *options
        (pointers, *_), _, firsts, _ = arrays.call(NATIVE.ego_graphs, *job)
        each = int(torch.from_numpy(firsts + pointers[firsts]).diff().median())
        what = "a batch's subgraphs would have about {} nodes and edges"
        check_fits(what, each * len(seeds), _EGO_BYTES, cpu, "lower its size, depth or fan-out")
    edges, *rest = arrays.call(NATIVE.ego_graphs, graph, ids, *options)
    nodes, starts, roots = (torch.from_numpy(each).to(col.device) for each in rest)
    return _subgraph(edges, col.device), nodes, starts, roots


@never_traced
def draw_by_budget(
    kinds: Sequence[Kind], relations: Sequence[Relation], counts: Sequence[Sequence[int]], hops: int
) -> tuple[list[Tensor], list[Subgraph]]:
    """HGT's nodes of each kind, with `counts[kind][hop]` new ones at each hop, and their edges."""
    arrays, none = Arrays(), torch.empty(0, dtype=torch.int64, device="cpu")
    seeds = [
        arrays.ids("input_node" + k.label, none if k.seeds is None else k.seeds) for k in kinds
    ]
    pointers = [arrays.pointers("colptr" + each.label, each.indptr) for each in relations]
    sizes, hops = node_counts(len(kinds), relations), size("num_hops", hops)
    packed = [
        (r.source, r.target, (indptr, arrays.ids("row" + r.label, r.sources), sizes[r.source]))
        for r, indptr in zip(relations, pointers, strict=True)
    ]
    wanted = [[size("num_samples", n) for n in (*each, *[0] * hops)[:hops]] for each in counts]
    job = list(zip(sizes, seeds, strict=True)), packed, wanted, hops, _MOST_EDGES, new_seed()
    nodes, edges = arrays.call(NATIVE.sample_by_budget, *job)
    return list(map(torch.from_numpy, nodes)), list(map(_subgraph, edges))
