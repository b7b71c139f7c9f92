"""The stages of an export, in order. `export` and `check` share them, and so agree."""

import contextlib
import functools
import pathlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from torch.export import ExportedProgram
from torch.fx import Node
from torch.onnx import ONNXProgram

from dispatch import progress
from dispatch._torch import fake_kernels, hooks, internals, simplification
from dispatch.capture.source import Source
from dispatch.diagnostics import report
from dispatch.diagnostics.record import Diagnostic, as_errors
from dispatch.diagnostics.report import DispatchError, Report
from dispatch.graph.passes import Pass
from dispatch.lowering import stage as lowering
from dispatch.lowering.stage import Plan
from dispatch.matching.registry import Snapshot
from dispatch.onnx_files import saving
from dispatch.onnx_files.saving import Destination
from dispatch.options import Options
from dispatch.passes import stage as passes
from dispatch.passes import weights
from dispatch.precision import stage as precision
from dispatch.sizes import recapture
from dispatch.verification import blame
from dispatch.verification import stage as verification
from dispatch.verification.judging import Subject

# torch's tracing and onnxscript's evaluator keep their state in globals.
LOCK = threading.RLock()
_Capture = Callable[[Source, Snapshot], recapture.Captured]


class Exported(NamedTuple):
    """A finished model, the plan that it was built from, and its report."""

    translated: ONNXProgram
    plan: Plan
    report: Report


class _File(NamedTuple):
    """The scratch file that is verified, and that then becomes the user's if one is wanted."""

    path: pathlib.Path
    options: Options
    is_wanted: bool
    external_data: bool

    def save(self, translated: ONNXProgram) -> None:
        model, options = translated.model, self.options
        is_run = (options.is_verified or options.precision) and not weights.missing(model)
        if not (self.is_wanted or is_run):
            return
        progress.step("Saving")
        if options.export_params:
            weights.require(model, "save")
        for earlier in list(self.path.parent.iterdir()):
            earlier.unlink()
        saving.write(
            model,
            self.path,
            has_weights=bool(options.export_params),
            weights_are_inputs=options.weights_are_inputs,
            external_data=self.external_data,
        )


def run(
    source: Source, options: Options, to: Destination | None = None, external_data: bool = False
) -> Exported:
    """Export a model, or raise a DispatchError with every problem and write nothing."""
    with exclusively(), saving.staged(to) as path:
        file = _File(path, options, to is not None, external_data)
        try:
            return _stages(source, recapture.capture, options, file)
        except DispatchError as error:
            if isinstance(source.model, ExportedProgram) or not any(
                map(blame.is_of_capture, error.diagnostics)
            ):
                raise
            # The model's Python has taken another path under torch.export than it does in eager.
            with contextlib.suppress(DispatchError):
                return _stages(source, recapture.capture_as_in_eager, options, file)
            raise


def _stages(source: Source, capture: _Capture, options: Options, file: _File) -> Exported:
    progress.step("Capturing")
    captured = capture(source, options.dispatcher.registry.snapshot)  # capture/ and sizes/
    plan = lowering.plan(source, captured, options)
    while True:
        translated, found = build(plan, options)  # lowering/ and passes/
        _stop_at_errors(found, options)
        file.save(translated)  # onnx_files/
        subject = Subject(plan, options, functools.partial(build, plan, options))
        try:
            found += verification.verify(subject, translated, file.path)  # verification/
            break
        except verification.NeedsGuardsError as needed:
            plan = needed.plan
    _stop_at_errors(found, options)
    if options.precision:
        save = functools.partial(file.save, translated)
        found += precision.narrow(subject, translated, save, file.path)  # precision/
    return Exported(translated, plan, concluded(found, options))


def build(
    plan: Plan, options: Options, watched: Sequence[Node] = (), chosen: Sequence[Pass] | None = None
) -> tuple[ONNXProgram, list[Diagnostic]]:
    """Lower a program and run the passes. Verification and `apply_weights` do so again."""
    progress.step("Translating")
    translated, found = lowering.lower(plan, options, watched)
    if Report(found).ok:
        progress.step("Optimising")
        found += passes.run(translated, plan, options, chosen)
    return translated, found


@contextlib.contextmanager
def exclusively() -> Iterator[None]:
    """Have torch's tracing to ourselves, with our additions to it in place and tested."""
    with LOCK, internals.blaming_a_newer_release():
        try:
            internals.require_all()
            hooks.test_all()
            with fake_kernels.registered(), hooks.silenced(), simplification.without_idle_maxima():
                yield
        except DispatchError as error:
            report.log(error.diagnostics)
            raise


def concluded(found: Sequence[Diagnostic], options: Options) -> Report:
    """Return the final report, and log it."""
    final = Report(as_errors(found) if options.warnings_as_errors else found)
    report.log(final.diagnostics)
    return final


def _stop_at_errors(found: Sequence[Diagnostic], options: Options) -> None:
    found = as_errors(found) if options.warnings_as_errors else found
    if not Report(found).ok:
        raise DispatchError(found)
