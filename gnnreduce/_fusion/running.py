"""Runs an edge program under autograd. Its gradient is a program too, so every order works."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from gnnreduce._backends import CPU, backend_for
from gnnreduce._base.checks import check_memory
from gnnreduce._base.modes import PLAIN, WATCHED, kind_of_call
from gnnreduce._base.plan import Plan
from gnnreduce._base.torch_private import eager_apply, never_traced
from gnnreduce._fusion import blocks, generated, native
from gnnreduce._fusion.derivatives import gradient_of
from gnnreduce._fusion.program import Domain, EdgeProgram

_DTYPES = {"winner": torch.int32, "noise": torch.int64}


def run(program: EdgeProgram, tensors: Sequence[Tensor], domain: Domain) -> Sequence[Any]:
    """For each goal, its result and then its second result or None.

    The min or max of a node with no edges is anything.
    """
    kind = kind_of_call(tuple(tensors))
    if kind == WATCHED:  # A batched gradient, or one under a mode of torch's.
        for tensor in tensors:
            check_memory("a tensor of a fused block", tensor)
        return blocks.run_block(program, tensors, domain, 0, domain.edges)
    if kind == PLAIN:
        return _on_engine(program, tensors, domain)
    return _apply(program, domain, *tensors)


def _on_engine(program: EdgeProgram, tensors: Sequence[Tensor], domain: Domain) -> list[Any]:
    _check(program, tensors, domain)
    backend = backend_for(domain.device)
    if backend is CPU:
        return native.run(program, tensors, domain)
    for side in domain.sides:
        Plan(side).take()
    if backend.name == "cuda" and generated.covers(program, domain):
        return generated.run(program, tensors, domain, backend)
    return blocks.run(program, tensors, domain)


def _check(program: EdgeProgram, tensors: Sequence[Tensor], domain: Domain) -> None:
    """Hooks, and writes to `.data`, can change a tensor between the two passes."""
    for op, width, args, numbers, at, side in program.steps:
        if at is None:
            continue
        dtype = _DTYPES.get(op, torch.float32)
        shape = (1, 1) if op == "noise" else (1 if op == "shared" else domain.edges, width)
        if side is not None:
            shape = domain.sides[side].size, width
        elif op == "linear":
            depth, columns = program.steps[args[0]].width // numbers[0], width // numbers[0]
            shape = (columns, depth) if numbers[1] else (depth, columns)
        tensor = tensors[at]
        if tensor.shape != shape or tensor.dtype is not dtype or tensor.device != domain.device:
            raise RuntimeError(
                f"a tensor of a fused block has become {tensor.dtype} of shape "
                f"{tuple(tensor.shape)} on {tensor.device}; expected {dtype} of shape {shape}"
            )


def saved_by(program: EdgeProgram, needs: Sequence[bool]) -> list[tuple[str, int]]:
    """The inputs and results that the gradient reads."""
    every = gradient_of(program, tuple(needs), (True,) * len(program.goals))
    return [name for name in every.tensors if name[0] != "gradient"]


class _Fused(Function):
    @staticmethod
    def forward(ctx: Any, program: EdgeProgram, domain: Domain, *tensors: Tensor) -> Any:
        results = _on_engine(program, tensors, domain)
        tables = {"input": tensors, "result": results[::2], "second": results[1::2]}
        names = saved_by(program, ctx.needs_input_grad[2:])
        names += [("second", at) for at, each in enumerate(program.goals) if "even" in each.kind]
        ctx.program, ctx.domain, ctx.names = program, domain, names
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*(tables[table][at] for table, at in names))
        return tuple(results)

    @staticmethod
    @never_traced
    def backward(ctx: Any, *grads: Any) -> Any:
        program, needs = ctx.program, ctx.needs_input_grad[2:]
        known = dict(zip(ctx.names, ctx.saved_tensors, strict=True))
        for at, (goal, grad) in enumerate(zip(program.goals, grads[::2], strict=True)):
            if grad is not None and "even" in goal.kind:
                grad = grad / known["second", at].clamp(min=1)
            known["gradient", at] = grad
        gradient = gradient_of(program, needs, tuple(grad is not None for grad in grads[::2]))
        found: list[Tensor | None] = [None] * len(needs)
        if gradient.inputs:
            tensors = [known[name] for name in gradient.tensors]
            sides = [ctx.domain.sides[at] for at in gradient.sides]
            with torch.autocast(ctx.domain.device.type, enabled=False):
                parts = run(gradient.program, tensors, ctx.domain._replace(sides=sides))
            for at, part in zip(gradient.inputs, parts[::2], strict=True):
                found[at] = part if found[at] is None else found[at] + part
        return None, None, *found


_apply = eager_apply(_Fused)
