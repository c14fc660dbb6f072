"""An epoch of each training script in this folder: plain, against `gnnreduce run --accelerate`.

The scripts import only torch and PyG, and generate their data. Each runs in its own process, and
prints its median epoch time and its last loss. The losses differ a little where there is dropout.
"""

import argparse
import math
import re
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

SCRIPTS = {path.stem: path for path in sorted(Path(__file__).parent.glob("[!_]*.py"))}
# PyG cannot sample without an add-on, so the plain run of these uses the stand-ins.
NEED_STAND_INS = {"sampled_sage", "to_hetero"}
RUN = "-m", "gnnreduce", "run"


class Epoch(NamedTuple):
    ms: float
    loss: float


def run(name: str, accelerated: bool) -> Epoch:
    plain = RUN if name in NEED_STAND_INS else ()
    launcher = (*RUN, "--accelerate") if accelerated else plain
    output = subprocess.check_output([sys.executable, *launcher, SCRIPTS[name]], text=True)
    return Epoch(*map(float, re.findall(r"median epoch (\S+) ms, loss (\S+)", output)[-1]))


def measure(name: str, rounds: int) -> float:
    """Prints the script's row, and gives its plain time over its accelerated time."""
    epochs: dict[bool, list[Epoch]] = {False: [], True: []}
    for turn in range(rounds):
        for accelerated in (True, False) if turn % 2 else (False, True):
            epochs[accelerated].append(run(name, accelerated))
    plain, ours = (statistics.median(epoch.ms for epoch in each) for each in epochs.values())
    expected, loss = (each[-1].loss for each in epochs.values())
    losses = f"{expected:.3f}, {loss:.3f}"
    if not math.isclose(loss, expected, rel_tol=0.1, abs_tol=0.02):
        losses += " LOSSES DIFFER"
    launcher = "`gnnreduce run`, for sampling" if name in NEED_STAND_INS else "`python`"
    cells = f"`{name}`", launcher, f"{plain:,.1f}", f"{ours:,.1f}", f"{plain / ours:.2f}", losses
    print(f"| {' | '.join(cells)} |", flush=True)
    return plain / ours


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.scripts", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(SCRIPTS)}; by default, all")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in SCRIPTS]:
        parser.error(f"no script is named {unknown[0]}; expected one of {', '.join(SCRIPTS)}")
    if args.rounds < 1:
        parser.error(f"--rounds is {args.rounds}; expected at least 1")
    print("| script | plain run | plain ms | our ms | ratio | loss: plain, ours |")
    print("|---" * 6 + "|", flush=True)
    names, ratios = args.names or list(SCRIPTS), []
    for name in names:
        try:
            ratios.append(measure(name, args.rounds))
        except subprocess.CalledProcessError as problem:
            print(f"| `{name}` | FAILED with status {problem.returncode} |", flush=True)
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"\nGeometric mean of {len(ratios)}: {mean:.2f}, least {min(ratios):.2f}")
    return int(len(ratios) < len(names))


if __name__ == "__main__":
    sys.exit(main())
