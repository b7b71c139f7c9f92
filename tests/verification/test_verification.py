"""Verification refuses each kind of fault and names its stage, and rounding is none."""

import os
import sys
import time

import numpy as np
import onnx_ir as ir
import onnxscript
import pytest
import torch
import torch.nn.functional as F
from onnxscript import opset18 as op
from torch import nn

import dispatch
from dispatch import progress
from dispatch.processes import time_limits
from dispatch.targets.onnxruntime import sessions
from tests.helpers import codes, double, refusal

R, N = torch.randn, ({0: "n"},)


def scaled_sine(factor):
    return {"aten::sin": lambda self: op.Mul(op.Sin(self), op.CastLike(factor, self))}


def waves(x):
    y = x.sin()
    return y * 0.001


class SineToCosine(ir.passes.InPlacePass):
    def call(self, model):
        for node in model.graph:
            node.op_type = "Cos" if node.op_type == "Sin" else node.op_type
        return ir.passes.PassResult(model, True)


class Runtime:
    """ONNX Runtime, with something else done to each result or before it."""

    def __init__(self, change):
        self.change = change

    def judge(self, node):
        return dispatch.Verdict(True)

    def run(self, model, inputs):
        return [self.change(result) for result in sessions.run(model, inputs)]


@pytest.mark.parametrize(
    ("options", "stage", "line"),
    [
        ({"custom_translation_table": scaled_sine(1.01)}, "the translation", "x.sin()"),
        ({"passes": [SineToCosine()]}, 'the pass "SineToCosine"', "x.sin()"),
        ({"target": Runtime(lambda result: result * np.float32(1.01))}, "the runtime", "x.sin()"),
    ],
)
def test_a_fault_is_refused_with_its_stage_and_line(tmp_path, options, stage, line):
    first = refusal(waves, R(8), f=tmp_path / "model.onnx", **options).diagnostics[0]
    assert first.code == "AD501" and first.notes[0] == f"the fault is in {stage}"
    assert line in first.location.source and not os.listdir(tmp_path)


def test_a_fault_of_capture_is_found_on_other_values():
    def model(x):
        return x.abs() if torch.onnx.is_in_onnx_export() else x * x

    # The first program is right on the example alone, so the model is captured again.
    x = R(3)
    torch.testing.assert_close(dispatch.export(model, (torch.ones(3),))(x)[0], x * x)


def test_tolerance_sets_the_bound_and_verification_can_be_turned_off():
    options = {"custom_translation_table": scaled_sine(1.01)}
    assert dispatch.check(waves, (R(8),), tolerance=0.011, **options).ok
    assert not dispatch.check(waves, (R(8),), tolerance=0.009, **options).ok
    assert dispatch.check(waves, (R(8),), verify=False, **options).ok
    with pytest.raises(ValueError, match="relative error"):
        dispatch.check(waves, (R(8),), tolerance=-1)


@pytest.mark.parametrize(
    "then",
    [
        lambda y: y.masked_fill(torch.arange(64) > 9, -1e9),
        lambda y: y + torch.rand_like(y),
        lambda y: y.topk(3),
        lambda y: (y * 100).round(),
        lambda y: y.log(),
    ],
    ids=["mostly masked", "random", "top", "rounded", "NaN"],
)
def test_a_small_fault_is_seen_through_what_excuses_others(then):
    table = {"custom_translation_table": scaled_sine(1.01)}
    assert "AD502" in codes(refusal(lambda x: then(x.sin()), R(64), **table))


INNOCENT = {
    "cancellation": lambda x: (x - x.mean()).sum(),
    "large mean": lambda x: F.layer_norm(x + 1e3, (64,)),
    "constant rows": lambda x: F.instance_norm(torch.ones_like(x)[None] * 0.3 * x[:, :1]),
    "ill-conditioned": lambda x: torch.linalg.inv(x.T @ x + 1e-3 * torch.eye(64)),
    "pole": lambda x: 1 / (x @ x.T - (x @ x.T).mean()),
    "half": lambda x: (x.half() @ x.half().T).softmax(-1),
    "NaN": lambda x: x.log() / 0,
    "random": lambda x: F.dropout(x, 0.5).softmax(-1).multinomial(1),
    "uninitialised": lambda x: torch.empty_like(x),
    "eigenvectors": lambda x: torch.linalg.eigh(x @ x.T),
    "near ties": lambda x: x[(x.softmax(-1).sum(-1)).argmax()],
    "near a step": lambda x: x.softmax(-1).sum(-1).floor(),
    "ties": lambda x: (x > 0).sum(-1).topk(5).indices,
}


