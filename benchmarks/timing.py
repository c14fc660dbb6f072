"""Interleaved timing, and the check that the contestants agree."""

from __future__ import annotations

import gc
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

Call = Callable[[], Any]

# A sample repeats a short call for this long, which evens out the clock and the thread pool.
_SAMPLE_SECONDS = 0.02
# A contest of calls that are all shorter than this is noisy and cheap, so it gets more rounds.
_SHORT_SECONDS = 0.2


class Timing(NamedTuple):
    """The median of the samples, and their interquartile range as a share of it."""

    ms: float
    spread: float


def summary(seconds: list[float]) -> Timing:
    low, median, high = statistics.quantiles(seconds, n=4, method="inclusive")
    return Timing(median * 1e3, (high - low) / median)


def sample(call: Call, repeats: int) -> float:
    """Seconds for each call. A short one runs once more, first, to wake the threads."""
    if repeats > 1:
        call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def interleave(calls: Mapping[str, Call], rounds: int) -> dict[str, Timing]:
    """Times the calls in turn, `rounds` times over. One in another process has a `sample`."""
    once = {name: _once(call, 1) for name, call in calls.items()}
    repeats = {name: max(int(_SAMPLE_SECONDS / spent), 1) for name, spent in once.items()}
    if max(once.values()) < _SHORT_SECONDS:
        rounds *= 3
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    gc.collect()
    gc.disable()
    try:
        for _ in range(rounds):
            for name, call in calls.items():
                seconds[name].append(_once(call, repeats[name]))
    finally:
        gc.enable()
    return {name: summary(samples) for name, samples in seconds.items()}


def _once(call: Call, repeats: int) -> float:
    own = getattr(call, "sample", None)
    return own(repeats) if own else sample(call, repeats)


def disagreement(ours: Any, theirs: Any) -> float:
    """The largest difference between two results, relative to the largest value.

    One number in 100,000 may differ by more, as rounding puts a few on the other side of a kink.
    """
    if isinstance(ours, tuple):
        return max(disagreement(a, b) for a, b in zip(ours, theirs, strict=True))
    ours, theirs = ours.detach().float(), theirs.detach().float()
    if ours.shape != theirs.shape:
        return float("inf")
    gaps = (ours - theirs).abs_().flatten()
    if not gaps.isfinite().all():
        return float("inf")
    largest = gaps.topk(1 + len(gaps) // 100_000).values[-1]
    return (largest / ours.abs().max().clamp(min=1e-30)).item()
