"""Fills the parameters of a layer's `message`, `aggregate`, `update` and `edge_update`."""

import inspect
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing

from gnnreduce._base.checks import check_memory
from gnnreduce._base.errors import BadTypeError, BadValueError
from gnnreduce._fusion import gather_rows
from gnnreduce.layers._edges import (
    Adjacency,
    Size,
    find_plan,
    for_pyg,
    is_sparse,
    note_rows,
    stated_sizes,
)

# Parameters that describe the edges, and so are not looked up among the layer's own arguments.
STRUCTURE = frozenset(MessagePassing.special_args)


class Arguments:
    """One call of `propagate` or `edge_updater`: its plan, and PyG's value for each name."""

    def __init__(
        self,
        layer: Any,
        methods: tuple[str, ...],
        edge_index: Adjacency,
        size: Size,
        given: dict[str, Any],
    ) -> None:
        self.layer, self.methods, self.edge_index, self.given = layer, methods, edge_index, given
        self.reverse = layer.flow != "source_to_target"
        self.nodes: dict[str, Any] = {}  # by parameter, such as x_j: what its rows are taken from
        sizes, like = stated_sizes(edge_index, size), None
        for method in methods:
            for name in self.names(method):
                if name[-2:] in ("_i", "_j") and name not in STRUCTURE and name[:-2] in given:
                    value = self._note_nodes(name, sizes)
                    like = value if isinstance(value, Tensor) else like
        self.size = list(sizes)
        targets, sources = (sizes[0], sizes[1]) if self.reverse else (sizes[1], sizes[0])
        self.size_i = sources if targets is None else targets
        self.size_j = targets if sources is None else sources
        if "aggregate" in methods:
            sizes[0 if self.reverse else 1] = self.size_i
        self.plan, self.values = find_plan(edge_index, like, sizes, self.reverse)

    def _note_nodes(self, name: str, sizes: list[int | None]) -> Any:
        argument, value = name[:-2], self.given[name[:-2]]
        end = int(name.endswith("_i"))
        both = [value if end == 0 else None, value if end == 1 else None]
        if isinstance(value, (tuple, list)):
            if len(value) != 2:
                raise BadValueError(f"{argument} has {len(value)} items; expected a pair")
            both = list(value)
        for at, rows in enumerate(both):
            if isinstance(rows, Tensor):
                check_memory(argument, rows)
                note_rows(sizes, at ^ self.reverse, argument, rows, self.layer.node_dim)
        self.nodes[name] = both[end]
        return both[end]

    def names(self, method: str) -> list[str]:
        return list(self.layer.inspector._signature_dict[method].param_dict)

    def for_method(self, method: str, known: dict[str, Any] | None = None) -> dict[str, Any]:
        """The keyword arguments of one of the layer's methods. Those `known` are not made again."""
        known = known or {}
        names = self.names(method)
        return {name: known[name] if name in known else self.value(method, name) for name in names}

    def value(self, method: str, name: str) -> Any:
        if name in self.nodes:
            rows = self.nodes[name]
            if not isinstance(rows, Tensor):
                return rows
            side = self.plan.by_target() if name.endswith("_i") else self.plan.by_source()
            if rows.layout != torch.strided:
                return rows.index_select(self.layer.node_dim, side.target.tensor.long())
            return gather_rows(side, rows, self.layer.node_dim % rows.dim())
        if name in STRUCTURE:
            return self._structure(name)
        if self.values is not None and self.given.get(name) is None:
            if name in ("edge_weight", "edge_type"):
                return self.values
            if name == "edge_attr":
                return self.values if self.values.dim() > 1 else None
        if name in self.given:
            return self.given[name]
        default = self.layer.inspector._signature_dict[method].param_dict[name].default
        if default is inspect.Parameter.empty:
            argument = name[:-2] if name[-2:] in ("_i", "_j") else name
            raise BadTypeError(
                f"{type(self.layer).__name__}.{method} takes {name}; expected a keyword argument "
                f"{argument} in the call of propagate or edge_updater"
            )
        return default

    def _structure(self, name: str) -> Any:
        if name in ("index", "edge_index_i", "edge_index_j"):
            return self.plan.ends()[0 if name == "edge_index_j" else 1].to(torch.int64, copy=True)
        if name == "edge_index":
            return None if is_sparse(self.edge_index) else for_pyg(self.edge_index)
        if name == "adj_t":
            return self.edge_index if is_sparse(self.edge_index) else None
        if name == "size":
            return self.size
        if name == "ptr":
            return None
        return self.size_j if name == "size_j" else self.size_i
