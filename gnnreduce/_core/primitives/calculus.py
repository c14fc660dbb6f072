"""The calculus of one message, `weight * combine(x[source], attr)`, element by element."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

COMBINES: dict[str, Any] = {"add": torch.add, "sub": torch.sub, "mul": torch.mul, "div": torch.div}


def add(*terms: Tensor | None) -> Any:
    """The sum of the terms that are not None, or None."""
    result = None
    for term in terms:
        if term is not None:
            result = term if result is None else result + term
    return result


def sum_like(values: Tensor, like: Tensor) -> Tensor:
    """The adjoint of `pad_like`."""
    extra = tuple(range(like.dim(), values.dim()))
    return values.sum(extra) if extra else values


def combine_tangent(op: str, a: Any, b: Any, da: Tensor | None, db: Tensor | None) -> Any:
    """The tangent of `op(a, b)`. Both partial derivatives are symmetric, so this transposes too."""
    if op == "add":
        return add(da, db)
    if op == "sub":
        return add(da, None if db is None else -db)
    if op == "mul":
        return add(None if da is None else da * b, None if db is None else a * db)
    return add(None if da is None else da / b, None if db is None else -db * (a / b) / b)


class MaterializedMessages(ABC):
    """Some messages written out; a subclass says which, by how it takes and puts elements."""

    def __init__(self, x: Tensor, weight: Tensor | None, attr: Tensor | None, op: str) -> None:
        self.op, self.operands = op, (weight, attr)
        self.x = self.take_rows(x)
        self.weight = None if weight is None else self.take_edges(weight)
        self.attr = None if attr is None else self.take_edges(attr)

    @abstractmethod
    def take_rows(self, x: Tensor) -> Tensor:
        """The messages' elements of a per-source tensor."""

    @abstractmethod
    def put_rows(self, grad: Tensor) -> Tensor:
        """The adjoint of `take_rows`."""

    @abstractmethod
    def take_edges(self, values: Tensor) -> Tensor:
        """The messages' elements of a per-edge tensor."""

    @abstractmethod
    def put_edges(self, grad: Tensor, like: Tensor) -> Tensor:
        """The adjoint of `take_edges`."""

    def _unweighted(self) -> Tensor:
        return self.x if self.attr is None else COMBINES[self.op](self.x, self.attr)

    def values(self) -> Tensor:
        return self._unweighted() if self.weight is None else self._unweighted() * self.weight

    def backward(self, grad: Tensor, needs: Sequence[bool]) -> tuple[Tensor | None, ...]:
        """The gradients of x, weight and attr, from that of the messages."""
        weight, attr = self.operands
        grad_x = grad_weight = grad_attr = None
        if weight is not None and needs[1]:
            grad_weight = self.put_edges(grad * self._unweighted(), weight)
        if self.weight is not None:
            grad = grad * self.weight
        if attr is not None and needs[2]:
            grad_attr = self.put_edges(self._combine_tangent(None, grad), attr)
        if needs[0]:
            grad_x = self.put_rows(self._combine_tangent(grad, None))
        return grad_x, grad_weight, grad_attr

    def jvp(self, dx: Tensor | None, dweight: Tensor | None, dattr: Tensor | None) -> Tensor:
        """The tangent of the messages."""
        change = self._combine_tangent(
            None if dx is None else self.take_rows(dx),
            None if dattr is None else self.take_edges(dattr),
        )
        if change is not None and self.weight is not None:
            change = change * self.weight
        if dweight is not None:
            change = add(change, self._unweighted() * self.take_edges(dweight))
        return change.expand(self.x.shape)

    def _combine_tangent(self, dx: Tensor | None, dattr: Tensor | None) -> Any:
        return dx if self.attr is None else combine_tangent(self.op, self.x, self.attr, dx, dattr)
