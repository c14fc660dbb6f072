"""Runs an edge program as torch's operations, on all edges at once.

It serves batched gradients, and on a GPU what is not worth fusing and the check of each kernel.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnreduce._backends import CPU, backend_for
from gnnreduce._backends.dropout import dropout_factors
from gnnreduce._base.plan import Plan
from gnnreduce._core import extreme, gather, segment_sum
from gnnreduce._fusion.engines import native
from gnnreduce._fusion.engines.domain import Domain
from gnnreduce._fusion.graph.operations import OPERATIONS
from gnnreduce._fusion.graph.program import EdgeProgram, Goal, only_for


def run(program: EdgeProgram, tensors: Sequence[Any], domain: Domain) -> list[Any]:
    sides, edges, device, dtype = domain
    plans = [Plan(side) for side in sides]
    values: list[Tensor] = []
    for op, width, args, numbers, at, side in program.steps:
        own, groups = [values[arg] for arg in args], numbers[0] if numbers else 1
        value: Any = None if at is None else tensors[at]
        if op in OPERATIONS:
            value = OPERATIONS[op].in_torch(*own, *numbers)
        elif op == "tap":  # Its tensor holds zeros.
            value = own[0].detach() + value
        elif op == "recall":
            value = own[0]
        elif op == "ties" and backend_for(device) is not CPU:  # Both were read, not computed.
            value = (own[0] == own[1]).to(dtype)
        elif op == "ties":
            mask = only_for(program, [Goal("keep", (len(values),))])
            read = {step.tensor for step in mask.steps}  # The others may be batched gradients.
            given = [each if k in read else torch.empty(0) for k, each in enumerate(tensors)]
            value = native.run(mask, given, domain)[0]
        elif op == "constant":
            number = torch.full((), float.fromhex(numbers[0]), dtype=torch.float64, device="cpu")
            value = torch.full((), number.to(dtype).item(), dtype=dtype, device=device)
        elif op == "number":
            value = value[0, numbers[0]]
        elif side is not None:
            value = gather(plans[side], value)
            if op == "winner":
                value = (value == torch.arange(edges, device=device)[:, None]).to(dtype)
        elif op == "noise":
            value = dropout_factors(value.reshape(()), edges, width, numbers[0], dtype).sign()
        elif op == "slice":
            value = own[0].reshape(edges, groups, -1).narrow(2, numbers[1], width // groups)
        elif op == "cat":
            value = torch.cat([each.reshape(edges, groups, -1) for each in own], 2)
        elif op == "repeat":
            value = own[0].reshape(edges, groups, 1, -1).expand(edges, *numbers)
        elif op in ("fold", "peak"):
            value = (torch.sum if op == "fold" else torch.amax)(own[0].reshape(edges, *numbers), 2)
        elif op == "transpose":
            value = own[0].reshape(edges, *numbers).transpose(2, 3)
        elif op == "linear":
            rows, matrix = own[0].reshape(edges * groups, -1), value.t() if numbers[1] else value
            value = _product(rows, matrix, numbers[2])
            value = value.reshape(edges, width) + own[1] if own[1:] else value
        values.append(value.reshape(edges, width) if own else value.expand(edges, width))
    results: list[Any] = []
    for kind, places, side, groups, narrow_dtype in program.goals:
        (value, *other), winners = (values[at].reshape(edges * groups, -1) for at in places), None
        if kind == "sum":
            value = segment_sum(plans[side], value)
        elif kind.startswith("even"):
            value, winners = _extreme_with_ties(plans[side], value, kind.removeprefix("even "))
        elif side is not None:
            value, winners = extreme(plans[side], value, 0, kind.removeprefix("first "))
            winners = winners.masked_fill(winners == edges, -1).int()
        elif kind == "moments":
            value = torch.cat(torch.var_mean(value, 0, correction=0, keepdim=True)[::-1], 1)
        elif kind == "keep":
            value = value.clone(memory_format=torch.contiguous_format)
        elif kind == "outer":
            value = _product(value.t(), other[0], narrow_dtype)
        else:
            value = value.sum(0, keepdim=True)
        results += value, winners
    return results


def _product(a: Tensor, b: Tensor, narrow_dtype: torch.dtype | None) -> Tensor:
    dtype = a.dtype
    a, b = a.to(narrow_dtype or dtype), b.to(narrow_dtype or dtype)
    # In float64 this is the exact result for a kernel, which rounds the factors alone.
    return a.double() @ b.double() if dtype is torch.float64 else (a @ b).to(dtype)


def _extreme_with_ties(plan: Plan, rows: Tensor, name: str) -> tuple[Tensor, Tensor]:
    """The min or max, and how many edges tie. torch would share a gradient with an equal start."""
    ids = plan.target.tensor.long()[:, None].expand_as(rows)
    start = rows.new_full((plan.num_targets, rows.shape[1]), torch.nan)
    best = start.scatter_reduce(0, ids, rows, f"a{name}", include_self=False)
    return best, segment_sum(plan, (rows == gather(plan, best.detach())).int()).int()
