"""Many graphs in one edge list."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from gnnreduce.datasets import DatasetError, load
from gnnreduce.datasets._summary import summarize

GRAPHS = {f"g{i}": nx.cycle_graph(3 + i) for i in range(6)}
EDGES = pd.concat(
    nx.to_pandas_edgelist(graph).assign(graph_id=name) for name, graph in GRAPHS.items()
).sample(frac=1, random_state=0)
EDGES["weight"] = np.arange(len(EDGES)) + 1.0
LABELS = pd.DataFrame({"graph_id": list(GRAPHS), "kind": ["odd", "even"] * 3})
NODES = pd.DataFrame(
    [(name, node, (node * 7 + len(graph)) % 5) for name, graph in GRAPHS.items() for node in graph],
    columns=["graph_id", "node", "charge"],
).sample(frac=1, random_state=1)
KINDS = dict(LABELS.to_numpy())


@pytest.fixture
def read(write):
    def read(edges=EDGES, table=None, **options):
        nodes = None if table is None else write(table.to_csv(index=False), "table.csv")
        return load(write(edges.to_csv(index=False)), nodes=nodes, **options)

    return read


def labels_of(graphs):
    pairs = zip(graphs.graph_ids, graphs, strict=True)
    return {name: graphs.class_names[g.y] if g.y >= 0 else None for name, g in pairs}


@pytest.mark.parametrize("table", [None, LABELS, NODES])
def test_each_graph_has_its_own_edges(table, read, edges_of):
    graphs = read(table=table, directed=True)
    assert sorted(graphs.graph_ids) == list(GRAPHS)
    for name, graph in zip(graphs.graph_ids, graphs, strict=True):
        rows = EDGES[EDGES.graph_id == name].itertuples()
        assert edges_of(graph) == {(str(r.source), str(r.target)): r.weight for r in rows}
        assert graph.validate() and graph.num_nodes == len(GRAPHS[name])


@pytest.mark.parametrize(
    ("edges", "table"),
    [
        (EDGES, LABELS),
        (EDGES, LABELS.rename(columns={"graph_id": "id"})[::-1]),
        (EDGES, NODES.merge(LABELS)),
        (EDGES.merge(LABELS).rename(columns={"kind": "label"}), None),
        (EDGES.merge(LABELS).rename(columns={"kind": "label"}), NODES),
    ],
)
def test_labels_wherever_they_are(edges, table, read):
    graphs = read(edges, table)
    assert labels_of(graphs) == KINDS
    assert summarize(graphs)["class_sizes"] == {"even": 3, "odd": 3}


def test_node_features_and_a_later_file(read):
    graphs = read(table=NODES.merge(LABELS))
    scores = (NODES.charge - NODES.charge.mean()) / NODES.charge.std(ddof=0)
    expected = dict(
        zip(zip(NODES.graph_id, NODES.node.astype(str), strict=True), scores, strict=True)
    )
    later = read(
        EDGES[EDGES.graph_id == "g2"], NODES[NODES.graph_id == "g2"], encoding=graphs.encoding
    )
    assert later.graph_ids == ["g2"] and later[0].y is None
    for found in graphs, later:
        for name, graph in zip(found.graph_ids, found, strict=True):
            assert graph.x[:, 0].tolist() == pytest.approx(
                [expected[name, n] for n in graph.node_ids]
            )


def test_another_name_needs_the_flag_once(read):
    edges, table = (t.rename(columns={"graph_id": "patient"}) for t in (EDGES, LABELS))
    graphs = read(edges, table, graph="patient")
    assert labels_of(graphs) == labels_of(read(edges, table, encoding=graphs.encoding)) == KINDS
    with pytest.raises(DatasetError, match=r"no column 'patient'.*--graph"):
        read(edges.drop(columns="patient"), encoding=graphs.encoding)


def test_the_column_can_be_declined(read):
    assert read(encoding=read(graph="").encoding).num_nodes == 8


def test_graphs_that_one_file_lacks(read):
    graphs = read(table=LABELS.replace("g0", "h"))
    assert labels_of(graphs) == {**KINDS, "g0": None}
    assert "without edges: 'h'" in str(graphs.notes) and "missing from table.csv ('g0')" in str(
        graphs.notes
    )
    lone = pd.DataFrame({"graph_id": ["h"], "node": [0], "charge": [1]})
    graphs = read(table=pd.concat([NODES, lone]))
    assert (graphs.graph_ids[-1], graphs[-1].num_nodes, graphs[-1].num_edges) == ("h", 1, 0)


def test_a_graph_has_one_label(read):
    with pytest.raises(DatasetError, match="line 8: graph 'g1' has several labels"):
        read(table=pd.concat([LABELS, LABELS[1:2].assign(kind="odd")]))
    with pytest.raises(DatasetError, match="several labels in column 'charge'"):
        read(table=NODES, label="charge")


def test_numbers_for_graphs(read):
    values = [0.5, None, 2.25, -1, 7, 3]
    graphs = read(table=LABELS.assign(kind=values, split=["train", "test"] * 3, remark=""))
    found = {name: g.y for name, g in zip(graphs.graph_ids, graphs, strict=True)}
    np.testing.assert_array_equal([found[name] for name in GRAPHS], np.float32(values)[:, None])
    assert (graphs.class_names, graphs.encoding["task"]) == ([], "regress")


def test_a_table_that_only_repeats_the_graphs(read):
    assert [graph.y for graph in read(table=NODES[["graph_id"]])] == [None] * len(GRAPHS)


def test_a_later_table_of_nodes_may_have_few_rows_for_each_graph(write):
    bonds = write("mol_id,source,target\na,0,1\nb,0,1\n")
    atoms = write("mol_id,id,element,label\na,0,C,x\na,1,N,x\nb,0,N,y\nb,1,C,y\n", "atoms.csv")
    encoding = load(bonds, nodes=atoms).encoding
    atoms = write("mol_id,id,element\na,0,C\na,1,C\nlone,0,N\n", "atoms.csv")
    later = load(write("mol_id,source,target\na,0,1\n"), nodes=atoms, encoding=encoding)
    assert [graph.x.tolist() for graph in later] == [[[1, 0], [1, 0]], [[0, 1]]]
