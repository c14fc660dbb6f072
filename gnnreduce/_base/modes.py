"""Tells a plain eager call, which may touch memory, from one that torch is watching."""

from __future__ import annotations

import sys

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _has_storage,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch._C._autograd import _top_saved_tensors_default_hooks
from torch._C._functorch import TransformType, get_interpreter_stack
from torch.autograd import forward_ad

from gnnreduce._base.tensors import lacks_memory

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def is_eager(*tensors: Tensor | None) -> bool:
    """Whether nothing traces or transforms this call, and each tensor is what its memory holds."""
    if (
        torch.compiler.is_compiling()
        or _are_functorch_transforms_active()
        or _len_torch_dispatch_stack()
        or _is_tracing()
    ):
        return False
    for tensor in tensors:
        if tensor is not None and (
            type(tensor) not in _PLAIN_TYPES
            or not _has_storage(tensor)
            or tensor.is_meta
            or tensor.is_neg()
            or tensor._is_zerotensor()
            or torch._is_functional_tensor(tensor)
        ):
            return False
    return True


def needs_standard_operators() -> bool:
    """Whether this call is being recorded, or transformed, by something that cannot take ours."""
    if torch.compiler.is_dynamo_compiling():
        return torch.compiler.is_exporting() and _is_exporting_to_onnx()
    levels = get_interpreter_stack() or ()
    is_functional = any(level.key() == TransformType.Functionalize for level in levels)
    return _is_tracing() or is_functional or _is_exporting_to_onnx()


def _is_exporting_to_onnx() -> bool:
    onnx = sys.modules.get("torch.onnx")
    return onnx is not None and bool(onnx.is_in_onnx_export())


# Dynamo must call it, as it would trace it to False. This is `assume_constant_result`, which would
# load Dynamo.
vars(_is_exporting_to_onnx)["_dynamo_marked_constant"] = True


def is_compiled_below(size: int, limit: int) -> bool:
    """Whether `torch.compile` is at work, and will compile again if `size` reaches `limit`."""
    if not torch.compiler.is_compiling() or torch.compiler.is_exporting():
        return False
    from torch.fx.experimental.symbolic_shapes import guard_or_false  # It loads SymPy.

    return guard_or_false(size < limit)


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def may_be_recomputed() -> bool:
    """Whether hooks take the saved tensors, as in both runs of a non-reentrant `checkpoint`."""
    return _top_saved_tensors_default_hooks(True) is not None


def is_differentiated(*tensors: Tensor | None) -> bool:
    """Whether autograd, in either direction, may ask for a derivative of this call."""
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return in_forward_mode()


def is_bare(*tensors: object) -> bool:
    """Whether this call is eager and not differentiated, on contiguous CPU tensors."""
    if not is_eager() or forward_ad._current_level >= 0:
        return False
    for tensor in tensors:
        if (
            type(tensor) is not Tensor
            or (tensor.requires_grad and torch.is_grad_enabled())
            or not (tensor.is_cpu and tensor.layout is torch.strided and _has_storage(tensor))
            or tensor.is_nested
            or not tensor.is_contiguous()
            or tensor.is_neg()
            or tensor._is_zerotensor()
            or torch._is_functional_tensor(tensor)
            or lacks_memory(tensor)
        ):
            return False
    return True
