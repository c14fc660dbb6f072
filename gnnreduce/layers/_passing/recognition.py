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
