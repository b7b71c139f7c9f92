"""The one way from a model to its report, which `export` and `check` share, and so agree."""

import contextlib
import dataclasses
import operator
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self, SupportsIndex

import torch

from dispatch import pipeline
from dispatch.api import legacy_keywords
from dispatch.api.legacy_keywords import Flag
from dispatch.api.program import Program
from dispatch.builtin.registry import Registry
from dispatch.capture import example_arguments
from dispatch.capture.example_arguments import DynamicAxes
from dispatch.capture.source import Source
from dispatch.diagnostics import report
from dispatch.diagnostics.record import Diagnostic, as_errors
from dispatch.diagnostics.report import DispatchError, Report
from dispatch.diagnostics.rules import Rule
from dispatch.legalising.pattern import Pattern
from dispatch.options import Options, Repair, TranslationTable
from dispatch.passes import finishing, interface, metadata, weights
from dispatch.sizes import axes, axis_names
from dispatch.targets.selection import TargetLike
from dispatch.verification import running, verifier

Verify = bool | Literal["nodes"]


@dataclasses.dataclass
class Request:
    """The arguments of `export` that bear on the model or on its report."""

    model: Any
    args: Any
    kwargs: Mapping[str, Any] | None
    target: TargetLike
    registry: Registry | None
    repair: Repair
    verify: Verify
    verify_inputs: Sequence[Any]
    warnings_as_errors: bool
    rules: Sequence[Rule]
    patterns: Sequence[Pattern]
    guard_sizes: bool
    expose_state: bool
    assume_finite: bool
    contrib: bool
    input_names: Sequence[str] | None
    output_names: Sequence[str] | None
    opset_version: SupportsIndex | None
    dynamic_shapes: Any
    dynamic_axes: DynamicAxes | None
    custom_translation_table: TranslationTable | None
    optimize: Flag
    export_params: Flag
    keep_initializers_as_inputs: Flag
    do_constant_folding: Flag
    custom_opsets: Mapping[str, int] | None
    dynamo: Flag
    training: torch.onnx.TrainingMode | Flag
    operator_export_type: torch.onnx.OperatorExportTypes | None
    export_modules_as_functions: Any

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """Pick the fields from all the arguments of a call."""
        return cls(**{field.name: arguments[field.name] for field in dataclasses.fields(cls)})

    def __post_init__(self) -> None:
        legacy_keywords.check(
            self.model,
            self.dynamo,
            self.training,
            self.operator_export_type,
            self.export_modules_as_functions,
        )
        if isinstance(self.model, torch.onnx.ExportableModule):
            self._take_the_models_own_examples(self.model)
        interface.check_names(self.input_names or (), self.output_names or ())
        self.verify = self.verify or bool(self.verify_inputs)

    def _take_the_models_own_examples(self, model: torch.onnx.ExportableModule) -> None:
        if (isinstance(self.args, tuple | list) and not self.args) and not self.kwargs:
            self.args, self.kwargs = model.example_arguments()
            for name in ("input_names", "output_names", "dynamic_shapes"):
                if getattr(self, name) is None:
                    setattr(self, name, getattr(model, name)())

    def options(self) -> Options:
        """Check the options of the translation, and put them together."""
        return Options.of(
            self.target,
            self.registry,
            None if self.opset_version is None else operator.index(self.opset_version),
            self.repair,
            self.custom_translation_table,
            patterns=self.patterns,
            optimize=bool(self.optimize),
            guard_sizes=self.guard_sizes,
            expose_state=self.expose_state,
            assume_finite=self.assume_finite,
            contrib=self.contrib,
        )

    def source(self) -> Source:
        """Return the model with its examples, in the form that capture takes."""
        args, kwargs = example_arguments.with_trailing_keywords(self.model, self.args, self.kwargs)
        source = Source.of(self.model, args, kwargs, self.dynamic_shapes)
        example_arguments.spell_out_collected_shapes(source)
        if self.dynamic_axes or self.dynamic_shapes:
            example_arguments.declare_starred_keywords(source)
        if self.dynamic_axes and self.dynamic_shapes is None:
            names = self.input_names or (), self.output_names or ()
            example_arguments.use_axes(source, self.dynamic_axes, *names)
        else:
            example_arguments.gather_starred_shapes(source)
        return axes.counted_from_the_front(source)

    def run(self) -> Program:
        """Return the finished program, or raise a DispatchError with every problem."""
        options, source = self.options(), self.source()
        if self.verify:
            running.require(options)
        with pipeline.LOCK:
            try:
                translated, found = pipeline.translate(source, options, self.rules)
                if Report(found).ok:
                    found += self._finish(translated, options)
                if self.verify and Report(found).ok:
                    found += self._verify(source, translated, options)
            except DispatchError as error:
                report.log(error.diagnostics)
                raise
        if self.dynamic_axes and self.dynamic_shapes is None:
            found += example_arguments.axes_fixed_earlier(source)
        concluded = self.conclude(found)
        if not concluded.ok:
            raise DispatchError(concluded.diagnostics)
        model = translated.model
        interface.rename(model, self.input_names, self.output_names)
        axis_names.name_inputs(translated, source)
        axis_names.name_outputs(model, self.dynamic_axes or {})
        metadata.make_reproducible(model)
        for domain, version in (self.custom_opsets or {}).items():
            if domain and domain in model.opset_imports:
                model.opset_imports[domain] = version
        return Program(translated, concluded, options)

    def conclude(self, found: Sequence[Diagnostic]) -> Report:
        """Make the report, and log it."""
        concluded = Report(as_errors(found) if self.warnings_as_errors else found)
        report.log(concluded.diagnostics)
        return concluded

    def _finish(self, translated: torch.onnx.ONNXProgram, options: Options) -> list[Diagnostic]:
        model, program = translated.model, translated.exported_program
        assert program is not None
        is_supplied_later = self.keep_initializers_as_inputs or not self.export_params
        is_kept = is_supplied_later or not self.do_constant_folding
        with weights.left_as_they_are(model, program) if is_kept else contextlib.nullcontext():
            found = finishing.finish(model, options, options.optimize)
        if is_supplied_later:
            weights.inline_all_others(model, program)
        return found

    def _verify(
        self, source: Source, translated: torch.onnx.ONNXProgram, options: Options
    ) -> list[Diagnostic]:
        weights.require(translated.model, "verify")
        others = [
            example_arguments.with_other_arguments(source, item) for item in self.verify_inputs
        ]
        return verifier.verify(source, translated, options, self.verify == "nodes", others)
