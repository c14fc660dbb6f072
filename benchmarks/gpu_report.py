"""Builds the package on a GPU host, then checks, trains, times and tests it there, offline.

It writes build/gpu/report.md as it goes, goes on after a step that fails, and exits with 1 if any
did. A missed speed target is reported, and is no failure. Each step is a process of its own, so a
crash or a hang ends only that step. This module must not import gnnreduce, which it builds.
"""

from __future__ import annotations

import argparse
import datetime
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
LEAST_CORA_ACCURACY = 0.81
_MOST_LINES = 80  # of a step's output in the report; its log has the rest
_MOST_BUILD_SECONDS = 120  # that count against the time limit
_BLOCKS = "pair_sum gated crystal edge_max attention equivariant mesh forces".split()  # noqa: SIM905
_MODELS = "schnet_forces", "dgcnn"
# An editable install, such as the one in .venv, is found before anything on the path.
_NO_EDITABLE_INSTALL = """import sys
sys.meta_path[:] = [f for f in sys.meta_path if "gnnreduce" not in type(f).__module__]
"""


@dataclass
class Step:
    """A command, and what makes of its output a verdict and the text for the report."""

    command: list[str]
    read: Callable[[str], tuple[bool, str]] = lambda output: (True, _quoted(output))
    has_deadline: bool = True
    beside: Sequence[list[str]] = ()  # other commands, which run at the same time


def build(args: argparse.Namespace) -> Step:
    site = args.folder / "site"
    shutil.rmtree(site, ignore_errors=True)
    site.mkdir()
    (site / "sitecustomize.py").write_text(_NO_EDITABLE_INSTALL)
    offline = "--no-index", "--no-build-isolation", "--no-deps", "--disable-pip-version-check"
    places = "--target", "site", f"-Cbuild-dir={args.folder / 'cmake'}"
    return Step(["pip", "install", "-q", *offline, *places, str(ROOT)], has_deadline=False)


def doctor(args: argparse.Namespace) -> Step:
    def read(output: str) -> tuple[bool, str]:
        lines = [line for line in output.splitlines() if line.startswith("kernels on cuda")]
        if "build" in args.steps and str(args.folder / "site") not in output:
            return False, f"This is not the package that was built.\n\n{_quoted(output)}"
        if args.rehearse or any(line.endswith(" ok") for line in lines):
            return True, _quoted(output)
        return False, f"No GPU runs the CUDA kernels here.\n\n{_quoted(output)}"

    return Step(["gnnreduce", "doctor"], read)


def training(args: argparse.Namespace) -> Step:
    def read(output: str) -> tuple[bool, str]:
        # Its notes go to stderr, and so come before the object.
        result = json.loads(output[output.index("{") :])
        score = result["test_accuracy"]
        least = LEAST_CORA_ACCURACY if args.cora else result["majority_accuracy"] + 0.1
        return score >= least, (
            f"{result['model']} on {result['dataset']}, {result['runs']} runs on {args.device}: "
            f"test accuracy {score:.2%} ± {result['test_accuracy_std']:.2%}, where {least:.0%} is "
            f"needed. An epoch takes {result['epoch_seconds'] * 1e3:.2f} ms."
        )

    data = ["cora", "--root", str(args.cora)] if args.cora else []
    options = "--runs", "10", "--device", args.device, "--json"
    return Step(["gnnreduce", "train", *data, *options], read)


def benchmarks(args: argparse.Namespace) -> Step:
    def read(output: str) -> tuple[bool, str]:
        legend = "Our time, the peer's, and the peer's divided by ours, interleaved in one run."
        return True, f"{legend}\n\n{_quoted(output)}"

    sizes = ["--scale", "0.01", "--rounds", "2"] if args.rehearse else ["--rounds", "3"]
    return Step(["benchmarks", "--gpu-rows", "--device", args.device, *sizes], read)


def _blocks(args: argparse.Namespace) -> list[str]:
    nodes, edges = ("400", "20000") if args.rehearse else ("100000", "2500000")
    options = "--device", args.device, "--nodes", nodes, "--edges", edges
    return ["benchmarks.fusion", *options, *["--no-inductor"] * args.rehearse]


