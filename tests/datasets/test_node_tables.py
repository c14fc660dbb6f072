import io

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gnnreduce.datasets import DatasetError, load
from gnnreduce.datasets._splits import fold_splits, stratified_split

RING = "source,target\n" + "".join(f"{i},{(i + 1) % 40}\n" for i in range(40))
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "id": range(40),
        "age": RNG.integers(200, 700, 40) / 8,
        "city": RNG.choice(["Köln", "Oslo", "Rome"], 40),
        "label": ["no", "yes"] * 20,
    }
)


@pytest.fixture
def read(write):
    def read(table, edges=RING, **options):
        content = table.to_csv(index=False) if isinstance(table, pd.DataFrame) else table
        return load(write(edges), nodes=write(content, "nodes.csv"), **options)

    return read


def noted(data, text):
    return any(text in note for note in data.notes)


def test_features_and_labels_match_pandas(read):
    data = read(TABLE)
    age = (TABLE.age - TABLE.age.mean()) / TABLE.age.std(ddof=0)
    expected = pd.concat([age, pd.get_dummies(TABLE.city)], axis=1).to_numpy(np.float32)
    np.testing.assert_allclose(data.x, expected, atol=1e-6)
    assert data.feature_names == ["age", "city=Köln", "city=Oslo", "city=Rome"]
    assert [data.class_names[i] for i in data.y] == list(TABLE.label)
    assert data.notes == []


@pytest.mark.parametrize(
    "content",
    [
        TABLE.to_csv(index=False, sep=";", decimal=",").encode("utf-16"),
        TABLE.to_csv(index=False, decimal=",").encode("utf-8-sig"),
        TABLE.to_csv(index=False, sep="\t", lineterminator="\r\n"),
        TABLE.to_csv(),
        TABLE.to_csv(index=False, header=False),
        TABLE.to_csv(index=False).replace("Köln", "Ko\u0308ln"),
        TABLE.to_csv(index=False) + "Total,2000,,\n",
        "People,,,\n\n" + TABLE.rename(columns=str.upper).to_csv(index=False),
        TABLE[["label", "age", "city", "id"]].to_csv(index=False),
        TABLE.assign(age=[f"${age:,}" for age in TABLE.age]).to_csv(index=False),
        TABLE.to_parquet(),
        TABLE.set_index(TABLE.id.astype(str)).drop(columns="id").to_parquet(),
    ],
    ids=range(12),
)
def test_saved_forms_give_the_same_data(content, read):
    data, clean = read(content), read(TABLE)
    assert (data.node_ids, data.class_names) == (clean.node_ids, clean.class_names)
    for name in ("x", "y", "edge_index", "train_mask"):
        assert torch.equal(data[name], clean[name])


def test_rows_follow_the_table_not_the_edges(read, edges_of):
    shuffled = TABLE.sample(frac=1, random_state=0)
    data = read(shuffled)
    assert data.node_ids == list(shuffled.id.astype(str))
    assert edges_of(data) == edges_of(read(TABLE))
    assert [data.class_names[i] for i in data.y] == list(shuffled.label)


def test_the_one_column_that_matches_the_edges_is_the_id(read):
    data = read(TABLE.assign(id=TABLE.id * 977 + 1000, new_id=TABLE.id[::-1].to_numpy()))
    assert data.node_ids[0] == "39" and noted(data, "match column 'new_id'")
    assert data.feature_names == read(TABLE).feature_names


def test_an_unclear_id_column_names_the_flag(read):
    with pytest.raises(DatasetError, match=r"holds '500'.*edges refer to '0'.*--id"):
        read(TABLE.assign(id=TABLE.id + 500))
    two = TABLE.assign(id=TABLE.id + 500, a=TABLE.id, b=39 - TABLE.id)
    with pytest.raises(DatasetError, match="'a', 'b'; pick one with --id"):
        read(two)
    assert read(two, id="b").node_ids[0] == "39"


