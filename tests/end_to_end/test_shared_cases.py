"""The reference tests of safe defaults, where they lie beside the checkout."""

import subprocess
import sys

import pytest

from tests.helpers import ROOT, SHARED, needs_shared


@needs_shared
@pytest.mark.slow
def test_every_default_case_passes():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--rootdir", ROOT]
    done = subprocess.run([*command, SHARED / "default_cases.py"], cwd=ROOT, capture_output=True)
    assert done.returncode == 0, done.stdout.decode()[-4000:]
