"""The training of one model. It sees the training and validation labels, never the test labels."""

import copy
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from gnnreduce.training._devices import random_state, set_random_state
from gnnreduce.training._feeds.whole import Feed
from gnnreduce.training._networks import Model, Readout, build
from gnnreduce.training._settings import PROPAGATION, Settings
from gnnreduce.training._tasks.task import Task

# A calibrated loss may creep down for as long as it is let, so a smaller gain earns no patience.
_LEAST_LOSS_GAIN = 0.001
# The moving average covers about one in so many of the steps so far, and at most about 100.
_AVERAGED_ONE_IN, _MOST_DECAY = 10, 0.99


class Epoch(NamedTuple):
    train_loss: float
    val_loss: float
    # The mean of `Task.merits`: the accuracy, the balanced accuracy, or minus the absolute error.
    val_merit: float
    seconds: float


@dataclass
class History:
    """What a run has reached. It is valid at whatever moment the run is interrupted."""

    epochs: list[Epoch] = field(default_factory=list)
    # The index of the best epoch and its weights, replaced together.
    best: tuple[int, dict[str, Tensor]] | None = None
    lowest_loss: float = math.inf
    # Epochs since the validation score or loss last reached a new best.
    waited: int = 0
    # As `Task.by_loss`.
    by_loss: bool = False
    # The loss of the epoch after these was not finite.
    has_diverged: bool = False

    def rank(self, epoch: Epoch) -> tuple[float, float]:
        """The lower loss, or else the better validation score and on a tie the lower loss."""
        return 0 if self.by_loss else epoch.val_merit, -epoch.val_loss

    def add(self, epoch: Epoch, weights: dict[str, Tensor]) -> None:
        best = epoch if self.best is None else self.epochs[self.best[0]]
        is_lower = epoch.val_loss < self.lowest_loss - _LEAST_LOSS_GAIN * self.by_loss
        self.waited = 0 if is_lower or self.rank(epoch)[0] > self.rank(best)[0] else self.waited + 1
        self.lowest_loss = epoch.val_loss if is_lower else self.lowest_loss
        self.epochs.append(epoch)
        if best is epoch or self.rank(epoch) > self.rank(best):
            self.best = len(self.epochs) - 1, {name: w.clone() for name, w in weights.items()}


def validated(task: Task, outputs: Tensor, y: Tensor) -> tuple[float, float]:
    """The mean loss and the mean merit of the validation set."""
    if not task.by_loss:
        return float(task.loss(outputs, y)) / len(y), float(task.merits(outputs, y, y).mean())
    calibration = task.calibration(outputs, y)
    merits = task.merits(calibration(outputs), y, y)
    return float(task.errors(outputs, y, calibration).mean()), float(merits.mean())