@pytest.mark.parametrize("name", INNOCENT)
def test_rounding_and_what_eager_leaves_open_are_no_fault(name):
    report = dispatch.check(INNOCENT[name], (R(32, 64),))
    assert report.ok and "AD504" not in codes(report), report


def test_a_tie_that_eager_defines_is_not_excused():
    table = {
        "aten::argmax": lambda self, dim=None, keepdim=False: op.ArgMax(
            self, keepdims=0, select_last_index=1
        )
    }
    assert "AD501" in codes(
        refusal(lambda x: x.argmax(0), torch.ones(4), custom_translation_table=table)
    )


def test_beside_a_plugins_node_the_others_are_compared(tmp_path):
    acme = onnxscript.values.Opset("acme", 1)

    @onnxscript.script(acme)
    def plugin(x: onnxscript.FLOAT) -> onnxscript.FLOAT:
        return acme.Twice(x)

    def model(x):
        return double(x).sin()

    path, table = tmp_path / "model.onnx", {"testing::double": plugin}
    program = dispatch.export(model, (R(3),), path, custom_translation_table=table)
    assert "AD504" in codes(program) and path.exists()
    assert "AD502" in codes(refusal(model, R(3), custom_translation_table=table | scaled_sine(2.0)))


def test_a_stand_in_that_cannot_load_the_file_is_a_note():
    layer = nn.Conv1d(1, 1, 1).double()
    assert codes(dispatch.check(layer, (R(1, 1, 2).double(),), target="spec")) == ["AD504"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "trouble", [lambda: os.abort(), lambda: time.sleep(99)], ids=["crash", "hang"]
)
def test_trouble_at_a_made_up_size_costs_only_that_trial(monkeypatch, trouble):
    monkeypatch.setattr(time_limits, "for_trial", lambda _: 2.0)
    target = Runtime(lambda result: trouble() if len(result) == 1 else result)
    (warning,) = dispatch.check(waves, (R(4),), dynamic_shapes=N, target=target).diagnostics
    assert (warning.code, warning.level) == ("AD504", "warning") and "== 1" in warning.headline


def test_a_crash_on_an_empty_axis_becomes_a_guard():
    target = Runtime(lambda result: result if len(result) else os.abort())
    (warning,) = dispatch.check(waves, (R(4),), dynamic_shapes=N, target=target).diagnostics
    assert warning.headline == "the model holds only where x.shape[0] != 0"


def test_python_that_does_not_end_is_stopped_whatever_it_catches():
    with pytest.raises(TimeoutError), time_limits.limited_to(0.05):
        while True:
            try:  # noqa: SIM105
                sum(range(100))
            except Exception:
                pass


@pytest.mark.parametrize("verbose", [None, False])
def test_progress_is_shown_on_a_terminal(monkeypatch, capsys, verbose):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    dispatch.export(waves, (R(4),), verbose=verbose)
    assert ("Verifying" in capsys.readouterr().err) == (verbose is None)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs forks")
def test_eager_may_crash_on_an_empty_input():
    def model(x):
        if not torch.compiler.is_exporting() and not len(x):
            os.abort()
        return x + 1

    assert dispatch.check(model, (R(4),), dynamic_shapes=N).ok


def test_no_input_is_made_up_that_an_operator_trusts():
    args, shapes = (R(4), torch.arange(4.0)), (None, {0: "n"})
    report = dispatch.check(
        lambda x, edges: torch.bucketize(x, edges[1:]), args, dynamic_shapes=shapes
    )
    assert report.ok and "needs fit values in edges" in str(report)
    table = {"custom_translation_table": scaled_sine(1.01), "dynamic_shapes": shapes}
    assert "AD501" in codes(
        refusal(lambda x, y: torch.bucketize(x, y.sort()[0]) + x.sin(), *args, **table)
    )


def test_a_search_in_what_made_up_inputs_leave_unsorted_is_not_compared():
    def sampled(depths, chances):
        widths = depths[:, 1:] - depths[:, :-1]
        return torch.searchsorted(widths.cumsum(1), chances)

    example = torch.rand(3, 8).sort().values, torch.rand(3, 40) / 2
    shapes = {0: "rays", 1: "samples"}, {0: "rays"}
    assert dispatch.export(sampled, example, dynamic_shapes=shapes).report.ok
