"""Quicker forms of the torch functions that take the most time on real tensors, such as the nodes'.

Each takes the function's own arguments, and gives NotImplemented where torch's is as good.
"""

from collections.abc import Callable
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gnnreduce._base.modes import WATCHED, is_eager
from gnnreduce._core import kind_for_kernel, mapped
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
    if input.numel() * len(weight) < _FEWEST_PRODUCTS:
        return NotImplemented
    rows = input if input.dim() == 2 else input.reshape(prod(input.shape[:-1]), -1)
    if kind_for_kernel((rows, weight, bias)) == WATCHED:
        return NotImplemented
    out = mapped(rows, weight, bias)
    return out if rows is input else out.view(*input.shape[:-1], -1)


def _gru_cell(input: Any, hx: Any, w_ih: Any, w_hh: Any, b_ih: Any = None, b_hh: Any = None) -> Any:
    if not (_are_dense(hx, w_ih, w_hh) and hx.shape == (len(input), len(w_ih) / 3)):
        return NotImplemented
    if (new := _linear(input, w_ih, b_ih)) is NotImplemented or len(w_ih) != len(w_hh):
        return NotImplemented
    sizes = 2 * hx.shape[1], hx.shape[1]
    (gates, candidate), old = new.split(sizes, 1), mapped(hx, w_hh, b_hh).split(sizes, 1)
    reset, update = (gates + old[0]).sigmoid_().chunk(2, 1)
    return candidate.addcmul(reset, old[1]).tanh_().lerp(hx, update)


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
    return dropped if input.dim() == 2 else dropped.view(input.shape)


QUICKER: dict[Any, Callable[..., Any]] = {
    functional.linear: _linear,
    functional.dropout: _dropout,
    torch.gru_cell: _gru_cell,
}
