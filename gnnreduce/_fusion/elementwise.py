"""The rules for arithmetic, activations and dropout."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gnnreduce._fusion.capture import Capture
from gnnreduce._fusion.rules import lazy, operands, overwritten, require, rule
from gnnreduce._fusion.stand_ins import EdgeTensor
from gnnreduce._fusion.values import Value, apply


def where(condition: Value, a: Value | float, b: Value | float) -> Value:
    return apply("where", condition, a, b)


def _is_float(x: Any) -> bool:
    return (
        not x.is_bool
        if type(x) is EdgeTensor
        else isinstance(x, Tensor) and x.dtype is torch.float32
    )


def mapped(
    capture: Capture, formula: Callable[..., Value], *given: Any, is_bool: bool = False
) -> EdgeTensor:
    """`formula` of the broadcast operands."""
    is_promoted = (  # Masks and Python's floats give the default dtype.
        any(type(each) is float for each in given)
        and all(_is_mask(each) for each in given if isinstance(each, Tensor))
        and torch.get_default_dtype() is torch.float32
    )
    require(is_bool or is_promoted or any(map(_is_float, given)), "it is not on floats")
    values, edges, row = operands(capture, *given)
    return capture.tensor(formula(*values), edges, row, *given, is_bool=is_bool)


def _define(
    names: str, formula: Callable[..., Value], in_place: str = "", is_bool: bool = False
) -> None:
    """For a function that has only operands. Each of its names also stands for one in place."""

    def unary(capture: Capture, x: Any, inplace: bool = False) -> EdgeTensor:
        out = mapped(capture, formula, lazy(x, is_bool), is_bool=is_bool)
        return overwritten(x, out) if inplace else out

    def binary(capture: Capture, x: Any, other: Any) -> EdgeTensor:
        return mapped(capture, formula, x, other, is_bool=is_bool)

    in_place += "".join(f" {name}_" for name in names.split() if not name.endswith("_"))
    rule(names, in_place)(unary if formula.__code__.co_argcount == 1 else binary)


def _named(op: str) -> Callable[[Value], Value]:
    return lambda x: apply(op, x)


def _larger(a: Value, b: Value, is_least: bool = False) -> Value:
    """As torch's, it shares the gradient of a tie."""
    low, high = (b, a) if is_least else (a, b)
    return where(a > b, low, where(a < b, high, a * 0.5 + b * 0.5))


def _between(a: Value, low: float, high: float) -> Value:
    """Unlike `clamp`, it has no gradient at either limit."""
    return where(apply("le", a, low), low, where(apply("le", high, a), high, a))


for _op in "abs", "sqrt", "exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf", "sin", "cos":
    _define(_op, _named(_op))
_define("__abs__", _named("abs"))
_define("neg negative __neg__", lambda x: -x)
_define("square", lambda x: x * x)
_define("reciprocal", lambda x: 1 / x)
_define("rsqrt", lambda x: 1 / apply("sqrt", x))
_define("sign", lambda x: (x > 0) - (x < 0))
_define("relu", lambda x: apply("gate", x, x))
_define("silu", lambda x: x * apply("sigmoid", x))
_define("mish", lambda x: x * apply("tanh", apply("softplus", x)))
_define("logsigmoid", lambda x: -apply("softplus", -x))
_define("softsign", lambda x: x / (apply("abs", x) + 1))
_define("tan", lambda x: apply("sin", x) / apply("cos", x))
_define("log2", lambda x: apply("log", x) * (1 / math.log(2)))
_define("log10", lambda x: apply("log", x) * (1 / math.log(10)))
_define("relu6", lambda x: _between(x, 0, 6))
_define("hardsigmoid", lambda x: _between(x + 3, 0, 6) / 6)
_define("hardswish", lambda x: x * _between(x + 3, 0, 6) / 6)
_define("add __add__ __radd__", lambda a, b: a + b, "iadd __iadd__")
_define("sub subtract __sub__", lambda a, b: a - b, "isub __isub__")
_define("rsub __rsub__", lambda a, b: b - a)
_define("mul multiply __mul__ __rmul__", lambda a, b: a * b, "imul __imul__")
_define("div divide true_divide truediv __truediv__", lambda a, b: a / b, "itruediv __itruediv__")
_define("__rtruediv__ __rdiv__", lambda a, b: b / a)
_define("maximum", lambda a, b: _larger(a, b))
_define("minimum", lambda a, b: _larger(a, b, True))
_COMPARISONS: dict[str, Callable[..., Value]] = {
    "lt __lt__": lambda a, b: a < b,
    "gt __gt__": lambda a, b: a > b,
    "le __le__": lambda a, b: apply("le", a, b),
    "ge __ge__": lambda a, b: apply("le", b, a),
    "eq __eq__": lambda a, b: apply("eq", a, b),
    "ne __ne__": lambda a, b: 1 - apply("eq", a, b),
    "logical_not invert __invert__": lambda a: 1 - a,
}
for _names, _formula in _COMPARISONS.items():
    _define(_names, _formula, is_bool=True)


