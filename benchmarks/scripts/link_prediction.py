"""Predicts links with a model that has `encode` and `decode`, and no `forward`."""

import statistics
import time

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.nn import GCNConv
from torch_geometric.utils import negative_sampling, to_undirected

torch.manual_seed(0)
# The graph has the size of Cora, and its features are as sparse.
x = F.normalize((torch.rand(2708, 1433) < 0.013).float(), p=1)
edge_index = to_undirected(torch.randint(2708, (2, 5278)))
positives = edge_index[:, edge_index[0] < edge_index[1]]


class LinkPredictor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = GCNConv(1433, 128), GCNConv(128, 64)

    def encode(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.conv2(self.conv1(x, edge_index).relu(), edge_index)

    def decode(self, z: Tensor, pairs: Tensor) -> Tensor:
        return (z[pairs[0]] * z[pairs[1]]).sum(-1)


model = LinkPredictor()
optimizer = torch.optim.Adam(model.parameters(), lr=0.001)


def train() -> float:
    model.train()
    optimizer.zero_grad()
    negatives = negative_sampling(edge_index, len(x), positives.size(1))
    scores = model.decode(model.encode(x, edge_index), torch.cat([positives, negatives], 1))
    labels = torch.cat([torch.ones(positives.size(1)), torch.zeros(negatives.size(1))])
    loss = F.binary_cross_entropy_with_logits(scores, labels)
    loss.backward()
    optimizer.step()
    return loss.item()


seconds = []
for _ in range(15):
    start = time.perf_counter()
    loss = train()
    seconds.append(time.perf_counter() - start)
print(f"median epoch {statistics.median(seconds[1:]) * 1e3:.2f} ms, loss {loss:.4f}")
