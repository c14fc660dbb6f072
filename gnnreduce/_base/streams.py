"""What plans need to know of a GPU's streams, and of a CUDA graph that is being captured."""

from collections.abc import Hashable, Iterable

import torch
from torch import Tensor

from gnnreduce._base.torch_private import current_stream_handle


class CaptureError(RuntimeError):
    """A call cannot be part of a CUDA graph."""


class Streams:
    """torch's streams on one GPU, each known by its handle."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._index = device, device.index
        self._known: dict[int, torch.cuda.Stream] = {}

    def current(self) -> int:
        handle = current_stream_handle(self._index)
        if handle not in self._known:
            self._known[handle] = torch.cuda.current_stream(self._device)
        return handle

    def capture(self) -> Hashable | None:
        """None, or a key that only this stream's part of this capture shares."""
        stream = self.current()
        if stream == 0 or not torch.cuda.is_current_stream_capturing():
            return None
        return stream, self._capture_id(stream)

    def hand_over(self, origin: int, tensors: Iterable[Tensor]) -> None:
        """Makes the current stream wait for `origin`, and the tensors' memory for that stream."""
        stream = self._known[self.current()]
        stream.wait_stream(self._known[origin])
        for tensor in tensors:
            tensor.record_stream(stream)

    def _capture_id(self, stream: int) -> Hashable:
        return object()  # Only the driver can tell one capture from the next.


def is_capturing(streams: Streams | None) -> bool:
    return streams is not None and streams.capture() is not None


def refuse_capture(streams: Streams | None, what: str, advice: str) -> None:
    """Comes before a wait for the GPU, which would break a capture obscurely."""
    if is_capturing(streams):
        raise CaptureError(
            f"{what} synchronises with the GPU, which cannot be captured in a CUDA graph; {advice}"
        )


WARM_UP = "build a gnnreduce.Graph, and run one step on it before the capture"
