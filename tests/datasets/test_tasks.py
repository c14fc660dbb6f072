"""Labels that are numbers, several labels, leaks, and columns that changed since training."""

import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch

from gnnreduce.cli import main
from gnnreduce.datasets import DatasetError, load, store

N = 400
RING = "source,target\n" + "".join(f"{i},{(i + 1) % N}\n" for i in range(N))
RNG = np.random.default_rng(0)
PRICE = RNG.lognormal(5, 1, N).round(2)
RARE = np.arange(N) % 10 == 0
TABLE = pd.DataFrame({"id": range(N), "age": RNG.integers(20, 70, N), "target": PRICE})


@pytest.fixture
def read(write):
    def read(table, **options):
        return load(write(RING), nodes=write(table.to_csv(index=False), "nodes.csv"), **options)

    return read


def noted(data, text):
    return any(text in note for note in data.notes)


@pytest.mark.parametrize(
    "values",
    [PRICE, PRICE.round() * 100, RNG.geometric(0.05, N), RNG.integers(2, 11, N) / 2, -PRICE],
    ids=["fractions", "prices", "counts", "ratings", "negative"],
)
def test_measures_mean_regression(values, read):
    values = np.where(RARE, np.nan, values)
    data = read(TABLE.assign(target=values))
    assert data.y.dtype == torch.float32 and data.class_names == []
    np.testing.assert_array_equal(data.y, values.astype(np.float32))
    masks = torch.stack([data.train_mask, data.val_mask, data.test_mask])
    assert masks.sum(0).tolist() == (~RARE).tolist() and masks.sum(1).tolist() == [216, 72, 72]
    assert len(data.notes) == 1 and noted(data, "--task classify")


@pytest.mark.parametrize(
    "values",
    [np.arange(N) % 50, RNG.choice([10, 200, 3000], N), [f"{i % 90:04}" for i in range(N)]],
)
def test_codes_are_classes_unless_asked(values, read):
    table = TABLE.assign(target=values)
    assert len(read(table).class_names) == len(set(values))
    assert read(table, task="regress").y.tolist() == list(map(float, values))


def test_numbers_as_people_write_them(read):
    data = read(TABLE.assign(target=[f"${price:,.2f}" for price in PRICE]))
    assert data.y.tolist() == PRICE.astype(np.float32).tolist()
    table = TABLE.assign(target=["soon", *PRICE[1:]])
    with pytest.raises(DatasetError, match=r"line 2: 'soon' in column 'target'.*--missing"):
        read(table)
    assert read(table, missing=["soon"]).y[0].isnan()


def test_the_task_is_remembered(read):
    whole = TABLE.assign(target=np.arange(N) % 2)
    assert read(whole, encoding=read(TABLE).encoding).y.dtype == torch.float32
    assert read(TABLE, encoding=read(whole).encoding).y.dtype == torch.int64
    assert read(TABLE, task="classify").y.dtype == torch.int64


def test_other_formats(tmp_path):
    expected = PRICE[:3].astype(np.float32).tolist()
    graph = nx.path_graph(3)
    nx.set_node_attributes(graph, dict(enumerate(PRICE.tolist())), "y")
    nx.write_graphml(graph, tmp_path / "g.graphml")
    np.savez(tmp_path / "g.npz", edges=[[0, 1]], y=PRICE[:3])
    for name in "g.graphml", "g.npz":
        assert load(tmp_path / name).y.tolist() == expected
    (tmp_path / "T_A.txt").write_text("1, 1\n")
    (tmp_path / "T_graph_indicator.txt").write_text("1\n2\n3\n")
    np.savetxt(tmp_path / "T_graph_attributes.txt", np.c_[PRICE[3:6], PRICE[:3]], delimiter=",")
    assert load(tmp_path)[0].y is None and noted(load(tmp_path), "--label 1 to 2")
    assert [g.y.tolist() for g in load(tmp_path, label=2)] == [[y] for y in expected]
    np.savetxt(tmp_path / "T_graph_labels.txt", PRICE[:3])
    assert [g.y.item() for g in load(tmp_path)] == expected


