"""One figure for a run: learning curves, the test set's errors and a 2-D embedding."""

import os
import warnings
from collections import Counter
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from gnnreduce.training._files.writing import write_atomically
from gnnreduce.training._notes import METRICS
from gnnreduce.training._settings import TrainingError
from gnnreduce.training._tasks.scores import Run

_MOST_NAMED_ROWS = 40
# With each of 20 colours, so many shapes tell classes apart. The legend has room for no more.
_MARKERS = "o^"
_MOST_POINTS = 5000


def plot_format(path: str | os.PathLike[str]) -> str:
    kind = Path(path).suffix[1:].lower() or "png"
    if kind not in FigureCanvasBase.get_supported_filetypes() or kind == "pgf":
        raise TrainingError(f"{path}: cannot draw a .{kind} file; use .png, .svg or .pdf")
    return kind


def plot(
    path: str | os.PathLike[str],
    run: Run,
    metric: str,
    predictions: pd.DataFrame,
    shown: np.ndarray,
    hidden: np.ndarray,
    class_names: list[str],
) -> None:
    """`hidden` has a row for each of the examples that are `shown`."""
    kind, labels = plot_format(path), predictions["label"].iloc[shown].to_numpy()
    # Class names are the user's text: a dollar sign in one is no formula.
    with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(14, 10), layout="constrained")
        (loss, score), (errors, embedding) = figure.subplots(2, 2, height_ratios=(2, 3))
        _draw_curves(loss, score, run, metric)
        embedding.set(title="Hidden state, first two principal components", xticks=[], yticks=[])
        if run.confusion is None:
            _draw_errors(errors, predictions[predictions["split"] == "test"])
            _draw_numbers(embedding, _in_a_plane(hidden), labels)
        else:
            _draw_confusion(errors, run.confusion.numpy(), class_names)
            _draw_classes(embedding, _in_a_plane(hidden), labels, class_names)
        with write_atomically(path) as file:
            figure.savefig(file, format=kind, dpi=110)


def _draw_curves(loss: Axes, score: Axes, run: Run, metric: str) -> None:
    epochs = np.arange(1, run.epochs + 1)
    train_loss, val_loss, val_merit, _ = zip(*run._history, strict=True)
    loss.plot(epochs, train_loss, label="training")
    loss.plot(epochs, val_loss, label="validation")
    score.plot(epochs, np.abs(val_merit), color="C1", label="validation")
    if run.confusion is not None:
        score.yaxis.set_major_formatter(PercentFormatter(1))
    name = METRICS[metric]
    for axes, title in ((loss, "Loss"), (score, name[0].upper() + name[1:])):
        axes.axvline(run.best_epoch, color="grey", linestyle=":", label="kept epoch")
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend(frameon=False)


def _draw_confusion(axes: Axes, counts: np.ndarray, class_names: list[str]) -> None:
    tested = counts.sum(axis=1, keepdims=True)
    # A class with no test examples has no shares, and its row is grey.
    shares = np.where(tested, counts / tested.clip(min=1), np.nan)
    palette = matplotlib.colormaps["Blues"].with_extremes(bad="0.85")
    image = axes.imshow(shares, cmap=palette, vmin=0, vmax=1)
    axes.figure.colorbar(image, ax=axes, label="share of the row", format=PercentFormatter(1))
    axes.set(title="Test set", xlabel="predicted", ylabel="true")
    # Of very many classes, every second or third is named, or the names would overlap.
    named = range(0, len(class_names), -(-len(class_names) // _MOST_NAMED_ROWS))
    names, size = [class_names[i][:20] for i in named], min(10, max(5, 180 / len(class_names)))
    axes.set_yticks(named, names, size=size)
    axes.set_xticks(named, names, size=size, rotation=90 * (max(map(len, names)) > 2))
    for row, column in np.argwhere(counts) if len(class_names) <= _MOST_NAMED_ROWS else ():
        colour, count = "white" if shares[row, column] > 0.5 else "black", counts[row, column]
        axes.text(column, row, count, ha="center", va="center", color=colour, size=0.7 * size)


def _point_size(points: int) -> float:
    return min(40, max(4, 10_000 / points))


def _draw_errors(axes: Axes, test: pd.DataFrame) -> None:
    test = test.sample(min(len(test), _MOST_POINTS), random_state=0)
    axes.scatter(test["label"], test["prediction"], s=_point_size(len(test)), linewidths=0)
    ends = test["label"].min(), test["label"].max()
    axes.plot(ends, ends, color="grey", linestyle=":")
    axes.set(title="Test set", xlabel="true", ylabel="predicted")


def _in_a_plane(hidden: np.ndarray) -> np.ndarray:
    # At unit length, or the few hubs with large states would squeeze all others together.
    unit = hidden / np.linalg.norm(hidden, axis=1, keepdims=True).clip(min=1e-12)
    centred = np.pad(unit - unit.mean(axis=0), ((0, 0), (0, 1)))
    return centred @ np.linalg.svd(centred, full_matrices=False)[2][:2].T


def _draw_numbers(axes: Axes, points: np.ndarray, labels: np.ndarray) -> None:
    is_known, size = ~np.isnan(labels), _point_size(len(points))
    axes.scatter(
        points[~is_known, 0], points[~is_known, 1], s=size, color="lightgrey", linewidths=0
    )
    if is_known.any():
        # A few extreme labels would leave all others one colour.
        low, high = np.percentile(labels[is_known], [2, 98])
        x, y = points[is_known].T
        drawn = axes.scatter(x, y, s=size, c=labels[is_known], vmin=low, vmax=high, linewidths=0)
        axes.figure.colorbar(drawn, ax=axes, label="label", extend="both")


def _draw_classes(
    axes: Axes, points: np.ndarray, labels: np.ndarray, class_names: list[str]
) -> None:
    palette = matplotlib.colormaps["tab10" if len(class_names) <= 10 else "tab20"]
    sizes = Counter(labels)
    # The largest classes get a colour and a shape of their own, and the rest share a grey.
    largest = sorted(filter(sizes.get, class_names), key=sizes.__getitem__, reverse=True)
    named = [name for name in class_names if name in largest[: palette.N * len(_MARKERS)]]
    groups = [
        ("unlabelled", labels == "", "lightgrey", "o"),
        (
            f"{len(largest) - len(named):,} more classes",
            ~np.isin(labels, ["", *named]),
            "grey",
            "s",
        ),
        *(
            (name[:20], labels == name, palette(i % palette.N), _MARKERS[i // palette.N])
            for i, name in enumerate(named)
        ),
    ]
    groups, size = [group for group in groups if group[1].any()], _point_size(len(points))
    x, y = points.T
    drawn = [
        axes.scatter(x[rows], y[rows], s=size, color=colour, marker=marker, linewidths=0)
        for _, rows, colour, marker in groups
    ]
    axes.legend(
        drawn,
        [name for name, *_ in groups],
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        frameon=False,
        markerscale=(40 / size) ** 0.5,
        fontsize=min(10, 240 / len(groups)),
    )
