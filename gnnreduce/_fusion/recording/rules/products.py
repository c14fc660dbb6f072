"""The rules for matrix products: by a weight, or of small matrices that each edge has."""

from typing import Any

from torch import Tensor

from gnnreduce._core import LARGEST_WEIGHT
from gnnreduce._fusion.engines.execution import has_few_nodes
from gnnreduce._fusion.engines.gpu.passes import LARGEST_WEIGHT_IN_KERNEL
from gnnreduce._fusion.graph.operations import ROUNDINGS
from gnnreduce._fusion.graph.values import BOUNDARIES, Value, in_order
from gnnreduce._fusion.recording import limits
from gnnreduce._fusion.recording.inputs import Inputs
from gnnreduce._fusion.recording.rows import Recorded, require
from gnnreduce._fusion.recording.rules.operands import aligned, elementwise
from gnnreduce._fusion.recording.rules.registry import rule
from gnnreduce._fusion.recording.rules.rowwise import within_rows
from gnnreduce._fusion.recording.rules.shapes import concatenated, narrowed, swapped

# A product of two matrices of each edge is held whole before it is summed. That is quick only
# where one of its three sizes is as small as a spherical tensor of degree 4.
_LONGEST_SHORT_SIDE = 9
_MOST_HEADS = 16


def _reshaped(x: Any, *shape: int) -> Any:
    return x.reshaped(shape) if type(x) is Recorded else x.reshape(shape)


def _linear(inputs: Inputs, x: Any, weight: Tensor, bias: Any = None) -> Recorded:
    """`x @ weight + bias`, for a real matrix `weight`."""
    depth, columns = weight.shape
    require(weight.numel() <= LARGEST_WEIGHT, "a weight this large is faster in torch's BLAS")
    require(type(x) is Recorded, "its weight is an edge value")
    last = len(x.shape) - 1
    groups = x.groups(last) if depth > 1 else x.value.width
    if weight.numel() > LARGEST_WEIGHT_IN_KERNEL and not limits.has_cpu_engine(inputs.device):
        on_edges = _width_on_edges(x.value) // groups * columns
        require(on_edges <= LARGEST_WEIGHT_IN_KERNEL, "a weight this large is faster in cuBLAS")
    inputs.check(weight)
    matrix = weight.to(inputs.computed_in(x.dtype), copy=True)  # The engine takes any strides.
    numbers = groups, False, x.dtype if x.dtype in ROUNDINGS else None
    value = Value("linear", groups * columns, (x.value,), numbers, matrix)
    out = Recorded(value, (*x.shape[:last], columns), x.dtype, x.before, x.edges)
    if bias is None:
        return out
    (_, start), like = aligned(inputs, (out, bias), x.dtype)
    require(like.shape == out.shape, "these shapes are not supported")
    return out.with_value(value.with_args((x.value, start)))


def _width_on_edges(value: Value) -> int:
    """How much of a linear layer's input stays on the edges, when the rest moves to the nodes."""
    width = 0
    while value.op == "alias":
        value = value.args[0]
    for part in value.args if value.op == "cat" else (value,):
        ends = {each for each in in_order([part]) if each.op in BOUNDARIES}
        leaves = (each for each in in_order([part], ends) if each in ends or not each.args)
        sides = {each.side for each in leaves if each.rows}
        if len(sides) != 1 or None in sides or not has_few_nodes(*sides):
            width += part.width
    return width


def _check_factors(inputs: Inputs, dims: int, a: Any, b: Any, bias: Any) -> None:
    fits = len(a.shape) == len(b.shape) == dims and (*a.shape[:-2], a.shape[-1]) == b.shape[:-1]
    require(fits and all(a.shape) and all(b.shape), "these shapes are not supported")
    dtypes = {each.dtype for each in (a, b, bias) if each is not None}
    require(len(dtypes) == 1 and dtypes <= inputs.floats(), f"{a.dtype} is not supported")


def _product(inputs: Inputs, a: Any, b: Any, bias: Any = None) -> Recorded:
    """Of batch × m × k and batch × k × n, of which one may be real."""
    _check_factors(inputs, 3, a, b, bias)
    (batch, m, depth), n = a.shape, b.shape[2]
    if type(b) is not Recorded and (batch == 1 or (b.stride(0) == 0 and not b.requires_grad)):
        return _linear(inputs, a, b[0], bias)
    if type(a) is not Recorded and batch == 1:
        out = swapped(inputs, _linear(inputs, swapped(inputs, b, 1, 2), a[0].t()), 1, 2)
    elif type(a) is Recorded and type(b) is not Recorded and 0 not in a.edge_dims():
        require(batch <= _MOST_HEADS, f"it has more than {_MOST_HEADS} weights")
        heads = [_linear(inputs, narrowed(a, 0, at, 1), b[at]) for at in range(batch)]
        out = concatenated(heads, 0)
    else:
        is_per_edge = all(each.edge_dims() == range(1) for each in (a, b) if type(each) is Recorded)
        require(is_per_edge and batch > 1, "it combines the rows of different edges")
        require(min(m, depth, n) <= _LONGEST_SHORT_SIDE, "each edge's matrices are too large")
        factors = _reshaped(a, batch, m, depth, 1), _reshaped(b, batch, 1, depth, n)
        terms = elementwise(inputs, lambda x, y: x * y, *factors)
        require(terms.value.width <= limits.widest_row(inputs.device), "its rows are too wide")
        out = within_rows(terms, [2]).reshaped((batch, m, n))
    return out if bias is None else elementwise(inputs, lambda x, y: x + y, out, bias)


rule("bmm")(lambda inputs, a, b: _product(inputs, a, b))


@rule("addmm")
def _addmm(inputs: Inputs, bias: Any, a: Any, b: Any, beta: Any = 1, alpha: Any = 1) -> Recorded:
    require(beta == alpha == 1, "its alpha or beta is not 1")
    _check_factors(inputs, 2, a, b, bias)
    if type(b) is not Recorded:
        return _linear(inputs, a, b, bias)
    out = _product(inputs, _reshaped(a, 1, *a.shape), _reshaped(b, 1, *b.shape), bias)
    return out.reshaped(out.shape[1:])


rule("mm")(lambda inputs, a, b: _addmm(inputs, None, a, b))


@rule("mv")
def _mv(inputs: Inputs, a: Any, vector: Any) -> Recorded:
    require(len(vector.shape) == 1, "these shapes are not supported")
    return _addmm(inputs, None, a, _reshaped(vector, *vector.shape, 1)).reshaped(a.shape[:1])
