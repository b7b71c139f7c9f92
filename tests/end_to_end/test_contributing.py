"""Follows the walk-throughs of CONTRIBUTING.md in a copy of the repository."""

import os
import re
import shutil
import subprocess
import sys
import textwrap

import pytest

from tests.helpers import ROOT

GUIDE = (ROOT / "CONTRIBUTING.md").read_text()


def patched(text, diff):
    """Apply a diff that only adds lines. Its hunks are separated by a line of dots."""
    for hunk in diff.split(" ...\n"):
        lines = hunk.splitlines(keepends=True)
        before = "".join(line[1:] for line in lines if line.startswith(" "))
        assert text.count(f"\n{before}") == 1, before
        text = text.replace(f"\n{before}", "\n" + "".join(line[1:] for line in lines))
    return text


@pytest.mark.slow
def test_each_walk_through_ends_in_passing_tests(tmp_path):
    for folder in ("dispatch", "tests", "conformance", "benchmarks"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    for language, block in re.findall(r"```(python|diff)\n(.*?)   ```", GUIDE, re.DOTALL):
        heading, _, body = textwrap.dedent(block).partition("\n")
        path = tmp_path / heading.strip("# ")
        path.parent.mkdir(exist_ok=True)
        path.write_text(patched(path.read_text(), body) if language == "diff" else body)

    commands = re.findall(r'`\.venv/bin/pytest ([^ `]+)(?: -k "(.*?)")?`', GUIDE)
    assert len(commands) == GUIDE.count("\n## Add ")
    # One process runs them all, since each start takes seconds.
    selection = " or ".join(chosen or os.path.basename(path) for path, chosen in commands)
    paths = [path for path, _ in commands]
    command = [sys.executable, "-m", "pytest", "-v", *paths, "-k", selection]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert [path for path in paths if not re.search(f"{path}::.* PASSED", done.stdout)] == []
