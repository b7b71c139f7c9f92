"""The stage that runs the saved file beside eager PyTorch, and refuses it if they differ."""

import dataclasses
import functools
import operator
import pathlib
import time
from typing import NamedTuple

import sympy
from torch.onnx import ONNXProgram

from dispatch import progress
from dispatch.capture import eager, functional_form, preconditions
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic, Location, describe_exception
from dispatch.lowering.stage import Plan
from dispatch.matching import operators
from dispatch.matching.locations import LazyLocation
from dispatch.passes import weights
from dispatch.processes import time_limits
from dispatch.processes.child import CallError, DeathError
from dispatch.sizes.assumptions import Harm
from dispatch.sizes.conditions import Condition, Origin
from dispatch.targets.runner import Runner
from dispatch.verification import arms, blame, judging, nodes, running, trials
from dispatch.verification.blame import Mismatch
from dispatch.verification.judging import Subject
from dispatch.verification.replay import Replay
from dispatch.verification.rounding import Results
from dispatch.verification.trials import Trial

# A runtime may compile the model on its first run, and be much slower than eager.
_LEAST_SECONDS, _TIMES_EAGER = 120.0, 1000


class NeedsGuardsError(Exception):
    """The file is right except where an axis is empty. `plan` has a guard against that."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan


class _Outcome(NamedTuple):
    """What eager and the file gave on one trial. Either may have raised."""

    trial: Trial
    expected: Results | None
    actual: Results | CallError


def verify(subject: Subject, translated: ONNXProgram, path: pathlib.Path) -> list[Diagnostic]:
    """Return an error for the first difference, and a note for whatever could not be run."""
    plan = subject.plan
    if not subject.options.is_verified:
        return []
    if weights.missing(translated.model) or eager.is_on_meta_device(plan.source, plan.program):
        return [_not_run("nothing was run, as the model or its example is on the meta device")]
    has_examples = plan.source.args or plan.source.kwargs
    if not has_examples and functional_form.user_inputs(plan.program):
        return [_not_run("nothing was run, as the program has no example arguments")]
    return _Verifier(subject, translated).verify(path)


class _Verifier:
    """Verifies one saved file."""

    def __init__(self, subject: Subject, translated: ONNXProgram) -> None:
        self._subject, self._translated, self._options = subject, translated, subject.options
        self._trials = trials.of(subject.plan, subject.options)
        further, self._found = arms.reach(subject.plan, self._trials)
        self._trials += further
        self._empty: list[Trial] = []
        # The example's times, which limit those of the other trials.
        self._eager_seconds = self._file_seconds = 0.0

    def verify(self, path: pathlib.Path) -> list[Diagnostic]:
        runner, example = self._options.judge.target.runner(), self._trials[0]
        if runner is None:
            name = self._options.judge.target.name
            self._found.append(_not_run(f"the file was not run, as nothing here stands for {name}"))
            return self._without_the_file()
        try:
            with running.opened(path, runner) as run:
                mismatches = self._outcomes(run)
        except running.LoadError as error:
            if not running.may_not_load(self._translated.model, runner, self._options):
                mismatch = Mismatch(example, None, f"{runner.name} cannot load it: {error}")
                return blame.explain(self._subject, self._translated, runner, mismatch)
            self._found.append(
                _not_run(f"the file was not run, as {runner.name} cannot load it", str(error))
            )
            return self._without_the_file(runner)
        for outcome in mismatches:
            if errors := self._examine(outcome, runner):
                return self._found + errors
        if self._empty:
            raise NeedsGuardsError(_guarded(self._subject.plan, self._empty))
        if self._options.verify == "nodes":
            self._found += nodes.compare(
                self._subject.plan, example.source, runner, self._options
            ).diagnostics
        if runner.missing:
            headline = f"the file ran on {runner.name}, and not on the target"
            self._found.append(_not_run(headline, f"that needs {runner.missing}"))
        return self._found + self._remarks()

    def _outcomes(self, run: running.Loaded) -> list[_Outcome]:
        """Run every trial, and keep those that need a closer look."""
        # Empty trials run in a fork, which should not stand in memory beside the loaded model.
        first = [i for i, trial in enumerate(self._trials) if not i or trial.empty_axis]
        ahead, found = {i: self._expected(self._trials[i]) for i in first}, []
        run.load()
        for number, trial in enumerate(self._trials):
            progress.step(f"Verifying, trial {number + 1} of {len(self._trials)}")
            expected = ahead.pop(number) if number in ahead else self._expected(trial)
            # At an empty axis, even an input that eager refuses must not end the process.
            if expected is None and trial.sizes is not None and not trial.empty_axis:
                continue
            started = time.monotonic()
            try:
                actual: Results | CallError = run(self._feeds(trial), self._limit(trial))
            except running.LoadError:
                raise
            except CallError as error:
                actual = error
            if number == 0:
                self._file_seconds = time.monotonic() - started
            if not self._is_plainly_right(trial, expected, actual):
                found.append(_Outcome(trial, expected, actual))
                if trial.sizes is None and not (self._subject.choices or self._subject.open):
                    break  # Nothing can excuse it.
        return found

    def _expected(self, trial: Trial) -> Results | None:
        """Return eager's results, or None where it has none."""
        if trial.sizes is not None:
            run = functools.partial(self._subject.eager_results, trial.source)
            program, seconds = (
                self._subject.plan.program,
                time_limits.for_trial(self._eager_seconds),
            )
            try:
                expected = eager.on_made_up_inputs(run, trial.source, program, seconds)
            except Exception:
                return None
            is_finite = all(item.float().isfinite().all() for item in expected)
            return expected if is_finite or not self._options.assume_finite else None
        started = time.monotonic()
        try:
            return self._subject.eager_results(trial.source)
        except Exception as error:
            reason = describe_exception(error)
            if trial is not self._trials[0]:
                raise ValueError(
                    f"eager PyTorch cannot run the model{trial.where}: {reason}"
                ) from error
            self._found.append(
                _not_run("no value was compared, as eager cannot run the model", reason)
            )
            return None
        finally:
            self._eager_seconds = max(self._eager_seconds, time.monotonic() - started)

    def _feeds(self, trial: Trial) -> dict[str, object]:
        feeds = self._subject.feeds(self._translated, trial.source)
        if not self._options.export_params:
            names = self._translated.model.graph.initializers
            feeds |= {name: self._subject.plan.program.state_dict[name] for name in names}
        return feeds

    def _limit(self, trial: Trial) -> float:
        if trial.sizes is None:
            return _LEAST_SECONDS + _TIMES_EAGER * self._eager_seconds
        return time_limits.for_trial(self._file_seconds)

    def _is_plainly_right(
        self, trial: Trial, expected: Results | None, actual: Results | CallError
    ) -> bool:
        if isinstance(actual, CallError):
            is_stopped = not isinstance(actual, DeathError) and (
                trial.empty_axis or "requires " in str(actual)
            )
            is_endless = expected is None and isinstance(actual, DeathError) and actual.overran
            return trial.sizes is not None and bool(is_stopped or is_endless)
        if expected is None:
            return True
        run = Replay(self._subject.plan, trial.source)
        return not self._subject.open and not self._subject.difference(actual, expected, run)

    def _examine(self, outcome: _Outcome, runner: Runner) -> list[Diagnostic]:
        """Return the errors of a trial that was not plainly right."""
        (trial, expected, actual), subject = outcome, self._subject
        if isinstance(actual, CallError):
            mismatch = Mismatch(trial, expected, f"{runner.name} failed: {actual}")
        else:
            assert expected is not None
            found = subject.difference(actual, expected, Replay(subject.plan, trial.source))
            if (subject.choices or subject.open) and not blame.of_capture(subject, trial, expected):
                seconds = self._limit(trial) + _LEAST_SECONDS
                later = judging.after_the_files_choices(
                    subject, trial.source, actual, runner, seconds
                )
                if found and not later:
                    headline = f"rounding or a tie makes the file choose otherwise{trial.where}"
                    self._found.append(
                        Diagnostic(rules.OTHER_CHOICE, headline, notes=(found.text,))
                    )
                found = later and (found or later)
            if found is None or (
                trial.sizes is not None and subject.is_undefined(trial.source, expected)
            ):
                return []
            mismatch = Mismatch(trial, expected, found.text, found.position)
        is_guarded = self._options.guard_sizes
        if trial.empty_axis and trial.empty_axis.symbol is not None:
            self._empty += [trial] * is_guarded
            return []
        has_died = isinstance(actual, DeathError) and trial.sizes is not None
        if has_died or (isinstance(actual, CallError) and runner.is_stand_in and not trial.where):
            headline = f"the file was not verified{trial.where}"
            level = "warning" if has_died else "note"
            self._found.append(dataclasses.replace(_not_run(headline, mismatch.text), level=level))
            return []
        return blame.explain(subject, self._translated, runner, mismatch)

    def _without_the_file(self, runner: Runner | None = None) -> list[Diagnostic]:
        """Compare eager with the captured program, and with the nodes that the runtime loads."""
        subject = self._subject
        for trial in self._trials:
            expected = None if trial.empty_axis else self._expected(trial)
            if expected is not None and (error := blame.of_capture(subject, trial, expected)):
                if trial.sizes is None or "raised" not in error.notes[-1]:
                    return [*self._found, error]
        if runner is not None and (not runner.is_stand_in or self._options.verify == "nodes"):
            self._found += nodes.compare(
                subject.plan, subject.plan.source, runner, self._options
            ).diagnostics
        return self._found

    def _remarks(self) -> list[Diagnostic]:
        found, plan = [], self._subject.plan
        if plan.sizes.axes and not self._options.verify_inputs:
            for node, name in preconditions.trusted_inputs(plan.program).items():
                headline = f"no other size was tried, as {name} needs fit values in {node.name}"
                found.append(Diagnostic(rules.NOT_RUN, headline, help="give some in verify_inputs"))
        for result in self._subject.open:
            node = result.all_input_nodes[0] if result.target is operator.getitem else result
            headline = f"{operators.of_node(node).name} is not compared, as its result is not fixed"
            found.append(LazyLocation.of(node).attach(Diagnostic(rules.NOT_COMPARED, headline)))
        return found


def _guarded(plan: Plan, failed: list[Trial]) -> Plan:
    harms = list(plan.sizes.harms)
    for trial in failed:
        assert trial.empty_axis is not None
        claim = sympy.Ne(trial.empty_axis.symbol, 0, evaluate=False)
        harms.append(Harm(Condition(claim, Origin.OPERATOR, Location()), trial.sizes))
    return dataclasses.replace(plan, sizes=dataclasses.replace(plan.sizes, harms=harms))


def _not_run(headline: str, *notes: str) -> Diagnostic:
    return Diagnostic(rules.NOT_RUN, headline, notes=notes)
