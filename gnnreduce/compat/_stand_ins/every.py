"""Installs all the stand-ins."""

import sys
import warnings
from contextlib import suppress
from importlib import import_module

from gnnreduce.compat._stand_ins import pyg_lib, torch_cluster, torch_scatter


def install() -> None:
    """Makes imports of PyG's add-on packages give gnnreduce's implementations of them.

    The packages are `torch_scatter`, `torch_sparse`, `torch_cluster` and `pyg_lib`. The change
    holds for the rest of this process, and in the workers that it starts. A real pyg_lib that loads
    is left alone, and so is a real torch_sparse or torch_cluster that is already imported.

    Call it before PyG is imported, since PyG looks for its add-ons only then. Importing
    `gnnreduce.layers` or `gnnreduce.datasets` imports PyG too. A later call gives a
    `RuntimeWarning`.

    Raises:
        RuntimeError: If the real torch_scatter is already imported.

    Example:
        The call belongs at the top of a script, so this example starts a new interpreter.

        >>> import subprocess, sys
        >>> script = '''
        ... import gnnreduce
        ... gnnreduce.compat.install()
        ... import torch_scatter
        ... print(torch_scatter.scatter_mean is gnnreduce.scatter_mean)
        ... '''
        >>> subprocess.check_output([sys.executable, "-c", script], text=True).strip()
        'True'
    """
    torch_scatter.install()
    if not hasattr(sys.modules.get("torch_cluster"), "knn"):
        torch_cluster.install()
    if not hasattr(sys.modules.get("torch_sparse"), "SparseTensor"):
        # It defines many operators, which `import gnnreduce` should not pay for.
        import_module("gnnreduce.compat._stand_ins.torch_sparse.package").install()
    with suppress(ImportError, OSError):  # One that was built for another torch does not load.
        import_module("pyg_lib")
    if not hasattr(sys.modules.get("pyg_lib"), "sampler"):
        pyg_lib.install()
    found = sys.modules.get("torch_geometric.typing")
    if found is not None and not (found.WITH_PYG_LIB and found.WITH_TORCH_SPARSE):
        warnings.warn(
            "PyG was imported before gnnreduce.compat.install(), and looks for its add-ons only "
            "then, so its samplers, SparseTensor, knn_graph, fps and the like will raise "
            "ImportError. Call install() first, or start the script with `gnnreduce run`.",
            RuntimeWarning,
            stacklevel=2,
        )
