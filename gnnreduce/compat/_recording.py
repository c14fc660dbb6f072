"""Subclasses whose methods open the recorder, for modules of any class."""

import dis
import inspect
from collections.abc import Callable, Container, Iterator
from functools import cache
from itertools import pairwise
from typing import Any

import torch
from torch import fx, nn
from torch.nn.utils.parametrize import is_parametrized
from torch_geometric import nn as pyg

from gnnreduce._base.torch_private import forget_optimized_plans
from gnnreduce._fusion import call_recorded, recorded, unrecorded
from gnnreduce.layers import MessagePassing
from gnnreduce.layers._scripting import as_pyg_module_for_script

# Any open mode turns off their fast path, whose results differ at padded positions.
_ATTENTION = nn.TransformerEncoder, nn.TransformerEncoderLayer, nn.MultiheadAttention
_LIBRARIES = "builtins", "torch", "gnnreduce", "abc", "typing"
# Modules that never meet an edge list, some of which our layers know by their classes.
_PARTS = "torch.", *(f"torch_geometric.nn.{name}" for name in ("dense", "norm", "models.mlp"))
_SCRIPTED_GATHERS = "aten::index(", "aten::index_select(", "aten::gather(", "aten::embedding("
_PICKLING = "__reduce__", "__reduce_ex__"
_RECORDED = "its gathers and reductions are fused; gnnreduce.fusion_report(model, *inputs) says how"


class Unannounced:
    """As the first base, it keeps a subclass from any `__init_subclass__` of the user's."""

    def __init_subclass__(cls) -> None:
        pass


def _package_of(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]


def is_recording(module: nn.Module) -> bool:
    return isinstance(module, Unannounced)


def is_always_changed(module: nn.Module) -> bool:
    """Whether it needs its subclass even within a model that is recorded."""
    return isinstance(module, (*_ATTENTION, torch.jit.ScriptModule))


def outermost_modules(model: nn.Module) -> set[nn.Module]:
    """The model, or its parts if it is only a container or one of torch's wrappers."""
    if _package_of(type(model)) != "torch" or isinstance(model, (nn.Sequential, fx.GraphModule)):
        return {model}
    return {each for child in model.children() for each in outermost_modules(child)}


def record(module: nn.Module, is_outermost: bool) -> str | None:
    """Gives a module a class whose methods open the recorder, and says so if it is the user's."""
    kind: Any = type(module)
    if isinstance(module, torch.jit.ScriptModule):
        return _RECORDED if _record_script(module) else None
    is_moved = hasattr(kind, "_extends") or isinstance(module, (MessagePassing, pyg.Aggregation))
    is_part = str(kind.__module__).startswith(_PARTS) and not isinstance(module, _ATTENTION)
    if is_moved or (is_part and not (is_outermost and module in outermost_modules(module))):
        return None
    obstacle = obstacle_to_subclass(module)
    has_own_pickle = any(name in vars(cls) for cls in kind.__mro__[:-1] for name in _PICKLING)
    if has_own_pickle and not isinstance(module, fx.GraphModule):
        obstacle = "it has its own way to be pickled"
    try:
        module.__class__ = kind if obstacle else _subclass_of(kind)
    except TypeError as error:
        obstacle = f"its class cannot be extended ({error})"
    if obstacle is not None:
        return f"left {kind.__name__} alone: {obstacle}" if is_outermost else None
    return None if _package_of(kind) in ("torch", "torch_geometric") else _RECORDED


def obstacle_to_subclass(module: nn.Module) -> str | None:
    if is_parametrized(module):
        return "its class belongs to a parametrization"
    if "forward" in vars(module):
        return "its forward has been replaced"
    if any(map(_finds_base_by_instance, _users_classes(type(module)))):
        return "it passes type(self) to super(), which would break in a subclass"
    return None


def namespace_like(original: type, blank: Callable[[type], Any]) -> dict[str, Any]:
    """For a subclass that passes for `original`. `blank` makes an empty instance of it."""

    def reduce(self: Any, protocol: int) -> Any:
        return blank, (original,), self.__getstate__()

    return {
        "__module__": original.__module__,
        "__qualname__": original.__qualname__,
        "__doc__": original.__doc__,
        "_extends": original,
        "__reduce_ex__": reduce,  # Pickle cannot find the subclass by its name.
    }


