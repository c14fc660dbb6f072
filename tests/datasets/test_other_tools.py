"""Files as R, Excel, Spark, igraph, Gephi, Pajek and networkx write them."""

import datetime
import io
import json
import zipfile

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch

from gnnreduce.datasets import DatasetError, load

xlsxwriter = pytest.importorskip("xlsxwriter")

PATH = {("a", "b"), ("b", "c")}
EDGES = pd.DataFrame({"source": ["007", "7", "=1+1"], "target": [7, 8, 8], "weight": [0.5, 2, 3]})
NODES = pd.DataFrame(
    {"id": ["007", 7, 8, "=1+1"], "age": [30.5, 41, None, 25], "label": [True, False] * 2}
)


def noted(data, text):
    return any(text in note for note in data.notes)


def assert_same(data, clean):
    assert (data.node_ids, data.class_names) == (clean.node_ids, clean.class_names)
    for name in ("x", "y", "edge_index", "edge_weight"):
        assert torch.equal(data[name], clean[name])


@pytest.fixture
def clean(write):
    return load(write(EDGES.to_csv(index=False)), nodes=write(NODES.to_csv(index=False), "n.csv"))


@pytest.mark.parametrize(
    "text",
    [
        '"from" "to"\n"1" "a" "b"\n"2" "b" "c"\n',
        '"who","whom"\n"7","a","b"\n"3","b","c"\n',
        '"from"\t"to"\t"weight"\r\n"1"\t"a"\t"b"\t1\r\n"2"\t"b"\t"c"\t2\r\n',
        "from to\n1 a b\n2 b c\n",
        "from,to\na,b,0.5\nb,c,2\n",
    ],
)
def test_a_header_that_is_one_name_short(text, write, edges_of):
    assert set(edges_of(load(write(text), directed=True))) == PATH


def test_a_short_header_above_integers(write, edges_of):
    path = write("from,to\n1,2,5\n2,3,7\n")
    with pytest.raises(DatasetError, match=r"line 1: .*one name fewer.*--source 2 --target 3"):
        load(path)
    assert set(edges_of(load(path, source=2, target=3, directed=True))) == {("2", "5"), ("3", "7")}


@pytest.mark.parametrize(
    "table",
    [
        '"name" "age" "label"\n"1" "a" 30 "x"\n"2" "b" 40 "y"\n"3" "c" 35 "x"\n',
        '"age" "label"\n"a" 30 "x"\n"b" 40 "y"\n"c" 35 "x"\n',
        "id,age,label\na,30,x,note\nb,40,y,note\nc,35,x,note\n",
    ],
)
def test_a_node_table_from_r(table, write):
    data = load(write("from,to\na,b\nb,c\n"), nodes=write(table, "nodes.txt"))
    assert (data.node_ids, data.feature_names) == (["a", "b", "c"], ["age"])
    assert (data.class_names, data.y.tolist()) == (["x", "y"], [0, 1, 0])


@pytest.mark.parametrize(("in_edges", "in_table"), [("1e+05", "100000"), ("11000000", "1.1e+07")])
def test_round_ids_from_r(in_edges, in_table, write):
    edges = write(f"from,to\n1,{in_edges}\n{in_edges},2\n")
    data = load(edges, nodes=write(f"id,label\n1,a\n2,a\n{in_table},b\n", "nodes.csv"))
    assert (data.num_nodes, data.num_edges) == (3, 4)
    assert load(write("from,to\n1,1e+05\n100000,2\n")).node_ids == ["1", "2", "100000"]


@pytest.mark.parametrize(
    "text",
    [
        "u1\tbought\tp1\nu2\tbought\tp1\nu2\tviewed\tp2\n",
        "1 bought 100\n2 bought 100\n2 viewed 101\n",
    ],
)
def test_a_relation_is_no_node(text, write):
    with pytest.raises(DatasetError, match="--source and --target"):
        load(write(text))
    assert load(write(text), source=1, target=3).num_nodes == 4


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("e.csv", "source,target,weight\n1,2,1\n1,3,0\n2,3,0\n"),
        ("e.net", "*Vertices 3\n*Edges\n1 2 1\n1 3 0\n"),
        ("e.mtx", "%%MatrixMarket matrix coordinate real symmetric\n3 3 2\n2 1 1\n3 1 0\n"),
    ],
)
def test_a_weight_of_zero_is_no_edge(name, text, write, edges_of):
    data = load(write(text, name))
    assert data.num_nodes == 3 and edges_of(data) == {("1", "2"): 1, ("2", "1"): 1}
    assert noted(data, "weight 0")


