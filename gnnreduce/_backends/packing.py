"""Allocates results and packs the arguments of native kernels, for the CPU and for CUDA alike."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from gnnreduce._backends.attention import AttentionCall
from gnnreduce._backends.folding import (
    DTYPE_CODES,
    NO_IDS,
    NO_MATRIX,
    REDUCTION_CODES,
    Frame,
    ids_of,
)
from gnnreduce._backends.interface import PAIR_OPS, AttentionOperands, Backend, Backward
from gnnreduce._base.memo import remember
from gnnreduce._base.plan import NARROW_LIMIT, Plan, labels_sources
from gnnreduce._base.tensors import accumulator

ACCUMULATORS = {dtype: accumulator(dtype) for dtype in DTYPE_CODES}
PAIR_OP_CODES = {name: code for code, name in enumerate(PAIR_OPS)}


class NativeBackend(Backend):
    """A backend whose `engine` takes the jobs of csrc/cpu/jobs.h, as csrc/bindings does."""

    kernel_for: Callable[..., Any] = staticmethod(lambda *_: by_rows)  # A GPU has no other.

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
        frame = Frame(x, dim, plan.num_targets, reductions, arg_dtype)
        if plan.is_raw:
            kernel = self.kernel_for(plan, frame, weight, attr, reductions)
            if kernel(plan, frame, weight, attr, combine):
                return frame.pairs
            plan = plan.built()
        self.kernel_for(plan, frame, weight, attr, reductions)(plan, frame, weight, attr, combine)
        return frame.pairs

    def expand(self, indptr: Tensor, out: Tensor) -> None:
        self.engine.expand(indptr.data_ptr(), indptr.numel() - 1, out.numel(), ids_of(out))

    def rows(self, plan: Plan) -> tuple[Any, ...]:
        """The engine's `Rows`: the row pointers, their number, and the source and edge ids."""
        # The tensors at these addresses live as long as this memo does.
        return remember(plan.memo, "rows", lambda: _rows(plan))

    def gather(self, x: Tensor, ids: Tensor, dim: int, strict: bool = False) -> Any:
        """If `strict`, None unless the kernel has seen that each id is in range."""
        edges, unit = ids.numel(), x.element_size()
        frame = Frame(x, dim, edges, ("sum",))
        rows, row_bytes = frame.shape[dim], frame.width * unit
        address, batch_stride, row_stride = frame.read(x, rows, frame.width, x.dtype)
        source = address, batch_stride * unit, row_stride * unit
        result = frame.outputs[0][1][0], edges * row_bytes, row_bytes
        at = ids.data_ptr(), ids.dtype is torch.int64
        in_range = self.engine.gather(frame.batch, edges, row_bytes, source, result, at, rows)
        return frame.pairs[0][0] if in_range or not strict else None

    def pairwise(self, plan: Plan, a: Tensor, b: Tensor, dim: int, op: str, keep: int) -> Tensor:
        frame, target = Frame(a, dim), plan.built_target
        assert plan.source is not None
        left = frame.read(a, plan.num_sources, frame.width, a.dtype)
        right = frame.read(b, target.size, frame.width, a.dtype)
        if op == "dot":
            # In grouped order, so that each target's row is read from memory once.
            kept = frame.shape[dim + 1 : dim + 1 + keep]
            out, heads = frame.new(target.edges, ACCUMULATORS[a.dtype], kept), prod(kept)
            rows = self.rows(plan)
            order = rows[2], ids_of(target.grouped_ids()), rows[3]
        else:
            out, heads = frame.new(target.edges, a.dtype), 1
            order = ids_of(plan.source.tensor), ids_of(target.tensor), NO_IDS
        width = heads if op == "dot" else frame.width
        shape = DTYPE_CODES[a.dtype], PAIR_OP_CODES[op], frame.batch, target.edges, frame.width
        result = out.data_ptr(), target.edges * width, width
        self.engine.pairwise(*shape, heads, left, right, result, *order)
        return out

    def softmax(self, plan: Plan, x: Tensor, dim: int, log: bool) -> Tensor:
        frame, target = Frame(x, dim), plan.built_target
        assert plan.source is None and not target.is_pointer
        # A target's peaks and totals lie side by side: an edge then misses the cache once.
        statistics = frame.new(target.size, accumulator(x.dtype), (2, frame.width))
        matrix = statistics.data_ptr(), target.size * 2 * frame.width, 2 * frame.width
        totals = matrix[0] + frame.width * statistics.element_size()
        frame.outputs.append((REDUCTION_CODES["logsumexp"], matrix, totals))
        by_rows(plan, frame, None, None, "add")
        if log:
            statistics[..., 1, :].log_()
        out = frame.new(plan.num_edges, x.dtype)
        scores = frame.read(x, plan.num_edges, frame.width, x.dtype)
        codes = DTYPE_CODES[x.dtype], PAIR_OP_CODES["log_softmax" if log else "softmax"]
        shape = frame.batch, target.edges, frame.width, 1
        result = out.data_ptr(), target.edges * frame.width, frame.width
        self.engine.pairwise(
            *codes, *shape, scores, matrix, result, NO_IDS, ids_of(target.tensor), NO_IDS
        )
        return out

    def attention(
        self, plan: Plan, operands: AttentionOperands, with_scores: bool, with_sums: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Sums each target's values, weighted by the softmax of its scores after dropout.

        Returns the result; each target's peak scores and sums of exp(score - peak), as (targets,
        2, heads); and the (edges, heads) scores, or (0, heads) unless `with_scores`. The last two
        have the accumulator's dtype. A target with no finite score gives 0, -inf and 0.

        `with_sums`, for an additive score, gives the statistics 1 + width more rows, which the
        backend may fill for its `attention_backward`.
        """
        return AttentionCall(self.engine, self.rows, plan, operands).forward(with_scores, with_sums)

    def attention_backward(
        self, plan: Plan, operands: AttentionOperands, back: Backward
    ) -> list[Tensor | None]:
        """The gradients of value, query, key, attr (if `with_attr`) and any vector."""
        call = AttentionCall(self.engine, self.rows, plan, operands)
        if back.statistics.shape[1] == 2 or back.with_attr or back.grad_scores is not None:
            return call.backward(back)
        return call.backward_from_sums(back)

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
        frame, entries = Frame(x, dim, out_rows, ("sum",)), index.shape[dim]
        # One of x and the result has a row for each entry, and the other `size` rows.
        values = frame.read(x, entries + size - out_rows, frame.width, x.dtype)
        shape = DTYPE_CODES[x.dtype], frame.batch, entries, frame.width, size
        kernel(*shape, values, *frame.read_index(index, entries), frame.outputs[0], True)
        return frame.pairs[0][0]


def by_rows(plan: Plan, frame: Frame, weight: Any, attr: Any, combine: str) -> None:
    """The aggregate kernel, which takes each target's edges in their order."""
    x, dim, width, edges = frame.like, frame.dim, frame.width, plan.num_edges
    dtype, backend = x.dtype, plan.backend
    features, rows = frame.read(x, plan.num_sources, width, dtype), plan.memo.get("rows")
    if type(rows) is not tuple:  # They are not there yet, or belong to a GPU's stream.
        rows = backend.rows(plan)
    source_at, edge_at = rows[2], rows[3]
    label, empty_label = edge_at, edges
    if frame.arg_dtype is not None and labels_sources(plan, weight, attr):
        label, empty_label = source_at, plan.num_sources
    heads, weights, weight_at = 1, NO_MATRIX, NO_IDS
    if weight is not None and width > 0:
        heads = 1 if weight.dim() == dim + 1 else prod(weight.shape[dim + 1 :])
        if heads == width > 1 and attr is None and weight.dtype is dtype:
            # One weight a column vectorises as an attribute, but not as heads of one column.
            heads, attr, combine = 1, weight, "mul"
        else:
            grouped = plan.grouped_weight(weight)
            weight, weight_at = (weight, edge_at) if grouped is None else (grouped, NO_IDS)
            weights = frame.read(weight, edges, heads, ACCUMULATORS[dtype])
    attrs, is_scalar = NO_MATRIX, False
    if attr is not None:
        is_scalar = attr.dim() == dim + 1
        attrs = frame.read(attr, edges, 1 if is_scalar else width, dtype)
    is_wide = source_at[1] or edge_at[1] or edges > NARROW_LIMIT
    backend.engine.aggregate(
        DTYPE_CODES[dtype],
        frame.batch,
        width,
        heads,
        rows,
        features,
        weights,
        weight_at,
        attrs,
        is_scalar,
        PAIR_OP_CODES[combine],
        label,
        empty_label,
        frame.arg_dtype is torch.int64,
        is_wide,
        frame.outputs,
        1,
    )


def _rows(plan: Plan) -> tuple[Any, ...]:
    target = plan.built_target
    indptr, order = target.grouped()
    return indptr.data_ptr(), target.size, ids_of(plan.grouped_sources()), ids_of(order)
