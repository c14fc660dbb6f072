"""One number for each example."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gnnreduce.training._tasks.task import Task

# Above this skewness the squared errors of a few examples would be all that a model learns from.
_HEAVY_TAIL = 3.0
# In spreads of the label. Timestamps, for one, lie further than this from 0.
_LARGE_OFFSET = 10


@dataclass(frozen=True)
class Regression(Task):
    """A model learns the standardised label, by least squares."""

    mean: float = 0.0
    deviation: float = 1.0
    # For a heavy tail it is `asinh((y - centre) / spread)` that is standardised. This is then the
    # centre, the spread, and the bounds of that value in a prediction.
    bend: tuple[float, float, float, float] | None = None
    name = "regress"

    @classmethod
    def fit(cls, trained_on: Tensor) -> "Regression":
        y, task = trained_on.double(), cls()
        if y.min() < y.max() and abs(_skewness(y)) > _HEAVY_TAIL:
            # The first is much like a logarithm. The second is straight but for the outliers.
            bent = (cls(bend=_bend(y, 0.0, 0.01)), cls(bend=_bend(y, float(y.median()), 0.5)))
            task = min(bent, key=lambda each: abs(_skewness(each._encoded(y))))
        values = task._encoded(y)
        deviation = float(values.std(correction=0)) or 1.0
        return replace(task, mean=float(values.mean()), deviation=deviation)

    def _encoded(self, y: Tensor) -> Tensor:
        if self.bend is not None:
            y = ((y - self.bend[0]) / self.bend[1]).asinh()
        return (y - self.mean) / self.deviation

    def _decoded(self, outputs: Tensor) -> Tensor:
        values = outputs[:, 0].double() * self.deviation + self.mean
        if self.bend is None:
            return values
        centre, spread, low, high = self.bend
        return values.clamp(low, high).sinh() * spread + centre

    @property
    def width(self) -> int:
        return 1

    @property
    def metric(self) -> str:
        return "test_mae"

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return (outputs[:, 0] - self._encoded(y).to(outputs.dtype)).square().sum()

    def merits(self, outputs: Tensor, y: Tensor, among: Tensor) -> Tensor:
        return -(self._decoded(outputs) - y).abs()

    def least_gain(self, error: float) -> float:
        return 0.03 * error

    def in_words(self, merit: float) -> str:
        return rounded(abs(merit))

    def scores(self, outputs: Tensor, y: Tensor, trained_on: Tensor) -> dict[str, Any]:
        errors = self._decoded(outputs) - y
        squared, variance = float(errors.square().mean()), float(y.double().var(correction=0))
        return {
            "test_mae": float(errors.abs().mean()),
            "test_rmse": squared**0.5,
            # Labels that are all alike leave nothing to explain.
            "test_r2": 1 - squared / variance if variance else 0.0,
        }

    def constants(self, trained_on: Tensor) -> dict[str, Tensor]:
        y = trained_on.double()
        return {"median": self._encoded(y.median()[None]), "mean": self._encoded(y.mean()[None])}

    def votes(self, y: Tensor) -> Tensor:
        return torch.stack([self._encoded(y), torch.ones_like(y)], dim=1)

    def elected(self, votes: Tensor) -> Tensor:
        return votes[:, :1] / votes[:, 1:].clamp(min=1e-30)

    def table(self, outputs: Tensor, labels: Any, **others: Any) -> pd.DataFrame:
        values = self._decoded(outputs)
        centre, spread = (self.mean, self.deviation) if self.bend is None else self.bend[:2]
        # The model computes in float32, so further digits are noise unless the offset is large.
        prediction = as_written(values if abs(centre) > _LARGE_OFFSET * spread else values.float())
        return pd.DataFrame({"prediction": prediction, "label": labels, **others})


def _skewness(values: Tensor) -> float:
    return float((values - values.mean()).pow(3).mean() / values.std(correction=0) ** 3)


def _bend(y: Tensor, centre: float, share: float) -> tuple[float, float, float, float]:
    """Straight for that share of the labels which is nearest to the centre."""
    gaps = (y[y != centre] - centre).abs()
    spread = float(gaps.kthvalue(1 + int(share * (len(gaps) - 1))).values)
    low, high = (float(((end - centre) / spread).asinh()) for end in y.aminmax())
    # The way back is exponential, so an unusual example must not take it far along the tail. The
    # other end is often a limit, as 0 is for counts.
    return (centre, spread, low, high + 1) if _skewness(y) > 0 else (centre, spread, low - 1, high)


def as_written(values: Tensor) -> np.ndarray:
    """With the digits that its dtype has, so that 0.3 does not become 0.30000001192092896."""
    return values.numpy().astype(str).astype(float)


def rounded(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
