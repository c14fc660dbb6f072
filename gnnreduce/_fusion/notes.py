"""What a report is told about each place in the user's code, while one is being made."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import torch

TOO_SMALL = "there are too few edges for it to pay"
# No place in these is the user's.
_LIBRARIES = tuple(
    f"{folder}{os.sep}" for folder in (Path(__file__).parents[1], Path(torch.__file__).parent)
)
_HELPERS = re.compile(
    r"torch_geometric.(utils|experimental|nn.(dense|aggr))|_(propagate|edge_updater)_\w+\.py"
)


class Place(NamedTuple):
    """A line at which messages were reduced in a fused program, or else written out, and why."""

    file: str
    line: int
    fused: bool
    reason: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: " + (
            "fused" if self.fused else f"not fused: {self.reason}"
        )


@dataclass
class Notebook:
    places: list[Place] = field(default_factory=list)
    # Where the code that is running was written, outermost first, if that is not on the stack.
    frames: list[tuple[str, int]] | None = None
    method: tuple[str, int] | None = None


NOTEBOOK: ContextVar[Notebook | None] = ContextVar("fusion's notebook", default=None)


@contextmanager
def inside(method: Any) -> Iterator[None]:
    """What our own code does with a method's result is noted at that method's first line."""
    notebook, code = NOTEBOOK.get(), getattr(method, "__code__", None)
    if notebook is None or code is None:
        yield
        return
    before = notebook.method
    notebook.method = code.co_filename, code.co_firstlineno
    try:
        yield
    finally:
        notebook.method = before


def place() -> tuple[str, int] | None:
    notebook = NOTEBOOK.get()
    if notebook is None:
        return None
    frames = [] if notebook.frames is None else notebook.frames[::-1]
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if notebook.method is not None and frame.f_code.co_name == "fused":
            frames.append(notebook.method)
        frames.append((frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    own = (f for f in frames if not f[0].startswith(_LIBRARIES) and not _HELPERS.search(f[0]))
    return next(own, frames[-1])


def note_fused(where: tuple[str, int] | None) -> None:
    if where is not None and (notebook := NOTEBOOK.get()) is not None:
        notebook.places.append(Place(*where, True))


def note_unfused(reason: str, width: int | None = None) -> None:
    if (notebook := NOTEBOOK.get()) is not None and (where := place()) is not None:
        reason += "" if width is None else f"; {width} numbers an edge are written out"
        notebook.places.append(Place(*where, False, reason))


def note_too_small(method: Any) -> None:
    if (notebook := NOTEBOOK.get()) is not None and (code := getattr(method, "__code__", None)):
        notebook.places.append(Place(code.co_filename, code.co_firstlineno, False, TOO_SMALL))
