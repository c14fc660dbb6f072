"""The rules for what sums within a row, normalises it or maps it."""

from math import prod
from typing import Any

import torch
from torch.nn import functional

from gnnreduce._fusion import rewrites
from gnnreduce._fusion.capture import RULES, Capture
from gnnreduce._fusion.elementwise import mapped, where
from gnnreduce._fusion.rules import axis_of, lazy, require, rule
from gnnreduce._fusion.stand_ins import EdgeTensor
from gnnreduce._fusion.values import Value, apply, folded


@rule("sum")
def _sum(
    capture: Capture,
    x: Any,
    dim: Any = None,
    keepdim: bool = False,
    *,
    axis: Any = None,
    keepdims: bool = False,
) -> EdgeTensor:
    dim = dim if axis is None else axis
    require(dim not in (None, (), []), "it works across the edges")
    axes = [axis_of(lazy(x), each) for each in (dim if isinstance(dim, (tuple, list)) else [dim])]
    value, row = capture.value_of(x), [*x.row]
    for at in sorted(axes, reverse=True):
        value = folded(value, prod(row[:at]), row[at])
        row[at : at + 1] = [1] * (keepdim or keepdims)
    return capture.tensor(value, x.edges, row, x)


@rule("mean")
def _mean(capture: Capture, x: Any, *args: Any, **kwargs: Any) -> Any:
    total = _sum(capture, x, *args, **kwargs)
    return total / (prod(x.row) // prod(total.row))


def _root(a: Value) -> Value:
    """As in torch's norms, its derivative at 0 is 0."""
    is_zero = apply("eq", a, 0)
    return where(is_zero, 0, apply("sqrt", where(is_zero, 1, a)))


@rule("norm vector_norm")
def _norm(
    capture: Capture,
    x: Any,
    p: Any = None,
    dim: Any = None,
    keepdim: bool = False,
    *,
    ord: Any = None,
    out: Any = None,
    dtype: Any = None,
) -> Any:
    p = p if ord is None else ord
    require(p in (None, "fro", 1, 2) and out is None and dtype is None, f"its order is {p!r}")
    require(type(dim) is int, "it is not along one axis")
    if p == 1:
        return _sum(capture, lazy(x).abs(), dim, keepdim)
    return mapped(capture, _root, _sum(capture, lazy(x) * x, dim, keepdim))


@rule("normalize")
def _normalize(
    capture: Capture, x: Any, p: Any = 2.0, dim: Any = 1, eps: float = 1e-12, out: Any = None
) -> Any:
    return x / _norm(capture, x, p, dim, True, out=out).clamp_min(eps)


@rule("cosine_similarity")
def _cosine(capture: Capture, x1: Any, x2: Any, dim: Any = 1, eps: float = 1e-8) -> Any:
    require(lazy(x1).row == lazy(x2).row, "its shapes differ")
    return (_normalize(capture, x1, 2, dim, eps) * _normalize(capture, x2, 2, dim, eps)).sum(dim)


rule("vecdot")(lambda capture, x, y, dim=-1: _sum(capture, lazy(x) * lazy(y), dim))


@rule("cross")
def _cross(capture: Capture, x: Any, other: Any, dim: Any = -1) -> Any:
    # With no dim, `torch.cross` takes the first axis of size 3.
    require(lazy(x).row == lazy(other).row and x.row[axis_of(x, dim)] == 3, "of its shapes")
    require((x.edges, *x.row).count(3) == 1 or dim != -1, "its axis is ambiguous")
    a, b = x.unbind(dim), other.unbind(dim)
    return torch.stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], dim)


@rule("softmax")
def _softmax(
    capture: Capture, x: Any, dim: Any = None, _stacklevel: int = 3, dtype: Any = None
) -> Any:
    require(dtype is None and type(_stacklevel) is int, "it changes the dtype")
    require(x.row[axis_of(lazy(x), dim)] <= 16, "its axis is long")
    peak, *others = x.detach().unbind(dim)
    for each in others:
        peak = torch.where(each > peak, each, peak)
    terms = (x - peak.unsqueeze(dim)).exp()
    return terms / terms.sum(dim, True)


@rule("layer_norm")
def _layer_norm(
    capture: Capture,
    x: Any,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: Any = 1e-5,
) -> Any:
    count = len(normalized_shape)
    require(lazy(x).row[-count:] == tuple(normalized_shape), "it works across the edges")
    dims = list(range(-count, 0))
    centred = x - x.mean(dims, True)
    out = centred * ((centred * centred).mean(dims, True) + eps).rsqrt()
    out = out if weight is None else out * weight
    return out if bias is None else out + bias


