"""What the rules share: their registry, and the reading of their operands."""

import operator
from collections.abc import Callable, Sequence
from math import prod
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gnnreduce._fusion.capture import RULES, Capture, UnfusedError
from gnnreduce._fusion.stand_ins import EdgeTensor
from gnnreduce._fusion.values import Value, constant, repeated

Rule = Callable[..., Any]
_HOMES = torch, Tensor, functional, torch.linalg, torch.special, operator


def spellings(name: str) -> list[Any]:
    """Each of torch's functions and methods, and Python's operators, of this name."""
    return [getattr(home, name) for home in _HOMES if callable(getattr(home, name, None))]


def rule(names: str, in_place: str = "") -> Callable[[Rule], Rule]:
    """Registers the rule for some names. Arguments that it does not take go to torch."""

    def register(function: Rule) -> Rule:
        def overwriting(capture: Capture, x: Any, *args: Any, **kwargs: Any) -> Any:
            if isinstance(x, Real):  # `total = 0; total += m` has nothing to write to.
                return function(capture, x, *args, **kwargs)
            _require_own(x)  # before the rule reads x, which torch may then write to
            return overwritten(x, function(capture, x, *args, **kwargs))

        for each, found in (names, function), (in_place, overwriting):
            RULES.update({func: found for name in each.split() for func in spellings(name)})
        return function

    return register


def require(holds: Any, cause: str) -> None:
    if not holds:
        raise UnfusedError(cause)


def lazy(x: Any, is_bool: bool = False) -> EdgeTensor:
    require(type(x) is EdgeTensor and x.is_bool == is_bool, "it is not on floats of the edges")
    return x


def _require_own(x: Any) -> None:
    is_own = type(x) is EdgeTensor and x.computed is None and x.view_of is None and not x.has_views
    require(is_own, "it writes to memory that another tensor shares")


def overwritten(x: Any, result: EdgeTensor) -> EdgeTensor:
    """x, which from now on has the value of `result`."""
    _require_own(x)
    require((x.row, x.is_bool) == (result.row, result.is_bool), "it changes a shape in place")
    require(x.is_learned == result.is_learned, "it gives a constant a gradient in place")
    x.value = result.value
    return x


def axis_of(x: EdgeTensor, dim: Any, extra: int = 0) -> int:
    """`dim`, as an axis of a row."""
    rank = len(x.row) + 1 + extra
    require(type(dim) is int and -rank <= dim < rank, f"its dim is {dim!r}")
    require(dim % rank, "it works across the edges")
    return dim % rank - 1


def spread(value: Value, shape: Sequence[int], row: Sequence[int]) -> Value:
    """A value with rows of `shape`, broadcast to `row`."""
    for axis, (size, wanted) in enumerate(zip(shape, row, strict=True)):
        value = value if size == wanted else repeated(value, prod(row[:axis]), wanted)
    return value


def operands(capture: Capture, *given: Any) -> tuple[list[Value], int, tuple[int, ...]]:
    """Tensors and numbers broadcast together: their values, the edges, and the shape of a row."""
    own = [each for each in given if type(each) is EdgeTensor]
    require(own, "it is not on the edges")
    edges, rank = own[0].edges, len(own[0].row) + 1
    values: list[Value] = []
    shapes: list[tuple[int, ...]] = []
    for each in given:
        if type(each) is EdgeTensor:
            require((each.edges, len(each.row) + 1) == (edges, rank), "it pairs edges with edges")
            value, shape = capture.value_of(each), each.row
        elif isinstance(each, Tensor):
            require(each.dim() <= rank, "it puts an axis before the edges")
            rows, *sizes = (1,) * (rank - each.dim()) + tuple(each.shape)
            require(rows in (1, edges), "its operands have other numbers of rows")
            shape = tuple(sizes)
            value = Value(
                "shared" if rows == 1 else "edge", prod(shape), tensor=capture.lend(each, rows)
            )
        else:
            require(isinstance(each, Real), f"it takes a {type(each).__name__}")
            value, shape = constant(each, 1), (1,) * (rank - 1)
        values.append(value)
        shapes.append(shape)
    row = tuple(map(max, *shapes, *shapes))
    fits = all(size in (1, most) for shape in shapes for size, most in zip(shape, row, strict=True))
    require(fits, "its operands do not broadcast")
    return [spread(*pair, row) for pair in zip(values, shapes, strict=True)], edges, row
