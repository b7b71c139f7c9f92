"""`aten-dispatch check` and `aten-dispatch export`."""

import argparse
import contextlib
import sys
from typing import Any

import torch
from torch.export import ExportedProgram

from dispatch import dtypes, files
from dispatch.cli import loading, output
from dispatch.cli.main import CLEAN, FINDINGS
from dispatch.diagnostics.record import Diagnostic
from dispatch.diagnostics.report import DispatchError, Report
from dispatch.exporting.entry_points import check, export
from dispatch.exporting.pipeline import Source
from dispatch.torch_internals import pytree


def run(arguments: argparse.Namespace) -> int:
    """Check or export, and write the report."""
    is_export = arguments.command == "export"
    destination = output.Output(arguments, arguments.report if is_export else arguments.output)
    if is_export and arguments.report:
        if files.check_destination(arguments.report) == files.check_destination(arguments.output):
            raise ValueError("--report and --output name the same file")
    shared = {
        "target": arguments.target,
        "registry": loading.registry(arguments.registry),
        "opset_version": arguments.opset,
        "repair": arguments.repair,
        "verify": arguments.verify,
        "warnings_as_errors": arguments.warnings_as_errors,
    }
    with contextlib.redirect_stdout(sys.stderr):
        report = (_export if is_export else _check)(arguments, shared)
    destination.report(report)
    if destination.path is not None:
        print(f"{report.summary()}; see {destination.path}", file=sys.stderr)
    if is_export and report.ok:
        print(f"wrote {arguments.output}", file=sys.stderr)
    return CLEAN if report.ok else FINDINGS


def _export(arguments: argparse.Namespace, shared: dict[str, Any]) -> Report:
    model, args, options = loading.model(arguments.model)
    try:
        for _ in output.tracked([model], "Exporting"):
            report = export(model, args, arguments.output, **options, **shared).report
    except DispatchError as error:
        return error.report
    return report


def _check(arguments: argparse.Namespace, shared: dict[str, Any]) -> Report:
    names = arguments.dtype.split(",") if arguments.dtype else []
    chosen: list[torch.dtype | None] = [*dict.fromkeys(map(_float_named, names))]
    found: list[Diagnostic] = []
    for dtype in output.tracked(chosen or [None], "Checking"):
        # Each dtype gets a new model: converting one twice would round its weights twice.
        model, args, options = loading.model(arguments.model)
        source = Source.of(model, args, options.get("kwargs"), options.get("dynamic_shapes"))
        if dtype is not None:
            _convert(source, dtype)
        found += check(
            source.model,
            source.args,
            kwargs=source.kwargs,
            dynamic_shapes=source.dynamic_shapes,
            **shared,
        ).diagnostics
    return Report(found)


def _float_named(name: str) -> torch.dtype:
    dtype = dtypes.named(name)
    if dtype not in dtypes.FLOATS:
        raise ValueError(f"--dtype converts weights to a float type, which {name} is not")
    return dtype


def _convert(source: Source, dtype: torch.dtype) -> None:
    module = source.model.module() if isinstance(source.model, ExportedProgram) else source.model
    source.model = module.to(dtype)
    source.args, source.kwargs = pytree.tree_map_only(
        torch.Tensor,
        lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor,
        (source.args, source.kwargs),
    )
