"""A script that knows nothing of gnnreduce. It saves what it computes in the given folder."""

import copy
import sys

import torch
from torch import fx, nn
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GAE, GCNConv, SAGEConv, global_mean_pool, to_hetero
from torch_geometric.nn.models import GIN


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(64, 64)

    def forward(self, x, edge_index):
        row, col = edge_index[0], edge_index[1]
        return torch.zeros_like(x).index_add_(0, col, self.gate(x[row]).sigmoid() * x[col])


class Decoder(nn.Module):
    def score(self, x, edge_index):
        return (x[edge_index[0]] * x[edge_index[1]]).sum(1)


class Lazy(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = SAGEConv((-1, -1), 8), nn.LazyLinear(2)

    def forward(self, x, edge_index):
        return self.head(self.conv(x, edge_index).relu())


class Graphs(InMemoryDataset):
    def __init__(self):
        super().__init__()
        graphs = [Data(torch.randn(n, 4), torch.randint(n, (2, 9))) for n in range(2, 12)]
        self.data, self.slices = self.collate(graphs)


def train():
    model = GIN(4, 8, 2)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for batch in DataLoader(Graphs().shuffle()[:8], 3, shuffle=True):
        optimizer.zero_grad()
        out = global_mean_pool(model(batch.x, batch.edge_index), batch.batch)
        out.square().mean().backward()
        optimizer.step()
    return out


def main(folder):
    graphs, results = [], {}

    def count_graphs(graph, inputs):
        graphs.append(graph)
        return graph

    torch.manual_seed(0)
    x, edges = torch.randn(500, 64), torch.randint(500, (2, 8000))
    few = edges[:, :50]

    results["trained"] = train()
    block = Block()
    for _ in range(3):
        results["block"] = block(x, edges)
    results["method"] = Decoder().eval().score(x, edges)
    results["copy"] = copy.deepcopy(block)(x, few)
    results["scripted"] = torch.jit.script(block)(x, edges)
    results["scripted first"] = torch.jit.script(Block())(x, edges)
    results["traced"] = torch.jit.trace(Block(), (x, few))(x, few)
    results["fx"] = fx.symbolic_trace(block)(x, edges)
    results["lazy"] = Lazy()(x, edges)
    for name, model in ("hetero", Lazy()), ("hetero after eval", Lazy().eval()):
        kinds = [("v", "to", "v"), ("v", "from", "v")]
        results[name] = to_hetero(model, (["v"], kinds))({"v": x}, dict.fromkeys(kinds, edges))["v"]

    saved = GAE(GCNConv(64, 4, cached=True))
    results["saved"] = saved.decode(saved.encode(x, edges), edges)
    torch.save((saved.eval(), x, edges, results["saved"]), f"{folder}/model.pt")
    after_fx = Block()
    after_fx(x, few)
    print([type(block) is Block, type(after_fx) is Block, type(saved.encoder) is GCNConv])

    for name, model in ("compiled", Block()), ("compiled layer", SAGEConv(64, 2)):
        compiled = torch.compile(model, backend=count_graphs, fullgraph=True)
        results[name] = compiled(x, few) + compiled(x, few)
    results["graphs"], results["random"] = torch.tensor(len(graphs)), torch.rand(1)
    torch.save(results, f"{folder}/results.pt")
    sys.exit(3)


if __name__ == "__main__":
    main(sys.argv[1])
