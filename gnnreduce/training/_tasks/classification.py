"""One class for each example."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from gnnreduce.training._tasks.calibration import (
    Calibration,
    temperature_scaling,
    with_class_shifts,
)
from gnnreduce.training._tasks.task import Task, lead

_MOST_PROBABILITY_COLUMNS = 50
# A rare class has at most one example for this many of the commonest class.
_RARE_RATIO = 4
_FEWEST_EXAMPLES = 5
_LONG_TAIL = 5
# The share of its hits that a common class keeps, however much a rare one would gain.
_KEPT_OF_COMMON = 0.6
# Label propagation spreads this much probability over all classes, so that none has 0.
_LEAST_SHARE = 0.01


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
    # Each class's weight in the loss. Only a run from before calibration has them.
    weights: Tensor | None = field(default=None, repr=False)
    # If a class is rare: what the decision rule adds to each class's logit.
    offsets: Tensor | None = field(default=None, repr=False)
    # If a class is rare: the log of each class's share. The loss and the calibration add it to a
    # model's outputs (Menon et al., 2021), so no epochs are spent on learning who is rare.
    log_shares: Tensor | None = field(default=None, repr=False)
    is_calibrated: bool = False
    by_loss: bool = False
    name = "classify"

    @classmethod
    def fit(
        cls, trained_on: Tensor, names: list[str], balanced: bool, calibrated: bool, by_loss: bool
    ) -> "Classification":
        if not balanced:
            return cls(names, is_calibrated=calibrated, by_loss=calibrated and by_loss)
        sizes = trained_on.bincount(minlength=len(names))
        weights = 1 / sizes.clamp(min=_learnable(sizes))
        if not calibrated:
            return cls(names, weights / weights[trained_on].mean())
        # Dividing each probability by the class's share gives the best balanced accuracy.
        offsets = (weights * sizes.max()).log() * (sizes > 0)
        return cls(names, None, offsets, (sizes.clamp(min=0.5) / sizes.sum()).log(), True, True)

    @property
    def width(self) -> int:
        return len(self.class_names)

    @property
    def metric(self) -> str:
        is_balanced = self.weights is not None or self.offsets is not None
        return "balanced_accuracy" if is_balanced else "test_accuracy"

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        weights = None if self.weights is None else self.weights.to(outputs)
        if self.log_shares is not None:
            outputs = outputs + self.log_shares.to(outputs)
        return cross_entropy(outputs, y, weights, reduction="sum")

    def decided(self, outputs: Tensor) -> Tensor:
        return (outputs if self.offsets is None else outputs + self.offsets).argmax(dim=1)

    def merits(self, outputs: Tensor, y: Tensor, among: Tensor) -> Tensor:
        hits = (self.decided(outputs) == y).double()
        if self.metric == "test_accuracy":
            return hits
        sizes = among.bincount()
        return hits * len(among) / (sizes[y] * sizes.count_nonzero())

    def calibration(self, outputs: Tensor, y: Tensor, is_final: bool = False) -> Calibration:
        if not self.is_calibrated:
            return Calibration()
        if is_final and self.log_shares is not None:
            return with_class_shifts(outputs, y, self.log_shares)
        return temperature_scaling(outputs, y, self.log_shares)

    def calibration_of_mean(self, mean: Tensor, y: Tensor, is_final: bool = False) -> Calibration:
        if self.log_shares is None:
            return self.calibration(mean, y, is_final)
        found = self.calibration(mean - self.log_shares, y, is_final)
        assert found.shift is not None
        return Calibration(found.scale, found.shift - found.scale * self.log_shares)

    def errors(self, outputs: Tensor, y: Tensor, calibration: Calibration) -> Tensor:
        if not self.by_loss:
            return super().errors(outputs, y, calibration)
        losses = cross_entropy(calibration(outputs), y, reduction="none")
        return losses.double() + calibration.penalty / len(y)

    def average(self, outputs: list[Tensor]) -> Tensor:
        return torch.stack(outputs).log_softmax(dim=2).logsumexp(dim=0)

    def with_rule(self, outputs: Tensor, y: Tensor) -> "Classification":
        """Favours the rare classes as far as that clearly helps, and spares the common ones."""
        if self.offsets is None or self.log_shares is None:
            return self
        is_common = _RARE_RATIO * self.log_shares.exp() > 1.001 * self.log_shares.exp().max()

        def hits(rule: "Classification") -> Tensor:
            return y[rule.decided(outputs) == y].bincount(minlength=self.width)[is_common]

        likeliest = replace(self, offsets=0 * self.offsets)
        for tenths in range(10, 0, -1):
            rule = replace(self, offsets=self.offsets * tenths / 10)
            gain, error = lead(rule.merits(outputs, y, y), likeliest.merits(outputs, y, y))
            if gain > error and (hits(rule) >= _KEPT_OF_COMMON * hits(likeliest)).all():
                return rule
        return likeliest

    def least_gain(self, error: float) -> float:
        return 0.01

    def in_words(self, merit: float) -> str:
        return f"{merit:.1%}"

    def scores(self, outputs: Tensor, y: Tensor, trained_on: Tensor) -> dict[str, Any]:
        classes = self.width
        cells = y * classes + self.decided(outputs)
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
        weights = self.weights if self.offsets is None else self.offsets.exp()
        votes = torch.zeros(len(y), self.width)
        votes[torch.arange(len(y)), y] = 1.0 if weights is None else weights[y]
        return votes

    def elected(self, votes: Tensor) -> Tensor:
        shares = votes / votes.sum(dim=1, keepdim=True).clamp(min=1e-30)
        return (shares + _LEAST_SHARE / self.width).log()

    def table(self, outputs: Tensor, labels: Any, **others: Any) -> pd.DataFrame:
        probabilities = outputs.softmax(dim=1)
        # Most probabilities of a rare class are small, and are still to be ranked.
        guess, digits = self.decided(outputs), 4 if self.offsets is None else 6
        confidence = probabilities.gather(1, guess[:, None])[:, 0]
        columns = {
            "prediction": np.array(self.class_names, object)[guess.numpy()],
            "confidence": confidence.double().numpy().round(digits),
            "label": labels,
            **others,
        }
        if self.width <= _MOST_PROBABILITY_COLUMNS:
            for name, column in zip(self.class_names, probabilities.T, strict=True):
                columns[f"p_{name}"] = column.double().numpy().round(digits)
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
    """Over the test sets of all runs together. A share of nothing is None."""
    confusion = sum(confusions[1:], confusions[0])
    columns = confusion.diagonal(), confusion.sum(0), confusion.sum(1)
    return {
        name: {
            "precision": hits / said if said and true else None,
            "recall": hits / true if true else None,
            "support": true,
        }
        for name, hits, said, true in zip(class_names, *map(Tensor.tolist, columns), strict=True)
    }