def test_duplicate_rows_and_missing_nodes_are_reported(read):
    data = read(pd.concat([TABLE[2:], TABLE[5:6].assign(label="no")]))
    assert noted(data, "1 duplicate node row ('5'; first on line 40), 1 with other values")
    assert noted(data, "2 nodes in 3 edges missing from nodes.csv ('0', '1')")
    assert (data.num_nodes, data.num_edges) == (40, 80)
    assert data.class_names[data.y[data.node_ids.index("5")]] == "yes"
    assert data.y[-2:].tolist() == [-1, -1]


def test_unlabelled_nodes_are_in_no_mask(read):
    table = TABLE.assign(label=["", "NA", "?", *TABLE.label[3:]])
    data = read(table)
    used = data.train_mask.int() + data.val_mask + data.test_mask
    assert used.tolist() == [0] * 3 + [1] * 37 and noted(data, "means no label, for 2 nodes")
    assert read(table, missing=["?"]).class_names == ["NA", "no", "yes"]


def test_labels_that_pandas_made_floats_are_integers(read):
    assert read(TABLE.assign(label=[None, 10, 2, 2] * 10)).class_names == ["2", "10"]


def test_missing_numbers_become_the_mean_and_a_flag(read):
    data = read(TABLE.assign(age=["", "n/a", "about 3", *TABLE.age[3:]]))
    assert data.x[:4, 1].tolist() == [1, 1, 1, 0] and not data.x[:3, 0].any()
    assert noted(data, "1 non-numeric cell ('about 3'; first on line 4)")


def test_ids_free_text_and_the_label_do_not_leak(read):
    table = TABLE.assign(
        bio=[f"likes number {i}" for i in range(40)],
        accountId=RNG.permutation(10**6)[:40],
        row=RNG.permutation(40) + 100,
        label_code=[0, 1] * 20,
        answer=TABLE.label,
        country="DE",
    )
    data = read(table)
    assert data.feature_names == read(TABLE).feature_names
    assert all(noted(data, repr(name)) for name in table.columns[4:])


def test_a_perfect_feature_is_kept_with_a_warning(read):
    table = TABLE.assign(colour=["red", "blue"] * 20)
    assert "colour=red" in read(table).feature_names and noted(read(table), "--ignore")
    assert "colour=red" not in read(table, ignore="colour").feature_names


def test_an_unclear_label_is_not_guessed(read):
    table = TABLE.rename(columns={"label": "churned"})
    assert read(table).y is None and noted(read(table), "'city', 'churned'; name it with --label")
    assert read(table, label="City").class_names == ["Köln", "Oslo", "Rome"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "lable"}, "no column 'lable' for --label; it has 'id', 'age'"),
        ({"label": "id"}, "is the id"),
        ({"label": "city", "task": "regress"}, "line 2: .* is not a finite number"),
        ({"split": "city"}, "line 2: .* is not train, val, test"),
    ],
)
def test_a_wrong_column_is_explained(options, message, read):
    with pytest.raises(DatasetError, match=message):
        read(TABLE, **options)


def test_free_text_is_no_label(read):
    with pytest.raises(DatasetError, match="not classes"):
        read(TABLE.assign(bio=[f"likes number {i}" for i in range(40)]), label="bio")


def test_a_split_column_is_followed_and_is_no_feature(read):
    parts = ["Train"] * 20 + ["validation"] * 8 + ["test"] * 8 + [""] * 4
    words = read(TABLE.assign(part=parts))
    flags = {"train_mask": "Train", "val_mask": "validation", "test_mask": "test"}
    masks = read(TABLE.assign(**{mask: np.equal(parts, word) for mask, word in flags.items()}))
    for mask, word in flags.items():
        assert words[mask].tolist() == masks[mask].tolist() == [part == word for part in parts]
    assert words.feature_names == masks.feature_names == read(TABLE).feature_names


def test_a_split_without_validation_nodes_takes_them_from_training(read):
    data = read(TABLE.assign(split=["train"] * 30 + ["test"] * 10))
    assert [int(data[m].sum()) for m in ("train_mask", "val_mask", "test_mask")] == [24, 6, 10]
    assert data.test_mask[30:].all() and noted(data, "no labelled validation nodes")


