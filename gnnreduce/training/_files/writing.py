"""Writes a file whole or not at all, and a stream of this process through its own descriptor."""

import io
import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO

_MOST_LINKS = 40  # As in Linux.


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Gives a buffer, whose content goes to `path` at the end.

    Given the file itself, torch would hide a full disk behind an error of its own, and a zip
    archive would seek in a stream that only appends.
    """
    buffer = io.BytesIO()
    yield buffer
    given = Path(path).expanduser()
    try:
        if (descriptor := own_descriptor(given)) is not None:
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            with open(descriptor, "wb", closefd=False) as file:
                file.write(buffer.getbuffer())
        elif given.exists() and not given.is_file():  # A pipe or a device must not be replaced.
            given.write_bytes(buffer.getbuffer())
        else:
            _replace(given.resolve(), buffer.getbuffer())
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error


def _replace(destination: Path, content: memoryview) -> None:
    scratch = destination.with_name(f".gnnreduce-{secrets.token_hex(8)}.tmp")
    try:
        with scratch.open("xb") as file:
            if destination.exists():
                shutil.copymode(destination, scratch)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(destination)
    finally:
        scratch.unlink(missing_ok=True)


def own_descriptor(path: str | os.PathLike[str]) -> int | None:
    """The descriptor that a path names, as `/dev/stdout` does, or stdout's or stderr's own file.

    To open such a path anew would truncate a file that the shell opened with `>>`.
    """
    link = given = Path(path).expanduser()
    for _ in range(_MOST_LINKS):
        place = os.path.join(os.path.realpath(link.parent), link.name)
        if found := re.fullmatch(rf"(?:/dev|/proc/{os.getpid()}(?:/task/\d+)?)/fd/(\d+)", place):
            return int(found[1])
        if not link.is_symlink():
            break
        link = link.parent / link.readlink()
    for descriptor in 1, 2:
        with suppress(OSError):
            if os.path.samestat(given.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def beside(path: str | os.PathLike[str], mark: str) -> Path | None:
    """A free name such as `model.MARK.pt`, or None if writing to `path` would replace nothing."""
    given = Path(path).expanduser()
    if own_descriptor(given) is not None or not given.is_file() or not given.stat().st_size:
        return None
    marks = (mark if number == 1 else f"{mark}-{number}" for number in count(1))
    names = (given.with_name(f"{given.stem}.{each}{given.suffix}") for each in marks)
    return next(name for name in names if not os.path.lexists(name))
