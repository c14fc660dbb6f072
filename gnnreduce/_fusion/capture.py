"""One run of some code on stand-ins for its edge values.

Code runs on them as it would on any tensor, at every call, so it always has its present behaviour.
An operation that has a rule gives another stand-in. Any other gets real ones.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from math import prod
from typing import Any
from weakref import ref

import torch
from torch import Tensor

from gnnreduce._base.modes import is_eager
from gnnreduce._base.plan import Plan
from gnnreduce._base.torch_private import (
    owner_of,
    saved_tensor_hooks,
    version_of,
    without_subclasses,
    wrapper_tensor,
)
from gnnreduce._core import gather, total
from gnnreduce._fusion import notes, running
from gnnreduce._fusion.program import Domain, Goal, written_out
from gnnreduce._fusion.rewrites import as_matrix, as_weighted, is_looked_through, summed_first
from gnnreduce._fusion.stand_ins import (
    QUERIES,
    EdgeIds,
    EdgeTensor,
    Pending,
    RetryError,
    among,
    made_real,
    replaced,
    root_of,
    take_view,
)
from gnnreduce._fusion.values import Value, in_order

# For each of torch's functions, what takes a `Capture` and its arguments. See `rule`.
RULES: dict[Any, Callable[..., Any]] = {}
# Those whose rules also apply where every argument is real.
GATHERS: set[Any] = set()
# A value this narrow is cheaper to keep than to compute again.
NARROW = 8
_CHANGED = "a tensor that it reads is changed in place"
_WATCHING = {Tensor.register_hook, torch.autograd.grad}
# A stand-in cannot follow these.
_REDEFINING = {Tensor.squeeze_, Tensor.unsqueeze_, Tensor.t_, Tensor.transpose_, Tensor.resize_}
_REDEFINING |= {Tensor.retain_grad, Tensor.requires_grad_, Tensor.detach_}
_IN_PLACE = re.compile(r".*[^_]_|__(set|setitem|i(add|sub|mul|\w*div|mod|pow|and|x?or|.shift))__")


class UnfusedError(Exception):
    """A rule does not cover these arguments, so torch gets them."""


class Capture:
    """One run of some code. With `keeps_costly`, whatever is still in use will be read again."""

    rules, dtype = RULES, torch.float32
    cause = ""  # why it has fewer rules
    fault = ""  # the words of a `RetryError` that native code may turn into an error of its own

    def __init__(self, device: torch.device, keeps_costly: bool = False) -> None:
        self.device, self.keeps_costly, self.is_open = device, keeps_costly, True
        self.has_grad, self._modes = torch.is_grad_enabled(), _modes(device)
        self.changing: set[int] = set()  # the owners that are known to be written to later
        self.given: set[int] = set()  # those of a layer's arguments, if the code can be run again
        self.pending: list[Pending] = []
        self.wanted: list[EdgeTensor] = []  # computed with the next program
        self._met: set[Value] = set()  # what the programs so far have computed
        self._ids: list[EdgeIds] = []
        self._made: list[ref[EdgeTensor]] = []
        # The caller's tensors that values read, with their versions then.
        self._lent: dict[int, tuple[Tensor, int]] = {}

    def tensor(
        self, value: Value, edges: int, row: Sequence[int], *like: Any, is_bool: bool = False
    ) -> EdgeTensor:
        """The tensor of a value that was made from the operands `like`."""
        is_learned = (
            self.has_grad
            and not is_bool
            and any(
                each.is_learned
                if type(each) is EdgeTensor
                else getattr(each, "requires_grad", False)
                for each in like
            )
        )
        dtype = torch.bool if is_bool else self.dtype
        made = wrapper_tensor(
            EdgeTensor, (edges, *row), dtype=dtype, device=self.device, requires_grad=is_learned
        )
        made.capture, made.value, made.edges, made.row = self, value, edges, tuple(row)
        made.is_bool, made.is_learned = is_bool, is_learned
        self._made.append(ref(made))
        return made

    def lend(self, tensor: Tensor, rows: int) -> Tensor:
        """One of the caller's tensors, as the matrix that a value reads."""
        if tensor.device != self.device and tensor.is_cpu and not tensor.dim():
            tensor = tensor.to(self.device)
        if not (is_eager(tensor) and tensor.device == self.device and tensor.numel()):
            raise UnfusedError("one of its tensors is empty, on another device or not a plain one")
        if tensor.dtype is not self.dtype:
            if tensor.is_complex() or (tensor.dtype is torch.float64 and tensor.dim()):
                raise UnfusedError(f"one of its tensors is {tensor.dtype}")
            tensor = tensor.to(self.dtype)
        own = as_matrix(tensor, rows)
        owner = owner_of(own)
        if own.is_inference() or id(owner) in self.changing:  # The first counts no writes.
            return own.clone()
        version = version_of(own)
        if self._lent.setdefault(id(owner), (owner, version))[1] != version:
            raise RetryError(_CHANGED)
        return own

    def on_edges(self, tensor: Tensor) -> EdgeTensor:
        """A stand-in for a real tensor with a row for each edge, on which the rules then work."""
        edges, *row = tensor.shape
        made = self.tensor(Value("edge", 0), edges, row, tensor, is_bool=tensor.dtype is torch.bool)
        made.computed = tensor
        return made

    def watching(self, ids: Tensor) -> EdgeIds:
        made = ids.as_subclass(EdgeIds)
        made.capture, made.plain = self, ids
        self._ids.append(made)
        return made

    def value_of(self, tensor: EdgeTensor) -> Value:
        """A real tensor is read anew each time, as it may have been written to."""
        if root_of(tensor).computed is None and tensor.capture is self:
            tensor.is_read = True
            return tensor.value
        rows = self.lend(made_real(tensor), tensor.edges)
        return Value("edge", rows.shape[1], tensor=rows)

    def call(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """`func(*args, **kwargs)`, by its rule if it has one that covers the arguments."""
        cause, own = None, among(EdgeTensor, (args, kwargs))
        if not args and "input" in kwargs and func in self.rules:
            args, kwargs = (kwargs["input"],), {k: v for k, v in kwargs.items() if k != "input"}
        if self.is_open and self.given:
            self._check_may_go_on(func, args, kwargs, own)
        if self.is_open and (own or func in GATHERS):
            if func in QUERIES:
                with without_subclasses():
                    return func(*args, **kwargs)
            if _modes(self.device) != self._modes:
                raise RetryError("it uses an autograd.Function, no_grad, autocast or a transform")
            if func in self.rules:
                try:
                    return self.rules[func](self, *args, **kwargs)
                except UnfusedError as error:
                    cause = str(error)
                except (TypeError, AttributeError, LookupError):  # torch accepts or refuses them.
                    cause = "of its arguments"
        if own:
            if lazy := [each for each in own if root_of(each).computed is None]:
                name = getattr(func, "__name__", str(func))
                cause = f"{name}: {cause}" if cause else f"{name} has no fused form"
                notes.note_unfused(self.cause or cause, max(prod(each.row) for each in lazy))
            self.compute(own)
            # What may be a copy is taken before `func` can write to its base.
            self.compute([each for each in self.alive() if root_of(each).computed is not None])
            args, kwargs = replaced(made_real, (args, kwargs))
        return func(*args, **kwargs)

    def _check_may_go_on(
        self, func: Any, args: Sequence[Any], kwargs: dict[str, Any], own: list[EdgeTensor]
    ) -> None:
        """What code that holds the stand-ins itself cannot do with them."""
        for target in written_by(func, args, kwargs):
            real = root_of(target).computed if type(target) is EdgeTensor else target
            if real is not None and id(owner_of(real)) in self.given:
                raise RetryError("it writes to one of its arguments")
        if own and func in _REDEFINING:
            raise RetryError(f"it calls {func.__name__} on an edge value")
        if func in _WATCHING and any(each.is_read for each in own):
            raise RetryError("it asks for the gradient of an edge value that it has used")

    def alive(self) -> list[EdgeTensor]:
        """The tensors that are still in use and not yet computed."""
        self._made = [each for each in self._made if each() is not None]
        found = (each() for each in self._made)
        return [each for each in found if each is not None and each.computed is None]

    def settle(self, messages: Any = None) -> None:
        """Puts the values that the code has kept on the gradient's path, as in eager code."""
        base = root_of(messages) if type(messages) is EdgeTensor else None
        used = [
            (each, each.value)
            for each in self.alive()
            if each.is_read and each.is_learned and root_of(each) is not base
            if each.value not in self._met and not is_looked_through(each.value)
        ]
        for tensor, value in used:
            rows, tensor.is_read = self.lend(made_real(tensor), tensor.edges), False
            value.op, value.args, value.numbers, value.tensor = "edge", (), (), rows

    def stop(self) -> None:
        self.is_open = False
        self._met.clear()
        while self._ids:
            ids: Any = self._ids.pop()
            vars(ids).clear()
            ids.__class__ = Tensor

    def close(self) -> None:
        """Computes whatever is still in use, and turns each stand-in into its plain tensor."""
        self.compute(self.alive())
        left, self._made = [each() for each in self._made], []
        if self.given and any(
            each is not None and each.is_read and each.is_learned for each in left
        ):
            raise RetryError("it keeps an edge value whose gradient would miss the fused steps")
        self.stop()
        for tensor in left:
            if tensor is not None and tensor.computed is not None:
                plain, tensor.successor = tensor.successor, None
                plain = tensor.computed.view(tensor.computed.shape) if plain is None else plain
                try:
                    torch.utils.swap_tensors(tensor, plain)
                except RuntimeError:
                    raise RetryError("an extension or a weak reference holds a value") from None

    def compute(self, tensors: Iterable[EdgeTensor]) -> None:
        """Runs one program, for each number of edges, for these and for all that is pending."""
        tensors = [*tensors, *self.wanted]
        kept = {id(each): each for each in map(root_of, tensors) if each.computed is None}
        pending, self.pending, self.wanted = self.pending, [], []
        if (kept or pending) and (
            others := [each for each in self.alive() if id(each) not in kept]
        ):
            roots = [goal.values[0] for each in pending for goal in each.goals]
            met = set(in_order([*roots, *(each.value for each in kept.values())]))
            kept |= {id(each): each for each in others if self._is_worth_keeping(each, met)}
        counts = [each.edges for each in kept.values()] + [each.edges for each in pending]
        for edges in dict.fromkeys(counts):
            own = [each for each in kept.values() if each.edges == edges]
            asked = [each for each in pending if each.edges == edges]
            goals = [Goal("keep", (each.value,)) for each in own]
            goals += [goal for each in asked for goal in each.goals]
            results = iter(self._run(goals, edges))
            for tensor in own:
                rows = next(results)[0]
                rows = rows.bool() if tensor.is_bool else rows
                tensor.become(rows if len(tensor.row) == 1 else rows.view(edges, *tensor.row))
                tensor.value = Value("edge", 0)  # It lets go of what it was made from.
            for each in asked:
                each.result = each.finish(*(next(results) for _ in each.goals))
                notes.note_fused(each.place)
                each.goals = []
        for tensor in tensors:
            take_view(tensor)

    def _is_worth_keeping(self, tensor: EdgeTensor, met: set[Value]) -> bool:
        """Whether it costs less to keep than to compute again, layer after layer."""
        value = tensor.value
        if tensor.view_of is not None or not value.args:
            return False
        if value in met and value.width <= NARROW:
            return True
        return self.keeps_costly and any(
            each.op == "linear" and each in met for each in in_order([value])
        )

    def check_unchanged(self, tensors: Iterable[Tensor | None]) -> None:
        for tensor in tensors:
            lent = None if tensor is None else self._lent.get(id(owner_of(tensor)))
            if lent is not None and version_of(lent[0]) != lent[1]:
                raise RetryError(_CHANGED)

    def _run(self, goals: list[Goal], edges: int) -> list[tuple[Any, Any]]:
        values = list(in_order(goal.values[0] for goal in goals))
        self.check_unchanged(value.tensor for value in values)
        self._met.update(values if self.given else ())
        rewritten = summed_first(goals, values)
        if len(rewritten) == 1 and (found := self._by_own_kernel(rewritten[0][0])) is not None:
            results: Sequence[Any] = found, None
        else:
            program, tensors, sides = written_out([goal for goal, _ in rewritten])
            needs = [self.has_grad and tensor.requires_grad for tensor in tensors]
            for table, at in running.saved_by(program, needs) if any(needs) else ():
                if table == "input":
                    tensors[at] = self._to_save(tensors[at])
            results = running.run(program, tensors, Domain(sides, edges, self.device))
        return [
            (first if after is None else after(first), second)
            for (_, after), first, second in zip(
                rewritten, results[::2], results[1::2], strict=True
            )
        ]

    def _to_save(self, tensor: Tensor) -> Tensor:
        """A copy of a tensor that the caller may go on to change, as eager code lets it."""
        owner = owner_of(tensor)
        is_lent = id(owner) in self._lent and not (owner.is_leaf and owner.requires_grad)
        return tensor.clone() if is_lent else tensor

    def _by_own_kernel(self, goal: Goal) -> Tensor | None:
        """A bare gather, or a sum of rows that are at most weighted."""
        (value,) = goal.values
        if goal.kind == "keep" and value.op == "node":
            return gather(Plan(value.side), value.tensor)
        rows, weight = as_weighted(value)
        if goal.kind != "sum" or rows.op != ("node" if weight is not None or rows.side else "edge"):
            return None
        plan = Plan(goal.side, rows.side)
        if weight is None:
            return total(plan, rows.tensor)
        heads = self._to_save(rows.tensor).view(rows.side.size, weight.shape[1], -1)
        return total(plan, heads, 0, self._to_save(weight)).flatten(1)


def _modes(device: torch.device) -> tuple[Any, ...]:
    return (
        torch.is_grad_enabled(),
        is_eager(),
        torch.is_autocast_enabled(device.type),
        saved_tensor_hooks(),
    )


def written_by(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor]:
    """The tensors that a call is about to change."""
    is_in_place = kwargs.get("inplace") or _IN_PLACE.fullmatch(getattr(func, "__name__", ""))
    target = args[0] if args and is_in_place else kwargs.get("out")
    targets = target if isinstance(target, (tuple, list)) else [target]
    return [each for each in targets if isinstance(each, Tensor)]
