"""Outcomes as ratios: a line each, and a chart."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks import targets
from benchmarks.contest import OURS
from benchmarks.epochs import EPOCHS
from benchmarks.graphs import GENERATED
from benchmarks.run import Outcome


class Row(NamedTuple):
    outcome: Outcome
    peer: str
    target: float | None

    @property
    def ratio(self) -> float:
        return self.outcome.timings[self.peer].ms / self.outcome.timings[OURS].ms


def rows(outcome: Outcome, table: list[targets.Target]) -> Iterator[Row]:
    """A row for each target that applies, or else one against the fastest peer."""
    standard = (outcome.width, outcome.dtype) == (64, "float32") or outcome.contest in EPOCHS
    aims = []
    for target in table:
        if standard and target.contest == outcome.contest:
            if len(target.ratios) == 1:
                aims.append((target.peers, target.ratios[0]))
            elif outcome.graph in GENERATED:
                aims.append((target.peers, target.ratios[list(GENERATED).index(outcome.graph)]))
    others = [name for name in outcome.timings if name not in (OURS, *targets.UNRANKED)]
    for peers, ratio in aims or [(others, None if outcome.graph == "tiny" else 1)]:
        ran = [name for name in peers if name in outcome.timings]
        if ran:
            yield Row(outcome, min(ran, key=lambda name: outcome.timings[name].ms), ratio)


def line(row: Row) -> str:
    outcome = row.outcome
    ours, theirs = (outcome.timings[name] for name in (OURS, row.peer))
    text = (
        f"{outcome.contest:16}{outcome.graph:9}w{outcome.width:<4}{outcome.dtype:9}"
        f"t{outcome.threads:<3}{ours.ms:9.3f} ms ±{ours.spread / 2:3.0%}  "
        f"{row.peer:20}{theirs.ms:9.3f} ms ±{theirs.spread / 2:3.0%} {row.ratio:7.2f}×"
    )
    if row.target is not None:
        text += f"  target {row.target:g}{'' if row.ratio >= row.target else ' MISSED'}"
    if row.peer in outcome.megabytes:
        mine, other = (outcome.megabytes[name] for name in (OURS, row.peer))
        text += f"  {mine.later:.1f} MB against {other.later:.1f}"
        text += f" (first call {mine.first:.1f} against {other.first:.1f})"
    if row.peer in outcome.differs:
        text += f"  RESULTS DIFFER by {outcome.differs[row.peer]:.1e}"
    return text


def chart(all_rows: list[Row], path: Path) -> None:
    """Each contest's first ratio on each graph, with a tick at its target."""
    from matplotlib.figure import Figure

    first: dict[tuple[str, str], Row] = {}
    for row in all_rows:
        first.setdefault((row.outcome.contest, row.outcome.graph), row)
    contests, graphs = (list(dict.fromkeys(names)) for names in zip(*first, strict=True))
    figure = Figure((7.5, 1.2 + 0.36 * len(contests)), layout="constrained")
    axes = figure.subplots()
    for colour, graph in enumerate(graphs):
        own = [(contests.index(name), row) for (name, on), row in first.items() if on == graph]
        heights = [at + (colour % 3 - 1) * 0.24 for at, _ in own]
        lengths = [row.ratio - 1 for _, row in own]
        axes.barh(heights, lengths, 0.22, left=1, color=f"C{colour}", label=graph)
        axes.plot([row.target or float("nan") for _, row in own], heights, "k|", markersize=6)
    axes.set_yticks(range(len(contests)), contests)
    axes.set(xscale="log", xlabel="speed-up over the peer in the table; ticks mark the targets")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.invert_yaxis()
    axes.legend()
    figure.savefig(path, dpi=110)
