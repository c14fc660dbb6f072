"""The edge weights of D^-1/2 (A + I) D^-1/2, kept with the plan while they cannot change."""

import weakref
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnreduce._backends import backend_for, is_captured, streams_of
from gnnreduce._base.errors import BadValueError
from gnnreduce._base.memo import recall, remember
from gnnreduce._base.modes import is_differentiated, is_eager
from gnnreduce._base.plan import Plan
from gnnreduce._base.streams import is_capturing
from gnnreduce._core.planning.cache import note_captured, trusted_version
from gnnreduce._core.planning.loops import ENDS_SCHEMA, built_from_ends, flat_ends, with_self_loops
from gnnreduce._core.planning.sides import assert_none
from gnnreduce._core.primitives.reductions import reduce_one
from gnnreduce._core.primitives.sums import PAIRWISE, counts, segment_sum
from gnnreduce._core.registration.primitive import define_operator
from gnnreduce._core.registration.standard import call_operator


class Loops(NamedTuple):
    """The self-loop that each node of a weighted graph gets."""

    weight: float
    adds: bool  # whether `weight` adds to that of a loop the node has, or gives way to it
    replaces: bool = False  # whether it does neither, and takes that loop's place


def normalised(
    plan: Plan, weight: Tensor | None, loops: Loops | None, dtype: torch.dtype
) -> tuple[Plan, Tensor]:
    """A square plan, with its loops, and the normalised weights. Do not write to them."""
    can_remember = plan.is_built and is_eager(weight)
    if weight is None:
        if can_remember:
            name = "unweighted", loops is not None, dtype
            looped, weight = remember(
                plan.memo, name, lambda: _with_unit_weights(plan, loops, dtype)
            )
            return looped or plan, weight
        if loops is not None:
            plan = with_self_loops(plan, plan.num_targets).plan
        return plan, call_operator("degree_weight", *flat_ends(plan), dtype)
    if can_remember and is_capturing(plan.built_target.streams):
        note_captured(weight)
        can_remember = False  # A replay must read the weights that are there then.
    if not can_remember or weight.requires_grad or is_differentiated(weight):
        return _weighted(plan, weight.to(dtype), loops)

    # One slot: weights that change on every step then take no more memory than constant ones.
    memo, key = plan.memo, ("normalised", loops, dtype)
    result = plan if loops is None else with_self_loops(plan, plan.num_targets).plan
    last = recall(memo, key)
    if last is not None and not last.seen.matches(weight):
        memo.pop(key, None)
        _release(result, last.weight)

    def build() -> _Slot:
        return _Slot(_Seen(weight), result.fix_weight(_weighted(plan, weight.to(dtype), loops)[1]))

    slot = remember(memo, key, build)
    if slot is not last and not slot.seen.matches(weight):  # Another thread's weights won.
        return _weighted(plan, weight.to(dtype), loops)
    return result, slot.weight


class _Seen:
    """Recognises a tensor as the plan cache does: by contents on the CPU, else by version,
    which the GPU then confirms."""

    def __init__(self, tensor: Tensor) -> None:
        is_host = tensor.is_cpu and streams_of(tensor) is None
        self.version = None if is_host else trusted_version(tensor)
        self.copy = tensor.clone(memory_format=torch.contiguous_format)
        self.tensor, self.place = weakref.ref(tensor), (tensor.data_ptr(), tensor.stride())

    def tensors(self) -> list[Tensor]:
        """What another stream must wait for."""
        return [self.copy]

    def matches(self, tensor: Tensor) -> bool:
        if self.copy.dtype != tensor.dtype:
            return False
        if self.version is None:
            return torch.equal(self.copy, tensor)
        return (
            self.tensor() is tensor
            and self.version == trusted_version(tensor)
            and self.place == (tensor.data_ptr(), tensor.stride())
            and backend_for(tensor.device).confirm_unchanged(tensor, [self.copy], "edge_weight")
        )


class _Slot(NamedTuple):
    seen: _Seen
    weight: Tensor


def _release(plan: Plan, weight: Tensor) -> None:
    """Undoes `plan.fix_weight(weight)`."""
    for memo in plan.memo, plan.transposed().memo:
        for form in "fixed", "grouped", "banded":
            memo.pop((form, id(weight)), None)


def _with_unit_weights(
    plan: Plan, loops: Loops | None, dtype: torch.dtype
) -> tuple[Plan | None, Tensor]:
    """None stands for `plan` itself, to which its memo may not refer."""
    looped = None if loops is None else with_self_loops(plan, plan.num_targets).plan
    return looped, _unweighted(looped or plan, dtype)


def _unweighted(plan: Plan, dtype: torch.dtype) -> Tensor:
    def build() -> Tensor:
        degree = counts(plan).to(dtype)
        return plan.fix_weight(_scales(plan, degree, degree == 0))

    return remember(plan.memo, ("degree weight", dtype), build)


def _weighted(plan: Plan, weight: Tensor, loops: Loops | None) -> tuple[Plan, Tensor]:
    if loops is not None:
        looped = with_self_loops(plan, plan.num_targets)
        if looped.kept is None or loops.replaces:
            own = weight.new_full((plan.num_targets,), loops.weight)
        else:
            own = loop_weights(plan, weight, loops)
        plan, weight = looped.plan, torch.cat([looped.without_old_loops(weight), own])
    degree = segment_sum(plan.by_target(), weight)
    check = is_isolated if is_eager(degree) else partial(call_operator, "is_isolated")
    return plan, weight * _scales(plan, degree, check(degree.detach()))


def loop_weights(plan: Plan, weight: Tensor, loops: Loops) -> Tensor:
    source, target = plan.ends()
    is_loop, targets = source == target, plan.by_target()
    summed = segment_sum(targets, torch.where(is_loop, weight, 0))
    if loops.adds:
        return summed + loops.weight
    # As in PyG, the last of a node's loops gives the value, and each of them gets its gradient.
    position = torch.arange(1, plan.num_edges + 1, device=weight.device)
    last = reduce_one(targets, position * is_loop, 0, "max")
    choices = torch.cat([weight.new_full((1,), loops.weight), weight]).detach()
    return choices[last] + (summed - summed.detach())


def _scales(plan: Plan, degree: Tensor, isolated: Tensor) -> Tensor:
    scale = degree.masked_fill(isolated, 1).rsqrt().masked_fill(isolated, 0)
    return PAIRWISE(plan, scale, scale, 0, "mul", 0)


def is_isolated(degree: Tensor) -> Tensor:
    """Where a degree is 0, once none is negative. The result makes a compiler keep the check."""
    negative = degree < 0
    if is_captured(degree):
        assert_none(negative, "edge_weight gives a node a negative weighted degree")
    elif negative.any():
        at = tuple(negative.nonzero()[0].tolist())
        raise BadValueError(
            f"edge_weight gives node {at[-1]} a weighted degree of {degree[at].item():g}; "
            "expected no negative degree, as the normalisation takes its square root"
        )
    return degree == 0


def _is_isolated_vmap(info: Any, dims: Any, degree: Tensor) -> Any:
    return torch.ops.gnnreduce.is_isolated(degree.movedim(dims[0], 0).contiguous()), 0


define_operator(
    "is_isolated(Tensor degree) -> Tensor", is_isolated, lambda d: d == 0, _is_isolated_vmap
)
define_operator(
    f"degree_weight({ENDS_SCHEMA}, ScalarType dtype) -> Tensor",
    lambda *args: _unweighted(built_from_ends(*args[:4]), args[4]).clone(),
    lambda target, *rest: target.new_empty(target.shape, dtype=rest[3]),
)
