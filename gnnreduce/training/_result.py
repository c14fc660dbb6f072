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
    """What `train` returns: the scores, the predictions and the trained model.

    A score is a mean over `runs`, and is `None` if it belongs to the other task. Shares such as
    accuracy go from 0 to 1.

    Attributes:
        test_accuracy: The share of the test set that was classified correctly.
        test_accuracy_std: Its standard deviation over the runs, which is 0 for one run.
        val_accuracy: The accuracy on the validation set.
        macro_f1: The mean of the classes' F1 scores on the test set.
        majority_accuracy: The test accuracy of always answering the commonest training class.
        balanced_accuracy: The mean of the classes' recalls on the test set.
        auc: The area under the ROC curve on the test set, if there are two classes.
        test_mae: The mean absolute error of a regression, in the label's units.
        test_rmse: Its root mean squared error.
        test_r2: The share of the test labels' variance that it explains.
        metric: The name of the headline score: `test_accuracy`, `balanced_accuracy` or `test_mae`.
        val_score: The headline score on the validation set.
        baselines: The headline score of each simpler method, on the same test set.
        epoch_seconds: The median time of an epoch, validation included.
        notes: What was chosen and why, and any warnings, as sentences.
        runs: A `Run` for each run and fold.
        classifier: The `Classifier` of the run with the best validation score.
        predictions: That run's DataFrame, as `Classifier.predict` gives it, with a column `split`.

    Example:
        >>> from gnnreduce.datasets import block_model
        >>> from gnnreduce.training import train
        >>> result = train(block_model(100), "gcn", epochs=5, runs=2)
        >>> result.metric, len(result.runs), result.test_mae, list(result.baselines)
        ('test_accuracy', 2, None, ['majority_class', 'label_propagation', 'mlp_without_edges'])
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
        """Each class's `precision`, `recall` and `support`, over the test sets of all runs.

        `support` counts the class's test examples. With none, its precision and recall are `None`,
        as is the precision of a class that was never predicted. A regression gives `None`.

        Example:
            >>> from gnnreduce.datasets import block_model
            >>> from gnnreduce.training import train
            >>> train(block_model(100), "gcn", epochs=5).per_class["0"]["support"]
            5
        """
        confusions = [run.confusion for run in self.runs if run.confusion is not None]
        return per_class(confusions, self.classifier.class_names) if confusions else None

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draws the best run's learning curves, its test set's errors and a 2-D embedding.

        Args:
            path: The file to write, which ends in `.png`, `.svg` or `.pdf`.

        Example:
            >>> import os, tempfile
            >>> from gnnreduce.datasets import block_model
            >>> from gnnreduce.training import train
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     train(block_model(100), "gcn", epochs=5).plot(f"{folder}/training.svg")
            ...     os.listdir(folder)
            ['training.svg']
        """
        from gnnreduce.training._plot import plot

        names, shown = self.classifier.class_names, self._shown.numpy()
        plot(path, self._best, self.metric, self.predictions, shown, self._hidden.numpy(), names)


class TrainingInterrupted(KeyboardInterrupt):
    """The `KeyboardInterrupt` that `train` raises on Ctrl-C, once it has a model to show.

    Args:
        result: The `Result` of the best model so far. It is kept as the attribute `result`.

    Example:
        >>> from gnnreduce.datasets import block_model
        >>> from gnnreduce.training import train
        >>> try:
        ...     result = train(block_model(100), "gcn", epochs=5)
        ... except TrainingInterrupted as stop:
        ...     result = stop.result
        >>> len(result.predictions)
        100
    """

    def __init__(self, result: Result) -> None:
        super().__init__()
        self.result = result
