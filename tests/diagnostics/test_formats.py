import re

import pytest

import dispatch
from tests import troubled
from tests.helpers import ROOT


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
