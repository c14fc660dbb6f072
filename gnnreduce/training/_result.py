"""What training returns: the scores of each run, their summary and the best classifier."""

import os
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from torch import Tensor

from gnnreduce.training._classifier import Classifier
from gnnreduce.training._tasks.classification import per_class
from gnnreduce.training._tasks.scores import Run, summarize


@dataclass(frozen=True)
class Result:
    """Scores are means over `runs`. Those of the other task are None.

    `classifier` and `predictions` come from the run with the best validation score.

    Attributes:
        metric: The name of the headline score: `test_accuracy`, `balanced_accuracy` or `test_mae`.
        val_score: That score on the validation set.
        baselines: That score on the test set, for each of some simpler means.
    """

    test_accuracy: float | None
    test_accuracy_std: float | None
    val_accuracy: float | None
    macro_f1: float | None
    majority_accuracy: float | None
    balanced_accuracy: float | None
    auc: float | None
    test_mae: float | None
    test_rmse: float | None
    test_r2: float | None
    metric: str
    val_score: float
    baselines: dict[str, float]
    epoch_seconds: float
    notes: list[str]
    runs: list[Run] = field(repr=False)
    classifier: Classifier = field(repr=False)
    predictions: pd.DataFrame = field(repr=False)
    _best: Run = field(repr=False)
    # The examples that are plotted, and their hidden states.
    _shown: Tensor = field(repr=False)
    _hidden: Tensor = field(repr=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "metric" not in state:  # From when accuracy was the only headline.
            baselines = {"majority_class": state["majority_accuracy"]}
            state = {**summarize(state["runs"]), **state, "baselines": baselines}
        vars(self).update({"metric": "test_accuracy", **state})

    @property
    def per_class(self) -> dict[str, dict[str, Any]] | None:
        """Each class's `precision`, `recall` and `support`, over the test sets of all runs."""
        confusions = [run.confusion for run in self.runs if run.confusion is not None]
        return per_class(confusions, self.classifier.class_names) if confusions else None

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draws the best run's learning curves, its test set's errors and a 2-D embedding."""
        from gnnreduce.training._plot import plot

        names, shown = self.classifier.class_names, self._shown.numpy()
        plot(path, self._best, self.metric, self.predictions, shown, self._hidden.numpy(), names)


class TrainingInterrupted(KeyboardInterrupt):
    """Ctrl-C during `train`. `result` holds the best model so far."""

    def __init__(self, result: Result) -> None:
        super().__init__()
        self.result = result
