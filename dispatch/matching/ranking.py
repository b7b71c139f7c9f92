"""All candidates for one call, ranked."""

import itertools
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
    """An operator's overloads, ranked for one call. Their `when` predicates are not applied yet.

    Attributes:
        viable: Candidates that fit, best first.
        rejected: The others, in the order of registration.
        reads_values: Whether a value or a rank played a part, so that types alone cannot cache it.
        is_new: Whether the dispatcher has not used it yet. Only the first use is logged.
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

    def apply_predicates(
        self, examples: Callable[[], list[Any]], start: int = 0
    ) -> Iterator[Candidate]:
        """Yield the viable candidates in order. One whose predicate fails comes without a score."""
        operator, keywords = self.call.operator, self.call.keywords
        for candidate in self.viable[start:]:
            overload, when = candidate.overload, candidate.overload.when
            try:
                if when and not overload.call_predicate(when, operator, examples(), keywords):
                    candidate = self.declined(candidate)
            except NotImplementedError:
                candidate = self.declined(candidate)
            except Exception as error:
                reason = Reason(Fault.CRASH, "", overload.describe_crash(error, when))
                candidate = Candidate(overload, None, (), (reason,))
            yield candidate

    @staticmethod
    def declined(candidate: Candidate) -> Candidate:
        """Return the candidate as rejected by its predicate."""
        return Candidate(candidate.overload, None, (), (Reason(Fault.PREDICATE, "", "is false"),))

    def tied_with(self, chosen: Candidate) -> Candidate | None:
        """Return the custom candidate that lost to `chosen` only by being registered earlier."""
        if not chosen.overload.custom or chosen.overload.when or len(self.viable) < 2:
            return None
        for first, second in itertools.pairwise(self.viable):
            if first is chosen and first.score and second.score:
                return second if first.score[:-1] == second.score[:-1] else None
        return None

    def refusal(
        self, place: LazyLocation, declined: Sequence[Candidate], failures: Sequence[object] = ()
    ) -> Diagnostic:
        """Say why no candidate takes the call, the nearest ones first."""

        def distance(candidate: Candidate) -> tuple[bool, int, int]:
            is_for_other_calls = candidate.reasons[0].fault in (Fault.COMPLEX, Fault.OPSET)
            return is_for_other_calls, len(candidate.reasons), -candidate.overload.order

        rejected = sorted([*declined, *self.rejected], key=distance)
        return messages.refusal(self.call, place, rejected, self.snapshot.operators(), failures)
