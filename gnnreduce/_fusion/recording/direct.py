"""Quicker forms of the torch functions that take the most time on real tensors, such as the nodes'.

Each takes the function's own arguments, and gives NotImplemented where torch's is as good.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gnnreduce._base.modes import WATCHED, is_eager
from gnnreduce._base.torch_private import untracked_view
from gnnreduce._core import apply_linear, kind_for_kernel, sum_of_linears
from gnnreduce._fusion.engines import autograd
from gnnreduce._fusion.engines.domain import Domain
from gnnreduce._fusion.graph.program import Goal, linearize
from gnnreduce._fusion.graph.values import Value
from gnnreduce._fusion.recording import limits

_PLAIN = Tensor, torch.nn.Parameter
# With fewer multiply-adds, or fewer numbers to drop, the call costs more than the kernel saves.
_FEWEST_PRODUCTS, _FEWEST_DROPPED = 2**22, 2**15


def _are_dense(*tensors: Any) -> bool:
    given = [each for each in tensors if each is not None]
    return all(type(t) in _PLAIN and t.layout == torch.strided and not t.is_nested for t in given)


def _linear(input: Any, weight: Any, bias: Any = None) -> Any:
    if not (_are_dense(input, weight, bias) and input.dim() > 1 and weight.dim() == 2):
        return NotImplemented
    if input.numel() * len(weight) < _FEWEST_PRODUCTS or (bias is not None and bias.dim() != 1):
        return NotImplemented
    rows = input if input.dim() == 2 else input.reshape(prod(input.shape[:-1]), -1)
    if kind_for_kernel((rows, weight, bias)) == WATCHED:
        return NotImplemented
    out = apply_linear(rows, weight, bias)
    shape = *input.shape[:-1], len(weight)
    is_view_in_torch = rows is not input and bias is not None and input.is_contiguous()
    return out.view(shape) if is_view_in_torch else _reshaped(out, shape)


def _reshaped(result: Tensor, shape: Sequence[int]) -> Tensor:
    """To autograd it is no view, so that a write to it keeps its hooks."""
    return result if result.shape == shape else untracked_view(result, shape)


def _gru_cell(input: Any, hx: Any, w_ih: Any, w_hh: Any, b_ih: Any = None, b_hh: Any = None) -> Any:
    """Each gate is a tensor of its own, so that no gradient has to be joined."""
    tensors = input, hx, w_ih, w_hh, b_ih, b_hh
    if not (_are_dense(*tensors) and hx.dim() == 2) or kind_for_kernel(tensors) == WATCHED:
        return NotImplemented
    rows, (count, width) = 3 * hx.shape[1], input.shape
    shapes = (count, width), (count, rows // 3), (rows, width), (rows, rows // 3), (rows,), (rows,)
    fits = all(t is None or t.shape == shape for t, shape in zip(tensors, shapes, strict=True))
    if not fits or (b_ih is None) != (b_hh is None) or count * w_hh.numel() < _FEWEST_PRODUCTS:
        return NotImplemented
    new, old = w_ih.chunk(3), w_hh.chunk(3)
    biases: Any = [[None] * 3 if each is None else each.chunk(3) for each in (b_ih, b_hh)]
    reset, update = (
        sum_of_linears((input, hx), (new[at], old[at]), a if a is None else a + b).sigmoid_()
        for at, a, b in zip(range(2), *biases, strict=False)
    )
    recalled = apply_linear(hx, old[2], biases[1][2])
    return (
        apply_linear(input, new[2], biases[0][2]).addcmul_(reset, recalled).tanh_().lerp(hx, update)
    )


def _dropout(input: Any, p: Any = 0.5, training: Any = True, inplace: Any = False) -> Any:
    """It draws one seed, and draws the mask again from that in the backward pass."""
    if not (training is True and isinstance(p, float) and 0 < p < 1 and _are_dense(input)):
        return NotImplemented
    if (
        inplace
        or input.numel() < _FEWEST_DROPPED
        or input.dtype not in (torch.float32, torch.float64)
        or not (limits.has_cpu_engine(input.device) and input.is_contiguous() and is_eager(input))
        or (width := input.shape[-1]) > limits.widest_row(input.device)
    ):
        return NotImplemented
    rows, seed = input.view(-1, width), torch.randint(2**62, (1, 1), device="cpu")
    mask = Value("noise", width, numbers=(p,), tensor=seed)
    out = Value("edge", width, tensor=rows) * (mask * (1 / (1 - p)))
    program, tensors, _ = linearize([Goal("keep", (out,))])
    dropped = autograd.run(program, tensors, Domain([], len(rows), input.device, input.dtype))[0]
    return _reshaped(dropped, input.shape)


QUICKER: dict[Any, Callable[..., Any]] = {
    functional.linear: _linear,
    functional.dropout: _dropout,
    torch.gru_cell: _gru_cell,
}
