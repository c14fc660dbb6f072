"""The one file that touches torch's private names, and so the one to read when torch changes."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial, wraps
from importlib import import_module
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn
from torch._C import _functorch
from torch._subclasses.functional_tensor import FunctionalTensorMode as FunctionalTensorMode
from torch.autograd import Function, forward_ad
from torch.jit import _builtins
from torch.nn.modules import module as _every_module
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten as tree_flatten
from torch.utils._pytree import tree_leaves as tree_leaves
from torch.utils._pytree import tree_map as tree_map
from torch.utils._pytree import tree_unflatten as tree_unflatten

Method = TypeVar("Method", bound=Callable[..., Any])
_frames: Any = torch._C._dynamo.eval_frame
_has_broken_a_graph = False

# What is watching a call.
is_tracing = torch._C._is_tracing
are_transforms_active = torch._C._are_functorch_transforms_active
count_dispatch_modes = torch._C._len_torch_dispatch_stack
count_function_modes = torch._C._len_torch_function_stack
saved_tensor_hooks = partial(torch._C._autograd._top_saved_tensors_default_hooks, True)
forward_mode_level = partial(getattr, forward_ad, "_current_level")  # -1 outside forward mode


def is_functionalizing() -> bool:
    levels = _functorch.get_interpreter_stack() or ()
    return any(level.key() == _functorch.TransformType.Functionalize for level in levels)


def is_script_compiling() -> bool:
    """Whether this is inside `torch.jit.script`."""
    return not torch.jit._script._TOPLEVEL  # type: ignore[attr-defined]


# Autograd and the compilers.
below_autograd = torch._C._AutoDispatchBelowAutograd
forward_gradients = forward_ad._set_fwd_grad_enabled
assume = torch._check
assert_later = torch._assert_async
script_as_operator = _builtins._register_builtin
script_overload = torch.jit._overload


def eager_apply(function: type[Function]) -> Callable[..., Any]:
    """`function.apply` without its steps for `torch.func`, which take as long as a small kernel."""
    return vars(torch._C._FunctionBase)["apply"].__get__(None, function)


def constant_in_dynamo(function: Callable[[], bool]) -> Callable[[], bool]:
    """As `torch.compiler.assume_constant_result`, which would load Dynamo."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


@constant_in_dynamo
def may_leave_inductors_graph() -> bool:
    """Whether Dynamo is tracing for Inductor, at a place where a graph break is allowed."""
    from torch._dynamo.symbolic_convert import InstructionTranslator
    from torch._dynamo.utils import _get_error_on_graph_break

    tracer = InstructionTranslator.current_tx()
    return (
        getattr(tracer.output.compiler_fn, "_compiler_name", None) == "inductor"
        and not (tracer.one_graph or tracer.export or _get_error_on_graph_break())
        and tracer.output.current_tracer is tracer.output.root_tracer
        and not are_transforms_active()
    )


def break_graph() -> None:
    _note_a_break()
    torch._dynamo.graph_break("gnnreduce fuses this call")


@constant_in_dynamo
def _note_a_break() -> bool:
    global _has_broken_a_graph
    _has_broken_a_graph = True
    return True


def never_traced(function: Method) -> Method:
    """Dynamo starts no graph at this function or within it. It would at a `backward` that compiled
    code calls, as for forces."""
    return _skipped(function, _frames._FrameAction.SKIP)


def _skipped(function: Method, within: Any) -> Method:
    strategy = _frames._FrameExecStrategy(_frames._FrameAction.SKIP, within)
    _frames.set_code_exec_strategy(function.__code__, strategy)
    return function


