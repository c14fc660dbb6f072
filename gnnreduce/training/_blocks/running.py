"""Runs the layers of a model, as they are, on a graph that comes in blocks.

| the layer | what is done for it |
|---|---|
| meets the edges only in `_aggregated` | that one step runs on the blocks |
| takes a pair of source and target rows | its `forward` runs on each block |
| `PNAConv` | the same, with the sources as further targets, which are then dropped |

The first way moves the fewest bytes, as rows are fetched at the width at which they are summed, and
it is right for any number of hops. Any other layer is refused: it might read a source's degree or a
source's neighbours, and a block has neither.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

from gnnreduce import layers
from gnnreduce._base.plan import Side
from gnnreduce._base.torch_private import tree_leaves
from gnnreduce._core import is_isolated
from gnnreduce.layers._aggregation import reduction_of
from gnnreduce.layers._conv.convolution import Convolution
from gnnreduce.layers._edges import InParts, as_pair
from gnnreduce.ops import Graph
from gnnreduce.training._blocks.graphs import Block, Blocks
from gnnreduce.training._distributed.team import SHARED_NORMS, batch_norm_over_ranks
from gnnreduce.training._settings import TrainingError


@contextmanager
def replacing_forward(model: nn.Module, kind: Any, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Meanwhile each module of a `kind` calls `wrapper(module, forward, *args, **kwargs)`."""
    modules = [module for module in model.modules() if isinstance(module, kind)]
    before = [vars(module).get("forward") for module in modules]
    try:
        for module in modules:
            vars(module)["forward"] = partial(wrapper, module, module.forward)
        yield
    finally:
        for module, forward in zip(modules, before, strict=True):
            vars(module).pop("forward", None)
            vars(module).update({} if forward is None else {"forward": forward})


def run_on_blocks(
    model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], shares_norms: bool = False
) -> Any:
    """Calls a model whose layers are given `Blocks` for their `edge_index`.

    With `shares_norms`, batch normalisation takes its statistics over all processes.
    """
    norms = SHARED_NORMS if shares_norms else ()
    with (
        replacing_forward(model, MessagePassing, _forward),
        replacing_forward(model, norms, batch_norm_over_ranks),
    ):
        return model(*args, **kwargs)


@cache
def _signature(kind: Any) -> inspect.Signature:
    return inspect.signature(kind.forward)


def _forward(layer: Any, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    arguments = bound(layer, args, kwargs)
    return forward(*args, **kwargs) if arguments is None else run_layer(layer, forward, arguments)


def bound(
    layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any], instead: Blocks | None = None
) -> dict[str, Any] | None:
    """The arguments of a call by name, or None if it is not a call on blocks.

    Raises for whatever can be seen to be wrong without running the layer.
    """
    if not any(isinstance(value, Blocks) for value in (*args, *kwargs.values())):
        return None
    _, *given = _signature(layer.__class__).bind(layer, *args, **kwargs).arguments.items()
    arguments = dict(given)
    if not isinstance(arguments.get("edge_index"), Blocks) or "x" not in arguments:
        raise refusal(layer, "its forward does not call its arguments x and edge_index")
    if layer.flow != "source_to_target":
        raise refusal(layer, "its flow is not 'source_to_target'")
    if arguments.get("return_attention_weights") is not None:
        raise refusal(layer, "it is asked for its attention weights")
    arguments.pop("size", None)
    blocks = (instead or arguments["edge_index"]).for_layer(is_single_hop=not hasattr(layer, "K"))
    arguments["edge_index"] = blocks
    sources, (nodes, edges) = as_pair(arguments["x"])[0], blocks.expected_rows
    if layer.node_dim % sources.dim() != 0:
        raise refusal(layer, "x does not have its nodes along dim 0")
    if len(sources) != blocks.num_nodes:
        raise TrainingError(
            f"x has {len(sources):,} rows; expected {nodes:,}, one for each node here, in "
            f"{type(layer).__name__}"
        )
    for name, value in arguments.items():
        if name.startswith("edge_") and _is_rows(value) and len(value) != blocks.num_edges:
            raise TrainingError(
                f"{name} has {len(value):,} rows; expected {edges:,}, one for each edge here, in "
                f"{type(layer).__name__}"
            )
    if only_aggregates(layer):
        return arguments
    if not _takes_pair(layer) and type(layer) is not layers.PNAConv:
        raise refusal(
            layer,
            "it may need more than each target's own edges; use a layer of gnnreduce.layers "
            "without hooks, or one whose forward is annotated to take x as a (sources, targets) "
            "tuple",
        )
    for name, value in arguments.items():
        is_cut = name == "x" or (name.startswith("edge_") and isinstance(value, Tensor))
        if not is_cut and any(map(_is_rows, tree_leaves(value))):
            raise refusal(
                layer,
                f"its argument {name} would not be renumbered with the nodes and edges; put values "
                "of the nodes in x, and give those of the edges as a tensor named edge_*",
            )
    return arguments


