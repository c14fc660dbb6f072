"""Collects products over the same rows into one job for csrc/cpu/dense.cpp."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnreduce._base.extension import NATIVE

_NOTHING = 0, 0, 0
_ONE = torch.ones(1, dtype=torch.float32, device="cpu")


# The kernel is in use on these alone, where it has been measured against torch's.
TUNED_FOR = "avx2", "avx512"


def apply_linears(
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    biases: Sequence[Tensor | None],
    chained: bool = False,
) -> list[Tensor]:
    """Takes `inputs[t % len(inputs)]` through `weights[t]` into output `t % len(biases)`.

    If `chained`, each output but the last goes through a ReLU, and is the next one's input. The
    caller has checked that the tensors are float32 on the CPU, and that their shapes fit.
    """
    rows, maps, held = inputs[0].shape[0], [], []
    outputs: list[Tensor] = []
    for term, weight in enumerate(weights):
        x = outputs[-1] if chained and term else inputs[term % len(inputs)]
        (columns, depth), (row_stride, column_stride) = weight.shape, weight.stride()
        if term >= len(biases):
            start = result = outputs[0].data_ptr(), columns, 1
        else:
            outputs.append(x.new_empty(rows, columns))
            start, result = _NOTHING, (outputs[-1].data_ptr(), columns, 1)
            if (bias := biases[term]) is not None:
                held.append(bias.contiguous())
                start = held[-1].data_ptr(), 0, 1
        factors = (x.data_ptr(), *x.stride()), (weight.data_ptr(), column_stride, row_stride)
        gate = result if chained and term + 1 < len(weights) else _NOTHING
        maps.append((rows, columns, depth, *factors, start, result, gate))
    NATIVE.dense(rows, maps, ())
    return outputs


class Products:
    """The gradients of `mapped`. Each method returns a tensor that `run` fills,
    and that a later product may take.
    """

    def __init__(self) -> None:
        self.rows = 0
        self.maps: list[Any] = []
        self.sums: list[Any] = []
        self.held: list[Tensor] = []  # Every tensor whose address the job has.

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
        NATIVE.dense(self.rows, self.maps, self.sums)

    def _map(self, out: Tensor, depth: int, a: Any, b: Any, start: Any, gate: Any) -> Tensor:
        self.rows, columns = out.shape
        self.maps.append((self.rows, columns, depth, a, b, start, self._strided(out), gate))
        return out

    def _sum(self, out: Tensor, rows: int, columns: int, a: Any, b: Tensor) -> None:
        right, result = self._strided(b.contiguous()), (self._strided(out)[0], columns, 1)
        self.sums.append((rows, columns, self.rows, a, right, _NOTHING, result, _NOTHING))

    def _strided(self, matrix: Tensor) -> tuple[int, ...]:
        self.held.append(matrix)
        return matrix.data_ptr(), *matrix.stride()

    def _transposed(self, matrix: Tensor) -> tuple[int, ...]:
        address, row_stride, column_stride = self._strided(matrix)
        return address, column_stride, row_stride
