"""A step of each layer, accelerated and under Inductor, against either of the two alone.

python -m benchmarks.compiled [NAME ...]
"""

from __future__ import annotations

import argparse
import copy
import sys
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks.graphs import power_law
from benchmarks.timing import Call, disagreement, interleave
from gnnreduce import accelerate

sys.path.append(str(Path(__file__).parents[1] / "tests"))


def step_of(fast: Any, inputs: tuple[Tensor, ...]) -> tuple[Call, int]:
    """A training step, and the bytes that it saves, apart from inputs and weights."""
    saved = {}
    leaves = [t for t in (inputs[0], *fast.parameters()) if t.requires_grad]

    def step() -> Tensor:
        out = fast(*inputs)
        torch.autograd.grad(out, leaves, torch.ones_like(out), allow_unused=True)
        return out

    def note(tensor: Tensor) -> Tensor:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    step()
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        step()
    for tensor in *inputs, *fast.parameters():
        saved.pop(tensor.untyped_storage().data_ptr(), None)
    return step, sum(saved.values())


def main() -> None:
    from compat import zoo

    parser = argparse.ArgumentParser("python -m benchmarks.compiled", description=__doc__)
    parser.add_argument("names", nargs="*", help="subjects of tests/compat/zoo.py; by default, all")
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--edges", type=int, default=100_000)
    parser.add_argument("--width", type=int, default=32)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    edge_index = power_law(args.nodes, args.edges).index
    for subject in zoo.convolutions(args.width):
        if (args.names and subject.name not in args.names) or subject.name == "MeshCNNConv":
            continue
        torch.compiler.reset()
        theirs, inputs = (
            subject.build().eval(),
            subject.inputs_on(edge_index, args.nodes, args.width),
        )
        inputs[0].requires_grad_()
        models = {
            "both": torch.compile(accelerate(copy.deepcopy(theirs))),
            "Inductor": torch.compile(theirs),
            "accelerate": accelerate(copy.deepcopy(theirs)),
        }
        steps = {name: step_of(model, inputs) for name, model in models.items()}
        if (gap := disagreement(steps["both"][0](), steps["Inductor"][0]())) > 2e-3:
            print(f"{subject.name}: RESULTS DIFFER by {gap:.1e}")
        times = interleave({name: step for name, (step, _) in steps.items()}, 3)
        ms = times["both"].ms
        cells = (
            f"{times[name].ms / ms:5.2f}× {name} ({steps[name][1] / 1e6:5.1f} MB)"
            for name in ("Inductor", "accelerate")
        )
        print(f"{subject.name:40}{ms:7.1f} ms {steps['both'][1] / 1e6:6.1f} MB", *cells, flush=True)


if __name__ == "__main__":
    main()