class Fit:
    """A model in training. It has a random stream of its own, so a pause changes nothing."""

    def __init__(self, feed: Feed, task: Task, train: Tensor, val: Tensor, seed: int) -> None:
        self.feed, self.task, self.train, self.val = feed, task, train, val
        torch.manual_seed(seed)
        self.model = new_model(feed, task)
        # The model that is validated and kept. A residual one is a moving average of the weights,
        # which takes out the noise of the last steps without a schedule for the learning rate.
        is_averaged = feed.settings.model == "residual"
        self.kept = copy.deepcopy(self.model) if is_averaged else self.model
        self.optimizer = optimizer_for(self.model, feed.settings, feed.device)
        self.history, self._random = History(by_loss=task.by_loss), random_state(feed.device)
        self.weight_count = sum(parameter.numel() for parameter in self.model.parameters())

    @cached_property
    def _replica(self) -> nn.Module:
        return self.feed.team.replicated(self.model)

    @cached_property
    def _averaged(self) -> list[list[Tensor]]:
        """Views of the kept model's weights and statistics, and of the trained model's."""
        states = self.kept.state_dict(), self.model.state_dict()
        return [[each for each in state.values() if each.is_floating_point()] for state in states]

    def has_more(self, last: int) -> bool:
        history = self.history
        has_stopped = history.has_diverged or history.waited >= self.feed.settings.patience
        return len(history.epochs) < last and not has_stopped

    @property
    def epochs_to_repeat(self) -> int:
        """The last epoch for a run from another seed: where it was cut short, if it was."""
        most = self.feed.settings.epochs
        is_cut = self.has_more(most) or self.history.has_diverged
        return len(self.history.epochs) if is_cut else most

    def epochs(self, last: int) -> Iterator[Epoch]:
        """Goes on up to the epoch `last`, or until `patience` of them have gained nothing."""
        feed, history, labels = self.feed, self.history, self.feed.y[self.val].cpu()
        weights = self.kept.state_dict()  # Views of the live tensors.
        set_random_state(self._random, feed.device)
        while self.has_more(last):
            start = time.perf_counter()
            (total,) = feed.team.totals(self._steps())
            scores = validated(self.task, feed.outputs(self.kept, self.val), labels)
            val_loss, merit = feed.team.from_first(scores)
            if not math.isfinite(total + val_loss):
                history.has_diverged = True
                return
            epoch = Epoch(total / len(self.train), val_loss, merit, time.perf_counter() - start)
            history.add(epoch, weights)
            self._random = random_state(feed.device)
            yield epoch

    def _steps(self) -> float:
        """One pass over the training set. Gives the sum of this process's losses."""
        total, feed = 0.0, self.feed
        if feed.settings.model == PROPAGATION:
            return total
        taken = len(self.history.epochs) * feed.steps_per_epoch(len(self.train))
        steps = feed.steps(self._replica.train(), self.train)
        for step, (outputs, labels, divisor) in enumerate(steps, taken):
            loss = self.task.loss(outputs, labels)
            self.optimizer.zero_grad()
            (loss / divisor).backward()
            self.optimizer.step()
            if self.kept is not self.model:
                decay = min(step / (step + _AVERAGED_ONE_IN), _MOST_DECAY)
                get_ema_multi_avg_fn(decay)(*self._averaged, None)
            total += loss.item()
            feed.team.stop_if_interrupted()
        return total

    @property
    def best_epoch(self) -> Epoch:
        assert self.history.best is not None
        return self.history.epochs[self.history.best[0]]

    def best_model(self) -> Model | Readout:
        assert self.history.best is not None
        model = copy.deepcopy(self.kept)
        model.load_state_dict(self.history.best[1])
        return model

    def state(self) -> dict[str, Any]:
        return {
            "history": as_plain(self.history, "epochs"),
            "weights": self.model.state_dict(),
            "kept": self.kept.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "random": self._random,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.history = with_epochs(History, state["history"], "epochs")
        self.model.load_state_dict(state["weights"])
        self.kept.load_state_dict(state["kept"])
        self.optimizer.load_state_dict(state["optimizer"])
        self._random = state["random"]


def new_model(feed: Feed, task: Task) -> Model | Readout:
    degrees = torch.zeros(2, dtype=torch.long)
    if feed.settings.model == "pna":
        degrees = torch.bincount(feed.degrees(), minlength=2)
    # PNA divides by the mean logarithmic degree, which must not be 0.
    degrees[1] += not degrees[1:].any()
    collection = feed.examples.collection
    model = build(feed.settings, feed.width, task.width, collection, degrees, feed.edge_width)
    return model.to(feed.device)


def optimizer_for(
    model: Model | Readout, settings: Settings, device: torch.device
) -> torch.optim.Optimizer:
    by_decay: dict[float, list[Tensor]] = {}
    for name, parameter in model.named_parameters():
        by_decay.setdefault(settings.weight_decay * model.decay(name), []).append(parameter)
    groups = [{"params": group, "weight_decay": decay} for decay, group in by_decay.items()]
    return torch.optim.Adam(groups, settings.lr, fused=device.type in ("cpu", "cuda"))


def as_plain(record: Any, epochs: str) -> dict[str, Any]:
    """The fields of a dataclass, with its list of epochs as tuples, which load without code."""
    return {**vars(record), epochs: [tuple(epoch) for epoch in getattr(record, epochs)]}


def with_epochs(kind: type, fields: dict[str, Any], epochs: str) -> Any:
    return kind(**{**fields, epochs: [Epoch(*epoch) for epoch in fields[epochs]]})
