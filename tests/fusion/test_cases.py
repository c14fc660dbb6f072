"""Message code that a compiler could easily get wrong."""

import copy
import pickle

import numpy as np
import pytest
import torch
from fusion.programs import assert_alike, derivatives, edges_of
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn as pyg
from torch_geometric.utils import softmax

import gnnreduce as gr
from gnnreduce._base import torch_private
from gnnreduce._fusion.engines import eager

NODES, WIDTH = 13, 16
ENTRIES = {
    "accelerate": gr.accelerate,
    "backend": lambda model: torch.compile(model, backend="gnnreduce", dynamic=True),
    "both": lambda model: torch.compile(gr.accelerate(model), backend="gnnreduce"),
}


@pytest.fixture(params=ENTRIES)
def entry(request):
    return ENTRIES[request.param]


@pytest.fixture
def inputs():
    torch.manual_seed(0)
    ends = edges_of("loops", NODES, NODES)
    return torch.randn(NODES, WIDTH), ends, torch.randn(ends.shape[1], WIDTH)


class Layer(pyg.MessagePassing):
    def __init__(self, code=None, aggr="sum", net=None):
        super().__init__(aggr)
        self.code, self.scale = code or _usual, 1.0
        self.net = net or nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH))

    def forward(self, x, ends, attr):
        return self.propagate(ends, x=x, attr=attr)

    def message(self, x_i, x_j, attr):
        """A docstring is no obstacle."""
        return self.code(self, x_i, x_j, attr)


def _usual(self, x_i, x_j, attr):
    return self.net(x_i * x_j + attr) * self.scale


def is_fused(model, *inputs):
    report = gr.fusion_report(model, *inputs)
    return bool(report) and all(place.fused for place in report)


def check(entry, model, inputs, fuses=True, orders=2):
    ours = entry(copy.deepcopy(model))
    assert_alike(
        derivatives(ours, *inputs, orders=orders), derivatives(model, *inputs, orders=orders)
    )
    assert fuses is None or is_fused(ours, *inputs) == fuses
    return ours


SPELLINGS = {
    "None": lambda self, x_i, x_j, attr: attr[:, 0][:, None] * x_j,
    "view": lambda self, x_i, x_j, attr: attr[:, 0].view(-1, 1) * x_j,
    "unsqueeze": lambda self, x_i, x_j, attr: x_j.mul(attr.sum(1).unsqueeze(-1)),
    "matmul": lambda self, x_i, x_j, attr: (x_j - x_i) @ self.net[0].weight,
    "einsum": lambda self, x_i, x_j, attr: torch.einsum("ei,oi->eo", x_j, self.net[0].weight),
    "heads": lambda self, x_i, x_j, attr: (
        (x_i * x_j).view(-1, 2, 8).sum(-1, keepdim=True).sigmoid() * attr.view(-1, 2, 8)
    ).reshape(-1, WIDTH),
    "split": lambda self, x_i, x_j, attr: torch.mul(*(x_i * x_j + attr).split(8, -1)),
    "chunk": lambda self, x_i, x_j, attr: self.net(x_j * attr).chunk(2, 1)[1].sigmoid(),
    "unbind": lambda self, x_i, x_j, attr: (x_i * x_j).view(-1, 2, 8).unbind(1)[0].sin(),
    "keywords": lambda self, x_i, x_j, attr: torch.stack(
        [torch.sin(input=x_j), torch.mul(input=x_i, other=attr)], axis=1
    ).mean(1),
    "hstack": lambda self, x_i, x_j, attr: torch.hstack([x_j, attr]).type(x_i.dtype).sin(),
    "numpy": lambda self, x_i, x_j, attr: x_j * attr * np.float32(2) / np.int64(3),
    "extremes": lambda self, x_i, x_j, attr: torch.max(x_i, x_j) * x_j.min(attr),
    "masks": lambda self, x_i, x_j, attr: (
        torch.where((x_i > 0) & (x_j > 0) | (attr > 1), 1.0, -2.0) * x_j + (attr < 0) * 0.5
    ),
    "in place": lambda self, x_i, x_j, attr: F.relu(self.net(x_j).add_(x_i), inplace=True),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_is_fused(entry, inputs, name):
    check(entry, Layer(SPELLINGS[name]), inputs)


def test_edge_conv_of_pygs_own_mlp(entry, inputs):
    network = pyg.MLP([2 * WIDTH, WIDTH, WIDTH], norm=None)
    check(entry, pyg.EdgeConv(network, "mean"), inputs[:2])


@pytest.mark.parametrize("aggr", ["sum", "mean", "max"])
def test_a_node_with_no_edges_gets_zero_and_not_the_bias(entry, inputs, aggr):
    ours = check(entry, Layer(aggr=aggr), inputs)
    assert not ours(*inputs)[-2:].any()


@pytest.mark.parametrize("aggr", ["sum", "max"])
def test_nan_at_a_node_with_no_edges_reaches_nothing(entry, inputs, aggr):
    inputs[0][-1] = torch.nan
    model = Layer(lambda self, x_i, x_j, attr: self.net(x_j - x_i) * self.net(x_i), aggr)
    ours = check(entry, model, inputs)
    assert all(each.isfinite().all() for each in derivatives(ours, *inputs))


def test_dropout_has_a_mask_for_each_edge_and_the_same_one_backward(entry):
    model = entry(Layer(lambda self, x_i, x_j, attr: F.dropout(x_j, 0.25, self.training) * attr))
    x, ends = torch.ones(3, WIDTH), torch.tensor([[0], [1]]).repeat(1, 1000)
    attr = torch.ones(1000, WIDTH, requires_grad=True)
    assert is_fused(model, x, ends, attr)
    torch.manual_seed(1)
    out = model(x, ends, attr)
    (mask,) = torch.autograd.grad(out.sum(), attr)
    torch.testing.assert_close(mask.unique(), torch.tensor([0, 4 / 3]))
    torch.testing.assert_close(mask.sum(0), out[1], rtol=1e-4, atol=0)
    assert abs((mask == 0).float().mean() - 0.25) < 0.015
    assert len(mask.unique(dim=0)) > 700
    assert not torch.equal(model(x, ends, attr), out)
    torch.manual_seed(1)
    assert torch.equal(model(x, ends, attr), out)
    assert model.eval()(x, ends, attr)[1].tolist() == [1000] * WIDTH


def test_batch_norm_sees_all_edges_once(entry, inputs):
    model = Layer(net=nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH), nn.SiLU()))
    ours = check(entry, model, inputs)
    for found, expected in zip(ours.buffers(), model.buffers(), strict=True):
        torch.testing.assert_close(found, expected)
    check(entry, model.eval(), inputs)


