"""The chosen models of one run, calibrated on its validation set, and what they predict."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnnreduce.training._candidates import Field
from gnnreduce.training._classifier import Classifier
from gnnreduce.training._feeds.whole import Feed
from gnnreduce.training._networks import Model, Readout
from gnnreduce.training._structure import Structure
from gnnreduce.training._tasks.task import Task

_PLOTTED_EXAMPLES = 5000


class Member(NamedTuple):
    position: int
    feed: Feed
    structure: Structure | None
    model: Model | Readout


class Ensemble(NamedTuple):
    classifier: Classifier
    # Calibrated, for every example.
    outputs: Tensor
    # The examples that are plotted, and their hidden states.
    shown: Tensor
    hidden: Tensor


def ensemble_of(field: Field, members: list[Member], task: Task, is_val: Tensor) -> Ensemble:
    examples, device = field.request.examples, members[0].feed.device
    everyone, y = torch.arange(len(is_val), device=device), examples.y[is_val]
    drawn = np.random.default_rng(0).permutation(len(is_val))[:_PLOTTED_EXAMPLES]
    shown = torch.from_numpy(np.sort(drawn)).to(device)
    classifiers, outputs, hidden = [], [], []
    for position, feed, structure, model in members:
        own = feed.own(everyone)
        scores, states = feed.evaluate(model, own, torch.searchsorted(own, feed.own(shown)))
        scores = feed.joined(scores, everyone)
        calibration = task.calibration(scores[is_val], y, is_final=len(members) == 1)
        outputs.append(calibration(scores))
        hidden.append(feed.joined(states, shown))
        candidate = field.candidates[position]
        classifier = Classifier(
            class_names=examples.class_names,
            encoding=examples.encoding,
            directed=examples.directed,
            _settings=candidate.settings,
            _model=model.cpu(),
            _collection=examples.collection,
            _features=examples.features,
            _structure=structure,
            _task=task,
            _has_features=candidate.has_features,
            _edge_encoder=field.edge_encoder if candidate.settings.edge_features else None,
            _calibration=calibration,
        )
        classifiers.append(classifier)
    first, *others = classifiers
    mean, of_mean = outputs[0], first._mean_calibration
    if others:
        mean = task.average(outputs)
        of_mean = task.calibration_of_mean(mean[is_val], y, is_final=True)
        mean = of_mean(mean)
    whole = replace(
        first,
        _task=task.with_rule(mean[is_val], y),
        _others=tuple(others),
        _mean_calibration=of_mean,
    )
    return Ensemble(whole, mean, shown.cpu(), hidden[0])
