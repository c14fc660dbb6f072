"""What a command says: its notes, and its one line on a failure."""

import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

INTERRUPTED = 130


class Notes(logging.Handler):
    """Holds the library's notes back, so that an error is the only line on stderr."""

    def __init__(self) -> None:
        super().__init__()
        self.held: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.held.append(record.getMessage())

    def lines(self) -> str:
        held, self.held = self.held, []
        return "".join(f"{'note':<16}{note}\n" for note in held)


@contextmanager
def held_notes() -> Iterator[Notes]:
    logger, notes = logging.getLogger("gnnreduce"), Notes()
    logger.addHandler(notes)
    try:
        yield notes
    finally:
        logger.removeHandler(notes)


def configure_stdout(**options: Any) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(**options)


def drop_stdout() -> None:
    """Python would try to write the rest again at exit, and report that too."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def fail(message: object, status: int = 1) -> int:
    print("gnnreduce: error:", " ".join(str(message).splitlines()), file=sys.stderr)
    return status
