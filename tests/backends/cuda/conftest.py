import pytest
from emulator import emulated_backend, serving_cpu_tensors


@pytest.fixture(autouse=True)
def kernel_cache(tmp_path, monkeypatch):
    """An empty cache of compiled kernels, in place of the user's."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("GNNREDUCE_CUDA_BACKEND", raising=False)
    return tmp_path / "cache" / "gnnreduce" / "cuda"


@pytest.fixture
def gpu():
    """The emulated GPU, which takes every operator's CPU tensors during the test."""
    with serving_cpu_tensors(emulated_backend()) as backend:
        yield backend.engine.device
