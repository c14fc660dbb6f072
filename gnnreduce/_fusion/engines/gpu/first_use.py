"""Compares a generated kernel with torch at its first use, on a few of the call's own edges."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gnnreduce._base.plan import BuiltSide
from gnnreduce._fusion.engines import eager
from gnnreduce._fusion.engines.domain import Domain
from gnnreduce._fusion.engines.gpu.launch import Pass

_SAMPLED_EDGES = 1100  # enough for several blocks, of which the last is not full
# Rounding may put one number on the other side of a kink, but not in every sample.
_SAMPLES = 3
_TOLERANCES = {torch.float32: 1e-4, torch.float64: 1e-10}
_ROUGH_TOLERANCE = 0.1  # With TF32 or 16 bits, many numbers cross a kink.
_MOST_NEAR_TIES = 0.25  # the share of a min's or max's winners that rounding may decide
# Where a formula magnifies rounding errors, ours may be this many times torch's.
_MOST_ERROR_RATIO = 16


class WrongResultError(Exception):
    """A kernel differs from torch by more than rounding."""


def check(kernel: Pass, tensors: Sequence[Tensor], domain: Domain, uses_tf32: bool) -> None:
    steps, goals = program = kernel.program
    is_rough = any(goal.narrow_dtype or (uses_tf32 and goal.kind == "outer") for goal in goals)
    is_rough |= any(step.op == "linear" and (uses_tf32 or step.numbers[2]) for step in steps)
    is_rough |= any(step.op.startswith("round") for step in steps)
    tolerance = _ROUGH_TOLERANCE if is_rough else _TOLERANCES[domain.dtype]
    for number in range(_SAMPLES):
        with torch.no_grad():
            own, small = _sample(kernel, tensors, domain, number)
            wide = [each.double() if each.is_floating_point() else each for each in own]
            found, expected = kernel(own, small), eager.run(program, own, small)
            exact = eager.run(program, wide, small._replace(dtype=torch.float64))
        gaps = []
        for at in range(0, len(found), 2):
            ours, theirs, best = found[at], expected[at], exact[at]
            if (winners := expected[at + 1]) is not None:
                ours = ours.masked_fill(winners < 0, 0)
                gaps.append(float((found[at + 1] != winners).float().mean() > _MOST_NEAR_TIES))
            allowed = _MOST_ERROR_RATIO * _gap(theirs, best)
            gaps.append(min(_gap(ours, theirs), _gap(ours, best) - allowed))
        if max(gaps) <= tolerance:
            return
    raise WrongResultError(f"a relative error of {max(gaps):.1e}")


def _gap(found: Tensor, expected: Tensor) -> float:
    """The norm of the difference over that of `expected`, or 1 if they are not finite alike."""
    found, expected = found.double(), expected.double()
    is_finite = expected.isfinite()
    if not torch.equal(found.isfinite(), is_finite):
        return 1
    found, expected = found[is_finite], expected[is_finite]
    return min(float((found - expected).norm() / expected.norm().clamp(min=1e-30)), 1)


def _sample(
    kernel: Pass, tensors: Sequence[Tensor], domain: Domain, number: int
) -> tuple[list[Tensor], Domain]:
    """Some edges that are consecutive in the kernel's order, with the nodes that they touch."""
    count = min(_SAMPLED_EDGES, domain.edges)
    start = (domain.edges - count) * number // (_SAMPLES - 1)
    edges = torch.arange(start, start + count, device=domain.device)
    if kernel.side is not None and (order := domain.sides[kernel.side].grouped()[1]) is not None:
        edges = order[edges].long().sort().values
    # A table may be read at several sides, so all sides of one size keep the same nodes.
    nodes: dict[int, Tensor] = {}
    for side in domain.sides:
        nodes[side.size] = torch.cat([nodes.get(side.size, edges[:0]), side.tensor[edges]]).unique()
    nodes[domain.edges] = edges  # One with a row for each edge may also be read by the edges.
    sides = []
    for side in domain.sides:
        size = len(nodes[side.size])
        ids = (
            torch.searchsorted(nodes[side.size], side.tensor[edges].long())
            .clamp(max=size - 1)
            .int()
        )
        sides.append(BuiltSide(ids, size, count, "index", side.is_sorted, side.backend))
    own = [*tensors]
    steps = {step.tensor: step for step in kernel.program.steps}
    for at, tensor in enumerate(tensors):
        if (step := steps.get(at)) is None:
            own[at] = tensor[:0]
        elif step.op == "edge":
            own[at] = tensor[edges]
        elif step.side is not None:
            own[at] = tensor[nodes[domain.sides[step.side].size]]
        if step is not None and step.op == "winner":
            places = torch.searchsorted(edges, own[at].long()).clamp(max=count - 1)
            own[at] = torch.where(edges[places] == own[at], places, -1).int()
    return own, domain._replace(sides=sides, edges=count)
