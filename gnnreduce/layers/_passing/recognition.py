"""Tells what a method of a `MessagePassing` class is, without calling it."""

from types import FunctionType
from typing import Any

from torch_geometric import nn as pyg


def is_ours(definition: Any) -> bool:
    """Whether a class or a function is one of this package's."""
    is_definition = isinstance(definition, (type, FunctionType))
    return is_definition and f"{definition.__module__}.".startswith("gnnreduce.layers.")


def is_from_pyg(method: Any) -> bool:
    """Whether `method` is PyG's `propagate` or `edge_updater`, as written or as generated."""
    if method in (pyg.MessagePassing.propagate, pyg.MessagePassing.edge_updater):
        return True
    if not isinstance(method, FunctionType):
        return False
    module = method.__globals__
    return method.__module__.endswith(f"_{method.__name__}") and "CollectArgs" in module


def message_form(method: Any) -> str | None:
    """The name of the form below whose instructions `method` has, whatever it calls its values.

    Equal instructions compute the same thing and have no other effect, so the call can be spared.
    """
    if method is pyg.MessagePassing.message:
        return "copy"
    return _FORMS.get(_instructions(method)) if isinstance(method, FunctionType) else None


def _instructions(function: Any) -> tuple[Any, ...]:
    code = function.__code__
    return code.co_code, code.co_names, repr(code.co_consts), code.co_argcount, code.co_nlocals


_FORMS = {
    _instructions(function): form
    for form, function in (
        ("copy", lambda self, x_j: x_j),
        ("scale", lambda self, x_j, w: w.view(-1, 1) * x_j),
        ("scale", lambda self, x_j, w: x_j * w.view(-1, 1)),
        ("scale", lambda self, x_j, w: w.unsqueeze(-1) * x_j),
        ("scale", lambda self, x_j, w: x_j * w.unsqueeze(-1)),
        ("scale if given", pyg.GCNConv.message),
    )
}
