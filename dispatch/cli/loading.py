"""Loads what the command line names: a model, a registry, patterns or inputs. Each runs code."""

import argparse
import zipfile
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram

from dispatch.builtin.registry import Registry
from dispatch.cli import references
from dispatch.cli.references import users_code
from dispatch.legalising.pattern import Pattern
from dispatch.options import Options

_EXPORT_OPTIONS = (
    "kwargs",
    "dynamic_shapes",
    "dynamic_axes",
    "input_names",
    "output_names",
    "verify_inputs",
)


class LoadedModel(NamedTuple):
    """A model, its positional arguments, and keywords for `export`."""

    model: Any
    args: Any
    options: dict[str, Any]


def _value(reference: str) -> Any:
    """Return what a reference names or, if that is a function, what it returns."""
    found = references.resolve(reference)
    with users_code(reference):
        return found() if callable(found) and not isinstance(found, Pattern) else found


def registry(reference: str | None) -> Registry | None:
    """Load a registry."""
    if reference is None:
        return None
    found = _value(reference)
    if not isinstance(found, Registry):
        raise ValueError(f"{reference} is a {type(found).__name__}, not a dispatch.Registry")
    return found


def patterns(given: list[str]) -> list[Pattern]:
    """Load patterns. Each reference gives one, or a list."""
    loaded = []
    for reference in given:
        found = _value(reference)
        for item in found if isinstance(found, list | tuple) else [found]:
            if not isinstance(item, Pattern):
                raise ValueError(f"{reference} has a {type(item).__name__}, not a dispatch.Pattern")
            loaded.append(item)
    return loaded


def verify_inputs(reference: str) -> list[Any]:
    """Load a list of further arguments for the model."""
    found = _value(reference)
    if not isinstance(found, list | tuple):
        raise ValueError(f"{reference} is a {type(found).__name__}, not a list of arguments")
    return list(found)


def options(arguments: argparse.Namespace) -> Options:
    """Read the options that most commands share."""
    return Options(
        arguments.target,
        registry(arguments.registry),
        arguments.opset,
        arguments.repair,
        patterns=patterns(arguments.patterns),
        assume_finite=arguments.assume_finite,
        contrib=arguments.contrib,
    )


def model(reference: str) -> LoadedModel:
    """Load a .pt2 file, or call the function that builds a model."""
    if reference.lower().endswith(".pt2"):
        with open(reference, "rb") as file:
            if not zipfile.is_zipfile(file):
                raise ValueError(f"{reference} was not written by torch.export.save")
        with users_code(f"loading {reference}"):
            return LoadedModel(torch.export.load(reference), (), {})
    if not references.is_reference(reference):
        raise ValueError(
            f"{reference} is neither a .pt2 file nor of the form {references.FORMS}; "
            "`check` also takes an .onnx file"
        )
    function = references.resolve(reference)
    if isinstance(function, torch.nn.Module):
        raise ValueError(f"{reference} is a model: name a function that returns (model, args)")
    with users_code(reference):
        made = function()
    match made:
        case ExportedProgram() | torch.onnx.ExportableModule():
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
