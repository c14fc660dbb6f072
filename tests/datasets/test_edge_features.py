"""The other columns of an edge list, its repeated rows and their direction, as `edge_attr`."""

import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch

from gnnreduce.datasets import DatasetError, NeighborLoader, block_model, load, store

NODES = 12


def payments(seed, rows=150):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "source": rng.integers(NODES, size=rows),
            "target": rng.integers(NODES, size=rows),
            "amount": rng.normal(50, 10, rows).round(2),
            "channel": rng.choice(["card", "web", "cash"], rows),
        }
    )


def features_of(data):
    """For each edge, under the user's ids, its features by name."""
    ends = [(data.node_ids[a], data.node_ids[b]) for a, b in data.edge_index.T.tolist()]
    rows = (dict(zip(data.edge_feature_names, row, strict=True)) for row in data.edge_attr.tolist())
    return dict(zip(ends, rows, strict=True))


def by_a_loop(table, directed, fitted_on):
    rows = {}
    for source, target, amount, channel in table.itertuples(index=False):
        row = {f"channel={name}": channel == name for name in fitted_on.channel}
        row["amount"] = (amount - fitted_on.amount.mean()) / fitted_on.amount.std(ddof=0)
        rows.setdefault((str(source), str(target)), []).append((1, row))
        if not directed and source != target:
            rows.setdefault((str(target), str(source)), []).append((-1, row))
    edges = {}
    for ends, own in rows.items():
        edge = {name: np.mean([row[name] for _, row in own]) for name in own[0][1]}
        if not directed:
            for name in own[0][1]:
                edge[f"{name} times row direction"] = np.mean([s * row[name] for s, row in own])
            edge["row direction"] = np.mean([sign for sign, _ in own])
        edge["lowest amount"] = min(row["amount"] for _, row in own)
        edge["highest amount"] = max(row["amount"] for _, row in own)
        edges[ends] = {**edge, "log of row count": np.log(len(own))}
    return {ends: pytest.approx(edge, abs=1e-5) for ends, edge in edges.items()}


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_features_agree_with_a_loop(seed, directed, write):
    table, later = payments(seed), payments(seed + 10, rows=40)
    data = load(write(table.to_csv(index=False)), directed=directed)
    assert data.edge_attr.dtype == torch.float32
    assert features_of(data) == by_a_loop(table, directed, table)
    bare = load(write(table[["source", "target"]].to_csv(index=False)), directed=directed)
    assert torch.equal(data.edge_index, bare.edge_index) and data.edge_weight is None

    encoding = json.loads(json.dumps(data.encoding))
    text = later[["channel", "target", "amount", "source"]].to_csv(index=False)
    again = load(write(text), directed=directed, encoding=encoding)
    assert features_of(again) == by_a_loop(later, directed, table)


def test_a_list_without_repeats_has_its_columns_and_the_direction(write):
    data = load(write("from,to,weight,km\nb,a,2,10\nb,c,0,20\nc,d,3,30\nd,e,1,20\n"))
    assert data.edge_feature_names == ["km", "row direction"] and len(data.edge_weight) == 6
    edges = features_of(data)
    assert edges["b", "a"] == pytest.approx({"km": -(1.5**0.5), "row direction": 1})
    assert edges["d", "c"] == pytest.approx({"km": 1.5**0.5, "row direction": -1})


def test_each_direction_of_a_list_that_has_both_keeps_its_own_values(write):
    data = load(write("from,to,rise\na,b,1\nb,a,0\nb,c,0\nc,b,1\n"))
    rises = {ends: edge["rise"] for ends, edge in features_of(data).items()}
    assert rises == {("a", "b"): 1, ("b", "a"): 0, ("b", "c"): 0, ("c", "b"): 1}
    later = load(write("from,to,rise\na,b,1\n"), encoding=data.encoding)
    assert later.edge_attr.tolist() == [[1], [1]]


