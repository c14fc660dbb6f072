"""Classifies papers in a sampled academic graph, with a model converted by `to_hetero`."""

import statistics
import time

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import HeteroData
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import SAGEConv, to_hetero
from torch_geometric.transforms import ToUndirected

torch.manual_seed(0)
COUNTS = {"paper": 12_000, "author": 16_000, "field": 1000, "institution": 200}
RELATIONS = {
    ("paper", "cites", "paper"): 80_000,
    ("author", "writes", "paper"): 100_000,
    ("paper", "is_about", "field"): 100_000,
    ("author", "works_at", "institution"): 16_000,
}
data = HeteroData()
for kind, count in COUNTS.items():
    data[kind].x = torch.randn(count, 128)
for (source, name, target), count in RELATIONS.items():
    ends = [torch.randint(COUNTS[kind], (count,)) for kind in (source, target)]
    data[source, name, target].edge_index = torch.stack(ends)
data["paper"].y = torch.randint(349, (COUNTS["paper"],))
data = ToUndirected()(data)
seeds = "paper", torch.arange(1024)
loader = NeighborLoader(data, [10, 10], input_nodes=seeds, batch_size=512, shuffle=True)


class SAGE(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = SAGEConv((128, 128), 64), SAGEConv((64, 64), 64)
        self.head = nn.Linear(64, 349)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        h = self.conv1(x, edge_index).relu()
        return self.head(self.conv2(h, edge_index).relu())


model = to_hetero(SAGE(), data.metadata())
optimizer = torch.optim.Adam(model.parameters(), lr=0.001)


def train() -> float:
    model.train()
    total = 0.0
    for batch in loader:
        optimizer.zero_grad()
        papers = batch["paper"]
        scores = model(batch.x_dict, batch.edge_index_dict)["paper"][: papers.batch_size]
        loss = F.cross_entropy(scores, papers.y[: papers.batch_size])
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
