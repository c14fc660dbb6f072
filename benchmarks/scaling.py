"""Measures the time and the peak memory of `gnnreduce train` on a large stored graph. Linux only.

python benchmarks/scaling.py generate FOLDER [--nodes N] [--edges N] [--parts N]
python benchmarks/scaling.py sampled FOLDER [--epochs N]
python benchmarks/scaling.py partitioned FOLDER [--model sage] [--processes 4]

The last two exit with 1 if the memory is over its target.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

FEATURES = 100
CLASSES = 8
SAMPLED_LIMIT_GB = 4
PARTITIONED_LIMIT_SHARE = 0.5
POLL_SECONDS = 0.002
LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def gigabytes(key: str) -> float:
    return int(re.search(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024e-9


def generate(args: argparse.Namespace) -> bool:
    import torch

    from gnnreduce.datasets import block_model, load, store
    from gnnreduce.datasets._stored.reader import stored_facts

    # Slightly more are drawn, as repeated edges are merged.
    degree = args.edges / args.nodes * 1.0001
    data = block_model(
        args.nodes, CLASSES, degree=degree, homophily=args.homophily, num_features=FEATURES
    )
    start = time.perf_counter()
    store(data, args.folder, parts=args.parts)
    seconds, peak = time.perf_counter() - start, gigabytes("VmHWM")
    data = load(args.folder)
    starts = torch.tensor(stored_facts(data).part_starts)
    part = torch.arange(args.parts, dtype=torch.int16).repeat_interleave(starts.diff())
    cut = int(torch.ne(*part[data.edge_index]).sum()) / data.num_edges
    size = sum(file.stat().st_size for file in args.folder.iterdir()) * 1e-9
    print(f"{data.num_nodes:,} nodes and {data.num_edges:,} directed edges in {size:.2f} GB")
    print(f"stored in {seconds:.0f} s; peak {peak:.1f} GB; {cut:.1%} of the edges are cut")
    return True


def worker(folder: str, *command: str) -> int:
    """Runs the command line in this process, and records the process's peaks."""
    private = 0.0

    def watch() -> None:
        # The kernel keeps no high-water mark of the memory that is not backed by a file.
        nonlocal private
        while True:
            private = max(private, gigabytes("RssAnon") + gigabytes("RssShmem"))
            time.sleep(POLL_SECONDS)

    threading.Thread(target=watch, daemon=True).start()
    from gnnreduce.cli import main

    status = main(command)
    peaks = {"resident": gigabytes("VmHWM"), "private": private}
    Path(folder, os.environ.get("RANK", "0")).write_text(json.dumps(peaks))
    return status


def measure(args: argparse.Namespace, processes: int, *options: str) -> list[dict[str, Any]]:
    """Prints one row for a training in new processes, and returns the peaks of each."""
    launcher = ["-m", "torch.distributed.run", *LOOPBACK, f"--nproc-per-node={processes}"]
    train = ["train", args.folder, "--model", args.model, "--epochs", str(args.epochs), "--json"]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [
                sys.executable,
                *launcher * (processes > 1),
                __file__,
                "worker",
                folder,
                *train,
                *options,
            ],
            env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            sys.exit(done.stderr)
        peaks = [json.loads(file.read_text()) for file in sorted(Path(folder).iterdir())]
    report = json.loads(done.stdout)
    memory = (", ".join(f"{peak[kind]:.2f}" for peak in peaks) for kind in ("resident", "private"))
    scores = f"{report['epoch_seconds']:.1f} | {report['test_accuracy']:.1%}"
    print(f"| {args.model} | {processes} | {' | '.join(memory)} | {scores} |", flush=True)
    return peaks


def sampled(args: argparse.Namespace) -> bool:
    (peak,) = measure(args, 1, "--batch-size", "1024", "--fanout", "15,10")
    return peak["private"] < SAMPLED_LIMIT_GB


def partitioned(args: argparse.Namespace) -> bool:
    (alone,) = measure(args, 1)
    share = max(peak["resident"] for peak in measure(args, args.processes)) / alone["resident"]
    print(f"the largest process peaks at {share:.0%} of the resident memory of one alone")
    return share <= PARTITIONED_LIMIT_SHARE


def main() -> int:
    if sys.argv[1:2] == ["worker"]:
        return worker(*sys.argv[2:])
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    steps = {step.__name__: step for step in (generate, sampled, partitioned)}
    parser.add_argument("step", choices=steps)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--nodes", type=int, default=2_000_000)
    parser.add_argument("--edges", type=int, default=50_000_000, help="each direction counts")
    parser.add_argument("--homophily", type=float, default=0.9)
    parser.add_argument("--parts", type=int, default=1)
    parser.add_argument("--model", default="sage")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--processes", type=int, default=4)
    args = parser.parse_args()
    if args.step != "generate":
        print("| model | processes | resident GB | private GB | seconds an epoch | test accuracy |")
        print("|---|---|---|---|---|---|", flush=True)
    return not steps[args.step](args)


if __name__ == "__main__":
    sys.exit(main())
