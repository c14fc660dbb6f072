"""torch_sparse's samplers, on ours. They draw on the CPU, wherever the graph is."""

from typing import Any

import torch
from torch import Tensor

from gnnreduce._base.checks import size
from gnnreduce._base.errors import BadValueError
from gnnreduce._base.memory import check_fits
from gnnreduce._core import sort_entries
from gnnreduce._sampling import (
    EVERY_EDGE,
    Kind,
    Relation,
    draw,
    draw_by_budget,
    ego_graphs,
    induce,
    new_seed,
    walks,
)
from gnnreduce.compat._stand_ins import pyg_samplers
from gnnreduce.compat._stand_ins.torch_sparse import entries
from gnnreduce.compat._stand_ins.torch_sparse.patterns import derived
from gnnreduce.compat._stand_ins.torch_sparse.storage import SparseStorage
from gnnreduce.ops._script import scriptable

Tensors = dict[str, Tensor]
Four = tuple[Tensor, Tensor, Tensor, Tensor]


@scriptable("sparse_walk(Tensor rowptr, Tensor col, Tensor start, int walk_length) -> Tensor")
def random_walk(rowptr: Tensor, col: Tensor, start: Tensor, walk_length: int) -> Tensor:
    return walks(rowptr, col, start, walk_length)[0]


@scriptable(
    "sparse_sample_adj(Tensor rowptr, Tensor col, Tensor idx, int num_neighbors, bool replace)"
    " -> (Tensor, Tensor, Tensor, Tensor)"
)
def one_hop(rowptr: Tensor, col: Tensor, idx: Tensor, num_neighbors: int, replace: bool) -> Four:
    """The rows of `idx` over the nodes that they reach; those nodes; the edges' positions."""
    relation = Relation(0, 0, rowptr, col, [max(int(num_neighbors), EVERY_EDGE)])
    names = "rowptr", "col", "subset"
    (found,), (edges,) = draw([Kind(idx)], [relation], new_seed(), replace=replace, names=names)
    source, target = edges.edge_index
    row, source, order = sort_entries(target, source, (len(idx), len(found.nodes)))
    positions = edges.positions if order is None else entries.take(edges.positions, order)
    out = entries.to_pointers(row, len(idx)), source, found.nodes, positions
    return tuple(each.to(col.device) for each in out)  # type: ignore[return-value]


