"""`accelerate` changes where a PyG model runs, and nothing that it computes."""

import copy
import pickle

import pytest
import torch
from layers import own
from layers.cases import BASIC, DEGREES, NODES, WIDTH, Largest, assert_same, awkward_edges, outcome
from layers.models import METADATA, Classifier, Encoder, hetero_inputs
from torch import nn
from torch.profiler import ProfilerActivity, profile
from torch_geometric import nn as pyg
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.nn import global_max_pool as gmp

from gnnreduce import accelerate, layers

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
BATCH = torch.arange(NODES) // 5


@pytest.fixture(autouse=True)
def _in_float64(fusing_at_any_size):
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def graph():
    return torch.randn(NODES, WIDTH, requires_grad=True), awkward_edges()


def torch_scatters(model, args, kwargs=None):
    with profile(activities=[ProfilerActivity.CPU]) as run:
        outcome(model, args, kwargs)
    return any(e.name.startswith(("aten::scatter", "aten::index_add")) for e in run.events())


def report_of(model):
    found = {}
    accelerate(model, report=found.__setitem__)
    return found


def check(model, args, kwargs=None, entirely=True):
    """The same objects and results, and no scatter of torch's if the model moves `entirely`."""
    expected = outcome(model, args, kwargs)
    parts = [*model.named_parameters(), *model.named_modules(), *model.named_buffers()]
    keys, text = list(model.state_dict()), repr(model)
    assert torch_scatters(model, args, kwargs)
    assert accelerate(model) is model
    after = [*model.named_parameters(), *model.named_modules(), *model.named_buffers()]
    assert [(name, id(part)) for name, part in after] == [(name, id(part)) for name, part in parts]
    assert (list(model.state_dict()), repr(model)) == (keys, text)
    assert_same(outcome(model, args, kwargs), expected)
    assert not (entirely and torch_scatters(model, args, kwargs))
    return expected


@pytest.mark.parametrize("case", BASIC, ids=str)
def test_each_convolution_becomes_ours(case):
    _, theirs = case.twins()
    check(theirs, *case.inputs())
    assert type(theirs) is getattr(layers, case.name)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("GCN", {"jk": "cat"}),
        ("GraphSAGE", {"aggr": "max"}),
        ("GIN", {}),
        ("GAT", {"heads": 2}),
        ("GAT", {"v2": True}),
        ("PNA", {"aggregators": ["mean", "std"], "scalers": ["linear"], "deg": DEGREES}),
        ("EdgeCNN", {}),
    ],
)
def test_pygs_models(name, options):
    check(getattr(pyg.models, name)(WIDTH, 4, 2, act="tanh", **options), graph())


@pytest.mark.parametrize("lazy", [False, True])
def test_a_model_from_to_hetero(lazy):
    model, args = pyg.to_hetero(Encoder(pyg), METADATA), hetero_inputs()
    if not lazy:
        model(*args)
        check(model, args)
        return
    reference, results = copy.deepcopy(model), []
    for each in accelerate(model), reference:
        torch.manual_seed(1)
        results.append(each(*args))
    assert_same(*results)


def test_to_hetero_of_an_accelerated_model():
    model, reference = (
        pyg.to_hetero(f(Encoder(pyg, WIDTH)), METADATA) for f in (accelerate, copy.copy)
    )
    model.load_state_dict(reference.state_dict())
    args = hetero_inputs()
    assert_same(model(*args), reference(*args))
    assert not torch_scatters(model, args)


class ByName(nn.Module):
    def forward(self, x, edge_index, batch):
        return pyg.global_add_pool(x, batch)


class ByAlias(nn.Module):
    def forward(self, x, edge_index, batch):
        return gmp(x, batch)


def _helper(x, batch):
    return pyg.avg_pool_x(batch, x, batch, size=1)[0]


class ByHelper(nn.Module):
    def forward(self, x, edge_index, batch):
        return _helper(x, batch)


def _sequential():
    return pyg.Sequential("x, edge_index, batch", [(pyg.global_mean_pool, "x, batch -> x")])


@pytest.mark.parametrize("build", [ByName, ByAlias, ByHelper, _sequential, lambda: Classifier(pyg)])
def test_readouts_however_they_are_reached(build):
    model, args = build(), (*graph(), BATCH)
    expected = check(model, args, entirely=False)
    restored = pickle.loads(pickle.dumps(model)) if build is not _sequential else model
    assert_same(outcome(restored, args), expected)


