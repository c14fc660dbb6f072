"""What graph databases, Cytoscape, Gephi, OGB and spreadsheet libraries write."""

import gzip
import json

import networkx as nx
import numpy as np
import pytest
import xlsxwriter
from shared_data import DATA, needs_data

from gnnreduce.datasets import DatasetError, load


def relations_of(data):
    names = [name.partition("=")[2] for name in data.edge_feature_names]
    return {
        (data.node_ids[a], names[row.argmax()], data.node_ids[b])
        for (a, b), row in zip(data.edge_index.T.tolist(), data.edge_attr, strict=True)
    }


@pytest.mark.parametrize("ids", ["abc", "123"])
@pytest.mark.parametrize(
    "header",
    [
        "head,relation,tail",
        "Head_ID\tRelation_ID\tTail_ID",
        "subject,predicate,object",
        "h,r,t",
        "gene1,interaction,gene2",
        "person,relationship,other_person",
        ":START_ID,role,:END_ID",
        ":START_ID(Person),:TYPE,:END_ID(Person)",
    ],
)
def test_triples(header, ids, write):
    a, b, c = ids
    triples = [(a, "likes", b), (b, "knows", c), (c, "owes", a), (a, "likes", c)]
    separator = "\t" if "\t" in header else ","
    text = "\n".join([header, *map(separator.join, triples)])
    assert relations_of(load(write(text), directed=True)) == set(triples)


def test_neo4j_types_and_id_spaces(write, edges_of):
    edges = write(":END_ID(Film),weight:float,x:IGNORE,:START_ID(Actor)\n1,0.5,a,1\n1,2,b,2\n")
    actors = write("personId:ID(Actor),born:int,:LABEL\n1,1960,star\n2,1970,extra\n")
    films = write("filmId:ID(Film),born:int\n1,1965\n")
    data = load(edges, nodes=[films, actors], directed=True)
    assert edges_of(data) == {("Actor 1", "Film 1"): 0.5, ("Actor 2", "Film 1"): 2}
    assert data.feature_names == ["born"] and data.edge_attr is None
    assert data.y.tolist() == [-1, 1, 0] and data.class_names == ["extra", "star"]


@pytest.mark.parametrize(("separator", "name"), [(" ", "p53"), ("  ", "p53"), ("\t", "p 53")])
def test_sif(separator, name, write):
    rows = [name, "pp", "b", "c"], ["lone"], [], ["c", "pd", "b"]
    data = load(write("\r\n".join(map(separator.join, rows)), "g.sif"), directed=True)
    assert relations_of(data) == {(name, "pp", "b"), (name, "pp", "c"), ("c", "pd", "b")}
    assert data.node_ids == ["b", "c", "lone", name]
    with pytest.raises(DatasetError, match="line 2: expected a node, an interaction and its"):
        load(write("a pp b\nb pp\n", "g.sif"))


def test_the_first_gexf(write, edges_of):
    text = """<gexf version="1.0"><graph>
      <attributes class="node"><attribute id="0" title="class" type="string"/></attributes>
      <edges><edge source="a" target="b" type="dir" cardinal="4"/>
             <edge source="b" target="c" type="dou" cardinal="2"/></edges>
      <nodes><node id="a"><attvalues><attvalue id="class" value="x"/></attvalues></node>
             <node id="b"><attvalues><attvalue id="0" value="y"/></attvalues></node>
             <node id="c"><attvalues><attvalue id="size" value="1"/></attvalues></node></nodes>
    </graph></gexf>"""
    data = load(write(text, "g.gexf"))
    assert edges_of(data) == {("a", "b"): 4, ("b", "c"): 2, ("c", "b"): 2}
    assert data.y.tolist() == [0, 1, -1] and data.feature_names[0] == "size"


def test_captions_are_no_classes(write):
    captions = ["Garden", "Academy", "Garden, Academy", *(f"Site {i}" for i in range(3, 40))]
    nodes = "id,label,land\n" + "".join(
        f'{i},"{c}",{"ab"[i % 2]}\n' for i, c in enumerate(captions)
    )
    assert load(write("from,to\n0,1\n"), nodes=write(nodes)).encoding["label"] == "land"


@needs_data
def test_gephis_own_files():
    cpan, yeast, eurosis = (
        load(DATA / "formats" / f"{name}.gexf.zip") for name in ("cpan-authors", "yeast", "eurosis")
    )
    assert cpan.directed and cpan.num_edges == 2248 and cpan.edge_weight.max() > 1
    assert (yeast.num_nodes, yeast.origin["rows"]) == (2361, 7182)
    assert eurosis.y is None and "the label could be any of 'country'" in str(eurosis.notes)


@pytest.mark.parametrize("name", ["id", "name", "key"])
@pytest.mark.parametrize("others", [{}, {"rank": [1, 2, 0]}, {"id": [7, 8, 9]}])
def test_node_link_ids_under_any_name(name, others, write, edges_of):
    graph = nx.empty_graph([2, 0, 1], nx.DiGraph)
    graph.add_edge(2, 0)
    for key, values in others.items():
        nx.set_node_attributes(graph, dict(enumerate(values)), key)
    text = json.dumps(nx.node_link_data(graph, name=name))
    assert list(edges_of(load(write(text, "g.json")))) == [("2", "0")]


