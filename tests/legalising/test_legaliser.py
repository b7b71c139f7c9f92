"""Targets decide, patterns rewrite, and costs choose: all through the one dispatcher."""

import onnx_ir as ir
import pytest
import torch
from onnxscript import FLOAT
from onnxscript import opset18 as op
from torch.nn import functional

import dispatch
from dispatch import Pattern, Verdict
from dispatch.legalising.pattern import LIBRARY
from dispatch.matching.dispatcher import SilentDispatcher
from tests.helpers import codes, export_right, op_types, refusal, tensor


class Saying:
    """A target with one verdict for each of some operators. It keeps what it was asked."""

    def __init__(self, **verdicts):
        self.verdicts, self.asked = verdicts, []

    def judge(self, node):
        self.asked.append(node)
        return self.verdicts.get(node.op_type, Verdict(True))


NO = Verdict(False, "not on this chip")


def test_the_specification_gets_the_plain_node():
    total = dispatch.export(lambda x: x.sum(1), (tensor(torch.int64),), target="spec")
    assert op_types(total) == ["ReduceSum"]
    transform = dispatch.export(torch.fft.rfft, (tensor(torch.float32, 2, 6),), target="spec")
    made = [value.dtype for node in transform.model.graph for value in node.outputs]
    assert "DFT" in op_types(transform) and ir.DataType.DOUBLE not in made


@pytest.mark.parametrize("target", ["onnx", "onnxruntime"])
def test_onnx_runtimes_quirks_are_stepped_round(target):
    export_right(lambda x: x.sum(), torch.tensor([2**60 + 1, 2]), target=target)
    signal = tensor(torch.float32, 1000)
    program = export_right(torch.fft.rfft, signal, target=target, repair="off", tolerance=1e-3)
    made = [value.dtype for node in program.model.graph for value in node.outputs]
    assert codes(program) == [] and ir.DataType.FLOAT in made


@pytest.mark.parametrize(
    ("op_type", "model"),
    [
        ("Neg", torch.neg),
        ("Reciprocal", torch.reciprocal),
        ("GreaterOrEqual", lambda x: x >= 0),
        ("Split", lambda x: x.split([1, 3], 1)),
        ("HardSwish", lambda x: functional.hardswish(x)),
    ],
)
def test_a_forbidden_operator_is_written_through_others(op_type, model):
    assert op_type in op_types(dispatch.export(model, (tensor(),), target="spec"))
    program = export_right(model, tensor(), target=Saying(**{op_type: NO}), repair="off")
    assert op_type not in op_types(program) and codes(program) == ["AD205"]


def test_a_target_sees_shapes_constants_and_list_attributes():
    target = Saying()
    model = lambda x: x.permute(1, 0).clamp(-1, 2)  # noqa: E731
    dispatch.export(model, (tensor(),), target=target, dynamic_shapes=({0: "rows"},))
    asked = {node.op_type: node for node in target.asked}
    assert asked["Transpose"].attribute("perm") == (1, 0)
    rows, columns = asked["Transpose"].shapes[0]
    assert (type(rows), columns) == (str, 4)
    assert any(-1 in node.constants for node in target.asked)


def test_a_wrong_node_is_never_used():
    verdict = Verdict(True, "it is off by one", wrong=True)
    assert (verdict.legal, verdict.status) == (False, "wrong")
    assert "Neg" not in op_types(export_right(torch.neg, tensor(), target=Saying(Neg=verdict)))
    assert "off by one" in str(refusal(torch.erf, tensor(), target=Saying(Erf=verdict)))


def test_a_slow_node_gives_way_only_to_a_cheaper_form():
    slow = Verdict(True, cost=50)
    assert op_types(export_right(torch.neg, tensor(), target=Saying(Neg=slow))) == ["Mul"]
    slower = Saying(Neg=slow, Mul=Verdict(True, cost=90), Div=Verdict(True, cost=90))
    assert "Mul" not in op_types(export_right(torch.neg, tensor(), target=slower))


def test_a_users_overload_comes_first_at_any_cost(registry):
    @registry.register("aten::relu")
    def by_maximum(self: FLOAT):
        return op.Max(self, 0.0)

    target = Saying(Max=Verdict(True, cost=2))
    assert "Relu" not in op_types(
        export_right(torch.relu, tensor(), registry=registry, target=target)
    )


