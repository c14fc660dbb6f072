"""The deferred tensors of one recording: reads them, and materializes their values."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any
from weakref import WeakSet, ref

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from gnnreduce._base.torch_private import owner_of, python_references
from gnnreduce._core import is_primitive_node
from gnnreduce._fusion.graph.costs import is_worth_keeping
from gnnreduce._fusion.graph.values import Value, in_order
from gnnreduce._fusion.recording import notes
from gnnreduce._fusion.recording.deferred import Contents, Deferred
from gnnreduce._fusion.recording.inputs import Inputs
from gnnreduce._fusion.recording.rows import Recorded, UnfusedError, to_matrix
from gnnreduce._fusion.recording.rules import RESHAPES, describe
from gnnreduce._fusion.recording.schedule import Schedule
from gnnreduce._fusion.recording.taps import Flag, Tap, with_history_of


class DeferredTensors:
    """Gradients take one of two paths. A *fused* program has its own autograd node. Beside that,
    torch builds its usual graph over the deferred tensors, which serves whatever we cannot see,
    such as TorchScript's own derivatives, and which materializes what it has saved as it goes.

    Attributes:
        in_python: The last serial number from before the running call. A later tensor may be held
            by TorchScript or another caller in C++.
        exposed: A gradient may take torch's graph through any tensor up to this serial number.
    """

    def __init__(self) -> None:
        self.inputs = Inputs(self.real)
        self.serial = self.in_python = self.exposed = 0
        self.is_open, self.in_call = True, False
        self._made: list[ref[Deferred]] = []
        self._tapped: list[ref[Deferred]] = []
        self._bases: WeakSet[Contents] = WeakSet()
        self._with_history: WeakSet[Value] = WeakSet()

    def wrap(self, contents: Contents) -> Deferred:
        made = Deferred.holding(contents)
        made.follow(contents)
        contents.born = contents.serial = self.serial = self.serial + 1
        if contents.parent is None:
            self._bases.add(contents)
        return self.track(made)

    def track(self, tensor: Any) -> Any:
        self._made.append(ref(tensor))
        return tensor

    def write(self, base: Contents, rows: Recorded) -> None:
        base.rows, base.serial = rows, self.serial + 1
        self.serial += 1

    def write_real(self, base: Contents, real: Tensor, has_history: bool) -> None:
        self.write(base, _like(base.rows, real))
        base.copies += 1
        base.adopted = False if has_history else _STALE

    def expose(self, tensors: Iterable[Deferred]) -> None:
        for tensor in tensors:
            if tensor.requires_grad:
                self.exposed = max(self.exposed, age(tensor.deferred_contents))

    def held(self) -> list[Deferred]:
        """Those that the user's code can still reach, and not only autograd."""
        found = []
        for reference in self._made:
            each = reference()
            if (type(each) is Deferred and each.deferred_plain is None) and (
                python_references(each) > _UNHELD or each.deferred_contents.born > self.in_python
            ):
                found.append(each)
        self._made = [ref(each) for each in found]
        return found

    def holds_costly_messages(self) -> bool:
        """Whether the code still holds an edge value that would be dear to compute twice."""
        for tensor in self.held():
            rows = nearest_rows(tensor.deferred_contents)
            if rows.edges in self.inputs.recorded_counts and is_worth_keeping(rows.value):
                return True
        return False

    # Reading.

    def read(self, tensor: Deferred, tracks_grad: bool) -> Recorded:
        """Its present value, for an operator that is recorded or run on it."""
        rows = self.current(tensor.deferred_contents)
        for each in tensor.deferred_contents.chain():
            each.is_used = True
        return rows if tracks_grad and tensor.requires_grad else rows.detached()

    def check_history(self, tensor: Deferred) -> None:
        """If its gradient is not that of the recorded steps, it must go through torch's graph."""
        contents = tensor.deferred_contents
        if not tensor.requires_grad:
            return
        base, node = contents.chain()[0], tensor.grad_fn
        if base.adopted is _STALE and type(base.tensor()) is Deferred:
            self.adopt(base.tensor())
        is_foreign = owner_of(tensor) is tensor if node is None else not _is_of_operator(node)
        if is_foreign and contents.adopted is not contents.rows:
            self.adopt(tensor)

    def adopt(self, tensor: Deferred) -> None:
        contents = tensor.deferred_contents
        self.expose([tensor])
        real = with_history_of(tensor, self.real(self.current(contents), contents, _FOREIGN))
        contents.rows = contents.adopted = _like(contents.rows, real)
        self._with_history.add(contents.rows.value)

    def current(self, contents: Contents) -> Recorded:
        parent = None
        for each in contents.chain():
            if parent is not None and each.taken_from is not parent.rows:
                each.rows, each.taken_from = self._take_view(each, parent), parent.rows
            if each.rows.value.is_materialized:
                self._tap_materialized(each.rows.value, each.tensor())
            parent = each
        return contents.rows

    def _take_view(self, view: Contents, parent: Contents) -> Recorded:
        step, operator = view.step, describe(view.step.operator)
        rows = parent.rows if step.tracks_grad else parent.rows.detached()
        cause = "none of its inputs has a row for each edge" if operator.rule else None
        if rows.before and (operator.name in RESHAPES or operator.rule):
            try:
                if operator.rule is not None:
                    which = {} if step.index is None else {"index": step.index}
                    rows = operator.rule(self.inputs, rows, *step.args, **step.kwargs, **which)
                return as_new_value(rows.reshaped(view.shape))
            except UnfusedError as error:
                cause = str(error)
        return Recorded.whole(step.take(self.real(rows, parent, unfused(operator.name, cause))))

    def _tap(self, tensor: Deferred | None, is_leaving: bool = False) -> Tap | None:
        if type(tensor) is not Deferred or not (self.is_open and tensor.requires_grad):
            return None
        rows = tensor.deferred_contents.rows
        if tensor.deferred_tap is None or tensor.deferred_tap.rows is not rows:
            tensor.deferred_tap = Tap(rows, None if is_leaving else tensor)
            self._tapped.append(ref(tensor))
        return tensor.deferred_tap

    def _tap_materialized(self, value: Value, tensor: Any, is_leaving: bool = False) -> None:
        """Gives a materialized value its tap, before anything reads it."""
        if value.requires_grad and tensor is not None and not self.is_temporary(tensor):
            tap = self._tap(tensor, is_leaving)
            if tap is not None and not tap.is_materialized:
                with torch.enable_grad():
                    value.tensor = tap.materialized(value.tensor)
                self._with_history.add(value)

    def is_temporary(self, tensor: Deferred) -> bool:
        """Whether it was made within the torch function that is running."""
        return self.in_call and (
            type(tensor) is not Deferred or tensor.deferred_contents.born > self.in_python
        )

    # Materializing.

    def real(self, rows: Recorded, like: Contents | None = None, reason: str = "") -> Tensor:
        """The value as a tensor that must not be written to, with the strides of `like`."""
        value, is_detached = rows.value, rows.value.op == "detach"
        value = value.args[0] if is_detached else value
        if not value.is_materialized:
            self.materialize([value], reason or "the operands have their edges in different dims")
        tensor = value.tensor.detach() if is_detached else value.tensor
        with torch.set_grad_enabled(self.is_open):
            if not rows.before:
                return tensor
            tensor = rows.to_tensor(tensor)
            if like is None or not _is_dense(like):
                return tensor.contiguous()
            if tensor.stride() == like.strides or (tensor.is_contiguous() and _is_ordered(like)):
                return tensor
            return tensor.new_empty_strided(like.shape, like.strides).copy_(tensor)

    def materialize(self, targets: Sequence[Value], reason: str, leaving: Any = ()) -> None:
        """`leaving` holds the ids of tensors that are about to become plain, on our own nodes."""
        held = self._held_values() if self.is_open else {}
        if (
            not self.is_open
        ):  # torch's graph is about to ask for whatever else it has saved on the way there.
            on_the_way = set(in_order(targets))
            saved = (each.rows.value for each in list(self._bases))
            targets = [*targets, *(each for each in saved if each in on_the_way)]
            del on_the_way
        expanded = self._taps_of_expanded()
        report = notes.NOTEBOOK.get() and notes.Materializing(
            targets, reason, self.inputs.recorded_counts
        )

        def on_materialized(value: Value, is_fused_reduction: bool) -> None:
            if value.requires_grad:
                self._with_history.add(value)
                self._tap_materialized(value, held.get(value), id(held.get(value)) in leaving)
            if report:
                report.note(value, is_fused_reduction)

        def tap_for(value: Value) -> Tap | None:
            return (
                expanded.get(value) or self._tap(held.get(value)) if value.requires_grad else None
            )

        with torch.set_grad_enabled(self.is_open):
            Schedule(targets, held, tap_for, on_materialized, self.inputs.device).run()
        if report:
            report.finish()

    def _taps_of_expanded(self) -> dict[Value, Tap]:
        """For each real, expanded tensor that the user still holds, and may differentiate by."""
        taps, kept = {}, []
        for reference, rows in self.inputs.expanded if self.is_open else ():
            each = reference()
            if each is not None and python_references(each) > _UNHELD:
                tap = taps[rows.value] = Tap(rows, None)
                tap.tensor, tap.is_crossed, tap.active.is_set = each, True, True
                kept.append((reference, rows))
        self.inputs.expanded = kept
        return taps

    def _held_values(self) -> dict[Value, Deferred | None]:
        """Each with the tensor that has just that value, and may need a tap for it."""
        held: dict[Value, Deferred | None] = {}
        for tensor in self.held():
            rows = nearest_rows(contents := tensor.deferred_contents)
            held[rows.value] = tensor if rows is contents.rows else held.get(rows.value)
        return held

    def inactive_taps(self) -> list[Flag]:
        """The flags of the held tensors that some program has passed through."""
        taps = (each.deferred_tap for each in self.held())
        return [tap.active for tap in taps if tap and tap.is_crossed and not tap.active.is_set]

    def close(self) -> None:
        """What torch's graph has saved keeps only its numbers. Its history would be a cycle."""
        self.is_open = self.in_call = False
        for value in list(self._with_history):
            value.become(value.tensor.detach())
        for reference in self._tapped:
            if type(tensor := reference()) is Deferred:
                tensor.deferred_tap = None
        self._made, self._tapped = [], []


