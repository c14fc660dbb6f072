"""Lets `torch.jit.script` take a function of ours itself, and not only a caller of it."""

import linecache
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch

from gnnreduce._base.torch_private import schema_of, script_as_operator


def scripts_as_operator(function: Callable[..., Any], schemas: Sequence[str]) -> None:
    """Scripted callers get the operator with these overloads in place of `function`. Scripting
    `function` gives a call of the overload that takes the most as plain numbers."""
    plainest = min(schemas, key=lambda schema: schema.partition("->")[0].count("Tensor"))
    name, _, overload = plainest.partition("(")[0].partition(".")
    script_as_operator(function, f"gnnreduce::{name}")
    vars(function)["__prepare_scriptable__"] = partial(_caller, name, overload or "default")


@cache
def _caller(name: str, overload: str) -> Callable[..., Any]:
    """TorchScript reads a function's source, so that is written out and kept for `inspect`."""
    arguments = schema_of(getattr(getattr(torch.ops.gnnreduce, name), overload)).arguments
    parameters = [
        f"{each.name}: {each.type.annotation_str}"
        + (f" = {each.default_value!r}" if each.has_default_value() else "")
        for each in arguments
    ]
    passed = ", ".join(f"{each.name}={each.name}" for each in arguments)
    lines = [
        "from typing import List, Optional\n",
        "from torch import Tensor\n",
        f"def {name}({', '.join(parameters)}):\n",
        f"    return torch.ops.gnnreduce.{name}({passed})\n",
    ]
    file, source = f"<gnnreduce.{name}>", "".join(lines)
    linecache.cache[file] = len(source), None, lines, file
    namespace: dict[str, Any] = {"torch": torch, "__name__": "gnnreduce"}
    exec(compile(source, file, "exec"), namespace)
    return namespace[name]