@never_traced
def _eagerly(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def inlined_or_eager(function: Method) -> Method:
    """Once `break_graph` has been used, Dynamo starts no graph at this function or within it,
    unless it was asked for one whole graph.

    Every class shares the function, and would soon use up its share of compilations.
    """

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling() and _has_broken_a_graph:
            converter = getattr(
                _frames.get_eval_frame_callback(), "_torchdynamo_orig_backend", None
            )
            if type(converter).__name__ == "ConvertFrame":  # `fullgraph` has another.
                return _eagerly(function, *args, **kwargs)
        return function(*args, **kwargs)

    return cast(Method, _skipped(call, _frames._FrameAction.DEFAULT))


def is_dynamo_watching() -> bool:
    """Whether Dynamo would compile the next Python function that is called."""
    return _frames.get_eval_frame_callback() not in (None, False)


def skip_frame(reason: str) -> Exception:
    """What a backend raises to have the function that Dynamo traced run uncompiled."""
    from torch._dynamo.exc import SkipFrame

    return SkipFrame(reason)


def guard_on_hooks() -> None:
    """From a backend: has Dynamo trace again when a module gets its first hook."""
    from torch._dynamo.guards import GuardBuilder, install_guard

    for guard in list(torch._guards.TracingContext.get().guards_context.dynamo_guards):
        if guard.create_fn is GuardBuilder.EMPTY_NN_MODULE_HOOKS_DICT:
            install_guard(guard.originating_source.make_guard(GuardBuilder.SEQUENCE_LENGTH))


# The recorder.
without_function_overrides = torch._C.DisableTorchFunction
without_dispatch_overrides = torch._C._DisableTorchDispatch
is_forward_grad_enabled = torch._C._is_fwd_grad_enabled  # False inside a Function's `forward`
push_function_mode = torch._C._push_on_torch_function_stack
pop_function_mode = torch._C._pop_torch_function_stack
function_mode_at = torch._C._get_function_stack_at
with_dispatch_keys = torch._C._ForceDispatchKeyGuard
below_views_and_autograd = torch._C._AutoDispatchBelowADInplaceOrView
forbid_data_pointer = torch._C._set_throw_on_mutable_data_ptr
_Key = torch._C.DispatchKey
_AUTOCAST_KEYS = torch._C.DispatchKeySet(_Key.AutocastCPU).add(_Key.AutocastCUDA)


class UntracedDispatchMode(TorchDispatchMode):
    """A dispatch mode that does not load Dynamo, which takes seconds."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def dispatch_keys_without_autocast() -> tuple[Any, Any]:
    """This thread's state, for `with_dispatch_keys`."""
    excluded = torch._C._dispatch_tls_local_exclude_set() | _AUTOCAST_KEYS
    return torch._C._dispatch_tls_local_include_set(), excluded


def schema_of(operator: Any) -> Any:
    return operator._schema


def overload_of(operator: Any) -> str:
    return operator._overloadname


def composite_kernel(operator: Any) -> Callable[..., Any] | None:
    """What runs an operator that is nothing but other operators. It is eager torch's own, and not
    one of the decompositions that the compilers register."""
    has_kernel = partial(torch._C._dispatch_has_kernel_for_dispatch_key, operator.name())
    if not torch._C._dispatch_has_kernel(operator.name()):
        return None
    if has_kernel(_Key.CPU) or has_kernel(_Key.CUDA):  # It then has a derivative of its own too.
        return None
    key = _Key.CompositeImplicitAutograd
    return partial(operator._op_dk, key) if has_kernel(key) else None


@contextmanager
def only_saved_tensor_hooks(hooks: Any) -> Iterator[None]:
    """Puts one pair of hooks, or none, in the place of all those that are open."""
    push = torch._C._autograd._push_saved_tensors_default_hooks
    pop, hidden = torch._C._autograd._pop_saved_tensors_default_hooks, []
    refusal = torch._C._autograd._saved_tensors_hooks_get_disabled_error_message()  # torch.func's
    torch._C._autograd._saved_tensors_hooks_enable()
    while (top := saved_tensor_hooks()) is not None:
        hidden.append(top)
        pop()
    if hooks is not None:
        push(*hooks)
    try:
        yield
    finally:
        if hooks is not None:
            pop()
        for pair in reversed(hidden):
            push(*pair)
        if refusal is not None:
            torch._C._autograd._saved_tensors_hooks_disable(refusal)


@contextmanager
def without_transforms() -> Iterator[None]:
    """Steps out of any `torch.func` transforms that are running."""
    functorch = torch._C._functorch
    hidden = [functorch.pop_dynamic_layer_stack() for _ in functorch.get_interpreter_stack() or ()]
    try:
        yield
    finally:
        for layer in reversed(hidden):
            functorch.push_dynamic_layer_stack(layer)


@cache
def before_compiled_code(action: Callable[[], None]) -> None:
    """From now on, `action` runs as a compiled function is entered. It loads Dynamo."""
    frames: Any = import_module("torch._dynamo.eval_frame")
    set_callback = frames._maybe_set_eval_frame

    def set_after_action(callback: Any) -> Any:
        if callback is not None:
            action()
        return set_callback(callback)

    frames._maybe_set_eval_frame = never_traced(set_after_action)


def is_dynamo_loaded() -> bool:
    return "torch._dynamo.eval_frame" in sys.modules


@cache
def intercept_functions(around: Callable[..., Any]) -> None:
    """From now on, `SomeFunction.apply(*args)` is `around(apply, *args)`.

    torch tells no mode and no subclass of such a call.
    """
    base: Any = torch.autograd.function._SingleLevelFunction
    base.apply = classmethod(
        never_traced(lambda cls, *args, **kwargs: around(eager_apply(cls), *args, **kwargs))
    )


def swap_contents(first: Tensor, second: Tensor) -> bool:
    """Each Python object takes the other's class and tensor. Whatever holds a tensor in C++, as
    autograd does, keeps that tensor; `torch.utils.swap_tensors` refuses such a case.

    It fails where C++ has a weak reference to either, as a profiler that records shapes has.
    """
    try:
        torch._C._swap_tensor_impl(first, second)
    except RuntimeError:
        return False
    first.__class__, second.__class__ = type(second), type(first)
    return True


def python_references(tensor: Tensor) -> int:
    """`sys.getrefcount`, less the one reference that stands for all holders in C++."""
    return sys.getrefcount(tensor) - is_held_in_cpp(tensor)


def is_sole_owner(tensor: Tensor) -> bool:
    """Whether no view, NumPy array or other process can reach a tensor's memory."""
    storage = tensor.untyped_storage()
    return storage.resizable() and torch._C._storage_Use_Count(storage._cdata) == 2


def saves_result(node: Any) -> bool:
    return hasattr(type(node), "_saved_result")


def is_product(node: Any) -> bool:
    """Whether the autograd node is that of a scatter which multiplies."""
    return getattr(node, "_saved_reduce", None) == "prod"


def is_gradient_watched(tensor: Tensor) -> bool:
    return tensor.retains_grad or bool(tensor._backward_hooks)


def is_held_in_cpp(tensor: Tensor) -> bool:
    return bool(tensor._use_count() > 1)  # type: ignore[attr-defined]


untracked_view = torch.ops.aten._unsafe_view
lazy_copy = torch._lazy_clone  # It shares the memory until either tensor is written to.


def is_lazy_copy(tensor: Tensor) -> bool:
    return type(tensor) is Tensor and torch._C._has_storage(tensor) and _is_cow(tensor)


def address_to_read(tensor: Tensor) -> int:
    """`data_ptr()`, which does not make a lazy copy real."""
    return _data_address(tensor) + tensor.storage_offset() * tensor.element_size()


_is_cow, _data_address = torch._C._is_cow_tensor, torch._C._data_address  # type: ignore[attr-defined]


# Tensors.
is_legacy_batched = _functorch.is_legacy_batchedtensor
wrapper_tensor: Any = Tensor._make_wrapper_subclass  # It has a shape, and no memory.
without_subclasses = torch._C.DisableTorchFunctionSubclass


def is_ordinary(value: Any) -> bool:
    """Whether this is a dense tensor of torch's own class, whose storage is to hold its values."""
    return (
        type(value) in (Tensor, nn.Parameter)
        and value.layout == torch.strided
        and torch._C._has_storage(value)
        and not (value.is_nested or value.is_quantized or value.is_meta or value.is_neg())
        and not (value._is_zerotensor() or torch._is_functional_tensor(value))
    )


def version_of(tensor: Tensor) -> int:
    return tensor._version


def owner_of(tensor: Tensor) -> Tensor:
    """The tensor that this one is a view of, or else itself."""
    base = tensor._base
    return tensor if base is None else base


def coo_entries(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The indices and the values, coalesced or not."""
    return matrix._indices(), matrix.values() if matrix.is_coalesced() else matrix._values()


def current_stream_handle(device_index: int) -> int:
    """Unlike `torch.cuda.current_stream`, this makes no object."""
    return torch._C._cuda_getCurrentRawStream(device_index)


# Modules.
AnyBatchNorm, AnyRunningNorm = nn.modules.batchnorm._BatchNorm, nn.modules.batchnorm._NormBase


def has_hooks(module: nn.Module) -> bool:
    """Whether `module` has hooks or a replaced `forward`, so that its call cannot be skipped."""
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or _every_module._global_forward_pre_hooks
        or _every_module._global_forward_hooks
        or _every_module._global_backward_hooks
        or _every_module._global_backward_pre_hooks
        or "forward" in module.__dict__
    )


def forward_hooks(module: nn.Module) -> dict[int, Any]:
    """Those before and after `forward`, by their handles' ids."""
    return {**module._forward_pre_hooks, **module._forward_hooks}


def remove_forward_hooks(module: nn.Module, hook: Any) -> None:
    """Wherever `hook` runs before or after `forward`."""
    for table in module._forward_pre_hooks, module._forward_hooks:
        for key in [key for key, each in table.items() if each is hook]:
            del table[key]
            module._forward_hooks_always_called.pop(key, None)


def tensor_tables(module: nn.Module) -> tuple[dict[str, Any], dict[str, Any]]:
    """The dicts that hold a module's own parameters and buffers."""
    return module._parameters, module._buffers


def forget_optimized_plans(module: Any) -> None:
    """A scripted module's next call starts from its graph as it was written."""
    for name in module._c._method_names():
        module._c._get_method(name)._debug_flush_compilation_cache()


def is_compiled_wrapper(module: nn.Module) -> bool:
    return "_orig_mod" in module._modules


def gradients_wanted(ctx: Any) -> tuple[bool, ...]:
    """For each tensor that a `Function` took, whether this backward pass uses its gradient.

    `needs_input_grad` also holds for the weights where `autograd.grad` asks only for forces.
    """

    def is_wanted(node: Any) -> bool:
        try:
            return node is not None and torch._C._will_engine_execute_node(node)
        except RuntimeError:  # It refuses a leaf that `autograd.grad` asks for.
            return True

    return tuple([is_wanted(node) for node, _ in ctx.next_functions])
