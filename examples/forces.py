"""Trains a SchNet, written in plain torch, on forces. One line fuses it, with both derivatives."""

import torch
from torch import nn

import gnnreduce

ATOMS, WIDTH, BASIS = 27, 32, 16


class SchNet(nn.Module):
    """The energy of some atoms, after Schütt et al. (2017)."""

    def __init__(self, layers=2):
        super().__init__()
        self.register_buffer("centres", torch.linspace(0.5, 4, BASIS))
        self.embedding = nn.Embedding(2, WIDTH)
        self.filters = nn.ModuleList(perceptron(BASIS, WIDTH) for _ in range(layers))
        self.updates = nn.ModuleList(perceptron(WIDTH, WIDTH) for _ in range(layers))
        self.readout = perceptron(WIDTH, 1)

    def forward(self, kinds, positions, edge_index):
        sources, targets = edge_index
        lengths = (positions[sources] - positions[targets]).norm(dim=1, keepdim=True)
        basis = torch.exp(-8 * (lengths - self.centres) ** 2)
        h = self.embedding(kinds)
        for weigh, update in zip(self.filters, self.updates, strict=True):
            messages = h[sources] * weigh(basis)
            h = h + update(torch.zeros_like(h).index_add_(0, targets, messages) / ATOMS)
        return self.readout(h).sum()


def perceptron(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.SiLU(), nn.Linear(WIDTH, outputs))


def morse(kinds, positions, edge_index):
    """The true energy: unlike atoms attract each other twice as much."""
    sources, targets = edge_index
    lengths = (positions[sources] - positions[targets]).norm(dim=1)
    depths = 1 + (kinds[sources] != kinds[targets])
    return (depths * (1 - torch.exp(1.2 - lengths)) ** 2).sum() / 20


def forces(energy, kinds, positions, edge_index):
    positions = positions.clone().requires_grad_()
    total = energy(kinds, positions, edge_index)
    return -torch.autograd.grad(total, positions, create_graph=True)[0]


def shaken_cubes(molecules):
    """A batch, with an edge for each pair of atoms in a molecule."""
    cube = torch.cartesian_prod(*[torch.arange(3.0)] * 3).repeat(molecules, 1)
    pairs = (1 - torch.eye(ATOMS)).nonzero().t()
    edge_index = torch.cat([pairs + ATOMS * at for at in range(molecules)], 1)
    return torch.randint(2, (len(cube),)), cube + 0.1 * torch.randn_like(cube), edge_index


def main(molecules=64, epochs=200):
    torch.manual_seed(0)
    model = gnnreduce.accelerate(SchNet())
    print(gnnreduce.fusion_report(model, *shaken_cubes(molecules)))
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)

    def error(batch):
        """The squared error of the forces, as a share of their own square."""
        expected = forces(morse, *batch).detach()
        return (forces(model, *batch) - expected).square().sum() / expected.square().sum()

    for _ in range(epochs):
        optimiser.zero_grad()
        error(shaken_cubes(molecules)).backward()
        optimiser.step()
    share = error(shaken_cubes(molecules)).item()
    print(f"on new molecules, {share:.1%} of the forces' square is unexplained")
    return share


if __name__ == "__main__":
    main()
