"""Prints the accuracy table of docs/training.md, and exits with 1 if a row falls short.

python benchmarks/accuracy.py [--data DIR] [--only cora/gcn ...] [--runs N] [--pyg]
python benchmarks/accuracy.py [--data DIR] --default
"""

import argparse
import logging
import statistics
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import torch
import torch_geometric.nn as pyg
from torch import nn
from torch_geometric.loader import DataLoader

from gnnreduce.datasets import DatasetError, load
from gnnreduce.datasets._splits import fold_splits
from gnnreduce.training import train

PUBLISHED = {
    "cora/gcn": 81.5,
    "cora/sgc": 81.0,
    "cora/appnp": 83.7,
    "cora/gat": 83.0,
    "cora/gcn2": 85.5,
    "citeseer/gcn": 70.3,
    "citeseer/gat": 72.5,
}
# Within a point of the paper, but for GCN, which is held closer.
NEEDED = {row: figure - 1 for row, figure in PUBLISHED.items()}
NEEDED |= {"cora/gcn": 81.0, "citeseer/gcn": 70.0, "lastfm/gcn": 83.0}
COLLECTIONS = ("mutag/gin", "proteins/gin")
ROWS = (*NEEDED, *COLLECTIONS)
FOLDS = 10
# The edges, the nodes and the label, in csv/.
TABLES = {
    "lastfm": ("lastfm_asia_edges.csv", "lastfm_asia_target.csv", "target"),
    "facebook": ("facebook_edges.csv", "facebook_target.csv", "page_type"),
    "twitch": ("PTBR_edges.csv", "PTBR_target.csv", "mature"),
}


def read(name: str, root: Path):
    if name in TABLES:
        edges, nodes, label = TABLES[name]
        return load(root / "csv" / edges, nodes=root / "csv" / nodes, label=label)
    return load(name, root=root if root.is_dir() else None)


def ours(data, model: str, **options) -> list[float]:
    return [100 * run.test_accuracy for run in train(data, model, **options).runs]


def on_pyg_layers(data, model: str, runs: int) -> list[float]:
    """The same recipe and training loop, with PyG's convolutions in place of ours."""
    with ExitStack() as patches:
        patches.enter_context(mock.patch("gnnreduce.training._networks.layers", pyg))
        raw = mock.patch(
            "gnnreduce.training._feeds.examples.Graph", lambda edge_index, _: edge_index
        )
        patches.enter_context(raw)
        return ours(data, model, runs=runs)


class PygGin(nn.Module):
    """Our default GIN for collections, written with PyG alone."""

    def __init__(self, features: int, classes: int, width: int = 64) -> None:
        super().__init__()
        self.input = pyg.Linear(features, width, bias=False, weight_initializer="glorot")
        self.convs = nn.ModuleList(pyg.GINConv(pyg.MLP([width] * 3)) for _ in range(3))
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _ in range(3))
        self.output = nn.Linear(width, width)
        self.head = pyg.MLP([2 * width, width, classes], norm=None, dropout=0.5)

    def forward(self, batch) -> torch.Tensor:
        x = self.input(batch.x)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = norm(conv(x, batch.edge_index)).relu()
        x = self.output(x).relu()
        pooled = pyg.global_add_pool(x, batch.batch), pyg.global_mean_pool(x, batch.batch)
        return self.head(torch.cat(pooled, dim=1))


def pyg_gin_fold(graphs, split) -> float:
    training, val, test = ([graphs[i] for i in (split == part).nonzero()[0]] for part in range(3))
    val, test = (next(iter(DataLoader(part, len(part)))) for part in (val, test))
    model = PygGin(graphs[0].num_features, len(graphs.class_names))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    best, lowest_loss, waited, kept = (0.0, 0.0), float("inf"), 0, 0.0
    for _ in range(100):
        model.train()
        for batch in DataLoader(training, 32, shuffle=True):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch), batch.y).backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            scores = model(val)
            loss = float(nn.functional.cross_entropy(scores, val.y))
            accuracy = float((scores.argmax(1) == val.y).float().mean())
            waited = 0 if accuracy > best[0] or loss < lowest_loss else waited + 1
            lowest_loss = min(lowest_loss, loss)
            if (accuracy, -loss) > best:
                best = accuracy, -loss
                kept = float((model(test).argmax(1) == test.y).float().mean())
        if waited == 30:
            break
    return 100 * kept


def pyg_gin(graphs) -> list[float]:
    torch.manual_seed(0)
    y = torch.cat([graph.y for graph in graphs]).numpy()
    return [pyg_gin_fold(graphs, split) for split in fold_splits(y, FOLDS, seed=0)]


def show(scores: list[float]) -> str:
    spread = f" ± {statistics.stdev(scores):.1f}" if len(scores) > 1 else ""
    return f"{statistics.fmean(scores):.1f}{spread}" if scores else ""


def compare_default(root: Path) -> None:
    """One run with no model named, beside one of `gcn`."""
    print("| dataset | default | CPU seconds | gcn | CPU seconds | label propagation |")
    print("|---" * 6 + "|")
    train(load("karate"), epochs=1)  # torch's first step imports much.
    for name, noise in ("lastfm", 0), ("lastfm", 1), ("lastfm", 10), ("facebook", 0), ("twitch", 0):
        data, cells = read(name, root), [name + f" with {noise} of noise" * bool(noise)]
        if noise:
            data.x = torch.randn(data.num_nodes, noise, generator=torch.manual_seed(0))
        for model in None, "gcn":
            start = time.process_time()
            result = train(data, model)
            cells += [f"{100 * result.test_accuracy:.1f}", f"{time.process_time() - start:.1f}"]
        cells.append(f"{100 * result.baselines['label_propagation']:.1f}")
        print("|", " | ".join(cells), "|", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    beside = Path(__file__).resolve().parents[2] / "shared" / "data"
    parser.add_argument("--data", type=Path, default=beside, help="holds planetoid/, tu/ and csv/")
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS, metavar="ROW")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--pyg", action="store_true", help="run PyG's layers on the node rows too")
    parser.add_argument("--default", action="store_true", help="the table of the default instead")
    args = parser.parse_args()
    logging.getLogger("gnnreduce").setLevel(logging.ERROR)
    if args.default:
        compare_default(args.data)
        return 0

    print("| dataset | model | gnnreduce | PyG | published | needed | CPU seconds |")
    print("|---" * 7 + "|")
    short = []
    for row in args.only:
        name, model = row.split("/")
        try:
            data = read(name, args.data)
        except DatasetError as error:
            parser.error(f"{error} (see --data)")
        start = time.process_time()
        options = {"folds": FOLDS} if row in COLLECTIONS else {"runs": args.runs}
        scores = ours(data, model, **options)
        seconds = time.process_time() - start
        if row in COLLECTIONS:
            peer = pyg_gin(data)
            # Level means within two standard errors of the difference on the same folds.
            gaps = [a - b for a, b in zip(scores, peer, strict=True)]
            needed = statistics.fmean(peer) - 2 * statistics.stdev(gaps) / FOLDS**0.5
        else:
            peer = on_pyg_layers(data, model, args.runs) if args.pyg else []
            needed = NEEDED[row]
        if statistics.fmean(scores) < needed:
            short.append(row)
        cells = name, model, show(scores), show(peer), PUBLISHED.get(row, ""), f"{needed:.1f}"
        print("|", " | ".join(map(str, cells)), f"| {seconds:.0f} |", flush=True)
    if short:
        print("short of what is needed:", ", ".join(short), file=sys.stderr)
    return 1 if short else 0


if __name__ == "__main__":
    sys.exit(main())
