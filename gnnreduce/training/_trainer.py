"""Makes the runs, and keeps the models of the one that is best on its validation set."""

import sys
from typing import Any, NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from gnnreduce.training._candidates import Field
from gnnreduce.training._choice import Choice, choose
from gnnreduce.training._ensemble import Ensemble, Member, ensemble_of
from gnnreduce.training._feeds.whole import Feed, ModelInputs
from gnnreduce.training._files.resume import StateFile
from gnnreduce.training._loop import Fit, as_plain, new_model, with_epochs
from gnnreduce.training._plan import work_of
from gnnreduce.training._propagation import propagated_votes
from gnnreduce.training._search import search
from gnnreduce.training._settings import PROPAGATION, TrainingError
from gnnreduce.training._splits import parts_of
from gnnreduce.training._structure import Structure
from gnnreduce.training._tasks.scores import Run
from gnnreduce.training._tasks.task import Task, lead
from gnnreduce.training._work import EFFORT

_LANDMARKS = 256
# The state of a search holds every candidate. Beyond so many weights it is written only after so
# much work for each further one, which keeps the writing to a small part of the time.
_WEIGHTS_ALWAYS_SAVED, _WORK_PER_SAVED_WEIGHT = 100_000, 500

# By candidate, a model's `state_dict`.
Weights = dict[int, dict[str, Tensor]]


class Best(NamedTuple):
    run: Run
    job: int
    weights: Weights
    ensemble: Ensemble


