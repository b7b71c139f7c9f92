import json
import re

import jsonschema
import pytest

import dispatch
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Location
from tests import troubled
from tests.helpers import ROOT, SHARED, fields, needs_shared

HOSTILE = "<script>`|[x](y) {0}\x1b[31m\n# title"


@pytest.fixture(scope="module")
def report():
    found = dispatch.check(*troubled.troubled(), target="onnxruntime").diagnostics
    place = Location(HOSTILE, HOSTILE, source=HOSTILE)
    nowhere = dispatch.Diagnostic(
        rules.SAFE_REPAIR, HOSTILE, HOSTILE, (HOSTILE,), place, (HOSTILE,)
    )
    return dispatch.Report([*found, nowhere])


@pytest.mark.parametrize("format", ["text", "json", "markdown", "sarif"])
def test_every_format_has_every_line_and_is_deterministic(report, format):
    text = report.render(format)
    for item in report.diagnostics[:4]:
        assert re.search(rf"(troubled\.py:|ine\": ){item.location.line}\b", text)
    assert "\x1b" not in text
    first, second = (dispatch.check(*troubled.troubled()).render(format) for _ in range(2))
    assert first == second


def test_json_reads_back(report, tmp_path):
    report.save(tmp_path / "report.json")
    assert dispatch.Report.from_json((tmp_path / "report.json").read_bytes()) == report


def test_a_report_of_format_version_1_still_opens():
    stored = dispatch.Report.from_json((ROOT / "tests/fixtures/report-1.json").read_text())
    assert [item.code for item in stored.diagnostics] == ["AD101", "AD101", "AD101", "AD204"]
    assert stored.diagnostics[3].location.module == "filter"


def test_users_text_stays_inside_code_in_markdown(report):
    prose = re.sub(r"(`+).+?\1", "", report.to_markdown(), flags=re.DOTALL)
    assert "<script>" not in prose and "[x](y)" not in prose


@needs_shared
def test_sarif_passes_the_oasis_schema(report):
    schema = json.loads((SHARED / "data/sarif-schema-2.1.0.json").read_text())
    stored = (ROOT / "tests/fixtures/valid.sarif").read_text()
    for text in (report.to_sarif(), dispatch.Report().to_sarif(), stored):
        assert not list(jsonschema.Draft4Validator(schema).iter_errors(json.loads(text)))


def test_sarif_has_only_the_fields_of_a_log_that_passed_the_schema(report):
    """The OASIS schema is not ours to ship, and it forbids unknown fields."""
    known = set(fields(json.loads((ROOT / "tests/fixtures/valid.sarif").read_text())))
    assert set(fields(json.loads(report.to_sarif()))) <= known


def test_sarif_has_what_github_requires(report):
    log = json.loads(report.to_sarif(ROOT))
    (run,) = log["runs"]
    assert log["version"] == "2.1.0" and log["$schema"] and run["tool"]["driver"]["name"]
    known = {rule["id"]: rule for rule in run["tool"]["driver"]["rules"]}
    for result in run["results"]:
        rule = known[result["ruleId"]]
        for part in ("shortDescription", "fullDescription", "help"):
            assert 0 < len(rule[part]["text"]) <= 1024
        assert result["message"]["text"]
        assert result["partialFingerprints"]["primaryLocationLineHash"]
        place = result["locations"][0]["physicalLocation"]
        assert all(
            place["region"][key] >= 1 for key in "startLine startColumn endLine endColumn".split()
        )
        assert not re.match(r"/|\w+:|$", place["artifactLocation"]["uri"])
    assert (
        run["results"][0]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
        == "tests/troubled.py"
    )
