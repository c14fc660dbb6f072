"""The settings of a model and of its training, and their defaults."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

MODELS = ("residual", "gcn", "sage", "gat", "gatv2", "gin", "appnp", "sgc", "gcn2", "pna", "mlp")
# It can be named like a model, but it learns no weights.
PROPAGATION = "label_propagation"
WEIGHTED_MODELS = ("gcn", "appnp", "sgc", "gcn2")
CONVS = ("sage", "gcn", "gat", "gine")
NORMS = ("batch", "layer", "none")
EFFORTS = ("quick", "normal", "thorough")
HEADS = 8
HOPS = 20
_FANOUT = (15, 10, 5)
_INTEGER_RANGES = {
    "hidden": (1, 4096),
    "layers": (1, 256),
    "epochs": (1, math.inf),
    "patience": (1, math.inf),
    "batch_size": (1, math.inf),
}


class TrainingError(ValueError):
    """The data, the settings or a checkpoint do not allow what was asked. It is a `ValueError`.

    Example:
        >>> from gnnreduce.datasets import block_model
        >>> from gnnreduce.training import train
        >>> try:
        ...     train(block_model(100), runs=0)
        ... except TrainingError as error:
        ...     print(error)
        runs must be an integer, 1 or more, got 0
    """


@dataclass(frozen=True)
class Settings:
    """Stored files lack a setting that is newer than they are, so its default changes nothing."""

    model: str
    hidden: int = 64
    # For appnp and sgc, the number of propagation steps.
    layers: int = 2
    dropout: float = 0.5
    lr: float = 0.01
    weight_decay: float = 5e-4
    epochs: int = 500
    patience: int = 50
    batch_size: int = 32
    weighted: bool = False
    # Sparse features are scaled to sum to 1 per node, and dropout acts on them too.
    bag_of_words: bool = False
    # For sampled training, the neighbours that are drawn in each hop.
    fanout: tuple[int, ...] | None = None
    # A class is rare, so the score is balanced accuracy.
    balanced: bool = False
    # The residual model's convolution and normalization.
    conv: str | None = None
    norm: str | None = None
    # The model uses the edges' features.
    edge_features: bool = False

    def __post_init__(self) -> None:
        check_choice("model", self.model, (*MODELS, PROPAGATION))
        for name, choices in ("conv", CONVS), ("norm", NORMS):
            if self.model == "residual":
                check_choice(name, getattr(self, name), choices)
            elif getattr(self, name) is not None:
                raise TrainingError(f"--{name} applies to the residual model, not to {self.model}")
        for name, (low, high) in _INTEGER_RANGES.items():
            check_integer(name, getattr(self, name), low, high)
        for name, high in (("dropout", 1), ("lr", 1e6), ("weight_decay", 1e6)):
            value = getattr(self, name)
            if not isinstance(value, int | float) or not 0 <= value < high:
                raise TrainingError(f"{name} must be at least 0 and below {high:g}, got {value!r}")
        layer = self.conv or self.model
        if self.model in ("gat", "gatv2") and self.hidden % HEADS:
            raise TrainingError(
                f"hidden must be a multiple of {self.model}'s {HEADS} heads, got {self.hidden}"
            )
        if self.weighted and layer not in (*WEIGHTED_MODELS, PROPAGATION):
            raise TrainingError(
                f"{layer} takes no edge weights; --weighted needs {', '.join(WEIGHTED_MODELS)}, "
                "or residual with --conv gcn"
            )
        if self.fanout is not None and len(self.fanout) > self.layers:
            raise TrainingError(
                f"fanout has {len(self.fanout)} hops, but layers is {self.layers}; a layer "
                "reaches one hop"
            )


def as_builtin(value: Any) -> Any:
    """A NumPy number as Python's own, which is what a checkpoint can hold."""
    return value.item() if isinstance(value, np.generic) else value


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise TrainingError(f"{name} must be one of {', '.join(choices)}, got {value!r}")


def check_integer(name: str, value: object, low: float, high: float = math.inf) -> None:
    if type(value) is not int or not low <= value <= high:
        bounds = f"{low} or more" if high == math.inf else f"from {low} to {high}"
        raise TrainingError(f"{name} must be an integer, {bounds}, got {value!r}")


_GENERAL: dict[str, dict[str, Any]] = {
    "appnp": {"layers": 10},
    "sgc": {"lr": 0.2, "weight_decay": 5e-6, "dropout": 0.0},
    "gcn2": {"layers": 8},
    "residual": {"layers": 4},
    PROPAGATION: {"layers": HOPS, "epochs": 1},
}
_ATTENTION = {"dropout": 0.6, "lr": 0.005, "epochs": 1000, "patience": 100}
# The settings that each model's paper gives for citation graphs.
_BAG_OF_WORDS: dict[str, dict[str, Any]] = {
    "gcn": {"hidden": 16, "epochs": 200, "patience": 200},
    "gat": _ATTENTION,
    "gatv2": _ATTENTION,
    "appnp": {"epochs": 1000, "patience": 100},
    "sgc": {"epochs": 100, "patience": 100},
    # The paper has 64 layers on Cora and 32 on CiteSeer.
    "gcn2": {"layers": 32, "dropout": 0.6, "epochs": 1500, "patience": 100},
    "residual": {"layers": 2, "dropout": 0.6},
}
_COLLECTION: dict[str, Any] = {
    "layers": 3,
    "weight_decay": 0.0,
    "lr": 0.005,
    "epochs": 100,
    "patience": 30,
}


def choose_settings(
    model: str,
    collection: bool,
    bag_of_words: bool,
    task: str,
    overrides: dict[str, Any],
    variant: dict[str, Any] | None = None,
) -> Settings:
    """The model's defaults, then a search's `variant` of them, and then the user's `overrides`."""
    recipe: dict[str, Any] = dict(_COLLECTION if collection else _GENERAL.get(model, {}))
    if bag_of_words:
        recipe.update(_BAG_OF_WORDS.get(model, {}))
    if model == "residual":
        conv = "gcn" if overrides.get("weighted") else "sage"
        recipe = {"conv": conv, "norm": "batch", "dropout": 0.2, **recipe}
    recipe.update(variant or {})
    if task == "regress":  # A class survives the noise of dropout; a number is blurred by it.
        recipe["dropout"] = recipe.get("dropout", 0.5) if bag_of_words else 0.0
    recipe.update({name: value for name, value in overrides.items() if value is not None})
    fanout, layers = overrides.get("fanout"), overrides.get("layers")
    if model == PROPAGATION and "batch_size" in recipe:  # It samples nothing, but runs in blocks.
        recipe["fanout"] = (-1,)
    elif not collection and "batch_size" in recipe:
        if layers is not None:
            check_integer("layers", layers, *_INTEGER_RANGES["layers"])
        fanout = _FANOUT[: layers or 2] if fanout is None else _checked_fanout(fanout)
        recipe.update(fanout=fanout, layers=layers or len(fanout))
    elif fanout is not None:
        cause = "applies to one graph, not to a collection" if collection else "needs --batch-size"
        raise TrainingError(f"--fanout {cause}")
    return Settings(model, bag_of_words=bag_of_words, **recipe)


def _checked_fanout(fanout: object) -> tuple[int, ...]:
    counts = tuple(fanout) if isinstance(fanout, list | tuple) else ()
    if not counts or not all(type(n) is int and (n == -1 or 0 < n < 2**31) for n in counts):
        raise TrainingError(
            f"fanout must list, for each hop, a count of 1 or more, or -1 for all; got {fanout!r}"
        )
    return counts
