"""The training, validation and test sets."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from gnnreduce.datasets._splits import MASKS, fold_splits, stratified_split
from gnnreduce.datasets._tables.tasks import strata
from gnnreduce.training._feeds.examples import Examples
from gnnreduce.training._settings import TrainingError, check_integer


def splits_for(data: Any, examples: Examples, folds: int | None, seed: int) -> list[Tensor]:
    """For each split, 0, 1 or 2 for a training, validation or test example, else -1."""
    y, is_regression = examples.y.numpy(), examples.task == "regress"
    groups = strata(y)
    is_labelled = groups >= 0
    labelled = int(is_labelled.sum())
    if len(np.unique(y[is_labelled])) < 2:
        found = f"only one {'value' if is_regression else 'class'}" if labelled else "no labels"
        hints = [note for note in getattr(data, "notes", []) if "--label" in note]
        usual = "give a node table with --nodes and name its label column with --label"
        advice = "" if examples.collection else f"; {hints[0] if hints else usual}"
        raise TrainingError(f"the data has {found}{advice}")
    if folds is not None:
        check_integer("folds", folds, 3, labelled)
        splits = fold_splits(groups, folds, seed)
    elif not examples.collection and any(mask in data for mask in MASKS):
        splits = [_from_masks(data, is_labelled)]
    else:
        splits = [stratified_split(groups, seed)]
    for part, name in enumerate(MASKS):
        if not (splits[0] == part).any():
            raise TrainingError(
                f"the {('training', 'validation', 'test')[part]} set ({name}) has no labelled "
                f"example, of {labelled:,} in all; each of the three needs at least one"
            )
    return [torch.from_numpy(split) for split in splits]


def _from_masks(data: Data, is_labelled: np.ndarray) -> np.ndarray:
    split = np.full(len(is_labelled), -1)
    for part, name in enumerate(MASKS):
        mask = getattr(data, name, None)
        if not isinstance(mask, Tensor) or mask.dtype != torch.bool or mask.shape != split.shape:
            raise TrainingError(f"data.{name} must be a bool tensor with one entry per node")
        chosen = mask.cpu().numpy() & is_labelled
        if (split[chosen] >= 0).any():
            raise TrainingError(f"data.{name} shares nodes with another mask")
        split[chosen] = part
    return split


def parts_of(split: Tensor, device: torch.device) -> list[Tensor]:
    """The positions of the training, the validation and the test examples."""
    return [(split == part).nonzero()[:, 0].to(device) for part in range(3)]