def test_an_encoding_treats_a_later_table_like_the_first(read):
    first = read(TABLE)
    later = TABLE[["city", "id", "age"]][:30].assign(city=["Bern", *TABLE.city[1:30]])
    data = read(later, encoding=first.encoding)
    assert torch.equal(data.x[1:30], first.x[1:30]) and not data.x[0, 1:].any()
    assert data.y is None and noted(data, "1 rare or new value ('Bern'")
    with pytest.raises(DatasetError, match="no column 'age', which the model was trained on"):
        read(later.drop(columns="age"), encoding=first.encoding)


def test_an_encoding_remembers_the_options_that_give_cells_their_meaning(read, edges_of):
    table = TABLE.assign(age=[-999, *TABLE.age[1:]])
    edges = "source,target,weight,cost\n" + "".join(f"{i},{i + 1},1,{i + 2}\n" for i in range(39))
    options = {"source": "target", "target": "source", "weight": "cost", "missing": ["-999.0"]}
    first = read(table, edges, directed=True, **options)
    later = read(table, edges, directed=True, encoding=first.encoding)
    assert edges_of(later) == {(str(i + 1), str(i)): i + 2 for i in range(39)}
    assert later.x[0, :2].tolist() == [0, 1] and torch.equal(later.x, first.x)
    other_columns = read(table, "from,to\n0,1\n", directed=True, encoding=first.encoding)
    assert edges_of(other_columns) == {("0", "1"): None}


@pytest.mark.parametrize(
    ("in_edges", "in_table"),
    [("{}.0", "{}"), ("{}", "{}.0"), ("Zo\u00eb{}", "Zoe\u0308{}"), ("Zoe\u0308{}", "Zo\u00eb{}")],
)
def test_ids_that_a_tool_respelled_in_one_file_still_match(in_edges, in_table, read):
    edges = pd.read_csv(io.StringIO(RING)).map(in_edges.format).to_csv(index=False)
    data = read(TABLE.assign(id=TABLE.id.map(in_table.format)), edges)
    assert data.node_ids == [in_table.format(i) for i in range(40)]
    assert torch.equal(data.edge_index, read(TABLE).edge_index)
    assert noted(data, "matched 40 ids that nodes.csv spells differently")


@pytest.mark.parametrize("slip", ["YES", "yes.", "ｙｅｓ"])
def test_a_class_that_looks_like_a_slip_is_reported(slip, read):
    data = read(TABLE.assign(label=[slip, *TABLE.label[1:]]))
    assert len(data.class_names) == 3 and noted(data, "spelled almost alike")


def test_vectors_in_parquet_become_columns(read):
    data = read(TABLE[["id", "label"]].assign(vector=RNG.random((40, 2)).tolist()).to_parquet())
    assert data.feature_names == ["vector[0]", "vector[1]"]


LABELS = st.lists(st.integers(-1, 5), min_size=1, max_size=200).map(np.array)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(LABELS, st.integers(0, 9))
def test_the_random_split_is_seeded_and_stratified(y, seed):
    split = stratified_split(y, seed)
    assert np.array_equal(split, stratified_split(y, seed)) and np.array_equal(split < 0, y < 0)
    for label in set(y) - {-1}:
        sizes = np.bincount(split[y == label], minlength=3)
        assert sizes[0] and np.abs(sizes - sizes.sum() * np.array([0.6, 0.2, 0.2])).max() <= 1.001


@settings(max_examples=50, deadline=None, derandomize=True)
@given(LABELS, st.integers(3, 10))
def test_folds_test_and_validate_each_example_once(y, folds):
    splits = np.array(fold_splits(y, folds, seed=0))
    for part in (1, 2):
        assert np.array_equal((splits == part).sum(axis=0), y >= 0)
    assert all(np.ptp((splits[:, y == label] == 2).sum(axis=1)) <= 1 for label in range(6))
