"""Speeds up a model by changing the classes of its modules."""

import inspect
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar

from torch import nn
from torch_geometric import nn as pyg

from gnnreduce import layers
from gnnreduce._base.errors import BadTypeError
from gnnreduce._base.torch_private import inlined_or_eager
from gnnreduce._fusion import recorded
from gnnreduce.compat._recording import (
    compares_classes,
    entry_points,
    is_always_changed,
    is_recording,
    namespace_like,
    obstacle_to_subclass,
    outermost_modules,
    record,
)
from gnnreduce.layers._edges import for_pyg, has_few_edges
from gnnreduce.layers._passing.recognition import is_from_pyg, is_ours
from gnnreduce.layers._scripting import as_pyg_module_for_script
from gnnreduce.ops import Graph

Model = TypeVar("Model", bound=nn.Module)

# PyG's class for each of ours.
_OURS: dict[type, type] = {
    getattr(pyg, name): getattr(layers, name)
    for name in layers.__all__
    if isinstance(getattr(layers, name), type)
}
_BASES = pyg.MessagePassing, pyg.Aggregation
# Modules that are no `MessagePassing`, and do more with their edges than hand them on.
_READ_EDGES = (pyg.DirGNNConv, pyg.WLConv, pyg.ASAPooling, pyg.EdgePooling, pyg.GraphUNet)
_ENTRIES = "propagate", "edge_updater"
# Steps of PyG's `propagate` that ours does not call.
_INTERNALS = "_check_input", "_collect", "_index_select", "_lift", "_set_size"


def accelerate(model: Model, *, report: bool | Callable[[str, str], object] = False) -> Model:
    """Speeds up the message passing of a model, in place.

    A PyG layer that has a class of the same name in `gnnreduce.layers` becomes an instance of that
    class. In all other code, the gathers, the work on the edges and the reductions are fused where
    they can be, so that they need no tensor with a row for each edge. `fusion_report` says where
    that succeeded.

    The modules, parameters, hooks and `state_dict` keys stay the same, so an optimiser or a
    checkpoint keeps working.

    Args:
        model: Any `torch.nn.Module`. One with no message passing computes what it did before.
        report: If True, prints what was done with each of PyG's layers and each of your own
            modules. A function is instead called with the module's name and that text.

    Returns:
        The same `model`.

    Example:
        >>> from torch_geometric.nn import GCNConv
        >>> conv = accelerate(GCNConv(4, 2), report=True)
        (model): replaced GCNConv by gnnreduce's
        aggr_module: replaced SumAggregation by gnnreduce's
    """
    if not isinstance(model, nn.Module):
        raise BadTypeError(f"model is a {type(model).__name__}; expected a torch.nn.Module")
    if not isinstance(report, bool) and not callable(report):
        raise BadTypeError(f"report is {report!r}; expected a bool or a function")
    # A part gets a subclass, to be fused when it is called alone, unless the model could tell.
    may_change_parts = not compares_classes(model)
    outermost = outermost_modules(model)
    for name, module in model.named_modules():
        outcome = _move(module)
        if module is model or (module in outermost and not outcome):
            recording = record(module, True)
            outcome = outcome or recording
        elif not outcome and (may_change_parts or is_always_changed(module)):
            outcome = record(module, False)
        if outcome and callable(report):
            report(name, outcome)
        elif outcome and report:
            print(f"{name or '(model)'}: {outcome}")
    return model


def _move(module: nn.Module) -> str | None:
    """Changes one module's class if it can, and says what it did."""
    kind: Any = type(module)
    name, base = kind.__name__, next((cls for cls in kind.__mro__ if cls in _OURS), None)
    if is_recording(module):
        return None
    if kind in _READ_EDGES:
        module.__class__ = _extended(kind)
        return f"kept the methods of {name}, which now take a Graph too"
    if base is None or isinstance(module, pyg.aggr.fused.FusedAggregation):
        return None
    if isinstance(module, _OURS[base]):
        return f"already on gnnreduce: {name}"
    obstacle = _obstacle(module, base)
    if obstacle is not None:
        return f"left {name} alone: {obstacle}"
    if kind is base and base not in _BASES:
        module.__class__, outcome = _OURS[base], f"replaced {name} by gnnreduce's"
    else:
        try:
            module.__class__ = _extended(kind)
        except TypeError as error:
            return f"left {name} alone: its class cannot be extended ({error})"
        outcome = f"kept the methods of {name}, on gnnreduce's gather and aggregation"
        if isinstance(module, pyg.MessagePassing):
            outcome += "; gnnreduce.fusion_report(model, *inputs) says what is fused"
    if isinstance(module, layers.Set2Set):
        module.lstm = module.lstm  # Ours takes note of it as it is set, in order to compile.
    for entry in _ENTRIES:
        module.__dict__.pop(entry, None)  # PyG binds its own there when `explain` changes.
    return outcome


