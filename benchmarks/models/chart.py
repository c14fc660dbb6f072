"""Draws the whole models' speed-ups as the chart in the README."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

_COLOURS = {"training step": "#1f5fa8", "inference": "#f0a030"}


def draw(ratios: Mapping[str, tuple[float, float]], subtitle: str, path: Path) -> None:
    """`ratios` has each model's speed-ups in training and in inference."""
    names = sorted(ratios, key=lambda name: -ratios[name][0])
    figure = Figure(figsize=(9, 3.1), layout="constrained")
    axes = figure.subplots()
    for at, (label, colour) in enumerate(_COLOURS.items()):
        places = np.arange(len(names)) + 0.4 * at - 0.2
        bars = axes.bar(places, [ratios[name][at] for name in names], 0.4, color=colour)
        bars.set_label(label)
        axes.bar_label(bars, fmt="%.1f", fontsize=8, padding=1)
    axes.axhline(1, color="#444444", linewidth=0.8, linestyle="--", label="plain PyTorch")
    axes.set_xticks(range(len(names)), names, rotation=25, ha="right", rotation_mode="anchor")
    axes.set_ylabel("times as fast")
    axes.set_title(f"Unchanged models under gnnreduce.accelerate ({subtitle})", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.01, y=0.1)
    axes.legend(frameon=False, ncols=3)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)
