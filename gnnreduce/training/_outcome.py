"""Puts the result together from what a trainer has reached."""

import statistics
from dataclasses import replace

import numpy as np

from gnnreduce.training import _notes
from gnnreduce.training._baselines import baselines
from gnnreduce.training._classifier import to_frame
from gnnreduce.training._result import Result
from gnnreduce.training._tasks.scores import summarize
from gnnreduce.training._trainer import Trainer

_PART_NAMES = ("train", "val", "test")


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
    run, job, _, (classifier, outputs, shown, hidden) = trainer.best
    number, examples, task = job % len(trainer.splits), trainer.feed.examples, classifier._task
    split, is_test = trainer.splits[number], trainer.splits[number] == 2
    parts = np.array([*_PART_NAMES, ""], object)[split.numpy()]
    if spare := trainer.spares.get(number):
        classifier = replace(classifier, _spare=trainer.ensemble(spare, number).classifier)
    if classifier.encoding and not classifier._uses_edge_features:
        # Later data then need not have the edges' columns.
        classifier = replace(classifier, encoding=classifier.encoding | {"edges": None})
    runs = trainer.finished or [run]
    sets, searched = (
        min(len(runs), len(trainer.splits)),
        runs[number] if number < len(runs) else run,
    )
    return Result(
        **summarize(runs),
        metric=task.metric,
        baselines={name: abs(merit) for name, merit in merits.items()},
        notes=[
            *_notes.on_the_choice(trainer.field, trainer.choices, split, number, task, searched),
            *_notes.verdict(task, runs, merits, sets, outputs[is_test], examples.y[is_test]),
        ],
        runs=runs,
        classifier=classifier,
        predictions=to_frame(examples, task, outputs, split=parts),
        _best=run,
        _shown=shown,
        _hidden=hidden,
    )
