"""Makes the runs, and keeps the model of the one that is best on its validation set."""

import sys
from typing import Any, NamedTuple

from torch import Tensor
from tqdm import tqdm

from gnnreduce.training._candidates import Field
from gnnreduce.training._choice import Choice, choose, finalists, train_in_full
from gnnreduce.training._files.resume import StateFile
from gnnreduce.training._loop import Fit, as_plain, new_model, with_epochs
from gnnreduce.training._networks import Model, Readout
from gnnreduce.training._settings import TrainingError
from gnnreduce.training._splits import parts_of
from gnnreduce.training._tasks.classification import Classification
from gnnreduce.training._tasks.regression import Regression
from gnnreduce.training._tasks.scores import Run
from gnnreduce.training._tasks.task import Task, lead

_LANDMARKS = 256


class Best(NamedTuple):
    run: Run
    model: Model | Readout
    job: int


class Trainer:
    """Job `i` trains on split `i % len(splits)`, from the seed `seed + i`.

    The first job on a split chooses the candidate for that split. One choice for all folds would
    rest on labels that other folds test on.
    """

    def __init__(self, field: Field, splits: list[Tensor], seed: int) -> None:
        self.field, self.splits, self.seed = field, splits, seed
        self.feed = field.candidates[0].feed
        self.tasks = [self._task(split) for split in splits]
        self.finished: list[Run] = []
        self.best: Best | None = None
        self.choices: list[Choice] = []
        # By split, the weights of its choice's spare model.
        self.spares: dict[int, dict[str, Tensor]] = {}
        # The job at hand: its fits by candidate, and the candidates that it trains in full.
        self._fits: dict[int, Fit] = {}
        self._finalists: list[int] = []
        self._file: StateFile | None = None
        self._title: str | None = None

    def _task(self, split: Tensor) -> Task:
        examples = self.feed.examples
        trained_on = examples.y[split == 0]
        if examples.task == "regress":
            return Regression.fit(trained_on)
        return Classification.fit(trained_on, examples.class_names, self.feed.settings.balanced)

    def model_with(self, weights: dict[str, Tensor], candidate: int) -> Model | Readout:
        model = new_model(self.field.candidates[candidate].feed, self.tasks[0])
        model.load_state_dict(weights)
        return model

    def resume(self, file: StateFile) -> list[str]:
        """Takes up what the file holds, if anything, and from now on writes it after each epoch."""
        self._file = file
        if (state := file.state) is None:
            return []
        ours, theirs = self._landmarks(), state.get("landmarks")
        # Rounding moves a coordinate by under 0.001, but may also turn an eigenvector over.
        if ours is not None and theirs is not None and (ours - theirs).abs().max() > 0.05:
            raise TrainingError(
                f"{file.path} is from training with other features of the structure; resume with "
                "the same number of threads and kind of processor, or name a new file with --resume"
            )
        self.finished = [with_epochs(Run, run, "_history") for run in state["finished"]]
        self.choices = [Choice(*choice) for choice in state["choices"]]
        self.spares, self._finalists = state["spares"], state["finalists"]
        if state["best"] is not None:
            job, weights = state["best"]
            winner = self.choices[job % len(self.splits)].winner
            self.best = Best(self.finished[job], self.model_with(weights, winner), job)
        for candidate, fit in state["fits"].items():
            self._fit(candidate).restore(fit)
        epochs = max(len(fit.history.epochs) for fit in self._fits.values())
        return [f"resumed from {file.path} after epoch {epochs} of run {len(self.finished) + 1}"]

    def _state(self) -> dict[str, Any]:
        return {
            "finished": [as_plain(run, "_history") for run in self.finished],
            "choices": [tuple(choice) for choice in self.choices],
            "spares": self.spares,
            "best": self.best and (self.best.job, self.best.model.state_dict()),
            "fits": {candidate: fit.state() for candidate, fit in self._fits.items()},
            "finalists": self._finalists,
            "landmarks": self._landmarks(),
        }

    def _landmarks(self) -> Tensor | None:
        """The structure's coordinates of a few nodes, spread over the graph."""
        if self.field.structure is None:
            return None
        rows = self.field.structure.coordinates
        return rows[:: max(len(rows) // _LANDMARKS, 1)].clone()

    @property
    def _split(self) -> int:
        return len(self.finished) % len(self.splits)

    def _fit(self, candidate: int) -> Fit:
        if candidate not in self._fits:
            feed, seed = self.field.candidates[candidate].feed, self.seed + len(self.finished)
            train, val, _ = parts_of(self.splits[self._split], feed.device)
            self._fits[candidate] = Fit(feed, self.tasks[self._split], train, val, seed)
        return self._fits[candidate]

    def _advance(self, candidate: int, last: int) -> Fit:
        fit = self._fit(candidate)
        with tqdm(
            desc=f"{self._title}, {self.field.candidates[candidate].name}",
            initial=min(len(fit.history.epochs), last),
            total=last,
            unit="epoch",
            leave=False,
            disable=self._title is None,
            mininterval=0.1 if sys.stderr.isatty() else 5,
        ) as bar:
            for epoch in fit.epochs(last):
                if self._file is not None:
                    self._file.write(self._state())
                score = fit.task.in_words(epoch.val_merit)
                bar.set_postfix_str(f"validation {score}", refresh=False)
                bar.update()
        return fit

    def run_next(self, title: str | None) -> None:
        self._title = title
        try:
            self._finalists = self._finalists or self._find_finalists()
            train_in_full(self.field, self._finalists, self._advance)
            self.finished.append(self._conclude())
            self._fits, self._finalists = {}, []
        except KeyboardInterrupt as stop:
            has_model = any(fit.history.best is not None for fit in self._fits.values())
            if has_model and self.feed.team.outlasts(stop):
                self._conclude()
            raise

    def _find_finalists(self) -> list[int]:
        if self._split < len(self.choices):
            return [self.choices[self._split].winner]
        if len(self.field.candidates) == 1:
            return [0]
        return finalists(self.field, self._advance, int((self.splits[self._split] == 0).sum()))

    def _conclude(self) -> Run:
        """Settles on a model, and only then looks at the test set."""
        if self._split == len(self.choices):
            choice = choose(self.field, self._fits)
            if choice.spare is not None and self.field.structure is not None:
                self.spares[self._split] = self._fits[choice.spare].best_model().state_dict()
            self.choices.append(choice)
        fit = self._fits[self.choices[self._split].winner]
        feed, task, model, history = fit.feed, fit.task, fit.best_model(), fit.history
        assert history.best is not None
        test = parts_of(self.splits[self._split], feed.device)[2]
        trained_on, y = feed.y[fit.train].cpu(), feed.y[test].cpu()
        outputs = feed.outputs(model, test)
        constant = next(iter(task.constants(trained_on).values())).expand(len(y), -1)
        scores = task.scores(outputs, y, trained_on)
        if task.metric == "test_accuracy":
            scores["val_accuracy"] = fit.best_epoch.val_merit
        elif task.metric == "balanced_accuracy":
            val = task.scores(feed.outputs(model, fit.val), feed.y[fit.val].cpu(), trained_on)
            scores["val_accuracy"] = val["test_accuracy"]
        run = Run(
            **scores,
            val_score=abs(fit.best_epoch.val_merit),
            best_epoch=history.best[0] + 1,
            epochs=len(history.epochs),
            _history=history.epochs,
            _chance=lead(task.merits(outputs, y, y), task.merits(constant, y, y))[1],
        )
        if self.best is None or run._merit > self.best.run._merit:
            self.best = Best(run, model, len(self.finished))
        return run
