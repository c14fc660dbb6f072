"""The file from which training goes on after a crash. Only the first process touches it."""

import os
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gnnreduce.datasets._stored.reader import stored_checksum
from gnnreduce.training._feeds.whole import Feed
from gnnreduce.training._files.saved import read_saved
from gnnreduce.training._files.writing import write_atomically
from gnnreduce.training._settings import Settings, TrainingError

KIND = "training state"
VERSION = 1


class StateFile:
    def __init__(self, path: str | os.PathLike[str], feed: Feed, options: dict[str, Any]) -> None:
        """`options` is whatever decides the result, besides the feed's settings and data."""
        self.path, self.team = Path(path).expanduser(), feed.team
        examples = feed.examples
        weight = examples.edge_weight if feed.settings.weighted else None
        given = {
            **options,
            **asdict(feed.settings),
            "edges": examples.edge_index,
            "features": examples.x,
            "labels": examples.y,
            "edge weights": weight,
        }
        # Only the first process compares them, so the others are spared reading the data.
        self.identity = {} if self.team.rank else {k: _checksum(v) for k, v in given.items()}

    def read(self) -> dict[str, Any] | None:
        """What was last written, for every process, or None if there is no file yet."""
        found: Any = None
        if self.team.rank == 0 and self.path.exists():
            try:
                found = read_saved(self.path, KIND, VERSION)
                self._check_identity(found.get("identity", {}))
            except TrainingError as error:
                found = error
        found = self.team.from_first(found)
        if isinstance(found, TrainingError):
            raise found
        return found

    def _check_identity(self, theirs: dict[str, Any]) -> None:
        # A file from before a setting existed was trained with what is now its default.
        theirs = {**asdict(Settings("gcn")), **theirs}
        for name, ours in self.identity.items():
            if (was := theirs.get(name)) != ours:
                is_data = isinstance(ours, dict) or isinstance(was, dict)
                cause = f"other {name}" if is_data else f"{name} = {was!r}, not {ours!r}"
                raise TrainingError(
                    f"{self.path} is from training with {cause}; repeat that command, or name a "
                    "new file with --resume"
                )

    def write(self, state: dict[str, Any]) -> None:
        if self.team.rank == 0:
            head = {"format": f"gnnreduce {KIND}", "version": VERSION, "identity": self.identity}
            with write_atomically(self.path) as file:
                torch.save({**head, **state}, file)


def _checksum(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    if (crc := stored_checksum(value)) is None:
        crc = 0
        for part in (value.indices(), value.values()) if value.is_sparse else (value,):
            if part.numel():
                crc = zlib.crc32(part.contiguous().view(torch.uint8).numpy().data, crc)
    return {"shape": list(value.shape), "crc32": crc}
