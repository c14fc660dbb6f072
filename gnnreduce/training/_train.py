"""`train`: from data and options to runs, and from runs to a result."""

import logging
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from gnnreduce.datasets._request import counted, quoted
from gnnreduce.datasets._splits import MASKS, fold_splits, stratified_split
from gnnreduce.training._devices import find_device
from gnnreduce.training._distributed.team import team_on
from gnnreduce.training._feeds.examples import Examples
from gnnreduce.training._feeds.large import feed_for
from gnnreduce.training._feeds.whole import Feed
from gnnreduce.training._files.resume import StateFile
from gnnreduce.training._inputs import is_bag_of_words
from gnnreduce.training._result import Result, TrainingInterrupted
from gnnreduce.training._settings import (
    WEIGHTED_MODELS,
    TrainingError,
    as_builtin,
    check_integer,
    choose_settings,
)
from gnnreduce.training._structure import Structure
from gnnreduce.training._trainer import Trainer

_FEW_TEST_EXAMPLES = 30


def train(
    data: Data | Sequence[Data],
    model: str = "gcn",
    *,
    runs: int = 1,
    folds: int | None = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
    epochs: int | None = None,
    patience: int | None = None,
    hidden: int | None = None,
    layers: int | None = None,
    dropout: float | None = None,
    lr: float | None = None,
    weight_decay: float | None = None,
    batch_size: int | None = None,
    fanout: Sequence[int] | None = None,
    weighted: bool = False,
    structure: bool = False,
    distributed: bool = False,
    resume: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Result:
    """Trains a classifier of the nodes of a graph, or of the graphs in a collection.

    Each run keeps the epoch that is best on the validation set, and is then scored on the test
    set. Settings left at None follow the model and the kind of data. Ctrl-C raises
    `TrainingInterrupted`, which carries the result so far.

    Args:
        runs: How many times to train; run `i` starts from the seed `seed + i`.
        folds: Cross-validates instead of using the data's split. Each fold is the test set
            once, with the next fold as the validation set.
        batch_size: Graphs per step, for a collection. For one graph it is nodes per step, and
            turns on training on sampled neighbourhoods. Evaluation stays exact.
        fanout: For each hop, how many neighbours to draw for a node; -1 takes all.
        weighted: Uses `data.edge_weight`.
        structure: Adds features from the edges, as is done anyway for data with no features.
        distributed: Trains together with the other processes that torchrun started, or with those
            of the default process group. They share each batch, or else each holds a part of the
            graph. All must make the same call, and all get the same result.
        resume: A file that gets the state of training after each epoch. If it exists, training
            goes on from it, to the result that it would have reached without the break.
        progress: Shows a progress bar on stderr.

    >>> from gnnreduce.datasets import block_model
    >>> result = train(block_model(400), "sage", epochs=30)
    >>> result.test_accuracy > 0.8, list(result.predictions.columns)
    (True, ['id', 'prediction', 'confidence', 'label', 'split'])
    """
    runs, folds, seed = map(as_builtin, (runs, folds, seed))
    check_integer("runs", runs, 1)
    check_integer("seed", seed, 0, 2**62)
    place = find_device(device)
    examples = Examples(data)
    if distributed and examples.collection:
        raise TrainingError("distributed training takes one graph, not a collection")
    structure = structure or examples.x is None
    words = not (structure or examples.collection) and is_bag_of_words(examples.with_features(None))
    overrides = {
        "epochs": epochs,
        "patience": patience,
        "hidden": hidden,
        "layers": layers,
        "dropout": dropout,
        "lr": lr,
        "weight_decay": weight_decay,
        "batch_size": batch_size,
        "fanout": fanout,
        "weighted": bool(weighted),
    }
    overrides = {name: as_builtin(value) for name, value in overrides.items()}
    settings = choose_settings(model, examples.collection, words, overrides)
    splits = _splits(data, examples, folds, seed)

    fitted, extra = None, None
    if structure and examples.collection:
        extra = examples.degree_features()
    elif structure:
        fitted = Structure.fit(examples.ids, examples.edge_index, examples.directed)
        extra = fitted.features()
    with team_on(place, distributed) as team:
        feed = feed_for(examples, examples.with_features(extra), settings, team)
        trainer = Trainer(feed, splits, fitted, _notes(feed, structure, splits))
        gpus = [team.device] if team.device.type == "cuda" else []
        with torch.random.fork_rng(gpus), torch.enable_grad():
            if resume is not None:
                options = {"seed": seed, "runs": runs, "folds": folds, "structure": structure}
                trainer.resume(StateFile(resume, feed, {**options, "splits": torch.stack(splits)}))
            is_done = _run(trainer, runs * len(splits), seed, progress and team.rank == 0)
            result = trainer.result()
    if not is_done:
        raise TrainingInterrupted(result)
    return result


def _run(trainer: Trainer, jobs: int, seed: int, progress: bool) -> bool:
    """False if it was interrupted, with a model to show."""
    try:
        for job in range(len(trainer.finished), jobs):
            trainer.run_next(seed, f"run {job + 1}/{jobs}" if progress else None)
    except KeyboardInterrupt as stop:
        if trainer.best is None or not trainer.feed.team.outlasts(stop):
            raise
        trainer.notes.append(f"interrupted after {len(trainer.finished)} of {jobs} runs")
        return False
    return True


def _splits(data: Any, examples: Examples, folds: int | None, seed: int) -> list[Tensor]:
    """For each split, 0, 1 or 2 for a training, validation or test example, else -1."""
    y = examples.y.numpy()
    if len(np.unique(y[y >= 0])) < 2:
        found = "only one class" if y.max() >= 0 else "no labels"
        hints = [note for note in getattr(data, "notes", []) if "--label" in note]
        usual = "give a node table with --nodes and name its class column with --label"
        advice = "" if examples.collection else f"; {hints[0] if hints else usual}"
        raise TrainingError(f"the data has {found}{advice}")
    if folds is not None:
        check_integer("folds", folds, 3, int((y >= 0).sum()))
        splits = fold_splits(y, folds, seed)
    elif not examples.collection and any(mask in data for mask in MASKS):
        splits = [_from_masks(data, y)]
    else:
        splits = [stratified_split(y, seed)]
    for part, name in enumerate(MASKS):
        if not (splits[0] == part).any():
            raise TrainingError(
                f"the {('training', 'validation', 'test')[part]} set ({name}) has no labelled "
                f"example, of {int((y >= 0).sum()):,} in all; each of the three needs at least one"
            )
    return [torch.from_numpy(split) for split in splits]


def _from_masks(data: Data, y: np.ndarray) -> np.ndarray:
    split = np.full(len(y), -1)
    for part, name in enumerate(MASKS):
        mask = getattr(data, name, None)
        if not isinstance(mask, Tensor) or mask.dtype != torch.bool or mask.shape != y.shape:
            raise TrainingError(f"data.{name} must be a bool tensor with one entry per node")
        chosen = mask.cpu().numpy() & (y >= 0)
        if (split[chosen] >= 0).any():
            raise TrainingError(f"data.{name} shares nodes with another mask")
        split[chosen] = part
    return split


def _notes(feed: Feed, structure: bool, splits: list[Tensor]) -> list[str]:
    examples, settings, notes = feed.examples, feed.settings, []
    if structure:
        kind = "degree" if examples.collection else "spectral"
        lead = "no features: learning from" if examples.x is None else "added"
        notes.append(f"{lead} {feed.width - examples.features} {kind} features of the structure")
        if settings.model == "mlp":
            notes.append("through these features the MLP sees the graph, so it is no baseline")
    weight = examples.edge_weight
    if (
        weight is not None
        and not settings.weighted
        and weight.numel()
        and weight.min() != weight.max()
    ):
        usable = settings.model in WEIGHTED_MODELS
        notes.append("the edge weights are not used" + " (see --weighted)" * usable)
    trained, scored = (
        set(examples.y[part].unique().tolist()) for part in (splits[0] == 0, splits[0] > 0)
    )
    if unseen := sorted(scored - trained):
        names = quoted(examples.class_names[number] for number in unseen)
        notes.append(f"no training example has the class {names}, so it cannot be learned")
    if (tested := sum(int((split == 2).sum()) for split in splits)) < _FEW_TEST_EXAMPLES:
        notes.append(f"the test set has only {counted(tested, 'example')}, so the scores are rough")
    for note in notes:
        logging.getLogger("gnnreduce").warning(note)
    return notes
