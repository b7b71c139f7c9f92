"""The match: the candidate that a dispatcher chose for a call, and those that come after it."""

import enum
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from dispatch.diagnostics.record import Diagnostic
from dispatch.matching import messages
from dispatch.matching.candidates import Candidate, Cast, Score
from dispatch.matching.locations import LazyLocation
from dispatch.matching.overload import Precedence
from dispatch.matching.ranking import Ranking

_NOWHERE = LazyLocation()


class MatchKind(enum.StrEnum):
    """Whether the arguments are known to bind as they are."""

    PERFECT = "perfect"
    NEAREST = "nearest"


class Match:
    """The overload chosen for a call. It holds no node and no tensor, and may be shared.

    Attributes:
        declined: The candidates that rank higher, but whose `when` predicates failed.
    """

    __slots__ = ("_place", "declined", "ranking")

    def __init__(
        self, ranking: Ranking, declined: tuple[Candidate, ...] = (), place: LazyLocation = _NOWHERE
    ) -> None:
        self.ranking, self.declined, self._place = ranking, declined, place

    @property
    def is_found(self) -> bool:
        """Whether there is a chosen candidate. Only a `SilentDispatcher` returns one without."""
        return len(self.declined) < len(self.ranking.viable)

    @property
    def chosen(self) -> Candidate:
        """The best candidate whose predicate holds."""
        return self.ranking.viable[len(self.declined)]

    @property
    def operator(self) -> str:
        """The name of the operator that was called."""
        return self.ranking.call.operator.name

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
        viable = self.ranking.viable[len(self.declined) :]
        return (*viable, *self.declined, *self.ranking.rejected)

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """The notes and warnings about this match. A perfect one usually has none."""
        if not self.is_found:
            return (self.ranking.refusal(self._place, self.declined),)
        call, chosen = self.ranking.call, self.chosen
        found = messages.of_crashes(call, self._place, self.declined)
        found += messages.of_choice(call, self._place, chosen, self.ranking.tied_with(chosen))
        if chosen.casts:
            found.append(messages.of_casts(call, self._place, chosen.casts))
        return tuple(found)

    def in_order(
        self, examples: Callable[[], list[Any]], is_skipped: Callable[[Any], bool] = lambda _: False
    ) -> Iterator[Candidate]:
        """Yield the chosen candidate, and then those to fall back on if it fails its proof.

        A candidate whose predicate crashes comes too, without a score.

        Args:
            is_skipped: Returns true for a function that is to be left out.
        """
        if not self.is_found:
            return
        has_supplement = False
        later = self.ranking.apply_predicates(examples, len(self.declined) + 1)
        for candidate in itertools.chain([self.chosen], later):
            precedence = candidate.overload.precedence
            if candidate.has_crashed:
                yield candidate
            elif candidate.score and not is_skipped(candidate.overload.function):
                # A supplement applies where torchlib's function is wrong, so that is no fallback.
                if not (has_supplement and precedence is Precedence.TORCHLIB):
                    has_supplement |= precedence is Precedence.SUPPLEMENT
                    yield candidate

    def needs_location(self) -> bool:
        """Say whether a diagnostic needs the node's location. A note on a tie does not."""
        chosen = self.chosen
        stands_in = chosen.overload.operator != self.ranking.call.operator.name
        return bool(chosen.casts or chosen.unknowns or stands_in)

    def __repr__(self) -> str:
        if not self.is_found:
            return f"<no match for {self.operator}>"
        return f"<{self.kind} match for {self.operator}: {self.chosen}>"
