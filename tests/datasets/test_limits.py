"""Files that claim too much are refused before the memory is taken."""

import bz2
import gzip
import io
import pickle
import struct
import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from gnnreduce.datasets import DatasetError, _files, load
from gnnreduce.datasets._formats.pickles import load_pickle

BANNER = "%%MatrixMarket matrix coordinate pattern general\n"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.mtx", BANNER + f"{10**12} {10**12} 1\n1 2\n", "declares 1,000,000,000,000 nodes"),
        ("a.mtx", BANNER + f"3 3 {10**12}\n1 2\n", "declares 1,000,000,000,000 entries"),
        ("a.mtx", BANNER + f"3 3 1\n1 {10**12}\n", "column 1000000000000, outside 1 to 3"),
        ("a.net", f"*Vertices {10**12}\n*Edges\n1 2\n", "declares 1,000,000,000,000 nodes"),
        ("a.net", f"*Vertices 3\n*Edges\n1 {10**12}\n", "line 3: '1000000000000' is not a vertex"),
        ("a.graphml", '<!DOCTYPE g [<!ENTITY a "aa">]><graphml>&a;</graphml>', "entities"),
        ("a.csv", "1," * 200_000, "more than 100,000 columns"),
        ("a.csv", "<!DOCTYPE html>\n<html>404, not found</html>", "HTML page"),
        ("a.csv", gzip.compress(b"1,2\n" * 1000)[:-10], "truncated"),
        ("a.parquet", pd.DataFrame({"a": [1], "b": [2]}).to_parquet()[:-10], "truncated"),
        ("a.pkl", pickle.dumps([(1, 2)]), "is a pickle"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_hostile_or_broken_file(name, text, message, write):
    with pytest.raises(DatasetError, match=f"{name}.*{message}"):
        load(write(text, name))


def zip_of(name, content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("a.csv.gz", gzip.compress),
        ("a.csv.bz2", bz2.compress),
        ("a.zip", lambda data: zip_of("a.csv", data)),
        ("a.npz", lambda data: zip_of("edges.npy", data)),
        ("a.parquet", lambda data: pd.DataFrame(np.zeros((len(data) // 4, 2))).to_parquet()),
    ],
)
def test_a_compression_bomb(name, pack, write, monkeypatch):
    monkeypatch.setattr(_files, "FREE_EXPANSION", 1 << 20)
    with pytest.raises(DatasetError, match="compression bomb"):
        load(write(pack(bytes(8 << 20)), name))


def test_a_gigabyte_bomb_is_refused_at_the_real_limit(write):
    with pytest.raises(DatasetError, match="compression bomb"):
        load(write(gzip.compress(bytes(1 << 22)) * 2500, "a.csv.gz"))


def test_an_npz_header_that_claims_an_absurd_shape(write):
    header = io.BytesIO()
    claim = {"descr": "<i8", "fortran_order": False, "shape": (10**12, 2)}
    np.lib.format.write_array_header_1_0(header, claim)
    with pytest.raises(DatasetError, match="more than it holds"):
        load(write(zip_of("edges.npy", header.getvalue()), "a.npz"))


def test_a_pickle_that_names_another_class_is_not_run(write, tmp_path):
    class Creates:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    with pytest.raises(DatasetError, match=r"ind.a.x.*names _?io.open"):
        load_pickle(write(pickle.dumps(Creates()), "ind.a.x"))
    assert not (tmp_path / "made").exists()


class HugeArray:
    def __reduce__(self):
        return np.ndarray, ((10**12,),)


@pytest.mark.parametrize(
    "content",
    [
        pickle.dumps(HugeArray()),
        pickle.dumps(np.array([{}, {}])),
        pickle.dumps(dict(enumerate([list(range(1000))] * 1000))),
        pickle.dumps(np.eye(3))[:-20],
        b"\x80\x04\x8e" + struct.pack("<Q", 10**12) + b"abc.",
        b"\x80\x02Nr" + struct.pack("<I", 2**31 - 1) + b".",
    ],
    ids=["huge array", "objects", "shared list", "truncated", "false length", "far memo slot"],
)
def test_a_pickle_cannot_ask_for_memory(content, write):
    with pytest.raises(DatasetError, match="not a Planetoid file"):
        load_pickle(write(content, "ind.a.x"))


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_arrays_pickled_today_are_read(protocol, write):
    dense = np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3))
    assert np.array_equal(load_pickle(write(pickle.dumps(dense, protocol))), dense)
    sparse = sp.csr_matrix(dense.astype(float))
    assert np.array_equal(load_pickle(write(pickle.dumps(sparse, protocol))).toarray(), dense)
