"""Cases with a known right value, where PyG's is wrong or ours once was."""

import copy
import pickle
from typing import Optional

import pytest
import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.data import Batch

from gnnreduce import Graph, accelerate, layers

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
NO_EDGES = torch.zeros(2, 0, dtype=torch.long)


def test_a_layer_that_asks_whether_its_edges_are_a_tensor():
    conv = accelerate(pyg.FeaStConv(1, 1, bias=False))
    torch.nn.init.ones_(conv.lin.weight)
    graph, x = Graph(torch.tensor([[0], [1]]), 2), torch.tensor([[1.0], [2.0]])
    assert conv(x, graph).flatten().tolist() == [1, 1.5]
    assert conv(x=x, edge_index=graph).flatten().tolist() == [1, 1.5]


def test_pygs_modules_that_read_their_edges_take_a_graph():
    x, edges, kind = torch.randn(6, 4), torch.randint(6, (2, 15)), ("a", "to", "a")
    hetero, pool = pyg.HGTConv(4, 4, (["a"], [kind])), pyg.ASAPooling(4)
    for module, call in (
        (hetero, lambda graph: hetero({"a": x}, {kind: graph})["a"]),
        (pool, lambda graph: pool(x, graph)[0]),
        (unet := pyg.GraphUNet(4, 4, 4, 1), lambda graph: unet(x, graph)),
    ):
        expected = call(edges)
        accelerate(module)
        torch.testing.assert_close(call(Graph(edges, 6)), expected)


def test_a_layer_that_writes_to_its_edges_does_not_change_the_graph():
    class Rewiring(pyg.MessagePassing):
        def forward(self, x, edge_index):
            return self.propagate(edge_index.copy_(edge_index.flip(0)), x=x)

    conv, graph = accelerate(Rewiring()), Graph(torch.tensor([[0], [1]]), 2)
    for _ in range(3):
        assert conv(torch.tensor([[1.0], [2.0]]), graph).flatten().tolist() == [2, 0]


@pytest.mark.parametrize("name", ["avg_pool", "max_pool"])
def test_a_cluster_across_two_graphs_is_an_error(name):
    cluster, x, batch = torch.tensor([0, 0]), torch.tensor([[1.0], [9.0]]), torch.tensor([0, 1])

    for call in (
        lambda: getattr(layers, f"{name}_x")(cluster, x, batch),
        lambda: getattr(layers, f"{name}_x")(cluster, x, batch, size=1),
        lambda: getattr(layers, name)(cluster, Batch(x=x, batch=batch)),
    ):
        with pytest.raises(
            ValueError, match="cluster joins node 0, of graph 0, to a node of graph 1"
        ):
            call()


@pytest.mark.parametrize(("ratio", "kept"), [(1.0, 25), (1, 1), (2.0, 2)], ids=str)
@pytest.mark.parametrize("name", ["TopKPooling", "SAGPooling"])
def test_a_ratio_of_one_point_zero_keeps_every_node(name, ratio, kept):
    pools = [getattr(library, name)(2, ratio) for library in (layers, pyg, layers, layers)]
    pools[2].select.register_forward_hook(lambda *_: None)
    for pool in pools[0], accelerate(pools[1]), pools[2], torch.jit.script(pools[3]):
        assert len(pool(torch.randn(25, 2), NO_EDGES)[0]) == kept


def test_a_new_sag_pooling_keeps_the_highest_scores():
    for seed in range(10):
        torch.manual_seed(seed)
        pool = layers.SAGPooling(1, 1)
        pool.gnn.forward = lambda x, _: x
        assert pool(torch.tensor([[1.0], [2.0], [3.0]]), NO_EDGES)[4].tolist() == [2]


@pytest.mark.parametrize(("name", "args"), [("GCNConv", (2, 2)), ("APPNP", (2, 0.1))])
def test_a_wider_edge_weight_promotes_the_result(name, args):
    ours, theirs = getattr(layers, name)(*args), getattr(pyg, name)(*args)
    ours.load_state_dict(theirs.state_dict())
    inputs = torch.randn(3, 2), torch.tensor([[0, 1], [1, 2]]), torch.rand(2).double()
    torch.testing.assert_close(ours(*inputs), theirs(*inputs), rtol=1e-5, atol=1e-6)


class Own(layers.MessagePassing):
    def __init__(self):
        super().__init__("max", chunk_size=2)
        self.inner, self.last = layers.GCNConv(2, 2), layers.StdAggregation()

    def forward(self, x: Tensor, edge_index: Tensor, batch: Optional[Tensor] = None) -> Tensor:  # noqa: UP045
        # propagate_type: (x: Tensor)
        x = self.propagate(edge_index, x=self.inner(x, edge_index))
        spread = self.last(x, torch.zeros(len(x), dtype=torch.long))
        return layers.global_min_pool(x, batch) + layers.global_mean_pool(x, batch) + spread

    def message(self, x_i: Tensor, x_j: Tensor) -> Tensor:
        return x_i * x_j


def test_a_model_of_our_layers_scripts_and_is_left_as_it_was():
    model, x, edges = Own(), torch.randn(5, 2), torch.randint(5, (2, 12))
    parts, expected = list(model.modules()), model(x, edges)
    for _ in range(2):
        scripted = torch.jit.script(model)
        torch.testing.assert_close(scripted(x, edges), expected)
        assert scripted.inner.bias is model.inner.bias
    assert list(model.modules()) == parts
    assert (type(model), type(model.inner)) == (Own, layers.GCNConv)
    torch.jit.script(model)
    for each in pickle.loads(pickle.dumps(model)), model:
        assert torch.equal(each(x, Graph(edges, 5)), expected)


class Readout(torch.nn.Module):
    def forward(self, x: Tensor, batch: Tensor) -> Tensor:
        return pyg.global_max_pool(x, batch)


def test_an_accelerated_readout_scripts_after_it_is_copied():
    model = accelerate(Readout())
    x, batch = torch.ones(2, 1, requires_grad=True), torch.tensor([0, 0])
    for each in copy.deepcopy(model), pickle.loads(pickle.dumps(model)), model:
        assert torch.jit.script(each)(x, batch).tolist() == [[1]]
        assert torch.autograd.grad(each(x, batch).sum(), x)[0].tolist() == [[0.5], [0.5]]
