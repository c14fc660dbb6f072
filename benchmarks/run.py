"""Runs one contest: prepares each entry, checks its result against ours and times them all."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import torch

from benchmarks import dgl_peer
from benchmarks.contest import OURS, Inputs
from benchmarks.graphs import Missing
from benchmarks.layers import LAYERS
from benchmarks.operators import OPERATORS
from benchmarks.timing import Timing, disagreement, interleave

CONTESTS = OPERATORS | LAYERS


class Peaks(NamedTuple):
    first: float
    later: float


@dataclass
class Outcome:
    contest: str
    graph: str
    width: int
    dtype: str
    threads: int
    timings: dict[str, Timing] = field(default_factory=dict)
    megabytes: dict[str, Peaks] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)  # peers that did not run, and why
    differs: dict[str, float] = field(default_factory=dict)  # peers whose result is not ours


def compete(
    outcome: Outcome, inputs: Inputs, rounds: int, wanted: Callable[[str], bool], dgl: str | None
) -> None:
    contest = CONTESTS[outcome.contest](inputs)
    entries = contest.entries | contest.limits
    if outcome.contest in dgl_peer.CONTESTS and inputs.device.type == "cpu" and wanted("DGL"):
        if dgl:
            entries["DGL"] = partial(dgl_peer.DglCall, dgl, outcome.contest, inputs)
        else:
            outcome.absent["DGL"] = "no --dgl-python was given"
    calls = {OURS: entries.pop(OURS)()}
    ours = calls[OURS]()
    for name, prepare in entries.items():
        if not wanted(name):
            continue
        try:
            call = prepare()
            theirs = call()
        except (Missing, RuntimeError, NotImplementedError) as error:
            outcome.absent[name] = str(error).strip().splitlines()[0][:90]
            continue
        calls[name] = call
        if name not in contest.limits and theirs is not None:
            gap = disagreement(ours, theirs)
            if gap > (2e-3 if inputs.dtype == torch.float32 else 5e-2):
                outcome.differs[name] = gap
        del theirs
    del ours
    outcome.timings = interleave(calls, rounds)
