"""`edge_attr` and `edge_type`, from the data to the predictions of a saved model."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data
from training.scaling.jobs import outcome

from gnnreduce.datasets import load, store
from gnnreduce.training import Classifier, TrainingError, train
from gnnreduce.training._edge_features import EdgeEncoder
from gnnreduce.training._feeds.examples import Examples


@given(st.integers(2, 12), st.integers(3, 40), st.sampled_from(["directed", "rows", "plain"]))
def test_the_statistics_are_those_of_a_group_by(nodes, edges, kind):
    generator = torch.Generator().manual_seed(edges)
    ends = torch.randint(nodes, (2, edges), generator=generator)
    amount, flag = torch.randn(edges, generator=generator), (torch.arange(edges) % 3 == 0).float()
    data = Data(edge_index=ends, edge_attr=torch.stack([amount, flag], 1), num_nodes=nodes)
    data.directed = kind == "directed"
    data.edge_feature_names = ["amount", "row direction" if kind == "rows" else "flag"]
    examples = Examples(data)

    scaled = ((amount - amount.mean()) / amount.std(correction=0)).asinh()
    table = pd.DataFrame({"source": ends[0], "target": ends[1], "a": scaled, "flag": flag})
    groups = {
        "directed": [table.groupby("target"), table.groupby("source")],
        "rows": [table[table.flag == way].groupby("target") for way in (0, 1)],
        "plain": [table.groupby("target")],
    }[kind]
    columns = []
    for rows in groups:
        columns += [np.log1p(rows.size()), np.log1p(rows.flag.sum()), rows.flag.mean()]
        columns += [rows.a.mean(), rows.a.std(ddof=0), rows.a.min(), rows.a.max()]
    expected = np.stack([column.reindex(range(nodes), fill_value=0) for column in columns], 1)
    found = EdgeEncoder.fit(examples, False)._statistics(examples)
    np.testing.assert_allclose(found, expected.astype(float), atol=2e-3)


@pytest.mark.parametrize("model", [None, "sage", "residual"])
def test_a_label_that_shows_only_in_what_a_node_sends_is_found(model, payments, tmp_path):
    result = train(payments, model, epochs=30, hidden=16)
    assert result.auc > 0.95 and result.baselines["mlp_without_edges"] < 0.7
    result.classifier.save(tmp_path / "model")
    loaded, expected = Classifier.load(tmp_path / "model"), result.predictions.drop(columns="split")
    pd.testing.assert_frame_equal(loaded.predict(payments), expected)
    store(payments, tmp_path / "graph")
    pd.testing.assert_frame_equal(loaded.predict(load(tmp_path / "graph")), expected, atol=1e-3)


@pytest.mark.parametrize("column", ["amount", "value", "channel", "hour"])
@pytest.mark.parametrize("directed", [False, True])
def test_each_kind_of_column_of_a_file_is_used(column, directed, tmp_path):
    random = np.random.default_rng(0)
    source, target = random.integers(300, size=(2, 3000))
    is_odd = (source % 2 == 1) & (random.random(3000) < 0.7)
    usual = {"amount": random.lognormal(3, 1, 3000), "channel": "card", "hour": 8 + target % 12}
    odd = {"amount": usual["amount"] * 30, "channel": "wire", "hour": 3}
    usual["value"], odd["value"] = usual["amount"], odd["amount"]  # It is read as the weights.
    table = pd.DataFrame({"source": source, "target": target, **usual})
    table.assign(**{column: np.where(is_odd, odd[column], usual[column])}).to_csv(
        tmp_path / "edges.csv", index=False
    )
    pd.DataFrame({"id": range(300), "label": [*"ab"] * 150}).to_csv(tmp_path / "n.csv", index=False)
    data = load(tmp_path / "edges.csv", nodes=tmp_path / "n.csv", directed=directed)
    assert train(data, effort="quick", epochs=30, hidden=16).auc > 0.95


def test_a_relation_says_which_neighbour_counts():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(1500, 1, generator=generator)
    ends = torch.randint(1500, (4, 1500), generator=generator)
    edge_index = torch.stack([ends.flatten(), torch.arange(1500).repeat(4)])
    data = Data(x, edge_index, y=(x[ends[0], 0] > 0).long())
    data.edge_type = 7 * torch.arange(4).repeat_interleave(1500)
    options = {"epochs": 80, "hidden": 16, "layers": 1, "lr": 0.03}
    assert train(data, "residual", conv="gine", **options).test_accuracy > 0.88
    assert train(data, "residual", **options).test_accuracy < 0.8


def test_bond_types_tell_graphs_of_one_shape_apart(shapes, tmp_path):
    rings = [graph for graph in shapes if not graph.y]
    for number, graph in enumerate(rings):
        graph.y = torch.tensor(number % 2)
        graph.edge_type = torch.full((graph.num_edges,), number % 2)
    result = train(rings * 2, effort="quick", epochs=12, hidden=8, lr=0.02)
    result.classifier.save(tmp_path / "model")
    lonely = Data(edge_index=torch.empty(2, 0).long(), num_nodes=1, y=torch.tensor(0))
    again = Classifier.load(tmp_path / "model").predict([*rings, lonely])[:-1]
    assert (again.prediction == again.label).all()


def test_one_batch_with_every_neighbour_is_full_graph_training(payments):
    options = {"conv": "gine", "norm": "layer", "layers": 2, "dropout": 0.0, "epochs": 3}
    sampled = train(payments, "residual", batch_size=400, fanout=[-1, -1], **options)
    expected = outcome(train(payments, "residual", **options))
    torch.testing.assert_close(outcome(sampled), expected, rtol=1e-3, atol=1e-3)


def test_later_data_needs_the_edge_features_only_if_the_model_uses_them(payments):
    using, blind = (train(payments, name, epochs=1).classifier for name in ("sage", "mlp"))
    payments.edge_attr = None
    assert len(blind.predict(payments)) == 400
    with pytest.raises(TrainingError, match=r"trained on 2 edge features, but .* has 0"):
        using.predict(payments)
    payments.edge_weight = torch.rand(3200)
    using = train(payments, "residual", epochs=1).classifier
    payments.edge_weight = None
    with pytest.raises(TrainingError, match="trained with edge weights, but the data lacks"):
        using.predict(payments)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("edge_attr", lambda attr: attr / 0, "edge_attr holds NaN or infinity"),
        ("edge_attr", lambda attr: attr[1:], r"each of 3,200 edges, got \(3199, 2\)"),
        ("edge_attr", lambda attr: attr.tolist(), "edge_attr must be a tensor .* got list"),
        ("edge_type", lambda attr: attr[:, 0], "edge_type must hold one integer per edge"),
        ("edge_attr", lambda attr: attr * 0, "--conv gine needs edges with features"),
    ],
)
def test_wrong_edge_features_are_named(name, change, message, payments):
    payments[name] = change(payments.edge_attr)
    with pytest.raises(TrainingError, match=message):
        train(payments, "residual", conv="gine")
