"""Operators that compilers call whole: their results are ids, often of a number not yet known."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from gnnreduce._base.modes import is_eager
from gnnreduce._base.torch_private import never_traced
from gnnreduce._core.registration.primitive import LIBRARY, define_operator
from gnnreduce._core.registration.script_source import scripts_as_operator

F = TypeVar("F", bound=Callable[..., Any])
Fake = Callable[..., Any]


def unknown_size() -> Any:
    """For a fake implementation: a size that depends on the data."""
    return torch.library.get_ctx().new_dynamic_size()


def fake_ids(*shape: int | None) -> Fake:
    """A fake result of int64 on the first argument's device, with None for an unknown size."""

    def fake(like: Tensor, *_: Any) -> Tensor:
        sizes = [unknown_size() if size is None else size for size in shape]
        return like.new_empty(sizes, dtype=torch.int64)

    return fake


def fake_id_of_each(like: Tensor, *_: Any) -> Tensor:
    return like.new_empty(like.shape[0], dtype=torch.int64)


def define_opaque(
    library: torch.library.Library, schema: str, function: Any, fake: Fake, is_random: bool = False
) -> str:
    """As `define_operator`, for one whose inputs may need a gradient that its results do not carry.
    `function` must have the defaults of the schema."""
    tags = [torch.Tag.nondeterministic_seeded] if is_random else []
    # Without `fullgraph`, Dynamo leaves such a call to Python, and would then trace what it runs.
    name = define_operator(schema, never_traced(function), fake, None, *tags, library=library)
    library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    return name


def opaque(*schemas: str, fake: Fake, is_random: bool = False) -> Callable[[F], F]:
    """Whatever scripts, traces or transforms a call to the function sees these overloads."""

    def register(function: F) -> F:
        for schema in schemas:
            name = define_opaque(LIBRARY, schema, function, fake, is_random).partition(".")[0]
        operator = getattr(torch.ops.gnnreduce, name)

        @wraps(function)
        @never_traced
        def call(*args: Any, **kwargs: Any) -> Any:
            tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
            return (function if is_eager(*tensors) else operator)(*args, **kwargs)

        scripts_as_operator(call, schemas)
        return cast(F, call)

    return register
