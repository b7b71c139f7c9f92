import os
import subprocess
import sys

import pytest

import dispatch
from tests.helpers import ROOT

PIP = [sys.executable, "-m", "pip", "-q"]


def test_the_public_names():
    expected = """BaseTarget Candidate Cast Decomposition Diagnostic DispatchError Dispatcher
    KernelTarget Level Location Match MatchKind Options Pattern Registry Report Rule Runner
    RuntimeTarget Score Target TypedNode Verdict apply check export export_generator"""
    assert dispatch.__all__ == expected.split()
    assert all(getattr(dispatch, name).__name__ == name for name in dispatch.__all__)


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_exports_a_model(source, tmp_path):
    requirement, site = f"git+{ROOT.as_uri()}", tmp_path / "site"
    if source == "wheel":
        subprocess.run([*PIP, "wheel", "--no-deps", "-w", tmp_path, requirement], check=True)
        (requirement,) = tmp_path.glob("*.whl")
    subprocess.run([*PIP, "install", "--no-deps", "--target", site, requirement], check=True)
    assert (site / "dispatch/py.typed").exists() and (
        site / "dispatch/coverage/matrix.html"
    ).exists()
    script = """
import dispatch, torch
dispatch.export(torch.nn.Linear(2, 2), (torch.ones(2),), "model.onnx", verify=True)
print(dispatch.__file__)
"""
    environment = os.environ | {"PYTHONPATH": str(site)}
    command = [sys.executable, "-c", script]
    output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert output.startswith(str(site)) and (tmp_path / "model.onnx").exists()