def test_a_model_of_version_1_gets_the_graph_that_it_knew(write):
    path = write("graph_id,user,item,weight\ng,1,2,0\nh,2,3,1\n")
    encoding = {"version": 1, "id": None, "label": None, "columns": []}
    data = load(path, source="user", target="item", encoding=encoding)
    assert (data.num_nodes, data.num_edges) == (3, 4)


@pytest.mark.parametrize(
    "comment", ["# a remark", "#remark 1", "%remark, no. 1", '# "quoted"', "", "\r" * 80]
)
@pytest.mark.parametrize(
    "body", ["from;to\n1;2\n2;3\n", "1 2\n2 3\n", "*Vertices 3\n*Edges\n1 2\n2 3\n"]
)
def test_any_number_of_comments(comment, body, write):
    assert load(write(f"{comment}\n" * 999 + body)).node_ids == ["1", "2", "3"]


def workbook(**sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"strings_to_formulas": False}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            if isinstance(rows, pd.DataFrame):
                rows = [rows.columns, *rows.astype(object).where(rows.notna(), None).to_numpy()]
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return file.getvalue()


def test_workbooks_give_what_csv_does(write, clean):
    edges, nodes = (write(workbook(Sheet1=table), "t.xlsx") for table in (EDGES, NODES))
    assert_same(load(edges, nodes=nodes), clean)
    both = write(workbook(About=[["Made in March"]], Nodes=NODES, Edges=EDGES), "both.xlsx")
    assert_same(load(both, nodes=both), clean)


def test_a_sheet_with_a_title_margins_and_dates(write, edges_of):
    import openpyxl

    book, file = openpyxl.Workbook(), io.BytesIO()
    day = datetime.date(2020, 1, 2)
    for row in ["Ties; all"], [], [None, "from", "to", "on"], [None, 1.0, "a,\nb", day]:
        book.active.append(row)
    book.save(file)
    assert set(edges_of(load(write(file.getvalue(), "t.xlsx"), directed=True))) == {("1", "a,\nb")}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (workbook(a=EDGES, b=EDGES), "sheets 'a', 'b' holds the edges; name that sheet 'edges'"),
        (workbook(a=[["from", "to"], [1, 2], [], [3]]), "line 4: the edge has no target"),
        (workbook(a=[]), "is empty"),
        (workbook(a=EDGES)[:-40], "truncated"),
        (b"\xd0\xcf\x11\xe0" + bytes(20), "save it as plain .xlsx"),
    ],
    ids=range(5),
)
def test_a_workbook_that_cannot_be_read(content, message, write):
    with pytest.raises(DatasetError, match=f"t.xlsx.*{message}"):
        load(write(content, "t.xlsx"))


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_a_folder_from_spark(kind, tmp_path, clean):
    for name, table in (
        ("edges", EDGES.astype({"target": str})),
        ("nodes", NODES.astype({"id": str})),
    ):
        (folder := tmp_path / name).mkdir()
        (folder / "_SUCCESS").touch()
        (folder / ".part-0.crc").write_bytes(b"\0")
        for i, part in enumerate((table[:2], table[:0], table[2:])):
            getattr(part, f"to_{kind}")(folder / f"part-{i}.{kind}", index=False)
    assert_same(load(tmp_path / "edges", nodes=tmp_path / "nodes"), clean)


