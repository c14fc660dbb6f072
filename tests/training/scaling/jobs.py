"""What the processes of a test's group run. They meet through a file, and talk on loopback."""

import os
import signal
import traceback
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn

from gnnreduce import layers
from gnnreduce.datasets import load
from gnnreduce.training import Partition, TrainingError, TrainingInterrupted, train


def main(folder, rank, size):
    torch.set_num_threads(1)
    job, args = torch.load(folder / "job", weights_only=False)
    store = dist.FileStore(str(folder / "store"), size)
    patience = timedelta(seconds=120)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=patience)
    try:
        found = job(*args)
        dist.barrier()
    except Exception as error:
        error.trace = traceback.format_exc()
        found = error
    torch.save(found, folder / str(rank), pickle_protocol=4)


def mlp(inputs):
    return nn.Sequential(nn.Linear(inputs, 7), nn.BatchNorm1d(7), nn.Tanh(), nn.Linear(7, 6))


# Each layer, from a library of layers, with the edge attribute that it takes. All have width 6.
LAYERS = {
    "gcn": (lambda lib: lib.GCNConv(6, 6), None),
    "weighted gcn": (lambda lib: lib.GCNConv(6, 6, improved=True), "edge_weight"),
    "gcn without loops": (lambda lib: lib.GCNConv(6, 6, add_self_loops=False), "edge_weight"),
    "sage": (lambda lib: lib.SAGEConv(6, 6), None),
    "sage with max and std": (lambda lib: lib.SAGEConv(6, 6, ["max", "std"]), None),
    "graph conv": (lambda lib: lib.GraphConv(6, 6), "edge_weight"),
    "gin": (lambda lib: lib.GINConv(mlp(6), train_eps=True), None),
    "gine": (lambda lib: lib.GINEConv(mlp(6), edge_dim=3), "edge_attr"),
    "gat": (lambda lib: lib.GATConv(6, 3, heads=2, edge_dim=3), "edge_attr"),
    "gatv2": (lambda lib: lib.GATv2Conv(6, 3, heads=2), None),
    "transformer": (lambda lib: lib.TransformerConv(6, 3, heads=2, edge_dim=3), "edge_attr"),
    "edge conv": (lambda lib: lib.EdgeConv(nn.Linear(12, 6), "sum"), None),
    "rgcn": (lambda lib: lib.RGCNConv(6, 6, 3), "edge_type"),
    "appnp": (lambda lib: lib.APPNP(3, 0.2), "edge_weight"),
    "sg": (lambda lib: lib.SGConv(6, 6, K=2), None),
    "pna": (
        lambda lib: lib.PNAConv(
            6, 6, ["mean", "sum"], ["identity", "amplification"], torch.tensor([1, 3, 4])
        ),
        None,
    ),
}


class TwoLayers(nn.Module):
    def __init__(self, name, library):
        super().__init__()
        make, self.takes = LAYERS[name]
        torch.manual_seed(0)
        self.input = nn.Linear(6, 6)
        self.first, self.second = make(library), make(library)
        self.double()

    def forward(self, x, edge_index, values=None):
        extra = {self.takes: values} if self.takes else {}
        hidden = self.first(self.input(x), edge_index, **extra).tanh()
        return self.second(hidden, edge_index, **extra)


def losses_and_gradients(data, weights):
    """For each kind of layer: the whole loss, the whole gradients and this part's rows."""
    data = load(data) if isinstance(data, os.PathLike) else data
    part, found = Partition(data), {}
    for name in LAYERS:
        model = TwoLayers(name, layers)
        model.load_state_dict(weights[name])
        x = data.x[part.nodes].requires_grad_()
        values = data[model.takes][part.edges] if model.takes else None
        out = part.run(model, x, part.graph, values)
        loss = nn.functional.cross_entropy(out, data.y[part.nodes], reduction="sum")
        loss.backward()
        totals = {"loss": loss.detach(), **{n: p.grad for n, p in model.named_parameters()}}
        for value in totals.values():
            dist.all_reduce(value)
        found[name] = totals, out.detach(), x.grad
    return part.nodes, part.edges, found


def outcome(result):
    return {
        "weights": dict(result.classifier._model.state_dict()),
        "losses": [[epoch[:3] for epoch in run._history] for run in result.runs],
        "confusion": [run.confusion for run in result.runs],
        "numbers": torch.tensor(result.predictions.select_dtypes(float).to_numpy()),
        "baselines": result.baselines,
        "hidden": result._hidden,
    }


def trainings(requests):
    return [
        outcome(
            train(load(data) if isinstance(data, os.PathLike) else data, distributed=True, **rest)
        )
        for data, rest in requests
    ]


def trainings_from_own_folder(folders, each):
    return trainings([(folders[dist.get_rank()], options) for options in each])


def die_in_step(step, number=signal.SIGKILL):
    """Makes this process send itself a signal in the middle of a step, counted over all runs."""
    original, steps = torch.optim.Adam.zero_grad, iter(range(1, 10**9))

    def zero_grad(self):
        if next(steps) == step:
            os.kill(os.getpid(), number)
        original(self)

    torch.optim.Adam.zero_grad = zero_grad


def training_with_a_death(data, options, rank, step):
    if dist.get_rank() == rank:
        die_in_step(step)
    return trainings([(data, options)])


def training_with_ctrl_c(data, options, rank, step):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if dist.get_rank() == rank:
        die_in_step(step, signal.SIGINT)
    try:
        train(data, distributed=True, **options)
    except TrainingInterrupted as stop:
        return outcome(stop.result)


def results_or_refusals(data, build):
    """This part's nodes, and for each model that `build` gives, its rows or the error's words."""
    part, found = Partition(data), {}
    for name, model in build(data).items():
        try:
            found[name] = part.run(model, data.x[part.nodes], part.graph).detach()
        except TrainingError as error:
            found[name] = str(error)
    return part.nodes, found
