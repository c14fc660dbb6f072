"""The CPU backend: the C++ engine in csrc/cpu, on torch's thread pool."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor

from gnnreduce._backends.cpu import bands
from gnnreduce._backends.folding import Frame, ids_of
from gnnreduce._backends.interface import Bounds
from gnnreduce._backends.packing import DTYPE_CODES, NativeBackend
from gnnreduce._base.extension import load_engine
from gnnreduce._base.plan import BuiltSide, Plan
from gnnreduce._base.reductions import STATISTICS

# Up to these widths, a direct loop over an unsorted index beats sorting it. Sums are vectorised.
DIRECT_WIDTH, DIRECT_SUM_WIDTH = 2, 8


class CpuBackend(NativeBackend):
    name = "cpu"

    def scan(self, ids: Tensor, copy: Tensor | None) -> Bounds:
        return Bounds(*self.engine.scan(ids_of(ids), ids.numel(), ids.stride(0), ids_of(copy)))

    def fingerprint(self, ids: Tensor) -> int:
        """A number that is equal for equal 1-D indices, from a sample of their ids."""
        return int(self.engine.fingerprint(ids_of(ids), ids.numel(), ids.stride(0)))

    def equal(self, ids: Tensor, copy: Tensor) -> bool:
        """Whether 1-D `ids` has the values of a contiguous `copy`."""
        count = ids.numel()
        return count == copy.numel() and bool(
            self.engine.equal(ids_of(ids), count, ids.stride(0), ids_of(copy))
        )

    def group(self, ids: Tensor, size: int, is_sorted: bool) -> tuple[Tensor, Tensor | None]:
        indptr = ids.new_empty(size + 1, dtype=torch.int64)
        order = None if is_sorted else torch.empty_like(ids)
        self.engine.group(ids.numel(), size, ids_of(ids), indptr.data_ptr(), ids_of(order)[0])
        return indptr, order

    def expand(self, indptr: Tensor, out: Tensor) -> None:
        self.engine.expand(indptr.data_ptr(), indptr.numel() - 1, out.numel(), ids_of(out))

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
        frame, target = Frame(x, dim), plan.built_target
        if attr is None and len(reductions) == 1 and reductions[0] in ("sum", "mean"):
            size, mean = bands.band_size(plan, x, frame.width), reductions[0] == "mean"
            # One weight a column is as large as the messages, and so is best read in order.
            if size and (weight is None or prod(weight.shape[dim + 1 :]) < frame.width):
                return [(bands.sum_in_bands(self, plan, frame, weight, size, mean), None)]
        results, outputs = self._allocate(frame, x.dtype, target.size, reductions, arg_dtype)
        wide_arg = arg_dtype is torch.int64
        if not (plan.source is None and weight is None and attr is None) or not _goes_directly(
            target, frame.width, reductions
        ):
            self._aggregate_into(outputs, frame, plan, x, weight, attr, combine, wide_arg)
            return results
        values = frame.read(x, target.edges, frame.width, x.dtype)
        shape = frame.batch, target.edges, frame.width, target.size
        index = ids_of(target.tensor), (0, 1, 0)
        for output in outputs:
            self.engine.scatter_elements(
                DTYPE_CODES[x.dtype], *shape, values, *index, output, wide_arg
            )
        return results


def _goes_directly(target: BuiltSide, width: int, reductions: Sequence[str]) -> bool:
    """Never chosen by what is cached or by the thread count: the two loops round differently."""
    if width > DIRECT_SUM_WIDTH or target.is_wide:
        return False
    if len(reductions) == 1 and reductions[0] == "sum":
        return not target.is_sorted or target.role == "index"  # As `cpu_plain` would.
    is_simple = not any(name in STATISTICS for name in reductions)
    return width <= DIRECT_WIDTH and is_simple and not target.is_sorted


CPU = CpuBackend(load_engine())
