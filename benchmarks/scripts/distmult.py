"""Completes a knowledge graph with an R-GCN encoder and a DistMult decoder."""

import statistics
import time

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.nn import GAE, RGCNConv

torch.manual_seed(0)
ENTITIES, RELATIONS, FACTS, WIDTH = 4000, 12, 80_000, 100
edge_index, edge_type = torch.randint(ENTITIES, (2, FACTS)), torch.randint(RELATIONS, (FACTS,))


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.entities = nn.Parameter(0.3 * torch.randn(ENTITIES, WIDTH))
        self.conv1 = RGCNConv(WIDTH, WIDTH, RELATIONS, num_blocks=5)
        self.conv2 = RGCNConv(WIDTH, WIDTH, RELATIONS, num_blocks=5)

    def forward(self, edge_index: Tensor, edge_type: Tensor) -> Tensor:
        h = self.conv1(self.entities, edge_index, edge_type).relu()
        return self.conv2(F.dropout(h, 0.2, self.training), edge_index, edge_type)


class DistMult(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.relations = nn.Parameter(0.3 * torch.randn(RELATIONS, WIDTH))

    def forward(self, z: Tensor, pairs: Tensor, edge_type: Tensor) -> Tensor:
        return (z[pairs[0]] * self.relations[edge_type] * z[pairs[1]]).sum(1)


model = GAE(Encoder(), DistMult())
optimizer = torch.optim.Adam(model.parameters(), lr=0.001)


def train() -> float:
    model.train()
    optimizer.zero_grad()
    z = model.encode(edge_index, edge_type)
    corrupted = torch.stack([edge_index[0], torch.randint(ENTITIES, (FACTS,))])
    scores = torch.cat([model.decode(z, pairs, edge_type) for pairs in (edge_index, corrupted)])
    loss = F.binary_cross_entropy_with_logits(scores, (torch.arange(2 * FACTS) < FACTS).float())
    loss.backward()
    optimizer.step()
    return loss.item()


seconds = []
for _ in range(5):
    start = time.perf_counter()
    loss = train()
    seconds.append(time.perf_counter() - start)
print(f"median epoch {statistics.median(seconds[1:]) * 1e3:.2f} ms, loss {loss:.4f}")
