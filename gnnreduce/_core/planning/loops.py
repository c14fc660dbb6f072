"""The plan of a graph in which each node has exactly one self-loop."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnreduce._base.memo import remember
from gnnreduce._base.modes import is_eager
from gnnreduce._base.plan import BuiltSide, Plan
from gnnreduce._base.streams import WARM_UP, refuse_capture
from gnnreduce._core.planning.plans import edge_plan, index_plan
from gnnreduce._core.planning.sides import build_edges, derived_side
from gnnreduce._core.primitives.sums import gather
from gnnreduce._core.registration.primitive import build_plan, define_operator, unbuilt_plan
from gnnreduce._core.registration.standard import call_operator

# A plan with sources as an operator's first arguments.
ENDS_SCHEMA = "Tensor target, Tensor source, SymInt num_targets, SymInt num_sources"


class Looped(NamedTuple):
    """The edges that were not loops, in their order, and then the loops in node order."""

    plan: Plan
    kept: Plan | None  # Picks those edges from the old ones. None if that is all of them.

    def without_old_loops(self, values: Tensor) -> Tensor:
        return values if self.kept is None else gather(self.kept, values)


def flat_ends(plan: Plan) -> tuple[Tensor, Tensor, int, int]:
    """A plan in the form of `ENDS_SCHEMA`."""
    source, target = plan.ends()
    return target, source, plan.num_targets, plan.num_sources


def built_from_ends(target: Tensor, source: Tensor, num_targets: int, num_sources: int) -> Plan:
    return build_plan(unbuilt_plan(target, source, num_targets, num_sources, "edge_index"), target)


def private_plan(source: Tensor, target: Tensor, num_sources: int, num_targets: int) -> Plan:
    """The plan of derived edges. It stays out of the cache, as its memo is how it is found."""
    if not is_eager(source, target):
        return edge_plan(torch.stack([source, target]), num_sources, num_targets)
    return build_edges(source, target, num_sources, num_targets)


def with_self_loops(plan: Plan, count: int) -> Looped:
    """`plan` without its own loops, and with one on each of the first `count` nodes."""
    if plan.is_built and is_eager():
        return _remembered(plan, count)
    target, source, kept = call_operator("self_loops", *flat_ends(plan), count)
    return Looped(
        unbuilt_plan(target, source, plan.num_targets, plan.num_sources, "edge_index"),
        unbuilt_plan(kept, None, plan.num_edges, kept.shape[0], "index"),
    )


def by_target_without_loops(looped: Plan, edges: int) -> Plan:
    """Groups the first `edges` edges of a `Looped.plan`, which are no loops, by their targets."""
    ids = looped.target.tensor[:edges]
    if not (looped.is_built and is_eager()):
        return index_plan(ids, looped.num_targets, "edge_index")
    side = looped.built_target
    facts = side.size, edges, side.role, False, side.backend, side.longest
    return remember(side.memo, "without loops", lambda: Plan(BuiltSide(ids, *facts)))


def _remembered(plan: Plan, count: int) -> Looped:
    return remember(plan.memo, ("self-loops", count), lambda: _build(plan, count))


def _build(plan: Plan, count: int) -> Looped:
    source, target = plan.ends()
    ids, kept = _proper_edges(plan), None
    if ids is not None:
        kept = Plan(derived_side(ids, plan.num_edges, "index", True, 1))
        source, target = gather(kept, source), gather(kept, target)
    nodes = torch.arange(count, dtype=target.dtype, device=target.device)

    def looped(old: BuiltSide, ids: Tensor) -> BuiltSide:
        return derived_side(torch.cat([ids, nodes]), old.size, "edge_index", False, old.longest + 1)

    sides = looped(plan.built_target, target), looped(plan.transposed().built_target, source)
    return Looped(Plan(*sides), kept)


def _proper_edges(plan: Plan) -> Tensor | None:
    """The edges that are not loops, or None if that is all of them."""
    loops = plan.memo.get("loops")
    if loops == 0:
        return None
    is_proper = torch.ne(*plan.ends())
    if loops is not None:
        return is_proper.nonzero_static(size=plan.num_edges - loops).view(-1)
    refuse_capture(plan.built_target.streams, "adding self-loops to a raw edge_index", WARM_UP)
    return None if is_proper.all() else is_proper.nonzero().view(-1)


def _self_loops(target: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    plan = built_from_ends(target, *rest[:3])
    looped = _remembered(plan, rest[3])
    new_source, new_target = looped.plan.ends()
    if looped.kept is None:
        kept = torch.arange(plan.num_edges, device=target.device)
    else:
        kept = looped.kept.target.tensor
    # Copies, since compiled code may reuse the memory of what an operator returns.
    return (
        new_target.to(target.dtype, copy=True),
        new_source.to(target.dtype, copy=True),
        kept.to(torch.int64, copy=True),
    )


def _self_loops_fake(target: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    kept = torch.library.get_ctx().new_dynamic_size()
    edges = kept + rest[3]
    ids = target.new_empty(kept, dtype=torch.int64)
    return target.new_empty(edges), target.new_empty(edges), ids


_SCHEMA = f"self_loops({ENDS_SCHEMA}, SymInt count) -> (Tensor, Tensor, Tensor)"
define_operator(_SCHEMA, _self_loops, _self_loops_fake, None, torch.Tag.dynamic_output_shape)
