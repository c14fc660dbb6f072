"""The CUDA backend: the kernels in csrc/cuda. Only scans and searches wait for the GPU."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from gnnreduce._backends.cuda.engine import CudaEngine
from gnnreduce._backends.cuda.launch import Device, Rows
from gnnreduce._backends.cuda.neighbors import search_with_trees
from gnnreduce._backends.cuda.source import CHUNK
from gnnreduce._backends.folding import DTYPE_CODES, Frame, ids_of
from gnnreduce._backends.interface import Bounds, Copying, Search
from gnnreduce._backends.packing import NativeBackend
from gnnreduce._backends.sorting import group_by_sorting, scatter_by_sorting
from gnnreduce._base.memo import remember
from gnnreduce._base.plan import BuiltSide, Plan
from gnnreduce._base.streams import Streams


class CudaBackend(NativeBackend):
    name, has_streams = "cuda", True

    def __init__(self, device: Device) -> None:
        super().__init__(CudaEngine(device))
        self._streams = device.streams
        self.load_triton = device.load_triton if device.runs_triton else None

    def streams(self, tensor: Tensor) -> Streams:
        return self._streams

    def scan(self, ids: Tensor, copy: Tensor | None) -> Bounds:
        end = ids_of(ids), ids.stride(0), ids_of(copy), 0
        return Bounds(*self.engine.scan([end], ids.numel())[0][0][:3])

    def survey(self, ends: Sequence[Copying], is_pointer: bool) -> tuple[list[Bounds], int | None]:
        count, packed = ends[0][0].numel(), []
        for ids, copy, size in ends:
            distinct = 0 if is_pointer else min(size or count, count)
            packed.append((ids_of(ids), ids.stride(0), ids_of(copy), distinct))
        return self.engine.scan(packed, count)

    def confirm_unchanged(self, tensor: Tensor, copies: Sequence[Tensor], role: str) -> bool:
        self.engine.assert_unchanged(tensor, copies, role)
        return True

    def group(self, ids: Tensor, size: int, is_sorted: bool) -> tuple[Tensor, Tensor | None]:
        return group_by_sorting(ids, size, is_sorted)

    def rows(self, plan: Plan) -> Any:
        return remember(plan.memo, "rows", lambda: self._rows(plan))

    def _rows(self, plan: Plan) -> Rows:
        target = plan.built_target
        (indptr, order), sources = target.grouped(), plan.grouped_sources()
        pointers, chunks = (indptr.data_ptr(), target.size), None
        if target.longest > CHUNK:
            chunks = remember(
                target.memo, "slot rows", lambda: self.engine.find_chunks(*pointers, target.edges)
            )
        slots = (0, 0) if chunks is None else (chunks.data_ptr(), chunks.numel())
        ids, held = (ids_of(sources), ids_of(order)), (indptr, order, sources, chunks)
        return Rows._make((*pointers, *ids, *slots, target.edges, target.longest, held, {}))

    def scatter_to_sources(self, plan: Plan, x: Tensor, index: Tensor, dim: int) -> Tensor:
        frame, target = Frame(x, dim), plan.built_target
        width, out = frame.width, frame.new(plan.num_sources, x.dtype)
        if x.numel() == 0:
            return out.zero_()
        entries = x.shape[dim] if plan.source is None else target.size
        dtypes = DTYPE_CODES[x.dtype], DTYPE_CODES[index.dtype]
        values, ids = (frame.read(t, entries, width, t.dtype) for t in (x, index))
        result = out.data_ptr(), plan.num_sources * width, width
        if plan.source is None:
            order = *ids_of(target.grouped_ids()), *ids_of(target.grouped()[1])
            fields = max(target.size, 1), entries, *order, *values, *ids, *result
            self.engine.claim_by_edge(dtypes, frame.batch, target.edges, width, *fields)
        else:
            rows = self.rows(_by_source_and_target(plan))
            self.engine.claim_by_source(dtypes, frame.batch, width, rows, values, ids, result)
        return out

    def search(self, job: Search) -> Tensor:
        return search_with_trees(self.engine, job)

    def scatter_elements(
        self, x: Tensor, index: Tensor, dim: int, size: int, unique: bool
    ) -> Tensor:
        if not unique:
            return scatter_by_sorting(self, x, index, dim, size)
        frame, entries = Frame(x, dim, size, ("sum",)), index.shape[dim]
        values = frame.read(x, entries, frame.width, x.dtype)
        out, output = frame.pairs[0][0].zero_(), frame.outputs[0]
        shape = DTYPE_CODES[x.dtype], frame.batch, entries, frame.width, size
        self.engine.place_elements(*shape, values, *frame.read_index(index, entries), output, True)
        return out


def _by_source_and_target(plan: Plan) -> Plan:
    """The transposed edges, in an order that puts each source's targets in ascending order."""
    target, source = plan.built_target, plan.transposed().built_target
    if target.is_sorted:
        return plan.transposed()

    def build() -> Plan:
        def like(side: BuiltSide, ids: Any) -> BuiltSide:
            facts = side.size, side.edges, side.role, side is target
            return BuiltSide(ids, *facts, side.backend, side.longest)

        return Plan(like(source, plan.grouped_sources()), like(target, target.grouped_ids()))

    return remember(plan.memo, "by source and target", build)
