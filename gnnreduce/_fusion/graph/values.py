"""The values of the recorded graph.

A value is `width` numbers in each of `rows` rows: one for each edge, or for each node. Where `rows`
is 0, all rows share it. Besides the elementwise operations in `operations.py`, it is one of:

| op | args | numbers | is |
|---|---|---|---|
| constant | | the number | a number of a formula |
| number | | the number | one of the user's, which a program takes as an argument |
| shared, edge, node | | | a row of `tensor`: its only one, this row's, or its `side`'s |
| winner | | | 1 where the `side`'s row of `tensor` names this edge |
| ties | 2 | | 1 where a value equals its own min or max, as the same engine rounds it |
| noise | | the share dropped | dropout's mask, from the seed in `tensor` |
| slice | 1 | groups, start | a run of columns from each of `groups` equal groups |
| cat | any | groups | the args' groups side by side |
| repeat | 1 | groups, times, inner | each group `times` over |
| fold, peak | 1 | groups, times, inner | the sum, or the largest, of each group's `times` parts |
| transpose | 1 | groups, a, b, inner | each group's a × b parts as b × a |
| linear | 1 or 2 | groups, transposed, 16-bit dtype | each group times `tensor`, plus any second |
| recall | 1 | | its arg, which an earlier program has kept in `tensor` |
| tap | 1 | | its arg, whose gradient goes to `tensor` and no further |

Two more join one kind of row to another. They end a program, and are never inside one:

| op | args | numbers | is |
|---|---|---|---|
| lookup | 1 | | as `node`, from a table that is itself yet to be computed |
| result | 1 | the kind of goal | what the function `tensor` makes of that goal's results |
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any, Protocol, TypeVar

# No gradient flows through these.
CONSTANT_OPS = frozenset(("detach", "lt", "le", "eq", "ties", "noise", "winner"))
BOUNDARIES = frozenset(("lookup", "result"))


class _WithArgs(Protocol):
    @property
    def args(self) -> tuple[Any, ...]: ...


Node = TypeVar("Node", bound=_WithArgs)


class Value:
    """`tensor` is a tensor while code is recorded, and only a name for one in a rewrite."""

    __slots__ = (
        *("op", "width", "args", "numbers", "tensor", "side"),
        *("rows", "dtype", "requires_grad", "depth", "has_owner", "place", "__weakref__"),
    )

    def __init__(
        self,
        op: str,
        width: int,
        args: tuple[Value, ...] = (),
        numbers: tuple[Any, ...] = (),
        tensor: Any = None,
        side: Any = None,
        rows: int = 0,
    ) -> None:
        self.op, self.width, self.args = op, width, args
        self.numbers, self.tensor, self.side = numbers, tensor, side
        requires_grad, depth = getattr(tensor, "requires_grad", False), 0
        dtype = getattr(tensor, "dtype", None) if op not in CONSTANT_OPS else None
        for arg in args:
            rows, dtype = rows or arg.rows, dtype or arg.dtype
            requires_grad = requires_grad or arg.requires_grad
            depth = arg.depth if arg.depth > depth else depth
        self.rows: int = rows
        self.dtype: Any = dtype  # the one that it is computed in, or None if any will do
        self.requires_grad: bool = requires_grad and op not in CONSTANT_OPS
        self.depth: int = depth + (op == "result")  # reductions on the longest path to it
        self.has_owner = False  # whether a tensor of the user's has had it as its value
        self.place: Any = None  # the user's line, while a report is being made

    @property
    def is_materialized(self) -> bool:
        return self.op == "edge"

    def become(self, tensor: Any) -> None:
        """From now on it reads `tensor`, and lets go of what it was made from."""
        self.op, self.args, self.numbers, self.side, self.depth = "edge", (), (), None, 0
        self.tensor, self.dtype, self.requires_grad = tensor, tensor.dtype, tensor.requires_grad

    def with_args(self, args: Iterable[Value]) -> Value:
        return Value(self.op, self.width, tuple(args), self.numbers, self.tensor, self.side)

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

    def __pow__(self, exponent: float) -> Value:
        return self if exponent == 1 else Value("pow", self.width, (self,), (float(exponent),))

    def __neg__(self) -> Value:
        return self * -1

    def __lt__(self, other: Value | float) -> Value:
        return apply("lt", self, other)

    def __gt__(self, other: Value | float) -> Value:
        return apply("lt", other, self)

    def __le__(self, other: Value | float) -> Value:
        return apply("le", self, other)

    def __ge__(self, other: Value | float) -> Value:
        return apply("le", other, self)


def constant(number: float, width: int, op: str = "constant") -> Value:
    # As text, since -0.0 equals 0.0 and NaN equals nothing.
    return Value(op, width, numbers=(float(number).hex(),))


def apply(op: str, *args: Value | float) -> Value:
    """An elementwise operation on values of one width, and numbers."""
    width = next(arg.width for arg in args if isinstance(arg, Value))
    values = [arg if isinstance(arg, Value) else constant(arg, width) for arg in args]
    return Value(op, width, tuple(values))


def where(condition: Value, a: Value | float, b: Value | float) -> Value:
    return apply("where", condition, a, b)


def sliced(value: Value, groups: int, start: int, length: int) -> Value:
    if groups * length == value.width:
        return value
    return Value("slice", groups * length, (value,), (groups, start))


def joined(parts: Iterable[Value], groups: int) -> Value:
    parts = tuple(part for part in parts if part.width)
    width = sum(part.width for part in parts)
    return parts[0] if len(parts) == 1 else Value("cat", width, parts, (groups,))


def repeated(value: Value, groups: int, times: int) -> Value:
    if times == 1:
        return value
    if value.op in ("constant", "number"):
        return Value(value.op, value.width * times, (), value.numbers, value.tensor)
    return Value("repeat", value.width * times, (value,), (groups, times, value.width // groups))


def folded(value: Value, groups: int, times: int, op: str = "fold") -> Value:
    width = value.width // times
    return value if times == 1 else Value(op, width, (value,), (groups, times, width // groups))


def transposed(value: Value, groups: int, a: int, b: int) -> Value:
    if a == 1 or b == 1:
        return value
    return Value(
        "transpose", value.width, (value,), (groups, a, b, value.width // groups // a // b)
    )


def in_order(roots: Iterable[Node], ends: Container[Node] = ()) -> Iterator[Node]:
    """Everything that the roots depend on, once, and each after its args, down to any `ends`."""
    seen: set[Node] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        value, is_ready = stack.pop()
        if is_ready:
            yield value
        elif value not in seen:
            seen.add(value)
            if value.args and value not in ends:
                stack.append((value, True))
                stack += [(arg, False) for arg in reversed(value.args)]
            else:
                yield value


def replaced(roots: Iterable[Value], change: Callable[[Value, Value], Value]) -> dict[Value, Value]:
    """A new graph, by its old values. `change` gets each old value, and a copy on the new args."""
    found: dict[Value, Value] = {}
    for value in in_order(roots):
        found[value] = change(value, value.with_args([found[arg] for arg in value.args]))
    return found
