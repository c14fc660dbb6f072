"""One training run. It sees the training and validation labels, never the test labels."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from gnnreduce.training._feeds.whole import Feed
from gnnreduce.training._networks import Model, Readout
from gnnreduce.training._settings import TrainingError


class Epoch(NamedTuple):
    train_loss: float
    val_loss: float
    val_accuracy: float
    seconds: float


@dataclass
class History:
    """What a run has reached. It is valid at whatever moment the run is interrupted."""

    epochs: list[Epoch] = field(default_factory=list)
    # The index of the best epoch and its weights, replaced together.
    best: tuple[int, dict[str, Tensor]] | None = None
    lowest_loss: float = math.inf
    # Epochs since the validation accuracy or loss last reached a new best.
    waited: int = 0

    def add(self, epoch: Epoch, weights: dict[str, Tensor]) -> None:
        """Keeps the epoch with the best validation accuracy, and on a tie the lower loss."""
        best = epoch if self.best is None else self.epochs[self.best[0]]
        gains = epoch.val_accuracy > best.val_accuracy or epoch.val_loss < self.lowest_loss
        self.waited = 0 if gains else self.waited + 1
        self.lowest_loss = min(self.lowest_loss, epoch.val_loss)
        self.epochs.append(epoch)
        if best is epoch or (epoch.val_accuracy, best.val_loss) > (
            best.val_accuracy,
            epoch.val_loss,
        ):
            self.best = len(self.epochs) - 1, {name: w.clone() for name, w in weights.items()}


def fit(
    model: Model | Readout,
    optimizer: torch.optim.Optimizer,
    feed: Feed,
    train: Tensor,
    val: Tensor,
    history: History,
    on_epoch: Callable[[Epoch], None],
) -> None:
    """Continues `history` up to the last epoch, or until `patience` of them have gained nothing."""
    settings, own_val = feed.settings, feed.own(val)
    val_labels = feed.y[own_val]
    replica = feed.team.replicated(model)
    weights = model.state_dict()  # Views of the live tensors.
    while len(history.epochs) < settings.epochs and history.waited < settings.patience:
        start = time.perf_counter()
        replica.train()
        total = 0.0
        for scores, labels, divisor in feed.steps(replica, train):
            loss = cross_entropy(scores, labels, reduction="sum")
            optimizer.zero_grad()
            (loss / divisor).backward()
            optimizer.step()
            total += loss.item()
            feed.team.stop_if_interrupted()
        scores = feed.evaluate(model, own_val)[0]
        total, val_loss, hits = feed.team.totals(
            total,
            cross_entropy(scores, val_labels, reduction="sum").item(),
            int((scores.argmax(dim=1) == val_labels).sum()),
        )
        if not math.isfinite(total + val_loss):
            number = len(history.epochs) + 1
            raise TrainingError(f"the loss is not finite in epoch {number}; lower --lr")
        seconds = time.perf_counter() - start
        epoch = Epoch(total / len(train), val_loss / len(val), hits / len(val), seconds)
        history.add(epoch, weights)
        on_epoch(epoch)


def optimizer_for(model: Model | Readout, feed: Feed) -> torch.optim.Optimizer:
    by_decay: dict[float, list[Tensor]] = {}
    for name, parameter in model.named_parameters():
        by_decay.setdefault(feed.settings.weight_decay * model.decay(name), []).append(parameter)
    groups = [{"params": group, "weight_decay": decay} for decay, group in by_decay.items()]
    return torch.optim.Adam(groups, feed.settings.lr, fused=feed.device.type in ("cpu", "cuda"))
