"""Turns on the acceleration of a whole script, and reports on it at exit."""

import atexit
import sys

from gnnreduce._fusion.recording.notes import NOTEBOOK, Notebook, Place
from gnnreduce.compat._scripts.batches import slice_batches
from gnnreduce.compat._scripts.models import accelerate_models

_NOTHING = "nothing was recorded; the layers that have kernels of their own are not listed"


class _DistinctPlaces(list[Place]):
    """Holds each outcome of a line once, with its largest size, so a long run does not fill it."""

    def __init__(self, by_reason: bool) -> None:
        self.positions: dict[Place, int] = {}
        self.by_reason = by_reason

    def append(self, place: Place) -> None:
        key = place._replace(bytes=0, reason=place.reason * self.by_reason)
        at = self.positions.setdefault(key, len(self))
        if at == len(self) or place.bytes > self[at].bytes:
            self[at : at + 1] = [place]


def accelerate_script(report: bool) -> None:
    """From now on every model is accelerated, and PyG's `DataLoader` slices where it can."""
    outcomes: dict[str, None] = {}  # A set that keeps its order.
    accelerate_models(outcomes.setdefault)
    slice_batches(outcomes.setdefault)
    if report:
        # Why a place is too small names its edges, which change from batch to batch.
        notebook = Notebook(_DistinctPlaces(by_reason=True), _DistinctPlaces(by_reason=False))
        NOTEBOOK.set(notebook)
        atexit.register(_print_report, outcomes, notebook)


def _print_report(outcomes: dict[str, None], notebook: Notebook) -> None:
    places = [*map(str, notebook.places or notebook.too_small)] or [_NOTHING]
    print("gnnreduce report", *outcomes, *places, sep="\n  ", file=sys.stderr)
