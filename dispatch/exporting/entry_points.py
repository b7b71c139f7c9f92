"""`export` and `check`."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch
from torch.export import ExportedProgram

from dispatch import files, torch_internals
from dispatch.builtin.registry import Registry
from dispatch.diagnostics import report
from dispatch.diagnostics.record import Diagnostic, as_errors
from dispatch.diagnostics.report import DispatchError, Report
from dispatch.diagnostics.rules import Rule, checked
from dispatch.exporting import finishing, interface, pipeline, verification
from dispatch.exporting.capture import Model
from dispatch.exporting.options import Options, Repair, TranslationTable
from dispatch.exporting.pipeline import Source
from dispatch.patterns.pattern import Pattern
from dispatch.targets import runtime
from dispatch.targets.selection import TargetLike

Verify = bool | Literal["nodes"]


class Program(torch.onnx.ONNXProgram):
    """An ONNXProgram with the `report` of its export."""

    report: Report


@checked
def export(
    model: Model,
    args: Any = (),
    f: files.PathLike | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    target: TargetLike = "onnx",
    registry: Registry | None = None,
    repair: Repair = "safe",
    verify: Verify = False,
    warnings_as_errors: bool = False,
    rules: Sequence[Rule] = (),
    patterns: Sequence[Pattern] = (),
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset_version: int | None = None,
    dynamic_shapes: Any = None,
    dynamic_axes: Mapping[str, Any] | None = None,
    custom_translation_table: TranslationTable | None = None,
    optimize: bool = True,
    external_data: bool = True,
    export_params: bool = True,
    keep_initializers_as_inputs: bool = False,
    dynamo: Literal[True] = True,
    verbose: bool | None = None,
) -> Program:
    """Export a module, a function or an ExportedProgram to a model that its target runs.

    Arguments that are not listed here mean what they mean in `torch.onnx.export`.

    Args:
        f: The file to write. A failure leaves an existing one as it was.
        target: "onnx", "onnxruntime", "onnxruntime:PROVIDER", a target file or a `Target`.
        registry: The overloads; by default `Registry.from_torchlib()`.
        repair: "safe" allows casts that keep the answer, "lossy" any, and "off" none.
        verify: Compare with eager in ONNX Runtime; with "nodes", each node as well.
        warnings_as_errors: Refuse the model if there is a warning.
        rules: Rules of your own, whose finders see each node.
        opset_version: By default the registry's.
        custom_translation_table: A function, or a list of overloads, for each operator.
        verbose: Print the report.

    Raises:
        DispatchError: With every problem that was found.
    """
    interface.check_names(input_names or (), output_names or (), dynamic_axes or {})
    if f is not None:
        files.check_destination(f)
    if verify:
        runtime.require()
    options = Options.of(
        target, registry, opset_version, repair, custom_translation_table, patterns=patterns
    )
    source = Source.of(model, args, kwargs, dynamic_shapes)
    if dynamic_axes and dynamic_shapes is None and not isinstance(source.model, ExportedProgram):
        source.dynamic_shapes, source.args, source.kwargs = torch_internals.shapes_from_axes(
            source.model,
            source.args,
            source.kwargs,
            dynamic_axes=dynamic_axes,
            input_names=input_names,
            output_names=set(output_names or ()),
        )
    with pipeline.LOCK:
        try:
            translated, found = pipeline.translate(source, options, rules)
            if Report(found).ok:
                _require_weights(translated, export_params)
                found += finishing.finish(translated.model, options, optimize)
            if verify and Report(found).ok:
                found += verification.verify(source, translated, options, verify == "nodes")
        except DispatchError as error:
            report.log(error.diagnostics)
            raise
    program = Program(translated.model, translated.exported_program)
    program.report = _conclude(found, warnings_as_errors)
    if verbose:
        print(program.report)
    if not program.report.ok:
        raise DispatchError(program.report.diagnostics)
    interface.rename(program.model, input_names, output_names, source.dynamic_shapes)
    if f is not None:
        with files.staged(f) as scratch:
            program.save(
                scratch,
                include_initializers=export_params,
                keep_initializers_as_inputs=keep_initializers_as_inputs,
                external_data=external_data,
            )
    return program


@checked
def check(
    model: Model,
    args: Any = (),
    *,
    kwargs: Mapping[str, Any] | None = None,
    target: TargetLike = "onnx",
    registry: Registry | None = None,
    repair: Repair = "safe",
    verify: Verify = False,
    warnings_as_errors: bool = False,
    rules: Sequence[Rule] = (),
    patterns: Sequence[Pattern] = (),
    opset_version: int | None = None,
    dynamic_shapes: Any = None,
    custom_translation_table: TranslationTable | None = None,
) -> Report:
    """Report every problem that `export` would meet, without raising for one or writing a file.

    It takes the arguments of `export`. Without `verify`, the model may be on the meta device.
    """
    if verify:
        runtime.require()
    options = Options.of(
        target, registry, opset_version, repair, custom_translation_table, patterns=patterns
    )
    source = Source.of(model, args, kwargs, dynamic_shapes)
    with pipeline.LOCK:
        try:
            translated, found = pipeline.translate(source, options, rules)
        except DispatchError as error:
            return _conclude(error.diagnostics, warnings_as_errors)
        if Report(found).ok:
            found += finishing.finish(translated.model, options, optimise=True)
        if verify and Report(found).ok:
            _require_weights(translated, True)
            found += verification.verify(source, translated, options, verify == "nodes")
    return _conclude(found, warnings_as_errors)


def _conclude(found: Sequence[Diagnostic], warnings_as_errors: bool) -> Report:
    concluded = Report(as_errors(found) if warnings_as_errors else found)
    report.log(concluded.diagnostics)
    return concluded


def _is_on_meta_device(translated: torch.onnx.ONNXProgram) -> bool:
    program = translated.exported_program
    assert program is not None
    return any(tensor.is_meta for tensor in program.state_dict.values())


def _require_weights(translated: torch.onnx.ONNXProgram, needed: bool) -> None:
    if needed and _is_on_meta_device(translated):
        raise ValueError("the model is on the meta device and has no weights; it can be checked")
