"""`Diagnostic`, the record in which every stage reports a finding, and its text form."""

import dataclasses
import os
import traceback
from collections.abc import Sequence

from dispatch.diagnostics.rules import CATALOGUE, Level, Rule, checked

_NOTES_SHOWN = 6
_WIDTH = 240
_HELP_LINES = 12
_COLOURS = {Level.ERROR: "1;31", Level.WARNING: "1;33", Level.NOTE: "1;36"}


@checked
@dataclasses.dataclass(frozen=True)
class Location:
    """Where a call is: in the FX graph, in the module tree and in the user's source."""

    node: str | None = None
    module: str | None = None
    file: str | None = None
    line: int | None = None
    source: str | None = None
    written_operator: str | None = None


@checked
@dataclasses.dataclass(frozen=True)
class Diagnostic:
    """One finding. `level` and `help` default to the rule's.

    Attributes:
        rule: The kind of finding.
        headline: One line that stands alone.
        operator: The operator that was dispatched.
        arguments: The type of each argument.
        location: Where the call is; of the first one, if there were several.
        notes: Facts, such as one for each candidate.
        help: What to do.
        level: A note, a warning or an error.
        count: How many calls gave this same finding.
    """

    rule: Rule
    headline: str
    operator: str | None = None
    arguments: tuple[str, ...] = ()
    location: Location = dataclasses.field(default_factory=Location)
    notes: tuple[str, ...] = ()
    help: str = ""
    level: Level | str = ""
    count: int = 1

    def __post_init__(self) -> None:
        known = CATALOGUE.get(self.rule.code, self.rule)
        if known.name != self.rule.name:
            raise ValueError(f"the code {known.code} belongs to the built-in rule {known.name}")
        object.__setattr__(self, "level", Level(self.level or self.rule.level))
        object.__setattr__(self, "help", self.help or self.rule.help)

    @property
    def code(self) -> str:
        """The rule's stable code."""
        return self.rule.code

    @property
    def name(self) -> str:
        """The rule's name."""
        return self.rule.name

    def facts(self) -> list[tuple[str, str]]:
        """Return the labelled lines that every format shows between headline and help."""
        where = self.location
        facts = []
        if self.operator and self.arguments:
            facts.append(("call", f"{self.operator}({', '.join(self.arguments)})"))
        if where.written_operator and where.written_operator != self.operator:
            facts.append(("from", f"{where.written_operator}, as written in the model"))
        if where.node:
            module = f" in module {where.module}" if where.module else ""
            more = f", and {self.count - 1} more like it" if self.count > 1 else ""
            facts.append(("node", f"{where.node}{module}{more}"))
        elif self.count > 1:
            facts.append(("seen", f"{self.count} times"))
        facts += [("note", note) for note in self.notes[:_NOTES_SHOWN]]
        if len(self.notes) > _NOTES_SHOWN:
            facts.append(("note", f"{len(self.notes) - _NOTES_SHOWN} more not shown"))
        return [(label, one_line(text)) for label, text in facts]

    def to_text(self, colour: bool = False) -> str:
        """Render the finding as a compiler would, in at most a screen."""

        def paint(text: str, style: str = "1;34") -> str:
            return f"\x1b[{style}m{text}\x1b[0m" if colour else text

        where = self.location
        title = paint(f"{self.level}[{self.code}]", _COLOURS[Level(self.level)])
        lines = [f"{title}: {paint(one_line(self.headline), '1')}"]
        margin = " " * len(str(where.line or 0))
        if where.file:
            place = where.file if where.line is None else f"{where.file}:{where.line}"
            lines.append(f"{margin}{paint('-->')} {one_line(place)}")
        if where.source:
            lines.append(f"{paint(f'{where.line or margin} |')} {one_line(where.source)}")
        lines += [f"{margin} {paint('=')} {label}: {text}" for label, text in self.facts()]
        first, *rest = self.help.splitlines()[:_HELP_LINES]
        lines.append(f"{margin} {paint('=')} help: {one_line(first)}")
        lines += [f"{margin}     {printable(line)}".rstrip() for line in rest]
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.to_text()


def printable(text: str) -> str:
    """Replace control characters, so that users' text cannot drive a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def one_line(text: str) -> str:
    """Fit text on one line of bounded length."""
    text = " ".join(printable(text[: 4 * _WIDTH]).split())
    return text if len(text) <= _WIDTH else text[: _WIDTH - 3] + "..."


def describe_exception(error: BaseException) -> str:
    """Name an exception and give the start of its message."""
    return one_line(f"{type(error).__name__}: {error}".partition("\n\n")[0])


def describe_crash(error: BaseException, function: object = None) -> str:
    """Describe an exception with its last frame, or its last in the file of `function`."""
    frames = traceback.extract_tb(error.__traceback__)
    home = getattr(getattr(function, "__code__", None), "co_filename", None)
    last = ([frame for frame in frames if frame.filename == home] or frames)[-1]
    # The place comes first, because a long message is cut short.
    place = f"{os.path.basename(last.filename)}:{last.lineno}"
    return f"crashed at {place} in {last.name}, `{last.line}`: {describe_exception(error)}"


def as_errors(diagnostics: Sequence[Diagnostic]) -> tuple[Diagnostic, ...]:
    """Return the diagnostics with each warning raised to an error."""
    return tuple(
        dataclasses.replace(item, level=Level.ERROR) if item.level is Level.WARNING else item
        for item in diagnostics
    )
