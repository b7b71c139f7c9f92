"""`aten-dispatch check` and `aten-dispatch export`."""

import argparse
import contextlib
import os
import sys
from typing import Any

import torch
from torch.export import ExportedProgram

from dispatch import dtypes, files, progress
from dispatch._torch.internals import pytree
from dispatch.api.entry_points import check, export
from dispatch.cli import loading, output
from dispatch.cli.loading import LoadedModel
from dispatch.cli.main import CLEAN, FINDINGS
from dispatch.cli.output import Output
from dispatch.diagnostics.record import Diagnostic
from dispatch.diagnostics.report import DispatchError, Report

_SWITCHES = ("warnings_as_errors", "assume_finite", "contrib")
# These take the place of what the model's function returns, but only if they are given.
_IF_GIVEN = """input_names output_names guard_sizes expose_state optimize verify tolerance
    precision""".split()


def run(arguments: argparse.Namespace) -> int:
    """Check or export, and write the report."""
    is_export = arguments.command == "export"
    destination = Output(arguments, arguments.report if is_export else arguments.output)
    with contextlib.redirect_stdout(sys.stderr), progress.shown(not arguments.quiet):
        report = (_export if is_export else _check)(arguments)
    destination.report(report)
    if destination.path is not None:
        destination.tell(f"{report.summary()}; see {destination.path}")
    if is_export and report.ok:
        destination.tell(f"wrote {arguments.output}")
    return CLEAN if report.ok else FINDINGS


def _keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the keywords that the flags stand for."""
    keywords = {name: getattr(arguments, name) for name in ("target", "repair", *_SWITCHES)} | {
        "registry": loading.registry(arguments.registry),
        "patterns": loading.patterns(arguments.patterns),
        "opset_version": arguments.opset,
    }
    for name in _IF_GIVEN:
        if (given := getattr(arguments, name)) is not None:
            keywords[name] = given
    if arguments.dynamic_axes:
        axes: dict[str, dict[int, Any]] = {}
        for name, axis, label in arguments.dynamic_axes:
            axes.setdefault(name, {})[axis] = label or torch.export.Dim.DYNAMIC
        keywords |= {"dynamic_axes": axes, "dynamic_shapes": None}
    if arguments.verify_inputs:
        keywords["verify_inputs"] = loading.verify_inputs(arguments.verify_inputs)
    return keywords


def _export(arguments: argparse.Namespace) -> Report:
    if _is_finished(arguments.model):
        raise ValueError(f"{arguments.model} is exported already; `aten-dispatch check` judges it")
    inputs = output.inputs_of(arguments)
    written = files.check_destination(arguments.output, inputs)
    if arguments.report and files.check_destination(arguments.report) == written:
        raise ValueError("--report and --output name the same file")
    keywords = _keywords(arguments)
    keywords["external_data"] = arguments.external_data
    model, args, options = loading.model(arguments.model)
    try:
        return export(model, args, arguments.output, **options | keywords).report
    except DispatchError as error:
        return error.report


def _check(arguments: argparse.Namespace) -> Report:
    names = arguments.dtype.split(",") if arguments.dtype else []
    chosen: list[torch.dtype | None] = [*dict.fromkeys(map(_float_named, names))]
    keywords = _keywords(arguments)
    if _is_finished(arguments.model):
        if chosen:
            raise ValueError("--dtype converts a PyTorch model, and not a finished file")
        return check(arguments.model, **keywords)
    found: list[Diagnostic] = []
    for dtype in chosen or [None]:
        # Each dtype gets a new model: converting one twice would round its weights twice.
        loaded = loading.model(arguments.model)
        loaded.options.update(keywords)
        model, args, options = loaded if dtype is None else _converted(loaded, dtype)
        found += check(model, args, **options).diagnostics
    return Report(found)


def _is_finished(model: str) -> bool:
    return os.path.splitext(model)[1].lower() == ".onnx"


def _float_named(name: str) -> torch.dtype:
    dtype = dtypes.named(name)
    if dtype not in dtypes.FLOATS:
        raise ValueError(f"--dtype converts weights to a float type, which {name} is not")
    return dtype


def _converted(loaded: LoadedModel, dtype: torch.dtype) -> LoadedModel:
    """Convert the weights, and the floats among the examples."""
    model, args, options = loaded
    if isinstance(model, ExportedProgram):
        (args, kwargs), model = model.example_inputs or ((), {}), model.module()
        options = options | {"kwargs": kwargs}
    elif isinstance(model, torch.onnx.ExportableModule) and not args and not options.get("kwargs"):
        args, kwargs = model.example_arguments()
        options = {"dynamic_shapes": model.dynamic_shapes()} | options | {"kwargs": kwargs}

    def convert(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(dtype) if tensor.is_floating_point() else tensor

    examples = {name: options[name] for name in ("kwargs", "verify_inputs") if name in options}
    args, examples = pytree.tree_map_only(torch.Tensor, convert, (args, examples))
    model = model.to(dtype) if isinstance(model, torch.nn.Module) else model
    return LoadedModel(model, args, options | examples)