class Trainer:
    """Job `i` trains on split `i % len(splits)`, from the seed `seed + i`.

    The first job on a split chooses the candidates for that split. One choice for all folds would
    rest on labels that other folds test on.
    """

    def __init__(
        self, field: Field, splits: list[Tensor], tasks: list[Task], seed: int, averages: bool
    ) -> None:
        self.field, self.splits, self.tasks, self.seed = field, splits, tasks, seed
        self.feed = field.feeds[0]
        self.finished: list[Run] = []
        self.best: Best | None = None
        self.choices: list[Choice] = []
        # By split, the weights of its choice's spare models.
        self.spares: dict[int, Weights] = {}
        self._most_members = EFFORT[field.request.effort].members if averages else 1
        # The job at hand: its fits by candidate and, if it needs no search, their last epochs.
        self._fits: dict[int, Fit] = {}
        self._lasts: dict[int, int] = {}
        self._propagated: tuple[int, Feed, Structure] | None = None
        self._file: StateFile | None = None
        self._unsaved_work = 0.0
        self._title: str | None = None

    def _served(self, position: int, split: int) -> tuple[Feed, Structure | None]:
        """A candidate's feed and structure. Those of label propagation depend on the split."""
        field, feed, task = self.field, self.field.feeds[position], self.tasks[split]
        if feed.settings.model != PROPAGATION:
            return feed, field.structure if field.candidates[position].has_structure else None
        if self._propagated is None or self._propagated[0] != split:
            examples, train = feed.examples, parts_of(self.splits[split], feed.device)[0]
            everyone = torch.arange(examples.nodes, device=feed.device)
            votes = propagated_votes(feed, task, train, everyone, feed.settings.layers)
            structure = Structure.of(examples.ids, votes, examples.edge_index)
            served = feed.serving(ModelInputs(task.elected(structure.coordinates)), feed.settings)
            self._propagated = split, served, structure
        return self._propagated[1:]

    def ensemble(self, weights: Weights, split: int) -> Ensemble:
        members, task = [], self.tasks[split]
        for position, state in weights.items():
            feed, structure = self._served(position, split)
            model = new_model(feed, task)
            model.load_state_dict(state)
            members.append(Member(position, feed, structure, model))
        return ensemble_of(self.field, members, task, self.splits[split] == 1)

    def resume(self, file: StateFile) -> list[str]:
        """Takes up what the file holds, if anything, and from now on writes it."""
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
        self.spares, self._lasts = state["spares"], state["lasts"]
        if state["best"] is not None:
            job, weights = state["best"]
            ensemble = self.ensemble(weights, job % len(self.splits))
            self.best = Best(self.finished[job], job, weights, ensemble)
        for candidate, fit in state["fits"].items():
            self._fit(candidate).restore(fit)
        epochs = max(len(fit.history.epochs) for fit in self._fits.values())
        return [f"resumed from {file.path} after epoch {epochs} of run {len(self.finished) + 1}"]

    def _save(self, work: float, is_due: bool) -> None:
        if self._file is None:
            return
        self._unsaved_work += work
        weights = sum(fit.weight_count for fit in self._fits.values()) - _WEIGHTS_ALWAYS_SAVED
        is_due = is_due or len(self._fits) == 1
        if self._unsaved_work and (
            is_due or self._unsaved_work >= weights * _WORK_PER_SAVED_WEIGHT
        ):
            self._file.write(self._state())
            self._unsaved_work = 0.0

    def _state(self) -> dict[str, Any]:
        return {
            "candidates": [(vars(each.settings), *each[1:]) for each in self.field.candidates],
            "finished": [as_plain(run, "_history") for run in self.finished],
            "choices": [tuple(choice) for choice in self.choices],
            "spares": self.spares,
            "best": self.best and (self.best.job, self.best.weights),
            "fits": {candidate: fit.state() for candidate, fit in self._fits.items()},
            "lasts": self._lasts,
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

    def _fit(self, position: int) -> Fit:
        if position not in self._fits:
            feed, seed = self._served(position, self._split)[0], self.seed + len(self.finished)
            train, val, _ = parts_of(self.splits[self._split], feed.device)
            self._fits[position] = Fit(feed, self.tasks[self._split], train, val, seed)
        return self._fits[position]

    def _advance(self, position: int, last: int, stage: str = "") -> Fit:
        fit = self._fit(position)
        work = work_of(self.field.request, self.field.candidates[position])
        with tqdm(
            desc=", ".join(filter(None, (self._title, stage, self.field.name(position)))),
            initial=len(fit.history.epochs),
            total=last,
            unit="epoch",
            leave=False,
            disable=self._title is None or not fit.has_more(last),
            mininterval=0.1 if sys.stderr.isatty() else 5,
        ) as bar:
            for epoch in fit.epochs(last):
                self._save(work, is_due=False)
                score = fit.task.in_words(epoch.val_merit)
                bar.set_postfix_str(f"validation {score}", refresh=False)
                bar.update()
        self._save(0, is_due=True)
        return fit

    def run_next(self, title: str | None) -> None:
        self._title = title
        candidates = self.field.candidates
        if self._split < len(self.choices):
            self._lasts = self.choices[self._split].members
        elif len(candidates) == 1:
            self._lasts = {0: candidates[0].settings.epochs}
        try:
            for position, last in self._lasts.items():
                self._advance(position, last)
            if not self._lasts:
                search(self.field, self._advance)
            self._check_finite()
            self.finished.append(self._conclude())
            self._fits, self._lasts = {}, {}
        except KeyboardInterrupt as stop:
            has_model = any(fit.history.best is not None for fit in self._fits.values())
            if has_model and self.feed.team.outlasts(stop):
                self._conclude()
            raise

    def _check_finite(self) -> None:
        """A search goes on without a candidate that diverged, as long as a network is left."""
        fits = [fit for fit in self._fits.values() if fit.feed.settings.model != PROPAGATION]
        if fits and all(fit.history.has_diverged for fit in fits):
            number = len(fits[0].history.epochs) + 1
            raise TrainingError(f"the loss is not finite in epoch {number}; lower --lr")

    def _best_weights(self, positions: Any) -> Weights:
        """Of those that have trained, which after Ctrl-C need not be all."""
        found = {p: self._fits[p].history.best for p in positions if p in self._fits}
        return {position: best[1] for position, best in found.items() if best is not None}

    def _conclude(self) -> Run:
        """Settles on the models, and only then looks at the test set."""
        number = self._split
        if number == len(self.choices):
            # Processes might round differently, and must not part ways over it.
            choice = self.feed.team.from_first(choose(self.field, self._fits, self._most_members))
            self.spares[number] = self._best_weights(choice.spare)
            self.choices.append(choice)
        weights = self._best_weights(self.choices[number].members)
        ensemble, history = self.ensemble(weights, number), self._fits[next(iter(weights))].history
        assert history.best is not None
        task, labels = ensemble.classifier._task, self.feed.examples.y
        trained_on, val_y, y = (labels[self.splits[number] == part] for part in range(3))
        val, outputs = (ensemble.outputs[self.splits[number] == part] for part in (1, 2))
        constant = next(iter(task.constants(trained_on).values())).expand(len(y), -1)
        scores, on_val = task.scores(outputs, y, trained_on), task.scores(val, val_y, trained_on)
        run = Run(
            **scores,
            val_accuracy=on_val.get("test_accuracy"),
            val_score=on_val[task.metric],
            best_epoch=history.best[0] + 1,
            epochs=len(history.epochs),
            _history=history.epochs,
            _chance=lead(task.merits(outputs, y, y), task.merits(constant, y, y))[1],
        )
        if self.best is None or run._merit > self.best.run._merit:
            self.best = Best(run, len(self.finished), weights, ensemble)
        return run
