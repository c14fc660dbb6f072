"""The rules for arithmetic, comparisons, activations, casts and dropout."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from gnnreduce._fusion.graph.values import Value, apply, constant, where
from gnnreduce._fusion.recording.inputs import Inputs
from gnnreduce._fusion.recording.rows import Recorded, require
from gnnreduce._fusion.recording.rules.operands import (
    aligned,
    elementwise,
    floats,
    is_recorded_in,
    result_dtype,
    rounded,
)
from gnnreduce._fusion.recording.rules.registry import rule

Formula = Callable[..., Value]
_LARGEST_EXPONENT = 64


def _unary(names: str, formula: Formula) -> None:
    """The formula takes the operator's settings after the value."""

    def apply_to(inputs: Inputs, x: Any, *settings: Any, **named: Any) -> Recorded:
        is_plain = all(isinstance(each, (int, float, str)) for each in (*settings, *named.values()))
        require(is_plain, "one of its settings is not a real number")
        return floats(x).with_value(formula(x.value, *settings, **named))

    rule(names)(apply_to)


def _between(a: Value, low: float, high: float) -> Value:
    """It has no gradient at either limit."""
    return where(a <= low, low, where(a >= high, high, a))


def _hardtanh(a: Value, low: float = -1, high: float = 1) -> Value:
    require(low <= high, "its min is greater than its max")
    return _between(a, low, high)


def _elu(a: Value, alpha: float = 1, scale: float = 1, rate: float = 1) -> Value:
    # At 0, torch takes the first derivative from the left and the second from the right.
    straight = a if alpha * rate == 1 else where(a > 0, a, a * (alpha * rate))
    # Where the input is positive, its exponential must not overflow into the gradient.
    curved = apply("expm1", where(a < 0, a if rate == 1 else a * rate, 0))
    out = where(a < 0, curved if alpha == 1 else curved * alpha, straight)
    return out if scale == 1 else out * scale


def _celu(a: Value, alpha: float = 1) -> Value:
    require(alpha, "its alpha is 0")
    return _elu(a, alpha, 1, 1 / alpha)


def _softplus(a: Value, beta: float = 1, threshold: float = 20) -> Value:
    require(beta, "its beta is 0")
    # Past 20, float32 cannot tell the two apart.
    if beta == 1 and threshold >= 20 and a.dtype is torch.float32:
        return apply("softplus", a)
    return where(a * beta > threshold, a, apply("softplus", a * beta) / beta)


def _gelu(a: Value, approximate: str = "none") -> Value:
    require(approximate in ("none", "tanh"), f"its approximation is {approximate!r}")
    if approximate == "none":
        return a * (apply("erf", a * math.sqrt(0.5)) * 0.5 + 0.5)
    return a * apply("sigmoid", (a + a * a * a * 0.044715) * math.sqrt(8 / math.pi))


for _op in ("abs", "sqrt", "exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf", "sin", "cos"):
    _unary(_op, partial(apply, _op))
_unary("sign sgn", partial(apply, "sign"))
for _op in "silu", "asin", "acos":
    _unary(_op, partial(apply, _op))
_unary("atan", lambda a: apply("atan2", a, 1))
_unary("neg", lambda a: -a)
_unary("reciprocal", lambda a: a**-1)
_unary("rsqrt", lambda a: a**-0.5)
_unary("tan", lambda a: apply("sin", a) / apply("cos", a))
_unary("log2", lambda a: apply("log", a) * (1 / math.log(2)))
_unary("log10", lambda a: apply("log", a) * (1 / math.log(10)))
_unary("relu", lambda a: apply("gate", a, a))
_unary("leaky_relu", lambda a, slope=0.01: where(a > 0, a, a * slope))
_unary("threshold", lambda a, limit, other: where(a <= limit, other, a))
_unary("mish", lambda a: a * apply("tanh", apply("softplus", a)))
_unary("hardsigmoid", lambda a: _between(a + 3, 0, 6) / 6)
_unary("hardswish", lambda a: a * (_between(a + 3, 0, 6) / 6))
_unary("hardtanh", _hardtanh)
_unary("elu", _elu)
_unary("celu", _celu)
_unary("softplus", _softplus)
_unary("gelu", _gelu)


@rule("log_sigmoid_forward")
def _log_sigmoid(inputs: Inputs, x: Any) -> tuple[Recorded, Recorded]:
    """Its second result is what torch's own derivative reads."""
    buffer = apply("exp", -apply("abs", apply("detach", floats(x).value)))
    return x.with_value(-apply("softplus", -x.value)), x.with_value(buffer)


