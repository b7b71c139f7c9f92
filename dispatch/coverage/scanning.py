"""Judges every call of operator logs, and adds the results up by operator and by model."""

import collections
import dataclasses
import functools
import pathlib
from collections.abc import Iterable
from typing import Any

from dispatch.coverage import logs
from dispatch.coverage.literals import TensorSpec
from dispatch.coverage.logs import BadLine, LoggedCall
from dispatch.coverage.support import Status, Support, Surveyor
from dispatch.diagnostics.record import Diagnostic, Location
from dispatch.diagnostics.report import DispatchError
from dispatch.matching import operators
from dispatch.matching.operators import Operator
from dispatch.options import Options
from dispatch.processes import serving
from dispatch.processes.child import CallError, Child

FORMAT = "aten-dispatch-scan"
VERSION = 1
MAX_SECONDS, MAX_GIGABYTES, MAX_OVERSIZED = 5, 4, 3
# Probes of a runtime take their time in another process.
_WALL_SECONDS = 600

# No export meets these calls, so they count neither for coverage nor against it.
_OUT_OF_SCOPE = (Status.BACKWARD, Status.REMOVED)


@dataclasses.dataclass
class Tally:
    """Calls by status, weighted by how often each was made."""

    counts: collections.Counter[Status] = dataclasses.field(default_factory=collections.Counter)
    exportable: int = 0
    reason: str = ""

    def add(self, support: Support, times: int) -> None:
        """Count a call."""
        self.counts[support.status] += times
        if support.error or support.status is Status.UNKNOWN:
            self.reason = self.reason or support.reason
        elif support.status not in _OUT_OF_SCOPE:
            self.exportable += times

    @property
    def coverage(self) -> float | None:
        """The share of the forward calls of existing operators that would export."""
        in_scope = self.counts.total() - sum(self.counts[status] for status in _OUT_OF_SCOPE)
        return self.exportable / in_scope if in_scope else None

    def to_record(self) -> dict[str, Any]:
        """Return the fields of the JSON format."""
        statuses = {str(status): self.counts[status] for status in Status}
        totals = {"calls": self.counts.total(), "coverage": self.coverage}
        return {**totals, **statuses, "reason": self.reason}


class Scan:
    """The result of scanning some files."""

    def __init__(self, files: Iterable[pathlib.Path], options: Options) -> None:
        self.lines = 0
        self.total = Tally()
        self.operators: dict[str, Tally] = collections.defaultdict(Tally)
        self.models: dict[str, Tally] = collections.defaultdict(Tally)
        self.bad_lines: list[BadLine] = []
        self.errors: list[Diagnostic] = []
        self._surveyor = Surveyor(options)
        self._child = Child(self._judge, prefers_fork=True)
        self._oversized = 0
        self._judged: dict[object, Support] = {}
        for file in files:
            for item in logs.read(file):
                if isinstance(item, BadLine):
                    self.bad_lines.append(item)
                else:
                    self._add(item)
        self._child.close()

    def _add(self, call: LoggedCall) -> None:
        key = call.operator, _signature(call.args), _signature(call.kwargs)
        if (support := self._judged.get(key)) is None:
            try:
                support = self._judged[key] = self._child.call(call, seconds=_WALL_SECONDS)
            except CallError as error:
                self._refuse(call, error)
                return
            if support.error is not None:
                place = Location(file=call.file, line=call.line)
                self.errors.append(dataclasses.replace(support.error, location=place))
        self.lines += 1
        for tally in (self.total, self.operators[call.operator], self.models[call.model]):
            tally.add(support, call.times)

    def _refuse(self, call: LoggedCall, error: CallError) -> None:
        limit = f"the limit of {MAX_SECONDS} seconds and {MAX_GIGABYTES} GB for one call"
        line = BadLine(call.file, call.line, f"the call is too large for {limit}: {error}")
        self.bad_lines.append(line)
        self._oversized += 1
        if self._oversized >= MAX_OVERSIZED:
            raise ValueError(f"{line}; the scan stops after {MAX_OVERSIZED} such calls")

    def _judge(self, call: LoggedCall) -> Support:
        """This runs in a child process: a short line can ask for millions of results or steps."""
        with serving.limited(MAX_SECONDS, MAX_GIGABYTES):
            return self._support(call)

    def _support(self, call: LoggedCall) -> Support:
        operator = _functional(call.operator)
        if operator is None:
            if call.operator.lower().startswith(("aten", "prims")):
                return Support(Status.REMOVED)
            return Support(Status.UNKNOWN, "no library that defines the operator is loaded")
        if "_backward" in operator.name:
            return Support(Status.BACKWARD)
        # An in-place operator can have defaults that its functional form lacks.
        slots = (operators.identify(call.operator).slots or ())[len(call.args) :]
        wanted = {slot.name for slot in operator.slots or () if slot.required}
        defaults = {slot.name: slot.default for slot in slots if not slot.required}
        kwargs = {name: defaults[name] for name in wanted & defaults.keys()} | call.kwargs
        return self._surveyor.judge(operator, call.args, kwargs, tell_decomposed=True)

    def to_document(self) -> dict[str, Any]:
        """Return the JSON format."""
        return {
            "format": FORMAT,
            "version": VERSION,
            "lines": self.lines,
            "total": self.total.to_record(),
            "operators": {
                name: self.operators[name].to_record() for name in sorted(self.operators)
            },
            "models": {name: self.models[name].to_record() for name in sorted(self.models)},
            "bad_lines": [line._asdict() for line in self.bad_lines],
        }


def _signature(value: Any) -> Any:
    """Keep what can decide a translation: dtypes, ranks, emptiness, and all but large sizes."""
    if type(value) is TensorSpec:
        return value.dtype, len(value.shape), 0 in value.shape
    if type(value) is dict:
        return _signature(list(value.items()))
    if type(value) is list and all(type(item) is int for item in value):
        return tuple([max(-2, min(item, 8)) for item in value])
    return tuple(map(_signature, value)) if type(value) in (list, tuple) else repr(value)


@functools.lru_cache(maxsize=4096)
def _functional(name: str) -> Operator | None:
    """Return the operator that a graph would hold: for an in-place one, its functional form."""
    try:
        operator = operators.identify(name)
    except DispatchError:
        return None
    return None if operator.slots is None else operators.functional_form(operator)