def test_a_readout_of_pygs_shares_a_ties_gradient_as_it_does_there():
    x = torch.ones(2, 1, requires_grad=True)
    out = accelerate(ByAlias())(x, None, BATCH[:2])
    assert torch.autograd.grad(out.sum(), x)[0].tolist() == [[0.5], [0.5]]


# At the top level, so that PyG generates a `propagate` for them and they can be pickled.
class Learned(own.Learned, pyg.MessagePassing):
    pass


class Scorer(own.Scoring, pyg.MessagePassing):
    pass


class Differences(pyg.MessagePassing):
    def forward(self, x, edge_index, edge_weight):
        return self.propagate(edge_index, x=(x, x.cos()))

    def message(self, x_i, x_j):
        return (x_j - 2 * x_i).sin()


class Doubled(pyg.GCNConv):
    def __init__(self, **options):
        super().__init__(WIDTH, 3, **options)

    def forward(self, x, edge_index, edge_weight):
        return 2 * super().forward(x, edge_index, edge_weight)


class Squared(pyg.GraphConv):
    def __init__(self, **options):
        super().__init__(WIDTH, 3, **options)

    def message(self, x_j, edge_weight):
        return x_j.square() * edge_weight[:, None]


@pytest.mark.parametrize("cls", [ByAlias, Differences, Doubled])
def test_a_checkpoint_can_hold_the_class_of_an_accelerated_model(cls):
    saved = pickle.dumps(type(accelerate(cls())))
    assert pickle.loads(saved) is cls
    assert b"gnnreduce" not in saved


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize("cls", [Learned, Scorer, Differences, Doubled, Squared])
def test_a_layer_of_ones_own_keeps_its_methods(cls, flow):
    layer, args = cls(flow=flow), own.inputs_for()
    expected = check(layer, args, entirely=flow == "source_to_target" or cls is not Differences)
    assert isinstance(layer, cls)
    assert not isinstance(cls(), layers.MessagePassing)
    for other in copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        assert type(other) is type(layer)
        assert_same(outcome(other, args), expected)
    layer.chunk_size = 7
    assert_same(outcome(layer, args), expected)


@pytest.mark.parametrize(
    "build",
    [
        lambda: pyg.ChebConv(WIDTH, 3, 3),
        lambda: pyg.TAGConv(WIDTH, 3),
        lambda: pyg.LGConv(),
        lambda: pyg.ARMAConv(WIDTH, 3, 2, 2),
        lambda: pyg.GENConv(WIDTH, 3, learn_t=True, norm=None),
        lambda: pyg.ResGatedGraphConv(WIDTH, 3),
        lambda: pyg.AGNNConv(),
        lambda: pyg.FeaStConv(WIDTH, 3, 2),
        lambda: pyg.FiLMConv(WIDTH, 3),
        lambda: pyg.LEConv(WIDTH, 3),
        lambda: pyg.MFConv(WIDTH, 3),
        lambda: pyg.EGConv(WIDTH, 4, ["symnorm", "max"], 2),
        lambda: pyg.GeneralConv(WIDTH, 3, attention=True, heads=2),
        lambda: pyg.GatedGraphConv(WIDTH, 2),
        lambda: pyg.SimpleConv("mean", "self_loop"),
        lambda: pyg.SAGEConv(WIDTH, 3, aggr=Largest()),
    ],
)
def test_pygs_other_layers(build):
    layer = build().eval()
    check(layer, graph(), entirely=False)
    assert isinstance(layer, layers.MessagePassing)


def test_training_goes_on_with_the_same_optimiser():
    models = [pyg.models.GCN(WIDTH, 4, 2, cached=True)]
    models.append(copy.deepcopy(models[0]))
    optimisers = [torch.optim.Adam(model.parameters(), 0.1) for model in models]
    args = graph()
    for step in range(4):
        if step == 2:
            accelerate(models[0])
        for model, optimiser in zip(models, optimisers, strict=True):
            optimiser.zero_grad()
            model(*args).square().sum().backward()
            optimiser.step()
    assert_same(*(model.state_dict() for model in models))


