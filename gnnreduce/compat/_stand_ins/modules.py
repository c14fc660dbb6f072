"""Makes the modules of a stand-in, and puts them where `import` finds them."""

import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

_MARK = "+gnnreduce"


def folder_of(name: str) -> str:
    """A process with this on its path gets the stand-in by importing it, as a spawned one must.
    Each has its own, so that none hides a real add-on beside it. The folder also has the metadata
    that `importlib.metadata` reads."""
    return os.fspath(Path(__file__).with_name("path") / name)


def is_installed(name: str) -> bool:
    return str(getattr(sys.modules.get(name), "__version__", "")).endswith(_MARK)


class Package:
    def __init__(self, name: str) -> None:
        self._name = name
        self._modules: dict[str, ModuleType] = {}

    def add(self, name: str, members: dict[str, Any], is_package: bool = False) -> ModuleType:
        spec = ModuleSpec(f"{self._name}.{name}".rstrip("."), None, is_package=is_package)
        self._modules[spec.name] = made = module_from_spec(spec)
        vars(made).update({"__file__": __file__} | members)
        return made

    def install(self, version: str, members: dict[str, Any]) -> None:
        self.add("", {**members, "__version__": version + _MARK}, True)
        sys.modules.update(self._modules)
        if (folder := folder_of(self._name)) not in sys.path:
            sys.path.insert(0, folder)
