"""One process's part of a graph, and the exchange of the rows along its boundary."""

import logging
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch_geometric.data import Data

from gnnreduce._base.checks import checked_edge_index
from gnnreduce._base.torch_private import forward_hooks, is_compiled_wrapper, tree_leaves
from gnnreduce._core import check_range, counts, gather, segment_sum, uncached_plan
from gnnreduce.datasets._stored.parts import metis_parts
from gnnreduce.datasets._stored.reader import stored_facts
from gnnreduce.ops import Graph
from gnnreduce.training._blocks.graphs import Block, Blocks
from gnnreduce.training._blocks.miniature import Outline, degree_range
from gnnreduce.training._blocks.running import run_on_blocks
from gnnreduce.training._blocks.trial import Fault, fault_in_calls, find_fault, noting_calls
from gnnreduce.training._devices import find_device
from gnnreduce.training._distributed.team import all_to_all
from gnnreduce.training._settings import TrainingError

# A model that counts its steps has a new setup at each.
_MOST_SETUPS = 16


class Partition:
    """The nodes that this process owns in distributed training, and their incoming edges.

    Every process of the default group must build one from the same graph, and then make the same
    calls. If the graph was stored in a multiple of as many parts as there are processes, only this
    process's edges are read. Otherwise the first process cuts it with METIS.

    Args:
        data: The whole graph, with an `edge_index` `[2, E]`.
        device: Where this process runs the model.

    Attributes:
        nodes: The ids of this process's nodes, `[n]`, ascending.
        graph: What to give the model's layers in place of `edge_index`.

    Example:
        A group of one process owns everything. Under torchrun, pass only `"gloo"`.

        >>> import torch.distributed as dist
        >>> from gnnreduce.datasets import load
        >>> dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        >>> part = Partition(load("karate"))
        >>> len(part.nodes), len(part.edges)
        (34, 156)
        >>> dist.destroy_process_group()
    """

    def __init__(self, data: Data, *, device: str | torch.device = "cpu") -> None:
        if not isinstance(data, Data) or data.edge_index is None:
            raise TrainingError(
                f"data must be a Data with an edge_index, got {type(data).__name__}"
            )
        if not dist.is_initialized():
            raise TrainingError("Partition needs torch.distributed.init_process_group first")
        edge_index, place = checked_edge_index(data.edge_index).cpu(), find_device(device)
        owner, self._edges = _assign(data, edge_index, place)
        self.nodes = (owner == dist.get_rank()).nonzero()[:, 0]
        self.graph: Any = _Part(edge_index[:, self._edges], self.nodes, owner, place)
        self._sizes = data.num_nodes, edge_index.shape[1]
        # For each model, how it was set and called whenever it passed its trial.
        self._passed: WeakKeyDictionary[nn.Module, set[Any]] = WeakKeyDictionary()

    @property
    def edges(self) -> Tensor:
        """The positions of the edges in `data.edge_index`. Edge values need a row for each."""
        edges = self._edges
        return torch.arange(edges.start, edges.stop) if isinstance(edges, slice) else edges

    def run(self, model: nn.Module, *args: Any, **kwargs: Any) -> Any:
        """Calls a model on this process's nodes, as a part of the whole graph.

        Each layer fetches the rows of neighbours that other processes own, and batch normalisation
        takes its statistics over all processes.

        Args:
            model: A module that returns a row for each node, or its `DistributedDataParallel`.
            *args: The model's arguments, with `graph` in place of `edge_index`. Features have a
                row for each of `nodes`, `[n, F]`, and edge values a row for each of `edges`.
            **kwargs: Its keyword arguments.

        Returns:
            The rows of `nodes` in what the model would return on the whole graph, with gradients.

        Raises:
            TrainingError: In every process, if a new or changed model gives another result in parts
                than whole, when it is first tried on a small graph. The message names the module.

        Example:
            >>> import torch.distributed as dist
            >>> from gnnreduce.datasets import block_model
            >>> from gnnreduce.layers import GCNConv
            >>> dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
            >>> data = block_model(100)
            >>> part = Partition(data)
            >>> part.run(GCNConv(16, 4), data.x[part.nodes], part.graph).shape
            torch.Size([100, 4])
            >>> dist.destroy_process_group()
        """
        inner, part, fault = _unwrapped(model), self.graph, None
        passed, setup = self._passed.setdefault(inner, set()), _setup(inner, args, kwargs)
        if setup not in passed:
            fault = find_fault(inner, (args, kwargs), self._outline(), is_partitioned=True)
        fault = _verdict(fault, part.device)
        if fault is None:
            out = run_on_blocks(model, args, kwargs, shares_norms=True)
        elif not (fault.is_proven or fault.is_in_layer):  # It uses ids or sizes of the real graph.
            with noting_calls(inner) as calls:
                out = run_on_blocks(model, args, kwargs, shares_norms=True)
            fault = _verdict(fault_in_calls(calls, self._outline()), part.device)
        if fault is not None:
            raise TrainingError(fault.message)
        if len(passed) >= _MOST_SETUPS:
            passed.clear()
        passed.add(setup)
        return out

    def _outline(self) -> Outline:
        part = self.graph
        degrees = degree_range(counts(part.block.plan))
        return Outline(part.num_nodes, part.num_edges, *self._sizes, degrees, part.device)


