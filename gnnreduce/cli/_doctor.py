"""`gnnreduce doctor`: what is installed, and whether each backend gives right answers here."""

import argparse
import os
import platform
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import metadata
from pathlib import Path

import torch

from gnnreduce._backends import CPU
from gnnreduce._backends.comparison import disagreement
from gnnreduce._backends.composed.backend import COMPOSED
from gnnreduce._backends.cuda.cache import cache_folder
from gnnreduce._backends.cuda.compiler import CudaError, nvrtc_version
from gnnreduce._backends.cuda.select import checked_kernels, wants_kernels
from gnnreduce._backends.interface import Backend
from gnnreduce.cli._streams import Notes

_HOST = torch.device("cpu")


def run(args: argparse.Namespace, notes: Notes) -> int:
    status = run_doctor()
    print(notes.lines(), end="", file=sys.stderr)
    return status


def run_doctor() -> int:
    """Prints the report. Returns 0 if every check passed, and otherwise 1."""
    for label, fact in _facts():
        _print(label, fact)
    print()
    failures = 0
    for label, check in _checks():
        try:
            _print(label, check())
        except Exception as error:  # One broken device must not hide the state of the others.
            _print(label, f"FAILED: {error}")
            failures += 1
    return 1 if failures else 0


def _print(label: str, text: str) -> None:
    print(f"{label:<23} {text}", flush=True)


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _facts() -> Iterator[tuple[str, str]]:
    yield "gnnreduce", _version("gnnreduce")
    yield "imported from", str(Path(__file__).parents[1])
    yield "Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    yield "torch", torch.__version__
    yield "torch-geometric", _version("torch-geometric")
    available = ", ".join(CPU.engine.instruction_sets())
    yield "instruction set", f"{CPU.engine.instruction_set()} (of {available})"
    yield "threads", f"{torch.get_num_threads()} (of {os.cpu_count()} processors)"
    yield "GPU", "; ".join(map(_describe, _accelerators())) or "none that torch can use"
    yield "cuda-bindings", _version("cuda-bindings")
    try:
        yield "NVRTC", "{}.{}".format(*nvrtc_version())
    except CudaError as error:
        yield "NVRTC", f"not available: {error}"
    yield "Triton, for fusion", _version("triton")
    yield "CUDA kernel cache", str(cache_folder())


def _accelerators() -> list[torch.device]:
    kind = torch.accelerator.current_accelerator(check_available=True)
    if kind is None:
        return []
    return [torch.device(kind.type, index) for index in range(torch.accelerator.device_count())]


def _describe(device: torch.device) -> str:
    if device.type != "cuda":
        return str(device)
    try:
        gpu = torch.cuda.get_device_properties(device)
    except RuntimeError:  # Its checks will say why.
        return str(device)
    return f"{device} ({gpu.name}, capability {gpu.major}.{gpu.minor})"


def _checks() -> Iterator[tuple[str, Callable[[], str]]]:
    yield "cpu backend", partial(_compare, CPU, _HOST, COMPOSED)
    for device in _accelerators():
        yield f"composed on {device}", partial(_compare, COMPOSED, device, CPU)
        if device.type == "cuda":
            yield f"kernels on {device}", partial(_check_kernels, device)


def _compare(backend: Backend, device: torch.device, reference: Backend) -> str:
    wrong = disagreement(backend, device, reference, _HOST)
    if wrong is not None:
        raise RuntimeError(f"its {wrong} differs from that of the {reference.name} backend")
    return "ok"


def _check_kernels(device: torch.device) -> str:
    if not wants_kernels():
        return "not used: this is ROCm, or GNNREDUCE_CUDA_BACKEND is composed"
    return _compare(checked_kernels(device), device, CPU)
