"""The stand-ins, by each route, in a fresh process."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def python(*arguments, path=None):
    environment = os.environ | ({"PYTHONPATH": str(path)} if path else {})
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_run():
    done = python("-m", "gnnreduce", "run", HERE / "uses_torch_scatter.py", "--lr", "1")
    assert (done.stdout, done.returncode) == ("2.1.2+gnnreduce ['--lr', '1']\n", 3), done.stderr


@pytest.mark.parametrize(
    "names",
    [
        "pointnet dgcnn splines node2vec cluster_gcn sampled",
        "loaders workers unsorted_batches scripted_and_compiled",
    ],
)
def test_scripts_that_import_only_pyg(names):
    done = python("-m", "gnnreduce", "run", HERE / "uses_pyg_lib.py", *names.split())
    assert done.stdout.split() == names.split(), done.stderr


@pytest.mark.parametrize(
    ("script", "names"),
    [
        (
            "uses_torch_sparse.py",
            "full_batch link_predictor dimenet pan correct_and_smooth graphsaint shadow "
            "hgt_and_induced loaders_on_adj_t processed_files edge_index_products scripted",
        ),
        pytest.param("uses_torch_sparse.py", "spawned_workers compiled", marks=pytest.mark.slow),
        ("uses_sparse_tensors.py", "every_layer accelerated loaded_and_trained"),
    ],
)
def test_scripts_that_need_torch_sparse(script, names):
    done = python("-m", "gnnreduce", "run", HERE / script, *names.split())
    assert done.stdout.split() == names.split(), done.stderr


def test_install():
    code = "import gnnreduce.compat as c, runpy, sys; c.install(); c.install();"
    code += "runpy.run_path(sys.argv[1])"
    done = python("-c", code, HERE / "uses_torch_cluster.py")
    assert done.stdout == "1.6.3+gnnreduce 0.7.0+gnnreduce\n", done.stderr
    assert "Warning" not in done.stderr


def test_installing_too_late_says_so():
    done = python("-c", "import torch_geometric, gnnreduce.compat; gnnreduce.compat.install()")
    assert (
        done.returncode == 0 and "PyG was imported before gnnreduce.compat.install()" in done.stderr
    )


@pytest.mark.parametrize(
    ("text", "version"),
    [("sampler, __version__ = 1, 'real'", "real"), ("raise OSError('ABI')", "0.7.0+gnnreduce")],
)
def test_a_real_pyg_lib_is_left_alone_if_it_loads(tmp_path, text, version):
    (tmp_path / "pyg_lib.py").write_text(text)
    code = "import pyg_lib; print(pyg_lib.__version__, flush=True)"
    (script := tmp_path / "own" / "script.py").parent.mkdir()
    script.write_text(
        f"{code}; import subprocess as s, sys; s.run([sys.executable, '-c', {code!r}])"
    )
    done = python("-m", "gnnreduce", "run", script, path=tmp_path)
    assert done.stdout.split() == [version] * 2, done.stderr


MAIN = """
import atexit, multiprocessing, os, pickle

class Reply(list):
    value: int

def child(queue):
    queue.put(Reply([4]))

if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    queue = context.SimpleQueue()
    context.Process(target=child, args=(queue,)).start()
    print(queue.get(), os.path.isabs(__file__), Reply.__annotations__["value"] is int)
    atexit.register(lambda: print(pickle.loads(pickle.dumps(Reply([8])))))
"""


def test_the_script_is_the_main_module_as_under_python(tmp_path):
    (tmp_path / "script.py").write_text(MAIN)
    done = python("-m", "gnnreduce", "run", os.path.relpath(tmp_path / "script.py"))
    assert done.stdout == "[4] True True\n[8]\n", done.stderr


def test_a_real_torch_scatter_is_neither_hidden_nor_half_replaced(tmp_path):
    (tmp_path / "torch_scatter.py").write_text("scatter = 'real'")
    code = (
        "import gnnreduce.compat, torch_scatter as t; print(t.scatter); gnnreduce.compat.install()"
    )
    done = python("-c", code, path=tmp_path)
    assert done.stdout == "real\n"
    assert "the real torch_scatter is already imported" in done.stderr


def test_the_distribution_meets_a_requirement(tmp_path):
    source, site = (
        shutil.copytree(HERE.parents[1] / "stand-in", tmp_path / "source"),
        tmp_path / "site",
    )
    build = "import sys, os, setuptools.build_meta as b; os.chdir(sys.argv[1]); b.build_wheel('.')"
    for folder in source / "pyg-lib", source / "torch-cluster", source / "torch-sparse", source:
        assert python("-c", build, folder).returncode == 0
        (wheel,) = folder.glob("*+gnnreduce-*.whl")
        shutil.unpack_archive(wheel, site, "zip")
    wanted = (
        "torch-scatter==2.1.2",
        "torch-cluster==1.6.3",
        "torch-sparse==0.6.18",
        "pyg-lib>=0.6.0",
    )
    assert python("-m", "pip", "install", "--no-index", *wanted, path=site).returncode == 0
    done = python(HERE / "uses_pyg_lib.py", "dgcnn", path=site)
    assert done.stdout == "dgcnn\n", done.stderr
    done = python(HERE / "uses_torch_sparse.py", "full_batch", path=site)
    assert done.stdout == "full_batch\n", done.stderr
    code = (
        "from torch_scatter.composite import scatter_std; from torch_scatter import *;"
        "from torch_cluster import fps; import gnnreduce.compat as c, gnnreduce as g; c.install();"
        "print(fps is g.fps and scatter_add is g.scatter_add and scatter_std is g.scatter_std)"
    )
    done = python("-c", code, path=site)
    assert done.stdout == "True\n", done.stderr
