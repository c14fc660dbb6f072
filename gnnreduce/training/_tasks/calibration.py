"""Rescales a model's logits so that its probabilities match the validation set's frequencies."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

_NEWTON_STEPS, _TOLERANCE = 12, 0.02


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


def temperature_scaling(logits: Tensor, y: Tensor, shift: Tensor | None = None) -> Calibration:
    """The best scale for a given shift (Guo et al., 2017).

    It runs in every epoch, so it takes a few of Newton's steps on the log of the scale.
    """
    gaps, log_scale = logits - logits.gather(1, y[:, None]), 0.0
    for _ in range(_NEWTON_STEPS):
        scaled = gaps * math.exp(log_scale)
        weighted = (scaled if shift is None else scaled + shift).softmax(dim=1).mul_(scaled)
        means = weighted.sum(dim=1)
        slope, variance = float(means.sum()), float((weighted * scaled).sum() - means @ means)
        step = (slope + log_scale) / (max(variance, 0) + max(slope, 0) + 1)
        if not abs(step) > _TOLERANCE:  # Also if the logits are not finite.
            break
        log_scale -= min(max(step, -1), 1)
    return Calibration(math.exp(log_scale), shift)


def with_class_shifts(logits: Tensor, y: Tensor, start: Tensor) -> Calibration:
    """A scale, and a shift near `start`, with which each class also gets its share on average."""
    logits = logits.double()
    log_scale = torch.zeros((), dtype=torch.float64, requires_grad=True)
    change = torch.zeros_like(start, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([log_scale, change], max_iter=100, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimizer.zero_grad()
        loss = cross_entropy(logits * log_scale.exp() + start + change, y, reduction="sum")
        # The same prior for the shifts hardly lets a class of a few examples move.
        loss = (loss + (log_scale**2 + change @ change) / 2) / len(y)
        loss.backward()
        return loss

    optimizer.step(objective)
    return Calibration(math.exp(log_scale.item()), start + change.detach().float())
