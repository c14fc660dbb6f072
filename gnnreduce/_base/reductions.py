"""The table of reductions."""

from __future__ import annotations

REDUCTIONS = ("sum", "mean", "mul", "min", "max", "var", "logsumexp")
EXTREMES = ("min", "max")
STATISTICS = ("var", "logsumexp")
