"""The on-disk layout: what comes back from it, and what happens when it is damaged."""

import json
import os
import pickle
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import torch
from datasets.manifests import bless, rewrite_manifest
from torch_geometric.data import Data

from gnnreduce import cli
from gnnreduce.datasets import DatasetError, NeighborLoader, _scratch, block_model, load, store
from gnnreduce.datasets._stored import writer
from gnnreduce.datasets._stored.parts import metis_parts
from gnnreduce.datasets._stored.reader import stored_facts


def multigraph(nodes=40, edges=300):
    return Data(
        x=torch.randn(nodes, 3).bfloat16(),
        edge_index=torch.randint(nodes - 2, (2, edges)),
        edge_attr=torch.arange(2 * edges).view(2, edges).T,
        y=torch.arange(nodes) % 3,
        train_mask=torch.rand(nodes) < 0.5,
        node_ids=["", "né 😀", *(f"{i:03}" for i in range(2, nodes))],
    )


@pytest.fixture
def folder(tmp_path):
    store(multigraph(), tmp_path / "graph")
    return tmp_path / "graph"


@pytest.mark.parametrize("parts", [1, 3])
@pytest.mark.parametrize("block_bytes", [56, 1 << 20])
def test_the_same_graph_comes_back_sorted_by_target(tmp_path, monkeypatch, block_bytes, parts):
    monkeypatch.setattr(writer, "BLOCK_BYTES", block_bytes)
    data = multigraph()
    store(data, tmp_path, parts=parts)
    mapped = load(tmp_path)
    was = torch.tensor([data.node_ids.index(name) for name in mapped.node_ids])
    assert was.tolist() == sorted(was.tolist()) or parts > 1
    assert sorted(mapped.node_ids) == sorted(data.node_ids)
    for name in ("x", "y", "train_mask"):
        assert mapped[name].dtype == data[name].dtype
        assert torch.equal(mapped[name], data[name][was])
    order = np.argsort(was.argsort()[data.edge_index[1]].numpy(), kind="stable")
    assert torch.equal(was[mapped.edge_index], data.edge_index[:, order])
    assert torch.equal(mapped.edge_attr, data.edge_attr[order])
    assert mapped.class_names == ["0", "1", "2"]

    facts, (source, target) = stored_facts(mapped), data.edge_index
    assert facts.self_loops == (source == target).sum() > 0
    assert facts.isolated_nodes == 40 - len(data.edge_index.unique()) > 0
    assert len(facts.part_starts) == parts + 1


def test_a_loaded_dataset_keeps_its_description(tmp_path):
    data = load("karate")
    store(data, tmp_path)
    mapped = pickle.loads(pickle.dumps(load(tmp_path)))
    for name in ("node_ids", "class_names", "feature_names", "directed", "encoding"):
        assert mapped[name] == data[name]


@pytest.mark.parametrize("nodes", [0, 5])
def test_a_graph_without_edges(tmp_path, nodes):
    store(Data(edge_index=torch.empty(2, 0, dtype=torch.int32), num_nodes=nodes), tmp_path)
    mapped = load(tmp_path)
    assert (mapped.num_nodes, mapped.num_edges) == (nodes, 0)
    assert [batch.n_id.tolist() for batch in NeighborLoader(mapped, [2])] == [
        [node] for node in range(nodes)
    ]


def test_the_files_are_mapped_and_never_written(folder):
    mapped = load(folder)
    loader = NeighborLoader(mapped, [2], batch_size=4)
    assert loader._incoming.sources.data_ptr() == mapped.edge_index.data_ptr()
    batch = next(iter(loader))
    assert batch.node_ids == [mapped.node_ids[node] for node in batch.n_id]
    with (folder / "y.bin").open("r+b") as file:
        file.write((77).to_bytes(8, "little"))
    assert mapped.y[0] == 77

    before = (folder / "edge_index.bin").read_bytes()
    mapped.edge_index.zero_()
    assert (folder / "edge_index.bin").read_bytes() == before
    assert stored_facts(mapped) is None


def test_a_copy_with_new_times_loads(folder):
    expected = load(folder).edge_index.clone()
    for file in folder.iterdir():
        os.utime(file)
    assert torch.equal(load(folder).edge_index, expected)


