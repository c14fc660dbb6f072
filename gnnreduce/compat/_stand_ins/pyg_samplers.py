"""pyg-lib's two samplers, on ours. PyG reads the names of `neighbor_sample`'s arguments."""

from typing import Any

import torch
from torch import Tensor

from gnnreduce._base.errors import BadValueError
from gnnreduce._core import define_opaque, unknown_size
from gnnreduce._sampling import DrawnEdges, DrawnNodes, Kind, Relation, draw, induce, new_seed

EdgeType = tuple[str, str, str]
Tensors = dict[Any, Tensor]

_OPTIONS = (
    "bool csc=False, bool replace=False, bool directed=True, bool disjoint=False, "
    "str temporal_strategy='uniform', bool return_edge_id=True"
)
_OPTIONAL = "node_time", "edge_time", "seed_time", "edge_weight"


def neighbor_sample(
    rowptr: Tensor,
    col: Tensor,
    seed: Tensor,
    num_neighbors: list[int],
    node_time: Tensor | None = None,
    edge_time: Tensor | None = None,
    seed_time: Tensor | None = None,
    edge_weight: Tensor | None = None,
    csc: bool = False,
    replace: bool = False,
    directed: bool = True,
    disjoint: bool = False,
    temporal_strategy: str = "uniform",
    return_edge_id: bool = True,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None, list[int], list[int]]:
    """The drawn edges' two ends, the nodes, the edges' positions, and the counts for each hop."""
    kind = Kind(seed, node_time, seed_time)
    relation = Relation(0, 0, rowptr, col, num_neighbors, edge_time, edge_weight)
    (nodes,), (edges,) = _draw([kind], [relation], replace, directed, disjoint, temporal_strategy)
    first, second, positions = _edges(edges, csc, seed.dtype)
    found = _nodes(nodes, seed.dtype), positions if return_edge_id else None
    return first, second, *found, nodes.per_hop, edges.per_hop


def hetero_neighbor_sample(
    rowptr_dict: dict[EdgeType, Tensor],
    col_dict: dict[EdgeType, Tensor],
    seed_dict: dict[str, Tensor],
    num_neighbors_dict: dict[EdgeType, list[int]],
    node_time_dict: Tensors | None = None,
    edge_time_dict: Tensors | None = None,
    seed_time_dict: Tensors | None = None,
    edge_weight_dict: Tensors | None = None,
    csc: bool = False,
    replace: bool = False,
    directed: bool = True,
    disjoint: bool = False,
    temporal_strategy: str = "uniform",
    return_edge_id: bool = True,
) -> tuple[Any, ...]:
    """As `neighbor_sample`, with a dict by node type or edge type for each array."""
    # Seeds are numbered in the order of their dict.
    names = list(dict.fromkeys([*seed_dict, *(end for key in rowptr_dict for end in key[::2])]))
    of_nodes = seed_dict, node_time_dict or {}, seed_time_dict or {}
    kinds = [Kind._make([*(each.get(name) for each in of_nodes), f"[{name!r}]"]) for name in names]
    relations = []
    for key, rowptr in rowptr_dict.items():
        if key not in col_dict or key not in num_neighbors_dict:
            raise BadValueError(f"col or num_neighbors has no entry for the edge type {key}")
        ends = [names.index(name) for name in key[:: 2 if csc else -2]]
        values = [(each or {}).get(key) for each in (edge_time_dict, edge_weight_dict)]
        edges = rowptr, col_dict[key], num_neighbors_dict[key]
        relations.append(Relation._make([*ends, *edges, *values, f"[{'__'.join(key)!r}]"]))
    nodes, drawn = _draw(kinds, relations, replace, directed, disjoint, temporal_strategy)

    dtype = next((seed.dtype for seed in seed_dict.values()), torch.int64)
    parts = [_edges(edges, csc, dtype) for edges in drawn]
    first, second, positions = (
        {key: part[at] for key, part in zip(rowptr_dict, parts, strict=True)} for at in range(3)
    )
    return (
        first,
        second,
        {name: _nodes(some, dtype) for name, some in zip(names, nodes, strict=True)},
        positions if return_edge_id else None,
        {name: some.per_hop for name, some in zip(names, nodes, strict=True)},
        {key: some.per_hop for key, some in zip(rowptr_dict, drawn, strict=True)},
    )


