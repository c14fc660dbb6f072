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

from gnnreduce.training._devices import random_state, set_random_state
from gnnreduce.training._feeds.whole import Feed
from gnnreduce.training._networks import Model, Readout, build
from gnnreduce.training._settings import Settings, TrainingError
from gnnreduce.training._tasks.task import Task


class Epoch(NamedTuple):
    train_loss: float
    val_loss: float
    # The mean of `Task.merits`: the accuracy, the balanced accuracy, or minus the absolute error.
    val_merit: float
    seconds: float

    @property
    def rank(self) -> tuple[float, float]:
        """The better validation score, and on a tie the lower loss."""
        return self.val_merit, -self.val_loss


@dataclass
class History:
    """What a run has reached. It is valid at whatever moment the run is interrupted."""

    epochs: list[Epoch] = field(default_factory=list)
    # The index of the best epoch and its weights, replaced together.
    best: tuple[int, dict[str, Tensor]] | None = None
    lowest_loss: float = math.inf
    # Epochs since the validation score or loss last reached a new best.
    waited: int = 0

    def add(self, epoch: Epoch, weights: dict[str, Tensor]) -> None:
        best = epoch if self.best is None else self.epochs[self.best[0]]
        gains = epoch.val_merit > best.val_merit or epoch.val_loss < self.lowest_loss
        self.waited = 0 if gains else self.waited + 1
        self.lowest_loss = min(self.lowest_loss, epoch.val_loss)
        self.epochs.append(epoch)
        if best is epoch or epoch.rank > best.rank:
            self.best = len(self.epochs) - 1, {name: w.clone() for name, w in weights.items()}


class Fit:
    """A model in training. It has a random stream of its own, so a pause changes nothing."""

    def __init__(self, feed: Feed, task: Task, train: Tensor, val: Tensor, seed: int) -> None:
        self.feed, self.task, self.train, self.val = feed, task, train, val
        torch.manual_seed(seed)
        self.model = new_model(feed, task)
        self.optimizer = optimizer_for(self.model, feed.settings, feed.device)
        self.history, self._random = History(), random_state(feed.device)

    @cached_property
    def _replica(self) -> nn.Module:
        return self.feed.team.replicated(self.model)

    def epochs(self, last: int) -> Iterator[Epoch]:
        """Goes on up to the epoch `last`, or until `patience` of them have gained nothing."""
        feed, task, history = self.feed, self.task, self.history
        own_val = feed.own(self.val)
        own_labels, all_labels = feed.y[own_val].cpu(), feed.y[self.val].cpu()
        weights = self.model.state_dict()  # Views of the live tensors.
        set_random_state(self._random, feed.device)
        while len(history.epochs) < last and history.waited < feed.settings.patience:
            start = time.perf_counter()
            total = self._steps()
            outputs = feed.evaluate(self.model, own_val)[0].cpu()
            total, val_loss, merit = feed.team.totals(
                total,
                task.loss(outputs, own_labels).item(),
                task.merits(outputs, own_labels, all_labels).sum().item(),
            )
            if not math.isfinite(total + val_loss):
                number = len(history.epochs) + 1
                raise TrainingError(f"the loss is not finite in epoch {number}; lower --lr")
            seconds, checked = time.perf_counter() - start, len(self.val)
            epoch = Epoch(total / len(self.train), val_loss / checked, merit / checked, seconds)
            history.add(epoch, weights)
            self._random = random_state(feed.device)
            yield epoch

    def _steps(self) -> float:
        """One pass over the training set. Gives the sum of this process's losses."""
        total = 0.0
        for outputs, labels, divisor in self.feed.steps(self._replica.train(), self.train):
            loss = self.task.loss(outputs, labels)
            self.optimizer.zero_grad()
            (loss / divisor).backward()
            self.optimizer.step()
            total += loss.item()
            self.feed.team.stop_if_interrupted()
        return total

    @property
    def best_epoch(self) -> Epoch:
        assert self.history.best is not None
        return self.history.epochs[self.history.best[0]]

    def best_model(self) -> Model | Readout:
        assert self.history.best is not None
        model = copy.deepcopy(self.model)
        model.load_state_dict(self.history.best[1])
        return model

    def val_merits(self) -> Tensor:
        """Those of the best epoch."""
        labels = self.feed.y[self.val].cpu()
        return self.task.merits(self.feed.outputs(self.best_model(), self.val), labels, labels)

    def state(self) -> dict[str, Any]:
        return {
            "history": as_plain(self.history, "epochs"),
            "weights": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "random": self._random,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.history = with_epochs(History, state["history"], "epochs")
        self.model.load_state_dict(state["weights"])
        self.optimizer.load_state_dict(state["optimizer"])
        self._random = state["random"]


def new_model(feed: Feed, task: Task) -> Model | Readout:
    degrees = torch.zeros(2, dtype=torch.long)
    if feed.settings.model == "pna":
        degrees = torch.bincount(feed.degrees(), minlength=2)
    # PNA divides by the mean logarithmic degree, which must not be 0.
    degrees[1] += not degrees[1:].any()
    model = build(feed.settings, feed.width, task.width, feed.examples.collection, degrees)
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
