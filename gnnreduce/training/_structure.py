"""Features from the edges alone: each node's place in the graph's leading eigenvectors."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from gnnreduce.ops import Graph, propagate
from gnnreduce.training._settings import TrainingError

_WIDTH = 64
_NODES_PER_VECTOR = 8
# A graph of many communities needs more vectors, and has enough nodes to learn their weights from.
_RICH_WIDTH, _NODES_PER_EXTRA_VECTOR = 128, 64
_ROUNDS = 8
_STEPS_PER_ROUND = 5
_MAX_HOPS = 10


def _both_ways(edge_index: Tensor) -> Tensor:
    return torch.cat([edge_index, edge_index.flip(0)], dim=1)


def spectral_coordinates(edge_index: Tensor, nodes: int, directed: bool, rich: bool) -> Tensor:
    """Unit rows from the top eigenvectors of the regularised, normalised adjacency matrix.

    Adding the mean degree to each degree (Qin and Rohe, 2013) keeps small components and
    dangling chains from taking the top eigenvectors. A fixed number of subspace iterations
    bounds the time; the vectors need to be smooth, not exact.
    """
    edge_index = _both_ways(edge_index) if directed else edge_index
    graph = Graph(edge_index, nodes)
    degree = torch.bincount(edge_index[1], minlength=nodes).float()
    scale = (degree + degree.mean().clamp(min=1)).rsqrt().unsqueeze(1)

    def step(x: Tensor) -> Tensor:
        return scale * propagate(scale * x, graph)

    width = min(_WIDTH, max(2, nodes // _NODES_PER_VECTOR), nodes)
    if rich:
        width = max(width, min(_RICH_WIDTH, nodes // _NODES_PER_EXTRA_VECTOR))
    generator = torch.Generator().manual_seed(0)
    basis = torch.randn(nodes, min(nodes, width + _WIDTH // 4), generator=generator)
    for _ in range(_ROUNDS):
        for _ in range(_STEPS_PER_ROUND):
            # The shift damps negative eigenvalues, whose vectors alternate along edges.
            basis = step(basis).add_(basis, alpha=0.5)
        basis = torch.linalg.qr(basis).Q.contiguous()
    rotation = torch.linalg.eigh(basis.T @ step(basis)).eigenvectors[:, -width:]
    vectors = step(basis @ rotation)
    # An eigenvector's sign is LAPACK's choice, and changes with the number of threads.
    vectors *= torch.where(vectors.pow(3).sum(0) < 0, -1, 1)
    return functional.normalize(vectors, dim=1, eps=1e-8)


def _agreement(coordinates: Tensor, graph: Graph) -> float:
    """How much closer a node is to its neighbours than to the average node."""
    centred = coordinates - coordinates.mean(dim=0)
    return float((centred * propagate(centred, graph, "mean")).sum(dim=1).mean())


def log_degrees(edge_index: Tensor, nodes: int) -> Tensor:
    """Of the edges into each node, and of those out of it."""
    return torch.stack([end.bincount(minlength=nodes) for end in edge_index.flip(0)], 1).log1p()


class OtherGraphError(TrainingError):
    """The coordinates mean nothing in this graph."""


@dataclass
class Structure:
    """The coordinates of the training graph's nodes. They mean nothing in another graph."""

    ids: list[str]
    coordinates: Tensor
    agreement: float
    # The means and the deviations of the logarithmic degrees, if those are features too.
    degree_scale: Tensor | None = None

    @classmethod
    def fit(cls, ids: list[str], edge_index: Tensor, directed: bool, rich: bool) -> "Structure":
        """`rich` adds the degrees, which unit rows hide, and more vectors for a large graph."""
        coordinates = spectral_coordinates(edge_index, len(ids), directed, rich)
        graph, scale = Graph(_both_ways(edge_index), len(ids)), None
        if rich:
            degrees = log_degrees(edge_index, len(ids))
            scale = torch.stack([degrees.mean(dim=0), degrees.std(dim=0).clamp(min=0.1)])
        return cls(ids, coordinates, _agreement(coordinates, graph), scale)

    @classmethod
    def of(cls, ids: list[str], rows: Tensor, edge_index: Tensor) -> "Structure":
        """From any rows that are smooth over the graph, and whose lengths do not matter."""
        coordinates = functional.normalize(rows, dim=1, eps=1e-30)
        graph = Graph(_both_ways(edge_index), len(ids))
        return cls(ids, coordinates, _agreement(coordinates, graph))

    @property
    def width(self) -> int:
        return self.coordinates.size(1) + 2 * (self.degree_scale is not None)

    def features(self, edge_index: Tensor) -> Tensor:
        spectral = self.coordinates * self.coordinates.size(1) ** 0.5
        if self.degree_scale is None:
            return spectral
        mean, deviation = self.degree_scale
        degrees = (log_degrees(edge_index, len(self.ids)) - mean) / deviation
        return torch.cat([spectral, degrees], dim=1)

    def carry_over(
        self, ids: list[str], edge_index: Tensor, notes: list[str], least_known: float
    ) -> "Structure":
        """The coordinates in a later state of the graph; new nodes follow their neighbours.

        More than the share `least_known` of the ids must be known.
        """
        position = {name: i for i, name in enumerate(self.ids)}
        rows = torch.tensor([position.get(name, -1) for name in ids])
        known = rows >= 0
        coordinates = self.coordinates[rows] * known.unsqueeze(1)
        graph = Graph(_both_ways(edge_index), len(ids))
        if known.sum() <= least_known * len(ids) or (
            self.agreement > 0
            and _agreement(coordinates, graph)
            < self.agreement * float(known.float().mean()) ** 2 / 3
        ):
            raise OtherGraphError(
                f"the model learned from the structure of one graph, and this is another "
                f"({int(known.sum()):,} of its {len(ids):,} ids are known); train on this graph"
            )
        placed = known
        for _ in range(_MAX_HOPS):
            if placed.all():
                break
            around = functional.normalize(propagate(coordinates, graph), dim=1)
            coordinates = torch.where(placed.unsqueeze(1), coordinates, around)
            placed = placed | coordinates.any(dim=1)
        if not known.all():
            notes.append(
                f"nodes that are new to the model: {int((~known).sum()):,}, of which "
                f"{int((~placed).sum()):,} are far from any known node and can only be guessed"
            )
        return replace(self, ids=ids, coordinates=coordinates)
