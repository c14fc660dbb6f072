"""Rows that are not what they seem: null ids, sums, and ratings that go both ways."""

import pytest
import torch

from gnnreduce.datasets import DatasetError, load


@pytest.mark.parametrize("word", ["\\N", "NA", "NULL", "nan", "None", "?", "-"])
@pytest.mark.parametrize("missing", [None, "word", "-1"])
def test_a_null_word_among_integers_is_no_node(word, missing, write, edges_of):
    missing = missing and [missing.replace("word", word)]
    text = f"1,2,5\n3,{word},6\n{word},10,7\n{word},{word},8\n2,9,9\n"
    data = load(write(text), missing=missing, directed=True)
    assert data.node_ids == ["1", "2", "3", "9", "10"]
    assert edges_of(data) == {("1", "2"): 5, ("2", "9"): 9}
    assert len(data.notes) == 1 and "left out 3 rows" in data.notes[0] and "line 2" in data.notes[0]


def test_null_ends_in_other_lists(write):
    assert load(write("1,2\n3,\\N\n4,\\N\n")).node_ids == ["1", "2", "3", "4"]
    assert load(write("from,to\nann,bob\ncy,\\N\n")).node_ids == ["ann", "bob", "cy"]
    assert "NA" not in load(write("".join(f"u{i},NA\nu{i},u0\n" for i in range(12)))).node_ids
    data = load(write("user,item,type\n1,1,x\n2,NA,x\n3,1,y\n"), bipartite=True, directed=True)
    assert data.node_ids == ["user 1", "user 2", "user 3", "item 1"]
    assert data.edge_attr.tolist() == [[1, 0], [0, 1]]
    with pytest.raises(DatasetError, match="lists no edges"):
        load(write("1,NA\n2,NA\n"))


def test_an_id_that_is_really_used_stays(write):
    countries = write("from,to\nZA,NA\nNA,BW\n")
    assert "NA" in load(countries).node_ids
    assert "NA" in load(countries, nodes=write("id,x\nNA,1\nZA,2\nBW,2\n"), missing=["NA"]).node_ids
    assert load(write("1,2\n2,NA\n"), nodes=write("id,x\n1,NA\n2,3\nNA,4\n")).num_edges == 4
    assert load(write("1,2\n2,NA\n"), nodes=write("id,x\n1,NA\n2,3\n")).num_edges == 2
    assert load(write("from,to\n0,1\n1,x\n"), missing=["0"]).num_edges == 4
    earlier = {"version": 2, "id": None, "label": None, "columns": []}
    assert "NA" in load(write("1,2\n2,NA\n"), encoding=earlier).node_ids


@pytest.mark.parametrize(("ids", "rows"), [("12", 1), ("12", 212), ("ab", 212)])
def test_rows_of_a_node_table_without_an_id(ids, rows, write):
    nodes = write(f"id,label\n{ids[0]},x\n" + "NA,y\n" * rows + f"{ids[1]},y\n")
    data = load(write(f"from,to\n{ids[0]},{ids[1]}\n"), nodes=nodes)
    assert data.node_ids == list(ids) and data.y.tolist() == [0, 1]
    assert "with 'NA' for an id, which no edge has (first on line 3)" in data.notes[0]


@pytest.mark.parametrize("last", ["Total,,9", ",TOTAL:,9", ",,9", "Summe,,9", "Total,2,9"])
@pytest.mark.parametrize("header", ["source,target,weight\n", ""])
def test_a_row_of_sums_is_skipped(last, header, write, edges_of):
    text = header + "1,2,4\n2,3,5\n"
    data = load(write(text + last + "\n"))
    assert edges_of(data) == edges_of(load(write(text))) and data.node_ids == ["1", "2", "3"]
    assert data.notes == [f"skipped the last row of edges.csv, {last!r}"]


def test_rows_that_only_look_like_sums(write):
    assert load(write("from,to,weight\nShell,BP,4\nBP,Eni,5\nTotal,BP,9\n")).num_nodes == 4
    with pytest.raises(DatasetError, match="line 4: the edge has no target"):
        load(write("from,to,weight\na,b,4\nb,c,5\nc,,8\n"))


@pytest.mark.parametrize(("name", "back"), [("rating", -10), ("rating", 3), ("weight", -4)])
def test_two_opinions_are_two_arcs(name, back, write, edges_of):
    path = write(f"source,target,{name}\na,b,10\nb,a,{back}\nb,c,1\n")
    data = load(path)
    assert data.directed and edges_of(data) == {("a", "b"): 10, ("b", "a"): back, ("b", "c"): 1}
    assert len(data.notes) == 1 and "--directed" in data.notes[0]
    assert not load(path, directed=False).directed


def test_weights_that_agree_or_add_up_stay_undirected(write):
    data = load(write("source,target,rating\na,b,-2\nb,a,-2\n"))
    assert not data.directed and torch.equal(data.edge_weight, torch.tensor([-2.0, -2.0]))
    data = load(write("source,target,count\na,b,2\nb,a,3\n"))
    assert data.edge_weight.tolist() == [5, 5] and "--directed" in data.notes[0]