def test_a_partitioned_folder_and_one_of_different_tables(tmp_path, edges_of):
    table = pd.DataFrame({"source": ["a", "b"], "target": ["b", "c"]})
    table.to_parquet(tmp_path / "edges", partition_cols=["source"])
    assert set(edges_of(load(tmp_path / "edges", directed=True))) == PATH
    table.to_parquet(tmp_path / "a.parquet")
    NODES[["age"]].to_parquet(tmp_path / "b.parquet")
    with pytest.raises(DatasetError, match="not parts of one table"):
        load(tmp_path)


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiDiGraph])
@pytest.mark.parametrize("key", ["edges", "links"])
def test_node_link_json(kind, key, write, edges_of):
    graph = kind(nx.gnm_random_graph(12, 20, seed=0, directed=kind is not nx.Graph))
    graph = nx.relabel_nodes(graph, {i: (i, "é") if i % 2 else 11 - i for i in graph})
    for i, (*_, attributes) in enumerate(graph.edges(data=True)):
        attributes["weight"] = i + 0.5
    for i, node in enumerate(graph):
        graph.nodes[node].update(label="ab"[i % 2], feat=[i / 7, i % 3 / 2])
    content = nx.node_link_data(graph)
    content[key] = content.pop("edges" if "edges" in content else "links")
    data = load(write(json.dumps(content), "g.json"))
    arcs = graph.to_directed().edges(data="weight")
    assert edges_of(data) == {(str(a), str(b)): w for a, b, w in arcs}
    assert (data.node_ids, data.directed) == ([*map(str, graph)], graph.is_directed())
    assert (data.y.tolist(), data.feature_names) == ([0, 1] * 6, ["feat[0]", "feat[1]"])


@pytest.mark.parametrize("key", ["name", "id"])
def test_links_by_position(key, write, edges_of):
    links = [{"source": 0, "target": 1}, {"source": 1, "target": 2}]
    content = {"directed": True, "nodes": [{key: name} for name in "abc"], "links": links}
    assert set(edges_of(load(write(json.dumps(content), "g")))) == PATH


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"nodes": [\n{"id": 1}', "truncated JSON.*line 2"),
        ('[{"source": 1, "target": 2}]', "is not node-link JSON"),
        ('{"nodes": [{"id": 1}], "links": [{"source": 1}]}', "edge 1 has no"),
        ('{"nodes": [{"id": 1}, {}], "links": []}', "node 2 has no"),
    ],
)
def test_other_json_is_refused(text, message, write):
    with pytest.raises(DatasetError, match=f"g.json.*{message}"):
        load(write(text, "g.json"))


@pytest.mark.parametrize("weight", ["2e-05", "-3E+2", "1.5e-3", "4e2"])
def test_exponents_in_gml(weight, write):
    text = f"graph [ node [ id 0 a1e2 NaN ] edge [ source 0 target 0 weight {weight} ] ]"
    assert load(write(text, "g.gml")).edge_weight.item() == np.float32(weight)


@pytest.mark.parametrize("kind", ["integer", "short", "byte", "bigdecimal"])
@pytest.mark.parametrize("key", ["for", "id"])
def test_gexf_defaults_types_and_times(kind, key, write, edges_of):
    text = f"""<gexf xmlns="http://www.gexf.net/1.1draft">
    <graph defaultedgetype="directed" mode="dynamic" timeformat="dateTime">
    <attributes class="node"><attribute id="0" title="class" type="{kind}"><default>7</default>
    </attribute></attributes><attributes class="edge">
    <attribute id="w" title="weight" type="float"><default>3</default></attribute></attributes>
    <nodes><node id="a" start="2020-01-01T10:00:00"/><node id="c"/>
    <node id="b"><attvalues><attvalue {key}="0" value="2"/></attvalues></node></nodes>
    <edges><edge source="a" target="b"/><edge source="b" target="c" weight="2"/></edges>
    </graph></gexf>"""
    data = load(write(text, "g.gexf"))
    assert [data.class_names[y] for y in data.y] == ["7", "7", "2"]
    assert edges_of(data) == {("a", "b"): 3, ("b", "c"): 2}


def test_graphml_booleans_as_digits_and_a_default_for_all(write, edges_of):
    text = """<graphml><key id="weight" for="all" attr.type="int"><default>4</default></key>
    <graph edgedefault="undirected"><node id="a"/><node id="b"/><node id="c"/>
    <edge source="a" target="b" directed="1"/><edge source="b" target="c" directed="0"/>
    </graph></graphml>"""
    assert edges_of(load(write(text, "g.graphml"))) == dict.fromkeys({*PATH, ("c", "b")}, 4)


