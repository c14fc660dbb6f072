"""Cells that hold vectors, and files with several published splits."""

import numpy as np
import pandas as pd
import pytest
from shared_data import DATA, needs_data

from gnnreduce.cli import main
from gnnreduce.datasets import DatasetError, load

N = 30
RING = "source,target\n" + "".join(f"{i},{(i + 1) % N}\n" for i in range(N))
RNG = np.random.default_rng(0)
WORDS = (RNG.random((N, 9)) < 0.2) * (np.arange(9) > 0)
SPELLINGS = [
    *(lambda row, mark=mark: mark.join(map(str, row)) for mark in (",", ", ", ";", " ")),
    lambda row: str(row.tolist()),
    lambda row: str(tuple(row.tolist())),
    str,
]


@pytest.fixture
def read(write):
    def read(cells, **options):
        table = pd.DataFrame({"id": range(N), "v": cells, "label": np.arange(N) % 2})
        return load(write(RING), nodes=write(table.to_csv(index=False), "n.csv"), **options)

    return read


@pytest.mark.parametrize("spell", SPELLINGS)
def test_a_cell_may_hold_a_vector(spell, read):
    data = read([spell(row) for row in WORDS.astype(int)])
    assert data.feature_names == [f"v[{i}]" for i in range(9)] and data.notes == []
    np.testing.assert_array_equal(data.x, WORDS)
    points = np.random.default_rng(1).normal(5, 2, (N, 20)).round(3)
    expected = (points - points.mean(0)) / points.std(0)
    np.testing.assert_allclose(read([spell(row) for row in points]).x, expected, atol=1e-5)


def test_vectors_that_are_absent_or_cut(read):
    cells = [SPELLINGS[0](row) for row in WORDS.astype(int)]
    data = read(["", "0,1,0", *cells[2:]])
    assert data.x[:3].tolist() == [[0] * 9 + [1]] * 2 + [[*WORDS[2], 0]]
    assert "1 malformed vector ('0,1,0'; first on line 3)" in str(data.notes)
    np.testing.assert_array_equal(read(cells, encoding=data.encoding).x[:, :9], WORDS)


def test_numbers_and_phone_numbers_are_no_vectors(read):
    assert read([f"{i + 1},234,567" for i in range(N)[::-1]]).feature_names == ["v"]
    assert read([f"555 01{i:02} 77" for i in range(N)]).x is None


@needs_data
def test_texas_has_its_words():
    nodes = DATA / "webkb" / "texas_node_feature_label.txt"
    data = load(DATA / "webkb" / "texas_graph_edges.txt", nodes=nodes)
    expected = [line.split("\t")[1].split(",") for line in nodes.read_text().splitlines()[1:]]
    assert data.x.shape == (183, 1703) and len(data.class_names) == 5
    np.testing.assert_array_equal(data.x, np.array(expected, int))


@pytest.mark.parametrize("layout", [np.asarray, np.transpose])
def test_one_of_several_splits(layout, tmp_path, capsys):
    parts = np.stack([np.roll(np.arange(N) % 3, shift) for shift in range(4)])
    masks = {f"{n}_masks": layout(parts == i) for i, n in enumerate(["train", "val", "test"])}
    np.savez(path := tmp_path / "g.npz", edges=[[0, 1]], y=np.arange(N) % 2, **masks)
    for split in None, 0, 2, "3", np.int64(1):
        data = load(path, split=split)
        assert (data.val_mask + 2 * data.test_mask).tolist() == parts[int(split or 0)].tolist()
        assert ("the first is used" in str(data.notes)) == (split is None)
    for split in 4, -1, "fold", 1.5:
        with pytest.raises(
            DatasetError, match="4 published splits, so --split must be from 0 to 3"
        ):
            load(path, split=split)
    assert main(["info", str(path), "--split", "3"]) == 0
    assert "10 training" in capsys.readouterr().out


def test_a_file_without_splits(write):
    with pytest.raises(DatasetError, match="has no published splits"):
        load(write(RING), split=0)
