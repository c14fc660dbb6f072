"""The file from which training goes on after a crash. Only the first process touches it."""

import os
import zlib
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gnnreduce.datasets._stored.reader import stored_checksum
from gnnreduce.training._distributed.team import Team
from gnnreduce.training._feeds.whole import Feed
from gnnreduce.training._files.saved import read_saved
from gnnreduce.training._files.writing import write_atomically
from gnnreduce.training._settings import Settings, TrainingError
from gnnreduce.training._tasks.scores import with_later_scores

KIND = "training state"
VERSION = 2


class StateFile:
    """Every process gets the `state` that was last written, or None if there is no file yet."""

    def __init__(self, path: str | os.PathLike[str], team: Team) -> None:
        self.path, self.team = Path(path).expanduser(), team
        self.identity: dict[str, Any] = {}
        self.state: dict[str, Any] | None = self._by_first(self._read)

    def _by_first(self, work: Callable[[], Any]) -> Any:
        """What the first process gets from the work, be it a value or an error."""
        try:
            found = work() if self.team.rank == 0 else None
        except TrainingError as error:
            found = error
        found = self.team.from_first(found)
        if isinstance(found, TrainingError):
            raise found
        return found

    def _read(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        state = read_saved(self.path, KIND, VERSION)
        # A file from before a setting existed was trained with what is now its default.
        state["identity"] = {**asdict(Settings("gcn")), **state.get("identity", {})}
        return _from_version_1(state) if state["version"] == 1 else state

    def claim(self, feed: Feed, options: dict[str, Any]) -> None:
        """`options` is whatever decides the result, besides the feed's settings and data."""
        examples = feed.examples
        given = {
            **asdict(feed.settings),
            **options,
            "edges": examples.edge_index,
            "features": examples.x,
            "labels": examples.y,
            "edge weights": examples.edge_weight if feed.settings.weighted else None,
        }
        # Only the first process compares them, so the others are spared reading the data.
        self._by_first(lambda: self._compare(given))

    def _compare(self, given: dict[str, Any]) -> None:
        self.identity = {name: _checksum(value) for name, value in given.items()}
        for name, ours in self.identity.items():
            if self.state is not None and (was := self.state["identity"].get(name)) != ours:
                cause = f"no --{name}" if was is None else f"{name} = {was!r}, not {ours!r}"
                if isinstance(ours, dict) or isinstance(was, dict):
                    cause = f"other {name}"
                raise TrainingError(
                    f"{self.path} is from training with {cause}; repeat that command, or name a "
                    "new file with --resume"
                )

    def write(self, state: dict[str, Any]) -> None:
        if self.team.rank == 0:
            head = {"format": f"gnnreduce {KIND}", "version": VERSION, "identity": self.identity}
            with write_atomically(self.path) as file:
                torch.save({**head, **state}, file)


def _from_version_1(state: dict[str, Any]) -> dict[str, Any]:
    """It had one candidate, which every split that was begun has therefore chosen."""
    splits = state["identity"]["folds"] or 1
    return {
        **state,
        "finished": [with_later_scores(run) for run in state["finished"]],
        "choices": [(0, None, {})] * min(len(state["finished"]), splits),
        "spares": {},
        "finalists": [0],
        "fits": {0: {name: state[name] for name in ("history", "weights", "optimizer", "random")}},
    }


def _checksum(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    if (crc := stored_checksum(value)) is None:
        crc = 0
        for part in (value.indices(), value.values()) if value.is_sparse else (value,):
            if part.numel():
                crc = zlib.crc32(part.contiguous().view(torch.uint8).numpy().data, crc)
    return {"shape": list(value.shape), "crc32": crc}
