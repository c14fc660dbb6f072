"""Whole public models, plain against `gnnreduce.accelerate`, with a new batch at every step.

A ratio is the plain model's time over the accelerated one's. A model whose package is absent is
skipped. The exit status is 1 if an accelerated model fails or its results differ.
"""

import argparse
import contextlib
import gc
import statistics
import sys
import traceback
import warnings
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

import gnnreduce
import gnnreduce.compat
from benchmarks.models import chart
from benchmarks.models.catalog import MODELS, Arguments, Case
from benchmarks.timing import interleave, sample

# The largest relative difference, by the norm. A few ReLUs and maxima fall the other way.
TOLERANCES = {"float32": 1e-2, "float64": 1e-6, "bfloat16": 0.2}
COLUMNS = "model", "plain ms", "training", "inference", "plain MB", "memory share", "difference"
ERROR_COLUMNS = "output error: plain, ours", "gradient error: plain, ours"


class Skipped(Exception):
    """The plain model cannot run here."""


class Results(NamedTuple):
    """The outputs stay apart, or large energies would hide an error in the forces."""

    outputs: list[Tensor]
    gradients: Tensor


class Row(NamedTuple):
    training: float
    inference: float
    memory: float
    agrees: bool


class Runner:
    """One copy of a model, in one dtype. Every copy of a name gets the same batches."""

    def __init__(
        self, name: str, dtype: str, factor: int, like: "Runner | None" = None, device: str = "cpu"
    ) -> None:
        self.dtype, self.device = dtype, like.device if like else device
        torch.manual_seed(0)
        with self.default_dtype():
            self.case: Case = MODELS[name](factor)
        self.case.model.to(self.device)
        if like:
            self.case.model.load_state_dict(like.case.model.state_dict())

    @contextlib.contextmanager
    def default_dtype(self) -> Iterator[None]:
        torch.set_default_dtype(torch.float64 if self.dtype == "float64" else torch.float32)
        try:
            yield
        finally:
            torch.set_default_dtype(torch.float32)

    def prepare(self, seed: int, training: bool) -> Arguments:
        self.case.model.train(training).zero_grad()
        with self.default_dtype():
            arguments = self.case.batch(np.random.default_rng(seed))
        if self.device == "cpu":
            return arguments
        return tree_map(lambda each: each.to(self.device), arguments)

    def forward(self, arguments: Arguments) -> list[Tensor]:
        with (
            self.default_dtype(),
            torch.set_grad_enabled(self.case.model.training or self.case.has_forces),
            torch.autocast(self.device, torch.bfloat16, enabled=self.dtype == "bfloat16"),
        ):
            leaves = tree_leaves(self.case.predict(self.case.model, *arguments))
        return [each for each in leaves if torch.is_tensor(each) and each.is_floating_point()]

    def step(self, arguments: Arguments) -> list[Tensor]:
        outputs = self.forward(arguments)
        if self.case.model.training:
            with self.default_dtype():
                sum((each - 1).square().mean() for each in outputs if each.numel()).backward()
        return outputs

    def results(self, training: bool) -> Results:
        outputs = self.step(self.prepare(0, training))
        weights = self.case.model.parameters()
        gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in weights]
        return Results([joined([each]) for each in outputs], joined(gradients))

    def seconds(self, seed: int, training: bool) -> float:
        return sample(partial(self.step, self.prepare(seed, training)), 1)

    def held_bytes(self) -> int:
        """What the forward pass allocates and leaves alive, saved by autograd or otherwise."""
        arguments = self.prepare(0, training=True)
        gc.collect()
        if self.device == "cuda":
            before = torch.cuda.memory_allocated()
            outputs = self.forward(arguments)
            return torch.cuda.memory_allocated() - before
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            with torch.autograd.profiler.record_function("whole forward pass"):
                outputs = self.forward(arguments)
            # The profiler must see the release, or it charges the next measurement with it.
            del outputs, arguments
            gc.collect()
        events = profile.kineto_results.events()
        end = next(each.end_ns() for each in events if each.name() == "whole forward pass")
        changes = (each for each in events if each.name() == "[memory]" and each.start_ns() <= end)
        return sum(each.nbytes() for each in changes)


def joined(tensors: list[Tensor]) -> Tensor:
    return torch.cat([each.detach().flatten().double() for each in tensors])


def error(actual: Any, expected: Any) -> float:
    """The largest relative error, by the norm, among the tensors of two results."""
    pairs = zip(tree_leaves(actual), tree_leaves(expected), strict=True)
    gaps = torch.stack([(a - b).norm() / b.norm().clamp(min=1e-30) for a, b in pairs])
    return gaps.nan_to_num(torch.inf, torch.inf).max().item()


def race(plain: Runner, ours: Runner, training: bool, rounds: int) -> tuple[float, float]:
    """The plain step's seconds, and its ratio to ours. The second finds the memory warm, so the
    two take turns to go first."""
    seconds: dict[Runner, list[float]] = {plain: [], ours: []}
    for seed in range(1, rounds + 1):
        for runner in (plain, ours) if seed % 2 else (ours, plain):
            seconds[runner].append(runner.seconds(seed, training))
    ratios = (a / b for a, b in zip(seconds[plain], seconds[ours], strict=True))
    return statistics.median(seconds[plain]), statistics.median(ratios)


