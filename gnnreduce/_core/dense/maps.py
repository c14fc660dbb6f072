"""The linear maps of a layer, several to one pass over the rows.

They are most of a layer's time on a sparse graph. Term t takes `inputs[t % len(inputs)]` through
`weights[t]` into output `t % len(biases)`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.autograd import Function
from torch.nn.functional import linear

from gnnreduce._backends.cpu.dense import Products
from gnnreduce._base.modes import is_differentiated, is_eager
from gnnreduce._core.dense.products import (
    Tensors,
    TorchProducts,
    fits,
    is_map,
    kernel_takes,
    products_for,
)


def mapped(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`"""
    return _maps((x,), (weight,), (bias,))[0]


def each_mapped(x: Tensor, weights: Sequence[Tensor], biases: Tensors) -> Sequence[Tensor]:
    """`mapped` of x by each weight and its bias."""
    return _maps((x,), weights, biases)


def sum_of_mapped(
    inputs: Sequence[Tensor], weights: Sequence[Tensor], bias: Tensor | None
) -> Tensor:
    """The sum of each input times its weight, and the bias."""
    return _maps(inputs, weights, (bias,))[0]


def _maps(inputs: Sequence[Tensor], weights: Sequence[Tensor], biases: Tensors) -> Sequence[Tensor]:
    tensors = *inputs, *weights, *biases
    if kernel_takes(inputs[0], *tensors[1:]) and _shapes_suit(inputs, weights, biases):
        if is_differentiated(*tensors):
            return _Maps.apply(len(inputs), len(weights), *tensors)
        return _forward(inputs, weights, biases)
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


def _shapes_suit(inputs: Sequence[Tensor], weights: Sequence[Tensor], biases: Tensors) -> bool:
    rows = inputs[0].shape[0]
    for term, weight in enumerate(weights):
        if (
            not is_map(weight, biases[term % len(biases)])
            or inputs[term % len(inputs)].shape != (rows, weight.shape[1])
            or (term >= len(biases) and weight.shape[0] != weights[0].shape[0])
        ):
            return False
    return True


def _forward(inputs: Sequence[Tensor], weights: Sequence[Tensor], biases: Tensors) -> list[Tensor]:
    products, outputs = Products(), []
    for term, weight in enumerate(weights):
        x = inputs[term % len(inputs)]
        if term < len(biases):
            outputs.append(products.linear(x, weight, biases[term]))
        else:
            products.add_linear(outputs[0], x, weight)
    products.run()
    return outputs


class _Maps(Function):
    @staticmethod
    def forward(ctx: Any, sources: int, terms: int, *tensors: Any) -> Any:
        inputs, weights = tensors[:sources], tensors[sources : sources + terms]
        needs = ctx.needs_input_grad[2:]
        is_learned = any(needs[sources : sources + terms])
        ctx.sources = sources
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(
            *(inputs if is_learned else (None,) * sources),
            *(weight if needs[term % sources] else None for term, weight in enumerate(weights)),
        )
        return tuple(_forward(inputs, weights, tensors[sources + terms :]))

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        saved, needs = ctx.saved_tensors, ctx.needs_input_grad[2:]
        inputs, weights = saved[: ctx.sources], saved[ctx.sources :]
        is_usual = _unchanged(inputs, weights, grads)
        products = products_for(saved, grads) if is_usual else TorchProducts()
        grads = tuple(None if grad is None else grad.contiguous() for grad in grads)
        results: list[Tensor | None] = [None] * len(needs)
        for term, weight in enumerate(weights):
            source, grad = term % len(inputs), grads[term % len(grads)]
            if grad is None:
                continue
            if weight is not None:  # Its input needs a gradient.
                results[source] = products.input_gradient(grad, weight, results[source])
            if needs[at := len(inputs) + term]:
                results[at] = products.weight_gradient(grad, inputs[source])
            if term < len(grads) and needs[at + len(weights)]:
                results[at + len(weights)] = products.bias_gradient(grad)
        products.run()
        return None, None, *results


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
