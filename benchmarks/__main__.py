"""Times gnnreduce and its peers interleaved, checks that they agree, and prints the ratios."""

from __future__ import annotations

import argparse
import itertools
import sys
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from benchmarks import graphs, memory, report, targets
from benchmarks.contest import Inputs
from benchmarks.epochs import EPOCHS, WIDTHS
from benchmarks.layers import LAYERS
from benchmarks.operators import OPERATORS
from benchmarks.run import CONTESTS, Outcome, compete
from benchmarks.timing import interleave

GROUPS = {"operators": OPERATORS, "layers": LAYERS, "epochs": EPOCHS}
GPU_ROWS = list(dict.fromkeys(target.contest for target in targets.GPU))


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add, names = parser.add_argument, [*GROUPS, *CONTESTS, *EPOCHS]
    add("contests", nargs="*", help=f"any of {', '.join(names)}; by default, all")
    add("--graphs", nargs="+", choices=graphs.NAMES, default=list(graphs.GENERATED))
    add("--widths", nargs="+", type=int, default=[64])
    add("--dtypes", nargs="+", choices=["float32", "bfloat16"], default=["float32"])
    add("--threads", nargs="+", type=int, default=[torch.get_num_threads()])
    add("--device", type=torch.device, default="cpu")
    add("--gpu-rows", action="store_true", help="only the GPU's targets and peers, on any device")
    add("--scale", type=float, help="multiplies generated graphs' sizes; 1, or 10 on a GPU")
    add("--rounds", type=int, default=7, help="samples of each contestant")
    add("--skip", nargs="+", default=[], metavar="PEER", help='such as "PyG compiled"')
    add("--memory", action="store_true", help="also measure peak memory (Linux)")
    add("--dgl-python", help="the interpreter of an environment with DGL")
    add("--data", type=Path, default=Path(__file__).parents[2] / "shared/data")
    add("--chart", type=Path, help="draw the ratios into this image")
    args = parser.parse_args()
    for name in args.contests:
        if name not in names:
            parser.error(f"{name} is not one of {', '.join(names)}")
    if args.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("--device is cuda, but torch finds no GPU")
    if min(args.rounds - 1, *args.widths, *args.threads) < 1:
        parser.error("--rounds must be at least 2, and --widths and --threads at least 1")
    chosen = args.contests or (GPU_ROWS if args.gpu_rows else GROUPS)
    args.contests = [each for name in chosen for each in GROUPS.get(name, [name])]
    args.targets = targets.GPU if args.gpu_rows or args.device.type == "cuda" else targets.CPU
    args.scale = args.scale or (10 if args.device.type == "cuda" else 1)
    return args


def outcomes(args: argparse.Namespace) -> Iterator[Outcome]:
    for threads, name in itertools.product(args.threads, args.contests):
        torch.set_num_threads(threads)
        for graph in [name.partition("_")[0]] if name in EPOCHS else args.graphs:
            try:
                yield from _on_graph(args, name, graph, threads)
            except graphs.Missing as error:
                print(f"{name} on {graph} did not run: {error}")


def _is_wanted(args: argparse.Namespace, contest: str, peer: str) -> bool:
    if peer in args.skip:
        return False
    if args.gpu_rows:
        return any(each.contest == contest and peer in each.peers for each in targets.GPU)
    return args.device.type == "cuda" or peer not in targets.GPU_PEERS


def _on_graph(args: argparse.Namespace, name: str, graph: str, threads: int) -> Iterator[Outcome]:
    if name in EPOCHS:
        timings = interleave(EPOCHS[name](args.data, args.device), args.rounds)
        yield Outcome(name, "-", WIDTHS[name], "float32", threads, timings)
        return
    edges = graphs.make(graph, args.data, args.scale)
    for dtype, width in itertools.product(args.dtypes, args.widths):
        outcome = Outcome(name, graph, width, dtype, threads)
        inputs = Inputs(edges, width, getattr(torch, dtype), args.device)
        compete(outcome, inputs, args.rounds, partial(_is_wanted, args, name), args.dgl_python)
        if args.memory:
            memory.measure(outcome, args.data, args.scale, args.device)
        yield outcome


def main() -> int:
    args = arguments()
    warnings.simplefilter("ignore")
    rows, absent, failed = [], {(peer, "it was skipped") for peer in args.skip}, False
    for outcome in outcomes(args):
        for row in report.rows(outcome, args.targets):
            rows.append(row)
            print(report.line(row), flush=True)
        absent |= set(outcome.absent.items())
        failed |= args.gpu_rows and bool(outcome.absent)  # Each of those peers is needed for a row.
        # Most peers sum 16-bit floats in 16 bits, and so are the ones that are off.
        if outcome.differs and outcome.dtype == "float32":
            print(f"{outcome.contest} on {outcome.graph} differs from {outcome.differs}")
            failed = True
    for name, reason in sorted(absent):
        print(f"{name} did not run everywhere: {reason}")
    if args.chart and rows:
        report.chart(rows, args.chart)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
