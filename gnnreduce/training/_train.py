"""`train`: from data and options to runs, and from runs to a result."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch_geometric.data import Data

from gnnreduce.training._candidates import field_for
from gnnreduce.training._devices import find_device
from gnnreduce.training._distributed.team import team_on
from gnnreduce.training._edge_features import has_edge_features
from gnnreduce.training._feeds.examples import Examples
from gnnreduce.training._files.resume import StateFile
from gnnreduce.training._notes import on_the_data
from gnnreduce.training._outcome import mean_baselines, result_of
from gnnreduce.training._plan import TrainingRequest, plan_for
from gnnreduce.training._result import Result, TrainingInterrupted
from gnnreduce.training._settings import (
    EFFORTS,
    TrainingError,
    as_builtin,
    check_choice,
    check_integer,
    choose_settings,
)
from gnnreduce.training._splits import splits_for
from gnnreduce.training._tasks.classification import Classification, rare_classes
from gnnreduce.training._tasks.regression import Regression
from gnnreduce.training._tasks.task import Task
from gnnreduce.training._trainer import Trainer


def train(
    data: Data | Sequence[Data],
    model: str | None = None,
    *,
    task: str | None = None,
    effort: str = "normal",
    runs: int = 1,
    folds: int | None = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
    epochs: int | None = None,
    patience: int | None = None,
    hidden: int | None = None,
    layers: int | None = None,
    conv: str | None = None,
    norm: str | None = None,
    dropout: float | None = None,
    lr: float | None = None,
    weight_decay: float | None = None,
    batch_size: int | None = None,
    fanout: Sequence[int] | None = None,
    weighted: bool = False,
    structure: bool | None = None,
    distributed: bool = False,
    resume: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Result:
    """Learns a class or a number for each node of a graph, or for each graph of a collection.

    Each run keeps the epoch that is best on the validation set, and is then scored on the test
    set. A setting that is left at `None` follows the model and the kind of data. A setting that
    you give applies to every candidate of a search.

    Args:
        data: One graph, with `edge_index` `[2, E]`, labels `y` `[N]` and, if it has them, `x`
            `[N, F]`, `edge_attr` `[E, D]`, `edge_type` `[E]`, `edge_weight` `[E]` and the masks
            `train_mask`, `val_mask` and `test_mask` `[N]`. Or a sequence of graphs with one label
            each. A missing label is -1 among classes and NaN among numbers.
        model: `residual`, `gcn`, `sage`, `gat`, `gatv2`, `gin`, `appnp`, `sgc`, `gcn2`, `pna`,
            `mlp` or `label_propagation`. By default a search tries many, and the validation set
            decides.
        task: `classify` or `regress`. By default it is the task that the data was loaded with.
        effort: How much work the search may spend: `quick`, `normal` or `thorough`.
        runs: How many times to train. Run `i` starts from the seed `seed + i`.
        folds: Cross-validates on this many folds instead of using the data's split. Each fold is
            the test set once, with the next fold as the validation set.
        seed: Seeds the weights, the dropout and any split that has to be drawn.
        device: Where to train, such as `cpu` or `cuda:1`.
        epochs: The most epochs of a run.
        patience: A run stops after this many epochs without a gain on the validation set.
        hidden: The width of the hidden layers.
        layers: The number of layers, or of propagation steps for `appnp` and `sgc`.
        conv: The residual model's convolution: `sage`, `gcn`, `gat` or `gine`.
        norm: Its normalization: `batch`, `layer` or `none`. With `conv` or `norm` and no `model`,
            the search tries only residual models.
        dropout: The probability of dropping a hidden value.
        lr: Adam's learning rate.
        weight_decay: Adam's weight decay.
        batch_size: Graphs per step, for a collection. For one graph it is nodes per step, and
            turns on training on sampled neighbourhoods. Evaluation stays exact.
        fanout: For each hop of a sample, how many neighbours to draw for a node; -1 takes all.
        weighted: Multiplies each message by its edge's `edge_weight`.
        structure: `True` adds node features that are computed from the edges, and `False` forbids
            them. By default data without features gets them, and a search takes them if they
            clearly help.
        distributed: Trains together with the other processes that torchrun started, or with those
            of the default process group. They share each batch, or else each holds a part of the
            graph. All must make the same call, and all get the same result.
        resume: A file that gets the state of training as it goes. If it exists, training goes on
            from it, to the result that it would have reached without the break.
        progress: Shows a progress bar on stderr.

    Returns:
        A `Result` with the scores, a prediction for every node or graph, and the classifier.

    Raises:
        TrainingError: The data or a setting is wrong. That includes data with no labels, or with
            too few to fill a training, a validation and a test set.
        TrainingInterrupted: Ctrl-C was pressed. It carries the result so far.

    Example:
        >>> from gnnreduce.datasets import block_model
        >>> result = train(block_model(400), "sage", epochs=30)
        >>> result.test_accuracy > 0.8, list(result.predictions.columns)
        (True, ['id', 'prediction', 'confidence', 'label', 'split', 'p_0', 'p_1', 'p_2', 'p_3'])
    """
    runs, folds, seed = map(as_builtin, (runs, folds, seed))
    check_integer("runs", runs, 1)
    check_integer("seed", seed, 0, 2**62)
    check_choice("effort", effort, EFFORTS)
    place = find_device(device)
    examples = Examples(data, task)
    if distributed and examples.collection:
        raise TrainingError("distributed training takes one graph, not a collection")
    structure = None if structure is None else bool(structure)
    overrides = {
        "epochs": epochs,
        "patience": patience,
        "hidden": hidden,
        "layers": layers,
        "conv": conv,
        "norm": norm,
        "dropout": dropout,
        "lr": lr,
        "weight_decay": weight_decay,
        "batch_size": batch_size,
        "fanout": fanout,
        "weighted": bool(weighted),
    }
    overrides = {name: as_builtin(value) for name, value in overrides.items()}
    # Wrong settings are found before any process waits for another.
    first = model if model is not None else "gcn" if conv is norm is None else "residual"
    choose_settings(first, examples.collection, False, examples.task, overrides)
    splits = splits_for(data, examples, folds, seed)
    balanced = examples.task == "classify" and bool(rare_classes(examples.y[splits[0] == 0]))

    request = TrainingRequest(
        examples, model, structure, effort, overrides, False, int((splits[0] == 0).sum())
    )

    with team_on(place, distributed) as team:
        file = None if resume is None else StateFile(resume, team)
        began = {"calibrated": True, "balanced": balanced}
        if file is not None and file.state is not None:  # It goes on as it began.
            began = file.state["identity"]
            if model is None:
                structure = began.get("structure") if structure is None else structure
                request = request._replace(model=began["model"], structure=structure)
        request = request._replace(overrides={**overrides, "balanced": began["balanced"]})
        if began.get("uses edge features", True):
            found = has_edge_features(examples, request.weights_are_features)
            request = request._replace(has_edge_features=found)
        candidates = plan_for(request)
        if file is not None:
            options = {"seed": seed, "runs": runs, "folds": folds, "splits": torch.stack(splits)}
            candidates = file.claim(request, candidates, options)
        field = field_for(request, candidates, team)
        notes = _logged(on_the_data(field, splits))
        tasks = [_task(request, split, began["calibrated"]) for split in splits]
        gpus = [team.device] if team.device.type == "cuda" else []
        with torch.random.fork_rng(gpus), torch.enable_grad():
            trainer = Trainer(field, splits, tasks, seed, averages=began["calibrated"])
            last_notes = [] if file is None else _logged(trainer.resume(file))
            jobs = runs * len(splits)
            merits = _run(trainer, jobs, progress and team.rank == 0)
            result = result_of(trainer, merits or mean_baselines(trainer, quick=True))
    result = replace(result, notes=[*notes, *_logged(result.notes), *last_notes])
    if merits is None:
        result.notes.append(f"interrupted after {len(trainer.finished)} of {jobs} runs")
        raise TrainingInterrupted(result)
    return result


def _task(request: TrainingRequest, split: Tensor, calibrated: bool) -> Task:
    examples = request.examples
    trained_on = examples.y[split == 0]
    if examples.task == "regress":
        return Regression.fit(trained_on)
    # The papers of the other models keep the epoch with the best accuracy.
    by_loss = request.model in (None, "residual")
    balanced = request.overrides["balanced"]
    return Classification.fit(trained_on, examples.class_names, balanced, calibrated, by_loss)


def _run(trainer: Trainer, jobs: int, progress: bool) -> dict[str, float] | None:
    """Trains, and gives the baselines' merits. None if it was interrupted, with a model to show."""
    try:
        for job in range(len(trainer.finished), jobs):
            trainer.run_next(f"run {job + 1}/{jobs}" if progress else None)
        return mean_baselines(trainer, quick=False)
    except KeyboardInterrupt as stop:
        if trainer.best is None or not trainer.feed.team.outlasts(stop):
            raise
        return None


def _logged(notes: list[str]) -> list[str]:
    for note in notes:
        logging.getLogger("gnnreduce").warning(note)
    return notes
