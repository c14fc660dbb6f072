"""Which backend a GPU gets, and what the _doctor says of it."""

import sys
import warnings

import pytest
import torch
from emulator import CPU, EmulatedGpu

from gnnreduce import _backends
from gnnreduce._backends import backend_for
from gnnreduce._backends.composed.backend import COMPOSED, ComposedBackend
from gnnreduce._backends.cuda import select
from gnnreduce._backends.cuda.compiler import Compiler
from gnnreduce._backends.cuda.source import Program
from gnnreduce.cli import _doctor

GPU = torch.device("cuda", 0)
CHECKED_KERNELS = select.checked_kernels


@pytest.fixture(autouse=True)
def _an_emulated_first_gpu(monkeypatch):
    monkeypatch.setattr(_backends, "BACKENDS", {CPU: _backends.CPU})
    monkeypatch.setattr(select, "Gpu", lambda device: EmulatedGpu())
    monkeypatch.setattr(select, "checked_kernels", lambda device: CHECKED_KERNELS(CPU))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield


def miscompile(monkeypatch, entry, define):
    load = EmulatedGpu.load

    def broken(self, program):
        if program.entry == f"gnnreduce_{entry}":
            program = Program(program.entry, f"#define {define}\n{program.source}")
        return load(self, program)

    monkeypatch.setattr(EmulatedGpu, "load", broken)


def assert_falls_back_once(reason):
    with pytest.warns(RuntimeWarning, match=f"on cuda:0: .*{reason}.*gnnreduce doctor") as caught:
        assert backend_for(GPU) is backend_for(GPU) is COMPOSED
    assert len(caught) == 1


def test_sound_kernels_are_used_and_the_check_leaves_no_trace():
    before = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu"), torch.device("meta"):
        assert backend_for(GPU).name == "cuda"
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("entry", "define", "name"),
    [
        ("Scan", "__shfl_xor_sync(mask, value, flip) 9", "scan"),
        ("Aggregate", "__shfl_xor_sync(mask, value, flip) value", "sum"),
        ("Aggregate", "half_to_float(bits) float(bits)", "max"),
        ("Dot", "__shfl_xor_sync(mask, value, flip) value", "dot"),
        ("Attention", "expf(x) 1", "attention"),
    ],
)
def test_a_wrong_kernel_falls_back(monkeypatch, entry, define, name):
    miscompile(monkeypatch, entry, define)
    assert_falls_back_once(f"the {name} kernel gave a wrong result")


def test_missing_bindings_fall_back(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings.nvrtc", None)
    monkeypatch.setattr(select, "Gpu", lambda device: Compiler(90))
    assert_falls_back_once("cuda-bindings package could not be imported")


def test_missing_nvrtc_falls_back(monkeypatch):
    def fail():
        raise OSError("libnvrtc.so not found\nin any of these folders")

    monkeypatch.setattr(pytest.importorskip("cuda.bindings.nvrtc"), "nvrtcVersion", fail)
    monkeypatch.setattr(select, "Gpu", lambda device: Compiler(90))
    assert_falls_back_once(r"NVRTC library could not be loaded \(libnvrtc.so not found\)")


def test_a_full_gpu_is_not_held_against_the_kernels(monkeypatch):
    def fail(*arguments):
        raise torch.OutOfMemoryError

    with monkeypatch.context() as patch, pytest.raises(torch.OutOfMemoryError):
        patch.setattr(EmulatedGpu, "launch", fail)
        backend_for(GPU)
    assert backend_for(GPU).name == "cuda"


def test_rocm_and_other_devices_get_the_composed_backend(monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    assert backend_for(GPU) is backend_for(torch.device("mps", 0)) is COMPOSED


def test_the_setting(monkeypatch):
    monkeypatch.setenv("GNNREDUCE_CUDA_BACKEND", "fast")
    with pytest.raises(ValueError, match="GNNREDUCE_CUDA_BACKEND is 'fast'; expected cuda or"):
        backend_for(GPU)
    monkeypatch.setenv("GNNREDUCE_CUDA_BACKEND", "composed")
    assert backend_for(GPU) is COMPOSED


def report(capsys, status):
    assert _doctor.run_doctor() == status
    lines = capsys.readouterr().out.splitlines()
    return {line[:23].strip(): line[24:] for line in lines}


def test_doctor_with_no_gpu_and_no_nvrtc(monkeypatch, capsys):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available: None)
    monkeypatch.setitem(sys.modules, "cuda.bindings.nvrtc", None)
    said = report(capsys, 0)
    assert said["torch"] == torch.__version__
    assert said["GPU"].startswith("none")
    assert said["NVRTC"].startswith("not available")
    assert said["cpu backend"] == "ok"


def test_doctor_names_a_backend_that_is_wrong(monkeypatch, capsys):
    monkeypatch.setattr(_doctor, "_accelerators", list)
    real = ComposedBackend.pairwise
    monkeypatch.setattr(ComposedBackend, "pairwise", lambda *arguments: real(*arguments) + 1)
    assert report(capsys, 1)["cpu backend"].startswith("FAILED: its dot differs")


def test_doctor_checks_each_gpu(monkeypatch, capsys):
    compare = _doctor.disagreement
    monkeypatch.setattr(_doctor, "_accelerators", lambda: [GPU])
    monkeypatch.setattr(_doctor, "_describe", str)
    monkeypatch.setattr(_doctor, "checked_kernels", select.checked_kernels)
    monkeypatch.setattr(_doctor, "disagreement", lambda ours, _, *rest: compare(ours, CPU, *rest))
    said = report(capsys, 0)
    assert said["composed on cuda:0"] == said["kernels on cuda:0"] == "ok"

    miscompile(monkeypatch, "Attention", "expf(x) 1")
    assert report(capsys, 1)["kernels on cuda:0"].startswith("FAILED: the attention kernel")
    monkeypatch.setenv("GNNREDUCE_CUDA_BACKEND", "composed")
    assert report(capsys, 0)["kernels on cuda:0"].startswith("not used")
