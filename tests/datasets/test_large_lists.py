"""The native steps of reading an edge list, each against a few lines of plain Python."""

import os
import threading
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gnnreduce._backends import CPU
from gnnreduce.datasets import DatasetError, load
from gnnreduce.datasets._tables.ids import index_integers, index_texts


@pytest.fixture
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def merged_plainly(rows, directed, weighted):
    listed = defaultdict(float)
    for a, b, weight in rows:
        listed[a, b] += weight if weighted else 1
    symmetric = all(listed.get((b, a)) == weight for (a, b), weight in listed.items())
    if directed:
        pairs, distinct = listed, len(listed)
    elif symmetric and (weighted or len(listed) == len(rows)):
        pairs, distinct = {(a, b): w for (a, b), w in listed.items() if a <= b}, len(listed)
    else:
        pairs = defaultdict(float)
        for ends, weight in listed.items():
            pairs[min(ends), max(ends)] += weight
        distinct = len(pairs)
    edges = sorted((a, b, weight) for (a, b), weight in pairs.items())
    edges += [(b, a, weight) for a, b, weight in edges if a != b and not directed]
    return [edge if weighted else edge[:2] for edge in edges], len(rows) - distinct


def merged_natively(rows, nodes, directed, weighted):
    source, target, weight = np.array(rows, float).reshape(-1, 3).T.copy()
    ends = source.astype(np.int32), target.astype(np.int32)
    edges, sums, repeats = CPU.engine.merge_edges(
        *ends, weight if weighted else None, nodes, directed
    )
    columns = edges.reshape(2, -1).tolist() + [sums.tolist()] * weighted
    return list(zip(*columns, strict=True)), repeats


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.data(), st.sampled_from([1, 2, 5, 2**16 + 1, 2**31 - 1]), *[st.booleans()] * 3)
def test_merging(data, nodes, directed, weighted, mirrored):
    node = st.sampled_from([0, nodes // 3, nodes // 2, nodes - 1])
    rows = data.draw(st.lists(st.tuples(node, node, st.integers(-1, 2)), max_size=10))
    rows += [(b, a, weight) for a, b, weight in rows if mirrored and a != b]
    expected = merged_plainly(rows, directed, weighted)
    assert merged_natively(rows, nodes, directed, weighted) == expected


@pytest.mark.parametrize(
    ("nodes", "directed", "weighted"), [(3, False, True), (700, True, True), (70_000, False, False)]
)
def test_merging_many_rows_around_a_hub(nodes, directed, weighted, three_threads):
    rng = np.random.default_rng(0)
    rows = rng.integers([nodes, nodes, 4], size=(200_000, 3))
    rows[rng.random(len(rows)) < 0.3, 0] = 1
    expected = merged_plainly(rows.tolist(), directed, weighted)
    assert merged_natively(rows, nodes, directed, weighted) == expected


def test_native_steps_refuse_what_lies_out_of_bounds():
    engine, two, text = CPU.engine, np.zeros(2, np.int32), np.frombuffer(b"1,2,a", np.uint8)
    for end in (-1, 3):
        with pytest.raises(IndexError, match="not a node"):
            engine.merge_edges(two, np.int32([0, end]), None, 3, False)
    with pytest.raises(ValueError, match="differ in length"):
        engine.merge_edges(two, two, np.zeros(1), 3, False)
    with pytest.raises(ValueError, match="needs a position"):
        engine.number_integers([np.arange(3)], two)
    for offsets in ([0, 1, 6], [-1, 0, 1], [0, 9, 1]):
        with pytest.raises(ValueError, match="outside its text"):
            engine.number_texts([(np.int32(offsets), text)], two)


def assert_numbered(cells, ids, positions):
    distinct = sorted(set(cells))
    assert ids.to_pylist() == list(map(str, distinct))
    assert [distinct[i] for i in positions.ravel().tolist()] == cells


@pytest.mark.parametrize("step", [1, 3, 7919 * 10**9, -(2**40)])
def test_numbering_integers(step, three_threads):
    cells = np.random.default_rng(0).integers(20_000, size=200_000) * step
    assert_numbered(cells.tolist(), *index_integers(np.split(cells, [5, 150_000])))


def test_numbering_texts_that_differ_at_any_byte(three_threads):
    rng = np.random.default_rng(0)
    words = ["", "a\0"] + [
        "a" * before + middle + "a" * after
        for before in range(34)
        for middle in ("", "B", "é", "\uffff", "😀")
        for after in range(18)
    ]
    cells = [words[i] for i in rng.integers(len(words), size=100_000)]
    column = pa.chunked_array([cells[:3], [], cells[3:]], pa.string())
    assert_numbered(cells, *index_texts([column[:50_000], column[50_000:]]))


ID = st.integers(0, 20).flatmap(lambda digits: st.integers(0, 10**digits).map(str))
ODD_ID = st.from_regex(r"[-+]?0?[0x7]{1,3}", fullmatch=True)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.tuples(ID, ID | ODD_ID), min_size=1, max_size=4), st.sampled_from(", \t"))
def test_ids_below_plain_rows_are_kept_as_written(write, edges_of, rows, separator):
    # The first rows are plain, so that no sample decides.
    rows = [("1", "2")] * 400 + rows
    text = "\n".join(map(separator.join, [("from", "to"), *rows]))
    assert set(edges_of(load(write(text), directed=True))) == set(rows)


def test_a_list_with_one_large_id(write, edges_of):
    edges = {(str(10**12), "3"): 1.0, **{(str(i), str(i * i)): i / 4 for i in range(1, 901)}}
    text = "# a comment\n" + "".join(f"{a} {b} {w}\n" for (a, b), w in edges.items())
    assert edges_of(load(write(text), directed=True)) == edges
    with pytest.raises(DatasetError, match="line 903: the weight 'inf'"):
        load(write(text + "1 2 inf\n"))


def test_a_number_that_means_missing_is_no_weight(write, edges_of):
    data = load(write("from,to,weight\n1,2,-1\n2,3,4\n"), missing=["-1"], directed=True)
    assert edges_of(data) == {("1", "2"): 1, ("2", "3"): 4}


def test_a_pipe_is_read_to_its_end(tmp_path):
    os.mkfifo(pipe := tmp_path / "edges.csv")
    threading.Thread(target=pipe.write_text, args=["from,to\n1,2\n2,3\n"], daemon=True).start()
    assert load(pipe).node_ids == ["1", "2", "3"]
