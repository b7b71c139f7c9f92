"""Diagnostics as Markdown. Users' text is always quoted as code, so it cannot add markup."""

import re
from collections.abc import Iterable, Sequence

from dispatch.diagnostics.record import Diagnostic, one_line


def _fence(text: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, re.findall("`+", text)), default=0))


def code_span(text: str) -> str:
    """Quote text for a table cell."""
    text = one_line(text).replace("|", "\\|")
    if not text:
        return ""
    fence = _fence(text, 1)
    padding = " " * (len(fence) > 1)
    return f"{fence}{padding}{text}{padding}{fence}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Lay out cells that are already quoted."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def write(diagnostics: Sequence[Diagnostic], summary: str) -> str:
    """Render an overview table, then each finding in full."""
    parts = [f"## aten-dispatch: {summary}"]
    if diagnostics:
        parts.append(table(["Level", "Code", "Finding", "Where"], map(_row, diagnostics)))
    for text in map(str, diagnostics):
        fence = _fence(text, 3)
        parts.append(f"{fence}text\n{text}\n{fence}")
    return "\n\n".join(parts)


def _row(item: Diagnostic) -> list[str]:
    where = item.location
    place = f"{where.file}:{where.line}" if where.file and where.line else where.file or where.node
    return [item.level, code_span(item.code), code_span(item.headline), code_span(place or "")]
