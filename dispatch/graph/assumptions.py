"""What the user has promised about the model's inputs, for overloads and quirks to read."""

import contextlib
import contextvars
from collections.abc import Iterator

_FINITE = contextvars.ContextVar("assume_finite", default=False)


def is_finite() -> bool:
    """Say whether no NaN or infinity arrives, so that a guard against only those can go."""
    return _FINITE.get()


@contextlib.contextmanager
def finite(is_assumed: bool) -> Iterator[None]:
    """Set what `is_finite` answers."""
    token = _FINITE.set(is_assumed)
    try:
        yield
    finally:
        _FINITE.reset(token)
