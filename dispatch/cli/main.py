"""Runs one command, and turns its outcome into an exit status."""

import contextlib
import importlib
import logging
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence

from dispatch.cli import parser, streams

CLEAN, FINDINGS, BAD_INPUT, INTERRUPTED, TERMINATED = 0, 1, 2, 130, 143


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    arguments = parser.build().parse_args(argv)
    name = "models" if arguments.command in ("check", "export") else arguments.command
    name = name.replace("-", "_")
    # The report is this program's output. Our log would repeat it, and torch's adds tracebacks.
    logging.disable(logging.ERROR)
    try:
        from dispatch.diagnostics.record import printable
        from dispatch.diagnostics.report import DispatchError

        ignored = Warning if arguments.quiet else FutureWarning
        try:
            with warnings.catch_warnings(action="ignore", category=ignored), _catch_sigterm():
                return int(importlib.import_module(f"dispatch.cli.{name}").run(arguments))
        except DispatchError as error:
            streams.write(sys.stderr, str(error))
        except (ValueError, TypeError, OSError, ImportError) as error:
            streams.write(sys.stderr, f"aten-dispatch: error: {printable(str(error))}")
        return BAD_INPUT
    except _Terminated:
        return TERMINATED
    except KeyboardInterrupt:
        return INTERRUPTED
    finally:
        logging.disable(logging.NOTSET)


class _Terminated(KeyboardInterrupt):
    pass


@contextlib.contextmanager
def _catch_sigterm() -> Iterator[None]:
    """Treat SIGTERM, which cancels a CI job, like Ctrl-C: scratch files are then removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def stop(*_: object) -> None:
        raise _Terminated

    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before or signal.SIG_DFL)
