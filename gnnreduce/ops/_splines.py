"""The two operators of SplineConv (Fey et al., 2018), in pyg-lib's form."""

import torch
from torch import Tensor

from gnnreduce._base.checks import check_floating, check_index, check_tensor, integer
from gnnreduce._base.errors import BadValueError
from gnnreduce._base.tensors import accumulator, common_dtype
from gnnreduce._core.primitives.splines import weighted
from gnnreduce.ops._script import scriptable

# The pieces of the uniform B-spline of each degree, as polynomials from the constant term up.
_PIECES = {
    1: ((1, -1), (0, 1)),
    2: ((1 / 2, -1, 1 / 2), (1 / 2, 1, -1), (0, 0, 1 / 2)),
    3: (
        (1 / 6, -1 / 2, 1 / 2, -1 / 6),
        (2 / 3, 0, -1, 1 / 2),
        (1 / 6, 1 / 2, 1 / 2, -1 / 2),
        (0, 0, 0, 1 / 6),
    ),
}


@scriptable(
    "spline_basis(Tensor pseudo, Tensor kernel_size, Tensor is_open_spline, int degree=1)"
    " -> (Tensor, Tensor)"
)
def spline_basis(
    pseudo: Tensor, kernel_size: Tensor, is_open_spline: Tensor, degree: int = 1
) -> tuple[Tensor, Tensor]:
    """For coordinates in [0, 1], the (degree + 1)^dims basis functions that are not zero there,
    and their numbers in the kernel. In both, the first dim counts fastest."""
    check_tensor("pseudo", pseudo)
    check_floating("pseudo", pseudo)
    check_index("kernel_size", kernel_size, pseudo)
    check_tensor("is_open_spline", is_open_spline, pseudo)
    if pseudo.dim() != 2 or not kernel_size.shape == is_open_spline.shape == pseudo.shape[1:]:
        raise BadValueError(
            f"pseudo, kernel_size and is_open_spline have shapes {tuple(pseudo.shape)}, "
            f"{tuple(kernel_size.shape)} and {tuple(is_open_spline.shape)}; expected "
            "(edges, dims), (dims,) and (dims,)"
        )
    if integer("degree", degree) not in _PIECES:
        raise BadValueError(f"degree is {degree}; expected 1, 2 or 3")
    # With the edges last, every operation runs along them.
    sizes = kernel_size.long()[:, None]
    spans = sizes - degree * is_open_spline.long()[:, None]
    places = pseudo.T.to(accumulator(pseudo.dtype)).contiguous() * spans
    knots = places.detach().floor()
    offset, terms = (places - knots)[:, None], places.new_tensor(_PIECES[degree]).T[..., None]
    pieces = terms[degree]
    for power in reversed(range(degree)):
        pieces = pieces * offset + terms[power]
    steps = torch.arange(degree + 1, device=pseudo.device)[:, None]
    numbers = (knots.long()[:, None] + steps) % sizes[:, None]
    basis, index = pieces[-1], numbers[-1]
    for dim in reversed(range(pseudo.shape[1] - 1)):
        basis = (basis[:, None] * pieces[dim]).flatten(0, 1)
        index = (index[:, None] * sizes[dim] + numbers[dim]).flatten(0, 1)
    return basis.T.to(pseudo.dtype).contiguous(), index.T.contiguous()


@scriptable(
    "spline_weighting(Tensor x, Tensor weight, Tensor basis, Tensor weight_index) -> Tensor"
)
def spline_weighting(x: Tensor, weight: Tensor, basis: Tensor, weight_index: Tensor) -> Tensor:
    """For each edge e, the sum over s of `basis[e, s] * x[e] @ weight[weight_index[e, s]]`."""
    for name, values in ("x", x), ("weight", weight), ("basis", basis):
        check_tensor(name, values, x)
        check_floating(name, values)
    check_index("weight_index", weight_index, x)
    if (x.dim(), weight.dim(), basis.dim()) != (2, 3, 2) or not (
        x.shape == (basis.shape[0], weight.shape[1]) and basis.shape == weight_index.shape
    ):
        shapes = ", ".join(str(tuple(t.shape)) for t in (x, weight, basis, weight_index))
        raise BadValueError(
            f"x, weight, basis and weight_index have shapes {shapes}; expected (edges, in), "
            "(kernels, in, out), (edges, terms) and (edges, terms)"
        )
    dtype = common_dtype(x, weight, basis)
    x, weight, basis = (values.to(accumulator(dtype)) for values in (x, weight, basis))
    return weighted(x, weight, basis, weight_index).to(dtype)