@cache
def _subclass_of(original: Any) -> type:
    def prepare_for_script(module: nn.Module) -> nn.Module:
        module = getattr(original, "__prepare_scriptable__", lambda same: same)(module)
        return as_pyg_module_for_script(module) if is_recording(module) else module

    skipped = dir(pyg.MessagePassing) if issubclass(original, pyg.MessagePassing) else ()
    namespace = namespace_like(original, _blank) | entry_points(original, skipped)
    namespace["__prepare_scriptable__"] = prepare_for_script
    if issubclass(original, fx.GraphModule):
        del namespace["__reduce_ex__"]
        namespace["__deepcopy__"] = _copy_of_graph_module
    return type(original.__name__, (Unannounced, original), namespace)


def _copy_of_graph_module(module: Any, memo: dict[int, Any]) -> Any:
    """torch derives a class for the copy from the first base, which must be the module's own."""
    recording = type(module)
    module.__class__ = recording._extends
    try:
        copied = module.__deepcopy__(memo)
    finally:
        module.__class__ = recording
    record(copied, True)
    return copied


def _blank(original: type) -> Any:
    """Saved models name this function."""
    return object.__new__(_subclass_of(original))


def entry_points(cls: Any, skipped: Container[str] = ()) -> dict[str, Any]:
    """`forward` and the other public methods that a class adds to torch's, each recorded."""
    if issubclass(cls, _ATTENTION):
        return {"forward": unrecorded(cls.forward)}
    own = (each for each in cls.__mro__ if _package_of(each) not in _LIBRARIES)
    names = {name for each in own for name in vars(each)}
    names = {name for name in names if not hasattr(nn.Module, name) and name not in skipped}
    methods = {name: inspect.getattr_static(cls, name) for name in {*names, "forward"}}
    return {
        name: recorded(method)
        for name, method in methods.items()
        if inspect.isfunction(method) and not name.startswith("_")
    }


def _record_script(module: torch.jit.ScriptModule) -> bool:
    """Has the gathers in a scripted module's `forward` recorded, if it has any."""
    forget_optimized_plans(module)  # Nothing can be fused through their derivatives.
    graph = str(module.inlined_graph) if hasattr(module, "inlined_graph") else ""
    has_gathers = any(name in graph for name in _SCRIPTED_GATHERS)
    if has_gathers and not is_recording(module):
        object.__setattr__(module, "__class__", _recorded_script(type(module)))
    return has_gathers


@cache
def _recorded_script(cls: Any) -> type:
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return cls.__call__(self, *args, **kwargs)
        return call_recorded(cls.__call__, (self, *args), kwargs, is_script=True)

    return type(cls.__name__, (Unannounced, cls), {"__call__": call, "__module__": cls.__module__})


def _names_read_by(cls: type) -> Iterator[list[str]]:
    """For each method that may run in a call, the globals and the attributes that it reads."""
    for name, method in vars(cls).items():
        if name not in ("__init__", "__repr__") and inspect.isfunction(method):
            steps = dis.get_instructions(method)
            yield [
                step.argval if step.opname == "LOAD_GLOBAL" else f".{step.argval}"
                for step in steps
                if step.opname in ("LOAD_GLOBAL", "LOAD_ATTR")
            ]


@cache
def _finds_base_by_instance(cls: type) -> bool:
    """Whether a method has `super(type(self), self)` or `super(self.__class__, self)`."""
    pairs = {pair for names in _names_read_by(cls) for pair in pairwise(names)}
    return bool(pairs & {("super", "type"), ("super", ".__class__")})


def _users_classes(cls: type) -> list[Any]:
    known = *_LIBRARIES, "torch_geometric"
    return [each for each in cls.__mro__ if _package_of(each) not in known]


def compares_classes(model: nn.Module) -> bool:
    """Whether the user's code in a model may tell a module from one of a subclass."""
    classes = {cls for module in model.modules() for cls in _users_classes(type(module))}
    return any(
        name in ("type", ".__class__") and after not in (".__name__", ".__qualname__")
        for cls in classes
        for names in _names_read_by(cls)
        for name, after in pairwise([*names, ""])
    )
