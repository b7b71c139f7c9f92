"""Narrows a verified model: look inside it, measure each layer, and widen until it is right."""

import itertools
import math
import pathlib
from collections.abc import Callable, Iterator
from typing import NoReturn

import numpy as np
import onnx_ir as ir
import torch
from torch.onnx import ONNXProgram

from dispatch import progress
from dispatch.capture import eager
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic, describe_exception
from dispatch.diagnostics.report import DispatchError, Report
from dispatch.graph.passes import named
from dispatch.options import Options
from dispatch.passes import finishing, weights
from dispatch.precision import forms, half, measuring, narrowing, search
from dispatch.precision.measuring import SECONDS, Case, Measure
from dispatch.precision.narrowing import Narrower
from dispatch.precision.search import Choice
from dispatch.precision.summary import Outcome
from dispatch.processes.child import CallError
from dispatch.verification import trials
from dispatch.verification.judging import Subject

# The search aims at this share of the tolerance, and leaves the rest for inputs that it never saw.
_AIM = 0.7
# Beside integers, the error of float16 is too small to be worth measuring layer by layer.
_FLOAT16_OVER_INT8 = 1 / 32
# No more of a layer's inputs are kept. int8 needs only their sizes, and int4 their correlations.
_MOST_ROWS = {"int8": 256, "int4": 4096}


def narrow(
    subject: Subject, translated: ONNXProgram, save: Callable[[], None], path: pathlib.Path
) -> list[Diagnostic]:
    """Replace an export's model by a narrow one, have it saved, and measure the saved file.

    Raises:
        DispatchError: If no narrow model is within the tolerance.
    """
    runner = subject.options.judge.target.runner()
    if runner is None:
        refuse(f"nothing here runs a file for {subject.options.judge.target.name}")
    plan = subject.plan
    if weights.missing(translated.model) or eager.is_on_meta_device(plan.source, plan.program):
        refuse("the model or its example is on the meta device")
    if not subject.fixed:
        refuse("every output is random")
    measure = Measure(list(_cases(subject, translated)), runner)
    outcome = choose(translated.model, measure, subject.options)
    translated.model = outcome.model
    save()
    progress.step("Measuring the saved file")
    if (error := measure.of_file(path)) > outcome.tolerance:
        _fail(f"the saved file has an error of {error:.2g}, above {outcome.tolerance:.2g}")
    return outcome.diagnostics(error, len(measure.held_out))


def _cases(subject: Subject, translated: ONNXProgram) -> Iterator[Case]:
    """For int4, weights are fitted to every second one of `verify_inputs`."""
    for number, trial in enumerate(trials.of(subject.plan, subject.options)):
        is_made_up = number > len(subject.options.verify_inputs)
        try:
            results = subject.eager_results(trial.source)
        except Exception as error:
            if is_made_up:
                continue
            refuse(f"eager cannot run the model{trial.where}: {describe_exception(error)}")
        expected = {position: results[position] for position in subject.fixed}
        is_fitted = subject.options.precision == "int4" and number > 0 == number % 2
        feeds = subject.feeds(translated, trial.source)
        yield Case(feeds, expected, trial.where, is_made_up, is_fitted and not is_made_up)


def choose(model: ir.Model, measure: Measure, options: Options) -> Outcome:
    """Return the narrowest model that is within the tolerance, or raise a DispatchError."""
    assert options.precision is not None
    tolerance = options.tolerance
    tolerance = forms.TOLERANCES[options.precision] if tolerance is None else tolerance
    narrower = Narrower(model, options)
    outcome = Outcome(options.precision, tolerance, model, model, narrower.layers, {}, {}, {})
    try:
        _look_inside(narrower, measure, outcome)
        _search(narrower, measure, outcome, options)
    except CallError as error:
        refuse(f"{measure.runner.name} failed: {error}")
    return outcome


def _look_inside(narrower: Narrower, measure: Measure, outcome: Outcome) -> None:
    """Run the wide model once on each case, for its error, its ranges and its layers' inputs."""
    model, names, positions = outcome.wide, list[str](), dict[str, int]()
    if outcome.precision == "float16":
        model, names = measuring.with_ranges(model)
    elif outcome.precision == "int8" or any(case.is_fitted for case in measure.cases):
        model, positions = measuring.with_inputs(model, narrower.layers)
    rows: dict[int, list[torch.Tensor]] = {position: [] for position in positions.values()}
    kept = []
    with measure.loaded(model) as run:
        for number, case in enumerate(measure.cases):
            progress.step(f"Measuring the wide model, input {number + 1} of {len(measure.cases)}")
            try:
                results = run(case.feeds, SECONDS)
            except CallError:
                if case.is_made_up:
                    continue
                raise
            if (error := measure.error(results, case.expected)) > outcome.tolerance:
                if case.is_made_up:
                    continue
                _fail(f"even with every layer wide, the error is {error:.2g}{case.where}")
            kept.append(case)
            for name, largest in zip(names, results[-1][0].tolist() if names else (), strict=False):
                narrower.ranges[name] = max(largest, narrower.ranges.get(name, 0.0))
            is_used = case.is_fitted or (outcome.precision == "int8" and not case.is_made_up)
            for position, seen in rows.items() if is_used else ():
                room = _MOST_ROWS[outcome.precision] - sum(map(len, seen))
                seen.append(torch.atleast_2d(results[position]).flatten(0, -2)[:room].clone())
    measure.cases = kept
    joined = {position: torch.cat(rows.pop(position)) for position in list(rows)}
    narrower.inputs = {name: joined[position] for name, position in positions.items()}


