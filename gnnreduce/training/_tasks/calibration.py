"""Rescales a model's logits so that its probabilities match the validation set's frequencies."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

_NEWTON_STEPS, _TOLERANCE = 12, 0.02
# With this precision a class of a few examples is hardly shifted, and one of hundreds is free.
_SHIFT_PRECISION = 1.0


@dataclass(frozen=True)
class Calibration:
    """`scale * logits + shift`. The default changes nothing."""

    scale: float = 1.0
    shift: Tensor | None = None

    def __call__(self, outputs: Tensor) -> Tensor:
        scaled = outputs * self.scale
        return scaled if self.shift is None else scaled + self.shift

    @property
    def penalty(self) -> float:
        """Of a standard normal prior on the log of the scale.

        Without it, a few examples that are all right would ask for an infinite scale.
        """
        return math.log(self.scale) ** 2 / 2


def temperature_scaling(logits: Tensor, y: Tensor) -> Calibration:
    """Guo et al. (2017), by Newton's method on the log of the scale, as it runs in every epoch."""
    gaps, log_scale = logits - logits.gather(1, y[:, None]), 0.0
    for _ in range(_NEWTON_STEPS):
        scaled = gaps * math.exp(log_scale)
        weighted = scaled.softmax(dim=1).mul_(scaled)
        means = weighted.sum(dim=1)
        slope, variance = float(means.sum()), float((weighted * scaled).sum() - means @ means)
        step = (slope + log_scale) / (max(variance, 0) + max(slope, 0) + 1)
        if not abs(step) > _TOLERANCE:  # Also if the logits are not finite.
            break
        log_scale -= min(max(step, -1), 1)
    return Calibration(math.exp(log_scale))


def with_class_shifts(logits: Tensor, y: Tensor) -> Calibration:
    """A temperature and a bias for each class, so that each also gets its share on average."""
    logits = logits.double()
    shares = ((y.bincount(minlength=logits.size(1)) + 0.5) / len(y)).log().double()
    log_scale = torch.zeros((), dtype=torch.float64, requires_grad=True)
    shift = torch.zeros_like(shares, requires_grad=True)
    optimizer = torch.optim.LBFGS([log_scale, shift], max_iter=100, line_search_fn="strong_wolfe")

    def bias() -> Tensor:
        # A model that says nothing falls back on the shares, and a calibrated one stays as it is.
        return shift + (1 - log_scale.exp()) * shares

    def objective() -> Tensor:
        optimizer.zero_grad()
        loss = cross_entropy(logits * log_scale.exp() + bias(), y, reduction="sum")
        loss = (loss + (log_scale**2 + _SHIFT_PRECISION * shift @ shift) / 2) / len(y)
        loss.backward()
        return loss

    optimizer.step(objective)
    return Calibration(math.exp(log_scale.item()), bias().detach().float())
