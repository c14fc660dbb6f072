"""A step of each accelerated convolution against PyG's, on a small graph that is new each time.

python -m benchmarks.batches [NAME ...]
"""

import argparse
import copy
import statistics
import sys
import warnings
from itertools import cycle
from pathlib import Path

import torch
from torch import Tensor, nn

from benchmarks.timing import Call, interleave
from gnnreduce import accelerate

sys.path.append(str(Path(__file__).parents[1] / "tests"))
# More than the cache of plans holds, so that none is found there.
_GRAPHS = 256


def step_of(model: nn.Module, batches: list[tuple[Tensor, ...]]) -> Call:
    coming = cycle(batches)

    def step() -> None:
        x, *others = next(coming)
        out = model(x, *(each if each.is_floating_point() else each.clone() for each in others))
        leaves = [each for each in (x, *model.parameters()) if each.requires_grad]
        torch.autograd.grad(out, leaves, torch.ones_like(out), allow_unused=True)

    for _ in range(3):
        step()
    return step


def main() -> None:
    from compat import zoo

    parser = argparse.ArgumentParser("python -m benchmarks.batches", description=__doc__)
    parser.add_argument("names", nargs="*", help="subjects of tests/compat/zoo.py; by default, all")
    parser.add_argument("--nodes", type=int, default=750)
    parser.add_argument("--edges", type=int, default=1600)
    parser.add_argument("--width", type=int, default=64)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    graphs, ratios = torch.randint(args.nodes, (_GRAPHS, 2, args.edges)), {}
    for subject in zoo.convolutions(args.width):
        name = subject.name.partition("-")[0]
        if name in ratios or (args.names and name not in args.names):
            continue
        theirs, inputs = subject.build(), subject.inputs_on(graphs[0], args.nodes, args.width)
        inputs[0].requires_grad_()
        words = subject.takes.split()
        batches = [
            tuple(ends if word == "edges" else own for word, own in zip(words, inputs, strict=True))
            for ends in graphs
        ]
        models = {"ours": accelerate(copy.deepcopy(theirs)), "PyG": theirs}
        times = interleave({key: step_of(model, batches) for key, model in models.items()}, 9)
        ratios[name] = times["PyG"].ms / times["ours"].ms
        print(f"{subject.name:50}{ratios[name]:5.2f}× of {times['PyG'].ms:6.2f} ms", flush=True)
    print(f"median {statistics.median(ratios.values()):.2f}, least {min(ratios.values()):.2f}")


if __name__ == "__main__":
    main()
