"""Lets TorchScript call a Python function, as an operator that decomposes into our kernels."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from gnnreduce._core.registration.primitive import LIBRARY
from gnnreduce._core.registration.script_source import scripts_as_operator

F = TypeVar("F", bound=Callable[..., Any])


def define_composite(library: torch.library.Library, schema: str, function: Any) -> str:
    """Defines an operator that simply calls `function`, and returns its name."""
    # Conservative, since `out` is written to: a call whose result is unused must still run.
    library.define(schema, alias_analysis="CONSERVATIVE")
    name = schema.partition("(")[0]
    for key in ("CompositeImplicitAutograd", "FuncTorchDynamicLayerFrontMode"):
        library.impl(name, function, key)
    return name


def scriptable(*schemas: str) -> Callable[[F], F]:
    """Marks a function that scripted callers reach through the operator with these overloads."""

    def register(function: F) -> F:
        for schema in schemas:
            define_composite(LIBRARY, schema, function)
        scripts_as_operator(function, schemas)
        return function

    return register
