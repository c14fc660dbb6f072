"""The scores of one run, and their summary over several."""

import statistics
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from gnnreduce.training._loop import Epoch
from gnnreduce.training._tasks.classification import mean_recall

SCORES = (
    *("test_accuracy", "val_accuracy", "macro_f1", "majority_accuracy", "balanced_accuracy", "auc"),
    *("test_mae", "test_rmse", "test_r2", "val_score"),
)


@dataclass(frozen=True, kw_only=True)
class Run:
    """The scores of one run, at its best epoch.

    Each score means what it does in a `Result`. Those of the other task are `None`.

    Attributes:
        best_epoch: The epoch that was kept, counted from 1.
        epochs: How many epochs were trained.
        val_score: The headline score on the validation set.
        val_accuracy: The accuracy on the validation set.
        test_accuracy, balanced_accuracy, macro_f1, auc: The test scores of a classification.
        majority_accuracy: The test accuracy of always answering the commonest training class.
        test_mae, test_rmse, test_r2: The test scores of a regression.
        confusion: Counts of the test set, `[classes, classes]`, with a row for each true class
            and a column for each predicted one. A regression has `None`.

    Example:
        >>> from gnnreduce.datasets import block_model
        >>> from gnnreduce.training import train
        >>> (run,) = train(block_model(100), "gcn", epochs=5).runs
        >>> run.epochs, run.confusion.sum(dim=1).tolist()
        (5, [5, 5, 5, 5])
    """

    best_epoch: int
    epochs: int
    # The headline score on the validation set.
    val_score: float
    val_accuracy: float | None = None
    test_accuracy: float | None = None
    macro_f1: float | None = None
    majority_accuracy: float | None = None
    balanced_accuracy: float | None = None
    auc: float | None = None
    test_mae: float | None = None
    test_rmse: float | None = None
    test_r2: float | None = None
    confusion: Tensor | None = field(default=None, repr=False)
    _history: list[Epoch] = field(repr=False)
    # The standard error of the test score's lead over a constant answer.
    _chance: float = field(default=0.0, repr=False)

    @property
    def _merit(self) -> float:
        return self.val_score if self.test_mae is None else -self.val_score

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(with_later_scores(state))


def with_later_scores(run: dict[str, Any]) -> dict[str, Any]:
    """The fields of a stored run, which may be from when accuracy was the only headline."""
    if "val_score" in run:
        return run
    balanced = mean_recall(run["confusion"])
    return {**run, "val_score": run["val_accuracy"], "balanced_accuracy": balanced}


def summarize(runs: list[Run]) -> dict[str, Any]:
    found = {n: [s for run in runs if (s := getattr(run, n)) is not None] for n in SCORES}
    accuracies = found["test_accuracy"]
    return {
        **{name: statistics.fmean(each) if each else None for name, each in found.items()},
        "test_accuracy_std": deviation(accuracies) if accuracies else None,
        "epoch_seconds": statistics.median(e.seconds for run in runs for e in run._history),
    }


def deviation(scores: list[float]) -> float:
    return statistics.stdev(scores) if len(scores) > 1 else 0.0
