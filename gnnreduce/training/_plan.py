"""The models that a call of `train` may end with: the one that is named, or those of a search."""

import math
from typing import Any, NamedTuple

from gnnreduce.training._feeds.examples import Examples
from gnnreduce.training._settings import (
    HEADS,
    PROPAGATION,
    WEIGHTED_MODELS,
    Settings,
    TrainingError,
    choose_settings,
)
from gnnreduce.training._work import EFFORT, Sizes, epoch_work, steps_per_epoch

# Eigenvectors need all edges, and about 3 KB a node, in the memory of every process.
_MOST_NODES = 500_000
_MOST_EDGES = 20_000_000
# For the estimate of work: about as many inputs come from the structure.
_STRUCTURE_WIDTH = 128
# A collection's small batches are noisy and its rate is lower, so a step counts for less.
_MOST_STEPS_OF_GRAPHS = 4


class Candidate(NamedTuple):
    settings: Settings
    # Whether it takes the nodes' own features, and those of the structure.
    has_features: bool
    has_structure: bool


class TrainingRequest(NamedTuple):
    """What the user asked for, and what follows from the data alone."""

    examples: Examples
    model: str | None
    structure: bool | None
    effort: str
    # Settings for every candidate. None leaves one to the candidate.
    overrides: dict[str, Any]
    has_edge_features: bool
    trained_on: int

    @property
    def weights_are_features(self) -> bool:
        """A column named `value` is read as the weights, but may be an amount like any other."""
        return self.model in (None, "residual") and not self.overrides["weighted"]

    @property
    def needs_structure(self) -> bool:
        """Candidates without the structure then only serve for other graphs."""
        if self.examples.x is not None or self.structure is not None:
            return bool(self.structure) or (self.examples.x is None and not self.has_edge_features)
        return self.model is not None or not self.has_edge_features


class _Recipe(NamedTuple):
    model: str
    # The least effort that tries it, from 0 for quick.
    effort: int
    variant: dict[str, Any] = {}  # noqa: RUF012 (it is never changed)
    # "features", "structure" or "both".
    inputs: str = "features"
    # It is tried however large the graph is.
    is_essential: bool = False


def _residual(effort: int, conv: str, layers: int, hidden: int, **more: Any) -> _Recipe:
    inputs = more.pop("inputs", "features")
    variant = {"conv": conv, "layers": layers, "hidden": hidden, **more}
    return _Recipe("residual", effort, variant, inputs)


_NO_EDGE_FEATURES = {"edge_features": False}
# The likeliest to matter come first, since a large graph cannot afford the end of the list.
_FOR_NODES = (
    _residual(0, "sage", 4, 64),
    _Recipe("sage", 0, is_essential=True),
    _Recipe("gcn", 0, _NO_EDGE_FEATURES, is_essential=True),
    _Recipe(PROPAGATION, 1, inputs="structure", is_essential=True),
    _Recipe("sage", 1, inputs="both", is_essential=True),
    _Recipe("sage", 1, _NO_EDGE_FEATURES, "structure", is_essential=True),
    _Recipe("mlp", 1),
    _residual(1, "gine", 2, 32),
    _residual(1, "sage", 12, 32, dropout=0.1),
    _residual(1, "gcn", 4, 64),
    _Recipe("appnp", 1, _NO_EDGE_FEATURES),
    _Recipe("gin", 1),
    _Recipe("sage", 1, _NO_EDGE_FEATURES),
    _Recipe("gcn", 1, _NO_EDGE_FEATURES, "both"),
    _residual(1, "sage", 2, 64, norm="layer", dropout=0.5, inputs="both"),
    _residual(1, "gat", 3, 32),
    _residual(1, "gcn", 8, 32, dropout=0.2),
    _Recipe("gcn", 1, {"hidden": 64, "dropout": 0.8, **_NO_EDGE_FEATURES}),
    _residual(2, "sage", 16, 64, dropout=0.1),
    _residual(2, "gcn", 12, 64, dropout=0.15),
    _residual(2, "gcn", 4, 256, dropout=0.7),
    _residual(2, "gcn", 8, 64, dropout=0.5),
    _residual(2, "gine", 4, 64),
    _residual(2, "gat", 5, 64),
    _residual(2, "sage", 3, 128, dropout=0.5),
    _residual(2, "sage", 4, 64, inputs="both"),
    _residual(2, "gcn", 2, 128, norm="none", dropout=0.5),
    _Recipe("gcn2", 2, {"layers": 16}),
    _Recipe("gat", 2),
    _Recipe("sgc", 2),
)
_FOR_GRAPHS = (
    _residual(0, "sage", 3, 64),
    _Recipe("gin", 0, is_essential=True),
    _Recipe("gcn", 0, _NO_EDGE_FEATURES, is_essential=True),
    _Recipe("gin", 1, inputs="both", is_essential=True),
    _residual(1, "gine", 3, 64),
    _Recipe("gcn", 1, inputs="both"),
    _Recipe("mlp", 1),
    _residual(1, "gcn", 5, 32, norm="layer"),
    _residual(2, "gine", 5, 128),
    _residual(2, "sage", 6, 128, inputs="both"),
    _residual(2, "gat", 4, 64),
    _Recipe("pna", 2),
    _Recipe("sage", 2),
    _Recipe("gat", 2),
)


