"""Tells those who watch a capture that it starts again, so that they forget the last attempt."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

_LISTENER = contextvars.ContextVar[Callable[[], None] | None]("listener", default=None)


@contextlib.contextmanager
def announced_to(listener: Callable[[], None]) -> Iterator[None]:
    """Call the listener before each attempt within the block."""
    token = _LISTENER.set(listener)
    try:
        yield
    finally:
        _LISTENER.reset(token)


def announce() -> None:
    """Say that an attempt begins."""
    if (listener := _LISTENER.get()) is not None:
        listener()
