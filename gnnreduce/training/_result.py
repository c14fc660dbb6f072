"""What training returns: the scores of each run, their summary and the best classifier."""

import os
import statistics
from dataclasses import dataclass, field

import pandas as pd
import torch
from torch import Tensor

from gnnreduce.training._classifier import Classifier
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


@dataclass(frozen=True)
class Result:
    """Scores are means over `runs`, from 0 to 1.

    `classifier` and `predictions` come from the run with the best validation accuracy.
    """

    test_accuracy: float
    test_accuracy_std: float
    val_accuracy: float
    macro_f1: float
    majority_accuracy: float
    epoch_seconds: float
    notes: list[str]
    runs: list[Run] = field(repr=False)
    classifier: Classifier = field(repr=False)
    predictions: pd.DataFrame = field(repr=False)
    _best: Run = field(repr=False)
    # The examples that are plotted, and their hidden states.
    _shown: Tensor = field(repr=False)
    _hidden: Tensor = field(repr=False)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draws the best run's learning curves, confusion matrix and 2-D embedding."""
        from gnnreduce.training._plot import plot

        labels = self.predictions["label"].iloc[self._shown.numpy()].to_numpy()
        plot(path, self._best, self._hidden, labels, self.classifier.class_names)


def summarize(runs: list[Run]) -> dict[str, float]:
    accuracies = [run.test_accuracy for run in runs]
    names = ("test_accuracy", "val_accuracy", "macro_f1", "majority_accuracy")
    return {
        **{name: statistics.fmean(getattr(run, name) for run in runs) for name in names},
        "test_accuracy_std": statistics.stdev(accuracies) if len(runs) > 1 else 0.0,
        "epoch_seconds": statistics.median(e.seconds for run in runs for e in run._history),
    }


class TrainingInterrupted(KeyboardInterrupt):
    """Ctrl-C during `train`. `result` holds the best model so far."""

    def __init__(self, result: Result) -> None:
        super().__init__()
        self.result = result
