"""Cuts the recorded graph into programs, decides what they keep, and runs them."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from gnnreduce._fusion.engines.domain import Domain
from gnnreduce._fusion.engines.execution import execute, with_numbers
from gnnreduce._fusion.graph.costs import is_worth_keeping
from gnnreduce._fusion.graph.program import (
    EXTREMES,
    EdgeProgram,
    Goal,
    linearize,
    read_without_gradient,
)
from gnnreduce._fusion.graph.values import Value, in_order
from gnnreduce._fusion.recording.taps import Tap, with_taps


class Schedule:
    """Materializes `targets`, and whatever else is cheaper to keep than to compute again.

    Args:
        held: The values that the user still holds, and so may use again.
        tap_for: The tap of a held value, or None if it needs none.
        on_materialized: Is given each value that has become a tensor, and whether that was for
            a reduction, before anything reads it.
    """

    def __init__(
        self,
        targets: Iterable[Value],
        held: Collection[Value],
        tap_for: Callable[[Value], Tap | None],
        on_materialized: Callable[[Value, bool], None],
        device: torch.device,
    ) -> None:
        self.tap_for, self.on_materialized, self.device = tap_for, on_materialized, device
        targets = list(targets)
        everything = list(in_order([*targets, *held]))
        wanted = {*targets, *_related_reductions(targets, everything)}
        needed = set(in_order(wanted))
        order = [value for value in everything if value in needed and not value.is_materialized]
        # A held value that is kept ends its program, so that its gradient is a tensor of its own.
        cuts: set[Value] = set()
        for value in order:
            is_held = value.requires_grad and value in held
            if value.op == "result" or (
                is_held and (value in wanted or is_worth_keeping(value, cuts))
            ):
                cuts.add(value)
        self.lookups = [value for value in order if value.op == "lookup"]
        wanted |= cuts | {lookup.args[0] for lookup in self.lookups}
        levels: dict[Value, int] = {}
        self.stages: dict[tuple[int, int], list[Value]] = {}
        for value in order:
            waits = value.op == "lookup"
            below = (levels[arg] + (waits or arg in cuts) for arg in value.args if arg in levels)
            levels[value] = max(below, default=0)
            if value in wanted:
                rows = value.args[0].rows if value.op == "result" else value.rows
                self.stages.setdefault((levels[value], rows), []).append(value)
        self.uses = Counter(arg for value in everything for arg in value.args)
        self.uses.update(value for stage in self.stages.values() for value in stage)
        self.uses.update(iter(held))

    def run(self) -> None:
        for level, rows in sorted(self.stages):
            self._resolve_lookups()
            stage = [each for each in self.stages.pop((level, rows)) if not each.is_materialized]
            groups = _independent_groups(stage)
            while groups:
                self._run_program(groups.pop(0), rows)

    def _resolve_lookups(self) -> None:
        for lookup in self.lookups:
            if (table := lookup.args[0]).is_materialized:
                lookup.op, lookup.args, lookup.tensor = "node", (), table.tensor
                self._drop_uses([table])
        self.lookups = [each for each in self.lookups if each.op == "lookup"]

    def _drop_uses(self, values: Iterable[Value]) -> None:
        """What nothing will read again is forgotten, so that its memory is freed."""
        stack = list(values)
        while stack:
            value = stack.pop()
            self.uses[value] -= 1
            if self.uses[value] <= 0:
                del self.uses[value]
                stack += value.args

    def _run_program(self, wanted: list[Value], rows: int) -> None:
        wanted = [each for each in wanted if not each.is_materialized]
        values = list(in_order(wanted))
        uses, kept = Counter(arg for value in values for arg in value.args), set(wanted)
        tracked = dict.fromkeys(_with_gradient(wanted))
        for value in values:
            is_needed_later = self.uses[value] > uses[value] and value not in kept
            if is_needed_later and value.rows and is_worth_keeping(value, kept):
                self.uses[value] += 1
                if value.requires_grad and value not in tracked:  # It needs a node of its own.
                    self._run_program([value], rows)
                    return self._run_program(wanted, rows)
                kept.add(value)
                wanted.append(value)
        if not wanted:
            return
        # A min and its winners are two values, and one goal.
        goals = [_goal_for(value) for value in wanted]
        keys = [goal if goal.kind in EXTREMES else at for at, goal in enumerate(goals)]
        distinct = dict(zip(keys, goals, strict=True))
        taps = {
            value: tap
            for value in tracked
            if value in uses and not value.is_materialized and (tap := self.tap_for(value))
        }
        results = self._results([*distinct.values()], taps, rows)
        by_key = dict(zip(distinct, zip(results[::2], results[1::2], strict=True), strict=True))
        args = [arg for value in wanted for arg in value.args]
        for value, key in zip(wanted, keys, strict=True):
            is_fused_reduction = value.op == "result" and not value.args[0].is_materialized
            value.become(value.tensor(*by_key[key]) if value.op == "result" else by_key[key][0])
            self.on_materialized(value, is_fused_reduction)
        self._drop_uses([*args, *wanted])

    def _results(self, goals: Sequence[Goal], taps: dict[Value, Tap], rows: int) -> list[Any]:
        results = execute(*self._program_for(goals, {}, rows))
        below: dict[Value, Tap] = {}
        for value, tap in taps.items():
            if not tap.is_crossed:
                tap.cross(*self._program_for([Goal("keep", (value,))], below, rows))
            below[value] = tap
        if taps and any(each.requires_grad for each in results[::2]):
            results[::2] = with_taps(results[::2], *self._program_for(goals, taps, rows))
        return results

    def _program_for(
        self, goals: Sequence[Goal], taps: dict[Value, Tap], rows: int
    ) -> tuple[EdgeProgram, list[Any], Domain]:
        program, tensors, sides = linearize(goals, taps)
        for at in read_without_gradient(program):  # A backward pass would free their graphs.
            if isinstance(tensors[at], Tensor) and tensors[at].requires_grad:
                tensors[at] = tensors[at].detach()
        domain = Domain(sides, rows, self.device, goals[0].values[0].dtype or torch.float32)
        return program, with_numbers(tensors, domain), domain


class _WithoutGradient:
    def __contains__(self, value: Any) -> bool:
        return not value.requires_grad


def _with_gradient(roots: Iterable[Value]) -> Iterator[Value]:
    """The values that the roots' gradients reach, each after its args."""
    return (each for each in in_order(roots, _WithoutGradient()) if each.requires_grad)


def _goal_for(value: Value) -> Goal:
    if value.op == "result":
        return Goal(value.numbers[0], value.args, value.side)
    return Goal("keep", (value,))


def _related_reductions(targets: list[Value], everything: list[Value]) -> list[Value]:
    """The reductions that share work with the targets, and so are best run with them."""
    related = {value for value in in_order(targets) if value.args or value.op == "node"}
    for value in everything:
        if not related.isdisjoint(value.args):
            related.add(value)
    return [value for value in everything if value.op == "result" and value in related]


def _independent_groups(wanted: list[Value]) -> list[list[Value]]:
    """Results share an autograd node only where torch's graphs for them would share one, since a
    backward pass through one result frees the node for all."""
    groups: list[tuple[list[Value], set[Value], set[Value]]] = []
    for value in wanted if wanted[1:] else ():
        members = [value]
        steps = {each for each in in_order(members) if each.args or each.op == "node"}
        tracked = steps.intersection(_with_gradient(members))
        for group in groups[:]:
            if tracked & group[2] if tracked and group[2] else steps & group[1]:
                groups.remove(group)
                members, steps, tracked = group[0] + members, steps | group[1], tracked | group[2]
        groups.append((members, steps, tracked))
    return [members for members, *_ in groups] or [wanted]
