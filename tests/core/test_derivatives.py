"""First and second derivatives, in both directions, against finite differences and a loop."""

from functools import partial

import oracle
import pytest
import torch
from oracle import assert_close
from torch.autograd import gradcheck, gradgradcheck
from torch.func import jacfwd, jacrev

import gnnreduce as gr


def check(function, *shapes, device):
    # Apart from 0 and from each other, so that no kink lies within a finite difference.
    inputs = [
        ((torch.rand(shape, dtype=torch.float64) + 0.5) * torch.randn(shape).sign())
        .to(device)
        .requires_grad_()
        for shape in shapes
    ]
    assert gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)


INDICES = {
    "rows": ((6, 3), 0, [2, 0, 2, 3, 2, 0]),
    "narrow": ((2, 6), 1, [2, 0, 2, 3, 2, 0]),
    "batched": ((2, 4, 3), 1, [[1, 0, 1, 1], [3, 3, 0, 3]]),
    "full": ((4, 2), 0, [[1, 3], [0, 3], [1, 0], [1, 3]]),
}


@pytest.mark.parametrize("kind", INDICES)
@pytest.mark.parametrize("name", [*oracle.REDUCTIONS, "std", "logsumexp", "softmax", "log_softmax"])
def test_scatter(device, name, kind):
    shape, dim, index = INDICES[kind]
    index, function = torch.tensor(index, device=device), getattr(gr, f"scatter_{name}")

    def value(src, out=None):
        given = {} if out is None else {"out": out.abs() if name == "std" else out.clone()}
        if name == "std" and out is not None:
            given["out"] = given["out"].clone()
        result = function(src, index, dim, dim_size=4, **given)
        return result[0] if isinstance(result, tuple) else result

    check(value, shape, device=device)
    if "softmax" not in name:
        check(value, shape, (*shape[:dim], 4, *shape[dim + 1 :]), device=device)


@pytest.mark.parametrize("reduce", oracle.REDUCTIONS)
@pytest.mark.parametrize("marks", [[1, 3, 3, 5], [[0, 3, 3, 6], [1, 2, 5, 5]]])
def test_segments(device, reduce, marks):
    indptr = torch.tensor(marks, device=device)
    shape = (*indptr.shape[:-1], 6, 3)
    check(lambda src: gr.segment_csr(src, indptr, reduce=reduce), shape, device=device)
    check(lambda src: gr.segment_coo(src[..., :4, :], indptr, reduce=reduce), shape, device=device)


@pytest.mark.parametrize("marks", [[1, 3, 3, 5], [[0, 3, 3, 5], [1, 2, 5, 5]]])
def test_gathers(device, marks):
    marks = torch.tensor(marks, device=device)
    check(lambda src: gr.gather_csr(src, marks), (*marks.shape[:-1], 3, 2), device=device)
    check(lambda src: gr.gather_coo(src, marks), (*marks.shape[:-1], 6, 2), device=device)


def small_graph(device):
    # No edge is repeated, since two equal messages tie.
    edge_index = torch.tensor([[0, 3, 1, 2, 0, 1, 3], [2, 0, 2, 2, 0, 1, 2]], device=device)
    return gr.Graph(edge_index, (5, 4))


@pytest.mark.parametrize("reduce", [*oracle.REDUCTIONS, ["max", "mean", "min", "mul"]], ids=str)
def test_propagate(device, reduce):
    graph, x = small_graph(device), (5, 2, 3)
    check(lambda x: gr.propagate(x, graph, reduce), x, device=device)
    for weight in (7,), (7, 2), (7, 2, 3):
        check(lambda x, w: gr.propagate(x, graph, reduce, edge_weight=w), x, weight, device=device)


@pytest.mark.parametrize("reduce", oracle.REDUCTIONS)
@pytest.mark.parametrize("combine", ["add", "sub", "mul", "div"])
def test_propagate_with_edge_features(device, reduce, combine):
    graph = small_graph(device)

    def value(x, attr, weight=None):
        return gr.propagate(x, graph, reduce, edge_weight=weight, edge_attr=attr, combine=combine)

    check(value, (5, 2, 3), (7, 2, 3), (7, 2), device=device)
    check(value, (5, 3), (7,), device=device)
    fixed = torch.rand(7, 3, dtype=torch.float64, device=device) + 1
    check(lambda x: value(x, fixed, fixed[:, 0]), (5, 3), device=device)


