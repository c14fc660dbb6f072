"""PyG's convolutions, aggregations, pools and models, each with inputs of any size."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from layers.cases import DEGREES, awkward_edges
from torch import Tensor, nn
from torch_geometric import nn as pyg

W = 8  # Most subjects keep this width, so that their result can be added to their input.
GRAPHS = 3


def perceptron(inputs=W, outputs=W):
    hidden = min(inputs, outputs) + 1
    return nn.Sequential(nn.Linear(inputs, hidden), nn.Tanh(), nn.Linear(hidden, outputs))


class Subject(NamedTuple):
    name: str
    build: Callable[[], nn.Module]
    takes: str  # the words of `inputs_on`

    def __str__(self):
        return self.name

    def inputs(self, nodes=12, edges=40):
        edge_index = awkward_edges(nodes, nodes, edges)
        # A min or max shares out the gradient of a tie in PyG, and repeated edges make ties.
        keys = (edge_index[0] * nodes + edge_index[1]).tolist()
        return self.inputs_on(edge_index[:, sorted(map(keys.index, set(keys)))].contiguous(), nodes)

    def inputs_on(self, edge_index, nodes, width=W):
        edges, batch = edge_index.shape[1], torch.arange(nodes) * GRAPHS // nodes
        makers = {
            "x": lambda: torch.randn(nodes, width),
            "history": lambda: torch.randn(nodes, 3, width),
            "pos": lambda: torch.randn(nodes, 3),
            "edges": lambda: edge_index,
            "weight": lambda: torch.rand(edges) + 0.1,
            "attr": lambda: torch.rand(edges, width),
            "types": lambda: torch.arange(edges) % 3,
            "kinds": lambda: torch.arange(nodes) % 2,
            "batch": lambda: batch,
            "clusters": lambda: batch * 5 + torch.arange(nodes) % 2,
        }
        return tuple(makers[word]() for word in self.takes.split())


def of(name, takes, *args, label="", **options):
    def build():
        return getattr(pyg, name)(*(a() if callable(a) else a for a in args), **options)

    details = "-".join(filter(None, [label, *(f"{k}={v}" for k, v in options.items())]))
    return Subject(f"{name}-{details}".strip("-").replace(" ", "")[:60], build, takes)


PLAIN, WEIGHTED, ATTRIBUTED, TYPED = "x edges", "x edges weight", "x edges attr", "x edges types"
PNA = ["mean", "min", "max", "std"], ["identity", "amplification"], DEGREES


def convolutions(W=W):
    def mlp(inputs=W, outputs=W):
        return perceptron(inputs, outputs)

    return [
        *(
            of(name, PLAIN, W, W)
            for name in [
                "GCNConv",
                "SAGEConv",
                "GraphConv",
                "GATConv",
                "GATv2Conv",
                "TransformerConv",
                "SGConv",
                "ARMAConv",
                "ClusterGCNConv",
                "EGConv",
                "FeaStConv",
                "FiLMConv",
                "GeneralConv",
                "HypergraphConv",
                "LEConv",
                "MFConv",
                "ResGatedGraphConv",
                "SuperGATConv",
                "TAGConv",
                "MixHopConv",
            ]
        ),
        *(
            of(name, WEIGHTED, W, W, label="weighted")
            for name in ("GCNConv", "GraphConv", "SGConv", "TAGConv", "LEConv")
        ),
        *(
            of("SAGEConv", PLAIN, W, W, aggr=aggr, root_weight=False)
            for aggr in ("max", "mul", "std")
        ),
        of("SAGEConv", PLAIN, W, 2, label="narrow", root_weight=False),
        of("SGConv", PLAIN, W, 2, 2, label="narrow"),
        of("GATConv", ATTRIBUTED, W, W // 2, heads=2, edge_dim=W),
        of("GATv2Conv", ATTRIBUTED, W, W // 2, heads=2, edge_dim=W),
        of("TransformerConv", ATTRIBUTED, W, W // 2, heads=2, edge_dim=W, beta=True),
        of("GINConv", PLAIN, mlp),
        of("GINEConv", ATTRIBUTED, mlp),
        of("EdgeConv", PLAIN, lambda: mlp(2 * W)),
        of("EdgeConv", PLAIN, lambda: nn.Linear(2 * W, W), label="linear"),
        of("PNAConv", PLAIN, W, W, *PNA),
        of("PNAConv", ATTRIBUTED, W, W, *PNA, towers=2, edge_dim=W),
        of("PNAConv", PLAIN, W, W, *PNA, pre_layers=2),
        of("RGCNConv", TYPED, W, W, 3),
        of("RGCNConv", TYPED, W, 2, 3, root_weight=False, num_bases=2),
        of("FastRGCNConv", TYPED, W, W, 3),
        of("RGATConv", TYPED, W, W, 3),
        of("FiLMConv", TYPED, W, W, num_relations=3),
        of("APPNP", PLAIN, 2, 0.1),
        of("APPNP", WEIGHTED, 2, 0.1, label="weighted"),
        of("GCN2Conv", "x x edges", W, 0.1),
        of("GCN2Conv", "x x edges", W, 0.1, 0.5, 1, shared_weights=False),
        of("FAConv", "x x edges", W),
        of("AGNNConv", PLAIN),
        of("AntiSymmetricConv", PLAIN, W),
        of("CGConv", ATTRIBUTED, W, dim=W),
        of("ChebConv", PLAIN, W, W, 3),
        of("DirGNNConv", PLAIN, lambda: pyg.SAGEConv(W, W)),
        of("DNAConv", "history edges", W),
        of("GatedGraphConv", WEIGHTED, W, 2),
        of("GENConv", ATTRIBUTED, W, W, learn_t=True, norm=None),
        of("GENConv", PLAIN, W, W, aggr="powermean", p=2.0, learn_p=True, norm=None),
        of("GeneralConv", ATTRIBUTED, W, W, W, attention=True, heads=2),
        of("GMMConv", ATTRIBUTED, W, W, W, 2),
        of("GPSConv", "x edges batch", W, lambda: pyg.GINConv(mlp()), norm=None),
        of("HEATConv", "x edges kinds types attr", W, W, 2, 3, 4, W, 4),
        of("LGConv", WEIGHTED),
        of("MeshCNNConv", PLAIN, W, W),
        of("NNConv", ATTRIBUTED, W, W, lambda: mlp(W, W * W)),
        of("PDNConv", ATTRIBUTED, W, W, W, 4),
        of("PointNetConv", "x pos edges", lambda: mlp(W + 3)),
        of("PointGNNConv", "x pos edges", lambda: mlp(W, 3), lambda: mlp(W + 3), mlp),
        of("PointTransformerConv", "x pos edges", W, W),
        of("PPFConv", "x pos pos edges", lambda: mlp(W + 4), add_self_loops=True),
        of("SignedConv", "x edges edges", W, W // 2, True),
        *(of("SimpleConv", WEIGHTED, aggr=aggr) for aggr in ("sum", "max", "mul", "var")),
        of("SimpleConv", PLAIN, aggr="mean", combine_root="self_loop"),
        of("SSGConv", PLAIN, W, W, 0.1, 2),
        of("WLConvContinuous", WEIGHTED),
    ]


class Aggregating(nn.Module):
    def __init__(self, aggregation):
        super().__init__()
        self.aggregation = aggregation

    def forward(self, x: Tensor, batch: Tensor) -> Tensor:
        return self.aggregation(x, batch, dim_size=4)


def aggregating(name, *args, **options):
    inner = of(name, "x batch", *args, **options)
    return inner._replace(build=lambda: Aggregating(inner.build()))


AGGREGATIONS = [
    *(
        aggregating(f"{name}Aggregation")
        for name in [
            "Sum",
            "Mean",
            "Min",
            "Max",
            "Mul",
            "Var",
            "Std",
            "Softmax",
            "Median",
            "VariancePreserving",
        ]
    ),
    aggregating("SoftmaxAggregation", learn=True),
    aggregating("PowerMeanAggregation", p=2.0, learn=True),
    aggregating("AttentionalAggregation", lambda: perceptron(W, 1), perceptron),
    aggregating("MultiAggregation", ["sum", "std", "softmax", "max"]),
    aggregating("DegreeScalerAggregation", *PNA),
    aggregating("DeepSetsAggregation", perceptron, perceptron),
    aggregating("Set2Set", W, 2),
    aggregating("LSTMAggregation", W, W),
    aggregating("SortAggregation", 2),
]


class Selecting(nn.Module):
    def __init__(self, pool):
        super().__init__()
        self.pool, self.conv = pool, pyg.GraphConv(W, W)

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor) -> Tensor:
        out = self.pool(x, edge_index, None, batch)
        return self.conv(out[0], out[1])


class Readouts(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = pyg.GINConv(perceptron())

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor) -> Tensor:
        x = self.conv(x, edge_index)
        sums = pyg.global_add_pool(x, batch, 3)
        return sums + pyg.global_mean_pool(x, batch) * pyg.global_max_pool(x, batch, 3)


class Clustering(nn.Module):
    def forward(self, x: Tensor, cluster: Tensor, batch: Tensor) -> Tensor:
        return pyg.max_pool_x(cluster, x, batch)[0] + pyg.avg_pool_x(cluster, x, batch)[0]


POOLS = [
    Subject("TopKPooling", lambda: Selecting(pyg.TopKPooling(W)), "x edges batch"),
    Subject("SAGPooling", lambda: Selecting(pyg.SAGPooling(W, min_score=0.2)), "x edges batch"),
    Subject("readouts", Readouts, "x edges batch"),
    Subject("clusters", Clustering, "x clusters batch"),
]


def stacked(name, takes=PLAIN, **options):
    def build():
        return getattr(pyg.models, name)(W, W, 2, act="tanh", **options)

    return Subject(name, build, takes)


MODELS = [
    stacked("GCN", jk="cat"),
    stacked("GraphSAGE"),
    stacked("GIN"),
    stacked("GAT", heads=2),
    stacked("PNA", aggregators=PNA[0], scalers=PNA[1], deg=DEGREES),
    stacked("EdgeCNN"),
]

SUBJECTS = [*convolutions(), *AGGREGATIONS, *POOLS, *MODELS]
