"""Each convolution against PyG's, from the same state_dict."""

import copy
import dataclasses
import inspect
import io
import pickle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from layers.cases import BASIC, CASES, NODES, assert_same, awkward_edges, outcome
from torch.nn.parameter import is_lazy
from torch_geometric import EdgeIndex
from torch_geometric import nn as pyg
from torch_geometric.utils import coalesce, to_torch_coo_tensor

from gnnreduce import Graph, layers

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning"),
    pytest.mark.usefixtures("float64", "default_device"),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_outputs_and_gradients_are_pygs(case):
    ours, theirs = case.twins()
    args, kwargs = case.inputs()
    assert_same(outcome(ours, args, kwargs), outcome(theirs, args, kwargs))
    if "cached" not in case.options:
        with torch.no_grad():
            assert_same(ours(*args, **kwargs), theirs(*args, **kwargs))


def can_be_lazy(case):
    names = "GCNConv", "SAGEConv", "GraphConv", "GATConv", "GATv2Conv", "TransformerConv", "SGConv"
    needs_width = isinstance(case.options.get("aggr"), list) or "project" in case.options
    return case.name in names and not needs_width


@pytest.mark.parametrize("case", list(filter(can_be_lazy, CASES)), ids=str)
def test_a_lazy_layer_draws_the_same_weights_as_pygs(case):
    widths, *others = case.args
    options = {key: -1 if key == "edge_dim" else value for key, value in case.options.items()}
    lazy = dataclasses.replace(
        case, args=((-1, -1) if isinstance(widths, tuple) else -1, *others), options=options
    )
    (args, kwargs), drawn = case.inputs(), []
    for library in layers, pyg:
        torch.manual_seed(0)
        layer = lazy.build(library)
        layer(*args, **kwargs)
        drawn.append([p for p in layer.parameters() if not is_lazy(p) and p.dim() > 1])
    assert_same(*drawn, 0)


@pytest.mark.parametrize("case", BASIC, ids=str)
def test_any_small_graph(case):
    ours, theirs = case.twins()

    @settings(max_examples=12)
    @given(st.data(), st.integers(1, 7))
    def check(data, nodes):
        node = st.integers(0, nodes - 1)
        pairs = data.draw(st.lists(st.tuples(node, node), min_size=1, max_size=25))
        args, kwargs = case.inputs(torch.tensor(pairs).t().contiguous(), nodes)
        assert_same(outcome(ours, args, kwargs), outcome(theirs, args, kwargs), 1e-6)

    check()


@pytest.mark.parametrize("case", BASIC, ids=str)
def test_no_edges_and_no_nodes(case):
    ours, theirs = case.twins()
    nothing = torch.zeros(2, 0, dtype=torch.long)
    args, kwargs = case.inputs(nothing)
    expected = outcome(theirs, args, kwargs)
    assert_same(outcome(ours, args, kwargs), expected)
    empty = outcome(ours, *case.inputs(nothing, nodes=0))["output 0"]
    assert empty.shape == (0, expected["output 0"].shape[1])


@pytest.mark.parametrize("case", [c for c in CASES if "cached" not in c.options][::3], ids=str)
def test_every_form_of_graph_gives_the_same_bits(case):
    ours, _ = case.twins()
    args, kwargs = case.inputs()
    expected, edges = outcome(ours, args, kwargs), args[-1]
    size = NODES
    if case.x in ("pair", "sources") and "flow" not in case.options:
        size = NODES, NODES - 3
        kwargs.pop("size", None)  # The graph knows.
    pair = size if isinstance(size, tuple) else (size, size)
    forms = [Graph(edges, size), EdgeIndex(edges, sparse_size=pair)]
    for graph in forms + ([] if case.x == "sources" else [edges.int(), edges.t().contiguous().t()]):
        actual = outcome(ours, (*args[:-1], graph), kwargs)
        if "output 1" in actual:
            actual["output 1"] = actual["output 1"].long()
        assert_same(actual, expected, 0)


def _takes_sparse(case):
    options = case.options
    return (
        case.name != "RGCNConv"
        and case.x in ("nodes", "pair")
        and not ({"flow", "cached"} & options.keys())
        and not (case.name == "GraphConv" and options.get("aggr") == "max")
        and case.takes.keys() <= {"edge_attr"}
    )


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr], ids=str)
@pytest.mark.parametrize("case", [c for c in CASES if _takes_sparse(c)], ids=str)
def test_sparse_adjacency(case, layout, device):
    if device.type == "cuda" and case.options.get("aggr") in ("min", "max"):
        pytest.skip("PyG's sparse product has no min or max on a GPU")
    ours, theirs = case.twins()
    targets = NODES - 3 if case.x == "pair" else NODES
    entries = coalesce(awkward_edges(NODES, targets).flip(0))
    args, kwargs = case.inputs(entries.flip(0))
    values = torch.rand(entries.shape[1]) + 0.1
    if case.takes and case.name.startswith("GAT"):  # There PyG wants them as the matrix's values.
        layout = torch.sparse_coo
        kwargs.pop("return_attention_weights", None)  # PyG then fails to build its matrix.
        values = kwargs.pop("edge_attr").detach()
    matrix = to_torch_coo_tensor(entries, values, (targets, NODES)).to_sparse(layout=layout)
    args = (*args[:-1], matrix)
    assert_same(outcome(ours, args, kwargs), outcome(theirs, args, kwargs))


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc], ids=str)
def test_a_sparse_matrix_gets_gradients_for_its_values(layout):
    entries = coalesce(awkward_edges())
    dense = torch.zeros(NODES, NODES).index_put(tuple(entries), torch.rand(entries.shape[1]) + 0.1)
    dense.requires_grad_()
    conv, x = layers.GCNConv(3, 2), torch.randn(NODES, 3)
    looped = dense + torch.eye(NODES)
    scale = looped.sum(1).rsqrt()
    expected = conv.lin(scale[:, None] * looped * scale @ x)
    actual = conv(x, dense.to_sparse(layout=layout))
    assert_same(actual, expected)
    grads = [torch.autograd.grad(out.square().sum(), dense)[0] for out in (actual, expected)]
    assert_same(grads[0], grads[1] * (dense != 0))


