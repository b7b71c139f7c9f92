"""The OASIS schema is not ours to ship, so `SHAPE` states what our logs use of it.

`SHAPE` also has the stricter rules of GitHub code scanning, from its pages "SARIF support for code
scanning" and "SARIF results exceed one or more limits".
"""

import gzip
import json

import jsonschema
import pytest

import dispatch
from dispatch.diagnostics import rules
from tests.helpers import ROOT, SHARED, needs_shared


def record(**fields):
    """An object with all of these fields, and no other."""
    return {
        "type": "object",
        "properties": fields,
        "required": list(fields),
        "additionalProperties": False,
    }


def array(item, least, most):
    return {"type": "array", "items": item, "minItems": least, "maxItems": most}


TEXT = {"type": "string", "minLength": 1}
POSITIVE = {"type": "integer", "minimum": 1}
LEVEL = {"enum": ["note", "warning", "error"]}
DESCRIPTION = record(text=TEXT | {"maxLength": 1024})
RULE = record(
    id=TEXT,
    name=TEXT | {"maxLength": 255},
    shortDescription=DESCRIPTION,
    fullDescription=DESCRIPTION,
    help=record(text=TEXT),
    defaultConfiguration=record(level=LEVEL),
)
PLACE = record(
    # A relative path or a file URI, with no character that a URI must escape.
    artifactLocation=record(uri=TEXT | {"pattern": r"^(file:///|(?!/))[A-Za-z0-9_.~%/-]+$"}),
    region=record(startLine=POSITIVE, startColumn=POSITIVE, endLine=POSITIVE, endColumn=POSITIVE),
)
RESULT = record(
    ruleId=TEXT,
    ruleIndex={"type": "integer", "minimum": 0},
    level=LEVEL,
    message=record(text=TEXT),
    locations=array(record(physicalLocation=PLACE), 1, 10),
    partialFingerprints=record(primaryLocationLineHash=TEXT),
    occurrenceCount=POSITIVE,
)
RUN = record(
    tool=record(driver=record(name=TEXT, semanticVersion=TEXT, rules=array(RULE, 1, 25_000))),
    columnKind={"enum": ["unicodeCodePoints", "utf16CodeUnits"]},
    results=array(RESULT, 0, 25_000),
)
SHAPE = record(**{"$schema": TEXT}, version={"enum": ["2.1.0"]}, runs=array(RUN, 1, 20))


@pytest.fixture
def logs(report):
    """Real findings; none; and a user's rule with long texts, in a file with an awkward name."""
    rule = dispatch.Rule("MINE1", "n" * 300, "warning", "d" * 2000, "none")
    place = dispatch.Location(file="my models/mod\u00e8le #1.py", line=3, source="    y = x")
    own = dispatch.Report([dispatch.Diagnostic(rule, name, location=place) for name in "ab"])
    return [json.loads(item.to_sarif(ROOT)) for item in (report, dispatch.Report(), own)]


def test_logs_have_the_shape_that_github_requires(logs):
    for log in logs:
        jsonschema.Draft4Validator(SHAPE).validate(log)
        (run,) = log["runs"]
        codes = [rule["id"] for rule in run["tool"]["driver"]["rules"]]
        prints = [item["partialFingerprints"]["primaryLocationLineHash"] for item in run["results"]]
        assert len(set(codes)) == len(codes) and len(set(prints)) == len(prints)
        for result in run["results"]:
            region = result["locations"][0]["physicalLocation"]["region"]
            assert codes[result["ruleIndex"]] == result["ruleId"]
            assert region["startColumn"] < region["endColumn"]


def test_paths_are_relative_to_the_root(logs):
    place = logs[0]["runs"][0]["results"][0]["locations"][0]["physicalLocation"]
    assert place["artifactLocation"]["uri"] == "tests/troubled.py"


def test_the_shape_takes_a_stored_log_that_passed_the_oasis_schema():
    stored = json.loads((ROOT / "tests/fixtures/valid.sarif").read_text())
    jsonschema.Draft4Validator(SHAPE).validate(stored)


@needs_shared
def test_logs_pass_the_oasis_schema(logs):
    schema = json.loads((SHARED / "data/sarif-schema-2.1.0.json").read_text())
    for log in [*logs, json.loads((ROOT / "tests/fixtures/valid.sarif").read_text())]:
        jsonschema.Draft4Validator(schema).validate(log)


@pytest.mark.slow
def test_a_long_report_keeps_its_errors_within_githubs_limits():
    notes = [dispatch.Diagnostic(rules.SAFE_REPAIR, f"note {n}") for n in range(25_000)]
    text = dispatch.Report([*notes, dispatch.Diagnostic(rules.INVALID_CALL, "error")]).to_sarif()
    results = json.loads(text)["runs"][0]["results"]
    assert len(results) == 25_000 and results[0]["level"] == "error"
    assert len(gzip.compress(text.encode())) < 10_000_000
