"""Collects products over the same rows into one job for csrc/cpu/dense.cpp."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from gnnreduce._backends.cpu.backend import CPU
from gnnreduce._backends.folding import require_memory

_NOTHING = 0, 0, 0
_ONE = torch.ones(1, dtype=torch.float32, device="cpu")


def is_tuned() -> bool:
    """Whether the kernel is in use. It has been measured against torch's on these alone."""
    return CPU.engine.instruction_set() in ("avx2", "avx512")


class Products:
    """Each method returns a tensor that `run` fills, and that a later product may take.

    The caller has checked that the tensors are float32 matrices on the CPU whose shapes fit.
    """

    def __init__(self) -> None:
        self.rows = 0
        self.maps: list[Any] = []
        self.sums: list[Any] = []
        self.held: list[Tensor] = []  # Every tensor whose address the job has.

    def linear(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, rectified: bool = False
    ) -> Tensor:
        """`x @ weight.T + bias`, or its ReLU."""
        (columns, depth), rows = weight.shape, x.shape[0]
        out = x.new_empty(rows, columns)
        start = _NOTHING if bias is None else (self._strided(bias.contiguous())[0], 0, 1)
        gate = self._strided(out) if rectified else _NOTHING
        return self._map(out, depth, self._strided(x), self._transposed(weight), start, gate)

    def add_linear(self, out: Tensor, x: Tensor, weight: Tensor) -> None:
        """Adds `x @ weight.T` to an earlier result."""
        self._map(
            out,
            x.shape[1],
            self._strided(x),
            self._transposed(weight),
            self._strided(out),
            _NOTHING,
        )

    def input_gradient(
        self, grad: Tensor, weight: Tensor, so_far: Tensor | None, gate: Tensor | None = None
    ) -> Tensor:
        """`grad @ weight` added to an earlier result, and then 0 wherever `gate <= 0`."""
        out = grad.new_empty(grad.shape[0], weight.shape[1]) if so_far is None else so_far
        start = _NOTHING if so_far is None else self._strided(so_far)
        closed = _NOTHING if gate is None else self._strided(gate.contiguous())
        return self._map(
            out, grad.shape[1], self._strided(grad), self._strided(weight), start, closed
        )

    def weight_gradient(self, grad: Tensor, x: Tensor) -> Tensor:
        """`grad.T @ x`"""
        (self.rows, columns), depth = grad.shape, x.shape[1]
        out = grad.new_empty(columns, depth)
        self._sum(out, columns, depth, self._transposed(grad), x)
        return out

    def bias_gradient(self, grad: Tensor) -> Tensor:
        """`grad.sum(0)`"""
        self.rows, columns = grad.shape
        out = grad.new_empty(columns)
        self._sum(out, 1, columns, (_ONE.data_ptr(), 0, 0), grad)
        return out

    def run(self) -> None:
        CPU.engine.dense(self.rows, self.maps, self.sums)

    def _map(self, out: Tensor, depth: int, a: Any, b: Any, start: Any, gate: Any) -> Tensor:
        self.rows, columns = out.shape
        self.maps.append((self.rows, columns, depth, a, b, start, self._strided(out), gate))
        return out

    def _sum(self, out: Tensor, rows: int, columns: int, a: Any, b: Tensor) -> None:
        right, result = self._strided(b.contiguous()), (self._strided(out)[0], columns, 1)
        self.sums.append((rows, columns, self.rows, a, right, _NOTHING, result, _NOTHING))

    def _strided(self, matrix: Tensor) -> tuple[int, ...]:
        require_memory(matrix)
        self.held.append(matrix)
        return matrix.data_ptr(), *matrix.stride()

    def _transposed(self, matrix: Tensor) -> tuple[int, ...]:
        address, row_stride, column_stride = self._strided(matrix)
        return address, column_stride, row_stride
