"""The report, which holds all diagnostics of a run, and the error that carries one."""

import collections
import dataclasses
import logging
import os
import pathlib
from collections.abc import Iterable
from typing import Any

from dispatch import files
from dispatch.diagnostics import json_format, markdown_format, sarif_format
from dispatch.diagnostics.record import Diagnostic
from dispatch.diagnostics.rules import Level, checked

FORMAT_OF_SUFFIX = {".txt": "text", ".json": "json", ".md": "markdown", ".sarif": "sarif"}
LOGGER = logging.getLogger("dispatch")

_LOGGING_LEVELS = {
    Level.ERROR: logging.ERROR,
    Level.WARNING: logging.WARNING,
    Level.NOTE: logging.INFO,
}
_ERRORS_IN_FULL = 4
_ERRORS_LISTED = 24


class Report:
    """Diagnostics, errors first and otherwise in graph order, with repeats counted once."""

    @checked
    def __init__(self, diagnostics: Iterable[Diagnostic] = ()) -> None:
        firsts: dict[object, Diagnostic] = {}
        counts: collections.Counter[object] = collections.Counter()
        for item in diagnostics:
            place = item.location.file, item.location.line, item.location.written_operator
            key = (item.code, item.level, item.headline, item.operator, item.arguments, place)
            firsts.setdefault(key, item)
            counts[key] += item.count
        grouped = [dataclasses.replace(item, count=counts[key]) for key, item in firsts.items()]
        self.diagnostics = tuple(
            sorted(grouped, key=lambda item: -_LOGGING_LEVELS[Level(item.level)])
        )

    @property
    def ok(self) -> bool:
        """Whether there is no error. Notes and warnings do not stop an export."""
        return all(item.level is not Level.ERROR for item in self.diagnostics)

    def summary(self) -> str:
        """Count the findings by level."""
        counts = collections.Counter(item.level for item in self.diagnostics)
        parts = [f"{count} {level}{'s' * (count > 1)}" for level, count in counts.items()]
        return ", ".join(parts) or "no findings"

    def to_text(self, colour: bool = False) -> str:
        """Render every finding for a terminal."""
        return "\n\n".join([*(item.to_text(colour) for item in self.diagnostics), self.summary()])

    def to_json(self) -> str:
        """Render as versioned JSON, which `from_json` reads back."""
        return json_format.write(self.diagnostics, self.ok)

    def to_markdown(self) -> str:
        """Render for a pull request or a job summary."""
        return markdown_format.write(self.diagnostics, self.summary())

    def to_sarif(self, root: files.PathLike | None = None) -> str:
        """Render as SARIF 2.1.0, with paths relative to `root` (default: the current folder)."""
        return sarif_format.write(self.diagnostics, pathlib.Path(root or os.getcwd()).resolve())

    @checked
    def render(self, format: str) -> str:
        """Render as "text", "json", "markdown" or "sarif"."""
        if format not in (known := FORMAT_OF_SUFFIX.values()):
            raise ValueError(f"unknown format {format!r}; choose from {', '.join(known)}")
        text: str = getattr(self, f"to_{format}")()
        return text

    @checked
    def save(self, path: files.PathLike, format: str | None = None) -> None:
        """Write the report to a file, by default in the format that its suffix names."""
        format = format or FORMAT_OF_SUFFIX.get(pathlib.Path(path).suffix.lower(), "text")
        files.write_text(path, self.render(format) + "\n")

    @classmethod
    @checked
    def from_json(cls, text: str | bytes) -> "Report":
        """Read what `to_json` wrote. Raises a ValueError for anything else."""
        return cls(json_format.read(text))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Report) and self.diagnostics == other.diagnostics

    def __str__(self) -> str:
        return self.to_text()

    def __repr__(self) -> str:
        return f"<Report: {self.summary()}>"


def log(diagnostics: Iterable[Diagnostic]) -> None:
    """Send diagnostics to the `dispatch` logger, which renders only those that get shown."""
    for item in diagnostics:
        # With no handler set up, logging would print an error that the traceback then repeats.
        if item.level is not Level.ERROR or LOGGER.hasHandlers():
            LOGGER.log(_LOGGING_LEVELS[Level(item.level)], "%s", item, extra={"diagnostic": item})


class DispatchError(RuntimeError):
    """A call or a model is refused. `report` and `diagnostics` hold every problem found."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        super().__init__()
        self.report = Report(diagnostics)
        self.diagnostics = self.report.diagnostics

    def __str__(self) -> str:
        errors = [item for item in self.diagnostics if item.level is Level.ERROR]
        if len(errors) <= _ERRORS_IN_FULL:
            return "\n\n".join(map(str, errors or self.diagnostics))
        headlines = [str(item).partition("\n")[0] for item in errors[1:_ERRORS_LISTED]]
        closing = (
            f"{len(errors)} errors in all; print this exception's `report` to see each in full"
        )
        return "\n".join([str(errors[0]), "", *headlines, closing])

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.report.summary()}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.diagnostics,)


class RegistrationError(DispatchError, ValueError):
    """Raised when a function cannot be registered."""
