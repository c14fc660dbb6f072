"""The emulation refuses what a GPU would get wrong in silence."""

from array import array

import pytest
import torch
from emulator import EmulatedGpu

from gnnreduce._backends.cuda.source import BLOCK_THREADS, Program


def run(body):
    source = f"""#include "device.cuh"
struct Argument {{ float* out; }};
extern "C" void probe(const Argument argument) {{
  float* const out = argument.out;
  const int thread = threadIdx.x;
  {body}
}}"""
    gpu, out = EmulatedGpu(), torch.zeros(BLOCK_THREADS)
    gpu.launch(gpu.load(Program("probe", source)), 1, array("q", [out.data_ptr()]))
    return out


def test_teams_shuffle_after_others_have_exited():
    out = run("if (thread / 8 % 2) out[thread] = team_sum(float(thread), 8);")
    totals = torch.arange(float(BLOCK_THREADS)).view(-1, 8).sum(1)
    totals[::2] = 0
    assert torch.equal(out, totals.repeat_interleave(8))


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("if (thread != 5) team_sum(1.0f, 8);", "read a lane that never made it"),
        ("team_sum(1.0f, thread < 8 ? 4 : 8), anywhere_in_warp(true);", "different shuffles"),
        ("__shfl_xor_sync(3, 0, 1);", "not among the whole warp"),
        ("out[0] = load<4, true>(out + 2).at[0];", "misaligned"),
        ("store(out + 1, Vector<float, 2>{});", "misaligned"),
    ],
)
def test_faults(body, fault):
    with pytest.raises(RuntimeError, match=fault):
        run(body)
    assert run("out[thread] = 1;").all()
