"""Mini-batches of sampled neighbourhoods."""

import copy
import operator
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from gnnreduce._base.checks import check_choice
from gnnreduce._base.pyg_data import with_edge_index
from gnnreduce._sampling import (
    EVERY_EDGE,
    STRATEGIES,
    Incoming,
    Sample,
    as_numbers,
    build_plan_ahead,
    take_rows,
)
from gnnreduce.datasets._ahead import in_order
from gnnreduce.datasets._attributes import attribute_kinds, square_error
from gnnreduce.datasets._stored.names import Names
from gnnreduce.datasets._submatrices import SampledAdjacency, Submatrices

_LARGEST = 2**63 - 1


class NeighborLoader:
    """Yields the sampled neighbourhoods of batches of nodes, as PyG's `NeighborLoader` does.

    Args:
        data: A graph, with an `edge_index` `[2, E]` or an `adj_t`. An `edge_index` that is sorted
            by target is not copied. Where an attribute's shape does not say whether it belongs to
            the nodes or to the edges, its name must.
        num_neighbors: For each hop, how many incoming edges to draw for each node; -1 takes all.
        input_nodes: The nodes to make batches of, as ids `[M]` or as a mask `[N]`. By default it
            is all of them. With none, there are no batches.
        batch_size: The number of input nodes in a batch.
        shuffle: Takes the input nodes in a new order in each epoch.
        replace: Draws with replacement, so a node with any edge gets exactly the number asked.
        drop_last: Leaves out a last batch that is smaller than the others.
        seed: Fixes the batches of all epochs. By default they follow `torch.manual_seed`.
        disjoint: Gives each input node rows of its own, and `batch` says whose each row is.
        time_attr: The name of the nodes' or the edges' times. Nothing is then drawn that is later
            than its input node, and batches are disjoint and hold `seed_time`.
        input_time: The time of each input node, `[M]`. By default it is its own in `time_attr`.
        temporal_strategy: `"uniform"`, or `"last"` for the latest edges.
        weight_attr: The name of the edges' weights, in proportion to which they are drawn.
        num_workers: Threads that make batches ahead. The batches are the same for any number.

    Yields:
        A `Data` whose first `batch_size` rows are the input nodes, and whose edges are sorted by
        target. It holds the sampled rows of every node and edge attribute, their positions in
        `data` as `n_id` and `e_id`, and `input_id`, `num_sampled_nodes` and `num_sampled_edges`.
        `adj_t` and other matrices over pairs of nodes are cut down and renumbered with it.

    Example:
        >>> from gnnreduce.datasets import load
        >>> batch = next(iter(NeighborLoader(load("karate"), [3], batch_size=2, seed=0)))
        >>> batch.n_id[: batch.batch_size].tolist(), batch.edge_index[1].tolist()
        ([0, 1], [0, 0, 0, 1, 1, 1])
    """

    _disjoint, _strategy, _workers = False, "uniform", 0
    _times: Tensor | None = None
    _has_only_adj_t = False

    def __init__(
        self,
        data: Data,
        num_neighbors: Sequence[int],
        *,
        input_nodes: Tensor | Sequence[int] | None = None,
        batch_size: int = 1,
        shuffle: bool = False,
        replace: bool = False,
        drop_last: bool = False,
        seed: int | None = None,
        disjoint: bool = False,
        time_attr: str | None = None,
        input_time: Tensor | None = None,
        temporal_strategy: str = "uniform",
        weight_attr: str | None = None,
        num_workers: int = 0,
    ) -> None:
        if isinstance(data, HeteroData):
            raise TypeError(
                "data is a HeteroData; PyG's NeighborLoader takes it, and runs on our sampler "
                "after gnnreduce.compat.install()"
            )
        given, data = data, with_edge_index(data)
        self._has_only_adj_t = data is not given
        if not isinstance(data, Data) or data.edge_index is None:
            raise TypeError(f"data is a {type(data).__name__}; expected a Data with an edge_index")
        if not isinstance(num_neighbors, Sequence | np.ndarray | Tensor):
            raise TypeError(
                f"num_neighbors is {num_neighbors!r}; expected a list, one for each hop"
            )
        self._fanouts = [_integer("num_neighbors", count, EVERY_EDGE) for count in num_neighbors]
        self._batch_size = _integer("batch_size", batch_size, 1)
        self._shuffle, self._replace, self._drop_last = bool(shuffle), bool(replace), drop_last
        self._generator = None
        if seed is not None:
            self._generator = torch.Generator().manual_seed(_integer("seed", seed, 0))
        self._nodes, self._input_ids = _inputs(input_nodes, data.num_nodes)
        check_choice("temporal_strategy", temporal_strategy, STRATEGIES)
        self._disjoint, self._strategy = bool(disjoint) or time_attr is not None, temporal_strategy
        self._workers = _integer("num_workers", num_workers, 0)
        self._data = copy.copy(data)
        self._sort_attributes()
        time = self._values("time_attr", time_attr, "node", "edge")
        is_of_nodes = self._kinds.get(time_attr or "") == "node"
        node_time, edge_time = (time, None) if is_of_nodes else (None, time)
        weight = self._values("weight_attr", weight_attr, "edge")
        self._incoming = Incoming(data.edge_index, data.num_nodes, node_time, edge_time, weight)
        if input_time is not None:
            if time is None:
                raise ValueError("input_time is given without time_attr; expected both")
            self._times = as_numbers("input_time", input_time, len(self._nodes))
        elif node_time is not None:
            self._times = node_time[self._nodes]
        elif time is not None:
            raise ValueError(f"data.{time_attr} has the edges' times; expected input_time too")
        ids = getattr(data, "node_ids", None)
        if isinstance(ids, list) and all(type(name) is str for name in ids):
            self._data.node_ids = Names.of(ids)

    def _values(self, argument: str, name: str | None, *kinds: str) -> Tensor | None:
        if name is None:
            return None
        if self._kinds.get(name) not in kinds:
            each = " or each ".join(kinds)
            raise ValueError(
                f"{argument} is {name!r}; expected an attribute with a value for each {each}"
            )
        return as_numbers(f"data.{name}", self._data[name]).detach()

    def _sort_attributes(self) -> None:
        data = self._data
        self._kinds = attribute_kinds(data)
        self._matrices: dict[str, SampledAdjacency | Submatrices] = {}
        for key, kind in self._kinds.items():
            if key == "adj_t" and self._has_only_adj_t:
                self._matrices[key] = SampledAdjacency(data[key])
                continue
            if kind == "pairs" and self._disjoint:
                raise ValueError(
                    f"data.{key} is a matrix over pairs of nodes, and a disjoint batch repeats "
                    "nodes; remove it"
                )
            if kind == "square":
                raise square_error(key, data.num_nodes)
            if kind == "pairs":
                self._matrices[key] = Submatrices(key, data[key], data.edge_index, data.num_nodes)

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("_kinds", "_matrices")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._sort_attributes()

    def __len__(self) -> int:
        full, rest = divmod(len(self._nodes), self._batch_size)
        return full + (rest > 0 and not self._drop_last)

    def __iter__(self) -> Iterator[Data]:
        count, size = len(self._nodes), self._batch_size
        order = torch.arange(count)
        if self._shuffle:
            order = torch.randperm(count, generator=self._generator)
        seeds = torch.randint(_LARGEST, (len(self),), generator=self._generator).tolist()
        calls = (
            partial(self._batch, order[i * size : (i + 1) * size], seed)
            for i, seed in enumerate(seeds)
        )
        return in_order(calls, self._workers)

    def _batch(self, chosen: Tensor, seed: int) -> Data:
        times = None if self._times is None else self._times[chosen]
        options = self._replace, seed, self._disjoint, times, self._strategy
        sample = self._incoming.sample(self._nodes[chosen], self._fanouts, *options)
        batch = self._subgraph(sample)
        batch.input_id, batch.batch_size = self._input_ids[chosen], len(chosen)
        if sample.groups is not None:
            batch.batch = sample.groups
        if times is not None:
            batch.seed_time = times
        batch.num_sampled_nodes = sample.nodes_per_hop
        batch.num_sampled_edges = sample.edges_per_hop
        build_plan_ahead(batch.edge_index, len(sample.nodes))
        return batch

    def _subgraph(self, sample: Sample) -> Data:
        data, batch = self._data, copy.copy(self._data)
        batch.n_id, batch.e_id = sample.nodes, sample.edges
        for key, kind in self._kinds.items():
            if kind == "pairs":
                batch[key] = self._matrices[key].of(sample)
            else:
                rows = sample.nodes if kind == "node" else sample.edges
                batch[key] = _take(data[key], rows, data.__cat_dim__(key, data[key]))
        batch.edge_index = sample.edge_index.to(data.edge_index.device)
        batch.num_nodes = len(sample.nodes)
        return batch


