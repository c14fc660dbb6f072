"""The `gnnreduce` command. Each sub-command imports what it needs when it runs."""

import argparse
import errno
import fcntl
import io
import json
import logging
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gnnreduce.cli._parser import DATA_FLAGS, TRAINING_FLAGS, build_parser

__all__ = ["main"]

_INTERRUPTED = 130
# The files of a Planetoid, TU or stored folder, and a named `.npz` graph.
_DATASET_PART = re.compile(
    r"ind\.|graph\.json$|.*(_(A|indicator|labels|attributes)\.txt|\.npz|\.bin)$"
)
# What torchrun tells each process that it starts.
_TORCHRUN_VARIABLES = {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}


class _Notes(logging.Handler):
    """Holds the library's notes back, so that an error is the only line on stderr."""

    def __init__(self) -> None:
        super().__init__()
        self.held: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.held.append(record.getMessage())

    def lines(self) -> str:
        held, self.held = self.held, []
        return "".join(f"{'note':<16}{note}\n" for note in held)


@contextmanager
def _notes() -> Iterator[_Notes]:
    logger, notes = logging.getLogger("gnnreduce"), _Notes()
    logger.addHandler(notes)
    try:
        yield notes
    finally:
        logger.removeHandler(notes)


def _configure_stdout(**options: Any) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(**options)


def _given(args: argparse.Namespace, flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name in flags if (value := getattr(args, name, None)) is not None}


def _check_outputs(args: argparse.Namespace) -> None:
    """Finds, before any work is done, an output that cannot be written or would destroy a file."""
    from gnnreduce.training._files.writing import own_descriptor

    inputs = _given(args, dict.fromkeys(("dataset", "nodes", "checkpoint")))
    places = [Path(name).expanduser() for name in inputs.values()]
    if args.root:
        places += [Path(args.root).expanduser(), Path(args.root).expanduser() / args.dataset]
    places = [place.resolve() for place in places]
    taken = dict.fromkeys(places, "an input")
    streams: dict[int, str] = {}
    for flag, name in _given(
        args, dict.fromkeys(("predictions", "save", "plot", "resume"))
    ).items():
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


def _check_options(args: argparse.Namespace) -> None:
    """Finds what mistakes it can before the data is read, which may take long."""
    _check_outputs(args)
    from gnnreduce.training._devices import find_device
    from gnnreduce.training._files.predictions import predictions_format

    find_device(args.device)
    if args.command == "train":
        from gnnreduce.training._settings import Settings, check_integer

        Settings(args.model or "gcn")
        check_integer("runs", 1 if args.runs is None else args.runs, 1)
    if args.predictions:
        predictions_format(args.predictions)
    if getattr(args, "plot", None):
        from gnnreduce.training._plot import plot_format

        plot_format(args.plot)


def _is_distributed() -> bool:
    return os.environ.keys() >= _TORCHRUN_VARIABLES


def _is_first() -> bool:
    """Whether this is the process that prints and writes."""
    return not _is_distributed() or os.environ["RANK"] == "0"


def _store(args: argparse.Namespace, notes: _Notes) -> int:
    from gnnreduce.datasets import load, store
    from gnnreduce.datasets._stored.writer import check_free

    check_free(Path(args.folder).expanduser())
    data = load(args.dataset, seed=args.seed, **_given(args, DATA_FLAGS))
    store(data, args.folder, parts=args.parts)
    print(f"{notes.lines()}stored the graph in {args.folder}", file=sys.stderr)
    return 0


def _info(args: argparse.Namespace, notes: _Notes) -> int:
    from gnnreduce.datasets import load
    from gnnreduce.datasets._stored.summary import summarize
    from gnnreduce.datasets._summary import describe

    summary = summarize(load(args.dataset, **_given(args, DATA_FLAGS)))
    print(json.dumps(summary) if args.json else f"{describe(summary)}\n{notes.lines()}".rstrip())
    return 0


def _train(args: argparse.Namespace, notes: _Notes) -> int:
    if _is_first():
        _check_options(args)
    from gnnreduce.datasets import load
    from gnnreduce.datasets._stored.summary import summarize
    from gnnreduce.datasets._summary import describe
    from gnnreduce.training import TrainingInterrupted, _report, train

    data = load(args.dataset, seed=args.seed, **_given(args, DATA_FLAGS))
    options = {**_given(args, TRAINING_FLAGS), "distributed": _is_distributed()}
    if not _is_first():
        # At any other status, torchrun would end the first process while it writes.
        with suppress(TrainingInterrupted):
            train(data, **options)
        return 0
    summary = summarize(data)
    if args.folds:
        summary["split"] = None
    if not args.json:
        print(f"{describe(summary)}\n{notes.lines()}", end="", flush=True)
    interrupted = False
    try:
        result = train(data, progress=True, **options)
    except TrainingInterrupted as stop:
        result, interrupted = stop.result, True
        notes.held.append(result.notes[-1])
    try:
        _write_outputs(args, result, interrupted, notes)
    finally:  # The scores are worth having even if a disk is full.
        if args.json:
            processes = int(os.environ["WORLD_SIZE"]) if _is_distributed() else 1
            outcome = {"processes": processes, "interrupted": interrupted, "notes": notes.held}
            print(json.dumps({**_report.values(result), **summary, **outcome}))
        else:
            print(notes.lines() + _report.describe(result))
    return _INTERRUPTED if interrupted else 0


