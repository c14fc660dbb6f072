"""One class for each example."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from gnnreduce.training._tasks.task import Task

_MOST_PROBABILITY_COLUMNS = 50
# A rare class has at most one example for this many of the commonest class.
_RARE_RATIO = 4
_FEWEST_EXAMPLES = 5
_LONG_TAIL = 5


def _learnable(sizes: Tensor) -> int:
    """The smallest class that counts. Beside two real ones, a tiny one is likely a slip."""
    return max(min(_FEWEST_EXAMPLES, int(sizes.topk(2).values[1])), 1)


def rare_classes(trained_on: Tensor) -> list[int]:
    """The classes that accuracy would overlook.

    A long tail of small classes is no such case while no class has half of the examples:
    weighing them all costs the large classes more than it gains, and accuracy hides little.
    """
    sizes = trained_on.bincount(minlength=2)
    is_rare = (_RARE_RATIO * sizes <= sizes.max()) & (sizes >= _learnable(sizes))
    if is_rare.sum() > _LONG_TAIL and 2 * sizes.max() < sizes.sum():
        return []
    return is_rare.nonzero()[:, 0].tolist()


@dataclass(frozen=True)
class Classification(Task):
    class_names: list[str]
    # Each class's weight in the loss, if they are to count alike. The mean over the examples is 1.
    weights: Tensor | None = field(default=None, repr=False)
    name = "classify"

    @classmethod
    def fit(cls, trained_on: Tensor, class_names: list[str], balanced: bool) -> "Classification":
        if not balanced:
            return cls(class_names)
        sizes = trained_on.bincount(minlength=len(class_names))
        weights = 1 / sizes.clamp(min=_learnable(sizes))
        return cls(class_names, weights / weights[trained_on].mean())

    @property
    def width(self) -> int:
        return len(self.class_names)

    @property
    def metric(self) -> str:
        return "test_accuracy" if self.weights is None else "balanced_accuracy"

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        weights = None if self.weights is None else self.weights.to(outputs)
        return cross_entropy(outputs, y, weights, reduction="sum")

    def merits(self, outputs: Tensor, y: Tensor, among: Tensor) -> Tensor:
        hits = (outputs.argmax(dim=1) == y).double()
        if self.weights is None:
            return hits
        sizes = among.bincount()
        return hits * len(among) / (sizes[y] * sizes.count_nonzero())

    def least_gain(self, merit: float) -> float:
        return 0.01

    def in_words(self, merit: float) -> str:
        return f"{merit:.1%}"

    def scores(self, outputs: Tensor, y: Tensor, trained_on: Tensor) -> dict[str, Any]:
        classes = self.width
        cells = y * classes + outputs.argmax(dim=1)
        confusion = cells.bincount(minlength=classes**2).view(classes, classes)
        hits, involved = confusion.diagonal().double(), confusion.sum(0) + confusion.sum(1)
        return {
            "test_accuracy": float(hits.sum()) / len(y),
            "balanced_accuracy": mean_recall(confusion),
            "macro_f1": float((2 * hits / involved)[involved > 0].mean()),
            "majority_accuracy": int((y == trained_on.bincount().argmax()).sum()) / len(y),
            "auc": area_under_curve(outputs.diff()[:, 0], y == 1) if classes == 2 else None,
            "confusion": confusion,
        }

    def constants(self, trained_on: Tensor) -> dict[str, Tensor]:
        return {"majority_class": trained_on.bincount(minlength=self.width).float()}

    def votes(self, y: Tensor) -> Tensor:
        weights = 1.0 if self.weights is None else self.weights[y]
        votes = torch.zeros(len(y), self.width)
        votes[torch.arange(len(y)), y] = weights
        return votes

    def elected(self, votes: Tensor) -> Tensor:
        return votes

    def table(self, outputs: Tensor, labels: Any, **others: Any) -> pd.DataFrame:
        probabilities = outputs.softmax(dim=1)
        confidence, guess = probabilities.max(dim=1)
        columns = {
            "prediction": np.array(self.class_names, object)[guess.numpy()],
            "confidence": confidence.double().numpy().round(4),
            "label": labels,
            **others,
        }
        if self.width <= _MOST_PROBABILITY_COLUMNS:
            for name, column in zip(self.class_names, probabilities.T, strict=True):
                columns[f"p_{name}"] = column.double().numpy().round(4)
        return pd.DataFrame(columns)


def mean_recall(confusion: Tensor) -> float:
    """Balanced accuracy, over the classes that occur."""
    return float((confusion.diagonal().double() / confusion.sum(1)).nanmean())


def area_under_curve(scores: Tensor, is_positive: Tensor) -> float | None:
    """The chance that a positive example outranks a negative one. A tie counts half."""
    positive, negative = scores[is_positive], scores[~is_positive].sort().values
    if not len(positive) or not len(negative):
        return None
    below = sum(int(torch.searchsorted(negative, positive, right=r).sum()) for r in (False, True))
    return below / (2 * len(positive) * len(negative))


def per_class(confusions: list[Tensor], class_names: list[str]) -> dict[str, dict[str, Any]]:
    """Over the test sets of all runs together. A share of nothing is 0."""
    confusion = sum(confusions[1:], confusions[0])
    columns = confusion.diagonal(), confusion.sum(0), confusion.sum(1)
    return {
        name: {"precision": hits / max(said, 1), "recall": hits / max(true, 1), "support": true}
        for name, hits, said, true in zip(class_names, *map(Tensor.tolist, columns), strict=True)
    }
