"""Follows the walk-throughs of CONTRIBUTING.md in a copy of the repository."""

import os
import re
import shlex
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

    commands = re.findall(r"`\.venv/bin/pytest (.*?)`", GUIDE)
    assert len(commands) == GUIDE.count("\n## Add ")
    for command in commands:
        subprocess.run(
            [sys.executable, "-m", "pytest", "-q", *shlex.split(command)],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(tmp_path)},
            check=True,
        )
