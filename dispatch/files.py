"""Reading and writing users' files, so that a failure never leaves half of one."""

import contextlib
import inspect
import json
import os
import pathlib
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

PathLike = str | os.PathLike[str]

MAX_JSON_BYTES = 64 * 2**20


def check_destination(path: PathLike, inputs: Iterable[PathLike] = ()) -> pathlib.Path:
    """Return the real path to write to, or raise before any work is spent on its contents.

    Args:
        inputs: Files that are being read, and so must not be written. Imported modules count too.
    """
    given = pathlib.Path(path)
    if is_stream(given):
        return given
    destination = pathlib.Path(os.path.realpath(given))
    if destination.is_dir():
        raise IsADirectoryError(f"cannot write {given}: it is a folder")
    if not destination.parent.is_dir():
        raise FileNotFoundError(f"cannot write {given}: its folder does not exist")
    if destination.is_symlink():
        raise OSError(f"cannot write {given}: its symbolic links form a loop")
    if destination.exists():
        modules = _imported_files() if destination.suffix == ".py" else ()
        for source in [*inputs, *modules]:
            if os.path.isfile(source) and destination.samefile(source):
                raise ValueError(f"cannot write {given}: it is an input; choose another output")
    return destination


def is_stream(path: PathLike) -> bool:
    """Say whether a path is a device or a pipe, which is written to rather than replaced."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def _imported_files() -> list[str]:
    # `getattr` would wake modules that load lazily.
    names = [inspect.getattr_static(module, "__file__", None) for module in [*sys.modules.values()]]
    return [name for name in names if isinstance(name, str)]


@contextlib.contextmanager
def scratch_beside(destination: pathlib.Path) -> Iterator[pathlib.Path]:
    """Yield a path of the same name on the same file system, from which a rename is atomic."""
    try:
        folder = tempfile.TemporaryDirectory(prefix=".dispatch-", dir=destination.parent)
    except OSError as error:
        raise type(error)(f"cannot write {destination}: {error.strerror}") from error
    with folder as name:
        yield pathlib.Path(name, destination.name)


def inherit_permissions(new: pathlib.Path, old: pathlib.Path) -> None:
    """Give a file the mode of the one that it replaces, and its owner where that is allowed."""
    if not old.is_file():
        return
    if hasattr(os, "chown"):
        with contextlib.suppress(OSError):
            os.chown(new, old.stat().st_uid, old.stat().st_gid)
    shutil.copymode(old, new)


@contextlib.contextmanager
def staged(path: PathLike) -> Iterator[pathlib.Path]:
    """Yield a scratch path that replaces `path`, or the file that it links to, only on success."""
    destination = check_destination(path)
    if is_stream(destination):
        yield destination
        return
    with scratch_beside(destination) as scratch:
        yield scratch
        inherit_permissions(scratch, destination)
        scratch.replace(destination)


@contextlib.contextmanager
def staged_folder(
    path: PathLike, may_replace: Callable[[pathlib.Path], bool]
) -> Iterator[pathlib.Path]:
    """Yield an empty folder that becomes `path` only on success.

    Args:
        may_replace: Says whether a folder that is there already holds only what may be lost.
    """
    destination = pathlib.Path(os.path.realpath(path))

    def require_room() -> None:
        if destination.exists() and not destination.is_dir():
            raise NotADirectoryError(f"cannot write the folder {path}: it is a file")
        if destination.exists() and any(destination.iterdir()) and not may_replace(destination):
            raise FileExistsError(f"cannot write {path}: it holds other files; choose a new folder")

    require_room()
    with scratch_beside(destination) as scratch:
        scratch.mkdir()
        yield scratch
        require_room()
        old = scratch.with_name(f"{scratch.name}.old")
        try:
            if destination.exists():
                shutil.copymode(destination, scratch)
                destination.rename(old)
            scratch.rename(destination)
        finally:
            if old.exists() and not destination.exists():
                old.rename(destination)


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
