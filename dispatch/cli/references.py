"""Finds the object that `file.py:name` or `package.module:name` stands for, by running its code."""

import ast
import contextlib
import functools
import importlib
import importlib.machinery
import importlib.util
import os
import pathlib
import re
import sys
import traceback
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from dispatch.diagnostics.record import describe_exception
from dispatch.diagnostics.report import DispatchError
from dispatch.matching import locations

FORMS = "file.py:name or package.module:name"
_REFERENCE = re.compile(r"(?:(?P<file>.+\.py)|(?P<module>\w+(?:\.\w+)*)):(?P<name>\w+(?:\.\w+)*)")


@contextlib.contextmanager
def users_code(subject: str) -> Iterator[None]:
    """Turn the user's exception into a one-line message, and keep their prints off stdout."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except DispatchError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [item for item in frames if locations.is_users_file(item.filename)]
        place = f" at {theirs[-1].filename}:{theirs[-1].lineno}" if len(theirs) > 1 else ""
        raise ValueError(f"{subject} raised {describe_exception(error)}{place}") from error


def is_reference(text: str) -> bool:
    """Say whether text has one of the two forms."""
    return _REFERENCE.fullmatch(text) is not None


def file_of(text: str) -> str:
    """Return the file that a reference names. Any other text is taken for a path."""
    parts = _REFERENCE.fullmatch(text)
    return parts["file"] if parts and parts["file"] else text


def resolve(reference: str) -> Any:
    """Return the object. Its name may have dots, as in `Model.example`."""
    parts = _REFERENCE.fullmatch(reference)
    if parts is None:
        raise ValueError(f"{reference} is not of the form {FORMS}")
    if parts["file"]:
        if not os.path.isfile(parts["file"]):
            raise ValueError(f"{parts['file']} does not exist")
        module = _run_file(pathlib.Path(parts["file"]).resolve())
    else:
        module = _import(parts["module"])
    try:
        return functools.reduce(getattr, parts["name"].split("."), module)
    except AttributeError:
        raise ValueError(f"{parts['file'] or parts['module']} defines no {parts['name']}") from None


def _import(name: str) -> ModuleType:
    """As with `python -m`, the current folder is searched first."""
    _search_first(pathlib.Path.cwd())
    with users_code(name):
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
    raise ValueError(f"no module {name} is installed or in the current folder")


@functools.cache
def _run_file(path: pathlib.Path) -> ModuleType:
    """Run a file once, though it may hold both the model and the registry."""
    packages = 0
    while packages + 1 < len(path.parents) and (path.parents[packages] / "__init__.py").is_file():
        packages += 1
    # The file may import its own package by name, or the files beside it as a script can.
    _search_first(path.parents[packages])
    _search_first(path.parent)
    with users_code(path.name):
        levels = _relative_levels(path)
        if not levels:
            name = _unused_name(path.stem)
            return _execute(importlib.util.spec_from_file_location(name, path))
        top = path.parents[min(max(levels, packages), len(path.parents)) - 1]
        inner = path.with_suffix("").relative_to(top).parts
        dotted = ".".join([_package_at(top), *inner]).removesuffix(".__init__")
        return importlib.import_module(dotted)


def _relative_levels(path: pathlib.Path) -> int:
    """Return the deepest level of the file's relative imports: 2 for `from .. import x`."""
    nodes = ast.walk(ast.parse(path.read_bytes(), path))
    return max((node.level for node in nodes if isinstance(node, ast.ImportFrom)), default=0)


def _package_at(folder: pathlib.Path) -> str:
    """Import any folder as a package, even without `__init__.py`, and return the name used."""
    if str(folder) in getattr(sys.modules.get(folder.name), "__path__", ()):
        return folder.name
    name, start = _unused_name(folder.name), folder / "__init__.py"
    if start.is_file():
        _execute(importlib.util.spec_from_file_location(name, start))
    else:
        specification = importlib.machinery.ModuleSpec(name, None, is_package=True)
        specification.submodule_search_locations = [str(folder)]
        _execute(specification)
    return name


def _execute(specification: importlib.machinery.ModuleSpec | None) -> ModuleType:
    assert specification is not None
    module = sys.modules[specification.name] = importlib.util.module_from_spec(specification)
    assert specification.loader is not None
    specification.loader.exec_module(module)
    return module


def _unused_name(wanted: str) -> str:
    name = wanted.replace(".", "_")
    return name if name not in sys.modules else f"{name}_{len(sys.modules)}"


def _search_first(folder: pathlib.Path) -> None:
    if sys.path[:1] != [str(folder)]:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
