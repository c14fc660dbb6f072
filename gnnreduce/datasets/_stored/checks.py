"""Tells whether a stored file holds what was written, without reading all of it at every load.

A file is read whole once, and then known by its fingerprint. No program can set the inode or the
time of the last change (ctime), so any copy, swap or write gives another fingerprint, and is read
whole again. A sample of the bytes covers file systems that do not keep those two.
"""

import hashlib
import json
import os
import secrets
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from gnnreduce.datasets._files import DatasetError, user_cache

VERSION = 1
_SAMPLES, _SAMPLE_BYTES = 16, 4096
# Linux takes a file's times from a clock that moves at least this often.
_TICK_NS = 11_000_000
_COARSE_TICK_NS = 2_000_000_000  # FAT's.


def fingerprint(file: BinaryIO) -> list[int]:
    status, sample = os.fstat(file.fileno()), 0
    last = max(status.st_size - _SAMPLE_BYTES, 0)
    for start in sorted({last * step // (_SAMPLES - 1) for step in range(_SAMPLES if last else 1)}):
        sample = zlib.crc32(os.pread(file.fileno(), _SAMPLE_BYTES, start), sample)
    return [status.st_ino, status.st_ctime_ns, status.st_mtime_ns, status.st_size, sample]


def lasting_fingerprint(file: BinaryIO) -> list[int] | None:
    """The fingerprint, unless a write could still come at the same ctime. It waits a short tick."""
    changed = os.fstat(file.fileno()).st_ctime_ns
    age = time.time_ns() - changed
    if changed % 1_000_000_000 == 0 and abs(age) < _COARSE_TICK_NS:
        return None
    if abs(age) < _TICK_NS:
        time.sleep((_TICK_NS - age) / 1e9)
    return fingerprint(file)


class Checker:
    """Checks the files of one folder.

    `store` puts the fingerprints in the manifest. Those of a copy go in the user's cache, as `load`
    never writes to the folder.
    """

    def __init__(self, folder: Path) -> None:
        self._key = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:32]
        self._known: dict[str, Any] = {}
        self._has_news = False
        # The cache only spares work, so whatever is wrong with it counts as an empty one.
        with suppress(OSError, RuntimeError, ValueError, KeyError, TypeError):
            record = json.loads(self._record.read_bytes())
            if record["version"] == VERSION:
                self._known = dict(record["files"])

    @property
    def _record(self) -> Path:
        return user_cache() / "checked" / f"{self._key}.json"

    def check(self, path: Path, file: BinaryIO, entry: dict[str, Any]) -> None:
        """`entry` is what the manifest says about the file."""
        found, expected = fingerprint(file), entry["crc32"]
        if found == entry.get("fingerprint") or [expected, found] == self._known.get(path.name):
            return
        before, checksum = lasting_fingerprint(file), 0
        while block := file.read(1 << 22):
            checksum = zlib.crc32(block, checksum)
        if checksum != expected:
            raise DatasetError(
                f"{path}: damaged, or from another graph (wrong checksum); store or copy it again"
            )
        self._known[path.name], self._has_news = [expected, before], True

    def remember(self) -> bool:
        """Spares the next load what this one has read. False if the cache cannot be written."""
        if not self._has_news:
            return True
        try:
            self._record.parent.mkdir(parents=True, exist_ok=True)
            scratch = self._record.with_suffix(f".{secrets.token_hex(8)}.tmp")
            try:
                scratch.write_text(json.dumps({"version": VERSION, "files": self._known}))
                scratch.replace(self._record)
            finally:
                scratch.unlink(missing_ok=True)
        except (OSError, RuntimeError):  # The second is for a user without a home.
            return False
        return True
