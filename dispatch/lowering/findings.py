"""Turns the outcome of translating a call into diagnostics."""

import functools
from collections.abc import Callable, Sequence

from dispatch import dtypes
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic
from dispatch.legalising.objections import Grade
from dispatch.lowering.prover import Prover
from dispatch.lowering.translation import Translation
from dispatch.matching import messages
from dispatch.matching.arguments import TENSOR
from dispatch.matching.locations import LazyLocation
from dispatch.matching.match import Match


def explain(
    prover: Prover, match: Match, translation: Translation, place: LazyLocation
) -> list[Diagnostic]:
    """Return the errors, warnings and notes for one call. Most calls have none."""
    ranking = match.ranking
    call, subject = ranking.call, messages.subject(ranking.call)
    about = functools.partial(messages.about, call, place)
    if translation.fault:
        return [*_crashed_patterns(about, translation), _refusal(prover, match, translation, place)]
    found = messages.of_crashes(call, place, translation.crashed_candidates)
    found += _crashed_patterns(about, translation)
    if translation.candidate is not None:
        tied = ranking.tied_with(translation.candidate)
        found += messages.of_choice(call, place, translation.candidate, tied)
        # No note for promoting a single operand, as `cumsum` of a mask does: that is expected.
        promoted = [call.arguments[position].kind for position in call.promotion.operands]
        if translation.candidate.casts and not translation.grade and promoted != [TENSOR]:
            found.append(messages.of_casts(call, place, translation.candidate.casts))
    for failure in translation.failures:
        overload = failure.candidate.overload if failure.candidate else None
        is_unused = overload not in translation.overloads and not failure.is_declined
        if overload and overload.custom and is_unused:
            headline = f"{overload.name} is not used for {subject}"
            notes = [failure, f"used instead: {translation.source}"]
            found.append(about(rules.CUSTOM_OVERLOAD_SKIPPED, headline, notes))
    if translation.grade:
        notes = list(dict.fromkeys(translation.repairs))
        wider = dtypes.name(translation.computed_in) if translation.computed_in else "another type"
        rule = rules.LOSSY_REPAIR if translation.grade is Grade.LOSSY else rules.SAFE_REPAIR
        headline, help = f"{subject} is computed in {wider}", rule.help
        if translation.grade > prover.legaliser.allowed:
            rule, option = rules.REPAIR_NOT_ALLOWED, translation.grade.name.lower()
            headline = f"{subject} needs a {option} repair through {wider}"
            help = f'allow it with repair="{option}" (--repair {option}), or use another dtype'
        found.append(about(rule, headline, notes, _suggest_opset(prover, [translation], help)))
    if translation.rewrites:
        headline = f"{subject} is written through other operators"
        found.append(about(rules.NODE_REWRITTEN, headline, dict.fromkeys(translation.rewrites)))
    notes = [item.note for item in translation.overloads if item.note]
    for note in dict.fromkeys([*notes, *translation.caveats]):
        found.append(about(rules.KNOWN_DIFFERENCE, f"{subject} can differ from eager", [note]))
    if translation.unproven:
        headline = f"the translation of {subject} is not proven for the target"
        found.append(about(rules.UNPROVEN_NODE, headline, dict.fromkeys(translation.unproven)))
    return found


def _crashed_patterns(
    about: Callable[..., Diagnostic], translation: Translation
) -> list[Diagnostic]:
    attempts = translation, *translation.failures
    crashes = [crash for item in attempts for crash in item.pattern_crashes]
    headline = "a custom pattern crashed, and is not used"
    return [about(rules.PATTERN_CRASHED, headline, [crash]) for crash in dict.fromkeys(crashes)]


def _refusal(
    prover: Prover, match: Match, translation: Translation, place: LazyLocation
) -> Diagnostic:
    call, failures = match.ranking.call, translation.failures
    subject = messages.subject(call)
    if not any(failure.candidate or failure.illegal for failure in failures):
        return match.ranking.refusal(place, match.declined, failures)
    if failures[0].illegal:
        rule, headline = rules.ILLEGAL_FOR_TARGET, f"the target cannot run {subject}"
        help = _suggest_opset(prover, failures, rule.help)
    else:
        rule, headline = rules.TRANSLATION_FAILED, f"no translation of {subject} holds"
        help = messages.stub(call)
    notes = dict.fromkeys(map(str, [*failures, *translation.crashed_candidates]))
    return messages.about(call, place, rule, headline, notes, help)


def _suggest_opset(prover: Prover, translations: Sequence[Translation], help: str) -> str:
    judge = prover.legaliser.judge
    opsets = [opset for item in translations if (opset := judge.first_legal_opset(item.illegal))]
    return f"opset_version={min(opsets)} needs no repair; else {help}" if opsets else help
