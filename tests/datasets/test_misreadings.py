"""Files that would load without an error, yet give other data than their author meant."""

import io
import uuid

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from gnnreduce.datasets import DatasetError, load

N = 120
ROW = np.arange(N)
RING = "source,target\n" + "".join(f"{i},{(i + 1) % N}\n" for i in ROW)
RNG = np.random.default_rng(0)
TEAM = np.array(["ops", "sales", "legal"])[ROW % 3]
TABLE = pd.DataFrame({"id": ROW, "age": RNG.integers(20, 60, N), "label": TEAM})
PATH = {("1", "2"): None, ("2", "3"): None}


@pytest.fixture
def read(write):
    def read(table, edges=RING, **options):
        return load(write(edges), nodes=write(table.to_csv(index=False), "nodes.csv"), **options)

    return read


def noted(data, text):
    return any(text in note for note in data.notes)


def saved(save, *arguments, **options):
    file = io.BytesIO()
    save(file, *arguments, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("columns", "reason"),
    [
        ({"label_name": [None, *np.char.upper(TEAM[1:])]}, "a copy of the label"),
        ({"checked": ["sales", *TEAM[1:]]}, "a copy of the label"),
        (dict(pd.get_dummies(TEAM, prefix="label", dtype=int)), "a copy of the label"),
        (dict(pd.get_dummies(TEAM)), "a copy of the label"),
        ({"employee": 1000 + RNG.integers(1, 5, N).cumsum()}, "id-like"),
        ({"userid": RNG.choice(10**6, N, replace=False)}, "id-like"),
        ({"joined": RNG.choice(["2020-01-31", "2021-05-01 12:00:00"], N)}, "dates"),
        ({"joined": RNG.choice(["31.01.2020", "1/5/2021", "3 Jan 2024"], N)}, "dates"),
    ],
)
def test_what_must_not_be_a_feature_is_left_out(columns, reason, read):
    data = read(TABLE.assign(**columns))
    assert data.feature_names == ["age"]
    assert noted(data, f"left out of the features as {reason}")


def test_a_copy_of_widely_spaced_ids_is_left_out(read):
    edges = "source,target\n" + "".join(f"{i * 9973},{(i + 1) % N * 9973}\n" for i in ROW)
    assert read(TABLE.assign(id=ROW * 9973, user=ROW * 9973), edges).feature_names == ["age"]


def test_ordinary_features_are_kept_without_a_note(read):
    strong = np.where(RNG.random(N) < 0.2, RNG.integers(3, size=N), ROW % 3)
    columns = {"paid": RNG.choice(10**5, N, replace=False), "class_size": strong, "rare": ROW == 5}
    data = read(TABLE.assign(**columns))
    assert data.feature_names == ["age", "paid", "class_size", "rare=False", "rare=True"]
    assert data.notes == []


@pytest.mark.parametrize(
    ("columns", "note"),
    [
        ({"room": ROW % 6}, "'room' gives away the label of 120 of the 120"),
        ({"bonus": ROW % 3 == 1}, "'bonus' gives away one class"),
        ({"region": RNG.choice(["NA", "EU", "APAC"], N)}, "'NA' in column 'region' means no value"),
        ({"label": ROW % 3 - 1}, "'-1' in column 'label' is taken as a class"),
        ({"label": np.where(ROW % 2, TEAM, "Unknown")}, "'Unknown' in column 'label' is taken"),
        ({"group": ["training", "dev", "test", "test"] * 30}, "took column 'group' as the split"),
        ({"part": ["trian", *["train", "val", "test"] * 40][:N]}, "'part' holds 'trian'"),
        ({"id": ROW + 1}, "count the nodes from different starts"),
    ],
)
def test_a_doubtful_reading_is_reported(columns, note, read):
    assert noted(read(TABLE.assign(**columns)), note)


@pytest.mark.parametrize(
    "label", [["+", "-"] * 60, ["a", "b", "c"] + [""] * (N - 3), ["train", "dev"] * 60]
)
def test_a_feature_never_takes_the_place_of_a_column_named_label(label, read):
    assert read(TABLE.assign(label=label)).encoding["label"] == "label"


def test_a_coordinate_is_not_the_label(read):
    data = read(TABLE.rename(columns={"label": "team"}).assign(x=ROW % 7, y=ROW % 5))
    assert data.y is None and noted(data, "--label")


@pytest.mark.parametrize(("yes", "no"), [("T", "F"), ("1,0", "0,0"), ("x", "")])
def test_masks_as_other_tools_spell_them(yes, no, read):
    masks = {"train_mask": ROW < 60, "val_mask": (ROW >= 60) & (ROW < 80), "test_mask": ROW >= 80}
    table = TABLE.assign(**{name: np.where(mask, yes, no) for name, mask in masks.items()})
    data = read(table)
    assert all(data[name].tolist() == mask.tolist() for name, mask in masks.items())
    with pytest.raises(DatasetError, match="line 2: 'oui' in column 'val_mask'"):
        read(table.assign(val_mask="oui"))


def test_a_split_that_names_only_the_test_nodes(read):
    data = read(TABLE.assign(split=np.where(ROW < 30, "test", "")))
    assert data.test_mask.tolist() == (ROW < 30).tolist()
    assert (data.train_mask.sum(), data.val_mask.sum()) == (72, 18)


def test_the_separator_of_the_edges_is_not_forced_on_the_nodes(read):
    table = TABLE.assign(remark=["a;b"] + [""] * (N - 1))
    assert read(table, RING.replace(",", ";"), sep=";").class_names == ["legal", "ops", "sales"]


