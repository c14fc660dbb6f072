"""What a release stored still opens. `objects.py` wrote each folder at the commit of its name."""

import inspect
import io
import pickle
import shutil
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from stored import objects
from stored.objects import EDGES, X

import gnnreduce as gr

HERE = Path(__file__).parent
# Every name that a release has put in a pickle. Add to it, and never take from it.
NAMES = set((HERE / "names.txt").read_text().split())


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module", params=["b34f8c4", "1747b86"])
def old(request):
    return HERE / request.param


@pytest.fixture(scope="module")
def others(old):
    pytest.importorskip("pandas", "3", reason="the stored results hold tables of pandas 3")
    return pickle.loads((old / "others.pickle").read_bytes())


def names_in(save):
    found, file = set(), io.BytesIO()

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            found.add(f"{module}:{name}")
            return super().find_class(module, name)

    torch.save(save, file)
    file.seek(0)
    reader = SimpleNamespace(Unpickler=Noting, __name__="noting")
    torch.load(file, pickle_module=reader, weights_only=False)
    return {name for name in found if name.startswith("gnnreduce")}


def test_new_pickles_hold_only_listed_names(tmp_path):
    models = objects.models()
    objects.outputs(models)
    data = objects.graph_data()
    data.y = data.x[:, 0]
    numbers = gr.training.train(data, task="regress", epochs=1, structure=True)
    found = names_in([models, objects.definitions(), objects.others(tmp_path), numbers])
    assert "gnnreduce.compat._accelerate:_blank" in found
    assert sorted(found - NAMES) == []


def test_every_listed_name_is_found():
    for module, name in (line.split(":") for line in NAMES):
        assert callable(getattr(import_module(module), name)), name


def test_public_names_are_the_same_objects_and_show_their_source(old):
    now = objects.definitions()
    assert pickle.loads((old / "definitions.pickle").read_bytes()).items() <= now.items()
    for value in now.values():
        source = inspect.getsource(value)
        assert f"def {value.__name__}(" in source or f"class {value.__name__}" in source


def test_graphs_and_matrices_open_without_running_code(old, tmp_path):
    torch.save(torch.load(old / "graphs.pt", weights_only=True), tmp_path / "again.pt")
    graph, matrix = torch.load(tmp_path / "again.pt", weights_only=True)
    assert torch.equal(graph.edge_index, EDGES) and graph.num_nodes == (5, 6)
    assert torch.equal(matrix.to_dense()[tuple(EDGES)], torch.arange(7.0))


def test_models_and_programs_give_what_they_gave(old):
    expected = torch.load(old / "outputs.pt")
    models = torch.load(old / "models.pt", weights_only=False)
    torch.testing.assert_close(objects.outputs(models), expected)
    assert not any(each._forward_hooks or each._forward_pre_hooks for each in models.values())
    for name in "gcn", "gat", "sage":
        program = torch.export.load(old / f"{name}.pt2")
        for each in program, gr.lower(program):
            torch.testing.assert_close(each.module()(X, EDGES), expected[name])
    scripted = torch.jit.load(old / "scripted.pt")
    assert torch.equal(scripted(X, EDGES), objects.scripted(X, EDGES))


def test_a_stored_graph_is_whole(old, others):
    given = objects.graph_data()
    for data in gr.datasets.load(old / "graph"), others["stored data"]:
        assert sorted(data.edge_index.T.tolist()) == sorted(given.edge_index.T.tolist())
        assert list(data.node_ids) == given.node_ids and data.class_names == given.class_names
        assert all(torch.equal(data[name], given[name]) for name in ("x", "y", "val_mask"))


def test_a_checkpoint_predicts_as_its_result_did(old, others):
    data, expected = objects.graph_data(), others["result"].predictions
    for classifier in (
        gr.training.Classifier.load(old / "checkpoint.pt"),
        others["result"].classifier,
    ):
        found = classifier.predict(data)
        assert list(found["prediction"]) == list(expected["prediction"])
        assert list(found["confidence"]) == pytest.approx(list(expected["confidence"]), abs=1e-4)


def test_a_result_has_the_scores_that_came_later(others):
    result, recalls = others["result"], []
    for run in result.runs:
        recalls += [row[number] / sum(row) for number, row in enumerate(run.confusion.tolist())]
    assert result.balanced_accuracy == pytest.approx(sum(recalls) / len(recalls))
    assert (result.val_score, result.test_mae) == (result.val_accuracy, None)
    assert result.baselines["majority_class"] == result.majority_accuracy
    assert list(result.per_class) == ["0", "1"] and "test_accuracy" in repr(result)


@pytest.mark.parametrize("named", [{}, {"model": None, "structure": None}], ids=["named", "not"])
def test_training_goes_on_from_a_resume_state(named, old, others, tmp_path):
    state = shutil.copy(old / "resume.pt", tmp_path)
    result = gr.training.train(objects.graph_data(), resume=state, **objects.TRAINING | named)
    assert any("after epoch 2 of run 2" in note for note in result.notes)
    for run, expected in zip(result.runs, others["result"].runs, strict=True):
        assert run.best_epoch == expected.best_epoch
        assert torch.equal(run.confusion, expected.confusion)


def test_pickled_loaders_datasets_and_results_work(others, tmp_path):
    data = objects.graph_data()
    fresh = gr.datasets.NeighborLoader(data, [-1], batch_size=4)
    for batch, expected in zip(others["loader"], fresh, strict=True):
        assert torch.equal(batch.x, expected.x) and torch.equal(batch.e_id, expected.e_id)
    whole, layer = others["layerwise"], gr.layers.GATConv(3, 2).eval()
    torch.testing.assert_close(
        whole.run(layer, data.x, whole.graph), layer(data.x, data.edge_index)
    )
    assert [int(graph.y) for graph in others["collection"]] == [0, 1]
    for classifier in *others["classifiers"], others["structural"]:
        assert len(classifier.predict(data)) == data.num_nodes
    small = gr.datasets.block_model(6, 2, degree=2, num_features=2)
    small.y = None
    assert len(others["of graphs"].predict([small, small])) == 2
    others["result"].plot(tmp_path / "plot.png")
    assert (tmp_path / "plot.png").stat().st_size
    kinds = ValueError, TypeError, IndexError
    assert all(map(isinstance, others["errors"], kinds))
