"""Serves the examples to a model: the nodes of a graph at once, a collection in batches."""

import copy
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gnnreduce.training._distributed.team import Team
from gnnreduce.training._feeds.examples import Examples
from gnnreduce.training._inputs import Features, Joined, SparseFeatures, to_bag_of_words
from gnnreduce.training._networks import Batch
from gnnreduce.training._settings import Settings, TrainingError
from gnnreduce.training._work import steps_per_epoch

_EVALUATION_BATCH = 256
_WEIGHTS_AT_ONCE = 1 << 22
_NONE, _ALL = slice(0), slice(None)


class ModelInputs(NamedTuple):
    """What a model takes, for all nodes and edges, on the CPU."""

    # Dense or sparse, and perhaps mapped from a file.
    x: Tensor
    # Dense columns after those of `x`. They are kept apart, so that `x` need not be copied.
    extra: Tensor | None = None
    edge_attr: Tensor | None = None


class Step(NamedTuple):
    """What this process contributes to one step of training."""

    scores: Tensor
    labels: Tensor
    # The step's examples per process. Gradients are averaged over the processes.
    divisor: float


class Feed:
    """Runs a model on chosen examples. In a team, each process answers for its `own` ones."""

    def __init__(
        self, examples: Examples, inputs: ModelInputs, settings: Settings, team: Team
    ) -> None:
        self.examples, self.team, self.device = examples, team, team.device
        self.settings = settings
        lacks_float64 = self.device.type == "mps" and examples.y.is_floating_point()
        self.y = (examples.y.float() if lacks_float64 else examples.y).to(self.device)
        self._is_own: Tensor | None = None
        # The forms of the data's own features, which all feeds that share the edges share too.
        self._forms: dict[bool, Tensor | SparseFeatures] = {}
        self._take_edges()
        self._take(inputs)

    def _take(self, inputs: ModelInputs) -> None:
        self._inputs = inputs
        self.width = inputs.x.size(1) + (0 if inputs.extra is None else inputs.extra.size(1))
        self.edge_width = 0 if inputs.edge_attr is None else inputs.edge_attr.size(1)
        self._take_features(inputs.x)

    def _take_edges(self) -> None:
        raise NotImplementedError

    def _take_features(self, x: Tensor) -> None:
        raise NotImplementedError

    def serving(self, inputs: ModelInputs, settings: Settings) -> "Feed":
        """A feed for another model, which shares the edges, their weights and their partition."""
        other = copy.copy(self)
        other.settings = settings
        other._take(inputs)
        return other

    def steps_per_epoch(self, chosen: int) -> int:
        return steps_per_epoch(self.settings, self.examples.collection, chosen)

    def steps(self, model: nn.Module, chosen: Tensor) -> Iterator[Step]:
        """One epoch over the examples that are chosen for the whole team."""
        raise NotImplementedError

    def evaluate(
        self, model: nn.Module, own: Tensor, shown: Tensor | slice = _NONE
    ) -> tuple[Tensor, Tensor]:
        """The scores of some of this process's examples, and the hidden states of `own[shown]`."""
        model.eval()
        with torch.no_grad():
            return self._evaluate(model, own, shown)

    def _evaluate(
        self, model: nn.Module, own: Tensor, shown: Tensor | slice
    ) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def outputs(self, model: nn.Module, chosen: Tensor) -> Tensor:
        """For examples that are chosen for the whole team, on the CPU."""
        return self.joined(self.evaluate(model, self.own(chosen))[0], chosen)

    def own(self, chosen: Tensor) -> Tensor:
        return chosen if self._is_own is None else chosen[self._is_own[chosen]]

    def joined(self, rows: Tensor, chosen: Tensor) -> Tensor:
        """A row for each chosen example, on the CPU, from each process's rows for its own."""
        if self._is_own is None:
            return rows.cpu()
        out = rows.new_zeros(len(chosen), *rows.shape[1:])
        out[self._is_own[chosen]] = rows
        return self.team.add_up(out).cpu()

    def degrees(self) -> Tensor:
        return self.examples.degrees()

    def _features(self, rows: Tensor) -> Tensor | SparseFeatures:
        """This process's rows of `ModelInputs.x`, as a model takes them."""
        words = self.settings.bag_of_words
        forms = self._forms if self._inputs.x is self.examples.x else {}
        if words not in forms and words:
            forms[words] = to_bag_of_words(rows, self.device)
        elif words not in forms:
            forms[words] = rows.to_dense().to(self.device, torch.float32)
        return forms[words]

    def _with_extra(self, x: Tensor | SparseFeatures, nodes: Tensor | slice = _ALL) -> Features:
        extra = self._inputs.extra
        return x if extra is None else Joined(x, extra[nodes].to(self.device))

    def _edge_attr(self, edges: Tensor | slice = _ALL) -> Tensor | None:
        values = self._inputs.edge_attr
        return None if values is None else values[edges].to(self.device)

    def _weights(self, edges: Tensor | slice = _ALL) -> Tensor | None:
        if not self.settings.weighted:
            return None
        weight = self.examples.edge_weight
        if weight is None or weight.shape != self.examples.edge_index.shape[1:]:
            raise TrainingError(
                "--weighted needs one weight per edge; name their column with --weight"
            )
        mean = sum(part.double().sum() for part in weight.split(_WEIGHTS_AT_ONCE)) / len(weight)
        if not 0 < mean < torch.inf or weight.min() < 0:
            raise TrainingError(
                "--weighted needs finite weights that are not negative, nor all zero"
            )
        # At a mean of 1, an edge counts as much as the self-loop that the layers add.
        parts = weight[edges].split(_WEIGHTS_AT_ONCE)
        return torch.cat([(part.double() / mean).float() for part in parts]).to(self.device)


