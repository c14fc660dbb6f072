import csv
import io
import json
import os
import re
import resource
import signal
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

from gnnreduce import cli
from gnnreduce.datasets import block_model, store
from gnnreduce.training import Classifier

TRAIN = "train edges.csv --nodes nodes.csv --model gcn --epochs 20"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """An analyst's two files in the working folder, and no network."""

    def offline(url, folder, log):
        raise OSError("network is unreachable")

    monkeypatch.setattr("gnnreduce.datasets._named.download_url", offline)
    monkeypatch.setenv("GNNREDUCE_DATA", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    data = block_model(200, 2, homophily=0.9, num_features=2)
    ids = pd.Series([f"{i:04}" for i in range(200)])
    edges = data.edge_index[:, data.edge_index[0] < data.edge_index[1]].numpy()
    pd.DataFrame({"To": ids[edges[0]].array, "From": ids[edges[1]].array}).to_csv(
        "edges.csv", index=False
    )
    truth = pd.Series(data.y.numpy()).map({0: "café", 1: "tea"})
    table = pd.DataFrame({"id": ids, "a": data.x[:, 0], "b": data.x[:, 1], "drink": truth})
    table.assign(drink=truth.where(truth.index >= 40)).to_csv("nodes.csv", index=False)
    return SimpleNamespace(table=table, edges=edges.shape[1])


@pytest.fixture
def run(capsys):
    def run(line):
        try:
            status = cli.main(line.split())
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


def read(source):
    return pd.read_csv(source, dtype={"id": str}, keep_default_na=False)


def test_with_no_argument_it_trains_on_the_karate_club(run):
    done = run("train")
    assert done.status == 0 and "run 1/1" in done.err
    for line in ("dataset +karate", "edges +78, undirected", "test macro-F1", "majority class"):
        assert re.search(f"^{line}", done.out, re.M)
    assert float(re.search(r"test accuracy +([\d.]+)%", done.out)[1]) > 70


def test_from_two_files_to_predictions_under_the_users_ids(run, files):
    done = run(f"{TRAIN} --runs 2 --predictions out.csv --save model.pt --plot plot.png --json")
    report = json.loads(done.out)
    assert done.status == 0 and report["test_accuracy"] > 0.9 and report["runs"] == 2
    assert report["test_accuracy_std"] >= 0 and report["epoch_seconds"] > 0
    assert any("took column 'drink' as the label" in note for note in report["notes"])
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")
    written = read("out.csv")
    assert written.id.tolist() == files.table.id.tolist()
    assert (written.prediction == files.table.drink)[:40].mean() > 0.9
    assert (written.split[:40] == "").all() and (written.split[40:] != "").all()

    # The same nodes in another order, with other column positions and without their labels.
    files.table[["b", "id", "a"]][::-1].to_csv("later.csv", index=False, sep=";", decimal=",")
    done = run("predict model.pt edges.csv --nodes later.csv")
    again = read(io.StringIO(done.out))[::-1].reset_index(drop=True)
    columns = ["id", "prediction", "confidence"]
    pd.testing.assert_frame_equal(again[columns], written[columns], atol=2e-4)
    assert run("predict model.pt edges.csv --nodes later.csv --predictions again.csv").out == ""
    assert Path("again.csv").read_text(encoding="utf-8-sig") == done.out


def test_the_report_says_what_was_chosen_and_sets_it_beside_the_baselines(run):
    line = "train edges.csv --nodes nodes.csv --epochs 9 --no-structure"
    report, text = json.loads(run(f"{line} --json").out), run(line).out
    assert re.search(f"chose (the average of )?{report['model']}", text) and "structure" not in text
    assert (report["structure"], report["task"]) == (False, "classify")
    assert list(report["baselines"]) == ["majority_class", "label_propagation", "mlp_without_edges"]
    recall = report["per_class"]["tea"]["recall"]
    for row in (
        f"label propagation +{report['baselines']['label_propagation']:.1%}",
        f"test balanced +{report['balanced_accuracy']:.1%}",
        f"test AUC +{report['auc']:.3f}",
        f"'tea' +[0-9.]+% +{recall:.1%}",
    ):
        assert re.search(f"^{row}", text, re.M)


def test_edge_columns_and_embeddings_reach_predict(run, files):
    edges = pd.read_csv("edges.csv", dtype=str)
    edges.assign(channel=[*"xyz"] * (files.edges // 3) + [*"xy"][: files.edges % 3]).to_csv(
        "typed.csv", index=False
    )
    line = "train typed.csv --nodes nodes.csv --model residual --conv gine --hidden 6 --epochs 3"
    assert run(f"{line} --save m.pt --embeddings a.parquet --predictions out.csv").status == 0
    predict = "predict m.pt typed.csv --nodes nodes.csv"
    again = read(io.StringIO(run(f"{predict} --embeddings b.csv").out))
    pd.testing.assert_frame_equal(again, read("out.csv").drop(columns="split"))
    written = pd.read_parquet("a.parquet")
    assert written.id.tolist() == files.table.id.tolist() and written.shape == (200, 7)
    pd.testing.assert_frame_equal(read("b.csv"), written, check_dtype=False)
    assert "the model was trained on that column" in run(f"{predict} --ignore channel").err
    assert "no column 'channel'" in run("predict m.pt edges.csv --nodes nodes.csv").err
    # A model that does not use the column does not ask for it.
    run("train typed.csv --nodes nodes.csv --model mlp --epochs 1 --save m.pt")
    assert run("predict m.pt edges.csv --nodes nodes.csv").status == 0


def test_a_column_of_numbers_is_regressed_from_files_and_from_a_stored_graph(run, files):
    price = (100 + 20 * files.table.a).round(2).where(files.table.index >= 40)
    files.table[["id", "a", "b"]].assign(price=price).to_csv("nodes.csv", index=False)
    line = "train edges.csv --nodes nodes.csv --label price --model sage --epochs 40"
    report = json.loads(run(f"{line} --predictions out.csv --save m.pt --plot p.svg --json").out)
    assert report["test_r2"] > 0.9 and report["test_mae"] <= report["test_rmse"]
    written = pd.read_csv("out.csv")
    pd.testing.assert_series_equal(written.label, price, check_names=False, check_dtype=False)
    assert run("store edges.csv graph --nodes nodes.csv --label price").status == 0
    for data in ("graph", "edges.csv --nodes nodes.csv"):
        again = pd.read_csv(io.StringIO(run(f"predict m.pt {data}").out))
        pd.testing.assert_frame_equal(again, written.drop(columns="split"), atol=1e-3)


def test_numbers_that_repeat_are_regressed_on_request(run, files):
    files.table.assign(drink=files.table.index % 3 - 1).to_csv("nodes.csv", index=False)
    assert run("store edges.csv graph --nodes nodes.csv --label drink --task regress").status == 0
    assert re.search("^test RMSE", run("train graph --model sgc --epochs 1").out, re.M)


def test_predict_reads_the_edges_the_way_training_did(run):
    run(f"{TRAIN} --directed --source To --target From --save model.pt --predictions out.csv")
    again = read(io.StringIO(run("predict model.pt edges.csv --nodes nodes.csv").out))
    pd.testing.assert_frame_equal(again, read("out.csv").drop(columns="split"))


def test_the_karate_club_takes_other_labels_and_its_weights(run):
    Path("teams.csv").write_text("id,team\n" + "".join(f"{i},{i // 17}\n" for i in range(34)))
    options = "--weighted --weight weight --epochs 3 --save model.pt --predictions out.csv"
    assert "in column 'team'" in run(f"train --nodes teams.csv {options}").out
    again = read(io.StringIO(run("predict model.pt karate --nodes teams.csv").out))
    pd.testing.assert_frame_equal(again, read("out.csv").drop(columns="split"))


def test_a_folder_of_graphs_trains_a_graph_classifier(run):
    Path("T").mkdir()
    Path("T/T_graph_indicator.txt").write_text("".join(f"{i // 2 + 1}\n" for i in range(60)))
    Path("T/T_A.txt").write_text("".join(f"{i + 1}, {i + 2}\n" for i in range(0, 60, 4)))
    Path("T/T_graph_labels.txt").write_text("1\n-1\n" * 15)
    report = json.loads(run("train T --model GIN --epochs 30 --save model.pt --json").out)
    assert (report["graphs"], report["test_accuracy"]) == (30, 1)
    rows = list(csv.reader(io.StringIO(run("predict model.pt T").out)))
    assert [row[:2] for row in rows[1:3]] == [["1", "1"], ["2", "-1"]]
    assert "would overwrite an input" in run("train T --predictions T/T_graph_labels.txt").err


def test_a_stored_graph_is_described_sampled_and_predicted_under_the_users_ids(run, files):
    assert run("store edges.csv graph --nodes nodes.csv --parts 2").status == 0
    read_in = json.loads(run("info edges.csv --nodes nodes.csv --json").out)
    stored = json.loads(run("info graph --json").out)
    differing = {name for name in stored if stored[name] != read_in.get(name)}
    assert differing == {"dataset", "rows", "given_split", "notes", "parts"}

    sampled = "train graph --model gcn --batch-size 32 --fanout 5,3 --epochs 10 --resume state.pt"
    done = run(f"{sampled} --save model.pt --predictions out.csv")
    assert done.status == 0 and "up to 32 nodes, with a fan-out of 5,3" in done.out
    written = read("out.csv").sort_values("id", ignore_index=True)
    assert (written.prediction == files.table.drink).mean() > 0.9
    for data in ("graph", "edges.csv --nodes nodes.csv"):
        again = read(io.StringIO(run(f"predict model.pt {data}").out))
        again = again.sort_values("id", ignore_index=True)
        pd.testing.assert_frame_equal(again, written.drop(columns="split"), atol=2e-4)
    assert "resumed from state.pt after epoch 10" in run(sampled).out
    assert "does not apply to a stored graph" in run("train graph --nodes nodes.csv").err
    for name in ("x.bin", "graph.json"):
        assert "would overwrite an input" in run(f"train graph --save graph/{name}").err


@pytest.mark.parametrize("y", [None, torch.rand(3), torch.ones(3, 2).long()])
def test_info_on_a_stored_graph_that_no_reader_made(y, run):
    edge_index, mask = torch.tensor([[0, 0, 1, 1], [0, 1, 0, 0]]), torch.ones(3).bool()
    store(Data(edge_index=edge_index, y=y, train_mask=mask, num_nodes=3), "graph")
    summary = json.loads(run("info graph --json").out)
    counts = [summary[name] for name in ("edges", "self_loops", "isolated_nodes", "labelled")]
    assert counts == [4, 1, 1, 3 * (summary["task"] == "regress")]
    assert (summary["task"] == "regress") == (y is not None and y.is_floating_point())
    assert "4, directed, 1 self-loop" in run("info graph").out


def test_info(run, files):
    summary = json.loads(run("info edges.csv --nodes nodes.csv --json").out)
    counts = [summary[name] for name in ("nodes", "edges", "features", "classes", "labelled")]
    assert counts == [200, files.edges, 2, 2, 160]
    assert f"{files.edges:,}, undirected" in run("info edges.csv").out
    assert f"{files.edges:,}, directed" in run("info edges.csv --directed").out


def test_the_seed_decides_the_result(run):
    for name, seed in ("a", 1), ("b", 1), ("c", 2):
        run(f"{TRAIN} --seed {seed} --predictions {name}.csv")
    assert read("a.csv").equals(read("b.csv"))
    assert not read("a.csv").split.equals(read("c.csv").split)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required: COMMAND"),
        ("train --epoch 3", "unrecognized arguments: --epoch"),
        (f"{TRAIN} --label drink --label a", "--label is given twice .'drink' and 'a'."),
        ("train --no-structure", "--no-structure leaves nothing to learn from"),
        ("train --runs many", "--runs: invalid int value"),
        ("train --runs 0", "runs must be an integer, 1 or more"),
        ("train --model resnet", "model must be one of residual"),
        ("train --device cuda:99", "--device cuda:99 is not available"),
        ("train cora", "could not download cora.*ind.cora.x.*--root"),
        ("train absent.csv", "absent.csv: no such file"),
        ("train edges.csv", "no labels; give a node table with --nodes"),
        (f"{TRAIN} --label colour", "no column 'colour' for --label; it has 'id'"),
        (f"{TRAIN} --predictions nodes.csv", "--predictions nodes.csv would overwrite an input"),
        (f"{TRAIN} --save a --predictions ./a", "would overwrite the file of --predictions"),
        (f"{TRAIN} --save absent/model.pt", "there is no folder"),
        (f"{TRAIN} --save .", "is a folder"),
        (f"{TRAIN} --plot plot.docx", "cannot draw"),
        (f"{TRAIN} --predictions out.xls", "cannot write"),
        (f"{TRAIN} --embeddings out.npy", "cannot write .npy"),
        ("predict nodes.csv edges.csv", "not a readable checkpoint: nodes.csv"),
        ("info nodes.csv --source id", "--source and --target go together"),
        ("train --fanout 15,10", "--fanout needs --batch-size"),
        ("train --batch-size 8 --fanout 15x10", "--fanout: expected counts such as 15,10"),
        (f"{TRAIN} --resume nodes.csv", "--resume nodes.csv would overwrite an input"),
        ("train --resume nodes.csv", "not a readable training state: nodes.csv"),
        ("train --resume /dev/stdout", "--resume /dev/stdout: is a stream"),
        ("train --save /dev/fd/987", "--save /dev/fd/987: is not open for writing"),
        ("train --save /dev/fd/1 --predictions /dev/stdout", "stream of --predictions|overwrite"),
        ("store karate .", "already exists"),
        ("store karate absent/graph", "there is no folder"),
        ("store karate graph --parts 0", "parts must be an integer from 1 to 34"),
        ("run absent.py", "absent.py: no such file"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(line, message, run):
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    done = run(line)
    assert done.status and len(done.err.splitlines()) == 1 and re.search(message, done.err)
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


def test_with_json_a_mistake_leaves_stdout_empty(run):
    assert run("train edges.csv --json").out == ""


def test_run_and_doctor_hand_over(run, monkeypatch):
    calls = []
    monkeypatch.setattr("gnnreduce.cli._run.run_script", lambda *given: calls.append(given))
    monkeypatch.setattr("gnnreduce.cli._doctor.run_doctor", lambda: 3)
    Path("run").touch()
    assert run("run run --help -- -x").status == 0 and calls == [("run", ["--help", "--", "-x"])]
    assert run("doctor").status == 3


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_saves_the_best_model_so_far():
    endless = "--epochs 10000000 --patience 10000000 --save model.pt --predictions out.csv"
    process = subprocess.Popen(
        [sys.executable, "-m", "gnnreduce", *f"{TRAIN} {endless}".split()],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A terminal that cannot show the class names, and a parent that may ignore SIGINT.
        env={**os.environ, "PYTHONIOENCODING": "ascii"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        seen = b""
        while b"validation" not in seen and (more := process.stderr.read1()):
            seen += more
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 130 and b"Traceback" not in seen + err
    assert b"interrupted after 0 of 1 runs" in out and b"test accuracy" in out
    assert Classifier.load("model.pt").class_names == ["café", "tea"]
    assert len(read("out.csv")) == 200


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("info karate --source a --target b", "--source does not apply"),
        ("info cora --weight w", "--weight does not apply"),
        ("info edges.csv --directed --undirected", "not allowed with"),
        ("train absent.csv --model gnc", "model must be one of"),
        ("train absent.csv --runs 0", "runs must be"),
        ("predict edges.csv model.pt", "checkpoint: edges.csv is text"),
    ],
)
def test_an_option_that_cannot_apply_is_refused_before_any_work(run, line, message):
    outcome = run(line)
    assert outcome.status and message in outcome.err


def test_predict_does_not_contradict_the_model_in_silence(run):
    run(f"{TRAIN} --save model.pt")
    predict = "predict model.pt edges.csv --nodes nodes.csv"
    assert "--ignore a: the model was trained on" in run(f"{predict} --ignore a").err
    assert "trained on an undirected graph" in run(f"{predict} --directed").err
    assert "trained on" not in run(f"{predict} --undirected").err


def test_ctrl_c_leaves_every_earlier_output_and_writes_beside_it(run, monkeypatch):
    line = f"{TRAIN} --save m.pt --predictions out.csv --plot plot.svg"
    names = ["m.pt", "m.interrupted.pt", "out.csv", "plot.svg"]
    for name in names:
        Path(name).write_text(name)
    original, steps = torch.optim.Adam.zero_grad, iter(range(100))

    def zero_grad(self):
        if next(steps) == 2:
            raise KeyboardInterrupt
        original(self)

    monkeypatch.setattr(torch.optim.Adam, "zero_grad", zero_grad)
    done = run(line)
    assert done.status == 130 and "kept the earlier m.pt, and wrote m.interrupted-2.pt" in done.out
    assert [Path(name).read_text() for name in names] == names
    assert Classifier.load("m.interrupted-2.pt").class_names == ["café", "tea"]
    assert len(read("out.interrupted.csv")) == 200
    assert "<svg" in Path("plot.interrupted.svg").read_text()


@contextmanager
def appending(descriptor, name):
    """As the shell's `N>> name`."""
    before = os.dup(descriptor)
    with open(name, "ab") as file:
        os.dup2(file.fileno(), descriptor)
    try:
        yield
    finally:
        os.dup2(before, descriptor)
        os.close(before)


@pytest.mark.parametrize(
    ("descriptor", "name"),
    [(1, "/dev/stdout"), (2, "/dev/stderr"), (1, "/dev/fd/1"), (1, "link"), (2, "log.txt")]
    + [(1, "/proc/self/fd/1")] * (sys.platform == "linux"),
)
def test_an_output_that_is_our_own_stream_is_appended_to(descriptor, name, run):
    run(f"{TRAIN} --epochs 1 --predictions out.csv")
    Path("log.txt").write_text("yesterday\n")
    Path("link").symlink_to("/dev/stdout")
    with appending(descriptor, "log.txt"):
        assert run(f"{TRAIN} --epochs 1 --predictions {name}").status == 0
    expected = Path("out.csv").read_text(encoding="utf-8-sig")
    assert Path("log.txt").read_text(encoding="utf-8") == f"yesterday\n{expected}"


def test_an_archive_can_be_appended_to_any_open_descriptor(run):
    with open("book", "ab") as file:
        Path("out.xlsx").symlink_to(f"/dev/fd/{file.fileno()}")
        assert run(f"{TRAIN} --epochs 1 --predictions out.xlsx").status == 0
        assert os.path.samestat(os.fstat(file.fileno()), os.stat("book"))
    with zipfile.ZipFile("book") as archive:
        assert archive.testzip() is None


@pytest.mark.parametrize(
    "output",
    [
        *("--save old.pt", "--resume new.pt", "--plot old.png", "--plot old.pdf"),
        *(f"--predictions old.{kind}" for kind in ("csv", "xlsx", "parquet")),
        "store edges.csv graph",
    ],
)
def test_a_full_disk_is_one_line_and_costs_no_file(output, run):
    import gnnreduce.training._plot  # noqa: F401 (Python and matplotlib write caches at first)

    name = output.split()[-1]
    if name.startswith("old"):
        Path(name).write_text("yesterday")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        done = run(output if name == "graph" else f"{TRAIN} --epochs 1 {output}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    # The progress bar clears its line with a carriage return.
    assert done.err.rpartition("\r")[2] == f"gnnreduce: error: {name}: File too large\n"
    assert done.status == 1 and {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_device_is_one_line_and_the_other_outputs_are_written(run, monkeypatch):
    done = run(f"{TRAIN} --epochs 1 --save /dev/full --predictions out.csv")
    assert done.err.endswith("error: /dev/full: No space left on device\n")
    assert done.status == 1 and len(read("out.csv")) == 200
    with open("/dev/full", "w") as full, monkeypatch.context() as patch:  # Closing flushes.
        patch.setattr(sys, "stdout", full)
        done = run("info edges.csv")
    assert (done.status, done.err) == (1, "gnnreduce: error: stdout: No space left on device\n")