def workbook(path, rows):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
    return path


def test_formulas_that_are_saved_as_0(tmp_path):
    path, top = tmp_path / "g.xlsx", [["from", "to", "weight", "km"], ["a", "b", 3, 1]]
    with pytest.raises(DatasetError, match="formulas in 'C3', 'C4' of sheet 'Sheet1' were never"):
        load(workbook(path, [*top, ["b", "c", "=1+1", 2], ["c", "d", "=C2", 3]]))
    assert load(workbook(path, [*top, ["b", "c", 1, "=1+1"]]), ignore=["km"]).num_edges == 4
    assert load(workbook(path, [*top, ["Total", None, "=SUM(C2:C2)"]])).num_edges == 2


@pytest.mark.parametrize("name", ["a\rb", "a\r\nb", "a_x000D_b", "a\x0bb"])
def test_a_workbook_escapes_characters(name, tmp_path):
    data = load(workbook(tmp_path / "g.xlsx", [["from", "to"], [name, "c"], ["c", "d"]]))
    assert data.node_ids == [name, "c", "d"]


MOLECULES = {
    "raw/edge": "0,1\n1,2\n1,0\n",
    "raw/num-node-list": "3\n1\n2\n",
    "raw/num-edge-list": "2\n0\n1\n",
    "raw/node-feat": "5,0\n5,0\n7,0\n5,0\n7,1\n5,0\n",
    "raw/edge-feat": "0\n1\n0\n",
    "raw/graph-label": "1\n\n0\n",
}


def ogb_folder(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.csv.gz").write_bytes(gzip.compress(text.encode()))
    return folder


@pytest.mark.parametrize("place", ["", "raw", "raw/edge.csv.gz"])
def test_an_ogb_collection(place, tmp_path):
    graphs = load(ogb_folder(tmp_path, MOLECULES) / place)
    assert [(g.num_nodes, g.num_edges, int(g.y)) for g in graphs] == [
        (3, 4, 1),
        (1, 0, -1),
        (2, 2, 0),
    ]
    assert graphs[2].x.tolist() == [[0, 1, 0, 1], [1, 0, 1, 0]]
    assert graphs[0].edge_index.tolist() == [[0, 1, 1, 2], [1, 0, 2, 1]]
    assert graphs[0].edge_attr.tolist() == [[1, 0], [1, 0], [0, 1], [0, 1]]


def test_ignore_leaves_out_columns_of_an_ogb_collection(tmp_path):
    graphs = load(ogb_folder(tmp_path, MOLECULES), ignore=["edge feature 1", "node feature 1"])
    assert graphs[2].x.tolist() == [[0, 1], [1, 0]] and graphs[0].edge_attr is None


def test_ignore_leaves_out_columns_of_a_tu_collection(tmp_path):
    files = {"A": "1,2\n3,4", "graph_indicator": "1\n1\n2\n2", "edge_labels": "0\n1"}
    files |= {"node_labels": "0\n1\n1\n0", "node_attributes": "1\n1\n3\n3"}
    for part, text in files.items():
        (tmp_path / f"T_{part}.txt").write_text(text + "\n")
    assert load(tmp_path)[1].edge_attr.tolist() == [[0, 1], [0, 1]]
    trained = load(tmp_path, ignore=["edge label 1", "node_label_1"])
    for graphs in (trained, load(tmp_path, encoding=trained.encoding)):
        assert graphs[1].x.tolist() == [[1], [1]] and graphs[1].edge_attr is None
    with pytest.raises(DatasetError, match=r"'bond' for --ignore.*edges have 'edge label 1'"):
        load(tmp_path, ignore=["bond"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"raw/edge": "0,1\n1,2\n"}, "edge.csv.gz: has 2 rows where 3 are declared"),
        ({"raw/edge": "0,1\n1,2\n2,0\n"}, "entry 3 refers to a node that its graph does not have"),
        ({"raw/num-node-list": "3\n1\n2000000000\n"}, "declares 2,000,000,004 nodes"),
        ({"raw/graph-label": "1,0\n,1\n0,\n"}, "pick one with --label 1 to 2"),
    ],
)
def test_a_broken_ogb_collection(changes, message, tmp_path):
    with pytest.raises(DatasetError, match=message):
        load(ogb_folder(tmp_path, MOLECULES | changes))


def test_an_ogb_graph_has_its_split(tmp_path):
    files = {"raw/edge": "0,1\n1,3\n", "raw/num-node-list": "4\n", "raw/num-edge-list": "2\n"}
    files |= {"raw/node-feat": "0.5\n1.5\n2.5\n3.5\n", "raw/node-label": "0,1\n1,0\n0,0\n1,1\n"}
    files |= {"split/time/train": "3\n0\n", "split/time/valid": "2\n", "split/time/test": "1\n"}
    data = load(ogb_folder(tmp_path, files), label=2)
    assert data.x.flatten().tolist() == [0.5, 1.5, 2.5, 3.5] and data.y.tolist() == [1, 0, 0, 1]
    np.testing.assert_array_equal(data.val_mask + 2 * data.test_mask, [0, 2, 1, 0])
    assert load(tmp_path, encoding=data.encoding).y.tolist() == [1, 0, 0, 1]
