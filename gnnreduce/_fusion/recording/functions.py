"""What the recorder must know of a torch function before it sees that function's operators."""

from collections.abc import Sequence
from functools import lru_cache
from inspect import getattr_static
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

# Each kind of function, and what such a function does.
RECORDED = 0  # is left to its operators
QUERY = 1  # asks only for a shape, a dtype or the like
SCRIPT = 2  # is a scripted method
WRITES = 3  # writes to its first argument
READS_MEMORY = 4  # needs a tensor that has memory
WATCHES = 5  # asks for a tensor's own gradient
NEEDS_PLAIN = READS_MEMORY, WATCHES

_SCRIPTED = torch.ScriptMethod, torch.ScriptFunction


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_QUERIES = _names(
    """size dim ndimension numel nelement __len__ stride storage_offset is_contiguous element_size
    is_floating_point is_complex is_inference is_neg is_conj get_device __hash__
    shape ndim dtype device layout requires_grad is_leaf nbytes itemsize retains_grad
    is_cpu is_cuda is_mps is_meta is_sparse is_sparse_csr is_nested is_quantized"""
)
_WATCHERS = _names("register_hook retain_grad grad_fn output_nr grad backward _backward_hooks")
_MEMORY_READERS = _names(
    """numpy tolist data_ptr const_data_ptr untyped_storage storage _typed_storage __array__
    __dlpack__ __dlpack_device__ __cuda_array_interface__ __reduce_ex__ __deepcopy__ __repr__
    __format__ __setitem__ __set__ share_memory_ is_shared pin_memory record_stream apply_ map_
    map2_ set_ resize_ resize_as_ as_strided as_strided_ requires_grad_ detach_ _base is_set_to
    as_subclass"""
)
_AUGMENTED = _names(
    """__iadd__ __isub__ __imul__ __idiv__ __itruediv__ __ifloordiv__ __imod__ __ipow__ __iand__
    __ior__ __ixor__ __ilshift__ __irshift__"""
)


def name_of(func: Any) -> str:
    """A property's getter has the name of the property."""
    name = getattr(func, "__name__", "")
    if name != "__get__":
        return name.partition(".")[0]
    owner = func.__self__
    return getattr(getattr(owner, "fget", owner), "__name__", name)


def kind_of(func: Any) -> int:
    return SCRIPT if type(func) in _SCRIPTED else _kind_of(func)


@lru_cache(maxsize=4096)
def _kind_of(func: Any) -> int:
    name = name_of(func)
    if name in _QUERIES:
        return QUERY
    if name in _WATCHERS:
        return WATCHES
    if name in _MEMORY_READERS or name.startswith("_foreach"):
        return READS_MEMORY
    is_in_place = name in _AUGMENTED or (name.endswith("_") and not name.endswith("__"))
    return WRITES if is_in_place else RECORDED


def why_plain(func: Any) -> str:
    name = name_of(func).strip("_")
    if kind_of(func) == WATCHES:
        return f"{name} needs the gradient of an edge value"
    return f"{name} needs a plain tensor"


def spellings(names: str) -> list[Any]:
    homes = torch, Tensor, functional
    return [getattr(home, name) for home in homes for name in names.split() if hasattr(home, name)]


# Each reduction in place, and the same with a new result.
_PURE_REDUCTIONS: dict[Any, Any] = {
    getattr(Tensor, f"{name}_"): getattr(Tensor, name)
    for name in ("index_add", "index_reduce", "scatter_add", "scatter_reduce", "index_put")
}
# Recording starts at these three kinds of function, although their arguments are real.
REDUCTIONS = frozenset(
    each for pair in _PURE_REDUCTIONS.items() for each in (*pair, getattr(torch, pair[1].__name__))
)
GATHERS = frozenset(
    (
        *spellings("index_select gather take_along_dim repeat_interleave __getitem__ embedding"),
        torch.ops.gnnreduce.gather.default,
    )
)
ROW_WISE = frozenset(
    spellings(
        """linear matmul __matmul__ mm add sub mul div pow __pow__ __rsub__ __rdiv__ __rtruediv__
        neg abs square sqrt rsqrt exp log log1p sin cos tanh sigmoid relu leaky_relu elu celu selu
        gelu silu mish softplus prelu clamp layer_norm rms_norm normalize cat"""
    )
)
SET_DATA = getattr_static(Tensor, "data").__set__
DIFFERENTIATING = frozenset((torch.autograd.grad, torch.autograd.backward, Tensor.backward))


def pure_reduction(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """For a reduction in place that autograd follows as usual, the same with a new result."""
    target = args[0]
    if func is Tensor.index_put_ and not (args[3] if len(args) > 3 else kwargs.get("accumulate")):
        return None
    # A new result takes a pass over the whole target, which a few rows do not repay.
    given = (each.numel() for each in (*args[1:], *kwargs.values()) if isinstance(each, Tensor))
    if target.is_cpu and target.numel() > 2 * max(given, default=0):
        return None
    is_usual = not target.requires_grad or (torch.is_grad_enabled() and not target.is_leaf)
    return _PURE_REDUCTIONS.get(func) if is_usual else None
