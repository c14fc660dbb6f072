"""Brings the user's real tensors into the graph, as copies that no later write can change."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod
from numbers import Real
from typing import Any
from weakref import ref

import torch
from torch import Tensor

from gnnreduce._base.errors import BadIndexError
from gnnreduce._base.extension import NATIVE, are_readable
from gnnreduce._base.memo import outside_inference
from gnnreduce._base.plan import BuiltSide
from gnnreduce._base.torch_private import (
    address_to_read,
    eager_apply,
    is_gradient_watched,
    is_lazy_copy,
    is_sole_owner,
    lazy_copy,
    version_of,
)
from gnnreduce._core import build_side, index_plan
from gnnreduce._fusion.graph.values import Value, constant, repeated
from gnnreduce._fusion.recording import limits
from gnnreduce._fusion.recording.rows import Recorded, UnfusedError, require, to_matrix

# A smaller tensor is copied each time that it is read, which costs less than comparing it.
_FEWEST_SHARED = 2**14
_CPU_FLOATS = frozenset((torch.float32, torch.float64, torch.bfloat16))
_GPU_FLOATS = _CPU_FLOATS | {torch.float16}


class Inputs:
    """What a rule may ask of the recorder.

    Attributes:
        edge_counts: The lengths of the indices seen so far. A tensor with as many rows is taken to
            be on the edges, which only decides where recording starts.
        recorded_counts: Those of them at which recording has started.
        expanded: Real tensors whose own gradient a value passes by, and those values.
        layout: Where the edges lie, as in `Recorded`, in the input of the running torch function,
            which may merge them with other dims.
        real: Materializes a value.
    """

    def __init__(self, real: Callable[..., Tensor]) -> None:
        self.real = real
        self.device = torch.device("cpu")
        self.edge_counts: set[int] = set()
        self.expanded: list[tuple[ref[Tensor], Recorded]] = []
        self.recorded_counts: set[int] = set()
        self.layout: tuple[int, int] | None = None
        self._leaves: dict[int, ref[Tensor]] = {}
        self._copies: dict[Any, tuple[ref[Tensor], int, ref[Tensor]]] = {}

    def floats(self) -> frozenset[torch.dtype]:
        """The dtypes in which any step is fused."""
        return _CPU_FLOATS if limits.has_cpu_engine(self.device) else _GPU_FLOATS

    def computed_in(self, dtype: torch.dtype) -> torch.dtype:
        """The dtype of the programs that compute a tensor's values."""
        is_widened = dtype is torch.bool or (dtype.itemsize == 2 and dtype in self.floats())
        return torch.float32 if is_widened else dtype

    def note_edges(self, *counts: int) -> None:
        self.edge_counts.update(each for each in counts if each >= max(limits.FEWEST_IDS, 2))

    def layout_of(self, shape: Sequence[int]) -> tuple[int, int] | None:
        """Where edges lie in a real tensor: how much comes before them, and their number."""
        for first in range(len(shape)):
            for last in range(first + 1, len(shape) + 1):
                if (edges := prod(shape[first:last])) in self.edge_counts:
                    return prod(shape[:first]), edges
        return None

    def is_large_on_edges(self, operands: Sequence[Tensor]) -> bool:
        """Whether one of a step's real operands is on the edges, and its rows may be wide."""
        edges, width = 0, 1
        for tensor in operands:
            shape = () if tensor.is_nested else tensor.shape
            if (layout := self.layout_of(shape)) is None:
                width = max(width, *shape, 1)
            else:
                edges, width = layout[1], max(width, prod(shape) // layout[1])
        return bool(edges) and edges * width >= limits.fewest_numbers(operands[0].device)

    def check(self, tensor: Tensor) -> None:
        is_plain = is_lazy_copy(tensor) or are_readable((tensor,))
        require(is_plain and tensor.numel(), "one of its tensors is empty, sparse or a subclass")
        is_here = tensor.device == self.device or (tensor.is_cpu and not tensor.dim())
        require(is_here, "its tensors are on different devices")

    def copy(self, tensor: Tensor, before: int, rows: int, dtype: torch.dtype) -> Tensor:
        """A matrix of our own with the tensor's present values, in the layout of `Recorded`."""
        self.check(tensor)
        dtype = self.computed_in(dtype)
        is_shared = (
            before == 1
            and tensor.numel() >= _FEWEST_SHARED
            and tensor.dtype is dtype
            and dtype in _CPU_FLOATS
            and tensor.is_cpu  # On a GPU, copy-on-write would copy on the wrong stream.
            and tensor.is_contiguous()
            and not tensor.is_inference()
        )
        if not is_shared:
            own = tensor.reshape(before, rows, -1).transpose(0, 1) if before > 1 else tensor
            own = own.to(self.device, dtype, copy=True, memory_format=torch.contiguous_format)
            return to_matrix(own, 1, rows)
        # Layer after layer may read one tensor, as do the two ends of the edges.
        key = id(tensor), rows, torch.is_grad_enabled() and tensor.requires_grad
        original, version, known = self._copies.get(key, (type(None), 0, type(None)))
        if original() is tensor and version == version_of(tensor):
            earlier = known()
            if earlier is not None and _have_same_bits(earlier, tensor):
                return earlier
        # Copy-on-write misses a write through NumPy, which cannot have this tensor's memory.
        is_safe = rows in self.edge_counts and tensor.requires_grad and is_sole_owner(tensor)
        own = to_matrix(lazy_copy(tensor) if is_safe else tensor.clone(), 1, rows)
        if is_safe and tensor.is_leaf:
            self._leaves[address_to_read(own)] = ref(tensor)
        self._copies[key] = ref(tensor), version_of(tensor), ref(own)
        return own

    def leaf_under(self, copy: Tensor) -> Tensor | None:
        """The user's leaf whose memory a copy still shares, if there is one."""
        leaf = self._leaves.get(address_to_read(copy), type(None))() if is_lazy_copy(copy) else None
        if leaf is None or leaf.numel() != copy.numel():
            return None
        return leaf if address_to_read(leaf) == address_to_read(copy) else None

    def on_edges(self, tensor: Tensor, before: int, edges: int) -> Recorded:
        self.recorded_counts.add(edges)
        matrix = self.copy(tensor, before, edges, tensor.dtype)
        value = Value("edge", matrix.shape[1], tensor=matrix, rows=edges)
        return Recorded(value, tuple(tensor.shape), tensor.dtype, before, edges)

    def side(self, index: Any, size: int) -> BuiltSide:
        """Checks and copies a list of ids."""
        require(isinstance(index, Tensor), "its index is not a tensor")
        self.check(index)
        require(index.dtype in (torch.int64, torch.int32), f"its index is {index.dtype}")
        try:
            side = index_plan(index.reshape(-1), size).built_target
        except BadIndexError:
            raise UnfusedError("an id is negative or too large") from None
        require(side.tensor.dtype is torch.int32, "it has more than 2**31 nodes or edges")
        return side

    def spread_over(self, operand: Any, like: Recorded, dtype: torch.dtype) -> Value:
        """A number or a real tensor, broadcast to the shape of `like`."""
        if not isinstance(operand, Tensor):
            require(isinstance(operand, Real), f"it takes a {type(operand).__name__}")
            return constant(operand, like.value.width, "number")
        self.check(operand)
        if 0 in operand.stride() and not (operand.is_leaf and operand.requires_grad):
            return self._spread_expanded(operand, like, dtype)
        return self._spread(operand, like, dtype)

    def _spread_expanded(self, operand: Tensor, like: Recorded, dtype: torch.dtype) -> Value:
        """Reads once what `expand` repeats, such as a node's own row in a table of neighbours."""
        has_grad = operand.requires_grad and torch.is_grad_enabled()
        is_whole = (
            operand.shape == like.shape and type(operand.grad_fn).__name__ == "ExpandBackward0"
        )
        if has_grad and not (is_whole and not is_gradient_watched(operand)):
            return self._spread(operand, like, dtype)
        once = operand
        for dim, step in enumerate(operand.stride()):
            once = once if step else once.narrow(dim, 0, 1)
        if has_grad:  # An equal share for each copy, which takes no memory, and sums to the whole.
            once = _first_copy(operand, once.shape)
        value = self._spread(once, like, dtype)
        if has_grad:
            value = Value("alias", value.width, (value,), rows=like.edges)
            self.expanded.append((ref(operand), like.with_value(value)))
        return value

    def _spread(self, operand: Tensor, like: Recorded, dtype: torch.dtype) -> Value:
        shape, dims = like.shape, like.edge_dims()
        own = (1,) * (len(shape) - operand.dim()) + tuple(operand.shape)
        lead, middle, trail = own[: dims.start], own[dims.start : dims.stop], own[dims.stop :]
        # The edges' dims may also hold parts of a row, before the edges and after them.
        early = like.before // prod(shape[: dims.start])
        late = like.value.width // like.before // prod(shape[dims.stop :])
        if middle == shape[dims.start : dims.stop]:
            matrix = self.copy(operand, prod(lead) * early, like.edges, dtype)
            value = Value("edge", matrix.shape[1], tensor=matrix, rows=like.edges)
            row = *lead, early * late, *trail
        elif prod(middle) == 1:
            value = Value("shared", operand.numel(), tensor=self.copy(operand, 1, 1, dtype))
            row = *lead, 1, *trail
        else:
            require(early * late == 1, "it broadcasts along a part of the edges")
            side = table_side(middle, shape[dims.start : dims.stop], self.device)
            matrix = self.copy(operand, prod(lead), side.size, dtype)
            value = Value("node", matrix.shape[1], tensor=matrix, side=side, rows=like.edges)
            row = *lead, 1, *trail
        whole = *shape[: dims.start], early * late, *shape[dims.stop :]
        for at, (size, wanted) in enumerate(zip(row, whole, strict=True)):
            value = value if size == wanted else repeated(value, prod(whole[:at]), wanted)
        return value


class _FirstCopy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, expanded: Tensor, shape: torch.Size) -> Tensor:
        ctx.shape = expanded.shape
        return expanded[tuple(map(slice, shape))].clone()

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        return (grad / (ctx.shape.numel() // grad.numel())).expand(ctx.shape), None


_first_copy = eager_apply(_FirstCopy)


def _have_same_bits(copy: Tensor, tensor: Tensor) -> bool:
    a, b = address_to_read(copy), address_to_read(tensor)
    return a == b or NATIVE.equal((a, False), tensor.nbytes // 4, 1, (b, False))


@lru_cache(maxsize=4)
def table_side(nodes: Sequence[int], table: Sequence[int], device: torch.device) -> BuiltSide:
    """For a table of edges, such as nodes × k, each edge's node. `nodes` is then (nodes, 1)."""

    def build() -> BuiltSide:
        ids = torch.arange(prod(nodes), device=device).view(*nodes).expand(*table).flatten()
        return build_side(ids, prod(nodes), len(ids), "index")

    return outside_inference(build)
