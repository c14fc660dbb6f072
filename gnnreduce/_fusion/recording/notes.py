"""What a report is told about each place in the user's code, while one is being made."""

import os
import re
import sys
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import torch

from gnnreduce._fusion.graph.values import Value

Line = tuple[str, int]
# No place in these is the user's.
_LIBRARIES = tuple(
    f"{folder}{os.sep}" for folder in (Path(__file__).parents[2], Path(torch.__file__).parent)
)
_HELPERS = re.compile(
    r"torch_geometric.(utils|experimental|nn.(dense|aggr|conv.message_passing))"
    r"|_(propagate|edge_updater)_\w+\.py|^<(eval_with_key|frozen)|contextlib\.py"
)
_KEPT = "this value may be used again, and costs less to keep than to compute twice"


class Place(NamedTuple):
    """A line of the user's code, and what became of the edge values there.

    Attributes:
        fused: Whether the line ends a fused program. If not, torch ran it, and `reason` says why.
        bytes: How much was materialized there with a row for each edge. A fused line has some
            where a value is used again later, or is returned.
    """

    file: str
    line: int
    fused: bool
    reason: str = ""
    bytes: int = 0

    def __str__(self) -> str:
        size = f"{self.bytes / 1e6:,.1f} MB" if self.bytes >= 10**5 else f"{self.bytes:,} bytes"
        words = "fused" if self.fused else "not fused"
        words += f", {size} materialized" * bool(self.bytes)
        return f"{self.file}:{self.line}: {words}" + f": {self.reason}" * bool(self.reason)


@dataclass
class Notebook:
    places: list[Place] = field(default_factory=list)
    too_small: list[Place] = field(default_factory=list)  # listed only if nothing else is
    # Where the code that is running was written, outermost first, if that is not on the stack.
    frames: list[Line] = field(default_factory=list)


NOTEBOOK: ContextVar[Notebook | None] = ContextVar("fusion's notebook", default=None)


def current_line() -> Line | None:
    """The innermost line of the user's that is running, if a report is being made."""
    notebook = NOTEBOOK.get()
    if notebook is None:
        return None
    frames = notebook.frames[::-1]
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        frames.append((frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    own = (f for f in frames if not f[0].startswith(_LIBRARIES) and not _HELPERS.search(f[0]))
    return next(own, frames[-1])


def note(fused: bool, reason: str = "", size: int = 0, line: Line | None = None) -> None:
    if (notebook := NOTEBOOK.get()) is not None and (line := line or current_line()):
        notebook.places.append(Place(*line, fused, reason, size))


class Materializing:
    """Notes what some programs have done, as each of their results comes in.

    With a `reason`, the targets are about to go to torch. Without, the model is returning them.
    """

    def __init__(self, targets: Iterable[Value], reason: str, edge_counts: set[int]) -> None:
        self.targets, self.reason, self.edge_counts = set(targets), reason, edge_counts
        self.unfused = 0

    def note(self, value: Value, is_fused_reduction: bool) -> None:
        is_on_edges = value.rows in self.edge_counts and value.tensor.shape[:1] == (value.rows,)
        size = value.tensor.nbytes * is_on_edges
        if value in self.targets and self.reason and size:
            self.unfused += size
        elif is_fused_reduction:
            note(True, "", size, value.place)
        elif size:
            is_returned = value in self.targets
            reason = "the model returns or keeps this value" if is_returned else _KEPT
            note(True, reason, size, value.place)

    def finish(self) -> None:
        if self.unfused:
            note(False, self.reason, self.unfused)


def note_too_small(edges: int, size: int) -> None:
    if (notebook := NOTEBOOK.get()) is not None and (line := current_line()):
        reason = f"{edges:,} edges of this width are too few for fusion to pay"
        notebook.too_small.append(Place(*line, False, reason, size))
