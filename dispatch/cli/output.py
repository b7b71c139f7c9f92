"""Where a command's result goes, and how tables and progress look."""

import argparse
import io
import json
import os
import pathlib
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from rich import box, progress
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from dispatch import files
from dispatch.cli import folding, references, streams
from dispatch.diagnostics import markdown_format
from dispatch.diagnostics.record import printable
from dispatch.diagnostics.report import FORMAT_OF_SUFFIX, Report
from dispatch.diagnostics.rules import Level

Item = TypeVar("Item")

_SUFFIXES = FORMAT_OF_SUFFIX | {".html": "html"}
_STYLES = {
    "native": "green",
    "repaired": "blue",
    "lossy": "yellow",
    "unsupported": "red",
    "unknown": "dim",
}
_UNLIMITED_WIDTH = 10_000


class Table(NamedTuple):
    """Rows of text under a title."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


class Output:
    """A destination and a format. Making one checks the destination, before any long work."""

    def __init__(self, arguments: argparse.Namespace, path: str | None) -> None:
        self.path, self._arguments = path, arguments
        if path is not None:
            files.check_destination(path, inputs_of(arguments))
        by_suffix = _SUFFIXES.get(pathlib.Path(path or "").suffix.lower())
        default = by_suffix if by_suffix in arguments.formats else arguments.formats[0]
        self.format = str(arguments.format or default)
        self._is_terminal = path is None and streams.is_terminal(sys.stdout)
        self._has_colour = self._is_terminal and not os.environ.get("NO_COLOR")

    def write(self, text: str) -> None:
        """Write the whole result."""
        if self.path is None:
            streams.write(sys.stdout, text)
        else:
            # Check again: the user's code has run since, and may have imported this very file.
            files.check_destination(self.path)
            files.write_text(self.path, text + "\n")

    def report(self, report: Report) -> None:
        """Write diagnostics. Only text on stdout is ever shortened."""
        if self.format != "text" or self.path is not None:
            self.write(report.render(self.format))
        elif self._arguments.quiet:
            serious = Report(item for item in report.diagnostics if item.level is not Level.NOTE)
            if serious.diagnostics:
                self.write(serious.to_text(self._has_colour))
        elif self._arguments.all_notes:
            self.write(report.to_text(self._has_colour))
        else:
            self.write(folding.to_text(report, self._has_colour))

    def tell(self, text: str) -> None:
        """Say on stderr what was done."""
        if not self._arguments.quiet:
            streams.write(sys.stderr, text)

    def tracked(self, items: Sequence[Item], activity: str) -> Iterable[Item]:
        """Show a progress bar on stderr, if that is a terminal."""
        if self._arguments.quiet or not streams.is_terminal(sys.stderr):
            return items
        return progress.track(items, activity, console=Console(stderr=True), transient=True)

    def tables(self, document: Any, *parts: Table | str) -> None:
        """Write the document as JSON, or else the tables and the paragraphs between them."""
        if self.format == "json":
            self.write(json.dumps(document, indent=1))
        else:
            render = self._markdown if self.format == "markdown" else self._text
            self.write("\n\n".join(map(render, parts)))

    def _markdown(self, part: Table | str) -> str:
        if isinstance(part, str):
            return "\n\n".join(map(markdown_format.code_span, part.splitlines()))
        title = markdown_format.code_span(part.title)
        rows = [[markdown_format.code_span(cell) for cell in row] for row in part.rows]
        return f"### {title}\n\n{markdown_format.table(part.columns, rows)}"

    def _text(self, part: Table | str) -> str:
        if isinstance(part, str):
            return "\n".join(map(printable, part.splitlines()))
        table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for column in part.columns:
            table.add_column(column, overflow="fold")
        for row in part.rows:
            table.add_row(*(Text(printable(cell), _STYLES.get(cell, "")) for cell in row))
        buffer = io.StringIO()
        width = Console().width if self._is_terminal else _UNLIMITED_WIDTH
        Console(file=buffer, width=width, force_terminal=self._has_colour).print(table)
        return "\n".join([printable(part.title), *map(str.rstrip, buffer.getvalue().splitlines())])


def inputs_of(arguments: argparse.Namespace) -> list[str]:
    """Return the files that a command is told to read."""
    given = vars(arguments)
    named = [given.get(name) for name in ("model", "target", "registry", "verify_inputs")]
    paths = [references.file_of(text) for text in [*named, *given.get("patterns", ())] if text]
    if model := given.get("model"):
        paths.append(f"{model}.data")
    return paths
