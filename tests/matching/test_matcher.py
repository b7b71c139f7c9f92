"""The cases that earlier dispatchers got wrong, each through an FX node and through `resolve`."""

from collections.abc import Sequence
from typing import TypeVar

import pytest
import torch
from onnxscript import BFLOAT16, BOOL, FLOAT, FLOAT16, INT32, INT64, UINT8
from onnxscript.onnx_types import TensorType
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import dispatch
from dispatch import dtypes
from tests.helpers import codes, node_for, tensor

aten = torch.ops.aten
Number = TypeVar("Number", FLOAT, INT64, BFLOAT16, UINT8)
Anything = TypeVar("Anything", bound=TensorType)
f32, i64, mask = tensor(), tensor(torch.int64), tensor(torch.bool)
size = ShapeEnv().create_unbacked_symint()


def schemaless(): ...
def tied(self: Number, other: Number): ...
def exact(self: FLOAT, other: INT64): ...
def floats(self: FLOAT, other: FLOAT): ...
def of_bool(self: BOOL): ...
def of_float(self: FLOAT): ...
def of_int32(self: INT32): ...
def of_int64(self: INT64): ...
def generic(self: Anything): ...
def optional_input(self: FLOAT, other: FLOAT | None): ...
def optional_attribute(self: FLOAT, other: int | None = None): ...
def float_list(self: Sequence[FLOAT]): ...
def half_list(self: Sequence[FLOAT16]): ...
def int_list(self: Sequence[int]): ...
def bool_attribute(self: bool): ...
def int_attribute(self: int): ...
def float_attribute(self: float): ...
def with_mode(self: FLOAT, mode: str): ...
def with_device(self: FLOAT, device: str): ...
def renamed(left: FLOAT, right: FLOAT): ...


def matches(functions, target, args, kwargs):
    registry = dispatch.Registry()
    for function in functions:
        registry.register(target, function)
    dispatcher = dispatch.Dispatcher(registry)
    # Three times, so that each level of the cache answers once.
    for _ in range(3):
        yield lambda: dispatcher.dispatch(node_for(target, *args, **kwargs))
    yield lambda: dispatcher.resolve(target, *args, **kwargs)


PERFECT = {
    "one variable takes one dtype": ([exact, tied], (f32, i64), {}, exact),
    "an int fits a float input": ([floats], (f32, 2), {}, floats),
    "a float fits bfloat16": ([tied], (tensor(torch.bfloat16), 2.0), {}, tied),
    "an int fits uint8": ([tied], (tensor(torch.uint8), 2), {}, tied),
    "True is a bool": ([of_bool, of_int64], (True,), {}, of_bool),
    "2**40 needs int64": ([of_int64, of_int32], (2**40,), {}, of_int64),
    "None for an optional input": ([optional_input], (f32, None), {}, optional_input),
    "None for an optional attribute": ([optional_attribute], (f32, None), {}, optional_attribute),
    "an empty list of tensors": ([half_list], ([],), {}, half_list),
    "an empty list as an input": ([of_int64], ([],), {}, of_int64),
    "an empty list as an attribute": ([int_list], ([],), {}, int_list),
    "a symbol and a number": ([of_int64], ([size, 2],), {}, of_int64),
    "two symbols": ([of_int64], ([size, size],), {}, of_int64),
    "a tensor by keyword": ([floats], (f32,), {"other": f32}, floats),
    "a bool attribute": ([bool_attribute, int_attribute], (True,), {}, bool_attribute),
    "an int attribute": ([int_attribute, bool_attribute, float_attribute], (7,), {}, int_attribute),
    "specific before generic": ([of_float, generic], (f32,), {}, of_float),
    "settings may be dropped": (
        [of_float],
        (f32,),
        {"memory_format": torch.contiguous_format, "device": "cpu", "pin_memory": False},
        of_float,
    ),
    "a setting may be required": ([with_device, of_int64], (f32,), {"device": "cpu"}, with_device),
    "a mode is not dropped": ([with_mode, of_float], (f32,), {"mode": "floor"}, with_mode),
    "a tensor is not dropped": ([floats, of_float], (f32, f32), {}, floats),
    "a keyword of None is dropped": ([of_float], (f32,), {"other": None}, of_float),
}


@pytest.mark.parametrize("case", PERFECT)
def test_perfect_matches(case):
    functions, args, kwargs, expected = PERFECT[case]
    for match in matches(functions, schemaless, args, kwargs):
        found = match()
        assert (found.function, found.kind, found.casts) == (expected, "perfect", ())
        assert not found.diagnostics


