"""Reads calls from PyTorch's operator-input logs, and from tables pasted from a viewer."""

import functools
import pathlib
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from dispatch.coverage import literals

MAX_LINE_LENGTH = 100_000
MAX_LINES = 200_000
MAX_BYTES = 32 * 2**20

_SUFFIXES = (".txt", ".log")
_OPERATOR = r"(?P<operator>\w+(?:\.|::)\w+(?:\.\w+)?)"
_HEADER = re.compile(rf"operator\s*:\s*{_OPERATOR}", re.IGNORECASE | re.ASCII)
_COUNTED = re.compile(
    r"cnt\s*:\s*(?P<count>\d{1,18})\s*,(?P<arguments>.*)", re.IGNORECASE | re.ASCII
)
_ROW = re.compile(rf"\|? *{_OPERATOR} *[|\t](?P<model>[^|\t]*)[|\t](?P<arguments>.*)", re.ASCII)
_MEANT_AS_HEADER = re.compile(r"operator\s*:|(?:\S+\s+)?aten[.:]", re.IGNORECASE)
_MEANT_AS_CALL = re.compile(r"^cnt|^\W*aten[.:]|\bT\(\[", re.IGNORECASE)
_RULER = re.compile(r"[-|:=\s]*")


class LoggedCall(NamedTuple):
    """One line's call, which `model` made `times` times."""

    operator: str
    model: str
    times: int
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    file: str
    line: int


class BadLine(NamedTuple):
    """A line that could not be read. Line 0 stands for the whole file."""

    file: str
    line: int
    fault: str

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' * bool(self.line)}: {self.fault}"


def files_in(paths: Iterable[str]) -> list[pathlib.Path]:
    """Return each file once, and of a folder its .txt and .log files at any depth."""
    found: dict[pathlib.Path, pathlib.Path] = {}
    for path in map(pathlib.Path, paths):
        inside = [file for file in sorted(path.rglob("*")) if file.suffix.lower() in _SUFFIXES]
        if path.is_dir() and not inside:
            raise ValueError(f"{path} holds no .txt or .log file")
        if not path.exists():
            raise ValueError(f"{path} does not exist")
        found |= {file.resolve(): file for file in inside or [path] if not file.is_dir()}
    return list(found.values())


def read(path: pathlib.Path) -> Iterator[LoggedCall | BadLine]:
    """Yield each call and each bad line. A leading title, or a table's footer, is neither."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(MAX_BYTES + 1)  # A pipe has no size.
    if len(text) > MAX_BYTES or text.count("\n") > MAX_LINES:
        limit = f"{MAX_BYTES >> 20} MB or {MAX_LINES:,} lines"
        raise ValueError(f"{path} is over the limit of {limit}; split it")
    # The suite's folder is part of the name, because file names repeat across suites.
    model = f"{path.resolve().parent.name}/{path.stem.removesuffix('_training')}"
    yield from _read(text.split("\n"), str(path), model)


def _read(lines: list[str], name: str, model: str) -> Iterator[LoggedCall | BadLine]:
    operator: str | None = None
    has_data = is_table = False
    strays: list[BadLine] = []
    for number, text in enumerate(map(str.strip, lines), 1):
        try:
            if len(text) > MAX_LINE_LENGTH:
                raise ValueError(f"the line is longer than the limit of {MAX_LINE_LENGTH:,}")
            if header := _HEADER.fullmatch(text):
                operator, is_table = header["operator"], False
            elif counted := _COUNTED.fullmatch(text):
                if operator is None:
                    raise ValueError("no valid `Operator:` line comes before this call")
                arguments = _arguments(counted["arguments"].strip())
                yield LoggedCall(operator, model, int(counted["count"]), *arguments, name, number)
            elif row := _ROW.fullmatch(text):
                is_table = True
                arguments = _arguments(row["arguments"].strip("|\t "))
                yield LoggedCall(row["operator"], row["model"].strip(), 1, *arguments, name, number)
            elif not text.startswith("#") and _MEANT_AS_HEADER.match(text):
                operator = None
                raise ValueError("expected `Operator: NAME` or `operator | model | arguments |`")
            elif not text.startswith("#") and _MEANT_AS_CALL.search(text):
                raise ValueError("expected `cnt: N, (...)` or `operator | model | arguments |`")
            else:
                if has_data and not (text.startswith("#") or _RULER.fullmatch(text)):
                    strays.append(BadLine(name, number, "this is neither an operator nor a call"))
                continue
        except ValueError as error:
            yield BadLine(name, number, str(error))
        has_data = True
        yield from strays
        strays.clear()
    if not has_data:
        yield BadLine(name, 0, "it holds no operator log or table in UTF-8")
    elif not is_table:
        yield from strays


@functools.lru_cache(maxsize=1024)
def _arguments(text: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
    match literals.parse(text):
        case (tuple(args), dict(kwargs)):
            return args, kwargs
    raise ValueError("the arguments are not a pair of a tuple and a dict")
