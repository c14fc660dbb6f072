"""Chooses between our kernel and torch for the products in a layer's linear maps.

On a CPU, small float32 maps of many rows take our kernel, whose gradients have the same bits at any
number of threads; all others take torch's.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from gnnreduce._backends.cpu import dense
from gnnreduce._backends.cpu.dense import Products
from gnnreduce._base.modes import in_forward_mode, is_differentiated, is_eager, may_be_recomputed

Tensors = Sequence[Tensor | None]

# Below this, the call costs more than the kernel saves.
FEWEST_ROWS = 512
# Beyond this, a weight leaves the cache and needs the blocking of a BLAS.
_WIDEST = 256


def kernel_takes(x: Tensor, *others: Tensor | None) -> bool:
    """Whether this call and these tensors suit the kernel, if the maps' shapes do."""
    if not is_eager() or not x.is_cpu or x.is_nested or x.dim() != 2 or x.shape[0] < FEWEST_ROWS:
        return False
    for tensor in x, *others:
        if tensor is not None and not _is_float32(tensor):
            return False
    if in_forward_mode() or torch._C._len_torch_function_stack() or not is_eager(x, *others):
        return False
    # A recomputation must save what the first run did, and may not have its modes and hooks.
    if may_be_recomputed():
        return False
    return dense.is_tuned() and not torch.is_autocast_enabled("cpu")


def is_map(weight: Tensor, bias: Tensor | None) -> bool:
    """Whether these have the shapes of a map that is small enough for the kernel."""
    shape = weight.shape
    if len(shape) != 2 or not (0 < shape[0] <= _WIDEST and 0 < shape[1] <= _WIDEST):
        return False
    return bias is None or bias.shape == (shape[0],)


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
    if is_differentiated(*saved, *grads) or not is_eager(*saved, *grads):
        return TorchProducts()
    return Products()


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
