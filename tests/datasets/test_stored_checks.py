"""A stored file is what was written or is refused, and is read whole at most once."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
from datasets.manifests import rewrite_manifest
from torch_geometric.data import Data

from gnnreduce.datasets import DatasetError, load, store
from gnnreduce.datasets._stored import checks

NODES = 25_000
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def without_fingerprints(manifest):
    for entry in manifest["arrays"].values():
        del entry["fingerprint"]


@pytest.fixture(params=["new", "copied", "without fingerprints"])
def folder(request, tmp_path):
    x, folder = torch.randn(NODES, 64), tmp_path / "graph"
    edge_index, ids = torch.randint(NODES, (2, 9)), torch.arange(NODES)
    store(Data(x, edge_index, other=x.flip(0), node_ids=ids), folder)
    if request.param == "copied":
        return shutil.copytree(folder, tmp_path / "copy")
    if request.param == "without fingerprints":  # As the first release wrote it.
        rewrite_manifest(folder, without_fingerprints)
    return folder


def copy_over(x, other):
    shutil.copyfile(other, x)


def exchange(x, other):
    x.rename(spare := x.with_name("spare"))
    other.rename(x)
    spare.rename(other)


def flip_one_bit(x, _):
    with x.open("r+b") as file:
        byte = os.pread(file.fileno(), 1, 200_001)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1]), 200_001)


@pytest.mark.parametrize("damage", [copy_over, exchange, flip_one_bit])
def test_other_bytes_of_the_same_size_and_time_are_refused(folder, damage):
    load(folder)
    x, other = folder / "x.bin", folder / "other.bin"
    times = {file: file.stat() for file in (x, other)}
    damage(x, other)
    for file, was in times.items():
        os.utime(file, ns=(was.st_atime_ns, was.st_mtime_ns))
    for _ in range(2):
        with pytest.raises(DatasetError, match=r"(x|other)\.bin: damaged, or from another graph"):
            load(folder)


def test_the_sample_finds_a_swap_where_the_file_system_keeps_no_history(tmp_path, monkeypatch):
    exact = checks.fingerprint
    monkeypatch.setattr(checks, "fingerprint", lambda file: exact(file)[3:])
    store(Data(torch.randn(NODES, 1), torch.zeros(2, 1).long(), y=torch.randn(NODES)), tmp_path)
    exchange(tmp_path / "x.bin", tmp_path / "y.bin")
    with pytest.raises(DatasetError, match="wrong checksum"):
        load(tmp_path)


def bytes_read():
    return int(re.search(r"rchar: (\d+)", Path("/proc/self/io").read_text())[1])


@on_linux
def test_a_warm_load_reads_a_sample_and_touches_no_mapped_page(folder):
    files = {file: file.read_bytes() for file in folder.iterdir()}
    load(folder)
    before = bytes_read()
    data = load(folder)
    assert bytes_read() - before < 5 * 65_536 + 20_000 < sum(map(len, files.values())) / 30
    maps = Path("/proc/self/smaps").read_text()
    resident = re.findall(rf"{re.escape(str(folder))}/\S+\n(?:.*\n)*?Rss: +(\d+) kB", maps)
    assert len(resident) >= 5 and set(resident) == {"0"}
    assert data.x.numpy().tobytes() == files[folder / "x.bin"]
    assert {file: file.read_bytes() for file in folder.iterdir()} == files


@pytest.mark.parametrize("record", ["", "[]", '{"version": 1, "files": 3}', '{"version": 9}'])
def test_a_damaged_record_only_costs_a_check(record, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    store(load("karate"), tmp_path / "graph")
    load(copy := shutil.copytree(tmp_path / "graph", tmp_path / "copy"))
    (file,) = (tmp_path / "cache").rglob("*.json")
    file.write_text(record)
    assert load(copy).num_nodes == 34 and file.read_text() != record


def test_without_a_cache_a_copy_loads_with_a_note(tmp_path, monkeypatch):
    store(load("karate"), tmp_path / "graph")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "graph" / "y.bin"))
    assert load(tmp_path / "graph").notes == []
    (note,) = load(shutil.copytree(tmp_path / "graph", tmp_path / "copy")).notes
    assert "set XDG_CACHE_HOME" in note
