"""The gradient of a min or max over sources in one pass, by csrc/sparse/winners.cpp."""

import torch
from torch import Tensor

from gnnreduce._base.extension import NATIVE
from gnnreduce._base.plan import Plan


def suits_winners(plan: Plan, grad: Tensor, winners: Tensor, weight: Tensor | None) -> bool:
    """For a built plan with sources, whose rows lie along dim 0. Without weights the winners name
    sources, so repeated edges must be found, which needs sorted targets."""
    if weight is None:
        fits = plan.built_target.is_sorted
    else:
        fits = weight.dim() == 1 and weight.dtype == grad.dtype
    is_narrow = all(ids.dtype is torch.int32 for ids in (winners, *plan.ends()))
    return fits and is_narrow and grad.dtype in (torch.float32, torch.float64)


def winners_gradient(
    plan: Plan, grad: Tensor, winners: Tensor, weight: Tensor | None, x: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """The gradient of x, and if x is given that of the weights."""
    turned = plan.transposed()
    (indptr, order), targets = turned.built_target.grouped(), turned.grouped_sources()
    grad_x = grad.new_empty(plan.num_sources, *grad.shape[1:])
    grad_weight = None if x is None else grad.new_empty(plan.num_edges)
    given = indptr, targets, order, winners, grad, weight, x, grad_x, grad_weight
    held = [None if each is None else each.contiguous() for each in given]
    kernel = NATIVE.winners_float32 if grad.dtype is torch.float32 else NATIVE.winners_float64
    addresses = [0 if each is None else each.data_ptr() for each in held]
    kernel(plan.num_sources, grad.shape[1:].numel(), addresses)
    return grad_x, grad_weight
