"""Tells labels that measure something from labels that name a class."""

import numpy as np

from gnnreduce.datasets._request import Request

MAX_CLASSES = 10_000
# So few integers are classes, unless nearly every example has its own.
_FEW = 20


def is_measure(values: np.ndarray) -> bool:
    """Whether finite numbers are fractions, or integers that seldom repeat.

    >>> is_measure(np.array([0.5, 2])), is_measure(np.arange(600) % 60), is_measure(np.arange(60))
    (True, False, True)
    """
    distinct, repeats = np.unique(values, return_counts=True)
    if (distinct % 1).any() or len(distinct) > MAX_CLASSES:
        return True
    # Classes are mostly numbered without gaps, from 0 or 1, with -1 for none.
    is_numbered = len(distinct) and distinct[0] >= -1 and distinct[-1] <= len(distinct)
    if len(distinct) <= _FEW:
        return not is_numbered and len(distinct) > max(5, 0.75 * len(values))
    if is_numbered:
        return len(values) < 3 * len(distinct)
    # Counts repeat where they are small, and have a tail of values that occur once or twice.
    return len(values) < 10 * len(distinct) or bool((repeats <= 2).mean() > 0.15)


def wants_regression(values: np.ndarray, what: str, request: Request) -> bool:
    """Decides for labels that are numbers, NaN where there is none, and notes what it guessed."""
    if task := request.known_task():
        return task == "regress"
    values = values[np.isfinite(values)]
    if is_measure(values):
        kind = "fractions" if (values % 1).any() else "integers that seldom repeat"
        request.notes.append(
            f"{what} holds {kind}, so the task is regression; if they are classes, pass "
            "--task classify"
        )
        return True
    if (count := len(np.unique(values))) > _FEW:
        request.notes.append(
            f"took the {count:,} integers in {what} as classes; if they measure something, pass "
            "--task regress"
        )
    return False


def as_targets(values: np.ndarray) -> np.ndarray:
    """The labels of a regression: in float32 if that keeps all their digits, else in float64.

    A label that is too large for float32, in which a model computes, becomes infinite.

    >>> as_targets(np.array([0.1, 25])).dtype, as_targets(np.array([1_700_000_100])).dtype
    (dtype('float32'), dtype('float64'))
    """
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    rounded = np.isfinite(narrow) & (narrow != values)
    # 0.1 is rounded in any float, but is still written as 0.1. A whole number must be exact.
    written, kept = values[rounded], narrow[rounded]
    if (np.abs(written) < 2**24).all() and (kept.astype(str).astype(float) == written).all():
        return narrow
    return np.where(np.isinf(narrow), narrow, values.astype(np.float64))


def task_of(y: np.ndarray | None) -> str | None:
    return None if y is None else "regress" if y.dtype.kind == "f" else "classify"


def strata(y: np.ndarray) -> np.ndarray:
    """The groups within which a split is drawn: the classes, or all labelled; -1 for the rest."""
    return np.where(np.isnan(y), -1, 0) if task_of(y) == "regress" else y
