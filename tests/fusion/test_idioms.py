"""The usual ways to write message passing are fused, at sizes that users have, and save memory."""

import copy

import pytest
import torch
from fusion.programs import assert_alike, derivatives, saved_bytes
from torch import nn
from torch.nn import functional as F
from torch_geometric.utils import scatter, softmax

import gnnreduce as gr
from gnnreduce._fusion.engines import native
from gnnreduce._fusion.graph.program import expanded

NODES, EDGES, WIDTH, K = 1000, 40_000, 32, 40


@pytest.fixture(autouse=True)
def _fusing():
    """In place of this folder's fixture: the limits stay as users have them."""


class Model(nn.Module):
    def __init__(self, code, width=WIDTH):
        super().__init__()
        self.code, self.pair = code, nn.Linear(2 * width, width)
        self.mlp = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, width))

    def forward(self, x, ends):
        return self.code(self, x, *ends)

    def messages(self, x_j, x_i):
        return self.mlp(self.pair(torch.cat([x_j, x_i], -1)).tanh()).tanh()


def summed(m, ids, size=NODES):
    return m.new_zeros(size, *m.shape[1:]).index_add_(0, ids, m)


def _batch_axis(self, x, j, i):
    x = torch.stack([x, x.cos()])
    m = self.messages(x.index_select(1, j), x[:, i])
    return torch.zeros_like(x).scatter_add_(1, i.view(1, -1, 1).expand_as(m), m)


def _table(reduce):
    def code(self, x, j, i):
        table = j.view(NODES, K)
        m = self.messages(x[table], x[:, None].expand(-1, K, -1))
        return reduce(m)

    return code


def _repeated_index(self, x, j, i):
    m = self.messages(x.gather(0, j[:, None].repeat(1, WIDTH)), x[i])
    index = i.unsqueeze(1).repeat(1, WIDTH)
    return torch.zeros_like(x).scatter_reduce_(0, index, m, "sum", include_self=False)


def _triplets(self, x, j, i):
    bonds = (x[j[:4000]] * x[i[:4000]]).tanh()
    m = self.messages(bonds[j * 4 % 4000], bonds[(i * 7) % 4000])
    return summed(summed(m, i * 3 % 4000, 4000), i[:4000])


def _attention(self, x, j, i):
    scores = (x[i] * x[j]).view(-1, 4, 8).sum(-1)
    weights = softmax(scores, i, num_nodes=NODES)
    return scatter(x[j].view(-1, 4, 8) * weights[..., None], i, dim_size=NODES)


def _with(reduce):
    return lambda self, x, j, i: reduce(self.messages(x[j], x[i]), i, torch.zeros_like(x))