def _write_outputs(args: argparse.Namespace, result: Any, interrupted: bool, notes: _Notes) -> None:
    """Tries every output, and then raises the first failure."""
    from gnnreduce.training import write_predictions
    from gnnreduce.training._files.writing import beside

    writers = {
        "save": result.classifier.save,
        "predictions": lambda path: write_predictions(result.predictions, path),
        "plot": result.plot,
    }
    failures = []
    for flag, name in _given(args, writers).items():
        # What a finished run wrote is worth more than what half of this one gives.
        spare = beside(name, "interrupted") if interrupted else None
        try:
            writers[flag](spare or name)
        except (OSError, ValueError) as error:
            failures.append(error)
        else:
            notes.held += [f"kept the earlier {name}, and wrote {spare}"] if spare else []
    if failures:
        raise failures[0]


def _predict(args: argparse.Namespace, notes: _Notes) -> int:
    _check_options(args)
    from gnnreduce.datasets import load
    from gnnreduce.training import Classifier, write_predictions
    from gnnreduce.training._files.predictions import to_csv

    classifier = Classifier.load(args.checkpoint)
    used = {column["name"] for column in (classifier.encoding or {}).get("columns", ())}
    if ignored := used.intersection(args.ignore or ()):
        raise ValueError(f"--ignore {min(ignored)}: the model was trained on that column")
    if args.directed not in (None, classifier.directed):
        kind = "a directed" if classifier.directed else "an undirected"
        notes.held.append(f"the model was trained on {kind} graph, and this one is not")
    options = {"directed": classifier.directed, **_given(args, DATA_FLAGS)}
    data = load(args.dataset, encoding=classifier.encoding, **options)
    predictions = classifier.predict(data, device=args.device)
    if args.predictions:
        write_predictions(predictions, args.predictions)
        print(f"wrote {len(predictions):,} predictions to {args.predictions}", file=sys.stderr)
    else:
        _configure_stdout(encoding="utf-8")
        print(to_csv(predictions), end="")
    print(notes.lines(), end="", file=sys.stderr)
    return 0


def _doctor(args: argparse.Namespace, notes: _Notes) -> int:
    from gnnreduce.cli._doctor import run_doctor

    status = run_doctor()
    print(notes.lines(), end="", file=sys.stderr)
    return status


_COMMANDS = {
    "train": _train,
    "predict": _predict,
    "info": _info,
    "store": _store,
    "doctor": _doctor,
}


def _drop_stdout() -> None:
    """Python would try to write the rest again at exit, and report that too."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: object, status: int = 1) -> int:
    print("gnnreduce: error:", " ".join(str(message).splitlines()), file=sys.stderr)
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command line and returns its exit status."""
    argv = sys.argv[1:] if argv is None else list(argv)
    args = build_parser().parse_args(argv)
    if args.command not in ("train", "run") and not _is_first():
        return 0
    if args.command == "run":
        if not os.path.exists(args.script):
            return _fail(f"{args.script}: no such file", 2)
        from gnnreduce.compat._stand_ins.runner import run_script

        # Taken from argv, because argparse would drop a `--` that is meant for the script.
        run_script(args.script, argv[argv.index(args.script, 1) + 1 :])
        return 0
    # A class name that the terminal cannot show must not cost the report.
    _configure_stdout(errors="backslashreplace")
    try:
        with _notes() as notes:
            status = _COMMANDS[args.command](args, notes)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        _drop_stdout()
        return 141
    except OSError as error:
        try:
            sys.stdout.flush()
        except OSError:
            _drop_stdout()
        # Every writer but `print` names its file.
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        name = error.filename or "stdout" * is_full
        return _fail(f"{name}: {error.strerror}" if name else error)
    except ValueError as error:
        return _fail(error)
    except (MemoryError, RuntimeError) as error:
        # torch reports a failed allocation as a RuntimeError.
        if isinstance(error, RuntimeError) and "memory" not in str(error):
            raise
        return _fail("out of memory; try a smaller --hidden, --layers or --batch-size")
    except KeyboardInterrupt:
        return _fail("interrupted", _INTERRUPTED)
