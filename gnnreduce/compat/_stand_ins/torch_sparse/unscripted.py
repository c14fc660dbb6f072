"""The methods of `SparseTensor` that only Python calls. TorchScript ignores a base class."""

import textwrap
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnreduce._base.checks import check_choice
from gnnreduce._base.errors import BadIndexError, BadTypeError, BadValueError
from gnnreduce._sampling import metis
from gnnreduce.compat._stand_ins.torch_sparse import entries, patterns, samplers

# METIS takes whole weights, so others are scaled to this largest one.
_HEAVIEST = 2**20


class Unscripted:
    # Operators, and the methods that take either kind of operand.

    def add(self: Any, other: Any) -> Any:
        """Adds a column or a row vector to the stored entries, or else another matrix."""
        if isinstance(other, Unscripted):
            return self._holding(patterns.union(self.storage, vars(other)["storage"], "sum"))
        return self.add_nnz(self._along(other))

    def mul(self: Any, other: Any) -> Any:
        if isinstance(other, Unscripted):
            return self._holding(patterns.intersection(self.storage, vars(other)["storage"]))
        return self.mul_nnz(self._along(other))

    def matmul(self: Any, other: Any, reduce: str = "sum") -> Any:
        return (self.spspmm if isinstance(other, Unscripted) else self.spmm)(other, reduce)

    __radd__, __rmul__, __matmul__ = add, mul, matmul

    def __add__(self: Any, other: Any) -> Any:
        return self.add(other)

    def __mul__(self: Any, other: Any) -> Any:
        return self.mul(other)

    def __iadd__(self: Any, other: Any) -> Any:
        return self.add(other) if isinstance(other, Unscripted) else self.add_(other)

    def __imul__(self: Any, other: Any) -> Any:
        return self.mul(other) if isinstance(other, Unscripted) else self.mul_(other)

    def __narrow_diag__(self: Any, start: tuple[int, int], length: tuple[int, int]) -> Any:
        return self.narrow(0, start[0], length[0]).narrow(1, start[1], length[1])

    def __getitem__(self: Any, index: Any) -> Any:
        """Each dim is indexed on its own, and an integer keeps its dim."""
        items = list(index) if isinstance(index, tuple) else [index]
        dots = [at for at, item in enumerate(items) if item is ...]
        if len(dots) > 1 or len(items) - len(dots) > self.dim():
            raise BadIndexError(f"the index is {index!r:.80}; the matrix has {self.dim()} dims")
        if dots:
            items[dots[0] : dots[0] + 1] = [slice(None)] * (self.dim() - len(items) + 1)
        out = self
        for dim, item in enumerate(items):
            out = _indexed(out, dim, item)
        return out.copy() if out is self else out

    def __repr__(self: Any) -> str:
        row, col, value = self.coo()
        named = {"row": row, "col": col} | ({} if value is None else {"val": value})
        lines = [f"{name}=" + str(each).replace("\n", "\n    ") for name, each in named.items()]
        lines.append(f"size={tuple(self.sizes())}, nnz={self.nnz()}, density={self.density():.2%}")
        head = f"{type(self).__name__}("
        return head + textwrap.indent(",\n".join(lines), " " * len(head)).lstrip() + ")"

    # Devices.

    def to(self: Any, *args: Any, **kwargs: Any) -> Any:
        """Takes the arguments of `Tensor.to`."""
        like = torch.empty(0, dtype=self.dtype(), device=self.device()).to(*args, **kwargs)
        non_blocking = bool(kwargs.get("non_blocking", any(each is True for each in args)))
        return self.type_as(like, non_blocking).device_as(like, non_blocking)

    def cuda(self: Any, device: Any = None, non_blocking: bool = False) -> Any:
        return self.device_as(self.storage.col()[:0].cuda(device), non_blocking)

    def share_memory_(self: Any) -> Any:
        self.storage.share_memory_()
        return self

    def is_shared(self: Any) -> bool:
        return self.storage.is_shared()

    # SciPy.

    @classmethod
    def from_scipy(cls: Any, mat: Any, has_value: bool = True) -> Any:
        index, value = entries.of_scipy(mat)
        out = cls.from_edge_index(index, value if has_value else None, mat.shape[:2])
        return out.coalesce() if mat.format == "coo" else out

    def to_scipy(self: Any, layout: str | None = None, dtype: torch.dtype | None = None) -> Any:
        import scipy.sparse as sp

        check_choice("layout", layout := layout or "coo", ("coo", "csr", "csc"))
        if self.dim() != 2:
            raise BadValueError(f"the matrix has shape {self.sizes()}; SciPy takes scalar values")
        matrix = self.set_value(self._values_or_ones(dtype))
        first, second, value = (each.numpy(force=True) for each in getattr(matrix, layout)())
        content = (value, (first, second)) if layout == "coo" else (value, second, first)
        return getattr(sp, f"{layout}_matrix")(content, self.sizes(), copy=True)

    # Orders of the nodes.

    def partition(
        self: Any,
        num_parts: int,
        recursive: bool = False,
        weighted: bool = False,
        node_weight: Tensor | None = None,
        balance_edge: bool = False,
    ) -> tuple[Any, Tensor, Tensor]:
        """The matrix with the nodes of each METIS part together, their pointers, and that order."""
        if balance_edge and node_weight is not None:
            raise BadValueError("both node_weight and balance_edge are given; expected one of them")
        rowptr, col, value = self.csr()
        node_weight = self.storage.colcount() if balance_edge else node_weight
        weights = weight2metis(node_weight), weight2metis(value if weighted else None)
        parts = metis(rowptr, col, num_parts, *weights, recursive)
        partptr, perm = entries.by_column(parts, num_parts)
        return self.permute(perm), partptr, perm

    def reverse_cuthill_mckee(self: Any, is_symmetric: bool | None = None) -> tuple[Any, Tensor]:
        """The matrix, made symmetric, in an order that gives it a narrow band; and that order."""
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        is_symmetric = self.is_symmetric() if is_symmetric is None else is_symmetric
        matrix = self if is_symmetric else self.to_symmetric()
        order = reverse_cuthill_mckee(matrix.set_value(None).to_scipy("csr"), symmetric_mode=True)
        perm = torch.tensor(order.copy(), dtype=torch.int64, device=self.device())
        return matrix.permute(perm), perm

    # Sampling.

    def random_walk(self: Any, start: Tensor, walk_length: int) -> Tensor:
        return samplers.random_walk(self.storage.rowptr(), self.storage.col(), start, walk_length)

    def sample(self: Any, num_neighbors: int, subset: Tensor | None = None) -> Tensor:
        return samplers.sample(self.storage, num_neighbors, subset)

    def sample_adj(
        self: Any, subset: Tensor, num_neighbors: int, replace: bool = False
    ) -> tuple[Any, Tensor]:
        storage, nodes = samplers.sample_adj(self.storage, subset, num_neighbors, replace)
        return self._holding(storage), nodes

    def saint_subgraph(self: Any, node_idx: Tensor) -> tuple[Any, Tensor]:
        storage, positions = samplers.saint_subgraph(self.storage, node_idx)
        return self._holding(storage), positions


