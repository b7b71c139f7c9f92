"""The stages of an export, in order. `export` and `check` share them, and so agree."""

import contextlib
import threading
from collections.abc import Iterator

from torch.onnx import ONNXProgram

from dispatch._torch import fake_kernels, hooks, internals
from dispatch.capture.source import Source
from dispatch.diagnostics import report
from dispatch.diagnostics.record import as_errors
from dispatch.diagnostics.report import DispatchError, Report
from dispatch.lowering import stage as lowering
from dispatch.options import Options
from dispatch.passes import stage as passes
from dispatch.sizes import recapture
from dispatch.verification import verifier

# torch's tracing and onnxscript's evaluator keep their state in globals.
LOCK = threading.RLock()


def run(source: Source, options: Options) -> tuple[ONNXProgram, Report]:
    """Return the finished model, or raise a DispatchError with every problem."""
    with exclusively():
        captured = recapture.capture(source, options.dispatcher.registry.snapshot)
        translated, found = lowering.lower(source, captured, options)
        if Report(found).ok:
            found += passes.run(translated, source, options)
        if (options.verify or options.verify_inputs) and Report(found).ok:
            found += verifier.verify(source, translated, options)
    return translated, concluded(Report(found), options)


@contextlib.contextmanager
def exclusively() -> Iterator[None]:
    """Have torch's tracing to ourselves, with our additions to it in place and tested."""
    with LOCK, internals.blaming_a_newer_release():
        try:
            internals.require_all()
            hooks.test_all()
            with fake_kernels.registered():
                yield
        except DispatchError as error:
            report.log(error.diagnostics)
            raise


def concluded(found: Report, options: Options) -> Report:
    """Return the final report and log it. Raises a DispatchError if it has an error."""
    if options.warnings_as_errors:
        found = Report(as_errors(found.diagnostics))
    report.log(found.diagnostics)
    if not found.ok:
        raise DispatchError(found.diagnostics)
    return found
