"""Keeps it possible to differentiate by a value that a fused program has passed through.

The user may later ask for the gradient of any tensor that they still hold, and autograd's edges
cannot be added afterwards. So each such value gets a node of its own, its *tap*, and a program gets
an edge to it. No gradient takes that edge unless the tap has been made active.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from gnnreduce._base.torch_private import eager_apply, never_traced, only_saved_tensor_hooks
from gnnreduce._fusion.engines.domain import Domain
from gnnreduce._fusion.engines.execution import execute
from gnnreduce._fusion.graph.program import EdgeProgram
from gnnreduce._fusion.recording.rows import Recorded, to_matrix


class Flag:
    """A choice that is made after the autograd node that acts on it."""

    is_set = False


class Tap:
    """The place of one held value in autograd's graph.

    Args:
        in_torchs_graph: The deferred tensor, unless it is known that no gradient will come to it
            through the graph that torch has built over the deferred tensors.

    Attributes:
        tensor: To autograd, the value. Unless that is materialized, it holds zeros.
        active: Every fused use of the value sends its gradient to `tensor`.
        exposed: `tensor` sends it on into torch's graph, and so it meets any other use's there.
    """

    def __init__(self, rows: Recorded, in_torchs_graph: Tensor | None) -> None:
        self.rows, self.active, self.exposed = rows, Flag(), Flag()
        self.tensor: Any = None
        self.is_crossed = self.is_materialized = False
        self._in_torchs_graph = in_torchs_graph
        if in_torchs_graph is not None:
            self._in_torchs_graph = with_history_of(in_torchs_graph, _zeros(in_torchs_graph))

    def as_matrix(self, tensor: Tensor) -> Tensor:
        """A tensor of the user's shape, as a program reads it. Only its history counts."""
        rows = self.rows
        return to_matrix(_in_dtype(tensor, rows.value.dtype), rows.before, rows.edges)

    def _as_tensor(self, matrix: Tensor) -> Tensor:
        return self.rows.to_tensor(_in_dtype(matrix, self.rows.dtype))

    def _start_at(self, tensor: Tensor) -> None:
        other = self._in_torchs_graph
        self.tensor = tensor if other is None else _switch(self.exposed, tensor, other)

    def cross(self, program: EdgeProgram, tensors: Sequence[Any], domain: Domain) -> None:
        """A program is about to pass through the value, which `program` would give."""
        zeros = torch.zeros((), dtype=domain.dtype, device=domain.device)
        zeros = zeros.expand(self.rows.edges, self.rows.value.width)
        (zeros,) = with_taps([zeros], program, tensors, domain)
        self._start_at(self._as_tensor(zeros))
        self.is_crossed = True

    def materialized(self, matrix: Tensor) -> Tensor:
        """What to read from now on in place of the value's new tensor."""
        rows, self.is_materialized = self.rows, True
        if rows.before and rows.dtype is not matrix.dtype:
            # Only while the tap is active does the gradient go through the user's dtype and back.
            if not self.is_crossed:
                self._start_at(self._as_tensor(matrix))
                self.is_crossed = True
            return _switch(self.active, matrix, self.as_matrix(self.tensor))
        tensor = rows.to_tensor(matrix) if rows.before else matrix
        if self.is_crossed:
            tensor = _switch(self.active, tensor, self.tensor)
        else:
            self._start_at(tensor)
            tensor = self.tensor
        return self.as_matrix(tensor) if rows.before else tensor


