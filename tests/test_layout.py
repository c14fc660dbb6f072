"""The rules of the layout in docs/architecture.md, and that importing the package is light."""

import ast
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import torch

import gnnreduce

ROOT = Path(gnnreduce.__file__).parent
# A part imports only from those after it.
PARTS = "__main__ cli training compat layers datasets sparse _fusion ops"
PARTS += " _neighbors _sampling _core _backends _base"
ROW_OF = {part: row for row, part in enumerate(PARTS.split())}
FILES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}
TREES = {name: ast.parse(path.read_text("utf-8")) for name, path in FILES.items()}
del TREES["gnnreduce"]  # It names every part.


def part_of(module):
    return module.split(".")[1]


def imported_by(module):
    """The full name of everything that it imports, anywhere in its text."""
    package = ".".join(FILES[module].parent.relative_to(ROOT.parent).parts)
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


# For each module, the package's modules that it imports or takes a name from.
IMPORTS = {
    module: {
        name if name in FILES else name.rpartition(".")[0]
        for name in imported_by(module)
        if name.startswith("gnnreduce.")
    }
    for module in TREES
}


def test_every_part_is_known():
    assert set(map(part_of, TREES)) == set(ROW_OF)


def test_imports_point_down():
    pairs = {(part_of(a), part_of(b)) for a, others in IMPORTS.items() for b in others}
    assert ("layers", "_core") in pairs
    assert [(a, b) for a, b in pairs if a != b and ROW_OF[a] >= ROW_OF[b]] == []


def test_no_modules_import_each_other():
    assert len(list(TopologicalSorter(IMPORTS).static_order())) == len(TREES)


def test_the_upper_parts_use_only_the_inner_interface():
    inside = "gnnreduce._core.", "gnnreduce._backends", "gnnreduce._sampling."
    for module, others in IMPORTS.items():
        if part_of(module) in ("layers", "sparse", "datasets", "training", "compat"):
            closed = inside if part_of(module) == "compat" else (*inside, "gnnreduce.ops._")
            assert [name for name in others if name.startswith(closed)] == [], module


def test_one_file_touches_the_private_names_of_torch():
    def is_private(name):
        return name.startswith("_") and not name.startswith("__")

    members = {*dir(torch.Tensor), *dir(torch.nn.Module())}
    found = set()
    for module, tree in TREES.items():
        paths = [*imported_by(module)]
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and is_private(node.attr):
                owner = ast.unparse(node.value)
                paths.append(f"{owner}.{node.attr}")
                found |= {module} if node.attr in members and owner != "self" else set()
        for head, *rest in (path.split(".") for path in paths if "(" not in path):
            if head in ("torch", "nn", "dist", "forward_ad") and any(map(is_private, rest)):
                found.add(module)
    assert found == {"gnnreduce._base.torch_private"}


def test_no_two_classes_share_a_name():
    names = Counter(
        node.name
        for tree in TREES.values()
        for node in ast.walk(tree)
        if isinstance(node, ast.ClassDef)
    )
    assert names["Plan"] == 1
    assert [name for name, count in names.items() if count > 1] == []


def test_importing_loads_nothing_heavy():
    heavy = {"torch_geometric", "networkx", "pandas", "scipy", "matplotlib", "torch._dynamo"}
    code = f"import sys, gnnreduce; print(sorted({heavy} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
