"""Records ATen operators, which torch hands over below autograd."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from math import prod
from typing import Any

import torch
from torch import Tensor

from gnnreduce._base import torch_private as private
from gnnreduce._fusion.recording import limits, notes
from gnnreduce._fusion.recording.deferred import (
    Contents,
    Deferred,
    ViewStep,
    deferred_in,
    map_deferred,
    map_leaves,
    tensors_in,
)
from gnnreduce._fusion.recording.rows import Recorded, UnfusedError, require
from gnnreduce._fusion.recording.rules import RESHAPES, Operator, describe
from gnnreduce._fusion.recording.strides import dense_strides, result_order
from gnnreduce._fusion.recording.tensors import (
    DeferredTensors,
    as_new_value,
    nearest_rows,
    unfused,
)

# Reductions wait no deeper than this, so that a long loop does not hold all of its inputs.
_DEEPEST = 24
_FACTORIES = frozenset(("new_zeros", "new_ones", "new_full", "new_empty", "new_empty_strided"))
ELSEWHERE = "it is used in a checkpoint, a transform, compiled code or another thread"
_ON_NODES = "it is on the nodes"


class _Current(threading.local):
    recorder: Any = None
    small_in: Any = None  # the surroundings of a call that is too small to be recorded
    small_layer: Any = NotImplemented  # its layer, whose other methods need not look again


CURRENT = _Current()


def surroundings() -> tuple[Any, ...]:
    """What must stay as it was for recording to go on. A checkpoint changes one of the first two,
    and must not be recorded into a graph that its second run will not have."""
    return (
        private.saved_tensor_hooks(),
        private.is_forward_grad_enabled(),
        torch.is_inference_mode_enabled(),
        private.are_transforms_active(),
        private.is_tracing(),
        private.forward_mode_level(),
        private.count_dispatch_modes(),
        private.is_dynamo_watching(),
    )


class OperatorRecorder:
    """An operator that has a rule extends the graph. Any other runs on materialized values.

    Either way we work `above_autograd`, so that what we compute has a history of its own.
    """

    def __init__(self) -> None:
        self.tensors = DeferredTensors()
        self.inputs = self.tensors.inputs
        self.surroundings: tuple[Any, ...] = ()  # as they were when it was opened
        self.is_busy = False  # It is running code of its own.
        self.dispatch_keys = private.dispatch_keys_without_autocast()
        self._lock = threading.RLock()
        self._tracks_grad = False  # at the start of the torch function that is running

    def is_recording(self) -> bool:
        return CURRENT.recorder is self and surroundings() == self.surroundings

    def has_other_hooks(self) -> bool:
        """As in a checkpoint. Even a query must then make a deferred tensor plain, or code that
        looks at its class would take another way in the second run than in the first."""
        return private.saved_tensor_hooks() != self.surroundings[0]

    def above_autograd(self, is_elsewhere: bool = False) -> AbstractContextManager[None]:
        """`is_elsewhere` says that the surroundings may have changed."""
        return self._in_own_surroundings() if is_elsewhere else _AboveAutograd(self)

    @contextmanager
    def _in_own_surroundings(self) -> Iterator[None]:
        tracks_grad, (hooks, _, is_inference, *_) = torch.is_grad_enabled(), self.surroundings
        with (
            self._lock,
            torch.inference_mode(is_inference),
            torch.set_grad_enabled(tracks_grad),
            private.only_saved_tensor_hooks(hooks if self.tensors.is_open else None),
            private.without_transforms(),
            _AboveAutograd(self),
        ):
            yield

    def _materialize(self, own: Sequence[Deferred], reason: str) -> None:
        """All in one go, as they may share work."""
        values = [self.tensors.current(each.deferred_contents).value for each in own]
        if missing := [value for value in values if not value.is_materialized]:
            self.tensors.materialize(missing, reason)

    def dispatch(self, func: Any, args: Any, kwargs: Any, own: list[Deferred]) -> Any:
        operator, tensors = describe(func), self.tensors
        if operator.composite:  # Inference mode leaves these whole.
            with private.without_function_overrides():
                return operator.composite(*args, **kwargs)
        is_recording = (tensors.in_call and CURRENT.recorder is self) or self.is_recording()
        is_recording = is_recording and all(e.deferred_contents.recorder is self for e in own)
        # The autograd of our own operators turns gradients off around them.
        is_ours = tensors.in_call and is_recording and func.namespace == "gnnreduce"
        tracks_grad = self._tracks_grad if is_ours else torch.is_grad_enabled()
        with self.above_autograd(not is_recording), torch.set_grad_enabled(tracks_grad):
            if not (is_recording and tensors.in_call):
                for each in own:  # What is calling may give the result a gradient of its own.
                    each.deferred_contents.recorder.tensors.expose([each])
            stays_deferred = operator.is_view and (is_recording or operator.name == "detach")
            if (stays_deferred or operator.changes_shape) and type(args[0]) is Deferred:
                return self._view(func, operator, args, kwargs)
            if is_recording:
                result = self._record(func, operator, args, kwargs, own)
                if result is not NotImplemented:
                    return result
            if own:
                args, kwargs, targets = self._real_arguments(operator, args, kwargs, own, "", False)
        result = func(*args, **kwargs)  # torch's own graph gives its gradient.
        return self._after_writes(result, targets, False) if own else result

    def _record(self, func: Any, operator: Operator, args: Any, kwargs: Any, own: Any) -> Any:
        """The result with a history of its own, or else NotImplemented."""
        tensors, cause = self.tensors, None
        for each in own:
            tensors.check_history(each)
        if operator.name in _FACTORIES or operator.name.endswith("_like"):
            rows = nearest_rows(own[0].deferred_contents) if own else None
            is_on_edges = rows is not None and rows.edges in self.inputs.recorded_counts
            dtypes = {args[0].dtype, kwargs.get("dtype") or args[0].dtype}
            if own and not (operator.rule and is_on_edges and dtypes <= self.inputs.floats()):
                # They read no numbers. In TorchScript, a reduction may be about to write to it.
                like = args[0]
                blank = torch.empty_strided(
                    like.shape, like.stride(), dtype=like.dtype, device="meta"
                )
                kwargs = {**kwargs, "device": kwargs.get("device") or like.device}
                return self._wrap_real(func(blank, *args[1:], **kwargs), True)
        writes_to_real = operator.returns_written and any(
            type(each) is not Deferred for each in _written(operator, args, kwargs)
        )
        if writes_to_real:
            self.tensors.expose(own)
            self._materialize(own, f"{operator.name}_ writes it into a real tensor")
            return NotImplemented
        if operator.rule is not None:
            try:
                return self._by_rule(operator, args, kwargs, own)
            except UnfusedError as error:
                cause = str(error)
            except (TypeError, AttributeError, LookupError, ValueError):
                cause = "its arguments are not supported"  # torch accepts or refuses them.
        if not own:
            return NotImplemented
        reason = unfused(operator.name, cause)
        args, kwargs, targets = self._real_arguments(operator, args, kwargs, own, reason, True)
        result = self._after_writes(func(*args, **kwargs), targets, True)
        if any(
            each.requires_grad and each.layout != torch.strided for each in tensors_in([result])
        ):
            tensors.expose(own)
        return map_leaves(self._wrap_real, result)

    def _by_rule(self, operator: Operator, args: Any, kwargs: Any, own: list[Deferred]) -> Any:
        tensors, inputs, tracks_grad = self.tensors, self.inputs, torch.is_grad_enabled()
        device = (own or tensors_in(args))[0].device
        if not own and device != inputs.device:
            require(not tensors.serial, "the model has recorded work on another device")
        require(own or limits.has_engine(device), "this device has no fused kernels")
        inputs.device = device
        deferred: list[Recorded] = []

        def read(tensor: Deferred) -> Recorded | Tensor:
            rows = tensors.read(tensor, tracks_grad)
            if not rows.before:
                return tensors.real(rows)
            deferred.append(rows)
            return rows

        given, named = map_deferred(read, (args, kwargs)) if own else (args, kwargs)
        if not own and not operator.crosses:
            given = self._start_on_edges(operator, given)
        for rows in deferred:
            is_covered = operator.any_dtype or rows.dtype in (*inputs.floats(), torch.bool)
            require(is_covered, f"it is in {rows.dtype}")
        if own and not operator.crosses:
            # A step on the nodes waits only while the messages before it may be used again.
            is_on_edges = any(rows.edges in inputs.recorded_counts for rows in deferred)
            require(is_on_edges or (deferred and tensors.holds_costly_messages()), _ON_NODES)
        if operator.written:
            _require_whole(args[0])
        assert operator.rule is not None
        result = operator.rule(inputs, *given, **named)
        outputs = [result] if type(result) is Recorded else result
        for rows in outputs:
            if type(rows) is Recorded and rows.before:
                require(rows.value.width <= limits.widest_row(device), "its rows are too wide")
        if operator.written:
            return self._overwrite(args[0], result)
        order = result_order(operator.name, args, kwargs)
        made = [self._wrap(each, order) if type(each) is Recorded else each for each in outputs]
        return made[0] if type(result) is Recorded else type(result)(made)

    def _start_on_edges(self, operator: Operator, args: Any) -> Any:
        """The arguments, with the largest real tensor that has a row for each edge recorded."""
        inputs, is_product = self.inputs, operator.name in ("mm", "addmm", "bmm")
        require(inputs.layout or inputs.is_large_on_edges(tensors_in(args)), "it is small")
        # A linear layer's input has been flattened, and its weight is never the one.
        given = [args[operator.name == "addmm"]] if is_product else tensors_in(args)
        found = [(each, inputs.layout_of(each.shape)) for each in given]
        if is_product and inputs.layout and not len(given[0].flatten(0, -2)) % prod(inputs.layout):
            found = [(given[0], inputs.layout)]
        on_edges = [
            (each, layout) for each, layout in found if layout and each.dtype in inputs.floats()
        ]
        require(on_edges and not operator.name.endswith("_like"), "it is not on the edges")
        tensor, (before, edges) = max(on_edges, key=lambda pair: pair[0].numel())
        is_widened = inputs.computed_in(tensor.dtype) is not tensor.dtype
        require(limits.has_cpu_engine(inputs.device) or not is_widened, "a GPU would copy it wider")
        require(tensor.numel() <= edges * limits.widest_row(inputs.device), "its rows are too wide")
        rows = inputs.on_edges(tensor, before, edges)
        return map_leaves(lambda each: rows if each is tensor else each, args)

    def _own_value(self, rows: Recorded) -> Recorded:
        if rows.value.op == "result" and not rows.value.has_owner:
            rows.value.has_owner, rows.value.place = True, notes.current_line()
            if rows.value.depth > _DEEPEST:
                self.tensors.materialize([rows.value], "")
            return rows
        if rows.before:
            rows = as_new_value(rows)
            rows.value.dtype = rows.value.dtype or self.inputs.computed_in(rows.dtype)
        return rows

    def _wrap(self, rows: Recorded, order: Tensor | None) -> Deferred:
        strides = dense_strides(rows.shape, order)
        if not rows.before and rows.value.is_materialized:
            strides = rows.value.tensor.stride()
        return self.tensors.wrap(Contents(self, self._own_value(rows), self.inputs.device, strides))

    def _wrap_real(self, value: Any, always: bool = False) -> Any:
        """Autograd is about to replace the history of an operator's result with its own."""
        if type(value) is not Tensor or not (always or value.requires_grad):
            return value
        if value.layout != torch.strided or value.is_nested:
            return value.detach()
        return self.tensors.wrap(
            Contents(self, Recorded.whole(value), value.device, value.stride())
        )

    def _overwrite(self, target: Deferred, result: Recorded) -> Deferred:
        require(result.shape == target.shape and result.dtype is target.dtype, "of its shapes")
        base = target.deferred_contents.chain()[0]
        rows = self._own_value(result)
        if not rows.before and rows.shape != base.shape:
            rows = Recorded.whole(self.tensors.real(rows).reshape(base.shape))
        self.tensors.write(base, rows.reshaped(base.shape))
        return target

    def _view(self, func: Any, operator: Operator, args: Any, kwargs: Any) -> Any:
        """Nothing is worked out until the view is read, as autograd takes many that never are."""
        tensor, *rest = args
        if operator.changes_shape:
            func = getattr(getattr(torch.ops.aten, operator.name), private.overload_of(func))
        if self.tensors.is_open and operator.name != "detach":
            self.tensors.check_history(tensor)
        with private.without_dispatch_overrides(), private.below_views_and_autograd():
            found = func(tensor, *rest, **kwargs)
        tracks_grad = torch.is_grad_enabled() and operator.name != "detach"
        if operator.name == "_unsafe_view":  # A write to its result must reach its base's history.
            func = torch.ops.aten.view.default
        is_many, made = not isinstance(found, Tensor), []
        for at, like in enumerate(found if is_many else [found]):
            contents = Contents(self, like, tensor.device)
            contents.parent = tensor.deferred_contents
            contents.step = ViewStep(func, rest, kwargs, at if is_many else None, tracks_grad)
            made.append(contents)
        if operator.changes_shape:
            with private.without_dispatch_overrides(), private.below_views_and_autograd():
                tensor.as_strided_(made[0].shape, made[0].strides, made[0].offset)
            before = tensor.deferred_contents
            made[0].serial, before.tensor = before.serial, type(None)
            tensor.follow(made[0])
            return tensor
        return [*map(self.tensors.wrap, made)] if is_many else self.tensors.wrap(made[0])

    def _real_arguments(
        self, operator: Operator, args: Any, kwargs: Any, own: Any, reason: str, has_history: bool
    ) -> tuple[Any, Any, list[tuple[Deferred, Tensor, Tensor]]]:
        """The arguments as real tensors. One that is written to is a view of its base's copy."""
        reason = reason or ELSEWHERE
        written = [each for each in _written(operator, args, kwargs) if type(each) is Deferred]
        copies: dict[Contents, Tensor] = {}
        targets = []
        for tensor in written:
            contents = tensor.deferred_contents
            if (base := contents.chain()[0]) not in copies:
                tensors = base.recorder.tensors
                real = tensors.real(tensors.current(base), base, reason)
                with torch.set_grad_enabled(has_history):
                    copies[base] = real.clone()
                base.is_used = True
            targets.append((tensor, copies[base], contents.view_of(copies[base])))
        views = {id(tensor): view for tensor, _, view in targets}
        others = [each for each in own if id(each) not in views]
        self._materialize([e for e in others if e.deferred_contents.recorder is self], reason)

        def real_of(tensor: Deferred) -> Tensor:
            if id(tensor) in views:
                return views[id(tensor)]
            tensors = tensor.deferred_contents.recorder.tensors
            return tensors.real(tensors.read(tensor, has_history), tensor.deferred_contents, reason)

        return map_deferred(real_of, args), map_deferred(real_of, kwargs), targets

    def _after_writes(self, result: Any, targets: Any, has_history: bool) -> Any:
        for tensor, copy, _ in targets:
            base = tensor.deferred_contents.chain()[0]
            base.recorder.tensors.write_real(base, copy, has_history)
        written = {id(view): tensor for tensor, _, view in targets}
        return map_leaves(lambda each: written.get(id(each), each), result) if written else result


