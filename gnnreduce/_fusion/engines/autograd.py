"""Runs an edge program under autograd. Its gradient is a program too, so every order works."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from gnnreduce._backends import CPU, backend_for
from gnnreduce._base.checks import check_memory
from gnnreduce._base.modes import PLAIN, WATCHED, kind_of_call
from gnnreduce._base.torch_private import eager_apply, gradients_wanted, is_lazy_copy, never_traced
from gnnreduce._fusion.engines import eager, native
from gnnreduce._fusion.engines.domain import Domain
from gnnreduce._fusion.engines.gpu import passes
from gnnreduce._fusion.graph.derivatives import gradient_of
from gnnreduce._fusion.graph.keeping import keeping_costly_results
from gnnreduce._fusion.graph.program import EdgeProgram, steps_with_gradient

_DTYPES = {"winner": torch.int32, "noise": torch.int64}


def run(program: EdgeProgram, tensors: Sequence[Tensor], domain: Domain) -> Sequence[Any]:
    """For each goal, its result and then its second result or None.

    The min or max of a node with no edges is anything.
    """
    # Asking for the memory of a lazy copy would make the copy.
    others = tuple(tensor for tensor in tensors if not is_lazy_copy(tensor))
    kind, has_kernel = kind_of_call(others), domain.dtype in (torch.float32, torch.float64)
    if backend_for(domain.device) is not CPU:
        has_kernel = has_kernel and passes.covers(program)
    if kind == WATCHED or not has_kernel:
        for tensor in others:
            check_memory("a tensor of a fused program", tensor)
        return eager.run(program, tensors, domain)
    if kind == PLAIN and not (torch.is_grad_enabled() and any(t.requires_grad for t in tensors)):
        return _on_kernel(program, tensors, domain)
    return _apply(program, domain, *tensors)


def _on_kernel(program: EdgeProgram, tensors: Sequence[Tensor], domain: Domain) -> list[Any]:
    _check(program, tensors, domain)
    engine = native.run if backend_for(domain.device) is CPU else passes.run
    return engine(program, tensors, domain)


def _check(program: EdgeProgram, tensors: Sequence[Tensor], domain: Domain) -> None:
    """Saved-tensor hooks can change a tensor between the two passes."""
    for op, width, args, numbers, at, side in program.steps:
        if at is None:
            continue
        dtype, tensor = _DTYPES.get(op, domain.dtype), tensors[at]
        shape = (1, 1) if op == "noise" else (1 if op == "shared" else domain.edges, width)
        if side is not None:
            shape = domain.sides[side].size, width
        elif op == "number":
            shape = 1, max(tensor.numel(), numbers[0] + 1)
        elif op == "linear":
            depth, columns = program.steps[args[0]].width // numbers[0], width // numbers[0]
            shape = (columns, depth) if numbers[1] else (depth, columns)
        if tensor.shape != shape or tensor.dtype is not dtype or tensor.device != domain.device:
            raise RuntimeError(
                f"a tensor of a fused program has become {tensor.dtype} of shape "
                f"{tuple(tensor.shape)} on {tensor.device}; expected {dtype} of shape {shape} on "
                f"{domain.device}. A saved-tensor hook may have changed it"
            )


class _Fused(Function):
    @staticmethod
    def forward(ctx: Any, program: EdgeProgram, domain: Domain, *tensors: Tensor) -> Any:
        needs, count = ctx.needs_input_grad[2:], 2 * len(program.goals)
        flows = steps_with_gradient(program, needs)
        given = tuple(any(flows[at] for at in goal.values) for goal in program.goals)
        keeping, program = keeping_costly_results(program, needs, given)
        results = _on_kernel(keeping, tensors, domain)
        results, kept = results[:count], results[count::2]
        tensors, needs, ctx.kept = (*tensors, *kept), needs + (False,) * len(kept), len(kept)
        ctx.mark_non_differentiable(*(results[2 * at] for at, own in enumerate(given) if not own))
        tables = {"input": tensors, "result": results[::2], "second": results[1::2]}
        names = [each for each in gradient_of(program, needs, given).tensors if each[0] in tables]
        names += [("second", at) for at, each in enumerate(program.goals) if "even" in each.kind]
        ctx.program, ctx.domain, ctx.names = program, domain, names
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*(tables[table][at] for table, at in names))
        return tuple(results)

    @staticmethod
    @never_traced
    def backward(ctx: Any, *grads: Any) -> Any:
        program, needs = ctx.program, gradients_wanted(ctx)
        found: list[Tensor | None] = [None] * len(needs)
        if all(grad is None for grad in grads):
            return None, None, *found
        known = dict(zip(ctx.names, ctx.saved_tensors, strict=True))
        for at, (goal, grad) in enumerate(zip(program.goals, grads[::2], strict=True)):
            if grad is not None and "even" in goal.kind:
                grad = grad / known["second", at].clamp(min=1)
            elif grad is not None and goal.kind == "moments":
                grad = grad / ctx.domain.edges
            known["gradient", at] = grad
        given = tuple(grad is not None for grad in grads[::2])
        gradient = gradient_of(program, needs + (False,) * ctx.kept, given)
        if gradient.inputs:
            tensors = [known[name] for name in gradient.tensors]
            with torch.autocast(ctx.domain.device.type, enabled=False):
                parts = run(gradient.program, tensors, ctx.domain.with_sides(gradient.sides))
            for at, part in zip(gradient.inputs, parts[::2], strict=True):
                found[at] = part if found[at] is None else found[at] + part
        return None, None, *found


_apply = eager_apply(_Fused)
