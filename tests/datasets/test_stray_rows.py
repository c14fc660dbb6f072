"""Rows and spellings that look like data and are not, and arguments of the generators."""

import numpy as np
import pandas as pd
import pytest

from gnnreduce.datasets import DatasetError, block_model, load, power_law

PATH = {("ann", "bo"): None, ("bo", "cy"): None}


@pytest.mark.parametrize(
    "rows",
    [
        [("ann", "bo"), ("bo", "cy")],
        [("ann", "bo", 3), ("bo", "cy", 1)],
        [(1, "milk"), (0, "tea")],
        [(i, i + 1, i + 0.5) for i in range(12)],
    ],
)
def test_pandas_column_numbers_are_no_edge(rows, write, edges_of):
    data = load(write(pd.DataFrame(rows).to_csv(index=False)), directed=True)
    assert edges_of(data) == {(str(a), str(b)): w[0] if w else None for a, b, *w in rows}
    assert "as column numbers" in data.notes[0]


@pytest.mark.parametrize("ids", [["ann", "bo", "cy"], [0, 1, 2]])
@pytest.mark.parametrize("labels", [["x", "y", "x"], [5, 6, 5]])
def test_pandas_column_numbers_are_no_node(ids, labels, write):
    nodes = write(pd.DataFrame(zip(ids, labels, strict=True)).to_csv(index=False), "nodes.csv")
    data = load(write("from,to\n{0},{1}\n{1},{2}\n".format(*ids)), nodes=nodes)
    assert data.node_ids == list(map(str, ids))
    assert [data.class_names[y] for y in data.y] == list(map(str, labels))


@pytest.mark.parametrize(
    ("text", "edges"),
    [
        ("3 3\n0 1\n1 2\n2 0\n", 3),
        ("3 4\n1 2\n2 3\n3 1\n1 1\n", 4),
        ("9 3\n0 1\n1 2\n2 0\n", 3),
        ("3 2\nann bo\nbo cy\n", 2),
        ("3 3\n0 1 0.5\n1 2 2\n2 0 1\n", 3),
    ],
)
def test_a_line_of_counts_is_no_edge(text, edges, write):
    data = load(write(text), directed=True)
    assert (data.num_nodes, data.num_edges) == (3, edges)
    assert (data.edge_weight is not None) == ("0.5" in text)
    assert any("as the counts of nodes and edges" in note for note in data.notes)


@pytest.mark.parametrize("text", ["0,1\n501,502\n502,503\n", "3 2\n1 2\n1 3\n"])
def test_a_first_row_that_may_be_an_edge_needs_a_flag(text, write):
    with pytest.raises(DatasetError, match=r"line 1: .* pass --header .* --no-header"):
        load(write(text))
    assert load(write(text), header=True, directed=True).num_edges == 2
    assert load(write(text), header=False, directed=True).num_edges == 3


@pytest.mark.parametrize(
    "text", ["0,1\n1,2\n2,0\n", "0,1\n2,3\n4,5\n", "1 2\n2 3\n3 4\n", "0,1,2\n1,2,0.5\n2,0,1.5\n"]
)
def test_an_ordinary_first_edge_stays(text, write):
    data = load(write(text), directed=True)
    assert data.num_edges == 3
    assert ["pass --header" in note for note in data.notes] == [True] * text.startswith("0,1")


@pytest.mark.parametrize(
    "text",
    [
        "| source | target |\n|---|---|\n| ann | bo |\n| bo | cy |\n",
        "# Who calls whom\r\n\r\n|caller|callee|\r\n|:--|--:|\r\n|ann|bo|\r\n|bo|cy|",
        "from | to\n--- | ---\nann | bo\nbo | cy\n",
        "|    | 0   | 1   |\n|---:|:----|:----|\n|  0 | ann | bo  |\n|  1 | bo  | cy  |\n",
        "| | |\n|-|-|\n| ann | bo |\n| bo | cy |\n",
    ],
)
def test_markdown_tables(text, write, edges_of):
    assert edges_of(load(write(text), directed=True)) == PATH


