"""The `loclm-xp` command."""

import io
import os
import signal
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence

from .._messages import BadValue, CountedWarning, LoclmWarning, UserError, options_as_flags
from .arguments import parse


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. An error that the user can mend is one line, and a non-zero status."""
    if sys.stderr is None:  # it is closed, and print() would take standard output in its place
        sys.stderr = io.StringIO()
    arguments = parse(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a level may not fit the terminal's code
    # Being ended is handled as Ctrl-C is, so that no draft of the output is left behind.
    endings = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    endings = [ending for ending in endings if signal.getsignal(ending) == signal.SIG_DFL]
    for ending in endings:
        signal.signal(ending, signal.default_int_handler)
    try:
        return _run(arguments)
    except KeyboardInterrupt:
        return _fail("interrupted.", 130)
    finally:
        for ending in endings:
            signal.signal(ending, signal.SIG_DFL)


def _run(arguments: Namespace) -> int:
    from . import commands  # it is slow to import, and --help does not need it

    try:
        with warnings.catch_warnings(record=True) as caught, options_as_flags():
            warnings.simplefilter("always", LoclmWarning)
            commands.run(arguments)
        if sys.stdout:
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes standard output at exit
        return 141
    except BadValue as error:
        place = f"Column {error.column!r} of {error.source}, row {error.row + 1},"
        return _fail(f"{place} {error.problem}")
    except (UserError, OSError) as error:
        return _fail(str(error))
    except Exception as error:
        if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":  # torch's
            return _fail("out of memory. Use fewer training rows or columns.")
        raise  # a bug of ours
    for message in CountedWarning.totals(record.message for record in caught):
        _say("warning", message)
    return 0


def _fail(message: str, status: int = 1) -> int:
    _say("error", message)
    return status


def _say(kind: str, message: str) -> None:
    print(f"loclm-xp: {kind}: {' '.join(message.splitlines())}", file=sys.stderr)
