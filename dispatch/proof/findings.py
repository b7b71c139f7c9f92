"""Puts the outcome of a proof into diagnostics."""

import functools
from collections.abc import Sequence

from dispatch import dtypes
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic
from dispatch.matching import messages
from dispatch.matching.arguments import TENSOR
from dispatch.matching.locations import LazyLocation
from dispatch.matching.ranking import Ranking
from dispatch.proof.invocation import Invocation
from dispatch.proof.lowering import Lowering
from dispatch.proof.outcomes import Grade, Outcome


def is_plain(ranking: Ranking, outcome: Outcome) -> bool:
    """Say, without building them, that there are no diagnostics."""
    if outcome.fault or outcome.grade or outcome.unproven or outcome.failures:
        return False
    return False


def explain(
    lowering: Lowering,
    invocation: Invocation,
    ranking: Ranking,
    outcome: Outcome,
    place: LazyLocation,
) -> list[Diagnostic]:
    """Return all that there is to say about one call."""
    call, subject = ranking.call, messages.subject(ranking.call)
    about = functools.partial(messages.about, call, place)
    if outcome.fault:
        return [_refusal(lowering, invocation, ranking, outcome.failures, place)]
    found = []
    if outcome.candidate is not None:
        rival = ranking.rival(outcome.candidate)
        found += messages.of_choice(call, place, outcome.candidate, rival)
        # Converting a lone operand, as `cumsum` does a mask, is the operator's own meaning.
        promoted = [call.arguments[position].kind for position in call.promotion.operands]
        if outcome.candidate.casts and not outcome.grade and promoted != [TENSOR]:
            found.append(messages.of_casts(call, place, outcome.candidate.casts))
    for failure in outcome.failures:
        overload = failure.candidate.overload if failure.candidate else None
        if overload and overload.custom and overload not in outcome.overloads:
            headline = f"{overload.name} is not used for {subject}"
            notes = [failure, f"used instead: {outcome.source}"]
            found.append(about(rules.CUSTOM_OVERLOAD_SKIPPED, headline, notes))
    if outcome.grade:
        notes = list(dict.fromkeys(outcome.repairs))
        place = dtypes.name(outcome.computed_in) if outcome.computed_in else "another type"
        rule = rules.LOSSY_REPAIR if outcome.grade is Grade.LOSSY else rules.SAFE_REPAIR
        headline, help = f"{subject} is computed in {place}", rule.help
        if outcome.grade > lowering.allowed:
            rule, option = rules.REPAIR_NOT_ALLOWED, outcome.grade.name.lower()
            headline = f"{subject} needs a {option} repair through {place}"
            help = f'allow it with repair="{option}" (--repair {option}), or use another dtype'
        found.append(about(rule, headline, notes, _with_opset(lowering, [outcome], help)))
    for note in dict.fromkeys(item.note for item in outcome.overloads if item.note):
        found.append(about(rules.KNOWN_DIFFERENCE, f"{subject} can differ from eager", [note]))
    if outcome.unproven:
        headline = f"the translation of {subject} is not proven for the target"
        found.append(about(rules.UNPROVEN_NODE, headline, dict.fromkeys(outcome.unproven)))
    return found


def _refusal(
    lowering: Lowering,
    invocation: Invocation,
    ranking: Ranking,
    failures: Sequence[Outcome],
    place: LazyLocation,
) -> Diagnostic:
    call, subject = ranking.call, messages.subject(ranking.call)
    if not any(failure.candidate or failure.illegal for failure in failures):
        judged = ranking.judged(invocation.current_examples)
        declined = [candidate for candidate in judged if candidate.score is None]
        return ranking.refusal(place, declined, failures)
    if failures[0].illegal:
        rule, headline = rules.ILLEGAL_FOR_TARGET, f"the target cannot run {subject}"
        help = _with_opset(lowering, failures, rule.help)
    else:
        rule, headline = rules.TRANSLATION_FAILED, f"no translation of {subject} holds"
        help = messages.stub(call)
    return messages.about(call, place, rule, headline, dict.fromkeys(map(str, failures)), help)


def _with_opset(lowering: Lowering, outcomes: Sequence[Outcome], help: str) -> str:
    judge = lowering.builder.judge
    opsets = [opset for item in outcomes if (opset := judge.first_legal_opset(item.illegal))]
    return f"opset_version={min(opsets)} needs no repair; else {help}" if opsets else help
