"""Reads and checks the options before any work is done."""

import argparse
import fcntl
import os
import re
from pathlib import Path
from typing import Any

# The files of a Planetoid, TU or stored folder, and a named `.npz` graph.
_DATASET_PART = re.compile(
    r"ind\.|graph\.json$|.*(_(A|indicator|labels|attributes)\.txt|\.npz|\.bin)$"
)
_OUTPUTS = ("predictions", "embeddings", "save", "plot", "resume")
# What torchrun tells each process that it starts.
_TORCHRUN_VARIABLES = {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}


def given(args: argparse.Namespace, flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name in flags if (value := getattr(args, name, None)) is not None}


def _check_outputs(args: argparse.Namespace) -> None:
    """Finds, before any work is done, an output that cannot be written or would destroy a file."""
    from gnnreduce.training._files.writing import own_descriptor

    inputs = given(args, dict.fromkeys(("dataset", "checkpoint")))
    places = [Path(name).expanduser() for name in (*inputs.values(), *(args.nodes or ()))]
    if args.root:
        places += [Path(args.root).expanduser(), Path(args.root).expanduser() / args.dataset]
    places = [place.resolve() for place in places]
    taken = dict.fromkeys(places, "an input")
    streams: dict[int, str] = {}
    for flag, name in given(args, dict.fromkeys(_OUTPUTS)).items():
        path = Path(name).expanduser().resolve()
        if path.is_file() and _DATASET_PART.match(path.name) and set(path.parents) & set(places):
            taken[path] = "an input"
        if path in taken and not path.is_dir():
            raise ValueError(f"--{flag} {name} would overwrite {taken[path]}")
        if (descriptor := own_descriptor(name)) is not None:
            _check_stream(flag, name, descriptor)
            if streams.setdefault(descriptor, flag) != flag:
                raise ValueError(f"--{flag} {name} is the stream of --{streams[descriptor]}")
            continue
        if path.is_dir() or not path.parent.is_dir():
            cause = "is a folder" if path.is_dir() else f"there is no folder {path.parent}"
            raise ValueError(f"--{flag} {name}: {cause}")
        special = path.exists() and not path.is_file()
        if not all(os.access(p, os.W_OK) for p in (path, path.parent)[: 2 - special] if p.exists()):
            raise ValueError(f"--{flag} {name}: permission denied")
        taken[path] = f"the file of --{flag}"


def _check_stream(flag: str, name: str, descriptor: int) -> None:
    if flag == "resume":
        raise ValueError(f"--resume {name}: is a stream; name a file, which can be read again")
    try:
        is_writable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
    except (OSError, OverflowError):
        is_writable = False
    if not is_writable:
        raise ValueError(f"--{flag} {name}: is not open for writing")


def check_options(args: argparse.Namespace) -> None:
    """Finds what mistakes it can before the data is read, which may take long."""
    _check_outputs(args)
    from gnnreduce.training._devices import find_device
    from gnnreduce.training._files.predictions import predictions_format

    find_device(args.device)
    if args.command == "train":
        from gnnreduce.training._settings import check_integer, choose_settings

        choose_settings(args.model or "gcn", False, False, "classify", {})
        check_integer("runs", 1 if args.runs is None else args.runs, 1)
    for table in filter(None, (args.predictions, args.embeddings)):
        predictions_format(table)
    if getattr(args, "plot", None):
        from gnnreduce.training._plot import plot_format

        plot_format(args.plot)


def is_distributed() -> bool:
    return os.environ.keys() >= _TORCHRUN_VARIABLES


def is_first() -> bool:
    """Whether this is the process that prints and writes."""
    return not is_distributed() or os.environ["RANK"] == "0"
