"""The dtypes that the kernels take, and the shapes of tensors."""

from collections.abc import Sequence

import torch
from torch import Tensor

# In the order of the enums in csrc/reducers.h and csrc/cpu/jobs.h.
DTYPES = (
    torch.float32,
    torch.float64,
    torch.float16,
    torch.bfloat16,
    torch.int64,
    torch.int32,
    torch.int16,
    torch.int8,
    torch.uint8,
)


def accumulator(dtype: torch.dtype) -> torch.dtype:
    """The dtype that `dtype` is summed in."""
    if dtype.is_floating_point:
        return dtype if dtype == torch.float64 else torch.float32
    return torch.int64


def as_dtype(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """`tensor.to(dtype)`, in a fifth of its time where there is nothing to do."""
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def resized(shape: Sequence[int], dim: int, size: int) -> list[int]:
    """`shape` with `size` at `dim`."""
    result = list(shape)
    result[dim] = size
    return result


def along(values: Tensor, rank: int, dim: int) -> Tensor:
    """1-D `values` shaped to broadcast along `dim` of a tensor with `rank` axes."""
    return values.view(values.shape[0], *(1,) * (rank - dim - 1))


def pad_like(values: Tensor, like: Tensor) -> Tensor:
    """`values` with trailing axes of size 1, up to the rank of `like`."""
    return values[(..., *(None,) * (like.dim() - values.dim()))]


def common_dtype(first: Tensor, *others: Tensor, divides: bool = False) -> torch.dtype:
    dtype = first.dtype
    for other in others:
        if other.dtype != dtype:
            dtype = torch.promote_types(dtype, other.dtype)
    if dtype == torch.float32 and first.dtype in (torch.float16, torch.bfloat16):
        kind = first.device.type
        if kind != "meta" and torch.is_autocast_enabled(kind):
            return first.dtype
    return torch.get_default_dtype() if divides and not dtype.is_floating_point else dtype
