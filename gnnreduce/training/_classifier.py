"""A trained model, with all that it needs to classify later data."""

import copy
import json
import logging
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from gnnreduce.training._devices import find_device
from gnnreduce.training._distributed.team import Team
from gnnreduce.training._feeds.examples import Examples
from gnnreduce.training._feeds.large import feed_for
from gnnreduce.training._files.saved import read_saved
from gnnreduce.training._files.writing import write_atomically
from gnnreduce.training._networks import build
from gnnreduce.training._settings import Settings, TrainingError
from gnnreduce.training._structure import Structure

KIND = "checkpoint"
VERSION = 1


@dataclass(frozen=True)
class Classifier:
    """Comes from `train(...).classifier` or `Classifier.load`.

    Load data for it with `load(..., encoding=classifier.encoding, directed=classifier.directed)`.
    """

    class_names: list[str]
    encoding: dict[str, Any] | None = field(repr=False)
    directed: bool
    _settings: Settings
    _model: nn.Module = field(repr=False)
    _collection: bool = field(repr=False)
    # How many of the model's inputs are the data's own; the rest come from the structure.
    _features: int = field(repr=False)
    _structure: Structure | None = field(repr=False)

    @property
    def settings(self) -> dict[str, Any]:
        """The model's name and the settings that it was trained with."""
        return asdict(self._settings)

    @property
    def _width(self) -> int:
        name = "encoder.input.weight" if self._collection else "input.weight"
        return len(self._model.get_parameter(name))

    def predict(
        self, data: Data | Sequence[Data], *, device: str | torch.device = "cpu"
    ) -> pd.DataFrame:
        """One row per node or graph: its id, prediction, confidence and known label, if any.

        A stored graph, or any graph after sampled training, is evaluated layer by layer.
        """
        place = find_device(device)
        examples = Examples(data)
        self._check_fits(examples)
        extra = None
        if self._structure is not None:
            notes: list[str] = []
            extra = self._structure.carry_over(examples.ids, examples.edge_index, notes).features()
            for note in notes:
                logging.getLogger("gnnreduce").warning(note)
        elif self._width > self._features:
            extra = examples.degree_features()
        x = examples.with_features(extra)
        feed = feed_for(examples, x, self._settings, Team(place), layerwise=examples.is_stored)
        model = self._model if place.type == "cpu" else copy.deepcopy(self._model).to(place)
        scores = feed.evaluate(model, torch.arange(len(examples.y), device=place))[0]
        return to_frame(examples, *scores.softmax(dim=1).cpu().max(dim=1), self.class_names)

    def _check_fits(self, examples: Examples) -> None:
        if examples.collection != self._collection:
            kinds = ("the nodes of one graph", "the graphs of a collection")
            raise TrainingError(
                f"the model classifies {kinds[self._collection]}, not {kinds[examples.collection]}"
            )
        ours, theirs = self.encoding, examples.encoding
        if ours and theirs and ours["columns"] != theirs["columns"]:
            raise TrainingError(
                "the data's columns are not encoded as in training; "
                "load it with encoding=classifier.encoding"
            )
        if examples.features != self._features:
            raise TrainingError(
                f"the model was trained on {self._features:,} features, "
                f"but the data has {examples.features:,}"
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a checkpoint. A file that is already there is replaced whole or not at all."""
        content: dict[str, Any] = {
            "format": f"gnnreduce {KIND}",
            "version": VERSION,
            "task": "graphs" if self._collection else "nodes",
            "settings": self.settings,
            "class_names": self.class_names,
            "encoding": self.encoding,
            "directed": bool(self.directed),
            "features": self._features,
            "weights": dict(self._model.state_dict()),
            "structure": None,
        }
        if self._structure is not None:
            # As one text, because torch's safe unpickler is slow on a million small ones.
            content["structure"] = {**vars(self._structure), "ids": json.dumps(self._structure.ids)}
        with write_atomically(path) as file:
            torch.save(content, file)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Classifier":
        """Reads a checkpoint, without running any code that it names."""
        content = read_saved(Path(path).expanduser(), KIND, VERSION)
        try:
            return cls._from_checkpoint(content)
        except (KeyError, TypeError, ValueError, RuntimeError, AttributeError) as error:
            raise TrainingError(f"{path}: damaged checkpoint ({error!r:.200})") from error

    @classmethod
    def _from_checkpoint(cls, content: dict[str, Any]) -> "Classifier":
        settings, weights = Settings(**content["settings"]), content["weights"]
        collection = {"nodes": False, "graphs": True}[content["task"]]
        names = [str(name) for name in content["class_names"]]
        width = len(weights["encoder.input.weight" if collection else "input.weight"])
        # PNA's scale is among the weights, so any histogram will do.
        degrees = torch.ones(2, dtype=torch.long)
        # Without storage, so that the settings cannot ask for more memory than the file holds.
        with torch.device("meta"):
            model = build(settings, width, len(names), collection, degrees)
        model.load_state_dict(weights, assign=True)
        structure = None
        if (stored := content["structure"]) is not None:
            structure = Structure(**{**stored, "ids": json.loads(stored["ids"])})
            if structure.coordinates.shape != (len(structure.ids), width - content["features"]):
                raise ValueError("the structure does not fit the weights")
        return cls(
            class_names=names,
            encoding=content["encoding"],
            directed=bool(content["directed"]),
            _settings=settings,
            _model=model,
            _collection=collection,
            _features=int(content["features"]),
            _structure=structure,
        )


def to_frame(
    examples: Examples, confidence: Tensor, guess: Tensor, class_names: list[str]
) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "id": examples.ids,
            "prediction": np.array(class_names, object)[guess.numpy()],
            "confidence": confidence.double().numpy().round(4),
            "label": np.array([*examples.class_names, ""], object)[examples.y.numpy()],
        }
    )
