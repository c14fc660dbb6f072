"""Plans for graphs whose edges each have one of several types."""

from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from gnnreduce._base.memo import Memo, remember
from gnnreduce._base.modes import is_eager
from gnnreduce._base.plan import Plan
from gnnreduce._base.streams import is_capturing
from gnnreduce._core.planning.cache import note_captured
from gnnreduce._core.planning.loops import private_plan
from gnnreduce._core.planning.plans import in_range, index_plan
from gnnreduce._core.planning.sides import build_side
from gnnreduce._core.primitives.sums import counts, gather

T = TypeVar("T")


class Pairs(NamedTuple):
    """The (relation, target) pairs that have edges, by relation."""

    plan: Plan  # from the sources to the pairs
    sizes: list[int]  # pairs of each relation
    targets: Plan  # groups the pairs by their targets


class Relations:
    """A plan and its edges' types. What is derived is kept for as long as both are."""

    def __init__(self, plan: Plan, edge_type: Tensor, count: int) -> None:
        self.plan, self.count = plan, count
        is_built = plan.is_built and is_eager(edge_type)
        # A CUDA graph takes the route of traced code, on which no shape depends on the types.
        self.is_built = is_built and not is_capturing(plan.built_target.streams)
        if self.is_built:
            side = index_plan(edge_type, count, "edge_type").target
            memos = remember(plan.memo, "relations", WeakKeyDictionary)  # type: ignore[var-annotated]
            self.memo = memos.setdefault(side, Memo(plan.built_target.streams))
            self.types = side.tensor
        else:
            if is_built:
                note_captured(edge_type)
            self.types = in_range(edge_type, count, "edge_type")

    def to_typed_targets(self) -> Plan:
        """The edges, each to row `target * count + relation`."""

        def build() -> Plan:
            plan, (source, target) = self.plan, self.plan.ends()
            rows = plan.num_targets * self.count
            return private_plan(source.long(), self._typed(target), plan.num_sources, rows)

        return self._remember("targets", build)

    def from_typed_sources(self, mean: bool, dtype: torch.dtype) -> tuple[Plan, Tensor | None]:
        """The edges, each from row `source * count + relation`.

        With `mean`, also the weights that turn a sum into a sum of each relation's mean.
        """

        def build() -> tuple[Plan, Tensor | None]:
            old, (source, target) = self.plan, self.plan.ends()
            rows = old.num_sources * self.count
            plan = private_plan(self._typed(source), target.long(), rows, old.num_targets)
            if not mean:
                return plan, None
            pairs = self.pairs().plan if self.is_built else self.to_typed_targets()
            weight = gather(pairs, counts(pairs)).to(dtype).reciprocal()
            return plan, plan.fix_weight(weight) if self.is_built else weight

        return self._remember(("sources", mean, dtype), build)

    def pairs(self) -> Pairs:
        """Only for a built plan, as the sizes depend on the edges."""

        def build() -> Pairs:
            plan, (source, target) = self.plan, self.plan.ends()
            size = max(plan.num_targets, 1)
            keys, pair = torch.unique(self.types.long() * size + target, return_inverse=True)
            return Pairs(
                private_plan(source, pair, plan.num_sources, keys.shape[0]),
                torch.bincount(keys // size, minlength=self.count).tolist(),
                Plan(build_side(keys % size, plan.num_targets, keys.shape[0], "index")),
            )

        return self._remember("pairs", build)

    def _typed(self, nodes: Tensor) -> Tensor:
        return nodes.long() * self.count + self.types

    def _remember(self, key: Hashable, build: Callable[[], T]) -> T:
        return remember(self.memo, key, build) if self.is_built else build()