@pytest.mark.parametrize(
    ("text", "ends"),
    [
        ("person1,person2,from,to\n1,2,2001,2003\n2,3,2002,2004\n", (1, 2)),
        ("user,friend,start,end\n1,2,2001-05-01,2003-01-01\n2,3,2002-01-01,2004-01-01\n", (1, 2)),
        ("a\tknows\tb\nb\tknows\tc\n", (1, 3)),
        ("0,10,11\n1,11,12\n2,12,10\n3,10,12\n", (2, 3)),
    ],
)
def test_columns_that_only_look_like_the_ends(text, ends, write):
    with pytest.raises(DatasetError, match="--source and --target"):
        load(write(text))
    assert load(write(text), source=ends[0], target=ends[1]).num_nodes == 3


@pytest.mark.parametrize(
    "content", ["from,to\n1,2.0\n2,3.0\n", saved(np.savetxt, [[1, 2], [2, 3]])]
)
def test_integer_ids_written_as_floats(content, write, edges_of):
    assert edges_of(load(write(content), directed=True)) == PATH


def test_a_row_that_is_skipped_as_a_comment_is_reported(write):
    data = load(write("from,to\na,b\n# c,b\n# just a remark\nb,d\n"))
    assert data.node_ids == ["a", "b", "d"]
    assert noted(data, "skipped 1 row of edges.csv as comments ('# c,b')")


def test_a_named_range_index_in_parquet_is_the_id(write):
    table = TABLE.drop(columns="id").set_axis(pd.RangeIndex(N - 1, -1, -1, name="id"))
    data = load(write(RING), nodes=write(table.to_parquet(), "nodes.parquet"))
    assert data.node_ids == [str(i) for i in ROW[::-1]]


def test_binary_ids_in_parquet(write):
    ids = [uuid.UUID(int=2**127 + i) for i in range(3)]
    table = pd.DataFrame({"src": [i.bytes for i in ids[:2]], "dst": [i.bytes for i in ids[1:]]})
    assert load(write(table.to_parquet(), "edges.parquet")).node_ids == [i.hex for i in ids]


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_what_scipy_saves(layout, write, edges_of):
    matrix = sp.coo_array(([2.0, 3.0], ([0, 2], [1, 1])), (3, 3)).asformat(layout)
    data = load(write(saved(sp.save_npz, matrix), "graph.npz"), directed=True)
    assert edges_of(data) == {("0", "1"): 2, ("2", "1"): 3} and data.notes == []


def test_no_array_of_an_npz_is_dropped_silently(write, edges_of):
    arrays = {"edge_weight": [2, 3], "node_ids": ["a", "b", "c"], "y": ["u", "", "v"], "z": [1]}
    content = saved(np.savez, edge_index=[[0, 1], [1, 2]], **arrays)
    data = load(write(content, "graph.npz"), directed=True)
    assert edges_of(data) == {("a", "b"): 2, ("b", "c"): 3}
    assert data.y.tolist() == [0, -1, 1] and noted(data, "1 unused array: 'z'")


def test_graphml_edge_attributes(write, edges_of):
    text = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
    <key id="v" for="edge" attr.name="value" attr.type="string"/>
    <key id="w" for="edge" attr.name="weight" attr.type="double"><default>5</default></key>
    <graph edgedefault="directed"><node id="a"/><node id="b"/>
    <edge source="a" target="b"><data key="v">friend</data></edge>
    <edge source="b" target="a"><data key="w">2</data></edge></graph></graphml>"""
    data = load(write(text, "graph.graphml"))
    assert edges_of(data) == {("a", "b"): 5, ("b", "a"): 2}
    assert data.edge_feature_names[0].startswith("value=")


def test_a_gml_node_attribute_does_not_set_the_direction(write):
    text = 'graph [ node [ id 0 t "]" directed 1 ] node [ id 1 ] edge [ source 0 target 1 ] ]'
    assert not load(write(text, "graph.gml")).directed


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("graph.net", "*Vertices 3\n*Matrix\n0 1 0\n1 0 1\n", "2 of 3 rows"),
        ("graph.adjlist", "1 2 3\n2 3 4\n3 4 1\n", "adjacency lists are not read"),
        ("graph.npz", saved(sp.save_npz, sp.eye(3, format="dia")), "'dia'; save it as CSR"),
        (
            "graph.npz",
            saved(sp.save_npz, sp.coo_array(([1], ([0], [1])), (10**12, 10**12))),
            "declares 1,000,000,000,000 nodes",
        ),
        (
            "graph.npz",
            saved(np.savez, edges=[[0, 1]], y=[0, 1, 0], train_mask=[0, 1, 2]),
            "not indices",
        ),
    ],
    ids=["pajek", "adjlist", "dia", "absurd", "indices"],
)
def test_a_file_that_cannot_be_read_rightly_is_refused(name, content, message, write):
    with pytest.raises(DatasetError, match=message):
        load(write(content, name))


def test_offline_all_files_of_a_collection_are_asked_for():
    with pytest.raises(DatasetError, match=r"every other MUTAG_\*\.txt"):
        load("mutag")


def test_a_collection_with_columns_that_the_model_never_saw(tmp_path):
    for part, text in {"A": "1, 2\n2, 1\n", "graph_indicator": "1\n1\n"}.items():
        (tmp_path / f"T_{part}.txt").write_text(text)
    encoding = load(tmp_path).encoding
    (tmp_path / "T_node_attributes.txt").write_text("0.5\n1.5\n")
    assert noted(load(tmp_path, encoding=encoding), "trained without 'node attribute 1'")