def test_a_two_mode_pajek_project(write, edges_of):
    text = "*Network n\n*Vertices 5 2\n*Matrix\n1 0 1\n0 1 0\n*Partition side\n*Vertices 5\n"
    text += "1\n1\n2\n2\n2\n*Vector size\n*Vertices 5\n0.5\n1\n4\n2\n3\n"
    data = load(write(text, "g.paj"))
    assert {edge for edge in edges_of(data) if edge[0] < "3"} == {
        ("1", "3"),
        ("1", "5"),
        ("2", "4"),
    }
    assert (data.directed, data.y.tolist(), data.feature_names) == (
        False,
        [0, 0, 1, 1, 1],
        ["size"],
    )
    with pytest.raises(DatasetError, match="'size' has 4 values for 5 vertices"):
        load(write(text[:-2], "g.paj"))


@pytest.mark.parametrize(
    "arcs",
    [
        '*Arcs :1 "likes"\n1 2\n*Arcs :2 "dislikes"\n1 2\n',
        '*Arcs :1 "likes"\n*Arcs :2 "dislikes"\n*Arcs\n1: 1 2\n2: 1 2\n',
    ],
)
def test_pajek_relations_are_named(arcs, write):
    data = load(write(f"*Vertices 2\n{arcs}", "g.net"))
    assert data.edge_feature_names == ["relation=dislikes", "relation=likes"]
    assert data.edge_attr.tolist() == [[0.5, 0.5]] and noted(
        data, "relations ('likes', 'dislikes')"
    )


@pytest.mark.parametrize("folder", ["", "T/", "T/raw/"])
def test_a_tu_zip_with_every_row_twice(folder, tmp_path):
    files = {"A": "1, 2\n2, 1\n3, 4\n4, 3\n" * 2, "graph_indicator": "1\n1\n2\n2\n"}
    with zipfile.ZipFile(tmp_path / "T.zip", "w") as archive:
        for part, text in {**files, "graph_labels": "5\n3\n"}.items():
            archive.writestr(f"{folder}T_{part}.txt", text)
    graphs = load(tmp_path / "T.zip")
    assert [(g.edge_index.tolist(), int(g.y)) for g in graphs] == [
        ([[0, 1], [1, 0]], y) for y in (1, 0)
    ]
    assert graphs.notes == ["merged 6 repeated edges"]


@pytest.mark.parametrize(
    ("key", "ids", "ends"),
    [
        ("id", [1, 2, 3], [1.0, 2.0, 3.0]),
        ("id", [1.0, 2.0, 3.0], [1, 2, 3]),
        ("id", [1, 2, 3], [0, 1, 2]),
        ("id", [2, 0, 1], [2, 0, 1]),
        ("key", ["a", "b", "c"], ["a", "b", "c"]),
        ("user", [10, 20, 30], [10, 20, 30]),
        ("name", ["a", "b", "c"], [{"name": name, "index": 0} for name in "abc"]),
    ],
)
def test_the_ends_of_links_find_their_nodes(key, ids, ends, write):
    links = [{"source": ends[i], "target": ends[i + 1]} for i in (0, 1)]
    content = {"directed": True, "nodes": [{key: name} for name in ids], "links": links}
    data = load(write(json.dumps(content), "g.json"))
    assert (data.node_ids, data.edge_index.tolist()) == ([*map(str, ids)], [[0, 1], [1, 2]])


@pytest.mark.parametrize("engine", ["openpyxl", "xlsxwriter"])
def test_a_formula_that_was_never_computed_is_reported(engine, tmp_path):
    table = pd.DataFrame({"source": ["a", "b"], "target": ["b", "c"], "weight": ["=1+1", 3]})
    with pd.ExcelWriter(tmp_path / "t.xlsx", engine=engine) as book:
        table.to_excel(book, index=False)
        if engine == "xlsxwriter":
            book.sheets["Sheet1"].write_formula("C2", "=1+1", value=2)
    data = load(tmp_path / "t.xlsx", directed=True)
    assert noted(data, "1 formula without a saved result") == (engine == "openpyxl")
    assert data.edge_weight.tolist() == [1 if engine == "openpyxl" else 2, 3]
