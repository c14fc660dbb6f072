import networkx as nx
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.utils import from_networkx

from gnnreduce.datasets import block_model


@pytest.fixture
def blocks():
    """Three communities, whose features alone say little about the class."""
    return block_model(240, 3, homophily=0.9, num_features=8)


@pytest.fixture
def words(blocks):
    """The same graph with a bag of words, of which each class prefers a third."""
    own = torch.arange(300) % 3 == blocks.y.unsqueeze(1)
    draw = torch.rand(240, 300, generator=torch.Generator().manual_seed(0))
    blocks.x = (draw < torch.where(own, 0.08, 0.02)).float()
    return blocks


@pytest.fixture
def shapes():
    """Rings and stars without features: only the edges tell them apart."""
    return [
        Data(edge_index=from_networkx(make(size)).edge_index, y=torch.tensor(y), num_nodes=size)
        for size in range(5, 25)
        for y, make in enumerate((nx.cycle_graph, lambda size: nx.star_graph(size - 1)))
    ]


@pytest.fixture
def noisy():
    """Clear communities, and one feature that is noise."""
    return block_model(300, 3, homophily=0.9, num_features=1, signal=0)


def on_random_edges(x, y):
    edges = torch.randint(len(x), (2, 3 * len(x)), generator=torch.Generator().manual_seed(1))
    return Data(x, torch.cat([edges, edges.flip(0)], dim=1), y=y)


@pytest.fixture
def fraud():
    """3% are positive, and have a first feature that is two deviations higher."""
    x = torch.randn(2000, 2, generator=torch.Generator().manual_seed(0))
    x[:60, 0] += 2
    return on_random_edges(x, (torch.arange(2000) < 60).long())


@pytest.fixture
def prices():
    """A number that follows a node's first feature and the mean of its neighbours' second."""
    x = torch.randn(300, 3, generator=torch.Generator().manual_seed(0))
    data = on_random_edges(x[:, :2], None)
    source, target = data.edge_index
    around = target.bincount(x[source, 1], 300) / target.bincount(minlength=300).clamp(min=1)
    data.y = 3 + x[:, 0] + 2 * around + 0.05 * x[:, 2]
    return data


@pytest.fixture
def payments():
    """A third of the accounts send larger amounts, to anyone. All else is noise."""
    generator = torch.Generator().manual_seed(0)
    y, edges = (
        (torch.arange(400) % 3 == 0).long(),
        torch.randint(400, (2, 3200), generator=generator),
    )
    amount, other = torch.randn(2, 3200, generator=generator)
    attr = torch.stack([1000 * (amount + 2 * y[edges[0]]).exp(), other], dim=1)
    return Data(torch.randn(400, 1, generator=generator), edges, attr, y)
