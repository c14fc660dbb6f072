"""The values of an edge program, and the table of its elementwise operations.

A value is `width` float32 numbers for each edge. Besides the operations in the table, it is one of:

| op | args | numbers | is |
|---|---|---|---|
| constant | | the number | |
| shared, edge, node | | | a row of `tensor`: its only one, the edge's, or its `side`'s |
| winner | | | 1 where the `side`'s row of `tensor` names this edge |
| ties | 2 | | 1 where a value equals its own min or max, as the same engine rounds it |
| noise | | the share dropped | dropout's mask, from the seed in `tensor` |
| slice | 1 | groups, start | a run of columns from each of `groups` equal groups |
| cat | any | groups | the args' groups side by side |
| repeat, fold | 1 | groups, times, inner | each group `times` over; or its adjoint, a sum |
| linear | 1 or 2 | groups, transposed | each group times the matrix `tensor`, plus any second arg |
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch.nn import functional


class Value:
    """`tensor` is a tensor during capture, and its place among the inputs in a derivative."""

    __slots__ = ("args", "numbers", "op", "side", "tensor", "width")

    def __init__(
        self,
        op: str,
        width: int,
        args: tuple[Value, ...] = (),
        numbers: tuple[Any, ...] = (),
        tensor: Any = None,
        side: Any = None,
    ) -> None:
        self.op, self.width, self.args = op, width, args
        self.numbers, self.tensor, self.side = numbers, tensor, side

    def __add__(self, other: Value | float) -> Value:
        return apply("add", self, other)

    def __sub__(self, other: Value | float) -> Value:
        return apply("sub", self, other)

    def __rsub__(self, other: float) -> Value:
        return apply("sub", other, self)

    def __mul__(self, other: Value | float) -> Value:
        return apply("mul", self, other)

    def __truediv__(self, other: Value | float) -> Value:
        return apply("div", self, other)

    def __rtruediv__(self, other: float) -> Value:
        return apply("div", other, self)

    def __neg__(self) -> Value:
        return self * -1

    def __lt__(self, other: Value | float) -> Value:
        return apply("lt", self, other)

    def __gt__(self, other: Value | float) -> Value:
        return apply("lt", other, self)


def constant(number: float, width: int) -> Value:
    # As text, since -0.0 equals 0.0 and NaN equals nothing.
    return Value("constant", width, numbers=(float(number).hex(),))


def apply(op: str, *args: Value | float) -> Value:
    """An elementwise operation on values of one width, and numbers."""
    width = next(arg.width for arg in args if isinstance(arg, Value))
    return Value(op, width, tuple(a if isinstance(a, Value) else constant(a, width) for a in args))


def sliced(value: Value, groups: int, start: int, length: int) -> Value:
    if groups * length == value.width:
        return value
    if value.op == "cat" and value.numbers == (groups,):
        for part in value.args:
            if start >= 0 and start + length <= part.width // groups:
                return sliced(part, groups, start, length)
            start -= part.width // groups
        start += value.width // groups
    return Value("slice", groups * length, (value,), (groups, start))


def joined(parts: Iterable[Value], groups: int) -> Value:
    parts = tuple(part for part in parts if part.width)
    width = sum(part.width for part in parts)
    return parts[0] if len(parts) == 1 else Value("cat", width, parts, (groups,))


def repeated(value: Value, groups: int, times: int) -> Value:
    if times == 1 or value.op == "constant":
        return value if times == 1 else Value("constant", value.width * times, (), value.numbers)
    return Value("repeat", value.width * times, (value,), (groups, times, value.width // groups))


def folded(value: Value, groups: int, times: int) -> Value:
    width = value.width // times
    return value if times == 1 else Value("fold", width, (value,), (groups, times, width // groups))


def in_order(roots: Iterable[Value]) -> Iterator[Value]:
    """Everything that the roots depend on, once, and each after its args."""
    seen: set[Value] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        value, is_ready = stack.pop()
        if is_ready:
            yield value
        elif value not in seen:
            seen.add(value)
            stack.append((value, True))
            stack += [(arg, False) for arg in reversed(value.args)]


class Operation(NamedTuple):
    in_torch: Callable[..., Any]
    in_cuda: str
    # From the result's gradient, the result and the args: each arg's gradient, or None.
    derivative: Callable[..., tuple[Value | None, ...]] = lambda *_: ()


def _sign(a: Value) -> Value:
    return (a > 0) - (a < 0)


# Each has an opcode of the same name in csrc/cpu/program.h. A comparison gives 1 or 0.
OPERATIONS = {
    "add": Operation(torch.add, "{} + {}", lambda g, y, a, b: (g, g)),
    "sub": Operation(torch.sub, "{} - {}", lambda g, y, a, b: (g, -g)),
    "mul": Operation(torch.mul, "{} * {}", lambda g, y, a, b: (g * b, g * a)),
    "div": Operation(torch.div, "{} / {}", lambda g, y, a, b: (g / b, -(g / b) * y)),
    "lt": Operation(lambda a, b: (a < b).to(a.dtype), "{} < {}"),
    "le": Operation(lambda a, b: (a <= b).to(a.dtype), "{} <= {}"),
    "eq": Operation(lambda a, b: (a == b).to(a.dtype), "{} == {}"),
    "gate": Operation(
        lambda a, b: torch.where(a <= 0, 0, b),
        "{} <= 0 ? 0 : {}",
        lambda g, y, a, b: (None, apply("gate", a, g)),
    ),
    "where": Operation(
        lambda c, a, b: torch.where(c != 0, a, b),
        "{} != 0 ? {} : {}",
        lambda g, y, c, a, b: (None, apply("where", c, g, 0), apply("where", c, 0, g)),
    ),
    "abs": Operation(torch.abs, "fabsf({})", lambda g, y, a: (g * _sign(a),)),
    "sqrt": Operation(torch.sqrt, "sqrtf({})", lambda g, y, a: (g / (y + y),)),
    "exp": Operation(torch.exp, "expf({})", lambda g, y, a: (g * y,)),
    "expm1": Operation(torch.expm1, "expm1f({})", lambda g, y, a: (g * apply("exp", a),)),
    "log": Operation(torch.log, "logf({})", lambda g, y, a: (g / a,)),
    "log1p": Operation(torch.log1p, "log1pf({})", lambda g, y, a: (g / (a + 1),)),
    "tanh": Operation(torch.tanh, "tanhf({})", lambda g, y, a: (g * (1 - y * y),)),
    "sigmoid": Operation(torch.sigmoid, "1 / (1 + expf(-{}))", lambda g, y, a: (g * (y - y * y),)),
    "softplus": Operation(
        functional.softplus,
        "{0} > 20 ? {0} : log1pf(expf({0}))",
        lambda g, y, a: (g * apply("sigmoid", a),),
    ),
    "erf": Operation(
        torch.erf,
        "erff({})",
        lambda g, y, a: (g * apply("exp", -(a * a)) * (2 / math.sqrt(math.pi)),),
    ),
    "sin": Operation(torch.sin, "sinf({})", lambda g, y, a: (g * apply("cos", a),)),
    "cos": Operation(torch.cos, "cosf({})", lambda g, y, a: (-(g * apply("sin", a)),)),
    "detach": Operation(torch.detach, "{}"),  # It takes no step.
}
