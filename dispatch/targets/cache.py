"""Keeps what runtimes answered on disk. A cache that is missing, damaged or read-only is empty."""

import contextlib
import functools
import hashlib
import io
import json
import os
import pathlib
import platform
import sys
import types
from collections.abc import Iterator
from typing import Any

import cloudpickle

FOLDER_VARIABLE = "ATEN_DISPATCH_CACHE"


def folder() -> pathlib.Path:
    """Return the cache's folder, which need not exist."""
    if chosen := os.environ.get(FOLDER_VARIABLE):
        return pathlib.Path(os.path.expanduser(chosen))
    usual = {"darwin": "~/Library/Caches", "win32": "~/AppData/Local"}.get(sys.platform, "~/.cache")
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(usual)
    return pathlib.Path(base, "aten-dispatch")


def digest(*parts: object) -> str:
    """Return a short name for these values, which have a stable `repr`."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def read(name: str) -> Iterator[Any]:
    """Yield the records under a name, oldest first, leaving out any that is damaged."""
    try:
        lines = (folder() / f"{name}.log").read_text("ascii", errors="replace").splitlines()
    except OSError:
        return
    for line in lines:
        checksum, _, text = line.partition(" ")
        if checksum == digest(text):
            yield json.loads(text)


def append(name: str, record: object) -> None:
    """Add a record. It is one write to the file's end, so that processes can share the file."""
    text = json.dumps(record)
    with contextlib.suppress(OSError):
        folder().mkdir(parents=True, exist_ok=True)
        with open(folder() / f"{name}.log", "ab", buffering=0) as file:
            # The line break comes first, to close a line that a killed process left open.
            file.write(f"\n{digest(text)} {text}".encode())


def fingerprint(function: object) -> str | None:
    """Name a function's code and data, and all that is installed; None if it cannot be pickled.

    Nothing is imported or run. Two runtimes differ in their function or in what it can import, so
    they never share a fingerprint, at the price of asking again after any installation.
    """
    pickler = _StablePickler(stream := io.BytesIO())
    try:
        pickler.dump(function)
    except Exception:
        return None
    sources = sorted(map(_file_digest, pickler.sources))
    return digest(hashlib.sha256(stream.getvalue()).hexdigest(), sources, _surroundings())


class _StablePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Writes the same bytes in every process, and notes the files of what it only names."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.sources: set[str] = set()

    def persistent_id(self, item: object) -> str | None:
        if isinstance(item, types.ModuleType):
            self._note_source(item.__name__)
        elif isinstance(item, types.FunctionType | type) and not _is_copied(item):
            self._note_source(item.__module__)
        # The order within a set of strings changes from one process to the next.
        if isinstance(item, set | frozenset) and all(isinstance(entry, str) for entry in item):
            return ascii(sorted(item))
        return None

    def reducer_override(self, item: Any) -> Any:
        # cloudpickle gives a random identity to each class that it copies.
        if isinstance(item, type) and _is_copied(item):
            members = {key: value for key, value in vars(item).items() if key != "_abc_impl"}
            return tuple, ([item.__qualname__, item.__bases__],), members
        return super().reducer_override(item)

    def _note_source(self, module: str) -> None:
        if file := getattr(sys.modules.get(module), "__file__", None):
            self.sources.add(file)


def _is_copied(item: Any) -> bool:
    """Say whether a function or class is pickled by its contents, and not by its name."""
    return bool(item.__module__ == "__main__" or "<" in item.__qualname__)


def _file_digest(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return path


def _surroundings() -> object:
    """The processor, the interpreter, each installed distribution, and our code that asks."""
    installed = []
    for entry in sys.path:
        with contextlib.suppress(OSError):
            found = sorted(pathlib.Path(entry).glob("*.dist-info/RECORD"))
            installed += [(record.parent.name, record.stat().st_size) for record in found]
    return _processor(), sys.version, installed, _own_code()


@functools.cache
def _processor() -> str:
    """Runtimes choose their kernels by the processor's instruction sets."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as file:
        return next((line for line in file if line.startswith(("flags", "Features"))), "")
    return f"{sys.platform} {platform.machine()} {platform.processor()}"


@functools.cache
def _own_code() -> list[str]:
    files = sorted(pathlib.Path(__file__).parent.glob("probing/*.py"))
    return [_file_digest(os.fspath(file)) for file in files]
