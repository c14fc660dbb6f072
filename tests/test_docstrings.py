"""Every public name is in the API reference, explains its arguments and has an example that runs.

pytest also runs each example among its module's private names. Here it has only what a reader
has: `torch` and the package's public names.
"""

import doctest
import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest
import torch

PACKAGES = (
    "gnnreduce",
    "gnnreduce.layers",
    "gnnreduce.sparse",
    "gnnreduce.datasets",
    "gnnreduce.training",
    "gnnreduce.compat",
    "gnnreduce.compat.legacy",
)
# `from gnnreduce import *` leaves these out.
OUTSIDE_ALL = {"gnnreduce": ["accelerate", "fusion_report"]}
API = Path(__file__).parent.parent / "docs/api"


def public_names(package):
    module = import_module(package)
    names = [*module.__all__, *OUTSIDE_ALL.get(package, [])]
    return {name: getattr(module, name) for name in names}


def with_members(name, value):
    """A public name, and the public methods and properties that it defines if it is a class."""
    yield name, value
    for key, member in vars(value).items() if inspect.isclass(value) else ():
        is_code = inspect.isfunction(member) or isinstance(
            member, (property, classmethod, staticmethod)
        )
        if is_code and not key.startswith("_"):
            yield f"{name}.{key}", getattr(value, key)


def arguments_of(value):
    if inspect.isclass(value) and value.__init__ is not object.__init__:
        value = value.__init__
    if isinstance(value, property) or value in (torch.nn.Module.__init__, ValueError.__init__):
        return []
    names = inspect.signature(value).parameters
    return [name for name in names if name != "self" and not name.startswith("_")]


def explains(docstring, argument):
    """Whether it is listed, as under `Args:`. A docstring with no list may name it in backticks."""
    if re.search(r"^\s*(Args|Attributes):$", docstring, re.M):
        return re.search(rf"^ +(\*{{0,2}}\w+, )*\*{{0,2}}{argument}(, \w+)*:", docstring, re.M)
    return f"`{argument}`" in docstring


each_name = pytest.mark.parametrize(
    ("package", "name"),
    [
        (package, name)
        for package in PACKAGES
        for name, value in public_names(package).items()
        if not inspect.ismodule(value)
    ],
)


@each_name
def test_each_argument_is_explained(package, name):
    for title, value in with_members(name, public_names(package)[name]):
        assert value.__doc__, f"{title} has no docstring"
        missing = [each for each in arguments_of(value) if not explains(value.__doc__, each)]
        assert not missing, f"{title} does not explain {missing}"


@each_name
def test_there_is_an_example_and_all_of_them_run(package, name):
    names = public_names(package)
    for title, value in with_members(name, names[name]):
        namespace = {"__name__": "__main__", "torch": torch, **names}
        session = doctest.DocTestParser().get_doctest(
            value.__doc__ or "", namespace, title, None, 0
        )
        assert session.examples or title != name, f"{name} has no example"
        assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(session).failed == 0, title


@pytest.mark.parametrize("package", PACKAGES)
def test_the_api_reference_lists_each_name_once(package):
    text = "".join(page.read_text() for page in API.glob("*.md"))
    directive = rf"^\.\. auto(?:function|class):: {re.escape(package)}\.(\w+)(?:\(\))?$"
    listed = re.findall(directive, text, re.M)
    names = [name for name, value in public_names(package).items() if not inspect.ismodule(value)]
    assert sorted(listed) == sorted(names)