@pytest.mark.parametrize(
    ("function", "args", "cast"),
    [
        (tied, (f32, i64), ("other", torch.int64, torch.float32, False)),
        (tied, (i64, 2.5), ("self", torch.int64, torch.float32, False)),
        (optional_input, (f32, mask), ("other", torch.bool, torch.float32, False)),
        (of_float, (tensor(torch.float16),), ("self", torch.float16, torch.float32, False)),
        (of_float, (tensor(torch.float64),), ("self", torch.float64, torch.float32, True)),
        (float_list, ([f32, i64],), ("self", torch.int64, torch.float32, True)),
    ],
)
def test_nearest_matches_name_their_casts(function, args, cast):
    for match in matches([function], schemaless, args, {}):
        found = match()
        assert (found.kind, [item[:4] for item in found.casts]) == ("nearest", [cast])
        assert found.diagnostics[0].level == ("warning" if cast[3] else "note")


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (of_bool, (f32,)),
        (of_int64, ([1, 2.5],)),
        (of_int64, (2.5,)),
        (int_attribute, (size,)),
        (floats, (f32, 1j)),
        (float_list, ([f32, tensor(torch.complex64)],)),
        (of_float, (f32, f32)),
    ],
)
def test_refusals(function, args):
    for match in matches([function], schemaless, args, {}):
        with pytest.raises(dispatch.DispatchError, match=function.__name__) as caught:
            match()
        assert codes(caught.value) == ["AD102"]


def test_parameters_may_be_named_otherwise_than_in_aten():
    for match in matches([renamed], aten.mul.Tensor, (f32, f32), {}):
        assert match().kind == "perfect"


@pytest.mark.parametrize("dtype", sorted(dtypes.ALL, key=str), ids=str)
def test_every_dtype_that_onnx_has(dtype):
    for match in matches([generic], schemaless, (torch.empty(2, dtype=dtype),), {}):
        assert match().bindings == {"Anything": dtype}


@pytest.mark.parametrize(
    ("target", "args", "kwargs"),
    [
        (aten.add.Tensor, (f32, f32), {}),
        (aten.add.Tensor, (mask, mask), {}),
        (aten.mul.Tensor, (tensor(torch.uint8),) * 2, {}),
        (aten.scaled_dot_product_attention.default, (f32, f32, f32, f32), {"scale": 0.5}),
        (aten.sum.dim_IntList, (f32, [0, 1]), {}),
    ],
)
def test_correct_calls_of_built_in_functions_get_no_diagnostic(registry, target, args, kwargs):
    match = dispatch.Dispatcher(registry).dispatch(node_for(target, *args, **kwargs))
    assert (match.kind, match.diagnostics) == ("perfect", ())


def test_a_complex_scalar_makes_the_call_complex(registry):
    assert dispatch.Dispatcher(registry).resolve(aten.mul.Tensor, f32, 1j).chosen.overload.complex


def test_meta_values_that_are_plain_or_missing(registry):
    dispatcher, node = dispatch.Dispatcher(registry), node_for(aten.add.Tensor, f32, f32)
    node.args[1].meta["val"] = 3
    assert dispatcher.dispatch(node).kind == "perfect"
    del node.args[1].meta["val"]
    match = dispatcher.dispatch(node)
    assert (match.kind, codes(match)) == ("nearest", ["AD106"])


def test_equal_numbers_of_different_types_are_cached_apart(registry):
    dispatcher = dispatch.Dispatcher(registry)
    for _ in range(3):
        found = [dispatcher.dispatch(node_for(aten.add.Tensor, mask, n)) for n in (True, 1, 1.0)]
        targets = [[cast.target for cast in match.casts] for match in found]
        assert targets == [[], [torch.int64], [torch.float32]]


def test_a_tie_goes_to_the_newer_with_a_note():
    for match in matches([floats, renamed], aten.mul.Tensor, (f32, f32), {}):
        assert (match().function, codes(match())) == (renamed, ["AD108"])


def test_rejected_candidates_give_their_reasons_as_data():
    match = next(matches([of_bool, of_float], schemaless, (f32,), {}))()
    (reason,) = match.candidates[1].reasons
    assert (reason.parameter, reason.given, reason.wanted) == ("self", "float32", ("bool",))


def test_a_thousand_candidates_fit_one_screen():
    def make():
        def overload(self: BOOL): ...

        return overload

    with pytest.raises(dispatch.DispatchError) as caught:
        next(matches([make() for _ in range(1000)], aten.abs.default, (f32,), {}))()
    assert len(str(caught.value).splitlines()) <= 24
    assert "994 more" in str(caught.value)


def test_an_unknown_operator_suggests_near_names(registry):
    with pytest.raises(dispatch.DispatchError, match=r"did you mean aten::softmax\.int"):
        dispatch.Dispatcher(registry).resolve("aten::sofmax.int", f32)


def test_warnings_can_be_errors():
    registry = dispatch.Registry()
    registry.register("aten::abs", of_float)
    with pytest.raises(dispatch.DispatchError, match="AD203"):
        dispatch.Dispatcher(registry, warnings_as_errors=True).resolve("aten::abs", f32.double())
