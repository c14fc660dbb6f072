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

from gnnreduce.training._candidates import InputSource
from gnnreduce.training._devices import find_device
from gnnreduce.training._distributed.team import Team
from gnnreduce.training._edge_features import EdgeEncoder
from gnnreduce.training._feeds.examples import DEGREE_FEATURES, Examples
from gnnreduce.training._feeds.large import feed_for
from gnnreduce.training._feeds.whole import ModelInputs
from gnnreduce.training._files.saved import read_saved
from gnnreduce.training._files.writing import write_atomically
from gnnreduce.training._networks import build
from gnnreduce.training._plan import Candidate
from gnnreduce.training._settings import PROPAGATION, Settings, TrainingError
from gnnreduce.training._structure import OtherGraphError, Structure
from gnnreduce.training._tasks.calibration import Calibration
from gnnreduce.training._tasks.classification import Classification
from gnnreduce.training._tasks.regression import Regression
from gnnreduce.training._tasks.task import Task

KIND = "checkpoint"
VERSION = 3
# With no more known ids than this, a match may be chance, and the spare model is the safer one.
_FEW_KNOWN = 0.1


@dataclass(frozen=True)
class Classifier:
    """A trained model, or an average of several, that predicts classes or numbers on new data.

    It comes from `train(...).classifier` or from `Classifier.load`. Read files for it with
    `load(..., encoding=classifier.encoding, directed=classifier.directed)`.

    Attributes:
        class_names: The name of each class. The list is empty for a regression.
        encoding: How the cells of the training files became features, or `None` if the data did
            not come from `load`.
        directed: Whether the training graph was directed.

    Example:
        >>> from gnnreduce.datasets import block_model
        >>> from gnnreduce.training import train
        >>> classifier = train(block_model(100), "gcn", epochs=5).classifier
        >>> classifier.task, classifier.class_names, classifier.uses_structure
        ('classify', ['0', '1', '2', '3'], False)
        >>> classifier.settings["model"], len(classifier.members)
        ('gcn', 1)
    """

    class_names: list[str]
    encoding: dict[str, Any] | None = field(repr=False)
    directed: bool
    _settings: Settings
    _model: nn.Module = field(repr=False)
    _collection: bool = field(repr=False)
    # How many features the data's nodes have.
    _features: int = field(repr=False)
    _structure: Structure | None = field(repr=False)
    _task: Task = field(repr=False)
    # False for a model that did better on the structure alone.
    _has_features: bool = field(default=True, repr=False)
    # The best model without the structure, for other graphs.
    _spare: "Classifier | None" = field(default=None, repr=False)
    _edge_encoder: EdgeEncoder | None = field(default=None, repr=False)
    _calibration: Calibration = field(default=Calibration(), repr=False)
    # Further models, whose predictions are averaged with this one's, and that mean's calibration.
    _others: tuple["Classifier", ...] = field(default=(), repr=False)
    _mean_calibration: Calibration = field(default=Calibration(), repr=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle from before regression has no task.
        vars(self).update({"_task": Classification(state["class_names"]), **state})

    @property
    def task(self) -> str:
        """`classify` or `regress`."""
        return self._task.name

    @property
    def uses_structure(self) -> bool:
        """Whether a model takes features of the structure, or propagates labels."""
        return any(member._structure_width for member in self._members)

    @property
    def settings(self) -> dict[str, Any]:
        """The model's name and the settings that it was trained with; see also `members`."""
        return asdict(self._settings)

    @property
    def members(self) -> list[dict[str, Any]]:
        """The `settings` of each model whose predictions are averaged. There may be just one."""
        return [member.settings for member in self._members]

    @property
    def _members(self) -> tuple["Classifier", ...]:
        return (self, *self._others)

    @property
    def _uses_edge_features(self) -> bool:
        spare = self._spare is not None and self._spare._uses_edge_features
        return spare or any(member._settings.edge_features for member in self._members)

    @property
    def _structure_width(self) -> int:
        """The model's inputs that nothing else accounts for."""
        name = "encoder.input.weight" if self._collection else "input.weight"
        width = len(self._model.get_parameter(name)) - self._features * self._has_features
        if self._edge_encoder is not None:
            width -= self._edge_encoder.node_width
        return width - 2 * (self._settings.model == "residual")

    def predict(
        self, data: Data | Sequence[Data], *, device: str | torch.device = "cpu"
    ) -> pd.DataFrame:
        """Predicts a class or a number for each node, or for each graph of a collection.

        A stored graph, or any graph after sampled training, is evaluated layer by layer.

        Args:
            data: One graph or a sequence of graphs, as in training, with the same columns in `x`
                `[N, F]` and, if the model uses it, in `edge_attr` `[E, D]`. It needs no labels.
                A graph may have no edges, but one with no nodes raises `TrainingError`.
            device: Where to run the model.

        Returns:
            A DataFrame with a row for each node or graph, and the columns `id`, `prediction` and
            `label`, which is empty where none is known. For classes it also has `confidence` and,
            if there are at most 50, each one's probability as `p_CLASS`.

        Example:
            >>> from gnnreduce.datasets import block_model
            >>> from gnnreduce.training import train
            >>> classifier = train(block_model(100, 2), "gcn", epochs=5).classifier
            >>> table = classifier.predict(block_model(30, 2))
            >>> len(table), list(table.columns)
            (30, ['id', 'prediction', 'confidence', 'label', 'p_0', 'p_1'])
        """
        return self._predict_and_embed(data, device, embeds=False)[0]

    def embed(
        self, data: Data | Sequence[Data], *, device: str | torch.device = "cpu"
    ) -> pd.DataFrame:
        """Gives the model's last hidden layer for each node, or for each graph of a collection.

        Args:
            data: One graph or a sequence of graphs, as in training, with the same columns in `x`
                `[N, F]` and, if the model uses it, in `edge_attr` `[E, D]`. It needs no labels.
                A graph may have no edges, but one with no nodes raises `TrainingError`.
            device: Where to run the model.

        Returns:
            A DataFrame with a row for each node or graph, the ids as its index, and the columns
            `h0`, `h1` and so on. The layers of averaged models stand side by side.

        Example:
            >>> from gnnreduce.datasets import block_model
            >>> from gnnreduce.training import train
            >>> data = block_model(100)
            >>> train(data, "residual", hidden=8, epochs=2).classifier.embed(data).shape
            (100, 8)
        """
        return self._predict_and_embed(data, device, embeds=True)[1]

    def _predict_and_embed(
        self, data: Data | Sequence[Data], device: str | torch.device, embeds: bool
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The predictions and the embeddings, which have no columns unless it `embeds`."""
        place = find_device(device)
        examples = Examples(data, self.task, is_trained=True)
        self._check_fits(examples)
        notes: list[str] = []
        try:
            whole, inputs = self, self._inputs(examples, notes)
        except OtherGraphError:
            if self._spare is None:
                raise
            whole, inputs = self._spare, self._spare._inputs(examples, notes)
            notes = [
                "this is another graph than the model's own, so these predictions are those of "
                f"its second model, {whole._settings.model} without the structure, which "
                "may be much less accurate"
            ]
        for note in dict.fromkeys(notes):
            logging.getLogger("gnnreduce").warning(note)
        first = feed_for(examples, inputs[0], whole._settings, Team(place), examples.is_stored)
        everyone = torch.arange(len(examples.y), device=place)
        outputs, hidden = [], [torch.empty(len(everyone), 0)]
        for member, each in zip(whole._members, inputs, strict=True):
            feed = first if member is whole else first.serving(each, member._settings)
            model = member._model if place.type == "cpu" else copy.deepcopy(member._model).to(place)
            scores, states = feed.evaluate(model, everyone, slice(None if embeds else 0))
            outputs.append(member._calibration(scores.cpu()))
            hidden += [states.cpu()] * embeds
        mean = whole._mean_calibration(self._task.average(outputs)) if whole._others else outputs[0]
        embeddings = pd.DataFrame(torch.cat(hidden, 1).numpy(), pd.Index(examples.ids, name="id"))
        return to_frame(examples, whole._task, mean), embeddings.add_prefix("h")

    def _inputs(self, examples: Examples, notes: list[str]) -> list[ModelInputs]:
        """For each member."""
        encoders = (member._edge_encoder for member in self._members)
        source, found = InputSource(examples, next(filter(None, encoders), None)), []
        edges, least = examples.edge_index, _FEW_KNOWN if self._spare else 0
        for member in self._members:
            structure = None
            if member._structure is not None:
                carried = member._structure.carry_over(examples.ids, edges, notes, least)
                structure = carried.features(edges)
                if member._settings.model == PROPAGATION:
                    structure = self._task.elected(carried.coordinates)
            elif member._structure_width:
                structure = examples.degree_features()
            candidate = Candidate(member._settings, member._has_features, structure is not None)
            found.append(source.inputs(candidate, structure))
        return found

    def _check_fits(self, examples: Examples) -> None:
        if examples.collection != self._collection:
            kinds = ("the nodes of one graph", "the graphs of a collection")
            raise TrainingError(
                f"the model is for {kinds[self._collection]}, not {kinds[examples.collection]}"
            )
        ours, theirs = self.encoding, examples.encoding
        parts = ["columns", *["edges"] * self._uses_edge_features]
        if ours and theirs and any(ours.get(part) != theirs.get(part) for part in parts):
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
        """Writes a checkpoint that `Classifier.load` and `gnnreduce predict` read.

        Args:
            path: The file to write. One that is already there is replaced whole or not at all.

        Example:
            >>> import os, tempfile
            >>> from gnnreduce.datasets import block_model
            >>> from gnnreduce.training import train
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     train(block_model(100), "gcn", epochs=5).classifier.save(f"{folder}/model.pt")
            ...     os.listdir(folder)
            ['model.pt']
        """
        content: dict[str, Any] = {
            "format": f"gnnreduce {KIND}",
            "version": VERSION,
            "task": "graphs" if self._collection else "nodes",
            "class_names": self.class_names,
            "encoding": self.encoding,
            "directed": bool(self.directed),
            "features": self._features,
            "regression": asdict(self._task) if isinstance(self._task, Regression) else None,
            **self._stored_average(),
            "spare": self._spare and self._spare._stored_average(),
        }
        with write_atomically(path) as file:
            torch.save(content, file)

    def _stored_average(self) -> dict[str, Any]:
        return {
            **self._stored_member(),
            "others": [other._stored_member() for other in self._others],
            "mean_calibration": vars(self._mean_calibration),
            "offsets": self._task.offsets if isinstance(self._task, Classification) else None,
        }

    def _stored_member(self) -> dict[str, Any]:
        structure = self._structure
        return {
            "settings": self.settings,
            "weights": dict(self._model.state_dict()),
            "has_features": self._has_features,
            # As one text, because torch's safe unpickler is slow on a million small ones.
            "structure": structure and {**vars(structure), "ids": json.dumps(structure.ids)},
            "edge_encoder": self._edge_encoder and vars(self._edge_encoder),
            "calibration": vars(self._calibration),
        }

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Classifier":
        """Reads a checkpoint of this or an earlier version, without running any pickled code.

        Args:
            path: A file from `save` or from `gnnreduce train --save`.

        Returns:
            The classifier, on the CPU.

        Raises:
            TrainingError: The file is damaged, is no checkpoint or is from a later version.

        Example:
            >>> import tempfile
            >>> from gnnreduce.datasets import block_model
            >>> from gnnreduce.training import train
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     train(block_model(100), "gcn", epochs=5).classifier.save(f"{folder}/model.pt")
            ...     Classifier.load(f"{folder}/model.pt").settings["model"]
            'gcn'
        """
        content = read_saved(Path(path).expanduser(), KIND, VERSION)
        try:
            content = _migrated(content)
            found = _average_from(content, content)
            if content["spare"] is None:
                return found
            spare = _average_from(content["spare"], content)
            if spare.uses_structure:
                raise ValueError("the second model does not fit the features")
            return replace(found, _spare=spare)
        except (KeyError, TypeError, ValueError, RuntimeError, AttributeError) as error:
            raise TrainingError(f"{path}: damaged checkpoint ({error!r:.200})") from error


def _migrated(content: dict[str, Any]) -> dict[str, Any]:
    if content["version"] == 1:
        content = {**content, "has_features": True, "regression": None, "spare": None}
    if content["version"] < 3:  # One uncalibrated model, which took no edge features.
        content = {**content, "edge_encoder": None, "calibration": {}, "offsets": None}
        content.update(others=[], mean_calibration={})
        if (spare := content["spare"]) is not None:
            content["spare"] = {**content, **spare, "structure": None, "has_features": True}
    return content


def _average_from(stored: dict[str, Any], content: dict[str, Any]) -> Classifier:
    """What `Classifier._stored_average` gave, as a part of the checkpoint's `content`."""
    names, scale = [str(name) for name in content["class_names"]], content["regression"]
    task = (
        Classification(names, offsets=stored["offsets"]) if scale is None else Regression(**scale)
    )
    first, *others = (_member_from(each, content, task) for each in (stored, *stored["others"]))
    calibration = Calibration(**stored["mean_calibration"])
    return replace(first, _others=tuple(others), _mean_calibration=calibration)


def _member_from(stored: dict[str, Any], content: dict[str, Any], task: Task) -> Classifier:
    collection = {"nodes": False, "graphs": True}[content["task"]]
    settings, weights = Settings(**stored["settings"]), stored["weights"]
    structure, encoder = stored["structure"], stored["edge_encoder"]
    structure = structure and Structure(**{**structure, "ids": json.loads(structure["ids"])})
    encoder = encoder and EdgeEncoder(**encoder)
    width = len(weights["encoder.input.weight" if collection else "input.weight"])
    # PNA's scale is among the weights, so any histogram will do.
    degrees, edge_width = torch.ones(2, dtype=torch.long), encoder.edge_width if encoder else 0
    # Without storage, so that the settings cannot ask for more memory than the file holds.
    with torch.device("meta"):
        model = build(settings, width, task.width, collection, degrees, edge_width)
    model.load_state_dict(weights, assign=True)
    found = Classifier(
        class_names=[str(name) for name in content["class_names"]],
        encoding=content["encoding"],
        directed=bool(content["directed"]),
        _settings=settings,
        _model=model,
        _collection=collection,
        _features=int(content["features"]),
        _structure=structure,
        _task=task,
        _has_features=bool(stored["has_features"]),
        _edge_encoder=encoder,
        _calibration=Calibration(**stored["calibration"]),
    )
    widths: tuple[int, ...] = (0, DEGREE_FEATURES * collection)
    if structure is not None:
        widths = (task.width if settings.model == PROPAGATION else structure.width,)
    if found._structure_width not in widths or (
        structure is not None and len(structure.coordinates) != len(structure.ids)
    ):
        raise ValueError("the inputs do not fit the weights")
    return found


def to_frame(examples: Examples, task: Task, outputs: Tensor, **others: Any) -> pd.DataFrame:
    table = task.table(outputs, examples.written_labels(), **others)
    table.insert(0, "id", examples.ids)
    return table
