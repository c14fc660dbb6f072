import copy
import warnings

import pytest
import torch
from emulator import serving_cpu_tensors

from gnnreduce._backends import CPU, backend_for
from gnnreduce._backends.cuda.triton_compiler import compiled
from gnnreduce._fusion.engines.gpu import passes


@pytest.fixture(autouse=True)
def _no_fallback():
    """torch's operations would hide a fault in a kernel."""
    pytest.importorskip("triton")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "A kernel that gnnreduce generated")
        yield


@pytest.fixture
def backend():
    """CPU tensors take a GPU's path, and `kernels` lists what Triton's interpreter is given."""
    from interpreter import interpreted

    own, kernels = copy.copy(CPU), []
    own.kernels, own.load_triton = kernels, lambda k: kernels.append(k) or interpreted(k)
    with serving_cpu_tensors(own):
        yield own


@pytest.fixture(params=["interpreted", pytest.param("cuda", marks=pytest.mark.gpu)])
def gpu(request, monkeypatch):
    if request.param == "cuda":
        device = torch.device("cuda", torch.cuda.current_device())
        assert backend_for(device).load_triton
        return device
    backend = request.getfixturevalue("backend")
    if request.node.get_closest_marker("slow"):  # These also compile each kernel.
        load = backend.load_triton
        backend.load_triton = lambda kernel: compiled(kernel, 90) and load(kernel)
    else:  # The interpreter would run each kernel twice.
        monkeypatch.setattr(passes, "check", lambda *_: None)
    return torch.device("cpu")
