"""A small graph in three parts, and values for it that are like those of the real one.

It is made up, and not cut from the real graph: a piece of that may be too regular to show a fault,
and a process may hold none.
"""

import copy
from dataclasses import is_dataclass
from itertools import pairwise
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from gnnreduce._base.torch_private import tree_map
from gnnreduce._sampling import take_rows

NODES = 48
WHOLE = slice(0, NODES)
PARTS = [slice(*ends) for ends in pairwise((0, 9, 24, NODES))]
# The real rows that are used, in turn. Whatever groups them, such as `batch`, then spans the parts.
_DISTINCT_ROWS = 11
# The busiest source of a dense miniature then has about 500 edges.
_DENSE_FACTOR = 32
# A larger matrix is a table of embeddings, which no call changes and which is not worth a copy.
_MOST_COPIED = 1 << 24


class Outline(NamedTuple):
    """What a miniature takes from the real graph."""

    # The rows that this process is given, and those of the whole graph.
    nodes: int
    edges: int
    all_nodes: int
    all_edges: int
    # The least and the most edges into a node. A layer need not cope with other counts.
    degrees: tuple[int, int]
    device: torch.device


def degree_range(degrees: Tensor) -> tuple[int, int]:
    return (int(degrees.min()), int(degrees.max())) if len(degrees) else (0, 2)


class Miniature:
    """The edges are sorted by target, so those into a part are a slice too.

    Args:
        is_exact: Turns floating-point values into float64, where rounding hides nothing.
        holds_rows: Whether the model itself holds values for the rows of this process.
        is_dense: Gives the nodes hundreds of edges, for rules that start at some degree.
    """

    def __init__(self, real: Outline, is_exact: bool, holds_rows: bool, is_dense: bool) -> None:
        self.real, self.is_exact, self.holds_rows = real, is_exact, holds_rows
        generator = torch.Generator().manual_seed(0)
        if real.nodes == real.edges:  # Then values cannot be told apart, and need not be here.
            degrees = torch.tensor([0, 2, 1], device="cpu").repeat(NODES // 3)
        else:
            degrees = torch.arange(NODES, device="cpu") * 7 % 5
            degrees[[10, 40]] = torch.tensor([6, 13], device="cpu")
        degrees = degrees.clamp(min(real.degrees[0], 1), max(real.degrees[1], 1))
        if is_dense:
            degrees = degrees * _DENSE_FACTOR
        targets = torch.repeat_interleave(degrees)
        draws = torch.rand(len(targets), generator=generator, device="cpu")
        sources = (draws.square() * NODES).long() * 29 % NODES  # A few send most.
        sources[5] = targets[5]
        self.edge_index = torch.stack([sources, targets]).to(real.device)
        self._starts = [0, *degrees.cumsum(0).tolist()]

    def edges_into(self, nodes: slice) -> slice:
        return slice(self._starts[nodes.start], self._starts[nodes.stop])

    def arguments(self, values: Any, nodes: slice) -> Any:
        """`values`, with new rows for these nodes and their edges in place of the real ones."""

        def convert(value: Any) -> Any:
            if isinstance(value, Tensor):
                out = self._rows(value, nodes) if self._is_rows(value) else self._copy(value)
                return out.requires_grad_().clone() if value.requires_grad else out
            if isinstance(value, Data):
                fields, value = value.to_dict(), copy.copy(value)
                size = {"num_nodes": nodes.stop - nodes.start} if "num_nodes" in fields else {}
                return value.update({**self.arguments(fields, nodes), **size})
            if isinstance(value, SimpleNamespace) or (
                is_dataclass(value) and not isinstance(value, type) and hasattr(value, "__dict__")
            ):
                value = copy.copy(value)
                vars(value).update(self.arguments(vars(value), nodes))
            return value

        return tree_map(convert, values)

    def kept(self, value: Tensor, nodes: slice) -> Tensor:
        """What stands in for a tensor that the model holds."""
        if self.holds_rows and self._is_rows(value):
            return self._rows(value, nodes)
        out, real = self._copy(value), self.real
        if out.layout != torch.strided or not out.numel() or _is_large(out):
            return out
        # Equal entries would hide a lookup by node, and a weight of 0 whatever it multiplies.
        is_table = not {real.all_nodes, real.all_edges}.isdisjoint(out.shape)
        if out.is_floating_point():
            return _with_noise(out) if is_table or not out.any() else out
        if is_table and not out.is_complex():
            flat = out.reshape(-1)
            low, high = flat.min(), flat.max()
            flat[0:NODES:3], flat[1:NODES:5] = low, high
        return out

    def _is_rows(self, value: Tensor) -> bool:
        return value.dim() > 0 and len(value) in (self.real.nodes, self.real.edges)

    def _copy(self, value: Tensor) -> Tensor:
        value = value.detach()
        if _is_large(value):
            return value
        return value.to(torch.float64 if self._widens(value) else value.dtype, copy=True)

    def _widens(self, value: Tensor) -> bool:
        return self.is_exact and value.is_floating_point()

    def _rows(self, value: Tensor, nodes: slice) -> Tensor:
        is_nodes = len(value) == self.real.nodes
        count = NODES if is_nodes else self._starts[-1]
        if len(value):
            turn = torch.arange(count, device="cpu") % _DISTINCT_ROWS
            rows = take_rows(value.detach(), turn * len(value) // _DISTINCT_ROWS).to_dense()
        else:
            rows = torch.zeros(count, *value.shape[1:], dtype=value.dtype, device=value.device)
        rows = rows.double() if self._widens(rows) else rows
        rows = _with_noise(rows) if rows.is_floating_point() else rows
        rows = rows[nodes if is_nodes else self.edges_into(nodes)].clone()
        return rows if value.layout == torch.strided else rows.to_sparse(layout=value.layout)


def _is_large(value: Tensor) -> bool:
    return value.dim() > 1 and value.numel() > _MOST_COPIED


def _with_noise(values: Tensor) -> Tensor:
    """What had a root or a logarithm still has one, and a probability stays one."""
    # NumPy's, since torch's draws are constant during a trial.
    noise = torch.as_tensor(np.random.default_rng(1).random(tuple(values.shape)))
    is_share = (values >= 0) & (values <= 1)
    return values + noise.to(values) / 4 * torch.where(is_share, 0.5 - values, 1)
