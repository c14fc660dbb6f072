"""Every convolution with each of its options, and the means to compare two versions of one."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field

import torch
from torch import nn
from torch_geometric import nn as pyg

from gnnreduce import layers

NODES, EDGES, WIDTH = 12, 40, 6
DEGREES = torch.tensor([1, 3, 4, 2, 2])
SCALERS = ["identity", "amplification", "attenuation", "linear", "inverse_linear"]


# PyG writes into a class whether its first instance can use a sparse product, so that one must.
for _name in "GCNConv", "SAGEConv", "GraphConv", "SGConv", "APPNP", "GCN2Conv":
    getattr(pyg, _name)(1, 1)
pyg.GINConv(nn.Identity())


def here(constant):
    """A tensor or a layer that was made at import, on the device of the test."""
    return constant.to(torch.get_default_device())


def awkward_edges(sources=NODES, targets=NODES, edges=EDGES):
    """Unsorted edges with duplicates, repeated self-loops and an isolated last node."""
    ends = [torch.randint(count - 1, (edges - 6,)) for count in (sources, targets)]
    awkward = torch.tensor([[0, 0, 1, 2, 2, 3], [0, 0, 1, 4, 4, 1]])
    return torch.cat([torch.stack(ends), awkward], 1)[:, torch.randperm(edges)]


def rectified(inputs):
    first = nn.Linear(inputs, 7), nn.ReLU(), nn.Linear(7, 6, bias=False), nn.ReLU(inplace=True)
    return nn.Sequential(*first, nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 5), nn.ReLU())


def mlp(inputs, outputs=5):
    return nn.Sequential(nn.Linear(inputs, 7), nn.Tanh(), nn.Linear(7, outputs))


class Largest(pyg.Aggregation):
    """An aggregation that gnnreduce does not know."""

    def forward(self, x, index=None, ptr=None, dim_size=None, dim=-2):
        return self.reduce(x.square(), index, ptr, dim_size, dim, "max")


@dataclass
class Case:
    name: str
    args: tuple | Callable = (WIDTH, 4)
    options: dict = field(default_factory=dict)
    # What `forward` takes besides x and the edges: keyword -> the shape of one edge's value.
    takes: dict = field(default_factory=dict)
    x: str = "nodes"  # or: pair, sources, batched, ids, none
    call: dict = field(default_factory=dict)

    def __str__(self):
        args = "" if callable(self.args) else self.args
        parts = self.name, args, *self.options.items(), *self.takes, self.x, *self.call
        return "".join(c for c in "-".join(map(str, parts)) if c not in " '()\n")[:110]

    def build(self, library):
        args = self.args() if callable(self.args) else self.args
        return getattr(library, self.name)(*args, **self.options)

    def twins(self, dtype=torch.float64):
        """Our layer and PyG's, with the same weights, none of them zero."""
        theirs, ours = self.build(pyg).to(dtype), self.build(layers).to(dtype)
        args, kwargs = self.inputs(dtype=dtype)
        theirs(*args, **kwargs)  # Lazy layers take their sizes.
        theirs.reset_parameters()
        with torch.no_grad():
            for parameter in theirs.parameters():
                parameter.add_(torch.rand_like(parameter) / 5)
        ours.load_state_dict(theirs.state_dict())
        return ours, theirs

    def inputs(self, edge_index=None, nodes=NODES, dtype=torch.float64):
        def rows(*shape):
            return torch.randn(*shape, dtype=dtype, requires_grad=True)

        is_bipartite = self.x in ("pair", "sources")
        targets = nodes - 3 if is_bipartite and "flow" not in self.options else nodes
        if edge_index is None:
            edge_index = awkward_edges(nodes, targets)
        x = {
            "nodes": lambda: rows(nodes, WIDTH),
            "pair": lambda: (rows(nodes, WIDTH), rows(targets, WIDTH)),
            "sources": lambda: (rows(nodes, WIDTH), None),
            "batched": lambda: rows(2, nodes, WIDTH),
            "ids": lambda: torch.randint(WIDTH, (nodes,)),
            "none": lambda: None,
        }[self.x]()
        edges, kwargs = edge_index.shape[1], dict(self.call)
        for name, shape in self.takes.items():
            if name == "edge_weight":
                kwargs[name] = (torch.rand(edges, *shape, dtype=dtype) + 0.1).requires_grad_()
            elif name == "edge_type":
                kwargs[name] = torch.randint(self.args[2], (edges,))
            else:
                kwargs[name] = rows(edges, *shape)
        if self.x == "sources":
            kwargs["size"] = nodes, targets
        if self.name == "GCN2Conv":
            return (x, rows(nodes, WIDTH), edge_index), kwargs
        return (x, edge_index), kwargs


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    return (
        [t for part in value for t in tensors_in(part)] if isinstance(value, (tuple, list)) else []
    )


