"""Linear maps with a ReLU between each two, in one pass over the rows."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.autograd import Function

from gnnreduce._backends.cpu import dense
from gnnreduce._base.modes import PLAIN, WATCHED, is_differentiated
from gnnreduce._base.torch_private import eager_apply
from gnnreduce._core.dense.maps import apply_linear, shapes_suit
from gnnreduce._core.dense.products import (
    Tensors,
    TorchProducts,
    fits,
    kind_for_kernel,
    products_for,
)


def perceptron(x: Tensor, weights: Sequence[Tensor], biases: Tensors) -> Tensor:
    """x through each weight and its bias in turn, with a ReLU after all but the last."""
    kind = kind_for_kernel((x, *weights, *biases))
    if kind == WATCHED or not shapes_suit((x,), weights, biases, chained=True):
        for step, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
            x = apply_linear(x.relu() if step else x, weight, bias)
        return x
    if kind == PLAIN:
        return dense.apply_linears((x,), weights, biases, chained=True)[-1]
    if is_differentiated(x, weights[0], biases[0]):
        return _apply_perceptron(x, *weights, *biases)[-1]
    # No gradient goes back through a frozen first map.
    return perceptron(apply_linear(x, weights[0], biases[0]).relu_(), weights[1:], biases[1:])


class _Perceptron(Function):
    """The hidden rows are results too, so that a second derivative can pass through them."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *parameters: Any) -> Any:
        steps, needs = len(parameters) // 2, ctx.needs_input_grad
        weights = parameters[:steps]
        results = dense.apply_linears((x,), weights, parameters[steps:], chained=True)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(
            x if needs[1] else None, *results[:-1], weights[0] if needs[0] else None, *weights[1:]
        )
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        steps, needs, saved = len(grads), ctx.needs_input_grad, ctx.saved_tensors
        inputs, weights, grad = saved[:steps], saved[steps:], grads[-1]
        is_usual = all(each is None for each in grads[:-1]) and _unchanged(inputs, weights, grad)
        products = products_for(saved, (grad,)) if is_usual else TorchProducts()
        of_parameters: list[Tensor | None] = [None] * (2 * steps)
        grad = None if grad is None else grad.contiguous()
        for step in reversed(range(steps)):
            x, weight = inputs[step], weights[step]
            own = grads[step - 1] if step else None
            if grad is None:
                grad = None if own is None else own.masked_fill(x <= 0, 0)
                continue
            if needs[1 + step]:
                of_parameters[step] = products.weight_gradient(grad, x)
            if needs[1 + steps + step]:
                of_parameters[steps + step] = products.bias_gradient(grad)
            if weight is None:
                grad = None
            else:
                grad = products.input_gradient(grad, weight, own, x if step else None)
        products.run()
        return grad, *of_parameters


_apply_perceptron = eager_apply(_Perceptron)


def _unchanged(inputs: Tensors, weights: Tensors, grad: Tensor | None) -> bool:
    if grad is None:
        return False
    # A step's result has the shape of its gradient.
    outputs = *inputs[1:], grad
    return all(fits(*step) for step in zip(inputs, weights, outputs, strict=True))
