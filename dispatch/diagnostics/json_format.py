"""Diagnostics as versioned JSON, and back."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

from dispatch.diagnostics.record import Diagnostic, Location
from dispatch.diagnostics.rules import Rule
from dispatch.files import field, json_document

FORMAT = "aten-dispatch-report"
VERSION = 1

_FIELDS = "code name level headline operator arguments location notes help count".split()
_RULE_FIELDS = ("code", "name", "level", "description", "help")


def write(diagnostics: Sequence[Diagnostic], ok: bool) -> str:
    """Render the diagnostics with their rules, so that users' own rules read back too."""
    rules = {item.code: item.rule for item in diagnostics}
    document = {
        "format": FORMAT,
        "version": VERSION,
        "ok": ok,
        "diagnostics": [_record(item) for item in diagnostics],
        "rules": [
            {name: getattr(rules[code], name) for name in _RULE_FIELDS} for code in sorted(rules)
        ],
    }
    return json.dumps(document, indent=2)


def _record(item: Diagnostic) -> dict[str, Any]:
    record = {name: getattr(item, name) for name in _FIELDS}
    return record | {"location": dataclasses.asdict(item.location)}


def read(text: str | bytes) -> list[Diagnostic]:
    """Parse what `write` rendered."""
    with json_document(text, FORMAT, VERSION, "the text") as document:
        rules = [
            Rule(*(field(record, name, str) for name in _RULE_FIELDS))
            for record in field(document, "rules", list)
        ]
        by_code = {rule.code: rule for rule in rules}
        return [_diagnostic(record, by_code) for record in field(document, "diagnostics", list)]


def _diagnostic(record: Any, rules: dict[str, Rule]) -> Diagnostic:
    code = field(record, "code", str)
    if code not in rules:
        raise ValueError(f'"rules" lacks the code {code!r:.40}')
    where = field(record, "location", dict)
    return Diagnostic(
        rules[code],
        field(record, "headline", str),
        field(record, "operator", str | None),
        tuple(field(record, "arguments", list, str)),
        Location(*(field(where, part.name, part.type) for part in dataclasses.fields(Location))),
        tuple(field(record, "notes", list, str)),
        field(record, "help", str),
        field(record, "level", str),
        field(record, "count", int),
    )
