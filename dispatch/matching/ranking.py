"""All candidates for one call, ranked."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dispatch.diagnostics.record import Diagnostic
from dispatch.matching import messages, operators
from dispatch.matching.binding import Binder
from dispatch.matching.calls import Call
from dispatch.matching.candidates import Candidate, Fault, Reason
from dispatch.matching.locations import LazyLocation
from dispatch.matching.registry import Snapshot

_ABOVE_ANY_OPSET = 100


class Ranking:
    """Every overload held against one call, before any `when` predicate is asked.

    Attributes:
        viable: Candidates that fit, best first.
        rejected: The others, in the order of registration.
        reads_values: Whether another call with the same types could be ranked otherwise.
        is_new: Whether no match has been made of it yet.
    """

    __slots__ = ("call", "is_new", "reads_values", "rejected", "snapshot", "viable")

    def __init__(self, call: Call, snapshot: Snapshot) -> None:
        self.call, self.snapshot = call, snapshot
        self.is_new = True
        self.viable: list[Candidate] = []
        self.rejected: list[Candidate] = []
        binder = Binder(call)
        self._bind(call.operator.name, binder)
        if not self.viable and not snapshot.has(call.operator.name):
            stand_in = operators.default_stand_in(call.operator)
            if stand_in is not None:
                self._bind(stand_in.name, binder)
        if len(self.viable) > 1:
            self.viable.sort(key=lambda candidate: candidate.score or (), reverse=True)
        self.reads_values = binder.reads_values

    def _bind(self, name: str, binder: Binder) -> None:
        opset = self.snapshot.opset
        for overload in self.snapshot.overloads(name):
            since = overload.since_opset
            if since is None:
                candidate = binder.bind(overload, 0)
            elif self.snapshot.admits(since):
                candidate = binder.bind(overload, _ABOVE_ANY_OPSET - abs(opset - since))
            else:
                reason = Reason(Fault.OPSET, "", str(opset), (str(since),))
                candidate = Candidate(overload, None, (), (reason,))
            (self.rejected if candidate.score is None else self.viable).append(candidate)

    def judged(self, examples: Callable[[], list[Any]], start: int = 0) -> Iterator[Candidate]:
        """Yield the viable candidates in rank order, each rejected if its predicate says no."""
        call = self.call
        for candidate in self.viable[start:]:
            overload, when = candidate.overload, candidate.overload.when
            try:
                if when and not overload.ask(when, call.operator, examples(), call.keywords):
                    candidate = self.declined(candidate)
            except NotImplementedError:
                candidate = self.declined(candidate)
            except Exception as error:
                reason = Reason(Fault.CRASH, "", overload.crashed(error, when))
                candidate = Candidate(overload, None, (), (reason,))
            yield candidate

    @staticmethod
    def declined(candidate: Candidate) -> Candidate:
        """Return the candidate as rejected by its predicate."""
        return Candidate(candidate.overload, None, (), (Reason(Fault.PREDICATE, "", "is false"),))

    def rival(self, chosen: Candidate) -> Candidate | None:
        """Return the custom candidate that only the order of registration ranks after `chosen`."""
        if not chosen.overload.custom or chosen.overload.when or len(self.viable) < 2:
            return None
        for first, second in zip(self.viable, self.viable[1:], strict=False):
            if first is chosen and first.score and second.score:
                return second if first.score[:-1] == second.score[:-1] else None
        return None

    def refusal(
        self, place: LazyLocation, declined: Sequence[Candidate], failures: Sequence[object] = ()
    ) -> Diagnostic:
        """Say why no candidate takes the call, the nearest ones first."""

        def remoteness(candidate: Candidate) -> tuple[bool, int, int]:
            wrong_world = candidate.reasons[0].fault in (Fault.COMPLEX, Fault.OPSET)
            return wrong_world, len(candidate.reasons), -candidate.overload.order

        rejected = sorted([*declined, *self.rejected], key=remoteness)
        known = filter(self.snapshot.has, {*self.snapshot.builtin, *self.snapshot.custom})
        return messages.refusal(self.call, place, rejected, known, failures)
