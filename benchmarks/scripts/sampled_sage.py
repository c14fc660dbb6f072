"""Classifies nodes with GraphSAGE on sampled neighbourhoods, with features as wide as Reddit's."""

import statistics
import time

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import SAGEConv

torch.manual_seed(0)
NODES = 20_000
data = Data(
    x=torch.randn(NODES, 602),
    edge_index=torch.randint(NODES, (2, 30 * NODES)),
    y=torch.randint(41, (NODES,)),
)
loader = NeighborLoader(data, [25, 10], input_nodes=torch.arange(512), batch_size=256, shuffle=True)


class SAGE(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = SAGEConv(602, 256), SAGEConv(256, 41)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        h = self.conv1(x, edge_index).relu()
        return self.conv2(F.dropout(h, 0.5, self.training), edge_index)


model = SAGE()
optimizer = torch.optim.Adam(model.parameters(), lr=0.001)


def train() -> float:
    model.train()
    total = 0.0
    for batch in loader:
        optimizer.zero_grad()
        scores = model(batch.x, batch.edge_index)[: batch.batch_size]
        loss = F.cross_entropy(scores, batch.y[: batch.batch_size])
        loss.backward()
        optimizer.step()
        total += loss.item()
    return total / len(loader)


seconds = []
for _ in range(4):
    start = time.perf_counter()
    loss = train()
    seconds.append(time.perf_counter() - start)
print(f"median epoch {statistics.median(seconds[1:]) * 1e3:.2f} ms, loss {loss:.4f}")
