"""Chooses between our kernel and torch for the products in a layer's linear maps.

On a CPU, small float32 maps of many rows take our kernel, whose gradients have the same bits at any
number of threads; all others take torch's.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from gnnreduce._backends.cpu.dense import TUNED_FOR, Products
from gnnreduce._base.checks import check_memory
from gnnreduce._base.extension import NATIVE
from gnnreduce._base.modes import PLAIN, WATCHED, kind_of_call
from gnnreduce._base.torch_private import (
    count_function_modes,
    forward_mode_level,
    is_tracing,
    saved_tensor_hooks,
)

Tensors = Sequence[Tensor | None]

# Below this, the call costs more than the kernel saves.
FEWEST_ROWS = 512
# Beyond this many elements, a weight leaves the cache and needs the blocking of a BLAS.
LARGEST_WEIGHT = 2**18


def kind_for_kernel(tensors: tuple[Any, ...]) -> int:
    """`kind_of_call`, or `WATCHED` unless x and the other tensors suit the kernel."""
    x = tensors[0]
    if is_compiling() or is_tracing() or type(x) not in (Tensor, torch.nn.Parameter) or x.is_nested:
        return WATCHED
    if x.dim() != 2 or x.shape[0] < FEWEST_ROWS or NATIVE.instruction_set() not in TUNED_FOR:
        return WATCHED
    for tensor in tensors:
        if tensor is not None and not (tensor.dtype is torch.float32 and tensor.is_cpu):
            return WATCHED
    # A recomputation must save what the first run did, and may not have its modes and hooks.
    may_be_recomputed = saved_tensor_hooks() is not None
    if (
        may_be_recomputed
        or forward_mode_level() >= 0
        or count_function_modes()
        or torch.is_autocast_enabled("cpu")
    ):
        return WATCHED
    kind = kind_of_call(tensors)
    for tensor in tensors if kind == WATCHED else ():
        check_memory("a weight or an input of a linear map", tensor)
    return kind


def fits(x: Tensor | None, weight: Tensor | None, grad: Tensor | None) -> bool:
    """Whether a map is as the forward pass left it. Hooks, and writes to `.data`, can change it."""
    if grad is None or not _is_float32(grad) or grad.dim() != 2:
        return False
    for tensor, rows in zip((x, weight), grad.shape, strict=True):
        if tensor is not None and not (
            _is_float32(tensor) and tensor.dim() == 2 and tensor.shape[0] == rows
        ):
            return False
    return x is None or weight is None or x.shape[1] == weight.shape[1]


def products_for(saved: Tensors, grads: Tensors) -> Products | TorchProducts:
    """What works out the gradients of maps that `fits` accepts."""
    tensors = *saved, *grads
    if kind_of_call(tensors) == PLAIN:
        return Products()
    for tensor in tensors:
        check_memory("a gradient, or a tensor that was saved for one,", tensor)
    return TorchProducts()


class TorchProducts:
    """The gradients of `Products`, in operations that can be differentiated and transformed."""

    def input_gradient(
        self, grad: Tensor, weight: Tensor, so_far: Tensor | None, gate: Tensor | None = None
    ) -> Tensor:
        out = grad @ weight if so_far is None else so_far + grad @ weight
        return out if gate is None else out.masked_fill(gate <= 0, 0)

    def weight_gradient(self, grad: Tensor, x: Tensor) -> Tensor:
        return grad.t() @ x

    def bias_gradient(self, grad: Tensor) -> Tensor:
        return grad.sum(0)

    def run(self) -> None:
        pass


def _is_float32(tensor: Tensor) -> bool:
    return tensor.dtype is torch.float32 and tensor.is_cpu and tensor.layout is torch.strided
