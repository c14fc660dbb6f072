"""Makes the runs, and keeps the model of the one that is best on its validation set."""

import logging
import sys
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from gnnreduce.training._classifier import Classifier, to_frame
from gnnreduce.training._devices import random_state, set_random_state
from gnnreduce.training._feeds.whole import Feed
from gnnreduce.training._files.resume import StateFile
from gnnreduce.training._loop import Epoch, History, fit, optimizer_for
from gnnreduce.training._networks import Model, Readout, build
from gnnreduce.training._result import Result
from gnnreduce.training._settings import TrainingError
from gnnreduce.training._structure import Structure
from gnnreduce.training._tasks.scores import Run, score, summarize

_PART_NAMES = ("train", "val", "test")
_PLOTTED_EXAMPLES = 5000
_LANDMARKS = 256


class _Best(NamedTuple):
    run: Run
    model: Model | Readout
    job: int


class Trainer:
    """Job `i` trains on split `i % len(splits)`, from the seed `seed + i`."""

    def __init__(
        self, feed: Feed, splits: list[Tensor], structure: Structure | None, notes: list[str]
    ) -> None:
        self.feed, self.splits, self.structure, self.notes = feed, splits, structure, notes
        self.finished: list[Run] = []
        self.best: _Best | None = None
        self.degrees = torch.zeros(2, dtype=torch.long)
        if feed.settings.model == "pna":
            self.degrees = torch.bincount(feed.degrees(), minlength=2)
        # PNA divides by the mean logarithmic degree, which must not be 0.
        self.degrees[1] += not self.degrees[1:].any()
        self._file: StateFile | None = None
        self._unfinished: dict[str, Any] | None = None

    def resume(self, file: StateFile) -> None:
        """Takes up what the file holds, if anything, and from now on writes it after each epoch."""
        self._file = file
        if (state := file.read()) is None:
            return
        ours, theirs = self._landmarks(), state.get("landmarks")
        # Rounding moves a coordinate by under 0.001, but may also turn an eigenvector over.
        if ours is not None and theirs is not None and (ours - theirs).abs().max() > 0.05:
            raise TrainingError(
                f"{file.path} is from training with other features of the structure; resume with "
                "the same number of threads and kind of processor, or name a new file with --resume"
            )
        self.finished = [_with_epochs(Run, run, "_history") for run in state["finished"]]
        if state["best"] is not None:
            job, weights = state["best"]
            self.best = _Best(self.finished[job], self._new_model(), job)
            self.best.model.load_state_dict(weights)
        self._unfinished = state
        epochs, run = len(state["history"]["epochs"]), len(self.finished) + 1
        self.notes.append(f"resumed from {file.path} after epoch {epochs} of run {run}")
        logging.getLogger("gnnreduce").warning(self.notes[-1])

    def _state(self, model: Any, optimizer: Any, history: History) -> dict[str, Any]:
        return {
            "finished": [_as_plain(run, "_history") for run in self.finished],
            "best": self.best and (self.best.job, self.best.model.state_dict()),
            "history": _as_plain(history, "epochs"),
            "weights": model.state_dict(),
            "optimizer": optimizer.state_dict(),
            "random": random_state(self.feed.device),
            "landmarks": self._landmarks(),
        }

    def _landmarks(self) -> Tensor | None:
        """The structure's coordinates of a few nodes, spread over the graph."""
        if self.structure is None:
            return None
        rows = self.structure.coordinates
        return rows[:: max(len(rows) // _LANDMARKS, 1)].clone()

    def _new_model(self) -> Model | Readout:
        feed, examples = self.feed, self.feed.examples
        classes = len(examples.class_names)
        model = build(feed.settings, feed.width, classes, examples.collection, self.degrees)
        return model.to(feed.device)

    def run_next(self, seed: int, title: str | None) -> None:
        feed, job = self.feed, len(self.finished)
        split = self.splits[job % len(self.splits)]
        train, val, test = ((split == part).nonzero()[:, 0].to(feed.device) for part in range(3))
        torch.manual_seed(seed + job)
        model = self._new_model()
        optimizer, history = optimizer_for(model, feed), History()
        if (state := self._unfinished) is not None:
            model.load_state_dict(state["weights"])
            optimizer.load_state_dict(state["optimizer"])
            set_random_state(state["random"], feed.device)
            history, self._unfinished = _with_epochs(History, state["history"], "epochs"), None
        bar = tqdm(
            desc=title,
            initial=len(history.epochs),
            total=feed.settings.epochs,
            unit="epoch",
            leave=False,
            disable=title is None,
            mininterval=0.1 if sys.stderr.isatty() else 5,
        )

        def on_epoch(epoch: Epoch) -> None:
            if self._file is not None:
                self._file.write(self._state(model, optimizer, history))
            bar.set_postfix_str(f"validation {epoch.val_accuracy:.1%}", refresh=False)
            bar.update()

        def conclude() -> Run:
            assert history.best is not None
            model.load_state_dict(history.best[1])
            guess = feed.joined(feed.evaluate(model, feed.own(test))[0].argmax(dim=1), test)
            majority = int(feed.y[train].cpu().bincount().argmax())
            truth, classes = feed.y[test].cpu(), len(feed.examples.class_names)
            run = score(history.epochs, history.best[0], guess, truth, majority, classes)
            if self.best is None or run.val_accuracy > self.best.run.val_accuracy:
                self.best = _Best(run, model, job)
            return run

        try:
            with bar:
                fit(model, optimizer, feed, train, val, history, on_epoch)
                self.finished.append(conclude())
        except KeyboardInterrupt as stop:
            if history.best is not None and feed.team.outlasts(stop):
                conclude()
            raise

    def result(self) -> Result:
        assert self.best is not None
        (run, model, job), feed, examples = self.best, self.feed, self.feed.examples
        split = self.splits[job % len(self.splits)]
        everyone = torch.arange(len(split), device=feed.device)
        drawn = np.random.default_rng(0).permutation(len(split))[:_PLOTTED_EXAMPLES]
        shown, own = torch.from_numpy(np.sort(drawn)).to(feed.device), feed.own(everyone)
        scores, hidden = feed.evaluate(model, own, torch.searchsorted(own, feed.own(shown)))
        confidence, guess = (feed.joined(found, everyone) for found in scores.softmax(1).max(1))
        predictions = to_frame(examples, confidence, guess, examples.class_names)
        predictions["split"] = np.array([*_PART_NAMES, ""], object)[split.numpy()]
        classifier = Classifier(
            class_names=examples.class_names,
            encoding=examples.encoding,
            directed=examples.directed,
            _settings=feed.settings,
            _model=model.cpu(),
            _collection=examples.collection,
            _features=examples.features,
            _structure=self.structure,
        )
        runs = self.finished or [run]
        return Result(
            **summarize(runs),
            notes=self.notes,
            runs=runs,
            classifier=classifier,
            predictions=predictions,
            _best=run,
            _shown=shown.cpu(),
            _hidden=feed.joined(hidden, shown),
        )


def _as_plain(record: Any, epochs: str) -> dict[str, Any]:
    """The fields of a dataclass, with its list of epochs as tuples, which load without code."""
    return {**vars(record), epochs: [tuple(epoch) for epoch in getattr(record, epochs)]}


def _with_epochs(kind: type, fields: dict[str, Any], epochs: str) -> Any:
    return kind(**{**fields, epochs: [Epoch(*epoch) for epoch in fields[epochs]]})