def _integer(name: str, value: Any, low: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} holds {value!r}; expected an integer") from None
    if not low <= number <= _LARGEST:
        raise ValueError(f"{name} holds {number}; expected an integer from {low} to 2**63 - 1")
    return number


def _inputs(input_nodes: Any, num_nodes: int) -> tuple[Tensor, Tensor]:
    """The nodes, and the position of each in `input_nodes`."""
    try:
        nodes = torch.arange(num_nodes) if input_nodes is None else torch.as_tensor(input_nodes)
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(f"input_nodes is {input_nodes!r:.60}; expected ids or a mask") from None
    if nodes.dim() != 1 or (nodes.dtype == torch.bool and len(nodes) != num_nodes):
        raise ValueError(
            f"input_nodes has shape {tuple(nodes.shape)}; expected a list of ids, or a mask of "
            f"shape ({num_nodes},)"
        )
    if nodes.dtype == torch.bool:
        nodes = nodes.cpu().nonzero()[:, 0]
        return nodes, nodes
    if len(nodes) and (nodes.is_floating_point() or nodes.is_complex()):
        raise TypeError(f"input_nodes has dtype {nodes.dtype}; expected integers or bool")
    nodes = nodes.to("cpu", torch.int64, copy=True)
    if len(outside := nodes[(nodes < 0) | (nodes >= num_nodes)]):
        raise IndexError(
            f"input_nodes holds {int(outside[0])}; expected ids from 0 to {num_nodes - 1}"
        )
    return nodes, torch.arange(len(nodes))


def _take(values: Any, rows: Tensor, dim: int) -> Any:
    if isinstance(values, Tensor):
        return values.index_select(dim, rows.to(values.device)) if dim else take_rows(values, rows)
    if isinstance(values, np.ndarray):
        return values.take(rows.numpy(), dim)
    if isinstance(values, Names):
        return values.take(rows.numpy())
    return [values[row] for row in rows.tolist()]
