"""Computes messages for one block of targets at a time, and again in the backward pass."""

import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn as pyg

from gnnreduce._base.errors import BadValueError
from gnnreduce._base.snapshots import Snapshot, restore, snapshot_of
from gnnreduce._base.torch_private import (
    AnyBatchNorm,
    tensor_tables,
    tree_flatten,
    tree_map,
    tree_unflatten,
    version_of,
)
from gnnreduce._core import Chunk, Chunks, chunks_of
from gnnreduce._fusion import gather_rows, recorded, unrecorded
from gnnreduce.layers._passing.arguments import Arguments

# Takes a block, the values of the `message` parameters for its edges, and gives its targets' rows.
Step = Callable[[Chunk, dict[str, Any]], Any]

# glibc puts the little that a block leaves behind between its large tensors, whose holes are then
# too small for the next block's. Unless their pages are handed back now and then, the process
# grows by about a tensor for each block, which is what blocks are there to prevent.
_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
_BLOCKS_PER_TRIM, _EDGES_PER_TRIM = 4, 2**17

# Besides batch normalisation and PyG's LayerNorm, these take statistics across rows.
_ACROSS_ROWS = pyg.GraphNorm, pyg.GraphSizeNorm, pyg.MeanSubtractionNorm, pyg.PairNorm