def _references_of_a_local() -> int:
    each = torch.empty(0)
    return python_references(each)


_UNHELD = _references_of_a_local()  # It differs between versions of Python.
_FOREIGN = "it has its own backward function, as with TorchScript's own derivatives"
_STALE = object()


def unfused(name: str, cause: str | None) -> str:
    return f"{name} is not fused, as {cause}" if cause else f"{name} has no fused form"


def as_new_value(rows: Recorded) -> Recorded:
    """Each tensor has a value of its own, so that it can have a gradient of its own."""
    value = rows.value
    if value.has_owner or not (value.rows and value.args):
        rows = rows.with_value(value := Value("alias", value.width, (value,), rows=rows.edges))
    value.has_owner, value.place = True, notes.current_line()
    return rows


def age(contents: Contents) -> int:
    return max(contents.serial, contents.chain()[0].serial)


def nearest_rows(contents: Contents) -> Recorded:
    """Its own, or for a view that has not been read since the last write, its nearest parent's."""
    base, *views = contents.chain()
    rows = base.rows
    for view in views:
        if view.taken_from is not rows:
            break
        rows = view.rows
    return rows


def _like(rows: Recorded, real: Tensor) -> Recorded:
    """The same layout, on a real tensor."""
    if not rows.before:
        return Recorded.whole(real)
    with torch.enable_grad():
        matrix = to_matrix(real, rows.before, rows.edges).to(rows.value.dtype)
    return rows.with_value(Value("edge", matrix.shape[1], tensor=matrix, rows=rows.edges))


def _is_of_operator(node: Any) -> bool:
    """Whether an autograd node is one that torch, or one of our primitives, gives an operator."""
    if isinstance(node, BackwardCFunction):
        return is_primitive_node(node)
    name = type(node).__name__
    return name[-1].isdigit() or name == "CopySlices"


def _is_ordered(contents: Contents) -> bool:
    steps = [step for step, size in zip(contents.strides, contents.shape, strict=True) if size > 1]
    return steps == sorted(steps, reverse=True)


def _is_dense(contents: Contents) -> bool:
    """Whether its elements fill their memory, in any order of dims."""
    step = 1
    for stride, size in sorted(zip(contents.strides, contents.shape, strict=True)):
        if size > 1 and stride != step:
            return False
        step *= size
    return True
