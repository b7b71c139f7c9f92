"""The verdict on one program."""

import functools
from typing import NamedTuple

import onnx

import dispatch
from conformance import comparing, running
from conformance.fuzz import conditioning

# From best to worst. A program has the worst verdict of its runs.
VERDICTS = {
    "right": "equal to eager in every run, within the tolerance",
    "rounding": "differs no more than eager does when its inexact steps are disturbed",
    "open": "right, apart from elements that an exemption touches, whether they differ or not",
    "refused": "export raised a DispatchError, or a guard stopped a run",
    "fails": "export crashed, or the model is invalid, does not load or does not run",
    "wrong": "another answer",
}
FAULTS = ("fails", "wrong")


class Outcome(NamedTuple):
    """`run` is the number of the run that the verdict is about."""

    verdict: str
    detail: str = ""
    run: int = 0


def judge(program, export=dispatch.export):
    """Export a program, and compare each of its runs with eager."""
    try:
        result = program.export(export)
    except dispatch.DispatchError as error:
        problems = [item for item in error.diagnostics if item.level == "error"]
        return Outcome("refused", f"{problems[0].code} {problems[0].headline}"[:300])
    except Exception as error:
        return Outcome("fails", f"export: {error!r:.300}")
    for item in result.report.diagnostics:
        if item.name == "optimiser-failed":
            return Outcome("fails", f"optimiser: {item.notes}")
    return judge_file(program, result.model_proto)


def judge_file(program, proto):
    """Return the worst verdict on the runs of an exported program."""
    try:
        onnx.checker.check_model(proto, full_check=True)
        opset = next(entry.version for entry in proto.opset_import if not entry.domain)
        if program.opset not in (None, opset):
            raise ValueError(f"the model is not at opset {program.opset}")
        run = running.load(proto)
    except Exception as error:
        return Outcome("fails", f"load: {error!s:.300}")
    outcomes = [
        Outcome(*_judge_run(program, run, inputs), number)
        for number, inputs in enumerate(program.runs)
        if not number or _fits(proto.graph.input, inputs)
    ]
    return max(outcomes, key=_gravity)


def _gravity(outcome):
    return list(VERDICTS).index(outcome[0])


def _fits(declared, inputs):
    """A model promises nothing at sizes that it does not declare."""
    return all(
        size.dim_value == actual or not size.HasField("dim_value")
        for value, tensor in zip(declared, inputs, strict=True)
        for size, actual in zip(value.type.tensor_type.shape.dim, tensor.shape, strict=True)
    )


def _judge_run(program, run, inputs):
    try:
        values = program.values(inputs)
    except Exception:
        return "right", "eager raises in a run"
    if "assume_finite" in program.options and not all(x.isfinite().all() for x in values):
        return "right", "a run breaks the promise of assume_finite"
    try:
        results = run(inputs)
    except Exception as error:
        return "refused" if running.is_stopped_by_guard(error) else "fails", f"run: {error!s:.400}"
    if len(results) != len(program.outputs):
        return "wrong", f"{len(results)} outputs"
    touched = conditioning.open_steps(program, values)
    disturbed = functools.cache(lambda: conditioning.reruns(program, values))
    filled = functools.cache(lambda: conditioning.refills(program, values) if touched else [])
    outcomes = [("open", " ".join(touched)) if touched else ("right", "")]
    for index, actual in zip(program.outputs, results, strict=True):
        tolerance = _tolerance(program, values, index)
        others = (
            lambda runs=runs, index=index: [rerun[index] for rerun in runs()]
            for runs in (disturbed, filled)
        )
        verdict, detail = _judge_output(actual, values[index], tolerance, *others)
        outcomes.append((verdict, f"v{index} {detail}"))
    return max(outcomes, key=_gravity)


def _judge_output(actual, expected, tolerance, disturbed, filled):
    """The last two return this output in runs with other roundings, and other open elements."""
    if actual.dtype != expected.dtype:
        return "wrong", f"is {actual.dtype}, not {expected.dtype}"
    if actual.shape != expected.shape:
        # The number of elements that a mask selects can turn on either.
        if any(other.shape != expected.shape for other in (*disturbed(), *filled())):
            return "rounding", "has another shape"
        return "wrong", f"has shape {list(actual.shape)}, not {list(expected.shape)}"
    wrong = comparing.differs(actual, expected, tolerance)
    if not wrong.any():
        return "right", ""
    wrong &= ~conditioning.excused(actual, expected, disturbed())
    for other in filled() if wrong.any() else ():
        if other.shape == expected.shape:
            wrong &= ~comparing.differs(other, expected, 0.0)
    if not wrong.any():
        return "rounding", ""
    at = tuple(wrong.nonzero()[0].tolist())
    return "wrong", f"at {list(at)} is {actual[at].item()}, not {expected[at].item()}"


def _tolerance(program, values, output):
    """A result is only as precise as the narrowest float on the way to it."""
    if conditioning.is_exact(program, values, output):
        return 0.0
    dtypes = {values[index].dtype for index in program.ancestors([output])}
    return max(comparing.RELATIVE.get(dtype, 0.0) for dtype in dtypes)
