"""The table of rules, and what the recorder needs to know about an operator."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch

from gnnreduce._base.torch_private import composite_kernel, schema_of

# It takes `Inputs` and then the operator's arguments, with a `Recorded` for each deferred tensor.
Rule = Callable[..., Any]


class Operator(NamedTuple):
    name: str
    rule: Rule | None = None
    crosses: bool = False  # It goes between nodes and edges.
    any_dtype: bool = False  # Its rule also takes floats that the engine does not.
    is_view: bool = False
    changes_shape: bool = False  # as `squeeze_` does
    composite: Any = None  # the kernel of one that only calls others
    returns_written: bool = False
    written: tuple[tuple[int, str], ...] = ()  # the position and name of each such argument


_RULES: dict[str, dict[str, Any]] = {}
# These keep the order of the elements, and change only the shape.
RESHAPES = frozenset(
    ("view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze", "alias", "detach")
)


def rule(names: str, **traits: bool) -> Callable[[Rule], Rule]:
    """Registers a rule for every overload of some operators, and for their in-place forms."""

    def register(function: Rule) -> Rule:
        for name in names.split():
            _RULES[name if "::" in name else f"aten::{name}"] = {"rule": function, **traits}
        return function

    return register


@cache
def describe(operator: Any) -> Operator:
    schema = schema_of(operator)
    aliases = [(at, each) for at, each in enumerate(schema.arguments) if each.alias_info]
    written = tuple((at, each.name) for at, each in aliases if each.alias_info.is_write)
    name = schema.name.removesuffix("_") if written == ((0, "self"),) else schema.name
    name += ".dtype" * (name == "aten::view" and schema.overload_name == "dtype")  # no reshape
    has_rule = not written or name != schema.name
    return Operator(
        name.removeprefix("aten::"),
        **_RULES.get(schema.name, _RULES.get(name, {})) if has_rule else {},
        is_view=(bool(aliases) and not written) or name == "aten::_unsafe_view",
        changes_shape=torch.Tag.inplace_view in operator.tags,
        composite=composite_kernel(operator),
        returns_written=not schema.returns or any(each.alias_info for each in schema.returns),
        written=written,
    )
