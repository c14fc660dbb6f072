"""The CPU backend: the C++ engine in csrc/cpu, on torch's thread pool."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from gnnreduce._backends.cpu.choice import kernel_for
from gnnreduce._backends.folding import Frame, ids_of
from gnnreduce._backends.interface import Bounds
from gnnreduce._backends.packing import NativeBackend
from gnnreduce._base.extension import NATIVE
from gnnreduce._base.plan import Plan


class CpuBackend(NativeBackend):
    name = "cpu"

    def scan(self, ids: Tensor, copy: Tensor | None) -> Bounds:
        return Bounds(*self.engine.scan(ids_of(ids), ids.numel(), ids.stride(0), ids_of(copy)))

    def group(self, ids: Tensor, size: int, is_sorted: bool) -> tuple[Tensor, Tensor | None]:
        indptr = ids.new_empty(size + 1, dtype=torch.int64)
        order = None if is_sorted else torch.empty_like(ids)
        self.engine.group(ids.numel(), size, ids_of(ids), indptr.data_ptr(), ids_of(order)[0])
        return indptr, order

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
            kernel = kernel_for(plan, frame, weight, attr, reductions)
            if kernel(plan, frame, weight, attr, combine):
                return frame.pairs
            plan = plan.built()
        kernel_for(plan, frame, weight, attr, reductions)(plan, frame, weight, attr, combine)
        return frame.pairs


CPU = CpuBackend(NATIVE)
