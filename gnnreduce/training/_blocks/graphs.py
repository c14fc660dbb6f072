"""Graphs that a layer meets a block at a time, and never whole."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from gnnreduce._base.memo import remember
from gnnreduce._base.plan import Plan
from gnnreduce._core import Loops, counts, loop_weights, segment_sum
from gnnreduce.ops import Graph


class Block(NamedTuple):
    """Some targets with their incoming edges. The targets are the first of its sources."""

    graph: Graph
    # From the tensors that a layer is given, the rows of the sources, targets and edges.
    sources: Callable[[Tensor], Tensor]
    targets: Tensor | slice
    edges: Tensor | slice
    # For each target of a sample, how many of its edges each sampled one stands for.
    boost: Tensor | None = None

    @property
    def plan(self) -> Plan:
        return self.graph._plan

    def weights_without_loops(self, weight: Tensor | None, dtype: torch.dtype) -> Tensor | None:
        """From a weight for each of this block's edges, the same with 0 on the self-loops."""
        plan = self.plan
        if remember(plan.memo, "has self-loops", lambda: bool(torch.eq(*plan.ends()).any())):
            proper = torch.ne(*plan.ends()).to(dtype)
            return proper if weight is None else proper * weight
        return weight


class Blocks:
    """Stands in for `edge_index` in a call of `run_on_blocks`."""

    # The rows that a layer is given of each tensor on the nodes, and of each on the edges.
    num_nodes: int
    num_edges: int
    device: torch.device

    @property
    def expected_rows(self) -> tuple[int, int]:
        """Those two numbers, as an error should state them."""
        return self.num_nodes, self.num_edges

    def map(self, step: Callable[[Block], Tensor]) -> Tensor:
        """The rows that `step` gives for each block's targets, end to end."""
        raise NotImplementedError

    def for_layer(self, is_single_hop: bool) -> "Blocks":
        """The blocks on which the next layer runs."""
        return self

    def targets(self, x: Tensor) -> Tensor:
        """The rows of `x` for which `map` gives a result."""
        return x

    def degrees(self, weight: Tensor | None, loop: float | None, dtype: torch.dtype) -> Tensor:
        """For each node, its weighted degree in the whole graph and the self-loop's share of it.

        With a `loop`, each node has exactly one self-loop, by the rules of `normalised`.
        """

        def step(block: Block) -> Tensor:
            plan = block.plan
            values = None if weight is None else weight[block.edges].to(dtype)
            own = torch.full((plan.num_targets,), loop is not None, dtype=dtype, device=self.device)
            if loop is not None:
                if values is not None:
                    own = loop_weights(plan, values, Loops(loop, adds=False))
                values = block.weights_without_loops(values, dtype)
            others = counts(plan) if values is None else segment_sum(plan.by_target(), values)
            return torch.stack([others + own, own], dim=1)

        return self.map(step)