def test_a_markdown_node_table_and_its_line_numbers(write):
    table = "| who | team |\n|---|---|\n| ann | x |\n| bo | y |\n| cy | x |\n"
    edges = write("from,to\nann,bo\nbo,cy\n")
    data = load(edges, nodes=write(table, "nodes.md"))
    assert (data.node_ids, data.class_names) == (["ann", "bo", "cy"], ["x", "y"])
    with pytest.raises(DatasetError, match="line 6: the node has no id"):
        load(edges, nodes=write(table + "| | y |\n", "nodes.md"))


@pytest.mark.parametrize("rest", ["", " 0.1 0.2", " 0.1 0.2 0.5 ic Red", " box", " [1-4]"])
def test_unquoted_pajek_names_keep_all_their_words(rest, write):
    names = ["New York", "Rio de Janeiro", "Route 66", "Oslo"]
    vertices = "".join(f"{i} {name}{rest}\n" for i, name in enumerate(names, 1))
    data = load(write(f"*Vertices 4\n{vertices}*Edges\n1 2\n", "g.net"))
    assert data.node_ids == names
    assert "3 unquoted names" in data.notes[0]


@pytest.mark.parametrize("odd", ["New\xa0York", "New\u202fYork", "New York\xa0", "New York\u200b"])
def test_invisible_differences_make_no_category_or_class(odd, write):
    cities = ["New York", odd, "Oslo", "Oslo"] * 3
    table = pd.DataFrame({"id": range(12), "city": cities, "label": sorted(cities)[::-1]})
    data = load(write("from,to\n0,1\n"), nodes=write(table.to_csv(index=False), "nodes.csv"))
    assert data.feature_names == ["city=New York", "city=Oslo"]
    assert data.x[:, 0].tolist() == [1, 1, 0, 0] * 3
    assert data.class_names == ["New York", "Oslo"]


@pytest.mark.parametrize(
    ("generator", "name", "value", "error"),
    [
        (block_model, "num_nodes", 1e3, TypeError),
        (block_model, "num_classes", 2.5, TypeError),
        (block_model, "num_features", True, TypeError),
        (block_model, "num_features", 2**31 - 1, ValueError),
        (block_model, "degree", "10", TypeError),
        (block_model, "homophily", float("nan"), ValueError),
        (block_model, "seed", None, TypeError),
        (power_law, "num_edges", 1e3, TypeError),
        (power_law, "seed", -1, ValueError),
        (power_law, "directed", "no", TypeError),
    ],
)
def test_generators_name_a_bad_argument(generator, name, value, error):
    sizes = {"num_nodes": 1000} | ({"num_edges": 10} if generator is power_law else {})
    with pytest.raises(error, match=name):
        generator(**sizes | {name: value})


def test_generators_take_numpy_numbers():
    data = block_model(np.uint8(200), np.int64(2), degree=np.float32(10), seed=np.int32(3))
    assert data.edge_index.equal(block_model(200, 2, seed=3).edge_index)


@pytest.mark.parametrize("sep", [" ", ",", "\t"])
@pytest.mark.parametrize("header", [None, True])
def test_rows_that_are_longer_than_the_header_are_reported(sep, header, write, edges_of):
    text = "source target weight k\n10 6 a b 1\n10 7 a b 1\n".replace(" ", sep)
    data = load(write(text), directed=True, header=header)
    assert set(edges_of(data)) == {("10", "6"), ("10", "7")}
    assert "short row: line 1 has 4 cells where the other rows have 5" in data.notes[0]
    with pytest.raises(DatasetError, match="line 4: 5 cells where the other rows have 4"):
        load(write("source target weight k\n1 2 3 x\n2 3 1 x\n10 6 a b 1\n".replace(" ", sep)))


def test_a_short_first_edge_or_node_header_is_reported(write):
    assert "line 1 has 2 cells" in load(write("5 6\n6 7 2\n7 5 3\n")).notes[0]
    nodes = write("id label\nann New York\nbo Los Angeles\n", "nodes.txt")
    assert "line 1 has 2 cells" in load(write("from,to\nann,bo\n"), nodes=nodes).notes[0]
    assert load(write("from,to\nann,bo,\nbo,cy,\n")).notes == []
