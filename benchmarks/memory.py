"""The peak memory of a first call, which builds our plan, and of later ones, in a fresh process."""

from __future__ import annotations

import ctypes
import multiprocessing
import re
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from benchmarks import graphs
from benchmarks.contest import Inputs
from benchmarks.run import CONTESTS, Outcome, Peaks
from benchmarks.timing import Call


def measure(outcome: Outcome, data: Path, scale: float, device: torch.device) -> None:
    spawn = multiprocessing.get_context("spawn")
    for name in outcome.timings:
        if name not in ("DGL", "PyG compiled", "src.sum()", "copy"):
            with ProcessPoolExecutor(1, spawn) as pool:
                peaks = pool.submit(_peaks, outcome, name, data, scale, device)
                outcome.megabytes[name] = peaks.result()


def _peaks(outcome: Outcome, name: str, data: Path, scale: float, device: torch.device) -> Peaks:
    warnings.simplefilter("ignore")
    torch.set_num_threads(outcome.threads)

    def prepared(edges: graphs.Edges) -> Call:
        inputs = Inputs(edges, outcome.width, getattr(torch, outcome.dtype), device)
        return CONTESTS[outcome.contest](inputs).entries[name]()

    prepared(graphs.make("tiny", data))()  # Loads the code and starts the threads.
    call = prepared(graphs.make(outcome.graph, data, scale))
    first = peak_megabytes(call, device)
    if getattr(call, "is_cold", False):
        return Peaks(first, first)  # A later one would hide its plan in the memory of the last.
    call()  # Some parts of a plan wait for a second use.
    return Peaks(first, peak_megabytes(call, device))


def peak_megabytes(call: Call, device: torch.device) -> float:
    """In megabytes, above what the process holds before the call."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
    else:
        # Linux and glibc: hand freed pages back, then restart the high-water mark.
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        before = _status("VmRSS")
    call()
    peak = torch.cuda.max_memory_allocated() if device.type == "cuda" else _status("VmHWM")
    return (peak - before) / 1e6


def _status(key: str) -> int:
    return int(re.search(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
