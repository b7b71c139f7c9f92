"""Each correction of a built-in annotation is needed, and true."""

import dataclasses

import pytest
import torch

import dispatch
from dispatch.builtin import corrections
from dispatch.coverage import examples
from dispatch.coverage.literals import TensorSpec
from dispatch.matching import operators, signatures
from tests.helpers import export_right, op_types, tensor

aten = torch.ops.aten
REGISTRY = dispatch.Registry.from_torchlib(23, supplements=False)
BY_NAME = {
    item.name: item
    for name in REGISTRY.operators()[::-1]
    for item in REGISTRY.overloads(name)
    if any("Tensor" in slot.type for slot in operators.identify(name).slots or ())
}


@pytest.mark.parametrize("name", corrections.MORE_DTYPES)
def test_a_function_serves_more_dtypes_than_it_declares(name):
    overload = BY_NAME[name]
    declared, corrected = signatures.read(overload.function)[0], overload.parameters[0]
    operator = operators.identify(overload.operator)
    guess = examples.find(operator)
    gained = [torch.bool, torch.uint8, torch.int16, torch.float16]
    gained = [dtype for dtype in gained if dtype in corrected.allowed - declared.allowed]
    calls = [call for dtype in gained if (call := examples.call_of(operator, guess, dtype))]
    args, kwargs = calls[0]
    assert args[0].dtype in gained

    def model(x):
        filled = torch.utils._pytree.tree_map_only(
            TensorSpec, lambda spec: torch.ones(spec.shape, dtype=spec.dtype), list(args[1:])
        )
        return operator.overload(x, *filled, **kwargs)

    export_right(model, tensor(args[0].dtype, *args[0].shape), registry=REGISTRY.copy(20))


@pytest.mark.parametrize(("name", "parameter"), corrections.ANNOTATIONS)
def test_a_parameter_is_freed_from_another_ones_type_variable(name, parameter):
    overload = BY_NAME[name]
    uncorrected = dataclasses.replace(overload, correct=None)
    for each, is_tied in ((uncorrected, True), (overload, False)):
        variables = {item.name: item.variable for item in each.parameters}
        own = variables.pop(parameter)
        assert (own is not None and own in variables.values()) == is_tied


def test_masks_keep_their_dtype():
    x, mask = tensor(torch.float32, 1, 1, 4, 4), torch.eye(4, dtype=torch.bool)
    export_right(lambda x, m: x.masked_scatter(m, x * 2), x, mask)
    attention = lambda x, m: torch.nn.functional.scaled_dot_product_attention(x, x, x, m)  # noqa: E731
    assert "Attention" in op_types(export_right(attention, x, mask, opset_version=23))


@pytest.mark.parametrize("name", sorted(corrections.SUPERSEDED_IN_TORCH))
def test_torchs_numeric_copies_are_left_out(name):
    modules = {item.function.__module__.partition(".")[0] for item in REGISTRY.overloads(name)}
    assert modules == {"onnxscript"}


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize(
    "request_for_size",
    [{"size": (13, 5)}, {"size": (13, 5), "align_corners": True}, {"scale_factor": (1.05, 1.7)}],
    ids=str,
)
def test_antialiasing_keeps_the_digits_of_float64(mode, request_for_size):
    def model(x):
        return torch.nn.functional.interpolate(x, mode=mode, antialias=True, **request_for_size)

    export_right(model, torch.arange(198.0, dtype=torch.float64).sin().reshape(1, 2, 9, 11) * 9)
