"""Checks `y`, and tells classes from numbers."""

from typing import Any

import torch
from torch import Tensor

from gnnreduce.datasets._tables.tasks import MAX_CLASSES
from gnnreduce.training._settings import TrainingError

TASKS = ("classify", "regress")
_FEW_VALUES = 20


def task_of(data: Any, y: Tensor | None, asked: str | None) -> str:
    """The task that `train` was asked for, if the labels allow it, or else the labels' own."""
    if asked is not None and asked not in TASKS:
        raise TrainingError(f"task must be 'classify', 'regress' or None, got {asked!r}")
    if y is None:
        return asked or "classify"
    if not y.is_floating_point():
        if asked == "regress":
            raise TrainingError(
                "task='regress' needs a float y, as an integer y is always classes; load the data "
                "with task='regress', or give y.float() with NaN for no label"
            )
        return "classify"
    if was_read_as_numbers(data, y):
        if asked == "classify":
            raise TrainingError("the labels were read as numbers; load with task='classify'")
        return "regress"
    if asked is not None or getattr(data, "class_names", None):
        return asked or "classify"
    values = y[~y.isnan()]
    repeat = len(values.unique()) <= max(_FEW_VALUES, len(values) // 4)
    return "classify" if repeat and _are_class_numbers(values) else "regress"


def was_read_as_numbers(data: Any, y: Tensor | None) -> bool:
    """A user may also have put a float `y` into a graph that was read without labels."""
    is_float = y is not None and y.is_floating_point()
    return is_float and (getattr(data, "encoding", None) or {}).get("task") == "regress"


def _are_class_numbers(values: Tensor) -> bool:
    return bool(((values == values.floor()) & (values < MAX_CLASSES)).all())


def class_numbers(y: Tensor | None, count: int, noun: str) -> Tensor:
    """With -1 for no label."""
    if y is None:
        return torch.full((count,), -1)
    y = y.flatten().double().nan_to_num(-1)
    if len(y) != count or not _are_class_numbers(y):
        raise TrainingError(
            f"y must hold one class number below {MAX_CLASSES:,} per {noun}, or -1 for no label; "
            "for other numbers, give task='regress'"
        )
    return y.long().clamp(min=-1)


def numbers(y: Tensor | None, count: int, noun: str) -> Tensor:
    """With NaN for no label."""
    if y is None or not y.is_floating_point():
        return torch.full((count,), torch.nan)
    y = y.flatten() if y.dtype == torch.float64 else y.flatten().float()
    if len(y) != count or y.float().isinf().any():
        raise TrainingError(
            f"y must hold one finite number per {noun}, within float32, or NaN for no label"
        )
    return y