@rule("pow")
def _pow(inputs: Inputs, x: Any, exponent: Any) -> Recorded:
    is_number = isinstance(exponent, (int, float)) and abs(exponent) <= _LARGEST_EXPONENT
    require(is_number, f"its exponent is not a Python number within ±{_LARGEST_EXPONENT}")
    return floats(x).with_value(x.value**exponent)


@rule("add")
def _add(inputs: Inputs, a: Any, b: Any, alpha: Any = 1, op: str = "add") -> Recorded:
    if alpha == 1:
        return elementwise(inputs, partial(apply, op), a, b)
    return elementwise(inputs, lambda x, y, factor: apply(op, x, y * factor), a, b, alpha)


rule("sub")(partial(_add, op="sub"))
rule("rsub")(lambda inputs, a, b, alpha=1: _add(inputs, b, a, alpha, "sub"))


@rule("mul", any_dtype=True)
def _mul(inputs: Inputs, a: Any, b: Any) -> Recorded:
    if result_dtype((a, b)) is torch.bool:
        return _logical(lambda x, y: x * y, inputs, a, b)
    return elementwise(inputs, lambda x, y: x * y, a, b)


@rule("div")
def _div(inputs: Inputs, a: Any, b: Any, rounding_mode: str | None = None) -> Recorded:
    require(rounding_mode is None, "rounding_mode is not supported")
    return elementwise(inputs, lambda x, y: x / y, a, b)


def _minimum(a: Value, b: Value) -> Value:
    return -apply("maximum", -a, -b)


def _lerp(a: Value, b: Value, weight: Value) -> Value:
    return where(apply("abs", weight) < 0.5, a + weight * (b - a), b - (b - a) * (1 - weight))


def _of_operands(names: str, formula: Formula) -> None:
    rule(names)(lambda inputs, *operands: elementwise(inputs, formula, *operands))


_of_operands("maximum", partial(apply, "maximum"))
_of_operands("atan2", partial(apply, "atan2"))
_of_operands("minimum", _minimum)
_of_operands("lerp", _lerp)
_of_operands("_prelu_kernel", lambda a, slope: where(a > 0, a, a * slope))


@rule("addcmul")
def _addcmul(inputs: Inputs, *operands: Any, value: Any = 1, op: str = "mul") -> Recorded:
    return elementwise(inputs, lambda a, b, c, k: a + apply(op, k * b, c), *operands, value)


rule("addcdiv")(partial(_addcmul, op="div"))


@cache
def _clamp_has_gradient_at_limit(name: str) -> bool:
    """That changed in torch 2.14."""
    with torch.inference_mode(False), torch.enable_grad():
        x = torch.zeros((), dtype=torch.float32, device="cpu", requires_grad=True)
        return bool(torch.autograd.grad(getattr(x, name)(0), x)[0])


@rule("clamp")
def _clamp(
    inputs: Inputs, x: Any, low: Any = None, high: Any = None, name: str = "clamp"
) -> Recorded:
    limits = [each for each in (low, high) if each is not None]
    is_plain = all(isinstance(each, (int, float)) and not math.isnan(each) for each in limits)
    require(
        limits and is_plain and limits[0] <= limits[-1],
        "its bounds are not numbers with min <= max",
    )
    is_past = partial(apply, "lt" if _clamp_has_gradient_at_limit(name) else "le")

    def formula(a: Value, *ends: Value) -> Value:
        out = a if low is None else where(is_past(a, ends[0]), ends[0], a)
        return out if high is None else where(is_past(ends[-1], a), ends[-1], out)

    return elementwise(inputs, formula, floats(x), *limits)


rule("clamp_min")(lambda inputs, x, low: _clamp(inputs, x, low, None, "clamp_min"))
rule("clamp_max")(lambda inputs, x, high: _clamp(inputs, x, None, high, "clamp_max"))


def _comparison(formula: Formula, inputs: Inputs, *operands: Any) -> Recorded:
    dtype = result_dtype(operands)
    out = elementwise(inputs, lambda *own: formula(*(rounded(v, dtype) for v in own)), *operands)
    return out._replace(dtype=torch.bool)


def _logical(formula: Formula, inputs: Inputs, *masks: Any) -> Recorded:
    require(result_dtype(masks) is torch.bool, "its inputs are not boolean")
    dtypes = (each.value.dtype for each in masks if type(each) is Recorded)
    values, like = aligned(inputs, masks, next(dtypes, torch.float32))
    return like.with_value(formula(*values), torch.bool)


