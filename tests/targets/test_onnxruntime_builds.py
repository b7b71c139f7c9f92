"""Builds of ONNX Runtime other than the installed one, played by it with one call changed."""

import os
import signal

import pytest
import torch

import dispatch
from dispatch.targets import cache
from dispatch.targets.onnxruntime import builds, sessions
from tests.helpers import codes, export_right, op_types, tensor


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Return a function that installs another answer to the questions about a build."""

    def forget():
        builds.installed.cache_clear()
        dispatch.KernelTarget.from_onnxruntime.cache_clear()

    def install(ask):
        forget()
        monkeypatch.setattr(sessions, "ask", ask)

    monkeypatch.setenv(cache.FOLDER_VARIABLE, str(tmp_path))
    yield install
    forget()


def test_a_build_that_crashes_when_asked_gets_the_shipped_table_once(build, tmp_path):
    crashes = tmp_path / "crashes"

    def ask(question, model=b""):
        # In the child, the module is as it was.
        if question == "kernels":
            with crashes.open("a") as file:
                file.write("once")
            os.kill(os.getpid(), signal.SIGSEGV)
        return sessions.ask(question, model)

    for _ in range(2):
        build(ask)
        program = export_right(torch.add, tensor(torch.bfloat16), tensor(torch.bfloat16))
        assert "Cast" in op_types(program) and codes(program) == ["AD202"]
    assert crashes.read_text() == "once"


def test_an_old_build_is_given_an_opset_and_an_ir_version_that_it_loads(build):
    def ask(question, model=b""):
        import onnx

        parsed = onnx.load_from_string(model)
        if question == "load" and (parsed.ir_version > 8 or parsed.opset_import[0].version > 17):
            raise ValueError("too new")
        return sessions.ask(question, model)

    build(ask)
    model = export_right(torch.nn.LayerNorm(4), tensor()).model
    assert (model.opset_imports[""], model.ir_version) == (17, 8)


def test_a_build_that_does_not_import_shows_its_own_error(build):
    def ask(question, model=b""):
        raise ImportError("libcudnn.so.9: cannot open shared object file")

    build(ask)
    with pytest.raises(ImportError, match=r"installed, but does not load.*libcudnn"):
        dispatch.export(torch.relu, (tensor(),), target="onnxruntime")
