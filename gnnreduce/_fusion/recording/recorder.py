"""Records one call of a model: decides what happens at each torch function, above autograd."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gnnreduce._base import torch_private as private
from gnnreduce._fusion.recording import contractions, functions
from gnnreduce._fusion.recording.deferred import (
    RELEASING,
    Contents,
    Deferred,
    deferred_in,
    map_deferred,
)
from gnnreduce._fusion.recording.escapes import make_plain, replace_object
from gnnreduce._fusion.recording.operators import ELSEWHERE, OperatorRecorder, SeeingOperators

_KNOWN = frozenset((Deferred, Tensor, torch.nn.Parameter))
# Each of a split's views takes the whole split again, and each unfused write copies its base.
_MOST_VIEWS, _MOST_COPIES = 32, 2


class Recorder(OperatorRecorder):
    def __init__(self) -> None:
        super().__init__()
        self._unpacked: list[tuple[list[Any], Any, Any]] = []
        self.contractions = contractions.Pending()

    def pack(self, pack: Any, unpack: Any, tensor: Tensor) -> list[Any]:
        """A function and its argument, which give a saved tensor back.

        The user's hooks never see what torch's graph over the deferred tensors saves.
        """
        if type(tensor) is Deferred:
            return [Deferred.holding, tensor.deferred_contents]
        with private.without_function_overrides():
            leaf = self.inputs.leaf_under(tensor)
            if leaf is None and (self.is_busy or not self.tensors.in_call):
                return [unpack, pack(tensor)]
            box = [Tensor.detach, tensor.detach()]
            if leaf is None:
                self._unpacked.append((box, pack, unpack))
            else:  # A copy-on-write copy takes no memory, and a hook would make it real.
                pack(leaf.view(tensor.shape))
        return box

    def release(self, tensors: Sequence[Deferred], reason: str, keeps_identity: bool) -> None:
        with self.above_autograd(True):
            make_plain(self.tensors, tensors, reason, keeps_identity)

    def release_held(self, reason: str = "") -> None:
        """Nothing deferred gets out of the outermost call, or into compiled code."""
        contractions.make_plain(self)
        if self.tensors.serial:
            self.tensors.in_python = self.tensors.serial
            with self.above_autograd(bool(reason)):
                make_plain(self.tensors, self.tensors.held(), reason, True)

    def call(self, func: Any, types: Any, args: Any, kwargs: Any, own: list[Deferred]) -> Any:
        """A function that has a deferred tensor among its arguments."""
        if contractions.DeferredContraction in types:
            return contractions.DeferredContraction.__torch_function__(func, types, args, kwargs)
        kind = functions.kind_of(func)
        if kind == functions.SCRIPT:
            self.tensors.in_python = self.tensors.serial
            with private.without_subclasses():
                return func(*args, **kwargs)
        is_recording = self.is_recording()
        if is_recording:
            self.tensors.in_python = self.tensors.serial
        needs_plain = kind in functions.NEEDS_PLAIN or kwargs.get("out") is not None
        if (
            needs_plain
            or not (is_recording and _KNOWN.issuperset(types))
            or not all(self._may_stay_deferred(each.deferred_contents) for each in own)
        ):
            reason = functions.why_plain(func) if is_recording else ELSEWHERE
            release(own, reason, kind == functions.WATCHES)
            return func(*args, **kwargs)
        if kind == functions.WRITES and not deferred_in(args[:1]):
            return self._write_to_real(func, args, kwargs)
        result = self._recorded(func, args, kwargs)
        if type(result) is tuple and len(result) > _MOST_VIEWS and len(own) == 1:
            with private.without_function_overrides():
                are_views = private.owner_of(result[0]) is private.owner_of(own[0])
            if are_views:
                del result
                release(own, f"it is split into more than {_MOST_VIEWS} pieces")
                return func(*args, **kwargs)
        return result

    def _may_stay_deferred(self, contents: Contents) -> bool:
        """A complex tensor may be conjugated by a flag, which a deferred one does not have."""
        is_often_copied = contents.chain()[0].copies >= _MOST_COPIES
        return contents.recorder is self and not (contents.dtype.is_complex or is_often_copied)

    def start(self, func: Any, args: Any, kwargs: Any) -> Any:
        """A function of real tensors, at which recording may start."""
        if functions.kind_of(func) == functions.WRITES:
            return self._write_to_real(func, args, kwargs)
        self.tensors.in_python = self.tensors.serial
        with SeeingOperators(self):
            return self._recorded(func, args, kwargs)

    def run_script(self, script: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """A scripted module, whose gathers no function mode sees."""
        if self.contractions.tensors:
            contractions.release(args, kwargs)
        with SeeingOperators(self):
            return script(*args, **kwargs)

    def _recorded(self, func: Any, args: Any, kwargs: Any) -> Any:
        tensors = self.tensors
        if tensors.in_call:
            with private.without_subclasses():
                return func(*args, **kwargs)
        tensors.in_call, self._tracks_grad = True, torch.is_grad_enabled()
        serial = tensors.serial
        try:
            with private.without_subclasses():
                result = func(*args, **kwargs)
            result = map_deferred(self._unwrapped, result)
        finally:
            tensors.in_call, self.inputs.layout = False, None
            unpacked, self._unpacked = self._unpacked, []
        for box, pack, unpack in unpacked if tensors.serial == serial else ():
            box[:] = unpack, pack(box[1])  # Nothing was deferred after all.
        return result

    def _unwrapped(self, tensor: Deferred) -> Tensor:
        """A result that torch has computed was deferred only to get it past autograd."""
        contents = tensor.deferred_contents
        base = contents.chain()[0]
        is_new = base.born > self.tensors.in_python and base.recorder is self
        if not is_new or base.rows.before or not base.rows.value.is_materialized:
            return tensor
        with private.without_function_overrides():
            real = contents.view_of(base.rows.value.tensor)
            # A factory's `requires_grad=True` is set on what its operator has returned.
            return real.requires_grad_() if tensor.requires_grad and tensor.is_leaf else real

    def _write_to_real(self, func: Any, args: Any, kwargs: Any) -> Any:
        target, *rest = args
        with private.without_function_overrides():
            pure = functions.pure_reduction(func, args, kwargs)
        if pure is None:
            own = deferred_in(args, kwargs.values())
            reason = f"{func.__name__} writes it into a plain tensor"
            with self.above_autograd():
                self._materialize(own, reason)
                args, kwargs = map_deferred(self._real, (args, kwargs))
            return func(*args, **kwargs)
        if "reduce" in func.__name__:  # Its derivative keeps the tensor as it was.
            args = target.clone(), *rest
        if deferred_in(rest, kwargs.values()):
            result = self._recorded(pure, args, kwargs)
        else:
            result = self.start(pure, args, kwargs)
        with private.without_function_overrides():
            # `out.index_add_(...)` leaves its result in `out`, which is deferred from now on.
            may_swap = type(result) is Deferred and _may_be_replaced(target, result)
            if may_swap and replace_object(target, result):
                return self.tensors.track(target)
        if type(result) is Deferred:
            with self.above_autograd():
                result = self._real(result)
        return target.copy_(result)

    def _real(self, tensor: Deferred, reason: str = "") -> Tensor:
        self.tensors.check_history(tensor)
        rows = self.tensors.read(tensor, True)
        return self.tensors.real(rows, tensor.deferred_contents, reason)


def release(tensors: Sequence[Deferred], reason: str, keeps_identity: bool = False) -> None:
    """Makes deferred tensors plain, whichever recorders they are from."""
    with RELEASING:
        for recorder in {each.deferred_contents.recorder for each in deferred_in(tensors)}:
            left = deferred_in(tensors)
            own = [each for each in left if each.deferred_contents.recorder is recorder]
            own = [each for each in own if each.deferred_plain is None]
            recorder.release(own, reason, keeps_identity)


def _may_be_replaced(target: Tensor, result: Deferred) -> bool:
    """Whether only its Python object leads to a tensor, whose contents can then be swapped."""
    return (
        type(target) is Tensor
        and target.stride() == result.stride()
        and private.owner_of(target) is target
        and target.is_inference() == result.is_inference()
        and not (target.retains_grad or private.is_held_in_cpp(target))
        and private.is_sole_owner(target)
    )
