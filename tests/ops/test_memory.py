"""A tensor whose memory is not what its shape says never reaches a kernel."""

import calls
import pytest
import torch
from layers.cases import BASIC
from oracle import assert_close

import gnnreduce as gr
from gnnreduce import layers, sparse
from gnnreduce._backends import CPU

every_call = pytest.mark.parametrize("name", calls.CALLS)
FREED = "bytes of storage; it was freed or resized"


def shrunk(tensor, nbytes):
    tensor = tensor.detach().clone()
    tensor.untyped_storage().resize_(min(nbytes, tensor.nbytes - 1))
    return tensor


@pytest.mark.parametrize("nbytes", [0, 2**40], ids=["freed", "a byte short"])
@every_call
def test_each_argument_of_each_operator(name, nbytes):
    function, floats, index = calls.make(name)
    given = [*floats, index]
    # These two give a tensor to one of torch's own operators first.
    for at in {"scatter_sized": (0, 2), "scatter_out": (2,)}.get(name, range(len(given))):
        with pytest.raises(ValueError, match=FREED):
            function(*given[:at], shrunk(given[at], nbytes), *given[at + 1 :])


@pytest.mark.parametrize("case", BASIC, ids=str)
def test_each_argument_of_each_layer(case):
    layer, (args, kwargs) = case.build(layers).double(), case.inputs()
    for at, tensor in enumerate(args):
        with pytest.raises(ValueError, match=FREED):
            layer(*args[:at], shrunk(tensor, 0), *args[at + 1 :], **kwargs)
    for name, tensor in kwargs.items():
        with pytest.raises(ValueError, match=FREED):
            layer(*args, **{**kwargs, name: shrunk(tensor, 0)})


def test_views_outs_matrices_and_operators():
    x, edges = torch.ones(4, 6), torch.tensor([[0, 1], [1, 3]])
    columns = x.t()[1:5]
    x.untyped_storage().resize_(80)
    for call in (
        lambda: gr.propagate(columns, edges),
        lambda: gr.scatter_sum(torch.ones(2, 6), edges[0], 0, out=x),
        lambda: gr.Graph(shrunk(edges, 0)),
        lambda: sparse.spmatrix(edges) @ x,
        lambda: torch.ops.gnnreduce.gather(edges[1], None, 4, 2, "index", x, 0),
        lambda: torch.vmap(lambda row: gr.propagate(row, edges), 1)(x),
    ):
        with pytest.raises(RuntimeError, match=f"{FREED}|out of bounds for storage"):
            call()


@pytest.mark.parametrize("freed", ["saved", "gradient"])
def test_memory_that_is_freed_before_the_backward_pass(freed):
    x, weight = torch.ones(600, 8, requires_grad=True), torch.ones(2, requires_grad=True)
    rows, grad = x * 2, torch.ones(600, 8)
    out = gr.propagate(rows, torch.tensor([[0, 1], [1, 3]]), "mean", edge_weight=weight)
    (rows if freed == "saved" else grad).untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match=FREED):
        out.backward(grad)


@every_call
def test_functional_tensors_give_the_right_value(name):
    function, floats, index = calls.make(name)
    found = function(*map(torch._to_functional_tensor, (*floats, index)))
    torch._sync(found)
    assert_close(torch._from_functional_tensor(found), function(*floats, index))


def test_an_index_that_grows_after_its_size_was_found(monkeypatch):
    index, scan = torch.tensor([0, 1, 1]), CPU.scan

    def scan_and_write(*arguments):  # As another thread might.
        bounds = scan(*arguments)
        index.numpy()[0] = 100_000
        return bounds

    monkeypatch.setattr(CPU, "scan", scan_and_write)
    with pytest.raises(ValueError, match="index was changed in place during the call"):
        gr.scatter_sum(torch.ones(3, 16), index, 0)


def test_the_gradient_of_a_subclass_has_its_own_copy_of_the_index():
    class Tagged(torch.Tensor):
        pass

    x, index = torch.ones(3, 2, requires_grad=True), torch.tensor([0, 1, 1])
    out = gr.scatter_sum(x.as_subclass(Tagged), index, 0)
    index.zero_()
    (out * torch.tensor([[1.0], [2.0]])).sum().backward()
    assert x.grad[:, 0].tolist() == [1, 2, 2]
