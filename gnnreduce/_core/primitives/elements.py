"""The primitives that move single elements, by an index that differs from column to column."""

from typing import Any

from torch import Tensor

from gnnreduce._backends import backend_for
from gnnreduce._base.plan import Plan
from gnnreduce._base.tensors import resized
from gnnreduce._core.planning.sides import check_range
from gnnreduce._core.registration.primitive import Primitive, Tensors


class ScatterElements(Primitive):
    """out[index[e, k], k] += x[e, k]. An id out of range is an error if `checked`, else skipped."""

    name, has_plan = "scatter_elements", False
    tensors = "Tensor x, Tensor index"
    options = "int dim, SymInt size, bool unique, bool checked"

    def run(
        self, _: None, x: Tensor, index: Tensor, dim: int, size: int, unique: bool, checked: bool
    ) -> Tensor:
        if checked:
            check_range(index, size, "index")
        return backend_for(x.device).scatter_elements(x, index, dim, size, unique)

    def fake(self, _: None, x: Tensor, index: Tensor, dim: int, size: int, *flags: bool) -> Tensor:
        return x.new_empty(resized(x.shape, dim, size))

    def save(self, tensors: Any, options: Any, needs: Any, result: Any) -> Tensors:
        return (tensors[1],)

    def backward(self, plan: None, saved: Any, options: Any, needs: Any, *grads: Any) -> Tensors:
        dim, size, unique, _ = options
        return GATHER_ELEMENTS(None, grads[0], saved[0], dim, size, unique), None

    def jvp(self, plan: None, saved: Any, options: Any, *tangents: Any) -> Tensor:
        return SCATTER_ELEMENTS(None, tangents[0], saved[0], *options[:3], False)


class GatherElements(Primitive):
    """out[e, k] = x[index[e, k], k], or 0 for an id out of range. x has `size` rows."""

    name, has_plan = "gather_elements", False
    tensors, options = "Tensor x, Tensor index", "int dim, SymInt size, bool unique"

    def run(self, _: None, x: Tensor, index: Tensor, dim: int, *rest: Any) -> Tensor:
        return backend_for(x.device).gather_elements(x, index, dim)

    def fake(self, _: None, x: Tensor, index: Tensor, *options: Any) -> Tensor:
        return x.new_empty(index.shape)

    def save(self, tensors: Any, options: Any, needs: Any, result: Any) -> Tensors:
        return (tensors[1],)

    def backward(self, plan: None, saved: Any, options: Any, needs: Any, *grads: Any) -> Tensors:
        return SCATTER_ELEMENTS(None, grads[0], saved[0], *options, False), None

    def jvp(self, plan: None, saved: Any, options: Any, *tangents: Any) -> Tensor:
        return GATHER_ELEMENTS(None, tangents[0], saved[0], *options)


class ScatterToSources(Primitive):
    """`Backend.scatter_to_sources`: the gradient of a min or max, by its winners' ids."""

    name, tensors, options = "scatter_to_sources", "Tensor x, Tensor index", "int dim"

    def run(self, plan: Plan, x: Tensor, index: Tensor, dim: int) -> Tensor:
        return plan.backend.scatter_to_sources(plan, x, index, dim)

    def fake(self, plan: Plan, x: Tensor, index: Tensor, dim: int) -> Tensor:
        return x.new_empty(resized(x.shape, dim, plan.num_sources))

    def save(self, tensors: Any, options: Any, needs: Any, result: Any) -> Tensors:
        return (tensors[1],)

    def backward(self, plan: Plan, saved: Any, options: Any, needs: Any, *grads: Any) -> Tensors:
        return GATHER_ELEMENTS(None, grads[0], saved[0], *options, plan.num_sources, False), None

    def jvp(self, plan: Plan, saved: Any, options: Any, *tangents: Any) -> Tensor:
        return SCATTER_TO_SOURCES(plan, tangents[0], saved[0], *options)


SCATTER_ELEMENTS, GATHER_ELEMENTS = ScatterElements(), GatherElements()
SCATTER_TO_SOURCES = ScatterToSources()
