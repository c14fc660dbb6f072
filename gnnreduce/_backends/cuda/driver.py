"""Every call to the CUDA driver: loading a kernel, and launching it on torch's current stream."""

from __future__ import annotations

from array import array
from typing import Any

import torch

from gnnreduce._backends.cuda.compiler import Compiler, bindings, checked
from gnnreduce._backends.cuda.source import BLOCK_THREADS, Program
from gnnreduce._base.streams import Streams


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

    def load(self, program: Program) -> Any:
        image = self._compiler.image(program)
        self._images.append(image)  # The driver may load lazily.
        module = self._call(self._driver.cuModuleLoadData, image)
        return self._call(self._driver.cuModuleGetFunction, module, program.entry.encode())

    def launch(self, function: Any, blocks: int, argument: array[int]) -> None:
        stream = self.streams.current()
        # The driver has copied the argument by the time it returns, also into a captured graph.
        pointers = array("Q", [argument.buffer_info()[0]])
        sizes = blocks, 1, 1, BLOCK_THREADS, 1, 1
        self._call(
            self._driver.cuLaunchKernel, function, *sizes, 0, stream, pointers.buffer_info()[0], 0
        )

    def _call(self, function: Any, *arguments: Any) -> Any:
        # This thread's context may be another GPU's or, on a new autograd thread, none.
        checked(self._driver.cuCtxPushCurrent, self._context)
        try:
            return checked(function, *arguments)
        finally:
            self._driver.cuCtxPopCurrent()
