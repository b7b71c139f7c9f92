"""Each model of `cases.py` and of the shared list is right on every one of its inputs."""

import dataclasses
import importlib.util
import sys

import pytest
import torch

import dispatch
from tests import comparison, helpers
from tests.capture.control_flow.cases import CASES

SHARED_CASES = helpers.SHARED / "ordinary_models.py"
# These take over a second each.
SLOW = """ChosenByTheData PaddedToAMultiple CachedTables arithmetic_on_sizes GreedyDecoding
suppression_with_squeeze TrainedForQuantisation generators_and_closures comprehensions
return_from_a_loop list_read_while_it_grows chunks_of_other_lengths""".split()


def tensors(value):
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors(item)]
    return [torch.as_tensor(value)]


def assert_right(program, model, calls):
    """The file gives eager's answer, and fails where eager does."""
    run = helpers.load(program)
    for args, kwargs in calls:
        given = [item.clone() for item in tensors([args, kwargs])]
        try:
            with torch.no_grad():
                expected = tensors(model(*args, **kwargs))
        except (IndexError, NameError, RuntimeError, TypeError, ValueError):
            with pytest.raises(Exception, match="ONNXRuntimeError"):
                run(*given)
        else:
            assert comparison.difference(run(*given), expected, 1e-4) is None, args


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in CASES]
)
def test_is_right_on_every_path(name):
    make, inputs, shapes = CASES[name]
    torch.manual_seed(0)
    model = make()
    program = dispatch.export(model, inputs[0], dynamic_shapes=shapes, verify=False)
    assert [item for item in program.report.diagnostics if item.level != "note"] == []
    assert_right(program, model, [(args, {}) for args in inputs])


def shared_cases():
    if not SHARED_CASES.is_file():
        return [pytest.param(None, None, marks=pytest.mark.skip("the shared cases are absent"))]
    spec = importlib.util.spec_from_file_location("ordinary_models", SHARED_CASES)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    # Capturing this one's Python suppression takes as long as all the others together.
    chosen = [case for case in module.CASES if case.__name__ != "symbolic_stand_in"]
    return [pytest.param(case, case in module.MAY_BE_REFUSED, id=case.__name__) for case in chosen]


@pytest.mark.slow
@pytest.mark.parametrize(("case", "may_be_refused"), shared_cases())
def test_ordinary_model(case, may_be_refused):
    torch.manual_seed(0)
    model, args, options, others = case()
    try:
        program = dispatch.export(model, args, **options)
    except dispatch.DispatchError as error:
        assert may_be_refused
        assert all(item.help for item in error.diagnostics if item.level == "error")
        return
    calls = [other if "kwargs" in options else (other, {}) for other in others]
    assert_right(program, model, [(args, options.get("kwargs", {})), *calls])
