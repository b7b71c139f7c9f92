"""Finds the stage and the user's line at which a file came to differ from eager."""

import contextlib
from typing import NamedTuple

from torch.fx import Node
from torch.onnx import ONNXProgram

from dispatch import progress
from dispatch.capture import dataflow, failures
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic, Location, describe_exception
from dispatch.lowering.bound_calls import is_selection
from dispatch.matching.locations import LazyLocation
from dispatch.passes import finishing
from dispatch.processes.child import CallError
from dispatch.targets.runner import Runner
from dispatch.verification import choices, nodes, rounding, running
from dispatch.verification.judging import Subject
from dispatch.verification.replay import Replay
from dispatch.verification.rounding import Results
from dispatch.verification.trials import Trial

_SECONDS = 60.0
_MOST_WATCHED = 128
_HELP = {
    "capture": "torch.export records only tensor operators: look for a value that leaves PyTorch, "
    "a global that changes, Python's or NumPy's random numbers, or code that runs only in export",
    "the translation": "mend the overload that AD502 names, or register a right one for that call",
    "the runtime": "ONNX's reference evaluator gives eager's answer from the same nodes, so use "
    "another release of the runtime, or register an overload that avoids the node",
    "a pass": "export with optimize=False, or without that pass if it is your own",
    "": "each node is right alone, so small errors add up; if they are acceptable, set tolerance=",
}


class Mismatch(NamedTuple):
    """A trial that went wrong, with eager's results and the position of the first that differs."""

    trial: Trial
    expected: Results | None
    text: str
    position: int = 0


def of_capture(subject: Subject, trial: Trial, expected: Results) -> Diagnostic | None:
    """Compare eager with the captured program. Both run in torch, and agree almost to the bit."""
    run = Replay(subject.plan, trial.source)
    try:
        found = subject.difference(run.results(subject.outputs), expected, run)
    except Exception as error:
        mismatch = Mismatch(
            trial, expected, f"the captured program raised {describe_exception(error)}"
        )
    else:
        if found is None:
            return None
        mismatch = Mismatch(trial, expected, found.text, found.position)
    return _diagnostic(mismatch, "capture", _line_of_output(subject, mismatch))


def is_of_capture(diagnostic: Diagnostic) -> bool:
    """Say whether a diagnostic is an error from `of_capture`."""
    return diagnostic.help == _HELP["capture"]


def explain(
    subject: Subject, translated: ONNXProgram, runner: Runner, mismatch: Mismatch
) -> list[Diagnostic]:
    """Return the error for a mismatch, and that of the first node that differs if there is one."""
    progress.step("Looking for the cause of a difference")
    trial, expected = mismatch.trial, mismatch.expected
    if expected is not None and (captured := of_capture(subject, trial, expected)):
        return [captured]
    finding = nodes.compare(subject.plan, trial.source, runner, subject.options)
    if finding.stage:
        location = finding.diagnostics[-1].location
        return [_diagnostic(mismatch, finding.stage, location), *finding.diagnostics]

    def is_right(built: ONNXProgram, on: Runner) -> bool:
        try:
            actual = running.run_once(built.model, on, subject.feeds(built, trial.source), _SECONDS)
        except CallError:
            return False
        run = Replay(subject.plan, trial.source)
        return expected is None or not subject.difference(actual, expected, run)

    stage, name = "", None
    if is_right(translated, running.REFERENCE):
        stage = "the runtime"
    else:
        passes = finishing.passes(subject.options, bool(subject.options.optimize))
        # The last passes work around the runtime, so a model without them may be wrong as well.
        for count in reversed(range(len(passes))):
            if is_right(subject.rebuild(chosen=passes[:count])[0], runner):
                stage, name = "a pass", f'the pass "{passes[count].name}"'
                break
    location = _first_line_that_differs(subject, trial, runner) or _line_of_output(
        subject, mismatch
    )
    return [_diagnostic(mismatch, stage, location, name), *finding.diagnostics]


def _diagnostic(
    mismatch: Mismatch, stage: str, location: Location, name: str | None = None
) -> Diagnostic:
    headline = f"the model differs from eager PyTorch{mismatch.trial.where}"
    notes = (f"the fault is in {name or stage}", mismatch.text) if stage else (mismatch.text,)
    return Diagnostic(rules.MODEL_MISMATCH, headline, None, (), location, notes, _HELP[stage])


def _line_of_output(subject: Subject, mismatch: Mismatch) -> Location:
    for output in subject.outputs[mismatch.position :][:1]:
        if isinstance(output, Node) and (location := LazyLocation.of(output).location()).file:
            return location
    return failures.location_of([], getattr(subject.plan.source.model, "forward", None))


def _first_line_that_differs(subject: Subject, trial: Trial, runner: Runner) -> Location | None:
    """Watch the last value of each line. Watching every node would undo a wrong fusion."""
    graph = subject.plan.program.graph
    loose = dataflow.dependents(graph, subject.open)
    computed = [
        result
        for node in graph.nodes
        if node.op == "call_function" and not is_selection(node) and node not in loose
        for result in choices.results(node)
    ]
    lines = [node.meta.get("stack_trace") for node in computed]
    ends = [node for i, node in enumerate(computed) if lines[i : i + 1] != lines[i + 1 : i + 2]]
    watched = ends[:: len(ends) // _MOST_WATCHED + 1]
    built, run = subject.rebuild(watched)[0], Replay(subject.plan, trial.source)
    with contextlib.suppress(Exception):
        actual = running.run_once(built.model, runner, subject.feeds(built, trial.source), _SECONDS)
        found = rounding.difference(
            actual[len(subject.outputs) :],
            run.results(watched),
            lambda other: run.results(watched, other),
            subject.options,
        )
        return LazyLocation.of(watched[found.position]).location() if found else None
    return None
