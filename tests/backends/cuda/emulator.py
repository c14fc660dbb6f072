"""A stand-in for a GPU that compiles the CUDA kernels for the host and runs them on CPU tensors.

Only `driver.Gpu` is replaced: the source, the launch planning and the packing are real. Generated
kernels go to Triton's interpreter.
"""

import ctypes
import functools
import os
import shlex
import subprocess
import sys
import tempfile
import threading
from array import array
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from gnnreduce._backends import BACKENDS
from gnnreduce._backends.cuda import launch as cuda_launch
from gnnreduce._backends.cuda import source as cuda_source
from gnnreduce._backends.cuda.backend import CudaBackend
from gnnreduce._base.streams import Streams
from gnnreduce._core.planning import cache

HERE = Path(__file__).parent
CPU = torch.device("cpu")
_LOCK = threading.Lock()  # The emulated warp is a global.


def build_library(source, path, *flags):
    if sys.platform != "linux":
        pytest.skip("the emulation needs Linux")
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    command = [*compiler, "-std=c++17", "-shared", "-fPIC", "-xc++", "-", "-xnone", *flags]
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    done = subprocess.run(
        [*command, "-o", path], input=source, text=True, capture_output=True, env=environment
    )
    assert done.returncode == 0, done.stderr


def _load(source, *flags, mode=ctypes.RTLD_LOCAL):
    with tempfile.TemporaryDirectory() as folder:
        # The loader tells libraries apart by name, and a random folder's name may come again.
        path = Path(folder, f"{abs(hash(source))}.so")
        build_library(source, path, *flags)
        return ctypes.CDLL(path, mode)


@functools.cache
def _warps():
    launch = _load((HERE / "warps.cpp").read_text(), "-O2", mode=ctypes.RTLD_GLOBAL).launch
    pointer, count = ctypes.c_void_p, ctypes.c_uint
    launch.argtypes = pointer, count, count, pointer, ctypes.c_bool
    launch.restype = ctypes.c_char_p
    return launch


@functools.cache
def _compile(program):
    _warps()
    source = f"""#include "{HERE / "shim.h"}"
{program.source}
extern "C" void entry(const Argument* argument) {{ {program.entry}(*argument); }}
asm(".hidden __ubsan_handle_type_mismatch_v1");
extern "C" void emulated_misalignment(void*, void*);
extern "C" void __ubsan_handle_type_mismatch_v1(void* a, void* b) {{ emulated_misalignment(a, b); }}
"""
    flags = [f"-I{cuda_source.FOLDER}", "-fsanitize=alignment", "-fwrapv", "-nostdlib"]
    if hasattr(ctypes.CDLL(None), "__asan_init"):
        # Under `make sanitize`, the tensors' bounds are checked. It cannot follow lanes' stacks.
        flags += "-fsanitize=address", "--param=asan-stack=0"
    return _load(source, *flags).entry


class SimulatedStreams(Streams):
    """A test sets the current stream and the capture, and reads what was handed over."""

    def __init__(self):
        self.stream, self.capture_id, self.handed_over = 0, None, []

    def current(self):
        return self.stream

    def capture(self):
        return None if self.capture_id is None else (self.stream, self.capture_id)

    def hand_over(self, origin, tensors):
        self.handed_over.append((origin, self.stream, [tensor.data_ptr() for tensor in tensors]))


class EmulatedGpu:
    device, runs_triton = CPU, find_spec("triton") is not None

    def __init__(self):
        self.streams = SimulatedStreams()
        self.reversed = False
        self.programs, self.triton_kernels = [], []

    def load(self, program):
        self.programs.append(program)
        return _compile(program)

    def load_triton(self, kernel):
        from interpreter import interpreted

        self.triton_kernels.append(kernel)
        return interpreted(kernel)

    def launch(self, function, blocks, fields):
        argument = array("q", fields)
        assert 1 <= blocks <= cuda_launch.MOST_BLOCKS
        assert len(argument) * argument.itemsize <= 4096
        address = argument.buffer_info()[0]
        with _LOCK:
            fault = _warps()(function, blocks, cuda_source.BLOCK_THREADS, address, self.reversed)
        if fault:
            raise RuntimeError(fault.decode())


@contextmanager
def serving_cpu_tensors(backend):
    """While this lasts, the operators give CPU tensors to `backend`."""
    before = BACKENDS[CPU]
    BACKENDS[CPU] = backend
    cache.clear_cache()  # A cached side keeps the backend that built it.
    try:
        yield backend
    finally:
        BACKENDS[CPU] = before
        cache.clear_cache()


def emulated_backend():
    return CudaBackend(EmulatedGpu())
