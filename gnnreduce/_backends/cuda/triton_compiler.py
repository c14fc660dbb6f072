"""Compiles a generated Triton kernel, which needs no GPU.

Our own driver calls launch it. Triton's launcher would need a C compiler on the user's machine.
"""

import hashlib
import linecache
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

from gnnreduce._backends.cuda.compiler import CudaError

# The first with tensor cores for float32 and bfloat16.
_OLDEST_ARCHITECTURE = 80
_TENSOR_MEMORY_COLUMNS = 512  # from compute capability 10.0
# A kernel with this many matrix products needs every register that a thread can have. Left to
# choose, ptxas may take minutes, and then give it 32 registers and spill three times as much.
_MANY_PRODUCTS, _MOST_REGISTERS = 12, 255
# Triton ends a kernel's parameters with pointers to scratch memory, which ours do not use.
SCRATCH_POINTERS = 0, 0


class TritonKernel(NamedTuple):
    """`source` defines the function `fused`. Each of its pointers must be aligned to 16 bytes."""

    source: str
    parameters: tuple[tuple[str, str], ...]  # each one's name and its type, such as "*fp32"
    warps: int


@cache
def has_triton_for(architecture: int) -> bool:
    return architecture >= _OLDEST_ARCHITECTURE and find_spec("triton") is not None


def names_defined_by(kernel: TritonKernel) -> dict[str, Any]:
    """Triton reads a function's text through `inspect`, which looks in `linecache` first."""
    name = f"gnnreduce_{hashlib.sha256(kernel.source.encode()).hexdigest()[:16]}"
    linecache.cache[name] = len(kernel.source), None, kernel.source.splitlines(True), name
    names: dict[str, Any] = {"__name__": name}
    exec(compile(kernel.source, name, "exec"), names)
    return names


def compiled(kernel: TritonKernel, architecture: int) -> Any:
    """Triton's `CompiledKernel`, from its own cache on disk if it has been compiled before."""
    import triton
    from triton.backends.compiler import GPUTarget

    aligned = {
        (at,): [["tt.divisibility", 16]]
        for at, (_, kind) in enumerate(kernel.parameters)
        if kind.startswith("*")
    }
    function = names_defined_by(kernel)["fused"]
    source = triton.compiler.ASTSource(function, dict(kernel.parameters), {}, aligned)
    # With contraction, `a * w - a * w` is a rounding error and not 0. Subnormal numbers are kept.
    options = {"enable_fp_fusion": False, "enable_reflect_ftz": False, "num_stages": 1}
    if kernel.source.count("tl.dot") >= _MANY_PRODUCTS:
        options["maxnreg"] = _MOST_REGISTERS
    target = GPUTarget("cuda", architecture, 32)
    built = triton.compile(source, target, {**options, "num_warps": kernel.warps})
    # Triton's own launcher looks at these. A kernel with too much tensor memory is only a trap.
    if (built.metadata.tmem_size or 0) > _TENSOR_MEMORY_COLUMNS:
        raise CudaError("the kernel needs more tensor memory than the GPU has")
    if built.metadata.global_scratch_size or built.metadata.profile_scratch_size:
        raise CudaError("the kernel needs scratch memory")
    return built
