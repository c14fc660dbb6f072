"""What training needs to know of the thing that is predicted."""

from abc import ABC, abstractmethod
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from gnnreduce.training._tasks.calibration import Calibration

_SHUFFLES, _MOST_SHUFFLED = 100, 5000


class Task(ABC):
    """Owns the loss, the scores and the prediction columns. It is fitted to training labels alone.

    *Outputs* are a model's, with a row for each example. Only `loss` takes them on any device;
    the other methods take them on the CPU.
    """

    # As `--task` spells it.
    name: str
    # Epochs and models are compared by their calibrated loss, and not by the headline score.
    by_loss: bool = False

    @property
    @abstractmethod
    def width(self) -> int:
        """The outputs for one example."""

    @property
    @abstractmethod
    def metric(self) -> str:
        """The headline score, by its name in a `Result`."""

    @abstractmethod
    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The sum over the examples."""

    @abstractmethod
    def merits(self, outputs: Tensor, y: Tensor, among: Tensor) -> Tensor:
        """What each example earns, as one of the set with the labels `among`. More is better.

        Their mean over that set is the headline score, or its negative if that is an error.
        """

    def calibration(self, outputs: Tensor, y: Tensor, is_final: bool = False) -> Calibration:
        """Fitted to these validation examples. The final one may take longer."""
        return Calibration()

    def calibration_of_mean(self, mean: Tensor, y: Tensor, is_final: bool = False) -> Calibration:
        """The same for what `average` gave."""
        return Calibration()

    def errors(self, outputs: Tensor, y: Tensor, calibration: Calibration) -> Tensor:
        """For each validation example, what models are compared by. Less is better."""
        return -self.merits(outputs, y, y)

    def average(self, outputs: list[Tensor]) -> Tensor:
        """The outputs that stand for the mean of several models' calibrated predictions."""
        return torch.stack(outputs).mean(dim=0)

    def with_rule(self, outputs: Tensor, y: Tensor) -> "Task":
        """With its decision rule fitted to these calibrated validation outputs."""
        return self

    @abstractmethod
    def least_gain(self, error: float) -> float:
        """The smallest gain on this mean error that is worth having."""

    @abstractmethod
    def in_words(self, merit: float) -> str:
        """A mean merit as a report shows it."""

    @abstractmethod
    def scores(self, outputs: Tensor, y: Tensor, trained_on: Tensor) -> dict[str, Any]:
        """The fields of a `Run` that describe its test set."""

    @abstractmethod
    def constants(self, trained_on: Tensor) -> dict[str, Tensor]:
        """By name, the outputs that ignore the example. The first is the hardest to beat."""

    @abstractmethod
    def votes(self, y: Tensor) -> Tensor:
        """A row for each label, such that rows may be added up with any positive weights."""

    @abstractmethod
    def elected(self, votes: Tensor) -> Tensor:
        """The outputs that such sums stand for."""

    @abstractmethod
    def table(self, outputs: Tensor, labels: Any, **others: Any) -> pd.DataFrame:
        """The predictions, from the column after the ids. `others` come after the label."""


def lead_over_shuffles(task: Task, outputs: Tensor, y: Tensor) -> float:
    """How much better the outputs fit their own labels than each other's, in deviations."""
    generator = torch.Generator().manual_seed(0)
    drawn = torch.randperm(len(y), generator=generator)[:_MOST_SHUFFLED]
    outputs, y = outputs[drawn], y[drawn]
    shuffles = [y[torch.randperm(len(y), generator=generator)] for _ in range(_SHUFFLES)]
    merits = torch.stack([task.merits(outputs, each, y).mean() for each in (y, *shuffles)])
    spread = float(merits[1:].std())
    # Outputs that are all alike differ by rounding alone.
    is_constant = spread <= 1e-9 * abs(float(merits[0]))
    return 0.0 if is_constant else float(merits[0] - merits[1:].mean()) / spread


def lead(ours: Tensor, theirs: Tensor) -> tuple[float, float]:
    """By how much one model's merits exceed another's on average, and the standard error."""
    gaps = ours - theirs
    return float(gaps.mean()), float(gaps.std(correction=0)) / len(gaps) ** 0.5
