"""Runs a generated kernel on CPU memory, in Triton's interpreter, from its launch's own integers.

Triton expects TRITON_INTERPRET to be set before it is imported, and then compiles nothing. The
tests do both in one process, so this drives the interpreter itself, as the pinned version has it.
"""

import threading
from contextlib import ExitStack
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
import triton.language as tl
from triton.runtime import JITFunction, interpreter

from gnnreduce._backends.cuda.triton_compiler import names_defined_by

_LOCK = threading.Lock()  # The interpreter patches the language's modules.
_BUILDER = interpreter.interpreter_builder
_OPTIONS = interpreter.InterpreterOptions(allowed_dot_input_precisions=("tf32", "bf16x6"))
_INTEGERS = {"i32": np.int32, "i64": np.int64}


def _from_torch(function):
    def call(*tensors):
        tensors = tl.broadcast(*tensors) if tensors[1:] else tensors
        data = function(*(torch.from_numpy(each.handle.data.copy()) for each in tensors)).numpy()
        return tl.tensor(interpreter.TensorHandle(data, tensors[0].dtype), tensors[0].type)

    return call


# The interpreter has no libdevice.
_NAMES = "div_rn", "sqrt_rn", "exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos"
_LIBDEVICE = {name: _from_torch(getattr(torch, name.removesuffix("_rn"))) for name in _NAMES}


def _converted(data, source, target, rounding):
    """The interpreter's own conversion to bfloat16 truncates, where a GPU rounds."""
    if source == tl.bfloat16:
        return (data.astype(np.uint32) << 16).view(np.float32)
    narrow = torch.from_numpy(data.copy()).to(torch.bfloat16 if target.is_bf16() else torch.half)
    return narrow.view(torch.uint16).numpy()


def _dot(a, b, start, *_):
    """Its own takes the bits of bfloat16 for integers."""
    a, b = (
        _converted(x.data, x.dtype, None, None) if x.dtype.is_bf16() else x.data for x in (a, b)
    )
    assert a.shape[1] >= 16
    product = np.matmul(a, b, dtype=start.data.dtype)
    return interpreter.TensorHandle(product + start.data, start.dtype.scalar)


def _call(function, *args, **kwargs):
    return function.fn(*args, **kwargs)


def _argument(number, kind):
    dtype, data = tl.str_to_ty(kind, None), np.array([number], _INTEGERS.get(kind, np.uint64))
    assert number % 16 == 0 or kind in _INTEGERS, "a misaligned pointer"
    return tl.tensor(interpreter.TensorHandle(data, dtype), dtype)


def interpreted(kernel):
    names = names_defined_by(kernel)
    names |= {"libdevice": SimpleNamespace(**_LIBDEVICE), "core": tl.core}
    function = names["fused"].fn

    def launch(blocks, *numbers):
        with _LOCK, ExitStack() as stack, np.errstate(all="ignore"), torch.device("cpu"):
            stack.callback(interpreter._patch_lang(function).restore)
            for owner, name, new in (
                (tl.tensor, "__index__", lambda self: self.handle.data.item()),
                (JITFunction, "__call__", _call),
                (interpreter, "_convert_float", _converted),
                (_BUILDER, "create_dot", _dot),
                (_BUILDER, "options", _OPTIONS),
                (_BUILDER, "create_barrier", lambda: None),
            ):
                stack.enter_context(mock.patch.object(owner, name, new))
            kinds = [kind for _, kind in kernel.parameters]
            args = [_argument(*pair) for pair in zip(numbers, kinds, strict=True)]
            _BUILDER.set_grid_dim(blocks, 1, 1)
            for block in reversed(range(blocks)):  # No block may count on an earlier one.
                _BUILDER.set_grid_idx(block, 0, 0)
                function(*args)

    return launch
