"""Trains GraphSAGE without labels, to tell batches of edges from random pairs of nodes."""

import statistics
import time

import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader
from torch_geometric.nn import GraphSAGE
from torch_geometric.utils import to_undirected

torch.manual_seed(0)
# The graph has the size of Cora, and its features are as sparse.
x = F.normalize((torch.rand(2708, 1433) < 0.013).float(), p=1)
edge_index = to_undirected(torch.randint(2708, (2, 5278)))
loader = DataLoader(range(edge_index.size(1)), batch_size=2048, shuffle=True)
model = GraphSAGE(1433, 64, num_layers=2)
optimizer = torch.optim.Adam(model.parameters(), lr=0.001)


def train() -> float:
    model.train()
    total = 0.0
    for batch in loader:
        optimizer.zero_grad()
        z = model(x, edge_index)
        sources, targets = edge_index[:, batch]
        near = (z[sources] * z[targets]).sum(-1)
        far = (z[sources] * z[torch.randint_like(targets, len(x))]).sum(-1)
        loss = -(F.logsigmoid(near) + F.logsigmoid(-far)).mean()
        loss.backward()
        optimizer.step()
        total += loss.item()
    return total / len(loader)


seconds = []
for _ in range(5):
    start = time.perf_counter()
    loss = train()
    seconds.append(time.perf_counter() - start)
print(f"median epoch {statistics.median(seconds[1:]) * 1e3:.2f} ms, loss {loss:.4f}")
