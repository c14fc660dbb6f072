"""Joins a kernel and its derivatives to torch.

| the call | how it reaches the kernel |
|---|---|
| eager, not differentiated | straight through the backend |
| eager, differentiated | a classic `autograd.Function`, the cheapest kind |
| compiled, exported, transformed, meta or on a subclass | the `torch.library` operator |
| under `jit.trace`, an ONNX export or `functionalize` | its standard form, in `standard.py` |

The operator's autograd is that same Function, which has a `jvp`; `register_autograd` would give a
silent zero tangent. Under `torch.func` it goes to a second Function, with `setup_context` and a
vmap rule, that is four times as costly to call.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.autograd import Function, forward_ad

from gnnreduce._base.checks import check_index, check_memory
from gnnreduce._base.errors import BadValueError
from gnnreduce._base.modes import PLAIN, WATCHED, is_differentiated, kind_of_call
from gnnreduce._base.plan import POINTER_ROLES, BuiltSide, Plan, Side
from gnnreduce._base.torch_private import (
    below_autograd,
    eager_apply,
    forward_gradients,
    forward_mode_level,
)
from gnnreduce._core.planning.cache import find_sides
from gnnreduce._core.planning.sides import side_that_owns
from gnnreduce._core.registration.standard import call_operator

LIBRARY = torch.library.Library("gnnreduce", "DEF")
# An operator may wait for a GPU to check its index, so a compiler must keep it out of CUDA graphs.
TAGS = torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe

# A plan as an operator's first arguments.
_PLAN_SCHEMA = "Tensor target, Tensor? source, SymInt num_targets, SymInt num_sources, str role"
_PLAN_LENGTH = 5

Tensors = Sequence[Tensor | None]


def define_operator(
    schema: str,
    run: Any,
    fake: Any,
    vmap: Any = None,
    *tags: torch.Tag,
    library: torch.library.Library = LIBRARY,
) -> str:
    """Defines an operator that has no derivative, and returns its name, with any overload's."""
    library.define(schema, tags=(*TAGS, *tags))
    name = schema.partition("(")[0]
    library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"{library.ns}::{name}", fake, lib=library)
    if vmap is not None:
        torch.library.register_vmap(f"{library.ns}::{name}", vmap, lib=library)
    return name


