"""Tensors that stand for a value on each edge, and that are computed only when they must be."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from torch import Tensor

from gnnreduce._base.torch_private import (
    tree_map,
    without_subclasses,
)
from gnnreduce._fusion import notes
from gnnreduce._fusion.program import Goal
from gnnreduce._fusion.values import Value

T = TypeVar("T")
# The functions that only ask for a tensor's shape or kind.
QUERIES: set[Any] = set()


class RetryError(BaseException):
    """The code has left what can be captured. No `except Exception` of its own may see it."""


class EdgeTensor(Tensor):
    """`value` until it is computed, and from then on a stand-in for `computed`."""

    capture: Any
    value: Value
    edges: int
    row: tuple[int, ...]
    is_bool: bool
    is_learned: bool
    computed: Tensor | None = None
    # For a view, its base and how to take the same view of that once it is real.
    view_of: tuple[EdgeTensor, Callable[[Tensor], Tensor]] | None = None
    has_views = False
    successor: Tensor | None = None  # See `become`.
    is_read = False  # Whether a value was made from its own, past any tensor that it becomes.

    def become(self, rows: Tensor) -> None:
        """Only a tensor that nothing holds can take this one's place at the end. So that it is
        on the gradient's path, all else reads a view of it."""
        if rows.requires_grad and self.capture.given:
            self.successor = rows.view(rows.shape)
            rows = self.successor.view(rows.shape)
        self.computed = rows

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        own = args[0] if args and type(args[0]) is EdgeTensor else None
        if func in QUERIES and own is not None and own.computed is None:
            with without_subclasses():
                return func(*args, **kwargs or {})
        if EdgeIds in types:
            return NotImplemented
        own = among(EdgeTensor, (args, kwargs))[0] if own is None else own
        result = own.capture.call(func, args, kwargs or {})
        return result.wait() if type(result) is Pending else result

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        for each in among(EdgeTensor, (args, kwargs)):
            if each.capture.is_open:
                each.capture.fault = f"{func} is called from TorchScript or an extension"
                raise RetryError(each.capture.fault)
        args, kwargs = replaced(made_real, (args, kwargs or {}))
        return func(*args, **kwargs)


class EdgeIds(Tensor):
    """Real integers, one for each edge. A capture sees each use, as it may be a gather."""

    capture: Any
    plain: Tensor

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        own = among(EdgeIds, (args, kwargs))[0]
        args, kwargs = replaced(_made_plain, (args, kwargs or {}))
        result = own.capture.call(func, args, kwargs)
        return result.wait() if type(result) is Pending else result


def among(kind: type[T], values: Iterable[Any]) -> list[T]:
    """The arguments of one class, also those in lists."""
    found = []
    for value in values:
        if type(value) is kind:
            found.append(value)
        elif isinstance(value, (tuple, list)):
            found += among(kind, value)
        elif isinstance(value, dict):
            found += among(kind, value.values())
    return found


def replaced(function: Callable[[Any], Any], value: Any) -> Any:
    """As `tree_map`, which takes longer on the usual arguments than a step of a small graph."""
    if type(value) in (tuple, list):
        return type(value)([replaced(function, each) for each in value])
    if type(value) is dict:
        return {key: replaced(function, each) for key, each in value.items()}
    return tree_map(function, value) if isinstance(value, (tuple, list, dict)) else function(value)


def _made_plain(value: Any) -> Any:
    return value.plain if type(value) is EdgeIds else value


def made_real(value: Any) -> Any:
    if type(value) is Pending:
        return value.wait()
    if type(value) is not EdgeTensor:
        return value
    if value.computed is None:
        value.capture.compute([value])
    return value.computed


class Pending:
    """Reductions that have been asked for, and what makes the caller's result from theirs."""

    def __init__(
        self, capture: Any, edges: int, goals: list[Goal], finish: Callable[..., Any]
    ) -> None:
        self.capture, self.edges, self.goals, self.finish = capture, edges, goals, finish
        self.result: Any = None
        self.place = notes.place()
        capture.pending.append(self)

    def wait(self) -> Any:
        if self.result is None:
            self.capture.compute([])
        return self.result


def root_of(tensor: EdgeTensor) -> EdgeTensor:
    """Itself, or what it is yet to be a view of."""
    while tensor.computed is None and tensor.view_of is not None:
        tensor = tensor.view_of[0]
    return tensor


def take_view(view: EdgeTensor) -> Tensor:
    if view.computed is None:
        assert view.view_of is not None
        view.become(view.view_of[1](take_view(view.view_of[0])))
        view.value, view.view_of = Value("edge", 0), None
    assert view.computed is not None
    return view.computed
