"""Tells a plain eager call, which may touch memory, from one that torch is watching."""

import sys

import torch
from torch import Tensor
from torch.compiler import is_compiling

from gnnreduce._base.extension import are_readable
from gnnreduce._base.torch_private import (
    are_transforms_active,
    constant_in_dynamo,
    count_dispatch_modes,
    forward_mode_level,
    is_functionalizing,
    is_tracing,
)


def is_eager(*tensors: Tensor | None) -> bool:
    """Whether nothing traces or transforms this call, and each tensor is what its memory holds."""
    if is_compiling() or are_transforms_active() or count_dispatch_modes() or is_tracing():
        return False
    return are_readable(tensors)


def is_differentiated(*tensors: Tensor | None) -> bool:
    """Whether autograd, in either direction, may ask for a derivative of this call."""
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return forward_mode_level() >= 0


WATCHED, PLAIN, DIFFERENTIATED = range(3)


def kind_of_call(tensors: tuple[Tensor | None, ...]) -> int:
    """Both of the above in one step, for the way into a kernel."""
    if is_compiling() or are_transforms_active() or count_dispatch_modes() or is_tracing():
        return WATCHED
    if not are_readable(tensors):
        return WATCHED
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return DIFFERENTIATED
    return PLAIN if forward_mode_level() < 0 else DIFFERENTIATED


def needs_standard_operators() -> bool:
    """Whether this call is being recorded, or transformed, by something that cannot take ours."""
    if torch.compiler.is_dynamo_compiling():
        return torch.compiler.is_exporting() and _is_exporting_to_onnx()
    return is_tracing() or is_functionalizing() or _is_exporting_to_onnx()


@constant_in_dynamo  # It would trace this to False.
def _is_exporting_to_onnx() -> bool:
    onnx = sys.modules.get("torch.onnx")
    return onnx is not None and bool(onnx.is_in_onnx_export())


def is_compiled_below(size: int, limit: int) -> bool:
    """Whether `torch.compile` is at work, and will compile again if `size` reaches `limit`."""
    if not is_compiling() or torch.compiler.is_exporting():
        return False
    from torch.fx.experimental.symbolic_shapes import guard_or_false  # It loads SymPy.

    return guard_or_false(size < limit)
