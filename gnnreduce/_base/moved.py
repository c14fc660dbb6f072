"""The names that stored pickles hold and that have since moved, and where each is now.

An unpickler imports the module that a file names. For a module in this table it gets one that has
just these names.
"""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

# Under `gnnreduce`: the module then, the module now, and the names, as `then=now` if changed.
_MOVED = (
    ("_core.cache", "_core.planning.cache", "clear_cache"),
    ("compat._accelerate_readouts", "compat._saved_hooks", "_enter=migrate _leave=migrate"),
    ("compat._readouts", "compat._saved_hooks", "_enter=migrate _leave=migrate"),
    ("compat._readouts", "compat._saved_hooks", "_WithoutHooks=MigratingForScript"),
    ("compat._torch_scatter", "compat._stand_ins.every", "install"),
    ("compat._torch_scatter", "compat._stand_ins.torch_scatter", "broadcast"),
    ("datasets._disk_names", "datasets._stored.names", "Names"),
    ("datasets._disk_write", "datasets._stored.writer", "store"),
    ("datasets._tu", "datasets._collection", "Collection"),
    ("ops._checks", "_base.errors", "BadIndexError BadTypeError BadValueError"),
    ("ops._checks", "_base.checks", "_NotFloatingError"),
    ("ops._sampling", "_sampling.incoming", "Incoming"),
    ("training._models", "training._networks", "APPNP=PageRank GAT GCN GCN2 GIN MLP PNA SAGE SGC"),
    ("training._models", "training._networks", "Readout _Norm"),
    ("training._output", "training._files.predictions", "write_predictions"),
    ("training._scale_partition", "training._distributed.partition", "Partition"),
    ("training._scale_sampled", "training._blocks.layerwise", "Layerwise Stretches"),
)


class _FormerModules(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        is_former = any(name == f"gnnreduce.{then}" for then, *_ in _MOVED)
        return ModuleSpec(name, self) if is_former else None

    def exec_module(self, module: ModuleType) -> None:
        for then, now, names in _MOVED:
            for name in names.split() if module.__name__ == f"gnnreduce.{then}" else ():
                old, _, new = name.partition("=")
                setattr(module, old, getattr(import_module(f"gnnreduce.{now}"), new or old))


sys.meta_path.append(_FormerModules())
