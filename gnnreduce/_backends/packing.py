"""Allocates results and packs the arguments of native kernels, for the CPU and for CUDA alike."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from gnnreduce._backends.attention import AttentionCall
from gnnreduce._backends.folding import NO_IDS, NO_MATRIX, Frame, Ids, Matrix, ids_of
from gnnreduce._backends.interface import PAIR_OPS, AttentionOperands, Backend
from gnnreduce._base.memo import remember
from gnnreduce._base.plan import NARROW_LIMIT, Plan, labels_sources
from gnnreduce._base.reductions import EXTREMES, REDUCTIONS, STATISTICS
from gnnreduce._base.tensors import DTYPES, accumulator

DTYPE_CODES = {dtype: code for code, dtype in enumerate(DTYPES)}
REDUCTION_CODES = {name: code for code, name in enumerate(REDUCTIONS)}
PAIR_OP_CODES = {name: code for code, name in enumerate(PAIR_OPS)}

Output = tuple[int, Matrix, int]  # reduction, value, address of the second result


class NativeBackend(Backend):
    """A backend whose `engine` takes the jobs of csrc/cpu/jobs.h, as csrc/cpu/module.cpp does."""

    def __init__(self, engine: Any) -> None:
        self.engine = engine

    def aggregate(
        self,
        plan: Plan,
        x: Tensor,
        weight: Tensor | None,
        attr: Tensor | None,
        dim: int,
        reductions: Sequence[str],
        combine: str,
        arg_dtype: torch.dtype | None,
    ) -> list[tuple[Tensor, Tensor | None]]:
        frame = Frame(x, dim)
        results, outputs = self._allocate(frame, x.dtype, plan.num_targets, reductions, arg_dtype)
        wide_arg = arg_dtype is torch.int64
        self._aggregate_into(outputs, frame, plan, x, weight, attr, combine, wide_arg)
        return results

    @staticmethod
    def _allocate(
        frame: Frame,
        dtype: torch.dtype,
        rows: int,
        reductions: Sequence[str],
        arg_dtype: torch.dtype | None,
    ) -> tuple[list[tuple[Tensor, Tensor | None]], list[Output]]:
        results, outputs = [], []
        for name in reductions:
            extra = None
            if name in STATISTICS:
                value = frame.new(rows, accumulator(dtype))
                extra = torch.empty_like(value)
            else:
                value = frame.new(rows, dtype)
                if arg_dtype is not None and name in EXTREMES:
                    extra = frame.new(rows, arg_dtype)
            results.append((value, extra))
            matrix = (value.data_ptr(), rows * frame.width, frame.width)
            outputs.append(
                (REDUCTION_CODES[name], matrix, 0 if extra is None else extra.data_ptr())
            )
        return results, outputs

    def rows(self, plan: Plan) -> tuple[Any, ...]:
        """The engine's `Rows`: the row pointers, their number, and the source and edge ids."""
        # The tensors at these addresses live as long as this memo does.
        memo = plan.memo()
        return memo.get("rows") or remember(memo, "rows", lambda: _rows(plan))

    def _aggregate_into(
        self,
        outputs: list[Output],
        frame: Frame,
        plan: Plan,
        x: Tensor,
        weight: Tensor | None,
        attr: Tensor | None,
        combine: str,
        wide_arg: bool,
    ) -> None:
        dtype, dim, width, edges = x.dtype, frame.dim, frame.width, plan.num_edges
        num_sources = plan.num_sources
        features = frame.read(x, num_sources, width, dtype)
        rows = self.rows(plan)
        source_at, edge_at = rows[2:4]
        label, empty_label = edge_at, edges
        if labels_sources(plan, weight, attr):
            label, empty_label = source_at, num_sources

        heads, weights, weight_at = 1, NO_MATRIX, NO_IDS
        if weight is not None and width > 0:
            heads = prod(weight.shape[dim + 1 :])
            if heads == width > 1 and attr is None and weight.dtype is dtype:
                # One weight a column vectorises as an attribute, but not as heads of one column.
                heads, attr, combine = 1, weight, "mul"
            else:
                grouped = plan.grouped_weight(weight)
                weight_at = edge_at if grouped is None else NO_IDS
                weight = weight if grouped is None else grouped
                weights = frame.read(weight, edges, heads, accumulator(dtype))
        attrs, attr_is_scalar = NO_MATRIX, False
        if attr is not None:
            attr_is_scalar = attr.dim() == dim + 1
            attrs = frame.read(attr, edges, 1 if attr_is_scalar else width, dtype)

        self.engine.aggregate(
            DTYPE_CODES[dtype],
            frame.batch,
            width,
            heads,
            rows,
            features,
            weights,
            weight_at,
            attrs,
            attr_is_scalar,
            PAIR_OP_CODES[combine],
            label,
            empty_label,
            wide_arg,
            source_at[1] or edge_at[1] or edges > NARROW_LIMIT,
            outputs,
        )

    def gather(self, x: Tensor, ids: Tensor, dim: int) -> Tensor:
        frame, edges, unit = Frame(x, dim), ids.numel(), x.element_size()
        address, batch_stride, row_stride = frame.read(x, frame.shape[dim], frame.width, x.dtype)
        out = frame.new(edges, x.dtype)
        row_bytes = frame.width * unit
        self.engine.gather(
            frame.batch,
            edges,
            row_bytes,
            (address, batch_stride * unit, row_stride * unit),
            (out.data_ptr(), edges * row_bytes, row_bytes),
            ids_of(ids),
            frame.shape[dim],
        )
        return out

    def pairwise(self, plan: Plan, a: Tensor, b: Tensor, dim: int, op: str, keep: int) -> Tensor:
        frame, target = Frame(a, dim), plan.built_target
        assert plan.source is not None
        left = frame.read(a, plan.num_sources, frame.width, a.dtype)
        right = frame.read(b, target.size, frame.width, a.dtype)
        if op == "dot":
            # In grouped order, so that each target's row is read from memory once.
            kept = frame.shape[dim + 1 : dim + 1 + keep]
            out, heads = frame.new(target.edges, accumulator(a.dtype), kept), prod(kept)
            order = plan.grouped_sources(), target.grouped_ids(), target.grouped()[1]
        else:
            out, heads = frame.new(target.edges, a.dtype), 1
            order = plan.source.tensor, target.tensor, None
        self._pairwise_into(out, frame, a.dtype, op, heads, left, right, *map(ids_of, order))
        return out

    def softmax(self, plan: Plan, x: Tensor, dim: int, log: bool) -> Tensor:
        frame, target = Frame(x, dim), plan.built_target
        assert plan.source is None and not target.is_pointer
        # A target's peaks and totals lie side by side: an edge then misses the cache once.
        statistics = frame.new(target.size, accumulator(x.dtype), (2, frame.width))
        matrix = statistics.data_ptr(), target.size * 2 * frame.width, 2 * frame.width
        totals = matrix[0] + frame.width * statistics.element_size()
        outputs = [(REDUCTION_CODES["logsumexp"], matrix, totals)]
        self._aggregate_into(outputs, frame, plan, x, None, None, "add", False)
        if log:
            statistics[..., 1, :].log_()
        out = frame.new(plan.num_edges, x.dtype)
        scores = frame.read(x, plan.num_edges, frame.width, x.dtype)
        op, at = "log_softmax" if log else "softmax", ids_of(target.tensor)
        self._pairwise_into(out, frame, x.dtype, op, 1, scores, matrix, NO_IDS, at, NO_IDS)
        return out

    def _pairwise_into(
        self,
        out: Tensor,
        frame: Frame,
        dtype: torch.dtype,
        op: str,
        heads: int,
        a: Matrix,
        b: Matrix,
        *order: Ids,
    ) -> None:
        edges, width = out.shape[frame.dim], heads if op == "dot" else frame.width
        result = (out.data_ptr(), edges * width, width)
        codes = DTYPE_CODES[dtype], PAIR_OP_CODES[op]
        self.engine.pairwise(*codes, frame.batch, edges, frame.width, heads, a, b, result, *order)

    def attention(
        self, plan: Plan, operands: AttentionOperands, with_scores: bool, with_sums: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        return AttentionCall(self.engine, self.rows, plan, operands).forward(with_scores, with_sums)

    def attention_backward(
        self,
        plan: Plan,
        operands: AttentionOperands,
        out: Tensor,
        statistics: Tensor,
        grad: Tensor,
        grad_scores: Tensor | None,
        with_attr: bool,
    ) -> list[Tensor | None]:
        call = AttentionCall(self.engine, self.rows, plan, operands)
        if statistics.shape[1] == 2 or with_attr or grad_scores is not None:
            return call.backward(out, statistics, grad, grad_scores, with_attr)
        return call.backward_from_sums(out, statistics, grad)

    def scatter_elements(
        self, x: Tensor, index: Tensor, dim: int, size: int, unique: bool
    ) -> Tensor:
        kernel = self.engine.place_elements if unique else self.engine.scatter_elements
        return self._move_elements(kernel, x, index, dim, size, size)

    def gather_elements(self, x: Tensor, index: Tensor, dim: int) -> Tensor:
        kernel = self.engine.gather_elements
        return self._move_elements(kernel, x, index, dim, x.shape[dim], index.shape[dim])

    def _move_elements(
        self, kernel: Any, x: Tensor, index: Tensor, dim: int, size: int, out_rows: int
    ) -> Tensor:
        frame, entries = Frame(x, dim), index.shape[dim]
        # One of x and the result has a row for each entry, and the other `size` rows.
        values = frame.read(x, entries + size - out_rows, frame.width, x.dtype)
        ((out, _),), (output,) = self._allocate(frame, x.dtype, out_rows, ("sum",), None)
        shape = frame.batch, entries, frame.width, size
        kernel(
            DTYPE_CODES[x.dtype], *shape, values, *frame.read_index(index, entries), output, True
        )
        return out


def _rows(plan: Plan) -> tuple[Any, ...]:
    target = plan.built_target
    indptr, order = target.grouped()
    return indptr.data_ptr(), target.size, ids_of(plan.grouped_sources()), ids_of(order)
