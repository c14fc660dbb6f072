"""Classifies graphs with a GIN, on a dataset of the size of PROTEINS."""

import statistics
import time

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import MLP, GINConv, global_add_pool
from torch_geometric.utils import to_undirected

torch.manual_seed(0)


def protein() -> Data:
    nodes = int(torch.randint(8, 71, ()))
    x = F.one_hot(torch.randint(3, (nodes,)), 3).float()
    edge_index = to_undirected(torch.randint(nodes, (2, 2 * nodes)))
    return Data(x=x, edge_index=edge_index, y=torch.randint(2, (1,)))


class Proteins(InMemoryDataset):
    def __init__(self) -> None:
        super().__init__()
        self.data, self.slices = self.collate([protein() for _ in range(1113)])


class GIN(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convs = nn.ModuleList(GINConv(MLP([width, 32, 32])) for width in (3, 32, 32, 32, 32))
        self.head = MLP([32, 32, 2], norm=None, dropout=0.5)

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor) -> Tensor:
        for conv in self.convs:
            x = conv(x, edge_index).relu()
        return self.head(global_add_pool(x, batch))


loader = DataLoader(Proteins().shuffle()[:1000], batch_size=128, shuffle=True)
model = GIN()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)


def train() -> float:
    model.train()
    total = 0.0
    for batch in loader:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(batch.x, batch.edge_index, batch.batch), batch.y)
        loss.backward()
        optimizer.step()
        total += loss.item()
    return total / len(loader)


seconds = []
for _ in range(8):
    start = time.perf_counter()
    loss = train()
    seconds.append(time.perf_counter() - start)
print(f"median epoch {statistics.median(seconds[1:]) * 1e3:.2f} ms, loss {loss:.4f}")
