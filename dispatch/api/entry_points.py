"""`export` and `check`."""

import contextlib
import inspect
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, SupportsIndex

from torch.onnx import OperatorExportTypes, TrainingMode

from dispatch import files, pipeline
from dispatch.api.artifacts import Artifacts
from dispatch.api.legacy_keywords import Flag
from dispatch.api.program import Destination, Program
from dispatch.api.request import Request, Verify
from dispatch.builtin.registry import Registry
from dispatch.capture.example_arguments import DynamicAxes
from dispatch.capture.tracing import Model
from dispatch.diagnostics.report import DispatchError, Report
from dispatch.diagnostics.rules import Rule, checked
from dispatch.legalising.pattern import Pattern
from dispatch.onnx_files import finished_files
from dispatch.options import Repair, TranslationTable
from dispatch.targets.selection import TargetLike


@checked
def export(
    model: Model,
    args: Any = (),
    f: Destination | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    target: TargetLike = "onnx",
    registry: Registry | None = None,
    repair: Repair = "safe",
    verify: Verify = False,
    verify_inputs: Sequence[Any] = (),
    warnings_as_errors: bool = False,
    rules: Sequence[Rule] = (),
    patterns: Sequence[Pattern] = (),
    guard_sizes: bool = False,
    expose_state: bool = False,
    assume_finite: bool = False,
    contrib: bool = False,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset_version: SupportsIndex | None = None,
    dynamic_shapes: Any = None,
    dynamic_axes: DynamicAxes | None = None,
    custom_translation_table: TranslationTable | None = None,
    optimize: Flag = True,
    export_params: Flag = True,
    keep_initializers_as_inputs: Flag = False,
    do_constant_folding: Flag = True,
    custom_opsets: Mapping[str, int] | None = None,
    dynamo: Flag = True,
    training: TrainingMode | Flag = TrainingMode.EVAL,
    operator_export_type: OperatorExportTypes | None = OperatorExportTypes.ONNX,
    export_modules_as_functions: Flag | Collection[Any] = False,
    autograd_inlining: Flag = True,
    external_data: Flag = True,
    verbose: Flag = None,
    report: Flag = False,
    profile: Flag = False,
    dump_exported_program: Flag = False,
    artifacts_dir: files.PathLike = ".",
) -> Program:
    """Export a module, a function or an ExportedProgram to a model that its target runs.

    Arguments that are not listed here mean what they mean in `torch.onnx.export`.

    Args:
        f: The path or binary file to write. A failure leaves an existing path as it was.
        target: "onnx", "spec", "onnxruntime", "onnxruntime:PROVIDER", "openvino", a target file
            or a `Target`.
        registry: The overloads; by default `Registry.from_torchlib()`.
        repair: "safe" allows casts that keep the answer, "lossy" any, and "off" none.
        verify: Run the model and compare it with eager; with "nodes", each node as well.
        verify_inputs: Further `args` to verify with. Giving any turns `verify` on.
        warnings_as_errors: Refuse the model if there is a warning.
        rules: Rules of your own, whose finders see each node.
        patterns: Patterns of your own, for nodes that the target does not take.
        guard_sizes: Make a run fail outside the sizes that capture assumed.
        expose_state: Make inputs and outputs of the buffers and inputs that `forward` changes.
        assume_finite: Your word that no NaN or infinity arrives, so that their guards can go.
        contrib: Allow the runtime's own operators.
        opset_version: By default the registry's.
        custom_translation_table: A function, or a list of overloads, for each operator.
        do_constant_folding: If False, each weight keeps its name and its values.
        verbose: Print the report.

    Raises:
        DispatchError: With every problem that was found.
    """
    request, artifacts = Request.among(locals()), Artifacts(artifacts_dir)
    if isinstance(f, str | os.PathLike):
        files.check_destination(f, [target] if isinstance(target, str | os.PathLike) else [])

    def tell(found: Report) -> None:
        if verbose:
            print(found)
        if report:
            artifacts.write_report(found)

    try:
        if dump_exported_program:
            with pipeline.LOCK:
                artifacts.write_program(request.source().captured())
        with artifacts.profiling() if profile else contextlib.nullcontext():
            program = request.run()
    except DispatchError as error:
        tell(error.report)
        raise
    tell(program.report)
    if f is not None:
        program.save(
            f,
            include_initializers=bool(export_params),
            # A weight that is neither stored nor an input would leave the file invalid.
            keep_initializers_as_inputs=bool(keep_initializers_as_inputs or not export_params),
            external_data=bool(external_data),
        )
    return program


@checked
def check(
    model: Model | files.PathLike,
    args: Any = (),
    *,
    kwargs: Mapping[str, Any] | None = None,
    target: TargetLike = "onnx",
    registry: Registry | None = None,
    repair: Repair = "safe",
    verify: Verify = False,
    verify_inputs: Sequence[Any] = (),
    warnings_as_errors: bool = False,
    rules: Sequence[Rule] = (),
    patterns: Sequence[Pattern] = (),
    guard_sizes: bool = False,
    expose_state: bool = False,
    assume_finite: bool = False,
    contrib: bool = False,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset_version: SupportsIndex | None = None,
    dynamic_shapes: Any = None,
    dynamic_axes: DynamicAxes | None = None,
    custom_translation_table: TranslationTable | None = None,
    optimize: Flag = True,
    export_params: Flag = True,
    keep_initializers_as_inputs: Flag = False,
    do_constant_folding: Flag = True,
    custom_opsets: Mapping[str, int] | None = None,
    dynamo: Flag = True,
    training: TrainingMode | Flag = TrainingMode.EVAL,
    operator_export_type: OperatorExportTypes | None = OperatorExportTypes.ONNX,
    export_modules_as_functions: Flag | Collection[Any] = False,
) -> Report:
    """Report every problem that `export` would meet, without raising for one or writing a file.

    It takes the arguments of `export`, except those about files. Without `verify`, the model may
    be on the meta device.

    Given the path of a finished ONNX file instead, from any exporter, it reports each node that
    the target cannot run. It then raises an OSError or a ValueError if the file cannot be read.
    """
    request = Request.among(locals())
    if isinstance(model, str | os.PathLike):
        _refuse_keywords_of_export(request)
        return request.conclude(finished_files.judge_file(model, target).diagnostics)
    try:
        return request.run().report
    except DispatchError as error:
        return error.report


def _refuse_keywords_of_export(request: Request) -> None:
    """Ignoring one would let the caller believe, say, that the file had been verified."""
    for name, parameter in inspect.signature(check).parameters.items():
        given = getattr(request, name)
        is_default = given is parameter.default or (isinstance(given, Sequence) and not given)
        is_default |= isinstance(given, str) and given == parameter.default
        if not is_default and name not in ("model", "target", "warnings_as_errors"):
            raise ValueError(f"a finished file is judged as it is, so `{name}` does not apply")
