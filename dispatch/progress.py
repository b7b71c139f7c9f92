"""Shows on a terminal what a long export is doing."""

import contextlib
import contextvars
import sys
import threading
from collections.abc import Iterator
from typing import Any

# Shorter work shows nothing.
_QUIET_SECONDS = 1.0
_STATUS = contextvars.ContextVar[Any]("status", default=None)


@contextlib.contextmanager
def shown(is_wanted: bool = True) -> Iterator[None]:
    """Show each `step` within the block on one line of stderr. The outermost block decides."""
    if _STATUS.get() is not None or not (is_wanted and sys.stderr and sys.stderr.isatty()):
        token = _STATUS.set(_STATUS.get() or False)
        try:
            yield
        finally:
            _STATUS.reset(token)
        return
    from rich import console, live, spinner

    status, terminal = spinner.Spinner("dots"), console.Console(file=sys.stderr, markup=False)
    line = live.Live(
        status, console=terminal, transient=True, redirect_stdout=False, redirect_stderr=False
    )
    timer, token = threading.Timer(_QUIET_SECONDS, line.start), _STATUS.set(status)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        line.stop()
        _STATUS.reset(token)


def step(text: str) -> None:
    """Say what is being done now."""
    if status := _STATUS.get():
        from rich.text import Text

        status.update(text=Text(text))
