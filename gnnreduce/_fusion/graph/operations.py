"""The elementwise operations of a program, each with the derivative that torch gives it.

tests/fusion/test_rules.py holds them to the installed torch at kinks, zeros and extreme values.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from gnnreduce._fusion.graph.values import Value, apply, constant, where


class Operation(NamedTuple):
    """It is an opcode of the same name in engines/encoding.py, unless it has an `expansion`."""

    in_torch: Callable[..., Any]  # of the args, and then any numbers
    # From the result's gradient, the result and the args: each arg's gradient, or None.
    derivative: Callable[..., tuple[Value | None, ...]] = lambda *_: ()
    in_triton: str = ""  # with a field for each arg; FLOAT is the program's dtype
    # Its value in other operations, whose derivatives would not be torch's.
    expansion: Callable[..., Value] | None = None
    cost: int = 1  # for each number, where an addition costs 1


def _power(a: Value, exponent: float) -> Value:
    if exponent == 0:
        return constant(1, a.width)
    if exponent % 1 == 0:
        # By squaring. The reciprocal comes first, so that nothing overflows on the way to 0.
        base, factors, left = 1 / a if exponent < 0 else a, [], int(abs(exponent))
        while left:
            factors += [base] * (left & 1)
            base, left = base * base, left >> 1
        return math.prod(factors[1:], start=factors[0])
    if abs(exponent) == 0.5:
        return apply("sqrt", a) if exponent > 0 else 1 / apply("sqrt", a)
    # The whole part is multiplied out, since the logarithm's rounding grows with the exponent.
    size, whole = where(apply("eq", a, -math.inf), math.inf, a), math.trunc(exponent)
    rest = apply("exp", apply("log", size) * (exponent - whole))
    return rest * _power(size, whole) if whole else rest


def _power_derivative(g: Value, y: Value, a: Value) -> tuple[Value]:
    (exponent,) = y.numbers
    return (constant(0, a.width) if exponent == 0 else g * (a ** (exponent - 1) * exponent),)


def _angle(y: Value, x: Value) -> Value:
    """atan2. The angle to the nearer axis is halved twice, and then a short series gives it."""
    a, b = apply("abs", y), apply("abs", x)
    tangent = where(apply("eq", a, b), a > 0, where(a < b, a / b, b / a))
    for _ in range(2):
        tangent = tangent / (apply("sqrt", tangent * tangent + 1) + 1)
    square, series = tangent * tangent, constant(4 / 23, a.width)
    for odd in range(21, 0, -2):
        series = 4 / odd - series * square
    angle = where(a > b, math.pi / 2 - series * tangent, series * tangent)
    angle = where(x + 1 / x < 0, math.pi - angle, angle)  # The reciprocal has the sign of a zero.
    return where(y + 1 / y < 0, -angle, angle)


def _angle_derivative(g: Value, _: Value, y: Value, x: Value) -> tuple[Value, Value]:
    square = y * y + x * x
    scale = where(apply("eq", square, 0), 0, g / square)
    return x * scale, -(y * scale)


def _other_side(a: Value) -> Value:
    """Of a right triangle whose hypotenuse is 1."""
    return apply("sqrt", (1 - a) * (a + 1))


def _maximum_derivative(g: Value, y: Value, a: Value, b: Value) -> tuple[Value, Value]:
    share = where(apply("eq", a, b), g * 0.5, g)
    return where(a < b, 0, share), where(a > b, 0, share)


def _silu_derivative(g: Value, y: Value, a: Value) -> tuple[Value]:
    gate = apply("sigmoid", a)
    return (g * gate * (a * (1 - gate) + 1),)


def _identity(a: Any) -> Any:
    return a


ROUNDINGS = {torch.bfloat16: "round", torch.float16: "round half"}
# A comparison gives 1 or 0.
OPERATIONS = {
    "add": Operation(torch.add, lambda g, y, a, b: (g, g), "{} + {}"),
    "sub": Operation(torch.sub, lambda g, y, a, b: (g, -g), "{} - {}"),
    "mul": Operation(torch.mul, lambda g, y, a, b: (g * b, g * a), "{} * {}"),
    "div": Operation(
        torch.div, lambda g, y, a, b: (g / b, -g * (y / b)), "libdevice.div_rn({}, {})", cost=2
    ),
    "lt": Operation(lambda a, b: (a < b).to(a.dtype), in_triton="({} < {}).to(FLOAT)"),
    "le": Operation(lambda a, b: (a <= b).to(a.dtype), in_triton="({} <= {}).to(FLOAT)"),
    "eq": Operation(lambda a, b: (a == b).to(a.dtype), in_triton="({} == {}).to(FLOAT)"),
    "gate": Operation(
        lambda a, b: torch.where(a <= 0, 0, b),
        lambda g, y, a, b: (None, apply("gate", a, g)),
        "tl.where({} <= 0, 0, {})",
    ),
    "where": Operation(
        lambda c, a, b: torch.where(c != 0, a, b),
        lambda g, y, c, a, b: (None, where(c, g, 0), where(c, 0, g)),
        "tl.where({} != 0, {}, {})",
    ),
    "abs": Operation(torch.abs, lambda g, y, a: (g * apply("sign", a),), "tl.abs({})"),
    "sqrt": Operation(torch.sqrt, lambda g, y, a: (g / (y + y),), "libdevice.sqrt_rn({})", cost=2),
    "exp": Operation(torch.exp, lambda g, y, a: (g * y,), "libdevice.exp({})", cost=4),
    "expm1": Operation(
        torch.expm1, lambda g, y, a: (g * apply("exp", a),), "libdevice.expm1({})", cost=5
    ),
    "log": Operation(torch.log, lambda g, y, a: (g / a,), "libdevice.log({})", cost=5),
    "log1p": Operation(torch.log1p, lambda g, y, a: (g / (a + 1),), "libdevice.log1p({})", cost=7),
    "tanh": Operation(torch.tanh, lambda g, y, a: (g * (1 - y * y),), "libdevice.tanh({})", cost=6),
    "sigmoid": Operation(
        torch.sigmoid, lambda g, y, a: (g * (y - y * y),), "1 / (1 + libdevice.exp(-{}))", cost=5
    ),
    "softplus": Operation(
        functional.softplus,
        lambda g, y, a: (g * apply("sigmoid", a),),
        "tl.where({0} > 20, {0}, libdevice.log1p(libdevice.exp({0})))",
        cost=7,
    ),
    "erf": Operation(
        torch.erf,
        lambda g, y, a: (g * apply("exp", -(a * a)) * (2 / math.sqrt(math.pi)),),
        "libdevice.erf({})",
        cost=8,
    ),
    "sin": Operation(
        torch.sin, lambda g, y, a: (g * apply("cos", a),), "libdevice.sin({})", cost=6
    ),
    "cos": Operation(
        torch.cos, lambda g, y, a: (-(g * apply("sin", a)),), "libdevice.cos({})", cost=6
    ),
    # To the nearest bfloat16, and to the nearest float16, which only a GPU records.
    "round": Operation(
        lambda a: a.bfloat16().to(a.dtype), lambda g, y, a: (g,), "{}.to(tl.bfloat16).to(FLOAT)"
    ),
    "round half": Operation(
        lambda a: a.half().to(a.dtype), lambda g, y, a: (g,), "{}.to(tl.float16).to(FLOAT)"
    ),
    "alias": Operation(_identity, lambda g, y, a: (g,), expansion=_identity, cost=0),
    "detach": Operation(torch.detach, expansion=_identity, cost=0),
    "sign": Operation(
        torch.sign, lambda g, y, a: (constant(0, a.width),), expansion=lambda a: (a > 0) - (a < 0)
    ),
    "pow": Operation(torch.pow, _power_derivative, expansion=_power, cost=2),
    "maximum": Operation(
        torch.maximum,
        _maximum_derivative,
        expansion=lambda a, b: where(a < b, b, where(a >= b, a, a + b)),
        cost=4,
    ),
    "atan2": Operation(torch.atan2, _angle_derivative, expansion=_angle, cost=40),
    "asin": Operation(
        torch.asin,
        lambda g, y, a: (g * (1 - a * a) ** -0.5,),
        expansion=lambda a: _angle(a, _other_side(a)),
        cost=40,
    ),
    "acos": Operation(
        torch.acos,
        lambda g, y, a: (-(g * (1 - a * a) ** -0.5),),
        expansion=lambda a: _angle(_other_side(a), a),
        cost=40,
    ),
    "silu": Operation(
        functional.silu, _silu_derivative, expansion=lambda a: a * apply("sigmoid", a), cost=6
    ),
}
