"""Targets that probe. The runtimes here are ONNX Runtime with a fault put in."""

import json
import os
import signal
import subprocess
import sys
import threading
import time

import onnx
import pytest
import torch

import dispatch
from dispatch.targets import cache
from dispatch.targets.onnxruntime import sessions
from tests.helpers import codes, export_right, op_types, refusal, tensor

FLOAT = "tensor(float)"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.FOLDER_VARIABLE, str(tmp_path / "cache"))


def unary(op_type):
    return dispatch.TypedNode("", op_type, 20, (FLOAT,), (FLOAT,), shapes=((3, 4),))


def faulty(**faults):
    """Return a `run` on which each named operator raises, crashes, hangs or is wrong."""

    def run(model, inputs):
        found = {faults.get(node.op_type) for node in onnx.load_from_string(model).graph.node}
        if "raises" in found:
            raise NotImplementedError("not on this chip")
        if "crashes" in found:
            os.kill(os.getpid(), signal.SIGSEGV)
        if "hangs" in found:
            time.sleep(600)
        results = sessions.run(model, inputs)
        return [result + 1 for result in results] if "is wrong" in found else results

    return run


def test_an_error_a_crash_a_hang_and_a_wrong_value_are_each_a_verdict():
    run = faulty(Sin="raises", Cos="crashes", Tan="hangs", Exp="is wrong")
    target = dispatch.RuntimeTarget("chip", run, timeout=5)
    reasons = {"Sin": "not on this chip", "Cos": "crashed", "Tan": "no answer", "Exp": "wrongly"}
    for op_type, reason in reasons.items():
        verdict = target.judge(unary(op_type))
        assert verdict.legal is False and reason in verdict.reason
        assert verdict.wrong == (op_type == "Exp")
    assert target.judge(unary("Tanh")).legal is True


def test_export_works_around_a_wrong_node_and_remembers_it(tmp_path):
    run = faulty(Gelu="is wrong", Sin="raises")
    gelu = torch.nn.GELU()
    first, second = (dispatch.RuntimeTarget("chip", run) for _ in range(2))
    for target in (first, second):
        assert "Gelu" not in op_types(export_right(gelu, tensor(), target=target))
    assert first.probes_run > 0 and second.probes_run == 0

    assert "not on this chip" in str(refusal(torch.sin, tensor(), target=first))
    first.save(path := tmp_path / "chip.json")
    assert "Gelu" not in op_types(export_right(gelu, tensor(), target=path))
    assert codes(dispatch.check(torch.sin, (tensor(),), target=path)) == ["AD301"]
    assert codes(dispatch.check(torch.tanh, (tensor(),), target=path)) == ["AD304"]
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 99}))
    with pytest.raises(ValueError, match="version 99"):
        dispatch.check(torch.sin, (tensor(),), target=path)


def test_another_function_under_the_same_name_is_probed_afresh():
    assert dispatch.RuntimeTarget("chip", faulty()).judge(unary("Sin")).legal
    assert not dispatch.RuntimeTarget("chip", faulty(Sin="raises")).judge(unary("Sin")).legal


def test_verification_runs_on_the_targets_own_runtime():
    def run(model, inputs):
        is_whole_model = len(onnx.load_from_string(model).graph.node) > 1
        return [result + is_whole_model for result in sessions.run(model, inputs)]

    target = dispatch.RuntimeTarget("chip", run)
    report = dispatch.check(lambda x: x.sin().cos(), (tensor(),), target=target, verify=True)
    assert "AD501" in codes(report)


def test_the_model_keeps_to_the_opset_and_ir_version_that_the_runtime_loads():
    def run(model, inputs):
        parsed = onnx.load_from_string(model)
        if parsed.opset_import[0].version > 15 or parsed.ir_version > 8:
            raise ValueError("too new")
        return sessions.run(model, inputs)

    target = dispatch.RuntimeTarget("chip", run)
    assert (target.max_opset, target.max_ir_version) == (15, 8)
    program = dispatch.export(torch.nn.Linear(4, 2), (tensor(),), target=target, verify=True)
    assert program.model.opset_imports[""] == 15


def test_a_function_that_cannot_be_pickled_runs_in_a_fork():
    handle, parent = threading.Lock(), os.getpid()

    def run(model, inputs):
        assert os.getpid() != parent
        with handle:
            return sessions.run(model, inputs)

    assert dispatch.RuntimeTarget("chip", run).judge(unary("Sin")).legal is True


def test_a_script_without_a_main_guard_probes_once_and_in_its_first_run_only(tmp_path):
    script = """
import dispatch
from dispatch.targets.onnxruntime import sessions

def helper(model, inputs):
    return sessions.run(model, inputs)

print("started")
target = dispatch.RuntimeTarget("chip", lambda model, inputs: helper(model, inputs))
node = dispatch.TypedNode("", "Sin", 20, ("tensor(float)",), ("tensor(float)",))
print(target.judge(node).legal, target.probes_run > 0)
"""
    outputs = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
    assert outputs == ["started\nTrue True\n", "started\nTrue False\n"]


def test_a_damaged_or_unwritable_cache_is_an_empty_one(tmp_path, monkeypatch):
    cache.append("name", {"a": 1})
    cache.append("name", {"b": 2})
    file = cache.folder() / "name.log"
    file.write_bytes(file.read_bytes().replace(b'"a": 1', b'"a": 7') + b"\n\xff{")
    cache.append("name", {"c": 3})
    assert list(cache.read("name")) == [{"b": 2}, {"c": 3}]
    monkeypatch.setenv(cache.FOLDER_VARIABLE, str(file))
    cache.append("name", {"d": 4})
    assert list(cache.read("name")) == []


@pytest.mark.parametrize(
    ("arguments", "keywords", "error"),
    [
        ((" ", print), {}, ValueError),
        (("chip", "run"), {}, TypeError),
        (("chip", print), {"timeout": 0}, ValueError),
    ],
)
def test_bad_arguments_are_refused(arguments, keywords, error):
    with pytest.raises(error):
        dispatch.RuntimeTarget(*arguments, **keywords)
