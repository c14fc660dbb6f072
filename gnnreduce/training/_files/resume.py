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
from gnnreduce.training._files.earlier_states import from_version_1, from_version_2
from gnnreduce.training._files.saved import read_saved
from gnnreduce.training._files.writing import write_atomically
from gnnreduce.training._plan import Candidate, TrainingRequest
from gnnreduce.training._settings import Settings, TrainingError, choose_settings

KIND = "training state"
VERSION = 3
# The settings that differ between candidates, unless the user gives them.
_OPEN_IN_A_SEARCH = (
    *("hidden", "layers", "conv", "norm", "dropout"),
    *("lr", "weight_decay", "epochs", "patience"),
)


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
        if state["version"] < 3:
            state["identity"].update({"calibrated": False, "uses edge features": False})
        return from_version_1(state) if state["version"] == 1 else state

    def claim(
        self, request: TrainingRequest, planned: list[Candidate], options: dict[str, Any]
    ) -> list[Candidate]:
        """Checks that the file is this training's, and gives the candidates that it began with.

        `options` is whatever decides the result, besides the request.
        """
        examples, overrides, state = request.examples, request.overrides, self.state
        settings = planned[0].settings
        if request.model is None:  # The user's settings, as they would apply to a gcn.
            common = {**overrides, "conv": None, "norm": None}
            words = examples.is_bag_of_words
            settings = choose_settings("gcn", examples.collection, words, examples.task, common)
        is_open = request.model is None and not request.needs_structure
        uses_weights = settings.weighted or (
            request.has_edge_features and request.weights_are_features
        )
        is_float64 = examples.y.dtype == torch.float64
        given = {
            **asdict(settings),
            "model": request.model,
            "structure": request.structure if is_open else request.needs_structure,
            **options,
            "edges": examples.edge_index,
            "features": examples.x,
            "labels": examples.y.float() if is_float64 else examples.y,
            "edge weights": examples.edge_weight if uses_weights else None,
            "calibrated": state is None or state["identity"]["calibrated"],
            "uses edge features": request.has_edge_features,
        }
        if request.has_edge_features:
            given.update({"edge features": examples.edge_attr, "edge types": examples.edge_type})
        if given["calibrated"]:  # A run that began before version 3 has none of these.
            given["digits of the labels"] = examples.y if is_float64 else None
        if given["calibrated"] and request.model is None:
            given["effort"] = request.effort
            given.update({name: overrides[name] for name in _OPEN_IN_A_SEARCH})
        # Only the first process compares them, so the others are spared reading the data.
        self._by_first(lambda: self._compare(given))
        if state is None:
            return planned
        if state["version"] < 3:
            self.state = state = from_version_2(state, request, planned)
        return [Candidate(Settings(**each), *inputs) for each, *inputs in state["candidates"]]

    def _compare(self, given: dict[str, Any]) -> None:
        self.identity = {name: _checksum(value) for name, value in given.items()}
        for name, ours in self.identity.items():
            if self.state is not None and (was := self.state["identity"].get(name)) != ours:
                cause = f"{name} = {was!r}, not {ours!r}"
                if was is None:
                    cause = f"no --{name.replace('_', '-')}"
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


def _checksum(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    if (crc := stored_checksum(value)) is None:
        crc = 0
        for part in (value.indices(), value.values()) if value.is_sparse else (value,):
            if part.numel():
                crc = zlib.crc32(part.contiguous().view(torch.uint8).numpy().data, crc)
    return {"shape": list(value.shape), "crc32": crc}
