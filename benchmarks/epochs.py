"""Whole training epochs. Dropout and shuffling differ, so results are not compared."""

from __future__ import annotations

from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout

from benchmarks.contest import OURS
from benchmarks.graphs import load, small_graphs
from benchmarks.timing import Call


def gin_epoch(data: Path, device: torch.device) -> dict[str, Call]:
    return _gin(list(load(data / "tu/PROTEINS")), device)


def gin_batches(data: Path, device: torch.device) -> dict[str, Call]:
    """As `gin_epoch`, on generated graphs of the same sizes, so that it needs no files."""
    return _gin(small_graphs(1024), device)


def _gin(graphs: list, device: torch.device) -> dict[str, Call]:
    """One script under either import: five layers, in new batches of 128 graphs."""
    import torch_geometric.nn
    from torch_geometric.loader import DataLoader

    import gnnreduce.layers
    from gnnreduce._core.planning import cache

    # Collating is the loader's work and the same for both, so it is done in advance.
    batches = [batch.to(device) for batch in DataLoader(graphs, 128, shuffle=True)]

    def script(library: ModuleType) -> Call:
        widths = [batches[0].num_features, 32, 32, 32, 32]
        convs = nn.ModuleList(
            library.GINConv(nn.Sequential(nn.Linear(width, 32), nn.ReLU(), nn.Linear(32, 32)))
            for width in widths
        ).to(device)
        head = nn.Linear(32, 2, device=device)
        optimizer = torch.optim.Adam([*convs.parameters(), *head.parameters()], 0.001)

        def epoch() -> None:
            cache.clear_cache()
            for batch in batches:
                x = batch.x
                for conv in convs:
                    x = conv(x, batch.edge_index).relu()
                scores = head(library.global_add_pool(x, batch.batch, batch.num_graphs))
                optimizer.zero_grad()
                cross_entropy(scores, batch.y).backward()
                optimizer.step()

        return epoch

    return {OURS: script(gnnreduce.layers), "PyG": script(torch_geometric.nn)}


def cora_epoch(data: Path, device: torch.device) -> dict[str, Call]:
    """A training step and an evaluation of the two-layer GCN."""
    from torch_geometric.nn import GCNConv

    from gnnreduce.training import train

    cora = load(data / "planetoid", "cora")
    graph = cora.clone().to(device)
    x = graph.x / graph.x.sum(1, keepdim=True)
    convs = nn.ModuleList([GCNConv(x.shape[1], 16, cached=True), GCNConv(16, 7, cached=True)])
    optimizer = torch.optim.Adam(convs.to(device).parameters(), 0.01, weight_decay=5e-4)

    def forward(training: bool) -> Tensor:
        hidden = convs[0](dropout(x, 0.5, training), graph.edge_index).relu()
        return convs[1](dropout(hidden, 0.5, training), graph.edge_index)

    def usual() -> float:
        optimizer.zero_grad()
        cross_entropy(forward(True)[graph.train_mask], graph.y[graph.train_mask]).backward()
        optimizer.step()
        with torch.no_grad():
            return (forward(False).argmax(1) == graph.y)[graph.val_mask].float().mean().item()

    def ours() -> float:
        return train(cora, "gcn", epochs=30, device=device).epoch_seconds

    ours.sample = lambda _: ours()
    return {OURS: ours, "PyG": usual}


EPOCHS = {"gin_epoch": gin_epoch, "gin_batches": gin_batches, "cora_epoch": cora_epoch}
WIDTHS = {"gin_epoch": 32, "gin_batches": 32, "cora_epoch": 16}
