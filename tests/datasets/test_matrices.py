"""Adjacency matrices, and graphs with two kinds of node."""

import io

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp

from gnnreduce.datasets import DatasetError, load

RATINGS = "userId,movieId,rating\n1,1,5\n1,2,3\n2,1,4\n"
FORMS = {
    "names on both sides": lambda frame: frame.to_csv(),
    "a name in the corner": lambda frame: frame.to_csv(index_label="id", sep="\t"),
    "a header alone": lambda frame: frame.to_csv(index=False),
    "numbered rows": lambda frame: frame.reset_index(drop=True).to_csv(),
    "columns in another order": lambda frame: frame.iloc[:, ::-1].to_csv(),
    "gaps for zeros": lambda frame: frame.replace(0, np.nan).to_csv(sep=";", decimal=","),
    "R": lambda frame: frame.to_csv(sep=" ", quoting=2, index_label=False),
    "trailing separators": lambda frame: frame.to_csv().replace("\n", ",\n"),
}


def sample(nodes, directed, weighted):
    graph = nx.gnm_random_graph(nodes, nodes + 1 - 2 * (nodes < 4), seed=1, directed=directed)
    for i, (*_, attributes) in enumerate(graph.edges(data=True)):
        attributes["weight"] = i + 1.5 if weighted else 1
    return graph


def expected(graph, weighted):
    arcs = graph.to_directed().edges(data="weight")
    return {(str(a), str(b)): w if weighted else None for a, b, w in arcs}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("nodes", [3, 4, 8])
@pytest.mark.parametrize(("directed", "weighted"), [(False, False), (True, True)])
def test_a_matrix_with_names(form, nodes, directed, weighted, write, edges_of):
    graph = nx.relabel_nodes(sample(nodes, directed, weighted), dict(enumerate("ABCDEFGH")))
    data = load(write(FORMS[form](nx.to_pandas_adjacency(graph))))
    assert (data.node_ids, data.directed) == (list(graph), directed)
    assert edges_of(data) == expected(graph, weighted)


@pytest.mark.parametrize("nodes", [3, 4, 8])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("options", [{}, {"index": False}, {"index": False, "header": False}])
def test_a_matrix_of_numbered_nodes(nodes, weighted, options, write, edges_of):
    graph = sample(nodes, False, weighted)
    data = load(write(nx.to_pandas_adjacency(graph).to_csv(**options)))
    assert data.num_nodes == nodes and edges_of(data) == expected(graph, weighted)


def test_numbers_may_be_names_or_values(write, edges_of):
    data = load(write(",10,20,30\n10,0,1,0\n20,0,0,1\n30,0,0,0\n"))
    assert set(edges_of(data)) == {("10", "20"), ("20", "30")}
    assert load(write(",0.5,2\n0.5,,1\n2,1,\n")).num_edges == 6


def test_half_a_matrix_is_undirected(write, edges_of):
    data = load(write(",a,b,c\na,-,,\nb,2,-,\nc,0,3,-\n"))
    assert edges_of(data) == {("a", "b"): 2, ("b", "a"): 2, ("b", "c"): 3, ("c", "b"): 3}


def test_names_that_r_changed_in_the_header(write, edges_of):
    data = load(write('"","A.b","X7"\n"A b",0,1\n"7",0,0\n'))
    assert edges_of(data) == {("A b", "7"): None}


@pytest.mark.parametrize("margins", [False, True])
def test_a_crosstab_lacks_some_rows(margins, write, edges_of):
    source, target = list("aabcd"), list("bcdee")
    data = load(write(pd.crosstab(pd.Series(source), pd.Series(target), margins=margins).to_csv()))
    assert set(edges_of(data)) == set(zip(source, target, strict=True))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (",a,b,c\na,0,1,0\nb,1,0,yes\nc,0,1,0\n", "line 3: 'yes' in the matrix"),
        ("0,1,2\n3,0,1\n2,2,0\n", "may be an adjacency matrix or a list"),
        (",e1,e2,e3\nann,1,0,1\nbob,0,1,1\n", "--bipartite"),
        (",e1,e2\nann,1,0\nbob,0,1\n", "--bipartite"),
        (RATINGS, "'1' in column 'userId' and in column 'movieId'.*--bipartite"),
        ("user,item\n1.0,1.0\n2.0,1.0\n", "--bipartite"),
        ("product_id,product_category_id\n1,1\n2,1\n", "--bipartite"),
        ("source_author,target_paper\n1,2\n2,3\n", "--bipartite"),
    ],
)
def test_what_is_unclear_is_refused(text, message, write):
    with pytest.raises(DatasetError, match=message):
        load(write(text))


def test_an_incidence_matrix(write, edges_of):
    data = load(write("who,e1,e2,e3\nann,1,0,1\nbob,0,1,0\n"), bipartite=True, directed=True)
    pairs = [("ann", "e1"), ("ann", "e3"), ("bob", "e2")]
    assert set(edges_of(data)) == {(f"row {a}", f"column {b}") for a, b in pairs}


@pytest.mark.parametrize(
    "header",
    [
        "user_id,friend_id",
        "from_account,to_account",
        "V1,V2",
        "parent,child",
        "user,referring_user",
    ],
)
def test_names_of_one_kind_need_no_flag(header, write):
    assert load(write(f"{header}\n1,2\n2,3\n")).num_nodes == 3