@unrecorded
def over_blocks(layer: Any, arguments: Arguments, wanted: dict[str, str], step: Step) -> Any:
    """Joins the results of `step` for each block. `wanted` gives each parameter's method.

    Each block is fused on its own, and alike in both of its runs.
    """
    plan = arguments.plan
    uncopied: list[tuple[str, Tensor, int]] = []
    attributes: Snapshot = []
    blocks = chunks_of(plan, layer.chunk_size)
    pickers = {
        name: _picker(arguments, method, name, blocks, uncopied) for name, method in wanted.items()
    }
    period = max(_BLOCKS_PER_TRIM, _EDGES_PER_TRIM // layer.chunk_size)

    @recorded
    def messages_of(at: int) -> Any:
        return step(blocks.blocks[at], {name: pick(at) for name, pick in pickers.items()})

    def run(_: Tensor, at: int) -> Any:
        if at % period == period - 1 and _TRIM is not None and plan.target.tensor.is_cpu:
            _TRIM(0)
        with _as_in_forward_pass(attributes, uncopied):
            return messages_of(at)

    # The tensor tells `checkpoint` whose random state and autocast mode to restore.
    witness, results = plan.target.tensor, []
    stored: dict[str, list[Tensor]] = {}
    with _refusing_batch_statistics(layer):
        for at in range(len(blocks.blocks)):
            before = dict(vars(layer))
            results.append(
                checkpoint(run, witness, at, use_reentrant=False)
                if torch.is_grad_enabled()
                else run(witness, at)
            )
            for name, value in vars(layer).items():
                if isinstance(value, Tensor) and value is not before.get(name):
                    stored.setdefault(name, []).append(value)
    # Not recorded, since their graphs refer to the record and so would never be freed.
    vars(layer).update(dict.fromkeys(stored))
    for name, parameter in layer.named_parameters():
        _watch(uncopied, name, parameter)
    attributes += snapshot_of(
        t for each in layer.modules() for t in (vars(each), *tensor_tables(each))
    )
    for name, parts in stored.items():
        setattr(layer, name, _joined(layer, name, parts, blocks))
    return tree_map(lambda *parts: torch.cat(parts, layer.node_dim), *results)


def _watch(uncopied: list[tuple[str, Tensor, int]], name: str, value: Any) -> None:
    """Notes a value that is not copied, so that a write to it is an error as in autograd."""
    if isinstance(value, Tensor) and not is_lazy(value) and not value.is_inference():
        uncopied.append((name, value, version_of(value)))


@contextmanager
def _as_in_forward_pass(attributes: Snapshot, uncopied: Any) -> Iterator[None]:
    """By the backward pass, the layer may have been called with other settings, put in evaluation
    mode, or given its own parameters back by `functional_call`."""
    for name, value, version in uncopied if attributes else ():
        if version_of(value) != version:
            raise RuntimeError(
                f"{name} was changed in place, but with chunk_size the backward pass computes "
                "the messages from it again; change a copy, or use chunk_size=None"
            )
    present = snapshot_of(table for table, _ in attributes)
    try:
        restore(attributes)
        yield
    finally:
        restore(present)


def _picker(
    arguments: Arguments, method: str, name: str, blocks: Chunks, uncopied: Any
) -> Callable[[int], Any]:
    """A function from a block's number to its value for the parameter `name`."""
    rows, node_dim = arguments.nodes.get(name), arguments.layer.node_dim
    if isinstance(rows, Tensor):
        # A copy, for the backward pass of `x += layer(x)`. It is small beside the messages.
        rows, dim = rows.clone() if torch.is_grad_enabled() else rows, node_dim % rows.dim()
        if name.endswith("_j"):
            return lambda at: gather_rows(
                blocks.blocks[at].plan.by_source(), blocks.blocks[at].source_rows(rows, dim), dim
            )
        targets = blocks.split_targets(rows, dim)
        return lambda at: gather_rows(blocks.blocks[at].plan, targets[at], dim)

    value, edges = arguments.value(method, name), arguments.plan.num_edges
    leaves, shape = tree_flatten(value)
    cut: dict[int, tuple[Tensor, ...]] = {}
    for place, leaf in enumerate(leaves):
        axis = 1 if name == "edge_index" else _edge_axis(leaf, edges, node_dim)
        if axis is not None and leaf is not None:
            cut[place] = blocks.split_edges(leaf, axis)
            leaves[place] = cut[place][0]
        _watch(uncopied, name, leaves[place])
    if not cut:
        return lambda at: value
    return lambda at: tree_unflatten(
        [cut[place][at] if place in cut else leaf for place, leaf in enumerate(leaves)], shape
    )


def _edge_axis(value: Any, edges: int, node_dim: int) -> int | None:
    """The axis along which a value has one entry for each edge, if there is one."""
    if isinstance(value, Tensor):
        for dim in node_dim, 0:
            if -value.dim() <= dim < value.dim() and value.shape[dim] == edges:
                return dim % value.dim()
    return None


def _joined(layer: Any, name: str, parts: list[Tensor], blocks: Chunks) -> Tensor:
    """What each block stored on the layer, such as attention weights, for all edges in order."""
    sizes = [block.plan.num_edges for block in blocks.blocks]
    for dim in layer.node_dim, 0:
        if [part.shape[dim] for part in parts if -part.dim() <= dim < part.dim()] == sizes:
            whole = torch.cat(parts, dim)
            if blocks.order is None:
                return whole
            return whole.index_select(dim, blocks.order.target.tensor.argsort())
    raise BadValueError(
        f"chunk_size is {layer.chunk_size}, but {type(layer).__name__} sets self.{name} from the "
        "messages of each block alone; expected a row of it for each edge, or chunk_size=None"
    )


def _mixes_edges(module: nn.Module, is_told_targets: bool) -> bool:
    if isinstance(module, pyg.InstanceNorm):
        return not is_told_targets and (module.training or module.running_mean is None)
    if isinstance(module, AnyBatchNorm):
        return module.training or module.running_mean is None
    is_graph_wide = isinstance(module, pyg.LayerNorm) and module.mode == "graph"
    return not is_told_targets and (is_graph_wide or isinstance(module, _ACROSS_ROWS))


@contextmanager
def _refusing_batch_statistics(layer: Any) -> Iterator[None]:
    def refuse(module: nn.Module, inputs: Any) -> None:
        raise BadValueError(
            f"chunk_size is {layer.chunk_size}, but the messages pass through a "
            f"{type(module).__name__} that would take its statistics from each block alone; use "
            "chunk_size=None, or a normalisation of single rows such as torch.nn.LayerNorm"
        )

    aggregation = layer.aggr_module
    told_targets = set(aggregation.modules()) if isinstance(aggregation, nn.Module) else ()
    for module in told_targets:
        if isinstance(module, (pyg.LSTMAggregation, pyg.GRUAggregation)):
            raise BadValueError(
                f"chunk_size is {layer.chunk_size}, but the result of {type(module).__name__} "
                "depends on the longest group that it is given; use chunk_size=None"
            )
    with ExitStack() as hooks:
        for module in layer.modules():
            if _mixes_edges(module, module in told_targets):
                hooks.enter_context(module.register_forward_pre_hook(refuse))
        yield
