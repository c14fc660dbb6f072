"""Serves a graph that is too large to be run at once: in samples, or a part to each process."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from gnnreduce._base.errors import BadIndexError
from gnnreduce._base.ranges import ranges
from gnnreduce._core import counts
from gnnreduce._sampling import Incoming, take_rows
from gnnreduce.ops import Graph
from gnnreduce.training._blocks.layerwise import Hops, Stretches
from gnnreduce.training._blocks.running import run_on_blocks
from gnnreduce.training._distributed.partition import Partition
from gnnreduce.training._distributed.team import Team
from gnnreduce.training._feeds.examples import Examples
from gnnreduce.training._feeds.whole import (
    CollectionFeed,
    Feed,
    ModelInputs,
    Step,
    WholeFeed,
    equal_batches,
)
from gnnreduce.training._inputs import SparseFeatures
from gnnreduce.training._networks import Batch
from gnnreduce.training._settings import Settings, TrainingError


def feed_for(
    examples: Examples, inputs: ModelInputs, settings: Settings, team: Team, layerwise: bool = False
) -> Feed:
    kind: type[Feed] = WholeFeed
    if examples.collection:
        kind = CollectionFeed
    elif settings.fanout is not None or layerwise:
        kind = SampledFeed
    elif team.size > 1:
        kind = PartitionedFeed
    try:
        return kind(examples, inputs, settings, team)
    except BadIndexError as error:  # The edges of a stored graph are first read here.
        raise TrainingError(f"the graph is damaged: {error}") from error


class SampledFeed(Feed):
    """Trains on sampled neighbourhoods, and evaluates layer by layer. A team shares each batch."""

    def _take_edges(self) -> None:
        examples, team = self.examples, self.team
        self._incoming = Incoming(examples.edge_index, examples.nodes)
        self._whole: Any = Stretches(self._incoming, self.device, team.rank, team.size)
        self._weight = self._weights()
        if team.size > 1:
            self._is_own = torch.arange(examples.nodes, device=self.device) % team.size == team.rank

    def _take_features(self, x: Tensor) -> None:
        # Dense features stay where they are, which may be in a mapped file.
        self._x = self._features(x) if self.settings.bag_of_words else x.to_dense()
        self._on_edges = self._edge_attr()
        if isinstance(self._x, SparseFeatures):
            self._words, holders = self._x.graph.edge_index.cpu()
            self._word_starts = torch.searchsorted(holders, torch.arange(len(x) + 1))

    def steps(self, model: nn.Module, chosen: Tensor) -> Iterator[Step]:
        settings, team = self.settings, self.team
        generator = torch.Generator().manual_seed(team.new_seed())
        fanout = () if settings.model == "mlp" else settings.fanout or ()
        for batch in equal_batches(chosen.cpu(), settings.batch_size, generator):
            own = batch[team.rank :: team.size]
            seed = int(torch.randint(2**62, (team.size,), generator=generator)[team.rank])
            # A process with no share must still take part in the step.
            sample = self._incoming.sample(own if len(own) else batch[:1], fanout, seed=seed)
            hops: Any = Hops(sample, self._whole, settings.layers)
            x = self._with_extra(self._rows(sample.nodes), sample.nodes)
            inputs = Batch(x, hops, self._weight, is_sample=True, edge_attr=self._on_edges)
            scores = run_on_blocks(model, (inputs,), {}, shares_norms=team.size > 1)[0]
            yield Step(scores[: len(own)], self.y[own], len(batch) / team.size)

    def _rows(self, nodes: Tensor) -> Tensor | SparseFeatures:
        if isinstance(self._x, Tensor):
            return take_rows(self._x, nodes).to(self.device, torch.float32)
        entries, holders, _ = ranges(self._word_starts, nodes)
        edge_index = torch.stack([self._words[entries], holders]).to(self.device)
        graph = Graph(edge_index, (self._inputs.x.size(1), len(nodes)))
        return SparseFeatures(graph, self._x.values[entries])

    def _evaluate(
        self, model: nn.Module, own: Tensor, shown: Tensor | slice
    ) -> tuple[Tensor, Tensor]:
        batch = Batch(
            self._with_extra(self._x), self._whole, self._weight, edge_attr=self._on_edges
        )
        scores, hidden = run_on_blocks(model, (batch,), {})
        return scores.index_select(0, own), hidden.index_select(0, own[shown])


class PartitionedFeed(Feed):
    """Trains on the whole graph, of which this process holds one part."""

    def _take_edges(self) -> None:
        examples = self.examples
        graph = Data(edge_index=examples.edge_index, num_nodes=examples.nodes)
        self._partition = part = Partition(graph, device=self.device)
        self._weight = self._weights(part._edges)
        self._nodes = part.nodes.to(self.device)
        self._is_own = torch.zeros(examples.nodes, dtype=torch.bool, device=self.device)
        self._is_own[self._nodes] = True

    def _take_features(self, x: Tensor) -> None:
        nodes = self._partition.nodes
        is_run = not x.is_sparse and len(nodes) and nodes[-1] - nodes[0] == len(nodes) - 1
        rows = x[nodes[0] : nodes[-1] + 1] if is_run else take_rows(x, nodes)
        features = self._with_extra(self._features(rows), nodes)
        edge_attr = self._edge_attr(self._partition._edges)
        self._part = Batch(features, self._partition.graph, self._weight, edge_attr=edge_attr)

    def steps(self, model: nn.Module, chosen: Tensor) -> Iterator[Step]:
        self.team.new_seed()
        own = self.own(chosen)
        scores = self._rows(self._run(model)[0], own)
        yield Step(scores, self.y[own], len(chosen) / self.team.size)

    def _evaluate(
        self, model: nn.Module, own: Tensor, shown: Tensor | slice
    ) -> tuple[Tensor, Tensor]:
        scores, hidden = self._run(model)
        return self._rows(scores, own), self._rows(hidden, own[shown])

    def _run(self, model: nn.Module) -> Any:
        return run_on_blocks(model, (self._part,), {}, shares_norms=True)

    def _rows(self, values: Tensor, own: Tensor) -> Tensor:
        return values.index_select(0, torch.searchsorted(self._nodes, own))

    def degrees(self) -> Tensor:
        own = counts(self._partition.graph.block.plan).long()
        return self.joined(own, torch.arange(self.examples.nodes, device=self.device))