IDIOMS = {
    "a batch axis": _batch_axis,
    "a table's sum": _table(lambda m: m.sum(1)),
    "a table's mean": _table(lambda m: m.mean(1, keepdim=True)),
    # These messages are exact, so that rounding does not decide which is the largest.
    "a table's amax": lambda self, x, j, i: (x[j.view(NODES, K)] * x[:, None]).amax(1),
    "a table's max": lambda self, x, j, i: sum((x[j.view(NODES, K)] * x[:, None]).max(1)),
    "a table's softmax": lambda self, x, j, i: (
        (x[j.view(NODES, K)] * x[:, None]).softmax(1) * x[i.view(NODES, K)]
    ).sum(1),
    "a flattened table": _table(lambda m: m.flatten(0, 1).sin().view(NODES, K, -1).sum(1)),
    "an index by repeat": _repeated_index,
    "triplets": _triplets,
    "attention": _attention,
    "embedding": lambda self, x, j, i: summed(self.messages(F.embedding(j, x), x[i]), i),
    "take_along_dim": lambda self, x, j, i: summed(x.take_along_dim(j[:, None], 0) * x[i], i),
    "repeat_interleave": lambda self, x, j, i: summed(
        x.repeat(2, 1).repeat_interleave(torch.full((2 * NODES,), K // 2), 0) * x[j], i
    ),
    "index_put_": _with(lambda m, i, out: out.index_put_((i,), m, accumulate=True)),
    "index_reduce": _with(lambda m, i, out: out.index_reduce(0, i, m, "mean", include_self=False)),
    "into a view": _with(lambda m, i, out: out[:].index_add_(0, i, m)),
    "PyG's mean": _with(lambda m, i, out: scatter(m, i, 0, NODES, "mean")),
    "torch_scatter's": _with(lambda m, i, out: gr.scatter_add(m, i, 0, out)),
    "its deviation": lambda self, x, j, i: gr.scatter_std(x[j] * x[i].exp(), i, 0, dim_size=NODES),
    "segments": _with(lambda m, i, out: gr.segment_csr(m, torch.arange(0, EDGES + 1, K))),
    "a loss over all edges": _with(lambda m, i, out: m.square().mean()),
}


def graph(edges=EDGES, width=WIDTH):
    return torch.randn(NODES, width), torch.randint(NODES, (2, edges))


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("name", IDIOMS)
def test_an_idiom_is_fused(name):
    theirs, (x, ends) = Model(IDIOMS[name]), graph()
    ours = gr.accelerate(copy.deepcopy(theirs))
    orders = 1 if name == "index_reduce" else 2  # torch has no second derivative for it.
    found, expected = (derivatives(each, x, ends, orders=orders) for each in (ours, theirs))
    assert_alike(found, expected)
    x.requires_grad_()
    assert saved_bytes(ours, x, ends) < 0.75 * 4 * EDGES * WIDTH < saved_bytes(theirs, x, ends)
    assert all(place.fused for place in gr.fusion_report(ours, x, ends))


@pytest.mark.parametrize(("edges", "width"), [(6000, 384), (72_000, 8)])
def test_the_real_width_decides(edges, width):
    model = gr.accelerate(Model(lambda self, x, j, i: summed(x[j].sin() * x[i], i), width))
    assert [place.fused for place in gr.fusion_report(model, *graph(edges, width))] == [True]


@pytest.fixture
def work(monkeypatch):
    """For each program that has run, its rows and its steps."""
    found, run = [], native.run

    def counting(program, tensors, domain):
        found.append((domain.edges, expanded(program).steps))
        return run(program, tensors, domain)

    monkeypatch.setattr(native, "run", counting)
    return found


def linear_layers_on_edges(work):
    return sum(step.op == "linear" for rows, steps in work if rows == EDGES for step in steps)


def test_a_network_of_one_end_runs_on_the_nodes(work):
    model = Model(lambda self, x, j, i: summed(F.layer_norm(self.mlp(x[j]), [WIDTH]) * x[i], i))
    x, ends = graph()
    x[0], ends[ends == 0] = torch.nan, 1
    found = derivatives(gr.accelerate(copy.deepcopy(model)), x, ends)
    assert work and not linear_layers_on_edges(work)
    assert_alike(found, derivatives(model, x, ends))


@pytest.mark.parametrize(
    "reduce",
    [
        lambda m, i, out: out.scatter_reduce_(
            0, i[:, None].expand_as(m), m, "amax", include_self=False
        ),
        lambda m, i, out: m.view(NODES, K, -1).amin(1),
    ],
)
def test_a_min_or_max_that_is_returned_has_a_fused_gradient(reduce):
    model = Model(lambda self, x, j, i: reduce(x[j] * x[i], i, torch.zeros_like(x)))
    ours, (x, ends) = gr.accelerate(copy.deepcopy(model)), graph()
    assert_alike(derivatives(ours, x, ends), derivatives(model, x, ends))
    out = ours(x.requires_grad_(), ends)
    with torch.profiler.profile(record_shapes=True) as profile:
        out.sum().backward()
    shapes = (shape for event in profile.events() for shape in event.input_shapes)
    assert max(torch.Size(shape).numel() for shape in shapes) < EDGES * WIDTH


def _with_edge_state(layers, reduces):
    def code(self, x, j, i):
        state = x[j] * x[i]
        for _ in range(layers):
            state = state + self.mlp(state * x[j]).tanh() / layers
            x = x + summed(state, i).tanh() if reduces else x
        return x + summed(state, i)

    return code


def test_edge_state_goes_through_each_layer_once(work):
    model, inputs = Model(_with_edge_state(4, True)), graph()
    ours = gr.accelerate(copy.deepcopy(model))
    ours(*inputs)
    assert linear_layers_on_edges(work) == 8
    assert_alike(derivatives(ours, *inputs), derivatives(model, *inputs), 1e-3)


@pytest.mark.parametrize("reduces", [False, True])
@pytest.mark.parametrize("is_cheap", [False, True])
def test_a_long_loop_stays_linear(work, reduces, is_cheap):
    steps = []
    for layers in 30, 90:
        model = Model(_with_edge_state(layers, reduces))
        model.mlp = nn.Identity() if is_cheap else model.mlp
        work.clear()
        derivatives(gr.accelerate(model), *graph(10_000), orders=1)
        steps.append(sum(len(own) for _, own in work))
    assert steps[1] < 3.3 * steps[0]


def test_messages_that_the_layer_keeps_are_computed_once(work):
    def code(self, x, j, i):
        self.kept = self.messages(x[j], x[i])
        return summed(self.kept, i).cumsum(0)

    theirs, (x, ends) = Model(code), graph()
    ours = gr.accelerate(copy.deepcopy(theirs))
    out = ours(x, ends)
    assert linear_layers_on_edges(work) == 2 and type(ours.kept) is torch.Tensor
    found, expected = (
        torch.autograd.grad(y.mean() + each.kept.square().mean(), [each.kept, each.pair.weight])
        for y, each in ((out, ours), (theirs(x, ends), theirs))
    )
    assert_alike(found, expected)


def test_a_new_python_number_or_size_makes_no_new_program(work):
    model = gr.accelerate(Model(lambda self, x, j, i: summed((x[j] * x[i] / self.t).tanh(), i)))
    for model.t, edges in (2.0, EDGES), (0.3, 30_000):
        model(*graph(edges))
    assert len(work) == 2 and work[0][1] == work[1][1]


def test_the_gradient_by_the_nodes_rows_in_a_table_is_each_entrys_own():
    def code(self, x, j, i):
        self.kept = x[:, None].expand(-1, K, -1)
        return self.messages(x[j.view(NODES, K)], self.kept).sum(1)

    theirs, (x, ends) = Model(code), graph()
    found, expected = (
        torch.autograd.grad(each(x.requires_grad_(), ends).square().sum(), [x, each.kept])
        for each in (gr.accelerate(copy.deepcopy(theirs)), theirs)
    )
    assert_alike(found, expected)


def test_the_result_of_a_wide_layer_is_kept_and_not_computed_again(work):
    theirs = Model(lambda self, x, j, i: summed(self.mlp(x[j] * x[i]).sin(), i), width=256)
    ours, (x, ends) = gr.accelerate(copy.deepcopy(theirs)), graph(5000, 256)
    assert_alike(*(derivatives(each, x, ends, orders=3) for each in (ours, theirs)))
    work.clear()
    derivatives(ours, x, ends, orders=1)
    assert [sum(step.op == "linear" for step in steps) for _, steps in work] == [2, 2]
