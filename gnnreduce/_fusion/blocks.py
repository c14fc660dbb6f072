"""Runs an edge program as torch's operations, on one block of edges at a time."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnreduce._backends.dropout import dropout_factors
from gnnreduce._base.memo import remember
from gnnreduce._base.plan import BuiltSide, Plan
from gnnreduce._core import extreme, gather, total
from gnnreduce._fusion import native
from gnnreduce._fusion.program import Domain, EdgeProgram, Goal, only_for
from gnnreduce._fusion.values import OPERATIONS

BLOCK_NUMBERS = 2**27  # in all the values of one block


def run(program: EdgeProgram, tensors: Sequence[Tensor], domain: Domain) -> list[Any]:
    # A power of two, so that the passes of a step share their blocks' plans.
    length = 1 << (BLOCK_NUMBERS // sum(step.width for step in program.steps) >> 1).bit_length()
    results = run_block(program, tensors, domain, 0, min(length, domain.edges))
    for at, goal in enumerate(program.goals):
        if goal.kind == "keep":
            first = results[2 * at]
            results[2 * at] = first.new_empty(domain.edges, first.shape[1])
            results[2 * at][:length] = first
    for begin in range(length, domain.edges, length):
        found = run_block(program, tensors, domain, begin, min(begin + length, domain.edges))
        for at, goal in enumerate(program.goals):
            (old, winners), (new, others) = results[2 * at : 2 * at + 2], found[2 * at : 2 * at + 2]
            if goal.kind == "keep":
                old[begin : begin + length] = new
            elif winners is None:
                old += new
            else:
                stays = (new <= old if goal.kind.endswith("max") else new >= old) | old.isnan()
                stays = (others < 0) | (stays & (winners >= 0))
                results[2 * at : 2 * at + 2] = old.where(stays, new), winners.where(stays, others)
    return results


def _part(side: BuiltSide, begin: int, end: int) -> Plan:
    def build() -> Plan:
        facts = side.size, end - begin, side.role, side.is_sorted, side.backend, side.longest
        return Plan(BuiltSide(side.tensor[begin:end].clone(), *facts))

    return (
        Plan(side)
        if end - begin == side.edges
        else remember(side.memo, ("block", begin, end), build)
    )


def run_block(
    program: EdgeProgram, tensors: Sequence[Any], domain: Domain, begin: int, end: int
) -> list[Any]:
    plans, edges = [_part(side, begin, end) for side in domain.sides], end - begin
    values: list[Tensor] = []
    for op, width, args, numbers, at, side in program.steps:
        own, groups = [values[arg] for arg in args], numbers[0] if numbers else 1
        value: Any = None if at is None else tensors[at]
        if op in OPERATIONS:
            value = OPERATIONS[op].in_torch(*own)
        elif op == "ties":
            mask = only_for(program, [Goal("keep", (len(values),))])
            value = native.run(mask, tensors, domain)[0]
        elif op == "constant":
            number = torch.full((), float.fromhex(numbers[0]), dtype=torch.float64, device="cpu")
            value = torch.full((), number.float().item(), dtype=torch.float32, device=domain.device)
        elif op == "edge":
            value = value[begin:end]
        elif side is not None:
            value = gather(plans[side], value)
            if op == "winner":
                value = (value == torch.arange(begin, end, device=domain.device)[:, None]).float()
        elif op == "noise":
            value = dropout_factors(
                value.reshape(()), end, width, numbers[0], torch.float32, begin
            ).sign()
        elif op == "slice":
            value = own[0].reshape(edges, groups, -1).narrow(2, numbers[1], width // groups)
        elif op == "cat":
            value = torch.cat([each.reshape(edges, groups, -1) for each in own], 2)
        elif op == "repeat":
            value = own[0].reshape(edges, groups, 1, -1).expand(edges, *numbers)
        elif op == "fold":
            value = own[0].reshape(edges, *numbers).sum(2)
        elif op == "linear":
            value = own[0].reshape(edges * groups, -1) @ (value.t() if numbers[1] else value)
            value = value.reshape(edges, width) + own[1] if own[1:] else value
        values.append(value.reshape(edges, width) if own else value.expand(edges, width))
    results: list[Any] = []
    for kind, places, side, groups in program.goals:
        (value, *other), winners = (values[at].reshape(edges * groups, -1) for at in places), None
        if kind == "sum":
            value = total(plans[side], value)
        elif side is not None:
            value, winners = extreme(plans[side], value, 0, kind.removeprefix("first "))
            winners = torch.where(winners == edges, -1, winners + begin).int()
        elif kind != "keep":
            value = value.t() @ other[0] if other else value.sum(0, keepdim=True)
        results += value, winners
    return results
