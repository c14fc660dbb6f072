"""The `gnnreduce` command. Each sub-command has a file, which is imported when it runs."""

import errno
import sys
from collections.abc import Sequence
from importlib import import_module

from gnnreduce.cli._options import is_first
from gnnreduce.cli._parser import build_parser
from gnnreduce.cli._streams import INTERRUPTED, configure_stdout, drop_stdout, fail, held_notes

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command line and returns its exit status."""
    argv = sys.argv[1:] if argv is None else list(argv)
    args = build_parser().parse_args(argv)
    if args.command not in ("train", "run") and not is_first():
        return 0
    if args.command == "run":
        return import_module(f"{__name__}._run").run(args, argv)
    # A class name that the terminal cannot show must not cost the report.
    configure_stdout(errors="backslashreplace")
    try:
        with held_notes() as notes:
            status = import_module(f"{__name__}._{args.command}").run(args, notes)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        drop_stdout()
        return 141
    except OSError as error:
        try:
            sys.stdout.flush()
        except OSError:
            drop_stdout()
        # Every writer but `print` names its file.
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        name = error.filename or "stdout" * is_full
        return fail(f"{name}: {error.strerror}" if name else error)
    except ValueError as error:
        return fail(error)
    except (MemoryError, RuntimeError) as error:
        # torch reports a failed allocation as a RuntimeError.
        if isinstance(error, RuntimeError) and "memory" not in str(error):
            raise
        return fail("out of memory; try a smaller --hidden, --layers or --batch-size")
    except KeyboardInterrupt:
        return fail("interrupted", INTERRUPTED)
