"""Runs a script as Python would, with the stand-ins in place."""

import os
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from gnnreduce.compat._stand_ins.every import install
from gnnreduce.compat._stand_ins.modules import folder_of, is_installed


def run_script(path: str, args: Sequence[str]) -> None:
    install()
    # For the Python processes that the script starts.
    names = filter(is_installed, ("torch_scatter", "torch_sparse", "torch_cluster", "pyg_lib"))
    folders = [*map(folder_of, names), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    sys.argv = [path, *args]
    if not os.path.isfile(path) or path.endswith((".pyc", ".pyz", ".zip")):
        runpy.run_path(path, run_name="__main__")
        return
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    # runpy would take the module away before exit handlers and threads are done with it.
    main = ModuleType("__main__")
    main.__file__ = file = os.path.abspath(path)
    # What a spawned worker sends back names the script's classes under the second name.
    sys.modules["__main__"] = sys.modules["__mp_main__"] = main
    exec(compile(Path(file).read_bytes(), file, "exec", dont_inherit=True), vars(main))