def _indexed(matrix: Any, dim: int, item: Any) -> Any:
    if isinstance(item, (list, tuple, range, np.ndarray)):
        item = torch.as_tensor(item)
        item = item if item.numel() else item.long()
    if isinstance(item, Integral) or (isinstance(item, Tensor) and item.dim() == 0):
        if not -matrix.size(dim) <= int(item) < matrix.size(dim):
            raise BadIndexError(f"the index is {item}, but dim {dim} has size {matrix.size(dim)}")
        return matrix.select(dim, int(item))
    if isinstance(item, slice):
        ids = range(matrix.size(dim))[item]
        if ids.step != 1:
            return matrix.index_select(dim, torch.arange(len(ids)) * ids.step + ids.start)
        return matrix if len(ids) == matrix.size(dim) else matrix.narrow(dim, ids.start, len(ids))
    if not isinstance(item, Tensor):
        raise BadTypeError(f"the index is {item!r:.60}; expected an integer, a slice or a tensor")
    if item.dtype == torch.bool:
        return matrix.masked_select(dim, item)
    return matrix.index_select(dim, item)


def weight2metis(weight: Tensor | None) -> Tensor | None:
    """Whole weights in about the same proportions."""
    if weight is None or not weight.numel():
        return None
    weight = weight.detach().view(-1).cpu()
    if not weight.is_floating_point() or torch.equal(weight, weight.round()):
        return weight
    scaled = weight.double() * (_HEAVIEST / weight.abs().max())
    return torch.where(scaled > 0, scaled.ceil(), scaled.floor())
