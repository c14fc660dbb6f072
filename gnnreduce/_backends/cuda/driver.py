"""Every call to the CUDA driver: loading a kernel, and launching it on torch's current stream."""

from functools import partial

import torch

from gnnreduce._backends.cuda.compiler import Compiler, CudaError, bindings, checked
from gnnreduce._backends.cuda.source import BLOCK_THREADS, Program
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
        self._compiler = Compiler(10 * major + minor)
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
        self._launch = partial(NATIVE.launch, *calls, int(self._context), BLOCK_THREADS)

    def load(self, program: Program) -> int:
        image, driver = self._compiler.image(program), self._driver
        self._images.append(image)  # The driver may load lazily.
        checked(driver.cuCtxPushCurrent, self._context)
        try:
            module = checked(driver.cuModuleLoadData, image)
            return int(checked(driver.cuModuleGetFunction, module, program.entry.encode()))
        finally:
            driver.cuCtxPopCurrent()

    def launch(self, function: int, blocks: int, fields: tuple[int, ...]) -> None:
        if status := self._launch(function, blocks, self.streams.current(), fields):
            raise CudaError(f"cuLaunchKernel failed with {self._driver.CUresult(status).name}")
