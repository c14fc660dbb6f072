"""Hidden folders in which something is written before it gets its name."""

import fcntl
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A new folder in `parent`, which is removed afterwards unless it was renamed.

    A process that is killed leaves its folder behind, but not its lock on it. So folders that
    nobody has locked are removed first.
    """
    for old in parent.glob(f".gnnreduce-{'[0-9a-f]' * 16}.tmp"):
        # An empty one may be so new that its lock is still to come.
        with suppress(OSError), _locked(old):
            if any(old.iterdir()):
                shutil.rmtree(old)
    folder = parent / f".gnnreduce-{secrets.token_hex(8)}.tmp"
    folder.mkdir()
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        # Where folders cannot be locked, as on NFS, none is taken for abandoned either.
        with suppress(OSError):
            stack.enter_context(_locked(folder, wait=True))
        yield folder


@contextmanager
def _locked(folder: Path, wait: bool = False) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)
