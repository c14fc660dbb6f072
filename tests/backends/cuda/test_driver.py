"""The driver calls, through the real NVRTC and cuda-bindings, into a mock of the driver."""

import os
import subprocess
import sys

import pytest
import torch
from emulator import HERE, build_library

SCRIPT = """
import threading
import torch
from gnnreduce._backends.cuda.compiler import CudaError
from gnnreduce._backends.cuda.driver import Gpu
from gnnreduce._backends.cuda.engine import CudaEngine
from gnnreduce._backends.cuda.source import program_for

torch.cuda.get_device_capability = lambda device: (9, 0)
torch.cuda.current_stream = lambda device: None
torch._C._cuda_getCurrentRawStream = lambda index: [0, 2**40][index]
first, second = (CudaEngine(Gpu(torch.device("cuda", index))) for index in range(2))

first.expand(2**45, 3, 257, (16, True))
thread = threading.Thread(target=second.expand, args=(8, 3, 5, (16, False)))
thread.start()
thread.join()
try:
    second.device.launch(first.device.load(program_for(("Expand",), 6)), 1, tuple(range(6)))
except CudaError as error:
    print(error, flush=True)
first.expand(8, 3, 2**39 + 1, (16, True))
"""


@pytest.mark.skipif(torch.cuda.is_available(), reason="test_hardware.py uses the real driver")
def test_launches_reach_the_right_context_and_stream(tmp_path):
    source = (HERE / "mock_driver.cpp").read_text()
    build_library(source, tmp_path / "libcuda.so.1", "-Wl,-soname,libcuda.so.1")
    folders = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("LD_LIBRARY_PATH")]))
    environment = {**os.environ, "LD_LIBRARY_PATH": folders}
    command = [sys.executable, "-c", SCRIPT]
    done = subprocess.run(command, env=environment, cwd=tmp_path, text=True, capture_output=True)
    block, most = "1 1 block 256 1 1 shared 0:", 2**31 - 1
    assert done.stdout.splitlines() == [
        f"device 0 depth 1 stream 0 grid 2 {block} 0 257 {2**45} 3 16 1",
        f"device 1 depth 1 stream {2**40} grid 1 {block} 0 5 8 3 16 0",
        "cuLaunchKernel failed with CUDA_ERROR_INVALID_HANDLE",
        f"device 0 depth 1 stream 0 grid {most} {block} 0 {2**39 + 1} 8 3 16 1",
        f"device 0 depth 1 stream 0 grid 2 {block} {most * 256} {2**39 + 1} 8 3 16 1",
    ], done.stderr
