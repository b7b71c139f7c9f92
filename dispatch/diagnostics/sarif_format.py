"""Diagnostics as SARIF 2.1.0, within the stricter rules of GitHub code scanning."""

import collections
import hashlib
import json
import pathlib
import re
import urllib.parse
from collections.abc import Sequence
from typing import Any

from dispatch.diagnostics.record import Diagnostic, one_line
from dispatch.diagnostics.rules import CATALOGUE, Rule
from dispatch.version import VERSION

SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
_MAX_RESULTS = 25_000
_MAX_DESCRIPTION = 1024
_MAX_NAME = 255
# GitHub shows no result that lacks a file and a line.
_UNKNOWN_FILE = "unknown-source"


def write(diagnostics: Sequence[Diagnostic], root: pathlib.Path) -> str:
    """Render one run. Errors come first, so the cap on results drops notes before them."""
    rules = CATALOGUE | {item.code: item.rule for item in diagnostics}
    codes = sorted(rules)
    seen: collections.Counter[str] = collections.Counter()
    results = []
    for item in diagnostics[:_MAX_RESULTS]:
        uri = _uri(item.location.file, root)
        # The line's text rather than its number, so that an alert survives edits above it.
        identity = [item.code, uri, item.location.source, item.operator, item.arguments]
        digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]
        seen[digest] += 1
        results.append(
            {
                "ruleId": item.code,
                "ruleIndex": codes.index(item.code),
                "level": item.level,
                "message": {"text": _message(item)},
                "locations": [_location(item, uri)],
                "partialFingerprints": {"primaryLocationLineHash": f"{digest}:{seen[digest]}"},
                "occurrenceCount": max(item.count, 1),
            }
        )
    driver = {
        "name": "aten-dispatch",
        "semanticVersion": VERSION,
        "rules": [_rule(rules[code]) for code in codes],
    }
    run = {"tool": {"driver": driver}, "columnKind": "unicodeCodePoints", "results": results}
    return json.dumps({"$schema": SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2)


def _rule(rule: Rule) -> dict[str, Any]:
    return {
        "id": rule.code,
        "name": rule.name[:_MAX_NAME],
        "shortDescription": {"text": _escape(rule.summary)[:_MAX_DESCRIPTION]},
        "fullDescription": {"text": _escape(rule.description)[:_MAX_DESCRIPTION]},
        "help": {"text": _escape(rule.help)},
        "defaultConfiguration": {"level": rule.level},
    }


def _escape(text: str) -> str:
    """SARIF reads `{0}` as a placeholder and `[text](target)` as a link."""
    return re.sub(r"([\\\[\]])", r"\\\1", text).replace("{", "{{").replace("}", "}}")


def _message(item: Diagnostic) -> str:
    facts = [f"{label}: {text}" for label, text in item.facts()]
    return _escape("\n".join([one_line(item.headline) + ".", *facts, f"help: {item.help}"]))


def _uri(file: str | None, root: pathlib.Path) -> str:
    path = (root / (file or _UNKNOWN_FILE).replace("\0", "")).resolve()
    if path.is_relative_to(root):
        return urllib.parse.quote(path.relative_to(root).as_posix(), errors="replace")
    return path.as_uri()


def _location(item: Diagnostic, uri: str) -> dict[str, Any]:
    line = max(item.location.line or 1, 1)
    source = item.location.source or " "
    region = {
        "startLine": line,
        "startColumn": 1 + len(source.rstrip()) - len(source.strip()),
        "endLine": line,
        "endColumn": 1 + len(source),
    }
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}
