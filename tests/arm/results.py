"""Runs each CPU kernel on fixed inputs, to compare one processor's results with another's.

python results.py save FILE, and on the other processor: python results.py compare FILE
"""

import sys
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

import gnnreduce as gr
from gnnreduce._backends import CPU
from gnnreduce._core.dense import products

NODES, EDGES, WIDTH = 600, 9000, 36
TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


class Messages(nn.Module):
    def forward(self, x, weight, ends):
        hidden = F.silu(F.linear(x[ends[0]] * x[ends[1]], weight))
        messages = F.layer_norm(hidden, [WIDTH]).sin() * (1 + hidden.square()).sqrt()
        return torch.zeros_like(x).index_add(0, ends[1], messages)


class Linear(nn.Module):
    def forward(self, x, weight):
        return F.linear(x, weight)


def results(dtype):
    """Each call's name, its results and its gradients. NumPy draws alike on every processor."""
    draw = np.random.default_rng(0)

    def numbers(*shape):
        return torch.from_numpy(draw.normal(size=shape)).to(dtype).requires_grad_()

    ends = torch.from_numpy(draw.integers(NODES, size=(2, EDGES)))
    x, rows, weight = numbers(NODES, WIDTH), numbers(EDGES, WIDTH), numbers(WIDTH, WIDTH)
    heads, scores, points = numbers(NODES, 3, 12), numbers(NODES, 3), numbers(NODES, 3).detach()
    calls = {
        "scatter_max": partial(gr.scatter_max, rows, ends[1], 0),
        "scatter_softmax": partial(gr.scatter_softmax, rows, ends[1], 0),
        "segment_coo": partial(gr.segment_coo, rows, ends[1].sort().values),
        "sddmm": partial(gr.sddmm, x, x, ends),
        "dot_attention": partial(gr.dot_attention, heads, heads, heads, ends),
        "gat_attention": partial(gr.gat_attention, heads, scores, scores, ends),
    }
    for name in "sum", "mean", "min", "max":
        calls[f"propagate {name}"] = partial(gr.propagate, x, ends, name)
    if dtype.itemsize > 2:
        calls["fused"] = partial(gr.accelerate(Messages()), x, weight, ends)
        calls["dense"] = partial(gr.accelerate(Linear()), x, weight)
        calls["knn_graph"] = partial(gr.knn_graph, points, 8)
        calls["radius_graph"] = partial(gr.radius_graph, points, 0.5)
        calls["fps"] = partial(gr.fps, points, ratio=0.2, random_start=False)
    for name, call in calls.items():
        found = call()
        found = [*found] if isinstance(found, tuple) else [found]
        if found[0].requires_grad:
            leaves, slope = (x, rows, weight, heads, scores), numbers(*found[0].shape)
            found += torch.autograd.grad(found[0], leaves, slope, allow_unused=True)
        yield f"{name} in {dtype}", [each.detach() for each in found if each is not None]


def main(command, path):
    products.TUNED_FOR = CPU.engine.instruction_sets()  # Every processor takes the dense kernel.
    found = {name: tensors for dtype in TOLERANCES for name, tensors in results(dtype)}
    if command == "save":
        return torch.save((CPU.engine.instruction_set(), found), path)
    other, expected = torch.load(path)
    equal = 0
    for name, tensors in found.items():
        equal += all(map(torch.equal, tensors, expected[name]))
        for ours, theirs in zip(tensors, expected[name], strict=True):
            gap = (ours.double() - theirs.double()).norm() / theirs.double().norm()
            assert gap <= TOLERANCES.get(ours.dtype, 0), f"{name} differs by {gap:.1e}"
    own = CPU.engine.instruction_set()
    print(f"{len(found)} calls on {own} agree with {other}, {equal} of them to the bit")


if __name__ == "__main__":
    main(*sys.argv[1:])
