"""Every operator under torch's compilers and transforms gives what it gives eagerly."""

import io

import calls
import pytest
import torch
from oracle import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import gnnreduce as gr

every_call = pytest.mark.parametrize("name", calls.CALLS)
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(params=["cpu", "cuda"][: 1 + torch.cuda.is_available()])
def device(request):
    """Tracing happens above the backends, so each real device is enough."""
    return torch.device(request.param)


@pytest.fixture(autouse=True)
def _forget_compiled_code():
    torch.compiler.reset()


def value_and_grads(function, floats, index):
    floats = [t.detach().requires_grad_() for t in floats]
    out = function(*floats, index)
    return out, torch.autograd.grad(out.sin().sum(), floats)


def agree(traced, name, device, **sizes):
    function, floats, index = calls.make(name, device, **sizes)
    torch.testing.assert_close(
        value_and_grads(traced, floats, index), value_and_grads(function, floats, index)
    )


class Call(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
@every_call
def test_compile_once_for_any_size(device, name, backend):
    compiled = torch.compile(calls.CALLS[name][0], fullgraph=True, dynamic=True, backend=backend)
    agree(compiled, name, device)
    with torch.compiler.set_stance("fail_on_recompile"):
        agree(compiled, name, device, nodes=7, edges=30)


def test_compile_with_a_graph(device):
    def step(x, graph):
        return gr.propagate(x, graph, "max") + gr.propagate(x, graph, "mean")

    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    for nodes in 5, 5, 8:
        graph = gr.Graph(torch.randint(nodes, (2, 3 * nodes), device=device), nodes)
        x = [torch.randn(nodes, 4, device=device)]
        torch.testing.assert_close(
            value_and_grads(compiled, x, graph), value_and_grads(step, x, graph)
        )


def test_compiled_code_checks_and_rereads_its_index(device):
    compiled = torch.compile(calls.propagate, fullgraph=True, backend="aot_eager")
    function, floats, edge_index = calls.make("propagate", device)
    compiled(*floats, edge_index)
    edge_index[1] = 2
    assert_close(compiled(*floats, edge_index), function(*floats, edge_index))
    edge_index[0, 0] = 5
    with pytest.raises(IndexError, match="edge_index holds 5"):
        compiled(*floats, edge_index)


def test_compiled_attention_dropout_follows_the_seed(device):
    def step(value, a, b, edge_index):
        return gr.gat_attention(value, a, b, edge_index, dropout=0.5)

    _, floats, index = calls.make("gat", device)
    results = []
    for function in step, torch.compile(step, fullgraph=True, backend="aot_eager"):
        torch.manual_seed(3)
        results.append(value_and_grads(function, floats, index))
    torch.testing.assert_close(*results)


@every_call
def test_export(device, name):
    function, floats, index = calls.make(name, device)
    shapes = tuple([torch.export.Dim.AUTO] * t.dim() for t in (*floats, index))
    program = torch.export.export(Call(function), (*floats, index), dynamic_shapes=(shapes,))
    agree(program.module(), name, device, nodes=7, edges=30)


def test_an_exported_program_does_not_assume_that_an_index_stays_expanded():
    x, line = torch.randn(4, 2), torch.tensor([0, 1, 1, 2])
    program = torch.export.export(Call(calls.scatter_columns), (x, line[:, None].expand(4, 2)))
    index = torch.stack([line, line.flip(0)], 1)
    assert_close(program.module()(x, index), torch.zeros(20, 2).scatter_add(0, index, x))


@every_call
def test_script(device, name):
    saved = io.BytesIO()
    torch.jit.save(torch.jit.script(calls.CALLS[name][0]), saved)
    saved.seek(0)
    scripted = torch.jit.load(saved)
    for _ in range(3):  # The first runs profile it.
        agree(scripted, name, device)


@every_call
def test_vmap(device, name):
    function, floats, index = calls.make(name, device)
    for batched in range(len(floats)):
        examples = torch.randn(3, *floats[batched].shape, device=device)

        def one(example, batched=batched):
            return function(*floats[:batched], example, *floats[batched + 1 :], index)

        def loss(example):
            return one(example).sin().sum()

        assert_close(
            torch.vmap(one, 1)(examples.movedim(0, 1)), torch.stack(list(map(one, examples)))
        )
        grads = [torch.autograd.grad(loss(e), e)[0] for e in examples.clone().requires_grad_()]
        assert_close(torch.vmap(torch.func.grad(loss))(examples), torch.stack(grads))


@pytest.mark.parametrize("name", sorted(calls.CALLS.keys() - calls.SIZED_BY_VALUES))
def test_vmap_over_indices(device, name):
    examples = [calls.make(name, device) for _ in range(3)]
    stacked = map(torch.stack, zip(*((*floats, i) for _, floats, i in examples), strict=True))
    expected = torch.stack([function(*floats, i) for function, floats, i in examples])
    assert_close(torch.vmap(examples[0][0])(*stacked), expected)


@every_call
def test_jvp_is_the_true_tangent(device, name):
    function, floats, index = calls.make(name, device)
    floats = tuple(t.double() for t in floats)
    tangents, step = tuple(map(torch.randn_like, floats)), 1e-6
    _, found = torch.func.jvp(lambda *a: function(*a, index), floats, tangents)
    ahead, behind = (
        function(*(x + by * t for x, t in zip(floats, tangents, strict=True)), index)
        for by in (step, -step)
    )
    assert found.any()
    assert_close(found, (ahead - behind) / (2 * step), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["scatter_std", "propagate_several", "gatv2"])
def test_hessian(device, name):
    function, (x, *rest), index = calls.make(name, device)

    def loss(x):
        return function(x, *(t.double() for t in rest), index).sin().sum()

    expected = torch.autograd.functional.hessian(loss, x.double())
    assert_close(torch.func.hessian(loss)(x.double()), expected)


@pytest.mark.parametrize("name", sorted(calls.CALLS.keys() - calls.SIZED_BY_VALUES))
def test_meta(name):
    function, floats, index = calls.make(name)
    out, grads = value_and_grads(function, [t.to("meta") for t in floats], index.to("meta"))
    assert out.is_meta
    assert out.shape == function(*floats, index).shape
    assert [g.shape for g in grads] == [t.shape for t in floats]


class Recorder(TorchDispatchMode):
    """Keeps the first call of each of our operators."""

    def __init__(self):
        super().__init__()
        self.seen = {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "gnnreduce":
            self.seen.setdefault(func, args)
        return func(*args, **kwargs or {})


def recorded(names, device):
    with Recorder() as recorder:
        for name in names:
            value_and_grads(*calls.make(name, device))
    return recorder.seen


def opcheck(names, device):
    seen = recorded(names, device)
    for operator, args in seen.items():
        differentiable = operator is not torch.ops.gnnreduce.attention_backward.default
        args = [
            a.detach().clone().requires_grad_(differentiable and a.is_floating_point())
            if isinstance(a, torch.Tensor)
            else a
            for a in args
        ]
        results = torch.library.opcheck(operator, args)
        assert set(results.values()) == {"SUCCESS"}
    return {operator.name().removeprefix("gnnreduce::") for operator in seen}


def test_opcheck_of_every_kernel(device):
    assert opcheck(calls.CALLS, device) == {
        *("gather", "sum", "pairwise", "reduce", "softmax", "attention", "attention_backward"),
        *("scatter_elements", "scatter_to_sources", "gather_elements", "in_range"),
    }


@pytest.mark.slow
@every_call
def test_opcheck_of_every_use(device, name):
    assert opcheck([name], device)


def test_a_compiled_sum_has_the_bits_of_an_eager_one_on_any_number_of_threads(set_threads):
    src, index = torch.full((200_000, 1), 0.1), torch.zeros(200_000, dtype=torch.int64)
    compiled = torch.compile(calls.scatter_columns, fullgraph=True, backend="aot_eager")
    for threads in 1, 2:
        set_threads(threads)
        assert torch.equal(compiled(src, index), calls.scatter_columns(src, index))