def test_info_and_store(write, tmp_path, capsys):
    files = [str(write(RING)), "--nodes", str(write(TABLE.to_csv(index=False), "nodes.csv"))]
    assert main(["store", files[0], str(tmp_path / "g"), *files[1:]]) == 0
    assert load(tmp_path / "g").y.tolist() == PRICE.astype(np.float32).tolist()
    for arguments in files, [str(tmp_path / "g")]:
        assert main(["info", *arguments, "--json"]) == 0
        summary = json.loads(capsys.readouterr().out)
        assert (summary["task"], summary["labelled"], summary["classes"]) == ("regress", N, 0)
        assert summary["label_range"]["mean"] == pytest.approx(PRICE.mean())
    assert main(["info", *files]) == 0
    assert f"numbers in column 'target': {PRICE.min()} to" in capsys.readouterr().out
    with pytest.raises(DatasetError, match="is stored for --task regress"):
        load(tmp_path / "g", task="classify")


@pytest.mark.parametrize("several", ["a;b", "a|c", "b, a", "['a', 'c']"])
def test_several_labels_in_a_cell(several, read):
    table = TABLE.assign(target=["a", "b", several, "b"] * (N // 4))
    with pytest.raises(DatasetError, match=r"line 4: .*one label for each node"):
        read(table)
    assert len(read(table, task="classify").class_names) == 3


def test_a_comma_in_a_name_and_two_label_columns(read):
    assert len(read(TABLE.assign(target=["Paris", "Paris, TX"] * (N // 2))).class_names) == 2
    with pytest.raises(DatasetError, match="one label for each node"):
        read(TABLE, label=["age", "target"])


@pytest.mark.parametrize(
    "refund",
    [
        np.where(RARE, PRICE, np.nan),
        np.where(RARE & (np.arange(N) < N / 2), PRICE, np.nan),
        np.where(RARE, np.nan, PRICE),
        np.where(RARE, PRICE, 0),
    ],
)
def test_a_number_for_one_class_only(refund, read):
    data = read(TABLE.assign(target=RARE, refund=refund))
    assert noted(data, "'refund' gives away") and "refund" in data.feature_names
    assert read(TABLE.assign(target=RARE, refund=RNG.permutation(refund))).notes == []


def test_leaks_of_a_number(read):
    strong = PRICE * RNG.lognormal(0, 0.2, N)
    data = read(TABLE.assign(log_target=np.log(PRICE), tax=PRICE * 0.19, strong=strong))
    assert data.feature_names == ["age", "tax", "strong"]
    assert noted(data, "'tax' gives away") and not noted(data, "'strong'")


@pytest.mark.parametrize("factor", [12, 1 / 12])
@pytest.mark.parametrize("column", ["age", "income"])
def test_a_column_in_another_unit_is_named(column, factor, read):
    table = TABLE.assign(income=np.random.default_rng(1).lognormal(8, 1, N))
    encoding = read(table).encoding
    assert read(table, encoding=encoding).notes == []
    assert not noted(read(table[:25], encoding=encoding), "far from")
    later = read(table.assign(**{column: table[column] * factor}), encoding=encoding)
    assert len(later.notes) == 1 and noted(later, f"column {column!r} is far from")


@pytest.mark.parametrize("labels", [["a", "a;b", "b;a", "b"], ["1", "1,2", "2", "1"]])
def test_several_labels_in_a_small_table(labels, read):
    with pytest.raises(DatasetError, match=r"line 3: .*one label for each node"):
        read(pd.DataFrame({"id": range(4), "label": labels}))


def test_repeating_numbers_are_not_preferred_to_other_numbers(write):
    table = pd.DataFrame({"id": range(N), "age": TABLE["age"] + 60 * RARE, "price": PRICE})
    data = load(write(RING), nodes=write(table.to_csv(index=False), "nodes.csv"))
    assert data.y is None and "could be any of 'age', 'price'" in data.notes[0]


def test_predict_refuses_another_task(write, tmp_path, capsys):
    files = [str(write(RING)), "--nodes", str(write(TABLE.to_csv(index=False), "nodes.csv"))]
    model = str(tmp_path / "model.pt")
    assert main(["train", *files, "--model", "mlp", "--epochs", "1", "--save", model]) == 0
    assert main(["predict", model, *files, "--task", "regress"]) == 0
    assert main(["predict", model, *files, "--task", "classify"]) == 1
    assert "the model was trained to regress" in capsys.readouterr().err


@pytest.mark.parametrize("values", [1_700_000_000 + np.arange(N) * 100, PRICE + 1e6, PRICE / 7])
def test_a_label_keeps_all_its_digits(values, read, tmp_path):
    np.savez(tmp_path / "g.npz", edges=[[0, 1]], y=values)
    store(data := read(TABLE.assign(target=values)), tmp_path / "g")
    for each in data, load(tmp_path / "g.npz"), load(tmp_path / "g"):
        assert each.y.tolist() == values.tolist()
