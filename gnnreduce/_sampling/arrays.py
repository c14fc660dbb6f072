"""Hands a caller's arrays to csrc/sampling, which checks each value as it reads it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gnnreduce._base.checks import check_index, check_tensor
from gnnreduce._base.errors import BadIndexError, BadTypeError, BadValueError

UNKNOWN_COUNT = 2**63 - 1
_READ_IN_PLACE = torch.int64, torch.int32, torch.float32, torch.float64

Numbers = tuple[int, int, bool, bool, str]


def new_seed() -> int:
    """From torch's generator, which each worker of a loader seeds differently."""
    return int(torch.randint(2**63 - 1, (), device="cpu"))


def as_numbers(name: str, values: Any, count: int | None = None) -> Tensor:
    """A contiguous vector on the CPU, of a dtype that the extension reads."""
    check_tensor(name, values)
    if values.dim() != 1 or count not in (None, len(values)):
        expected = "one dim" if count is None else f"({count},)"
        raise BadValueError(f"{name} has shape {tuple(values.shape)}; expected {expected}")
    if values.is_complex():
        raise BadTypeError(f"{name} has dtype {values.dtype}; expected real numbers")
    if values.dtype not in _READ_IN_PLACE:
        values = values.float() if values.is_floating_point() else values.long()
    return values.cpu().contiguous()


class Arrays:
    """Holds the tensors of one call, whose addresses it gives."""

    def __init__(self) -> None:
        self._held: list[Tensor] = []

    def numbers(self, name: str, values: Tensor | None, count: int | None = None) -> Numbers:
        if values is None:
            return 0, 0, False, False, name
        self._held.append(values := as_numbers(name, values, count))
        return (
            values.data_ptr(),
            len(values),
            values.is_floating_point(),
            values.itemsize == 8,
            name,
        )

    def ids(self, name: str, values: Tensor) -> Numbers:
        check_index(name, values)
        return self.numbers(name, values)

    def pointers(self, name: str, values: Tensor) -> Numbers:
        numbers = self.ids(name, values)
        if not len(values):
            raise BadValueError(f"{name} is empty; expected one pointer more than there are nodes")
        return numbers

    def square(self, rowptr: Tensor, col: Tensor) -> tuple[Numbers, Numbers, int]:
        """A graph whose edges lead to its own rows."""
        return self.pointers("rowptr", rowptr), self.ids("col", col), len(rowptr) - 1

    def call(self, kernel: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return kernel(*arguments)
        except IndexError as error:
            raise BadIndexError(str(error)) from None
        except ValueError as error:
            raise BadValueError(str(error)) from None