def _zeros(like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """They take no memory."""
    return torch.zeros((), dtype=dtype or like.dtype, device=like.device).expand(like.shape)


class _Recast(Function):
    """`numbers`, whose gradient goes to `history`. Autograd gives that its own dtype."""

    @staticmethod
    def forward(ctx: Any, history: Tensor, numbers: Tensor) -> Tensor:
        ctx.set_materialize_grads(False)
        return numbers.detach()

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        return grad, None


_recast = eager_apply(_Recast)


def _in_dtype(history: Tensor, dtype: torch.dtype) -> Tensor:
    """The tensor itself, or else zeros with its history."""
    return history if history.dtype is dtype else _recast(history, _zeros(history, dtype))


class _Saving(Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        ctx.save_for_backward(tensor)
        return torch.empty(0)


_save = eager_apply(_Saving)


def with_history_of(tensor: Tensor, data: Tensor) -> Tensor:
    """A new plain tensor on the memory of `data`, which to autograd is `tensor` itself.

    That is what a saved tensor is when a hook unpacks it, and torch has no other way to make one.
    """
    if not tensor.requires_grad:
        return data.detach()
    with torch.enable_grad(), only_saved_tensor_hooks((lambda _: None, lambda _: data.detach())):
        out = _save(tensor)
        return out.grad_fn.saved_tensors[0]


class _Switch(Function):
    """The same numbers, whose gradient goes to `other` if the flag is set."""

    @staticmethod
    def forward(ctx: Any, flag: Flag, value: Tensor, other: Tensor) -> Tensor:
        ctx.flag = flag
        ctx.set_materialize_grads(False)
        return value.detach()

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        return (None, None, grad) if ctx.flag.is_set else (None, grad, None)


_switch = eager_apply(_Switch)


class _Detour(Function):
    @staticmethod
    def forward(ctx: Any, program: Any, domain: Domain, taps: Any, *given: Tensor) -> Any:
        goals = len(program.goals)
        results, tensors = [each.detach() for each in given[:goals]], given[goals:]
        ctx.program, ctx.domain, ctx.taps = program, domain, taps
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*(None if at in taps else each for at, each in enumerate(tensors)))
        needs = ctx.needs_input_grad[3 : 3 + goals]
        ctx.is_only_path = not any(needs)
        if not ctx.is_only_path:
            ctx.mark_non_differentiable(*(own for at, own in enumerate(results) if not needs[at]))
        return tuple(results)

    @staticmethod
    @never_traced
    def backward(ctx: Any, *grads: Any) -> Any:
        program, needs = ctx.program, ctx.needs_input_grad[3 + len(grads) :]
        taps = {at: zeros for at, (active, zeros) in ctx.taps.items() if active.is_set}
        found: list[Tensor | None] = [None] * len(needs)
        if not (taps or ctx.is_only_path) or all(grad is None for grad in grads):
            return None, None, None, *grads, *found
        steps = tuple(
            step._replace(op="alias", tensor=None)
            if step.op == "tap" and step.tensor not in taps
            else step
            for step in program.steps
        )
        creates_graph, device = torch.is_grad_enabled(), ctx.domain.device
        with torch.enable_grad(), torch.autocast(device.type, enabled=False):
            given = [taps.get(at, each) for at, each in enumerate(ctx.saved_tensors)]
            # One input may have been made from another, and each gets only its own gradient.
            inputs: list[Any] = [each if each is None else each.view_as(each) for each in given]
            results = execute(program._replace(steps=steps), inputs, ctx.domain)[::2]
        pairs = [(a, b) for a, b in zip(results, grads, strict=True) if b is not None]
        wanted = [at for at, each in enumerate(inputs) if needs[at] and each is not None]
        parts = torch.autograd.grad(
            [result for result, _ in pairs],
            [inputs[at] for at in wanted],
            [grad for _, grad in pairs],
            create_graph=creates_graph,
            allow_unused=True,
        )
        for at, part in zip(wanted, parts, strict=True):
            found[at] = part
        return None, None, None, *[None] * len(grads), *found


_detour = eager_apply(_Detour)


def with_taps(
    results: Sequence[Tensor], program: EdgeProgram, tensors: Sequence[Any], domain: Domain
) -> Sequence[Tensor]:
    """The same results. If a `Tap` among `tensors` is active in the backward pass, or if they have
    no history, their gradient comes from `program`, in which no rewrite skips a tapped value."""
    inputs = [each.as_matrix(each.tensor) if type(each) is Tap else each for each in tensors]
    taps = {at: (each.active, inputs[at]) for at, each in enumerate(tensors) if type(each) is Tap}
    return _detour(program, domain, taps, *results, *inputs)
