"""Writes to stdout and stderr, which may be closed pipes."""

import os
from typing import TextIO


def write(stream: TextIO | None, text: str) -> None:
    """Write a line. A closed pipe loses it, and leaves the exit status as it would have been."""
    if stream is None:
        return
    encoding = stream.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except BrokenPipeError:
        # Python flushes the stream again at exit, which would raise the same error.
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def is_terminal(stream: TextIO | None) -> bool:
    """Say whether the stream exists and is a terminal."""
    return stream is not None and stream.isatty()
