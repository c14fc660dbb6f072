"""Finds the size from which fusion pays: eager's time over ours, with our size limit turned off.

Each step has a new graph, which is the worse case for us, as its edges must be checked and sorted.

python -m benchmarks.gpu_sweep [NAME ...]
"""

import argparse
import copy
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any
from unittest import mock

import torch

import gnnreduce
import gnnreduce.compat

gnnreduce.compat.install()  # PyG looks for its add-ons when it is imported.
# ruff: noqa: E402

from benchmarks.blocks import BLOCKS, inputs_of, training_step
from benchmarks.models.__main__ import Runner, race
from benchmarks.timing import interleave
from gnnreduce._backends import backend_for
from gnnreduce._fusion import limits
from gnnreduce._fusion.engines.gpu import passes

EDGES = 2**17, 2**18, 2**19, 2**20, 2**21, 2**22
# These need only PyG. Each has the factors by which its batch is enlarged.
MODELS = {"schnet_forces": (8, 32, 128), "dgcnn": (2, 8, 32)}


def step_on_a_new_graph(name: str, block: Any, inputs: list[torch.Tensor]) -> None:
    training_step(name, block, [inputs[0], inputs[1].clone(), *inputs[2:]])


def of_block(name: str, args: argparse.Namespace) -> list[str]:
    block, cells = BLOCKS[name](64).to(args.device), []
    blocks = {"eager": block, "ours": gnnreduce.accelerate(copy.deepcopy(block))}
    for edges in (round(each * args.scale) for each in EDGES):
        inputs = inputs_of(name, edges // 25, edges, 64, args.device)
        steps = {k: partial(step_on_a_new_graph, name, each, inputs) for k, each in blocks.items()}
        steps["ours"]()
        timings = interleave(steps, 2)
        cells.append(f"{timings['eager'].ms / timings['ours'].ms:.2f} ({timings['ours'].ms:.1f})")
    return cells


def of_model(name: str, args: argparse.Namespace) -> list[str]:
    cells = []
    for factor in (max(round(each * args.scale), 1) for each in MODELS[name]):
        plain, ours = (Runner(name, "float32", factor, device=args.device) for _ in range(2))
        gnnreduce.accelerate(ours.case.model)
        for runner in plain, ours:
            runner.seconds(0, training=True)
        seconds, ratio = race(plain, ours, True, 3)
        cells.append(f"× {factor}: {ratio:.2f} ({seconds / ratio * 1e3:.1f})")
    return cells


def compile_side_by_side(name: str, device: str) -> None:
    """Fills Triton's cache for a model. A real step would compile its kernels one by one.

    The kernels are only collected during the step, so its numbers must not steer the model.
    """
    backend, kernels = backend_for(torch.empty(0, device=device).device), set()
    if (load := backend.load_triton) is None:
        return
    runner = Runner(name, "float32", MODELS[name][0], device=device)
    gnnreduce.accelerate(runner.case.model)
    with (
        mock.patch.object(backend, "load_triton", lambda k: kernels.add(k) or (lambda *_: None)),
        mock.patch.object(passes, "check", lambda *_: None),
    ):
        runner.seconds(0, training=True)
    with ThreadPoolExecutor() as pool:
        list(pool.map(load, kernels))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_sweep", description=__doc__)
    parser.add_argument("names", nargs="*", help="blocks or models; by default, all")
    parser.add_argument("--device", default="cuda", choices=("cpu", "cuda"))
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--compile-only", choices=MODELS, help="fill the cache of its kernels")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    warnings.filterwarnings("error", "A kernel that gnnreduce generated")
    limits.FEWEST_NUMBERS["other"] = 2**20
    if args.compile_only:
        compile_side_by_side(args.compile_only, args.device)
        return
    print("Eager's time over ours, and in brackets our ms, by edges or by the batch's factor.\n")
    sizes = " | ".join(f"{round(each * args.scale):,}" for each in EDGES)
    print(f"| | {sizes} |\n{'|---' * (len(EDGES) + 1)}|")
    for name in args.names or [*BLOCKS, *MODELS]:
        cells = (of_block if name in BLOCKS else of_model)(name, args)
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
