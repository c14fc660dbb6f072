"""What a call costs before its kernel starts: Python calls, and the time into a mock driver.

python -m benchmarks.host
"""

from __future__ import annotations

import ctypes
import sys
import tempfile
from functools import partial
from pathlib import Path
from types import FrameType
from unittest import mock

import torch

import gnnreduce as gr
from benchmarks.graphs import GENERATED, power_law
from benchmarks.timing import Call, interleave
from gnnreduce._backends.cuda.driver import Gpu
from gnnreduce._backends.cuda.engine import CudaEngine

sys.path.append(str(Path(__file__).parents[1] / "tests/backends/cuda"))
PACKAGE = str(Path(gr.__file__).parent)


def python_calls(call: Call) -> int:
    """How many of the package's Python functions a warm call enters."""
    files = []

    def note(frame: FrameType, event: str, _: object) -> None:
        if event == "call":
            files.append(frame.f_code.co_filename)

    call()
    sys.setprofile(note)
    call()
    sys.setprofile(None)
    return sum(file.startswith(PACKAGE) for file in files)


def mock_gpu(folder: Path) -> Gpu:
    """The real bindings and NVRTC, on a driver that runs nothing."""
    from emulator import HERE, build_library

    source, library = (HERE / "mock_driver.cpp").read_text(), folder / "libcuda.so.1"
    build_library(source, library, "-O2", "-DSILENT", "-Wl,-soname,libcuda.so.1")
    ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
    torch.cuda.current_stream = lambda device: None
    torch._C._cuda_getCurrentRawStream = abs  # Device 0 has stream 0.
    with mock.patch("torch.cuda.get_device_capability", return_value=(9, 0)):
        return Gpu(torch.device("cuda", 0))


def main() -> None:
    from emulator import emulated_backend, serving_cpu_tensors

    edge_index, nodes = power_law(*GENERATED["tiny"])
    x, messages = torch.randn(nodes, 64), torch.randn(edge_index.shape[1], 64)
    for width in 16, 64:
        count = python_calls(partial(gr.layers.GCNConv(64, width), x, edge_index))
        print(f"GCNConv(64, {width}) on an edge_index: {count} Python calls")

    # The emulator checks the ids, and then the mock driver takes over.
    with (
        tempfile.TemporaryDirectory() as folder,
        serving_cpu_tensors(emulated_backend()) as backend,
    ):
        calls = {}
        for kind, edges in (
            ("hubs", edge_index),
            ("no hubs", torch.randint(nodes, edge_index.shape)),
        ):
            graph, index = gr.Graph(edges, nodes), edges[1]
            indptr = torch.searchsorted(index.sort().values, torch.arange(nodes + 1))
            calls[f"propagate, {kind}"] = partial(gr.propagate, x, graph)
            calls[f"scatter_sum, {kind}"] = partial(gr.scatter_sum, messages, index, 0, None, nodes)
            calls[f"segment_csr, {kind}"] = partial(gr.segment_csr, messages, indptr)
        for call in calls.values():
            call()
        backend.engine = CudaEngine(mock_gpu(Path(folder)))
        backend.engine.place = torch.device("cpu")
        for call in calls.values():
            call()
        for name, timing in interleave(calls, 7).items():
            print(f"{name}, into the mock driver: {timing.ms * 1e3:.1f} µs")


if __name__ == "__main__":
    main()
