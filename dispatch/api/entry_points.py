"""`export` and `check`."""

import contextlib
import dataclasses
import inspect
import os
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from dispatch import files, pipeline, progress
from dispatch.api import legacy_keywords
from dispatch.api.artifacts import Artifacts
from dispatch.api.program import Program
from dispatch.capture import example_arguments
from dispatch.capture.source import Source
from dispatch.capture.tracing import Model
from dispatch.diagnostics.report import DispatchError, Report
from dispatch.diagnostics.rules import checked
from dispatch.onnx_files import finished_files, saving
from dispatch.onnx_files.saving import Destination
from dispatch.options import Flag, Options
from dispatch.passes import interface
from dispatch.sizes import axes

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _takes_options(function: _Function) -> _Function:
    """Show the fields of `Options` in the place of `**keywords`, to `help` and to editors."""
    signature = inspect.signature(function)
    *own, _ = signature.parameters.values()
    fields = inspect.signature(Options).parameters.values()
    options = [field.replace(kind=field.KEYWORD_ONLY) for field in fields]
    function.__signature__ = signature.replace(parameters=[*own, *options])  # type: ignore[attr-defined]
    return function


@_takes_options
@checked
def export(
    model: Model,
    args: Any = (),
    f: Destination | None = None,
    *,
    external_data: Flag = None,
    verbose: Flag = None,
    report: Flag = False,
    profile: Flag = False,
    dump_exported_program: Flag = False,
    artifacts_dir: files.PathLike = ".",
    autograd_inlining: Flag = True,
    **keywords: Any,
) -> Program:
    """Export a module, a function or an ExportedProgram to a model that its target runs.

    Arguments that are not listed here mean what they mean in `torch.onnx.export`.

    Args:
        f: The path or binary file to write. A failure leaves an existing path as it was.
        external_data: Keep the weights in a second file. Above 2 GB they always are.
        verbose: With True, print the report. With False, show no progress on a terminal.
        **keywords: The fields of `Options`.

    Raises:
        DispatchError: With every problem that was found.
    """
    source, options = _request(model, args, Options(**keywords))
    artifacts = Artifacts(artifacts_dir)
    if isinstance(f, str | os.PathLike):
        target = options.target
        files.check_destination(f, [target] if isinstance(target, str | os.PathLike) else [])

    def tell(found: Report) -> None:
        if verbose:
            print(found)
        if report:
            artifacts.write_report(found)

    try:
        if dump_exported_program:
            with pipeline.exclusively():
                artifacts.write_program(source.captured())
        is_apart = bool(external_data) and saving.can_have_weights_beside(f)
        profiling = artifacts.profiling() if profile else contextlib.nullcontext()
        with profiling, progress.shown(verbose is None or bool(verbose)):
            program = Program(pipeline.run(source, options, f, is_apart), options)
    except DispatchError as error:
        tell(error.report)
        raise
    tell(program.report)
    return program


@_takes_options
@checked
def check(model: Model | files.PathLike, args: Any = (), **keywords: Any) -> Report:
    """Report every problem that `export` would meet, without raising for one or writing a file.

    Given the path of a finished ONNX file instead, from any exporter, it reports each node that
    the target cannot run. It then raises an OSError or a ValueError if the file cannot be read.

    Args:
        **keywords: The fields of `Options`.
    """
    options = Options(**keywords)
    if isinstance(model, str | os.PathLike):
        _refuse_keywords_of_export(args, options)
        found = finished_files.judge_file(model, options.target)
        return pipeline.concluded(found.diagnostics, options)
    try:
        with progress.shown():
            return pipeline.run(*_request(model, args, options)).report
    except DispatchError as error:
        return error.report


def _request(model: Model, args: Any, options: Options) -> tuple[Source, Options]:
    """Check a call's arguments, and put the examples in the form that capture takes."""
    legacy_keywords.check(model, options)
    has_examples = options.kwargs or not isinstance(args, tuple | list) or args
    if isinstance(model, torch.onnx.ExportableModule) and not has_examples:
        args, kwargs = model.example_arguments()
        names = ("input_names", "output_names", "dynamic_shapes")
        own = {name: getattr(model, name)() for name in names if getattr(options, name) is None}
        options = dataclasses.replace(options, kwargs=kwargs, **own)
    interface.check_names(options.input_names or (), options.output_names or ())
    return axes.counted_from_the_front(example_arguments.read(model, args, options)), options


def _refuse_keywords_of_export(args: Any, options: Options) -> None:
    """Ignoring one would let the caller believe, say, that the file was compared with eager."""
    defaults = {"args": ()} | {field.name: field.default for field in dataclasses.fields(Options)}
    for name, default in defaults.items():
        given = args if name == "args" else getattr(options, name)
        is_default = given is default or (isinstance(given, tuple | list) and not given)
        is_default |= isinstance(given, str) and given == default
        is_default |= given is False and name in ("verify", "guard_sizes", "expose_state")
        if not is_default and name not in ("target", "warnings_as_errors"):
            raise ValueError(f"a finished file is judged as it is, so `{name}` does not apply")