@pytest.mark.parametrize("build", [lambda: pyg.GraphConv(WIDTH, 3), Learned])
def test_explaining_before_and_after(build):
    layer, args, mask = build(), own.inputs_for(), torch.randn(40)
    set_masks(layer, mask, args[1])
    masked = layer(*args)
    clear_masks(layer)
    check(layer, args)
    set_masks(layer, mask, args[1])
    assert_same(layer(*args), masked)
    clear_masks(layer)
    assert not torch_scatters(pickle.loads(pickle.dumps(layer)), args)


def test_hooks_keep_their_effect():
    conv = pyg.SAGEConv(WIDTH, 3)
    conv.register_message_forward_hook(lambda _, inputs, out: out.square())
    conv.register_forward_hook(lambda _, inputs, out: out + 1)
    check(conv, graph(), entirely=False)


class OwnPropagate(own.Plain, pyg.MessagePassing):
    def propagate(self, edge_index, x):
        return 2 * super().propagate(edge_index, x=x)


class OwnLift(own.Plain, pyg.MessagePassing):
    def _index_select(self, src, index):
        return 2 * src[index]


def test_what_could_change_is_left_alone_and_reported():
    model = nn.ModuleDict(
        {
            "propagate": OwnPropagate(),
            "lift": OwnLift(),
            "patched": pyg.GraphConv(WIDTH, 2),
            "parametrized": pyg.GCNConv(WIDTH, 2),
            "chunks": Learned(),
            "median": pyg.MedianAggregation(),
            "linear": nn.Linear(2, 2),
        }
    )
    model.patched.forward = lambda x, *_: x
    model.chunks.chunk_size = "mine"
    nn.utils.parametrize.register_parametrization(model.parametrized, "bias", nn.Tanh())
    classes = [type(module) for module in model.children()]
    report = report_of(model)
    assert [type(module) for module in model.children()] == classes
    assert {name: text for name, text in report.items() if "." not in name} == {
        "propagate": "left OwnPropagate alone: it has its own propagate",
        "lift": "left OwnLift alone: it has its own _index_select",
        "patched": "left GraphConv alone: its forward has been replaced",
        "parametrized": "left ParametrizedGCNConv alone: its class belongs to a parametrization",
        "chunks": "left Learned alone: it has its own chunk_size",
        "median": "left MedianAggregation alone: it has no counterpart",
    }


def test_a_mean_of_integers_stays_exact():
    model = accelerate(_sequential())
    assert model(torch.tensor([[1], [2]]), None, BATCH[:2]).tolist() == [[1.5]]


class ByPosition(pyg.MessagePassing):
    def forward(self, x, edge_index):
        # propagate_type: (x: torch.Tensor)
        return self.propagate(edge_index, x, (NODES, NODES + 2))


def test_values_given_to_propagate_by_position():
    check(ByPosition(), graph())


class ByClass(pyg.GCNConv):
    def forward(self, *args):
        return super(self.__class__, self).forward(*args)


class ByType(pyg.GCNConv):
    def forward(self, *args):
        return super(type(self), self).forward(*args)


@pytest.mark.parametrize("cls", [ByClass, ByType])
def test_a_layer_that_cannot_be_subclassed_is_left_alone(cls):
    layer = cls(WIDTH, 2)
    check(layer, graph(), entirely=False)
    assert "super()" in report_of(layer)[""]


def test_a_second_time_changes_nothing():
    model = nn.ModuleList([Classifier(pyg), Learned()])
    first, classes = report_of(model), [type(module) for module in model.modules()]
    second = report_of(model)
    assert first["1"].startswith("kept the methods of Learned")
    assert second["1"] == "already on gnnreduce: Learned"
    assert [type(module) for module in model.modules()] == classes


def test_an_accelerated_model_compiles():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = Learned(), pyg.SAGEConv(WIDTH, 2)

        def forward(self, x, edge_index, edge_weight):
            x = self.second(self.first(x, edge_index, edge_weight), edge_index)
            return gmp(x, BATCH, 3)

    model, args = Model(), own.inputs_for()
    expected = outcome(model, args)
    fast = torch.compile(accelerate(model), fullgraph=True, backend="aot_eager")
    assert_same(outcome(model, args, None, fast), expected)


def test_bad_arguments():
    with pytest.raises(TypeError, match="model is a dict"):
        accelerate({})
    with pytest.raises(TypeError, match="report is 'yes'"):
        accelerate(nn.ReLU(), report="yes")