@pytest.mark.parametrize("op", ["dot", "add", "sub", "mul", "div"])
@pytest.mark.parametrize("rows", [((), ()), ((3,), (3,)), ((2, 3), (2, 3)), ((2, 3), (2,))])
def test_sddmm(device, op, rows):
    graph = small_graph(device)
    check(lambda a, b: gr.sddmm(a, b, graph, op), (5, *rows[0]), (4, *rows[1]), device=device)


def test_edge_softmax(device):
    graph = small_graph(device)
    check(lambda scores: gr.edge_softmax(scores, graph), (7, 2), device=device)


def test_complex_sum_mean_and_gather(device):
    index = torch.tensor([1, 0, 1], device=device)
    src = torch.randn(3, 2, dtype=torch.complex128, device=device, requires_grad=True)
    assert_close(gr.scatter_mean(src.conj(), index, 0)[1], (src[0] + src[2]).conj() / 2)
    assert gradcheck(lambda src: gr.gather_coo(gr.scatter_sum(src, index, 0), index), [src])


@pytest.mark.parametrize("factors", [[0, 3, 5], [0, 0, 5], [2, 0, 0, 0], [0], [0, 0]])
def test_product_with_zeros_to_second_order(device, factors):
    src = torch.tensor(factors, dtype=torch.float64, device=device, requires_grad=True)
    index = torch.zeros(len(factors), dtype=torch.int64, device=device)
    assert gradcheck(lambda src: gr.scatter_mul(src, index), [src], check_forward_ad=True)
    assert gradgradcheck(lambda src: gr.scatter_mul(src, index), [src])


@pytest.mark.parametrize("dtype", oracle.FLOATS, ids=str)
@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
def test_gradients_on_a_graph_with_a_hub_and_ties(engine, dtype, reduce):
    edge_index = oracle.edges(40, 6, 60, hub=2100)
    graph, (source, target) = gr.Graph(edge_index.to(engine), (40, 6)), edge_index
    x, weight = oracle.values((40, 19), dtype), oracle.values((len(source),), dtype)
    grad = oracle.values((6, 19), dtype)
    tolerance = {"rtol": 0.02, "atol": 0.02} if dtype.itemsize == 2 else {}
    for inputs in [x], [x, weight]:
        ours = [t.to(engine, copy=True).requires_grad_() for t in inputs]
        theirs = [t.to(torch.float64, copy=True).requires_grad_() for t in inputs]
        weighted = len(inputs) == 2
        result = gr.propagate(ours[0], graph, reduce, edge_weight=ours[1] if weighted else None)
        result.backward(grad.to(engine))
        messages = theirs[0][source] * (theirs[1][:, None] if weighted else 1)
        oracle.reduce_rows(messages, target, 6, reduce).backward(grad.double())
        for a, b in zip(ours, theirs, strict=True):
            assert_close(a.grad, b.grad.to(dtype), **tolerance)


EDGES = [[0, 1, 2, 2, 3, 0, 1, 3, 2], [1, 1, 0, 3, 3, 3, 2, 0, 1]]
NESTED = {
    **{
        name: lambda a, edges, name=name: getattr(gr, f"scatter_{name}")(a, edges[1])
        for name in ("softmax", "log_softmax", "mul", "std", "logsumexp")
    },
    "sddmm": lambda a, edges: gr.sddmm(a[:8].view(4, 2), a[1:].view(4, 2), edges),
    "attention": lambda a, edges: gr.dot_attention(*[a[:8].view(4, 1, 2)] * 3, edges),
    "weighted sum": lambda a, edges: gr.propagate(a[:4], edges, edge_weight=a),
    "weighted max": lambda a, edges: gr.propagate(a[:4], edges, "max", edge_weight=a),
}


@pytest.mark.parametrize("name", NESTED)
def test_forward_over_forward_agrees_with_reverse_over_reverse(device, name):
    edges, at = torch.tensor(EDGES, device=device), torch.rand(9).double().to(device) + 0.5
    function = partial(NESTED[name], edges=edges)
    expected = jacrev(jacrev(function))(at)
    assert expected.abs().max() > 0
    assert_close(jacfwd(jacfwd(function))(at), expected)
