"""The CPU backend: the C++ engine in csrc/cpu, on torch's thread pool."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from gnnreduce._backends.cpu.choice import kernel_for
from gnnreduce._backends.folding import ids_of
from gnnreduce._backends.interface import Bounds, Search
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

    def search(self, job: Search) -> Tensor:
        return self._search(job, (0, 0, False), None)

    def search_images(self, job: Search, atoms: Tensor, shifts: Tensor) -> tuple[Tensor, Tensor]:
        between = shifts.new_empty(0)
        images = atoms.data_ptr(), shifts.data_ptr(), shifts.dtype == torch.float64
        return self._search(job, images, between), between

    def _search(self, job: Search, images: tuple[int, int, bool], shifts: Tensor | None) -> Tensor:
        out = job.ptr_x.new_empty(0)

        def allocate(pairs: int) -> tuple[int, int, int]:
            rows = out.resize_(2, pairs).unbind()
            more = 0 if shifts is None else shifts.resize_(pairs, job.x.shape[1]).data_ptr()
            return rows[job.query_row].data_ptr(), rows[1 - job.query_row].data_ptr(), more

        clouds, own = (_clouds(job.x, job.ptr_x), _clouds(job.y, job.ptr_y)), ids_of(job.own)[0]
        self.engine.search(*clouds, job.most, job.limit, own, job.own_first, images, allocate)
        return out

    def triplets(
        self, edge_index: Tensor, nodes: int, shifts: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        source, target = edge_index
        indptr, order = self.group(target, nodes, False)
        assert order is not None
        ids = source, target, indptr, order, self.gather(source, order, 0)
        steps = source.new_empty(0, 0) if shifts is None else shifts.double().contiguous()
        found = source.new_empty(0), source.new_empty(0)
        addresses = [each.data_ptr() for each in ids]
        self.engine.triplets(
            len(source), addresses, steps.data_ptr(), steps.shape[1], partial(_resized, found)
        )
        return found

    def images(
        self, pos: Tensor, ptr: Tensor, lattice: Sequence[Tensor], most_shift: float
    ) -> tuple[Tensor, ...]:
        """The results of `ImageJob` in csrc/neighbors/jobs.h, for its cells, duals and reach."""
        starts, own = ptr.new_empty(len(pos) + 1), ptr.new_empty(len(pos))
        found = ptr.new_empty(0), pos.new_empty(0, pos.shape[1]), pos.new_empty(0, pos.shape[1])
        addresses = [each.data_ptr() for each in (*lattice, starts, own)]
        self.engine.images(_clouds(pos, ptr), addresses, most_shift, partial(_resized, found))
        return starts, own, *found

    def farthest(self, x: Tensor, ptr: Tensor, first: Tensor, out_ptr: Tensor) -> Tensor:
        """See `FarthestJob` in csrc/neighbors/jobs.h."""
        out = ptr.new_empty(int(out_ptr[-1]))
        self.engine.farthest(_clouds(x, ptr), first.data_ptr(), out_ptr.data_ptr(), out.data_ptr())
        return out


def _resized(results: Sequence[Tensor], rows: int) -> list[int]:
    """An `Allocate` of csrc/neighbors/jobs.h."""
    addresses = [each.resize_(rows, *each.shape[1:]).data_ptr() for each in results]
    return addresses + [0] * (3 - len(results))


def _clouds(points: Tensor, ptr: Tensor) -> tuple[int, int, int, int, bool]:
    is_double = points.dtype == torch.float64
    return points.data_ptr(), ptr.data_ptr(), len(ptr) - 1, points.shape[1], is_double


CPU = CpuBackend(NATIVE)
