"""Runs one recorded program: rewrites it, and gives each of its parts to the kernel that suits."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gnnreduce._backends import CPU, backend_for
from gnnreduce._base.memo import outside_inference
from gnnreduce._base.plan import BuiltSide, Plan
from gnnreduce._core import differences_are_large, gather, segment_sum
from gnnreduce._fusion.engines import autograd, eager
from gnnreduce._fusion.engines.domain import Domain, degrees, nodes_with_edges
from gnnreduce._fusion.engines.gpu.counts import is_worth_fusing
from gnnreduce._fusion.graph.program import EdgeProgram, UserNumbers, cached
from gnnreduce._fusion.graph.rewrites import Difference, differences_in, plan_for


def with_numbers(tensors: Sequence[Any], domain: Domain) -> list[Tensor]:
    """The tensors from `linearize`, with a real one for the user's numbers."""

    def row(numbers: UserNumbers) -> Tensor:
        exact = torch.tensor([[*map(float.fromhex, numbers)]], dtype=torch.float64, device="cpu")
        return exact.to(domain.dtype).to(domain.device, non_blocking=True)

    return [row(each) if type(each) is UserNumbers else each for each in tensors]


def execute(program: EdgeProgram, tensors: Sequence[Tensor], domain: Domain) -> list[Any]:
    """For each goal, its result and then its second result or None."""
    is_on_gpu = backend_for(domain.device) is not CPU
    if is_on_gpu and not is_worth_fusing(program):
        return eager.run(program, tensors, domain)
    few_nodes = tuple([has_few_nodes(side) for side in domain.sides])
    separable = [each for each in differences_in(program) if _is_separable(each, tensors, domain)]
    on_nodes, on_edges, linear_after, orders = plan_for(program, few_nodes, frozenset(separable))
    tables: dict[int, Sequence[Tensor]] = {}

    named = partial(_named, tensors, tables)
    for at, part in on_nodes.items():
        nodes = nodes_with_edges(domain.sides[at])
        own = domain._replace(sides=[nodes], edges=nodes.edges)
        # cuBLAS takes the nodes' few rows as quickly, and nothing has to be compiled for it.
        is_for_torch = is_on_gpu and any(step.op == "linear" for step in part.program.steps)
        run = eager.run if is_for_torch else autograd.run
        tables[at] = run(part.program, [*map(named, part.tensors)], own)[::2]
    given = on_edges.program, [*map(named, on_edges.tensors)], domain.with_sides(on_edges.sides)
    found = _by_own_kernel(*given)
    results: list[Any] = [*autograd.run(*given)] if found is None else [found, None]
    for at, (names, order) in enumerate(zip(linear_after, orders, strict=True)):
        if order is not None:
            results[2 * at] = _columns(results[2 * at], order)
        if names is not None:
            matrix, side = named(names[0]), domain.sides[program.goals[at].side]
            out = (results[2 * at].view(-1, len(matrix)) @ matrix).view(side.size, -1)
            if names[1] is not None:
                bias = named(names[1])
                out = out.addcmul(degrees(side), bias.repeat(1, out.shape[1] // bias.shape[1]))
            results[2 * at] = out
    return results


def _named(tensors: Sequence[Tensor], tables: dict[int, Sequence[Tensor]], name: Any) -> Tensor:
    """The tensor that a rewrite has named."""
    kind, *args = name
    if kind == "input":
        return tensors[args[0]]
    if kind == "table":
        return tables[args[0]][args[1]]
    if kind == "cat":
        parts = [_named(tensors, tables, each) for each in args[1:]]
        return torch.cat(parts, args[0]) if parts[1:] else parts[0]
    whole = _named(tensors, tables, args[0])
    if kind == "columns":
        return _columns(whole, args[1])
    return whole if whole.shape[args[1]] == args[3] else whole.narrow(*args[1:])


def _columns(matrix: Tensor, ids: bytes) -> Tensor:
    """The gradient of `index_select` would take a call for each column."""
    return matrix.gather(1, _index_on(matrix.device, ids).expand(len(matrix), -1))


@cached
def _index_on(device: torch.device, ids: bytes) -> Tensor:
    return outside_inference(lambda: torch.frombuffer(bytearray(ids), dtype=torch.int64).to(device))


def has_few_nodes(side: BuiltSide) -> bool:
    """Whether work is saved by doing it for each node, and not for each edge."""
    return 3 * side.size <= 2 * side.edges


def _is_separable(difference: Difference, tensors: Sequence[Tensor], domain: Domain) -> bool:
    a, b = (tensors[at] for at in difference.tensors)
    plan = Plan(*(domain.sides[at] for at in difference.sides[::-1]))
    return differences_are_large(plan, a, -b if difference.op == "add" else b)


def _by_own_kernel(program: EdgeProgram, tensors: list[Tensor], domain: Domain) -> Tensor | None:
    """A bare gather, or a sum of rows that are at most weighted, has a faster kernel of its own."""
    steps, ((kind, (last, *_), target, *_), *others) = program
    rows, weight = steps[last], None
    if rows.op == "mul":
        for a, b in rows.args, rows.args[::-1]:
            factor = steps[b]
            if factor.op == "repeat" and factor.numbers[2] == 1 and steps[a].op == "node":
                rows, weight = steps[a], steps[factor.args[0]]
    if others or rows.op not in ("node", "edge") or (weight is not None and weight.op != "edge"):
        return None
    assert rows.tensor is not None
    table, source = tensors[rows.tensor], None if rows.side is None else domain.sides[rows.side]
    if kind == "keep" and weight is None:
        return table.view_as(table) if source is None else gather(Plan(source), table)
    if kind != "sum":
        return None
    plan = Plan(domain.sides[target], source)
    if weight is None or weight.tensor is None:
        return segment_sum(plan, table)
    heads = table.view(len(table), weight.width, -1)
    return segment_sum(plan, heads, 0, tensors[weight.tensor]).flatten(1)
