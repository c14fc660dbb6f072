"""Moves a PyG model onto our kernels by changing the classes of its modules."""

import dis
import inspect
import re
from collections.abc import Callable
from functools import cache, wraps
from itertools import pairwise
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn.utils.parametrize import is_parametrized
from torch_geometric import nn as pyg

from gnnreduce import layers
from gnnreduce._base.errors import BadTypeError
from gnnreduce._base.torch_private import inlined_or_eager
from gnnreduce._fusion import notes
from gnnreduce.compat._readouts import redirect_readouts
from gnnreduce.layers._edges import are_few, for_pyg
from gnnreduce.layers._passing.recognition import is_from_pyg, is_ours
from gnnreduce.layers._scripting import disguised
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
_KNOWN = "builtins", "torch", "gnnreduce"
_REDUCES = re.compile("index_add|index_reduce|scatter(?!_$)|segment_")


def accelerate(model: Model, *, report: bool | Callable[[str, str], object] = False) -> Model:
    """Puts a PyG model on gnnreduce's kernels, in place, and returns it.

    The modules, parameters, hooks and `state_dict` keys stay the same objects, so an optimiser or
    a checkpoint keeps working. A layer that has a namesake in `gnnreduce.layers` becomes that. Any
    other `MessagePassing` keeps its own methods, which are fused: see `fusion_report`.

    Args:
        model: Any module. What is not PyG's in it, or cannot be moved safely, is left alone.
        report: True prints what became of each module that concerns PyG. A function is given
            that module's name and the same words instead.

    >>> from torch_geometric.nn import GCNConv
    >>> conv = accelerate(GCNConv(4, 2), report=True)
    (model): replaced GCNConv by gnnreduce's
    aggr_module: replaced SumAggregation by gnnreduce's
    """
    if not isinstance(model, nn.Module):
        raise BadTypeError(f"model is a {type(model).__name__}; expected a torch.nn.Module")
    if not isinstance(report, bool) and not callable(report):
        raise BadTypeError(f"report is {report!r}; expected a bool or a function")
    for name, module in model.named_modules():
        outcomes = [_move(module), redirect_readouts(module), report and _other_door(module)]
        outcome = "; ".join(part for part in outcomes if isinstance(part, str))
        if outcome and callable(report):
            report(name, outcome)
        elif outcome and report:
            print(f"{name or '(model)'}: {outcome}")
    return model


def _move(module: nn.Module) -> str | None:
    """Changes one module's class if it can, and says what it did."""
    kind: type = type(module)
    name, base = kind.__name__, next((cls for cls in kind.__mro__ if cls in _OURS), None)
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


def _other_door(module: nn.Module) -> str | None:
    """A hint for a module that reduces over edges by itself. With no inputs, names must do."""
    if isinstance(module, (*_BASES, torch.jit.ScriptModule)):
        return None
    kinds = (cls for cls in type(module).__mro__ if cls.__module__.partition(".")[0] not in _KNOWN)
    methods = [each for cls in kinds for each in vars(cls).values() if inspect.isfunction(each)]
    methods += [
        helper
        for method in methods
        for name in method.__code__.co_names
        if inspect.isfunction(helper := method.__globals__.get(name))
        and helper.__module__ == method.__module__
    ]
    if not any(_REDUCES.match(name) for each in methods for name in each.__code__.co_names):
        return None
    return 'it has plain gather or scatter code, which torch.compile(backend="gnnreduce") fuses'


def _obstacle(module: nn.Module, base: type) -> str | None:
    kind, own = type(module), module.__dict__
    if is_parametrized(module):
        return "its class belongs to a parametrization"
    if "forward" in own:
        return "its forward has been replaced"
    if any(_finds_base_by_instance(cls) for cls in kind.__mro__[: kind.__mro__.index(base)]):
        return "it gives super() the class of the instance, which a subclass would change"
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
def _finds_base_by_instance(cls: type) -> bool:
    """Whether a method has `super(type(self), self)` or `super(self.__class__, self)`."""
    for name, method in vars(cls).items():
        if name != "__init__" and inspect.isfunction(method):
            steps = dis.get_instructions(method)
            names = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_ATTR")]
            if {("super", "type"), ("super", "__class__")} & set(pairwise(names)):
                return True
    return False


@cache
def _extended(original: type) -> type:
    """A class like `original`, with ours just ahead of the PyG class that it derives from."""
    ours = next((_OURS[cls] for cls in original.__mro__ if cls in _OURS), original)

    def reduce(self: Any, protocol: int) -> Any:
        return _blank, (original,), self.__getstate__()

    namespace = {
        "__module__": original.__module__,
        "__qualname__": original.__qualname__,
        "__doc__": original.__doc__,
        "_extends": original,
        "__reduce_ex__": reduce,  # Pickle cannot find this class by its name.
    }
    bases = (ours,) if issubclass(ours, original) else (original, ours)
    extended: Any = type(original.__name__, bases, namespace)
    if not issubclass(ours, pyg.Aggregation) and not is_ours(extended.forward):
        extended.forward = _taking_graphs(extended.forward)
    if ours is original:
        extended.__prepare_scriptable__ = disguised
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
        if self._chunk_size is None and self._has_own_message() and are_few(edge_index):
            notes.note_too_small(self.message)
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