class Primitive:
    """A differentiable operation on a plan, some tensors and some options, the first being `dim`.

    A subclass gives the schema's parts and five methods. `backward` and `jvp` are written with
    kernels and torch operations, so they can be differentiated in turn. Every tensor has the
    same batch axes before `dim`, which is what lets one vmap rule serve all kernels.
    """

    name: ClassVar[str]
    tensors: ClassVar[str]
    options: ClassVar[str]
    returns: ClassVar[str] = "Tensor"
    has_plan: ClassVar[bool] = True

    def run(self, plan: Any, *args: Any, **kwargs: Any) -> Any:
        """Computes the result from a built plan, or in a sum or a gather from a raw one."""
        raise NotImplementedError

    def fake(self, plan: Any, *args: Any, **kwargs: Any) -> Any:
        """An empty tensor like the result."""
        raise NotImplementedError

    def save(self, tensors: Any, options: Any, needs: Any, result: Any) -> Tensors:
        """The inputs and results that the derivatives for the tensors in `needs` take."""
        return ()

    def backward(self, plan: Any, saved: Any, options: Any, needs: Any, *grads: Any) -> Tensors:
        """The gradient of each tensor. At least one of `grads` is not None."""
        raise NotImplementedError

    def jvp(self, plan: Any, saved: Any, options: Any, *tangents: Any) -> Any:
        """The tangent of the result. At least one of `tangents` is not None."""
        raise NotImplementedError

    def __init__(self) -> None:
        self.names = [each.split()[1] for each in self.tensors.split(",")]
        self.count = len(self.names)
        head = f"{_PLAN_SCHEMA}, " if self.has_plan else ""
        LIBRARY.define(
            f"{self.name}({head}{self.tensors}, {self.options}) -> {self.returns}",
            tags=TAGS,
        )
        self.operator = getattr(torch.ops.gnnreduce, self.name).default
        LIBRARY.impl(self.name, self._operator_run, "CompositeExplicitAutograd")
        LIBRARY.impl(self.name, self._operator_autograd, "Autograd")
        LIBRARY.impl(self.name, self._operator_transformed, "FuncTorchDynamicLayerFrontMode")
        torch.library.register_fake(self.operator, self._operator_fake, lib=LIBRARY)

    def __call__(self, plan: Plan | None, *args: Any) -> Any:
        kind = kind_of_call(args[: self.count])
        if kind != PLAIN and plan is not None and plan.is_raw:
            plan = plan.built()  # A gradient needs a copy of the ids, which the caller may change.
        if kind == WATCHED or not (plan is None or plan.is_built or plan.is_raw):
            return call_operator(self.name, *_flatten(plan), *args)
        if plan is not None and plan.is_built and plan.memo.streams is not None:
            plan.take()
        if kind == PLAIN:
            return self.run(plan, *args)
        return _apply_eagerly(self, plan, True, *args)

    def split(self, args: Sequence[Any]) -> tuple[Plan | None, tuple[Any, ...]]:
        """An operator's arguments as an unbuilt plan and the rest."""
        if not self.has_plan:
            return None, tuple(args)
        return unbuilt_plan(*args[:_PLAN_LENGTH]), tuple(args[_PLAN_LENGTH:])

    def _operator_run(self, *args: Any) -> Any:
        plan, rest = self.split(args)
        for name, tensor in zip(self.names, rest, strict=False):
            check_memory(name, tensor)
        if plan is not None:
            plan = build_plan(plan, next(t for t in rest if t is not None))
        return self.run(plan, *rest)

    def _operator_fake(self, *args: Any) -> Any:
        plan, rest = self.split(args)
        return self.fake(plan, *rest)

    def _operator_autograd(self, *args: Any) -> Any:
        plan, rest = self.split(args)
        if is_differentiated(*rest[: self.count]):
            return _Differentiated.apply(self, plan, False, *rest)
        with below_autograd():
            return self.operator(*args)

    def _operator_transformed(self, *args: Any) -> Any:
        return _Transformed.apply(self, *args)


def _flatten(plan: Plan | None) -> tuple[Any, ...]:
    if plan is None:
        return ()
    source = None if plan.source is None else plan.source.tensor
    return plan.target.tensor, source, plan.num_targets, plan.num_sources, plan.target.role


def unbuilt_plan(
    target: Tensor, source: Tensor | None, num_targets: int, num_sources: int, role: str
) -> Plan:
    if source is None:
        return Plan(Side(target, num_targets, num_sources, role))
    edges = source.shape[0]
    return Plan(Side(target, num_targets, edges, role), Side(source, num_sources, edges, role))


def build_plan(plan: Plan, like: Tensor) -> Plan:
    """The built form of a plan that came through an operator, whose tensors are now real."""
    if plan.source is None:
        return Plan(_build(plan.target, like)).take()
    if plan.target.role in POINTER_ROLES:
        raise BadValueError("a plan with sources takes ids, not pointers")
    return Plan(_build(plan.target, like), _build(plan.source, like)).take()


def _build(side: Side, like: Tensor) -> BuiltSide:
    check_index(side.role, side.tensor, like)
    length = side.size + 1 if side.role in POINTER_ROLES else side.edges
    if side.tensor.shape != (length,) or min(side.size, side.edges) < 0:
        raise BadValueError(f"{side.role} has shape {tuple(side.tensor.shape)}; expected {length}")
    tensor, size, edges, role = side.tensor, side.size, side.edges, side.role
    return (
        side_that_owns(tensor, size, edges, role)
        or find_sides(tensor, (size,), edges, role, False)[0]
    )


def _remember(
    ctx: Any, kernel: Primitive, plan: Plan | None, args: Sequence[Any], result: Any, forward: bool
) -> None:
    ctx.kernel, ctx.options = kernel, args[kernel.count :]
    needs = (True,) * kernel.count if forward else ctx.needs_input_grad[3:]
    saved = kernel.save(args[: kernel.count], ctx.options, needs, result)
    if plan is None or plan.is_built:
        ctx.plan, ctx.sizes = plan, None
    else:
        # The caller's own index tensors: autograd must see them, and any later write to them.
        flat = _flatten(plan)
        saved, ctx.sizes = (*saved, *flat[:2]), flat[2:]
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*saved)
    if forward:
        ctx.save_for_forward(*saved)


