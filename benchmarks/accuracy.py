"""Prints the accuracy tables of docs/training.md, and exits with 1 if a row falls short.

python benchmarks/accuracy.py [--data DIR] [--only cora/gcn ...] [--runs N] [--pyg]
python benchmarks/accuracy.py [--data DIR] --effort normal [--only minesweeper ...] [--runs N]
python benchmarks/accuracy.py [--data DIR] --calibration
"""

import argparse
import logging
import statistics
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import torch_geometric.nn as pyg
from torch import nn
from torch_geometric.loader import DataLoader

from gnnreduce.datasets import DatasetError, load
from gnnreduce.datasets._splits import fold_splits
from gnnreduce.training import train
from gnnreduce.training._settings import EFFORTS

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
# With no model named: the score, and the least that each effort must reach.
TARGETS = {
    "minesweeper": ("auc", {"normal": 95.0, "thorough": 97.5}),
    "squirrel_filtered": ("test_accuracy", {"normal": 41.0, "thorough": 44.0}),
    "tolokers": ("auc", {"normal": 83.0, "thorough": 84.0}),
    "texas": ("test_accuracy", {"normal": 80.0}),
    "cora": ("test_accuracy", {"normal": 82.5}),
    **dict.fromkeys(("citeseer", *TABLES), ("test_accuracy", {})),
}
MOST_CALIBRATION_ERROR = 0.03


def read(name: str, root: Path, number: int = 0):
    """`number` picks a published split, or else seeds a random one."""
    if name in TABLES:
        edges, nodes, label = TABLES[name]
        return load(root / "csv" / edges, nodes=root / "csv" / nodes, label=label, seed=number)
    if name == "texas":
        nodes = root / "webkb" / "texas_node_feature_label.txt"
        return load(root / "webkb" / "texas_graph_edges.txt", nodes=nodes, seed=number)
    if name in ("minesweeper", "squirrel_filtered", "tolokers"):
        return load(root / "heterophilous" / f"{name}.npz", split=number)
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


def searched(root: Path, effort: str, names: list[str], runs: int) -> list[str]:
    """Each run is a whole search, on another split if there are several. Gives the short rows."""
    print("| dataset | score | mean | each | needed | CPU seconds each | seconds each |")
    print("|---" * 7 + "|")
    train(load("karate"), "gcn", epochs=1)  # torch's first step imports much.
    short = []
    for name in names:
        (metric, needed), scores, times = TARGETS[name], [], []
        for number in range(runs):
            data, start = read(name, root, number), np.array([time.process_time(), time.time()])
            scores.append(100 * getattr(train(data, effort=effort, seed=number), metric))
            times.append([time.process_time(), time.time()] - start)
        short += [name] * (statistics.fmean(scores) < needed.get(effort, 0))
        cells = name, metric, show(scores), " ".join(f"{score:.1f}" for score in scores)
        cells += needed.get(effort, ""), *(f"{each:.0f}" for each in np.mean(times, axis=0))
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    return short


def calibration_error(chances: np.ndarray, happened: np.ndarray) -> float:
    """The expected calibration error, over 10 bins of equal width."""
    bins = np.minimum(10 * chances, 9).astype(int)
    return float(np.abs(np.bincount(bins, chances - happened)).sum() / len(bins))


def calibrated(root: Path) -> list[str]:
    """Of the rare class's probability on the test set, with no flags. Gives the short rows."""
    print("| dataset | share of the rare class | its mean probability | error | its recall |")
    print("|---" * 5 + "|")
    lastfm, short = read("lastfm", root), []
    # The country whose share is nearest to 8%, against all others.
    country = (lastfm.y.bincount() / lastfm.num_nodes - 0.08).abs().argmin()
    lastfm.y, lastfm.class_names = (lastfm.y == country).long(), ["0", "1"]
    for name, data in ("minesweeper", read("minesweeper", root)), ("lastfm, one country", lastfm):
        result = train(data)
        test = result.predictions.query("split == 'test'")
        chances, is_rare = test.p_1.to_numpy(), (test.label == "1").to_numpy()
        error, recall = calibration_error(chances, is_rare), result.per_class["1"]["recall"]
        short += [name] * (error >= MOST_CALIBRATION_ERROR)
        cells = (f"{each:.3f}" for each in (is_rare.mean(), chances.mean(), error, recall))
        print("|", name, "|", " | ".join(cells), "|", flush=True)
    return short


def named(root: Path, rows: list[str], runs: int, with_pyg: bool) -> list[str]:
    """The models of the papers. Gives the short rows."""
    print("| dataset | model | gnnreduce | PyG | published | needed | CPU seconds |")
    print("|---" * 7 + "|")
    short = []
    for row in rows:
        name, model = row.split("/")
        data = read(name, root)
        if row in COLLECTIONS:  # As in the paper, and in PyG's model, the bonds have no types.
            for graph in data:
                graph.edge_attr = None
        start = time.process_time()
        options = {"folds": FOLDS} if row in COLLECTIONS else {"runs": runs}
        scores = ours(data, model, **options)
        seconds = time.process_time() - start
        if row in COLLECTIONS:
            peer = pyg_gin(data)
            # Level means within two standard errors of the difference on the same folds.
            gaps = [a - b for a, b in zip(scores, peer, strict=True)]
            needed = statistics.fmean(peer) - 2 * statistics.stdev(gaps) / FOLDS**0.5
        else:
            peer = on_pyg_layers(data, model, runs) if with_pyg else []
            needed = NEEDED[row]
        if statistics.fmean(scores) < needed:
            short.append(row)
        cells = name, model, show(scores), show(peer), PUBLISHED.get(row, ""), f"{needed:.1f}"
        print("|", " | ".join(map(str, cells)), f"| {seconds:.0f} |", flush=True)
    return short


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    beside = Path(__file__).resolve().parents[2] / "shared" / "data"
    parser.add_argument("--data", type=Path, default=beside, help="holds planetoid/, csv/, ...")
    parser.add_argument("--only", nargs="+", choices=(*ROWS, *TARGETS), metavar="ROW")
    parser.add_argument("--runs", type=int, help="10 of a named model, and 3 of a search")
    parser.add_argument("--pyg", action="store_true", help="run PyG's layers on the node rows too")
    parser.add_argument("--effort", choices=EFFORTS, help="the table of the search instead")
    parser.add_argument("--calibration", action="store_true", help="the table of that instead")
    args = parser.parse_args()
    if unknown := set(args.only or ()) - set(TARGETS if args.effort else ROWS):
        parser.error(f"{min(unknown)} is not a row of this table (see --effort)")
    logging.getLogger("gnnreduce").setLevel(logging.ERROR)
    try:
        if args.calibration:
            short = calibrated(args.data)
        elif args.effort:
            names = args.only or [name for name in TARGETS if name != "tolokers"]
            short = searched(args.data, args.effort, names, args.runs or 3)
        else:
            short = named(args.data, args.only or ROWS, args.runs or 10, args.pyg)
    except DatasetError as error:
        parser.error(f"{error} (see --data)")
    if short:
        print("short of what is needed:", ", ".join(short), file=sys.stderr)
    return 1 if short else 0


if __name__ == "__main__":
    sys.exit(main())
