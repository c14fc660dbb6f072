"""Compiles the blocks' generated kernels, with no GPU, and shows what each takes of one.

python -m benchmarks.gpu_kernels [NAME ...]
"""

import argparse
import copy
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest import mock

import torch

import gnnreduce
from benchmarks.blocks import BLOCKS, inputs_of, training_step
from gnnreduce._backends import BACKENDS, CPU, HOST
from gnnreduce._backends.cuda.triton_compiler import TritonKernel, compiled
from gnnreduce._fusion import limits
from gnnreduce._fusion.engines.gpu import passes

HEAD = "| block | width | GPU | kernels | with tensor cores | spilled bytes of a thread | seconds |"


class Resources(NamedTuple):
    spilled_bytes: int
    shared_bytes: int
    uses_tensor_cores: bool


@contextmanager
def on_a_gpus_path(load_triton: Any) -> Iterator[Any]:
    """While this lasts, CPU tensors are fused as a GPU's are, and no kernel is checked."""
    backend = copy.copy(CPU)
    backend.load_triton = load_triton
    with (
        mock.patch.dict(BACKENDS, {HOST: backend}),
        mock.patch.object(passes, "check", lambda *_: None),
    ):
        gnnreduce.clear_cache()
        yield backend
    gnnreduce.clear_cache()


def kernels_of(name: str, width: int) -> list[TritonKernel]:
    """Those of a training step. They are not run."""
    kernels: list[TritonKernel] = []
    with (
        on_a_gpus_path(lambda kernel: kernels.append(kernel) or (lambda *_: None)),
        mock.patch.dict(limits.FEWEST_NUMBERS, cpu=0),
    ):
        block = gnnreduce.accelerate(BLOCKS[name](width))
        training_step(name, block, inputs_of(name, 200, 5000, width))
    return kernels


def resources_of(kernel: TritonKernel, architecture: int) -> Resources:
    from triton import knobs

    built = compiled(kernel, architecture)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(built.asm["cubin"])
        file.flush()
        usage = subprocess.check_output([knobs.nvidia.cuobjdump.path, "-res-usage", file.name])
    stack = int(re.findall(rb"STACK:(\d+)", usage)[0])
    return Resources(
        stack, built.metadata.shared, bool(re.search(r"mma[._]a?sync", built.asm["ptx"]))
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_kernels", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(BLOCKS)}; by default, all")
    parser.add_argument("--widths", type=int, nargs="+", default=[64, 128])
    parser.add_argument("--architectures", type=int, nargs="+", default=[80, 90])
    parser.add_argument("--tf32", action="store_true", help="as if torch's settings allowed it")
    args = parser.parse_args()
    torch.backends.cuda.matmul.fp32_precision = "tf32" if args.tf32 else "ieee"
    print(f"{HEAD}\n{'|---' * 7}|")
    for name in args.names or BLOCKS:
        for width in args.widths:
            kernels = kernels_of(name, width)
            for architecture in args.architectures:
                start = time.perf_counter()
                found = [resources_of(each, architecture) for each in kernels]
                spills = ", ".join(
                    f"{each.spilled_bytes:,}" for each in found if each.spilled_bytes
                )
                cells = width, f"sm_{architecture}", len(found)
                cells += sum(each.uses_tensor_cores for each in found), spills or "none"
                cells += (f"{time.perf_counter() - start:.0f}",)
                print(f"| `{name}` | {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
