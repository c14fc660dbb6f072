"""A trained model, with all that it needs to predict on later data."""

import copy
import json
import logging
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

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
from gnnreduce.training._structure import OtherGraphError, Structure
from gnnreduce.training._tasks.classification import Classification
from gnnreduce.training._tasks.regression import Regression
from gnnreduce.training._tasks.task import Task

KIND = "checkpoint"
VERSION = 2
# With no more known ids than this, a match may be chance, and the spare model is the safer one.
_FEW_KNOWN = 0.1


@dataclass(frozen=True)
class Classifier:
    """Comes from `train(...).classifier` or `Classifier.load`. It may also regress.

    Load data for it with `load(..., encoding=classifier.encoding, directed=classifier.directed)`.
    """

    class_names: list[str]
    encoding: dict[str, Any] | None = field(repr=False)
    directed: bool
    _settings: Settings
    _model: nn.Module = field(repr=False)
    _collection: bool = field(repr=False)
    # How many features the data has. Any further inputs of the model come from the structure.
    _features: int = field(repr=False)
    _structure: Structure | None = field(repr=False)
    _task: Task = field(repr=False)
    # False for a model that did better on the structure alone.
    _has_features: bool = field(default=True, repr=False)
    # The best model without the structure, for other graphs.
    _spare: "Classifier | None" = field(default=None, repr=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle from before regression has no task.
        vars(self).update({"_task": Classification(state["class_names"]), **state})

    @property
    def task(self) -> str:
        """`classify` or `regress`."""
        return self._task.name

    @property
    def uses_structure(self) -> bool:
        """Whether some of the model's inputs are computed from the edges."""
        return self._structure is not None or self._width > self._features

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
        """One row per node or graph: its id, its prediction, its label if known, and so on.

        A stored graph, or any graph after sampled training, is evaluated layer by layer.
        """
        place = find_device(device)
        examples = Examples(data, self.task, is_trained=True)
        self._check_fits(examples)
        notes: list[str] = []
        try:
            classifier, x = self, self._inputs(examples, notes)
        except OtherGraphError:
            if self._spare is None:
                raise
            classifier, x = self._spare, examples.with_features(None)
            notes.append(
                "this is another graph than the model's own, so these predictions are those of "
                f"its second model, {classifier._settings.model} without the structure, which "
                "may be much less accurate"
            )
        for note in notes:
            logging.getLogger("gnnreduce").warning(note)
        settings, model = classifier._settings, classifier._model
        feed = feed_for(examples, x, settings, Team(place), layerwise=examples.is_stored)
        model = model if place.type == "cpu" else copy.deepcopy(model).to(place)
        outputs = feed.outputs(model, torch.arange(len(examples.y), device=place))
        return to_frame(examples, self._task, outputs)

    def _inputs(self, examples: Examples, notes: list[str]) -> Tensor:
        if self._structure is None:
            return examples.with_features(
                examples.degree_features() if self.uses_structure else None
            )
        edges, least = examples.edge_index, _FEW_KNOWN if self._spare else 0
        extra = self._structure.carry_over(examples.ids, edges, notes, least).features(edges)
        return examples.with_features(extra) if self._has_features else extra

    def _check_fits(self, examples: Examples) -> None:
        if examples.collection != self._collection:
            kinds = ("the nodes of one graph", "the graphs of a collection")
            raise TrainingError(
                f"the model is for {kinds[self._collection]}, not {kinds[examples.collection]}"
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
            "class_names": self.class_names,
            "encoding": self.encoding,
            "directed": bool(self.directed),
            "features": self._features,
            "has_features": self._has_features,
            "regression": asdict(self._task) if isinstance(self._task, Regression) else None,
            **self._network(),
            "spare": self._spare and self._spare._network(),
            "structure": None,
        }
        if self._structure is not None:
            # As one text, because torch's safe unpickler is slow on a million small ones.
            content["structure"] = {**vars(self._structure), "ids": json.dumps(self._structure.ids)}
        with write_atomically(path) as file:
            torch.save(content, file)

    def _network(self) -> dict[str, Any]:
        return {"settings": self.settings, "weights": dict(self._model.state_dict())}

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Classifier":
        """Reads a checkpoint, without running any code that it names."""
        content = read_saved(Path(path).expanduser(), KIND, VERSION)
        if content["version"] == 1:
            content = {**content, "has_features": True, "regression": None, "spare": None}
        try:
            return cls._from_checkpoint(content)
        except (KeyError, TypeError, ValueError, RuntimeError, AttributeError) as error:
            raise TrainingError(f"{path}: damaged checkpoint ({error!r:.200})") from error

    @classmethod
    def _from_checkpoint(cls, content: dict[str, Any]) -> "Classifier":
        collection = {"nodes": False, "graphs": True}[content["task"]]
        names, scale = [str(name) for name in content["class_names"]], content["regression"]
        task = Classification(names) if scale is None else Regression(**scale)
        structure = None
        if (stored := content["structure"]) is not None:
            structure = Structure(**{**stored, "ids": json.loads(stored["ids"])})
        found = cls(
            class_names=names,
            encoding=content["encoding"],
            directed=bool(content["directed"]),
            **_rebuilt(content, task, collection),
            _collection=collection,
            _features=int(content["features"]),
            _structure=structure,
            _task=task,
            _has_features=bool(content["has_features"]),
        )
        if structure is not None and (len(structure.coordinates), structure.width) != (
            len(structure.ids),
            found._width - found._features * found._has_features,
        ):
            raise ValueError("the structure does not fit the weights")
        if content["spare"] is None:
            return found
        network = _rebuilt(content["spare"], task, collection)
        spare = replace(found, **network, _structure=None, _has_features=True)
        if spare._width != spare._features:
            raise ValueError("the second model does not fit the features")
        return replace(found, _spare=spare)


def _rebuilt(stored: dict[str, Any], task: Task, collection: bool) -> dict[str, Any]:
    """The fields that `Classifier._network` stored."""
    settings, weights = Settings(**stored["settings"]), stored["weights"]
    width = len(weights["encoder.input.weight" if collection else "input.weight"])
    # PNA's scale is among the weights, so any histogram will do.
    degrees = torch.ones(2, dtype=torch.long)
    # Without storage, so that the settings cannot ask for more memory than the file holds.
    with torch.device("meta"):
        model = build(settings, width, task.width, collection, degrees)
    model.load_state_dict(weights, assign=True)
    return {"_settings": settings, "_model": model}


def to_frame(examples: Examples, task: Task, outputs: Tensor, **others: Any) -> pd.DataFrame:
    table = task.table(outputs, examples.written_labels(), **others)
    table.insert(0, "id", examples.ids)
    return table
