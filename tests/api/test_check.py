import logging

import onnxscript
import pytest
import torch

import dispatch
from tests import troubled
from tests.helpers import codes, double, export_right, refusal, tensor

op = onnxscript.opset18


def test_every_problem_is_found_in_one_run_at_its_own_line():
    report = dispatch.check(*troubled.troubled(), target="onnxruntime")
    assert not report.ok and codes(report) == ["AD101", "AD101", "AD101", "AD204"]
    for item, line in zip(report.diagnostics, troubled.LINES, strict=True):
        assert item.location.file == troubled.__file__ and line in item.location.source
    eigenvalues, convolution = report.diagnostics[1], report.diagnostics[3]
    assert (eigenvalues.operator, eigenvalues.location.written_operator) == (
        "aten::linalg_eig",
        "aten::linalg_eigvals",
    )
    assert (convolution.location.module, convolution.arguments[0]) == ("filter", "float64")
    model, args = troubled.troubled()
    assert refusal(model, *args).report == report


def test_the_printed_overload_can_be_filled_in(registry):
    model = lambda x: double(x)  # noqa: E731
    (found,) = dispatch.check(model, (tensor(),)).diagnostics
    stub = found.help.partition("\n")[2].replace("...", "return op.Add(x, x)")
    exec(stub, {"registry": registry, "op": op, **vars(onnxscript.onnx_types)})
    export_right(model, tensor(), registry=registry)


def test_an_unused_overload_is_reported(registry):
    registry.register("aten::tanh", lambda self: op.Tanh(self))
    assert codes(dispatch.check(torch.relu, (tensor(),), registry=registry)) == ["AD109"]
    assert "AD109" not in codes(dispatch.check(torch.tanh, (tensor(),), registry=registry))


def test_a_model_on_the_meta_device(tmp_path):
    with torch.device("meta"):
        model, x = torch.nn.Linear(2**20, 2**20, dtype=torch.bfloat16), torch.ones(2, 2**20)
    assert codes(dispatch.check(model, (x.bfloat16(),), target="onnxruntime")) == ["AD202", "AD504"]
    with pytest.raises(ValueError, match="meta device"):
        dispatch.export(model, (x.bfloat16(),), tmp_path / "model.onnx")


def test_a_failed_capture_is_a_diagnostic_that_keeps_its_cause():
    def branching(x):
        return x if x.__array__().dumps() else -x

    (found,) = dispatch.check(branching, (tensor(),)).diagnostics
    assert found.code == "AD401" and "dumps()" in found.location.source
    assert ".numpy()" in str(refusal(branching, tensor()).__cause__)


def test_a_failed_decomposition_is_a_diagnostic(monkeypatch, without_control_flow):
    def fail(*_):
        raise RuntimeError("no luck")

    monkeypatch.setattr(torch.export.ExportedProgram, "run_decompositions", fail)
    # A write to a view is left to torch's own decomposition.
    (found,) = dispatch.check(lambda x: x.relu()[0].add_(1), (tensor(),)).diagnostics
    assert (found.code, found.notes) == ("AD402", ("RuntimeError: no luck",))


def test_repeats_are_grouped_and_logged_at_their_level(caplog):
    def model(x):
        for _ in range(5):
            x = x.relu()
        return x

    with caplog.at_level(logging.INFO, "dispatch"):
        (found,) = dispatch.check(
            model, (tensor(torch.bfloat16),), target="onnxruntime"
        ).diagnostics
    assert found.count == 5
    logged = [record for record in caplog.records if record.name == "dispatch"]
    assert [(record.levelno, record.diagnostic) for record in logged] == [(logging.INFO, found)]


def test_a_rule_of_ones_own():
    def finder(node):
        return "relu is banned" if node.target is torch.ops.aten.relu.default else None

    rule = dispatch.Rule("X1", "no-relu", "warning", "Relu is banned.", "use gelu", finder)
    report = dispatch.check(torch.relu, (tensor(),), rules=[rule])
    assert report.ok and codes(report) == ["X1"]
    assert dispatch.Report.from_json(report.to_json()) == report
    assert not dispatch.check(torch.relu, (tensor(),), rules=[rule], warnings_as_errors=True).ok


def indexed(x, index):
    hidden = x.tanh()[index]
    hidden = hidden.relu()
    return hidden.cumsum(0)


def test_verification_names_a_wrong_overload_in_the_middle():
    args = tensor(), torch.tensor([2, 0])
    whole, node, *_ = refusal(
        indexed, *args, registry=troubled.wrong_relu(), verify=True
    ).diagnostics
    assert (whole.code, node.code, node.operator) == ("AD501", "AD502", "aten::relu")
    assert "hidden.relu()" in node.location.source and "custom <lambda>" in node.notes[1]
    assert codes(export_right(indexed, *args, verify="nodes")) == []


def test_node_by_node_finds_what_the_result_hides():
    model, registry = lambda x: x.relu() * 0, troubled.wrong_relu()
    assert dispatch.check(model, (tensor(),), registry=registry, verify=True).ok
    assert "AD502" in codes(dispatch.check(model, (tensor(),), registry=registry, verify="nodes"))


def test_random_operators_are_not_compared():
    state = torch.get_rng_state()
    report = dispatch.check(lambda x: x + torch.rand_like(x), (torch.ones(3),), verify=True)
    assert report.ok and codes(report) == ["AD503"]
    assert torch.equal(state, torch.get_rng_state())
