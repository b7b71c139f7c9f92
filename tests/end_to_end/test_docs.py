import re
import shlex
import shutil
import subprocess
import sys

import pytest

import dispatch
from dispatch.cli.main import main
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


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
    exec(compile(source, str(page), "exec"), {"__name__": "example"})


@pytest.mark.parametrize(
    ("body", "last"),
    [("x.double() * steps", "Mul"), ("x.max(0)[0] - steps", "Sub"), ("(x * 2).add_(steps)", "Add")],
)
def test_the_exporters_loop_takes_other_models(body, last):
    (source,) = blocks(ROOT / "docs/exporters.md", "python")
    names = {}
    exec(source.rpartition("assert")[0].replace("x * steps", body), names)
    assert last in [node.op_type for node in names["graph"]]


def test_commands_run(workspace):
    lines = "".join(blocks(ROOT / "docs/command-line.md", "sh")).splitlines()
    statuses = {line: main(shlex.split(line)[1:]) for line in lines}
    # The example log has an unsupported operator.
    assert statuses == {line: int(" scan " in line) for line in lines} and len(lines) > 5


def test_the_diagnostic_in_the_readme_is_real(workspace, capsys):
    command, _, shown = blocks(ROOT / "README.md", "console")[0].partition("\n")
    assert main(shlex.split(command)[2:]) == 1
    assert capsys.readouterr().out.replace(f"{workspace}/", "") == shown


def test_the_page_of_codes_is_current():
    output = subprocess.check_output([sys.executable, ROOT / "docs/generate.py"], text=True)
    assert output == (ROOT / "docs/codes.md").read_text(), "run `make docs`"


def test_the_reference_has_every_public_name():
    text = (ROOT / "docs/api.md").read_text()
    assert [name for name in dispatch.__all__ if f"`{name}" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
