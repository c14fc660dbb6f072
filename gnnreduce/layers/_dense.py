"""The dense steps of a layer, with as few passes over nodes × width tensors as can be."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import Linear

from gnnreduce._base.errors import BadValueError
from gnnreduce._base.modes import is_eager
from gnnreduce._base.plan import Plan
from gnnreduce._base.torch_private import has_hooks
from gnnreduce._core import apply_each_linear, apply_linear, perceptron

# Multiply-adds of a matrix product that take as long as aggregating one element of one edge. It
# was measured from 0.5, on a graph that fits the cache, to 2.5.
_PRODUCTS_PER_ELEMENT = 2


def is_plain_linear(linear: Any) -> bool:
    """Whether `linear` is nothing but its weight and bias, so that they may be used directly."""
    return (
        (type(linear) is Linear or type(linear) is nn.Linear)
        and not has_hooks(linear)
        and type(linear.weight) in (nn.Parameter, Tensor)
    )


def plain_weight(linear: Any, x: Tensor, name: str = "x") -> Tensor | None:
    """The weight of a plain linear layer, checked against the width of x; None for any other."""
    if type(linear) is Linear and "_hook" in linear.__dict__:
        linear.initialize_parameters(linear, (x,))  # Lazy: the first call is then like the rest.
    if not is_plain_linear(linear):
        return None
    weight = linear.weight
    if x.shape[-1] != weight.shape[1]:
        raise BadValueError(
            f"{name} has width {x.shape[-1]}; expected {weight.shape[1]}, which the layer was "
            "built for"
        )
    return weight


def linear_goes_first(plan: Plan, inputs: int, outputs: int) -> bool:
    """Whether a linear layer is cheaper before an aggregation than after. Shapes alone decide."""
    if torch.compiler.is_compiling() or not plan.is_built:
        return outputs < inputs
    extra_products = (plan.num_sources - plan.num_targets) * inputs * outputs
    return extra_products < (inputs - outputs) * plan.num_edges * _PRODUCTS_PER_ELEMENT


def clone_if_saved(x: Tensor, weight: Tensor) -> Tensor:
    """x, or a copy if the gradient of a `weight` is about to keep it where PyG's would not.

    The caller may then change x in place, as `x += layer(x)` does.
    """
    # A trace is checked against a second one, made with no gradients.
    is_kept = (torch.is_grad_enabled() and weight.requires_grad) or torch.jit.is_tracing()
    return x.clone() if is_kept and x.layout == torch.strided else x


def can_overwrite(out: Tensor, *operands: Tensor) -> bool:
    return is_eager(out, *operands) and all(other.dtype == out.dtype for other in operands)


def add_bias(out: Tensor, bias: Tensor | None) -> Tensor:
    """`out + bias`, for an `out` that nothing else refers to."""
    if bias is None:
        return out
    return out.add_(bias) if bias.dtype is out.dtype and is_eager(out, bias) else out + bias


def promote_dtype(out: Tensor, *operands: Tensor | None) -> Tensor:
    """`out` in the dtype that it has in PyG under autocast, where `operands` join it afterwards."""
    for operand in operands:
        if operand is not None and operand.dtype != out.dtype:
            out = out.to(torch.promote_types(out.dtype, operand.dtype))
    return out


def call_module(module: Any, x: Tensor) -> Tensor:
    """`module(x)`, where a plain linear layer, alone or in a `Sequential`, takes our kernel."""
    if type(x) is Tensor and is_eager():
        if is_plain_linear(module):
            return apply_linear(x, module.weight, module.bias)
        if type(module) is nn.Sequential and not has_hooks(module):
            return _call_in_sequence(list(module), x)
    return module(x)


def _call_in_sequence(steps: list[Any], x: Tensor) -> Tensor:
    """x through each module in turn. Plain linear layers that ReLUs join take one pass."""
    at = 0
    while at < len(steps):
        end = at + 1
        if type(x) is Tensor and is_plain_linear(steps[at]):
            while end + 1 < len(steps) and _is_relu(steps[end]) and is_plain_linear(steps[end + 1]):
                end += 2
        if end == at + 1:
            x = call_module(steps[at], x)
        else:
            linears = steps[at:end:2]
            x = perceptron(x, [each.weight for each in linears], [each.bias for each in linears])
        at = end
    return x


def _is_relu(module: Any) -> bool:
    return type(module) is nn.ReLU and not has_hooks(module)


def call_linears(linears: Sequence[Any], x: Tensor) -> Sequence[Tensor]:
    """x through each of `linears`, in one pass if they are plain."""
    if all(is_plain_linear(linear) for linear in linears):
        return apply_each_linear(
            x, [each.weight for each in linears], [each.bias for each in linears]
        )
    return [linear(x) for linear in linears]