def run_layer(layer: Any, forward: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Runs a call that `bound` has accepted."""
    blocks, takes_pair = arguments["edge_index"], _takes_pair(layer)
    sources, targets = as_pair(arguments["x"])
    if only_aggregates(layer):
        if takes_pair and targets is not None:
            arguments = {**arguments, "x": (sources, blocks.targets(targets))}
        return forward(**{**arguments, "edge_index": _InBlocks(layer, blocks, sources)})

    def step(block: Block) -> Tensor:
        local = {
            name: value[block.edges] if name.startswith("edge_") and _is_rows(value) else value
            for name, value in arguments.items()
        }
        rows, graph = block.sources(sources), block.graph
        if not takes_pair:
            local.update(x=rows, edge_index=Graph(graph.edge_index, len(rows)))
            return forward(**local)[: graph.num_targets]
        own = None if targets is None else targets[block.targets]
        # Any other forward may ask whether its edges are a tensor, and skip a step if not.
        local.update(x=(rows, own), edge_index=graph if _is_ours(layer) else graph.edge_index)
        return forward(**local)

    return blocks.map(step)


def _is_rows(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dim() > 0


def refusal(layer: nn.Module | str, cause: str) -> TrainingError:
    name = layer if isinstance(layer, str) else type(layer).__name__
    return TrainingError(f"{name} cannot run on a part of a graph: {cause}")


def _takes_pair(layer: Any) -> bool:
    annotation = _signature(layer.__class__).parameters["x"].annotation
    return "tuple" in str(annotation).lower() or type(layer) is layers.RGCNConv


def _is_ours(layer: Any) -> bool:
    return bool(type(layer).forward.__module__.startswith("gnnreduce.layers."))


def only_aggregates(layer: Any) -> bool:
    return isinstance(layer, Convolution) and layer._takes_parts()


class _InBlocks(InParts):
    """The graph of one call of a layer.

    D^-1/2 (A + I) D^-1/2 x is taken from the right: each row is scaled where its degree is known,
    before it is fetched.
    """

    def __init__(self, layer: Any, blocks: Blocks, x: Tensor) -> None:
        nothing, sizes = x.new_empty(0, dtype=torch.int64), (len(blocks.targets(x)), len(x))
        super().__init__(*(Side(nothing, size, blocks.num_edges, "edge_index") for size in sizes))
        self.layer, self.blocks = layer, blocks
        # Set by `normalise`: the given weights, and columns of D^-1/2 and of the loops' weights.
        self.weight: Tensor | None = None
        self.scale: Tensor | None = None
        self.loop: Tensor | None = None

    def normalise(self, x: Tensor, weight: Tensor | None, loop_weight: float | None) -> None:
        if reduction_of(self.layer.aggr_module) != "sum":
            raise refusal(self.layer, "it normalises by degree, and its aggr is not a sum")
        dtype = torch.promote_types(x.dtype, torch.float32)
        degree, loop = self.blocks.degrees(weight, loop_weight, dtype)[: len(x)].unbind(1)
        isolated = is_isolated(degree.detach())
        self.scale = degree.masked_fill(isolated, 1).rsqrt().masked_fill(isolated, 0).unsqueeze(1)
        self.weight = weight
        if loop_weight is not None:
            self.loop, self.num_edges = loop.unsqueeze(1), self.num_edges + self.num_targets

    def aggregated(self, x: Tensor, weight: Tensor | None) -> Tensor:
        if self.scale is None:
            return self.spread(x, weight)
        loop, edges = self.loop, self.blocks.num_edges
        if weight is None:
            weight = self.weight
        else:  # APPNP's dropout: a factor for each edge, and then for each loop.
            loop = None if loop is None else loop * weight[edges:].unsqueeze(1)
            weight = weight[:edges] if self.weight is None else weight[:edges] * self.weight
        x = x * self.scale.to(x.dtype)
        out = self.spread(x, weight)
        if loop is not None:
            out = torch.addcmul(out, x[: len(out)], loop[: len(out)].to(x.dtype))
        return out * self.scale[: len(out)].to(x.dtype)

    def spread(self, x: Tensor, weight: Tensor | None) -> Tensor:
        def step(block: Block) -> Tensor:
            values = None if weight is None else weight[block.edges]
            if self.loop is not None:
                values = block.weights_without_loops(values, x.dtype)
            out = self.layer._aggregated(block.plan, block.sources(x), values)
            if block.boost is not None and reduction_of(self.layer.aggr_module) == "sum":
                return out * block.boost.unsqueeze(1)
            return out

        return self.blocks.map(step)
