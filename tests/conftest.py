"""Runs the tests that take a `device` on every backend that this machine can run."""

import os
import re
import sys
from contextlib import nullcontext
from unittest import mock

import pytest
import torch
from emulator import emulated_backend, serving_cpu_tensors
from torch_geometric.nn.conv import gcn_conv
from torch_geometric.utils import add_remaining_self_loops

from gnnreduce._backends import CPU, backend_for
from gnnreduce._backends.composed.backend import COMPOSED
from gnnreduce._backends.cpu import choice
from gnnreduce._fusion import limits

# The process groups of all tests and examples talk over the loopback interface alone.
os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"

# `composed` and `emulated` (the CUDA kernels, compiled for the host) take CPU tensors.
STAND_INS = ["composed", "emulated"]
OTHER_BACKENDS = STAND_INS + (["cuda"] if torch.cuda.is_available() else [])

# Emulation compiles each kernel that a test uses, so `make test` takes these and leaves the rest
# to `make test-slow`.
QUICKLY_EMULATED = re.compile(
    r"test_cases\.py|test_kernels\.py.*float32|16_bit.*-8-|64_bit_ids|hub_and_ties.*float32"
    r"|test_attention\.py::(test_derivatives.*True|test_masked)"
    r"|test_each_backend.*301|neighbors/test_(search|periodic)"
)
# Likewise, layers/test_backends.py has the quick sample of the layers on the composed backend.
MANY = re.compile(r"\blayers/")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    wanted, chosen = config.getoption("--backend"), []
    for item in items:
        given = item.callspec.params if hasattr(item, "callspec") else {}
        backend = given.get("device", given.get("engine"))
        if backend in STAND_INS and item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.skip(reason="too large for a stand-in"))
        elif (backend == "emulated" and not QUICKLY_EMULATED.search(item.nodeid)) or (
            backend == "composed" and MANY.search(item.nodeid)
        ):
            item.add_marker(pytest.mark.slow)
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))
        if wanted is None or wanted == ("cuda" if item.get_closest_marker("gpu") else backend):
            chosen.append(item)
    items[:] = chosen[:: config.getoption("--one-in")]


def self_loops_as_on_the_cpu(edge_index, weight, *args):
    """On a GPU, PyG gives a node the weight of any of its repeated self-loops, and not the last."""
    found = add_remaining_self_loops(
        edge_index.cpu(), weight if weight is None else weight.cpu(), *args
    )
    return [each if each is None else each.to(edge_index.device) for each in found]


def on_backend(name):
    if name == "cuda":
        device = torch.device("cuda", torch.cuda.current_device())
        assert backend_for(device).name == "cuda", "the fallback would hide a fault in the kernels"
        with mock.patch.object(gcn_conv, "add_remaining_self_loops", self_loops_as_on_the_cpu):
            yield device
    else:
        with serving_cpu_tensors(COMPOSED if name == "composed" else emulated_backend()):
            yield torch.device("cpu")


def on_instruction_set(name):
    before = CPU.engine.instruction_set()
    CPU.engine.use_instruction_set(name)
    # The other tests take the kernel for few edges, and these the one that large graphs take.
    with mock.patch.object(choice, "FEW_EDGES", -1):
        yield torch.device("cpu")
    CPU.engine.use_instruction_set(before)


@pytest.fixture(params=["cpu", *OTHER_BACKENDS])
def device(request):
    """A device, once for each backend."""
    if request.param in OTHER_BACKENDS:
        yield from on_backend(request.param)
    else:
        yield torch.device("cpu")


@pytest.fixture
def default_device(device):
    """As `device`, and tensors and modules are made there unless they name another."""
    with nullcontext() if device.type == "cpu" else device:
        yield device


@pytest.fixture(params=[*CPU.engine.instruction_sets(), *OTHER_BACKENDS])
def engine(request):
    """As `device`, but the CPU comes once for each instruction set that it can run."""
    if request.param in OTHER_BACKENDS:
        yield from on_backend(request.param)
    else:
        yield from on_instruction_set(request.param)


@pytest.fixture(params=CPU.engine.instruction_sets())
def instruction_set(request):
    yield from on_instruction_set(request.param)


@pytest.fixture
def fusing_at_any_size(monkeypatch):
    for kind in limits.FEWEST_NUMBERS:
        monkeypatch.setitem(limits.FEWEST_NUMBERS, kind, 0)
    monkeypatch.setattr(limits, "FEWEST_EDGES", 0)
    monkeypatch.setattr(limits, "FEWEST_IDS", 0)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
