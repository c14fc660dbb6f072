"""The manual's code runs, and its links lead somewhere."""

import doctest
import re
import shlex
from pathlib import Path

import pytest
import torch

from gnnreduce.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.M | re.S)


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


@pytest.fixture
def readers_files(tmp_path, monkeypatch):
    """A working folder with the files that the manual supposes its reader has."""
    edges = "".join(f"p{i},p{(i + step) % 60}\n" for i in range(60) for step in (2, 4))
    people = "".join(f"p{i},{20 + i % 7},d{i % 3},t{i % 2},c{i % 2}\n" for i in range(60))
    for name in ("edges", "new", "new_edges"):
        (tmp_path / f"{name}.csv").write_text("source,target\n" + edges)
    for name in ("people", "staff", "new_people"):
        (tmp_path / f"{name}.csv").write_text("id,age,department,team,class\n" + people)
    monkeypatch.chdir(tmp_path)


def run_commands(block):
    """Those on the reader's CSV files. Gives their number."""
    lines = [line for line in block.splitlines() if line.startswith("gnnreduce ")]
    commands = [line for line in lines if ".csv" in line]
    for command in commands:
        assert main(shlex.split(command, comments=True)[1:]) == 0, command
    return len(commands)


@each([page for page in PAGES if blocks(page, "python")])
def test_python_blocks_run_in_order(page, readers_files):
    """So do a tutorial's commands, since its later blocks read what they wrote."""
    if page.stem == "gpu" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    namespace = {"__name__": "__main__"}
    for block in blocks(page, "(?:python|sh)" if page.parent.name == "tutorials" else "python"):
        if block.startswith("gnnreduce "):
            run_commands(block)
        elif block.startswith(">>>"):
            session = doctest.DocTestParser().get_doctest(block, namespace, page.name, None, 0)
            assert doctest.DocTestRunner().run(session, clear_globs=False).failed == 0
            namespace = session.globs
        else:
            exec(compile(block, str(page), "exec"), namespace)


@each([ROOT / "README.md", ROOT / "docs/cli.md"])
def test_commands_on_the_readers_files_succeed(page, readers_files):
    assert sum(map(run_commands, blocks(page, "sh")))


@each(PAGES)
def test_links_lead_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            slugs = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in slugs, link