def is_too_large_for_structure(examples: Examples) -> bool:
    return examples.nodes > _MOST_NODES or examples.edge_index.size(1) > _MOST_EDGES


def plan_for(request: TrainingRequest) -> list[Candidate]:
    """As many candidates as the first round of the search can afford."""
    examples, model = request.examples, request.model
    if model == PROPAGATION and (examples.collection or request.structure is False):
        cause = "a collection" if examples.collection else "--no-structure"
        raise TrainingError(f"{PROPAGATION} belongs to one graph, so it does not go with {cause}")
    if model is not None:
        variant = {"edge_features": request.has_edge_features and model != "mlp"}
        return [candidate_for(request, model, True, request.needs_structure, variant)]
    first = EFFORT[request.effort].rounds[0]
    left = first.share * EFFORT[request.effort].budget
    plan: list[Candidate] = []
    for recipe in _FOR_GRAPHS if examples.collection else _FOR_NODES:
        for candidate in _candidates_of(recipe, request):
            work = work_of(request, candidate) * epochs_in(request, candidate, first.steps, 1 / 3)
            if candidate not in plan and (recipe.is_essential or work <= left or not plan):
                plan.append(candidate)
                left -= work
    return plan


def _candidates_of(recipe: _Recipe, request: TrainingRequest) -> list[Candidate]:
    """The recipe as far as it fits the data and the user's options."""
    examples, overrides, effort = request.examples, request.overrides, EFFORT[request.effort]
    variant = {"edge_features": request.has_edge_features, **recipe.variant}
    model, layer = recipe.model, overrides["conv"] or variant.get("conv", recipe.model)
    if overrides["weighted"] and layer == "sage" and not overrides["conv"]:
        model, layer = ("residual", "gcn") if model == "residual" else ("appnp", "appnp")
        variant.update({"conv": "gcn"} if model == "residual" else {})
    if (
        recipe.effort > list(EFFORT).index(request.effort)
        or (model != "residual" and (overrides["conv"] or overrides["norm"]))
        or (overrides["weighted"] and layer not in (*WEIGHTED_MODELS, PROPAGATION))
        or (layer == "gine" and not (request.has_edge_features or overrides["conv"]))
        or (model == "gat" and (overrides["hidden"] or 0) % HEADS)
    ):
        return []
    if model == "residual" and not examples.collection:
        variant.update(epochs=effort.epochs, patience=effort.patience)

    is_affordable = examples.x is None or not is_too_large_for_structure(examples)
    may_try = request.structure is None and is_affordable
    # Of nodes without features, the edges' may say all or nothing. A few candidates find out.
    relies_on_edges = recipe.is_essential or layer in ("mlp", "gine") or not may_try
    has_own = examples.x is not None or (variant["edge_features"] and relies_on_edges)
    kinds = []  # Whether it takes the features, and whether it takes the structure.
    if recipe.inputs == "features" and has_own:
        kinds.append((True, False))
    if request.needs_structure:
        # Demanding the structure adds it to the features, and does not replace them.
        kinds += [(True, True)] * (recipe.inputs != "structure" or examples.x is None)
    elif may_try and recipe.inputs == "structure":
        kinds.append((False, True))
    elif may_try and (recipe.inputs == "both" or not has_own):
        # The other models would take a bag of words as a dense matrix.
        kinds += [(True, True)] * (model == "residual" or not examples.is_bag_of_words)
    return [candidate_for(request, model, *kind, variant) for kind in kinds]


def candidate_for(
    request: TrainingRequest, model: str, own: bool, structural: bool, variant: dict[str, Any]
) -> Candidate:
    examples, overrides = request.examples, request.overrides
    if model == PROPAGATION:
        own, structural, variant = False, True, {}
        # The options of a search are those of its networks.
        hops = overrides["layers"] if request.model else None
        kept = {name: overrides[name] for name in ("weighted", "balanced", "batch_size")}
        overrides = {**kept, "layers": hops}
    own = own and examples.x is not None
    words = own and examples.is_bag_of_words and (not structural or model == "residual")
    settings = choose_settings(model, examples.collection, words, examples.task, overrides, variant)
    if settings.conv == "gine" and not settings.edge_features:
        raise TrainingError("--conv gine needs edges with features, and these have none")
    return Candidate(settings, own, structural)


def work_of(request: TrainingRequest, candidate: Candidate) -> float:
    """Of one epoch."""
    examples = request.examples
    sizes = Sizes(
        examples.nodes,
        examples.edge_index.size(1),
        request.trained_on,
        len(examples.class_names) or 1,
        examples.collection,
    )
    inputs = examples.features * candidate.has_features + _STRUCTURE_WIDTH * candidate.has_structure
    stored = examples.stored_values if candidate.settings.bag_of_words else 0
    return epoch_work(candidate.settings, sizes, inputs, stored)


def epochs_in(request: TrainingRequest, candidate: Candidate, steps: int, most: float) -> int:
    """The epochs that hold so many steps, up to the share `most` of the candidate's `epochs`."""
    settings, collection = candidate.settings, request.examples.collection
    each = steps_per_epoch(settings, collection, request.trained_on)
    each = min(each, _MOST_STEPS_OF_GRAPHS) if collection else each
    return min(-(-steps // each), math.ceil(most * settings.epochs))
