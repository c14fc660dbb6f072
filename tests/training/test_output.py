import csv
import errno
import os
import re
import zipfile
from xml.etree import ElementTree

import matplotlib.image
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnnreduce.datasets import block_model
from gnnreduce.training import TrainingError, train, write_predictions
from gnnreduce.training._files import predictions

TEXTS = st.lists(st.text(st.characters(min_codepoint=1, exclude_categories=["Cs"])), min_size=1)


def table(ids):
    return pd.DataFrame({"id": ids, "prediction": "a", "confidence": 0.25})


def read_csv(path, separator=","):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter=separator))


def unescaped(text):
    return re.sub("_x([0-9A-Fa-f]{4})_", lambda match: chr(int(match[1], 16)), text)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("output")


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+2", "@SUM(A1)", " =A1", "\t1", "\r1", "＝1"])
def test_text_cannot_start_a_formula(text, folder):
    write_predictions(pd.DataFrame({"id": [text], "prediction": text, "=x": 1}), folder / "p.csv")
    assert read_csv(folder / "p.csv") == [["id", "prediction", "'=x"], [f"'{text}"] * 2 + ["1"]]


def test_other_text_is_written_as_it_is(folder, caplog):
    ids = ["-1", "007", "NA", str(2**53 + 1), 'a,"b"', "Zoë"]
    write_predictions(table(ids), folder / "p.csv")
    assert [row[0] for row in read_csv(folder / "p.csv")[1:]] == ids
    assert (folder / "p.csv").read_bytes().startswith(b"\xef\xbb\xbfid,")
    assert "may turn '007' in p.csv into a number" in caplog.text and "p.xlsx" in caplog.text


@given(TEXTS, st.sampled_from([("p.csv", ","), ("p.tsv", "\t")]))
def test_any_id_stays_in_its_cell(folder, ids, form):
    write_predictions(table(ids), folder / form[0])
    rows = read_csv(folder / form[0], form[1])[1:]
    for text, row in zip(ids, rows, strict=True):
        assert row[0] in (text, f"'{text}") and row[1:] == ["a", "0.25"]


@given(TEXTS)
def test_a_workbook_and_parquet_hold_ids_exactly_and_as_text(folder, ids):
    ids = [*ids, "007", "=1+1", "_x0041_", "_x0041_x0042_", "<r>&</r>", "http://a.b", "{=A1}"]
    write_predictions(table(ids), folder / "p.parquet")
    assert pd.read_parquet(folder / "p.parquet").id.tolist() == ids
    write_predictions(table(ids), folder / "p.xlsx")
    with zipfile.ZipFile(folder / "p.xlsx") as archive:
        parts = {name: ElementTree.fromstring(archive.read(name)) for name in archive.namelist()}
    rows = parts["xl/worksheets/sheet1.xml"].findall(".//{*}row")[1:]
    assert parts["xl/worksheets/sheet1.xml"].find("{*}hyperlinks") is None
    for text, (name, _, confidence) in zip(ids, rows, strict=True):
        assert (name.get("t"), confidence.findtext("{*}v")) == ("s", "0.25")
        runs = parts["xl/sharedStrings.xml"][int(name.findtext("{*}v"))].iterfind(".//{*}t")
        assert "".join(unescaped(run.text or "") for run in runs) == text


def test_text_that_a_cell_would_cut_is_refused(tmp_path):
    with pytest.raises(TrainingError, match="in row 3, column 1 does not fit in a worksheet"):
        write_predictions(table(["a" * 32_767, "b" * 32_768]), tmp_path / "p.xlsx")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "message"),
    [("p.xlsx", "do not fit in a worksheet"), ("p.xls", "cannot write"), ("p.csv.gz", "cannot")],
)
def test_a_file_that_would_not_open_is_not_written(name, message, tmp_path, monkeypatch):
    monkeypatch.setattr(predictions, "_SHEET_ROWS", 2)
    with pytest.raises(TrainingError, match=message):
        write_predictions(table(["a", "b"]), tmp_path / name)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file(failure, blocks, tmp_path, monkeypatch):
    def fail(descriptor):
        raise failure

    result, path = train(blocks, "gcn", epochs=1), tmp_path / "old"
    path.write_text("yesterday's")
    monkeypatch.setattr(os, "fsync", fail)
    for write in (result.classifier.save, lambda path: write_predictions(result.predictions, path)):
        with pytest.raises(type(failure)):
            write(path)
        assert path.read_text() == "yesterday's" and list(tmp_path.iterdir()) == [path]


def test_a_link_and_the_permissions_survive(tmp_path):
    (tmp_path / "real.csv").touch(0o600)
    (tmp_path / "link.csv").symlink_to("real.csv")
    write_predictions(table(["a"]), tmp_path / "link.csv")
    assert read_csv(tmp_path / "real.csv")[1][0] == "a"
    assert (tmp_path / "real.csv").stat().st_mode & 0o777 == 0o600


def test_the_plot_has_four_panels_and_takes_any_class_name(blocks, tmp_path):
    blocks.class_names = ["$\\bad{$", "_private", "猫"]
    result = train(blocks, "gcn", epochs=3)
    result.plot(tmp_path / "plot.svg")
    drawing = (tmp_path / "plot.svg").read_text(encoding="utf-8")
    for text in ("Loss", "Accuracy", "Test set", "principal components"):
        assert text in drawing
    assert drawing.count("_private") == 3  # On both axes of the matrix, and in the legend.
    with pytest.raises(TrainingError, match=r"cannot draw a \.docx"):
        result.plot(tmp_path / "plot.docx")


@pytest.mark.parametrize(("classes", "named"), [(23, 23), (90, 30)])
def test_many_classes_have_names_a_legend_and_a_colour_bar(classes, named, tmp_path):
    data = block_model(5 * classes, classes)
    data.class_names = [f"kind {number}." for number in range(classes)]
    train(data, "gcn", epochs=1).plot(tmp_path / "plot.svg")
    drawing = (tmp_path / "plot.svg").read_text(encoding="utf-8")
    assert sum(drawing.count(name) >= 2 for name in data.class_names) == named
    assert drawing.count("kind ") == 2 * named + min(classes, 40) and "share of the row" in drawing
    assert ("50 more classes" in drawing) == (classes == 90)


def test_a_collection_is_plotted_too(shapes, tmp_path):
    train(shapes, "gcn", epochs=1, hidden=1).plot(tmp_path / "plot.png")
    assert matplotlib.image.imread(tmp_path / "plot.png").std() > 0.05