@scriptable("sparse_induce(Tensor rowptr, Tensor col, Tensor nodes) -> (Tensor, Tensor, Tensor)")
def induced(rowptr: Tensor, col: Tensor, nodes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    indptr, columns, positions = induce(rowptr, col, nodes)
    return indptr, columns, positions


@scriptable("sparse_sample(Tensor rowptr, Tensor col, Tensor ids, int count) -> Tensor")
def _columns_of(rowptr: Tensor, col: Tensor, ids: Tensor, count: int) -> Tensor:
    count = size("num_neighbors", count)
    check_fits("the sample would have {} columns", len(ids) * count, 32, col.device)
    return random_walk(rowptr, col, ids.repeat_interleave(count), 1)[:, 1].reshape(len(ids), count)


def _square_pointers(src: SparseStorage) -> Tensor:
    """The samplers number rows and columns alike, so each column needs a row."""
    rowptr, missing = src.rowptr(), src.sparse_size(1) - src.sparse_size(0)
    return torch.cat([rowptr, rowptr[-1:].expand(missing)]) if missing > 0 else rowptr


def sample(src: SparseStorage, num_neighbors: int, subset: Tensor | None) -> Tensor:
    """Columns of each row, drawn with replacement. An empty row gives its own number."""
    rows, col = src.sparse_size(0), src.col()
    ids = torch.arange(rows, device=col.device)
    if subset is not None:
        ids = entries.ids_below("subset", subset, rows, col)
    return _columns_of(_square_pointers(src), col, ids, num_neighbors)


def sample_adj(
    src: SparseStorage, subset: Tensor, num_neighbors: int, replace: bool
) -> tuple[SparseStorage, Tensor]:
    subset = entries.ids_below("subset", subset, src.sparse_size(0), src.col())
    rowptr, col, nodes, positions = one_hop(
        _square_pointers(src), src.col(), subset, num_neighbors, replace
    )
    value = entries.take_values(src.value(), positions)
    return derived(None, rowptr, col, value, (subset.numel(), nodes.numel())), nodes


def saint_subgraph(src: SparseStorage, node_idx: Tensor) -> tuple[SparseStorage, Tensor]:
    rowptr, col, positions = induced(_square_pointers(src), src.col(), node_idx)
    value = entries.take_values(src.value(), positions)
    return derived(None, rowptr, col, value, (node_idx.numel(), node_idx.numel())), positions


def _saint_subgraph(idx: Tensor, rowptr: Tensor, row: Tensor, col: Tensor) -> Any:
    graph = induce(rowptr, col, idx)
    return graph.rows(), graph.columns, graph.positions


def _ego_k_hop(*arguments: Any) -> tuple[Tensor, ...]:
    (rowptr, col, positions), nodes, starts, roots = ego_graphs(*arguments)
    return rowptr, col, nodes, positions, starts, roots


def _neighbor_sample(
    colptr: Tensor, row: Tensor, seeds: Tensor, fanouts: list[int], replace: bool, directed: bool
) -> Any:
    options: Any = {"csc": True, "replace": replace, "directed": directed}
    source, target, nodes, positions, *_ = pyg_samplers.neighbor_sample(
        colptr, row, seeds, fanouts, **options
    )
    return nodes, source, target, positions


def _hetero_neighbor_sample(*arguments: Any) -> Any:
    *graph, fanouts, hops, replace, directed = arguments
    fanouts = {key: each[:hops] for key, each in fanouts.items()}
    source, target, nodes, positions, *_ = pyg_samplers.by_joined_keys(
        *graph, fanouts, None, None, None, None, True, replace, directed
    )
    return nodes, source, target, positions


def _hgt_sample(
    colptr: Tensors, row: Tensors, seeds: Tensors, counts: dict[str, list[int]], hops: int
) -> tuple[Tensors, ...]:
    names, relations = list(counts), []
    for key, indptr in colptr.items():
        sources = [name for name in names if key.startswith(name + "__")]
        targets = [name for name in names if key.endswith("__" + name)]
        if not (sources and targets and key in row):
            raise BadValueError(
                f"the edge type {key} needs an entry in row, and its node types in num_samples"
            )
        ends = (names.index(max(some, key=len)) for some in (sources, targets))
        relations.append(Relation._make([*ends, indptr, row[key], [], None, None, f"[{key!r}]"]))
    if missing := seeds.keys() - counts.keys():
        raise BadValueError(f"num_samples has no entry for the node type {min(missing)}")
    kinds = [Kind(seeds.get(name), label=f"[{name!r}]") for name in names]
    nodes, graphs = draw_by_budget(kinds, relations, list(counts.values()), hops)
    parts = [(each.columns, each.rows(), each.positions) for each in graphs]
    edges = ({key: part[at] for key, part in zip(colptr, parts, strict=True)} for at in range(3))
    return dict(zip(names, nodes, strict=True)), *edges


def _relabel_one_hop(
    rowptr: Tensor, col: Tensor, value: Tensor | None, idx: Tensor, bipartite: bool
) -> Any:
    relation = Relation(0, 0, rowptr, col, [EVERY_EDGE])
    (found,), (edges,) = draw([Kind(idx)], [relation], 0, names=("rowptr", "col", "idx"))
    source, target = edges.edge_index.to(col.device)
    indptr = entries.to_pointers(target, len(idx if bipartite else found.nodes))
    value = entries.take_values(value, edges.positions.to(col.device))
    return indptr, source, value, found.nodes.to(col.device)


_TENSORS, _COUNTS = "Dict(str, Tensor)", "Dict(str, int[])"
_CSR = "Tensor rowptr, Tensor col"


def _times(kind: str, count: int) -> str:
    return f"({', '.join([kind] * count)})"


# The schemas in `torch.ops.torch_sparse`.
OPERATORS: dict[str, Any] = {
    f"random_walk({_CSR}, Tensor start, int walk_length) -> Tensor": random_walk,
    f"sample_adj({_CSR}, Tensor idx, int num_neighbors, bool replace) -> "
    + _times("Tensor", 4): one_hop,
    "saint_subgraph(Tensor idx, Tensor rowptr, Tensor row, Tensor col) -> "
    + _times("Tensor", 3): _saint_subgraph,
    f"relabel_one_hop({_CSR}, Tensor? value, Tensor idx, bool bipartite) -> "
    "(Tensor, Tensor, Tensor?, Tensor)": _relabel_one_hop,
    f"ego_k_hop_sample_adj({_CSR}, Tensor idx, int depth, int num_neighbors, bool replace) -> "
    + _times("Tensor", 6): _ego_k_hop,
    "neighbor_sample(Tensor colptr, Tensor row, Tensor input_node, int[] num_neighbors, "
    "bool replace, bool directed) -> " + _times("Tensor", 4): _neighbor_sample,
    f"hetero_neighbor_sample(str[] node_types, (str, str, str)[] edge_types, {_TENSORS} colptr, "
    f"{_TENSORS} row, {_TENSORS} input_node, {_COUNTS} num_neighbors, int num_hops, bool replace, "
    "bool directed) -> " + _times(_TENSORS, 4): _hetero_neighbor_sample,
    f"hgt_sample({_TENSORS} colptr, {_TENSORS} row, {_TENSORS} input_node, {_COUNTS} num_samples, "
    "int num_hops) -> " + _times(_TENSORS, 4): _hgt_sample,
}
