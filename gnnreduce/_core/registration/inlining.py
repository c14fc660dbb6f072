"""Shows a compiler what a gather is, once autograd has given it our sum for a gradient.

As an operator of ours, its result would be written out and kept for the backward pass. In torch's
terms it is fused with the code that uses it, and read again from the nodes' rows. A sum stays ours:
a compiler's has neither our order nor our blocks.
"""

from typing import Any

import torch
from torch import Tensor

from gnnreduce._base.plan import POINTER_ROLES
from gnnreduce._base.tensors import along, resized
from gnnreduce._base.torch_private import FunctionalTensorMode
from gnnreduce._core.planning.sides import check_range
from gnnreduce._core.primitives.sums import GATHER
from gnnreduce._core.registration.primitive import LIBRARY, define_operator
from gnnreduce._core.registration.standard import call_operator


def _zero_if_in_range(index: Tensor, limit: int, role: str) -> Tensor:
    """Unlike `in_range`, it gives the compiler nothing large to keep."""
    check_range(index, limit, role)
    return index.new_zeros(())


def _gather(mode: Any, operator: Any, types: Any, args: Any, kwargs: Any) -> Tensor:
    ids, _, size, _, role, x, dim = args
    if role in POINTER_ROLES:
        return mode.__torch_dispatch__(operator, types, args, kwargs)
    with mode:
        ids = (ids + call_operator("zero_if_in_range", ids, size, role)).long()
        # `index_select` would test each id for being negative.
        return x.gather(dim, along(ids, x.dim(), dim).expand(resized(x.shape, dim, ids.shape[0])))


_SCHEMA = "zero_if_in_range(Tensor index, SymInt limit, str role) -> Tensor"
define_operator(_SCHEMA, _zero_if_in_range, lambda index, *_: index.new_empty(()))
torch.library.register_torch_dispatch(GATHER.operator, FunctionalTensorMode, _gather, lib=LIBRARY)
