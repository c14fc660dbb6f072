"""Classifies nodes with a GAT that has dropout on its input and its attention."""

import statistics
import time

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.nn import GATConv
from torch_geometric.utils import to_undirected

torch.manual_seed(0)
# The graph has the size of Cora, and its features are as sparse.
x = F.normalize((torch.rand(2708, 1433) < 0.013).float(), p=1)
edge_index = to_undirected(torch.randint(2708, (2, 5278)))
y, train_mask = torch.randint(7, (2708,)), torch.arange(2708) < 140


class GAT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = GATConv(1433, 8, heads=8, dropout=0.6)
        self.conv2 = GATConv(64, 7, dropout=0.6)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        h = F.elu(self.conv1(F.dropout(x, 0.6, self.training), edge_index))
        return self.conv2(F.dropout(h, 0.6, self.training), edge_index)


model = GAT()
optimizer = torch.optim.Adam(model.parameters(), lr=0.005, weight_decay=5e-4)


def train() -> float:
    model.train()
    optimizer.zero_grad()
    loss = F.cross_entropy(model(x, edge_index)[train_mask], y[train_mask])
    loss.backward()
    optimizer.step()
    return loss.item()


seconds = []
for _ in range(15):
    start = time.perf_counter()
    loss = train()
    seconds.append(time.perf_counter() - start)
print(f"median epoch {statistics.median(seconds[1:]) * 1e3:.2f} ms, loss {loss:.4f}")