CHANGES = {
    "attribute": lambda model: setattr(model, "scale", -2.0),
    "submodule": lambda model: model.net.__setitem__(1, nn.Softplus()),
    "weights": lambda model: model.net[0].weight.data.mul_(2),
    "frozen": lambda model: model.net[0].requires_grad_(False),
    "hook": lambda model: model.net[0].register_forward_hook(lambda _, __, out: out.flip(0)),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_between_calls_is_seen(entry, inputs, name):
    theirs = Layer()
    ours = copy.deepcopy(theirs)
    run = entry(ours)
    derivatives(run, *inputs)
    CHANGES[name](ours), CHANGES[name](theirs)
    assert_alike(derivatives(run, *inputs), derivatives(theirs, *inputs))


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = Layer()

    def forward(self, x, ends, attr):
        x, attr = x * 1, attr * 1
        for _ in range(2):
            out = self.layer(x, ends, attr)
            x += out.tanh() / 4
            attr += 1
        return x


def test_inputs_may_be_changed_in_place_after_the_block(entry, inputs):
    check(entry, Residual(), inputs)


def test_the_caller_may_change_inputs_and_results_in_place(entry, inputs):
    def gradients(layer):
        leaves = [inputs[0].requires_grad_(), inputs[2].requires_grad_()]
        x, ends, attr = leaves[0] * 1, inputs[1], leaves[1] * 1
        out = layer(x, ends, attr)
        out *= 2
        x += out
        attr += 1
        return torch.autograd.grad(x.square().sum(), [*leaves, *layer.parameters()])

    model = Layer()
    assert_alike(gradients(entry(copy.deepcopy(model))), gradients(model))


class _Doubling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.sin()

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad


def _without_grad(self, x_i, x_j, attr):
    with torch.no_grad():
        gate = (x_i * x_j).sigmoid()
    return gate * self.net(x_j)


def _through_a_view(self, x_i, x_j, attr):
    m = x_i + x_j
    m[:, :3] *= 2
    m[:, 5] = 1
    return m * attr


def _changing_a_table(self, x_i, x_j, attr):
    row = self.net[0].bias * 1
    m = x_j + row
    row += 1
    return m * row


def _with_a_gradient_hook(self, x_i, x_j, attr):
    m = x_i * x_j
    if m.requires_grad:
        m.register_hook(lambda grad: None if grad is None else 3 * grad)
    return m + attr


def _squeezing(self, x_i, x_j, attr):
    weight = (x_i * x_j).sum(1, keepdim=True)
    weight.squeeze_(1)
    return weight.sigmoid()[:, None] * x_j


UNUSUAL = {
    "squeeze_": _squeezing,
    "mean of all edges": lambda self, x_i, x_j, attr: x_j - (x_i * attr).mean(0),
    "unknown operation": lambda self, x_i, x_j, attr: (x_i + x_j).cumsum(1).tanh(),
    "branch on data": lambda self, x_i, x_j, attr: x_j * (2 if (x_i - attr).sum() > 0 else 3),
    "diagonal": lambda self, x_i, x_j, attr: (
        torch.einsum("ei,ii->e", x_j, self.net[0].weight)[:, None] * attr
    ),
    "other edges": lambda self, x_i, x_j, attr: (x_i * x_j).roll(1, 0) + attr,
    "function": lambda self, x_i, x_j, attr: _Doubling.apply(x_i * x_j) + attr,
    "float64": lambda self, x_i, x_j, attr: (x_i.double() * x_j).float(),
    "no_grad": _without_grad,
    "view": _through_a_view,
    "table": _changing_a_table,
    "gradient hook": _with_a_gradient_hook,
    "checkpoint": lambda self, x_i, x_j, attr: checkpoint(self.net, x_i * x_j, use_reentrant=False),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_what_cannot_be_fused_gives_the_same_result(entry, inputs, name):
    check(entry, Layer(UNUSUAL[name]), inputs, fuses=None, orders=1)


def _keeping(self, x_i, x_j, attr):
    self.alpha = (x_i * x_j).sum(1).sigmoid()
    return self.alpha[:, None] * x_j


def test_a_value_that_the_layer_keeps_is_a_plain_tensor(entry, inputs):
    theirs = Layer(_keeping)
    ours, x = copy.deepcopy(theirs), inputs[0].requires_grad_()
    entry(ours)(*inputs), theirs(*inputs)
    assert type(ours.alpha) is torch.Tensor
    found, expected = ([m.alpha, *torch.autograd.grad(m.alpha.sum(), x)] for m in (ours, theirs))
    assert_alike([each.detach() for each in found], [each.detach() for each in expected])


def test_float64_and_autocast_give_eager_results(entry, inputs):
    x, ends, attr = inputs
    wide, model = (x.double(), ends, attr.double()), Layer().double()
    assert_alike(derivatives(entry(copy.deepcopy(model)), *wide), derivatives(model, *wide), 1e-12)
    ours = entry(copy.deepcopy(model.float()))
    with torch.autocast("cpu", torch.bfloat16):
        found, expected = ours(*inputs), model(*inputs)
    assert found.dtype == expected.dtype
    assert_alike([found.detach()], [expected.detach()], 0.05)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference(entry, inputs, mode):
    model = Layer()
    with mode():
        own = [each.clone() for each in inputs]
        assert_alike([entry(copy.deepcopy(model))(*own)], [model(*own)])


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_around_the_layer(entry, inputs, is_reentrant):
    theirs, grads = Layer(), []
    for model in entry(copy.deepcopy(theirs)), theirs:
        x = inputs[0].clone().requires_grad_()
        checkpoint(model, x, *inputs[1:], use_reentrant=is_reentrant).square().sum().backward()
        grads.append([x.grad, *(each.grad for each in model.parameters())])
    assert_alike(*grads)


def test_a_batch_of_gradients(entry, inputs):
    theirs, x, seeds = Layer(), inputs[0].requires_grad_(), torch.randn(3, NODES, WIDTH)
    found, expected = (
        torch.autograd.grad(model(*inputs), x, seeds, is_grads_batched=True)
        for model in (entry(copy.deepcopy(theirs)), theirs)
    )
    assert_alike(found, expected)


def test_a_bad_id_is_an_error(entry, inputs):
    inputs[1][0, 7] = NODES
    with pytest.raises((IndexError, RuntimeError), match=f"{NODES}|out of range"):
        entry(Layer())(*inputs)


def test_a_layer_that_has_run_can_be_saved(inputs):
    model = gr.accelerate(Layer())
    out = model(*inputs)
    assert torch.equal(pickle.loads(pickle.dumps(model))(*inputs), out)


def test_the_report_names_the_line_and_the_cause(entry, inputs):
    code = UNUSUAL["unknown operation"]
    (place,) = (each for each in gr.fusion_report(entry(Layer(code)), *inputs) if not each.fused)
    assert (place.file, place.line) == (__file__, code.__code__.co_firstlineno)
    assert "cumsum" in place.reason


def test_a_report_on_a_model_that_is_not_accelerated_says_so(inputs):
    report = gr.fusion_report(Layer(), *inputs)
    assert not report and "accelerate(model)" in str(report)


def _summed(rows, ids, size):
    return rows.new_zeros(size, rows.shape[1]).index_add_(0, ids, rows)


class Plain(nn.Module):
    def forward(self, x, ends):
        return _summed(x[ends[0]].sin(), ends[1], len(x))


def test_accelerate_points_to_the_report():
    said = {}
    gr.accelerate(nn.ModuleDict({"own": Layer(), "plain": Plain()}), report=said.__setitem__)
    assert "fusion_report" in said["own"] and "fusion_report" in said["plain"]
    assert set(said) == {"own", "own.aggr_module", "plain"}


class Typed(pyg.MessagePassing):
    def __init__(self):
        super().__init__()
        self.tables = nn.Parameter(torch.randn(3, WIDTH))

    def forward(self, x, ends):
        return self.propagate(ends, x=x, kind=ends.sum(0) % 3)

    def message(self, x_i, x_j, kind, index, size_i):
        self.kinds = kind
        return softmax(x_i * self.tables[kind], index, num_nodes=size_i) * x_j


def test_gathers_by_an_edges_own_ids_are_fused(entry, inputs):
    ours = check(entry, Typed(), inputs[:2])
    assert type(ours.kinds) is torch.Tensor and not vars(ours.kinds)


@pytest.mark.slow
def test_under_inductor_a_layer_is_fused_unless_one_graph_is_asked_for(inputs):
    layer, expected = gr.accelerate(Layer()), []
    for is_whole in False, True:
        torch.compiler.reset()
        model = torch.compile(layer, fullgraph=is_whole)
        with torch.no_grad():
            expected.append(model(*inputs))
            assert is_fused(model, *inputs) != is_whole
    assert_alike(expected[:1], expected[1:])


def test_a_layer_compiles_whole_after_another_has_left_inductors_graph(inputs):
    x, ends, _ = inputs
    torch.compiler.reset()
    first, graphs = gr.layers.GCNConv(WIDTH, WIDTH), []
    torch.testing.assert_close(torch.compile(lambda: first(x, ends))(), first(x, ends))
    assert torch_private._has_broken_a_graph

    def backend(graph, _):
        graphs.append(graph)
        return graph

    layers = gr.layers.GCNConv(WIDTH, 4), gr.accelerate(pyg.GCNConv(WIDTH, 4))
    for layer in *layers, gr.accelerate(pyg.LEConv(WIDTH, 4)):
        compiled = torch.compile(layer, backend=backend, fullgraph=True)
        torch.testing.assert_close(compiled(x, ends), layer(x, ends))
    assert len(graphs) == 3


@pytest.mark.slow
def test_under_inductor_a_stack_of_many_classes_gives_eager_results(inputs):
    convs = [pyg.GCNConv, pyg.GATConv, pyg.LEConv, pyg.FiLMConv, pyg.TAGConv, pyg.FeaStConv]
    convs += [pyg.SAGEConv, pyg.GeneralConv, pyg.ARMAConv, pyg.ResGatedGraphConv, pyg.EGConv]
    steps = [(each(WIDTH, WIDTH), "x, edge_index -> x") for each in convs]
    theirs = pyg.Sequential("x, edge_index", [part for step in steps for part in (step, nn.Tanh())])
    ours = torch.compile(gr.accelerate(copy.deepcopy(theirs)))
    with torch._dynamo.config.patch(fail_on_recompile_limit_hit=True):
        found = derivatives(ours, *inputs[:2], orders=1)
    assert_alike(found, derivatives(theirs, *inputs[:2], orders=1))


def _adding_to_an_argument(self, x_i, x_j, attr):
    attr += 1
    return _Doubling.apply(x_j * attr)


def _scaling_part_of_an_argument(self, x_i, x_j, attr):
    m = x_j + attr
    attr[:, :3] *= 2
    return m * attr


def _counting(self, x_i, x_j, attr):
    self.rebound = self.rebound + 1
    self.plain += 1
    self.counts["calls"] += 1
    return _Doubling.apply(x_j) * self.rebound * self.plain * self.counts["calls"]


@pytest.mark.parametrize("code", [_adding_to_an_argument, _scaling_part_of_an_argument, _counting])
def test_a_call_has_its_effects_once(entry, inputs, code):
    model, results = Layer(code), []
    model.register_buffer("rebound", torch.ones(()))
    model.plain, model.counts = torch.ones(()), {"calls": 1}
    for each in entry(copy.deepcopy(model)), model:
        attr = inputs[2].clone()
        results.append([each(*inputs[:2], attr), attr])
    assert_alike(*results)


WRITES = {
    "a view of an argument": lambda self, attr, others: attr.t().add_(1),
    "an argument's data": lambda self, attr, others: attr.data.mul_(2),
    "a large attribute": lambda self, attr, others: self.large[1:].add_(1),
    "several at once": lambda self, attr, others: torch._foreach_add_([self.large, *others], 1),
    "a closure's tensor": lambda self, attr, others: torch.add(others[0], 1, out=others[0]),
    "a parameter": lambda self, attr, others: self.net[0].bias.detach().mul_(2),
    "a parameter's data": lambda self, attr, others: setattr(
        self.net[0].bias, "data", self.net[0].bias.data * 2
    ),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_write_is_made_once(inputs, name):
    def code(self, x_i, x_j, attr):
        WRITES[name](self, attr, others)
        return _Doubling.apply(self.net(x_j * attr))

    model, results = Layer(code), []
    model.large = torch.zeros(5000)
    for each in gr.accelerate(copy.deepcopy(model)), model:
        attr, others = inputs[2].clone(), [torch.zeros(3)]
        results.append([each(*inputs[:2], attr), attr, each.large, *others])
    assert_alike(*results)


def test_a_write_to_a_tensor_of_its_own_is_fused(inputs):
    def code(self, x_i, x_j, attr):
        scale = torch.ones(WIDTH)
        scale[:4].mul_(3)
        return self.net(x_j * attr) * scale

    check(gr.accelerate, Layer(code), inputs)


class ChangingATable(Typed):
    def __init__(self):
        super().__init__()
        self.map = nn.Linear(WIDTH, WIDTH)

    def message(self, x_i, x_j, kind, index, size_i):
        table = self.tables * 1
        rows = table[kind]
        table += 1
        return self.map(rows) * x_j


def test_a_map_that_moves_to_the_nodes_reads_them_as_they_were_gathered(entry, inputs):
    check(entry, ChangingATable(), inputs[:2], fuses=None)


def test_a_write_to_a_view_of_another_input(inputs):
    def block(x, other, ends):
        rows = x[ends[0]].sin()
        other += 1
        return _summed(rows, ends[1], len(x))

    (x, ends, _), compiled = inputs, torch.compile(block, backend="gnnreduce")
    expected = compiled(x, x.clone(), ends)
    assert_alike([compiled(x, x[:], ends)], [expected])


class PairForces(nn.Module):
    def __init__(self, name):
        super().__init__()
        self.name, self.map = name, nn.Linear(1, WIDTH)

    def forward(self, x, ends):
        vectors = x[ends[0], :3] - x[ends[1], :3] + 0.1
        lengths = vectors.norm(dim=1).unsqueeze(1)
        filters = self.map(lengths).tanh()
        energy = _summed(filters * x[ends[0]], ends[1], len(x)).sin().sum()
        by = {"vectors": vectors, "lengths": lengths, "filters": filters}[self.name]
        return torch.autograd.grad(energy, by, create_graph=True)


@pytest.mark.parametrize("name", ["vectors", "lengths", "filters"])
def test_forces_by_an_edge_value(inputs, name):
    check(ENTRIES["backend"], PairForces(name), inputs[:2], fuses=None, orders=1)


def _retaining(self, x_i, x_j, attr):
    self.alpha = (x_i * x_j).sigmoid()
    self.alpha.retain_grad()
    return self.alpha * x_j


def _keeping_a_view(self, x_i, x_j, attr):
    self.alpha = (x_i * x_j).sum(1).sigmoid().view(-1, 1)
    return self.alpha * x_j


def _attending(self, x_i, x_j, attr):
    self.alpha = softmax((x_i * x_j).sum(1, keepdim=True), torch.arange(len(x_j)) % 5, None, 5)
    return self.alpha * x_j


@pytest.mark.parametrize("code", [_keeping, _keeping_a_view, _retaining, _attending])
def test_the_gradient_by_a_value_that_the_layer_keeps(entry, inputs, code):
    theirs = Layer(code)
    ours = copy.deepcopy(theirs)
    inputs[0].requires_grad_()
    found, expected = (
        torch.autograd.grad(run(*inputs).sin().sum() + layer.alpha.sum(), layer.alpha)
        for run, layer in ((entry(ours), ours), (theirs, theirs))
    )
    assert_alike(found, expected)


def _hooking_late(self, x_i, x_j, attr):
    m = x_i * x_j
    out = m.sin()
    m.register_hook(lambda grad: None if grad is None else 3 * grad)
    return out


def _differentiating(self, x_i, x_j, attr):
    m = x_i * x_j
    return torch.autograd.grad(m.sin().sum(), m, create_graph=True)[0] * attr


@pytest.mark.parametrize("code", [_hooking_late, _differentiating])
def test_the_gradient_of_a_value_that_message_has_used(entry, inputs, code):
    check(entry, Layer(code), inputs, fuses=None, orders=1)


def test_a_gather_of_one_column_is_fused(inputs):
    class Column(nn.Module):
        def forward(self, x, ends):
            return _summed(x[ends[0], 2, None].sin() * x[ends[1]], ends[1], len(x))

    check(ENTRIES["backend"], Column(), inputs[:2])


def test_forces_that_a_compiled_forward_takes_are_fused(inputs, monkeypatch):
    monkeypatch.delattr(eager, "run")
    inputs[0].requires_grad_()
    check(ENTRIES["backend"], PairForces("vectors"), inputs[:2], orders=1)


def _swish(x):
    return x * x.sigmoid()


@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
@pytest.mark.parametrize("kind", ["function", "module"])
def test_torchscript_in_a_message(inputs, kind):
    scripted = torch.jit.script(_swish if kind == "function" else nn.SiLU())
    model = Layer(lambda self, x_i, x_j, attr: self.net(scripted(x_i * x_j)))
    check(gr.accelerate, model, inputs)


def _weighting_in_place(self, x_i, x_j, attr):
    weight = (x_i * x_j).sum(1, keepdim=True).cumsum(1) + attr[:, :1]
    weight.isnan().any()
    weight += 1
    total = 0
    for each in x_i, x_j:
        total += weight * each
    return total


def test_fusion_goes_on_after_a_write_to_a_value_that_was_written_out(entry, inputs):
    ours = check(entry, Layer(_weighting_in_place), inputs, fuses=False)
    report = gr.fusion_report(ours, *inputs)
    assert report[-1].fused and "16 numbers" not in str(report)


class Geometry(pyg.MessagePassing):
    def forward(self, x, ends):
        vectors, filters = self.edge_updater(ends, x=x)
        return torch.autograd.grad(filters.sin().sum(), vectors, create_graph=True)

    def edge_update(self, x_i, x_j):
        vectors = (x_i - x_j)[:, :3] * 2
        return vectors, vectors.square().sum(1, keepdim=True) * x_j


def test_forces_by_a_result_of_edge_update(entry, inputs):
    check(entry, Geometry(), inputs[:2], fuses=None, orders=1)


class Embedded(Typed):
    def __init__(self, **settings):
        super().__init__()
        self.embedding = nn.Embedding(3, WIDTH, **settings)

    def message(self, x_i, x_j, kind, index, size_i):
        self.rows = type(rows := self.embedding(kind))
        return (x_j + rows).tanh()


@pytest.mark.parametrize("settings", [{}, {"padding_idx": 0}, {"scale_grad_by_freq": True}])
def test_an_embedding_of_the_edges_is_a_gather(entry, inputs, settings):
    ours = check(entry, Embedded(**settings), inputs[:2], orders=1)
    assert entry is not gr.accelerate or (ours.rows is torch.Tensor) == bool(settings)


class WithReadout(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.map = nn.Embedding(NODES, WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x, ends):
        batch = torch.arange(len(x)) % 3
        x = x + self.embedding(batch)
        for _ in range(2):
            sums = _summed((x[ends[0]] * x[ends[1]]).sin(), ends[1], len(x))
            x = x + self.map(torch.cat([x, sums], 1)).tanh()
        return _summed(x.sin(), batch, 3)


@pytest.mark.parametrize("edges", [NODES, 100])
def test_the_nodes_steps_are_not_taken_for_messages(inputs, edges):
    check(ENTRIES["backend"], WithReadout(), (inputs[0], inputs[1][:, :edges].clone()))
