"""All candidates for one call, ranked, and the match that comes of them."""

import enum
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from dispatch.diagnostics.record import Diagnostic, describe_exception
from dispatch.matching import explanations, operators
from dispatch.matching.binding import Binder
from dispatch.matching.calls import Call
from dispatch.matching.candidates import Candidate, Cast, Fault, Reason, Score
from dispatch.matching.sites import Site
from dispatch.matching.table import Snapshot

_NOWHERE = Site()
_ABOVE_ANY_OPSET = 100


class MatchKind(enum.StrEnum):
    """Whether the arguments are known to bind as they are."""

    PERFECT = "perfect"
    NEAREST = "nearest"


class Decision:
    """Every overload held against one call, before any `when` predicate is asked.

    Attributes:
        viable: Candidates that fit, best first.
        rejected: The others, in the order of registration.
        reads_values: Whether another call with the same types could be decided otherwise.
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

    def judged(self, examples: Callable[[], list[Any]]) -> Iterator[Candidate]:
        """Yield the viable candidates in rank order, each rejected if its predicate says no."""
        call = self.call
        for candidate in self.viable:
            overload, when = candidate.overload, candidate.overload.when
            try:
                if when and not overload.ask(when, call.operator, examples(), call.keywords):
                    candidate = self.declined(candidate)
            except Exception as error:
                candidate = self.declined(candidate, f"raised {describe_exception(error)}")
            yield candidate

    @staticmethod
    def declined(candidate: Candidate, verdict: str = "is false") -> Candidate:
        """Return the candidate as rejected by its predicate."""
        return Candidate(candidate.overload, None, (), (Reason(Fault.PREDICATE, "", verdict),))

    def rival(self, chosen: Candidate) -> Candidate | None:
        """Return the custom candidate that only the order of registration ranks after `chosen`."""
        if not chosen.overload.custom or chosen.overload.when or len(self.viable) < 2:
            return None
        for first, second in zip(self.viable, self.viable[1:], strict=False):
            if first is chosen and first.score and second.score:
                return second if first.score[:-1] == second.score[:-1] else None
        return None

    def refusal(
        self, site: Site, declined: list[Candidate], failures: Sequence[object] = ()
    ) -> Diagnostic:
        """Say why no candidate takes the call, the nearest ones first."""

        def remoteness(candidate: Candidate) -> tuple[bool, int, int]:
            wrong_world = candidate.reasons[0].fault in (Fault.COMPLEX, Fault.OPSET)
            return wrong_world, len(candidate.reasons), -candidate.overload.order

        rejected = sorted(declined + self.rejected, key=remoteness)
        known = filter(self.snapshot.has, {*self.snapshot.builtin, *self.snapshot.custom})
        return explanations.refusal(self.call, site, rejected, known, failures)


class Match:
    """The overload chosen for a call. It holds no node and no tensor, and may be shared."""

    __slots__ = ("_declined", "_site", "chosen", "decision")

    def __init__(
        self,
        decision: Decision,
        chosen: Candidate,
        declined: tuple[Candidate, ...] = (),
        site: Site = _NOWHERE,
    ) -> None:
        self.decision, self.chosen, self._declined, self._site = decision, chosen, declined, site

    @property
    def operator(self) -> str:
        """The name of the operator that was called."""
        return self.decision.call.operator.name

    @property
    def function(self) -> Callable[..., Any]:
        """The object that was registered."""
        return self.chosen.overload.function

    @property
    def kind(self) -> MatchKind:
        """Perfect, unless there are casts or a type is unknown."""
        inexact = self.chosen.casts or self.chosen.unknowns
        return MatchKind.NEAREST if inexact else MatchKind.PERFECT

    @property
    def score(self) -> Score:
        """The rank that won."""
        assert self.chosen.score is not None
        return self.chosen.score

    @property
    def casts(self) -> tuple[Cast, ...]:
        """The casts to make before the function is called."""
        return self.chosen.casts

    @property
    def bindings(self) -> dict[str, torch.dtype]:
        """The dtype that each type variable takes."""
        return dict(self.chosen.bindings)

    @property
    def candidates(self) -> tuple[Candidate, ...]:
        """All candidates: the chosen one, those that it outranks, then the rejected ones."""
        viable = self.decision.viable[len(self._declined) :]
        return (*viable, *self._declined, *self.decision.rejected)

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """What there is to say about the match; usually nothing."""
        call, chosen = self.decision.call, self.chosen
        found = explanations.of_choice(call, self._site, chosen, self.decision.rival(chosen))
        if chosen.casts:
            found.append(explanations.of_casts(call, self._site, chosen.casts))
        return tuple(found)

    def is_about_its_node(self) -> bool:
        """Say whether a diagnostic needs the node's location. A tie is about the registry."""
        chosen = self.chosen
        stands_in = chosen.overload.operator != self.decision.call.operator.name
        return bool(chosen.casts or chosen.unknowns or stands_in)

    def is_plain(self) -> bool:
        """Say, without building them, that there are no diagnostics."""
        return not (self.is_about_its_node() or self.decision.rival(self.chosen))

    def at(self, site: Site) -> "Match":
        """Return the same match for another node."""
        return Match(self.decision, self.chosen, self._declined, site)

    def __repr__(self) -> str:
        return f"<{self.kind} match for {self.operator}: {self.chosen}>"
