"""Runs molecular dynamics on a copper cluster, with forces from an accelerated potential."""

import torch
from torch import Tensor, nn

import gnnreduce

# The units are ångströms, electronvolts and atomic masses, so a time step of 0.3 is 3 fs.
MASS, SPACING, CUTOFF, SKIN, TIME_STEP = 63.5, 3.6, 5.0, 0.6, 0.3


class EmbeddedAtoms(nn.Module):
    """A pair repulsion, less the root of each atom's density, after Gupta (1981).

    Both are expanded in a radial basis, as in a learned potential. The weights are fitted to
    exponentials here, so that the example needs no training.
    """

    def __init__(self, basis: int = 32) -> None:
        super().__init__()
        self.register_buffer("centres", torch.linspace(1.2, CUTOFF + 0.4, basis))
        self.radial = nn.Linear(basis, 2, bias=False)
        lengths = torch.linspace(1.6, CUTOFF, 200)[:, None]
        curves = torch.tensor([0.085, 1.5]) * (torch.tensor([11, 4.6]) * (1 - lengths / 2.56)).exp()
        fit = torch.linalg.lstsq(self.expand(lengths).double(), curves.double()).solution
        self.radial.weight.data.copy_(fit.T)

    def expand(self, lengths: Tensor) -> Tensor:
        return torch.exp(-16 * (lengths - self.centres) ** 2)

    def forward(self, positions: Tensor, edge_index: Tensor) -> Tensor:
        sources, targets = edge_index
        lengths = (positions[sources] - positions[targets]).norm(dim=1, keepdim=True)
        # A pair fades out smoothly at the cutoff, or the energy would jump as it crosses.
        fade = (1 - (lengths / CUTOFF) ** 12).relu() ** 2
        terms = self.radial(self.expand(lengths)) * fade
        repulsion, density = positions.new_zeros(len(positions), 2).index_add_(0, targets, terms).T
        return (repulsion - density.sqrt()).sum()


def energy_and_forces(
    potential: nn.Module, positions: Tensor, edge_index: Tensor
) -> tuple[float, Tensor]:
    positions = positions.detach().requires_grad_()
    energy = potential(positions, edge_index)
    return energy.item(), -torch.autograd.grad(energy, positions)[0]


def neighbours(positions: Tensor) -> Tensor:
    return gnnreduce.radius_graph(positions, CUTOFF + SKIN, max_num_neighbors=128)


def main(cells: int = 6, steps: int = 200) -> float:
    """Returns the range of the total energy, as a share of the range of the kinetic energy."""
    torch.manual_seed(0)
    sites = torch.cartesian_prod(*[torch.arange(2.0 * cells)] * 3)
    positions = sites[sites.sum(1) % 2 == 0] * SPACING / 2  # The lattice is face-centred cubic.
    velocities = torch.randn_like(positions) * (0.05 / MASS) ** 0.5  # This is about 600 K.
    potential = gnnreduce.accelerate(EmbeddedAtoms().requires_grad_(False))
    edge_index, listed_at = neighbours(positions), positions
    print(f"{len(positions)} atoms, {edge_index.shape[1]} edges")
    print(gnnreduce.fusion_report(energy_and_forces, potential, positions, edge_index))

    _, forces = energy_and_forces(potential, positions, edge_index)
    kinetic, total = [], []
    for _ in range(steps):  # Each pass is one step of velocity Verlet.
        velocities += TIME_STEP / 2 * forces / MASS
        positions = positions + TIME_STEP * velocities
        # The list holds every pair within the cutoff until an atom has moved by half the skin.
        if (positions - listed_at).norm(dim=1).max() > SKIN / 2:
            edge_index, listed_at = neighbours(positions), positions
        energy, forces = energy_and_forces(potential, positions, edge_index)
        velocities += TIME_STEP / 2 * forces / MASS
        kinetic.append(MASS / 2 * velocities.square().sum().item())
        total.append(energy + kinetic[-1])
    exchanged, drift = max(kinetic) - min(kinetic), max(total) - min(total)
    print(f"The kinetic energy varied by {exchanged:.2f} eV, and the total by {drift:.2f} eV.")
    return drift / exchanged


if __name__ == "__main__":
    main()
