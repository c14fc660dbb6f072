"""NVRTC compiles the kernels that the operators really ask for."""

import re
import sys
from unittest import mock

import oracle
import pytest
import torch
from workloads import NODES, aggregations, hub_graph, training_inputs, training_step

import gnnreduce as gr
from gnnreduce._backends.cuda import compiler as cuda_compiler
from gnnreduce._backends.cuda import source
from gnnreduce._backends.cuda.compiler import Compiler, CudaError
from gnnreduce._backends.cuda.source import Program, program_for
from gnnreduce._base import plan as plans
from gnnreduce._core.planning import cache

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the NVRTC wheels are for Linux")

ARCHITECTURES = 80, 90
EXPAND = program_for(("Expand",), 6)


@pytest.fixture
def programs(gpu, monkeypatch):
    """What the test's operators would compile. Only scans run, so the results mean nothing."""
    load, launch, wanted = gpu.load, gpu.launch, []

    def note(program):
        wanted.append(program)
        return load(program) if program.entry == "gnnreduce_Scan" else "skip"

    monkeypatch.setattr(gpu, "load", note)
    monkeypatch.setattr(gpu, "launch", lambda f, *rest: f == "skip" or launch(f, *rest))
    return wanted


def compile_all(programs, architectures=ARCHITECTURES):
    for architecture in architectures:
        compiler = Compiler(architecture)
        for program in programs:
            image, log = compiler.compile(program, "--ptxas-options=--verbose")
            assert image.startswith(b"\x7fELF")
            assert f"'{program.entry}' for 'sm_{architecture}'" in log
            assert "warning" not in log, log
            local = re.findall(r"(\d+) bytes (?:stack frame|spill stores|spill loads)", log)
            # Elsewhere ptxas may spill a few words to fit another block; an array would be more.
            most = 0 if "Aggregate<float," in program.source else 64
            assert len(local) == 3
            assert max(map(int, local)) <= most, program.source + log


def test_float32_aggregates_compile_with_no_spills(programs):
    aggregations(hub_graph(), torch.ones(NODES, 64))
    assert sum("Aggregate<float, 4, true" in program.source for program in programs) >= 16
    compile_all(programs)


def test_every_kernel_compiles(programs):
    graph = hub_graph()
    gr.propagate(gr.propagate(torch.ones(NODES, 4), edges := graph.edge_index), edges)
    training_step(graph, *training_inputs(graph, torch.float16))
    gr.scatter_max(torch.ones(3, requires_grad=True), torch.tensor([0, 1, 0]))[0].sum().backward()
    for dtype in torch.float32, torch.float64:
        with mock.patch.object(
            torch.Tensor, "cumsum_", lambda ends, dim: ends * 0
        ):  # Nothing was counted.
            gr.knn_graph(torch.rand(20, 3, dtype=dtype), 2)
    assert {p.entry for p in programs} == {f"gnnreduce_{name}" for name in source.HEADERS}
    compile_all(programs[::2], ARCHITECTURES[:1])
    compile_all(programs[1::2], ARCHITECTURES[1:])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [*oracle.FLOATS, *oracle.INTEGERS], ids=str)
def test_every_dtype_and_reduction_compiles(programs, dtype, monkeypatch):
    for limit, widths in (plans.NARROW_LIMIT, (1, 64)), (0, (2,)):
        monkeypatch.setattr(plans, "NARROW_LIMIT", limit)
        cache.clear_cache()
        graph = hub_graph()
        for width in widths:
            x = torch.ones(NODES, width, dtype=dtype)
            aggregations(graph, x)
            gr.sddmm(x, x, graph), gr.sddmm(x, x, graph, "mul")
    if dtype.is_floating_point:
        for row in (2, 8), (1, 35):
            training_step(graph, *training_inputs(graph, dtype, row))
            x = torch.ones(NODES, *row, dtype=dtype, requires_grad=True)
            attr = torch.ones(graph.num_edges, *row, dtype=dtype, requires_grad=True)
            gr.dot_attention(x, x, x, graph, edge_attr=attr).sum().backward()
    compile_all(programs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_gpu_newer_than_nvrtc_gets_ptx_which_moves_128_bits_with_no_atomics(programs, dtype):
    gr.propagate(torch.ones(NODES, 64, dtype=dtype), hub_graph())
    ptx = Compiler(990).image(programs[-1]).decode()
    assert ".entry gnnreduce_Aggregate" in ptx
    assert ptx.endswith("\0")
    assert len(re.findall(r"ld\.global\S*\.(v4\.[buf]32|v2\.[buf]64)", ptx)) >= 4
    assert re.search(r"st\.global\S*\.(v4\.[buf]32|v2\.[buf]64)", ptx)
    assert not re.search(r"\b(atom|red)\.", ptx)


def test_an_old_gpu_is_refused():
    with pytest.raises(CudaError, match=r"compute capability 6\.1; .* expected 7\.\d or later"):
        Compiler(61)


def test_an_error_carries_the_log():
    with pytest.raises(CudaError, match=r"(?s)did not compile.*the launcher packs other arguments"):
        Compiler(90).image(program_for(("Expand",), 7))


def test_the_cache_is_keyed_by_source_headers_options_version_and_architecture(monkeypatch):
    compiled, real = [], Compiler.compile
    monkeypatch.setattr(Compiler, "compile", lambda *a: compiled.append(a) or real(*a))
    image = Compiler(90).image(EXPAND)
    assert Compiler(90).image(EXPAND) == image
    assert len(compiled) == 1

    assert Compiler(80).image(EXPAND) != image
    Compiler(90).image(Program(EXPAND.entry, EXPAND.source + "\n"))
    newer, flagged = Compiler(90), Compiler(90)
    newer.version = 99, 0
    flagged.options.append("--fmad=false")
    newer.image(EXPAND), flagged.image(EXPAND)
    edited = {**source.headers()}
    edited["../reducers.h"] += b"\n"
    monkeypatch.setattr(cuda_compiler, "headers", lambda: edited)
    Compiler(90).image(EXPAND)
    assert len(compiled) == 6
