"""Lets `torch.jit.script` compile PyG's own code in place of ours, which it cannot read.

TorchScript takes a module's methods from its class, and would leave any other module that we gave
it in the user's model. So a module changes its class, and changes back when it is next looked at
outside `torch.jit.script`.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.inspector import Inspector

from gnnreduce._base.torch_private import is_script_compiling
from gnnreduce.layers._passing.recognition import is_ours

F = TypeVar("F", bound=Callable[..., Any])


def scripted_as(other: Callable[..., Any]) -> Callable[[F], F]:
    """Marks a function in whose place TorchScript compiles `other`."""

    def mark(function: F) -> F:
        vars(function)["__prepare_scriptable__"] = lambda: other
        return function

    return mark


def as_pyg_module_for_script(module: Any) -> nn.Module:
    """`module`, which until scripting ends has no class of ours."""
    own: type = type(module)
    plain = _without_ours(own)
    if plain is not own and isinstance(module, pyg.MessagePassing):
        _generate_propagate(module, plain)
    module.__class__ = _scriptable_class(own)
    return module


@cache
def _without_ours(cls: type) -> type:
    """The class that `cls` would be if it derived from PyG's classes in place of ours."""
    if "_extends" in vars(cls):  # by `accelerate`
        return vars(cls)["_extends"]
    if not any(map(is_ours, cls.__mro__)):
        return cls
    if is_ours(cls):
        return next(base for base in cls.__mro__ if base.__module__.startswith("torch_geometric."))
    members = {
        name: value
        for name, value in vars(cls).items()
        if name not in ("__dict__", "__weakref__") and not is_ours(value)
    }
    bases = tuple(map(_without_ours, cls.__bases__))
    return type(cls.__name__, bases, members | {"__qualname__": cls.__qualname__})


def _generate_propagate(module: Any, plain: type) -> None:
    """Gives `plain` the typed `propagate` that PyG writes when a class is first instantiated."""
    scratch: Any = object.__new__(plain)
    inspector = Inspector(plain)
    vars(scratch).update(vars(module), inspector=inspector)
    inspector.inspect_signature(scratch.message)
    inspector.inspect_signature(scratch.aggregate, exclude=[0, "aggr"])
    inspector.inspect_signature(scratch.message_and_aggregate, exclude=[0])
    inspector.inspect_signature(scratch.update, exclude=[0])
    inspector.inspect_signature(scratch.edge_update)
    scratch._set_jittable_templates()


@cache
def _scriptable_class(own: type) -> type:
    plain = _without_ours(own)

    def __getattribute__(self: Any, name: str) -> Any:
        if not is_script_compiling():
            object.__setattr__(self, "__class__", own)
            return getattr(self, name)
        return object.__getattribute__(self, name)

    names = {"__module__": plain.__module__, "__qualname__": plain.__qualname__}
    return type(plain.__name__, (plain,), {"__getattribute__": __getattribute__, **names})
