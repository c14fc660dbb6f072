"""The one place that chooses the CPU's kernel for a reduction.

The kernels round differently, so only the arguments decide: never the thread count, the machine or
what is cached. The unsorted sum is the exception, as it gives the bits of the sum by rows.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from gnnreduce._backends.cpu import bands
from gnnreduce._backends.folding import DTYPE_CODES, NO_MATRIX, REDUCTION_CODES, Frame, ids_of
from gnnreduce._backends.packing import by_rows
from gnnreduce._base import plan as plans
from gnnreduce._base.extension import NATIVE
from gnnreduce._base.plan import Plan

# Up to these widths, a direct loop over an unsorted index beats sorting it. Sums are vectorised.
_DIRECT_WIDTH, _DIRECT_SUM_WIDTH = 2, 8
_DIRECT = frozenset(("sum", "mean", "mul", "min", "max"))
# A mini-batch's graph is used a few times. Up to these sizes, one thread adds its edges in their
# order in about the time that two take by rows, and spares a sort of twice that time (on Zen 3).
FEW_EDGES, _FEW_NUMBERS = 2**13, 2**19
# One thread sums without a sort, which pays while its table stays in the cache: past this many
# nodes, sorting was faster on a Skylake Xeon.
_MOST_UNSORTED_NODES, _MOST_UNSORTED_WIDTH = 2**16, 4
_SUMMED_AS_FLOAT = torch.float32, torch.float16, torch.bfloat16
# The fingerprints of edge lists that the unsorted sum has had. One that comes again repays a sort.
SEEN: list[int] = []
MOST_SEEN = 128

# Takes the plan, the frame of x with its results, the weight, the attr and how it combines.
# One that was given a raw plan returns False if that must be built after all.
Kernel = Callable[[Plan, Frame, Any, Any, str], Any]


def kernel_for(
    plan: Plan, frame: Frame, weight: Tensor | None, attr: Tensor | None, reductions: Sequence[str]
) -> Kernel:
    target, width = plan.target, frame.width
    only = reductions[0] if len(reductions) == 1 else None
    is_narrow = width <= _DIRECT_SUM_WIDTH and weight is None and attr is None
    is_narrow = is_narrow and max(target.size, target.edges) <= plans.NARROW_LIMIT
    if is_narrow and plan.source is None:
        if only == "sum" and target.role == "index":
            return _directly
        is_simple = only == "sum" or (width <= _DIRECT_WIDTH and _DIRECT.issuperset(reductions))
        if is_simple and plan.is_built and not plan.built_target.is_sorted:
            return _directly
    if not plan.is_built:
        is_unsorted = is_narrow and only == "sum" and plan.source is not None
        return _without_sorting if is_unsorted and _is_small_and_new(plan, frame) else _decline
    is_large = 4 * width * plan.num_sources >= bands.FEWEST_BYTES
    if is_large and attr is None and only in ("sum", "mean") and bands.suit(plan, frame):
        # One weight a column is as large as the messages, and so is best read in order.
        is_scaled = weight is None or prod(weight.shape[frame.dim + 1 :]) < width
        return bands.in_bands if is_scaled else by_rows
    if attr is None and only in ("sum", "mean") and _has_few_edges(plan, width):
        is_scalar = weight is None or weight.numel() == target.edges
        if is_scalar and frame.batch == 1 and frame.like.dtype is torch.float32:
            return _in_edge_order
    return by_rows


def _has_few_edges(plan: Plan, width: int) -> bool:
    """Whether a sum on this built plan takes less time than sorting its edges would."""
    edges, source = plan.num_edges, plan.source
    return (
        edges <= FEW_EDGES
        and 0 < max(edges, plan.num_targets) * width <= _FEW_NUMBERS
        and plan.target.tensor.dtype is torch.int32
        and (source is None or source.tensor.dtype is torch.int32)
    )


def _in_edge_order(plan: Plan, frame: Frame, weight: Any, *rest: Any) -> None:
    edges, width, (code, (out, _, _), _) = plan.num_edges, frame.width, frame.outputs[0]
    if not NATIVE.sum_few_edges(
        plan.num_targets,
        edges,
        width,
        0 if plan.source is None else plan.source.tensor.data_ptr(),
        plan.target.tensor.data_ptr(),
        frame.read(frame.like, plan.num_sources, width, torch.float32),
        NO_MATRIX if weight is None else frame.read(weight, edges, 1, torch.float32),
        code == REDUCTION_CODES["mean"],
        out,
    ):
        by_rows(plan, frame, weight, *rest)


def _decline(*_: Any) -> bool:
    return False


def _directly(plan: Plan, frame: Frame, *_: Any) -> bool:
    """A loop over the entries, which checks each id as it goes."""
    x, index, entries = frame.like, plan.target.tensor, plan.num_edges
    shape = DTYPE_CODES[x.dtype], frame.batch, entries, frame.width, plan.num_targets
    operands = frame.read(x, entries, frame.width, x.dtype), ids_of(index), (0, index.stride(0), 0)
    for output in frame.outputs:
        in_range = NATIVE.scatter_elements(
            *shape, *operands, output, frame.arg_dtype is torch.int64
        )
    return bool(in_range)


def _is_small_and_new(plan: Plan, frame: Frame) -> bool:
    """A mini-batch may never come again. Whether this one is new is a guess."""
    assert plan.source is not None
    x, nodes, source, target = frame.like, plan.num_targets, plan.source.tensor, plan.target.tensor
    if not (
        0 < frame.width <= _MOST_UNSORTED_WIDTH
        and 0 < nodes == plan.num_sources == frame.shape[0] <= _MOST_UNSORTED_NODES
        and x.dtype in _SUMMED_AS_FLOAT
        and x.is_contiguous()
        # The kernel takes the two rows of a contiguous edge_index.
        and source.is_contiguous()
        and target.data_ptr() == source.data_ptr() + source.nbytes
    ):
        return False
    fingerprint = NATIVE.fingerprint(ids_of(source), 2 * plan.num_edges, 1)
    if fingerprint in SEEN:
        return False
    SEEN.append(fingerprint)
    del SEEN[:-MOST_SEEN]
    return True


def _without_sorting(plan: Plan, frame: Frame, *_: Any) -> bool:
    assert plan.source is not None
    x, out = frame.like, frame.pairs[0][0]
    x, total = (
        (x, out)
        if x.dtype is torch.float32
        else (x.float(), x.new_empty(x.shape, dtype=torch.float32))
    )
    shape, ends = (plan.num_targets, plan.num_edges, frame.width), ids_of(plan.source.tensor)
    is_done = bool(NATIVE.unsorted_sum(*shape, ends, x.data_ptr(), total.data_ptr()))
    if total is not out:
        out.copy_(total)
    return is_done
