"""Plans for the indices and pointers that callers pass."""

from typing import Any

import torch
from torch import Tensor

from gnnreduce._backends import BACKENDS, CPU, HOST, backend_for
from gnnreduce._base.checks import checked_edge_index
from gnnreduce._base.errors import BadValueError
from gnnreduce._base.memo import remember
from gnnreduce._base.modes import is_eager
from gnnreduce._base.plan import NARROW_LIMIT, BuiltSide, Plan, RawPlan, Side
from gnnreduce._base.torch_private import assume
from gnnreduce._core.planning.cache import find_sides
from gnnreduce._core.planning.sides import build_side, check_range, refuse_captured_size
from gnnreduce._core.registration.primitive import define_operator, unbuilt_plan
from gnnreduce._core.registration.standard import call_operator


def index_plan(index: Tensor, size: int | None, role: str = "index") -> Plan:
    """Groups entries by a 1-D index; with no `size`, its largest id decides."""
    if is_eager(index):
        return Plan(*find_sides(index, (size,), index.shape[0], role))
    size = size_of(index) if size is None else size
    return unbuilt_plan(index, None, size, index.shape[0], role)


def raw_index_plan(index: Tensor, size: int | None, role: str) -> Plan:
    """As `index_plan`, for a single sum or gather, whose kernel may need no sort."""
    if not (index.is_cpu and is_eager(index) and BACKENDS[HOST] is CPU):
        return index_plan(index, size, role)
    entries = index.shape[0]
    known = max(CPU.scan(index, None).high + 1, 0) if size is None else size
    if known > NARROW_LIMIT:
        return index_plan(index, size, role)
    side = Side(index, known, entries, role)
    return RawPlan(side, None, CPU, lambda: Plan(*find_sides(index, (size,), entries, role)))


def pointer_plan(indptr: Tensor, entries: int, role: str = "indptr") -> Plan:
    """Groups entries by a 1-D pointer of at least one value."""
    if is_eager(indptr):
        return Plan(*find_sides(indptr, (indptr.shape[0] - 1,), entries, role))
    return unbuilt_plan(indptr, None, indptr.shape[0] - 1, entries, role)


def edge_plan(edge_index: Tensor, num_sources: int, num_targets: int) -> Plan:
    """The plan of a 2 × E index whose dtype and shape have been checked."""
    if not is_eager(edge_index):
        return unbuilt_plan(edge_index[1], edge_index[0], num_targets, num_sources, "edge_index")
    return Plan(
        *find_sides(edge_index, (num_targets, num_sources), edge_index.shape[1], "edge_index")
    )


class Planned:
    """What holds a plan of its own: a `Graph`."""

    _plan: Plan


def plan_of(
    graph: Planned | Tensor, like: Tensor | None, sources: int, targets: int, raw: bool = False
) -> Plan:
    """A graph's plan, for tensors on the device of `like`. A `Graph` keeps its own sizes.

    `raw` is for a single sum, as in `raw_index_plan`.
    """
    if not isinstance(graph, Planned):
        index = checked_edge_index(graph, like)
        if not (raw and index.is_cpu and is_eager(index) and BACKENDS[HOST] is CPU):
            return edge_plan(index, sources, targets)
        (source, target), edges = index.unbind(), index.shape[1]
        sides = (
            Side(target, targets, edges, "edge_index"),
            Side(source, sources, edges, "edge_index"),
        )
        return RawPlan(*sides, CPU, lambda: edge_plan(index, sources, targets))
    plan = graph._plan
    target = plan.target.tensor
    if like is not None and target.device != like.device:
        raise BadValueError(
            f"graph is on {target.device}; expected it on {like.device}: use graph.to(device)"
        )
    if torch.compiler.is_compiling():
        return unbuilt_plan(
            target, plan.ends()[0], plan.num_targets, plan.num_sources, "edge_index"
        )
    return plan


def compressed_plan(indptr: Tensor, sources: Tensor, num_sources: int) -> Plan:
    """The plan of a CSR matrix."""
    size, edges = indptr.shape[0] - 1, sources.shape[0]
    if not is_eager(indptr, sources):
        targets = torch.repeat_interleave(indptr.diff(), output_size=edges)
        return edge_plan(torch.stack([sources, targets]), num_sources, size)
    pointers = find_sides(indptr, (size,), edges, "indptr")[0]
    target = remember(
        pointers.memo, "as ids", lambda: build_side(pointers.ids(), size, edges, "edge_index")
    )
    return Plan(target, find_sides(sources, (num_sources,), edges, "edge_index")[0])


def uncached_plan(ids: Tensor, size: int, role: str = "indices") -> Plan:
    """As `index_plan`, for an index of ours that would only crowd the cache."""
    if is_eager(ids):
        return Plan(build_side(ids, size, ids.shape[0], role))
    return unbuilt_plan(ids, None, size, ids.shape[0], role)


def one_group(rows: Tensor) -> Plan:
    """All rows as one group. Its pointers need no check, which a GPU would wait for."""
    entries = rows.shape[0]
    indptr = torch.arange(2, device=rows.device) * entries
    if not is_eager(rows):
        return unbuilt_plan(indptr, None, 1, entries, "indptr")
    return Plan(BuiltSide(indptr, 1, entries, "indptr", True, backend_for(rows.device)))


def size_of(index: Tensor) -> int:
    """One more than the largest id."""
    if not is_eager(index):
        # Unlike a test for no entries, this holds for every length that a traced graph may see.
        index = torch.cat([index.reshape(-1), index.new_full((1,), -1)])
        if torch.jit.is_tracing():
            return index.max() + 1  # type: ignore[return-value]
        size = index.max().item() + 1
        assume(size >= 0)
        return size  # type: ignore[return-value]
    refuse_captured_size(index)
    return max(int(index.max()) + 1, 0) if index.numel() else 0


def at_least(size: Any, least: Any) -> Any:
    """The larger of two sizes, which may be symbols or, in a trace, tensors."""
    if isinstance(size, Tensor) or isinstance(least, Tensor):
        return size + (least - size).clamp(min=0)
    # Dynamo makes `max` symbolic itself, and on torch 2.10 and 2.11 refuses `sym_max` of two ints.
    return max(size, least) if torch.compiler.is_dynamo_compiling() else torch.sym_max(size, least)


def at_most(size: Any, most: Any) -> Any:
    """The smaller of two such sizes."""
    if isinstance(size, Tensor) or isinstance(most, Tensor):
        return size - (size - most).clamp(min=0)
    return min(size, most) if torch.compiler.is_dynamo_compiling() else torch.sym_min(size, most)


def in_range(index: Tensor, limit: int, role: str) -> Tensor:
    """`index` as int64, once every value is known to lie in `[0, limit)`.

    It is an operator with a result, so that a compiler keeps the check.
    """
    if not is_eager(index):
        return call_operator("in_range", index, limit, role)
    check_range(index, limit, role)
    return index.long()


def _in_range(index: Tensor, limit: int, role: str) -> Tensor:
    check_range(index, limit, role)
    return index.to(torch.int64, memory_format=torch.contiguous_format, copy=True)


define_operator(
    "in_range(Tensor index, SymInt limit, str role) -> Tensor",
    _in_range,
    lambda index, *_: index.new_empty(index.shape, dtype=torch.int64),
    lambda info, dims, *arguments: (torch.ops.gnnreduce.in_range(*arguments), dims[0]),
)
