"""Shows a compiler what gathers and plain sums are, once autograd has chosen their gradients.

An operator of ours takes and gives whole tensors. A gather in torch's terms is fused with the code
that uses it, and is read again from the nodes' rows in place of being kept for the backward pass. A
sum in them is fused too, but adds in a fixed order only on one thread of a CPU.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensorMode

from gnnreduce.ops._kernel import LIBRARY, TAGS
from gnnreduce.ops._linear import GATHER, SUM, along
from gnnreduce.ops._modes import is_compiled_below
from gnnreduce.ops._sides import SORTED_ROLE, check_range
from gnnreduce.ops._standard import call_operator
from gnnreduce.ops.backends.interface import resized
from gnnreduce.ops.backends.plan import POINTER_ROLES

# From here on, a float32 sum that is not taken in blocks can stall.
_MOST_ADDED_IN_TURN = 2**24


def _zero_if_in_range(index: Tensor, limit: int, role: str) -> Tensor:
    """Unlike `in_range`, it gives the compiler nothing large to keep."""
    check_range(index, limit, role)
    return index.new_zeros(())


def _spread(ids: Tensor, x: Tensor, dim: int) -> Tensor:
    """An id for each element. Taken a row at a time, each would be tested for being negative."""
    return along(ids.long(), x.dim(), dim).expand(resized(x.shape, dim, ids.shape[0]))


def _gather(mode: Any, operator: Any, types: Any, args: Any, kwargs: Any) -> Tensor:
    ids, _, size, _, role, x, dim = args
    if role in POINTER_ROLES:
        return mode.__torch_dispatch__(operator, types, args, kwargs)
    with mode:
        return x.gather(
            dim, _spread(ids + call_operator("zero_if_in_range", ids, size, role), x, dim)
        )


def _sum(mode: Any, operator: Any, types: Any, args: Any, kwargs: Any) -> Tensor:
    ids, source, size, entries, role, x, weight, attr, dim, _, mean = args
    is_plain = source is None and weight is None and attr is None and role not in POINTER_ROLES
    if not (
        is_plain
        and role != SORTED_ROLE
        and x.is_cpu
        and x.dtype in (torch.float32, torch.float64)
        and torch.get_num_threads() == 1
        and is_compiled_below(entries, _MOST_ADDED_IN_TURN)
    ):
        return mode.__torch_dispatch__(operator, types, args, kwargs)
    with mode:
        zero = call_operator("zero_if_in_range", ids, size, role).to(x.dtype)
        total = zero.expand(resized(x.shape, dim, size)).contiguous()
        total = total.scatter_add(dim, _spread(ids, x, dim), x)
        if not mean:
            return total
        counts = zero.expand(size).contiguous().scatter_add(0, ids.long(), x.new_ones(entries))
        return total / along(counts.clamp(min=1), x.dim(), dim)


LIBRARY.define("zero_if_in_range(Tensor index, SymInt limit, str role) -> Tensor", tags=TAGS)
LIBRARY.impl("zero_if_in_range", _zero_if_in_range, "CompositeExplicitAutograd")
torch.library.register_fake(
    "gnnreduce::zero_if_in_range", lambda index, *_: index.new_empty(()), lib=LIBRARY
)
for _kernel, _rule in (GATHER, _gather), (SUM, _sum):
    torch.library.register_torch_dispatch(
        _kernel.operator, FunctionalTensorMode, _rule, lib=LIBRARY
    )