def flip_a_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize(
    "damage",
    [flip_a_bit, lambda old: old[:-1], lambda old: b"", lambda old: old + b"\0", None],
    ids=["flipped", "truncated", "empty", "longer", "missing"],
)
def test_damage_to_any_file_is_reported_under_its_name(folder, damage):
    files = sorted(folder.iterdir())
    assert len(files) == 8
    for file in files:
        content = file.read_bytes()
        file.write_bytes(damage(content)) if damage else file.unlink()
        with pytest.raises(DatasetError, match=file.name):
            load(folder)
        file.write_bytes(content)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(version=3), "has version 3.*upgrade"),
        (lambda m: m.update(format="other"), "does not describe a graph"),
        (lambda m: m.update(nodes=41), "does not fit"),
        (lambda m: m.update(edges=-1), "edge_index does not fit"),
        (lambda m: m.update(nodes=None), "damaged"),
        (lambda m: m.update(part_starts=[0, 50, 40]), "part_starts does not fit"),
        (lambda m: m.pop("arrays"), "damaged"),
        (lambda m: m["arrays"]["y"].update(shape=[20, 2]), "y does not fit"),
        (lambda m: m["arrays"]["y"].update(shape=[-40, -1]), "damaged"),
        (lambda m: m["arrays"]["y"].update(shape=[2**70]), "y.bin: truncated"),
        (lambda m: m["arrays"]["y"].update(dtype="object"), "damaged"),
        (lambda m: m["arrays"]["edge_index"].update(dtype="float64"), "edge_index does not fit"),
        (lambda m: m["arrays"].update({"../graph/y": m["arrays"]["y"]}), "does not fit"),
    ],
)
def test_a_manifest_that_lies_is_refused(folder, change, message):
    rewrite_manifest(folder, change)
    with pytest.raises(DatasetError, match=message):
        load(folder)


def damage_unseen(file, position, value):
    """Overwrites one int64, and the checksum with it."""
    np.memmap(file, np.int64, "r+")[position] = value
    bless(file)


@pytest.mark.parametrize("position", [7, 307])
def test_an_id_out_of_range_is_caught_without_the_checksum(folder, position):
    damage_unseen(folder / "edge_index.bin", position, 2**50)
    with pytest.raises(IndexError, match=f"edge_index holds {2**50}"):
        NeighborLoader(load(folder), [2])


@pytest.mark.parametrize("position", [0, 7, 40])
def test_an_offset_out_of_range_is_caught_without_the_checksum(folder, position):
    damage_unseen(folder / "node_ids.offsets.bin", position, 2**50)
    with pytest.raises(DatasetError, match=r"node_ids\.offsets\.bin: damaged"):
        list(load(folder).node_ids)


def test_options_for_tables_are_refused(folder):
    for name, value in {"label": "y", "header": False, "missing": ["none"]}.items():
        with pytest.raises(DatasetError, match=f"--{name} does not apply to a stored graph"):
            load(folder, **{name: value})
    with pytest.raises(DatasetError, match="stored as directed, and cannot be read as undirected"):
        load(folder, directed=False)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"x": torch.full((40, 2), torch.nan)}, {}, "data.x holds NaN"),
        ({"x": torch.eye(40).to_sparse()}, {}, "data.x is sparse"),
        ({"x": torch.ones(40, 1) * 1j}, {}, "data.x has dtype"),
        ({"edge_index": torch.full((2, 300), 40)}, {}, "edge_index holds 40"),
        ({"node_ids": ["a"]}, {}, "1 node_ids for 40 nodes"),
        ({"../y": torch.ones(40)}, {}, "needs a name that is an identifier"),
        ({"train_mask": np.ones(40, bool)}, {}, "data.train_mask must be a tensor, got ndarray"),
        ({"origin": torch.ones(300)}, {}, "data.origin is a tensor.*rename it"),
        ({"notes": torch.ones(40)}, {}, "data.notes is a tensor.*rename it"),
        ({}, {"parts": 41}, "parts must be an integer from 1 to 40"),
    ],
)
def test_a_graph_that_cannot_be_stored_leaves_nothing(tmp_path, change, options, message):
    with pytest.raises(DatasetError, match=message):
        store(multigraph().update(change), tmp_path / "graph", **options)
    assert not list(tmp_path.iterdir())