def test_two_kinds_in_a_list_are_remembered(write, edges_of):
    data = load(write(RATINGS), bipartite=True, directed=True)
    rows = pd.read_csv(io.StringIO(RATINGS)).itertuples(index=False)
    assert edges_of(data) == {(f"userId {a}", f"movieId {b}"): w for a, b, w in rows}
    assert load(write(RATINGS), encoding=data.encoding).node_ids == data.node_ids
    one_kind = load(write(RATINGS), bipartite=False)
    assert load(write(RATINGS), encoding=one_kind.encoding).node_ids == ["1", "2"]


@pytest.mark.parametrize(
    ("table", "labels"),
    [
        ("movieId,label\n2,a\n1,b\n3,a\n", {"movieId 2": 0, "movieId 1": 1, "movieId 3": 0}),
        ("id,label\nuserId 1,a\nmovieId 1,b\n", {"userId 1": 0, "movieId 1": 1}),
    ],
)
def test_a_node_table_of_one_kind_or_both(table, labels, write):
    data = load(write(RATINGS), nodes=write(table, "nodes.csv"), bipartite=True, label="label")
    assert {n: y for n, y in zip(data.node_ids, data.y.tolist(), strict=True) if y >= 0} == labels
    assert data.num_edges == 6


def test_a_node_that_may_be_of_either_kind(write):
    with pytest.raises(DatasetError, match="line 2: '1' may be a node of either kind"):
        load(write(RATINGS), nodes=write("id,label\n1,a\n2,b\n", "nodes.csv"), bipartite=True)


@pytest.mark.parametrize(("save", "name"), [(scipy.io.mmwrite, "m.mtx"), (sp.save_npz, "m.npz")])
@pytest.mark.parametrize(("shape", "bipartite"), [((3, 5), None), ((5, 3), None), ((3, 3), True)])
@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_rows_and_columns_are_different_nodes(save, name, shape, bipartite, layout, tmp_path):
    matrix = sp.coo_array(([1.0, 2, 3], ([0, 1, 2], [0, 0, 1])), shape)
    save(tmp_path / name, matrix.asformat(layout))
    data = load(tmp_path / name, bipartite=bipartite)
    found = sp.coo_array((data.edge_weight, data.edge_index), (data.num_nodes,) * 2)
    assert np.array_equal(found.toarray(), sp.bmat([[None, matrix], [matrix.T, None]]).toarray())
    assert load(tmp_path / name, bipartite=False).num_nodes == max(shape)


@pytest.mark.parametrize("nodes", [3, 8])
@pytest.mark.parametrize("form", ["parquet", "parquet without names", "offset on a sheet"])
def test_a_matrix_in_parquet_or_off_the_corner(form, nodes, tmp_path, edges_of):
    graph = nx.relabel_nodes(sample(nodes, True, True), dict(enumerate("ABCDEFGH")))
    frame, path = nx.to_pandas_adjacency(graph), tmp_path / "matrix.xlsx"
    if form == "offset on a sheet":
        frame.to_excel(path, startrow=1, startcol=2)
    else:
        frame.to_parquet(path := tmp_path / "matrix.parquet", index=form == "parquet")
    assert edges_of(load(path)) == expected(graph, True)


@pytest.mark.parametrize("first", [0, 1, 101])
def test_numbers_to_the_left_alone_name_the_nodes(first, write, edges_of):
    graph = nx.relabel_nodes(sample(8, True, False), lambda node: node + first)
    data = load(write(nx.to_pandas_adjacency(graph, dtype=int).to_csv(header=False)))
    assert edges_of(data) == expected(graph, False)


@pytest.mark.parametrize("users", [range(7), range(1, 8), range(11, 18), "pqrstuv"])
@pytest.mark.parametrize("rows", [4, 5, 6, 7])
@pytest.mark.parametrize("names", ["abcde", [2, 3, 4, 5, 9]])
def test_a_crosstab_of_numbered_nodes(users, rows, names, write, edges_of):
    pairs = [(users[i % rows], names[(i + 2) % 5]) for i in range(8)]
    pairs = pd.DataFrame(sorted(set(pairs)), columns=["user", "film"])
    path = write(pd.crosstab(pairs["user"], pairs["film"]).to_csv())
    with pytest.raises(DatasetError, match="--bipartite"):
        load(path)
    two, one = (edges_of(load(path, bipartite=b, directed=True)) for b in (True, False))
    assert set(two) == {(f"row {a}", f"column {b}") for a, b in pairs.to_numpy()}
    assert set(one) == {(str(a), str(b)) for a, b in pairs.to_numpy()}


@pytest.mark.parametrize(
    "text",
    [
        "A,B,C,D\n0,2,0,1\n0,0,3,0\n1,0,0,0\n0,5,0,1\n",
        "V1,V2,V3,V4,V5\n0,1,0,0,1\n1,0,1,0,0\n0,1,0,0,0\n",
        "target,weight\nann,1.5\nbo,2\n",
    ],
)
def test_values_are_not_taken_for_nodes(text, write):
    with pytest.raises(DatasetError, match="--source and --target"):
        load(write(text))
