"""The models that a call of `train` may end with, and the inputs of each."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnreduce.training._distributed.team import Team
from gnnreduce.training._feeds.examples import Examples
from gnnreduce.training._feeds.large import feed_for
from gnnreduce.training._feeds.whole import Feed
from gnnreduce.training._inputs import is_bag_of_words
from gnnreduce.training._settings import choose_settings
from gnnreduce.training._structure import Structure

# Eigenvectors need all edges, and about 3 KB a node, in the memory of every process.
_MOST_NODES = 500_000
_MOST_EDGES = 20_000_000
# To be joined with them, features that are sparse or on disk are copied in full.
_MOST_JOINED_CELLS = 100_000_000


class Candidate(NamedTuple):
    feed: Feed
    has_features: bool
    has_structure: bool

    @property
    def name(self) -> str:
        if self.feed.examples.x is None:  # All candidates then have the same inputs.
            return self.feed.settings.model
        inputs = " with the structure" if self.has_features else " on the structure alone"
        return self.feed.settings.model + inputs * self.has_structure


class Field(NamedTuple):
    candidates: list[Candidate]
    # Those without the structure then only serve for other graphs.
    needs_structure: bool
    # For one graph, if a candidate takes the structure.
    structure: Structure | None


def is_too_large_for_structure(examples: Examples) -> bool:
    return examples.nodes > _MOST_NODES or examples.edge_index.size(1) > _MOST_EDGES


def field_for(
    examples: Examples,
    model: str | None,
    structure: bool | None,
    overrides: dict[str, Any],
    team: Team,
) -> Field:
    """One candidate for a named model or a bag of words, and else several, the plainest first."""
    x, collection = examples.x, examples.collection
    words = x is not None and not collection and is_bag_of_words(x)
    needs_structure, is_large = bool(structure) or x is None, is_too_large_for_structure(examples)
    # A table's categories are as sparse as words, but may well say nothing.
    columns = (examples.encoding or {}).get("columns", ())
    is_text = words and all(column["kind"] != "category" for column in columns)
    if model is None and is_text and not structure and examples.task == "classify":
        model = "gcn"

    other = "appnp" if overrides["weighted"] else "gin" if collection else "sage"
    models = ["gcn", other] if model is None else [model]
    plan = []  # A model, whether it takes the features, and whether it takes the structure.
    if x is not None and (model is None or not structure):
        plan += [(name, True, False) for name in models]
    if needs_structure:
        plan += [(name, x is not None, True) for name in models]
    elif model is None and structure is None and not is_large:
        if not words and examples.nodes * examples.features <= _MOST_JOINED_CELLS:
            plan += [(name, True, True) for name in models]
        plan += [(other, False, True)] * (not collection)  # The features may be noise.
    settings = [
        choose_settings(name, collection, words and not structural, examples.task, overrides)
        for name, _, structural in plan
    ]

    fitted, extra = None, torch.empty(0)
    if plan[-1][2] and collection:
        extra = examples.degree_features()
    elif plan[-1][2]:
        is_rich = (model is None or examples.task == "regress") and not is_large
        fitted = Structure.fit(examples.ids, examples.edge_index, examples.directed, is_rich)
        extra = fitted.features(examples.edge_index)
    inputs: dict[tuple[bool, bool], Tensor] = {(False, True): extra}
    candidates: list[Candidate] = []
    for (_, own, structural), each in zip(plan, settings, strict=True):
        if (own, structural) not in inputs:
            inputs[own, structural] = examples.with_features(extra if structural else None)
        x = inputs[own, structural]
        first = candidates[0].feed if candidates else None
        feed = first.serving(x, each) if first else feed_for(examples, x, each, team)
        candidates.append(Candidate(feed, own, structural))
    return Field(candidates, needs_structure, fitted)
