"""A contestant in an interpreter of its own, for a peer that needs another torch.

That process reads one request a line, and sleeps while the others are timed.
"""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from benchmarks.timing import sample


class Remote:
    """Starts `module`, which calls `serve`, with the number of threads and these arguments."""

    def __init__(self, python: str, module: str, *arguments: Any, **environment: str) -> None:
        self.process = subprocess.Popen(
            [python, "-E", "-s", "-m", module, *map(str, (torch.get_num_threads(), *arguments))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=Path(__file__).parents[1],
            # LLVM's OpenMP would spin for 200 ms after each call, on the cores of the next one.
            env=os.environ | {"KMP_BLOCKTIME": "10"} | environment,
        )

    def sample(self, repeats: int) -> float:
        print(repeats, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            raise RuntimeError(f"the process of {self.process.args[4]} stopped")
        return float(answer)

    def __del__(self) -> None:
        self.process.communicate()


def serve(prepare: Callable[..., Callable[[], Any]]) -> None:
    answers, sys.stdout = sys.stdout, sys.stderr
    torch.set_num_threads(int(sys.argv[1]))
    call = prepare(*sys.argv[2:])
    for line in sys.stdin:
        time.sleep(0.02)  # Until the other process's idle threads stop spinning.
        seconds = sample(call, int(line))
        time.sleep(0.02)  # Until this one's do.
        print(seconds, file=answers, flush=True)
