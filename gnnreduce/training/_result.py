"""What training returns: the scores of each run, their summary and the best classifier."""

import os
from dataclasses import dataclass, field

import pandas as pd
from torch import Tensor

from gnnreduce.training._classifier import Classifier
from gnnreduce.training._tasks.scores import Run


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


class TrainingInterrupted(KeyboardInterrupt):
    """Ctrl-C during `train`. `result` holds the best model so far."""

    def __init__(self, result: Result) -> None:
        super().__init__()
        self.result = result
