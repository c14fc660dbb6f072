"""The blocks of sampled training: the hops of a mini-batch, and stretches of the whole graph."""

from collections.abc import Callable
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import MessagePassing

from gnnreduce._core import counts
from gnnreduce._sampling import EVERY_EDGE, Incoming, Sample, take_rows
from gnnreduce.layers._aggregation import reduction_of
from gnnreduce.ops import Graph
from gnnreduce.training._blocks.graphs import Block, Blocks
from gnnreduce.training._blocks.miniature import Outline, degree_range
from gnnreduce.training._blocks.running import (
    bound,
    only_aggregates,
    refusal,
    replacing_forward,
    run_layer,
)
from gnnreduce.training._blocks.sandbox import Sandbox
from gnnreduce.training._blocks.trial import differs_in_a_small_block, find_fault
from gnnreduce.training._devices import find_device
from gnnreduce.training._settings import TrainingError

# A layer gathers a row for each distinct source of a block: at most 256 MB at width 64.
EDGES_PER_BLOCK = 1 << 20
_PROBED_EDGES = 16


class Layerwise:
    """Evaluates a model exactly on a large graph, each layer on about a million edges at a time.

    The memory needed grows with the nodes and not with the edges, which are not copied if they
    are sorted by target.

    Args:
        data: A graph with an `edge_index` `[2, E]`.
        device: Where the layers run.

    Attributes:
        graph: What to give the model's layers in place of `edge_index`.

    Example:
        >>> from gnnreduce.datasets import block_model
        >>> from gnnreduce.layers import GCNConv
        >>> data, model = block_model(100), GCNConv(16, 4)
        >>> whole = Layerwise(data)
        >>> out = whole.run(model, data.x, whole.graph)
        >>> torch.allclose(out, model(data.x, data.edge_index), atol=1e-6)
        True
    """

    def __init__(self, data: Data, *, device: str | torch.device = "cpu") -> None:
        if not isinstance(data, Data) or data.edge_index is None:
            raise TrainingError(
                f"data must be a Data with an edge_index, got {type(data).__name__}"
            )
        incoming = Incoming(data.edge_index, data.num_nodes)
        self.graph: Any = Stretches(incoming, find_device(device), 0, 1)

    def run(self, model: nn.Module, *args: Any, **kwargs: Any) -> Any:
        """Calls a model without gradients, and runs each of its layers block by block.

        Args:
            model: A module with message-passing layers. Call `model.eval()` first, as usual.
            *args: The model's arguments, with `graph` in place of `edge_index`. Features have a
                row for each node, `[N, F]`, and edge values a row for each edge.
            **kwargs: Its keyword arguments.

        Returns:
            What `model(*args, **kwargs)` would return on the whole graph.

        Raises:
            TrainingError: A layer gives another result in blocks than whole, when it is first
                tried on a small graph. The message names the layer.

        Example:
            >>> from gnnreduce.datasets import block_model
            >>> from gnnreduce.layers import GCNConv
            >>> data = block_model(100)
            >>> whole = Layerwise(data)
            >>> whole.run(GCNConv(16, 4).eval(), data.x, whole.graph).shape
            torch.Size([100, 4])
        """
        with torch.no_grad(), replacing_forward(model, MessagePassing, self._forward):
            return model(*args, **kwargs)

    def _forward(self, layer: Any, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if (arguments := bound(layer, args, kwargs)) is None:
            return forward(*args, **kwargs)
        # Where the blocks see only a plain reduction, the rest of the layer sees every node.
        if not (only_aggregates(layer) and reduction_of(layer.aggr_module)):
            fault = find_fault(layer, ((), arguments), self._outline, is_partitioned=False)
            if fault is not None:
                raise TrainingError(fault.message)
        if only_aggregates(layer) or any(module.training for module in layer.modules()):
            return run_layer(layer, forward, arguments)
        # A rule may start only at the real graph's degrees or sizes, so some rows are made twice.
        probe, sandbox = self._probe, Sandbox(layer, self.graph.device)
        with sandbox.open(lambda tensor: tensor):
            alone = run_layer(layer, forward, {**arguments, "edge_index": probe})
        out = run_layer(layer, forward, arguments)
        if not sandbox.has_drawn and differs_in_a_small_block(out[probe.nodes], alone):
            raise refusal(layer, "some nodes got other rows when taken alone than among the others")
        return out

    @cached_property
    def _outline(self) -> Outline:
        graph = self.graph
        sizes = graph.num_nodes, graph.num_edges
        return Outline(*sizes, *sizes, degree_range(graph.incoming.indptr.diff()), graph.device)

    @cached_property
    def _probe(self) -> "_Probe":
        return _Probe(self.graph)


class Stretches(Blocks):
    """The whole graph, as runs of consecutive targets with all of their edges.

    A layer finishes every run before the next layer starts, so the result is exact. With several
    processes, each takes its share of the runs.
    """

    def __init__(self, incoming: Incoming, device: torch.device, rank: int, ranks: int) -> None:
        self.incoming, self.device, self.num_edges = incoming, device, len(incoming.sources)
        self.num_nodes, self.is_shared = incoming.num_nodes, ranks > 1
        work = incoming.indptr + torch.arange(incoming.num_nodes + 1)
        runs = ranks * max(-(-int(work[-1]) // (ranks * EDGES_PER_BLOCK)), 1)
        cuts = torch.searchsorted(work, torch.arange(runs + 1) * work[-1] // runs)
        own = list(pairwise(cuts.tolist()))[rank::ranks]
        # A hub leaves empty runs, which some of PyG's layers cannot reshape.
        self.runs = [(first, last) for first, last in own if first < last] or own[:1]
        self._known_degrees: dict[tuple[Any, ...], Tensor] = {}

    def map(self, step: Callable[[Block], Tensor]) -> Tensor:
        out = None
        for first, last in self.runs:
            rows = step(self.block_of(torch.arange(first, last), slice(first, last)))
            if out is None:
                out = rows.new_zeros(self.incoming.num_nodes, *rows.shape[1:])
            out[first:last] = rows
        assert out is not None
        if self.is_shared:
            dist.all_reduce(out)
        return out

    def known_degrees(
        self, weight: Tensor | None, loop: float | None, dtype: torch.dtype
    ) -> Tensor:
        """`degrees`, for a caller whose weights never change."""
        key = weight is None, loop, dtype
        if key not in self._known_degrees:
            self._known_degrees[key] = super().degrees(weight, loop, dtype)
        return self._known_degrees[key]

    def degrees(self, weight: Tensor | None, loop: float | None, dtype: torch.dtype) -> Tensor:
        find = self.known_degrees if weight is None else super().degrees
        return find(weight, loop, dtype)

    def block_of(self, nodes: Tensor, rows: Tensor | slice) -> Block:
        """All edges into `nodes`, which `rows` picks from a tensor."""
        sample = self.incoming.sample(nodes, [EVERY_EDGE])
        graph = Graph(sample.edge_index.to(self.device), (len(sample.nodes), len(nodes)))
        return Block(graph, lambda x: take_rows(x, sample.nodes), rows, sample.edges)


class _Probe(Blocks):
    """One small block: the targets of a few edges from all over, which favours busy sources."""

    def __init__(self, whole: Stretches) -> None:
        incoming, self.device = whole.incoming, whole.device
        edges = torch.arange(_PROBED_EDGES) * whole.num_edges // _PROBED_EDGES
        rows = torch.searchsorted(incoming.indptr, edges, right=True) - 1
        self.nodes = rows.unique().clamp(max=incoming.num_nodes - 1)[: incoming.num_nodes]
        self._block = whole.block_of(self.nodes, self.nodes)

    def map(self, step: Callable[[Block], Tensor]) -> Tensor:
        return step(self._block)


class Hops(Blocks):
    """A mini-batch. Each layer computes only the rows that can still reach a seed.

    Degrees are those of the whole graph, and a sum is scaled up for the edges that were not drawn,
    so that a layer's aggregate estimates the one that evaluation computes.
    """

    def __init__(self, sample: Sample, whole: Stretches, layers: int) -> None:
        self.sample, self.whole, self.layers_left = sample, whole, layers
        self.device, self.num_edges = whole.device, whole.num_edges
        self.block: Block | None = None

    def for_layer(self, is_single_hop: bool) -> Blocks:
        sample, hops = self.sample, len(self.sample.edges_per_hop)
        reach = self.layers_left if is_single_hop else hops + 1
        self.layers_left -= 1
        rows = list(accumulate(sample.nodes_per_hop))
        sources, targets = rows[min(reach, hops)], rows[min(reach - 1, hops)]
        self.num_nodes, edges = sources, sum(sample.edges_per_hop[:reach])
        graph = Graph(sample.edge_index[:, :edges].to(self.device), (sources, targets))
        nodes, indptr = sample.nodes[:targets], self.whole.incoming.indptr
        boost = (indptr[nodes + 1] - indptr[nodes]).to(self.device) / counts(graph._plan).clamp(1)
        self.block = Block(graph, lambda x: x, slice(targets), sample.edges[:edges], boost)
        return self

    def map(self, step: Callable[[Block], Tensor]) -> Tensor:
        assert self.block is not None
        return step(self.block)

    def targets(self, x: Tensor) -> Tensor:
        assert self.block is not None
        return x[self.block.targets]

    def degrees(self, weight: Tensor | None, loop: float | None, dtype: torch.dtype) -> Tensor:
        return take_rows(self.whole.known_degrees(weight, loop, dtype), self.sample.nodes)
