"""Each accelerated layer against the untouched one, both under Inductor: a step, and what it keeps.

python -m benchmarks.compiled [NAME ...]
"""

from __future__ import annotations

import argparse
import copy
import sys
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from benchmarks.graphs import power_law
from benchmarks.timing import Call, disagreement, interleave
from gnnreduce import accelerate

sys.path.append(str(Path(__file__).parents[1] / "tests"))


def step_of(model: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Call, int]:
    """A compiled training step, and the bytes that it saves, apart from inputs and weights."""
    fast, saved = torch.compile(model), {}
    leaves = [t for t in (inputs[0], *model.parameters()) if t.requires_grad]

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
    for tensor in *inputs, *model.parameters():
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
        models = {"ours": accelerate(copy.deepcopy(theirs)), "PyG": theirs}
        steps = {name: step_of(model, inputs) for name, model in models.items()}
        if (gap := disagreement(*(step() for step, _ in steps.values()))) > 2e-3:
            print(f"{subject.name}: RESULTS DIFFER by {gap:.1e}")
        times = interleave({name: step for name, (step, _) in steps.items()}, 3)
        ours, plain = (times[name].ms for name in models)
        kept = " against ".join(f"{steps[name][1] / 1e6:.1f}" for name in models)
        print(f"{subject.name:50}{plain / ours:6.2f}× of {plain:7.1f} ms   {kept} MB", flush=True)


if __name__ == "__main__":
    main()
