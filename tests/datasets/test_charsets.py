"""Bytes become text by the byte-order mark or by `charset`, and nothing is guessed."""

import subprocess
import sys

import pytest

from gnnreduce.datasets import DatasetError, load

NAMES = {"windows-1251": "Иван", "cp1252": "José", "latin-1": "Zoë", "shift_jis": "太郎"}


@pytest.mark.parametrize(("charset", "name"), [*NAMES.items(), ("cp850", "Zoë")])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_other_text_needs_its_charset(charset, name, newline, write):
    path = write(f"from,to\nann,bob\nbob,{name}\n".replace("\n", newline).encode(charset))
    with pytest.raises(DatasetError, match=r"edges.csv, line 3: .*--charset windows-1252"):
        load(path)
    assert load(path, charset=charset).node_ids == sorted(["ann", "bob", name])


def test_one_stray_byte_garbles_no_other_id(write):
    with pytest.raises(DatasetError, match="line 3: the byte 0xe9"):
        load(write("from,to\nJosé,bob\n".encode() + b"caf\xe9,bob\n"))


@pytest.mark.parametrize("written", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_overrules_the_charset(written, write):
    path = write("from,to\na,Иван\n".encode(written))
    assert load(path, charset="windows-1252").node_ids == ["a", "Иван"]


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("written", ["utf-32-le", "utf-32-be"])
def test_utf_32_is_refused(written, mark, write):
    with pytest.raises(DatasetError, match="UTF-32 is not read"):
        load(write(f"{mark}from,to\na,é😀\n".encode(written)))


def test_utf_16_without_a_mark(write):
    path = write("from,to\na,é\n".encode("utf-16-be"))
    with pytest.raises(DatasetError, match="--charset utf-16le or utf-16be"):
        load(path)
    assert load(path, charset="utf-16be").node_ids == ["a", "é"]


@pytest.mark.parametrize(("charset", "name"), [("windows-1251", "Иван"), ("Shift_JIS", "太郎")])
def test_xml_is_read_as_it_declares(charset, name, write):
    text = f"""<?xml version="1.0" encoding="{charset}"?>
    <graphml><graph><node id="{name}"/><edge source="{name}" target="{name}"/></graph></graphml>"""
    assert load(write(text.encode(charset), "g.graphml")).node_ids == [name]
    with pytest.raises(DatasetError, match=r"line 2: .*its XML declaration"):
        load(write(text.replace(charset, "UTF-8").encode(charset), "g.graphml"))


@pytest.mark.parametrize("charset", ["klingon", "hex", None])
def test_an_unknown_charset(charset, write):
    with pytest.raises(DatasetError, match="--charset must name a character set"):
        load(write("1,2\n"), charset=charset)


@pytest.mark.slow
def test_what_needs_no_decoding_loads_without_the_libraries(write):
    code = f"""import sys
sys.modules.update(webencodings=None, openpyxl=None, xlsxwriter=None)
from gnnreduce.datasets import load
assert load("karate").num_nodes == 34 and load({str(write("1,2"))!r}).num_nodes == 2"""
    subprocess.run([sys.executable, "-c", code], check=True)
