"""The verdict on one program."""

from typing import NamedTuple

import onnx
import torch

import dispatch
from conformance.fuzz import conditioning
from conformance.fuzz.programs import UndefinedError
from dispatch.capture import comparison
from dispatch.targets import runtime

# From best to worst. A program has the worst verdict of its runs.
VERDICTS = {
    "right": "equal to eager in every run",
    "undefined": "right, but for a run or an output that PyTorch leaves undefined",
    "rounding": "differs no more than eager does when its inexact steps are disturbed",
    "announced": "differs or fails only at sizes that a warning rules out",
    "refused": "export raised a DispatchError",
    "fails": "export crashed, or the model is invalid, does not load or does not run",
    "wrong": "another answer, and no warning",
}
FAULTS = ("fails", "wrong")


class Outcome(NamedTuple):
    """`run` is the number of the run that the verdict is about."""

    verdict: str
    detail: str = ""
    run: int = 0


def judge(program, export=dispatch.export):
    """Export a program, and compare each of its runs with eager."""

    def exported(**more):
        inputs = tuple(tensor.clone() for tensor in program.runs[0])
        return export(program.module(), inputs, **program.keywords(), **more)

    try:
        result = exported()
    except dispatch.DispatchError as error:
        problems = [item for item in error.diagnostics if item.level == "error"]
        return Outcome("refused", f"{problems[0].code} {problems[0].headline}"[:300])
    except Exception as error:
        return Outcome("fails", f"export: {error!r:.300}")
    for item in result.report.diagnostics:
        if item.name == "optimiser-failed":
            return Outcome("fails", f"optimiser: {item.notes}")
    try:
        run = _load(result, program.opset)
    except Exception as error:
        return Outcome("fails", f"load: {error!s:.300}")
    is_warned = any(item.level == "warning" for item in result.report.diagnostics)
    outcomes = []
    for number, inputs in enumerate(program.runs):
        if number and not _fits(result.model.graph.inputs, inputs):
            continue
        verdict, detail = _judge_run(program, run, inputs)
        if verdict in FAULTS and number and is_warned:
            if _is_ruled_out(exported, program.runs[0], inputs, detail):
                verdict = "announced"
        if verdict == "fails" and number and _is_named_limit(result.report, program, inputs):
            verdict = "announced"
        outcomes.append(Outcome(verdict, detail, number))
    return max(outcomes, key=lambda outcome: list(VERDICTS).index(outcome.verdict))


def _load(result, opset=None):
    proto = result.model_proto
    onnx.checker.check_model(proto, full_check=True)
    if opset not in (None, result.model.opset_imports[""]):
        raise ValueError(f"the model is not at opset {opset}")
    session = runtime.Session(proto.SerializeToString(), threads=1)
    names = [value.name for value in proto.graph.input]
    return lambda inputs: session(dict(zip(names, inputs, strict=True)))


def _fits(declared, inputs):
    """A model promises nothing at sizes that it does not declare."""
    return all(
        size == actual or not isinstance(size, int)
        for value, tensor in zip(declared, inputs, strict=True)
        for size, actual in zip(value.shape, tensor.shape, strict=True)
    )


def _is_ruled_out(exported, example, inputs, detail):
    """A warning covers the inputs only if its condition, put in the graph, stops them."""
    try:
        guarded = _load(exported(guard_sizes=True))
        guarded(example)
    except Exception:
        return False
    try:
        guarded(inputs)
    except Exception as error:
        return _failure(error) != detail
    return False


def _is_named_limit(report, program, inputs):
    """A note says that ONNX Runtime's attention kernels raise on an empty tensor."""
    is_noted = "may raise an error where a dynamic size is 0" in str(report)
    return is_noted and not all(value.numel() for value in program.values(inputs))


def _failure(error):
    return f"run: {error!s:.400}"


def _judge_run(program, run, inputs):
    try:
        values = program.values(inputs)
    except UndefinedError as error:
        return "undefined", str(error)
    except Exception:
        return "right", "eager raises in a run"
    if "assume_finite" in program.options and not all(x.isfinite().all() for x in values):
        return "undefined", "not finite"
    try:
        results = run(inputs)
    except Exception as error:
        return "fails", _failure(error)
    if len(results) != len(program.outputs):
        return "wrong", f"{len(results)} outputs"
    outcome, reruns = ("right", ""), None
    for position, (index, actual) in enumerate(zip(program.outputs, results, strict=True)):
        expected = values[index]
        if actual.dtype != expected.dtype:
            return "wrong", f"v{index} is {actual.dtype}, not {expected.dtype}"
        has_shape = actual.shape == expected.shape
        tolerance = _tolerance(program, values, index)
        if has_shape and not (differs := _differs(actual, expected, tolerance)).any():
            continue
        reruns = reruns or conditioning.reruns(program, values)
        others = [rerun[position] for rerun in reruns]
        if has_shape:
            differs &= ~conditioning.excused(actual, expected, others)
        if not differs.any() if has_shape else any(x.shape != expected.shape for x in others):
            outcome = "rounding", f"v{index}"
        elif conditioning.depends_on_order(program, values, index):
            outcome = "undefined", "a sum overflows in some order"
        elif has_shape:
            at = tuple(differs.nonzero()[0].tolist())
            return "wrong", f"v{index}{list(at)} is {actual[at].item()}, not {expected[at].item()}"
        else:
            return "wrong", f"v{index} has shape {list(actual.shape)}, not {list(expected.shape)}"
    return outcome


def _tolerance(program, values, output):
    """As in `verify`, a result is only as precise as the narrowest float on the way to it."""
    if conditioning.is_exact(program, values, output):
        return 0.0
    dtypes = {values[index].dtype for index in program.ancestors([output])}
    return max(comparison.TOLERANCES.get(dtype, 0.0) for dtype in dtypes)


def _differs(actual, expected, tolerance):
    if not expected.is_floating_point():
        return actual != expected
    return ~torch.isclose(actual.double(), expected.double(), tolerance, tolerance, equal_nan=True)
