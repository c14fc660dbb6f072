"""Puts the result together from what a trainer has reached."""

import statistics
from dataclasses import replace

import numpy as np
import torch

from gnnreduce.training import _notes
from gnnreduce.training._baselines import baselines
from gnnreduce.training._classifier import Classifier, to_frame
from gnnreduce.training._networks import Model, Readout
from gnnreduce.training._result import Result
from gnnreduce.training._tasks.scores import summarize
from gnnreduce.training._trainer import Trainer

_PART_NAMES = ("train", "val", "test")
_PLOTTED_EXAMPLES = 5000


def mean_baselines(trainer: Trainer, quick: bool) -> dict[str, float]:
    """Their merits, over the splits that the runs were scored on."""
    used = range(min(max(len(trainer.finished), 1), len(trainer.splits)))
    found = [
        baselines(trainer.feed, trainer.tasks[i], trainer.splits[i], trainer.seed, quick)
        for i in used
    ]
    return {name: statistics.fmean(each[name] for each in found) for name in found[0]}


def result_of(trainer: Trainer, merits: dict[str, float]) -> Result:
    """With the notes on the choice and on the baselines, whose `merits` are given."""
    assert trainer.best is not None
    (run, model, job), field = trainer.best, trainer.field
    number = job % len(trainer.splits)
    split, task, choice = trainer.splits[number], trainer.tasks[number], trainer.choices[number]
    feed = field.candidates[choice.winner].feed
    examples = feed.examples

    everyone = torch.arange(len(split), device=feed.device)
    drawn = np.random.default_rng(0).permutation(len(split))[:_PLOTTED_EXAMPLES]
    shown, own = torch.from_numpy(np.sort(drawn)).to(feed.device), feed.own(everyone)
    outputs, hidden = feed.evaluate(model, own, torch.searchsorted(own, feed.own(shown)))
    parts = np.array([*_PART_NAMES, ""], object)[split.numpy()]
    outputs, is_test = feed.joined(outputs, everyone), split == 2
    predictions = to_frame(examples, task, outputs, split=parts)

    def classifier_of(position: int, model: Model | Readout) -> Classifier:
        candidate = field.candidates[position]
        return Classifier(
            class_names=examples.class_names,
            encoding=examples.encoding,
            directed=examples.directed,
            _settings=candidate.feed.settings,
            _model=model.cpu(),
            _collection=examples.collection,
            _features=examples.features,
            _structure=field.structure if candidate.has_structure else None,
            _task=task,
            _has_features=candidate.has_features,
        )

    classifier = classifier_of(choice.winner, model)
    if choice.spare is not None and number in trainer.spares:
        spare = trainer.model_with(trainer.spares[number], choice.spare)
        classifier = replace(classifier, _spare=classifier_of(choice.spare, spare))
    runs = trainer.finished or [run]
    sets = min(len(runs), len(trainer.splits))
    return Result(
        **summarize(runs),
        metric=task.metric,
        baselines={name: abs(merit) for name, merit in merits.items()},
        notes=[
            *_notes.on_the_choice(field, trainer.choices, choice, task),
            *_notes.verdict(task, runs, merits, sets, outputs[is_test], examples.y[is_test]),
        ],
        runs=runs,
        classifier=classifier,
        predictions=predictions,
        _best=run,
        _shown=shown.cpu(),
        _hidden=feed.joined(hidden, shown),
    )
