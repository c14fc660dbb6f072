"""The inputs of each candidate, and the feed that serves them."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from gnnreduce.training._distributed.team import Team
from gnnreduce.training._edge_features import EdgeEncoder
from gnnreduce.training._feeds.examples import Examples
from gnnreduce.training._feeds.large import feed_for
from gnnreduce.training._feeds.whole import Feed, ModelInputs
from gnnreduce.training._plan import Candidate, TrainingRequest, is_too_large_for_structure
from gnnreduce.training._settings import PROPAGATION
from gnnreduce.training._structure import Structure, log_degrees

# About the logarithm of a usual degree. It is a constant, so it means the same in every graph.
_USUAL_LOG_DEGREE = 2.0
# What a node's other inputs sum to, roughly, beside a bag of words.
_BESIDE_WORDS = 0.5


class Field(NamedTuple):
    request: TrainingRequest
    candidates: list[Candidate]
    # One for each candidate. That of label propagation does not serve its votes yet.
    feeds: list[Feed]
    # For one graph, if a network takes the structure.
    structure: Structure | None
    edge_encoder: EdgeEncoder | None

    def name(self, position: int) -> str:
        settings, has_features, has_structure = self.candidates[position]
        if settings.model == PROPAGATION:
            return "label propagation"
        name, others = settings.model, self.candidates
        if name == "residual":
            name += f" {settings.conv} {settings.layers}×{settings.hidden}"
        elif any(
            replace(other.settings, hidden=settings.hidden, dropout=settings.dropout) == settings
            and other[1:] == (has_features, has_structure)
            for other in others[:position]
        ):
            name += f" with dropout {settings.dropout}"
        if has_structure and not all(other.has_structure for other in others):
            is_alone = not (has_features or settings.edge_features)
            return name + (" on the structure alone" if is_alone else " with the structure")
        if self.edge_encoder is not None and not settings.edge_features:
            return f"{name} without edge features"
        return name


class InputSource:
    """Puts a model's inputs together, for training and for later data alike."""

    def __init__(self, examples: Examples, edge_encoder: EdgeEncoder | None) -> None:
        self.examples, self.edge_encoder = examples, edge_encoder
        self._statistics: Tensor | None = None
        self._edge_attr: Tensor | None = None

    def inputs(self, candidate: Candidate, structure: Tensor | None) -> ModelInputs:
        """The node's own features, those of the structure, of its edges, and its degrees."""
        examples, settings, encoder = self.examples, candidate.settings, self.edge_encoder
        extra = [] if structure is None else [structure]
        if settings.edge_features:
            assert encoder is not None
            if self._statistics is None:
                self._statistics = encoder.for_nodes(examples)
            if settings.conv == "gine" and self._edge_attr is None:
                self._edge_attr = encoder.for_edges(examples)
            extra.append(self._statistics)
        if settings.model == "residual":  # A mean over the neighbours hides how many they are.
            extra.append(log_degrees(examples.edge_index, examples.nodes) - _USUAL_LOG_DEGREE)
        parts = [torch.cat(extra, dim=1)] if len(extra) > 1 else extra
        if parts and settings.bag_of_words:  # A node's words sum to 1, and would be drowned.
            parts[0] = parts[0] * (_BESIDE_WORDS / parts[0].size(1))
        if candidate.has_features and examples.x is not None:
            parts.insert(0, examples.x)
        edge_attr = self._edge_attr if settings.conv == "gine" else None
        return ModelInputs(parts[0], parts[1] if len(parts) > 1 else None, edge_attr)


def field_for(request: TrainingRequest, candidates: list[Candidate], team: Team) -> Field:
    examples = request.examples
    networks = [each for each in candidates if each.settings.model != PROPAGATION]
    fitted, structure = None, None
    if any(each.has_structure for each in networks) and examples.collection:
        structure = examples.degree_features()
    elif any(each.has_structure for each in networks):
        is_rich = request.model is None or examples.task == "regress"
        is_rich = is_rich and not is_too_large_for_structure(examples)
        fitted = Structure.fit(examples.ids, examples.edge_index, examples.directed, is_rich)
        structure = fitted.features(examples.edge_index)
    uses_edges = any(each.settings.edge_features for each in candidates)
    encoder = EdgeEncoder.fit(examples, request.weights_are_features) if uses_edges else None
    source = InputSource(examples, encoder)
    feeds: list[Feed] = []
    for each in candidates:
        inputs = ModelInputs(torch.empty(examples.nodes, 0))
        if each in networks:
            inputs = source.inputs(each, structure if each.has_structure else None)
        if feeds:
            feeds.append(feeds[0].serving(inputs, each.settings))
        else:
            feeds.append(feed_for(examples, inputs, each.settings, team))
    return Field(request, candidates, feeds, fitted, encoder)
