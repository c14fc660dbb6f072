"""Eight blocks of message code in plain torch and PyG, as research code has them."""

from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric import nn as pyg
from torch_geometric.nn.models.schnet import GaussianSmearing, InteractionBlock
from torch_geometric.utils import scatter, softmax


def two_layers(first: int, hidden: int, last: int, act: type, *after: nn.Module) -> nn.Module:
    return nn.Sequential(nn.Linear(first, hidden), act(), nn.Linear(hidden, last), *after)


class PairNetwork(pyg.MessagePassing):
    def __init__(self, width: int) -> None:
        super().__init__(aggr="sum")
        self.network = two_layers(2 * width, width, width, nn.SiLU)

    def forward(self, h: Tensor, edges: Tensor) -> Tensor:
        return self.propagate(edges, h=h)

    def message(self, h_i: Tensor, h_j: Tensor) -> Tensor:
        both = torch.cat((h_i, h_j), 1)
        return self.network(both)


class DotAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.maps = nn.ModuleList(nn.Linear(width, width) for _ in range(3))

    def forward(self, h: Tensor, edges: Tensor) -> Tensor:
        query, key, value = (each(h).unflatten(1, (4, -1)) for each in self.maps)
        products = query.index_select(0, edges[1]) * key.index_select(0, edges[0])
        scores = (products.sum(2) * query.shape[2] ** -0.5).clamp(min=-5, max=5)
        shares = softmax(scores, edges[1], num_nodes=h.shape[0])
        mixed = scatter(value[edges[0]] * shares[..., None], edges[1], dim_size=h.shape[0])
        return mixed.reshape(h.shape)


class EGNN(nn.Module):
    """Satorras et al. (2021)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.phi_e = two_layers(2 * width + 1, width, width, nn.SiLU, nn.SiLU())
        self.phi_x = two_layers(width, width, 1, nn.SiLU)
        self.phi_h = two_layers(2 * width, width, width, nn.SiLU)

    def forward(self, h: Tensor, edges: Tensor, pos: Tensor) -> tuple[Tensor, Tensor]:
        j, i = edges.unbind()
        apart = pos[i] - pos[j]
        m = self.phi_e(torch.cat([h[i], h[j], apart.square().sum(-1)[:, None]], -1))
        shift = scatter(self.phi_x(m) * apart, i, dim_size=h.shape[0], reduce="mean")
        received = torch.zeros_like(h).index_add(0, i, m)
        return h + self.phi_h(torch.cat([h, received], -1)), pos + shift


class MeshBlock(nn.Module):
    """Pfaff et al. (2021)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.of_edges = two_layers(3 * width, width, width, nn.ReLU, nn.LayerNorm(width))
        self.of_nodes = two_layers(2 * width, width, width, nn.ReLU, nn.LayerNorm(width))

    def forward(self, h: Tensor, edges: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        change = self.of_edges(torch.cat([h[edges[0]], h[edges[1]], state], 1))
        received = h.new_zeros(h.shape)
        received.index_add_(0, edges[1], change)
        return h + self.of_nodes(torch.cat([h, received], 1)), state + change


class SchNetEnergy(nn.Module):
    """Schütt et al. (2017)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.basis = GaussianSmearing(stop=5.0, num_gaussians=32)
        self.interaction = InteractionBlock(width, 32, width, cutoff=5.0)

    def forward(self, h: Tensor, edges: Tensor, pos: Tensor) -> Tensor:
        j, i = edges
        lengths = torch.linalg.vector_norm(pos[j] - pos[i], dim=1)
        return self.interaction(h, edges, lengths, self.basis(lengths)).sum(-1)


BLOCKS = {
    "pair_sum": PairNetwork,
    "gated": lambda width: pyg.ResGatedGraphConv(width, width),
    "crystal": lambda width: pyg.CGConv(width, 16),
    "edge_max": lambda width: pyg.EdgeConv(two_layers(2 * width, width, width, nn.ReLU)),
    "attention": DotAttention,
    "equivariant": EGNN,
    "mesh": MeshBlock,
    "forces": SchNetEnergy,
}


def inputs_of(name: str, nodes: int, edges: int, width: int, device: Any = None) -> list[Tensor]:
    """On a random graph with no self-loop, whose length would have no derivative."""
    ends = torch.randint(nodes - 1, (2, edges), device=device)
    ends[1] += ends[1] >= ends[0]
    found = [torch.randn(nodes, width, device=device).requires_grad_(), ends]
    if name in ("equivariant", "forces"):
        found.append(torch.randn(nodes, 3, device=device).requires_grad_())
    elif name == "mesh":
        found.append(torch.randn(edges, width, device=device).requires_grad_())
    elif name == "crystal":
        found.append(torch.randn(edges, 16, device=device))
    return found


def training_step(name: str, block: Any, inputs: list[Tensor]) -> tuple[Tensor, ...]:
    """The gradient of every input and weight. The loss of `forces` is on a gradient itself."""
    results = block(*inputs)
    if name == "forces":
        results = torch.autograd.grad(results.sum(), inputs[2], create_graph=True)
    parts = [results] if isinstance(results, Tensor) else results
    loss = torch.stack([part.pow(2).mean() for part in parts]).sum()
    learned = [each for each in (*inputs, *block.parameters()) if each.requires_grad]
    return torch.autograd.grad(loss, learned, materialize_grads=True)
