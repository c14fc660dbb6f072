"""Evaluates sparse polynomials in csrc/cpu/fusion/polynomial.cpp, with derivatives of every order.

A *table* is a matrix with a row for each variable or result, and a column for each point.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function

from gnnreduce._base.extension import NATIVE
from gnnreduce._base.modes import is_eager
from gnnreduce._base.torch_private import eager_apply, gradients_wanted, never_traced
from gnnreduce._fusion.graph.polynomials import Polynomial

_TERMS_AT_A_TIME = 256
# A longer sum is taken in halves, which bounds its rounding and the kernel's copy of its terms.
_LONGEST_SUM = 4096


def evaluate(polynomial: Polynomial, tables: Sequence[Tensor]) -> Sequence[Tensor]:
    """The output tables, for these input tables."""
    if is_eager(*tables):
        return _evaluate(polynomial, *tables)
    # As in a backward pass under `vmap`.
    values = torch.cat([torch.ones_like(tables[0][:1]), *tables])
    out = values.new_zeros(sum(polynomial.outputs), values.shape[1])
    lists = polynomial.rows, polynomial.coefficients, polynomial.variables
    parts = (torch.tensor(each, device="cpu").split(_TERMS_AT_A_TIME) for each in lists)
    for rows, coefficients, variables in zip(*parts, strict=True):
        terms = coefficients.to(values.dtype)[:, None]
        for factors in variables.T:
            terms = terms * values.index_select(0, factors)
        out = out.index_add(0, rows, terms)
    return out.split(list(polynomial.outputs))


def matrix_product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, whose sums, unlike those of a BLAS, have one order at every thread count."""
    return _multiply(a, b) if is_eager(a, b) else a @ b


def _run(
    starts: np.ndarray,
    variables: np.ndarray,
    coefficients: Tensor,
    tables: Sequence[Tensor],
    inputs: Sequence[int],
    outputs: Sequence[int],
) -> tuple[Tensor, ...]:
    dtype, columns = coefficients.dtype, tables[0].shape[-1]
    for table, rows in zip(tables, inputs, strict=True):
        # Saved-tensor hooks can change a tensor between the two passes.
        fits = table.shape == (rows, columns) and table.dtype is dtype
        if not (fits and table.is_cpu and dtype in (torch.float32, torch.float64)):
            raise RuntimeError(
                f"a tensor of a fused contraction has become {table.dtype} of shape "
                f"{tuple(table.shape)} on {table.device}"
            )
    tables, coefficients = [each.contiguous() for each in tables], coefficients.contiguous()
    results = tuple(tables[0].new_empty(rows, columns) for rows in outputs)
    NATIVE.polynomial(
        *(dtype is torch.float64, columns, variables.shape[1]),
        *(starts.ctypes.data, variables.ctypes.data, coefficients.data_ptr()),
        *([(each.data_ptr(), len(each)) for each in group] for group in (tables, results)),
    )
    return results


class _Evaluated(Function):
    @staticmethod
    def forward(ctx: Any, polynomial: Polynomial, *tables: Tensor) -> Any:
        ctx.polynomial = polynomial
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tables)
        coefficients = torch.from_numpy(polynomial.coefficients).to(tables[0].dtype)
        sizes = polynomial.inputs, polynomial.outputs
        return _run(polynomial.starts, polynomial.variables, coefficients, tables, *sizes)

    @staticmethod
    @never_traced
    def backward(ctx: Any, *grads: Any) -> Any:
        wanted, given = gradients_wanted(ctx), [each for each in grads if each is not None]
        if not (given and any(wanted)):
            return None, *[None] * len(wanted)
        gradient = ctx.polynomial.gradient(wanted, tuple(each is not None for each in grads))
        found = iter(evaluate(gradient, [*ctx.saved_tensors, *given]))
        return None, *(next(found) if each else None for each in wanted)


def _product(a: Tensor, b: Tensor) -> Tensor:
    """Each row of `a` holds the coefficients of a linear polynomial in the rows of `b`."""
    rows, depth = a.shape
    if depth > _LONGEST_SUM:
        half = depth // 2
        return _product(a[:, :half], b[:half]).add_(_product(a[:, half:], b[half:]))
    variables = np.tile(np.arange(1, depth + 1, dtype=np.int32), rows)[:, None]
    starts = np.arange(rows + 1, dtype=np.int64) * depth
    return _run(starts, variables, a.cpu(), [b], [depth], [rows])[0]


class _Multiplied(Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a, b)
        return _product(a, b)

    @staticmethod
    @never_traced
    def backward(ctx: Any, grad: Any) -> Any:
        (a, b), (wants_a, wants_b) = ctx.saved_tensors, gradients_wanted(ctx)
        return (
            matrix_product(grad, b.T) if wants_a else None,
            matrix_product(a.T, grad) if wants_b else None,
        )


_evaluate, _multiply = eager_apply(_Evaluated), eager_apply(_Multiplied)