class _AboveAutograd:
    """Within it, torch works as it did when the recording began, and no mode or autocast is on."""

    def __init__(self, recorder: OperatorRecorder) -> None:
        self.recorder, self.was_busy = recorder, recorder.is_busy
        self.keys = private.with_dispatch_keys(*recorder.dispatch_keys)
        self.functions = private.without_function_overrides()

    def __enter__(self) -> None:
        self.recorder.is_busy = True
        self.keys.__enter__()
        self.functions.__enter__()

    def __exit__(self, *error: Any) -> None:
        self.functions.__exit__(*error)
        self.keys.__exit__(*error)
        self.recorder.is_busy = self.was_busy


class SeeingOperators(private.UntracedDispatchMode):
    """Shows the recorder the operators of one call, although its arguments are all real."""

    def __init__(self, recorder: OperatorRecorder) -> None:
        super().__init__()
        self.recorder = recorder

    @private.never_traced
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, operator = kwargs or {}, describe(func)
        own = deferred_in(args, kwargs.values())
        if operator.composite:
            with self:
                return operator.composite(*args, **kwargs)
        if own or (operator.rule and not operator.is_view and not operator.written):
            return self.recorder.dispatch(func, args, kwargs, own)
        return func(*args, **kwargs)


def _written(operator: Operator, args: Any, kwargs: Any) -> list[Tensor]:
    given = (args[at] if at < len(args) else kwargs.get(name) for at, name in operator.written)
    return tensors_in(given) if operator.written else []


def _require_whole(target: Deferred) -> None:
    """A write is recorded if it replaces every element of its base, and autograd follows it."""
    views = target.deferred_contents.chain()[1:]
    names = [describe(view.step.operator).name for view in views]
    require(RESHAPES.issuperset(names) and "detach" not in names, "it writes through a view")
    is_tracked = all(view.step.tracks_grad for view in views) and torch.is_grad_enabled()
    require(is_tracked or not private.owner_of(target).requires_grad, "autograd does not see it")