def _models(args: argparse.Namespace) -> list[str]:
    factor = "1" if args.rehearse else "8"  # 256 molecules, or 32 clouds
    return ["benchmarks.models", "--device", args.device, "--batch-factor", factor]


def _sweep(args: argparse.Namespace) -> list[str]:
    return ["benchmarks.gpu_sweep", "--device", args.device, *["--scale", "0.01"] * args.rehearse]


def compiling(args: argparse.Namespace) -> Step:
    """Fills Triton's and Inductor's caches on all cores. One after another would take minutes."""
    first, *others = ([*_blocks(args), "--compile-only", name] for name in _BLOCKS)
    others.append([*_sweep(args), "--compile-only", "schnet_forces"])
    others.append([*_sweep(args), "--scale", "0.05", "dgcnn"])

    def read(output: str) -> tuple[bool, str]:
        lines = [line for line in output.splitlines() if "first call" in line]
        return len(lines) == len(_BLOCKS), _quoted("\n".join(lines) if lines else output)

    return Step(first, read, beside=others)


def fusion(args: argparse.Namespace) -> Step:
    def read(output: str) -> tuple[bool, str]:
        shown = "\n".join(line for line in output.splitlines() if "profiler_st" not in line)
        return "Geometric mean" in output and "DIFFER" not in output, _quoted(shown)

    return Step([*_blocks(args), "--rounds", "2"], read)


def models(args: argparse.Namespace) -> Step:
    return Step([*_models(args), *_MODELS])


def sweep(args: argparse.Namespace) -> Step:
    return Step(_sweep(args))


def neighbors(args: argparse.Namespace) -> Step:
    sizes = ("--scale", "0.02") if args.rehearse else ()
    return Step(
        [
            "benchmarks.neighbors",
            "search",
            "growth",
            "--device",
            args.device,
            "--rounds",
            "2",
            *sizes,
        ]
    )


def tests(args: argparse.Namespace) -> Step:
    results = args.folder / "tests.xml"
    results.unlink(missing_ok=True)

    def read(output: str) -> tuple[bool, str]:
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for case in ElementTree.parse(results).iter("testcase"):
            tags = {part.tag for part in case}
            verdict = "skipped" if "skipped" in tags else "passed"
            if name := case.get("classname"):  # The one that an interruption leaves has none.
                part = name.removeprefix("tests.").partition(".")[0]
                counts[part]["failed" if tags & {"failure", "error"} else verdict] += 1
        table = ["| tests | passed | failed | skipped |", "|---|---|---|---|"]
        for part, own in sorted(counts.items()):
            table.append(f"| {part} | {own['passed']} | {own['failed']} | {own['skipped']} |")
        failures = [line for line in output.splitlines() if line.startswith(("FAILED", "ERROR"))]
        passed = any(own["passed"] for own in counts.values())
        return passed, "\n".join([*table, "", _quoted("\n".join(failures))])

    # Each worker holds a CUDA context, and they take turns on the GPU.
    workers = min(len(os.sched_getaffinity(0)), 16)
    options = "-q", "--tb=short", "--dist=worksteal", f"-n{workers}", f"--junitxml={results}"
    chosen = "--backend", args.device, "--one-in", "20" if args.rehearse else "1"
    return Step(["pytest", *options, *chosen, str(ROOT / "tests")], read)


# The quick and telling steps come first. Nothing else may run beside the benchmarks.
STEPS = {
    step.__name__: step
    for step in (
        build,
        doctor,
        training,
        benchmarks,
        neighbors,
        compiling,
        fusion,
        models,
        sweep,
        tests,
    )
}


def arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("make gpu-report", description=__doc__)
    add = parser.add_argument
    add("steps", nargs="*", help=f"any of {', '.join(STEPS)}; by default, all")
    add("--cora", type=Path, metavar="FOLDER", help="train on Cora's files, not the karate club")
    add("--rehearse", action="store_true", help="the same steps on the CPU, at toy sizes")
    add("--minutes", type=float, help="when to stop; 8, or 30 for a rehearsal")
    add("--folder", type=Path, default=ROOT / "build/gpu", help="for the build, logs and report")
    args = parser.parse_args(argv)
    for name in args.steps:
        if name not in STEPS:
            parser.error(f"{name} is not one of {', '.join(STEPS)}")
    if args.cora and not any(args.cora.rglob("ind.cora.x")):
        parser.error(f"--cora {args.cora} holds no ind.cora.x")
    args.cora, args.folder = args.cora and args.cora.resolve(), args.folder.resolve()
    args.steps = [name for name in STEPS if name in (args.steps or STEPS)]
    args.device = "cpu" if args.rehearse else "cuda"
    args.minutes = args.minutes or (30 if args.rehearse else 8)
    return args


def run(step: Step, folder: Path, log: Path, seconds: float | None) -> str | None:
    """Runs a step into its log, and returns what went wrong, if anything did."""
    # The built package comes first, or the checkout would hide it.
    paths = [str(folder / "site"), str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(paths),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
        "PYTHONUNBUFFERED": "1",
    }
    if step.command[0] == "pytest" or step.beside:  # The processes already fill the cores.
        environment |= {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "PASSIVE"}
        environment |= {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
    with log.open("w") as output:
        processes = [
            subprocess.Popen(
                [sys.executable, "-m", *command],
                cwd=folder,
                env=environment,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            for command in (step.command, *step.beside)
        ]
    start = time.monotonic()
    try:
        for process in processes:
            process.wait(seconds and start + seconds - time.monotonic())
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGINT)  # pytest then still writes what it has.
        with suppress(subprocess.TimeoutExpired):
            process.wait(8)
        return "out of time"
    finally:
        for process in processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    status = next((each.returncode for each in processes if each.returncode), 0)
    return f"exit status {status}" if status else None


def _quoted(output: str) -> str:
    lines = output.strip("\n").splitlines()[-_MOST_LINES:]
    return "\n".join(f"    {line}" for line in lines)


def _judged(step: Step, output: str, fault: str | None) -> tuple[str, str]:
    try:
        is_right, text = step.read(output)
    except (ValueError, OSError, ElementTree.ParseError):  # It ended before it had a result.
        is_right, text = False, _quoted(output)
    if fault:
        return f"**FAILED**: {fault}", text
    return "passed" if is_right else "**FAILED**", text


def main(argv: list[str] | None = None) -> int:
    args = arguments(argv)
    args.folder.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + 60 * args.minutes - 10  # An interrupted step takes a moment.
    head = [f"# GPU report of {datetime.date.today()}", ""]
    if args.rehearse:
        head += ["**A rehearsal on the CPU, at toy sizes. It says nothing about any GPU.**", ""]
    rows = {name: f"| {name} | not run | |" for name in args.steps}
    sections: list[str] = []
    report, passed = args.folder / "report.md", 0

    def write() -> None:
        table = ["| step | result | seconds |", "|---|---|---|", *rows.values(), ""]
        report.write_text("\n".join([*head, *table, *sections]), encoding="utf-8")

    for name in args.steps:
        start, log = time.monotonic(), args.folder / f"{name}.log"
        step = STEPS[name](args)
        # A step that hangs leaves half of the time to those that follow it.
        seconds = (deadline - start) / (1 if name == args.steps[-1] else 2)
        rows[name] = f"| {name} | started | |"
        write()
        fault = run(step, args.folder, log, max(seconds, 0) if step.has_deadline else None)
        if not step.has_deadline:
            deadline += max(time.monotonic() - start - _MOST_BUILD_SECONDS, 0)
        verdict, text = _judged(step, log.read_text("utf-8", "replace"), fault)
        passed += verdict == "passed"
        rows[name] = f"| {name} | {verdict} | {time.monotonic() - start:.0f} |"
        sections += [f"## {name}", "", text, ""] * bool(text)
        write()
        print(rows[name], flush=True)
    print(f"{passed} of {len(args.steps)} steps passed; see {report}")
    return int(passed < len(args.steps))


if __name__ == "__main__":
    sys.exit(main())
