"""A table for each kind of node."""

import json

import numpy as np
import pandas as pd
import pytest

from gnnreduce.cli import main
from gnnreduce.datasets import DatasetError, load

BOUGHT = pd.DataFrame({"user_id": [1, 1, 2, 3, 4, 4], "item_id": [1, 2, 2, 3, 1, 3]})
USERS = pd.DataFrame({"user_id": [1, 2, 3, 4], "age": [20, 40, 40, 20], "label": list("abab")})
ITEMS = pd.DataFrame({"item_id": [3, 2, 1], "price": [1.5, 2.5, 3.5]})


@pytest.fixture
def read(write):
    def read(edges, tables, **options):
        paths = [write(table.to_csv(index=False), f"{name}.csv") for name, table in tables.items()]
        return load(write(edges.to_csv(index=False)), nodes=paths, **options)

    return read


def check(data, user="user_id {}", item="item_id {}"):
    x = pd.DataFrame(data.x.numpy(), data.node_ids, data.feature_names)
    users, items = [*map(user.format, USERS.user_id)], [*map(item.format, ITEMS.item_id)]
    assert sorted(data.node_ids) == sorted(users + items)
    assert x.age[users + items].tolist() == [-1, 1, 1, -1, 0, 0, 0]
    np.testing.assert_allclose(x.price[items], np.array([-1, 0, 1]) * 1.5**0.5, atol=1e-6)
    assert x["age is missing"][users + items].tolist() == [0] * 4 + [1] * 3
    y = dict(zip(data.node_ids, data.y.tolist(), strict=True))
    assert [y[name] for name in users + items] == [0, 1, 0, 1, -1, -1, -1]
    edges = {(data.node_ids[a], data.node_ids[b]) for a, b in data.edge_index.T.tolist()}
    assert {(user.format(a), item.format(b)) for a, b in BOUGHT.to_numpy()} < edges


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("named_by", ["column", "file", "ids"])
def test_each_table_finds_its_kind(named_by, order, read):
    tables = [USERS, ITEMS]
    if named_by != "column":
        tables = [table.rename(columns={table.columns[0]: "id"}) for table in tables]
    names = ["users", "items"] if named_by == "file" else ["one", "other"]
    tables = dict([*zip(names, tables, strict=True)][::order])
    check(data := read(BOUGHT, tables))
    check(read(BOUGHT, dict(reversed(tables.items())), encoding=data.encoding))


def test_ids_that_differ_need_no_sides(read):
    def prefixed(table):
        ids = {name: name[0] + table[name].astype(str) for name in BOUGHT if name in table}
        return table.assign(**ids)

    edges = prefixed(BOUGHT).set_axis(["source", "target"], axis=1)
    check(read(edges, {"a": prefixed(ITEMS), "b": prefixed(USERS)}), "u{}", "i{}")


def test_a_table_may_name_the_other_kind_too(read):
    data = read(BOUGHT, {"a": ITEMS.assign(user_id=[4, 4, 2]), "b": USERS})
    check(data)
    assert "user_id=4" in data.feature_names


def test_tables_that_cannot_be_told_apart(read):
    edges = BOUGHT.set_axis(["source", "target"], axis=1)
    with pytest.raises(DatasetError, match=r"b.csv, line 2: '3' is also in a.csv.*--bipartite"):
        read(edges, {"a": USERS, "b": ITEMS})
    check(read(edges, {"a": ITEMS, "b": USERS}, bipartite=True), "source {}", "target {}")
    with pytest.raises(DatasetError, match="fit 'source' and 'target' alike"):
        read(edges, {"a": USERS, "b": USERS}, bipartite=True)


def test_a_message_names_the_table_of_the_row(read):
    data = read(BOUGHT, {"a": USERS, "b": ITEMS.assign(age=[None, "old", None])})
    assert "('old'; first on line 3 of b.csv)" in str(data.notes)


@pytest.mark.parametrize("order", [1, -1])
def test_a_collection_has_a_table_of_graphs_and_one_of_nodes(order, read):
    bonds = pd.DataFrame({"mol": list("mmn"), "source": [1, 2, 1], "target": [2, 3, 2]})
    atoms = pd.DataFrame({"mol": list("mmmnn"), "node": [1, 2, 3, 1, 2], "kind": list("CCOOC")})
    molecules = pd.DataFrame({"mol": list("nm"), "toxic": ["yes", "no"]})
    graphs = read(bonds, dict([("atoms", atoms), ("molecules", molecules)][::order]))
    assert [graphs.class_names[graph.y] for graph in graphs] == ["no", "yes"]
    assert graphs[1].x.tolist() == [[0, 1], [1, 0]]


def test_the_flag_is_given_once_for_each(write, capsys):
    edges, users, items = (str(write(t.to_csv(index=False))) for t in (BOUGHT, USERS, ITEMS))
    files = [edges, "--nodes", users, "--nodes", items]
    assert main(["info", *files, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["features"] == 4
    assert main(["train", *files, "--predictions", users]) != 0
    assert "would overwrite an input" in capsys.readouterr().err


@pytest.mark.parametrize("floats", ["edges", "tables"])
def test_ids_written_as_floats_match_on_either_side(floats, read):
    if floats == "edges":
        data = read(BOUGHT.astype(float), {"users": USERS, "items": ITEMS})
        check(data, "user_id {}.0", "item_id {}.0")
    else:
        data = read(BOUGHT, {"users": USERS, "items": ITEMS.astype(float)})
        check(data)
    assert "matched 3 ids that items.csv spells differently" in str(data.notes)


def test_a_table_may_have_several_columns_without_a_name(write):
    items = write("item_id,price,,\n3,1.5,x,x\n2,2.5,x,x\n1,3.5,x,x\n", "items.csv")
    users = write(USERS.to_csv(index=False), "users.csv")
    check(load(write(BOUGHT.to_csv(index=False)), nodes=[users, items]))
