import math
import operator

import onnxscript
import pytest
import torch
from onnxscript import BOOL, FLOAT
from onnxscript import opset18 as op

import dispatch
from tests.helpers import codes, double, export_right, op_types, tensor

aten = torch.ops.aten


def plain(self: FLOAT) -> FLOAT:
    return op.Abs(self)


@onnxscript.script()
def scripted(self: FLOAT) -> FLOAT:
    return op.Max(self, op.Neg(self))


traced = onnxscript.values.TracedOnnxFunction(onnxscript.values.Opset("testing", 1), plain)


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("aten::add.Tensor", "aten::add.Tensor"),
        ("aten.add.Tensor", "aten::add.Tensor"),
        (aten.add.Tensor, "aten::add.Tensor"),
        ("aten::relu.default", "aten::relu"),
        (aten.relu, "aten::relu"),
        (aten.sym_size, "aten::sym_size.int"),
        (double, "testing::double"),
        (operator.add, "_operator::add"),
        (math.ceil, "math::ceil"),
        (torch.sym_max, "torch::sym_max"),
        (torch.ops.higher_order.cond, "higher_order::cond"),
    ],
)
def test_every_spelling_of_an_operator_is_one_key(key, name):
    registry = dispatch.Registry(opset=20)
    assert not registry.is_registered(key)
    registry.register(key, lambda *args, **kwargs: None)
    assert registry.operators() == [name]


def test_an_ambiguous_packet_lists_its_overloads(registry):
    with pytest.raises(dispatch.DispatchError, match="Tensor, Scalar"):
        registry.register(aten.add, plain)


def test_a_misspelt_operator_suggests_the_right_one(registry):
    with pytest.raises(dispatch.DispatchError, match="did you mean aten::relu"):
        registry.register("aten::rellu", plain)


@pytest.mark.parametrize(
    ("function", "first"), [(plain, "Abs"), (scripted, "Neg"), (traced, "Abs")]
)
def test_each_kind_of_function_is_exported_and_left_unchanged(registry, function, first):
    before = set(vars(function)) - {"_op_signature"}
    assert registry.register("aten::abs")(function) is function
    assert dispatch.Dispatcher(registry).resolve("aten::abs", tensor()).function is function
    assert op_types(export_right(torch.abs, tensor(), registry=registry))[0] == first
    assert set(vars(function)) - {"_op_signature"} == before


def test_custom_overloads_lie_over_built_in_ones_and_can_be_removed(registry):
    dispatcher = dispatch.Dispatcher(registry)
    built_in = dispatcher.resolve("aten::abs", tensor()).function
    registry.register("aten::abs", plain)
    assert [item.function for item in registry.custom_overloads()] == [plain]
    assert registry.is_overridden("aten::abs")
    assert not dispatch.Registry.from_torchlib().is_overridden("aten::abs")
    assert dispatcher.resolve("aten::abs", tensor()).function is plain
    registry.unregister("aten::abs", plain)
    assert dispatcher.resolve("aten::abs", tensor()).function is built_in
    with pytest.raises(KeyError):
        registry.unregister("aten::abs")


def too_few(self: FLOAT): ...
def too_many(self: FLOAT, other: FLOAT, third: FLOAT, fourth: FLOAT): ...
def wrong_kind(self: int, other: BOOL): ...


@pytest.mark.parametrize(
    ("function", "reason"), [(too_few, "`other`"), (too_many, "`third`"), (wrong_kind, "`self`")]
)
def test_a_function_that_can_never_bind_is_refused(registry, function, reason):
    with pytest.raises(dispatch.DispatchError, match=reason):
        registry.register("aten::mul.Tensor", function)
    assert not registry.custom_overloads()


@pytest.mark.parametrize(
    ("registered", "chosen"),
    [
        (range(7, 12), {16: 11, 7: 7, 8: 8, 9: 9, 10: 10, 11: 11}),
        ([9, 10, 16], {16: 16, 15: 10, 10: 10, 9: 9, 8: 9, 7: 9}),
        ([7, 9, 10, 16], {16: 16, 10: 10, 9: 9, 8: 9, 7: 7}),
        ([17], {16: None}),
        ([], {16: None, 9: None, 8: None}),
        ([9], {9: 9, 8: 9}),
        ([1], {16: 1, 8: None}),
        ([7], {8: None}),
    ],
)
def test_opset_selection(registered, chosen):
    for opset, expected in chosen.items():
        registry = dispatch.Registry(opset=opset)
        for since in registered:
            registry.register("aten::abs", lambda self: None, since_opset=since)
        try:
            found = dispatch.Dispatcher(registry).resolve("aten::abs", tensor())
        except dispatch.DispatchError as error:
            assert (expected, codes(error)) == (None, ["AD101"])
        else:
            assert found.chosen.overload.since_opset == expected


def test_a_predicate_sees_the_arguments_of_each_call(registry):
    registry.register("aten::abs", plain, when=lambda self: self.shape[0] == 1)
    resolve = dispatch.Dispatcher(registry).resolve
    chosen = [resolve("aten::abs", torch.ones(size)).function is plain for size in (1, 2, 1)]
    assert chosen == [True, False, True]


def test_the_default_overload_stands_in_only_where_the_schemas_agree():
    library = torch.library.Library("standing", "FRAGMENT")
    library.define("negate(Tensor self) -> Tensor")
    library.define("negate.same(Tensor self) -> Tensor")
    registry = dispatch.Registry()
    registry.register("standing::negate", plain)
    registry.register("aten::view", lambda self, size: None)
    resolve = dispatch.Dispatcher(registry).resolve
    assert codes(resolve("standing::negate.same", tensor())) == ["AD107"]
    with pytest.raises(dispatch.DispatchError, match="AD101"):
        resolve("aten::view.dtype", tensor(), torch.int32)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: dispatch.Registry(opset="20"), "opset"),
        (lambda: dispatch.Registry().register("aten::abs", 3), "function"),
        (lambda: dispatch.Dispatcher({}), "registry"),
        (lambda: dispatch.Dispatcher(dispatch.Registry()).dispatch("add"), "node"),
        (lambda: dispatch.export(torch.abs, (tensor(),), repair="maybe"), "repair"),
        (lambda: dispatch.check(3), "model"),
    ],
)
def test_a_wrong_argument_type_is_named(call, name):
    with pytest.raises(TypeError, match=name):
        call()