def _search(narrower: Narrower, measure: Measure, outcome: Outcome, options: Options) -> None:
    choices = {name: _choices(name, narrower, outcome) for name in narrower.layers}
    start = outcome.chosen = {name: own[0] for name, own in choices.items()}
    tried = {name: form for name, form in start.items() if form is not forms.WIDE}
    if not tried:
        _fail(f"no weight can be narrowed to {outcome.precision}", *outcome.reasons.values())
    aim = outcome.tolerance * _margin(measure)

    adapting = [named(step) for step in options.judge.target.passes(options.judge)]

    def build(chosen: Choice) -> ir.Model:
        model = narrower.narrowed(chosen)
        if not (found := Report(finishing.run(model, options, adapting))).ok:
            raise DispatchError(found.diagnostics)
        wide = sum(form is not start[name] for name, form in chosen.items())
        progress.step(f"Measuring {outcome.precision} with {wide} of {len(start)} layers wider")
        return model

    def is_good(chosen: Choice) -> bool:
        with measure.loaded(build(chosen)) as run:
            # One input that is too far off spares running the others.
            errors = list(itertools.takewhile(lambda error: error <= aim, measure.errors(run)))
        if len(errors) == len(measure.held_out):
            outcome.error = max(errors)
        return len(errors) == len(measure.held_out)

    outcome.model = build(start)
    with measure.loaded(outcome.model) as run:
        errors = list(measure.errors(run))
    worst = measure.quick or measure.held_out[int(np.argmax(np.nan_to_num(errors, posinf=0)))]
    outcome.errors = _errors_by_layer(narrower, measure, tried, worst)
    outcome.error = max(errors)
    if outcome.error > aim:
        sizes = {name: layer.tensor.size for name, layer in narrower.layers.items()}
        by_form = {name: {form: outcome.errors[name]} for name, form in tried.items()}
        if middle := {name: forms.INT8 for name, own in choices.items() if forms.INT8 in own[1:]}:
            for name, error in _errors_by_layer(narrower, measure, middle, worst).items():
                by_form[name][middle[name]] = error
        for name, own in by_form.items():
            if forms.FLOAT16 in choices[name][1:]:
                own[forms.FLOAT16] = min(own[forms.INT8], 1) * _FLOAT16_OVER_INT8
            own[forms.WIDE] = 0.0
        outcome.chosen = search.fewest_steps(start, search.steps(by_form, sizes), is_good)
        if not any(forms.is_narrow(form, outcome.precision) for form in outcome.chosen.values()):
            headline = f"no layer can be narrowed within the tolerance of {outcome.tolerance:.2g}"
            note = f"with every layer in {outcome.precision} the error is {max(errors):.2g}"
            refusal = Diagnostic(rules.TOLERANCE_NOT_MET, headline, notes=(note,))
            raise DispatchError([refusal, *outcome.plot()])
        outcome.model = build(outcome.chosen)


def _choices(name: str, narrower: Narrower, outcome: Outcome) -> list[forms.Form]:
    """Return a layer's forms, and record the reason if the narrowest is not among them."""
    layer = narrower.layers[name]
    found = forms.choices(
        layer, outcome.precision, narrower.kernels, outcome.wide.opset_imports[""]
    )
    weight, values = (
        np.abs(layer.matrix()).max(),
        half.largest_around(layer.readers, narrower.ranges),
    )
    if not np.isfinite(weight):
        reason = "its weights are not all finite"
    elif found[0] is forms.FLOAT16 and (largest := max(weight, values)) > half.LARGEST:
        reason = f"its values reach {largest:.2g}, which overflows float16"
    elif found[0] is forms.FLOAT16 and values * half.HEADROOM > half.LARGEST:
        reason = f"its values reach {values:.2g}, and could overflow float16 on other inputs"
    elif found[0] is forms.WIDE:
        reason = "its weights have 16 bits already"
    else:
        return [form for form in found if form is not forms.FLOAT16 or weight <= half.LARGEST]
    outcome.reasons[name] = reason
    return [forms.WIDE]


def _margin(measure: Measure) -> float:
    """The fewer numbers an error is measured on, the more it varies between inputs."""
    given = [case.expected for case in measure.held_out if not case.is_made_up]
    counts = [sum(item[position].numel() for item in given) for position in given[0]]
    return _AIM / (1 + 2 / math.sqrt(min((count for count in counts if count), default=1)))


def _errors_by_layer(
    narrower: Narrower, measure: Measure, chosen: Choice, case: Case
) -> dict[str, float]:
    """Load one model, and switch its layers between wide and narrow from run to run."""
    with measure.loaded(narrower.with_switches(chosen)) as run:

        def results(narrow: range) -> list[torch.Tensor]:
            progress.step(f"Measuring the error of layer {narrow.start + 1} of {len(chosen)}")
            switches = torch.tensor([number in narrow for number in range(len(chosen))])
            return run({**case.feeds, narrowing.SWITCHES: switches}, SECONDS)

        wide = results(range(0))
        expected = {position: wide[position] for position in case.expected}
        errors = search.errors_by_layer(
            len(chosen), lambda narrow: measure.error(results(narrow), expected)
        )
    return dict(zip(chosen, errors, strict=True))


def refuse(reason: str) -> NoReturn:
    """Stop, because the error of a narrow model cannot be measured."""
    headline = "the precision is chosen by measurement, and that is not possible here"
    help = "export without precision=, or where the model can run"
    raise DispatchError([Diagnostic(rules.TOLERANCE_NOT_MET, headline, notes=(reason,), help=help)])


def _fail(headline: str, *notes: str) -> NoReturn:
    raise DispatchError([Diagnostic(rules.TOLERANCE_NOT_MET, headline, notes=notes)])
