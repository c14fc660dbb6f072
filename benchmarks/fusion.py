"""A training step of each block in blocks.py: accelerated, against eager torch and Inductor.

python -m benchmarks.fusion [NAME ...]
"""

import argparse
import copy
import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.blocks import BLOCKS, inputs_of, training_step
from benchmarks.timing import interleave
from gnnreduce import accelerate
from gnnreduce._fusion.backend import backend

HEAD = (
    "| block | our ms | over eager | over Inductor | backend over eager "
    "| saved MB, eager's | peak MB, eager's | first call s |\n" + "|---" * 8 + "|"
)


def saved_bytes(block: nn.Module, inputs: list[Tensor], step: Callable[[], Any]) -> int:
    """What a step saves for its backward passes, apart from the inputs and the weights."""
    storages = {}

    def note(tensor: Tensor) -> Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        step()
    for tensor in *inputs, *block.parameters():
        storages.pop(tensor.untyped_storage().data_ptr(), None)
    return sum(storage.nbytes() for storage in storages.values())


def peak_bytes(step: Callable[[], Any], device: str) -> int:
    """The most that torch has allocated at once, beyond what it had before."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        step()
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events if event.name() == "[memory]"))


def measure(name: str, args: argparse.Namespace) -> dict[str, float]:
    """Prints the block's row, and gives each peer's time over that of `accelerate`."""
    torch.compiler.reset()
    torch.manual_seed(0)
    block = BLOCKS[name](args.width).to(args.device)
    inputs = inputs_of(name, args.nodes, args.edges, args.width, args.device)
    blocks = {"ours": accelerate(copy.deepcopy(block)), "eager": block}
    if args.alone:
        del blocks["eager"]
    elif name != "forces" and not args.no_inductor:  # It has no second derivatives.
        blocks["Inductor"] = torch.compile(copy.deepcopy(block))
    if not args.alone and args.device == "cpu":
        blocks["backend"] = torch.compile(copy.deepcopy(block), backend=backend, dynamic=True)
    steps = {key: partial(training_step, name, each, inputs) for key, each in blocks.items()}
    start = time.perf_counter()
    steps["ours"]()
    first = time.perf_counter() - start
    if args.compile_only:
        steps.get("Inductor", steps["ours"])()
        print(f"`{name}`: our first call takes {first:.0f} s")
        return {}
    expected = steps.get("eager", steps["ours"])()
    for key, step in steps.items():
        # By the norm, as among millions of ReLUs a few fall on the other side of zero.
        pairs = zip(step(), expected, strict=True)
        if not (gap := max((a - b).norm() / b.norm().clamp(min=1e-6) for a, b in pairs)) < 1e-2:
            print(f"{name}, {key}: RESULTS DIFFER by {gap:.1e}")
    ms = {key: timing.ms for key, timing in interleave(steps, args.rounds).items()}
    ratios = {key: ms[key] / ms["ours"] for key in ("eager", "Inductor") if key in ms}
    both = [key for key in ("ours", "eager") if key in steps]
    # Without `forces`, a step's loss would count among what the block saves.
    forward = {
        key: steps[key] if name == "forces" else partial(blocks[key], *inputs) for key in both
    }
    cells = (
        f"{ms['ours']:,.{int(ms['ours'] < 20)}f}",
        *(f"{ratios[key]:.1f}" if key in ms else "–" for key in ("eager", "Inductor")),
        f"{ms['eager'] / ms['backend']:.1f}" if "backend" in ms else "–",
        ", ".join(f"{saved_bytes(blocks[key], inputs, forward[key]) / 1e6:,.0f}" for key in both),
        ", ".join(f"{peak_bytes(steps[key], args.device) / 1e6:,.0f}" for key in both),
        f"{first:.1f}",
    )
    print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.fusion", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(BLOCKS)}; by default, all")
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--edges", type=int, default=250_000)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--no-inductor", action="store_true")
    parser.add_argument("--alone", action="store_true", help="no peers, for a graph too large")
    parser.add_argument("--compile-only", action="store_true", help="fill the caches of kernels")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    warnings.filterwarnings("error", "A kernel that gnnreduce generated")
    if not args.compile_only:
        print(HEAD)
    rows = [measure(name, args) for name in args.names or BLOCKS]
    for peer in "eager", "Inductor":
        if ratios := [row[peer] for row in rows if peer in row]:
            print(f"\nGeometric mean over {peer}: {statistics.geometric_mean(ratios):.1f}")


if __name__ == "__main__":
    main()
