"""Loads what the command line names: a model, or a registry. Both run the user's code."""

import argparse
import contextlib
import functools
import importlib.util
import pathlib
import sys
import traceback
import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram

from dispatch.builtin.registry import Registry
from dispatch.diagnostics.record import describe_exception
from dispatch.diagnostics.report import DispatchError
from dispatch.exporting.options import Options
from dispatch.matching import locations

_EXPORT_OPTIONS = ("kwargs", "dynamic_shapes", "input_names", "output_names")


class LoadedModel(NamedTuple):
    """A model, its positional arguments, and keywords for `export`."""

    model: Any
    args: Any
    options: dict[str, Any]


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


@functools.cache
def _module(path: pathlib.Path) -> Any:
    """Run a file once, though it may hold both the model and the registry."""
    name = path.stem if path.stem not in sys.modules else f"{path.stem}_{len(sys.modules)}"
    specification = importlib.util.spec_from_file_location(name, path)
    assert specification is not None and specification.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(specification)
    sys.path.insert(0, str(path.parent))
    with users_code(path.name):
        specification.loader.exec_module(module)
    return module


def _named(reference: str) -> Any:
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py") or not name:
        raise ValueError(f"{reference} is not of the form file.py:name")
    path = pathlib.Path(file).resolve()
    if not path.is_file():
        raise ValueError(f"{file} does not exist")
    module = _module(path)
    if not hasattr(module, name):
        raise ValueError(f"{file} defines no {name}")
    return getattr(module, name)


def registry(reference: str | None) -> Registry | None:
    """Load `file.py:name`, which is a registry or a function that returns one."""
    if reference is None:
        return None
    found = _named(reference)
    with users_code(reference):
        found = found() if callable(found) else found
    if not isinstance(found, Registry):
        raise ValueError(f"{reference} is a {type(found).__name__}, not a dispatch.Registry")
    return found


def options(arguments: argparse.Namespace) -> Options:
    """Read the options that most commands share."""
    return Options.of(
        arguments.target, registry(arguments.registry), arguments.opset, arguments.repair
    )


def model(reference: str) -> LoadedModel:
    """Load a .pt2 file, or call `file.py:function`."""
    if reference.lower().endswith(".pt2"):
        with open(reference, "rb") as file:
            if not zipfile.is_zipfile(file):
                raise ValueError(f"{reference} was not written by torch.export.save")
        with users_code(f"loading {reference}"):
            return LoadedModel(torch.export.load(reference), (), {})
    if ".py:" not in reference:
        raise ValueError(f"{reference} is neither a .pt2 file nor of the form file.py:function")
    function = _named(reference)
    with users_code(reference):
        made = function()
    match made:
        case ExportedProgram():
            return LoadedModel(made, (), {})
        case (found, dict(named)) if callable(found):
            return LoadedModel(found, (), {"kwargs": named})
        case (found, args) if callable(found):
            return LoadedModel(found, args, {})
        case (found, args, dict(named)) if callable(found):
            chosen = {key: named[key] for key in _EXPORT_OPTIONS if key in named}
            others = {key: value for key, value in named.items() if key not in chosen}
            return LoadedModel(found, args, chosen | {"kwargs": others | chosen.get("kwargs", {})})
    raise ValueError(f"{reference} must return (model, args), not {made!r:.60}")
