"""Checks an index or a pointer and copies it into a side."""

from collections.abc import Sequence
from functools import partial
from weakref import ref

import torch
from torch import Tensor

from gnnreduce._backends import backend_for, is_captured, streams_of
from gnnreduce._backends.interface import Bounds, Copying
from gnnreduce._backends.sorting import out_of_range
from gnnreduce._base import plan as plans
from gnnreduce._base.errors import BadIndexError, BadValueError
from gnnreduce._base.memo import outside_inference
from gnnreduce._base.plan import POINTER_ROLES, BuiltSide, Plan, id_dtype
from gnnreduce._base.streams import is_capturing, refuse_capture
from gnnreduce._base.torch_private import assert_later

SORTED_ROLE = "sorted index"

# Every live side by the address of its tensor. An operator is handed that tensor and no more.
_BY_ADDRESS: dict[int, ref[BuiltSide]] = {}


def build_side(tensor: Tensor, size: int | None, edges: int, role: str) -> BuiltSide:
    """A side from a 1-D index or pointer. With no `size`, the largest id decides it."""
    return build_sides([tensor], [size], edges, role)[0]


def build_edges(
    source: Tensor, target: Tensor, num_sources: int, num_targets: int, role: str = "edge_index"
) -> Plan:
    """A plan from the two ends of some edges."""
    return Plan(*build_sides([target, source], [num_targets, num_sources], source.shape[0], role))


def build_sides(
    tensors: Sequence[Tensor], sizes: Sequence[int | None], edges: int, role: str
) -> list[BuiltSide]:
    """One side, or those of the targets and the sources, with one wait for a GPU."""
    backend, is_pointer = backend_for(tensors[0].device), role in POINTER_ROLES
    ends = []
    for tensor, size in zip(tensors, sizes, strict=True):
        ends.append((tensor, _blank(tensor, is_pointer, max(size or 0, edges)), size))
    if is_capturing(backend.streams(tensors[0])):
        return [_captured_side(end, edges, role) for end in ends]
    found, loops = backend.survey(ends, is_pointer)
    sides = []
    for (tensor, copy, size), bounds in zip(ends, found, strict=True):
        if size is None:
            size = max(bounds.high + 1, 0)
            if size > plans.NARROW_LIMIT:
                copy = _blank(tensor, is_pointer, size).copy_(tensor)
        check_bounds(tensor, bounds, edges + 1 if is_pointer else size, role)
        if size >= 2**62:
            raise BadIndexError(f"{_name(role)} holds {bounds.high}; expected ids below 2**62")
        if not bounds.is_sorted and (is_pointer or role == SORTED_ROLE):
            raise _unsorted(tensor, role)
        side = BuiltSide(copy, size, edges, role, bounds.is_sorted, backend, bounds.longest)
        sides.append(_registered(side))
    if len(sides) == 2 and loops is not None:
        # A GPU would otherwise be waited for to count them.
        Plan(*sides).memo["loops"] = Plan(*sides[::-1]).memo["loops"] = loops
    return sides


def derived_side(ids: Tensor, size: int, role: str, is_sorted: bool, longest: int) -> BuiltSide:
    """A side that takes over new, contiguous ids of ours, which need no check."""
    edges, backend = ids.shape[0], backend_for(ids.device)
    ids = ids.to(id_dtype(max(size, edges)))
    return _registered(BuiltSide(ids, size, edges, role, is_sorted, backend, longest))


def refuse_captured_size(index: Tensor) -> None:
    advice = "pass the size, or a gnnreduce.Graph that was built before the capture"
    refuse_capture(streams_of(index), "taking a size from the largest id", advice)


def _captured_side(end: Copying, edges: int, role: str) -> BuiltSide:
    """A side that each replay of a CUDA graph checks and groups anew."""
    tensor, copy, size = end
    if size is None:
        refuse_captured_size(tensor)
    assert size is not None
    is_pointer = role in POINTER_ROLES
    is_sorted = is_pointer or role == SORTED_ROLE
    _assert_in_range(tensor, edges + 1 if is_pointer else size, role)
    if is_sorted:
        assert_none(tensor[1:] < tensor[:-1], f"{_name(role)} is not sorted")
    backend = backend_for(tensor.device)
    return _registered(BuiltSide(copy.copy_(tensor), size, edges, role, is_sorted, backend))


def assert_none(is_wrong: Tensor, message: str) -> None:
    """A check with no wait, for a CUDA graph. As torch's own do, it stops the GPU if it fails."""
    assert_later(is_wrong.any().logical_not(), message)


def _assert_in_range(ids: Tensor, limit: int, role: str) -> None:
    assert_none(out_of_range(ids, limit), f"{_name(role)} holds a value outside [0, {limit})")


def _registered(side: BuiltSide) -> BuiltSide:
    address = side.tensor.data_ptr()
    _BY_ADDRESS[address] = ref(side, partial(_BY_ADDRESS.pop, address))
    return side


def side_that_owns(tensor: Tensor, size: int, edges: int, role: str) -> BuiltSide | None:
    """The live side whose own copy `tensor` is, if it is being asked the same thing."""
    found = _BY_ADDRESS.get(tensor.data_ptr())
    side = None if found is None else found()
    if side is None or (side.size, side.edges, side.role) != (size, edges, role):
        return None
    own = side.tensor
    same = (own.device, own.dtype, own.shape) == (tensor.device, tensor.dtype, tensor.shape)
    return side if same and tensor.is_contiguous() else None


def check_range(index: Tensor, limit: int, role: str) -> None:
    """Requires every value of an index of any shape to lie in `[0, limit)`."""
    for dim in range(index.dim()):
        if index.shape[dim] > 1 and index.stride(dim) == 0:
            index = index.narrow(dim, 0, 1)
    if is_captured(index):
        _assert_in_range(index, limit, role)
    else:
        check_bounds(index, backend_for(index.device).scan(index.reshape(-1), None), limit, role)


def check_bounds(tensor: Tensor, bounds: Bounds, limit: int, role: str) -> None:
    if bounds.low > bounds.high or (bounds.low >= 0 and bounds.high < limit):
        return
    value = bounds.low if bounds.low < 0 else bounds.high
    position = ", ".join(map(str, (tensor == value).nonzero()[0].tolist()))
    if role not in ("index", SORTED_ROLE, "edge_index", "indices"):
        expected = f"values from 0 to {limit - 1}"
    else:
        expected = "no negative ids" if value < 0 else f"ids below the size, {limit}"
    raise BadIndexError(f"{_name(role)} holds {value} at position {position}; expected {expected}")


def _blank(like: Tensor, is_pointer: bool, largest: int) -> Tensor:
    dtype = torch.int64 if is_pointer else id_dtype(largest)
    return outside_inference(partial(like.new_empty, like.numel(), dtype=dtype))


def _name(role: str) -> str:
    return "index" if role == SORTED_ROLE else role


def _unsorted(tensor: Tensor, role: str) -> BadValueError:
    at = int((tensor[1:] < tensor[:-1]).nonzero()[0]) + 1
    advice = "; use scatter for an unsorted index" if role == SORTED_ROLE else ""
    return BadValueError(
        f"{_name(role)} is not sorted: {int(tensor[at])} at position {at} follows "
        f"{int(tensor[at - 1])}{advice}"
    )
