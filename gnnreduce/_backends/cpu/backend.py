"""The CPU backend: the C++ engine in csrc/cpu, on torch's thread pool."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gnnreduce._backends.cpu import bands
from gnnreduce._backends.folding import Frame, ids_of
from gnnreduce._backends.interface import STATISTICS, Bounds
from gnnreduce._backends.packing import DTYPE_CODES, NativeBackend
from gnnreduce._base.plan import BuiltSide, Plan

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


def _load_engine() -> Any:
    try:
        engine = importlib.import_module("gnnreduce._native")
    except ImportError as error:
        raise ImportError(
            f"gnnreduce's C++ extension could not be loaded from {Path(__file__).parent} ({error})."
            " In a checkout, build it with `make build` or `pip install -e .`; after"
            " `pip install .`, run Python from another folder, as the checkout hides the package."
        ) from error
    library = "libtorch_cpu.dylib" if sys.platform == "darwin" else "libtorch_cpu.so"
    bundled = Path(torch.__file__).parent / "lib" / library
    try:
        engine.attach_thread_pool(str(bundled) if bundled.exists() else library)
    except RuntimeError as error:
        raise ImportError(
            f"gnnreduce needs torch 2.10 or later, found {torch.__version__}: {error}"
        ) from error
    wanted = os.environ.get("GNNREDUCE_ISA")
    if wanted:
        if wanted not in engine.instruction_sets():
            raise ImportError(
                f"GNNREDUCE_ISA is {wanted!r}; expected one that this processor and build have: "
                + ", ".join(engine.instruction_sets())
            )
        engine.use_instruction_set(wanted)
    return engine


CPU = CpuBackend(_load_engine())
