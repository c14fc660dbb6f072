"""The table of reductions, with each one's formula for where there is no kernel."""

from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor


class Folding(Protocol):
    """Rows of messages, as the composed backend and the standard forms hold them."""

    def fold(self, terms: Tensor, how: str) -> Tensor:
        """Each row's `sum`, `mean`, `prod`, `min` or `max`. The last two have no gradient."""

    def spread(self, values: Tensor) -> Tensor:
        """Each row's value, at each of its messages."""


class Reduction(NamedTuple):
    """A statistic has a `finish`: its formula and its kernel give two numbers, for that to join."""

    public_names: tuple[str, ...]
    formula: Callable[[Folding, Tensor], Any]
    finish: Callable[[Tensor, Tensor], Tensor] | None = None
    empty: float = 0  # an empty row's value, or the first of its two
    state_numbers: int = 1  # in its reducer, an arg aside


def _moments(rows: Folding, messages: Tensor) -> tuple[Tensor, Tensor]:
    mean = rows.fold(messages, "mean")
    deviations = messages - rows.spread(mean)
    return mean, rows.fold(deviations * deviations, "mean")


def _peak_and_total(rows: Folding, messages: Tensor) -> tuple[Tensor, Tensor]:
    peak = rows.fold(messages, "max")
    own = rows.spread(peak)
    # Equal infinities are no gap apart.
    gaps = torch.where((messages == own) & (own.abs() == inf), own.new_zeros(()), messages - own)
    return peak, rows.fold(gaps.exp(), "sum")


def _logsumexp(peak: Tensor, total: Tensor) -> Tensor:
    is_empty = total == 0
    return (total.masked_fill(is_empty, 1).log() + peak).masked_fill(is_empty, 0)


# In the order of `Reduce` in csrc/reducers.h.
REDUCTIONS = {
    "sum": Reduction(("sum", "add"), lambda rows, terms: rows.fold(terms, "sum")),
    "mean": Reduction(("mean",), lambda rows, terms: rows.fold(terms, "mean")),
    "mul": Reduction(("mul", "prod"), lambda rows, terms: rows.fold(terms, "prod"), None, 1, 2),
    "min": Reduction(("min", "amin"), lambda rows, terms: rows.fold(terms, "min")),
    "max": Reduction(("max", "amax"), lambda rows, terms: rows.fold(terms, "max")),
    "var": Reduction((), _moments, lambda mean, variance: variance, 0, 3),
    "logsumexp": Reduction((), _peak_and_total, _logsumexp, -inf, 2),
}
EXTREMES = ("min", "max")  # These can also tell which message won.
STATISTICS = tuple(name for name, reduction in REDUCTIONS.items() if reduction.finish)
BY_PUBLIC_NAME = {public: name for name, row in REDUCTIONS.items() for public in row.public_names}