def outcome(layer, args, kwargs=None, function=None):
    """The outputs, and the gradients of a fixed function of them for all inputs and parameters."""
    kwargs = kwargs or {}
    # On a GPU, a tensor that a layer makes with no device must not land there by default.
    with nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu"):
        outputs = tensors_in((layer if function is None else function)(*args, **kwargs))
    outputs = [out if out.layout == torch.strided else out.to_dense() for out in outputs]
    inputs = [t for t in tensors_in((args, kwargs)) if t.requires_grad]
    leaves = {f"input {i}": t for i, t in enumerate(inputs)}
    leaves.update(layer.named_parameters() if layer is not None else {})
    loss = sum(
        (out * torch.arange(1, out.numel() + 1).view(out.shape).to(out).cos()).sum()
        for out in outputs
        if out.is_floating_point()
    )
    grads = [None] * len(leaves)
    if loss.requires_grad:
        grads = torch.autograd.grad(loss, list(leaves.values()), allow_unused=True)
    result = {f"output {i}": out.detach() for i, out in enumerate(outputs)}
    for (name, leaf), grad in zip(leaves.items(), grads, strict=True):
        result[name] = torch.zeros_like(leaf) if grad is None else grad
    return result


def assert_same(actual, expected, tolerance=1e-8):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


WEIGHTED, ATTRIBUTED, TYPED = {"edge_weight": ()}, {"edge_attr": (3,)}, {"edge_type": ()}
REVERSED = {"flow": "target_to_source"}
WEIGHTS = {"return_attention_weights": True}
WIDER, PAIRED, LAZY = (WIDTH, 9), ((WIDTH, WIDTH), 4), (-1, 4)


def _normalised(name, args, *options):
    return [
        Case(name, args, each, takes)
        for each in ({}, {"add_self_loops": False}, REVERSED, {"aggr": "mean"}, *options)
        for takes in ({}, WEIGHTED)
    ]


def _attention(name):
    heads, edges = {"heads": 3}, {"heads": 2, "edge_dim": 3}
    return [
        Case(name, options=heads),
        Case(name, options={"concat": False}),
        Case(name, options={**heads, "concat": False, "bias": False}),
        Case(name, options={**heads, "aggr": "max"}),
        Case(name, options={**edges, "aggr": "mean"}, takes=ATTRIBUTED),
        Case(name, options={**edges, **REVERSED}, takes=ATTRIBUTED, call=WEIGHTS),
        Case(name, options=edges, takes=ATTRIBUTED, call=WEIGHTS),
        Case(name, options=heads, call=WEIGHTS),
        Case(name, options=heads, x="pair"),
        Case(name, PAIRED, edges, ATTRIBUTED, "pair"),
        Case(name, PAIRED, heads),
        Case(name, LAZY, heads),
    ]


def _gat(name):
    edges = {"heads": 2, "edge_dim": 3}
    fills = 0.5, "add", "max", torch.tensor([1.0, 2.0, 3.0])
    return [
        *_attention(name),
        *(Case(name, options={**edges, "fill_value": v}, takes=ATTRIBUTED) for v in fills),
        Case(name, options={**edges, "add_self_loops": False}, takes=ATTRIBUTED, call=WEIGHTS),
        Case(name, options={"edge_dim": 1}, takes={"edge_attr": ()}),
        Case(name, options=edges),
        Case(name, options={"heads": 2, "residual": True, "negative_slope": 0.7}),
        Case(name, PAIRED, {"residual": True, **REVERSED}, x="pair"),
    ]


def _pna(aggregators=("mean", "min", "max", "std"), takes=None, **options):
    def args():
        return WIDTH, 4, list(aggregators), SCALERS, DEGREES

    return Case("PNAConv", args, options, takes or {})


def _rgcn(relations, outputs=4, x="nodes", **options):
    return Case(
        "RGCNConv", (NODES if x == "none" else WIDTH, outputs, relations), options, TYPED, x
    )


