"""Whatever a user may store, built with public names alone, so that any release can write it.

python tests/stored/objects.py FOLDER
"""

import io
import pickle
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock
from zipfile import ZipFile

import torch
from torch_geometric import nn as pyg

import gnnreduce as gr
from gnnreduce import compat, datasets, layers, sparse, training

EDGES = torch.tensor([[0, 1, 2, 3, 4, 0, 2], [1, 2, 3, 4, 0, 2, 2]])
X = torch.arange(20.0).view(5, 4).sin()
TRAINING = {"model": "gcn", "hidden": 4, "epochs": 6, "runs": 2, "structure": False}
TU = {
    "A": "1,2\n2,1\n3,4\n4,3\n",
    "graph_indicator": "1\n1\n2\n2\n",
    "graph_labels": "0\n1\n",
}


def graph_data():
    return datasets.block_model(30, 2, degree=4, num_features=3)


def models():
    """Each takes `X` and `EDGES`."""
    pooled = [(pyg.SAGEConv(4, 2), "x, e -> x"), (pyg.global_mean_pool, "x, b -> x")]
    return {
        "gcn": layers.GCNConv(4, 2, cached=True),
        "gat": layers.GATConv(4, 2, heads=2),
        "sage": layers.SAGEConv(4, 2, aggr=layers.MultiAggregation(["max", "std"])),
        "accelerated stack": gr.accelerate(pyg.GraphSAGE(4, 2, 2)),
        "accelerated layer": gr.accelerate(pyg.FeaStConv(4, 2)),
        "accelerated readout": gr.accelerate(pyg.Sequential("x, e, b", pooled)),
    }


def outputs(models):
    batch = torch.tensor([0, 0, 0, 1, 1])
    return {
        name: model(X, EDGES, *[batch] * ("readout" in name)).detach()
        for name, model in models.items()
    }


def definitions():
    """Every public class and function, as a model's attribute would name it."""
    modules = gr, compat, compat.legacy, datasets, layers, sparse, training
    found = {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}
    found["gnnreduce.accelerate"] = gr.accelerate
    return {name: value for name, value in found.items() if callable(value)}


def error_of(*arguments):
    try:
        gr.scatter_sum(*arguments)
    except RuntimeError as error:
        return error


def others(folder):
    """Loaders, datasets, results and errors. `folder` takes the files that they come from."""
    data, ids = graph_data(), torch.tensor([0, 1])
    datasets.store(data, folder / "graph", parts=1)
    (folder / "tu").mkdir()
    for part, text in TU.items():
        (folder / "tu" / f"T_{part}.txt").write_text(text)
    small = {"hidden": 8, "epochs": 1, "layers": 2}
    kinds = "sage", "gat", "gin", "appnp", "sgc", "gcn2", "pna", "mlp"
    graphs = [datasets.block_model(6, 2, degree=2, num_features=2, seed=i) for i in range(10)]
    for i, graph in enumerate(graphs):
        graph.y = torch.tensor([i % 2])
    whole = training.Layerwise(data)
    whole.run(layers.GCNConv(3, 2), data.x, whole.graph)
    return {
        "loader": datasets.NeighborLoader(data, [-1], batch_size=4),
        "stored data": datasets.load(folder / "graph"),
        "collection": datasets.load(folder / "tu"),
        "layerwise": whole,
        "result": training.train(data, **TRAINING),
        "classifiers": [training.train(data, model=kind, **small).classifier for kind in kinds],
        "structural": training.train(data, model="gcn", structure=True, **small).classifier,
        "of graphs": training.train(graphs, model="gcn", **small).classifier,
        "errors": [error_of(X, ids), error_of(X, 1), error_of(X[0, :2], -ids)],
    }


def scripted(x: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
    return gr.scatter_max(x[edges[0]], edges[1], 0)[0] + gr.propagate(x, edges, "mean")


def write_resume_state(path):
    """As a crash in the second run leaves it."""
    steps, real = list(range(8)), torch.optim.Adam.step

    def step(optimizer):
        steps.pop()
        real(optimizer)

    with mock.patch.object(torch.optim.Adam, "step", step), suppress(IndexError):
        training.train(graph_data(), resume=path, **TRAINING)


def write(folder):
    torch.manual_seed(0)
    built = models()
    torch.save(outputs(built), folder / "outputs.pt")
    torch.save(built, folder / "models.pt")
    matrix = sparse.from_coo(*EDGES, torch.arange(7.0), (5, 5))
    torch.save([gr.Graph(EDGES, (5, 6)), matrix], folder / "graphs.pt")
    (folder / "definitions.pickle").write_bytes(pickle.dumps(definitions()))
    with tempfile.TemporaryDirectory() as scratch:
        made = others(Path(scratch))
        (folder / "others.pickle").write_bytes(pickle.dumps(made))
    made["result"].classifier.save(folder / "checkpoint.pt")
    datasets.store(graph_data(), folder / "graph", parts=1)
    write_resume_state(folder / "resume.pt")
    with (
        ZipFile(io.BytesIO(torch.jit.script(scripted).save_to_buffer())) as whole,
        ZipFile(folder / "scripted.pt", "w") as kept,
    ):
        for name in whole.namelist():
            if not name.endswith("debug_pkl"):  # These have the paths of the writer's files.
                kept.writestr(name, whole.read(name))
    built["gcn"].cached, built["gcn"]._cached_edge_index = False, None
    for name in "gcn", "gat", "sage":
        program = torch.export.export(built[name], (X, EDGES))
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # As does this.
        torch.export.save(program, folder / f"{name}.pt2")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
