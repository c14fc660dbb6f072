"""Trains PyG's SchNet on the energies of made-up molecules. It imports only PyG.

SchNet's `radius_graph` needs pyg-lib, so start it as `gnnreduce run examples/schnet.py`.
"""

import torch
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn.models import SchNet


def molecule() -> Data:
    """Its energy has a term for each pair of atoms, which fades with their distance."""
    pos = torch.randn(12, 3) * (0.7 + torch.rand(()))
    return Data(z=torch.randint(1, 4, (12,)), pos=pos, y=(-torch.pdist(pos)).exp().sum() - 8)


def main(molecules: int = 512, epochs: int = 20) -> float:
    """Returns the error on new molecules, as a share of a constant guess's."""
    torch.manual_seed(0)
    train = DataLoader([molecule() for _ in range(molecules)], batch_size=16, shuffle=True)
    (test,) = DataLoader([molecule() for _ in range(64)], batch_size=64)
    model = SchNet(32, 32, num_interactions=2, num_gaussians=16, cutoff=5.0)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)

    def error(batch: Data) -> torch.Tensor:
        return (model(batch.z, batch.pos, batch.batch)[:, 0] - batch.y).abs().mean()

    for _ in range(epochs):
        for batch in train:
            optimizer.zero_grad()
            error(batch).backward()
            optimizer.step()
    share = (error(test) / (test.y - test.y.median()).abs().mean()).item()
    print(f"The error on new molecules is {share:.0%} of a constant guess's.")
    return share


if __name__ == "__main__":
    main()