def test_a_users_patterns_chain_and_come_first():
    patterns = [
        Pattern("Erf", lambda x: op.Neg(op.Erf(op.Neg(x)))),
        Pattern("Tanh", lambda x: op.Div(op.Sinh(x), op.Cosh(x))),
        Pattern("Sinh", lambda x: (op.Exp(x) - op.Exp(-x)) / 2),
    ]
    target = Saying(Tanh=NO, Sinh=NO, Erf=NO)
    program = export_right(torch.tanh, tensor(), target=target, patterns=patterns)
    assert {"Cosh", "Exp"} <= {*op_types(program)} and "Sinh" not in op_types(program)
    # The first pattern only leads back to its own node.
    assert codes(refusal(torch.erf, tensor(), target=target, patterns=patterns)) == ["AD301"]


def test_a_pattern_never_drops_an_attribute():
    plain = Pattern("LeakyRelu", lambda x: op.Max(x, x * 0.01))
    model = lambda x: functional.leaky_relu(x, 0.5)  # noqa: E731
    export_right(model, tensor(), target=Saying(LeakyRelu=NO), patterns=[plain])


def declines(*_):
    raise NotImplementedError("not this one")


def crashes(x):
    return {}["missing"]


def test_a_pattern_that_declines_is_not_one_that_crashes():
    def found(function):
        patterns = [Pattern("Neg", function)]
        return export_right(torch.neg, tensor(), target=Saying(Neg=NO), patterns=patterns).report

    assert codes(found(declines)) == ["AD205"]
    assert "AD305" in codes(found(crashes)) and 'return {}["missing"]' in str(found(crashes))
    assert "AD305" in codes(found(lambda x: op.Cast(x, to=ir.DataType.INT64)))
    with pytest.raises(ValueError, match="no operator"):
        Pattern("Negative", declines)


def test_an_overload_that_declines_is_not_one_that_crashes():
    def report(function, operator="aten::relu", model=torch.relu, **options):
        registry = dispatch.Registry.from_torchlib()
        registry.register(operator, function, **options)
        return dispatch.check(model, (tensor(),), registry=registry)

    def loud(found):
        return [item for item in found.diagnostics if item.level != "note"]

    assert loud(report(declines)) == loud(report(lambda x: op.Abs(x), when=declines)) == []
    (warning,) = loud(report(crashes))
    assert warning.code == "AD303" and 'return {}["missing"]' in warning.notes[0]
    (warning,) = loud(report(lambda x: op.Relu(x), when=crashes))
    assert warning.code == "AD110" and "test_legaliser.py" in warning.notes[0]
    (error,) = loud(report(crashes, "testing::double", lambda x: torch.ops.testing.double(x)))
    assert error.level == "error" and 'return {}["missing"]' in error.notes[0]


def test_a_graph_that_needs_no_pattern_looks_none_up(monkeypatch):
    for op_type in ("Relu", "Add"):
        monkeypatch.setitem(LIBRARY, op_type, [Pattern(op_type, crashes)])
    export_right(lambda x: x.relu() + 1, tensor(), patterns=[Pattern("Relu", crashes)])


def test_export_takes_its_candidates_from_the_dispatcher(monkeypatch):
    asked, original = [], dispatch.Dispatcher.dispatch

    def absolute_instead(self, node):
        asked.append(node.target)
        match = original(self, node)
        is_relu = node.target is torch.ops.aten.relu.default
        return self.resolve("aten::abs", node.args[0].meta["val"]) if is_relu else match

    monkeypatch.setattr(SilentDispatcher, "dispatch", absolute_instead)
    assert op_types(dispatch.export(lambda x: x.relu().sin(), (tensor(),), verify=False)) == [
        "Abs",
        "Sin",
    ]
    assert len(asked) == 2


@pytest.mark.parametrize(("opset", "version"), [(11, 6), (13, 7), (17, 8), (20, 9), (21, 10)])
def test_the_lowest_ir_version_is_written(opset, version):
    assert export_right(torch.relu, tensor(), opset_version=opset).model.ir_version == version


def test_a_target_bounds_the_opset_and_the_ir_version():
    old = Saying()
    old.max_opset, old.max_ir_version = 15, 8
    assert export_right(torch.relu, tensor(), target=old).model.opset_imports[""] == 15
    old.max_ir_version = 7
    assert "IR version 8" in str(refusal(torch.relu, tensor(), target=old))
