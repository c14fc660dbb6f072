"""The composed backend: the kernels' semantics in plain torch operations, for any device.

It writes the messages out, so it needs memory for every edge. It uses float64 only for float64
input, as some devices have none. Attention comes from its other kernels.
"""

from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor

from gnnreduce._backends.composed.neighbors import search_in_blocks
from gnnreduce._backends.composed.rows import (
    PaddedRows,
    below_peak,
    buckets_of,
    check_rows,
    trailing,
)
from gnnreduce._backends.interface import Backend, Bounds, Search
from gnnreduce._backends.sorting import group_by_sorting, out_of_range, scatter_by_sorting
from gnnreduce._base.plan import Plan, labels_sources
from gnnreduce._base.reductions import EXTREMES, REDUCTIONS, STATISTICS
from gnnreduce._base.streams import Streams
from gnnreduce._base.tensors import accumulator, resized

_OPS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "dot": torch.mul,
}
_streams_of = cache(Streams)


class ComposedBackend(Backend):
    name = "composed"

    def streams(self, tensor: Tensor) -> Streams | None:
        return _streams_of(tensor.device) if tensor.is_cuda else None

    def scan(self, ids: Tensor, copy: Tensor | None) -> Bounds:
        if ids.numel() == 0:
            return Bounds(0, -1, True)
        if copy is not None:
            copy.copy_(ids)
        descends = (ids[1:] < ids[:-1]).any().to(ids.dtype)
        low, high, is_unsorted = torch.stack([ids.min(), ids.max(), descends]).tolist()
        return Bounds(low, high, not is_unsorted)

    def group(self, ids: Tensor, size: int, is_sorted: bool) -> tuple[Tensor, Tensor | None]:
        return group_by_sorting(ids, size, is_sorted)

    def expand(self, indptr: Tensor, out: Tensor) -> None:
        positions = torch.arange(out.numel(), device=out.device)
        after = torch.searchsorted(indptr, positions, right=True)
        out.copy_(after.masked_fill_(after == indptr.numel(), 0) - 1)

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
        check_rows(dim, (x, plan.num_sources), (weight, plan.num_edges), (attr, plan.num_edges))
        target, wide = plan.built_target, accumulator(x.dtype)
        source_at, edge_at = plan.grouped_sources(), target.grouped()[1]
        label_at, empty_label = edge_at, plan.num_edges
        if labels_sources(plan, weight, attr):
            label_at, empty_label = source_at, plan.num_sources

        # Each result is an empty row and then the buckets' rows. They are narrowed last, since
        # autocast refuses to join tensors of the 16-bit dtype that is not its own.
        row = resized(x.shape, dim, 1)
        firsts: list[list[Tensor]] = []
        seconds: list[list[Tensor]] = []
        for name in reductions:
            firsts.append([x.new_full(row, REDUCTIONS[name].empty, dtype=wide)])
            seconds.append([x.new_zeros(row, dtype=wide)] if name in STATISTICS else [])
            if name in EXTREMES and arg_dtype is not None:
                seconds[-1].append(x.new_full(row, empty_label, dtype=arg_dtype))

        buckets, places = buckets_of(target)
        for bucket in buckets:
            messages = _take(x, dim, _look_up(source_at, bucket.positions)).to(wide)
            if attr is not None or weight is not None:
                edges = _look_up(edge_at, bucket.positions)
            if attr is not None:
                own = _take(attr, dim, edges).to(x.dtype).to(wide)
                messages = _OPS[combine](messages, trailing(own, messages.dim()))
            if weight is not None:
                messages = messages * trailing(_take(weight, dim, edges).to(wide), messages.dim())
            rows = PaddedRows(bucket, dim)
            for name, values, extras in zip(reductions, firsts, seconds, strict=True):
                value = REDUCTIONS[name].formula(rows, messages)
                if name in STATISTICS:
                    value, second = value
                    extras.append(second)
                elif extras:
                    extras.append(_look_up(label_at, rows.winners(messages, value)).to(arg_dtype))
                values.append(value)

        def in_row_order(parts: list[Tensor]) -> Tensor:
            return torch.cat(parts, dim).index_select(dim, places)

        return [
            (
                in_row_order(values).to(wide if name in STATISTICS else x.dtype),
                in_row_order(extras) if extras else None,
            )
            for name, values, extras in zip(reductions, firsts, seconds, strict=True)
        ]

    def gather(self, x: Tensor, ids: Tensor, dim: int) -> Tensor:
        if x.numel() == 0:
            return x.new_zeros(resized(x.shape, dim, ids.numel()))
        rows = x.index_select(dim, ids.clamp(min=0))
        return rows.masked_fill_(trailing(ids < 0, x.dim() - dim), 0)

    def pairwise(self, plan: Plan, a: Tensor, b: Tensor, dim: int, op: str, keep: int) -> Tensor:
        assert plan.source is not None
        check_rows(dim, (a, plan.num_sources), (b, plan.num_targets))
        wide = accumulator(a.dtype)
        left = a.index_select(dim, plan.source.tensor).to(wide)
        result = _OPS[op](left, b.index_select(dim, plan.target.tensor).to(a.dtype).to(wide))
        if op != "dot":
            return result.to(a.dtype)
        summed = tuple(range(dim + 1 + keep, a.dim()))
        return result.sum(summed) if summed else result

    def softmax(self, plan: Plan, x: Tensor, dim: int, log: bool) -> Tensor:
        ((peaks, totals),) = self.aggregate(plan, x, None, None, dim, ("logsumexp",), "add", None)
        assert totals is not None
        ids = plan.target.tensor
        gaps = below_peak(x.to(peaks.dtype).contiguous(), peaks.index_select(dim, ids))
        if log:
            return gaps.sub_(totals.log_().index_select(dim, ids)).to(x.dtype)
        return gaps.exp_().div_(totals.index_select(dim, ids)).to(x.dtype)

    def scatter_elements(
        self, x: Tensor, index: Tensor, dim: int, size: int, unique: bool
    ) -> Tensor:
        return scatter_by_sorting(self, x, index, dim, size)

    def search(self, job: Search) -> Tensor:
        return search_in_blocks(job)

    def gather_elements(self, x: Tensor, index: Tensor, dim: int) -> Tensor:
        if x.numel() == 0:
            return x.new_zeros(index.shape)
        skipped = out_of_range(index, x.shape[dim])
        return x.gather(dim, index.masked_fill(skipped, 0).long()).masked_fill_(skipped, 0)


def _look_up(table: Tensor | None, positions: Tensor) -> Tensor:
    return positions if table is None else table[positions]


def _take(values: Tensor, dim: int, rows: Tensor) -> Tensor:
    """The `rows` of `values`, whose axes take the place of `dim`."""
    return values.index_select(dim, rows.flatten()).unflatten(dim, rows.shape)


COMPOSED = ComposedBackend()