def test_what_is_not_stored_is_named(tmp_path, caplog):
    store(load("karate"), tmp_path / "whole")
    assert "left out" not in caplog.text
    extra = {"train_idx": torch.arange(5), "edge_weight": torch.ones(7), "age": np.ones(40)}
    store(multigraph().update(extra), tmp_path / "graph")
    assert "graph: train_idx, edge_weight, age; only tensors" in caplog.text


def test_integer_targets_and_flat_features_are_stored_and_described(tmp_path, capsys):
    y = torch.arange(40) * 1000
    store(multigraph().update({"x": torch.ones(40), "y": y}), tmp_path)
    assert load(tmp_path).class_names == [] and torch.equal(load(tmp_path).y, y)
    assert cli.main(["info", str(tmp_path), "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["features"], summary["classes"]) == (1, 0)


def test_a_label_out_of_range_is_caught_without_the_checksum(folder, capsys):
    damage_unseen(folder / "y.bin", 5, 7)
    assert cli.main(["info", str(folder)]) == 1
    assert "graph: y holds 7, but the graph has 3 class names" in capsys.readouterr().err


def test_the_advice_on_a_stored_graph_can_be_followed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "edges.csv").write_text("source,target\na,b\nb,c\n")
    assert cli.main(["store", "edges.csv", "bare"]) == 0
    assert cli.main(["train", "bare"]) == 1
    assert "to train, store it with --nodes and --label" in capsys.readouterr().err

    def read(ages, **options):
        rows = "".join(f"{name},{age}\n" for name, age in zip("abc", ages, strict=True))
        (tmp_path / "people.csv").write_text(f"id,age\n{rows}")
        return load("edges.csv", nodes="people.csv", **options)

    encoding = read([1.5, 2.5, 4.5], missing=["none"]).encoding
    store(read([3.5, 5.5, 9.5]), "later")
    with pytest.raises(DatasetError, match="later: its features are not encoded as the model's"):
        load("later", encoding=encoding)
    store(alike := read([3.5, 5.5, 9.5], encoding=encoding), "alike")
    assert torch.equal(load("alike", encoding=encoding).x, alike.x)


def test_a_folder_with_files_is_not_overwritten(folder):
    with pytest.raises(DatasetError, match="already exists"):
        store(load("karate"), folder)
    assert load(folder).num_nodes == 40


@pytest.mark.parametrize("directed", [False, True])
def test_metis_finds_the_blocks(directed):
    data = block_model(2000, 4, homophily=0.95)
    source, target = edge_index = data.edge_index
    part = metis_parts(edge_index[:, source < target] if directed else edge_index, 2000, 4)
    assert (part[source] != part[target]).float().mean() < 0.08  # At random, 0.75.
    assert all(450 < size < 550 for size in Counter(part.tolist()).values())


def test_metis_prints_nothing_on_a_star(capfd):
    leaves = torch.arange(1, 40).repeat(50)
    part = metis_parts(torch.stack([leaves, torch.zeros_like(leaves)]), 40, 16)
    assert len(part.unique()) > 8
    assert capfd.readouterr().out == ""


def test_the_next_store_removes_what_a_killed_one_left(tmp_path):
    (place := tmp_path / "graphs").mkdir()
    code = "import pathlib, runpy, sys\n"
    code += "with runpy.run_path(sys.argv[1])['scratch_folder'](pathlib.Path(sys.argv[2])) as f:\n"
    code += "    (f / 'x.bin').touch(); print(flush=True); input()"
    command = [sys.executable, "-c", code, _scratch.__file__, place]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        store(block_model(20), place / "a")
        assert len(list(place.glob(".*/x.bin"))) == 1
        other.terminate()
        other.wait()
    assert len(list(place.glob(".*/x.bin"))) == 1
    store(block_model(20), place / "b")
    assert sorted(path.name for path in place.iterdir()) == ["a", "b"]