_COMPARISONS: dict[str, Formula] = {
    "lt": lambda a, b: a < b,
    "gt": lambda a, b: a > b,
    "le": lambda a, b: a <= b,
    "ge": lambda a, b: a >= b,
    "eq": lambda a, b: apply("eq", a, b),
    "ne": lambda a, b: 1 - apply("eq", a, b),
    "isnan": lambda a: 1 - apply("eq", a, a),
}
for _op, _formula in _COMPARISONS.items():
    rule(_op)(partial(_comparison, _formula))
rule("logical_and bitwise_and")(partial(_logical, lambda a, b: a * b))
rule("logical_or bitwise_or")(partial(_logical, lambda a, b: where(a, 1, b)))
rule("logical_not bitwise_not")(partial(_logical, lambda a: 1 - a))


@rule("where")
def _where(inputs: Inputs, condition: Any, a: Any, b: Any) -> Recorded:
    require(condition.dtype is torch.bool, "its condition is not boolean")
    dtype = result_dtype((a, b))
    require(dtype in inputs.floats(), f"a result in {dtype} is not supported")
    values, like = aligned(inputs, (condition, a, b), dtype)
    return like.with_value(where(*values), dtype)


@rule("masked_fill")
def _masked_fill(inputs: Inputs, x: Any, mask: Any, value: Any) -> Recorded:
    require(not getattr(value, "shape", ()), "its value is not one number")
    return _where(inputs, mask, value, x)


@rule("nan_to_num")
def _nan_to_num(
    inputs: Inputs, x: Any, nan: Any = None, high: Any = None, low: Any = None
) -> Recorded:
    a, largest = floats(x).value, torch.finfo(x.dtype).max
    out = where(apply("eq", a, a), a, nan or 0)
    out = where(apply("eq", a, math.inf), largest if high is None else high, out)
    return x.with_value(where(apply("eq", a, -math.inf), -largest if low is None else low, out))


def _same_kind(inputs: Inputs, x: Recorded, dtype: Any = None, **options: Any) -> torch.dtype:
    """The dtype that some tensor options ask for, if they ask for nothing else."""
    dtype, device = dtype or x.dtype, options.get("device") or inputs.device
    is_covered = dtype in inputs.floats() and is_recorded_in(inputs, x, dtype)
    require(dtype is x.dtype or is_covered, f"a result in {dtype} is not supported")
    is_here = device.type == inputs.device.type and device.index in (None, inputs.device.index)
    is_plain = options.get("layout") in (None, torch.strided) and not options.get("pin_memory")
    require(is_here and is_plain, "it gives a tensor on another device or of another layout")
    return dtype


@rule("clone _to_copy")
def _copy(inputs: Inputs, x: Recorded, **options: Any) -> Recorded:
    dtype = _same_kind(inputs, x, **options)
    value = x.value if dtype is x.dtype else rounded(rounded(x.value, x.dtype), dtype)
    return x.with_value(value, dtype)


@rule("full_like")
def _filled(inputs: Inputs, x: Any, number: Any, **options: Any) -> Recorded:
    require(isinstance(number, (int, float)), "its value is not a Python number")
    dtype = _same_kind(inputs, floats(x), **options)
    return x.with_value(constant(number, x.value.width, "number"), dtype)


rule("zeros_like empty_like")(partial(_filled, number=0))
rule("ones_like")(partial(_filled, number=1))


@rule("bernoulli_")
def _bernoulli(inputs: Inputs, x: Any, p: Any = 0.5, generator: Any = None) -> Recorded:
    """On the CPU, dropout draws its mask with this."""
    require(isinstance(p, float) and 0 < p <= 1, "its probability is not one number above 0")
    seed: Tensor = torch.randint(2**62, (1, 1), device=inputs.device, generator=generator)
    mask = Value("noise", floats(x).value.width, numbers=(1 - p,), tensor=seed, rows=x.edges)
    return x.with_value(mask)


@rule("native_dropout")
def _dropout(inputs: Inputs, x: Any, p: float, train: bool | None) -> tuple[Recorded, Recorded]:
    require(train is not False, "it is not training")
    mask = _bernoulli(inputs, x, 1.0 - p).value
    return x.with_value(x.value * (mask * (1 / (1 - p)))), x.with_value(mask, torch.bool)
