"""The tensor that the user's code holds in place of a value that has not been computed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from threading import RLock
from typing import Any
from weakref import ref

import torch
from torch import Tensor

from gnnreduce._base.torch_private import (
    forbid_data_pointer,
    never_traced,
    tree_map,
    without_subclasses,
    wrapper_tensor,
)
from gnnreduce._fusion.recording.functions import QUERY, kind_of
from gnnreduce._fusion.recording.rows import Recorded

_ATOMS = frozenset((int, float, bool, str, type(None), torch.Size))
# Held while tensors become plain, as the threads that a model starts may share one.
RELEASING = RLock()


class ViewStep:
    """How a view is taken from its parent: result `index` of `operator(parent, *args)`."""

    __slots__ = ("args", "index", "kwargs", "operator", "tracks_grad")

    def __init__(
        self, operator: Any, args: Sequence[Any], kwargs: Any, index: int | None, tracks_grad: bool
    ) -> None:
        self.operator, self.args, self.kwargs = operator, args, kwargs
        self.index, self.tracks_grad = index, tracks_grad

    def take(self, parent: Tensor) -> Tensor:
        with torch.set_grad_enabled(self.tracks_grad):
            out = self.operator(parent, *self.args, **self.kwargs)
        return out if self.index is None else out[self.index]


class Contents:
    """What a deferred tensor holds now. A write gives a base new `rows`; its views then follow."""

    __slots__ = (
        *("recorder", "shape", "strides", "offset", "dtype", "device", "born", "serial"),
        *("rows", "parent", "step", "taken_from", "is_used", "adopted", "copies", "tensor"),
        "__weakref__",
    )

    def __init__(
        self, recorder: Any, like: Tensor | Recorded, device: torch.device, strides: Any = None
    ) -> None:
        self.recorder, self.device = recorder, device
        self.shape, self.dtype = tuple(like.shape), like.dtype
        is_tensor = isinstance(like, Tensor)
        self.strides = like.stride() if isinstance(like, Tensor) else strides
        self.offset = like.storage_offset() if isinstance(like, Tensor) else 0
        self.rows: Any = None if is_tensor else like  # A view's are worked out when first read.
        self.parent: Contents | None = None
        self.step: Any = None
        self.taken_from: Recorded | None = (
            None  # the parent's rows that a view's are up to date with
        )
        self.born = self.serial = 0  # when it was made, and when it was made or last written to
        self.adopted: Any = False  # the autograd node that `rows` are known to lead to
        self.is_used = False  # whether anything has been computed from it
        self.copies = 0  # the writes to it that torch has made, each on a copy
        self.tensor: Callable[[], Any] = type(None)

    def chain(self) -> list[Contents]:
        """Its base, and then each view on the way to itself."""
        found = [self]
        while found[-1].parent is not None:
            found.append(found[-1].parent)
        return found[::-1]

    def view_of(self, base: Tensor) -> Tensor:
        """The same view, of a real base."""
        for each in self.chain()[1:]:
            base = each.step.take(base)
        return base


class Deferred(Tensor):
    """It has a shape, a dtype and its usual place in autograd's graph, but no memory."""

    deferred_contents: Contents
    deferred_tap: Any = None
    deferred_plain: Tensor | None = None  # what takes its calls, if it could not become that

    @classmethod
    def holding(cls, contents: Contents) -> Deferred:
        made = wrapper_tensor(
            cls,
            contents.shape,
            contents.strides,
            contents.offset,
            dtype=contents.dtype,
            device=contents.device,
        )
        forbid_data_pointer(made)  # An extension that asks gets an error, and not a null pointer.
        made.deferred_contents = contents
        return made

    def follow(self, contents: Contents) -> None:
        self.deferred_contents, contents.tensor = contents, ref(self)

    def as_subclass(self, cls: Any) -> Any:
        """torch's own asks for no override."""
        return self.__torch_function__(Tensor.as_subclass, (Deferred,), (self, cls))

    @classmethod
    @never_traced
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if kind_of(func) == QUERY and args and type(first := args[0]) is cls:
            is_waiting = first.deferred_plain is None
            if is_waiting and not first.deferred_contents.recorder.has_other_hooks():
                with without_subclasses():
                    return func(*args, **kwargs)
        with RELEASING:
            own = deferred_in(args, kwargs.values())
            is_plain = not own or any(each.deferred_plain is not None for each in own)
            recorder: Any = is_plain or own[0].deferred_contents.recorder
        if is_plain:
            return func(*with_plain(args), **with_plain(kwargs))
        return recorder.call(func, types, args, kwargs, own)

    @classmethod
    @never_traced
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        own = deferred_in(args, kwargs.values())
        if any(each.deferred_plain is not None for each in own):
            return func(*with_plain(args), **with_plain(kwargs))
        return own[0].deferred_contents.recorder.dispatch(func, args, kwargs, own)


def tensors_in(*groups: Iterable[Any]) -> list[Tensor]:
    """The tensors among some arguments, also those in lists and dicts."""
    found = []
    for values in groups:
        for value in values:
            if type(value) in _ATOMS:
                continue
            if isinstance(value, Tensor):
                found.append(value)
            elif isinstance(value, (tuple, list)):
                found += tensors_in(value)
            elif isinstance(value, dict):
                found += tensors_in(value.values())
            elif type(value) is slice:
                found += tensors_in((value.start, value.stop, value.step))
    return found


def deferred_in(*groups: Iterable[Any]) -> list[Deferred]:
    return [each for each in tensors_in(*groups) if type(each) is Deferred]


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """As `tree_map`, which takes longer on the usual arguments than recording them does."""
    if type(value) in (tuple, list):
        return type(value)([map_leaves(function, each) for each in value])
    if type(value) is dict:
        return {key: map_leaves(function, each) for key, each in value.items()}
    is_tree = isinstance(value, (tuple, list, dict)) and type(value) not in (Recorded, torch.Size)
    return tree_map(function, value) if is_tree else function(value)


def map_deferred(function: Callable[[Deferred], Any], value: Any) -> Any:
    return map_leaves(lambda each: function(each) if type(each) is Deferred else each, value)


def with_plain(value: Any) -> Any:
    """Arguments, with the plain tensor that stands for any deferred one."""
    return map_deferred(lambda t: t if t.deferred_plain is None else t.deferred_plain, value)
