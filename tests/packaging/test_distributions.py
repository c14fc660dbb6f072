"""Builds the committed tree as a user's pip would, and runs it from outside the checkout.

These tests compile the extension twice and install three releases of torch: they need a package
index and about 12 GB of disk. To run them a few at a time, name an empty folder in
GNNREDUCE_PACKAGING_FOLDER: the clone, the wheel and the environments are kept there and used again.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).resolve().parents[2]
PINS = (CHECKOUT / "requirements-dev.txt").read_text()
TORCH = re.search(r"^torch==(\S+)", PINS, re.M)[1]
OTHER_TORCH = os.environ.get("GNNREDUCE_OTHER_TORCH", "2.14.1")
TEST_TOOLS = re.findall(r"^(?:pytest|hypothesis)==\S+", PINS, re.M)


class Environment:
    """A new virtual environment, whose commands run in its own folder."""

    def __init__(self, folder, *requirements):
        self.folder = folder
        if not folder.exists():
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        self.install(*requirements)

    def run(self, program, *arguments):
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        command = [self.folder / "bin" / program, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=self.folder, env=variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
        return done.stdout

    def install(self, *requirements):
        self.run("pip", "install", "--no-compile", *requirements)

    def evaluate(self, module, expression):
        return self.run("python", "-c", f"import {module}; print({expression})").strip()


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    if kept := os.environ.get("GNNREDUCE_PACKAGING_FOLDER"):
        yield Path(kept).resolve()
        return
    folder = tmp_path_factory.mktemp("packaging")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def clone(scratch):
    if not (CHECKOUT / ".git").exists():
        pytest.skip("not a git checkout")
    if not (scratch / "clone").exists():
        subprocess.run(["git", "clone", "--quiet", CHECKOUT, scratch / "clone"], check=True)
    return scratch / "clone"


@pytest.fixture(scope="module")
def tools(scratch):
    return Environment(scratch / "tools", "build", "cibuildwheel")


@pytest.fixture(scope="module")
def built(scratch, clone, tools):
    """The folder of the sdist, and of the wheel that was built from it, both without torch."""
    if not list(scratch.glob("dist/*.whl")):
        log = tools.run("python", "-m", "build", "--verbose", "--outdir", scratch / "dist", clone)
        assert "nanobind" in log
        assert not re.search(r"\btorch[-=]", log + tools.run("pip", "freeze"))
    return scratch / "dist"


@pytest.fixture(scope="module")
def wheel(built):
    (found,) = built.glob("*.whl")
    return found


@pytest.fixture(scope="module")
def installed(scratch, wheel):
    return Environment(scratch / "first", f"torch=={TORCH}", wheel)


def tracked(clone, folder):
    return set(subprocess.check_output(["git", "ls-files", folder], cwd=clone, text=True).split())


def test_the_wheel_holds_the_package_and_one_extension(wheel, clone):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    sources = tracked(clone, "gnnreduce")
    assert "gnnreduce/py.typed" in sources and sources <= names
    (extension,) = {name for name in names - sources if not name.endswith("/")}
    assert re.fullmatch(r"gnnreduce/_native\..*so", extension)


def test_the_sdist_holds_the_sources_and_the_tests_and_nothing_built(built, clone):
    with tarfile.open(next(built.glob("*.tar.gz"))) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert names - {"PKG-INFO"} == tracked(clone, ".") - tracked(clone, ".ci")


@pytest.mark.parametrize(
    ("platform", "targets"),
    [("linux", ["manylinux_aarch64", "manylinux_x86_64"]), ("macos", ["macosx_arm64"])],
)
def test_cibuildwheel_reads_its_configuration(tools, clone, platform, targets):
    found = tools.run("cibuildwheel", "--print-build-identifiers", "--platform", platform, clone)
    expected = [f"cp{python}-{target}" for python in (310, 311, 312) for target in targets]
    assert sorted(found.split()) == expected


def check_training(environment):
    assert Path(environment.evaluate("gnnreduce", "gnnreduce.__file__")).is_relative_to(
        environment.folder.resolve()
    )
    assert json.loads(environment.run("gnnreduce", "train", "--json"))["test_accuracy"] > 0.8


def test_a_plain_install_of_the_wheel_runs_the_commands(installed):
    check_training(installed)
    installed.run("gnnreduce", "doctor")
    shutil.rmtree(installed.folder / "graph", ignore_errors=True)
    installed.run("gnnreduce", "store", "karate", "graph", "--parts", 2)
    outputs = ["--save", "model.pt", "--plot", "plot.png", "--predictions", "all.xlsx"]
    installed.run("gnnreduce", "train", "graph", "--batch-size", 8, "--epochs", 5, *outputs)
    assert installed.run("gnnreduce", "predict", "model.pt", "graph").count("\n") == 35


def run_tests(environment, clone, *folders):
    """Runs a copy of some tests that has no source tree beside it."""
    environment.install(*TEST_TOOLS)
    for name in ("tests", "benchmarks"):
        shutil.copytree(clone / name, environment.folder / name, dirs_exist_ok=True)
    for name in ("conftest.py", "pyproject.toml"):
        shutil.copy(clone / name, environment.folder)
    report = environment.run("python", "-m", "pytest", "-q", *(f"tests/{each}" for each in folders))
    print(f"{environment.folder.name}: {report.splitlines()[-1]}")


def check_operators(environment, clone, version):
    assert environment.evaluate("torch", "torch.__version__").split("+")[0] == version
    run_tests(environment, clone, "ops", "core", "sampling")


def test_the_wheel_passes_the_operator_tests(installed, clone):
    check_operators(installed, clone, TORCH)


def test_the_same_wheel_passes_them_under_another_torch(scratch, wheel, clone):
    assert OTHER_TORCH.split(".")[:2] != TORCH.split(".")[:2]
    environment = Environment(scratch / "second", f"torch=={OTHER_TORCH}", wheel)
    check_operators(environment, clone, OTHER_TORCH)
    shutil.rmtree(environment.folder)


def test_the_lowest_versions_that_we_allow_work(scratch, wheel, clone):
    declared = re.search(
        r"^dependencies = \[(.*?)^]", (clone / "pyproject.toml").read_text(), re.M | re.S
    )
    lowest = [f"{name}=={version}" for name, version in re.findall(r'"(.+)>=(.+)"', declared[1])]
    assert len(lowest) == declared[1].count(",")
    environment = Environment(scratch / "lowest", *lowest, wheel)
    check_training(environment)
    folders = "ops", "core", "sparse", "sampling", "fusion", "datasets", "cli", "stored"
    run_tests(environment, clone, *folders, "layers/test_compile.py")
    shutil.rmtree(environment.folder)


def test_an_install_from_a_git_url_trains(scratch, clone):
    check_training(Environment(scratch / "git", f"torch=={TORCH}", f"git+{clone.as_uri()}"))