def _obstacle(module: nn.Module, base: type) -> str | None:
    kind, own = type(module), module.__dict__
    if obstacle := obstacle_to_subclass(module):
        return obstacle
    if base is pyg.Aggregation:
        uses = getattr(getattr(kind.forward, "__code__", None), "co_names", ())
        return None if "reduce" in uses else "it has no counterpart"
    if not isinstance(module, pyg.MessagePassing):
        return None
    for entry in _ENTRIES:
        if not is_from_pyg(getattr(getattr(module, entry), "__func__", None)):
            return f"it has its own {entry}"
    for step in _INTERNALS:
        if step in own or getattr(kind, step, None) is not getattr(pyg.MessagePassing, step, None):
            return f"it has its own {step}"
    if hasattr(module, "chunk_size"):
        return "it has its own chunk_size"
    return None


@cache
def _extended(original: type) -> type:
    """A class like `original`, with ours just ahead of the PyG class that it derives from."""
    ours = next((_OURS[cls] for cls in original.__mro__ if cls in _OURS), original)
    namespace = namespace_like(original, _blank)
    bases = (ours,) if issubclass(ours, original) else (original, ours)
    extended: Any = type(original.__name__, bases, namespace)
    if not issubclass(ours, pyg.Aggregation) and not is_ours(extended.forward):
        skipped = () if ours is original else dir(ours)
        for name, method in entry_points(original, skipped).items():
            setattr(extended, name, method)
        extended.forward = recorded(_taking_graphs(extended.forward))
    if ours is original:
        extended.__prepare_scriptable__ = as_pyg_module_for_script
    if ours is layers.MessagePassing:
        for entry in _ENTRIES:
            for alias in entry, f"_jinja_{entry}", f"_orig_{entry}":
                theirs = getattr(original, alias, getattr(original, entry))
                setattr(extended, alias, _ours_or_theirs(theirs, getattr(ours, entry)))
    return extended


def _taking_graphs(forward: Any) -> Any:
    """A `forward` that was written for PyG, and so may ask whether its edges are a tensor."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return forward(self, *map(_with_tensors, args), **_with_tensors(kwargs))

    method.__code__ = method.__code__.replace()  # Dynamo limits the compilations of each code.
    return wraps(forward)(method)


def _with_tensors(value: Any) -> Any:
    """`value`, with a tensor for a `Graph`, also in a heterogeneous layer's dict of them."""
    if type(value) is dict and any(isinstance(each, (Graph, dict)) for each in value.values()):
        return {key: _with_tensors(each) for key, each in value.items()}
    return for_pyg(value)


def _ours_or_theirs(theirs: Any, ours: Any) -> Any:
    """`ours`, unless that would be slower, or PyG's own two paths disagree on a reversed pair."""
    # The method that PyG generates also takes the layer's own values by position.
    positions = tuple(inspect.signature(theirs).parameters)[2:]

    @inlined_or_eager
    def method(self: Any, edge_index: Any, *args: Any, **kwargs: Any) -> Any:
        if self._chunk_size is None and self._has_own_message() and has_few_edges(edge_index):
            return theirs(self, edge_index, *args, **kwargs)
        for at, value in enumerate(args):
            kwargs[positions[at]] = value
        size = kwargs.pop("size", None)
        is_ambiguous = self.flow != "source_to_target" and any(
            isinstance(value, (tuple, list)) and len(value) == 2 and value[0] is not value[1]
            for value in kwargs.values()
        )
        return (theirs if is_ambiguous else ours)(self, edge_index, size=size, **kwargs)

    method.__name__ = ours.__name__
    return method


def _blank(original: type) -> Any:
    """Saved models name this function."""
    return object.__new__(_extended(original))
