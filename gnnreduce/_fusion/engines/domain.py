"""What a program runs over."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gnnreduce._base.memo import remember
from gnnreduce._base.plan import BuiltSide, Plan
from gnnreduce._core import counts
from gnnreduce._core.planning.sides import derived_side

_MOST_IN_FLOAT32 = 2048


class Domain(NamedTuple):
    sides: Sequence[BuiltSide]
    edges: int
    device: torch.device
    dtype: torch.dtype = torch.float32

    def with_sides(self, positions: Sequence[int]) -> "Domain":
        return self._replace(sides=[self.sides[at] for at in positions])


def degrees(side: BuiltSide) -> Tensor:
    """Each node's number of edges, as a column."""
    return counts(Plan(side))[:, None]


def has_hub(side: BuiltSide) -> bool:
    """Whether a node has too many edges to be summed one by one in float32."""
    if side.longest <= _MOST_IN_FLOAT32:
        return False
    if "has hub" not in side.memo:
        side.memo["has hub"] = int(degrees(side).max()) > _MOST_IN_FLOAT32
    return bool(side.memo["has hub"])


def nodes_with_edges(side: BuiltSide) -> BuiltSide:
    """One edge for each node that has any. A NaN at another node must not reach a gradient."""

    def build() -> Plan:
        ids = counts(Plan(side)).nonzero().flatten()
        return Plan(derived_side(ids, side.size, "index", True, 1))

    return remember(side.memo, "nodes with edges", build).built_target
