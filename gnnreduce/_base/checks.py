"""Argument checks for the public boundary."""

import operator
from collections.abc import Collection
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from gnnreduce._base.errors import BadIndexError, BadTypeError, BadValueError
from gnnreduce._base.extension import are_readable
from gnnreduce._base.reductions import BY_PUBLIC_NAME
from gnnreduce._base.tensors import DTYPES
from gnnreduce._base.torch_private import assume, is_ordinary, is_tracing

_REAL_DTYPES = frozenset(DTYPES)


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise BadValueError(f"{name} is {value!r}; expected one of {', '.join(choices)}")


def reduction(reduce: Any) -> str:
    """The kernels' name for a reduction."""
    if type(reduce) is not str or reduce not in BY_PUBLIC_NAME:
        check_choice("reduce", reduce, BY_PUBLIC_NAME)
    return BY_PUBLIC_NAME[reduce]


def check_tensor(name: str, value: Any, like: Tensor | None = None) -> None:
    """Requires a dense tensor, on the device of `like`."""
    if value is None or is_compiling() or is_tracing() or not are_readable((value,)):
        _check_unusual(name, value)
    if like is not None and value.device != like.device:
        raise BadValueError(
            f"{name} is on {value.device}; expected it on {like.device}, with the other arguments"
        )


def _check_unusual(name: str, value: Any) -> None:
    if not isinstance(value, Tensor):
        raise BadTypeError(f"{name} is a {type(value).__name__}; expected a tensor")
    if value.layout != torch.strided or value.is_nested:
        kind = "nested" if value.is_nested else value.layout
        raise BadTypeError(f"{name} is a {kind} tensor; expected a dense one")
    if value.is_quantized:
        raise BadTypeError(f"{name} is a quantized tensor; expected one that is not quantized")
    check_memory(name, value)


def check_memory(name: str, value: Any) -> None:
    """Requires a tensor's storage to be as large as its shape says."""
    if not (is_compiling() or is_tracing() or are_readable((value,))) and is_ordinary(value):
        raise BadValueError(
            f"{name} has shape {tuple(value.shape)}, but only {value.untyped_storage().nbytes()} "
            "bytes of storage; it was freed or resized"
        )


def check_real(name: str, value: Tensor) -> None:
    if value.dtype not in _REAL_DTYPES:
        raise BadTypeError(
            f"{name} has dtype {value.dtype}; expected float16, bfloat16, float32, float64, "
            "uint8 or a signed integer"
        )


def check_floating(name: str, value: Tensor) -> None:
    # A ValueError, as in torch_scatter.
    if not value.is_floating_point():
        raise _NotFloatingError(f"{name} has dtype {value.dtype}; expected a floating-point dtype")
    check_real(name, value)


class _NotFloatingError(BadTypeError, ValueError):
    pass


def check_index(name: str, index: Any, like: Tensor | None = None) -> None:
    check_tensor(name, index, like)
    if index.dtype not in (torch.int64, torch.int32):
        raise BadTypeError(f"{name} has dtype {index.dtype}; expected int64 or int32")


def integer(name: str, value: Any) -> int:
    """`value` as an int, which it may hold as a NumPy number or a one-element tensor."""
    if isinstance(value, (int, torch.SymInt)):
        return value  # type: ignore[return-value]
    if isinstance(value, Tensor) and value.numel() == 1 and not value.is_floating_point():
        # A trace must follow a size, and not keep its value.
        return value.reshape(()) if torch.jit.is_tracing() else value.item()  # type: ignore[return-value]
    try:
        return operator.index(value)
    except TypeError:
        raise BadTypeError(f"{name} is {value!r}; expected an integer") from None


def number(name: str, value: Any) -> float:
    """`value` as a float, which it may hold as a NumPy number or a one-element tensor."""
    is_one = isinstance(value, Tensor) and value.numel() == 1 and not value.is_complex()
    if not (is_one or isinstance(value, Real)):
        raise BadTypeError(f"{name} is {value!r:.60}; expected a number")
    return float(value.detach() if is_one else value)


def size(name: str, value: Any) -> int:
    count = value if type(value) is int else integer(name, value)
    if is_compiling() or isinstance(count, torch.SymInt):
        assume(count >= 0)
    elif not 0 <= count < 2**62:
        raise BadValueError(f"{name} is {count}; expected a size from 0 to 2**62")
    return count


def axis(dim: Any, tensor: Tensor, name: str) -> int:
    """`dim` counted from the front."""
    dim, rank = dim if type(dim) is int else integer("dim", dim), tensor.dim()
    if not -rank <= dim < rank:
        expected = f"a value from {-rank} to {rank - 1}" if rank else f"{name} to have a dim"
        raise BadIndexError(f"dim is {dim}, but {name} has {rank} dims; expected {expected}")
    return dim % rank


def check_out(out: Any, like: Tensor, dim: int, rows: int | None = None) -> None:
    """Requires `out` to match `like` in all but its size at `dim`, which is `rows` if given."""
    check_tensor("out", out, like)
    if out.dtype != like.dtype:
        raise BadTypeError(f"out has dtype {out.dtype}; expected {like.dtype}, as src has")
    if out.dim() != like.dim() or any(
        out.shape[d] != like.shape[d] for d in range(like.dim()) if d != dim
    ):
        raise BadValueError(
            f"out has shape {tuple(out.shape)}; expected the shape of src, {tuple(like.shape)}, "
            f"in all but dim {dim}"
        )
    if rows is not None and out.shape[dim] != rows:
        raise BadValueError(f"out has size {out.shape[dim]} at dim {dim}; expected {rows}")


def check_format(kind: str, found: Any, known: int) -> None:
    if found != known:
        raise BadValueError(
            f"this {kind} was saved in format {found}; this gnnreduce reads format {known}, so "
            "upgrade it"
        )


def check_rows(name: str, tensor: Any, like: Tensor | None = None) -> None:
    check_tensor(name, tensor, like)
    if tensor.dtype not in _REAL_DTYPES:
        check_real(name, tensor)
    if tensor.dim() == 0:
        raise BadValueError(f"{name} has no dims; expected its rows along dim 0")


def check_row_count(name: str, tensor: Tensor, expected: int, each: str) -> None:
    if tensor.shape[0] != expected:
        raise BadValueError(
            f"{name} has {tensor.shape[0]} rows; expected {expected}, one for each {each}"
        )


def checked_edge_index(edge_index: Any, like: Tensor | None = None) -> Tensor:
    if not isinstance(edge_index, Tensor):
        kind = type(edge_index)
        library = kind.__module__.partition(".")[0]
        if library in ("networkx", "scipy"):
            raise BadTypeError(
                f"edge_index is a {library} {kind.__name__}; convert it with "
                f"gnnreduce.Graph.from_{library}"
            )
        raise BadTypeError(f"edge_index is a {kind.__name__}; expected a 2 × E tensor or a Graph")
    if type(edge_index) is not Tensor and hasattr(edge_index, "as_tensor"):
        edge_index = edge_index.as_tensor()  # PyG's EdgeIndex
    check_tensor("edge_index", edge_index, like)
    if edge_index.dtype not in (torch.int64, torch.int32):
        check_index("edge_index", edge_index)
    if edge_index.dim() != 2 or edge_index.shape[0] != 2:
        raise BadValueError(f"edge_index has shape {tuple(edge_index.shape)}; expected (2, edges)")
    return edge_index
