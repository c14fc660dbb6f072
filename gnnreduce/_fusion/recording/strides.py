"""Gives a deferred result the strides that torch's would have, on which a later `view` depends."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnreduce._fusion.recording.deferred import map_leaves, tensors_in

# Their results are contiguous, whatever the strides of their operands.
_CONTIGUOUS = frozenset(
    """mm mv addmm bmm cat stack index_select gather embedding repeat native_layer_norm masked_fill
    _softmax _log_softmax log_sigmoid_forward linalg_cross index_add index_reduce scatter_add
    scatter_reduce""".split()  # noqa: SIM905
)


def result_order(name: str, args: Any, kwargs: Any) -> Tensor | None:
    """A tensor whose dims lie in memory in the order of an operator's result, if not as usual."""
    if name in _CONTIGUOUS or kwargs.get("memory_format") not in (None, torch.preserve_format):
        return None
    operands = tensors_in(args)
    if all(steps == sorted(steps, reverse=True) for steps in map(_steps, operands)):
        return None
    if name == "index":
        return torch.ops.aten.index(*map_leaves(miniature, args))
    if "batch_norm" in name:
        x, formats = operands[0], {4: torch.channels_last, 5: torch.channels_last_3d}
        return x if x.dim() in formats and x.is_contiguous(memory_format=formats[x.dim()]) else None
    # Any other step orders its result as an elementwise one does.
    is_reduction = name.startswith("gnnreduce::") or "index_put" in name
    small = [miniature(each, torch.float32) for each in operands[: 1 if is_reduction else 3]]
    return (torch.neg, torch.add, torch.addcmul)[len(small) - 1](*small)


def dense_strides(shape: Sequence[int], like: Tensor | None) -> tuple[int, ...]:
    dims = list(range(len(shape)))
    if like is not None and [size > 1 for size in like.shape] == [size > 1 for size in shape]:
        dims.sort(key=like.stride().__getitem__, reverse=True)
    strides, step = [0] * len(shape), 1
    for dim in reversed(dims):
        strides[dim], step = step, step * shape[dim]
    return tuple(strides)


def _steps(tensor: Tensor) -> list[int]:
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    return [step for size, step in pairs if size > 1 and step]


def miniature(like: Any, dtype: torch.dtype | None = None) -> Any:
    """Zeros with at most two entries along each dim, in the same order in memory."""
    if not isinstance(like, Tensor):
        return like
    shape = [min(size, 2) for size in like.shape]
    steps = [
        own * bool(step)
        for own, step in zip(dense_strides(shape, like), like.stride(), strict=True)
    ]
    return torch.zeros(2 ** len(shape), dtype=dtype or like.dtype, device="cpu").as_strided(
        shape, steps
    )
