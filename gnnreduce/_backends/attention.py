"""Allocates the results and packs the arguments of the native attention kernels."""

from typing import Any

import torch
from torch import Tensor

from gnnreduce._backends.folding import NO_MATRIX, Frame, Matrix, ids_of
from gnnreduce._backends.interface import SCORES, AttentionOperands, Backward, statistics_rows
from gnnreduce._base.plan import BuiltSide, Plan
from gnnreduce._base.tensors import DTYPES, accumulator

# As Pass in csrc/cpu/jobs.h.
FORWARD, TARGETS, SOURCES = range(3)


class AttentionCall:
    """The passes over one set of operands. Matrices go in the order of `AttentionJob`."""

    def __init__(self, engine: Any, rows_of: Any, plan: Plan, operands: AttentionOperands) -> None:
        value, query, key, attr, vector, seed, score, _, _ = operands
        self.engine, self.rows_of, self.plan, self.operands = engine, rows_of, plan, operands
        self.frame = Frame(value, 0)
        self.row = tuple(value.shape[1:])
        self.heads, self.wide = self.row[0], accumulator(value.dtype)
        if plan.source is None or (vector is not None) != (score == "mixed"):
            raise ValueError("attention takes a plan with sources, and a vector for a mixed score")
        if seed is not None and (seed.dtype, seed.numel(), seed.device) != (
            torch.int64,
            1,
            value.device,
        ):
            raise ValueError(f"expected the seed to be one int64 on {value.device}")
        additive = score == "additive"
        self.end_row = self.row[:1] if additive else self.row
        self.end_dtype = self.wide if additive else value.dtype
        end = self.heads if additive else self.frame.width, self.end_dtype
        self.inputs = (
            self._read(value, plan.num_sources, self.frame.width, value.dtype),
            self._read(query, plan.num_targets, *end),
            self._read(key, plan.num_sources, *end),
            self._read(attr, plan.num_edges, *end),
            self._read(None if vector is None else vector[None], 1, self.frame.width, self.wide),
        )

    def forward(self, with_scores: bool, with_sums: bool) -> tuple[Tensor, Tensor, Tensor]:
        frame, plan, heads = self.frame, self.plan, self.heads
        out = frame.new(plan.num_targets, self.operands.value.dtype)
        statistics = frame.new(plan.num_targets, self.wide, (self._kept(with_sums), heads))
        scores = frame.new(plan.num_edges if with_scores else 0, self.wide, (heads,))
        self._run(FORWARD, plan, *map(_matrix, (out, statistics, scores)), *(NO_MATRIX,) * 5)
        return out, statistics, scores

    def backward(self, back: Backward) -> list[Tensor | None]:
        frame, plan, heads, dtype = self.frame, self.plan, self.heads, self.operands.value.dtype
        targets, sources, edges = plan.num_targets, plan.num_sources, plan.num_edges
        recap = frame.new(targets, self.wide, (3, heads))
        known = self._known(back, recap)
        of_query = frame.new(targets, self.end_dtype, self.end_row)
        of_attr = of_vector = None
        if back.with_attr and self.operands.attr is not None:
            of_attr = frame.new(edges, self.end_dtype, self.end_row)
        if self.operands.vector is not None:
            of_vector = frame.new(targets, self.wide)
        self._run(TARGETS, plan, *known, *map(_matrix, (of_query, of_vector, of_attr)))
        if of_vector is not None:
            of_vector = self._sum_rows(of_vector)
        of_key = frame.new(sources, self.end_dtype, self.end_row)
        of_value = frame.new(sources, dtype)
        results = _matrix(of_key), _matrix(of_value), NO_MATRIX
        self._run(SOURCES, plan.transposed(), *known, *results)
        return [of_value, of_query, of_key, of_attr, of_vector]

    def backward_from_sums(self, back: Backward) -> list[Tensor | None]:
        """A single pass over the edges, after a forward pass `with_sums`."""
        frame, plan, targets = self.frame, self.plan, self.plan.num_targets
        recap = frame.new(targets, self.wide, (4, self.heads))
        known = self._known(back, recap)
        of_value = frame.new(plan.num_sources, self.operands.value.dtype)
        of_query = frame.new(targets, self.wide, self.end_row)
        of_key = frame.new(plan.num_sources, self.wide, self.end_row)
        results = _matrix(of_key), _matrix(of_value), NO_MATRIX
        job = self._job(SOURCES, plan.transposed(), *known, *results)
        self.engine.additive_backward(job, _matrix(of_query), targets)
        return [of_value, of_query, of_key, None, None]

    def _kept(self, with_sums: bool) -> int:
        if with_sums and self.operands.score != "additive":
            raise ValueError("only additive attention keeps sums for its gradient")
        return statistics_rows(self.row[1], with_sums)

    def _known(self, back: Backward, recap: Tensor) -> tuple[Matrix, ...]:
        """The matrices that every backward pass starts from."""
        targets, width, dtype = self.plan.num_targets, self.frame.width, self.operands.value.dtype
        out, statistics, grad, grad_scores, _ = back
        kept = self._kept(statistics.shape[1] != 2)
        return (
            self._read(out, targets, width, dtype),
            self._read(statistics, targets, kept * self.heads, self.wide),
            self._read(grad_scores, self.plan.num_edges, self.heads, self.wide),
            self._read(grad, targets, width, dtype),
            _matrix(recap),
        )

    def _read(self, tensor: Tensor | None, rows: int, width: int, dtype: torch.dtype) -> Matrix:
        return NO_MATRIX if tensor is None else self.frame.read(tensor, rows, width, dtype)

    def _run(self, which: int, plan: Plan, *matrices: Matrix) -> None:
        self.engine.attention(self._job(which, plan, *matrices))

    def _job(self, which: int, plan: Plan, *matrices: Matrix) -> tuple[Any, ...]:
        operands = self.operands
        return (
            DTYPES.index(operands.value.dtype),
            SCORES.index(operands.score),
            which,
            *self.row,
            self.rows_of(plan),
            operands.factor,
            operands.dropout,
            ids_of(operands.seed)[0],
            (*self.inputs, *matrices),
        )

    def _sum_rows(self, rows: Tensor) -> Tensor:
        """`rows.sum(0)`, with the same bits at any number of threads."""
        backend, count = self.plan.backend, rows.shape[0]
        indptr = torch.arange(2, device=rows.device) * count
        whole = Plan(BuiltSide(indptr, 1, count, "indptr", True, backend))
        total = backend.aggregate(whole, rows, None, None, 0, ("sum",), "add", None)[0][0]
        return total[0].clone()


def _matrix(result: Tensor | None) -> Matrix:
    if result is None or result.shape[0] == 0:
        return NO_MATRIX
    return result.data_ptr(), 0, result.stride(0)
