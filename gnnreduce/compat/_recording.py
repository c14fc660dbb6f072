"""Subclasses whose methods open the recorder, for modules of any class."""

import dis
import inspect
from collections.abc import Container, Iterator
from functools import cache
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from gnnreduce._base.torch_private import forget_optimized_plans
from gnnreduce._fusion import call_recorded, recorded, unrecorded

# Any open mode turns off their fast path, whose results differ at padded positions.
ATTENTION = nn.TransformerEncoder, nn.TransformerEncoderLayer, nn.MultiheadAttention
_LIBRARIES = "builtins", "torch", "gnnreduce", "abc", "typing"
_SCRIPTED_GATHERS = "aten::index(", "aten::index_select(", "aten::gather(", "aten::embedding("


class Unannounced:
    """As the first base, it keeps a subclass from any `__init_subclass__` of the user's."""

    def __init_subclass__(cls) -> None:
        pass


def package_of(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]


def entry_points(cls: Any, skipped: Container[str] = ()) -> dict[str, Any]:
    """`forward` and the other public methods that a class adds to torch's, each of them recorded."""
    if issubclass(cls, ATTENTION):
        return {"forward": unrecorded(cls.forward)}
    own = (each for each in cls.__mro__ if package_of(each) not in _LIBRARIES)
    names = {name for each in own for name in vars(each) if not hasattr(nn.Module, name)}
    methods = {name: inspect.getattr_static(cls, name) for name in {*names, "forward"}}
    return {
        name: recorded(method)
        for name, method in methods.items()
        if inspect.isfunction(method) and not name.startswith("_") and name not in skipped
    }


def record_script(module: torch.jit.ScriptModule) -> bool:
    """Has the gathers in a scripted module's `forward` recorded, if it has any."""
    forget_optimized_plans(module)  # Nothing can be fused through their derivatives.
    graph = str(module.inlined_graph) if hasattr(module, "forward") else ""
    has_gathers = any(name in graph for name in _SCRIPTED_GATHERS)
    if has_gathers and not isinstance(module, Unannounced):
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
def finds_base_by_instance(cls: type) -> bool:
    """Whether a method has `super(type(self), self)` or `super(self.__class__, self)`."""
    pairs = {pair for names in _names_read_by(cls) for pair in pairwise(names)}
    return bool(pairs & {("super", "type"), ("super", ".__class__")})


@cache
def compares_classes(cls: type) -> bool:
    """Whether the user's code in a class may tell a module from one of a subclass."""
    own = (each for each in cls.__mro__ if package_of(each) not in (*_LIBRARIES, "torch_geometric"))
    return any(
        name in ("type", ".__class__") and after not in (".__name__", ".__qualname__")
        for each in own
        for names in _names_read_by(each)
        for name, after in pairwise([*names, ""])
    )
