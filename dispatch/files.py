"""Reading and writing users' files, so that a failure never leaves half of one."""

import contextlib
import json
import os
import pathlib
import tempfile
from collections.abc import Iterator
from typing import Any

PathLike = str | os.PathLike[str]

MAX_JSON_BYTES = 64 * 2**20


def check_destination(path: PathLike) -> pathlib.Path:
    """Return the real path to write to, or raise before any work is spent on its contents."""
    destination = pathlib.Path(path).resolve()
    if destination.is_dir():
        raise IsADirectoryError(f"cannot write {os.fspath(path)}: it is a folder")
    if not destination.parent.is_dir():
        raise FileNotFoundError(f"cannot write {os.fspath(path)}: its folder does not exist")
    return destination


@contextlib.contextmanager
def staged(path: PathLike) -> Iterator[pathlib.Path]:
    """Yield a scratch path that replaces `path`, with any files beside it, only on success."""
    destination = check_destination(path)
    if destination.exists() and not destination.is_file():
        yield destination  # A device or a pipe is written to, not replaced.
        return
    with tempfile.TemporaryDirectory(prefix=".dispatch-", dir=destination.parent) as scratch:
        main = pathlib.Path(scratch, destination.name)
        yield main
        companions = sorted(file for file in main.parent.iterdir() if file != main)
        replaced = pathlib.Path(tempfile.mkdtemp(dir=scratch))
        try:
            for file in companions:
                if (old := destination.with_name(file.name)).is_file():
                    old.replace(replaced / file.name)
                file.replace(old)
            main.replace(destination)
        except BaseException:
            # A model and its weights are two files: the old model must keep the old weights.
            if main.exists():
                for file in replaced.iterdir():
                    file.replace(destination.with_name(file.name))
            raise


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text, all of it or none."""
    with staged(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")


def read_json_bytes(path: PathLike) -> bytes:
    """Return a JSON file's contents, refusing one past the size limit unread."""
    if os.path.getsize(path) > MAX_JSON_BYTES:
        raise ValueError(f"{os.fspath(path)} is over the limit of {MAX_JSON_BYTES >> 20} MB")
    return pathlib.Path(path).read_bytes()


@contextlib.contextmanager
def json_document(text: str | bytes, kind: str, version: int, origin: str) -> Iterator[Any]:
    """Yield a parsed document of one of our formats. Any fault in it becomes a ValueError."""
    try:
        document = json.loads(text)
        if not isinstance(document, dict) or document.get("format") != kind:
            raise ValueError(f'it lacks "format": "{kind}"')
        if field(document, "version", int) != version:
            raise ValueError(
                f"it has format version {document['version']}, and this release reads {version}"
            )
        yield document
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{origin} is not a valid {kind} file: {error}") from error


def field(record: Any, name: str, expected: Any, item: Any = object) -> Any:
    """Return a field of a JSON object after checking its type, and its items' if it is a list."""
    if not isinstance(record, dict):
        raise ValueError(f'expected an object with "{name}", found {record!r:.60}')
    value = record.get(name)
    items = value if isinstance(value, list) else ()
    if not isinstance(value, expected) or not all(isinstance(entry, item) for entry in items):
        raise ValueError(f'"{name}" is ' + (f"{value!r:.60}" if name in record else "missing"))
    return value
