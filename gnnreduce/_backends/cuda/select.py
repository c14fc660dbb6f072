"""Decides, at a GPU's first use, between our CUDA kernels and the composed backend."""

import os
import warnings

import torch

from gnnreduce._backends.comparison import disagreement
from gnnreduce._backends.composed.backend import COMPOSED
from gnnreduce._backends.cuda.backend import CudaBackend
from gnnreduce._backends.cuda.compiler import CudaError
from gnnreduce._backends.cuda.driver import Gpu
from gnnreduce._backends.interface import Backend
from gnnreduce._base.streams import WARM_UP, Streams, refuse_capture

_SETTING = "GNNREDUCE_CUDA_BACKEND"


def wants_kernels() -> bool:
    """Whether torch's `cuda` devices are NVIDIA's, and the user has not turned our kernels off."""
    wanted = os.environ.get(_SETTING) or "cuda"
    if wanted not in ("cuda", "composed"):
        raise ValueError(f"{_SETTING} is {wanted!r}; expected cuda or composed")
    return wanted == "cuda" and torch.version.hip is None


def checked_kernels(device: torch.device) -> Backend:
    """The CUDA backend, once it has agreed with the composed one on this GPU."""
    backend = CudaBackend(Gpu(device))
    wrong = disagreement(backend, device, COMPOSED, device)
    if wrong is not None:
        raise CudaError(f"the {wrong} kernel gave a wrong result in its first-use check")
    return backend


def select_backend(device: torch.device) -> Backend:
    if not wants_kernels():
        return COMPOSED
    if torch.cuda.is_initialized():
        refuse_capture(Streams(device), "the first use of a GPU", WARM_UP)
    try:
        return checked_kernels(device)
    except torch.OutOfMemoryError:
        raise  # It says nothing about the kernels, and the next call may find room.
    except Exception as error:  # Whatever the bindings raise, plain torch still works.
        warnings.warn(
            f"gnnreduce cannot use its CUDA kernels on {device}: {error}. It is using plain torch "
            "operations, which are slower and need more memory. Run `gnnreduce doctor` for "
            f"details, or set {_SETTING}=composed to choose them without this warning.",
            RuntimeWarning,
            stacklevel=2,
        )
        return COMPOSED
