"""A quick comparison of a backend with another, for first use on a GPU and for the doctor."""

from collections.abc import Iterator

import torch
from torch import Tensor

from gnnreduce._backends.interface import AttentionOperands, Backend, Search
from gnnreduce._backends.packing import NativeBackend
from gnnreduce._base.plan import BuiltSide, Plan

# Row 0 is a hub of several chunks, and the last row is empty.
_NODES, _EDGES, _HUB = 7, 640, 400


def disagreement(
    backend: Backend, device: torch.device, reference: Backend, reference_device: torch.device
) -> str | None:
    """The name of the first kernel whose results are not those of `reference`, if there is one."""
    pairs = zip(_results(backend, device), _results(reference, reference_device), strict=True)
    for (name, ours), (_, theirs) in pairs:
        for a, b in zip(ours, theirs, strict=True):
            if a is None or b is None:
                agree = a is b
            else:
                alike = a.shape == b.shape and a.dtype == b.dtype
                agree = alike and torch.allclose(a.cpu().double(), b.cpu().double(), 1e-3, 1e-3)
            if not agree:
                return name
    return None


def _results(backend: Backend, device: torch.device) -> Iterator[tuple[str, list[Tensor | None]]]:
    """Between them, these use wide and unaligned loads, both kinds of shuffle, and float16."""
    generator = torch.Generator().manual_seed(0)  # The caller's random numbers must not move.

    def draw(high: int, *shape: int) -> Tensor:
        return torch.randint(high, shape, generator=generator, device="cpu").to(device)

    def numbers(*shape: int) -> Tensor:
        return (draw(17, *shape) - 8).float() / 8  # Their sums are exact.

    ends = draw(_NODES - 1, 2, _EDGES)
    ends[0, -_HUB:] = 0
    copies = [torch.empty_like(ids, dtype=torch.int32) for ids in ends]
    found, loops = backend.survey(list(zip(ends, copies, (_NODES, _NODES), strict=True)), False)
    loops = int(torch.eq(*ends).sum()) if loops is None else loops
    facts = [loops, *found[0][:3], *found[1][:3]]
    # Nothing may follow an id until the copies are known to be right.
    yield "scan", [torch.tensor(facts, device="cpu"), *copies]
    # This also loads the kernel, which a CUDA graph's capture could be the first to need.
    is_confirmed = backend.confirm_unchanged(ends, copies, "edge_index")
    yield "unchanged", [torch.tensor(is_confirmed, device="cpu")]
    target, source = (
        BuiltSide(copy, _NODES, _EDGES, "index", False, backend, bounds.longest)
        for copy, bounds in zip(copies, found, strict=True)
    )
    plan = Plan(target, source)

    x, weight = numbers(_NODES, 2, 8), numbers(_EDGES)
    yield "sum", [*backend.aggregate(plan, x, weight, None, 0, ("sum",), "add", None)[0]]
    halves = numbers(_EDGES, 3).half()[:, 1:]
    winners = backend.aggregate(
        plan.by_target(), halves, None, None, 0, ("max",), "add", torch.int64
    )
    yield "max", [*winners[0]]
    points, ptr = numbers(80, 3), torch.tensor([0, 70, 80], device="cpu")
    yield "search", [backend.search(Search(points, points, ptr, ptr, 5, 0.7, None, False, 0))]
    yield "dot", [dots := backend.pairwise(plan, x, x, 0, "dot", 1)]
    if isinstance(backend, NativeBackend):
        operands = AttentionOperands(x, x, x, None, None, None, "dot", 0.5, 0.0)
        yield "attention", [backend.attention(plan, operands, False)[0]]
    else:
        shares = backend.softmax(plan.by_target(), dots * 0.5, 0, False)
        yield (
            "attention",
            [backend.aggregate(plan, x, shares, None, 0, ("sum",), "add", None)[0][0]],
        )
