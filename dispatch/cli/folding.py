"""A report as text for a terminal, in which notes of one kind share a line."""

from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic, one_line
from dispatch.diagnostics.report import Report
from dispatch.diagnostics.rules import Level

_OPERATORS_NAMED = 4


def to_text(report: Report, colour: bool) -> str:
    """Render warnings, errors and single notes in full."""
    groups: dict[object, list[Diagnostic]] = {}
    for position, item in enumerate(report.diagnostics):
        # Notes on known differences are grouped by headline too, since each has its own cause.
        kind = item.code, item.headline if item.rule is rules.KNOWN_DIFFERENCE else None
        groups.setdefault(kind if item.level is Level.NOTE else position, []).append(item)
    parts = [
        group[0].to_text(colour) if len(group) == 1 else _one_line_for(group, colour)
        for group in groups.values()
    ]
    hint = "; --all-notes shows each" if len(groups) < len(report.diagnostics) else ""
    return "\n\n".join([*parts, report.summary() + hint])


def _one_line_for(notes: list[Diagnostic], colour: bool) -> str:
    first, *others = notes
    operators = [*dict.fromkeys(item.operator for item in others if item.operator)]
    operators = [name for name in operators if name != first.operator]
    named = ", ".join(operators[:_OPERATORS_NAMED] + ["..."] * (len(operators) > _OPERATORS_NAMED))
    more = f"; and {len(others)} more like it" + (f" ({named})" if named else "")
    return first.to_text(colour).partition("\n")[0] + one_line(more)
