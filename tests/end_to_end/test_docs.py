import re
import shlex
import shutil
import subprocess
import sys

import pytest

import dispatch
from dispatch.cli.main import main
from dispatch.diagnostics.rules import CATALOGUE
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def downloading_examples(page):
    """Blocks marked `py` are slow, or include a file of examples/, which has a test of its own."""
    return [block for block in blocks(page, "py") if not block.startswith("--8<--")]


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    for folder in ("examples", "tests/fixtures"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_run(page, workspace):
    source = "\n".join(blocks(page, "python"))
    assert "assert " in source
    # Loops are followed in a model's source, which must be in a file.
    script = workspace / f"{page.stem}_example.py"
    script.write_text(source)
    exec(compile(source, str(script), "exec"), {"__name__": "example"})


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if downloading_examples(page)], ids=lambda page: page.name
)
def test_examples_that_download_a_model_run(page, workspace):
    exec(compile("\n".join(downloading_examples(page)), str(page), "exec"), {"__name__": "example"})
    assert list(workspace.rglob("*.onnx"))


def test_commands_run(workspace):
    lines = "".join(blocks(ROOT / "docs/command-line.md", "sh")).splitlines()
    statuses = {line: main(shlex.split(line)[1:]) for line in lines}
    # The example log has an unsupported operator.
    assert statuses == {line: int(" scan " in line) for line in lines} and len(lines) > 5


def test_the_diagnostic_in_the_readme_is_real(workspace, capsys):
    command, _, shown = blocks(ROOT / "README.md", "console")[0].partition("\n")
    assert main(shlex.split(command)[2:]) == 1
    assert capsys.readouterr().out.replace(f"{workspace}/", "") == shown


@pytest.mark.slow
def test_the_site_has_every_public_name_and_code(tmp_path):
    """The build is strict, so it also fails on a link or an anchor that leads nowhere."""
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    reference, codes = ((tmp_path / name).read_text() for name in ("api.html", "codes.html"))
    assert [name for name in dispatch.__all__ if f'id="dispatch.{name}"' not in reference] == []
    assert [code for code in CATALOGUE if f'id="{code.lower()}"' not in codes] == []