def _activation(
    capture: Capture, x: Any, inplace: bool, formula: Callable[[Value], Value], *numbers: Any
) -> EdgeTensor:
    require(all(isinstance(each, (int, float)) for each in numbers), "a setting is not a number")
    out = mapped(capture, formula, lazy(x))
    return overwritten(x, out) if inplace else out


@rule("leaky_relu", "leaky_relu_")
def _leaky_relu(capture: Capture, x: Any, negative_slope: Any = 0.01, inplace: bool = False) -> Any:
    return _activation(
        capture, x, inplace, lambda a: where(a > 0, a, a * negative_slope), negative_slope
    )


@rule("hardtanh", "hardtanh_")
def _hardtanh(
    capture: Capture, x: Any, min_val: Any = -1.0, max_val: Any = 1.0, inplace: bool = False
) -> Any:
    require(min_val <= max_val, "its limits cross")
    return _activation(
        capture, x, inplace, lambda a: _between(a, min_val, max_val), min_val, max_val
    )


def _exponential(a: Value, alpha: float, rate: float = 1) -> Value:
    # At 0, torch takes the first derivative from the left and the second from the right.
    straight = a if alpha * rate == 1 else where(a > 0, a, a * (alpha * rate))
    # Where the input is positive, its exponential must not overflow into the gradient.
    curved = apply("expm1", where(a < 0, a if rate == 1 else a * rate, 0))
    return where(a < 0, curved if alpha == 1 else curved * alpha, straight)


@rule("elu", "elu_")
def _elu(capture: Capture, x: Any, alpha: Any = 1.0, inplace: bool = False) -> Any:
    return _activation(capture, x, inplace, lambda a: _exponential(a, alpha), alpha)


@rule("celu", "celu_")
def _celu(capture: Capture, x: Any, alpha: Any = 1.0, inplace: bool = False) -> Any:
    require(isinstance(alpha, (int, float)) and alpha, "its alpha is 0")
    return _activation(capture, x, inplace, lambda a: _exponential(a, alpha, 1 / alpha))


_define("selu", lambda x: _exponential(x, 1.6732632423543772) * 1.0507009873554805)


@rule("softplus")
def _softplus(capture: Capture, x: Any, beta: Any = 1, threshold: Any = 20) -> Any:
    def formula(a: Value) -> Value:
        if beta == 1 and threshold >= 20:  # Past that, float32 cannot tell the two apart.
            return apply("softplus", a)
        return where(a * beta > threshold, a, apply("softplus", a * beta) / beta)

    return _activation(capture, x, False, formula, beta, threshold)


