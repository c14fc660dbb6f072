"""Cuts a matrix over pairs of nodes down to a sample, and numbers it as the sample is numbered."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor

from gnnreduce._core import check_range
from gnnreduce._sampling import Sample
from gnnreduce.datasets._attributes import is_adjacency, is_dense, words_of
from gnnreduce.ops import Graph

# From the new rows and columns, the entries that go there, and the number of nodes.
_Rebuild = Callable[[Tensor, Tensor, int], Any]


class Submatrices:
    """An adjacency matrix of the graph's edges keeps those that were drawn, and its diagonal.

    It then agrees with the sample's `edge_index`. Any other matrix keeps all entries between the
    sampled nodes. The result has the type and layout of the given one.
    """

    def __init__(self, name: str, matrix: Any, edge_index: Tensor, nodes: int) -> None:
        self._nodes, self._dense = nodes, None
        # The ends of an edge that give its row and its column, if the matrix holds the edges.
        self._ends: list[int] | None = None
        has_edges = is_adjacency(name) or isinstance(matrix, Graph)
        if is_dense(matrix):
            self._dense = matrix
            if not has_edges:
                return
            index = (torch.as_tensor(matrix) != 0).reshape(nodes, nodes, -1).any(2).nonzero().T
        else:
            index, self._rebuild = _entries(matrix)
        index = index.cpu().long()
        check_range(index, nodes, f"data.{name}")
        self._keys, self._order = self._key(index).sort(stable=True)
        if has_edges:
            self._match(index, edge_index.cpu().long(), by_target="t" in words_of(name))

    def _key(self, index: Tensor) -> Tensor:
        return index[0] * self._nodes + index[1]

    def _match(self, index: Tensor, edge_index: Tensor, by_target: bool) -> None:
        """The name settles the direction where both fit. An edge of weight 0 may have no entry."""
        keys = self._key(index[:, index[0] != index[1]])
        for ends in ([[0, 1], [1, 0]])[:: -1 if by_target else 1]:
            if torch.isin(keys, self._key(edge_index[ends])).all():
                self._ends = ends
                self._has_loop = torch.zeros(self._nodes, dtype=torch.bool)
                self._has_loop[edge_index[0, edge_index[0] == edge_index[1]]] = True
                return

    def of(self, sample: Sample) -> Any:
        nodes = sample.nodes
        if self._dense is not None:
            return self._of_dense(sample)
        if self._ends is not None:
            index = self._drawn(sample)
            keys = self._key(nodes[index])
            found, owner = self._between(keys, keys + 1)
            return self._rebuild(index[:, owner], self._order[found], len(nodes))
        found, rows = self._between(nodes * self._nodes, (nodes + 1) * self._nodes)
        ids, order = nodes.sort(stable=True)
        wanted = self._keys[found] % self._nodes
        place = torch.searchsorted(ids, wanted).clamp(max=len(ids) - 1)
        kept = ids[place] == wanted
        index = torch.stack([rows[kept], order[place[kept]]])
        return self._rebuild(index, self._order[found[kept]], len(nodes))

    def _drawn(self, sample: Sample) -> Tensor:
        """The distinct pairs that were drawn, and the part of the diagonal that is no edge."""
        count = len(sample.nodes)
        rows, columns = sample.edge_index[self._ends]
        diagonal = (~self._has_loop[sample.nodes]).nonzero()[:, 0] * (count + 1)
        keys = torch.cat([rows * count + columns, diagonal]).unique()
        return torch.stack([keys // count, keys % count])

    def _between(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """The positions of the keys in each range, and the range that each is in."""
        first, last = torch.searchsorted(self._keys, low), torch.searchsorted(self._keys, high)
        owner = torch.repeat_interleave(last - first)
        return torch.arange(len(owner)) + (last - (last - first).cumsum(0))[owner], owner

    def _of_dense(self, sample: Sample) -> Any:
        matrix: Any = self._dense
        ids = sample.nodes.numpy()
        out = matrix[ids[:, None], ids]
        if self._ends is not None:
            dropped = np.ones((len(ids), len(ids)), bool)
            dropped[tuple(self._drawn(sample).numpy())] = False
            out[dropped.nonzero()] = 0
        return out


class SampledAdjacency:
    """Cuts down an `adj_t` that is a graph's only record of its edges.

    The result has an entry for each draw of an edge, so that a layer sums the same messages from
    it as from the sample's `edge_index`. In torch's layouts, repeated entries add up.
    """

    def __init__(self, matrix: Any) -> None:
        self._rebuild = _entries(matrix)[1]

    def of(self, sample: Sample) -> Any:
        return self._rebuild(sample.edge_index.flip(0), sample.edges, len(sample.nodes))


def _entries(matrix: Any) -> tuple[Tensor, _Rebuild]:
    if isinstance(matrix, Graph):
        return matrix.edge_index, lambda index, _, size: Graph(index.to(matrix.device), size)
    if sp.issparse(matrix):
        coo = matrix.tocoo()

        def of_scipy(index: Tensor, entries: Tensor, size: int) -> Any:
            content = coo.data[entries.numpy()], tuple(index.numpy())
            return type(coo)(content, (size, size)).asformat(matrix.format)

        return torch.from_numpy(np.stack([coo.row, coo.col])), of_scipy
    if isinstance(matrix, SparseTensor):
        *ends, values = matrix.coo()

        def of_torch_sparse(index: Tensor, entries: Tensor, size: int) -> Any:
            chosen = None if values is None else values[entries]
            return SparseTensor.from_edge_index(index.to(ends[0]), chosen, (size, size))

        return torch.stack(ends), of_torch_sparse
    listed = matrix.to_sparse_coo().coalesce()

    def of_torch(index: Tensor, entries: Tensor, size: int) -> Tensor:
        values, shape = listed.values()[entries], (size, size, *matrix.shape[2:])
        out = torch.sparse_coo_tensor(
            index.to(matrix.device), values, shape, check_invariants=False
        )
        if matrix.layout is torch.strided:
            return out.to_dense()
        is_compressed = matrix.layout in (torch.sparse_csr, torch.sparse_csc)
        return out.coalesce().to_sparse(layout=matrix.layout) if is_compressed else out.coalesce()

    return listed.indices()[:2], of_torch
