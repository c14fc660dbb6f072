"""The scores of one run, and their summary over several."""

import statistics
from dataclasses import dataclass, field

import torch
from torch import Tensor

from gnnreduce.training._loop import Epoch


@dataclass(frozen=True)
class Run:
    """One run, scored at its best epoch. `confusion[true, predicted]` counts the test set."""

    val_accuracy: float
    test_accuracy: float
    macro_f1: float
    majority_accuracy: float
    best_epoch: int
    epochs: int
    confusion: Tensor = field(repr=False)
    _history: list[Epoch] = field(repr=False)


def score(
    history: list[Epoch], best: int, guess: Tensor, y: Tensor, majority: int, classes: int
) -> Run:
    confusion = torch.bincount(y * classes + guess, minlength=classes**2).view(classes, classes)
    hits, involved = confusion.diagonal().double(), confusion.sum(0) + confusion.sum(1)
    return Run(
        val_accuracy=history[best].val_accuracy,
        test_accuracy=float(hits.sum()) / len(y),
        macro_f1=float((2 * hits / involved)[involved > 0].mean()),
        majority_accuracy=int((y == majority).sum()) / len(y),
        best_epoch=best + 1,
        epochs=len(history),
        confusion=confusion,
        _history=history,
    )


def summarize(runs: list[Run]) -> dict[str, float]:
    accuracies = [run.test_accuracy for run in runs]
    names = ("test_accuracy", "val_accuracy", "macro_f1", "majority_accuracy")
    return {
        **{name: statistics.fmean(getattr(run, name) for run in runs) for name in names},
        "test_accuracy_std": statistics.stdev(accuracies) if len(runs) > 1 else 0.0,
        "epoch_seconds": statistics.median(e.seconds for run in runs for e in run._history),
    }
