"""Kernels for each kind of device, behind one interface. Nothing here is public."""

import threading

import torch

from gnnreduce._backends.cpu.backend import CPU
from gnnreduce._backends.interface import Backend
from gnnreduce._base.streams import Streams, is_capturing

HOST = torch.device("cpu")
# The backend of each device that has been used.
BACKENDS: dict[torch.device, Backend] = {HOST: CPU}
_CHOOSING = threading.Lock()


def backend_for(device: torch.device) -> Backend:
    """The backend for a tensor's device."""
    backend = BACKENDS.get(device)
    if backend is None:
        with _CHOOSING:
            backend = BACKENDS[device] = BACKENDS.get(device) or _choose(device)
    return backend


def streams_of(tensor: torch.Tensor) -> Streams | None:
    """The streams of a tensor's device, if it has any."""
    return backend_for(tensor.device).streams(tensor)


def is_captured(tensor: torch.Tensor) -> bool:
    """Whether work on a tensor now goes into a CUDA graph."""
    return is_capturing(streams_of(tensor))


def _choose(device: torch.device) -> Backend:
    # Imported here, so that a CPU user never loads them.
    from gnnreduce._backends.composed.backend import COMPOSED
    from gnnreduce._backends.cuda.select import select_backend

    if device.type == "cpu":
        return CPU
    return select_backend(device) if device.type == "cuda" else COMPOSED
