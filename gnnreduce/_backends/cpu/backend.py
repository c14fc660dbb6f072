"""The CPU backend: the C++ engine in csrc/cpu, on torch's thread pool."""

import torch
from torch import Tensor

from gnnreduce._backends.cpu.choice import kernel_for
from gnnreduce._backends.folding import ids_of
from gnnreduce._backends.interface import Bounds
from gnnreduce._backends.packing import NativeBackend
from gnnreduce._base.extension import NATIVE


class CpuBackend(NativeBackend):
    name = "cpu"
    kernel_for = staticmethod(kernel_for)

    def scan(self, ids: Tensor, copy: Tensor | None) -> Bounds:
        return Bounds(*self.engine.scan(ids_of(ids), ids.numel(), ids.stride(0), ids_of(copy)))

    def group(self, ids: Tensor, size: int, is_sorted: bool) -> tuple[Tensor, Tensor | None]:
        indptr = ids.new_empty(size + 1, dtype=torch.int64)
        order = None if is_sorted else torch.empty_like(ids)
        self.engine.group(ids.numel(), size, ids_of(ids), indptr.data_ptr(), ids_of(order)[0])
        return indptr, order


CPU = CpuBackend(NATIVE)
