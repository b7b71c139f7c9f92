"""Describes a build of ONNX Runtime: the installed one, or a release whose table we ship.

A description has the fields of a target file. `python -m conformance.releases --tables` writes the
shipped ones.
"""

import functools
import json
import lzma
import pathlib
import re
from typing import Any

from dispatch.processes.child import CallError, Child, DeathError
from dispatch.targets import cache, limits
from dispatch.targets.onnxruntime import sessions
from dispatch.targets.quirks import Release

TABLES = pathlib.Path(__file__).with_name("tables")
_SECONDS = 120.0


def release_of(version: str) -> Release:
    """Return the first two numbers of a version."""
    return tuple(map(int, re.findall(r"\d{1,9}", version)[:2]))


def shipped_releases() -> dict[Release, pathlib.Path]:
    """Return each shipped table's file, oldest first."""
    return dict(sorted((release_of(file.name), file) for file in TABLES.glob("*.json.xz")))


def shipped(version: str) -> dict[str, Any]:
    """Describe the CPU provider of a release."""
    files = shipped_releases()
    if release_of(version) not in files:
        first, *_, last = (file.name.removesuffix(".json.xz") for file in files.values())
        raise ValueError(f"ONNX Runtime {version} is not among the releases {first} to {last}")
    return dict(json.loads(lzma.decompress(files[release_of(version)].read_bytes())))


def newest_shipped(up_to: Release | None = None) -> dict[str, Any]:
    """Describe the newest release that has a table."""
    major, minor = max(item for item in shipped_releases() if up_to is None or item <= up_to)
    return shipped(f"{major}.{minor}")


@functools.cache
def installed() -> dict[str, Any]:
    """Describe the installed build. It is asked once, and the answer is kept on disk."""
    name = f"onnxruntime-{cache.digest(cache.fingerprint(sessions.ask), sessions.stamp())}"
    found = next(cache.read(name), None)
    if found is None:
        found, may_keep = ask()
        if may_keep:
            cache.append(name, found)
    release = release_of(found["runtime_version"])
    if release < min(shipped_releases()):
        shipped(found["runtime_version"])  # Its error names the releases that we know.
    # Some builds leave these out, or crash when asked. All of them fall back on the CPU provider.
    missing = [key for key in ("kernels", "schemas") if found[key] is None]
    return dict(found) | {key: newest_shipped(release)[key] for key in missing}


def ask() -> tuple[dict[str, Any], bool]:
    """Ask the build that a child process imports. Also say whether every answer came in time."""
    child, in_time = Child(sessions.ask), True

    def loads(model: bytes) -> bool:
        try:
            return bool(child.call("load", model, seconds=_SECONDS))
        except CallError:
            return False

    try:
        found = {key: child.call(key, seconds=_SECONDS) for key in ("runtime_version", "providers")}
    except CallError as error:
        raise ImportError(f"ONNX Runtime is installed, but does not load: {error}") from error
    if (newest := limits.find(loads, "Identity(x)", 13)) is None:
        raise RuntimeError("the installed ONNX Runtime loads no model at all")
    found["max_opset"], found["max_ir_version"] = newest
    for key in ("schemas", "kernels"):
        try:
            found[key] = child.call(key, seconds=_SECONDS)
        except CallError as error:
            found[key] = None
            in_time &= not (isinstance(error, DeathError) and error.overran)
    child.close()
    return found, in_time