def reference_errors(name: str, factor: int, like: Runner, *results: Results) -> list[str]:
    try:
        exact = Runner(name, "float64", factor, like).results(training=True)
    except (RuntimeError, TypeError):
        return ["the plain model fails in float64", "–"]
    return [", ".join(f"{error(each[k], exact[k]):.1e}" for each in results) for k in range(2)]


def measure(name: str, args: argparse.Namespace) -> tuple[Row, list[str]]:
    """The model's figures, and the cells of its row."""
    try:
        plain = Runner(name, args.dtype, args.batch_factor, device=args.device)
        ours = Runner(name, args.dtype, args.batch_factor, plain)
        expected = [plain.results(training) for training in (True, False)]
    except ImportError as problem:
        raise Skipped(problem) from problem
    except (RuntimeError, TypeError) as problem:
        if args.dtype == "float32":
            raise
        raise Skipped(f"the plain model fails in {args.dtype}: {gist(problem)}") from problem
    if not all(each.isfinite().all() for each in tree_leaves(expected)):
        raise Skipped(f"the plain model's results are not finite in {args.dtype}")
    if args.over_inductor:
        torch.compiler.reset()
        plain.case.model.compile(dynamic=True)
        try:
            for seed, is_training in product((0, 1), (True, False)):
                plain.seconds(seed, is_training)
        except Exception as problem:  # torch.compile raises errors of many types.
            raise Skipped(f"Inductor does not compile it: {gist(problem)}") from problem
    gnnreduce.accelerate(ours.case.model)
    actual = [ours.results(training) for training in (True, False)]
    difference = error(actual, expected)
    seconds, training = race(plain, ours, True, args.rounds)
    _, inference = race(plain, ours, False, args.rounds)
    held = plain.held_bytes()
    row = Row(training, inference, ours.held_bytes() / held, difference < TOLERANCES[args.dtype])
    cells = [f"{seconds * 1e3:,.0f}", f"{training:.2f}", f"{inference:.2f}", f"{held / 1e6:,.0f}"]
    cells += [f"{row.memory:.2f}", f"{difference:.0e}" + ("" if row.agrees else " RESULTS DIFFER")]
    if args.errors:
        cells += reference_errors(name, args.batch_factor, plain, expected[0], actual[0])
    return row, cells


def gist(problem: Exception) -> str:
    """The last line of a message, which is where TorchScript puts the cause."""
    return str(problem).strip().rpartition("\n")[2][:160]


def dense_rates(rows: int = 8192, width: int = 128) -> str:
    """Part of a gain comes from the gap between these two, which depends on the processor."""
    x, weight, bias = torch.randn(rows, width), torch.randn(width, width), torch.randn(width)
    calls = {"`mm`": lambda: torch.mm(x, weight.T)}
    if torch.backends.mkldnn.is_available():
        calls["oneDNN"] = lambda: torch.ops.mkldnn._linear_pointwise(
            x, weight, bias, "none", [], ""
        )
    timings = interleave(calls, 3).items()
    rates = ", ".join(f"{key} {2e-6 * rows * width**2 / each.ms:.0f}" for key, each in timings)
    return f"GFLOP/s in float32, {rows} × {width} × {width}: {rates}"


def show(*cells: Any) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.models", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(MODELS)}; by default, all")
    parser.add_argument("--dtype", choices=TOLERANCES, default="float32", help="bfloat16: autocast")
    parser.add_argument("--batch-factor", type=int, default=1, metavar="N", help="enlarges batches")
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--errors", action="store_true", help="against the plain float64 model")
    parser.add_argument("--over-inductor", action="store_true", help="compiles the plain model")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draws the ratios")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in MODELS]:
        parser.error(f"no model is named {unknown[0]}; expected one of {', '.join(MODELS)}")
    if args.over_inductor and len(args.names) != 1:
        parser.error("--over-inductor takes one model, as a failed compile affects later ones")
    if min(args.rounds, args.batch_factor) < 1:
        parser.error("--rounds and --batch-factor must be at least 1")
    warnings.simplefilter("ignore")
    warnings.filterwarnings("error", "A kernel that gnnreduce generated")
    # The plain models need the stand-ins too, for their neighbour searches.
    gnnreduce.compat.install()
    columns = COLUMNS + (ERROR_COLUMNS if args.errors else ())
    show(*columns)
    show(*["---"] * len(columns))
    rows, has_failed = {}, False
    for name in args.names or MODELS:
        try:
            # Some packages print as they load, which would break the table.
            with contextlib.redirect_stdout(sys.stderr):
                row, cells = measure(name, args)
            rows[name] = row
            has_failed |= not row.agrees
        except Skipped as reason:
            cells = [f"skipped: {reason}"]
        except Exception as problem:
            traceback.print_exc()
            cells, has_failed = [f"FAILED: {gist(problem)}"], True
        show(f"`{name}`", *cells)
    if rows:
        means = (
            f"{key} {statistics.geometric_mean(getattr(row, key) for row in rows.values()):.2f}"
            for key in ("training", "inference", "memory")
        )
        print(f"\nGeometric means of {len(rows)} in {args.dtype}: {', '.join(means)}")
    if rows and args.chart:
        where = f"{torch.get_num_threads()} CPU threads" if args.device == "cpu" else "a GPU"
        ratios = {name: (row.training, row.inference) for name, row in rows.items()}
        chart.draw(ratios, f"{args.dtype}, {where}", args.chart)
    if args.device == "cpu":
        print(f"Threads: {torch.get_num_threads()}. {dense_rates()}")
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
