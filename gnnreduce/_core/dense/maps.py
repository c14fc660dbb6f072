"""The linear maps of a layer, several to one pass over the rows.

They are most of a layer's time on a sparse graph. Term t takes `inputs[t % len(inputs)]` through
`weights[t]` into output `t % len(biases)`.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.autograd import Function
from torch.nn.functional import linear

from gnnreduce._backends.cpu import dense
from gnnreduce._base.modes import PLAIN, WATCHED, is_eager
from gnnreduce._base.torch_private import eager_apply, gradients_wanted
from gnnreduce._core.dense.products import (
    LARGEST_WEIGHT,
    Tensors,
    TorchProducts,
    fits,
    kind_for_kernel,
    products_for,
)


def apply_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`"""
    return _maps((x,), (weight,), (bias,))[0]


def apply_each_linear(x: Tensor, weights: Sequence[Tensor], biases: Tensors) -> Sequence[Tensor]:
    """`apply_linear` of x by each weight and its bias."""
    return _maps((x,), weights, biases)


def sum_of_linears(
    inputs: Sequence[Tensor], weights: Sequence[Tensor], bias: Tensor | None
) -> Tensor:
    """The sum of each input times its weight, and the bias."""
    return _maps(inputs, weights, (bias,))[0]


def _maps(inputs: Sequence[Tensor], weights: Sequence[Tensor], biases: Tensors) -> Sequence[Tensor]:
    tensors = *inputs, *weights, *biases
    kind = kind_for_kernel(tensors)
    if kind != WATCHED and shapes_suit(inputs, weights, biases):
        if kind == PLAIN:
            return dense.apply_linears(inputs, weights, biases)
        return _apply_maps(len(inputs), len(weights), *tensors)
    if len(inputs) == 1:
        return [
            linear(inputs[0], weight, bias) for weight, bias in zip(weights, biases, strict=True)
        ]
    out = linear(inputs[0], weights[0], biases[0])
    for x, weight in zip(inputs[1:], weights[1:], strict=True):
        if x.dim() == 2 and out.dtype == x.dtype == weight.dtype and is_eager(out, x, weight):
            out = out.addmm_(x, weight.t())
        else:
            out = out + linear(x, weight)
    return (out,)


def shapes_suit(
    inputs: Sequence[Tensor], weights: Sequence[Tensor], biases: Tensors, chained: bool = False
) -> bool:
    rows = inputs[0].shape[0]
    for term, weight in enumerate(weights):
        if weight.dim() != 2:
            return False
        (columns, depth), bias = weight.shape, biases[term % len(biases)]
        shape = (
            (rows, len(weights[term - 1])) if chained and term else inputs[term % len(inputs)].shape
        )
        if (
            not 0 < columns * depth <= LARGEST_WEIGHT
            or (bias is not None and bias.shape != (columns,))
            or shape != (rows, depth)
            or (term >= len(biases) and columns != weights[0].shape[0])
        ):
            return False
    return True


class _Maps(Function):
    @staticmethod
    def forward(ctx: Any, sources: int, terms: int, *tensors: Any) -> Any:
        inputs, weights = tensors[:sources], tensors[sources : sources + terms]
        needs = ctx.needs_input_grad[2:]
        requires_grad = any(needs[sources : sources + terms])
        ctx.sources, ctx.are_given = sources, [each is not None for each in tensors]
        ctx.set_materialize_grads(False)
        saved: list[Any] = [*inputs] if requires_grad else [None] * sources
        for term, weight in enumerate(weights):
            saved.append(weight if needs[term % sources] else None)
        ctx.save_for_backward(*saved)
        return tuple(dense.apply_linears(inputs, weights, tensors[sources + terms :]))

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        saved, wanted = ctx.saved_tensors, iter(gradients_wanted(ctx))
        needs = [is_given and next(wanted) for is_given in ctx.are_given]
        inputs, weights = saved[: ctx.sources], saved[ctx.sources :]
        is_usual = _unchanged(inputs, weights, grads)
        products = products_for(saved, grads) if is_usual else TorchProducts()
        grads = tuple(None if grad is None else grad.contiguous() for grad in grads)
        results: list[Tensor | None] = [None] * len(needs)
        for term, weight in enumerate(weights):
            source, grad = term % len(inputs), grads[term % len(grads)]
            if grad is None:
                continue
            if needs[source]:
                results[source] = products.input_gradient(grad, weight, results[source])
            if needs[at := len(inputs) + term]:
                results[at] = products.weight_gradient(grad, inputs[source])
            if term < len(grads) and needs[at + len(weights)]:
                results[at + len(weights)] = products.bias_gradient(grad)
        products.run()
        return None, None, *results


_apply_maps = eager_apply(_Maps)


def _unchanged(inputs: Tensors, weights: Tensors, grads: Tensors) -> bool:
    depths: dict[int, int] = {}
    for term, weight in enumerate(weights):
        source, grad = term % len(inputs), grads[term % len(grads)]
        if grad is None:
            continue
        if not fits(inputs[source], weight, grad):
            return False
        if weight is not None and depths.setdefault(source, weight.shape[1]) != weight.shape[1]:
            return False
    return True
