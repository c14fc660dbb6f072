"""Every call to the CUDA driver: loading a kernel, and launching it on torch's current stream."""

from collections.abc import Callable
from functools import partial

import torch

from gnnreduce._backends.cuda.compiler import Compiler, CudaError, bindings, checked
from gnnreduce._backends.cuda.source import BLOCK_THREADS, Program
from gnnreduce._backends.cuda.triton_compiler import (
    SCRATCH_POINTERS,
    TritonKernel,
    compiled,
    has_triton_for,
)
from gnnreduce._base.extension import NATIVE
from gnnreduce._base.streams import Streams

# As csrc/bindings/launch.cpp takes them, in their forms of CUDA 12.0.
_LAUNCH_CALLS, _API = (b"cuCtxPushCurrent", b"cuCtxPopCurrent", b"cuLaunchKernel"), 12000


class _DriverStreams(Streams):
    def _capture_id(self, stream: int) -> int:
        return int(checked(bindings("driver").cuStreamGetCaptureInfo, stream)[1])


class Gpu:
    """One NVIDIA GPU, in the primary context that torch uses too."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.streams: Streams = _DriverStreams(device)
        major, minor = torch.cuda.get_device_capability(device)
        self._architecture = 10 * major + minor
        self._compiler = Compiler(self._architecture)
        self.runs_triton = has_triton_for(self._architecture)
        self._images: list[bytes] = []
        self._driver = driver = bindings("driver")
        checked(driver.cuInit, 0)
        # Never released: the context, and the modules in it, last as long as the process.
        self._context = checked(
            driver.cuDevicePrimaryCtxRetain, checked(driver.cuDeviceGet, device.index)
        )
        # Through the bindings, a launch would take four times as long.
        calls = [int(checked(driver.cuGetProcAddress, name, _API, 0)[0]) for name in _LAUNCH_CALLS]
        if not all(calls):
            raise CudaError("the CUDA driver does not give the address of cuLaunchKernel")
        self._launch = partial(NATIVE.launch, *calls, int(self._context))

    def load(self, program: Program) -> int:
        return self._function(self._compiler.image(program), program.entry)

    def launch(
        self,
        function: int,
        blocks: int,
        fields: tuple[int, ...],
        threads: int = BLOCK_THREADS,
        shared_bytes: int = 0,
    ) -> None:
        stream = self.streams.current()
        if status := self._launch(function, blocks, threads, shared_bytes, stream, fields):
            raise CudaError(f"cuLaunchKernel failed with {self._driver.CUresult(status).name}")

    def load_triton(self, kernel: TritonKernel) -> Callable[..., None]:
        built = compiled(kernel, self._architecture)
        threads, shared_bytes = 32 * built.metadata.num_warps, built.metadata.shared
        function = self._function(built.asm["cubin"], built.metadata.name, shared_bytes)

        def launch(blocks: int, *fields: int) -> None:
            self.launch(function, blocks, fields + SCRATCH_POINTERS, threads, shared_bytes)

        return launch

    def _function(self, image: bytes, entry: str, shared_bytes: int = 0) -> int:
        driver = self._driver
        self._images.append(image)  # The driver may load lazily.
        checked(driver.cuCtxPushCurrent, self._context)
        try:
            module = checked(driver.cuModuleLoadData, image)
            function = checked(driver.cuModuleGetFunction, module, entry.encode())
            if shared_bytes:  # More than 48 KB must be asked for. The GPU may not have it.
                limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                checked(driver.cuFuncSetAttribute, function, limit, shared_bytes)
            return int(function)
        finally:
            driver.cuCtxPopCurrent()