@rule("rms_norm")
def _rms_norm(
    capture: Capture, x: Any, normalized_shape: Any, weight: Any = None, eps: Any = None
) -> Any:
    count = len(normalized_shape)
    require(lazy(x).row[-count:] == tuple(normalized_shape), "it works across the edges")
    eps = torch.finfo(torch.float32).eps if eps is None else eps
    out = x * ((x * x).mean(list(range(-count, 0)), True) + eps).rsqrt()
    return out if weight is None else out * weight


def _batch_norm(
    capture: Capture,
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    require(not training, "it takes the statistics of all edges")
    given = [each for each in (running_mean, running_var, weight, bias) if each is not None]
    fits = (each.shape == lazy(x).row and each.dtype is torch.float32 for each in given)
    require(len(x.row) == 1 and all(fits), "of its shapes")
    scale = (running_var + eps).rsqrt()
    out = (x - running_mean) * (scale if weight is None else scale * weight)
    return out if bias is None else out + bias


RULES[functional.batch_norm] = _batch_norm  # `torch.batch_norm` has another order of arguments.

# Of a product of two rows, which is held whole before it is summed.
_WIDEST_PRODUCT = 2**13
# Beyond this many elements, a weight leaves the cache and needs the blocking of a BLAS.
_LARGEST_WEIGHT = 2**18


@rule("linear")
def _linear(capture: Capture, x: Any, weight: Any, bias: Any = None) -> EdgeTensor:
    for each in (weight, bias)[: 1 + (bias is not None)]:
        require(
            type(each) is not EdgeTensor and each.dtype is torch.float32,
            "its weights are not plain float32",
        )
    require(weight.dim() == 2 and lazy(x).row[-1:] == weight.shape[1:], "of its shapes")
    require(bias is None or bias.shape == weight.shape[:1], "of its bias")
    require(weight.numel() <= _LARGEST_WEIGHT, "its weight is large, and so is best left to BLAS")
    own, rows = None if bias is None else capture.lend(bias, 1), capture.value_of(x)
    # Gathered rows are read now, if the map moves to the nodes.
    capture.check_unchanged(
        leaf.tensor for part in (rows, *rows.args) for leaf in (part, *part.args)
    )
    value = rewrites.linear(rows, prod(x.row[:-1]), capture.lend(weight, len(weight)), own)
    return capture.tensor(value, x.edges, (*x.row[:-1], len(weight)), x, weight, bias)


@rule("matmul mm bmm __matmul__")
def _matmul(capture: Capture, x: Any, other: Any) -> Any:
    require(type(x) is EdgeTensor or type(other) is EdgeTensor, "it is not on the edges")
    if type(other) is not EdgeTensor and other.dim() <= 2:
        if other.dim() == 1:
            return _linear(capture, x, other.unsqueeze(0)).squeeze(-1)
        return _linear(capture, x, other.t())
    # Each edge has its own small matrices.
    require(x.dim() == other.dim() >= 3 and x.shape[-1] == other.shape[-2], "of its shapes")
    require(x.shape[-2] <= 4 or other.shape[-1] <= 4, "its matrices are large")
    return (x.unsqueeze(-1) * other.unsqueeze(-3)).sum(-2)


@rule("einsum")
def _einsum(capture: Capture, equation: str, *given: Any) -> Any:
    """A product of two operands whose axes need no reordering, summed within the row."""
    given = (*given[0],) if len(given) == 1 and isinstance(given[0], (tuple, list)) else given
    require(len(given) == 2, "it has other than two operands")
    x, other = given
    terms, _, out = equation.replace(" ", "").partition("->")
    left, _, right = terms.partition(",")
    require((left + right).isalpha() and out[:1] == left[:1], "of its equation")
    require((len(left), len(right)) == (lazy(x).dim(), other.dim()), "of its shapes")
    if len(right) == 2 and left[0] not in right and out == left[:-1] + right.replace(left[-1], ""):
        is_map = right.count(left[-1]) == 1 and len({*left, *right}) == len(out) + 1
        require(is_map, "of its equation")
        return _matmul(capture, x, other if right[0] == left[-1] else other.t())
    axes = [*dict.fromkeys(left + right)]
    for term in left, right, out:
        require([each for each in axes if each in term] == [*term], "it reorders a row")
    a, b = (
        operand[tuple(slice(None) if each in term else None for each in axes)]
        for operand, term in ((x, left), (other, right))
    )
    require(prod(map(max, a.shape[1:], b.shape[1:])) <= _WIDEST_PRODUCT, "its operands are large")
    summed = [at for at, each in enumerate(axes) if each not in out]
    return (a * b).sum(summed) if summed else a * b