@pytest.mark.parametrize("case", BASIC, ids=str)
def test_it_is_its_namesake_to_a_caller(case):
    torch.manual_seed(1)
    ours = case.build(layers)
    torch.manual_seed(1)
    theirs = case.build(pyg)
    assert_same(ours.state_dict(), theirs.state_dict(), 0)
    assert isinstance(ours, type(theirs))
    assert repr(ours) == repr(theirs)
    for method in "__init__", "forward":
        signatures = [inspect.signature(getattr(each, method)) for each in (ours, theirs)]
        mine, other = ([(p.name, p.default) for p in s.parameters.values()] for s in signatures)
        assert mine == other


@pytest.mark.parametrize("case", BASIC + [c for c in CASES if "cached" in c.options], ids=str)
def test_copies_of_a_layer_that_has_run_are_equal_and_independent(case):
    ours, _ = case.twins()
    args, kwargs = case.inputs()
    ours(*args, **kwargs)
    expected, saved = outcome(ours, args, kwargs), io.BytesIO()
    torch.save(ours, saved)
    saved.seek(0)
    copies = (
        copy.deepcopy(ours),
        pickle.loads(pickle.dumps(ours)),
        torch.load(saved, weights_only=False),
    )
    with torch.no_grad():
        for parameter in ours.parameters():
            parameter.zero_()
    for other in copies:
        assert type(other) is type(ours)
        assert_same(outcome(other, args, kwargs), expected, 0)


@pytest.mark.parametrize("case", BASIC, ids=str)
def test_second_derivatives_are_pygs(case):
    def curvature(layer):
        (slope,) = torch.autograd.grad(
            layer(*args, **kwargs).sin().sum(), args[0], create_graph=True
        )
        return torch.autograd.grad(slope.square().sum(), args[0])

    args, kwargs = case.inputs()
    assert_same(*map(curvature, case.twins()), 1e-6)


@pytest.mark.parametrize("case", BASIC, ids=str)
def test_torch_func(case):
    ours, _ = case.twins()
    (x, *rest), kwargs = case.inputs()
    x, kwargs = x.detach(), {name: value.detach() for name, value in kwargs.items()}

    def run(x):
        return ours(x, *rest, **kwargs)

    tangent, step = torch.randn_like(x), 1e-6
    slope = (run(x + step * tangent) - run(x - step * tangent)) / (2 * step)
    assert_same(torch.func.jvp(run, (x,), (tangent,))[1], slope, 1e-5)
    assert_same(torch.vmap(run)(torch.stack([x, tangent])), torch.stack([run(x), run(tangent)]))
    assert_same((torch.func.grad(lambda x: run(x).sum())(x) * tangent).sum(), slope.sum(), 1e-5)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("case", BASIC, ids=str)
def test_bfloat16(case, autocast, device):
    torch.set_default_dtype(torch.float32)
    ours, _ = case.twins(torch.float32)
    args, kwargs = case.inputs(dtype=torch.float32)
    expected = ours(*args, **kwargs)
    if not autocast:
        ours = ours.bfloat16()
        args = [a.bfloat16() if a.is_floating_point() else a for a in args]
        kwargs = {k: v.bfloat16() if v.is_floating_point() else v for k, v in kwargs.items()}
    with torch.autocast(device.type, torch.bfloat16, enabled=autocast):
        actual = ours(*args, **kwargs)
    assert autocast or actual.dtype == torch.bfloat16
    assert (actual - expected).abs().max() < 0.05 * expected.abs().max()
    actual.sum().backward()
    assert all(p.grad.isfinite().all() for p in ours.parameters() if p.grad is not None)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_autocast_gives_the_dtype_that_pyg_gives(case, device):
    torch.set_default_dtype(torch.float32)
    args, kwargs = case.inputs(dtype=torch.float32)
    ours, theirs = case.twins(torch.float32)
    with torch.autocast(device.type), torch.no_grad():
        try:
            expected = theirs(*args, **kwargs)
        except (RuntimeError, NotImplementedError):
            pytest.skip("PyG does not run this under autocast")
        actual = ours(*args, **kwargs)
    if isinstance(expected, tuple):
        actual, expected = actual[0], expected[0]
    assert actual.dtype == expected.dtype


@pytest.mark.parametrize("case", CASES[::2], ids=str)
def test_the_result_may_be_changed_in_place(case):
    def rectified(layer, relu):
        def run(*args, **kwargs):
            out = layer(*args, **kwargs)
            return relu(out[0] if isinstance(out, tuple) else out)

        return run

    args, kwargs = case.inputs()
    ours, theirs = case.twins()
    expected = outcome(theirs, args, kwargs, rectified(theirs, torch.relu))
    assert_same(outcome(ours, args, kwargs, rectified(ours, torch.relu_)), expected)
