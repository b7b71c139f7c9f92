"""The file that stands for a runtime on a machine without it. Its version says what it holds."""

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any

from dispatch import files

FORMAT = "aten-dispatch-target"
KERNELS, VERDICTS = 1, 2


@contextlib.contextmanager
def opened(path: files.PathLike, version: int) -> Iterator[Any]:
    """Yield the file's document. Any fault in it becomes a ValueError that names the file."""
    text = files.read_json_bytes(path)
    with files.json_document(text, FORMAT, version, os.fspath(path)) as document:
        yield document


def holds_verdicts(path: files.PathLike) -> bool:
    """Say whether the file is past the first version. Its reader reports whatever is wrong."""
    try:
        return bool(json.loads(files.read_json_bytes(path))["version"] > KERNELS)
    except (ValueError, TypeError, KeyError, RecursionError):
        return False
