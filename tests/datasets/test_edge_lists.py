import bz2
import csv
import gzip
import io
import lzma
import zipfile
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gnnreduce.datasets import DatasetError, load
from gnnreduce.datasets._tables.integer_columns import parse_integer_rows

CLEAN = "source,target,weight\nann,bob,1.5\nbob,Zoë,2\nZoë,ann,1200.25\ndi,ann,4\n"
EDGES = {("ann", "bob"): 1.5, ("bob", "Zoë"): 2, ("Zoë", "ann"): 1200.25, ("di", "ann"): 4}
BODY = CLEAN.partition("\n")[2]
ROWS = [line.split(",") for line in CLEAN.splitlines()]


def zipped(text):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("edges.csv", text)
    return buffer.getvalue()


SAVED_AS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "runs of spaces": CLEAN.replace(",", "  \t ").replace("\n", " \n  "),
    "space after the comma": CLEAN.replace(",", ", "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "grouped thousands": CLEAN.replace("1200.25", '"1,200.25"'),
    "German thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "quotes": "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in ROWS),
    "padded quotes": "".join(" , ".join(f'"{cell}"' for cell in row) + "\n" for row in ROWS),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "Friends\n\n" + CLEAN,
    "padded title": "Friends,,\n,,\n" + CLEAN,
    "title of the same width": "Friends, March, draft\n" + CLEAN,
    "comments": "# made by hand\n" + CLEAN.replace("di,", "# a remark, or two, here\ndi,"),
    "commented header": "# " + CLEAN,
    "header case": "SOURCE,Target,Weight\n" + BODY,
    "from and to": "From Node,To Node,weight\n" + BODY,
    "numbered header": "user_1,user_2,weight\n" + BODY,
    "unusual header": "payer,payee,value\n" + BODY,
    "no header": BODY,
    "column order": "".join(f"{w},{t},{s}\n" for s, t, w in ROWS),
    "pandas index": "".join(f"{i - 1 if i else ''},{','.join(r)}\n" for i, r in enumerate(ROWS)),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "joined files": CLEAN.replace("di,", "source,target,weight\ndi,"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped(CLEAN),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_saved_forms_give_the_same_graph(form, write, edges_of):
    assert edges_of(load(write(SAVED_AS[form]), directed=True)) == EDGES


@pytest.mark.parametrize(
    "text",
    [
        "1,2\n2,30\n",
        "1, 2\n2, 30\n",
        "a,b\n1,2\n2,30\n",
        "1 2\n2\t30\n",
        "  1   2\n  2  30\n",
        ",0,1\n0,1,2\n1,2,30\n",
        "My graph\n1;2\n2;30\n",
        "Edges of 2020\nu v\n1 2\n2 30\n",
        "```csv\n1,2\n2,30\n```\n",
    ],
)
def test_forms_with_integer_ids(text, write, edges_of):
    assert set(edges_of(load(write(text), directed=True))) == {("1", "2"), ("2", "30")}


@pytest.mark.parametrize(
    "ids",
    [
        ["007", "7", "07"],
        ["NA", "null", "nan"],
        [str(2**53), str(2**53 + 1), str(2**53 + 2)],
        [str(2**64), str(2**64 + 1), "1"],
        [str(10**12), "0", "-5"],
        ["0x10", "16", "+16"],
        ["-0", "0", "1"],
        ["1.0", "1", "1e0"],
        ["#a", "#b", "%c"],
    ],
)
def test_ids_are_kept_as_written(ids, write, edges_of):
    a, b, c = ids
    data = load(write(f"source,target\n{a},{b}\n{b},{c}\n"), directed=True)
    assert set(edges_of(data)) == {(a, b), (b, c)}
    assert data.num_nodes == 3


@pytest.mark.parametrize("odd", ["007", "+7", "-7", "-0", "0x7", "0xF4240", "7.0", str(2**63)])
@pytest.mark.parametrize(
    ("header", "rest", "newline"),
    [("", "", "\n"), ("from,to,w", ",1", "\r\n")],
    ids=["bare", "full"],
)
def test_one_odd_id_far_down_a_list_of_integers(odd, header, rest, newline, write, edges_of):
    rows = [(str(i), str(1_000_000 - i)) for i in range(600)] + [("7", odd)]
    lines = [header] * bool(header) + [f"{a},{b}{rest}" for a, b in rows]
    assert set(edges_of(load(write(newline.join(lines)), directed=True))) == set(rows)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_plain_integers_are_parsed_as_integers(newline):
    values = [0, 9, 10, 99, 100, 10**17]
    body = newline.join(['"a","b",c', *(f"{v},{v},é{v}" for v in values), "", ""]).encode()
    columns = parse_integer_rows(body, body.index(b"\n") + 1, ",", 3)
    assert [c.to_pylist() for c in columns] == [values, values, [f"é{v}" for v in values]]


NAMES = st.one_of(
    st.integers(0, 12).map(str),
    st.integers(-(2**70), 2**70).map(str),
    st.text('ab0,;"é |', min_size=1, max_size=4).map(str.strip).filter(bool),
)


@settings(max_examples=120, deadline=None, derandomize=True)
@given(
    rows=st.lists(st.tuples(NAMES, NAMES, st.integers(0, 9)), min_size=1, max_size=12),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    directed=st.booleans(),
    weighted=st.booleans(),
)
def test_what_the_csv_module_writes_is_read_back(
    write, edges_of, rows, separator, quoting, encoding, directed, weighted
):
    text = io.StringIO()
    lines = [row[: 2 + weighted] for row in [("source", "target", "weight"), *rows]]
    csv.writer(text, delimiter=separator, quoting=quoting).writerows(lines)
    listed = Counter()
    for source, target, weight in rows:
        if weight or not weighted:
            listed[source, target] += weight
    expected = dict(listed)
    if not directed and expected != {(b, a): weight for (a, b), weight in listed.items()}:
        for a, b in listed:
            expected[a, b] = expected[b, a] = listed[a, b] + (listed[b, a] if a != b else 0)
    data = load(write(text.getvalue().encode(encoding)), directed=directed)
    assert edges_of(data) == (expected if weighted else dict.fromkeys(expected))


@pytest.mark.parametrize("step", [1, 3, 10**9 + 7])
@pytest.mark.parametrize("directed", [False, True])
def test_a_list_of_many_blocks(step, directed, write):
    ends = np.random.default_rng(step).integers(900, size=(300_000, 2)) * step
    data = load(write(pd.DataFrame(ends).to_csv(index=False, header=False)), directed=directed)
    ids, positions = np.unique(ends, return_inverse=True)
    expected = np.zeros((len(ids), len(ids)), int)
    expected[tuple(positions.reshape(-1, 2).T)] = 1
    found = np.zeros_like(expected)
    np.add.at(found, tuple(data.edge_index.numpy()), 1)
    assert data.node_ids == [str(name) for name in ids]
    assert np.array_equal(found, expected if directed else expected | expected.T)


def test_both_directions_mean_one_undirected_edge(write, edges_of):
    data = load(write("1 2 0,5\n2 1 0,5\n"))
    assert edges_of(data) == {("1", "2"): 0.5, ("2", "1"): 0.5}
    assert data.notes == load(write("1 2\n2 1\n")).notes == []


@pytest.mark.parametrize(
    ("text", "directed"),
    [
        ("1 2\n", False),
        ("# Directed graph: x.txt\n# FromNodeId\tToNodeId\n1\t2\n", True),
        ("# Undirected graph: x.txt\n1\t2\n", False),
        ("% asym unweighted\n% 1 2 2\n1 2\n", True),
        ("% sym unweighted\n1 2\n", False),
        ("Source,Target,Type\n1,2,Directed\n", True),
        ("Source,Target,Type\n1,2,Undirected\n", False),
    ],
)
def test_the_format_says_whether_edges_are_directed(text, directed, write):
    data = load(write(text))
    assert (data.directed, data.num_edges) == (directed, 1 if directed else 2)
    assert load(write(text), directed=not directed).directed is not directed


def test_the_sides_of_a_bipartite_konect_graph_stay_apart(write):
    data = load(write("% bip unweighted\n1 1\n1 2\n"))
    assert data.node_ids == ["left 1", "right 1", "right 2"]


@pytest.mark.parametrize(
    ("text", "message", "settles", "edges"),
    [
        ("ann,bob\ncarla,di\n", "line 1.*--header or --no-header", {"header": False}, 2),
        ("ann,bob\ncarla,di\n", "line 1.*--header or --no-header", {"header": True}, 1),
        ("p,q,r\n1,2,3\n", "--source and --target", {"source": "R", "target": "1"}, 1),
        ("1:2\n2:3\n", "--sep", {"sep": ":"}, 2),
        ('from,to,weight\n1,2,"1,234"\n', "line 2.*'1,234'.*--decimal", {"decimal": ","}, 1),
        ("from,to,type\n1,2,Directed\n2,3,Undirected\n", "--directed", {"directed": True}, 2),
    ],
)
def test_an_ambiguity_names_the_flag_that_settles_it(text, message, settles, edges, write):
    with pytest.raises(DatasetError, match=message):
        load(write(text))
    assert load(write(text), **{"directed": True, **settles}).num_edges == edges


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("source,target\n", "lists no edges"),
        ("# only this\n", "only comments"),
        ("Title\n\nsource,target\n1,2\n\n3,\n", "line 6: the edge has no target"),
        ("1,2\n3,4\n5", "line 3: the edge has no target"),
        ("1,2\n3,4\n5,6,7\n", "line 3: 3 cells"),
        ('source,target\na,"b\nc,d\n', "line 2: a quote is left open"),
        ('source,target\na,"b\nc,"d\ne,f\n', "line 2: a quote is left open"),
        ("source,target,weight\n1,2,3\n2,3,lots\n", "line 3: the weight 'lots'"),
        ("0,1,1,0,1\n1,0,0,1,1\n", "adjacency matrix must be square"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not a text file"),
    ],
)
def test_a_broken_list_is_named_with_its_line(text, message, write):
    with pytest.raises(DatasetError, match=f"edges.csv.*{message}"):
        load(write(text))


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("1,2\n1,2\n2,1\n", "merged 2 repeated edges"),
        ("Friends\n1,2\n", "skipped 1 line above the table"),
        ("from,to,when\n1,2,today\n", "edge features as constant: 'when'"),
        ("% sym unweighted\n% 1000000000000 2 2\n1 2\n", "declares 1,000,000,000,000 edges"),
        ("from,to\nAnn,bob\nann,bob\n", "almost alike.*'Ann', 'ann'"),
        ("from,to\n1,2.0\n2,3\n", "almost alike.*'2', '2.0'"),
        ("from,to\n1,2\n3,4\n5,x\n", "most ids are integers, but 'x'"),
        ("from,to\n1.23457E+15,a\n", "rounded by a spreadsheet"),
        ("from,to,weight\n1,2,\n2,3,5\n", "1 edge without a weight"),
    ],
)
def test_nothing_is_dropped_or_guessed_silently(text, note, write, caplog):
    notes = load(write(text)).notes
    assert pd.Series(notes).str.contains(note).any()
    assert caplog.messages == notes


@pytest.mark.parametrize("kind", ["int32", "uint64", "float64", "str", "category"])
def test_parquet_gives_the_same_graph_as_csv(kind, tmp_path, write, edges_of):
    frame = pd.DataFrame({"dst": [2, 30], "src": [1, 2]}).astype(kind).assign(weight=[0.5, 2])
    frame.to_parquet(tmp_path / "edges.parquet")
    expected = edges_of(load(write("1,2,0.5\n2,30,2\n"), directed=True))
    assert edges_of(load(tmp_path / "edges.parquet", directed=True)) == expected


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.text('12a,;"# \t\r\n.%', max_size=30))
def test_any_text_loads_or_is_refused_clearly(write, text):
    try:
        data = load(write(text))
    except DatasetError as error:
        assert "edges.csv" in str(error) and "\n" not in str(error)
    else:
        assert data.validate() and all(data.node_ids)