class WholeFeed(Feed):
    def _take_edges(self) -> None:
        self._edges = self.examples.graph(self.device), self._weights()

    def _take_features(self, x: Tensor) -> None:
        features = self._with_extra(self._features(x))
        self._whole = Batch(features, *self._edges, edge_attr=self._edge_attr())

    def steps(self, model: nn.Module, chosen: Tensor) -> Iterator[Step]:
        yield Step(model(self._whole)[0].index_select(0, chosen), self.y[chosen], len(chosen))

    def _evaluate(
        self, model: nn.Module, own: Tensor, shown: Tensor | slice
    ) -> tuple[Tensor, Tensor]:
        scores, hidden = model(self._whole)
        return scores.index_select(0, own), hidden.index_select(0, own[shown])


class CollectionFeed(Feed):
    def _take_edges(self) -> None:
        self._weight = self._weights()

    def _take_features(self, x: Tensor) -> None:
        self._x = x.to_dense().to(self.device)
        self._evaluated: tuple[Tensor, list[Batch]] | None = None

    def steps(self, model: nn.Module, chosen: Tensor) -> Iterator[Step]:
        for part in equal_batches(chosen.cpu(), self.settings.batch_size):
            yield Step(model(self._batch(part))[0], self.y[part], len(part))

    def _evaluate(
        self, model: nn.Module, own: Tensor, shown: Tensor | slice
    ) -> tuple[Tensor, Tensor]:
        if self._evaluated is None or self._evaluated[0] is not own:
            self._evaluated = own, [*map(self._batch, own.cpu().split(_EVALUATION_BATCH))]
        scores, hidden = zip(*map(model, self._evaluated[1]), strict=True)
        return torch.cat(scores), torch.cat(hidden)[shown]

    def _batch(self, graphs: Tensor) -> Batch:
        graph, nodes, edges, owner = self.examples.side_by_side(graphs, self.device)
        weight = None if self._weight is None else self._weight[edges]
        x, owner = self._with_extra(self._x[nodes], nodes), owner.to(self.device)
        return Batch(x, graph, weight, owner, len(graphs), edge_attr=self._edge_attr(edges))


def equal_batches(
    chosen: Tensor, most: int, generator: torch.Generator | None = None
) -> tuple[Tensor, ...]:
    """Shuffled, and of equal size, because a tiny last batch would upset batch normalisation."""
    shuffled = chosen[torch.randperm(len(chosen), generator=generator)]
    return shuffled.tensor_split(-(-len(chosen) // most))
