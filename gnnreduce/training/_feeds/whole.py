"""Serves the examples to a model: the nodes of a graph at once, a collection in batches."""

import copy
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gnnreduce.training._distributed.team import Team
from gnnreduce.training._feeds.examples import Examples
from gnnreduce.training._inputs import Features, to_bag_of_words
from gnnreduce.training._networks import Batch
from gnnreduce.training._settings import Settings, TrainingError

_EVALUATION_BATCH = 256
_WEIGHTS_AT_ONCE = 1 << 22
_NONE = slice(0)


class Step(NamedTuple):
    """What this process contributes to one step of training."""

    scores: Tensor
    labels: Tensor
    # The step's examples per process. Gradients are averaged over the processes.
    divisor: float


class Feed:
    """Runs a model on chosen examples. In a team, each process answers for its `own` ones."""

    def __init__(self, examples: Examples, x: Tensor, settings: Settings, team: Team) -> None:
        self.examples, self.team, self.device = examples, team, team.device
        self.settings, self.width = settings, x.size(1)
        self.y = examples.y.to(self.device)
        self._is_own: Tensor | None = None
        self._take_edges()
        self._take_features(x)

    def _take_edges(self) -> None:
        raise NotImplementedError

    def _take_features(self, x: Tensor) -> None:
        raise NotImplementedError

    def serving(self, x: Tensor, settings: Settings) -> "Feed":
        """A feed for another model, which shares the edges, their weights and their partition."""
        other = copy.copy(self)
        other.settings, other.width = settings, x.size(1)
        other._take_features(x)
        return other

    def steps_per_epoch(self, chosen: int) -> int:
        is_batched = self.examples.collection or self.settings.fanout is not None
        return -(-chosen // self.settings.batch_size) if is_batched else 1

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

    def _features(self, x: Tensor) -> Features:
        if self.settings.bag_of_words:
            return to_bag_of_words(x, self.device)
        return x.to_dense().to(self.device, torch.float32)

    def _weights(self, edges: Tensor | slice = slice(None)) -> Tensor | None:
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
        self._whole = Batch(self._features(x), *self._edges)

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
        return Batch(self._x[nodes], graph, weight, owner.to(self.device), len(graphs))


def equal_batches(
    chosen: Tensor, most: int, generator: torch.Generator | None = None
) -> tuple[Tensor, ...]:
    """Shuffled, and of equal size, because a tiny last batch would upset batch normalisation."""
    shuffled = chosen[torch.randperm(len(chosen), generator=generator)]
    return shuffled.tensor_split(-(-len(chosen) // most))
