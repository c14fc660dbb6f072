"""The softmax over each target's edges, and its derivatives."""

from typing import Any

from torch import Tensor

from gnnreduce._base.plan import Plan
from gnnreduce._core.primitives.sums import gather, segment_sum
from gnnreduce._core.registration.primitive import Primitive, Tensors


class Softmax(Primitive):
    """The softmax of per-edge x over each target's edges, or its logarithm."""

    name, tensors, options = "softmax", "Tensor x", "int dim, bool log"

    def run(self, plan: Plan, x: Tensor, dim: int, log: bool) -> Tensor:
        return plan.backend.softmax(plan, x, dim, log)

    def fake(self, plan: Plan, x: Tensor, dim: int, log: bool) -> Tensor:
        return x.new_empty(x.shape)

    def save(self, tensors: Any, options: Any, needs: Any, result: Any) -> Tensors:
        return (result,)

    def backward(self, plan: Plan, saved: Any, options: Any, needs: Any, *grads: Any) -> Tensors:
        (out,), (dim, log), (grad,) = saved, options, grads
        if log:
            return (grad - out.exp() * gather(plan, segment_sum(plan, grad, dim), dim),)
        return (out * centred(plan, grad, out, dim),)

    def jvp(self, plan: Plan, saved: Any, options: Any, *tangents: Any) -> Tensor:
        (out,), (dim, log), (change,) = saved, options, tangents
        if log:
            return centred(plan, change, out.exp(), dim)
        return out * centred(plan, change, out, dim)


SOFTMAX = Softmax()


def softmax(plan: Plan, x: Tensor, dim: int = 0, log: bool = False) -> Tensor:
    return SOFTMAX(plan.by_target(), x, dim, log)


def centred(plan: Plan, values: Tensor, probabilities: Tensor, dim: int) -> Tensor:
    return values - gather(plan, segment_sum(plan, values, dim, probabilities), dim)