def _unwrapped(model: nn.Module) -> nn.Module:
    """Without `DistributedDataParallel`, which would tell the other processes of each call."""
    while isinstance(model, DistributedDataParallel) or is_compiled_wrapper(model):
        model = next(model.children())
    return model


def _setup(model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """What decides the steps of a call, as opposed to the numbers in it."""

    def outline(value: Any) -> Any:
        if isinstance(value, bool | int | float | str):
            return value
        return id(value) if callable(value) else type(value)

    values = [*kwargs, *tree_leaves((args, kwargs))]
    for module in model.modules():
        values += [module, type(module), *vars(module).values()]
        values += forward_hooks(module)
    return tuple(map(outline, values))


def _verdict(fault: Fault | None, device: torch.device) -> Fault | None:
    """The same fault in every process: if one has proof, or if none could try the model."""
    found = torch.tensor([fault is None, fault is not None and fault.is_proven], device=device)
    dist.all_reduce(votes := found.long())
    passes, proofs = votes.tolist()
    if passes and not proofs:
        return None
    faults: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(faults, fault)
    return max(filter(None, faults), key=lambda each: (each.is_proven, each.is_in_layer))


def _assign(data: Data, edge_index: Tensor, device: torch.device) -> tuple[Tensor, Tensor | slice]:
    """The rank that owns each node, and the edges into the nodes of this one."""
    rank, ranks, facts = dist.get_rank(), dist.get_world_size(), stored_facts(data)
    parts = 0 if facts is None else len(facts.part_starts) - 1
    if facts is not None and parts % ranks == 0:
        starts = torch.tensor(facts.part_starts[:: parts // ranks])
        first, last = torch.searchsorted(edge_index[1], starts[rank : rank + 2]).tolist()
        owner = torch.arange(ranks, dtype=torch.int32).repeat_interleave(starts.diff())
        return owner, slice(first, max(first, last))
    if facts is not None:
        logging.getLogger("gnnreduce").warning(
            f"every process reads all edges and METIS runs first; store the graph with --parts "
            f"{ranks} to spare both"
        )
    check_range(edge_index, data.num_nodes, "edge_index")
    owner = torch.empty(data.num_nodes, dtype=torch.int32, device=device)
    if rank == 0:
        owner.copy_(metis_parts(edge_index, data.num_nodes, ranks))
    dist.broadcast(owner, 0)
    owner = owner.cpu()
    return owner, (owner == rank)[edge_index[1]].nonzero()[:, 0]


class _Part(Blocks):
    """One block, whose sources are this rank's nodes and then the boundary, ordered by owner."""

    def __init__(
        self, edge_index: Tensor, nodes: Tensor, owner: Tensor, device: torch.device
    ) -> None:
        ranks, self.device = dist.get_world_size(), device
        self.num_nodes, self.num_edges = len(nodes), edge_index.shape[1]
        for end in edge_index:
            check_range(end, len(owner), "edge_index")
        is_boundary = torch.zeros(len(owner), dtype=torch.bool)
        is_boundary[edge_index[0]] = True
        is_boundary[nodes] = False
        boundary = is_boundary.nonzero()[:, 0]
        boundary = boundary[owner[boundary].argsort(stable=True)]
        sources = torch.cat([nodes, boundary])
        row = torch.full_like(owner, -1, dtype=torch.int32 if len(owner) < 2**31 else torch.int64)
        row[sources] = torch.arange(len(sources), dtype=row.dtype)
        graph = Graph(row[edge_index].to(device), (len(sources), len(nodes)))
        self.block = Block(graph, self.with_boundary, slice(None), slice(None))

        wanted, one_each = owner[boundary].bincount(minlength=ranks).to(device), [1] * ranks
        self.received = wanted.tolist()
        self.sent = all_to_all(wanted, one_each, one_each, torch.empty_like(wanted)).tolist()
        asked = wanted.new_empty(sum(self.sent))
        asked = row[all_to_all(boundary.to(device), self.received, self.sent, asked).cpu()]
        self.outgoing = uncached_plan(asked.to(device), len(nodes))

    def map(self, step: Callable[[Block], Tensor]) -> Tensor:
        return step(self.block)

    def with_boundary(self, x: Tensor) -> Tensor:
        return _Fetch.apply(x, self)


class _Fetch(torch.autograd.Function):
    """This rank's rows, and after them the boundary's. Its adjoint is `_Return`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, part: _Part) -> Tensor:
        ctx.part = part
        out = x.new_empty(len(x) + sum(part.received), *x.shape[1:])
        out[: len(x)] = x
        all_to_all(gather(part.outgoing, x), part.sent, part.received, out[len(x) :])
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _Return.apply(grad, ctx.part), None


class _Return(torch.autograd.Function):
    """This rank's rows, each plus what the other ranks hold for it in their boundaries."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, part: _Part) -> Tensor:
        ctx.part = part
        own, boundary = rows[: part.num_nodes], rows[part.num_nodes :]
        returned = rows.new_empty(sum(part.sent), *rows.shape[1:])
        all_to_all(boundary, part.received, part.sent, returned)
        return segment_sum(part.outgoing, returned).add_(own)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _Fetch.apply(grad, ctx.part), None