@rule("gelu")
def _gelu(capture: Capture, x: Any, approximate: str = "none") -> Any:
    def formula(a: Value) -> Value:
        if approximate == "none":
            return a * (apply("erf", a * math.sqrt(0.5)) * 0.5 + 0.5)
        return a * apply("sigmoid", (a + a * a * a * 0.044715) * math.sqrt(8 / math.pi))

    require(approximate in ("none", "tanh"), f"its approximation is {approximate!r}")
    return _activation(capture, x, False, formula)


@rule("prelu")
def _prelu(capture: Capture, x: Any, weight: Any) -> Any:
    require(
        type(weight) is not EdgeTensor and weight.dim() <= 1 <= len(lazy(x).row), "of its shape"
    )
    slope = weight.reshape(-1, *[1] * (len(x.row) - 1))
    return mapped(capture, lambda a, b: where(a > 0, a, a * b), x, slope)


@rule("clamp clip", "clamp_ clip_")
def _clamp(capture: Capture, x: Any, min: Any = None, max: Any = None) -> Any:
    def formula(a: Value) -> Value:
        a = a if min is None else where(a < min, min, a)
        return a if max is None else where(a > max, max, a)

    limits = [each for each in (min, max) if each is not None]
    require(limits, "it has no limit")
    return _activation(capture, x, False, formula, *limits)


rule("clamp_min", "clamp_min_")(lambda capture, x, min: _clamp(capture, x, min))
rule("clamp_max", "clamp_max_")(lambda capture, x, max: _clamp(capture, x, None, max))


@rule("pow __pow__", "pow_ ipow __ipow__")
def _power(capture: Capture, x: Any, exponent: Any) -> Any:
    is_number = isinstance(exponent, (int, float))
    require(
        is_number and 0 < abs(exponent) <= 16 and (exponent % 1 == 0 or abs(exponent) == 0.5),
        "of its exponent",
    )

    def formula(a: Value) -> Value:
        out = apply("sqrt", a) if exponent % 1 else a
        for _ in range(int(abs(exponent)) - 1):
            out = out * a
        return 1 / out if exponent < 0 else out

    return _activation(capture, x, False, formula)


def _is_mask(x: Any) -> bool:
    return x.is_bool if type(x) is EdgeTensor else getattr(x, "dtype", None) is torch.bool


def _of_two(formula: Callable[..., Value], is_bool: bool = False) -> Callable[..., EdgeTensor]:
    """For a name that means something else with other operands."""

    def binary(capture: Capture, x: Any, other: Any) -> EdgeTensor:
        require(all(map(_is_mask if is_bool else _is_float, (x, other))), "of its operands")
        return mapped(capture, formula, x, other, is_bool=is_bool)

    return binary


rule("max")(_of_two(_larger))
rule("min")(_of_two(lambda a, b: _larger(a, b, True)))
rule("logical_and and_ __and__")(_of_two(lambda a, b: a * b, True))
rule("logical_or or_ __or__")(_of_two(lambda a, b: where(a, 1, b), True))


def _choose(capture: Capture, condition: Any, input: Any, other: Any) -> Any:
    require(_is_mask(condition), "its condition is not boolean")
    return mapped(capture, where, condition, input, other)


rule("where")(lambda capture, a, b, c: _choose(capture, *((a, b, c) if _is_mask(a) else (b, a, c))))


@rule("masked_fill", "masked_fill_")
def _masked_fill(capture: Capture, x: Any, mask: Any, value: Any) -> Any:
    return _choose(capture, mask, value, lazy(x))


@rule("dropout", "dropout_")
def _dropout(
    capture: Capture, x: Any, p: Any = 0.5, training: bool = True, inplace: bool = False
) -> Any:
    require(isinstance(p, (int, float)) and 0 <= p < 1, f"its p is {p!r}")
    if not training or p == 0:
        return x

    def formula(a: Value) -> Value:
        seed = torch.randint(2**62, (1, 1), device=capture.device)
        return a * (Value("noise", a.width, numbers=(p,), tensor=seed) * (1 / (1 - p)))

    return _activation(capture, x, inplace, formula)
