"""The CUDA backend: the kernels in csrc/cuda. Only `scan` waits for the GPU."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from gnnreduce.ops.backends.composed_index import group_by_sorting, scatter_by_sorting
from gnnreduce.ops.backends.cuda_engine import CudaEngine
from gnnreduce.ops.backends.cuda_launch import Device
from gnnreduce.ops.backends.folding import Frame, ids_of
from gnnreduce.ops.backends.interface import Bounds
from gnnreduce.ops.backends.native import DTYPE_CODES, NativeBackend
from gnnreduce.ops.backends.plan import Plan, remember


class CudaBackend(NativeBackend):
    name = "cuda"

    def __init__(self, device: Device) -> None:
        super().__init__(CudaEngine(device))

    def scan(self, ids: Tensor, copy: Tensor | None) -> Bounds:
        return Bounds(*self.engine.scan(ids_of(ids), ids.numel(), ids.stride(0), ids_of(copy)))

    def expand(self, indptr: Tensor, out: Tensor) -> None:
        self.engine.expand(indptr.data_ptr(), indptr.numel() - 1, out.numel(), ids_of(out))

    def group(self, ids: Tensor, size: int, is_sorted: bool) -> tuple[Tensor, Tensor | None]:
        return group_by_sorting(ids, size, is_sorted)

    def rows(self, plan: Plan) -> tuple[Any, ...]:
        rows, target = super().rows(plan), plan.built_target
        slot_rows = remember(
            target.memo, "slot rows", lambda: self.engine.find_chunks(*rows[:2], target.edges)
        )
        return *rows, slot_rows.data_ptr(), slot_rows.numel()

    def scatter_elements(
        self, x: Tensor, index: Tensor, dim: int, size: int, unique: bool
    ) -> Tensor:
        if not unique:
            return scatter_by_sorting(self, x, index, dim, size)
        frame, entries = Frame(x, dim), index.shape[dim]
        values = frame.read(x, entries, frame.width, x.dtype)
        ((out, _),), (output,) = self._allocate(frame, x.dtype, size, ("sum",), None)
        out.zero_()
        shape = DTYPE_CODES[x.dtype], frame.batch, entries, frame.width, size
        self.engine.place_elements(*shape, values, *frame.read_index(index, entries), output, True)
        return out
