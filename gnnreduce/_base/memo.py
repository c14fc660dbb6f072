"""Values that are derived from a plan once, and are then safe to use on any stream."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor

from gnnreduce._base.streams import CaptureError, Streams

T = TypeVar("T")


class Memo(dict[Hashable, Any]):
    """What `remember` keeps. On a GPU, each value that it built is inside a `Held`."""

    __slots__ = ("streams",)

    def __init__(self, streams: Streams | None) -> None:
        self.streams = streams


class Held:
    """A value that the current stream is writing, and the streams that may read it."""

    __slots__ = ("_is_captured", "_origin", "_streams", "_value", "readers")

    def __init__(self, value: Any, streams: Streams) -> None:
        self._value, self._streams = value, streams
        self._origin = streams.current()
        self._is_captured = streams.capture() is not None
        self.readers = set() if self._is_captured else {self._origin}

    def take(self) -> Any:
        """The value, for work on the current stream."""
        streams = self._streams
        stream = streams.current()
        # A capture can wait for nothing outside itself, and `torch.cuda.graph` synchronises first.
        if stream not in self.readers and streams.capture() is None:
            if self._is_captured:
                raise CaptureError(
                    "these edges were grouped inside a CUDA graph, and so exist only in its "
                    "replays; build the Graph or the matrix before the capture"
                )
            streams.hand_over(self._origin, _tensors_in(self._value))
            self.readers.add(stream)
        return self._value


def remember(memo: Memo, key: Hashable, build: Callable[[], T]) -> T:
    """`memo[key]`, built if need be, in a form that autograd can use whatever mode is on now.

    The value must need no gradient. Threads that race build equal values, and all get the first.
    """
    value, streams = memo.get(key), memo.streams
    if streams is None:
        return memo.setdefault(key, outside_inference(build)) if value is None else value
    if value is None:
        capture = streams.capture()
        if capture is not None:  # It holds nothing until a replay, so no other call may find it.
            key = key, capture
        value = memo.get(key) or memo.setdefault(key, Held(outside_inference(build), streams))
    return value.take()


def recall(memo: Memo, key: Hashable) -> Any:
    """What `remember` has for `key` from outside any capture, or None."""
    value = memo.get(key)
    return value.take() if type(value) is Held else value


def outside_inference(build: Callable[[], T]) -> T:
    """`build()`, for a result that may outlive `inference_mode`."""
    if not torch.is_inference_mode_enabled():
        return build()
    with torch.inference_mode(False):
        return build()


def _tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (tuple, list)):
        for part in value:
            yield from _tensors_in(part)
    elif hasattr(value, "tensors"):
        yield from value.tensors()
