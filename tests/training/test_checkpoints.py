import zipfile
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

from gnnreduce.datasets import block_model, load
from gnnreduce.training import Classifier, TrainingError, train
from gnnreduce.training._settings import MODELS

VERSION_1 = Path(__file__).parent / "version_1"


@pytest.mark.parametrize("kind", ["blocks", "words", "shapes"])
@pytest.mark.parametrize("model", MODELS)
def test_a_loaded_model_predicts_the_same(model, kind, request, tmp_path):
    data = request.getfixturevalue(kind)
    result = train(data, model, epochs=2, hidden=8, layers=2)
    result.classifier.save(tmp_path / "model")
    loaded = Classifier.load(tmp_path / "model")
    assert loaded.settings == result.classifier.settings
    pd.testing.assert_frame_equal(loaded.predict(data), result.predictions.drop(columns="split"))


def test_a_version_1_checkpoint_still_predicts_the_same():
    classifier = Classifier.load(VERSION_1 / "model.pt")
    data = load(
        VERSION_1 / "edges.csv", nodes=VERSION_1 / "nodes.csv", encoding=classifier.encoding
    )
    expected = pd.read_csv(VERSION_1 / "predictions.csv", dtype={"id": str}, keep_default_na=False)
    found = classifier.predict(data).iloc[:, :4]
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=2e-4)


def changed(**changes):
    def change(path):
        content = torch.load(path)
        for name, value in changes.items():
            content[name] = {**content[name], **value} if isinstance(value, dict) else value
        torch.save(content, path)

    return change


def flip_a_weight(path):
    with zipfile.ZipFile(path) as archive:
        weight = archive.read(next(name for name in archive.namelist() if name.endswith("data/0")))
    path.write_bytes(path.read_bytes().replace(weight, weight[::-1]))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (changed(version=4), "has version 4.*upgrade"),
        (changed(format="other"), "not a gnnreduce checkpoint"),
        (changed(settings={"hidden": 4096, "layers": 256}), "damaged checkpoint"),
        (changed(class_names=["one"]), "damaged checkpoint"),
        (changed(structure={"ids": "[]"}), "damaged checkpoint"),
        (flip_a_weight, "wrong checksum"),
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "truncated"),
        (lambda path: path.write_text("id,label\n"), "not a readable checkpoint"),
        (lambda path: torch.save({"weight": torch.eye(2)}, path), "not a gnnreduce checkpoint"),
        (Path.unlink, "No such file"),
    ],
)
def test_a_bad_checkpoint_is_named(damage, message, tmp_path):
    path = tmp_path / "model.pt"
    path.write_bytes((VERSION_1 / "model.pt").read_bytes())
    damage(path)
    with pytest.raises(TrainingError, match=message) as caught:
        Classifier.load(path)
    assert "model.pt" in str(caught.value) and "\n" not in str(caught.value)


def test_loading_runs_no_pickled_code(tmp_path):
    class Creates:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    torch.save({"format": "gnnreduce checkpoint", "weights": Creates()}, tmp_path / "model.pt")
    with pytest.raises(TrainingError, match="more than tensors and plain values"):
        Classifier.load(tmp_path / "model.pt")
    assert not (tmp_path / "made").exists()


def test_data_of_another_kind_is_refused(blocks, shapes):
    classifier = train(blocks, "gcn", epochs=1).classifier
    with pytest.raises(TrainingError, match="nodes of one graph, not the graphs"):
        classifier.predict(shapes)
    with pytest.raises(TrainingError, match="trained on 8 features, but the data has 16"):
        classifier.predict(block_model(50))


def test_columns_that_were_scaled_afresh_are_refused(tmp_path):
    table = pd.read_csv(VERSION_1 / "nodes.csv", dtype={"id": str})
    table.assign(age=table.age + 30).to_csv(tmp_path / "older.csv", index=False)
    data = load(VERSION_1 / "edges.csv", nodes=tmp_path / "older.csv")
    with pytest.raises(TrainingError, match=r"encoding=classifier\.encoding"):
        Classifier.load(VERSION_1 / "model.pt").predict(data)


def test_a_model_of_the_structure_follows_its_graph_as_it_grows(caplog):
    later = block_model(400, 4, num_features=0, homophily=0.9)
    kept = torch.randperm(400)[:340]
    edges = Data(edge_index=later.edge_index, num_nodes=400).subgraph(kept).edge_index
    earlier = Data(edge_index=edges, y=later.y[kept], node_ids=kept, num_nodes=340)
    classifier = train(earlier, "gcn", epochs=30).classifier
    new = classifier.predict(later).drop(index=kept.tolist())
    assert (new.prediction == new.label).mean() > 0.9 and "new to the model: 60" in caplog.text
    with pytest.raises(TrainingError, match="this is another"):
        classifier.predict(block_model(400, 4, num_features=0, seed=1))