def _draw(
    kinds: list[Kind],
    relations: list[Relation],
    replace: bool,
    directed: bool,
    disjoint: bool,
    strategy: str,
) -> tuple[list[DrawnNodes], list[DrawnEdges]]:
    """Unless `directed`, the edges are all those between the drawn nodes."""
    if disjoint and not directed:
        raise BadValueError("disjoint is True and directed is False; expected only one of the two")
    options: Any = {"replace": replace, "disjoint": disjoint, "strategy": strategy}
    nodes, edges = draw(kinds, relations, new_seed(), **options)
    for at, each in enumerate([] if directed else relations):
        ends = nodes[each.target].nodes, nodes[each.source].nodes
        graph = induce(each.indptr, each.sources.cpu(), *ends)
        edge_index = torch.stack([graph.columns, graph.rows()])
        edges[at] = DrawnEdges(edge_index, graph.positions, edges[at].per_hop)
    return nodes, edges


def _nodes(drawn: DrawnNodes, dtype: torch.dtype) -> Tensor:
    return drawn.nodes.to(dtype).t()  # PyG transposes it back, which then copies nothing.


def _edges(drawn: DrawnEdges, csc: bool, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    # An operator's results may not share a storage. Through NumPy, each row gets one, with no copy.
    reached, expanded = map(torch.from_numpy, drawn.edge_index.to(dtype).numpy())
    ends = (reached, expanded) if csc else (expanded, reached)
    return *ends, drawn.positions.to(dtype)


def by_joined_keys(node_types: list[str], edge_types: list[EdgeType], *arguments: Any) -> Any:
    """The operator, whose keys for edge types are `source__relation__target`."""
    types = {"__".join(key): tuple(key) for key in edge_types}
    if missing := types.keys() - arguments[0].keys():
        raise BadValueError(f"rowptr has no entry for the edge type {min(missing)}")
    given = list(arguments)
    for at in 0, 1, 3, 5, 7:
        if at < len(given) and given[at] is not None:
            given[at] = {types[key]: given[at][key] for key in types if key in given[at]}
    none = next(iter(given[2].values()), torch.empty(0, dtype=torch.int64))[:0]
    given[2] = given[2] | {name: none for name in node_types if name not in given[2]}
    out = list(hetero_neighbor_sample(*given))
    for at in 0, 1, 3, 5:
        out[at] = out[at] and {"__".join(key): value for key, value in out[at].items()}
    return tuple(out)


def _fake_sample(rowptr: Tensor, col: Tensor, seed: Tensor, fanouts: Any, *rest: Any) -> Any:
    is_disjoint, has_positions = len(rest) > 7 and rest[7], len(rest) < 10 or rest[9]
    edges, nodes = unknown_size(), unknown_size()
    return (
        seed.new_empty(edges),
        seed.new_empty(edges),
        seed.new_empty(2, nodes).T if is_disjoint else seed.new_empty(nodes),
        seed.new_empty(edges) if has_positions else None,
        [seed.shape[0], *(unknown_size() for _ in fanouts)],
        [unknown_size() for _ in fanouts],
    )


def define_operators(library: torch.library.Library) -> None:
    optional = ", ".join(f"Tensor? {name}=None" for name in _OPTIONAL)
    schema = (
        f"neighbor_sample(Tensor rowptr, Tensor col, Tensor seed, int[] num_neighbors, {optional}, "
        f"{_OPTIONS}) -> (Tensor, Tensor, Tensor, Tensor?, SymInt[], SymInt[])"
    )
    define_opaque(library, schema, neighbor_sample, _fake_sample, True)
    tensors, counts = "Dict(str, Tensor)", "Dict(str, int[])"
    optional = ", ".join(f"{tensors}? {name}_dict=None" for name in _OPTIONAL)
    name = library.define(
        f"hetero_neighbor_sample(str[] node_types, (str, str, str)[] edge_types, "
        f"{tensors} rowptr_dict, {tensors} col_dict, {tensors} seed_dict, "
        f"{counts} num_neighbors_dict, {optional}, {_OPTIONS}) -> "
        f"({tensors}, {tensors}, {tensors}, {tensors}?, {counts}, {counts})"
    )
    # torch does not look for tensors inside a dict, so it cannot choose by device, or trace this.
    library.impl(name, by_joined_keys, "CompositeExplicitAutograd")
