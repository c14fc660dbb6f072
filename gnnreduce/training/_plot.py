"""One figure for a run: learning curves, confusion matrix and a 2-D embedding."""

import os
import warnings
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from torch import Tensor

from gnnreduce.training._files.writing import write_atomically
from gnnreduce.training._settings import TrainingError
from gnnreduce.training._tasks.scores import Run

_MAX_NAMED_CLASSES = 20


def plot_format(path: str | os.PathLike[str]) -> str:
    kind = Path(path).suffix[1:].lower() or "png"
    if kind not in FigureCanvasBase.get_supported_filetypes() or kind == "pgf":
        raise TrainingError(f"{path}: cannot draw a .{kind} file; use .png, .svg or .pdf")
    return kind


def plot(
    path: str | os.PathLike[str],
    run: Run,
    hidden: Tensor,
    labels: np.ndarray,
    class_names: list[str],
) -> None:
    kind = plot_format(path)
    # Class names are the user's text: a dollar sign in one is no formula.
    with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(12, 9), layout="constrained")
        (loss, accuracy), (confusion, embedding) = figure.subplots(2, 2)
        _draw_curves(loss, accuracy, run)
        _draw_confusion(confusion, run.confusion.numpy(), class_names)
        _draw_embedding(embedding, hidden.numpy(), labels, class_names)
        with write_atomically(path) as file:
            figure.savefig(file, format=kind, dpi=110)


def _draw_curves(loss: Axes, accuracy: Axes, run: Run) -> None:
    epochs = np.arange(1, run.epochs + 1)
    train_loss, val_loss, val_accuracy, _ = zip(*run._history, strict=True)
    loss.plot(epochs, train_loss, label="training")
    loss.plot(epochs, val_loss, label="validation")
    accuracy.plot(epochs, val_accuracy, color="C1", label="validation")
    accuracy.yaxis.set_major_formatter(PercentFormatter(1))
    for axes, title in ((loss, "Loss"), (accuracy, "Accuracy")):
        axes.axvline(run.best_epoch, color="grey", linestyle=":", label="kept epoch")
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend(frameon=False)


def _draw_confusion(axes: Axes, counts: np.ndarray, class_names: list[str]) -> None:
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(title="Test set, shaded by share of the row", xlabel="predicted", ylabel="true")
    if len(class_names) > _MAX_NAMED_CLASSES:
        return
    names = [name[:20] for name in class_names]
    axes.set_yticks(range(len(names)), names)
    axes.set_xticks(range(len(names)), names, rotation=90 * (max(map(len, names)) > 3))
    for row, column in np.argwhere(counts):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, size=7)


def _draw_embedding(
    axes: Axes, hidden: np.ndarray, labels: np.ndarray, class_names: list[str]
) -> None:
    # At unit length, or the few hubs with large states would squeeze all others together.
    unit = hidden / np.linalg.norm(hidden, axis=1, keepdims=True).clip(min=1e-12)
    centred = np.pad(unit - unit.mean(axis=0), ((0, 0), (0, 1)))
    points = centred @ np.linalg.svd(centred, full_matrices=False)[2][:2].T
    palette = matplotlib.colormaps["tab10" if len(class_names) <= 10 else "tab20"]
    colours = {"": "lightgrey", **{n: palette(i % palette.N) for i, n in enumerate(class_names)}}
    size = min(40, max(4, 10_000 / len(hidden)))
    drawn = {
        name: axes.scatter(own[:, 0], own[:, 1], s=size, color=colour, linewidths=0)
        for name, colour in colours.items()
        if len(own := points[labels == name])
    }
    axes.set(title="Hidden state, first two principal components", xticks=[], yticks=[])
    if len(class_names) <= _MAX_NAMED_CLASSES:
        names = [name[:20] or "unlabelled" for name in drawn]
        axes.legend(
            drawn.values(),
            names,
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            frameon=False,
            markerscale=(40 / size) ** 0.5,
        )
