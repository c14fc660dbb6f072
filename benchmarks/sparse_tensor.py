"""Times the stand-in for torch_sparse against the real one, or at ten times the size.

python -m benchmarks.sparse_tensor (--peer-python PYTHON | --growth) [JOB ...]
"""

from __future__ import annotations

import argparse
import subprocess
import sys

import torch

import gnnreduce.compat
from benchmarks import torch_sparse_jobs as jobs
from benchmarks.graphs import GENERATED
from benchmarks.remote import Remote
from benchmarks.timing import interleave

# Prints the bytes by which one call raises the peak of a fresh process (Linux).
_PEAK = """
import ctypes, re, sys, gnnreduce.compat
from pathlib import Path
from benchmarks.torch_sparse_jobs import prepare
gnnreduce.compat.install()
def read(name):
    return 1024 * int(re.search(name + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
call = prepare(*sys.argv[1:])
call()
ctypes.CDLL(None).malloc_trim(0)
Path("/proc/self/clear_refs").write_text("5")
before = read("VmRSS")
call()
print(read("VmHWM") - before)
"""


def race(job: str, graph: str, python: str, rounds: int) -> str:
    calls = {"ours": jobs.prepare(job, graph)}
    calls["torch_sparse"] = Remote(python, jobs.__name__, job, graph)
    if job in (*jobs.PRODUCTS, "square"):
        calls["torch"] = jobs.prepare(job, graph, in_torch=True)
    times = {name: each.ms for name, each in interleave(calls, rounds).items()}
    ours, in_torch = times.pop("ours"), f"{times['torch']:.1f}" if "torch" in times else ""
    ratio, target = min(times.values()) / ours, 8 if job in jobs.PRODUCTS else 1.5
    return f"{ours:.1f} | {times['torch_sparse']:.1f} | {in_torch} | {ratio:.1f} | {target}"


def growth(job: str, graph: str, rounds: int) -> str:
    times = interleave({scale: jobs.prepare(job, graph, scale) for scale in ("1", "10")}, rounds)
    peaks = [
        int(subprocess.check_output([sys.executable, "-c", _PEAK, job, graph, scale])) / 1e6
        for scale in times
    ]
    small, large = (each.ms for each in times.values())
    return f"{small:.1f} | {large / small:.1f} | {peaks[0]:.0f} | {peaks[1]:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.sparse_tensor", description=__doc__)
    parser.add_argument("jobs", nargs="*", default=jobs.JOBS, help=", ".join(jobs.JOBS))
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--peer-python", help="the interpreter of an environment with torch_sparse")
    mode.add_argument("--growth", action="store_true", help="compare with ten times the size")
    parser.add_argument("--graphs", nargs="+", choices=GENERATED, default=["sparse"])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    gnnreduce.compat.install()
    torch.set_num_threads(args.threads)
    columns = ["ms", "torch_sparse", "torch CSR", "ratio to the faster", "target"]
    if args.growth:
        columns = ["ms", "ratio at ten times the size", "peak MB", "peak MB at that size"]
    print(f"| job | graph | {' | '.join(columns)} |\n{'|---' * (len(columns) + 2)}|")
    for graph in args.graphs:
        for job in args.jobs:
            if args.growth:
                cells = growth(job, graph, args.rounds)
            else:
                cells = race(job, graph, args.peer_python, args.rounds)
            print(f"| {job} | {graph} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