CASES = [
    *_normalised("GCNConv", (WIDTH, 4), {"improved": True}, {"normalize": False}),
    Case("GCNConv", WIDER, takes=WEIGHTED),
    Case("GCNConv", WIDER, {"aggr": "max", "bias": False}),
    Case("GCNConv", LAZY),
    Case("GCNConv", options={"cached": True}),
    Case("GCNConv", takes=WEIGHTED, x="batched"),
    Case("GCNConv", WIDER, x="batched"),
    Case("GCNConv", options={"normalize": False}, takes={"edge_weight": (1,)}),
    *(
        Case("SAGEConv", args, x=x)
        for args in (PAIRED, WIDER)
        for x in ("nodes", "pair", "sources")
    ),
    *(
        Case("SAGEConv", options={"aggr": aggr})
        for aggr in ("sum", "max", "min", "mul", "var", "std", "softmax", "powermean", Largest())
    ),
    Case("SAGEConv", options={"aggr": ["mean", "max", "std", "softmax", "var", Largest()]}),
    Case("SAGEConv", options={"aggr": "softmax", "aggr_kwargs": {"learn": True}}),
    Case("SAGEConv", options={"aggr": "powermean", "aggr_kwargs": {"p": 2.0, "learn": True}}),
    Case("SAGEConv", options={"aggr": "var", "aggr_kwargs": {"semi_grad": True}}),
    Case("SAGEConv", options={"normalize": True, "project": True, "bias": False}),
    Case("SAGEConv", options={"root_weight": False}),
    Case("SAGEConv", options={"project": True, **REVERSED}, x="pair"),
    Case("SAGEConv", options={"decomposed_layers": 1, "node_dim": 0}),
    Case("SAGEConv", ((-1, -1), 4), x="pair"),
    Case("SAGEConv", x="batched"),
    *(
        Case("GraphConv", options={"aggr": aggr}, takes=takes)
        for aggr in ("add", "mean", "max", "std")
        for takes in ({}, WEIGHTED)
    ),
    Case("GraphConv", WIDER, {"bias": False, **REVERSED}, WEIGHTED),
    Case("GraphConv", PAIRED, takes=WEIGHTED, x="pair"),
    Case("GraphConv", LAZY, takes=WEIGHTED),
    Case("GraphConv", takes=WEIGHTED, x="sources"),
    Case("GraphConv", options={"aggr": "max"}, takes=WEIGHTED, x="batched"),
    *(
        Case("GINConv", lambda: (mlp(WIDTH),), {"eps": 0.3, "train_eps": x == "nodes"}, x=x)
        for x in ("nodes", "pair", "sources", "batched")
    ),
    Case("GINConv", lambda: (rectified(WIDTH),)),
    Case("GINConv", lambda: (mlp(WIDTH),), {"aggr": "softmax", **REVERSED}),
    Case("GINEConv", lambda: (mlp(WIDTH),), {"train_eps": True}, {"edge_attr": (WIDTH,)}),
    *(
        Case("GINEConv", lambda: (mlp(WIDTH),), {"edge_dim": 3, "eps": 0.3}, ATTRIBUTED, x)
        for x in ("nodes", "pair", "sources")
    ),
    *_gat("GATConv"),
    Case("GATConv", PAIRED, {"heads": 2}, x="sources"),
    Case("GATConv", takes=ATTRIBUTED),
    *_gat("GATv2Conv"),
    Case("GATv2Conv", options={"heads": 2, "share_weights": True}),
    Case("GATv2Conv", options={"share_weights": True}, x="pair"),
    *_attention("TransformerConv"),
    Case("TransformerConv", options={"heads": 2, "beta": True}),
    Case("TransformerConv", options={"heads": 2, "beta": True, "concat": False}),
    Case(
        "TransformerConv", options={"root_weight": False}, call={"return_attention_weights": False}
    ),
    Case("TransformerConv", options={"heads": 2}, takes={"edge_attr": (2, 4)}),
    _pna(),
    _pna(("sum", "var", "mul"), train_norm=True),
    _pna(("softmax", "mean"), towers=2),
    _pna(towers=2, divide_input=True, post_layers=2, act="tanh"),
    _pna(takes=ATTRIBUTED, edge_dim=3, towers=2),
    _pna(takes=ATTRIBUTED, edge_dim=3, pre_layers=2, act="tanh"),
    _pna(**REVERSED),
    *(
        Case("EdgeConv", network, options, x=x)
        for network in (
            lambda: (mlp(2 * WIDTH),),
            lambda: (nn.Linear(2 * WIDTH, 4),),
            lambda: (pyg.MLP([2 * WIDTH, 7, 4], act="tanh", norm=None),),
        )
        for options, x in (({}, "nodes"), ({"aggr": "sum"}, "pair"), (REVERSED, "batched"))
    ),
    *(_rgcn(r, o, aggr=a) for r, o in ((3, 4), (3, 8), (20, 4)) for a in ("mean", "add", "max")),
    *(_rgcn(r, **o) for r in (3, 20) for o in ({"num_bases": 2}, {"num_blocks": 2}, REVERSED)),
    *(_rgcn(3, x=x, aggr=a) for x in ("ids", "none", "pair") for a in ("mean", "min")),
    _rgcn(20, aggr="std", root_weight=False, bias=False),
    _rgcn(2, aggr=Largest()),
    *_normalised("APPNP", (3, 0.2), {"normalize": False}),
    Case("APPNP", (2, 0.1), {"cached": True}, x="batched"),
    *_normalised("SGConv", (WIDTH, 4, 2)),
    Case("SGConv", WIDER, {"K": 3, "bias": False}, WEIGHTED),
    Case("SGConv", options={"K": 0}),
    Case("SGConv", LAZY, {"cached": True}),
    *_normalised("GCN2Conv", (WIDTH, 0.2, 0.5, 2), {"normalize": False}, {"shared_weights": False}),
    Case("GCN2Conv", (WIDTH, 0.1), {"cached": True}),
]


def _first_of_each_layer(cases):
    return list({case.name: case for case in reversed(cases)}.values())[::-1]


# Each layer as it comes, and with values on the edges where it takes them.
BASIC = _first_of_each_layer(CASES)
BASIC += [
    case
    for case in _first_of_each_layer(
        [c for c in CASES if c.takes and c.x == "nodes" and not c.call and "aggr" not in c.options]
    )
    if not any(case is other for other in BASIC)
]
