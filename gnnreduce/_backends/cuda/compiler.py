"""Compiles a kernel with NVRTC, which needs neither a GPU nor the CUDA toolkit."""

import importlib
from typing import Any

from gnnreduce._backends.cuda.cache import cached
from gnnreduce._backends.cuda.source import Program, headers

# From here on, parts of a warp may shuffle independently of each other.
OLDEST_ARCHITECTURE = 70


class CudaError(RuntimeError):
    """NVRTC or the CUDA driver is missing, or refused a call."""


def bindings(name: str) -> Any:
    """A module of cuda-bindings, whose calls are the same in versions 12 and 13."""
    try:
        return importlib.import_module(f"cuda.bindings.{name}")
    except ImportError as error:
        raise CudaError(f"the cuda-bindings package could not be imported ({error})") from error


def checked(function: Any, *arguments: Any) -> Any:
    """Calls a function of cuda-bindings, which returns a status and then its results."""
    status, *results = function(*arguments)
    if status != 0:
        raise CudaError(f"{function.__name__} failed with {status.name}")
    return results[0] if len(results) == 1 else results


def nvrtc_version() -> tuple[int, int]:
    nvrtc = bindings("nvrtc")
    try:
        major, minor = checked(nvrtc.nvrtcVersion)
    except Exception as error:  # Each release of the bindings has its own type for this.
        reason = str(error).partition("\n")[0]
        raise CudaError(f"the NVRTC library could not be loaded ({reason})") from error
    return major, minor


class Compiler:
    """NVRTC for GPUs of one compute capability, such as 90 for 9.0."""

    def __init__(self, architecture: int) -> None:
        self.version = nvrtc_version()
        self._nvrtc = bindings("nvrtc")
        known = [a for a in checked(self._nvrtc.nvrtcGetSupportedArchs) if a >= OLDEST_ARCHITECTURE]
        if architecture < min(known):
            raise CudaError(
                f"the GPU has compute capability {architecture / 10}; with NVRTC "
                f"{self.version[0]}.{self.version[1]}, expected {min(known) / 10} or later"
            )
        # A GPU that is newer than NVRTC gets PTX, which its driver compiles.
        self._gives_ptx = architecture not in known
        nearest = max(a for a in known if a <= architecture)
        target = f"{'compute' if self._gives_ptx else 'sm'}_{nearest}"
        self.options = ["--std=c++17", f"--gpu-architecture={target}"]

    def image(self, program: Program) -> bytes:
        """The code for the driver to load, from the disk if it has been compiled before."""
        settings = repr((self.version, self.options, list(headers()), program.source)).encode()
        return cached([settings, *headers().values()], lambda: self.compile(program)[0])

    def compile(self, program: Program, *more_options: str) -> tuple[bytes, str]:
        """The code and the compiler's log."""
        nvrtc, texts = self._nvrtc, headers()
        handle = checked(
            nvrtc.nvrtcCreateProgram,
            program.source.encode(),
            f"{program.entry}.cu".encode(),
            len(texts),
            list(texts.values()),
            [name.encode() for name in texts],
        )

        def fetch(what: str) -> bytes:
            buffer = bytearray(checked(getattr(nvrtc, f"nvrtcGet{what}Size"), handle))
            checked(getattr(nvrtc, f"nvrtcGet{what}"), handle, buffer)
            return bytes(buffer)

        try:
            options = [option.encode() for option in (*self.options, *more_options)]
            (status,) = nvrtc.nvrtcCompileProgram(handle, len(options), options)
            log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
            if status != 0:
                raise CudaError(f"{program.entry} did not compile ({status.name}):\n{log}")
            return fetch("PTX" if self._gives_ptx else "CUBIN"), log
        finally:
            nvrtc.nvrtcDestroyProgram(handle)