def _recall(ctx: Any) -> tuple[Plan | None, Tensors]:
    saved = ctx.saved_tensors
    if ctx.sizes is None:
        return ctx.plan, saved
    return unbuilt_plan(saved[-2], saved[-1], *ctx.sizes), saved[:-2]


def _backward(ctx: Any, first: int, grads: Tensors) -> tuple[Tensor | None, ...]:
    """The gradients for a Function whose kernel's tensors start at argument `first`."""
    kernel = ctx.kernel
    inputs: Tensors = (None,) * kernel.count
    if any(grad is not None for grad in grads):
        needs = ctx.needs_input_grad[first : first + kernel.count]
        plan, saved = _recall(ctx)
        for tensor in *saved, *grads:
            check_memory("a gradient, or a tensor that was saved for one,", tensor)
        inputs = kernel.backward(plan, saved, ctx.options, needs, *grads)
    return *(None,) * first, *inputs, *(None,) * len(ctx.options)


def _as_tuple(result: Any) -> Any:
    return tuple(result) if isinstance(result, list) else result


class _Differentiated(Function):
    @staticmethod
    def forward(ctx: Any, kernel: Primitive, plan: Plan | None, eager: bool, *args: Any) -> Any:
        if eager:
            result = kernel.run(plan, *args)
        else:
            with below_autograd():
                result = kernel.operator(*_flatten(plan), *args)
        _remember(ctx, kernel, plan, args, result, forward_mode_level() >= 0)
        return tuple(result) if type(result) is list else result

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return _backward(ctx, 3, grads)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        return ctx.kernel.jvp(*_recall(ctx), ctx.options, *tangents[3 : 3 + ctx.kernel.count])


_apply_eagerly = eager_apply(_Differentiated)


def is_primitive_node(node: Any) -> bool:
    """Whether a Python Function's autograd node is that of one of our operators."""
    return isinstance(getattr(node, "kernel", None), Primitive)


class _Transformed(Function):
    @staticmethod
    def forward(kernel: Primitive, *args: Any) -> Any:
        return _as_tuple(kernel.operator(*args))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        kernel = inputs[0]
        plan, rest = kernel.split(inputs[1:])
        ctx.first = len(inputs) - len(rest)
        _remember(ctx, kernel, plan, rest, output, True)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return _backward(ctx, ctx.first, grads)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        # torch turns forward gradients off in here, which would hide this work from an outer
        # `jvp`. With them on, only this level's own tangents must be taken off what was saved.
        plan, saved = _recall(ctx)
        with forward_gradients(True):
            primals = [
                forward_ad.unpack_dual(t).primal if t is not None and t.is_floating_point() else t
                for t in saved
            ]
            own = tangents[ctx.first : ctx.first + ctx.kernel.count]
            return ctx.kernel.jvp(plan, primals, ctx.options, *own)

    @staticmethod
    def vmap(info: Any, in_dims: Any, kernel: Primitive, *args: Any) -> Any:
        dims, first = in_dims[1:], _PLAN_LENGTH if kernel.has_plan else 0
        if any(dim is not None for dim in dims[:first]):
            # Each example has its own graph, and so its own plan.
            results = [
                kernel.operator(
                    *(a if d is None else a.select(d, i) for a, d in zip(args, dims, strict=True))
                )
                for i in range(info.batch_size)
            ]
            if isinstance(results[0], Tensor):
                return torch.stack(results), 0
            return tuple(torch.stack(parts) for parts in zip(*results, strict=True)), 0
        batched = list(args)
        for i in range(first, first + kernel.count):
            if dims[i] is not None:
                batched[i] = args[i].movedim(dims[i], 0)
            elif args[i] is not None:
                batched[i] = args[i].expand(info.batch_size, *args[i].shape)
        batched[first + kernel.count] += 1
        return _as_tuple(kernel.operator(*batched)), 0