def test_a_bare_list_has_features_only_where_it_tells_something(write):
    def names(ends, top=""):
        return load(write(top + "".join(f"{a},{b}\n" for a, b in ends))).edge_feature_names

    rng = np.random.default_rng(0)
    ends = rng.integers(2000, size=(6000, 2))
    assert names(ends) == names(np.sort(ends)) == []
    assert names(np.concatenate([ends, ends[:600]])) == ["log of row count"]
    assert names(rng.permutation(2000)[np.sort(ends)]) == []
    even_to_odd = np.concatenate([ends[:5000] // 2 * 2 + [0, 1], ends[5000:]])
    assert names(even_to_odd) == ["row direction"]
    assert names(even_to_odd, "# Undirected graph\n") == []
    assert block_model(50, degree=20).edge_attr is None


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_encoding_gives_no_edge_features(version, write):
    encoding = {"version": version, "id": None, "label": None, "columns": []}
    data = load(write(payments(0).to_csv(index=False)), encoding=encoding)
    assert data.edge_attr is None and data.edge_feature_names == []


@pytest.mark.parametrize("kept", [2, 3])
def test_a_column_that_the_model_needs_is_named(kept, write):
    encoding = load(write(payments(0).to_csv(index=False))).encoding
    name = payments(0).columns[kept]
    with pytest.raises(DatasetError, match=f"no column '{name}', which the model was trained on"):
        load(write(payments(1).iloc[:, :kept].to_csv(index=False)), encoding=encoding)


def test_a_column_that_is_empty_later_has_no_values(write):
    encoding = load(write(payments(0).to_csv(index=False))).encoding
    later = load(write(payments(1).assign(channel="").to_csv(index=False)), encoding=encoding)
    assert {edge["channel=web"] for edge in features_of(later).values()} == {0}


def test_scores_stay_numbers_and_odd_spellings_are_noted(write):
    data = load(write("from,to,interaction,via\na,b,0.5,web\nb,c,0.7,Web\nc,a,1,web\n"))
    assert data.edge_feature_names[:3] == ["interaction", "via=Web", "via=web"]
    assert "values in edge column 'via' that are spelled almost alike" in str(data.notes)


def test_ignore_names_columns_of_either_table(write):
    edges = write(payments(0).to_csv(index=False))
    nodes = write("id,age,size\n" + "".join(f"{i},{i / 2},{i / 3}\n" for i in range(NODES)))
    data = load(edges, nodes=nodes, ignore=["channel", "age"])
    assert data.feature_names == ["size"] and "channel" not in str(data.edge_feature_names)
    assert "amount" not in str(load(edges, ignore=["amount"]).edge_feature_names)
    with pytest.raises(DatasetError, match="no column 'hour' for --ignore"):
        load(edges, nodes=nodes, ignore=["hour"])


def test_ignore_lists_the_columns_of_the_edges(write):
    with pytest.raises(DatasetError, match=r"'amout' for --ignore.*the edges have 'amount', 'cha"):
        load(write(payments(0).to_csv(index=False)), ignore=["amout"])


def test_a_position_in_the_node_table_is_ignored_though_a_bare_list_has_it_too(write):
    edges = write("1 2 1 7\n2 3 2 8\n3 4 5 3\n4 1 1 4\n")
    nodes = write("id,size,label,hint\n1,1.5,a,0.5\n2,2.5,b,1.5\n3,0.1,a,0.7\n4,4,b,1.9\n")
    assert load(edges, nodes=nodes, ignore=["4"]).feature_names == ["size"]


@pytest.mark.parametrize("kind", ["csv", "graphml"])
def test_ignore_leaves_out_the_weights_also_for_later_files(kind, tmp_path):
    table = pd.DataFrame({"source": [*"abc"], "target": [*"bcd"], "value": [0, 2, 5]})
    path = tmp_path / f"g.{kind}"
    if kind == "csv":
        table.to_csv(path, index=False)
    else:
        nx.write_graphml(nx.from_pandas_edgelist(table, edge_attr=True), path)
    trained = load(path, ignore=["Value"])
    for data in (trained, load(path, encoding=trained.encoding)):
        assert (data.num_edges, data.edge_weight, data.edge_attr) == (6, None, None)
    assert load(path, weight="value").edge_weight.tolist() == [2, 5, 2, 5]


def test_a_note_names_each_new_category_once(write):
    encoding = load(write(payments(0).to_csv(index=False))).encoding
    later = payments(1).replace({"card": "coin", "web": "app"}).sort_values("channel")
    notes = load(write(later.to_csv(index=False)), encoding=encoding).notes
    assert "rare or new values ('app', 'coin'; first on line 2)" in notes[0]


def test_numbered_relations_are_categories_and_row_ids_are_nothing(write):
    table = payments(0).assign(relation_id=np.arange(150) % 3, payment_id=range(150))
    data = load(write(table.drop(columns=["amount", "channel"]).to_csv()), directed=True)
    assert data.edge_feature_names == [*(f"relation_id={i}" for i in range(3)), "log of row count"]


def test_a_long_list_keeps_fewer_categories(write, monkeypatch):
    monkeypatch.setattr("gnnreduce.datasets._tables.features._EDGE_CELLS", 20 * 150)
    table = payments(0)[["source", "target"]].assign(shop=[f"s{i % 30}" for i in range(150)])
    data = load(write(table.to_csv(index=False)))
    assert len(data.encoding["edges"]["columns"][0]["categories"]) == 20
    assert "50 rare or new values" in str(data.notes)


@pytest.mark.parametrize("end", ["source", "target"])
def test_the_label_of_an_end_is_no_feature(end, write):
    table = payments(0)
    table["was_fraud"], table["route"] = table[end] % 2, np.where(table[end] % 2, "far", "near")
    nodes = write("id,fraud\n" + "".join(f"{i},{'ny'[i % 2]}\n" for i in range(NODES)))
    data = load(write(table.to_csv(index=False)), nodes=nodes)
    assert "left out of the edge features as a copy of the label: 'was_fraud'" in data.notes
    assert "edge column 'route' gives away the label exactly" in str(data.notes)
    assert "route=far" in data.edge_feature_names and "was_fraud" not in data.edge_feature_names


TIMES = pd.Series(pd.date_range("2024-01-01 00:30", periods=40, freq="29h"))
SECONDS = (TIMES - pd.Timestamp(0)).dt.total_seconds().astype(int)


def timed(write, times, **options):
    table = pd.DataFrame({"from": range(len(times)), "to": 99, "sent_at": times})
    data = load(write(table.to_csv(index=False)), directed=True, **options)
    return data, pd.DataFrame(data.edge_attr.numpy(), columns=data.edge_feature_names)


@pytest.mark.parametrize(
    "times",
    [
        TIMES,
        SECONDS,
        SECONDS * 1000,
        TIMES.dt.strftime("%Y/%-m/%-d %-H:%M:%S.000 UTC"),
        TIMES.dt.strftime("%b %d, %Y %H:%M"),
        *map(TIMES.dt.strftime, ["%Y-%m-%dT%H:%M:%S+02:00", "%d.%m.%Y %H:%M", "%Y/%m/%d %H:%M"]),
        *map(TIMES.dt.strftime, ["%m/%d/%Y %I:%M %p", "%m/%d/%y %H:%M", "%d %b %Y %H:%M"]),
    ],
    ids=lambda times: str(times[0]),
)
def test_a_time_gives_its_hour_and_weekday(times, write):
    _, found = timed(write, times)
    hours = TIMES.dt.hour + 0.5
    week = ((TIMES.dt.day_of_week - 3) * 24 + hours) / 168  # 1970 began on a Thursday.
    np.testing.assert_allclose(found["sent_at"], np.linspace(-1, 1, 40), atol=1e-6)
    np.testing.assert_allclose(found["sent_at hour sin"], np.sin(hours * np.pi / 12), atol=1e-5)
    np.testing.assert_allclose(found["sent_at weekday cos"], np.cos(week * 2 * np.pi), atol=1e-5)


def test_times_that_say_less(write):
    for form in "%H:%M", "%I:%M %p", "%d/%m/%Y %H:%M":
        _, found = timed(write, TIMES[:9].dt.strftime(form))
        assert list(found) == ["sent_at hour sin", "sent_at hour cos"]
        expected = np.cos((TIMES[:9].dt.hour + 0.5) * np.pi / 12)
        np.testing.assert_allclose(found["sent_at hour cos"], expected, atol=1e-5)
    data = load(write("from,to,on\na,b,01/02/2024\nb,c,03/02/2024\n"))
    assert data.edge_attr is None and "day and month could be swapped" in str(data.notes)


@pytest.mark.parametrize("first", ["%Y-%m-%d %H:%M", "%m/%d/%Y %H:%M"])
@pytest.mark.parametrize("later", ["%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%Y-%m-%dT%H:%M", "unix"])
def test_a_later_file_may_write_its_times_in_another_form(first, later, write):
    times = pd.date_range("2024-01-05", periods=30, freq="31h")
    trained, features = timed(write, times.strftime(first))
    cells = times.as_unit("s").astype(int) if later == "unix" else times.strftime(later)
    assert timed(write, cells, encoding=trained.encoding)[1].equals(features)


def test_later_dates_that_could_be_read_both_ways_are_refused(write):
    encoding = timed(write, ["2024-01-05", "2024-03-20"])[0].encoding
    with pytest.raises(DatasetError, match="day and month could be swapped in column"):
        timed(write, ["01/02/2024", "03/02/2024"], encoding=encoding)


def test_later_times_stay_in_the_range_of_training(write):
    data, _ = timed(write, [None, *TIMES])
    later, found = timed(write, ["2031-05-05 10:00", "soon"], encoding=data.encoding)
    assert found[["sent_at", "sent_at is missing"]].to_numpy().tolist() == [[1, 0], [0, 1]]
    assert "1 unreadable date ('soon'; first on line 3)" in str(later.notes)


WRITERS = {
    "graphml": nx.write_graphml,
    "gexf": nx.write_gexf,
    "gml": nx.write_gml,
    "json": lambda graph, path: path.write_text(json.dumps(nx.node_link_data(graph))),
    "parquet": lambda graph, path: nx.to_pandas_edgelist(graph).to_parquet(path),
    "xlsx": lambda graph, path: nx.to_pandas_edgelist(graph).to_excel(path, index=False),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_every_format_gives_the_same_features(kind, tmp_path):
    table = payments(0)
    graph = nx.from_pandas_edgelist(table, edge_attr=True, create_using=nx.MultiDiGraph)
    WRITERS[kind](graph, tmp_path / f"g.{kind}")
    data = load(tmp_path / f"g.{kind}", directed=True)
    assert features_of(data) == by_a_loop(table, True, table)


def test_arrays_of_edge_features(tmp_path):
    ends, numbers = [[2, 0, 1, 0], [0, 2, 0, 1]], [[1.0], [3.0], [3.0], [1.0]]
    np.savez(tmp_path / "g.npz", edge_index=ends, edge_attr=numbers, edge_type=[5, 5, 7, 7])
    edges = features_of(load(tmp_path / "g.npz"))
    assert edges["2", "0"] == {"edge_attr[0]": -1, "edge_type=5": 1, "edge_type=7": 0}
    assert edges["1", "0"] == {"edge_attr[0]": 1, "edge_type=5": 0, "edge_type=7": 1}
    assert load(tmp_path / "g.npz", ignore=["edge_type"]).edge_feature_names == ["edge_attr[0]"]
    np.savez(tmp_path / "g.npz", edge_index=ends, edge_attr=numbers[1:])
    with pytest.raises(DatasetError, match=r"the shape \(3, 1\), for 4 edges"):
        load(tmp_path / "g.npz")


def test_each_graph_of_a_table_has_its_bonds(write):
    text = "mol,a,b,bond,label\nm,1,2,single,x\nn,2,1,double,y\nm,2,3,double,x\nn,2,3,single,y\n"
    graphs = load(write(text), source="a", target="b")
    assert graphs.edge_feature_names == ["bond=double", "bond=single", "row direction"]
    assert graphs[1].edge_index.tolist() == [[0, 1, 1, 2], [1, 0, 2, 1]]
    assert graphs[1].edge_attr.tolist() == [[1, 0, -1], [1, 0, 1], [0, 1, 1], [0, 1, -1]]


@pytest.mark.parametrize("parts", [1, 2])
def test_stored_graphs_and_their_batches_have_the_features(parts, write, tmp_path):
    data = load(write(payments(0).to_csv(index=False)))
    store(data, tmp_path / "g", parts=parts)
    mapped, expected = load(tmp_path / "g", encoding=data.encoding), features_of(data)
    assert features_of(mapped) == expected
    for batch in NeighborLoader(mapped, [3], batch_size=5, seed=0):
        assert batch.num_edges and features_of(batch).items() <= expected.items()
    other = load(write(payments(1).to_csv(index=False))).encoding
    with pytest.raises(DatasetError, match="not encoded as the model's are"):
        load(tmp_path / "g", encoding=other)
    assert load(tmp_path / "g", encoding=other | {"edges": None}).num_edges == data.num_edges
