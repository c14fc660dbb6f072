"""Calls that between them reach every kind of kernel, forward and backward."""

import oracle
import torch

import gnnreduce as gr

NODES = 12
# The same 2 × E ids, laid out in memory in other ways.
LAYOUTS = {
    "contiguous": lambda edges: edges,
    "transposed": lambda edges: edges.T.contiguous().T,
    "sliced": lambda edges: edges.repeat_interleave(3, 1)[:, 1::3],
    "one row twice": lambda edges: edges[0].expand(2, -1),
}


def hub_graph(device="cpu", hub=300):
    return gr.Graph(oracle.edges(NODES, NODES, 60, device, hub=hub), NODES)


def aggregations(graph, x):
    """Every reduction, plain and weighted."""
    target, weight = graph.edge_index[1], x.new_ones(graph.num_edges)
    for reduce in oracle.REDUCTIONS:
        for given in None, weight:
            gr.propagate(x, graph, reduce, edge_weight=given)
    messages = gr.gather_coo(x, target)
    gr.propagate(x, graph, ["sum", "min", "max", "mean"], edge_weight=weight, edge_attr=messages)
    gr.propagate(x, graph, edge_attr=weight)
    gr.scatter_min(messages, target, 0)
    gr.scatter_max(messages, target, 0)
    if x.is_floating_point():
        gr.scatter_std(messages, target, 0)
        gr.scatter_logsumexp(messages, target, 0)


def training_inputs(graph, dtype=torch.float32, row=(2, 8)):
    shapes = (NODES, *row), (graph.num_edges,), (NODES, row[0]), row
    return [torch.randn(shape).to(graph.device, dtype).requires_grad_() for shape in shapes]


def training_step(graph, x, weight, score, vector):
    """The results and the gradients of a model that uses each operator on a built graph."""
    results = [
        gr.propagate(x, graph, edge_weight=weight),
        gr.propagate(x, graph, "mean"),
        gr.propagate(x, graph, "max"),
        gr.propagate(x, graph, "min", edge_weight=weight),
        gr.sddmm(x, x, graph, "sub"),
        gr.edge_softmax(weight, graph),
        gr.gat_attention(x, score, score, graph),
        gr.gatv2_attention(x, x, vector, graph),
        gr.dot_attention(x, x, x, graph),
    ]
    loss = sum(result.square().sum() for result in results)
    return [*results, *torch.autograd.grad(loss, [x, weight, score, vector])]


def assert_same_bits(first, second):
    for a, b in zip(first, second, strict=True):
        oracle.assert_close(a, b, rtol=0, atol=0)
